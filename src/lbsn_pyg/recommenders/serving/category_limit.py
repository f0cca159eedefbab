"""Ranking with a limit on the number of POIs of each category (`max_per_category`)."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from lbsn_pyg.history import NO_POI, Queries
from lbsn_pyg.ops.segments import as_numpy
from lbsn_pyg.recommenders.serving.catalog import Catalog
from lbsn_pyg.recommenders.serving.ranking import RankedLists, create_empty_lists, select_queries

_OVERFETCH_FACTOR = 4
"""A list of this many times K usually contains K POIs within the limit."""


def rank_with_category_limit(
    rank: Callable[[Queries], RankedLists], queries: Queries, limit: int, catalog: Catalog
) -> RankedLists:
    """Return the lists of `rank`, skipping a POI if `limit` of its category precede it.

    POIs without a category are not limited.
    """
    poi_categories, k = catalog.category_codes, queries.k
    if queries.recent is not None and len(queries.recent.new_category):
        poi_categories = np.append(poi_categories, as_numpy(queries.recent.new_category))
    pois, scores = rank(replace(queries, k=min(_OVERFETCH_FACTOR * k, len(poi_categories))))
    categories = np.where(pois == NO_POI, -1, poi_categories[pois])
    occurrences = _count_earlier_occurrences(categories)
    is_kept = (pois != NO_POI) & ((occurrences < limit) | (categories < 0))
    lists = _take_first(pois, scores, is_kept, k)

    # A list that is still short has full categories. Rank its query again without them.
    retry_groups: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    is_short = (is_kept.sum(1) < k) & (pois[:, -1] != NO_POI) & ~is_kept.all(1)
    for row in np.flatnonzero(is_short).tolist():
        is_last_allowed = (occurrences[row] == limit - 1) & (categories[row] >= 0)
        retry_groups[tuple(sorted(categories[row][is_last_allowed]))].append(row)
    for full_categories, rows in retry_groups.items():
        allowed = torch.from_numpy(~np.isin(poi_categories, full_categories))
        allowed = allowed.to(queries.user.device)
        allowed = allowed if queries.allowed is None else allowed & queries.allowed
        final_count = limit * len(full_categories)
        is_final = is_kept[rows] & np.isin(categories[rows], full_categories)
        final = _take_first(pois[rows], scores[rows], is_final, final_count)
        retry = replace(select_queries(queries, np.array(rows)), k=k - final_count, allowed=allowed)
        remaining = rank_with_category_limit(rank, retry, limit, catalog)
        merged = [np.hstack(parts) for parts in zip(final, remaining, strict=True)]
        order = (-merged[1]).argsort(kind="stable")
        lists[0][rows], lists[1][rows] = (np.take_along_axis(part, order, 1) for part in merged)
    return lists


def _count_earlier_occurrences(values: np.ndarray) -> np.ndarray:
    """Return how many equal values precede each value in its row."""
    order, columns = values.argsort(kind="stable"), np.arange(values.shape[1])
    sorted_values = np.take_along_axis(values, order, 1)
    is_run_start = sorted_values != np.roll(sorted_values, 1, axis=1)
    run_starts = np.maximum.accumulate(columns * is_run_start, axis=1)
    counts = np.empty_like(order)
    np.put_along_axis(counts, order, columns - run_starts, 1)
    return counts


def _take_first(pois: np.ndarray, scores: np.ndarray, mask: np.ndarray, k: int) -> RankedLists:
    """Return the first `k` entries of each row at which `mask` is true."""
    ranks = mask.cumsum(1) - 1
    rows, columns = (mask & (ranks < k)).nonzero()
    lists = create_empty_lists(len(pois), k)
    for output, values in zip(lists, (pois, scores), strict=True):
        output[rows, ranks[rows, columns]] = values[rows, columns]
    return lists
