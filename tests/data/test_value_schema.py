"""Inference of the rating scale and the date range, and validation against them."""

import numpy as np
import pandas as pd
import pytest

from lbsn_pyg import LBSN, InputError
from lbsn_pyg.data.extend import extend_lbsn, merge_lbsn
from lbsn_pyg.data.value_schema import MAX_COUNT, MIN_COUNT, ValueSchema

STARS = [1, 2, 3, 4, 4, 5, 5, 5] * 25
TODAY = pd.Timestamp.now().normalize()


def make_checkins(**columns):
    table = pd.DataFrame(columns)
    return table.assign(user=table.index % 3, poi=table.index)


def find_invalid_values(role, values, schema=None):
    columns = {role: np.array(values, "datetime64[us]" if role == "time" else float)}
    violations = (schema or ValueSchema().infer_missing(columns)).find_violations(columns)
    return [values[row] for violation in violations for row in np.flatnonzero(violation.mask)]


@pytest.mark.parametrize(
    ("ratings", "expected_scale"),
    [
        ([3, 4, 5], (1, 5)),
        ([4], (1, 5)),
        ([1, 2, 3], (1, 5)),
        ([1, 1, 1, 5], (1, 5)),
        ([1, 2, 3, 4] * 50, (1, 5)),
        ([0, 1, 2, 3, 4, 5] * 9, (0, 5)),
        ([2.5, 4, 4.5], (0.5, 5)),
        ([1.3, 4.7], (1, 5)),
        ([0, 1, 1], (0, 1)),
        ([1, 1, 1], (0, 1)),
        ([0.2, 0.9], (0, 1)),
        ([-1] + [1] * 200, (-1, 1)),
        ([-1, 0, 1], (-1, 1)),
        ([0, 1, 2] * 20, (0, 2)),
        ([1, 2, 3] * 20, (1, 3)),
        ([-2, -1, 0, 1, 2] * 20, (-2, 2)),
        ([-5, -1, 5], (-5, 5)),
        ([*range(1, 8)] * 9, (1, 7)),
        ([0, 1, 2] * 7, (0, 2)),
        ([1, 2, 3] * 7, (1, 3)),
        ([*range(1, 8)] * 3, (1, 7)),
        ([2, 4, 5, 6, 6] * 9, (1, 6)),
        ([*range(31)], (0, 30)),
        ([10, 20, 30, 40, 50] * 9, (1, 50)),
        ([2, 9], (1, 10)),
        ([6, 7, 8], (1, 10)),
        ([*range(11)] * 5, (0, 10)),
        ([20, 99], (0, 100)),
        ([250, 900], (0, 1000)),
    ],
)
def test_inferred_scale_is_conventional_and_contains_the_ratings(ratings, expected_scale):
    assert ValueSchema().infer_missing({"rating": ratings}).rating_scale == expected_scale
    assert find_invalid_values("rating", ratings) == []


@pytest.mark.parametrize(
    ("ratings", "outliers"),
    [
        (STARS, [10]),
        (STARS, [6, 10, 10, 100, 1e39, np.inf]),
        (STARS, [0]),
        (STARS, [-3, -3]),
        ([3, 4, 5], [10]),
        ([], [np.inf]),
        ([3, 4, 5], [-40]),
        ([3, 4, 5], [-3]),
        ([1, 2, 3, 4, 5] * 5, [-5]),
        ([0, 1] * 50, [5]),
        ([0, 1] * 50, [-1]),
        ([*range(1, 11)] * 9, [100]),
    ],
)
def test_outliers_do_not_widen_the_scale(ratings, outliers):
    assert find_invalid_values("rating", [*ratings, np.nan, *outliers]) == outliers


@pytest.mark.parametrize("scale", [(5, 1), (1, 1), (1,), 5, "15", (0, np.inf), (np.nan, 5), "a,b"])
def test_malformed_rating_scale_is_rejected(scale):
    with pytest.raises(InputError, match="rating_scale must be"):
        LBSN(make_checkins(rating=[1]), rating_scale=scale)


def test_counts_outside_the_fixed_range_are_invalid():
    invalid = [1e39, np.inf, MAX_COUNT + 1, 1e-50, 0, -1]
    assert find_invalid_values("count", [1, MIN_COUNT, MAX_COUNT, np.nan, *invalid]) == invalid


@pytest.mark.parametrize(
    ("dates", "outliers"),
    [
        (["2024-01-01"], ["2199-01-01"]),
        (["2024-01-01", "2024-06-01"], ["1970-01-01"]),
        (["2024-01-01"] * 5, ["1900-01-02", "2001-01-01", TODAY + pd.Timedelta(days=30)]),
        (["2010-01-01", "2010-02-01", TODAY], []),
        (["1996-01-01", "2000-01-01", "2004-10-01", "2008-01-01", "2012-01-01"], []),
        (["1970-01-01", "1970-02-01"], []),
        (["2100-01-01", "2100-06-01", "2101-01-01"], ["2199-01-01"]),
        (list(pd.date_range(TODAY - pd.Timedelta(days=60), periods=100)), ["2199-01-01"]),
    ],
)
def test_isolated_implausible_dates_are_invalid(dates, outliers):
    assert find_invalid_values("time", [*dates, *outliers]) == outliers


def test_later_dates_are_valid_up_to_the_present():
    schema = ValueSchema().infer_missing({"time": ["2010-03-01", "2010-09-01"]})
    invalid = ["1999-01-01", TODAY + pd.Timedelta(days=5), "2199-01-01"]
    valid = ["2005-01-01", "2024-01-01", TODAY + pd.Timedelta(days=1), "NaT"]
    assert find_invalid_values("time", [*valid, *invalid], schema) == invalid


@pytest.mark.parametrize(
    ("role", "valid", "invalid"),
    [
        ("rating", 4, 10),
        ("count", 2, 1e39),
        ("time", pd.Timestamp("2024-01-01"), pd.Timestamp("2199-01-01")),
        ("slot", 3, 168),
    ],
)
def test_constructor_and_extension_apply_the_same_rule(role, valid, invalid):
    with pytest.raises(InputError, match=f"Row 4 of the check-ins, column '{role}'"):
        LBSN(make_checkins(**{role: [valid] * 4 + [invalid]}))
    lbsn, new = LBSN(make_checkins(**{role: [valid] * 4})), make_checkins(**{role: [invalid]})
    with pytest.raises(InputError, match=f"column '{role}'"):
        extend_lbsn(lbsn, new)
    with pytest.raises(InputError, match=f"column '{role}'"):
        merge_lbsn(lbsn, LBSN(new))


def test_stated_scale_replaces_the_stored_one_if_it_contains_the_stored_ratings():
    lbsn, new = LBSN(make_checkins(rating=[3, 4, 5])), make_checkins(rating=[10])
    with pytest.raises(InputError, match=r"1 to 5.*--rating-scale LOW,HIGH"):
        extend_lbsn(lbsn, new)
    assert extend_lbsn(lbsn, new, rating_scale=(1, 10)).value_schema.rating_scale == (1, 10)
    with pytest.raises(InputError, match="stored check-ins"):
        extend_lbsn(lbsn, rating_scale=(0, 1))


def test_first_rated_batch_sets_the_scale():
    lbsn = extend_lbsn(LBSN(make_checkins(count=[1, 2])), make_checkins(rating=[4]))
    assert lbsn.value_schema.rating_scale == (1, 5)


@pytest.mark.parametrize("role", ["user", "poi", "slot"])
def test_constructor_rejects_missing_values(role):
    checkins = pd.DataFrame({"user": [1, 2], "poi": [1, 2], "slot": [1, 2], role: [1, None]})
    with pytest.raises(InputError, match=f"'{role}' has missing values"):
        LBSN(checkins)


def test_subsets_inherit_the_schema():
    lbsn = LBSN(make_checkins(rating=[9, 4, 5, 10, 3, 5]))
    for subset in (lbsn.select(lbsn.checkins["rating"].to_numpy() < 6), lbsn.forget(users=0)):
        assert subset.value_schema.rating_scale == (1, 10)
        assert subset.to_hetero_data().checkin_disliked.all()
