"""The UTC offset of each check-in, which converts an instant to the local time of its POI."""

from typing import Any

import numpy as np
import pandas as pd

from lbsn_pyg.data.zones import (
    PoiTables,
    add_minutes,
    compute_utc_offsets,
    find_checkin_zones,
    find_most_frequent_zones,
)
from lbsn_pyg.io.parsers.scalars import parse_zones
from lbsn_pyg.io.parsers.timestamps import Timestamps
from lbsn_pyg.io.table_schema import format_columns_option
from lbsn_pyg.io.values.table_parser import TableParser
from lbsn_pyg.io.values.time_columns import get_timestamp_role

_MAX_MISMATCHED_OFFSET_FRACTION = 0.2
"""The fraction of offsets that may differ from the POI's, since phones can keep a home zone."""

_NO_ZONE_MESSAGE = (
    "is not a local time, and the row has no coordinates that determine its zone. Pass --tz "
    "(tz= in Python), such as --tz America/New_York, or add an offset column."
)


def parse_offset_column(parser: TableParser, is_required: np.ndarray) -> pd.Categorical:
    """Return the zones in the `offset` column. An invalid one is a bad row where `is_required`."""
    zones, is_invalid = parse_zones(parser.columns["offset"])
    message = "is not an offset from UTC. Write minutes (-240), +05:30 or America/New_York."
    parser.reject_rows(is_invalid & is_required, "offset", message)
    return zones


def resolve_utc_offsets(
    parser: TableParser,
    columns: dict[str, Any],
    timestamps: Timestamps,
    poi_tables: PoiTables,
    *,
    require_zones: bool,
    skip_unresolved: bool,
) -> np.ndarray:
    """Return each row's local UTC offset in minutes, from the first source that has it, or NaN.

    The sources are the `offset` column, the `tz` option, the coordinates, the timestamp's own
    nonzero offset, and the user's most frequent zone.

    Args:
        parser: The check-in table.
        columns: Its parsed ids and coordinates.
        timestamps: Its parsed timestamps.
        poi_tables: The tables that give the coordinates of POIs.
        require_zones: Whether an instant without a zone is a bad row. If not, the model resolves
            it as it resolves the time of a query.
        skip_unresolved: Whether such bad rows are skipped even without `skip_bad_rows`.
    """
    context, is_local = parser.context, np.isnan(timestamps.offset)
    stated_offsets = np.where(is_local, 0, timestamps.offset)
    utc = timestamps.wall_time
    utc = add_minutes(utc, -stated_offsets) if stated_offsets.any() else utc
    offsets, is_pending = np.full(len(utc), np.nan), ~is_local & ~parser.is_bad

    def fill_pending(source: str, source_offsets: np.ndarray) -> None:
        is_filled = is_pending & ~np.isnan(source_offsets)
        np.copyto(offsets, source_offsets, where=is_filled)
        is_pending[is_filled] = False
        if is_filled.any():
            context.report.local_time[source] += int(is_filled.sum())

    if local_count := int((is_local & ~parser.is_bad).sum()):
        context.report.local_time["already local"] += local_count
    if "offset" in parser:
        zones = parse_offset_column(parser, is_pending)
        column_offsets = compute_utc_offsets(utc, zones)
        if is_local.any():  # A local time is kept. Its offset only orders rows across zones.
            utc = np.where(is_local, add_minutes(utc, -column_offsets), utc)
            column_offsets = compute_utc_offsets(utc, zones)
            offsets[is_local] = column_offsets[is_local]
        if not parser.schema.is_preset("offset", name := parser.columns["offset"].name):
            expected = compute_utc_offsets(
                utc, context.tz or find_checkin_zones(columns, poi_tables)
            )
            # JavaScript's `getTimezoneOffset` has the opposite sign.
            is_negated = np.isnan(expected) & (timestamps.offset == -column_offsets)
            expected = np.where(is_negated, timestamps.offset, expected)
            _check_inferred_offsets(parser, column_offsets, expected)
        fill_pending(f"column {name!r}", column_offsets)
        is_pending &= ~parser.is_bad
    if is_pending.any() and context.tz is not None:
        fill_pending(f"the zone given, {context.tz}", compute_utc_offsets(utc, context.tz))
        context.unused_options.discard("tz")
    if not is_pending.any() or not (require_zones or timestamps.offset[is_pending].any()):
        return offsets

    zones = find_checkin_zones(columns, poi_tables)
    if (zone_counts := np.bincount(zones.codes + 1)[1:]).any():
        main_zone = zones.categories[zone_counts.argmax()]
        other_count = np.count_nonzero(zone_counts) - 1
        description = f"{main_zone} and {other_count} more" if other_count else main_zone
        fill_pending(f"the zone of the coordinates, {description}", compute_utc_offsets(utc, zones))
        context.settings.setdefault("zone", None if other_count else main_zone)
    if is_pending.any():
        nonzero_offsets = np.where(timestamps.offset == 0, np.nan, timestamps.offset)
        fill_pending("the time's own offset", nonzero_offsets)
    if is_pending.any() and require_zones:
        users, role = columns["user"].to_pandas(), get_timestamp_role(parser)
        user_zones = find_most_frequent_zones(users, zones, context.settings.get("zone"))
        fill_pending("the user's most frequent zone", compute_utc_offsets(utc, user_zones))
        if is_pending.any() and np.isnan(offsets).all():  # Skipping rows would hide the cause.
            row = int(is_pending.argmax())
            raise parser.table.make_cell_error(row, parser.columns[role], _NO_ZONE_MESSAGE)
        parser.is_bad |= is_pending & skip_unresolved
        parser.reject_rows(is_pending & ~parser.is_bad, role, _NO_ZONE_MESSAGE)
    return offsets


def _check_inferred_offsets(parser: TableParser, offsets: np.ndarray, expected: np.ndarray) -> None:
    """Raise if too many `offsets` of an inferred column differ from `expected`, where known."""
    difference = np.abs(offsets - expected)
    if (difference > 0).sum() > _MAX_MISMATCHED_OFFSET_FRACTION * (difference >= 0).sum():
        row, column = int((difference > 0).argmax()), parser.columns["offset"]
        message = (
            f"contradicts the zone of the POI, which is {expected[row]:+.0f} minutes from UTC. "
            f"To ignore the column, pass {format_columns_option(offset=None)}. To use it, pass "
            f"{format_columns_option(offset=column.name)}."
        )
        raise parser.table.make_cell_error(row, column, message)
