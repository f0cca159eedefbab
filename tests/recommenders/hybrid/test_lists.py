"""What hybrid recommends on data with a known right answer."""

import numpy as np
import pandas as pd
import pytest
import torch

import lbsn_pyg
from lbsn_pyg import LBSN

COMMUTERS, NUM_COMMUTE_DAYS = range(50), 40


@pytest.fixture(scope="module")
def routes():
    """Three routes of three POIs for each commuter `[users, routes, stops]`."""
    rng = np.random.default_rng(0)
    return np.array([rng.permutation(150)[:9].reshape(3, 3) for _ in COMMUTERS])


@pytest.fixture(scope="module")
def commute_model(routes):
    """A model of users who take a random route each day, so only its first stop identifies it."""
    rng = np.random.default_rng(1)
    user, day = np.divmod(np.arange(len(COMMUTERS) * NUM_COMMUTE_DAYS), NUM_COMMUTE_DAYS)
    start_hours = pd.to_timedelta(24 * day + 8 * rng.random(len(day)), "h")
    start = (pd.Timestamp("2024-01-01 08:00") + start_hours).round("s")
    route = routes[user, rng.integers(3, size=len(user))]
    stops = [
        pd.DataFrame(
            {"user": user, "poi": route[:, stop], "time": start + pd.Timedelta(hours=stop)}
        )
        for stop in range(3)
    ]
    return lbsn_pyg.fit(lbsn_pyg.read(pd.concat(stops)))


@pytest.fixture(scope="module")
def first_stops(routes):
    return pd.DataFrame({"user": COMMUTERS, "poi": routes[:, 1, 0], "time": "2024-02-12 10:00"})


@pytest.mark.parametrize("at", [None, "2024-02-12 11:00"])
def test_recent_checkin_determines_the_next_poi_and_its_reason(
    commute_model, routes, first_stops, at
):
    top = commute_model.recommend(COMMUTERS, at, k=1, recent=first_stops, explain=True)
    assert top["poi"].tolist() == routes[:, 1, 1].tolist()
    expected_reasons = [f"you usually go there after POI {poi}" for poi in first_stops["poi"]]
    assert top["reason"].tolist() == expected_reasons
    without_recent = commute_model.recommend(COMMUTERS, 11, k=1)
    assert (without_recent["poi"] == routes[:, 1, 1]).mean() < 0.4


def test_training_widens_the_margin_of_the_next_poi(commute_model, first_stops):
    def compute_mean_margin(model):
        scores = model.recommend(COMMUTERS, "2024-02-12 11:00", k=2, recent=first_stops)["score"]
        return -scores.diff()[1::2].mean()

    untrained = lbsn_pyg.fit(commute_model.lbsn, max_epochs=0)
    assert compute_mean_margin(commute_model) > 3 > compute_mean_margin(untrained)


def test_poi_that_only_recent_rows_name_can_rank_first(commute_model):
    recent = [
        {"user": "new", "poi": poi, "time": f"2024-02-{day} {hour:02}:00"}
        for day in range(12, 18)
        for hour, poi in ((9, 901), (10, 902))
    ]
    top = commute_model.recommend("new", "2024-02-17 10:00", k=1, recent=recent[:-1])
    assert top["poi"].tolist() == [902]


def test_rating_and_distance_penalties_apply_to_a_poi_that_only_recent_rows_name(model):
    def compute_score(**changes):
        row = {"poi": 9999, "time": "2024-07-01 12:00", "rating": 5, "lat": 47.0, "lon": 2.0}
        options = {"near": (47.0, 2.0), "radius_km": 500, "recent": [row | changes]}
        return model.recommend(1, 19, allow=[9999], **options)["score"].item()

    assert compute_score(rating=1) < compute_score() - 5
    assert compute_score(lat=49.0) < compute_score() - 5


def test_low_rated_pois_are_not_recommended(city):
    busiest_pois = city.checkins["poi"].value_counts().index[:10]
    is_at_busiest = city.checkins["poi"].isin(busiest_pois)

    def compute_list_share(rating):
        checkins = city.checkins.assign(rating=city.checkins["rating"].mask(is_at_busiest, rating))
        lists = lbsn_pyg.fit(LBSN(checkins, city.friends, city.pois)).recommend(range(150))
        return lists["poi"].isin(busiest_pois).mean()

    assert compute_list_share(rating=1) < 0.002
    assert compute_list_share(rating=5) > 0.15


def test_list_depends_on_the_hour(model):
    morning, night = (model.recommend(range(50), at, k=3)["category"] for at in (7, 22))
    assert (morning.mode()[0], night.mode()[0]) == ("Gym", "Bar")


def test_unknown_user_gets_pois_that_are_popular_only_at_that_hour():
    rng = np.random.default_rng(0)
    is_night = rng.random(9000) < 0.02
    poi = np.where(is_night, 400 + rng.integers(20, size=9000), rng.zipf(1.1, 9000) % 400)
    slot = np.where(is_night, 3, rng.integers(9, 18, 9000))
    checkins = pd.DataFrame({"user": np.arange(9000) // 6, "poi": poi, "slot": slot})
    lists = lbsn_pyg.fit(LBSN(checkins)).recommend("unknown", at=3, k=5)
    assert lists["poi"].ge(400).tolist() == [True] * 5


def test_visited_pois_rank_first_if_training_has_no_repeat_visit(city):
    pairs = city.checkins[["user", "poi"]].astype(int).drop_duplicates()
    model = lbsn_pyg.fit(LBSN(pairs), max_epochs=1)
    for user, visited in pairs[pairs["user"] < 30].groupby("user")["poi"]:
        assert set(model.recommend(user, k=len(visited))["poi"]) == set(visited)


def test_tiny_table_ranks_own_pois_and_then_those_of_similar_users():
    rows = [("a", "cafe")] * 5 + [("a", "park"), ("b", "park"), ("b", "zoo"), ("b", "cafe")]
    rows += [(f"tourist {index}", poi) for index in range(8) for poi in ("tower", "bridge")]
    model = lbsn_pyg.fit(lbsn_pyg.read(pd.DataFrame(rows, columns=["user", "poi"])), min_visitors=1)
    assert model.recommend("a", k=3)["poi"].tolist() == ["cafe", "park", "zoo"]


def test_tiny_table_ranks_nearby_pois_above_popular_distant_ones():
    rows = [("a", f"own {index}", 40.75 + index / 1000, -73.99) for index in range(5)]
    rows += [(f"local {index}", f"near {index % 2}", 40.76, -73.985) for index in range(4)]
    rows += [(f"tourist {index}", f"far {index % 2}", 48.86, 2.35) for index in range(20)]
    lbsn = LBSN(pd.DataFrame(rows, columns=["user", "poi", "lat", "lon"]))
    lists = lbsn_pyg.fit(lbsn, min_visitors=1).recommend("a", k=2, new_only=True)
    assert set(lists["poi"]) == {"near 0", "near 1"}


def test_similar_pois_in_a_tiny_table_share_their_visitors():
    rows = [
        (f"{group}{user}", f"{group}{poi}")
        for group in "ab"
        for user in range(9)
        for poi in range(5)
        if (user + poi) % 4
    ]
    similar = lbsn_pyg.fit(LBSN(pd.DataFrame(rows, columns=["user", "poi"]))).similar("a0", k=4)
    assert sorted(similar["poi"]) == ["a1", "a2", "a3", "a4"]
    assert (similar["score"] > 0.5).all()


def test_scores_are_independent_of_the_batch_and_the_thread_count(model):
    singles = pd.concat([model.recommend(user, 19) for user in (0, 149)])
    torch.set_num_threads(2)
    try:
        batch = model.recommend(np.arange(150).repeat(3), np.tile([19, 20, 21], 150))
    finally:
        torch.set_num_threads(1)
    same_queries = batch[batch["query"].isin([0, 447])]
    assert same_queries["poi"].tolist() == singles["poi"].tolist()
    np.testing.assert_allclose(same_queries["score"], singles["score"], atol=1e-4)
