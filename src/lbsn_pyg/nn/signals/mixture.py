"""The weighted mixture of all `Evidence`, which selects candidates and is the ranker's prior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import issparse

from lbsn_pyg.errors import InputError
from lbsn_pyg.history.context import get_poi_attribute
from lbsn_pyg.history.eligibility import EligibilityRule, is_eligible
from lbsn_pyg.history.history import History
from lbsn_pyg.nn.signals.base import Evidence, log32, make_feature_dtype
from lbsn_pyg.ops.compiled import compile_kernel
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.ops.csr_kernels import accumulate_row
from lbsn_pyg.ops.distance import compute_squared_chord
from lbsn_pyg.ops.top_k import encode_sort_key, select_top_keys

MIN_SHARE = 1e-3
"""Added to shares and totals before their logarithm is taken."""

_POPULARITY_WEIGHT, _OWN_VISITS_WEIGHT = 0.5, 8.0
"""The mixture weights of overall popularity and of the user's own visits."""

_POPULARITY_HALF_LIFE = 0.15  # In units of `History.age`.
_MIN_VISITOR_WEIGHT = 0.02
_BASE_SCORE_PER_VISIT = 0.002
"""Added to the habit score, so that visits outside the context's window still count."""

_PRIOR_FEATURES = make_feature_dtype("log_prior", "is_visited", "own_share", "is_unseen")


class Mixture:
    """The tables of all evidence, stacked so that one sparse product evaluates them.

    Each `Evidence` is a component. Its scores are normalized to sum to 1 for each query.

    Args:
        history: The stored check-ins.
        evidence: The signals' evidence for any batch of queries, by name.

    Attributes:
        table: The distinct tables, concatenated by rows.
        layout: Each component's first row and number of rows in `table`, and the sum of each row.
        weights: Each component's mixture weight.
        popularity: Each POI's score in the absence of any evidence.
        popularity_order: The POIs by descending `popularity`.
    """

    def __init__(self, history: History, evidence: Mapping[str, Evidence]) -> None:
        tables = [CSRMatrix.identity(history.num_pois)]
        table_index = {id(None): 0}  # Components may share a table.
        for name, component in evidence.items():
            _validate_evidence(name, component)
            if id(component.table) not in table_index:
                table_index[id(component.table)] = len(tables)
                tables.append(_convert_table(name, component.table, history.num_pois))
        self.table = CSRMatrix.cat(tables)
        row_count = np.array([table.num_rows for table in tables])
        index = [table_index[id(component.table)] for component in evidence.values()]
        row_sums = self.table.to_scipy() @ np.ones(history.num_pois, np.float32)
        self.layout = (row_count.cumsum() - row_count)[index], row_count[index], row_sums
        self.weights = np.array([component.weight for component in evidence.values()], np.float32)
        self.feature_dtype = make_feature_dtype(*evidence)

        recency = np.exp2(history.pair_ages[1] / -_POPULARITY_HALF_LIFE)
        visitors = history.sum_over_visitors(_MIN_VISITOR_WEIGHT + recency)
        visitors[visitors == 0] = 1  # A POI without check-ins counts as just visited once.
        self.popularity = _POPULARITY_WEIGHT * visitors / visitors[history.is_known].sum()
        self.popularity_order = np.argsort(-visitors, kind="stable")


def convert_sources(name: str, sources: Any, query_count: int, row_count: int) -> CSRMatrix:
    """Validate the `Evidence.sources` of a table with `row_count` rows, and convert them."""
    try:
        if not isinstance(sources, CSRMatrix):
            if not (isinstance(sources, tuple | list) and len(sources) == 2):
                raise InputError("Expected a CSRMatrix or a pair (index, weight).")
            index, weight = map(np.asarray, sources)
            if index.dtype.kind not in "iu" or not ((weight >= 0) & (weight < 1e30)).all():
                raise InputError("Expected integer indices and finite, non-negative weights.")
            sources = CSRMatrix.from_padded(index, weight, row_count)
        if len(sources.arrays[0]) != query_count + 1:
            raise InputError(f"Expected {query_count} rows, but got {sources.num_rows}.")
    except InputError as error:
        raise InputError(f"The evidence {name!r} has invalid sources. {error}") from None
    return sources


def _validate_evidence(name: str, evidence: Evidence) -> None:
    if not isinstance(evidence, Evidence):
        raise InputError(f"The evidence {name!r} must be an Evidence, not {type(evidence)}.")
    if not 0 <= evidence.weight < np.inf:
        raise InputError(
            f"The evidence {name!r} needs a finite, non-negative weight, not {evidence.weight}."
        )


def _convert_table(name: str, table: Any, num_pois: int) -> CSRMatrix:
    """Validate an `Evidence.table`, and convert it."""
    table = CSRMatrix.from_scipy(table) if issparse(table) else table
    try:
        if not isinstance(table, CSRMatrix) or table.num_cols != num_pois:
            raise InputError(f"Expected a CSRMatrix or SciPy matrix with {num_pois} columns.")
        return CSRMatrix.from_arrays(table.arrays, num_pois)
    except InputError as error:
        raise InputError(f"The evidence {name!r} has an invalid table. {error}") from None


@compile_kernel
def normalize_sources(
    ptrs: np.ndarray, col: np.ndarray, value: np.ndarray, layout: tuple, weights: np.ndarray
) -> tuple:
    """Map all components' sources to rows of `Mixture.table`, and normalize their weights.

    Args:
        ptrs: Each component's row pointers `[components, queries + 1]`.
        col, value: The components' entries, concatenated.
        layout, weights: As in `Mixture`.

    Returns:
        The normalized sources, with a row for each query and component; the same entries times
        `weights`, with a row for each query; and the normalizers `[queries, components]`.
    """
    first_row, row_count, row_sums = layout
    component_count, query_count = len(ptrs), ptrs.shape[1] - 1
    ptr = np.zeros(query_count * component_count + 1, np.uint32)
    query_ptr, rows = np.zeros(query_count + 1, np.uint32), np.empty(len(col), np.uint32)
    shares, weighted = np.empty(len(col), np.float32), np.empty(len(col), np.float32)
    totals, count = np.empty((query_count, component_count), np.float32), 0
    for query in range(query_count):
        offset = 0
        for component in range(component_count):
            start, total = count, np.float32(1e-20)
            for entry in range(
                offset + ptrs[component, query], offset + ptrs[component, query + 1]
            ):
                if value[entry] > 0 and col[entry] < row_count[component]:
                    rows[count], shares[count] = first_row[component] + col[entry], value[entry]
                    total += value[entry] * row_sums[rows[count]]
                    count += 1
            for entry in range(start, count):
                shares[entry] /= total
                weighted[entry] = shares[entry] * weights[component]
            totals[query, component] = total
            ptr[query * component_count + component + 1] = count
            offset += ptrs[component, query_count]
        query_ptr[query + 1] = count
    return (ptr, rows[:count], shares[:count]), (query_ptr, rows[:count], weighted[:count]), totals


@compile_kernel
def normalize_habit_scores(scores: np.ndarray, visited: np.ndarray) -> np.ndarray:
    """Convert the habit `scores` of `Context.places` in place to shares that sum to 1."""
    for query in range(len(scores)):
        total = 1e-30
        for i in range(scores.shape[1]):
            scores[query, i] += _BASE_SCORE_PER_VISIT * visited[query, i].count
            total += scores[query, i]
        for i in range(scores.shape[1]):
            scores[query, i] /= total
    return scores


@compile_kernel
def select_new_candidates(
    factors: tuple,
    poi_tables: tuple,
    rule: EligibilityRule,
    query_point: np.ndarray,
    visited: np.ndarray,
    k: int,
    sums: np.ndarray,
) -> tuple:
    """Return each query's top `k` eligible unvisited POIs and their scores. Padding scores 0.

    Args:
        factors: The weighted sources and `Mixture.table`.
        poi_tables: `popularity`, `popularity_order`, `History.is_known` and `History.points`.
        rule, query_point, visited: The queries' filters, positions and `Context.places`.
        k: The number of candidates.
        sums: A zero for each stored POI.
    """
    sources, table = factors
    popularity, popularity_order, is_known, points = poi_tables
    pois, scores = np.zeros((len(visited), k), np.int64), np.zeros((len(visited), k), np.float32)
    scored_pois, keys = np.empty(len(sums) + 1, np.int64), np.empty(len(sums) + 1, np.int64)
    for query in range(len(visited)):
        scored_count = accumulate_row(sources, query, table, sums, scored_pois)
        for totals in visited[query]:
            if 0 <= totals.poi < len(sums):
                sums[totals.poi] = -1
        # Scan the POIs that have evidence, then the most popular ones until k are eligible.
        count, popular_count, center = 0, 0, query_point[query]
        has_radius = rule.max_squared_chord[query] < np.inf
        for i in range(scored_count + len(sums)):
            poi = scored_pois[i] if i < scored_count else popularity_order[i - scored_count]
            squared_chord = compute_squared_chord(points[poi], center) if has_radius else 0.0
            is_valid = (sums[poi] >= 0) & is_known[poi]
            is_valid &= is_eligible(rule, query, poi, False, squared_chord)
            keys[count] = encode_sort_key(sums[poi] + popularity[poi], poi)
            count += is_valid & ((i < scored_count) | (sums[poi] == 0))
            popular_count += is_valid & (i >= scored_count)
            if popular_count == k:
                break
        select_top_keys(keys, count, pois[query], scores[query])
        for i in range(scored_count):
            sums[scored_pois[i]] = 0
        for totals in visited[query]:
            if 0 <= totals.poi < len(sums):
                sums[totals.poi] = 0
    return pois, scores


@compile_kernel
def select_visited_candidates(
    own_share: np.ndarray,
    points: tuple,
    rule: EligibilityRule,
    query_point: np.ndarray,
    visited: np.ndarray,
    k: int,
) -> tuple:
    """Return each query's top `k` eligible visited POIs and their scores. Padding scores 0."""
    pois, scores = np.zeros((len(visited), k), np.int64), np.zeros((len(visited), k), np.float32)
    keys, (stored_points, new_points) = np.empty(visited.shape[1], np.int64), points
    for query in range(len(visited)):
        count = 0
        for i in range(visited.shape[1]):
            poi = np.int64(visited[query, i].poi)
            if poi < 0:
                break
            point = get_poi_attribute(poi, stored_points, new_points)
            squared_chord = compute_squared_chord(point, query_point[query])
            keys[count] = encode_sort_key(np.float32(_OWN_VISITS_WEIGHT * own_share[query, i]), poi)
            count += is_eligible(rule, query, poi, True, squared_chord)
        select_top_keys(keys, count, pois[query], scores[query])
    return pois, scores


@compile_kernel
def compute_prior_features(
    pois: np.ndarray,
    visited_index: np.ndarray,
    own_share: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    popularity: np.ndarray,
    is_unseen: np.ndarray,
) -> np.ndarray:
    """Compute each candidate's log mixture score, and set `shares` to `1 + shares / MIN_SHARE`."""
    features = np.zeros(pois.shape, _PRIOR_FEATURES)
    for query in range(len(pois)):
        for i in range(pois.shape[1]):
            poi, out = min(pois[query, i], len(popularity)), features[query, i]
            score = popularity[poi] if 0 <= poi < len(popularity) else 1e-12
            for component in range(len(weights)):
                score += weights[component] * shares[query, i, component]
                shares[query, i, component] = 1 + shares[query, i, component] / MIN_SHARE
            if visited_index[query, i] >= 0:
                share = own_share[query, visited_index[query, i]]
                out.is_visited, out.is_unseen = 1, is_unseen[poi]
                out.own_share = log32(1 + share / MIN_SHARE)
                score = score * (1 - out.is_unseen) + _OWN_VISITS_WEIGHT * share
            out.log_prior = log32(score + 1e-12)
    return features
