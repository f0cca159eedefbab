"""Updates, recent rows, queries and pairs are read with the model's stored settings."""

import json
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from lbsn_pyg import InputError, fit, read
from lbsn_pyg.io import read_more, read_pairs, read_poi_columns, read_queries, read_recent
from lbsn_pyg.recommenders import Popular

BASE_CSV = (
    "user,member_no,poi,time,lat,lon,rating\n"
    "till,007,a,13/07/2024 12:00,40.75,-73.98,5\n"
    "till,008,b,14/07/2024 12:00,40.73,-73.99,2\n"
)
NEW_ROW = {"user": "till", "member_no": "007", "poi": "a", "time": "01/08/2024 12:30"}


@pytest.fixture
def base(write_file):
    lbsn = read(write_file(BASE_CSV), columns={"user": "member_no"}, utc=True)
    lbsn.reading = json.loads(json.dumps(lbsn.reading))
    return lbsn


@pytest.mark.parametrize("poi", ["a", "new"])
def test_columns_date_order_and_zone_are_reused(base, poi):
    batch = read_more(base, [NEW_ROW | {"poi": poi, "rating": -1}]).checkins
    assert batch[["user", "time"]].to_numpy().tolist() == [
        ["007", pd.Timestamp("2024-08-01 08:30")]
    ]
    assert batch["rating"].isna().all()


def test_recent_rows_use_zone_of_poi_or_user(base, write_file):
    model = fit(base, "popular")
    rows = [NEW_ROW, NEW_ROW | {"poi": "new"}, NEW_ROW | {"poi": "far", "lat": 35.7, "lon": 139.7}]
    for source in (rows, pd.DataFrame(rows), write_file(pd.DataFrame(rows).to_csv(), "recent")):
        recent = read_recent(source, base)
        assert (recent.user.tolist(), recent.poi.tolist()) == (["007"] * 3, ["a", "new", "far"])
        assert (recent.times.instant == np.datetime64("2024-08-01T12:30")).all()
        with patch.object(
            Popular, "shortlist", autospec=True, side_effect=Popular.shortlist
        ) as spy:
            model.recommend("007", k=1, recent=source)
        assert spy.call_args.args[1].recent.slot.tolist() == [3 * 24 + 8, 3 * 24 + 8, 3 * 24 + 21]


def test_user_argument_replaces_missing_user_column(base, write_file):
    for source in ([{"poi": "a"}], write_file("poi\na\n", "recent")):
        assert read_recent(source, base, user="guest").user.tolist() == ["guest"]


def test_parsed_checkins_are_not_converted_again(base):
    assert read_more(base, base.checkins).checkins["time"].equals(base.checkins["time"])


@pytest.mark.parametrize("reader", [read_queries, read_pairs])
def test_query_keeps_time_position_and_extra_columns(base, write_file, reader):
    rows = pd.DataFrame([NEW_ROW | {"lat": 40.7, "lon": -74, "radius_km": 2, "request_id": "01"}])
    for source in (rows, rows.to_dict("records"), write_file(rows.to_csv(index=False), "queries")):
        table = reader(source, base)
        assert table.user.tolist() == ["007"]
        assert table.times.instant[0] == np.datetime64("2024-08-01T12:30")
        assert (table.lat[0], table.lon[0], table.radius_km[0]) == (40.7, -74, 2)
        assert list(table.extra["request_id"]) == ["01"]
        assert ("poi" in table.extra) == (table.poi is None) == (reader is read_queries)


def test_swapped_or_disabled_columns_do_not_apply_to_queries():
    row = {"user": 1, "poi": 1, "lat": -73.98, "lon": 40.75, "time": "?", "slot": 3}
    base = read([row], columns={"lat": "lon", "lon": "lat", "time": None})
    assert read_more(base, [row]).checkins["lat"].tolist() == [40.75]
    unswapped = {"user": 1, "poi": 1, "lat": 40.75, "lon": -73.98, "time": "2024-07-01 08:10"}
    table = read_queries([unswapped], base)
    assert (table.lat.tolist(), table.times.slot.tolist()) == ([40.75], [8])
    with pytest.raises(InputError, match="at sea or in Antarctica"):
        read_more(base, [unswapped])


def test_coordinates_in_result_table_are_extra_columns():
    row = {"query": 0, "user": 1, "rank": 1, "poi": "a", "score": 0.5, "lat": 40.7, "lon": -74}
    pairs = read_pairs([row])
    assert (pairs.query.tolist(), pairs.lat) == ([0], None)
    assert list(pairs.extra) == ["rank", "score", "lat", "lon"]


def test_radius_without_unit_raises():
    with pytest.raises(InputError, match="--column radius_km=radius"):
        read_queries([{"user": 1, "radius": 500}])


@pytest.mark.parametrize(
    "reader",
    [read_queries, read_pairs, read_recent, lambda rows, base: read_more(base, rows).checkins],
)
@pytest.mark.parametrize(
    ("known_ids", "new_ids"), [(["007"], [7]), ([7, 8], ["007", "008"]), (["aB", "c"], ["AB", "C"])]
)
def test_ids_differing_in_zeros_or_case_raise(reader, known_ids, new_ids):
    base = read(pd.DataFrame({"user": known_ids, "poi": "a"}))
    with pytest.raises(
        InputError, match=f"'{new_ids[0]}' where the check-ins have '{known_ids[0]}'"
    ):
        reader(pd.DataFrame({"user": new_ids, "poi": "a"}), base)
    assert len(reader(pd.DataFrame({"user": known_ids + new_ids, "poi": "a"}), base)) == 2 * len(
        known_ids
    )


def test_empty_sources_give_empty_batch(base, write_file):
    for source in (
        [],
        pd.DataFrame(),
        write_file("user,poi,time\n", "header"),
        write_file("", "empty"),
        write_file("[]", "json"),
    ):
        assert read_more(base, source, pois=source).is_empty
        assert len(read_recent(source, base)) == len(read_queries(source, base)) == 0
    assert read_more(base).is_empty


def test_batch_without_checkins_is_valid(base, write_file):
    pois = write_file("poi;Is Closed\na;Yes\nb;FALSE\nc;\nd;1.0\nd;0\n", "pois")
    batch = read_more(base, friends=write_file("007,009\n", "friends"), pois=pois)
    assert batch.checkins is None
    assert batch.friends.to_numpy().tolist() == [["007", "009"]]
    assert batch.pois.to_dict("list") == {"poi": list("abcd"), "closed": [True, False, None, True]}
    with pytest.raises(InputError, match="'maybe' is neither true nor false"):
        read_more(base, pois=[{"poi": "a", "private": "maybe"}])


def test_bbox_drops_public_pois_without_checkins():
    pois = pd.DataFrame({"poi": list("abc"), "lat": [50, 50, 10], "lon": 10, "private": False})
    lbsn = read([{"user": 1, "poi": "a"}], pois=pois, bbox=(40, 0, 60, 20))
    assert lbsn.poi_ids.values.tolist() == ["a", "b"]


def test_read_poi_columns_averages_per_poi(write_file):
    path = write_file("user,venue_id,Price\n1,07,2\n2,07,4\n2,8,NA\n")
    assert read_poi_columns(path, ["Price"]).fillna({"Price": -1}).to_numpy().tolist() == [
        ["07", 3],
        ["8", -1],
    ]
    with pytest.raises(InputError, match="has no column 'stars'"):
        read_poi_columns(path, ["stars"])
