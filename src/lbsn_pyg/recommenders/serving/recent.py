"""Converting the `recent` check-ins of a request from a `RecentTable` to `Recent` tensors."""

import math
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo

import numpy as np
import pandas as pd
import torch

from lbsn_pyg.data import Ids
from lbsn_pyg.data.ids import normalize_id
from lbsn_pyg.data.zones import add_minutes
from lbsn_pyg.history import Recent
from lbsn_pyg.io import QueryTimes, RecentTable
from lbsn_pyg.ops.duplicates import find_repeated_rows
from lbsn_pyg.recommenders.serving.arguments import take_rows
from lbsn_pyg.recommenders.serving.catalog import POI_ATTRIBUTES, NewPOIs, is_in
from lbsn_pyg.recommenders.serving.clock import complete_times, to_seconds
from lbsn_pyg.recommenders.serving.state import FittedState
from lbsn_pyg.schema import NO_SLOT


@dataclass(frozen=True)
class IndexedRecent:
    """A `RecentTable` and the indices of its ids.

    Attributes:
        table: The caller's rows.
        user: Each row's user index. Unknown users are numbered from `num_users`.
        poi: Each row's POI index. Unknown POIs are numbered from `num_pois`.
    """

    table: RecentTable
    user: np.ndarray
    poi: np.ndarray


def index_ids(ids: np.ndarray, known: Ids, unknown: dict[str, int]) -> np.ndarray:
    """Return the index of each id. Ids that `known` lacks follow it, and are added to `unknown`."""
    indices = known.rows(ids)
    for row in np.flatnonzero(indices < 0).tolist():
        indices[row] = len(known) + unknown.setdefault(normalize_id(ids[row]), len(unknown))
    return indices


def index_recent(
    table: RecentTable, users: np.ndarray, state: FittedState, hide_private: bool
) -> IndexedRecent:
    """Look up the POIs of `table`, whose rows belong to the user indices `users`.

    With `hide_private`, a private POI is unknown to a user who has no stored visit to it. Nothing
    that other users' check-ins say about it can then reach that user's results.
    """
    catalog, unknown = state.catalog, dict[str, int]()
    pois = index_ids(table.poi, catalog.lbsn.poi_ids, unknown)
    is_private = (pois < catalog.num_pois) & catalog.privacy.private.take(pois, mode="clip")
    if hide_private and is_private.any():
        pairs = users.clip(max=catalog.lbsn.num_users) << 32 | pois
        visitors = np.unique(pairs[is_private] >> 32)
        rows, visited_pois = catalog.get_stored_visits(visitors)
        is_hidden = is_private & ~is_in(pairs, visitors[rows] << 32 | visited_pois)
        pois[is_hidden] += catalog.num_pois + len(unknown)
    return IndexedRecent(table, users, pois)


def convert_checkins(checkins: pd.DataFrame) -> RecentTable:
    """Convert a table with the columns of `LBSN.checkins`, keeping the order of its rows."""
    columns = {str(name): np.asarray(column) for name, column in checkins.items()}
    size = len(checkins)
    local_times = columns.get("time", np.full(size, "NaT")).astype("datetime64[us]")
    instants = add_minutes(local_times, -columns.get("offset", np.full(size, np.nan)))
    times = QueryTimes(columns.get("slot", np.full(size, NO_SLOT)), local_times, instants)
    optional = {name: columns.get(name) for name in ("rating", "count", *POI_ATTRIBUTES)}
    return RecentTable(user=columns["user"], poi=columns["poi"], times=times, **optional)


def find_row_zone(recent: IndexedRecent, row: int, state: FittedState) -> tzinfo | None:
    """Return the time zone of one check-in, from its POI or its own coordinates and offset."""
    table, poi, coordinates = recent.table, recent.poi[row], np.full(2, np.nan)
    if poi < state.catalog.num_pois:
        coordinates = state.catalog.coordinates[poi]
    if math.isnan(coordinates[0]) and table.lat is not None and table.lon is not None:
        coordinates = np.array([table.lat[row], table.lon[row]], float)
    return state.clock.find_checkin_zone(
        coordinates, table.times.instant[row], table.times.time[row]
    )


def complete_recent_times(
    recent: IndexedRecent, state: FittedState, needs_instants: bool
) -> IndexedRecent:
    """Give each row with a timestamp a local time and, if the request needs it, an instant."""
    clock, times = state.clock, recent.table.times
    lacks_local, lacks_instant = np.isnat(times.time), np.isnat(times.instant)
    is_needed = lacks_local | needs_instants | clock.is_utc
    if not (rows := np.flatnonzero((lacks_local != lacks_instant) & is_needed).tolist()):
        return recent
    zones = [
        find_row_zone(recent, row, state)
        or clock.find_user_zone(recent.user[row])
        or (None if lacks_local[row] and clock.has_slots else UTC)
        for row in rows
    ]
    return replace(recent, table=replace(recent.table, times=complete_times(times, rows, zones)))


def sort_and_deduplicate(recent: IndexedRecent, state: FittedState) -> IndexedRecent:
    """Sort by user and time, and drop the rows that repeat a stored or an earlier check-in.

    A row without a timestamp sorts first, and is never a duplicate.
    """
    times = recent.table.times
    order = np.lexsort((state.clock.get_axis_times(times).view(np.int64), recent.user))
    has_timestamp = (~np.isnat(times.time) & (times.slot != NO_SLOT))[order]
    rows = order[has_timestamp]
    keys = recent.user[rows], recent.poi[rows], times.time[rows]
    stored_keys = state.clock.find_stored_checkins(keys[0], keys[2])
    users, pois, local_times = map(np.concatenate, zip(stored_keys, keys, strict=True))
    is_duplicate = np.zeros(len(order), bool)
    is_duplicate[has_timestamp] = find_repeated_rows(users, local_times, pois)[
        len(stored_keys[0]) :
    ]
    return take_rows(recent, order[~is_duplicate])


def convert_to_tensors(
    recent: IndexedRecent, state: FittedState, hide_private: bool
) -> tuple[Recent, NewPOIs]:
    """Return the rows as tensors, and the attributes of their unknown POIs.

    An unknown POI gets one index for each user who names it, so that one user's description of
    it never reaches another.
    """
    catalog, clock, table, size = state.catalog, state.clock, recent.table, len(recent.user)
    pois, first_rows = recent.poi.copy(), dict[tuple[int, int], tuple[int, int]]()
    for row in np.flatnonzero(pois >= catalog.num_pois).tolist():
        key, new_index = (recent.user[row], pois[row]), catalog.num_pois + len(first_rows)
        pois[row] = first_rows.setdefault(key, (new_index, row))[0]
    rows = [row for _, row in first_rows.values()]

    def get_column(name: str, default: float | None) -> np.ndarray:
        column = getattr(table, name)
        return np.full(size, default) if column is None else column

    defaults = {"poi": None, "name": None, "category": None, "lat": np.nan, "lon": np.nan}
    new_pois = {name: get_column(name, default)[rows] for name, default in defaults.items()}
    new_pois = catalog.complete_new_pois(new_pois, hide_private)
    slots = table.times.slot if clock.has_slots else np.full(size, NO_SLOT)
    has_time = ((slots != NO_SLOT) | (not clock.has_slots)) & clock.has_dates
    counts = get_column("count", 1.0)
    arrays = (
        pois,
        slots.astype(np.int64),
        np.where(has_time, to_seconds(clock.get_axis_times(table.times)), np.nan),
        np.where(counts > 0, counts, 1).astype(np.float32),
        catalog.lbsn.is_disliked(get_column("rating", np.nan)),
        np.array([new_pois["lat"], new_pois["lon"]], np.float32).T.copy(),
        np.array([catalog.categories.get(name, -1) for name in new_pois["category"]], np.int64),
    )
    return Recent(*(torch.from_numpy(array).to(state.scorer.device) for array in arrays)), new_pois
