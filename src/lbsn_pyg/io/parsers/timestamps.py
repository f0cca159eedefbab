"""A parser of timestamps: ISO 8601, epoch numbers and free-form text.

A column has millions of timestamps but few distinct dates and times of day. Text is therefore
split into these two parts, and only the unique values of each are parsed.
"""

import re
from dataclasses import dataclass
from datetime import datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache

import dateutil.parser
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lbsn_pyg.data.zones import MAX_OFFSET_MINUTES
from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.arrow import (
    compute_min_length,
    concatenate_text,
    factorize_text,
    match_pattern,
)
from lbsn_pyg.io.cells.table import MISSING_VALUE, Column
from lbsn_pyg.io.parsers.scalars import parse_numbers

NOT_A_TIME = np.datetime64("NaT", "us")
CLOCK_TIME = r"\d\d?:\d\d(?::\d\d)?"
AM_PM = "[ \xa0\u202f]?[AaPp][.]?[Mm][.]?"
MONTH_NAME = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"

_BEFORE_CLOCK = r"(?:[^:]*[^:\d+-])?"  # Cannot end in a sign, which would start a UTC offset.
_TIMESTAMP_PARTS = (
    rf"^(?P<before>{_BEFORE_CLOCK})(?P<clock>{CLOCK_TIME})(?P<fraction>(?:[.,]\d+)?)"
    rf"(?P<am_pm>(?:{AM_PM})?)(?P<after>.*)$"
)
_NUMERIC_DATE = re.compile(r"(?<![\d:./+-])(\d\d?) ?[./ -] ?(\d\d?) ?[./ -] ?(\d{4}|\d\d)(?![\d:])")
# Without this check, dateutil would default a missing day or guess the order of bare numbers.
_COMPLETE_DATE = re.compile(
    rf"(?<![\d:+-])(?:19|2[01])\d\d(?:[./ -]\d\d?[./ -]\d|\d{{4}})|{MONTH_NAME}\W*\d\d?(?![\d:])"
    rf"|(?<![\d:])\d\d?(?:st|nd|rd|th| of|\W)*{MONTH_NAME}",
    re.IGNORECASE,
)
_ISO_OFFSET = re.compile(r"Z$|([+-])(0\d|1[0-4]):(\d\d)$")
_EPOCH_NUMBER = r"\d+(?:[.,]\d*)?|\d\.\d{9,}[eE]\+?\d+"
_COMPACT_DATE = r"(?:19|20)\d\d(?:0\d|1[012])[0-3]\d(?:[012]\d[0-5]\d(?:[0-5]\d)?)?"
_EPOCH_SECONDS_RANGE = (1e8, 4.2e9)  # 1973 to 2103. Smaller numbers are rarely timestamps.
_MIN_TIME, _MAX_TIME = np.datetime64("1900-01-02", "us"), np.datetime64("2200-01-01", "us")
_MAX_DATE_LENGTH = 80


@dataclass
class Timestamps:
    """A parsed column of timestamps.

    Attributes:
        wall_time: The date and time as written. NaT if the cell is missing or invalid.
        offset: The UTC offset that the cell states, in minutes. NaN if it states none.
        has_hour: False for a date without a time of day.
        is_missing: True for the cells without a value.
        day_first: The order in which dates such as 01/02/2024 were read. None if there are none.
    """

    wall_time: np.ndarray
    offset: np.ndarray
    has_hour: np.ndarray
    is_missing: np.ndarray
    day_first: bool | None = None

    @property
    def are_dates(self) -> bool:
        """Whether every valid value is at midnight, which is how dates are stored."""
        return are_all_midnight(self.wall_time[~np.isnat(self.wall_time)])


class AmbiguousDateError(InputError):
    """The order of day and month cannot be determined. `row` is the first affected row."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def parse_timestamps(column: Column, day_first: bool | None = None) -> Timestamps:
    """Parse Arrow timestamps, epoch numbers or text.

    Raises:
        AmbiguousDateError: If `day_first` is None and the dates do not determine it.
    """
    cells = column.cells
    if pa.types.is_timestamp(cells.type):
        times = cells.to_numpy().astype("datetime64[us]")
        if cells.type.tz is None:
            return _make_timestamps(times, np.nan, np.isnat(times))
        local = pd.DatetimeIndex(cells.to_pandas()).tz_localize(None).to_numpy("datetime64[us]")
        return _make_timestamps(local, (local - times) / np.timedelta64(1, "m"), np.isnat(times))
    if not column.is_numeric and (timestamps := _parse_uniform_iso(column)) is not None:
        return timestamps
    # `_EPOCH_NUMBER` excludes text such as 1.70531E+09, which is too coarse to give the hour.
    if column.is_numeric or (
        match_pattern(column.head.text, _EPOCH_NUMBER).all()
        and column.try_cast(pa.float64()) is not None
    ):
        numbers, _ = parse_numbers(column)
        # These ranges hold compact dates: 20240131, 202401311830 and 20240131183000.
        if not any(((19 * s <= numbers) & (numbers < 21 * s)).any() for s in (1e6, 1e10, 1e12)):
            return _make_timestamps(_convert_epoch_numbers(numbers), 0, np.isnan(numbers))
        column = Column("", [f"{number:.0f}" for number in numbers])
    return _parse_free_text(column.text, day_first)


def are_all_midnight(times: np.ndarray) -> bool:
    """Return whether all `times` are at 00:00. The first few are tested first, to exit early."""
    return all((part == part.astype("datetime64[D]")).all() for part in (times[:8], times))


def _make_timestamps(
    wall_time: np.ndarray, offset: float | np.ndarray, is_missing: np.ndarray
) -> Timestamps:
    """Return `Timestamps` in which the values outside the supported years are NaT."""
    is_valid = (wall_time >= _MIN_TIME) & (wall_time < _MAX_TIME)
    wall_time = wall_time if is_valid.all() else np.where(is_valid, wall_time, NOT_A_TIME)
    return Timestamps(wall_time, np.where(is_valid, offset, np.nan), is_valid, is_missing)


def _parse_uniform_iso(column: Column) -> Timestamps | None:
    """Parse ISO 8601 with one Arrow cast. Return None unless all cells share one offset or none."""
    cells = column.cells
    if compute_min_length(cells) < len("2024-01-31 18:30"):
        return None
    zone = _ISO_OFFSET.search(cells[0].as_py() or "")
    if zone and not pc.all(pc.ends_with(cells, zone[0])).as_py():
        return None
    if (times := column.try_cast(pa.timestamp("us", zone and "UTC"))) is None:
        return None
    minutes = int(f"{zone[1]}{60 * int(zone[2]) + int(zone[3])}") if zone and zone[1] else 0
    if minutes:
        times += np.timedelta64(minutes, "m")
    return _make_timestamps(times, minutes if zone else np.nan, np.zeros(len(times), bool))


def _convert_epoch_numbers(numbers: np.ndarray) -> np.ndarray:
    """Convert epoch seconds, milliseconds, microseconds or nanoseconds, told apart by magnitude."""
    times = np.full(len(numbers), NOT_A_TIME)
    for per_second in (1, 1e3, 1e6, 1e9):
        low, high = (limit * per_second for limit in _EPOCH_SECONDS_RANGE)
        if (rows := (low <= numbers) & (numbers < high)).any():
            times[rows] = np.rint(numbers[rows] * (1e6 / per_second)).astype("datetime64[us]")
    return times


def _parse_free_text(text: pa.ChunkedArray, day_first: bool | None) -> Timestamps:
    """Parse timestamps in any mix of formats."""
    before, clock, fraction, am_pm, after = pc.extract_regex(text, _TIMESTAMP_PARTS).flatten()
    dates, is_epoch = concatenate_text(before, "00:00", after), np.zeros(len(text), bool)
    if clock.null_count:  # A cell without a clock time is an epoch number or is parsed whole.
        is_epoch = match_pattern(text, _EPOCH_NUMBER) & ~match_pattern(text, _COMPACT_DATE)
        dates = pc.coalesce(dates, pc.if_else(is_epoch, "0", text))
    date_codes, dates = factorize_text(dates)
    day_first = _infer_day_first(dates.to_pylist(), date_codes, day_first)
    parsed = [_parse_date(date, bool(day_first)) for date in dates.to_pylist()]
    wall_time, offset, has_hour = (
        np.array([fields[index] for fields in parsed], dtype)[date_codes]
        for index, dtype in enumerate(["datetime64[us]", "float", "bool"])
    )
    clock_codes, clocks = factorize_text(concatenate_text(clock, " ", am_pm).fill_null("0:00 "))
    seconds = np.array(list(map(_parse_clock_seconds, clocks.to_pylist())), float)[clock_codes]
    if pc.max(pc.binary_length(fraction)).as_py():
        decimals = pc.replace_substring_regex(fraction.fill_null(""), "^[.,]?", "0.")
        seconds += decimals.cast(pa.float64()).to_numpy()
    wall_time += np.rint(seconds * 1e6).astype("timedelta64[us]")
    if is_epoch.any():
        numbers, _ = parse_numbers(Column("", text.filter(is_epoch)))
        wall_time[is_epoch] = _convert_epoch_numbers(numbers)
        offset[is_epoch], has_hour[is_epoch] = 0, True
    result = _make_timestamps(wall_time, offset, match_pattern(dates, MISSING_VALUE)[date_codes])
    result.has_hour, result.day_first = result.has_hour & has_hour, day_first
    return result


def _parse_clock_seconds(text: str) -> float:
    """Return the seconds since midnight of `text`, such as `"6:30 pm"`, or NaN if it is invalid."""
    clock, _, am_pm = text.lower().partition(" ")
    hour, minute, second, *_ = (*map(int, clock.split(":")), 0)
    if am_pm and hour <= 12:
        hour = hour % 12 + 12 * ("p" in am_pm)
    elif "a" in am_pm:
        return np.nan
    total = 3600 * hour + 60 * minute + min(second, 59)
    return total if minute < 60 and second <= 60 and total <= 24 * 3600 else np.nan


def _infer_day_first(texts: list[str], codes: np.ndarray, day_first: bool | None) -> bool | None:
    """Infer the order of dates such as 01/02/2024 from those that are valid in only one order.

    Args:
        texts: The unique dates.
        codes: Each row's index into `texts`.
        day_first: The caller's choice, which takes precedence.

    Returns:
        None if no date depends on the order.
    """
    matches = {code: m for code, text in enumerate(texts) if (m := _NUMERIC_DATE.search(text))}
    if not matches or day_first is not None:
        return day_first if matches else None
    dates = {code: tuple(map(int, match.groups())) for code, match in matches.items()}
    # 13/02/24 could start with the year, unless the last field varies less than the first.
    first_fields, _, last_fields = map(set, zip(*dates.values(), strict=True))
    ends_in_year = min(last_fields) > 31 or len(last_fields) < len(first_fields)
    evidence = {
        "day": [code for code, date in dates.items() if date[0] > 12 and ends_in_year],
        "month": [code for code, date in dates.items() if date[1] > 12],
    }
    order_dependent = [code for code, date in dates.items() if date[0] != date[1]]
    if all(evidence.values()):
        minority = min(evidence, key=lambda field: len(evidence[field]))
        raise AmbiguousDateError(
            int(np.argmax(codes == evidence[minority][0])),
            f"has its {minority} first, but other dates do not. Write dates as 2024-01-31.",
        )
    if order_dependent and not any(evidence.values()):
        raise AmbiguousDateError(
            int(np.argmax(codes == order_dependent[0])),
            "is ambiguous: either the day or the month could be first. Write dates as 2024-01-31, "
            "or pass --day-first or --month-first (day_first= in Python).",
        )
    return bool(evidence["day"]) if order_dependent else None


@lru_cache(maxsize=4096)
def _parse_date(text: str, day_first: bool) -> tuple[datetime | None, float, bool]:
    """Parse `text`, in which any clock time was replaced by 00:00.

    Returns:
        The wall time or None, the UTC offset in minutes or NaN, and whether there is an hour.
    """
    if match := _NUMERIC_DATE.search(text):
        day, month = match.group(1, 2) if day_first else match.group(2, 1)
        if int(month) > 12:
            return None, np.nan, False
        year = int(match[3]) if len(match[3]) == 4 else datetime.strptime(match[3], "%y").year
        text = f"{text[: match.start()]} {year}-{month}-{day}{text[match.end() :]}"
    # dateutil follows POSIX and reads GMT+2 as UTC-02:00, so only the signed offset is kept.
    text = re.sub(r"(?:UTC|GMT) ?(?=[+-]\d)|(?<=\d) ?(?:\([\w ]+\)|\[[\w/+-]+\])$", " ", text)
    if len(text) > _MAX_DATE_LENGTH or not _COMPLETE_DATE.search(text):
        return None, np.nan, False
    try:
        parsed = dateutil.parser.parse(text, default=datetime.min, tzinfos=_resolve_zone)
        offset = np.nan if (delta := parsed.utcoffset()) is None else delta / timedelta(minutes=1)
    except (ValueError, OverflowError):
        return None, np.nan, False
    has_hour = parsed.time() != time() or bool(re.search(r"(?i)00:00|\dT\d|\d{12}|\d ?am", text))
    return parsed.replace(tzinfo=None), offset, has_hour


def _resolve_zone(name: str | None, seconds: int | None) -> tzinfo | None:
    """Resolve a zone for dateutil, which would use the system zone or ignore a name like CST."""
    if seconds is not None and abs(seconds) <= 60 * MAX_OFFSET_MINUTES:
        return timezone(timedelta(seconds=seconds))
    if name is None and seconds is None:
        return None
    raise ValueError(name)
