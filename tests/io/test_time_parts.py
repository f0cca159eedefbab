"""Times that are split over several columns, and the advice for columns with unknown names."""

import pandas as pd
import pytest

from lbsn_pyg import InputError, read
from lbsn_pyg.io import read_more, read_queries

DATES = ["2024-07-01", "2024-07-05", "2024-07-07"]  # Monday, Friday and Sunday.
CLOCKS = ["08:30", "19:00", "12:15"]
SLOTS = [8, 4 * 24 + 19, 6 * 24 + 12]


def make_checkins(**columns):
    return pd.DataFrame({"user": 1, "poi": ["a", "b", "c"], **columns})


@pytest.mark.parametrize(
    "day",
    [
        {"weekday": [0, 4, 6]},
        {"dow": [1, 5, 7]},
        {"wochentag": ["Mon", "Fri", "Sun"]},
        {"date": DATES},
        {"timestamp": DATES},
        {"datum": DATES},
        {"year": 2024, "month": 7, "day": [1, 5, 7]},
        {"start_year": 2024, "start_month": "July", "day": [1, 5, 7]},
    ],
    ids=lambda columns: "-".join(columns),
)
@pytest.mark.parametrize(
    "clock",
    [
        {"start_min": [510, 1140, 735]},
        {"start_time": [830, 1900, 1215]},
        {"start_time": [510, 1199, 770]},
        {"start_hour": [8.5, 19, 12.25]},
        {"start": CLOCKS},
    ],
    ids=["minutes", "hhmm", "minutes-named-time", "hours", "text"],
)
def test_advice_for_day_and_clock_columns_works(follow_advice, day, clock):
    used, ignored = follow_advice(make_checkins(**day, **clock), "would be ignored")
    assert used.checkins["slot"].tolist() == SLOTS
    assert "slot" not in ignored.checkins


@pytest.mark.parametrize("clock", [{"hour": [8, 19, 12]}, {"time": CLOCKS}])
def test_numeric_weekday_requires_numbering(follow_advice, clock):
    rows = make_checkins(day_of_week=[0, 4, 6], **clock)
    used, _ = follow_advice(rows, "weekday numbers.*weekday_monday1.*weekday_sunday1")
    assert used.checkins["slot"].tolist() == SLOTS


@pytest.mark.parametrize(
    ("role", "numbers", "invalid"),
    [
        ("weekday_monday0", [0, 4, 6], 7),
        ("weekday_monday1", [1, 5, 7], 8),
        ("weekday_monday1", [1, 5, 0], 1.5),
        ("weekday_sunday1", [2, 6, 1], 0),
    ],
)
def test_weekday_numbering_applies_to_later_tables(role, numbers, invalid):
    rows = make_checkins(dow=numbers, hour=[8, 19, 12])
    lbsn = read(rows, columns={role: "dow"})
    assert lbsn.checkins["slot"].tolist() == SLOTS
    assert read_queries(rows, lbsn).times.slot.tolist() == SLOTS
    with pytest.raises(InputError, match=f"column 'dow'.*as {role} requires"):
        read_more(lbsn, rows.assign(dow=invalid))


@pytest.mark.parametrize(
    "columns",
    [
        {"VisitYear": [2022, 2021, 2022], "VisitMonth": [10, 3, 1]},
        {"year": [2022.0, 2021.0, 2022.0], "month": ["October", "March", "Jan"]},
        {"month": ["2022-10", "2021-03", "2022-01"]},
        {"year_month": ["October 2022", "Mar 2021", "Jan 2022"]},
    ],
)
def test_year_and_month_order_rows(columns):
    rows = read(make_checkins(**columns)).checkins
    assert rows["poi"].tolist() == ["b", "c", "a"]
    assert rows["time"].dt.strftime("%F").tolist() == ["2021-03-01", "2022-01-01", "2022-10-01"]
    assert "slot" not in rows


def test_year_alone_requires_confirmation(follow_advice):
    used, ignored = follow_advice(make_checkins(year=[2023, 2021, 2022]), "'year' holds years")
    assert (used.checkins["poi"].tolist(), ignored.is_ordered) == (["b", "c", "a"], False)
    assert not read(make_checkins(birth_year=[1990, 1985, 2001])).is_ordered


def test_all_date_and_time_parts_are_combined():
    rows = make_checkins(year=2024, month=7, day=[1, 5, 7], hour=[8, 19, 12], minute=[30, 0, 15])
    expected = [pd.Timestamp(f"{date} {clock}") for date, clock in zip(DATES, CLOCKS, strict=True)]
    assert read(rows).checkins["time"].tolist() == expected


def test_month_orders_rows_with_weekday_and_hour():
    rows = make_checkins(
        year=2024, month=[3, 2, 1], weekday=["Mon", "Fri", "Sun"], hour=[8, 19, 12]
    )
    assert read(rows).checkins["slot"].tolist() == SLOTS[::-1]


def test_timestamp_takes_priority_over_its_parts():
    times = [f"{date} {clock}" for date, clock in zip(DATES, CLOCKS, strict=True)]
    lbsn = read(make_checkins(time=times, year=2024, month=7, day=1, weekday=0))
    assert lbsn.checkins["slot"].tolist() == SLOTS
    assert lbsn.report.tables[0].unused == ["year", "month", "day", "weekday"]


@pytest.mark.parametrize(
    ("role", "value"), [("month", 13), ("day", 31), ("year", None), ("hour", 25), ("hour", "?!")]
)
def test_invalid_part_is_bad_row(role, value):
    rows = make_checkins(year=2024, month=6, day=3, hour=8).to_dict("records") * 50
    rows.append(rows[0] | {role: value})
    with pytest.raises(InputError, match=f"row 150, column '{role}'"):
        read(rows)
    assert len(read(rows, skip_bad_rows=True).checkins) == 3


def test_advice_for_hours_in_slot_column_works(follow_advice):
    rows = make_checkins(timestamp=DATES, time_slot=[8, 19, 12])
    as_slots, as_hours, ignored = follow_advice(rows, "may not hold hours of the week")
    assert as_slots.checkins["slot"].tolist() == [8, 19, 12]
    assert as_hours.checkins["slot"].tolist() == SLOTS
    assert "slot" not in ignored.checkins


def test_spreadsheet_day_numbers_get_no_unusable_advice(follow_advice):
    (ignored,) = follow_advice(make_checkins(visit_day=45474), "write it as 2024-01-31")
    assert not ignored.is_ordered
