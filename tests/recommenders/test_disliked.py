"""No model that learns from the graph takes a disliked visit as a positive."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import lbsn_pyg
from lbsn_pyg.recommenders import MODELS
from lbsn_pyg.recommenders.graph_recommender import GraphRecommender

NAMES = [
    name
    for name, model in MODELS.items()
    if issubclass(model, GraphRecommender) and model.__module__.startswith("lbsn_pyg")
]
FAST_OPTIONS = {
    "saprec": {"epochs": 1, "num_subgraphs": 64},
    "saprec-rank": {"epochs": 5, "batch_size": 4},
    "hgcnr": {"epochs": 3, "channels": 16, "pool_size": 64},
    "bpr": {"epochs": 1},
    "lightgcn": {"epochs": 1},
    "imp-gcn": {"epochs": 1},
    "geoie": {"epochs": 4},
    "dhne": {"epochs": 4, "batch_size": 256},
    "lbsn2vec++": {"epochs": 4},
}


@cache
def create_clustered_data():
    """Return three user clusters with twelve POIs each. Most users rated POI 0 with one star."""
    rng = np.random.default_rng(0)
    user = rng.integers(90, size=1500)
    poi = rng.choice(12, size=1500, p=[0.34, *[0.06] * 11])
    rating = np.where(poi == 0, 1, rng.integers(4, 6, 1500))
    table = {"user": user, "poi": user // 30 * 100 + poi, "rating": rating, "slot": user % 7}
    return lbsn_pyg.read(pd.DataFrame(table))


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in NAMES), ("hgcnr", {"sampled": True, "num_roots": 16})],
)
def test_disliked_pois_are_not_recommended(name, options):
    def compute_list_fractions(**liked_only):
        model = lbsn_pyg.fit(
            create_clustered_data(), name, **FAST_OPTIONS.get(name, {}), **options, **liked_only
        )
        table = model.recommend(range(90), k=5)
        is_disliked = table["poi"] % 100 == 0
        return is_disliked.mean(), (
            ~is_disliked & (table["poi"] // 100 == table["user"] // 30)
        ).mean()

    (disliked, liked), (disliked_control, liked_control) = (
        compute_list_fractions(),
        compute_list_fractions(liked_only=False),
    )
    assert disliked < 0.02 < disliked_control
    assert liked >= liked_control


def test_a_user_without_liked_checkins_gets_the_fallback():
    checkins = create_clustered_data().checkins
    lbsn = lbsn_pyg.read(checkins.assign(rating=checkins["rating"].mask(checkins["user"] == 0, 1)))
    assert lbsn_pyg.fit(lbsn, "chebycf").recommend([0, 1], k=1)["fallback"].tolist() == [
        True,
        False,
    ]
