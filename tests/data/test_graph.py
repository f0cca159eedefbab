"""The graph, compared with a pure-Python construction from the definitions."""

import math
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch

from lbsn_pyg import LBSN, InputError, read, schema
from lbsn_pyg.loader import UserWalkLoader

MAX_DISTANCE_KM = 6.0


def compute_haversine_km(source, target):
    (a, b), (c, d) = map(math.radians, source), map(math.radians, target)
    h = math.sin((c - a) / 2) ** 2 + math.cos(a) * math.cos(c) * math.sin((d - b) / 2) ** 2
    return 2 * 6371.0088 * math.asin(math.sqrt(h))


@pytest.fixture(scope="module")
def tables():
    rng, size = np.random.default_rng(0), 400
    minutes = rng.choice(60_000, size, replace=False)
    checkins = pd.DataFrame(
        {
            "user": [f"u{i}" for i in 2 * rng.integers(1, 12, size)],
            "poi": 10 * rng.integers(20, size=size),
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, unit="min"),
            "rating": rng.choice([1, 3, 4, np.nan], size),
            "count": rng.integers(1, 4, size),
        }
    )
    pairs = [[f"u{i}" for i in pair] for pair in rng.integers(26, size=(40, 2))]
    pois = pd.DataFrame(  # Two POIs have no coordinates.
        {"poi": 10 * np.arange(18), "lat": rng.normal(47, 0.04, 18), "lon": rng.normal(2, 0.04, 18)}
    )
    return checkins, pd.DataFrame(pairs, columns=["user", "friend"]), pois


def get_edges(lbsn, data, edge_type, attribute=None):
    """Return the set of edges in raw ids, or a dict of each edge's `attribute`."""
    ids = {"user": lbsn.user_ids.values, "poi": lbsn.poi_ids.values, "slot": np.arange(168)}
    source, target = data[edge_type].edge_index.numpy()
    pairs = list(zip(ids[edge_type[0]][source], ids[edge_type[2]][target], strict=True))
    assert len(set(pairs)) == len(pairs)
    if attribute is None:
        return set(pairs)
    return dict(zip(pairs, data[edge_type][attribute].tolist(), strict=True))


def flip_pairs(pairs):
    return {(b, a) for a, b in pairs}


def compute_min_gaps(checkins, pois):
    coordinates = {row.poi: (row.lat, row.lon) for row in pois.itertuples()}
    gaps = defaultdict(lambda: math.inf)
    for _, user_rows in checkins.sort_values("time").groupby("user"):
        for a, b in pairwise(user_rows.itertuples()):
            is_far = {a.poi, b.poi} <= set(coordinates) and compute_haversine_km(
                coordinates[a.poi], coordinates[b.poi]
            ) >= MAX_DISTANCE_KM
            if a.poi != b.poi and not is_far:
                gaps[a.poi, b.poi] = min(
                    gaps[a.poi, b.poi], (b.time - a.time).total_seconds() / 3600
                )
    return gaps


def test_all_nine_edge_types_match_their_definitions(tables):
    checkins, friends, pois = tables
    lbsn = read(*tables)
    data = lbsn.to_hetero_data(max_distance_km=MAX_DISTANCE_KM)
    rows = [(r.user, r.poi, 24 * r.time.weekday() + r.time.hour) for r in checkins.itertuples()]
    visits = {(user, poi) for user, poi, _ in rows}
    active = {(user, slot) for user, _, slot in rows}
    busy = {(poi, slot) for _, poi, slot in rows}
    friendships = {(a, b) for a, b in friends.itertuples(index=False) if a != b}
    steps = set(compute_min_gaps(checkins, pois))
    adjacent_slots = {(slot, (slot + 1) % 168) for slot in range(168)}
    assert {edge_type: get_edges(lbsn, data, edge_type) for edge_type in data.edge_types} == {
        schema.FRIEND: friendships | flip_pairs(friendships),
        schema.VISITS: visits,
        schema.REV_VISITS: flip_pairs(visits),
        schema.ACTIVE_AT: active,
        schema.REV_ACTIVE_AT: flip_pairs(active),
        schema.BUSY_AT: busy,
        schema.REV_BUSY_AT: flip_pairs(busy),
        schema.TRANSITION: steps | flip_pairs(steps),
        schema.ADJACENT: adjacent_slots | flip_pairs(adjacent_slots),
    }
    assert data.validate()
    assert len(steps) < len(compute_min_gaps(checkins, pois[:0]))  # The limit removed some steps.

    users, poi_ids = lbsn.user_ids.values, lbsn.poi_ids.values
    triples = users[data.checkin_user.numpy()], poi_ids[data.checkin_poi.numpy()]
    sorted_rows = [rows[i] for i in np.argsort(checkins["time"])]
    assert list(zip(*triples, data.checkin_slot.tolist(), strict=True)) == sorted_rows


def test_edge_attributes_match_their_definitions(tables):
    checkins, _, pois = tables
    lbsn = read(*tables)
    data = lbsn.to_hetero_data(max_distance_km=MAX_DISTANCE_KM)
    by_pair = checkins.groupby(["user", "poi"])
    assert get_edges(lbsn, data, schema.VISITS, "num_visits") == by_pair["count"].sum().to_dict()
    ratings = (by_pair["rating"].mean() / 5).fillna(0).to_dict()
    assert get_edges(lbsn, data, schema.VISITS, "rating") == pytest.approx(ratings)
    reverse_ratings = {(p, u): rating for (u, p), rating in ratings.items()}
    assert get_edges(lbsn, data, schema.REV_VISITS, "rating") == pytest.approx(reverse_ratings)
    gaps, pairs = compute_min_gaps(checkins, pois), get_edges(lbsn, data, schema.TRANSITION)
    observed = {pair for pair in pairs if gaps[pair] < math.inf}
    steps = get_edges(lbsn, data, schema.TRANSITION, "num_steps")
    assert {pair for pair in pairs if steps[pair]} == observed < pairs
    assert get_edges(lbsn, data, schema.TRANSITION, "rev_num_steps") == {
        p: steps[p[::-1]] for p in pairs
    }
    longest = data[schema.TRANSITION].gap.max().item()
    assert max(168, *(gaps[pair] for pair in observed)) <= longest < 60_000 / 60
    forward = {pair: min(gaps[pair], longest) for pair in pairs}
    backward = {pair: forward[pair[::-1]] for pair in pairs}
    assert get_edges(lbsn, data, schema.TRANSITION, "gap") == pytest.approx(forward)
    assert get_edges(lbsn, data, schema.TRANSITION, "rev_gap") == pytest.approx(backward)


def test_liked_only_removes_disliked_checkins(tables):
    checkins, lbsn = tables[0], read(*tables)
    data, liked = (
        lbsn.to_hetero_data(liked_only=True),
        read(checkins[checkins["rating"] != 1], *tables[1:]),
    )
    assert data.num_nodes_dict == lbsn.to_hetero_data().num_nodes_dict
    assert len(data.checkin_time) == len(liked.checkins)
    for edge_type in data.edge_types:
        assert get_edges(lbsn, data, edge_type) == get_edges(
            liked, liked.to_hetero_data(), edge_type
        )


def test_up_to_keeps_the_edges_of_earlier_checkins(tables):
    lbsn = read(*tables)
    data, earlier = lbsn.to_hetero_data(edge_times=True), lbsn.split(0.6)[0]
    past = data.up_to(int(data.checkin_time[len(earlier.checkins) - 1]))
    for edge_type in data.edge_types:
        assert data[edge_type].time.dtype == torch.int64
        assert get_edges(lbsn, past, edge_type) == get_edges(
            earlier, earlier.to_hetero_data(), edge_type
        )


@pytest.mark.parametrize("relations", [schema.RELATIONS, ["visits"]])
def test_user_walks_sample_only_checkins_in_the_period_of_the_edges(relations):
    times = pd.date_range("2024-01-01", periods=4, freq="D")
    lbsn = read(pd.DataFrame({"user": 1, "poi": range(4), "time": times + pd.Timedelta(hours=9)}))
    data = lbsn.to_hetero_data(relations=relations, edge_times=True)
    first, second, third, _ = data.checkin_time.long().tolist()

    def sample_pois(graph):
        (batch,) = UserWalkLoader(graph, num_checkins=100, num_subgraphs=1, seed=0)
        return batch["poi"].n_id.tolist()

    assert sample_pois(data) == [0, 1, 2, 3]
    assert sample_pois(data.up_to(third - 1)) == [0, 1]
    assert sample_pois(data.snapshot(second, third)) == [1, 2]
    assert sample_pois(data.up_to(first - 1)) == []


def test_liked_only_raises_if_every_checkin_is_disliked():
    lbsn = LBSN(pd.DataFrame({"user": 1, "poi": [1, 2], "rating": [1, 2]}))
    with pytest.raises(InputError, match="liked_only=True leaves no check-ins"):
        lbsn.to_hetero_data(liked_only=True)


def test_gaps_without_times_follow_row_order_modulo_one_week():
    lbsn = read(pd.DataFrame({"user": [1, 2, 1, 1], "poi": [9, 7, 8, 8], "slot": [166, 0, 1, 5]}))
    gaps = get_edges(lbsn, lbsn.to_hetero_data(), schema.TRANSITION, "gap")
    assert gaps == {(9, 8): 3, (8, 9): 168}


def test_zero_rating_is_distinct_from_missing_rating():
    lbsn = read(pd.DataFrame({"user": 1, "poi": [1, 2, 3], "rating": [0, 3, None]}))
    data = lbsn.to_hetero_data()
    assert data.checkin_rating.tolist() == pytest.approx([1 / 6, 4 / 6, 0])
    assert data[schema.VISITS].rating.equal(data.checkin_rating)


@pytest.mark.parametrize(
    ("columns", "relations"),
    [
        ({}, {"visits"}),
        ({"time": ["2024-01-01"]}, {"visits", "transition"}),
        ({"slot": [3]}, set(schema.RELATIONS) - {"friend"}),
    ],
)
def test_relations_without_data_are_omitted(columns, relations):
    data = read(pd.DataFrame({"user": [1], "poi": [1], **columns})).to_hetero_data()
    assert {name.removeprefix("rev_") for _, name, _ in data.edge_types} == relations
    assert ("slot" in data.node_types) == ("slot" in columns)
    assert data.validate()


def test_relations_can_be_selected(city):
    data = city.to_hetero_data(relations=["friend", "busy_at"])
    assert data.edge_types == [schema.FRIEND, schema.BUSY_AT, schema.REV_BUSY_AT]
    for options in ({"relations": "visits"}, {"relations": ["x"]}, {"max_distance_km": 0}):
        with pytest.raises(InputError, match=next(iter(options))):
            city.to_hetero_data(**options)


def test_graph_holds_only_tensors_and_ints_and_shares_no_memory(city):
    before = city.checkins.copy(), city.pois.copy()
    for store in city.to_hetero_data().stores:
        for value in store.values():
            assert type(value) in (torch.Tensor, int)
            if isinstance(value, torch.Tensor):
                value.zero_()
    assert city.checkins.equals(before[0])
    assert city.pois.equals(before[1])
