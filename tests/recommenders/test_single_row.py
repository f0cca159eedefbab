"""One appended row is either rejected without effect, or barely changes other users' lists."""

from copy import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest

import lbsn_pyg
from lbsn_pyg import InputError
from lbsn_pyg.datasets import simulate_city

pytestmark = pytest.mark.filterwarnings("ignore::lbsn_pyg.InputWarning")

UNUSUAL_VALUES = {
    "rating": [10, 100, 0, -1, 0.5, 1, 5.5, 1e39, np.inf, None, "great"],
    "count": [1e39, 1e9, 1e6, 1e-30, 0.001, 0, -1, np.inf, None],
    "time": [
        *("2199-01-01 12:00", "9999-12-31 23:59", "1970-01-01 00:00", "2005-01-02 12:00"),
        *("2026-01-01 12:00", "2024-07-01 12:00+14:00", "2024-07-01", "13/01/2024 12:00", 0, None),
    ],
    "lat": [48.86, -47.0, 90, 0, 91, 1e39, None],
    "lon": [-178.0, 180, 0, 361, None],
    "category": ["Home", "Home (private)", "自宅", "Bar", "x" * 10_000, None],
    "poi_name": ["Renamed", "=1+1", 'a "b",\nc', "x" * 10_000, None],
    "user": [10**6, -1, 2**63, 1.5, "text", "007", None],
    "poi": [10**6, -1, 2**63, 1.5, "text", "007", None],
}
POI_ATTRIBUTES = ["name", "category", "lat", "lon"]
AUTHOR, OTHER_USERS = 3, list(range(10, 150))


def sample_changes(seed):
    """Return unusual values for three random columns."""
    rng = np.random.default_rng(seed)
    columns = rng.choice(list(UNUSUAL_VALUES), 3, replace=False).tolist()
    return {name: UNUSUAL_VALUES[name][rng.integers(len(UNUSUAL_VALUES[name]))] for name in columns}


SINGLE_CHANGES = [{name: value} for name, values in UNUSUAL_VALUES.items() for value in values]
ALL_CHANGES = SINGLE_CHANGES + [sample_changes(seed) for seed in range(20)]
# Training hybrid takes seconds, so it gets the changes to the numbers that its network reads.
TRAINING_CHANGES = [
    {"rating": 10},
    {"count": 1e39},
    {"time": "2199-01-01 12:00"},
    {"count": 1e6, "rating": 1, "time": "2026-01-01 12:00"},
    {"count": 0.001, "category": "Home", "time": "2005-01-02 12:00"},
    {"poi": "text", "lat": -47.0, "lon": -178.0, "rating": None},
]


def format_changes(changes):
    return ",".join(f"{name}={str(value)[:24]!a}" for name, value in changes.items())


@cache
def get_checkins():
    """Return check-ins that carry their POIs' attributes, so that one row can dispute them."""
    city = simulate_city(150, 400, 5000)
    checkins = city.checkins.drop(columns="slot").merge(city.pois).assign(count=1)
    checkins = checkins.rename(columns={"name": "poi_name"})
    return checkins.astype({"user": int, "poi": int, "time": str})


def create_row(changes):
    """Return a check-in of `AUTHOR` at the most visited POI, with `changes` applied."""
    checkins = get_checkins()
    template = checkins[checkins["poi"] == checkins["poi"].mode()[0]].iloc[0].to_dict()
    return pd.DataFrame([template | {"user": AUTHOR, "time": "2024-07-01 12:00"} | changes])


def recommend_to_others(model):
    """Return lists for a slot and for a later time. Ids are text, since a row can make them so."""
    lists = [model.recommend(OTHER_USERS, at).assign(at=str(at)) for at in (19, "2024-07-02 09:00")]
    return pd.concat(lists, ignore_index=True).astype({"user": str, "poi": str})


@cache
def fit_baseline(name):
    """Return the model of the unchanged check-ins and its lists."""
    model = lbsn_pyg.fit(lbsn_pyg.read(get_checkins()), name)
    return model, recommend_to_others(model)


def assert_nearly_unchanged(model, min_mean_overlap=0.95, min_overlap=0.7):
    """Compare other users' lists with those of the model without the appended row."""
    lists, (_, expected) = recommend_to_others(model), fit_baseline(model.name)
    assert np.isfinite(lists["score"]).all()
    assert len(lists) == len(expected)
    matched = expected.merge(lists, "left", ["at", "user", "poi"], suffixes=("", "_new"))
    overlap = matched["rank_new"].notna().groupby([matched["at"], matched["user"]]).mean()
    assert overlap.mean() >= min_mean_overlap
    assert overlap.min() >= min_overlap

    # The POI that the row names is not hidden, moved or renamed.
    original = create_row({}).rename(columns={"poi_name": "name"})
    listed = model.recommend("unknown", allow=original["poi"].tolist())
    assert listed[POI_ATTRIBUTES].to_dict("records") == original[POI_ATTRIBUTES].to_dict("records")


def read_with_row(changes, directory):
    """Read a CSV file of all check-ins and one more row. Return None if it is rejected."""
    path = directory / "checkins.csv"
    get_checkins().to_csv(path, index=False)
    create_row(changes).to_csv(path, mode="a", header=False, index=False)
    try:
        return lbsn_pyg.read(path)
    except InputError:
        assert changes, "A valid row was rejected."
        return None


@pytest.mark.parametrize("changes", [{}, *ALL_CHANGES], ids=format_changes)
@pytest.mark.parametrize("name", ["hybrid", "habit", "popular"])
def test_row_in_update_does_not_affect_other_users(name, changes):
    original, expected = fit_baseline(name)
    model = copy(original)
    try:
        model.update(create_row(changes))
    except InputError:
        assert changes, "A valid row was rejected."
        assert model.lbsn is original.lbsn
        pd.testing.assert_frame_equal(recommend_to_others(model), expected)
    else:
        assert_nearly_unchanged(model)


@pytest.mark.parametrize("changes", [{}, *ALL_CHANGES], ids=format_changes)
def test_row_in_read_does_not_affect_other_users(changes, tmp_path):
    if (lbsn := read_with_row(changes, tmp_path)) is not None:
        for name in ("habit", "popular"):
            assert_nearly_unchanged(lbsn_pyg.fit(lbsn, name))


@pytest.mark.parametrize("changes", [{}, *TRAINING_CHANGES], ids=format_changes)
def test_row_in_read_does_not_affect_hybrid_training(changes, tmp_path):
    if (lbsn := read_with_row(changes, tmp_path)) is not None:
        # Any row changes the random draws of training: an ordinary one replaces about 22% of the
        # list entries. The empty `changes` is that control.
        assert_nearly_unchanged(lbsn_pyg.fit(lbsn), min_mean_overlap=0.7, min_overlap=0.1)
