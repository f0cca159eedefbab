"""`rerank`: requests whose candidates come from the caller."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from lbsn_pyg.data.ids import normalize_id
from lbsn_pyg.errors import InputError
from lbsn_pyg.history import NO_POI
from lbsn_pyg.io import QueryTable, read_pairs
from lbsn_pyg.ops.duplicates import group_rows
from lbsn_pyg.ops.segments import expand_intervals
from lbsn_pyg.recommenders.serving.arguments import take_rows
from lbsn_pyg.recommenders.serving.catalog import Catalog
from lbsn_pyg.recommenders.serving.filters import Filters
from lbsn_pyg.recommenders.serving.pipeline import (
    find_fallback_queries,
    flatten_lists,
    rank_request,
)
from lbsn_pyg.recommenders.serving.ranking import select_queries
from lbsn_pyg.recommenders.serving.request import Request, build_request
from lbsn_pyg.recommenders.serving.results import Results, build_result_table
from lbsn_pyg.recommenders.serving.state import FittedState

_COORDINATE_TOLERANCE_DEGREES = 1e-5


def rerank_pairs(
    state: FittedState,
    source: Any,
    recent: Any,
    k: int | None,
    new_only: bool,
    filters: Filters,
    explain: bool,
) -> pd.DataFrame:
    """Implement `Recommender.rerank`."""
    catalog = state.catalog
    table = source if isinstance(source, QueryTable) else read_pairs(source, catalog.lbsn)
    assert table.poi is not None
    ids, pois = table.poi, catalog.lbsn.poi_ids.rows(table.poi)
    if _has_poi_coordinates(table, pois, catalog):
        table = replace(table, lat=None, lon=None)
    first_pairs, queries = _group_into_queries(table)
    query_table = take_rows(table, first_pairs)
    request = build_request(
        state, query_table, recent, filters, k=1, new_only=new_only, has_candidates=True
    )
    if state.scorer.uses_recent:
        pois = _index_new_pois(request, queries, pois, ids)

    # The distinct pairs, sorted by query and then in the caller's order.
    pairs = np.sort(group_rows(queries, pd.factorize(ids)[0])[0])
    pairs = pairs[queries[pairs].argsort(kind="stable")]
    # A pair's score stays minus infinity if it is not eligible, and NaN if its POI is unknown.
    scores = np.where(pois >= 0, -np.inf, np.nan).astype(np.float32)
    reasons = np.full(len(pois), "unknown POI", object)
    unknown = np.flatnonzero(pois < 0)
    scores[unknown[catalog.complete_new_pois({"poi": ids[unknown]}, True)["closed"]]] = -np.inf
    known = pairs[pois[pairs] >= 0]
    for indices, results in _rank_candidates(request, queries[known], pois[known], explain):
        scores[known[indices]], reasons[known[indices]] = results.score, results.reason

    pairs = pairs[scores[pairs] != -np.inf]
    pairs = pairs[np.lexsort((-scores[pairs], queries[pairs]))]  # NaN sorts last.
    ranks = np.arange(len(pairs)) - queries[pairs].searchsorted(queries[pairs]) + 1
    if k is not None:
        pairs, ranks = pairs[ranks <= k], ranks[ranks <= k]
    is_fallback = find_fallback_queries(state, request.queries)[queries[pairs]]
    flags = {"fallback": is_fallback, "known": pois[pairs] >= 0}
    results = Results(
        queries[pairs],
        ranks,
        pois[pairs],
        scores[pairs],
        flags,
        reasons[pairs] if explain else None,
    )
    keys = {"query": queries if table.query is None else table.query, "user": table.user}
    return build_result_table(request, results, pairs, keys, table.extra, ids)


def _rank_candidates(
    request: Request, queries: np.ndarray, pois: np.ndarray, explain: bool
) -> Iterator[tuple[np.ndarray, Results]]:
    """Rank distinct pairs that are sorted by query. Yield results and the indices of their pairs.

    Queries are batched by the power of two of their candidate count, which bounds the padding.
    """
    pointers = queries.searchsorted(np.arange(len(request.queries) + 1))
    counts = np.diff(pointers)
    buckets = np.frexp(counts)[1]
    for bucket in np.unique(buckets[counts > 0]):
        batch = np.flatnonzero(buckets == bucket)
        rows, indices = expand_intervals(pointers[batch], pointers[batch + 1])
        candidates = np.full((len(batch), counts[batch].max()), NO_POI)
        candidates[rows, indices - pointers[batch][rows]] = pois[indices]
        batch_queries = replace(
            select_queries(request.queries, batch),
            candidates=torch.from_numpy(candidates).to(request.state.scorer.device),
            k=candidates.shape[1],
        )
        batch_request = replace(request, queries=batch_queries)
        results = flatten_lists(batch_request, rank_request(batch_request), explain)
        keys = rows << 32 | pois[indices]
        order = keys.argsort()
        yield indices[order[keys[order].searchsorted(results.query << 32 | results.poi)]], results


def _has_poi_coordinates(table: QueryTable, pois: np.ndarray, catalog: Catalog) -> bool:
    """Return whether `lat` and `lon` locate the candidates, as in a result of `recommend`."""
    if table.lat is None:
        return False
    errors = np.abs(np.array([table.lat, table.lon]).T - catalog.coordinates[pois])
    # A result may hold the caller's own coordinates for a private POI, so prefer the others.
    is_shared = (pois >= 0) & ~catalog.privacy.private[pois]
    errors = errors[is_shared if is_shared.any() else pois >= 0]
    return not np.isnan(errors).all() and bool(np.nanmax(errors) < _COORDINATE_TOLERANCE_DEGREES)


def _group_into_queries(table: QueryTable) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's first pair and each pair's query, numbering queries as they appear."""
    circle = [column for column in (table.lat, table.lon, table.radius_km) if column is not None]
    columns = [pd.factorize(table.user)[0], *vars(table.times).values(), *circle]
    if table.query is not None:
        query_codes, query_ids = pd.factorize(table.query)
        columns.insert(0, query_codes)
    first_pairs, groups = group_rows(*columns)
    if table.query is not None and len(first_pairs) > len(query_ids):
        query_id = query_ids[np.bincount(query_codes[first_pairs]).argmax()]
        raise InputError(f"The pairs of query '{query_id}' differ in user, time or position.")
    order = first_pairs.argsort()
    return first_pairs[order], order.argsort()[groups]


def _index_new_pois(
    request: Request, queries: np.ndarray, pois: np.ndarray, ids: np.ndarray
) -> np.ndarray:
    """Return `pois` with the indices of the candidates that are new POIs of their own query."""
    catalog, new_pois = request.state.catalog, request.new_pois
    if new_pois is None or not len(new_pois["poi"]):
        return pois
    rows, visited = catalog.get_visits(request.queries)
    is_new = visited >= catalog.num_pois
    new_ids = map(normalize_id, new_pois["poi"][visited[is_new] - catalog.num_pois])
    indices = dict(zip(zip(rows[is_new], new_ids, strict=True), visited[is_new], strict=True))
    pois = pois.copy()
    for pair in np.flatnonzero((pois < 0) | catalog.privacy.private[pois]):
        pois[pair] = indices.get((queries[pair], normalize_id(ids[pair])), pois[pair])
    return pois
