"""Applying the eligibility rule to dense scores, which have a column for every POI."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lbsn_pyg.history import Queries
from lbsn_pyg.history.eligibility import EligibilityRule, build_eligibility_rule, is_eligible
from lbsn_pyg.ops.segments import as_numpy
from lbsn_pyg.recommenders.serving.catalog import Catalog


class ColumnOrder(NamedTuple):
    """The permutation of dense scores whose columns are not in POI order.

    Attributes:
        poi: The POI of each column.
        column: The column of each POI, then one index past all columns for any new POI.
    """

    poi: np.ndarray
    column: np.ndarray


def mask_ineligible(
    scores: Tensor, queries: Queries, catalog: Catalog, order: ColumnOrder | None = None
) -> Tensor:
    """Return `scores` `[queries, n]` with minus infinity at the POIs that are not eligible.

    The rule is evaluated once for all POIs as if they were unvisited, and then for each visit.
    """
    rule, width = build_eligibility_rule(queries, catalog.num_pois), scores.size(1)
    has_radius = bool(np.isfinite(rule.max_squared_chord).any())
    has_mask = bool(len(rule.allowed) or len(rule.public)) or width > catalog.num_pois
    if not (has_radius or has_mask or rule.new_only):
        return scores
    scores = scores if _is_safe_to_overwrite(scores) else scores.clone()

    def to_device(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(scores.device)

    def find_columns(pois: np.ndarray) -> np.ndarray:
        return pois if order is None else order.column.take(pois, mode="clip")

    rows, pois = catalog.get_visits(queries)
    is_scored = find_columns(pois) < width
    rows, pois = rows[is_scored], pois[is_scored]
    chords = catalog.compute_squared_chords(queries, rows, pois) if has_radius else np.nan
    visited_cells = to_device(rows), to_device(find_columns(pois))
    is_excluded = to_device(~is_eligible(rule, rows, pois, True, chords))
    visited_scores = scores[visited_cells].masked_fill_(is_excluded, -torch.inf)

    if has_radius:
        mask = np.ones(scores.shape, bool)
        for rows, pois in _find_eligible_by_circle(rule, queries, catalog):
            columns = find_columns(pois)
            mask[rows[:, None], columns[columns < width]] = False
        scores.masked_fill_(to_device(mask), -torch.inf)
    elif has_mask:
        pois = np.arange(width) if order is None else order.poi[:width]
        signs = is_eligible(rule, 0, pois, False, np.nan) - np.float32(0.5)
        scores.clamp_(max=to_device(signs * np.float32("inf")))  # Faster than `masked_fill_`.
    return scores.index_put_(visited_cells, visited_scores)


def _find_eligible_by_circle(
    rule: EligibilityRule, queries: Queries, catalog: Catalog
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the queries of each distinct centre and radius, and their eligible unvisited POIs."""
    groups: defaultdict[tuple[float, ...], list[int]] = defaultdict(list)
    circles = np.column_stack([as_numpy(queries.pos), as_numpy(queries.radius_km)])
    for row, circle in enumerate(circles.tolist()):
        groups[tuple(circle) if circle[2] < np.inf else ()].append(row)
    for circle, rows in groups.items():
        chords: np.ndarray | float = np.nan
        if circle:
            pois = catalog.find_in_latitude_range(circle[0], circle[2])
            chords = catalog.compute_squared_chords(queries, rows[0], pois)
        else:
            pois = np.arange(catalog.num_pois)
        yield np.array(rows), pois[is_eligible(rule, rows[0], pois, False, chords)]


def _is_safe_to_overwrite(scores: Tensor) -> bool:
    """Return False for a single row or a view, either of which may be a tensor of the model."""
    fills_storage = scores.untyped_storage().nbytes() == scores.nbytes
    return len(scores) > 1 and scores.is_contiguous() and fills_storage
