import time
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from lbsn_pyg import InputError, read
from lbsn_pyg.errors import InputWarning

NEW_YORK, DELHI, TOKYO = (40.75, -73.99), (28.61, 77.21), (35.68, 139.69)


def make_checkins(times, **columns):
    return pd.DataFrame(
        {"user": range(len(times)), "poi": range(len(times)), "time": times, **columns}
    )


def read_local_times(frame, **options):
    rows = read(frame, **options).checkins.sort_values("poi")
    assert (rows["slot"] == 24 * rows["time"].dt.day_of_week + rows["time"].dt.hour).all()
    return rows["time"].dt.strftime("%Y-%m-%d %H:%M").tolist()


@pytest.mark.parametrize(
    "value",
    [
        "2024-01-15 18:30:00",
        "2024-01-15T18:30",
        "2024-01-15 18:30:00.123456789",
        "2024-01-15 18:30:00,5",
        "2024/1/15 18:30",
        "15.01.2024 18:30",
        "15/01/2024, 18:30:00",
        "1/15/2024 6:30 PM",
        "1/15/24 6:30:00\N{NARROW NO-BREAK SPACE}p.m.",
        "15 Jan 2024 18:30",
        "15-Jan-2024 18:30",
        "Monday, January 15th, 2024 at 6:30pm",
        "Mon Jan 15 18:30:00 2024",
        "18:30 15/01/2024",
        "20240115T183000",
        "20240115183000",
        202401151830,
        datetime(2024, 1, 15, 18, 30),
        np.datetime64("2024-01-15T18:30"),
    ],
)
def test_naive_time_is_local_regardless_of_tz(value):
    with pytest.warns(InputWarning, match="--tz.*had no effect.*--utc"):
        assert read_local_times(make_checkins([value]), tz="Asia/Tokyo") == ["2024-01-15 18:30"]
    assert read_local_times(make_checkins([value]), tz="Asia/Tokyo", utc=True) == [
        "2024-01-16 03:30"
    ]


@pytest.mark.parametrize(
    "value",
    [
        "2024-01-15T09:30:00Z",
        "2024-01-15T09:30:00.000Z",
        "2024-01-15 09:30:00+00:00",
        "2024-01-15 09:30:00 UTC",
        "Mon Jan 15 09:30:00 +0000 2024",
        "Mon, 15 Jan 2024 09:30:00 GMT",
        "20240115T093000Z",
        1705311000,
        1705311000.25,
        1705311000000,
        1705311000000000,
        1705311000000000000,
        "1705311000",
        "1705311000000.0",
        datetime(2024, 1, 15, 9, 30, tzinfo=UTC),
    ],
)
def test_instant_is_converted_or_requires_zone(value):
    assert read_local_times(make_checkins([value]), tz="Asia/Tokyo") == ["2024-01-15 18:30"]
    with pytest.raises(InputError, match="--tz"):
        read(make_checkins([value]), skip_bad_rows=True)


@pytest.mark.parametrize("name", ["utc_time", "utcTimestamp", "time_utc", "Time (UTC)", "time GMT"])
def test_utc_header_marks_instants(name):
    frame = make_checkins(["2024-01-15 09:30"]).rename(columns={"time": name})
    assert read_local_times(frame, tz="+05:30") == ["2024-01-15 15:00"]


@pytest.mark.parametrize(
    "value",
    [
        "2024-01-15T18:30:00+05:30",
        "2024-01-15 18:30 +0530",
        "20240115T183000+05:30",
        "Mon Jan 15 2024 18:30:00 GMT+0530 (India Standard Time)",
        "2024-01-15T18:30+05:30[Asia/Kolkata]",
        datetime(2024, 1, 15, 18, 30, tzinfo=timezone(timedelta(minutes=330))),
        pd.Timestamp("2024-01-15 18:30", tz="Asia/Kolkata"),
    ],
)
def test_poi_zone_takes_priority_over_timestamp_offset(value):
    assert read_local_times(make_checkins([value]), tz="America/Denver") == ["2024-01-15 06:00"]
    assert read_local_times(make_checkins([value], lat=TOKYO[0], lon=TOKYO[1])) == [
        "2024-01-15 22:00"
    ]
    assert read_local_times(make_checkins([value])) == ["2024-01-15 18:30"]
    assert read(make_checkins([value])).checkins["offset"].tolist() == [330]


@pytest.mark.parametrize(
    ("offset", "expected"),
    [
        *[(value, "15:00") for value in (330, "330", 5.5, "5,5", 19800, "+05:30", "+0530")],
        *[(value, "05:30") for value in (-240, -4, "-0400", "UTC-4", "America/Halifax")],
        (0, "09:30"),
        ("+1000", "19:30"),
        (345, "15:15"),
    ],
)
def test_offset_column_is_used_unless_contradicted(offset, expected):
    frame = make_checkins(["2024-01-15T10:30+01:00"], timezone=[offset])
    assert read_local_times(frame) == [f"2024-01-15 {expected}"]
    located = frame.assign(lat=TOKYO[0], lon=TOKYO[1])
    for rows, tz in ((located, None), (frame, "Asia/Tokyo")):
        with pytest.raises(InputError, match=r"'timezone'.*contradicts.*\+540"):
            read(rows, tz=tz)
    assert read_local_times(located, columns={"offset": "timezone"}) == [f"2024-01-15 {expected}"]
    assert read_local_times(located, columns={"offset": None}) == ["2024-01-15 18:30"]


def test_zone_sources_apply_in_priority_order():
    times = ["2024-01-15T09:30Z", "2024-01-15T10:30+01:00", "2024-01-15T09:30Z", "2024-01-15 07:00"]
    frame = make_checkins(times, timezoneOffset=[120, None, None, None], lat=TOKYO[0], lon=TOKYO[1])
    for tz, others in (("-03:00", "06:30"), (None, "18:30")):
        actual = read_local_times(frame, tz=tz, columns={"offset": "timezoneOffset"})
        assert [t[-5:] for t in actual] == ["11:30", others, others, "07:00"]


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_instants_match_zoneinfo_for_one_year(zone):
    seconds = 1_704_067_200 + 1777 * np.arange(18_000)
    expected = [f"{datetime.fromtimestamp(s, ZoneInfo(zone)):%Y-%m-%d %H:%M}" for s in seconds]
    assert read_local_times(make_checkins(seconds), tz=zone) == expected


def test_dst_overlap_keeps_order_and_both_visits():
    times = ["2024-11-03T06:10Z", "2024-11-03T05:50Z", "2024-11-03T05:10Z"]
    first = read(pd.DataFrame({"user": 1, "poi": [7, 8, 7], "time": times}), tz="America/New_York")
    for rows in (first.checkins, read(first.checkins).checkins):
        assert rows["time"].dt.strftime("%H:%M").tolist() == ["01:10", "01:50", "01:10"]
        assert rows["offset"].tolist() == [-240, -240, -300]


def test_zones_come_from_row_or_poi_coordinates():
    lat, lon = zip(NEW_YORK, DELHI, TOKYO, strict=True)
    expected = ["2024-07-01 08:00", "2024-07-01 17:30", "2024-07-01 21:00"]
    frame = make_checkins(["2024-07-01T12:00Z"] * 3)
    assert read_local_times(frame.assign(lat=lat, lon=lon)) == expected
    assert (
        read_local_times(frame, pois=pd.DataFrame({"poi": ["0", "1", "2"], "lat": lat, "lon": lon}))
        == expected
    )


def test_row_without_coordinates_uses_poi_or_user_zone():
    frame = pd.DataFrame(
        [(1, 1, *TOKYO), (2, 1, 0, 0), (3, 2, *DELHI), (3, 3, None, None), (4, 1, *NEW_YORK)],
        columns=["user", "poi", "lat", "lon"],
    )
    lbsn = read(frame[:4].assign(time="2024-07-01T12:00Z"))
    assert lbsn.checkins["offset"].tolist() == [540, 540, 330, 330]
    assert lbsn.report.local_time["the user's most frequent zone"] == 1
    moved = read(frame.iloc[[0, 4]].assign(time="2024-07-01T12:00Z"))
    assert moved.checkins["offset"].tolist() == [540, -240]


def test_unresolvable_zone_requires_tz():
    lat, lon = zip((None, None), TOKYO, DELHI, strict=True)
    frame = make_checkins(["2024-07-01T12:00Z"] * 3, lat=lat, lon=lon)
    assert read_local_times(frame[:2]) == ["2024-07-01 21:00"] * 2
    with pytest.raises(InputError, match=r"row 0.*no coordinates.*--tz"):
        read(frame)


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs tzset")
def test_system_time_zone_has_no_effect(monkeypatch):
    frame = make_checkins(["2024-05-15 18:30", "15 May 2024 09:30 UTC", 1715765400])
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5EDT")
        time.tzset()
        try:
            assert read_local_times(frame, tz="Asia/Tokyo") == ["2024-05-15 18:30"] * 3
            with pytest.raises(InputError, match="is not a time"):
                read(make_checkins(["2024-05-15 18:30 EDT"]))
        finally:
            patch.undo()
            time.tzset()


def test_twelve_hour_clock_handles_noon_and_midnight():
    frame = make_checkins(
        ["1/15/2024 12:05 AM", "1/15/2024 12:05 PM", "1/15/2024 1:05 AM", "1/15/2024 3 PM"]
    )
    assert [t[-5:] for t in read_local_times(frame)] == ["00:05", "12:05", "01:05", "15:00"]


def test_day_month_order_is_inferred_or_raises():
    ambiguous = "01/02/2024 10:00"
    assert read_local_times(make_checkins([ambiguous, "13/02/2024 10:00"]))[0] == "2024-02-01 10:00"
    assert read_local_times(make_checkins([ambiguous, "02/13/2024 10:00"]))[0] == "2024-01-02 10:00"
    assert read_local_times(make_checkins([ambiguous]), day_first=True) == ["2024-02-01 10:00"]
    assert read_local_times(make_checkins([ambiguous]), day_first=False) == ["2024-01-02 10:00"]
    assert read_local_times(make_checkins(["2024-01-02 10:00"]), day_first=True) == [
        "2024-01-02 10:00"
    ]
    for times in ([ambiguous], ["10:00 01.02.2024"], ["24/01/15 10:00"], ["Thu 1-2-2024"]):
        with pytest.raises(InputError, match=r"row 0.*ambiguous.*--day-first"):
            read(make_checkins(times), skip_bad_rows=True)
    with pytest.raises(InputError, match=r"row 2.*month first, but other dates do not"):
        read(make_checkins(["13/02/2024 10:00", "14/02/2024 10:00", "02/15/2024 10:00"]))
    with pytest.raises(InputError, match="is not a time"):
        read(make_checkins(["02/13/2024 10:00"]), day_first=True)


@pytest.mark.parametrize(
    "value",
    [
        "2024-02-30 10:00",
        "2024-13-01 10:00",
        "2024-01-15 25:00",
        "2024-01-15 10:61",
        "2024-01-15 15:00 AM",
        "2024-01-15 10:00 CST",
        "0001-01-01 00:00:00",
        "Jan 15 10:00",
        "Jan 2024",
        "010224 10:00",
        "01,02,2024 10:00",
        "18:30",
        45306.35,
        "1.70531E+09",
        17,
        True,
    ],
)
def test_incomplete_time_raises(value):
    with pytest.raises(InputError, match="is not a time"):
        read(make_checkins([value]))


@pytest.mark.parametrize(
    "dates",
    [
        ["2024-01-16", "2024-01-15"],
        [20240116, 20240115],
        ["2024-01-16 00:00:00", "2024-01-15 00:00:00"],
        pd.to_datetime(["2024-01-16", "2024-01-15"]),
        ["2024-01-16T00:00:00.000Z", "2024-01-15T00:00:00.000Z"],
        ["2024-01-16 00:00+02:00", "2024-01-15 00:00+02:00"],
        ["2024-01-16T05:00Z", "2024-01-15T05:00Z"],
        [1705363200, 1705276800],
    ],
)
def test_dates_order_rows_without_slots(dates):
    rows = read(make_checkins(dates, lat=NEW_YORK[0], lon=NEW_YORK[1])).checkins
    assert (rows["poi"].tolist(), "slot" in rows) == ([1, 0], False)
    assert rows["time"].tolist() == [datetime(2024, 1, 15), datetime(2024, 1, 16)]


def test_single_midnight_has_slot():
    assert read_local_times(make_checkins(["2024-01-16 00:00"])) == ["2024-01-16 00:00"]


def test_dates_with_slots_only_order_rows():
    rows = read(make_checkins(["2024-01-16", "2024-01-15", "2024-01-15"], slot=[30, 9, 9])).checkins
    assert rows.to_dict("list") == {"user": [1, 2, 0], "poi": [1, 2, 0], "slot": [9, 9, 30]}


def test_date_and_time_of_day_are_combined():
    assert read_local_times(make_checkins(["18:30"], date=["2024-01-15"])) == ["2024-01-15 18:30"]
    assert read_local_times(make_checkins(["6:30 PM"], date=pd.to_datetime(["2024-01-15"]))) == [
        "2024-01-15 18:30"
    ]
    assert read_local_times(make_checkins(["2024-01-15 18:30"], date=["2024-01-15"])) == [
        "2024-01-15 18:30"
    ]
    hours = make_checkins([18], date=["2024-01-15"]).rename(columns={"time": "hour"})
    assert read_local_times(hours) == ["2024-01-15 18:00"]
    assert read_local_times(hours.assign(minute=5)) == ["2024-01-15 18:05"]
    assert read_local_times(make_checkins(["18:30"], day=["2024-01-15T00:00:00.000Z"])) == [
        "2024-01-15 18:30"
    ]


def test_weekday_and_hour_give_slot():
    frame = pd.DataFrame({"user": 1, "poi": 1, "day": ["Tuesday", "sun"], "hour": [9, 21]})
    for columns in (None, {"time": "hour"}):
        assert read(frame, columns=columns).checkins["slot"].tolist() == [33, 165]


def test_header_offset_is_applied():
    frame = make_checkins(["2024-01-15 11:30"]).rename(columns={"time": "time (GMT+2)"})
    assert read_local_times(frame, tz="Asia/Tokyo") == ["2024-01-15 18:30"]


def test_two_digit_year_position_is_inferred():
    assert (
        read_local_times(make_checkins(["13/07/24 08:10", "02/07/24 09:10"]))[1]
        == "2024-07-02 09:10"
    )
    with pytest.raises(InputError, match="ambiguous"):
        read(make_checkins(["24/07/13 08:10", "24/07/02 09:10"]))


@pytest.mark.parametrize("option", [{"utc": True}, {"day_first": True}, {"encoding": "gbk"}])
def test_unused_option_warns(option):
    with pytest.warns(InputWarning, match=f"{next(iter(option))}= in Python. had no effect"):
        assert len(read(make_checkins(["2024-01-15T18:30+01:00"]), **option).report.notes) == 1


@pytest.mark.parametrize("tz", ["Mars/Olympus", "", "localtime", "+25:00", "America"])
def test_unknown_zone_raises(tz):
    with pytest.raises(InputError, match="is not a time zone"):
        read(make_checkins(["2024-01-15 18:30"]), tz=tz)


@pytest.mark.parametrize("offset", [-400, "Eastern", 99999])
def test_invalid_offset_is_bad_row(offset):
    with pytest.raises(InputError, match="column 'timezone'"):
        read(make_checkins(["2024-01-15T18:30Z"], timezone=[offset]))
    assert read_local_times(make_checkins(["2024-01-15 18:30"], timezone=[offset])) == [
        "2024-01-15 18:30"
    ]
