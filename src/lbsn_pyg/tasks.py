"""The queries and labels of the visit, discover and next tasks.

Every test check-in either contributes a label or is counted in `Task.skipped` with the reason.
A disliked check-in is never a label.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lbsn_pyg.data import LBSN, Ids
from lbsn_pyg.data.checkins import compute_instants, get_node_indices
from lbsn_pyg.data.tables import concatenate_tables
from lbsn_pyg.errors import InputError
from lbsn_pyg.ops.sorting import find_run_starts

DISLIKED = "disliked"
"""The key in `Task.skipped` for check-ins rated in the lower half of the scale."""

_PER_QUERY_FIELDS = (
    "users",
    "slots",
    "test_rows",
    "recent_rows",
    "recent_range",
    "has_full_history",
)


@dataclass(frozen=True)
class Task:
    """The queries for a model fitted on the training check-ins, and their labels.

    Attributes:
        users: The raw id of each query's user.
        slots: The slot of each query, or None if the queries have no slot.
        new_only: Whether the ranked lists exclude the POIs that the user has visited.
        labels: The distinct relevant (query, POI) pairs `[2, num_labels]`, sorted by query.
        poi_ids: The POI index of `labels`: the training POIs, then the others in order of
            appearance.
        test_rows: The row of each query in the test check-ins. None in the discover task, whose
            queries are users.
        recent: In the next task, the history that is passed with the queries, sorted by user and
            then by time. The DataFrame's index is the dense rank of each row's time.
        recent_rows: The row of each query's own check-in in `recent`.
        recent_range: The start and end of the rows of `recent` that are visible to each query
            `[num_queries, 2]`.
        has_full_history: Whether each query's range also covers its user's earlier training
            check-ins. It then replaces the stored history, which may include later check-ins.
        with_time: Whether a query includes the time of its own check-in.
        skipped: The number of test check-ins that yield no label, by reason.

    Example:
        >>> task = visit_task(*lbsn.split())
        >>> len(task) + sum(task.skipped.values())
        150
    """

    users: pd.Index
    slots: np.ndarray | None
    new_only: bool
    labels: Tensor
    poi_ids: Ids
    test_rows: np.ndarray | None = None
    recent: pd.DataFrame | None = None
    recent_rows: np.ndarray | None = None
    recent_range: np.ndarray | None = None
    has_full_history: np.ndarray | None = None
    with_time: bool = True
    skipped: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.users)

    def select(self, mask: np.ndarray) -> "Task":
        """Return the task with only the queries in `mask`."""
        query, poi = self.labels.numpy()
        labels = np.stack([mask.cumsum()[query] - 1, poi])[:, mask[query]]
        columns = ((name, getattr(self, name)) for name in _PER_QUERY_FIELDS)
        selected = {name: column[mask] for name, column in columns if column is not None}
        return replace(self, labels=torch.from_numpy(labels), **selected)

    def skip_queries(self, mask: np.ndarray, reason: str) -> "Task":
        """Return the task without the queries in `mask`, and count them in `skipped`.

        Args:
            mask: Which queries to remove `[num_queries]`.
            reason: A phrase that completes "these check-ins are ...".
        """
        if not mask.any():
            return self
        return replace(self.select(~mask), skipped={**self.skipped, reason: int(mask.sum())})

    def drop_time(self) -> "Task":
        """Return the same queries without their times and slots."""
        return replace(self, slots=None, with_time=False)


def visit_task(train: LBSN, test: LBSN) -> Task:
    """Build the visit task: predict the POI of each `test` check-in from its user and slot."""
    task = _build_checkin_queries(train, test, test.checkins["poi"])
    return task.skip_queries(_find_disliked(train, test), DISLIKED)


def discover_task(train: LBSN, test: LBSN) -> Task:
    """Build the discover task: predict the POIs that each user first visits in `test`."""
    visits = select_first_visits(train, visit_task(train, test))
    users, query = np.unique(test.user_ids.rows(visits.users), return_inverse=True)
    keys = np.unique(query << 32 | visits.labels[1].numpy())
    return Task(
        users=test.user_ids.values[users],
        slots=None,
        new_only=True,
        labels=torch.from_numpy(np.stack([keys >> 32, keys & 0xFFFFFFFF])),
        poi_ids=visits.poi_ids,
        skipped=visits.skipped,
    )


def next_task(
    train: LBSN, test: LBSN, between: LBSN | None = None, *, allow_overlap: bool = False
) -> Task:
    """Build the next task: predict the POI of each `test` check-in from its user's history.

    The history of a query is its user's strictly earlier check-ins. If the data has slots but no
    times, the row order is the time order.

    Args:
        train: The check-ins that the model is fitted on.
        test: The check-ins to predict.
        between: Check-ins that are history for the queries but not training data.
        allow_overlap: Whether to keep the queries that are no later than a training check-in of
            their user, as a random split of trajectories requires. See `Task.has_full_history`.

    Example:
        >>> task = next_task(*lbsn.split())
        >>> start, end = task.recent_range[-1]
        >>> history = task.recent.iloc[start:end]
    """
    check_chronology(train, test)
    tables = [part.checkins for part in (between, test) if part is not None]
    checkins = concatenate_tables(tables)
    train_users = get_node_indices(train.checkins["user"])
    has_times = "time" in train.checkins and "time" in checkins
    train_times = compute_instants(train.checkins) if has_times else np.full(len(train_users), -1.0)

    # Both per-user arrays have one more entry, at index -1, for users that `train` lacks.
    last_train_time = np.full(train.num_users + 1, -np.inf)
    np.maximum.at(last_train_time, train_users, train_times)
    has_overlap = np.zeros(train.num_users + 1, bool)
    if allow_overlap and has_times:
        users = train.user_ids.rows(checkins["user"])
        has_overlap[users[compute_instants(checkins) <= last_train_time[users]]] = True
    if has_overlap.any():
        checkins = concatenate_tables([train.checkins[has_overlap[train_users]], *tables])

    if has_times:
        times = compute_instants(checkins)
    else:
        checkins = checkins.drop(columns="time", errors="ignore")
        times = np.arange(len(checkins), dtype=float)
    task = _attach_history(_build_checkin_queries(train, test, checkins["poi"]), checkins, times)
    test_users = train.user_ids.rows(test.checkins["user"])
    task = replace(task, has_full_history=has_overlap[test_users])

    assert task.recent_range is not None
    start, end = task.recent_range.T
    last_stored_time = np.where(has_overlap, -np.inf, last_train_time)[test_users]
    is_before_stored = times[-len(task) :] <= last_stored_time
    has_no_history = (start == end) & (last_stored_time == -np.inf)
    skip_masks = {
        DISLIKED: _find_disliked(train, test),
        "no later than a training check-in of the same user": is_before_stored,
        "not preceded by a check-in of the same user": has_no_history,
    }
    for reason, mask in skip_masks.items():
        task = task.skip_queries(mask[task.test_rows], reason)
    return task


def check_chronology(*parts: LBSN) -> None:
    """Raise `InputError` unless all `parts` have the time order that the next task requires."""
    if not all(part.is_ordered for part in parts):
        raise InputError(
            "The task 'next' needs a 'time' or 'slot' column to order the check-ins. "
            "Add one, or choose the task 'discover'."
        )


def select_first_visits(train: LBSN, task: Task) -> Task:
    """Return the first-visit queries of a visit or next `task`, with `new_only` set."""
    is_repeat = ~is_first_visit_query(train, task)
    return replace(
        task.skip_queries(is_repeat, "at a POI that the user had visited"), new_only=True
    )


def is_first_visit_query(train: LBSN, task: Task) -> np.ndarray:
    """Return a mask of the visit or next queries whose label is not in their history."""
    query_keys = train.user_ids.rows(task.users) << 32 | task.labels[1].numpy()
    is_first = ~pd.Index(query_keys).isin(_compute_pair_keys(train.checkins))
    if task.recent is not None and task.recent_range is not None:
        keys = _compute_pair_keys(task.recent)
        _, first_row, pair_index = np.unique(keys, return_index=True, return_inverse=True)
        is_new_in_recent = first_row[pair_index[task.recent_rows]] >= task.recent_range[:, 1]
        is_first = (is_first | task.has_full_history) & is_new_in_recent
    return is_first


def _build_checkin_queries(train: LBSN, test: LBSN, pois: pd.Series) -> Task:
    """Build one query for each `test` check-in, indexing the training POIs and then `pois`."""
    checkins = test.checkins
    new_pois = pd.Index(np.asarray(pois[train.poi_ids.rows(pois) < 0].unique()))
    sorted_ids = Ids.of(train.poi_ids.values, new_pois)  # Converts both to a common id type.
    order = np.append(sorted_ids.rows(train.poi_ids.values), sorted_ids.rows(new_pois))
    poi_ids, rows = Ids(sorted_ids.values[order]), np.arange(len(checkins))
    return Task(
        users=test.user_ids.values[get_node_indices(checkins["user"])],
        slots=checkins["slot"].to_numpy(np.int64) if "slot" in checkins else None,
        new_only=False,
        labels=torch.from_numpy(np.stack([rows, poi_ids.rows(checkins["poi"])])),
        poi_ids=poi_ids,
        test_rows=rows,
    )


def _attach_history(task: Task, checkins: pd.DataFrame, times: np.ndarray) -> Task:
    """Set the `recent` fields of `task`, whose queries are the last rows of `checkins`."""
    users = get_node_indices(checkins["user"])
    order = np.lexsort((times, users))
    time_ranks = np.unique(times, return_inverse=True)[1]
    query_rows = order.argsort()[-len(task) :]
    is_new_user = find_run_starts(users[order])
    start = _get_run_start_indices(is_new_user)
    end = _get_run_start_indices(is_new_user | find_run_starts(times[order]))
    return replace(
        task,
        recent=checkins.take(order).set_axis(time_ranks[order]),
        recent_rows=query_rows,
        recent_range=np.stack([start[query_rows], end[query_rows]], axis=1),
    )


def _find_disliked(train: LBSN, test: LBSN) -> np.ndarray:
    """Return a mask of the disliked `test` check-ins, on the rating scale of `train` if any."""
    if "rating" not in test.checkins:
        return np.zeros(len(test.checkins), bool)
    reference = train if train.value_schema.rating_scale else test
    return reference.is_disliked(test.checkins["rating"])


def _compute_pair_keys(checkins: pd.DataFrame) -> np.ndarray:
    """Pack the user and POI indices of each check-in into one integer."""
    return get_node_indices(checkins["user"]) << 32 | get_node_indices(checkins["poi"])


def _get_run_start_indices(is_start: np.ndarray) -> np.ndarray:
    """Return the index of the first element of each element's run."""
    return np.flatnonzero(is_start)[is_start.cumsum() - 1]
