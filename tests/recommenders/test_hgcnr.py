from functools import cache
from itertools import islice

import pandas as pd
import pytest
import torch

import lbsn_pyg
from lbsn_pyg import InputError
from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.recommenders import HGCNRRecommender
from lbsn_pyg.recommenders.models import hgcnr
from lbsn_pyg.recommenders.training import trained
from lbsn_pyg.schema import VISITS

SIMULATIONS = {
    "friends": {"habit": 0.4, "social": 0.4},
    "transitions": {"sequential": 0.5, "num_pois": 3000},
    "taste": {"taste": 0.6},
    "ratings": {"taste": 0.3},
}
PAPER_OPTIONS = {
    "channels": 128,
    "activation": "relu",
    "dropout": 0.2,
    "identity_init": False,
    "matrix_l2": None,
    "lr": 0.001,
    "pool_size": None,
    "hide_batch": False,
    "averaging": 0.0,
}


def exclude_views(*views):
    return tuple(view for view in HGCNRRecommender.views if view not in views)


def compute_ndcg(train, test, model):
    report = lbsn_pyg.evaluate(train, model, "discover", test=test, k=20, baselines=())
    assert not report.errors
    return report.table["NDCG@20"].item()


@cache
def compute_simulated_ndcg(simulation, **options):
    no_signal = {"num_pois": 600, "habit": 0, "social": 0, "sequential": 0, "taste": 0}
    lbsn = simulate_city(1000, num_checkins=14_000, **no_signal | SIMULATIONS[simulation])
    train, test = lbsn.split(0.2, "pairs")
    if simulation == "ratings":
        test = test.select(test.checkins["rating"].to_numpy() >= 4)
    # `liked_only=False` keeps the low ratings, which the rating views use.
    model = HGCNRRecommender(channels=32, pool_size=128, epochs=8, liked_only=False, **options)
    return compute_ndcg(train, test, model)


@pytest.mark.parametrize(
    ("simulation", "options"),
    [
        ("friends", {"views": exclude_views("social")}),
        ("transitions", {"window_hours": 0}),
        ("taste", {"views": exclude_views("checkin")}),
        ("taste", {"views": exclude_views("visitors")}),
        ("ratings", {"views": exclude_views("user_rating")}),
        ("ratings", {"views": exclude_views("poi_rating")}),
    ],
)
def test_each_view_improves_ndcg_on_data_with_its_signal(simulation, options):
    assert compute_simulated_ndcg(simulation) > 1.01 * compute_simulated_ndcg(simulation, **options)


@pytest.mark.parametrize(
    "options",
    [
        {**PAPER_OPTIONS, "channels": 32, "lr": 0.01, "matrix_lr": 0.01, "epochs": 15},
        {"unlayered": "user"},
        {"unlayered": "poi"},
        {"views": exclude_views("social", "user_rating", "poi_rating"), "num_layers": 2},
    ],
)
def test_paper_variants_outperform_popularity(options):
    train, test = simulate_city(200, 800, 5000).split(0.2, "pairs")
    test = test.select(~train.is_disliked(test.checkins["rating"]))
    model = HGCNRRecommender(**{"channels": 16, "pool_size": 64, "epochs": 5, **options})
    assert compute_ndcg(train, test, model) > 1.15 * compute_ndcg(train, test, "popular")


def test_target_edges_are_removed_from_the_message_passing_graph(city):
    objective = HGCNRRecommender(channels=4, sampled=False).objective(city.to_hetero_data())
    subgraphs = {}
    objective.model.register_forward_pre_hook(lambda _, inputs: subgraphs.update(inputs[1]))
    is_target = next(iter(objective.batches()))
    objective(is_target)
    user, poi = objective.data[VISITS].edge_index[:, ~is_target]
    for name in ("checkin", "sequels", "user_rating", "visitors", "poi_rating"):
        matrix = subgraphs[name].edge_index
        matrix = matrix.t() if name in ("visitors", "poi_rating") else matrix
        assert torch.equal(
            torch.stack([matrix.rows.row, matrix.rows.col]).long(), torch.stack([user, poi])
        )


@pytest.mark.parametrize("pool_size", [None, 16])
def test_fit_succeeds_when_no_negatives_exist(pool_size):
    lbsn = lbsn_pyg.read(pd.DataFrame({"user": list("aabb"), "poi": list("XYXY")}))
    model = lbsn_pyg.fit(lbsn, "hgcnr", epochs=1, pool_size=pool_size)
    assert set(model.recommend("a")["poi"]) == {"X", "Y"}
    assert model.recommend("a", new_only=True).empty


@pytest.mark.parametrize(
    "options", [{"views": "friends"}, {"unlayered": "slot"}, {"dropout": 1}, {"l2": -1}]
)
def test_invalid_option_is_named_in_the_error(options):
    with pytest.raises(InputError, match=next(iter(options))):
        HGCNRRecommender(**options)


def test_sampled_ndcg_is_close_to_full_graph_ndcg(monkeypatch):
    monkeypatch.setattr(trained, "_MAX_DENSE_NODES", 0)
    sampled = compute_simulated_ndcg("taste", sampled=True, num_roots=32)
    assert sampled > 0.9 * compute_simulated_ndcg("taste")


def test_step_on_a_large_graph_updates_only_the_sampled_embeddings(city, monkeypatch):
    monkeypatch.setattr(hgcnr, "_MAX_FULL_GRAPH_NODES", 100)
    monkeypatch.setattr(trained, "_MAX_DENSE_NODES", 100)
    recommender = HGCNRRecommender(num_roots=2).restore(city, None, "cpu")
    objective = recommender.objective(recommender.graph(city))
    (optimizer,), table = objective.optimizers(), objective.model.inputs["poi"].weight
    for batch in islice(objective.batches(), 3):
        previous_table = table.detach().clone()
        optimizer.zero_grad()
        objective(batch).backward()
        optimizer.step()
        changed = (table != previous_table).any(1).nonzero().flatten().tolist()
        assert set() < set(changed) <= set(batch["poi"].n_id.tolist())
