"""A parser of points in one column: WKT, WKB, GeoJSON coordinates or two numbers."""

import re
import struct
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lbsn_pyg.io.cells.arrow import match_pattern
from lbsn_pyg.io.cells.table import MISSING_VALUE, Column
from lbsn_pyg.io.parsers.scalars import NUMBER, parse_numbers

_POINT_TEXT = (
    rf'^(?P<wkt>(?i:(?:SRID=4326;)?POINT(?: ?Z)?) ?)?[(\[ "]*(?P<first>{NUMBER})"?[,; ] *"?'
    rf'(?P<second>{NUMBER})(?:"?(?:, | )"?{NUMBER}"? ?[)\]]|[)\] "]*)$'
)
"""Two numbers, followed by an altitude only inside brackets."""

_HEX_WKB = re.compile(r"(?:\\x)?(0[01](?:[0-9A-Fa-f]{2}){20,})")
_WKB_POINT_TYPES = (1, 1001, 2001, 3001)  # Without and with Z and M coordinates.
_EWKB_SRID_FLAG = 0x20000000


class ParsedPoints(NamedTuple):
    """A column of coordinate pairs.

    Attributes:
        first, second: The coordinates in the order of the source. NaN if missing or invalid.
        is_invalid: True for the cells that are neither a point nor missing.
        is_lon_first: Whether the encoding, WKT or WKB, fixes the order as (lon, lat).
    """

    first: np.ndarray
    second: np.ndarray
    is_invalid: np.ndarray
    is_lon_first: bool


def parse_points(column: Column) -> ParsedPoints:
    """Parse a column of points, whose encoding is inferred from its first rows."""
    if any(map(_extract_wkb, _to_python_list(column.head))):
        values = _to_python_list(column)
        points = np.array([_parse_wkb_point(_extract_wkb(v)) for v in values]).reshape(-1, 2)
        first, second = np.ascontiguousarray(points.T)
        is_invalid = np.isnan(first)
        failed = Column("", [values[row] for row in np.flatnonzero(is_invalid)])
        is_invalid[np.isnan(first)] = ~match_pattern(failed.text, MISSING_VALUE)
        return ParsedPoints(first, second, is_invalid, is_lon_first=True)
    text = column.text
    wkt_prefix, *numbers = pc.extract_regex(text, _POINT_TEXT).flatten()
    first, second = (parse_numbers(Column("", part))[0] for part in numbers)
    is_wkt = bool(match_pattern(wkt_prefix.drop_null(), ".+").any())
    is_invalid = np.isnan(first) & ~match_pattern(text, MISSING_VALUE)
    return ParsedPoints(first, second, is_invalid, is_wkt)


def _to_python_list(column: Column) -> list[object]:
    values = column.values
    return values.to_pylist() if isinstance(values, pa.Array | pa.ChunkedArray) else list(values)


def _extract_wkb(value: object) -> bytes | None:
    """Return the bytes of `value` if it is binary or hexadecimal WKB, as PostGIS exports it."""
    if isinstance(value, bytes):
        return value if value.startswith((b"\0", b"\1")) else None
    match = isinstance(value, str) and _HEX_WKB.fullmatch(value.strip())
    return bytes.fromhex(match[1]) if match else None


def _parse_wkb_point(wkb: bytes | None) -> tuple[float, float]:
    """Return the (x, y) of a WKB or EWKB point, or NaNs for any other value."""
    if wkb is None:
        return np.nan, np.nan
    byte_order = "<" if wkb[0] else ">"
    try:
        (geometry_type,) = struct.unpack_from(f"{byte_order}I", wkb, 1)
        point = struct.unpack_from(
            f"{byte_order}2d", wkb, 9 if geometry_type & _EWKB_SRID_FLAG else 5
        )
    except struct.error:
        return np.nan, np.nan
    return point if geometry_type & 0xFFFF in _WKB_POINT_TYPES else (np.nan, np.nan)
