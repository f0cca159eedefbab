"""The NumPy record types of `History` and `Context`, and the kernels that fill them."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from lbsn_pyg.history.clock import compute_elapsed_hours, compute_hour_of_week
from lbsn_pyg.history.queries import NO_POI
from lbsn_pyg.ops.compiled import compile_kernel
from lbsn_pyg.ops.segments import as_numpy
from lbsn_pyg.schema import NO_SLOT, NUM_SLOTS

_STORED_FIELDS = [
    ("time", "f8"),  # Seconds, or NaN.
    ("poi", "i4"),
    ("slot", "i4"),
    ("age", "f4"),  # See `History.age`. It is 0 for a row of `recent`.
    ("count", "f4"),
    ("disliked", "f4"),
]
STORED_CHECKIN = np.dtype(_STORED_FIELDS, align=True)

VISIBLE_CHECKIN = np.dtype(
    [
        *_STORED_FIELDS,
        ("hour", "f4"),  # The fractional hour of the week, or -1.
        ("query", "i4"),
        ("steps_back", "i4"),  # The number of later check-ins that the query sees.
        ("visited_index", "i4"),  # The POI's index in the query's row of `Context.places`.
        ("poi_before", "i4"),
        ("poi_two_before", "i4"),
        ("hour_before", "f4"),
        ("gap", "f4"),  # Hours since the previous check-in; infinite if there is none.
    ],
    align=True,
)

VISITED_POI = np.dtype(
    [
        ("poi", "i4"),
        ("count", "f4"),
        ("first_age", "f4"),
        ("last_age", "f4"),
        ("steps_back", "f4"),  # That of the last check-in at this POI.
        ("disliked", "f4"),  # The share of disliked visits if the last one was disliked, else 0.
    ]
)

QUERY_STATE = np.dtype(
    [
        ("time", "f8"),  # `Queries.time`.
        ("hour", "f4"),  # The given hour of the week, an estimate from the last check-in, or -1.
        ("gap", "f4"),  # Hours since the last check-in if `is_next` and `has_slot`, else NaN.
        ("poi", "i4"),  # The POI of the last check-in if `is_next`, else `NO_POI`.
        ("poi_before", "i4"),  # Likewise for the check-in before it.
        ("is_next", "?"),  # Whether the query continues from a last check-in.
        ("has_slot", "?"),
    ],
    align=True,
)

_DEFAULT_GAP_HOURS = 1.5
"""The assumed time from the last check-in to a next-POI query that gives no slot."""


def convert_columns(columns: Sequence[Tensor | None]) -> tuple[np.ndarray, ...]:
    """Convert the `STORED_CHECKIN` columns to arrays of fixed dtypes. None becomes empty."""
    return tuple(
        np.ascontiguousarray(() if column is None else as_numpy(column), dtype)
        for column, dtype in zip(columns, ("f8", "i8", "i8", "f4", "f4", "?"), strict=True)
    )


@compile_kernel
def pack_checkins(rows: np.ndarray, columns: tuple) -> np.ndarray:
    """Gather `rows` of the result of `convert_columns` into `STORED_CHECKIN` records."""
    time, poi, slot, age, count, disliked = columns
    out = np.empty(len(rows), STORED_CHECKIN)
    for i, row in enumerate(rows):
        checkin = out[i]
        checkin.poi, checkin.count = poi[row], count[row]
        checkin.time = time[row] if len(time) else np.nan
        checkin.slot = slot[row] if len(slot) else NO_SLOT
        checkin.age = age[row] if len(age) else 0
        checkin.disliked = disliked[row] if len(disliked) else False
    return out


@compile_kernel
def gather_visible_checkins(
    user: np.ndarray,
    timeline: tuple,
    recent: np.ndarray,
    recent_ptr: np.ndarray,
    window: int,
    scratch: np.ndarray,
) -> tuple:
    """Return `Context.checkins`, `Context.checkin_ptr` and `Context.places`.

    Args:
        user: Each query's user.
        timeline: `History.timeline`, its pointers, and `History.user_degree`.
        recent, recent_ptr: The recent check-ins of all queries, and each query's first one.
        window: The maximum number of check-ins to return for a query.
        scratch: A zero for each POI.
    """
    stored, stored_ptr, user_degree = timeline
    ptr, max_visited = np.zeros(len(user) + 1, np.int64), 0
    for query in range(len(user)):
        recent_count = recent_ptr[query + 1] - recent_ptr[query]
        stored_count = stored_ptr[user[query] + 1] - stored_ptr[user[query]]
        ptr[query + 1] = ptr[query] + min(stored_count + recent_count, window)
        max_visited = max(max_visited, user_degree[user[query]] + recent_count)
    checkins = np.empty(ptr[-1], VISIBLE_CHECKIN)
    visited = np.zeros((len(user), max_visited + 1), VISITED_POI)
    for query in range(len(user)):
        _merge_checkins(
            query,
            stored[stored_ptr[user[query]] : stored_ptr[user[query] + 1]],
            recent[recent_ptr[query] : recent_ptr[query + 1]],
            checkins[ptr[query] : ptr[query + 1]],
            visited[query],
            scratch,
        )
    return checkins, ptr, visited


@compile_kernel
def _merge_checkins(
    query: int,
    stored: np.ndarray,
    recent: np.ndarray,
    checkins: np.ndarray,
    visited: np.ndarray,
    visited_index: np.ndarray,
) -> None:
    """Merge one query's `stored` and `recent` rows, newest first, into `checkins` and `visited`.

    The scratch buffer `visited_index` maps a POI to its index in `visited` plus 1.
    """
    stored_end, recent_end, visited_count = len(stored), len(recent), 0
    for step in range(stored_end + recent_end):
        if recent_end == 0 or (
            stored_end > 0 and stored[stored_end - 1].time > recent[recent_end - 1].time
        ):
            stored_end -= 1
            row = stored[stored_end]
        else:
            recent_end -= 1
            row = recent[recent_end]
        if visited_index[row.poi] == 0:
            totals = visited[visited_count]
            totals.poi, totals.last_age, totals.steps_back = row.poi, row.age, step
            visited_count += 1
            visited_index[row.poi] = visited_count
        totals = visited[visited_index[row.poi] - 1]
        if totals.count == 0 or totals.disliked > 0:
            totals.disliked += row.disliked * row.count
        totals.count += row.count
        totals.first_age = row.age

        # The two rows just outside the window still supply the predecessors of those inside it.
        if step > len(checkins) + 1:
            continue
        hour = compute_hour_of_week(row.slot, row.time)
        if step < len(checkins):
            checkin = checkins[step]
            checkin.time, checkin.slot, checkin.hour = row.time, row.slot, hour
            checkin.age, checkin.count, checkin.disliked = row.age, row.count, row.disliked
            checkin.poi, checkin.visited_index = row.poi, visited_index[row.poi] - 1
            checkin.query, checkin.steps_back = query, step
            checkin.poi_before, checkin.poi_two_before = NO_POI, NO_POI
            checkin.hour_before, checkin.gap = -1, np.inf
        if 0 < step <= len(checkins):
            successor = checkins[step - 1]
            successor.poi_before, successor.hour_before = row.poi, hour
            successor.gap = compute_elapsed_hours(row.time, hour, successor.time, successor.hour)
        if step > 1:
            checkins[step - 2].poi_two_before = row.poi
    for i in range(len(visited)):
        if i < visited_count:
            visited[i].disliked /= visited[i].count if visited[i].count > 0 else 1
            visited_index[visited[i].poi] = 0
        else:
            visited[i].poi = NO_POI


@compile_kernel
def compute_query_states(
    checkins: np.ndarray,
    checkin_ptr: np.ndarray,
    slot: np.ndarray,
    time: np.ndarray,
    is_next: np.ndarray,
    is_ordered: bool,
) -> np.ndarray:
    """Return `Context.now` from the visible check-ins and the fields of `Queries`."""
    states = np.empty(len(slot), QUERY_STATE)
    for query in range(len(slot)):
        now = states[query]
        now.time, now.gap, now.has_slot = time[query], np.nan, slot[query] >= 0
        now.hour = compute_hour_of_week(np.int32(slot[query]), time[query])
        now.poi, now.poi_before = NO_POI, NO_POI
        now.is_next = is_next[query] and is_ordered and checkin_ptr[query] < checkin_ptr[query + 1]
        if now.is_next:
            last = checkins[checkin_ptr[query]]
            now.poi, now.poi_before = last.poi, last.poi_before
            if now.has_slot:
                now.gap = compute_elapsed_hours(last.time, last.hour, now.time, now.hour)
            elif last.hour >= 0:
                now.hour = (last.hour + _DEFAULT_GAP_HOURS) % NUM_SLOTS
    return states
