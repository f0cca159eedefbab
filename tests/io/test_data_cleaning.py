"""Each defect of real data is corrected by one rule, and counted in the report."""

import pandas as pd
import pytest

from lbsn_pyg import InputError, read


def test_duplicates_require_full_timestamp():
    rows = pd.DataFrame({"user": [1, 1, 1, 2], "poi": [5, 5, 6, 5]})
    timed = read(rows.assign(time="2024-01-15 08:30"))
    assert len(timed.checkins) == 3
    assert timed.report.treatments == {"duplicate check-ins, dropped": 1}
    rated = rows.assign(time="2024-01-15 08:30", rating=[1, 2, 3, 4])
    days = rows.assign(time=[f"2024-01-1{day} 08:30" for day in range(4)])
    for visits in (days, rows, rows.assign(slot=8), rows.assign(time="2024-01-15"), rated):
        assert len(read(visits).checkins) == 4


def test_friendships_are_undirected_and_add_users():
    friends = pd.DataFrame({"user": [1, 2, 1, 9, 1], "friend": [2, 1, 1, 9, 3]})
    lbsn = read(pd.DataFrame({"user": [1, 2], "poi": 5}), friends)
    assert lbsn.friends.to_numpy().tolist() == [[1, 2], [1, 3]]
    assert lbsn.user_ids.values.tolist() == [1, 2, 3]
    assert lbsn.report.treatments == {
        "friendships with oneself, dropped": 2,
        "friends without check-ins, kept as users": 1,
    }


def test_poi_coordinates_are_resolved_to_one_point():
    checkins = pd.DataFrame(
        [
            ("moved", 1, 1),
            ("moved", 2, 2),
            ("moved", 0, 0),
            ("zero", 0, 0),
            ("half", 5, None),
            ("equator", 0, 9),
            ("listed", 3, 3),
        ],
        columns=["poi", "lat", "lon"],
    ).assign(user=1, slot=0)
    pois = pd.DataFrame(
        {"poi": ["listed", "equator", "unvisited"], "lat": [4, 0, 1], "lon": [4, 0, 1]}
    )
    lbsn = read(checkins, pois=pois)
    assert lbsn.pois.dropna().set_index("poi").T.to_dict("list") == {
        "moved": [2, 2],
        "equator": [0, 9],
        "listed": [4, 4],
    }
    assert lbsn.report.treatments == {
        "rows of the POI table without check-ins, unused": 1,
        "POIs without coordinates, kept": 2,
        "POIs with several coordinates, given one": 2,
    }


def test_duplicate_poi_rows_are_order_independent():
    checkins = pd.DataFrame({"user": [1], "poi": [5]})
    pois = pd.DataFrame({"poi": 5, "lat": [2, 1, 2], "lon": [1, 3, 1], "name": ["a", None, "b"]})
    for order in ([0, 1, 2], [2, 0, 1], [1, 2, 0]):
        assert read(checkins, pois=pois.take(order)).pois.to_numpy().tolist() == [[5, 2, 1, "b"]]


@pytest.mark.parametrize("pois", [{"poi": [9]}, {"poi": []}, {"poi": [5, 5]}])
def test_poi_table_without_attributes_is_accepted(pois):
    lbsn = read(pd.DataFrame({"user": [1], "poi": [5]}), pois=pd.DataFrame(pois))
    assert lbsn.pois.to_dict("list") == {"poi": [5]}


CHECKINS = pd.DataFrame(
    {
        "user": [1, 2, 3, 4],
        "poi": [1, 2, 3, 4],
        "lat": [10, 10, 50, None],
        "lon": [179, -179, 179, None],
    }
)


def test_bbox_filters_pois_and_friendships():
    friends = pd.DataFrame({"user": [1, 1], "friend": [2, 3]})
    lbsn = read(CHECKINS, friends, bbox=(0, 170, 20, -170))
    assert lbsn.poi_ids.values.tolist() == lbsn.user_ids.values.tolist() == [1, 2]
    assert lbsn.report.treatments == {
        "check-ins outside the box, dropped": 2,
        "friendships of users who are left out, dropped": 1,
    }
    assert read(CHECKINS, bbox=(0, 170, 60, 180)).poi_ids.values.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bbox": (170, 0, 180, 20)}, "south, west, north, east"),
        ({"bbox": (1, 2, 3)}, "south, west, north, east"),
        ({"bbox": (-5, 0, 0, 5)}, r"No POI lies in.*spans \(10"),
        ({"bbox": (0, 0, 1, 1), "columns": {"lat": None, "lon": None}}, "needs coordinates"),
        ({"min_user_checkins": 2}, "No check-ins remain"),
        ({"min_poi_checkins": -1}, "negative"),
        ({"format": "excel"}, "Unknown format 'excel'. Choose from"),
    ],
)
def test_invalid_filter_option_raises(options, message):
    with pytest.raises(InputError, match=message):
        read(CHECKINS, **options)


def test_minimum_counts_are_applied_iteratively():
    # POI 9 is rare. Dropping it makes user 3 rare, which in turn makes POI 8 rare.
    rows = pd.DataFrame({"user": [1, 1, 1, 2, 2, 3, 3], "poi": [6, 7, 8, 6, 7, 8, 9]})
    lbsn = read(rows, min_user_checkins=2, min_poi_checkins=2)
    assert lbsn.checkins.to_numpy().tolist() == [[1, 6], [1, 7], [2, 6], [2, 7]]
    assert lbsn.report.treatments == {"check-ins of rare users or POIs, dropped": 3}
    assert len(read(rows.assign(count=2), min_user_checkins=2, min_poi_checkins=2).checkins) == 7
