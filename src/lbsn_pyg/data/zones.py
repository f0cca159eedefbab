"""Time zones, UTC offsets and hour-of-week slots."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import tzfpy

from lbsn_pyg.data.ids import Ids
from lbsn_pyg.errors import InputError
from lbsn_pyg.schema import NO_SLOT, NUM_SLOTS

MAX_OFFSET_MINUTES = 14 * 60

PoiTables = Sequence[tuple[Ids, pd.DataFrame]]
"""POI tables, each with the ids of its rows. A later table overrides an earlier one."""

_COORDINATE_COLUMNS = ("lat", "lon")
_NUM_SAMPLE_POINTS = 200
_MICROSECONDS_PER_HOUR = 3_600_000_000
_EPOCH_SLOT = 3 * 24  # 1970-01-01 was a Thursday.
_FIXED_OFFSET_PATTERN = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?)(?::?([0-5]\d))?", re.IGNORECASE)

_MAX_SCALAR_ROWS = 16
"""Up to this many instants, a Python loop is faster than a call of pandas."""


def parse_zone(name: str | tzinfo) -> tzinfo:
    """Return the time zone for `name`, an IANA name or a fixed offset such as `+05:30`."""
    if isinstance(name, tzinfo):
        return name
    name = str(name).strip()
    if name.upper() in ("UTC", "GMT", "Z"):
        return UTC
    if match := _FIXED_OFFSET_PATTERN.fullmatch(name):
        sign, hours, minutes = match.groups("0")
        if (offset := 60 * int(hours) + int(minutes)) <= MAX_OFFSET_MINUTES:
            return timezone(timedelta(minutes=-offset if sign == "-" else offset))
    try:
        if name != "localtime":  # Results must not depend on the system's time zone.
            return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        pass
    raise InputError(
        f"{name!r} is not a time zone. Give a name such as 'America/New_York', "
        "or an offset such as '+05:30'."
    )


def find_zones(lat: Any, lon: Any) -> np.ndarray:
    """Return the name of the time zone at each point, or None where a coordinate is NaN."""
    lat, lon = (np.asarray(degrees, float).ravel() for degrees in (lat, lon))
    is_known = ~np.isnan(lat + lon)
    names = np.full(len(lat), None)
    names[is_known] = list(map(tzfpy.get_tz, lon[is_known].tolist(), lat[is_known].tolist()))
    names[names == ""] = None
    return names


def are_coordinates_swapped(lat: np.ndarray, lon: np.ndarray) -> bool:
    """Return whether a sample of the points is on inhabited land only with `lat`, `lon` swapped."""

    def compute_inhabited_fraction(lat: np.ndarray, lon: np.ndarray) -> float:
        zones = find_zones(np.where(np.abs(lat) <= 90, lat, np.nan), lon)
        return sum(not (zone or "Etc").startswith(("Etc", "Antarc")) for zone in zones) / len(zones)

    rows = np.flatnonzero(~np.isnan(lat))
    lat, lon = (degrees[rows[:: len(rows) // _NUM_SAMPLE_POINTS + 1]] for degrees in (lat, lon))
    return (
        len(rows) > 0
        and compute_inhabited_fraction(lat, lon) < 0.2
        and compute_inhabited_fraction(lon, lat) > 0.8
    )


def find_checkin_zones(checkins: Mapping[str, Any], poi_tables: PoiTables) -> pd.Categorical:
    """Return the time zone at each check-in's coordinates or, without them, at its POI's."""
    poi = checkins["poi"]
    points = np.full((2, len(poi.categories) + 1), np.nan)  # The last point is for code -1.
    point_index = poi.codes.astype(np.int32)
    row_points = [checkins[name] for name in _COORDINATE_COLUMNS if name in checkins]
    has_point = ~np.isnan(row_points[0]) if row_points else np.False_
    for degrees, values in zip(points, row_points, strict=False):
        degrees[np.where(has_point, point_index, -1)] = values
    points[:, -1] = np.nan
    for ids, table in poi_tables:
        if "lat" in table and len(table):
            rows = ids.rows(poi.categories)
            table_points = np.array([table[name].to_numpy()[rows] for name in _COORDINATE_COLUMNS])
            np.copyto(points[:, :-1], table_points, where=(rows >= 0) & ~np.isnan(table_points[0]))
    if row_points:  # Only a row whose coordinates differ from its POI's needs its own lookup.
        lat, lon = row_points
        is_different = (lat != points[0, point_index]) | (lon != points[1, point_index])
        rows = np.flatnonzero(has_point & is_different)
        point_index[rows] = points.shape[1] + np.arange(len(rows))
        points = np.append(points, [lat[rows], lon[rows]], axis=1)
    codes, names = pd.factorize(find_zones(*points), sort=True)
    names = pd.Index(names, dtype=object)
    return pd.Categorical.from_codes(codes.astype(np.int16)[point_index], names, validate=False)


def find_most_frequent_zones(
    users: pd.Categorical, zones: pd.Categorical, default: str | None
) -> pd.Categorical:
    """Return for each row the most frequent of its user's `zones`, or else `default`."""
    known = pd.DataFrame({"user": users.codes, "zone": zones})[zones.codes >= 0]
    counts = known.groupby(["user", "zone"], observed=True).size().sort_values(kind="stable")
    user_zones = np.full(len(users.categories) + 1, default, object)
    user_zones[counts.index.get_level_values("user")] = counts.index.get_level_values("zone")
    return pd.Categorical(user_zones)[users.codes]


def compute_utc_offsets(utc: np.ndarray, zones: Any) -> np.ndarray:
    """Return the minutes east of UTC at each instant of `utc`, or NaN where its zone is unknown.

    Args:
        utc: The instants, as datetime64.
        zones: One time zone for all instants, or one zone name for each.
    """
    if isinstance(zones, str | tzinfo):
        if len(utc) <= _MAX_SCALAR_ROWS:
            return np.array([_compute_utc_offset(instant, parse_zone(zones)) for instant in utc])
        local = pd.DatetimeIndex(utc, tz=UTC, copy=False).tz_convert(parse_zone(zones))
        return (local.tz_localize(None).to_numpy() - utc) / np.timedelta64(1, "m")
    offsets = np.full(len(utc), np.nan)
    zones = zones if isinstance(zones, pd.Categorical) else pd.Categorical(zones)
    codes, names = zones.codes, zones.categories.tolist()
    if len(names) == 1:
        return np.where(codes == 0, compute_utc_offsets(utc, names[0]), offsets)
    order = np.argsort(codes, kind="stable")
    _, *rows_by_zone = np.split(order, np.searchsorted(codes[order], range(len(names))))
    for name, rows in zip(names, rows_by_zone, strict=True):
        offsets[rows] = compute_utc_offsets(utc[rows], name)
    return offsets


def add_minutes(times: np.ndarray, minutes: np.ndarray) -> np.ndarray:
    """Return `times` plus `minutes`, or NaT where `minutes` is NaN."""
    return times + (minutes * 60e6).astype("timedelta64[us]")


def compute_slots(local: Any) -> np.ndarray:
    """Return the hour of the week of each `local` time, or `NO_SLOT` for NaT."""
    local = np.asarray(local, "datetime64[us]")
    slots = local.view(np.int64) // _MICROSECONDS_PER_HOUR
    slots += _EPOCH_SLOT
    slots -= slots // NUM_SLOTS * NUM_SLOTS  # NumPy's floor division is faster than its modulo.
    slots[np.isnat(local)] = NO_SLOT
    return slots


def _compute_utc_offset(instant: np.datetime64, zone: tzinfo) -> float:
    """Return the minutes east of UTC at one instant; NaN for NaT or a year outside 2 to 9998."""
    time = instant.astype("datetime64[us]").item()
    if not (isinstance(time, datetime) and 1 < time.year < 9999):
        return np.nan
    offset = time.replace(tzinfo=UTC).astimezone(zone).utcoffset()
    return np.nan if offset is None else offset.total_seconds() / 60
