"""An inferred role must agree with its values, and each error names the option that resolves it."""

import pandas as pd
import pytest

from lbsn_pyg import InputError, read

TIMES = ["2024-07-01 08:10", "2024-07-02 18:10", "2024-07-03 21:00"]
DATES = [time[:10] for time in TIMES]
CLOCKS = [time[11:] for time in TIMES]


def make_checkins(**columns):
    return pd.DataFrame({"user": [1, 1, 2], "poi": ["a", "b", "b"], **columns})


def test_name_column_is_used_only_without_user_column():
    rows = make_checkins(name=["Ann", "Bo", "Bo"])
    assert "name" not in read(rows, pois=rows).pois
    assert read(rows, pois=rows.drop(columns="user")).pois["name"].tolist() == ["Ann", "Bo"]
    assert read(rows, columns={"name": "name"}).pois["name"].tolist() == ["Ann", "Bo"]


@pytest.mark.parametrize(
    ("role", "ambiguous", "specific"),
    [("user", "uid", "customer_id"), ("poi", "item_id", "store_id"), ("poi", "location", "venue")],
)
def test_specific_header_takes_priority_over_ambiguous_header(role, ambiguous, specific):
    lbsn = read(make_checkins(**{ambiguous: [7, 8, 9]}).rename(columns={role: specific}))
    assert lbsn.report.tables[0].columns[role] == specific


@pytest.mark.parametrize(
    ("role", "first", "second"),
    [
        ("user", "uid", "user_name"),
        ("user", "user_id", "customer_id"),
        ("poi", "item_id", "restaurant"),
        ("poi", "location", "venue_name"),
        ("poi", "location_id", "venue_name"),
    ],
)
def test_id_columns_with_different_partitions_raise(role, first, second):
    rows = make_checkins().rename(columns={role: first})
    assert (
        read(rows.assign(**{second: rows[first].map(hash)})).report.tables[0].columns[role] == first
    )
    rows[second] = [7, 8, 9]
    with pytest.raises(InputError, match=f"'{first}' and '{second}' could be the {role}"):
        read(rows)
    assert read(rows, columns={role: second}).checkins[role].nunique() == 3


def test_unique_uid_column_raises():
    rows = pd.DataFrame({"uid": range(30), "member_no": 1, "poi": 1})
    with pytest.raises(InputError, match=r"'uid' differs in every row.*--column user=uid"):
        read(rows)
    assert read(rows, columns={"user": "uid"}).num_users == 30


@pytest.mark.parametrize(
    "rows",
    [
        make_checkins(checkins=[3, 1, 2], time=TIMES),
        make_checkins(checkins=[52_000, 12, 12]),
        pd.concat([make_checkins(visits=[40, 40, 7])] * 4),
    ],
)
def test_total_is_not_inferred_as_count(rows):
    with pytest.raises(InputError, match=r"total.*--column count= "):
        read(rows)
    assert "count" not in read(rows, columns={"count": None}).checkins


def test_plausible_count_is_used():
    assert read(make_checkins(checkins=[3, 1, 2])).checkins["count"].tolist() == [3, 1, 2]


@pytest.mark.parametrize("dates", [{}, {"date": DATES}])
def test_hour_of_day_is_not_inferred_as_slot(dates):
    rows = make_checkins(time_slot=[8, 18, 21], **dates)
    with pytest.raises(InputError, match="'time_slot' may not hold hours of the week"):
        read(rows)
    assert read(rows, columns={"slot": "time_slot"}).checkins["slot"].tolist() == [8, 18, 21]
    if dates:
        assert read(rows, columns={"time": "time_slot"}).checkins["slot"].tolist() == [8, 42, 69]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"taken": [1719799200, 1719910800, 1719910900]}, "'taken' holds timestamps"),
        ({"taken": [1719799200123] * 3, "slot": 3}, "'taken' holds timestamps"),
        ({"zeit": [f"{time} CST" for time in TIMES]}, "'zeit' holds timestamps"),
        ({"datum": ["01.07.2024", "13.07.2024", None]}, "'datum' holds dates"),
        ({"datum": [20240701] * 3}, "'datum' holds dates"),
        ({"time_paid": TIMES}, "'time_paid' holds timestamps"),
        ({"visit_day": 45474}, "'visit_day' holds spreadsheet"),
        ({"date": DATES, "start_time": [810, 1810, 2100]}, "'start_time' holds times of day"),
        ({"date": DATES, "start": CLOCKS}, "'start' holds times of day"),
        ({"date": DATES, "begun": pd.to_datetime(TIMES)}, "'begun' holds timestamps"),
        ({"wochentag": ["Mon", "Tue", "Wed"]}, "'wochentag' holds weekdays"),
        (
            {"weekday": [0, 1, 2], "hour": [8, 18, 21]},
            "'weekday' holds weekday numbers and 'hour' holds",
        ),
    ],
)
def test_unused_time_column_raises(tmp_path, columns, message):
    make_checkins(**columns).to_csv(tmp_path / "a.csv")
    make_checkins(**columns).to_parquet(tmp_path / "a.parquet")
    for source in (make_checkins(**columns), *tmp_path.iterdir()):
        with pytest.raises(InputError, match=f"{message}.*--column time="):
            read(source)
        assert len(read(source, columns={"time": None}).checkins) == 3


def test_unused_time_column_with_leading_nulls_raises():
    rows = pd.DataFrame({"user": 1, "poi": 1, "seen": [None] * 200 + TIMES})
    with pytest.raises(InputError, match="'seen' holds timestamps"):
        read(rows)


def test_instant_cannot_be_combined_with_time_of_day():
    with pytest.raises(InputError, match="is an instant, whose date depends"):
        read(make_checkins(date="2024-06-30T22:00Z", start=CLOCKS), columns={"time": "start"})


def test_non_temporal_columns_are_ignored():
    others = {"osm_id": 1719799200, "price": 12.5, "address": "5 May Road 12", "zip": 10001}
    assert read(make_checkins(**others)).report.tables[0].unused == list(others)
    assert read(make_checkins(time=TIMES, left=TIMES[::-1])).report.tables[0].unused == ["left"]


def test_ambiguous_time_error_lists_all_time_columns():
    with pytest.raises(InputError, match="'time', 'local_time' and 'true' could be the time"):
        read(make_checkins(time=TIMES, local_time=TIMES[::-1], true=TIMES))


@pytest.mark.parametrize(
    ("columns", "explicit", "message"),
    [
        ({"hour": [8, 9, 10]}, {"time": "hour"}, "'8' is not a time"),
        ({"zone": 60}, {"offset": "zone"}, "'zone' cannot be the offset"),
        ({"mark": None}, {"rating": "mark"}, "'mark' cannot be the rating"),
        ({"shut": True}, {"closed": "shut"}, "'shut' cannot be the closed"),
    ],
)
def test_unusable_explicit_column_raises(columns, explicit, message):
    with pytest.raises(InputError, match=message):
        read(make_checkins(**columns), columns=explicit)


@pytest.mark.parametrize(("lat", "lon"), [(40.75, -73.98), (48.85, 2.35)])
def test_swapped_coordinates_raise(lat, lon):
    rows = make_checkins(lat=lon, lon=lat)
    with pytest.raises(InputError, match="--column lat=lon --column lon=lat"):
        read(rows)
    assert read(rows, columns={"lat": "lon", "lon": "lat"}).pois["lat"][0] == lat
    assert read(rows, columns={"lat": "lat"}).pois["lat"][0] == lon


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("geom", "POINT (2.35 48.85)"),
        ("wkt", "SRID=4326;Point(2.35 48.85)"),
        ("location", "48.85, 2.35"),
        ("coordinates", [2.35, 48.85]),
        ("coordinates", "(48.85,2.35)"),
        ("geometry", {"type": "Point", "coordinates": [2.35, 48.85]}),
        ("lat_lng", "48.85 2.35"),
    ],
)
def test_point_column_encodings_are_parsed(write_file, name, point):
    rows = make_checkins(**{name: [point, point, None]})
    for source in (rows, write_file(rows.to_json(orient="records"))):
        assert read(source).pois.to_numpy().tolist() == [["a", 48.85, 2.35], ["b", 48.85, 2.35]]


def test_ambiguous_coordinate_order_raises():
    rows = make_checkins(coords="41.9, 12.5")
    with pytest.raises(InputError, match="--column latlon=coords"):
        read(rows)
    assert read(rows, columns={"latlon": "coords"}).pois["lat"][0] == 41.9
    assert read(rows, columns={"lonlat": "coords"}).pois["lat"][0] == 12.5
