"""The graph models give finite scores for any valid rating scale and visit count."""

import numpy as np
import pytest
import torch

import lbsn_pyg
from lbsn_pyg.datasets import simulate_city

MODEL_OPTIONS = [
    ("saprec", {"epochs": 1, "num_subgraphs": 8, "dim": 8}),
    ("saprec-rank", {"epochs": 1, "batch_size": 2, "dim": 8}),
    ("hgcnr", {"epochs": 1, "channels": 8, "steps_per_epoch": 2}),
    ("hgcnr", {"epochs": 1, "channels": 8, "steps_per_epoch": 2, "sampled": True, "num_roots": 8}),
    ("bpr", {"epochs": 1}),
    ("lightgcn", {"epochs": 1}),
    ("imp-gcn", {"epochs": 1}),
    ("geoie", {"epochs": 1}),
    ("dhne", {"epochs": 1, "steps_per_epoch": 2}),
    ("lbsn2vec++", {"epochs": 1}),
    ("netmf", {"dim": 8}),
    ("usg", {}),
    ("geomf", {"l1": 1, "rounds": 2}),
    ("chebycf", {"num_modes": 8}),
]
COLUMNS = {
    "ratings from 0": lambda rows: {"rating": rows["rating"] - 1},
    "ratings around 0": lambda rows: {"rating": rows["rating"] - 3},
    "negative ratings": lambda rows: {"rating": rows["rating"] - 6},
    "binary ratings": lambda rows: {"rating": (rows["rating"] > 2).astype(float)},
    "counts from 1 to 1e6": lambda rows: {"count": 10 ** (np.arange(len(rows)) % 7)},
    "only large counts": lambda rows: {"count": 10**6},
}


@pytest.fixture(scope="module", params=COLUMNS)
def lbsn(request):
    city = simulate_city(30, 60, 500)
    checkins = city.checkins.assign(**COLUMNS[request.param](city.checkins))
    rating_scale = (-5, -1) if request.param == "negative ratings" else None
    return lbsn_pyg.LBSN(checkins, city.friends, city.pois, rating_scale=rating_scale)


@pytest.mark.parametrize(("name", "options"), MODEL_OPTIONS)
def test_state_and_scores_are_finite(lbsn, name, options):
    model = lbsn_pyg.fit(lbsn, name, device="cpu", **options)
    user = torch.arange(lbsn.num_users)
    assert [key for key, tensor in model.state.items() if not tensor.isfinite().all()] == []
    assert model.score(user, user - 1).isfinite().all()


@pytest.mark.parametrize(("name", "options"), MODEL_OPTIONS)
def test_only_low_ratings_raise_input_error_unless_liked_only_is_false(name, options):
    checkins = simulate_city(30, 60, 500).checkins.assign(rating=2)
    lbsn = lbsn_pyg.LBSN(checkins, rating_scale=(1, 5))
    with pytest.raises(lbsn_pyg.InputError, match="liked_only=False"):
        lbsn_pyg.fit(lbsn, name, device="cpu", **options)
    model = lbsn_pyg.fit(lbsn, name, device="cpu", liked_only=False, **options)
    assert np.isfinite(model.recommend(7, k=3)["score"]).sum() == 3


def test_validation_is_skipped_if_its_training_rows_have_only_low_ratings(city):
    rating = np.where(np.arange(len(city.checkins)) < 0.9 * len(city.checkins), 1, 5)
    lbsn = lbsn_pyg.LBSN(city.checkins.assign(rating=rating), rating_scale=(1, 5))
    model = lbsn_pyg.fit(lbsn, "bpr", device="cpu", patience=1)
    assert model.state["epochs"] == 4
