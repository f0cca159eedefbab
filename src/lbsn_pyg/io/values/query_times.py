"""The time of a query: a local time, an instant, a slot or `"now"`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

from lbsn_pyg.data.zones import add_minutes, compute_slots, compute_utc_offsets
from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.arrow import match_pattern
from lbsn_pyg.io.cells.table import Column
from lbsn_pyg.io.parsers.scalars import parse_numbers
from lbsn_pyg.io.parsers.timestamps import (
    NOT_A_TIME,
    AmbiguousDateError,
    Timestamps,
    parse_timestamps,
)
from lbsn_pyg.io.values.table_parser import TableParser, is_valid_slot
from lbsn_pyg.io.values.time_columns import get_timestamp_role, parse_time_columns
from lbsn_pyg.io.values.utc_offsets import parse_offset_column
from lbsn_pyg.schema import NO_SLOT

_NOW = "(?i:now)"
_NOT_A_TIME_OR_SLOT = (
    "is neither a time nor a slot. Write a time as 2024-01-31 18:30, or an hour of the week from "
    "0 (Monday 00:00) to 167."
)


@dataclass
class QueryTimes:
    """The time of each row. A row whose time zone is not yet known has only an `instant`.

    Attributes:
        slot: The local hour of the week, or `NO_SLOT`.
        time: The local time, or NaT.
        instant: The time in UTC, or NaT.

    Example:
        >>> lbsn_pyg.io.read_query_times(["2024-07-05 19:00", 115]).slot
        array([115, 115])
    """

    slot: np.ndarray
    time: np.ndarray
    instant: np.ndarray


def is_now(value: Any) -> bool:
    """Return whether `value` is the string `"now"`, in any case."""
    return isinstance(value, str) and bool(re.fullmatch(_NOW, value.strip()))


def parse_query_time_values(values: Any, day_first: bool | None) -> QueryTimes:
    """Parse `values`, a scalar or a sequence. `day_first` is as for `lbsn_pyg.read`."""
    values = values[()] if isinstance(values, np.ndarray) else values
    if not isinstance(values, pd.Series | pd.Index | np.ndarray):
        values = list(values) if pd.api.types.is_list_like(values) else [values]
    column = Column("", getattr(values, "array", values))

    def reject_rows(mask: np.ndarray, message: str) -> None:
        if mask.any():
            raise InputError(f"The time {column.text[int(mask.argmax())].as_py()!r} {message}")

    try:
        timestamps = parse_timestamps(column, day_first)
    except AmbiguousDateError as error:
        message = "is ambiguous: the day or the month could be first. Write it as 2024-01-31 18:30."
        reject_rows(np.arange(len(values)) == error.row, message)
    return _convert_timestamps(timestamps, column, reject_rows)


def parse_query_time_columns(parser: TableParser) -> QueryTimes:
    """Parse the time, `slot` and `offset` columns of a table of queries or pairs."""
    timestamps, slots = parse_time_columns(parser)
    if timestamps is None or (slots is not None and "slot" not in parser):
        missing = np.full(parser.table.row_count, NOT_A_TIME)
        slots = np.full(len(missing), NO_SLOT) if slots is None else slots
        return QueryTimes(slots, missing, missing.copy())
    if slots is not None:  # A date without an hour adds nothing to a slot.
        timestamps.is_missing |= ~timestamps.has_hour & (slots != NO_SLOT)
    role = get_timestamp_role(parser)
    times = _convert_timestamps(
        timestamps, parser.columns[role], lambda mask, text: parser.reject_rows(mask, role, text)
    )
    if "offset" in parser:
        zones = parse_offset_column(parser, ~np.isnat(times.instant))
        offsets = compute_utc_offsets(times.instant, zones)
        times.time = np.where(np.isnan(offsets), times.time, add_minutes(times.instant, offsets))
        times.slot = np.where(np.isnan(offsets), times.slot, compute_slots(times.time))
    if "slot" in parser:
        has_no_time = (times.slot == NO_SLOT) & np.isnat(times.instant)
        times.slot = np.where(has_no_time, parser.parse_slots(), times.slot)
    return times


def _convert_timestamps(
    timestamps: Timestamps, column: Column, reject_rows: Callable[[np.ndarray, str], None]
) -> QueryTimes:
    """Convert `timestamps`, and read the other cells of their `column` as slots or `"now"`."""
    wall_time = timestamps.wall_time
    local_time = np.where(timestamps.has_hour & np.isnan(timestamps.offset), wall_time, NOT_A_TIME)
    slots, instant = compute_slots(local_time), add_minutes(wall_time, -timestamps.offset)
    if (is_other := ~timestamps.has_hour & ~timestamps.is_missing).any():
        is_current = match_pattern(column.text, _NOW)
        instant[is_current] = datetime.now(UTC).replace(tzinfo=None)
        is_other &= ~is_current
        numbers, _ = parse_numbers(column)
        reject_rows(is_other & np.isnat(wall_time) & ~is_valid_slot(numbers), _NOT_A_TIME_OR_SLOT)
        message = "has no hour. Add the time of day, or omit the time."
        reject_rows(is_other & ~np.isnat(wall_time), message)
        slots[is_other] = numbers[is_other]
    return QueryTimes(slots, local_time, instant)
