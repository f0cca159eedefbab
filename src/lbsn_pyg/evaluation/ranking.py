"""Ranking the POIs for a task's queries with a fitted model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.ids import normalize_id
from lbsn_pyg.errors import InputError
from lbsn_pyg.history.queries import NO_POI, Queries
from lbsn_pyg.recommenders import Recommender
from lbsn_pyg.tasks import Task

_MAX_ROWS_PER_CALL = 500_000
"""The maximum number of result rows requested in one call of a custom `recommend`."""


def rank_queries(
    model: Any, train: LBSN, task: Task, k: int, as_served: bool = False, **filters: Any
) -> Tensor:
    """Return the top `k` POIs of each query, as indices into `task.poi_ids` `[num_queries, k]`.

    Args:
        model: A `Recommender`, or any object with a compatible `recommend`, fitted on `train`.
        train: The training check-ins.
        task: The queries.
        k: The list length. Shorter lists are padded with `NO_POI`.
        as_served: Whether to exclude private and closed POIs. A custom `recommend` ignores it.
        filters: The filters of `Recommender.recommend`.
    """
    k = min(k, len(task.poi_ids))
    if getattr(type(model), "recommend", None) is Recommender.recommend:
        return _rank_in_one_batch(model, task, k, as_served, **filters)
    lists = np.full((len(task), k), NO_POI)
    for rows, arguments in _split_into_calls(task, max(1, _MAX_ROWS_PER_CALL // k)):
        users = task.users[rows]
        result = model.recommend(users, k=k, new_only=task.new_only, **arguments, **filters)
        lists[rows] = _convert_result_to_lists(result, task, len(rows), k)
        _check_pois_are_known(result, train, users, arguments.get("recent"))
    return torch.from_numpy(lists)


def _rank_in_one_batch(
    model: Recommender, task: Task, k: int, as_served: bool, **filters: Any
) -> Tensor:
    """Rank with `Recommender.rank`, which gives each query its own range of `task.recent`."""
    user = model.user_rows(task.users)
    if model.uses_recent and task.has_full_history is not None:
        # The unknown user has no stored check-ins, so none from after the query is visible.
        user = user.masked_fill(user.new_tensor(task.has_full_history).bool(), model.lbsn.num_users)
    slot = None if task.slots is None else user.new_tensor(task.slots)
    queries = Queries.of(user, slot=slot, k=k, new_only=task.new_only)
    to_task_index, new_pois = task.poi_ids.rows(model.lbsn.poi_ids.values), None
    if task.recent is not None:
        recent, new_pois = model.encode_recent(task.recent, as_served=as_served)
        # As served, a private training POI can be among `new_pois`, so indices are mapped by id.
        to_task_index = np.append(to_task_index, task.poi_ids.rows(new_pois["poi"]))
        queries = replace(
            queries,
            time=recent.time[user.new_tensor(task.recent_rows)] if task.with_time else queries.time,
            is_next=torch.ones_like(queries.is_next),
            recent=recent,
            recent_range=user.new_tensor(task.recent_range),
        )
    queries = model.restrict(queries, as_served=as_served, new_pois=new_pois, **filters)
    pois, _ = model.rank(queries, filters.get("max_per_category"))
    return torch.from_numpy(np.append(to_task_index, NO_POI))[pois.cpu()]


def _split_into_calls(task: Task, max_size: int) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    """Yield the query indices and the `at` and `recent` arguments of each `recommend` call."""
    recent, ranges, at = task.recent, task.recent_range, task.slots
    if recent is None or ranges is None:
        for rows in np.split(np.arange(len(task)), range(max_size, len(task), max_size)):
            yield rows, {"at": None if at is None else at[rows]}
        return
    if task.with_time and "time" in recent:
        at = recent["time"].to_numpy()[task.recent_rows]
    # Categorical columns are decoded because their categories would leak values of later rows.
    decoded = pd.DataFrame({name: np.asarray(column) for name, column in recent.items()})
    time_ranks, (start, end) = recent.index.to_numpy(), ranges.T
    history_end_times = np.where(start < end, time_ranks[end - 1], -1)
    for rows in _group_without_leakage(history_end_times, time_ranks[task.recent_rows], max_size):
        visible = np.concatenate([np.arange(*bounds) for bounds in np.unique(ranges[rows], axis=0)])
        history = decoded.take(visible).reset_index(drop=True)
        yield rows, {"at": None if at is None else at[rows], "recent": history}


def _group_without_leakage(
    history_end_times: np.ndarray, query_times: np.ndarray, max_size: int
) -> Iterator[np.ndarray]:
    """Yield groups of query indices such that all histories end before any remaining query.

    A model that pools the `recent` rows of different users therefore sees no future check-in.
    """
    order = history_end_times.argsort(kind="stable")
    sorted_end_times = history_end_times[order]
    earliest_remaining = np.minimum.accumulate(query_times[order][::-1])[::-1]
    start = 0
    while start < len(order):
        end = min(int(sorted_end_times.searchsorted(earliest_remaining[start])), start + max_size)
        yield order[start:end]
        start = end


def _convert_result_to_lists(
    result: pd.DataFrame, task: Task, num_queries: int, k: int
) -> np.ndarray:
    """Validate the `result` of `recommend`, and convert it to POI indices `[num_queries, k]`."""
    query, rank = result["query"].to_numpy(np.int64), result["rank"].to_numpy(np.int64)
    if ((query < 0) | (query >= num_queries) | (rank < 1) | (rank > k)).any():
        raise InputError(
            f"`recommend` must return `query` from 0 to {num_queries - 1} and `rank` from 1 to {k}."
        )
    if pd.Index(query * k + rank).has_duplicates:
        raise InputError("`recommend` returned two POIs with the same rank for one query.")
    lists = np.full((num_queries, k), NO_POI)
    lists[query, rank - 1] = task.poi_ids.rows(result["poi"])
    sorted_lists = np.sort(lists)
    if ((sorted_lists[:, 1:] == sorted_lists[:, :-1]) & (sorted_lists[:, 1:] != NO_POI)).any():
        raise InputError("`recommend` returned a POI twice for one query.")
    return lists


def _check_pois_are_known(
    result: pd.DataFrame, train: LBSN, users: pd.Index, recent: pd.DataFrame | None
) -> None:
    """Raise `InputError` if `result` lists a POI that neither `train` nor `recent` has."""
    new_rows = result[train.poi_ids.rows(result["poi"]) < 0]
    unknown_pairs = set(
        zip(users[new_rows["query"]], map(normalize_id, new_rows["poi"]), strict=True)
    )
    if unknown_pairs and recent is not None:
        unknown_pairs -= set(zip(recent["user"], map(normalize_id, recent["poi"]), strict=True))
    if unknown_pairs:
        raise InputError(
            f"`recommend` returned the POI {min(poi for _, poi in unknown_pairs)!r}, which is not "
            "in the training data or in the user's `recent` rows."
        )
