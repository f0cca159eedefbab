"""Invalid `Queries` are rejected before they reach a kernel."""

from dataclasses import replace

import pytest
import torch

import lbsn_pyg
from lbsn_pyg import InputError
from lbsn_pyg.history import Queries


@pytest.fixture(scope="module")
def model(city):
    return lbsn_pyg.fit(city, "habit", device="cpu")


@pytest.fixture
def queries(model, city):
    recent, _ = model.encode_recent(city.checkins.tail(2))
    return Queries.of(torch.tensor([0]), recent=recent, recent_range=torch.tensor([[0, 2]]))


def test_boundary_values_are_accepted(model, city, queries):
    fields = {
        "user": torch.tensor([city.num_users]),
        "slot": torch.tensor([167]),
        "candidates": torch.tensor([[-1, city.num_pois - 1]]),
    }
    assert model.rank(replace(queries, k=2, **fields))[0].tolist() == [[city.num_pois - 1, -1]]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("user", [-1]),
        ("user", [151]),
        ("user", [0.0]),
        ("user", [[0]]),
        ("slot", [168]),
        ("slot", [-2]),
        ("slot", [1, 2]),
        ("time", [float("inf")]),
        ("pos", [[91.0, 0.0]]),
        ("radius_km", [float("nan")]),
        ("recent_range", [[0, 3]]),
        ("recent_range", [[2, 1]]),
        ("recent_range", [[-1, 1]]),
        ("candidates", [[10**6]]),
        ("candidates", [[-2]]),
        ("allowed", [True]),
        ("public", [True]),
        ("k", 0),
        ("k", 10**12),
    ],
)
def test_an_invalid_field_raises_input_error(model, queries, field, value):
    with pytest.raises(InputError, match=rf"Queries\.{field} "):
        model.rank(replace(queries, **{field: torch.tensor(value) if field != "k" else value}))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("poi", [0, 10**6]),
        ("poi", [0, -1]),
        ("slot", [0, 168]),
        ("slot", [0]),
        ("count", [1, 1e38]),
    ],
)
def test_an_invalid_recent_field_raises_input_error(model, queries, field, value):
    recent = replace(queries.recent, **{field: torch.tensor(value)})
    with pytest.raises(InputError, match=rf"Queries\.recent\.{field} "):
        model.rank(replace(queries, recent=recent))
