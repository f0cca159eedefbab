"""Invalid indices raise `InputError` before they reach a kernel, and valid rows stay harmless."""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array, eye_array

import lbsn_pyg
from lbsn_pyg import LBSN, InputError
from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.nn import History, Retriever
from lbsn_pyg.nn.signals import SIGNALS, Evidence, Queries, Signal
from lbsn_pyg.ops.csr import CSRMatrix

CITY = simulate_city(num_users=60, num_pois=150, num_checkins=1500)
HISTORY = History(CITY.to_hetero_data())
NUM_POIS, USER = HISTORY.num_pois, torch.tensor([0, 1])
INDEX, WEIGHT = np.array([[3], [4]]), np.ones((2, 1))


@pytest.fixture(scope="module")
def retriever():
    return Retriever(HISTORY, [signal_type(HISTORY) for signal_type in SIGNALS])


def make_retriever(evidence=None, features=None):
    """Return a retriever whose only signal returns these constants."""

    class Constant(Signal):
        name = "constant"

        def evidence(self, context):
            return {} if evidence is None else {"scores": evidence}

        def describe(self, context, poi):
            return features or {}

    return Retriever(HISTORY, [Constant(HISTORY)])


@pytest.mark.parametrize(
    "queries",
    [
        torch.tensor([61]),
        torch.tensor([-1]),
        torch.tensor([0.5]),
        torch.tensor([[0]]),
        [0, 1],
        Queries.of(USER, slot=torch.tensor([0, 168])),
        Queries.of(USER, slot=torch.tensor([0])),
        Queries.of(USER, candidates=torch.tensor([[0], [NUM_POIS]])),
        Queries.of(USER, recent_range=torch.tensor([[0, 1], [0, 0]])),
        Queries.of(USER, allowed=torch.ones(3, dtype=bool)),
    ],
)
def test_invalid_queries_are_rejected(retriever, queries):
    with pytest.raises(InputError, match=r"(?i)queries"):
        retriever.candidates(queries)


@pytest.mark.parametrize("name", ["num_new", "num_visited"])
@pytest.mark.parametrize("count", [-1, 2.5])
def test_invalid_candidate_counts_are_rejected(retriever, name, count):
    with pytest.raises(InputError, match=f"{name} must be a non-negative integer"):
        retriever.candidates(USER, **{name: count})


@pytest.mark.parametrize(
    ("user", "count"), [(USER, 0), (USER, 10**12), (USER[:0], 5), (USER.int(), 5)]
)
def test_extreme_sizes_give_finite_features(retriever, user, count):
    features = retriever.describe(user, retriever.candidates(user, count, count))
    assert len(features) == len(user)
    assert min(count, NUM_POIS) <= features.size(1) <= min(2 * count, 2 * NUM_POIS + 1)
    assert features.isfinite().all()


@pytest.mark.parametrize("poi", [[[NUM_POIS], [0]], [[-2], [0]], [[0]], [0, 1], [[0.0], [1.0]]])
@pytest.mark.parametrize("method", ["features", "bias"])
def test_invalid_candidates_are_rejected(retriever, method, poi):
    candidates = replace(retriever.candidates(USER), poi=torch.tensor(poi))
    with pytest.raises(InputError, match=r"Candidates\.poi must"):
        getattr(retriever, method)(candidates)


def test_candidates_of_another_retriever_are_rejected(retriever):
    with pytest.raises(InputError, match="other signals"):
        retriever.features(make_retriever().candidates(USER))
    with pytest.raises(InputError, match="another History"):
        retriever.features(Retriever(History(HISTORY.data), []).candidates(USER))


@pytest.mark.parametrize(
    "sources",
    [
        (INDEX, WEIGHT),
        (torch.tensor(INDEX), torch.tensor(WEIGHT)),
        CSRMatrix.from_padded(INDEX, WEIGHT, NUM_POIS),
    ],
)
@pytest.mark.parametrize("table", [None, eye_array(NUM_POIS), CSRMatrix.identity(NUM_POIS)])
def test_every_documented_form_of_evidence_proposes_its_poi(sources, table):
    queries = Queries.of(torch.tensor([60, 60]))
    candidates = make_retriever(Evidence(sources, table, 5)).candidates(queries, 1, 0)
    assert candidates.poi.tolist() == INDEX.tolist()


@pytest.mark.parametrize(
    "evidence",
    [
        Evidence((INDEX[:1], WEIGHT[:1]), None, 1),
        Evidence((INDEX, WEIGHT[:1]), None, 1),
        Evidence((INDEX, -WEIGHT), None, 1),
        Evidence((INDEX, np.nan * WEIGHT), None, 1),
        Evidence((INDEX + 0.5, WEIGHT), None, 1),
        Evidence(INDEX, None, 1),
        Evidence((INDEX, WEIGHT), eye_array(NUM_POIS + 1), 1),
        Evidence((INDEX, WEIGHT), -eye_array(NUM_POIS), 1),
        Evidence((INDEX, WEIGHT), csr_array(([1.0], [NUM_POIS], [0, 1]), (1, NUM_POIS)), 1),
        Evidence((INDEX, WEIGHT), np.eye(NUM_POIS), 1),
        Evidence((INDEX, WEIGHT), None, np.nan),
        (INDEX, WEIGHT),
    ],
)
def test_invalid_evidence_is_rejected_by_name(evidence):
    with pytest.raises(InputError, match="The evidence 'constant scores'"):
        make_retriever(evidence)


def test_features_of_the_wrong_shape_are_rejected_by_name():
    retriever = make_retriever(features={"value": np.ones(77)})
    with pytest.raises(InputError, match="The features of 'constant' must broadcast"):
        retriever.features(retriever.candidates(USER, 5, 0))


@pytest.mark.parametrize("columns", [["time", "count", "rating", "lat", "lon"], ["count"]])
def test_no_accepted_row_makes_a_score_non_finite(columns):
    checkins = CITY.checkins.astype({"user": int, "poi": int}).merge(CITY.pois.astype({"poi": int}))
    model = lbsn_pyg.fit(LBSN(checkins.assign(count=1.0)[["user", "poi", *columns]]), max_epochs=1)
    choices = {
        "user": [0, 999],
        "poi": [checkins["poi"].mode()[0], 999],
        "time": ["1971-01-01 00:00", "2024-03-01 12:00", "2026-01-01 00:00"],
        "count": [1e-44, 1e-30, 1e-3, 1, 1e6, 2e9],
        "rating": [1, 5, None],
        "lat": [-90, 0, 90],
        "lon": [-180, 0.5, 180],
    }
    rng, accepted_count = np.random.default_rng(0), 0
    for _ in range(30):
        row = {name: [rng.choice(choices[name])] for name in ["user", "poi", *columns]}
        try:
            updated = copy(model).update(pd.DataFrame(row))
        except InputError:
            continue
        accepted_count += 1
        # `forget` also recomputes the tables that a small update reuses.
        for candidate in (updated, copy(updated).forget(users=59)):
            scores = candidate.recommend([0, 1, 2, 3, 999], k=20)["score"]
            assert len(scores) == 100, row
            assert np.isfinite(scores).all(), row
    assert accepted_count >= 10
