"""Short, true explanations of recommendations. None depends on a single other user's history."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lbsn_pyg.data import LBSN
from lbsn_pyg.history.clock import compute_hour_offset
from lbsn_pyg.history.context import UNLIMITED_WINDOW
from lbsn_pyg.nn.signals import Context, Queries, Retriever
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.ops.distance import compute_squared_chord, format_distance
from lbsn_pyg.recommenders.hybrid.chunks import split_into_chunks

_MIN_HABIT_VISITS, _MIN_USUAL_SHARE = 2, 0.5
_MAX_NEARBY_KM = 1.0
_MAX_POSITION_AGE_HOURS = 3.0
"""After this time, the last check-in no longer indicates the user's position."""

_MIN_REPORTED_VISITORS = 3


def explain_recommendations(
    retriever: Retriever, lbsn: LBSN, queries: Queries, pois: Tensor
) -> list[str]:
    """Return a reason for each of `pois` `[queries, k]`, in row-major order.

    It is the first that applies of: the user's own visits, distance, the strongest evidence, and
    the number of visitors.
    """
    reasons = np.empty(pois.shape, object)
    for rows in split_into_chunks(retriever.history, queries, pois.size(1)):
        context = Context(retriever.history, queries[rows], UNLIMITED_WINDOW, validate=False)
        poi = pois[rows].numpy()
        current_names = [_format_poi_name(lbsn, current) for current in context.now["poi"]]
        best = _explain_by_visitors(context, poi)
        for override in (
            _explain_by_evidence(retriever, context, poi, current_names),
            _explain_by_distance(context, poi),
            _explain_by_habit(context, poi, current_names),
        ):
            best = np.where(override != "", override, best)
        reasons[rows.numpy()] = best
    return reasons.ravel().tolist()


def _explain_by_habit(context: Context, poi: np.ndarray, current_names: list[str]) -> np.ndarray:
    """Return a reason from the user's own visits for each visited `poi`, and "" for the others."""
    checkins, visited_index = context.checkins, context.find_visited(poi)
    now = context.now[checkins["query"]]
    hour_offset = compute_hour_offset(checkins["slot"], now["hour"].astype(int), 24)
    same_hour_count = _count_visits(context, (abs(hour_offset) <= 1) & now["has_slot"])
    successor_count = _count_visits(
        context, (checkins["poi_before"] == now["poi"]) & now["is_next"]
    )
    visits, at_hour, after_current = (
        np.take_along_axis(count, visited_index, 1).round().astype(int)
        for count in (context.places["count"], same_hour_count, successor_count)
    )
    is_usual = after_current >= _MIN_USUAL_SHARE * successor_count.sum(1, keepdims=True)
    reasons = np.full(poi.shape, "", object)
    for cell in zip(*(visited_index >= 0).nonzero(), strict=True):
        name = current_names[cell[0]]
        if after_current[cell] >= _MIN_HABIT_VISITS and is_usual[cell]:
            reasons[cell] = f"you usually go there after {name}"
        elif after_current[cell] >= _MIN_HABIT_VISITS:
            reasons[cell] = f"you went there {after_current[cell]} times after {name}"
        elif at_hour[cell] >= _MIN_HABIT_VISITS:
            reasons[cell] = f"a habit at this hour: {at_hour[cell]} of {visits[cell]} visits"
        elif visits[cell] > 1:
            reasons[cell] = f"visited {visits[cell]} times"
        else:
            reasons[cell] = "visited before"
    return reasons


def _count_visits(context: Context, mask: np.ndarray) -> np.ndarray:
    """Sum the counts of the check-ins in `mask` for each of `context.places`."""
    checkins, (query_count, width) = context.checkins, context.places.shape
    cell = checkins["visited_index"] + width * checkins["query"].astype(int)
    return np.bincount(cell, checkins["count"] * mask, query_count * width).reshape(-1, width)


def _explain_by_distance(context: Context, poi: np.ndarray) -> np.ndarray:
    """Return the distance of each `poi` that is close to the user, and "" for the others."""
    points = context.get_points(poi), context.current_point[:, None]
    distance_km = np.sqrt(compute_squared_chord(*points))
    is_stale = np.isnan(context.query_point[:, 0]) & (context.now["gap"] > _MAX_POSITION_AGE_HOURS)
    reasons = np.full(poi.shape, "", object)
    for cell in zip(*((distance_km < _MAX_NEARBY_KM) & ~is_stale[:, None]).nonzero(), strict=True):
        reasons[cell] = f"{format_distance(distance_km[cell])} from where you are"
    return reasons


def _explain_by_evidence(
    retriever: Retriever, context: Context, poi: np.ndarray, current_names: list[str]
) -> np.ndarray:
    """Return the `Evidence.reason` with the highest weighted share for each `poi`, or ""."""
    evidence, table = retriever.evidence(context), retriever.mixture.table
    sources = retriever.compute_scores(context, evidence).sources
    shares, source_count = sources.multiply_at(table, poi), _count_sources(sources, table, poi)
    reasons, max_strength = np.full(poi.shape, "", object), np.zeros(poi.shape, np.float32)
    for index, component in enumerate(evidence.values()):
        if component.reason:
            is_supported = source_count[:, :, index] >= component.min_sources
            strength = component.weight * shares[:, :, index] * is_supported
            phrases = [component.reason.replace("{last}", name) for name in current_names]
            reasons = np.where(strength > max_strength, np.array(phrases, object)[:, None], reasons)
            max_strength = np.maximum(strength, max_strength)
    return reasons


def _count_sources(sources: CSRMatrix, table: CSRMatrix, poi: np.ndarray) -> np.ndarray:
    """Return the number of positive terms in each entry of `sources.multiply_at(table, poi)`."""
    rows, col = map(torch.from_numpy, np.unique(sources.arrays[1].astype(int), return_inverse=True))
    reindexed = CSRMatrix(sources.ptr, col, sources.value, len(rows))
    return reindexed.binarize().multiply_at(table[rows].binarize(), poi)


def _explain_by_visitors(context: Context, poi: np.ndarray) -> np.ndarray:
    """Return each `poi`'s number of visitors, unless it is small enough to identify them."""
    visitors = context.history.num_visitors.numpy().take(poi, mode="clip").astype(int)
    phrases = [
        f"visited by {count} users" if count >= _MIN_REPORTED_VISITORS else "little known"
        for count in visitors.flat
    ]
    return np.array(phrases, object).reshape(poi.shape)


def _format_poi_name(lbsn: LBSN, poi: int) -> str:
    """Return how a reason refers to the user's current `poi`: by name, category or id."""
    if not 0 <= poi < lbsn.num_pois:
        return "your last place"
    for column, template in (("name", "{}"), ("category", "this {}")):
        if column in lbsn.pois and not pd.isna(label := lbsn.pois[column].array[poi]):
            return template.format(label)
    return f"POI {lbsn.poi_ids.values[poi]}"
