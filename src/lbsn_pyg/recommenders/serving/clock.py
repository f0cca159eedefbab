"""Time zones of queries and recent check-ins, and conversion to the stored time axis."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta, timezone, tzinfo
from functools import cached_property, lru_cache

import numpy as np

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.checkins import compute_instants, get_node_indices
from lbsn_pyg.data.zones import (
    MAX_OFFSET_MINUTES,
    add_minutes,
    compute_slots,
    compute_utc_offsets,
    find_zones,
    parse_zone,
)
from lbsn_pyg.errors import InputError
from lbsn_pyg.io import QueryTimes
from lbsn_pyg.schema import NO_SLOT

_EPOCH, _SECOND = np.datetime64(0, "us"), np.timedelta64(1_000_000, "us")
_NO_COORDINATES = np.full(2, np.nan)


class Clock:
    """The times and time zones of the stored check-ins.

    Args:
        lbsn: The model's data.
        coordinates: Each POI's latitude and longitude `[num_pois, 2]`.

    Attributes:
        has_slots: Whether the check-ins have hours.
        has_dates: Whether they have dates, with or without hours.
        is_utc: Whether the time axis, `checkin_time`, is UTC. Otherwise it is local time.
        latest_seconds: Each user's latest `checkin_time`; minus infinity if there is none.
    """

    def __init__(self, lbsn: LBSN, coordinates: np.ndarray) -> None:
        checkins = lbsn.checkins
        self._lbsn, self._coordinates = lbsn, coordinates
        self._user_zones: dict[int, tzinfo | None] = {}
        self.has_slots, self.has_dates = "slot" in checkins, "time" in checkins
        self.is_utc = "offset" in checkins
        self._users, self._pois = (checkins[role].array.codes for role in ("user", "poi"))
        self.latest_seconds = np.full(lbsn.num_users + 1, -np.inf)
        if self.has_dates:
            self._local_times = np.asarray(checkins["time"], "datetime64[us]")
            self._seconds = compute_instants(checkins)
            np.maximum.at(self.latest_seconds, self._users, self._seconds)

    def get_axis_times(self, times: QueryTimes) -> np.ndarray:
        """Return the column of `times` that is on the time axis of the stored check-ins."""
        return times.instant if self.is_utc else times.time

    def find_checkin_zone(
        self, coordinates: np.ndarray, instant: np.datetime64, local_time: np.datetime64
    ) -> tzinfo | None:
        """Return the data's zone, or that of `coordinates`, if it matches the check-in's offset.

        A named zone includes daylight saving time. If none matches, the offset is the zone.
        """
        offset_seconds = (local_time - instant) / _SECOND
        data_zone = None if self._lbsn.tz is None else parse_zone(self._lbsn.tz)
        for zone in filter(None, (data_zone, find_zone(coordinates))):
            if math.isnan(offset_seconds):
                return zone
            if abs(60 * compute_utc_offsets(np.array([instant]), zone)[0] - offset_seconds) < 1:
                return zone
        if math.isnan(offset_seconds):
            return None
        return timezone(timedelta(seconds=round(offset_seconds)))

    def find_user_zone(self, user: int) -> tzinfo | None:
        """Return the zone of the user's latest check-in, or else of the latest one of any user."""
        user = min(user, self._lbsn.num_users)
        if user not in self._user_zones:
            row = self._latest_zoned_rows[user]
            coordinates = _NO_COORDINATES if row < 0 else self._coordinates[self._pois[row]]
            instant = local_time = np.datetime64("NaT", "us")
            if self.is_utc:
                instant = _EPOCH + np.timedelta64(round(self._seconds[row] * 1e6), "us")
                local_time = self._local_times[row]
            self._user_zones[user] = self.find_checkin_zone(coordinates, instant, local_time)
        return self._user_zones[user]

    def find_stored_checkins(
        self, users: np.ndarray, local_times: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the users, POIs and local times of the stored check-ins that rows may repeat.

        Args:
            users, local_times: Those of some rows with full timestamps.
        """
        seconds, margin = to_seconds(local_times), 60 * MAX_OFFSET_MINUTES + 1
        may_repeat = seconds <= self.latest_seconds.take(users, mode="clip") + margin
        if not (self.has_slots and may_repeat.any()):
            return users[:0], users[:0], local_times[:0]
        seconds = seconds[may_repeat]
        start, end = self._seconds.searchsorted([seconds.min() - margin, seconds.max() + margin])
        rows = start + np.flatnonzero(np.isin(self._users[start:end], users[may_repeat]))
        return self._users[rows], self._pois[rows], self._local_times[rows]

    @cached_property
    def _latest_zoned_rows(self) -> np.ndarray:
        """Each user's latest check-in with an offset or coordinates, or else the latest of all."""
        checkins = self._lbsn.checkins
        if self.is_utc:
            rows = np.flatnonzero(checkins["offset"].notna())
        else:
            rows = np.flatnonzero(~np.isnan(self._coordinates[:, 0])[self._pois])
        latest = np.full(self._lbsn.num_users + 1, rows[-1] if len(rows) else -1)
        latest[get_node_indices(checkins["user"])[rows]] = rows  # The last assignment is kept.
        return latest


def complete_times(
    times: QueryTimes, rows: Sequence[int], zones: Sequence[tzinfo | None]
) -> QueryTimes:
    """Return a copy of `times` in which `rows` have a local time, a slot and an instant.

    Args:
        times: At each of `rows`, either the local time or the instant is known.
        rows: The indices to complete.
        zones: The time zone of each of `rows`.
    """
    slots, local_times, instants = times.slot.copy(), times.time.copy(), times.instant.copy()
    groups: defaultdict[tuple[tzinfo, bool], list[int]] = defaultdict(list)
    has_instant = ~np.isnat(instants)
    for row, zone in zip(rows, zones, strict=True):
        if zone is None:
            raise InputError(
                "The time has a UTC offset, but the model's data has no zone or coordinates to "
                "convert it to local time. Pass a local time, or read the data with `tz`."
            )
        groups[zone, has_instant[row]].append(row)
    for (zone, is_instant), group in groups.items():
        if is_instant:
            offsets = compute_utc_offsets(instants[group], zone)
            local_times[group] = add_minutes(instants[group], offsets)
            is_missing = slots[group] == NO_SLOT
            slots[group] = np.where(is_missing, compute_slots(local_times[group]), slots[group])
        else:  # Start from the offset before any transition, so a repeated hour is the first one.
            offsets = np.full(len(group), MAX_OFFSET_MINUTES)
            for _ in range(2):
                offsets = compute_utc_offsets(add_minutes(local_times[group], -offsets), zone)
            instants[group] = add_minutes(local_times[group], -offsets)
    return QueryTimes(slots, local_times, instants)


def find_zone(coordinates: np.ndarray) -> tzinfo | None:
    """Return the time zone at a latitude and longitude; None if they are NaN."""
    return None if math.isnan(coordinates[0]) else _find_zone_cached(*coordinates.tolist())


def to_seconds(times: np.ndarray) -> np.ndarray:
    """Convert datetimes to seconds since 1970, and NaT to NaN."""
    return (times - _EPOCH) / _SECOND


@lru_cache(maxsize=2**16)
def _find_zone_cached(lat: float, lon: float) -> tzinfo | None:
    name = find_zones(lat, lon)[0]
    return None if name is None else parse_zone(name)
