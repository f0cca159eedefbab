"""POI attributes that check-ins supply are decided by a vote of distinct users."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

from lbsn_pyg import LBSN
from lbsn_pyg.data.checkins import compute_pair_keys
from lbsn_pyg.data.extend import extend_lbsn, merge_lbsn
from lbsn_pyg.data.privacy import is_private

NO_VALUES = [("a", None), ("b", None), ("c", None)]


def make_checkins(votes, columns=("category",)):
    """Return hourly check-ins at one POI, from tuples of a user and values for `columns`."""
    rows = pd.DataFrame(votes, columns=["user", *columns]).assign(poi="p")
    return add_times(rows)


def add_times(rows):
    times = pd.date_range("2024-01-01", periods=len(rows), freq="h")
    return rows.assign(time=times, slot=np.arange(len(rows)) % 168)


def get_values(lbsn, name="category"):
    column = lbsn.pois.reindex(columns=[name])[name]
    return [None if pd.isna(value) else value for value in column]


@pytest.fixture(params=["one table", "no times", "row by row", "saved", "merged"])
def build(request, round_trip):
    """Return a function that builds an `LBSN` from check-ins, in one of several ways."""

    def build_lbsn(rows):
        if request.param in ("one table", "no times"):
            return LBSN(
                rows if request.param == "one table" else rows.drop(columns=["time", "slot"])
            )
        lbsn = LBSN(rows[:1])
        for start in range(1, len(rows)):
            row = rows[start : start + 1]
            if request.param == "merged":
                lbsn = merge_lbsn(lbsn, round_trip(LBSN(row)))
            else:
                lbsn = extend_lbsn(round_trip(lbsn) if request.param == "saved" else lbsn, row)
        return lbsn

    return build_lbsn


@pytest.mark.parametrize(
    ("votes", "expected"),
    [
        pytest.param([("a", "Bar"), ("b", "Gym"), ("c", "Gym")], "Gym", id="majority"),
        pytest.param([("b", "Gym"), ("a", "Bar")], "Gym", id="tie keeps the earlier value"),
        pytest.param([("a", "Bar"), ("b", "Home")], "Home", id="tie keeps the private value"),
        pytest.param([("a", "Bar"), *[("b", "Gym")] * 4], "Bar", id="repeated rows count once"),
        pytest.param([("a", "Bar"), ("a", "Gym")], "Gym", id="correction before public"),
        pytest.param([("a", "Bar"), *NO_VALUES, ("a", "Gym")], "Bar", id="no later correction"),
        pytest.param([("a", "Bar"), *NO_VALUES, ("0", "Home")], "Bar", id="one user cannot hide"),
        pytest.param([*NO_VALUES, *[("0", "Home")] * 3], None, id="even without other values"),
        pytest.param([*NO_VALUES, ("d", "Bar"), ("e", "Bar")], "Bar", id="two users can"),
        pytest.param([("a", "Bar"), ("b", "Bar"), ("c", "Home")], "Bar", id="third visitor loses"),
        pytest.param([*NO_VALUES[:2], ("c", "Home")], "Home", id="third visitor can label"),
        pytest.param([("z", "Home"), *NO_VALUES], "Home", id="early home label stays"),
        pytest.param([("a", "Home"), ("a", "Bar")], "Home", id="resident relabels"),
        pytest.param([("a", "Home"), ("b", "Bar"), ("c", "Bar")], "Home", id="two guests relabel"),
        pytest.param([("a", "Home"), *((user, "Bar") for user in "bcd")], "Bar", id="three do"),
    ],
)
def test_winning_category(build, votes, expected):
    assert get_values(build(make_checkins(votes))) == [expected]


def test_latitude_and_longitude_win_together(build):
    votes = [("a", 1.0, 5.0), ("b", 1.0, 6.0), ("c", 1.0, 7.0), ("d", 2.0, 8.0), ("e", 2.0, 8.0)]
    lbsn = build(make_checkins(votes, ["lat", "lon"]))
    assert lbsn.pois[["lat", "lon"]].to_numpy().tolist() == [[2, 8]]


def test_poi_gets_a_position_once_three_users_give_different_ones(build):
    votes = [(user, np.nan, np.nan) for user in "abc"] + [
        (f"u{i}", 40.0 + i / 1000, 2.0) for i in range(3)
    ]
    rows = make_checkins(votes, ["lat", "lon"])
    assert get_values(build(rows[:-1]), "lat") == [None]
    assert get_values(build(rows), "lat") == [40]


@pytest.mark.parametrize("has_values", [True, False])
def test_backdated_row_cannot_change_a_public_poi(has_values):
    columns = ["category", "name", "lat", "lon"]
    rows = make_checkins([(user, "Station", "Central", 40.7, -74.0) for user in "abc"], columns)
    lbsn = LBSN(rows if has_values else rows.drop(columns=columns))
    row = make_checkins([("0", "Home", "Mine", 48.9, 2.4)], columns)
    extended = extend_lbsn(lbsn, row.assign(time=pd.Timestamp("2020-01-01")))
    pd.testing.assert_frame_equal(extended.pois, lbsn.pois)


def test_poi_is_protected_if_public_by_its_flag_or_a_lower_min_visitors():
    rows = make_checkins([("a", "Bar"), ("b", "Home")])
    assert get_values(extend_lbsn(LBSN(rows[:1]), rows[1:], min_visitors=1)) == ["Bar"]
    table = pd.DataFrame({"poi": ["p", "q"], "private": False})
    lbsn = extend_lbsn(LBSN(rows[:1], pois=table), rows[1:])
    assert get_values(extend_lbsn(lbsn, rows[1:].assign(poi="q"))) == ["Bar", None]


def test_poi_table_overrides_the_vote():
    rows = make_checkins([(user, "Home") for user in "abc"])
    lbsn = LBSN(rows, pois=pd.DataFrame({"poi": ["p"], "category": ["Bar"]}))
    assert get_values(lbsn) == ["Bar"]
    assert not is_private(lbsn.pois).any()


def compute_expected_category(votes):
    """Apply the rule of docs/privacy.md to one POI's (user, category) pairs, one at a time."""
    visitors, ballots = set(), []
    for user, value in votes:
        is_public = len(visitors) >= 3
        visitors.add(user)
        if value is None:
            continue
        if not is_public:
            ballots = [b for b in ballots if b[0] != user or b[1] in (value, "Home")]
        ballots.append((user, value, is_public, len(visitors) < 3))
    voters = defaultdict(set)
    for user, value, *_ in ballots:
        voters[value].add(user)
    support = {}
    for value, users in voters.items():
        own_ballots = [ballot for ballot in ballots if ballot[1] == value]
        if value == "Home" and any(ballot[3] for ballot in own_ballots):
            support[value] = max(len(users), 2)
        elif len(users) > 1 or not all(ballot[2] for ballot in own_ballots):
            support[value] = len(users)
        elif value != "Home" and len({ballot[0] for ballot in ballots}) >= 3:
            support[value] = 0
    return max(support, key=lambda value: (support[value], value == "Home"), default=None)


@pytest.mark.parametrize("seed", range(3))
def test_random_batches_match_a_sequential_implementation(seed, round_trip):
    rng, num_rows = np.random.default_rng(seed), 2000
    values = [None, "Bar", "Gym", "Zoo", "Home"]
    user, poi = rng.integers(7, size=num_rows), rng.integers(300, size=num_rows)
    codes = np.where(rng.random(num_rows) < 0.6, poi % 2, rng.integers(5, size=num_rows))
    category = [values[code] for code in codes]
    rows = add_times(pd.DataFrame({"user": user, "poi": poi, "category": category}))
    expected = [
        compute_expected_category([(user[row], category[row]) for row in np.flatnonzero(poi == p)])
        for p in np.unique(poi)
    ]
    assert get_values(LBSN(rows)) == expected
    lbsn = LBSN(rows[:3])
    for start, end in [(3, 200), (200, 900), (900, num_rows)]:
        lbsn = extend_lbsn(round_trip(lbsn), rows[start:end])
    assert get_values(lbsn) == expected
    assert get_values(extend_lbsn(lbsn, rows[1900:1901].assign(category=None))) == expected


def test_merging_a_saved_lbsn_keeps_each_users_vote(round_trip):
    rows = make_checkins([*NO_VALUES, ("d", "Bar"), ("e", "Bar"), ("f", "Gym")])
    merged = merge_lbsn(LBSN(rows[:3]), round_trip(LBSN(rows[3:])))
    assert get_values(merged) == ["Bar"]
    assert get_values(merged.forget(users="d")) == [None]


def test_split_of_saved_data_drops_the_votes_of_held_out_users(round_trip):
    lbsn = round_trip(LBSN(make_checkins([("a", "Bar"), ("b", "Gym"), ("c", "Gym")])))
    assert get_values(lbsn.select(compute_pair_keys(lbsn.checkins) < 2)) == ["Bar"]


@pytest.mark.parametrize("outlier_row_count", [1, 9])
def test_distant_position_loses_a_tie_even_if_it_is_the_earliest(outlier_row_count):
    latitudes = [48.85] * outlier_row_count + [40.7001, 40.7002, 40.7003]
    users = [0] * outlier_row_count + [1, 2, 3]
    rows = pd.DataFrame({"user": users, "poi": "station", "lat": latitudes, "lon": -74.0})
    assert LBSN(rows).pois["lat"].tolist() == [40.7001]
