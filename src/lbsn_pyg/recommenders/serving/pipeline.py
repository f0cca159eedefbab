"""Ranking a `Request`, which `recommend`, `rerank` and `similar` all do through this module."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from lbsn_pyg.errors import propagate_interrupts, warn
from lbsn_pyg.history import NO_POI, Queries
from lbsn_pyg.ops.segments import as_numpy
from lbsn_pyg.recommenders.precision import use_float32
from lbsn_pyg.recommenders.scorer import Scorer
from lbsn_pyg.recommenders.serving.category_limit import rank_with_category_limit
from lbsn_pyg.recommenders.serving.ranking import RankedLists, create_empty_lists, select_queries
from lbsn_pyg.recommenders.serving.request import Request
from lbsn_pyg.recommenders.serving.results import Results, build_result_table
from lbsn_pyg.recommenders.serving.state import FittedState
from lbsn_pyg.recommenders.training.distributed import DistributedContext

_MAX_ROWS_PER_PART = 500_000
_SINGLE_PROCESS = DistributedContext()


def generate_tables(
    request: Request,
    keys: dict[str, np.ndarray],
    extra: dict[str, Any],
    explain: bool = False,
    context: DistributedContext = _SINGLE_PROCESS,
) -> Iterator[pd.DataFrame]:
    """Rank all queries of `request`, and yield the result table in parts of bounded size.

    Args:
        request: The queries.
        keys, extra: Columns with one value for each query, which start and end the table.
        explain: Whether to add the column `reason`.
        context: The processes among which the queries are divided.
    """
    queries, has_warned = request.queries, False
    part_size = max(1, _MAX_ROWS_PER_PART // queries.k)
    for start in range(0, max(len(queries), 1), part_size):
        part = request
        if len(queries) > part_size:
            part = replace(request, queries=queries[start : start + part_size])
        lists = _rank_distributed(part, context)
        has_warned = has_warned or _warn_if_truncated(part, lists[0])
        results = flatten_lists(part, lists, explain)
        if start == 0 and len(queries) and not len(results.query):
            _warn_if_swapped(part)
        yield build_result_table(request, results, start + results.query, keys, extra)


def rank_request(request: Request) -> RankedLists:
    """Return the top `queries.k` eligible POIs of each query, from the model or the fallback."""
    state, limit = request.state, request.max_per_category
    with propagate_interrupts(), torch.no_grad(), use_float32():
        if limit is None:
            return _rank_queries(state, request.queries)
        rank = partial(_rank_queries, state)
        return rank_with_category_limit(rank, request.queries, limit, state.catalog)


def flatten_lists(request: Request, lists: RankedLists, explain: bool) -> Results:
    """Convert padded lists to one row for each listed POI."""
    (pois, scores), is_fallback = lists, find_fallback_queries(request.state, request.queries)
    cells = rows, columns = (pois != NO_POI).nonzero()
    reasons = _compute_reasons(request, pois, is_fallback)[cells] if explain else None
    flags = {"fallback": is_fallback[rows]} if request.queries.anchor_poi is None else {}
    return Results(rows, columns + 1, pois[cells], scores[cells], flags, reasons)


def find_fallback_queries(state: FittedState, queries: Queries) -> np.ndarray:
    """Return which queries have no check-in that the model can read."""
    if queries.anchor_poi is not None:
        return np.zeros(len(queries), bool)
    users = as_numpy(queries.user)
    has_history = state.catalog.has_checkins(users) & state.scorer.knows(users)
    if state.scorer.uses_recent and queries.recent is not None:
        starts, ends = as_numpy(queries.recent_range).T
        has_history |= ends > starts
    return ~has_history


def _rank_queries(state: FittedState, queries: Queries) -> RankedLists:
    is_fallback = find_fallback_queries(state, queries)
    if len(queries) and not is_fallback.any():
        return state.scorer.best(queries, state.catalog)
    pois, scores = create_empty_lists(len(queries), queries.k)
    if len(rows := np.flatnonzero(~is_fallback)):
        pois[rows], scores[rows] = state.scorer.best(select_queries(queries, rows), state.catalog)
    rows = np.flatnonzero(is_fallback)
    pois[rows], scores[rows] = state.fallback.rank(select_queries(queries, rows))
    return pois, scores


def _rank_distributed(request: Request, context: DistributedContext) -> RankedLists:
    """Rank one shard of the queries in each process, and return all lists to every process."""
    if context.size == 1:
        return rank_request(request)
    queries = request.queries
    shards = [np.arange(rank, len(queries), context.size) for rank in range(context.size)]
    local_request = replace(request, queries=select_queries(queries, shards[context.rank]))
    pois, scores = create_empty_lists(len(queries), queries.k)
    for rows, lists in zip(shards, context.gather(rank_request(local_request)), strict=True):
        pois[rows], scores[rows] = lists
    return pois, scores


def _compute_reasons(request: Request, pois: np.ndarray, is_fallback: np.ndarray) -> np.ndarray:
    """Return the reason for each of `pois` `[queries, k]`."""
    state, queries, reasons = request.state, request.queries, np.empty(pois.shape, object)
    rows = np.flatnonzero(~is_fallback)
    with propagate_interrupts(), torch.no_grad(), use_float32():
        # A model without reasons raises its error even if all queries use the fallback.
        if len(rows) or type(state.scorer).reasons is Scorer.reasons:
            listed = torch.from_numpy(pois[rows]).to(queries.user.device)
            texts = state.scorer.reasons(select_queries(queries, rows), listed)
            reasons[rows] = np.array(texts, object).reshape(listed.shape)
        rows = np.flatnonzero(is_fallback)
        reasons[rows] = state.fallback.explain(select_queries(queries, rows), pois[rows])
    return reasons


def _warn_if_truncated(request: Request, pois: np.ndarray) -> bool:
    """Warn if a short list would be longer without the privacy rule, and return whether it is."""
    rows = np.flatnonzero(pois[:, -1] == NO_POI)
    if request.queries.public is None or not len(rows):
        return False
    unrestricted = replace(select_queries(request.queries, rows), public=None)
    unrestricted_pois, _ = rank_request(replace(request, queries=unrestricted))
    if (unrestricted_pois != NO_POI).sum() <= (pois[rows] != NO_POI).sum():
        return False
    warn(
        "A list is shorter than k, because homes, private POIs and POIs with fewer than "
        f"min_visitors={request.state.scorer.min_visitors} visitors are shown only to their "
        "visitors. Fit with min_visitors=1 (--min-visitors 1), or set 'private' to false for "
        "public POIs in the POI table."
    )
    return True


def _warn_if_swapped(request: Request) -> None:
    """Warn if the first query's circle has POIs only when its coordinates are swapped."""
    center, radius_km = as_numpy(request.queries.pos)[0], float(request.queries.radius_km[0])
    catalog = request.state.catalog
    if radius_km == np.inf or len(catalog.find_nearby(center, radius_km)[0]):
        return
    if len(catalog.find_nearby(center[::-1], radius_km)[0]):
        warn(
            f"No POI is near {center[0]:g}, {center[1]:g}. Latitude comes first: are they swapped?"
        )
