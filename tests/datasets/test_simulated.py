"""Each simulated effect is present when its parameter is set, and absent otherwise."""

import numpy as np
import pytest

from lbsn_pyg import InputError
from lbsn_pyg.data.statistics import compute_friend_overlap, compute_repeat_fraction, count_visits
from lbsn_pyg.datasets import simulate_city

BASELINE_OPTIONS = {
    "num_users": 300,
    "num_checkins": 12_000,
    "habit": 0,
    "social": 0,
    "sequential": 0,
}


@pytest.fixture(scope="module")
def baseline():
    return simulate_city(**BASELINE_OPTIONS)


def simulate_with(**options):
    return simulate_city(**BASELINE_OPTIONS | options)


def join_poi_attributes(city):
    return city.checkins.astype({"user": int, "poi": int}).merge(city.pois)


def test_seed_determines_the_data():
    first, same, other = (simulate_city(20, 30, 200, seed=seed) for seed in (1, 1, 2))
    assert len(first.checkins) == 200
    assert first.checkins.equals(same.checkins)
    assert first.pois.equals(same.pois)
    assert not first.checkins.equals(other.checkins)
    assert first.pois["name"].str.startswith("Simulated").all()


def test_habit_increases_repeat_visits(baseline):
    assert (
        compute_repeat_fraction(simulate_with(habit=0.6)) > compute_repeat_fraction(baseline) + 0.2
    )


def test_social_increases_overlap_with_friends():
    def compute_overlap(city):
        return compute_friend_overlap(city, "poi").sum() / (1 - compute_repeat_fraction(city))

    assert compute_overlap(simulate_with(habit=0.4, social=0.3)) > 1.2 * compute_overlap(
        simulate_with(habit=0.7)
    )


def test_sequential_concentrates_transitions_on_one_successor(baseline):
    def compute_top_successor_fraction(city):
        rows = join_poi_attributes(city)
        rows["next"] = rows.groupby("user")["poi"].shift(-1)
        return rows.groupby(["poi", "next"]).size().groupby("poi").max().sum() / len(rows)

    assert (
        compute_top_successor_fraction(simulate_with(sequential=0.4))
        > compute_top_successor_fraction(baseline) + 0.15
    )


def test_users_stay_near_their_home_district(baseline):
    rows = join_poi_attributes(baseline)
    distance_from_home = (rows["lon"] - rows.groupby("user")["lon"].transform("median")).abs()
    assert distance_from_home.median() < 0.4 * (rows["lon"] - rows["lon"].median()).abs().median()


def test_categories_have_peak_hours_and_slots_match_times(baseline):
    rows = join_poi_attributes(baseline)
    assert (rows["slot"] == 24 * rows["time"].dt.day_of_week + rows["time"].dt.hour).all()
    hours = (rows["slot"] % 24).groupby(rows["category"]).median()
    assert hours[["Gym", "Diner", "Restaurant"]].tolist() == [7, 12, 19]
    weekend = (rows["slot"] >= 120).groupby(rows["category"]).mean()
    assert weekend["Office"] < 0.05 < 0.6 < weekend["Museum"]


def test_ratings_reflect_preferred_styles():
    rows = join_poi_attributes(simulate_with(taste=0, num_pois=60))
    liked = (rows.groupby(["user", "poi"])["rating"].mean() > 3.3).rename("liked").reset_index()
    both = liked.merge(liked, on="poi").query("user_x < user_y")
    agreement = (both["liked_x"] & both["liked_y"]).groupby([both["user_x"], both["user_y"]])
    fractions = agreement.mean()[agreement.size() >= 20]
    # Users with the same style like the same quarter of the POIs. Others share almost none.
    assert np.quantile(fractions, 0.5) < 0.05 < 0.15 < np.quantile(fractions, 0.9)


def test_activity_is_heavy_tailed(baseline):
    for role in ("user", "poi"):
        visits = np.sort(count_visits(baseline, role))
        assert visits[-len(visits) // 10 :].sum() > 0.3 * visits.sum()


def test_size_and_fraction_limits():
    assert repr(simulate_city(1, 1, 1)) == "LBSN(users=1, pois=1, checkins=1, friendships=0)"
    for options in ({"num_users": 0}, {"habit": 0.9, "social": 0.2}, {"habit": -1}):
        with pytest.raises(InputError):
            simulate_city(**options)
