"""The validated columns of check-in tables and POI tables."""

from typing import Any

import numpy as np
import pandas as pd

from lbsn_pyg.data.zones import PoiTables, add_minutes, compute_slots
from lbsn_pyg.io.cells.arrow import match_pattern
from lbsn_pyg.io.cells.table import MISSING_VALUE
from lbsn_pyg.io.formats import Format
from lbsn_pyg.io.parsers.timestamps import are_all_midnight
from lbsn_pyg.io.table_schema import normalize_column_name
from lbsn_pyg.io.values.coordinates import parse_coordinates
from lbsn_pyg.io.values.table_parser import TableParser
from lbsn_pyg.io.values.time_columns import (
    NOT_A_TIME_MESSAGE,
    get_timestamp_role,
    parse_time_columns,
)
from lbsn_pyg.io.values.utc_offsets import resolve_utc_offsets

type ParsedColumns = dict[str, Any]

_EXTREME_SENTINELS = [
    sign * magnitude for sign in (1, -1) for magnitude in (99, 255, 999, 9999, 32768, 99999, 999999)
]
_NEGATIVE_SENTINELS = (-1, -9)
_MIN_SENTINEL_TO_SCALE_RATIO = 5


def parse_poi_columns(parser: TableParser, format: Format) -> ParsedColumns:
    """Return `poi` and those of `lat`, `lon`, `category`, `name`, `private`, `closed` present."""
    columns: ParsedColumns = {"poi": parser.parse_ids("poi")}
    columns |= parse_coordinates(parser, format.has_placeholder_coordinates)
    columns |= {role: parser.parse_labels(role) for role in ("category", "name") if role in parser}
    if "private" in parser:
        columns["private"] = parser.parse_booleans("private")
    if "closed" in parser:
        parser.drop_roles("open")
        columns["closed"] = _parse_closed_flags(parser)
    elif "open" in parser:
        columns["closed"] = ~parser.parse_booleans("open")
    return columns


def parse_checkin_columns(
    parser: TableParser, format: Format, poi_tables: PoiTables, is_recent: bool = False
) -> ParsedColumns:
    """Return the columns of `LBSN.checkins`, and `sort_date` if dates only order the slots.

    Args:
        parser: The check-in table.
        format: The format, whose known defects are tolerated.
        poi_tables: The tables that give the coordinates, and so the time zones, of POIs.
        is_recent: Whether the rows belong to a request. They then also get a UTC `instant`, may
            lack a zone, and do not define the rating scale or the date range.
    """
    context = parser.context
    columns: ParsedColumns = {"user": parser.parse_ids("user"), **parse_poi_columns(parser, format)}
    if "trajectory" in parser:
        columns["trajectory"] = parser.parse_labels("trajectory")
    if "rating" in parser:
        columns["rating"] = _parse_ratings(parser)
    if "count" in parser:
        columns["count"] = _parse_counts(parser)
    if base := context.base:
        parser.check_id_spelling(columns["user"].unique, base.user_ids)
        parser.check_id_spelling(columns["poi"].unique, base.poi_ids)
        poi_tables = [(base.poi_ids, base.pois), *poi_tables]
    columns |= _parse_local_times(parser, format, columns, poi_tables, is_recent)
    _validate_value_ranges(parser, columns, is_recent)
    return columns


def _parse_closed_flags(parser: TableParser) -> Any:
    """Return the `closed` flags. In a column such as `date_closed`, any value means closed."""
    column = parser.columns["closed"]
    if "date" in normalize_column_name(column.name):
        return pd.array(~match_pattern(column.text, MISSING_VALUE), "boolean")
    return parser.parse_booleans("closed")


def _parse_ratings(parser: TableParser) -> np.ndarray:
    """Return the ratings, with booleans as 0 and 1, and with NaN for sentinels such as -999."""
    if match_pattern(parser.columns["rating"].head.text, "(?i:true|false)").any():
        return parser.parse_booleans("rating").to_numpy(float, na_value=np.nan)
    ratings = parser.parse_numbers("rating")
    is_extreme = np.isin(ratings, _EXTREME_SENTINELS)
    is_negative = np.isin(ratings, _NEGATIVE_SENTINELS)
    if not (is_extreme.any() or is_negative.any()):
        return ratings
    others = {"rating": ratings[~(is_extreme | is_negative)]}
    scale = parser.context.value_schema.infer_missing(others).rating_scale
    low, high = scale or (-100, 100)
    is_sentinel = is_extreme & (np.abs(ratings) > _MIN_SENTINEL_TO_SCALE_RATIO * max(high, -low))
    is_sentinel |= is_negative & (low >= 0 and high > 2)  # On a narrower scale, -1 is a dislike.
    parser.context.report.add_treatment(
        "ratings off the scale, taken as unrated", is_sentinel.sum()
    )
    return np.where(is_sentinel, np.nan, ratings)


def _parse_counts(parser: TableParser) -> np.ndarray:
    """Return the visit counts, with 1 for a missing value."""
    if not (column := parser.columns["count"]).is_numeric:
        is_grouped = match_pattern(column.text, r"[1-9]\d{0,2}[.,]\d{3}")
        message = "may contain a thousands separator. Write the number without one."
        parser.reject_rows(is_grouped, "count", message)
    return np.nan_to_num(parser.parse_numbers("count"), nan=1.0)


def _validate_value_ranges(parser: TableParser, columns: ParsedColumns, is_recent: bool) -> None:
    """Reject the rows whose rating, count or time violates the context's `value_schema`."""
    context = parser.context
    values = {role: columns[role] for role in ("rating", "count", "time") if role in columns}
    if not is_recent:
        is_valid = ~parser.is_bad if parser.is_bad.any() else slice(None)
        valid_values = {role: column[is_valid] for role, column in values.items()}
        context.value_schema = context.value_schema.infer_missing(valid_values)
    elif "instant" in columns:
        values["time"] = np.where(np.isnat(values["time"]), columns["instant"], values["time"])
    for role, mask, message in context.value_schema.find_violations(values):
        parser.reject_rows(mask, get_timestamp_role(parser) if role == "time" else role, message)


def _parse_local_times(
    parser: TableParser,
    format: Format,
    columns: ParsedColumns,
    poi_tables: PoiTables,
    is_recent: bool,
) -> ParsedColumns:
    """Return those of `time`, `offset`, `slot`, `instant` and `sort_date` that the table gives."""
    timestamps, slots = parse_time_columns(parser)
    if slots is not None and "slot" in parser:
        parser.reject_rows(slots < 0, "slot", "is empty. Every row needs a slot if any has one.")
    if timestamps is None:
        return {} if slots is None else {"slot": slots}

    role, wall_time = get_timestamp_role(parser), timestamps.wall_time
    is_invalid = np.isnat(wall_time)
    if is_invalid.sum() <= format.max_corrupt_times:
        parser.is_bad |= is_invalid
    message = "is empty. Every row needs a time."
    parser.reject_rows(timestamps.is_missing & ~parser.is_bad, role, message)
    parser.reject_rows(is_invalid & ~parser.is_bad, role, NOT_A_TIME_MESSAGE)
    if slots is not None:
        is_partial_date = role in ("year", "year_month") and "day" not in parser
        if is_partial_date or (slots != compute_slots(wall_time))[~parser.is_bad].any():
            return {"slot": slots, "sort_date": wall_time}
    elif _detect_date_only_times(parser, wall_time, timestamps.has_hour):
        return {"time": wall_time}
    else:
        parser.drop_roles("slot")
        message = "has no hour, but other rows do. Add its time of day."
        parser.reject_rows(~parser.is_bad & ~timestamps.has_hour, role, message)

    offsets = resolve_utc_offsets(
        parser,
        columns,
        timestamps,
        poi_tables,
        require_zones=not is_recent,
        skip_unresolved=format.has_placeholder_coordinates,
    )
    is_local = np.isnan(timestamps.offset)
    local_time = add_minutes(wall_time, np.where(is_local, 0, offsets - timestamps.offset))
    if slots is None and _detect_date_only_times(parser, local_time, timestamps.has_hour):
        return {"time": local_time}
    result = {"time": local_time, "offset": offsets, "slot": compute_slots(local_time)}
    if is_recent:
        result["instant"] = add_minutes(wall_time, -np.where(is_local, offsets, timestamps.offset))
    return result


def _detect_date_only_times(parser: TableParser, times: np.ndarray, has_hour: np.ndarray) -> bool:
    """Return whether `times` are dates stored as midnights. If so, record that in the report."""
    base, is_valid = parser.context.base, ~parser.is_bad
    # A single timestamp at 00:00 is a real midnight, unless the earlier data has no hours.
    has_evidence = (
        is_valid.sum() > 1 or not has_hour[is_valid].any() or (base and "slot" not in base.checkins)
    )
    if not (has_evidence and are_all_midnight(times[is_valid] if parser.is_bad.any() else times)):
        return False
    parser.drop_roles("offset")
    parser.context.report.local_time["dates without hours, so no slots"] += int(is_valid.sum())
    return True
