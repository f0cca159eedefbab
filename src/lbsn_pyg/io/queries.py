"""The public functions that read a request: queries, pairs, recent check-ins and POI lists."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from lbsn_pyg.data import LBSN
from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.delimited import load_delimited
from lbsn_pyg.io.cells.header import Header, find_header
from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.cells.load import Source, load_table
from lbsn_pyg.io.cells.table import Column, format_value
from lbsn_pyg.io.cells.workbook import convert_workbook
from lbsn_pyg.io.context import ReadContext
from lbsn_pyg.io.formats import POI_LAYOUTS
from lbsn_pyg.io.limits import convert_resource_errors
from lbsn_pyg.io.parsers.timestamps import NOT_A_TIME
from lbsn_pyg.io.pipeline import DatasetReader
from lbsn_pyg.io.table_schema import (
    CHECKINS,
    PAIRS,
    POI_IDS,
    QUERIES,
    TableSchema,
    format_columns_option,
    normalize_column_name,
)
from lbsn_pyg.io.values.checkins import parse_checkin_columns
from lbsn_pyg.io.values.coordinates import parse_coordinates
from lbsn_pyg.io.values.query_times import (
    QueryTimes,
    is_now,
    parse_query_time_columns,
    parse_query_time_values,
)
from lbsn_pyg.io.values.table_parser import TableParser
from lbsn_pyg.schema import NO_SLOT

_MISSING_TIME_VALUES = {"slot": NO_SLOT, "time": NOT_A_TIME, "instant": NOT_A_TIME}


@dataclass
class QueryTable:
    """A parsed table of queries, or of (query, POI) pairs.

    Attributes:
        user: The raw user id of each row.
        times: The time of each row.
        lat, lon, radius_km: The position and search radius, or NaN. None without such a column.
        extra: The columns that have no role, by name.
        poi, query: The raw POI and query ids of pairs. None without such a column.

    Example:
        >>> table = read_queries([{"user": "ann", "request_id": "r1"}])
        >>> table.user.tolist(), list(table.extra)
        (['ann'], ['request_id'])
    """

    user: np.ndarray
    times: QueryTimes
    lat: np.ndarray | None = None
    lon: np.ndarray | None = None
    radius_km: np.ndarray | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    poi: np.ndarray | None = None
    query: np.ndarray | None = None

    @property
    def only_user(self) -> Any:
        """The user id that all rows share, or None."""
        return self.user[0] if len(self.user) and (self.user == self.user[0]).all() else None

    def __len__(self) -> int:
        return len(self.user)


@dataclass
class RecentTable:
    """Parsed check-ins that accompany a request and are not stored, in the caller's order.

    Attributes:
        user, poi: The raw ids of each row.
        times: The time of each row.
        rating, count, lat, lon, category, name: None if the table has no such column.

    Example:
        >>> recent = read_recent([{"user": "guest", "poi": "cafe", "slot": 115}], lbsn)
        >>> recent.poi.tolist(), recent.times.slot.tolist()
        (['cafe'], [115])
    """

    user: np.ndarray
    poi: np.ndarray
    times: QueryTimes
    rating: np.ndarray | None = None
    count: np.ndarray | None = None
    lat: np.ndarray | None = None
    lon: np.ndarray | None = None
    category: np.ndarray | None = None
    name: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.user)


def read_queries(source: Source, lbsn: LBSN | None = None, **options: Any) -> QueryTable:
    """Read a table with `user` and, optionally, `time` or `slot`, `lat`, `lon` and `radius_km`.

    Args:
        source: A file or an in-memory table.
        lbsn: A model's data, whose columns, date order and id spelling apply.
        options: `columns`, `day_first`, `utc` and `encoding`, as for `read`.

    Example:
        >>> read_queries([{"user": "ann", "time": "2024-07-05 19:00"}]).times.slot
        array([115])
    """
    with ReadContext(lbsn, **options) as context:
        return _read_query_table(source, QUERIES, context)


def read_pairs(source: Source, lbsn: LBSN | None = None, **options: Any) -> QueryTable:
    """Read a table like `read_queries`, which also has `poi` and, optionally, `query`."""
    with ReadContext(lbsn, **options) as context:
        return _read_query_table(source, PAIRS, context)


def read_recent(source: Source | LBSN, lbsn: LBSN, user: Any = None, **options: Any) -> RecentTable:
    """Read recent check-ins, with the settings and the validation of `read_more`.

    Args:
        source: A file, an in-memory table, or an `LBSN`, whose check-ins are read.
        lbsn: The model's data.
        user: The user of all rows, if `source` has no `user` column.
        options: The reading options of `read`.

    Example:
        >>> read_recent([{"poi": "cafe", "slot": 115}], lbsn, user="guest").user.tolist()
        ['guest']
    """
    with ReadContext(lbsn, **options) as context:
        return _read_recent_table(source, user, context)


def read_request(
    source: Source, recent: Source | None, lbsn: LBSN, are_pairs: bool = False, **options: Any
) -> tuple[QueryTable, RecentTable | None]:
    """Read the queries in `source`, or pairs if `are_pairs`, and their `recent` check-ins.

    Each of `options` needs to apply to only one of the two tables.
    """
    with ReadContext(lbsn, **options) as context:
        table = _read_query_table(source, PAIRS if are_pairs else QUERIES, context)
        if recent is None:
            return table, None
        return table, _read_recent_table(recent, table.only_user, context)


@convert_resource_errors
def read_query_times(values: Any, lbsn: LBSN | None = None) -> QueryTimes:
    """Parse one query time or a sequence of them.

    Args:
        values: Each is a time, a slot, `"now"` or None. A time without a zone is local.
        lbsn: A model's data, whose date order applies.
    """
    day_first = lbsn.reading.get("day_first") if lbsn else None
    if isinstance(values, str | int) and not is_now(values):
        cached = _parse_cached_time(values, day_first)
        return QueryTimes(cached.slot.copy(), cached.time.copy(), cached.instant.copy())
    return parse_query_time_values(values, day_first)


@convert_resource_errors
def read_poi_ids(source: Source) -> pd.Series:
    """Return the `poi` column of the table `source`, or the lines of a file that only lists ids."""
    context, table = ReadContext(), None
    file = context.open_source(source)
    if isinstance(file, InputFile) and file.file_type in ("text", "workbook"):
        file = convert_workbook(file, POI_IDS)
        has_separator = any(separator in file.first_line for separator in ",;\t")
        if not has_separator and not find_header(file, POI_IDS):
            table = load_delimited(file, Header(",", 0, ["poi"]))
    parser = TableParser(table or load_table(file, POI_IDS, POI_LAYOUTS), POI_IDS, context)
    return pd.Series(parser.parse_ids("poi").to_numpy(), name="poi")


@lru_cache(maxsize=1024, typed=True)
def _parse_cached_time(value: str | int, day_first: bool | None) -> QueryTimes:
    """Parse one time. The result is cached, because a server receives the same times repeatedly."""
    return parse_query_time_values([value], day_first)


@convert_resource_errors
def _read_query_table(source: Source, schema: TableSchema, context: ReadContext) -> QueryTable:
    """Read `source` as a table of `schema`, which is `QUERIES` or `PAIRS`."""
    schema, file = context.configure_schema(schema), context.open_source(source)
    parser = TableParser(load_table(file, schema), schema, context)
    context.close_source(file)
    if "poi" in parser and {"rank", "score"} <= set(parser.table.names):
        parser.drop_roles("lat", "lon")  # In a result table, these locate the POI, not the user.
    ids = {role: parser.parse_ids(role) for role in ("user", "poi", "query") if role in parser}
    if base := context.base:
        parser.check_id_spelling(ids["user"].unique, base.user_ids)
        if "poi" in ids:
            parser.check_id_spelling(ids["poi"].unique, base.poi_ids)
    columns = {role: values.to_numpy() for role, values in ids.items()}
    columns |= parse_coordinates(parser) | _parse_radius(parser)
    times = parse_query_time_columns(parser)
    extra = {column.name: _to_pandas_array(column) for column in parser.unused_columns}
    parser.write_report()
    return QueryTable(times=times, extra=extra, **columns)


@convert_resource_errors
def _read_recent_table(source: Source | LBSN, user: Any, context: ReadContext) -> RecentTable:
    """Read the check-ins in `source`. `user` replaces a missing `user` column."""
    reader = DatasetReader(context, source.checkins if isinstance(source, LBSN) else source)
    parser = reader.create_parser(reader.sources["checkins"][0], CHECKINS, user=user)
    columns = parse_checkin_columns(parser, reader.format, [], is_recent=True)
    parser.write_report()
    columns |= {role: columns[role].to_numpy() for role in CHECKINS.required_roles}
    is_valid = ~parser.is_bad
    times = {
        name: columns[name][is_valid] if name in columns else np.full(is_valid.sum(), missing)
        for name, missing in _MISSING_TIME_VALUES.items()
    }
    names = RecentTable.__dataclass_fields__.keys() & columns.keys()
    arrays = {name: np.asarray(columns[name])[is_valid] for name in names}
    stored_scale = context.base.value_schema.rating_scale if context.base else None
    if "rating" in arrays and context.rating_scale is not None and stored_scale is not None:
        # The model judges ratings on its stored scale.
        arrays["rating"] = np.interp(arrays["rating"], context.rating_scale, stored_scale)
    return RecentTable(times=QueryTimes(**times), **arrays)


def _parse_radius(parser: TableParser) -> dict[str, np.ndarray]:
    """Return the `radius_km` column, if any. A radius column without a unit is an error."""
    if "radius_km" in parser:
        radius = parser.parse_numbers("radius_km")
        parser.reject_rows(radius <= 0, "radius_km", "is not a radius. Use kilometres, above 0.")
        return {"radius_km": radius}
    for column in parser.unused_columns:
        if normalize_column_name(column.name).startswith("radius"):
            raise InputError(
                f"{parser.table.origin}: {column.name!r} may be a radius. If it is in kilometres, "
                f"pass {format_columns_option(radius_km=column.name)}."
            )
    return {}


def _to_pandas_array(column: Column) -> Any:
    """Return the unparsed values of `column`. A lone surrogate in a string is escaped."""
    if isinstance(column.values, list):
        values = [
            format_value(v) if isinstance(v, str) and not v.isascii() else v for v in column.values
        ]
        return pd.Series(values, dtype=object).infer_objects().array
    return column.values.to_pandas().array if hasattr(column.values, "to_pandas") else column.values
