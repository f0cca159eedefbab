"""From a model's scores to the top-K eligible POIs of each query."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lbsn_pyg.history import NO_POI, Queries
from lbsn_pyg.history.eligibility import build_eligibility_rule, is_eligible
from lbsn_pyg.ops.duplicates import group_rows
from lbsn_pyg.ops.segments import as_numpy
from lbsn_pyg.ops.top_k import NAN_SCORES_MESSAGE, select_top_k
from lbsn_pyg.recommenders.serving.catalog import Catalog, is_in
from lbsn_pyg.recommenders.serving.masking import ColumnOrder, mask_ineligible

type ScoredCandidates = tuple[Tensor, Tensor | None]
"""Scores `[queries, n]` and their POIs. If the POIs are None, column `i` is POI `i`."""

type RankedLists = tuple[np.ndarray, np.ndarray]
"""POIs and their scores `[queries, k]` in descending order, padded with `NO_POI`."""

_CPU_CACHE_ELEMENTS = 2**22
_MAX_CHUNK_ELEMENTS = 2**26
_GPU_CHUNK_SIZE = 2048
_MIN_CPU_CHUNK_SIZE = 32
"""With fewer queries in a chunk, reading the POI embeddings takes longer than scoring them."""


def rank_in_chunks(
    queries: Queries,
    score: Callable[[Queries], ScoredCandidates],
    cost_per_query: int,
    catalog: Catalog,
    order: ColumnOrder | None = None,
) -> RankedLists:
    """Return the top `queries.k` eligible POIs, scoring in chunks within a memory budget.

    Args:
        queries: The batch. Equal queries are scored once.
        score: Scores a chunk, whose queries are sorted by user.
        cost_per_query: The number of elements that `score` allocates for one query.
        catalog: The model's POIs.
        order: The permutation of dense scores, if any. The lists then hold column indices.
    """
    rows, inverse = _find_distinct_queries(queries)
    pois, scores = create_empty_lists(len(rows), queries.k)
    cpu_chunk_size = max(_CPU_CACHE_ELEMENTS // cost_per_query, _MIN_CPU_CHUNK_SIZE)
    chunk_size = cpu_chunk_size if queries.user.is_cpu else _GPU_CHUNK_SIZE
    chunk_size = max(1, min(chunk_size, _MAX_CHUNK_ELEMENTS // cost_per_query))
    for start in range(0, len(rows), chunk_size):
        chunk = select_queries(queries, rows[start : start + chunk_size])
        top_pois, top_scores = _select_eligible(*score(chunk), chunk, catalog, order)
        cells = np.s_[start : start + chunk_size, : top_pois.shape[1]]
        pois[cells], scores[cells] = np.where(top_scores == -np.inf, NO_POI, top_pois), top_scores
    return pois[inverse], scores[inverse]


def create_empty_lists(query_count: int, k: int) -> RankedLists:
    """Return lists that hold only padding."""
    return np.full((query_count, k), NO_POI), np.full((query_count, k), -np.inf, np.float32)


def select_queries(queries: Queries, rows: np.ndarray) -> Queries:
    """Return the queries at the indices `rows`."""
    if len(rows) == len(queries) == 1:
        return queries
    return queries[torch.from_numpy(rows).to(queries.user.device)]


def _select_eligible(
    scores: Tensor,
    candidates: Tensor | None,
    queries: Queries,
    catalog: Catalog,
    order: ColumnOrder | None,
) -> RankedLists:
    """Return the top `queries.k` eligible POIs of one scored chunk."""
    scores = scores.float()
    if queries.candidates is not None and candidates is not queries.candidates:
        scores = _gather_scores(scores, candidates, queries.candidates)
        candidates = queries.candidates
    if candidates is None:
        scores, columns = select_top_k(mask_ineligible(scores, queries, catalog, order), queries.k)
        return as_numpy(columns), as_numpy(scores)
    # On a few hundred candidates, torch's overhead for each call exceeds the work.
    pois = as_numpy(candidates).astype(np.int64, copy=False)
    masked = np.where(_find_eligible(pois, queries, catalog), as_numpy(scores), np.float32("-inf"))
    if np.isnan(masked).any():
        raise FloatingPointError(NAN_SCORES_MESSAGE)
    cells = np.arange(len(pois))[:, None], (-masked).argsort(kind="stable")[:, : queries.k]
    return pois[cells], masked[cells]


def _find_eligible(pois: np.ndarray, queries: Queries, catalog: Catalog) -> np.ndarray:
    """Return which of each query's candidates `pois` `[queries, n]` are eligible."""
    rule, rows = build_eligibility_rule(queries, catalog.num_pois), np.arange(len(pois))[:, None]
    visit_rows, visited_pois = catalog.get_visits(queries)
    is_visited = is_in(rows << 32 | pois, visit_rows << 32 | visited_pois)
    has_radius = np.isfinite(rule.max_squared_chord).any()
    chords = catalog.compute_squared_chords(queries, rows, pois) if has_radius else np.nan
    return (pois != NO_POI) & is_eligible(rule, rows, pois.clip(min=0), is_visited, chords)


def _gather_scores(scores: Tensor, scored_pois: Tensor | None, pois: Tensor) -> Tensor:
    """Return the scores of `pois`; minus infinity for a POI that is not in `scored_pois`."""
    pois = pois.to(scores.device).long()
    if scored_pois is None:
        is_scored = pois < scores.size(1)
        return scores.gather(1, pois.clamp(0, scores.size(1) - 1)).where(is_scored, -torch.inf)
    scored_pois, order = scored_pois.long().where(scores != -torch.inf, NO_POI).contiguous().sort()
    indices = torch.searchsorted(scored_pois, pois).clamp_(max=scored_pois.size(1) - 1)
    is_scored = scored_pois.gather(1, indices) == pois
    return scores.gather(1, order.gather(1, indices)).where(is_scored, -torch.inf)


def _find_distinct_queries(queries: Queries) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the distinct queries, sorted by user, and the inverse mapping."""
    rows = np.arange(len(queries))
    if len(queries) <= 1:
        return rows, rows
    columns = [queries.user, queries.slot, queries.time, queries.is_next, queries.radius_km]
    columns += [*queries.pos.T, *queries.recent_range.T]
    are_all_distinct = queries.candidates is not None or queries.anchor_poi is not None
    return group_rows(*map(as_numpy, columns), *([rows] if are_all_distinct else []))
