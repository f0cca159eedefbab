"""The reasons that `explain=True` gives, checked against the raw rows."""

import re

import numpy as np
import pandas as pd
import pytest
import torch

USERS = range(40)
KM_PER_DEGREE = np.array([111.2, 75.8])  # Of latitude and of longitude, at the simulated city.


@pytest.fixture(scope="module")
def checkins(city):
    return city.checkins.astype({"user": int, "poi": int})


@pytest.fixture(scope="module")
def current_poi(checkins):
    return checkins["poi"].mode()[0]


@pytest.fixture(scope="module")
def find_reasons(model, current_poi):
    """Return a function that lists `(user, poi, groups)` for the reasons that match a pattern."""
    recent = pd.DataFrame({"user": USERS, "poi": current_poi, "time": "2024-07-01 18:40"})
    lists = pd.concat(
        [model.recommend(USERS, 19, 25, new_only, explain=True) for new_only in (False, True)]
        + [model.recommend(USERS, "2024-07-01 19:00", 25, True, recent=recent, explain=True)]
    )

    def find_matches(pattern):
        matches = [
            (row.user, row.poi, match.groups())
            for row in lists[~lists["fallback"]].itertuples()
            if (match := re.fullmatch(pattern, row.reason))
        ]
        assert matches, f"No reason matches {pattern!r}."
        return matches

    return find_matches


@pytest.fixture(scope="module")
def visitors(checkins):
    return checkins.groupby("poi")["user"].agg(set)


def compute_distances_km(city, pois, origin):
    coordinates = city.pois.set_index("poi")[["lat", "lon"]]
    offsets = (coordinates.loc[pois] - coordinates.loc[origin]) * KM_PER_DEGREE
    return np.linalg.norm(offsets.to_numpy(float), axis=1)


def test_habit_reason_counts_the_visits_around_the_hour(find_reasons, checkins):
    hours = checkins.set_index(["user", "poi"])["slot"].sort_index() % 24
    for user, poi, counts in find_reasons(r"a habit at this hour: (\d+) of (\d+) visits"):
        visit_hours = hours.loc[[(user, poi)]]
        assert list(map(int, counts)) == [visit_hours.between(18, 20).sum(), len(visit_hours)]


def test_visit_reason_counts_the_visits(find_reasons, checkins):
    visit_counts = checkins.value_counts(["user", "poi"])
    for user, poi, (count,) in find_reasons(r"visited (?:before|(\d+) times)"):
        assert int(count or 1) == visit_counts[user, poi]


def test_friends_reason_needs_two_friends(find_reasons, city, visitors):
    pairs = city.friends.to_numpy()
    pairs = np.concatenate([pairs, pairs[:, ::-1]])
    for user, poi, _ in find_reasons("friends go there"):
        assert len(visitors[poi].intersection(pairs[pairs[:, 0] == user, 1])) >= 2


def test_similar_users_reason_needs_three_users(find_reasons, checkins, visitors, current_poi):
    for user, poi, _ in find_reasons("people who share your places go there"):
        own_pois = [*checkins["poi"][checkins["user"] == user], current_poi]
        similar_users = set().union(*visitors[own_pois]) - {user}
        assert len(visitors[poi] & similar_users) >= 3


def test_transition_reason_needs_three_users(find_reasons, city, checkins, current_poi):
    follows_current_poi = checkins.groupby("user")["poi"].shift() == current_poi
    user_counts = checkins[follows_current_poi].groupby("poi")["user"].nunique()
    for _, poi, (name,) in find_reasons("people go there after (.+)"):
        assert name == city.pois.set_index("poi")["name"][current_poi]
        assert user_counts[poi] >= 3


def test_distance_reason_states_the_distance(find_reasons, city, current_poi):
    for _, poi, (metres,) in find_reasons(r"(\d+) m from where you are"):
        expected = 1000 * compute_distances_km(city, [poi], current_poi).item()
        assert int(metres) == pytest.approx(expected, abs=12)


def test_nearby_reason_needs_a_visited_poi_in_the_same_grid_cell(
    find_reasons, city, checkins, current_poi
):
    for user, poi, _ in find_reasons("near your places"):
        own_pois = [*checkins["poi"][checkins["user"] == user], current_poi]
        assert compute_distances_km(city, own_pois, poi).min() < 1.25  # A 700 m cube's diagonal.


def test_reasons_ignore_the_callers_dtype_autocast_and_inference_mode(model):
    options = {"at": 3, "new_only": True, "explain": True}
    expected = model.recommend(USERS, **options)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"), torch.inference_mode():
            actual = model.recommend(USERS, **options)
    finally:
        torch.set_default_dtype(torch.float32)
    pd.testing.assert_frame_equal(actual, expected)
