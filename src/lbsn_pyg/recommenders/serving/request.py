"""Building a `Queries` batch from a table of queries and their recent check-ins."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lbsn_pyg.errors import warn
from lbsn_pyg.history import Queries
from lbsn_pyg.io import QueryTable, QueryTimes, RecentTable, read_recent
from lbsn_pyg.recommenders.serving import recent as recent_rows
from lbsn_pyg.recommenders.serving.arguments import has_time, take_rows
from lbsn_pyg.recommenders.serving.catalog import NewPOIs, is_in
from lbsn_pyg.recommenders.serving.clock import complete_times, find_zone, to_seconds
from lbsn_pyg.recommenders.serving.filters import Filters, apply_filters
from lbsn_pyg.recommenders.serving.recent import IndexedRecent
from lbsn_pyg.recommenders.serving.state import FittedState
from lbsn_pyg.schema import NO_SLOT


@dataclass(frozen=True)
class Request:
    """Everything that ranking needs. `recommend`, `rerank` and `similar` each build one.

    Attributes:
        state: The version of the model that answers.
        queries: The batch, with its filter masks.
        new_pois: The POIs that exist only in `queries.recent`.
        max_per_category: The limit on the POIs of one category in a list, if any.
    """

    state: FittedState
    queries: Queries
    new_pois: NewPOIs | None
    max_per_category: int | None


def build_request(
    state: FittedState,
    table: QueryTable,
    recent: Any,
    filters: Filters,
    *,
    k: int,
    new_only: bool = False,
    has_candidates: bool = False,
) -> Request:
    """Convert ids to indices and times to the model's time axis, and apply the filters.

    Args:
        state: The fitted model.
        table: The queries.
        recent: The argument of `recommend`, or None.
        filters, k, new_only: As for `recommend`.
        has_candidates: Whether the caller names the POIs, as in `rerank`. They then need no
            minimum number of visitors, and a position has no default radius.
    """
    catalog, clock, times, size = state.catalog, state.clock, table.times, len(table)
    centers, radii = filters.resolve_circles(size, catalog, table, not has_candidates)
    users = catalog.lbsn.user_ids.rows(table.user) % (catalog.lbsn.num_users + 1)
    has_timestamp = ~np.isnat(times.instant) | ~np.isnat(times.time)
    rows, ranges, is_next = None, np.zeros((size, 2), np.int64), np.zeros(size, bool)
    if recent is not None:
        rows, ranges, has_rows = _attach_recent(state, table, recent)
        is_next = has_rows & ~has_timestamp

    seconds = np.full(size, np.nan)
    if has_timestamp.any():
        _truncate_ranges(ranges, rows, times, ~np.isnat(times.instant))
    if not clock.has_slots and has_time(times).any():
        warn("The hour of `at` was not used, because the model's check-ins have no hours.")
    elif has_timestamp.any():
        times = _complete_query_times(state, times, users, centers, rows, ranges)
        _truncate_ranges(ranges, rows, times, np.full(size, clock.is_utc))
        seconds = to_seconds(clock.get_axis_times(times))
        # A time at or before the user's latest stored check-in specifies only the slot.
        seconds[(seconds <= clock.latest_seconds[users]) | (not clock.has_dates)] = np.nan

    arrays = {
        "user": users,
        "slot": times.slot.astype(np.int64) if clock.has_slots else np.full(size, NO_SLOT),
        "time": seconds,
        "is_next": is_next | ~np.isnan(seconds) | (ranges[:, 1] > ranges[:, 0]),
        "pos": centers.astype(np.float32),
        "radius_km": radii.astype(np.float32),
        "recent_range": ranges,
    }
    fields: dict[str, Any] = {name: torch.from_numpy(array) for name, array in arrays.items()}
    new_pois, poi_count = None, catalog.num_pois
    if rows is not None and len(rows.user):
        fields["recent"], new_pois = recent_rows.convert_to_tensors(rows, state, hide_private=True)
        poi_count += len(new_pois["poi"])
    queries = Queries(**fields, k=min(k, poi_count), new_only=bool(new_only))
    min_visitors = 0 if has_candidates else state.scorer.min_visitors
    queries = apply_filters(
        queries.to(state.scorer.device), filters, catalog, new_pois, min_visitors
    )
    return Request(state, queries, new_pois, filters.max_per_category)


def _attach_recent(
    state: FittedState, table: QueryTable, source: Any
) -> tuple[IndexedRecent, np.ndarray, np.ndarray]:
    """Return the recent rows of the queries' users, each query's range of them, and who had any.

    The last result also counts rows that were dropped because they are already stored.
    """
    lbsn, unknown_users = state.catalog.lbsn, dict[str, int]()
    if not isinstance(source, RecentTable):
        source = read_recent(source, lbsn, table.only_user)
    query_users = recent_rows.index_ids(table.user, lbsn.user_ids, unknown_users)
    users = recent_rows.index_ids(source.user, lbsn.user_ids, unknown_users)
    if not (is_queried := is_in(users, query_users)).all():
        source, users = take_rows(source, is_queried), users[is_queried]
    rows = recent_rows.index_recent(source, users, state, hide_private=True)
    needs_instants = not np.isnat(table.times.instant).all()
    rows = recent_rows.complete_recent_times(rows, state, needs_instants)
    rows = recent_rows.sort_and_deduplicate(rows, state)
    ranges = rows.user.searchsorted(query_users[:, None] + np.arange(2))
    return rows, ranges, is_in(query_users, users)


def _truncate_ranges(
    ranges: np.ndarray, recent: IndexedRecent | None, times: QueryTimes, use_instant: np.ndarray
) -> None:
    """Shorten each query's range, in place, to the recent rows strictly before its timestamp.

    Args:
        use_instant: For each query, whether to compare instants rather than local times.
    """
    if recent is None:
        return
    # As an integer, NaT is the minimum, so a row without a timestamp precedes every query.
    row_times = recent.table.times.time, recent.table.times.instant
    row_keys = [column.view(np.int64).tolist() for column in row_times]
    query_times = np.where(use_instant, times.instant, times.time)
    query_keys = query_times.view(np.int64).tolist()
    for query in np.flatnonzero(~np.isnat(query_times)).tolist():
        keys = row_keys[int(use_instant[query])]
        ranges[query, 1] = bisect_left(keys, query_keys[query], *ranges[query])


def _complete_query_times(
    state: FittedState,
    times: QueryTimes,
    users: np.ndarray,
    centers: np.ndarray,
    recent: IndexedRecent | None,
    ranges: np.ndarray,
) -> QueryTimes:
    """Give each query with a timestamp a local time and, on a UTC time axis, an instant.

    The zone is that of the query's position, or else of the latest check-in that it sees.
    """
    lacks_local, lacks_instant = np.isnat(times.time), np.isnat(times.instant)
    is_incomplete = (lacks_local != lacks_instant) & (lacks_local | state.clock.is_utc)
    rows, zones = np.flatnonzero(is_incomplete).tolist(), []
    for query in rows:
        zone, (start, end) = find_zone(centers[query]), ranges[query]
        if zone is None and recent is not None and end > start:
            zone = recent_rows.find_row_zone(recent, end - 1, state)
        zones.append(zone or state.clock.find_user_zone(users[query]))
    return complete_times(times, rows, zones) if rows else times
