"""`RecommenderContract` on every built-in model, on a user-defined one, and on broken ones."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch

from lbsn_pyg.recommenders import MODELS, Recommender
from lbsn_pyg.testing import RecommenderContract
from lbsn_pyg.testing.communities import USERS

# Each bound is at least 0.015 below the lowest Hit@5 of the seeds 0 to 5. A model that knows each
# user's community and nothing else scores 0.5.
BUILT_IN_MODELS = {
    "bpr": (0.6, {"epochs": 1}),
    "chebycf": (0.61, {}),
    "dhne": (0.59, {"epochs": 1, "batch_size": 256}),
    "geoie": (0.6, {"epochs": 4}),
    "geomf": (0.59, {}),
    "habit": (0.77, {}),
    "hgcnr": (0.53, {"epochs": 10}),
    "hybrid": (0.73, {}),
    "imp-gcn": (0.52, {"epochs": 1}),
    "lbsn2vec++": (0.54, {"epochs": 4}),
    "lightgcn": (0.52, {"epochs": 1}),
    "netmf": (0.77, {}),
    "popular": (0.21, {}),
    "saprec": (0.61, {"epochs": 1, "num_subgraphs": 64}),
    "saprec-rank": (0.75, {"epochs": 10}),
    "usg": (0.5, {}),
}


def create_contract(model_class, min_hit_rate, options=None):
    attributes = {
        "model_class": model_class,
        "min_hit_rate": min_hit_rate,
        "options": options or {},
    }
    return type(f"Test{model_class.__name__}", (RecommenderContract,), attributes)


CONTRACTS = {name: create_contract(MODELS[name], *row) for name, row in BUILT_IN_MODELS.items()}
globals().update({contract.__name__: contract for contract in CONTRACTS.values()})


def test_every_built_in_model_has_a_contract():
    names = {name for name, model in MODELS.items() if model.__module__.startswith("lbsn_pyg")}
    assert names == set(CONTRACTS)


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_top_pois_are_in_the_users_community(name):
    table = CONTRACTS[name].get_fitted_model().recommend(USERS, k=3)
    community = table["poi"].str[0].astype(int)
    expected = 0 if name == "popular" else table["query"] // 12  # Community 0 is the most active.
    assert (community == expected).mean() > 0.85


@pytest.mark.parametrize("name", ["hybrid", "saprec"])  # A process takes seconds to start.
def test_new_process_returns_the_same_list(name, tmp_path):
    model = CONTRACTS[name].get_fitted_model()
    model.save(tmp_path / "model")
    command = ["-m", "lbsn_pyg", "recommend", "model", "--user", USERS[5], "--out", "out.csv"]
    subprocess.run([sys.executable, *command], cwd=tmp_path, check=True)
    actual, expected = pd.read_csv(tmp_path / "out.csv"), model.recommend(USERS[5])
    assert actual["poi"].tolist() == expected["poi"].tolist()
    np.testing.assert_allclose(actual["score"], expected["score"], rtol=1e-4, atol=1e-5)


@dataclass(kw_only=True)
class VisitCounts(Recommender):
    """A user-defined model that ranks POIs by the user's own visit counts."""

    name = "visit-counts"
    smoothing: float = 0.001

    def learn(self, lbsn):
        history = self.history
        counts = history.count.new_zeros(history.num_users, history.num_pois)
        counts.index_put_((history.user, history.poi), history.count, accumulate=True)
        return {"scores": counts + self.smoothing * counts.sum(0)}

    def score(self, user, slot):
        return self.state["scores"][user]


del MODELS[VisitCounts.name]  # Other test modules must see only the built-in models.


class TestVisitCounts(RecommenderContract):
    model_class = VisitCounts
    min_hit_rate = 0.75

    @pytest.fixture(autouse=True)
    def register_model(self, monkeypatch):
        monkeypatch.setitem(MODELS, VisitCounts.name, VisitCounts)


class ReversedScores(VisitCounts):
    def score(self, user, slot):
        return -super().score(user, slot)


class BatchDependentScores(VisitCounts):
    def score(self, user, slot):
        scores = super().score(user, slot)
        return scores - scores.mean(0)


class UnseededNoise(VisitCounts):
    def learn(self, lbsn):
        scores = super().learn(lbsn)["scores"]
        return {"scores": scores + torch.tensor(np.random.default_rng().random(scores.shape))}


class UnsavedState(VisitCounts):
    name = "unsaved-state"
    offset = 0

    def learn(self, lbsn):
        self.offset = 1
        return super().learn(lbsn)

    def score(self, user, slot):
        return super().score(user, slot) + self.offset


del MODELS[UnsavedState.name]


@pytest.mark.parametrize(
    ("model_class", "test_name"),
    [
        (ReversedScores, "test_reaches_expected_accuracy"),
        (BatchDependentScores, "test_list_is_independent_of_the_batch"),
        (UnseededNoise, "test_fit_is_reproducible_and_preserves_the_global_seed"),
    ],
)
def test_broken_model_fails_the_contract(model_class, test_name):
    contract = create_contract(model_class, TestVisitCounts.min_hit_rate)
    with pytest.raises(AssertionError):
        getattr(contract(), test_name)()


def test_model_with_unsaved_state_fails_the_contract(tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, UnsavedState.name, UnsavedState)
    with pytest.raises(AssertionError, match="score"):
        create_contract(UnsavedState, 0)().test_loaded_model_returns_the_same_lists(tmp_path)
