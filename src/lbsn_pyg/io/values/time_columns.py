"""The timestamps and slots of a table's rows, from one column or from several parts."""

import re
from contextlib import suppress
from datetime import datetime
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lbsn_pyg.data.zones import compute_slots, compute_utc_offsets
from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.arrow import TEXT, concatenate_text, factorize_text, match_pattern
from lbsn_pyg.io.cells.table import MISSING_VALUE, Column
from lbsn_pyg.io.parsers.scalars import parse_numbers
from lbsn_pyg.io.parsers.timestamps import AmbiguousDateError, Timestamps, parse_timestamps
from lbsn_pyg.io.roles.time_content import VALUE_PATTERNS, WEEKDAY_NAMES
from lbsn_pyg.io.roles.time_roles import check_unused_time_columns, has_clock_text
from lbsn_pyg.io.table_schema import (
    CLOCK_ROLES,
    DATE_ROLES,
    MONDAY_NUMBERS,
    WEEKDAY_ROLES,
    format_columns_option,
    normalize_column_name,
)
from lbsn_pyg.io.values.table_parser import TableParser
from lbsn_pyg.schema import NO_SLOT

NOT_A_TIME_MESSAGE = (
    "is not a time. Write it as 2024-01-31 18:30, with Z or an offset such as +01:00 unless it is "
    "local, or as seconds since 1970. Format a spreadsheet day number, such as 45322.77, as a "
    "date. Store an hour of the week in a 'slot' column."
)

_NOT_A_CLOCK_MESSAGE = "is not a time of day. Write it as 18:30."
_REFERENCE_WEEK = pa.array([f"2024-01-0{day}" for day in range(1, 8)], TEXT)  # Monday to Sunday.
_DATE_PART_FORMATS = ("%Y %m %d", "%Y %b %d", "%Y %B %d", "%b %Y %d", "%B %Y %d")
_ZONE_IN_HEADER = re.compile(r"(?:utc|gmt)(?: ?([+-]\d\d?(?::\d\d)?))?", re.IGNORECASE)
_MINUTES_PER_DAY = 24 * 60
_MAX_SLOTS_PER_DAY = 96  # Quarter hours.


def parse_time_columns(parser: TableParser) -> tuple[Timestamps | None, np.ndarray | None]:
    """Return the timestamps and the slots of the table. Either is None if the table lacks it."""
    clock_role = _find_role(parser, CLOCK_ROLES)
    timestamps = slots = None
    if weekday_role := _find_role(parser, WEEKDAY_ROLES):
        parser.drop_roles("slot")
        slots, clock_role = _parse_weekly_slots(parser, weekday_role, str(clock_role)), None
    if date_role := _find_role(parser, DATE_ROLES):
        is_single_column = date_role == "date"
        timestamps = (
            _parse_column(parser, "date") if is_single_column else _parse_date_parts(parser)
        )
        if clock_role:
            timestamps = _add_clock_times(parser, timestamps, date_role, clock_role)
    elif clock_role:
        timestamps = _parse_column(parser, "time")

    has_hours = slots is not None or (timestamps is not None and not timestamps.are_dates)
    if "slot" in parser and (not has_hours or "slot" in parser.schema.explicit_columns):
        slots, has_hours = parser.parse_slots(), True
        _check_inferred_slots(parser, slots, timestamps)
    if timestamps is not None:
        _apply_default_offset(parser, timestamps)
    check_unused_time_columns(parser.table, parser.schema, parser.columns, has_hours)
    return timestamps, slots


def get_timestamp_role(parser: TableParser) -> str:
    """Return the role of the column that an error in a row's timestamp quotes."""
    return _find_role(parser, DATE_ROLES) or "time"


def _find_role(parser: TableParser, roles: tuple[str, ...]) -> str | None:
    """Return the first of `roles` that the table has."""
    return next((role for role in roles if role in parser.columns), None)


def _parse_column(parser: TableParser, role: str) -> Timestamps:
    """Parse the timestamps of `role`, and store the day-month order for later tables."""
    context, column = parser.context, parser.columns[role]
    try:
        timestamps = parse_timestamps(column, context.settings.get("day_first"))
    except AmbiguousDateError as error:
        raise parser.table.make_cell_error(error.row, column, str(error)) from None
    if timestamps.day_first is not None:
        context.settings["day_first"] = timestamps.day_first
        context.unused_options.discard("day_first")
    return timestamps


def _parse_date_parts(parser: TableParser) -> Timestamps:
    """Combine the year, month and day columns into dates. An absent month or day is 1."""
    texts = {role: parser.columns[role].text for role in DATE_ROLES if role in parser}
    is_missing = np.all([match_pattern(text, MISSING_VALUE) for text in texts.values()], axis=0)
    for role, text in texts.items():
        is_invalid = ~match_pattern(text, VALUE_PATTERNS[role]) & ~is_missing
        parser.reject_rows(is_invalid, role, f"is not a valid {role}. Correct the value.")
    operands = [operand for text in texts.values() for operand in (text, " ")]
    codes, unique = factorize_text(concatenate_text(*operands))
    dates = np.array(list(map(_parse_date_fields, unique.to_pylist())), "datetime64[us]")[codes]
    if "day" in texts:
        is_invalid = np.isnat(dates) & ~is_missing & ~parser.is_bad
        parser.reject_rows(is_invalid, "day", "is not a day of its month. Correct the date.")
    return Timestamps(dates, np.full(len(dates), np.nan), np.zeros(len(dates), bool), is_missing)


def _parse_date_fields(text: str) -> datetime | None:
    """Parse a year, an optional month and an optional day, such as `"2022.0 March"`."""
    fields = [*re.findall(r"\w+", text.replace(".0", "")), "1", "1"][:3]
    for date_format in _DATE_PART_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(" ".join(fields), date_format)
    return None


def _format_clock_times(parser: TableParser, role: str) -> pa.ChunkedArray:
    """Return the times of day of `role` as text. An invalid number gives an unparsable string."""
    column = parser.columns[role]
    if role == "time" and has_clock_text(column):
        return column.text
    numbers, is_invalid = parse_numbers(column)
    is_missing = np.isnan(numbers) & ~is_invalid
    if role == "minute_of_day":
        minutes = numbers
    else:
        hours, minutes = np.divmod(numbers, 100) if role == "hhmm" else (numbers, np.zeros(1))
        if "minute" in parser:
            minutes, _ = parse_numbers(parser.columns["minute"])
        minutes = np.where((minutes >= 0) & (minutes < 60), np.round(60 * hours + minutes, 6), -1)
    is_valid = (minutes >= 0) & (minutes <= _MINUTES_PER_DAY)
    indices = np.where(is_valid, minutes, _MINUTES_PER_DAY + 1 + is_missing).astype(np.int32)
    return _get_clock_lookup_table().take(indices)


@cache
def _get_clock_lookup_table() -> pa.ChunkedArray:
    """Return the text of each minute from 0:00 to 24:00, then of an invalid and a missing time."""
    clocks = [f"{minute // 60}:{minute % 60:02}" for minute in range(_MINUTES_PER_DAY + 1)]
    return pa.chunked_array([[*clocks, "99:99", ""]], TEXT)


def _add_clock_times(
    parser: TableParser, dates: Timestamps, date_role: str, clock_role: str
) -> Timestamps:
    """Return `dates` combined with the times of day of `clock_role`."""
    days, has_date = dates.wall_time.astype("datetime64[D]"), ~np.isnat(dates.wall_time)
    parser.reject_rows(~has_date & ~dates.is_missing, date_role, NOT_A_TIME_MESSAGE)
    is_instant = ~np.isnan(dates.offset) & (dates.wall_time != days)
    message = "is an instant, whose date depends on the time zone. Write a plain date."
    parser.reject_rows(is_instant, date_role, message)
    day_text = pa.array(days, from_pandas=True).cast(TEXT).fill_null("")
    clock_text = _format_clock_times(parser, clock_role)
    timestamps = parse_timestamps(Column("", concatenate_text(day_text, " ", clock_text)))
    parser.reject_rows(has_date & np.isnat(timestamps.wall_time), clock_role, _NOT_A_CLOCK_MESSAGE)
    timestamps.is_missing = dates.is_missing & match_pattern(clock_text, MISSING_VALUE)
    return timestamps


def _parse_weekly_slots(parser: TableParser, weekday_role: str, clock_role: str) -> np.ndarray:
    """Return the slots of the weekdays in `weekday_role` and the times of day in `clock_role`."""
    column = parser.columns[weekday_role]
    if weekday_role == "weekday":
        names = pc.utf8_slice_codeunits(pc.utf8_lower(column.text), 0, 3)
        weekdays = pc.index_in(names, pa.array(WEEKDAY_NAMES, TEXT)).fill_null(-1).to_numpy()
        message = (
            "is not a weekday name such as Monday or Mon. For numbers, pass "
            f"{format_columns_option(weekday_monday0=column.name)} if Monday is 0, or use the "
            "role weekday_monday1 or weekday_sunday1."
        )
    else:
        numbers, monday = parse_numbers(column)[0], MONDAY_NUMBERS[weekday_role]
        low, high = int(monday == 2), 7 if monday else 6  # If Monday is 1, Sunday is 0 or 7.
        is_valid = np.isin(numbers, range(low, high + 1))
        weekdays = np.where(is_valid, (np.where(is_valid, numbers, 0) - monday) % 7, -1).astype(int)
        message = f"is not a number from {low} to {high}, as {weekday_role} requires. Correct it."
    parser.reject_rows(weekdays < 0, weekday_role, message)
    days = _REFERENCE_WEEK.take(weekdays.clip(0))
    text = concatenate_text(days, " ", _format_clock_times(parser, clock_role))
    timestamps = parse_timestamps(Column("", text))
    parser.reject_rows(~timestamps.has_hour, clock_role, _NOT_A_CLOCK_MESSAGE)
    return compute_slots(timestamps.wall_time)


def _apply_default_offset(parser: TableParser, timestamps: Timestamps) -> None:
    """Give timestamps without a zone the offset in their header, or 0 if `utc` is set."""
    context = parser.context
    header = " ".join(parser.columns[role].name for role in ("time", "date") if role in parser)
    zone = _ZONE_IN_HEADER.search(header)
    if not zone:
        if not context.settings.get("utc") or "local" in normalize_column_name(header):
            return
        if "slot" in parser and (parser.parse_slots() == compute_slots(timestamps.wall_time)).all():
            return  # These rows come from `LBSN.checkins`, and are local already.
    is_naive = timestamps.has_hour & np.isnan(timestamps.offset)
    if is_naive.any():
        first_time = timestamps.wall_time[is_naive][:1]
        offset = compute_utc_offsets(first_time, zone[1])[0] if zone and zone[1] else 0
        timestamps.offset[is_naive] = offset
        context.unused_options.discard("utc")


def _check_inferred_slots(parser: TableParser, slots: np.ndarray, dates: Timestamps | None) -> None:
    """Raise if an inferred `slot` column may hold parts of a day instead of hours of the week."""
    name = parser.columns["slot"].name
    if parser.schema.is_preset("slot", name) or not len(slots):
        return
    advice = ""
    if dates is None or "time" not in parser:
        is_doubtful = normalize_column_name(name) == "timeslot" and slots.max() < _MAX_SLOTS_PER_DAY
    else:
        is_doubtful = (slots // 24 != compute_slots(dates.wall_time) // 24)[slots != NO_SLOT].any()
        option = format_columns_option(time=name, date=parser.columns["time"].name)
        advice = f" If it holds hours of the day, pass {option}." if slots.max() <= 24 else ""
    if is_doubtful:
        raise InputError(
            f"{parser.table.origin}: {name!r} may not hold hours of the week, from 0 (Monday "
            f"00:00) to 167. If it does, pass {format_columns_option(slot=name)}.{advice} To "
            f"ignore it, pass {format_columns_option(slot=None)}."
        )
