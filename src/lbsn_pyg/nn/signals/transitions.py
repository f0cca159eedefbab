"""Features and evidence from transitions between a user's consecutive check-ins."""

from typing import override

import numpy as np
from torch import Tensor

from lbsn_pyg.history.clock import compute_elapsed_hours, compute_hour_of_week
from lbsn_pyg.history.context import Context
from lbsn_pyg.history.history import History
from lbsn_pyg.nn.signals.base import (
    Evidence,
    Features,
    PackedFeatures,
    PoiGraphSignal,
    log32,
    make_feature_dtype,
)
from lbsn_pyg.ops.compiled import compile_kernel
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.ops.sorting import argsort_stable, find_run_starts

_MAX_COOCCURRENCE_STEPS = 4
_MAX_TARGETS_PER_POI, _NUM_SOURCE_POIS = 48, 32
_GAP_HALF_LIFE_HOURS, _MIN_GAP_WEIGHT = 4.0, 0.05
_RECENCY_HALF_LIFE, _MIN_RECENCY_WEIGHT = 0.3, 0.3  # The half-life is in units of `History.age`.
_MIN_FREQUENT_USERS = 3
"""The number of distinct users that a transition needs before it may be given as a reason."""

_MAX_GAP_HOURS = 24 * 60
_MAX_AGE_WITHIN_WEEK = 0.01
"""Slots do not identify the week. Check-ins that differ more in age count as weeks apart."""

_QUERY_FEATURES = make_feature_dtype(
    "is_next", "has_gap", "gap_hours", "gap_decay", "last_gap_hours"
)
_CHECKIN_FEATURES = make_feature_dtype(
    "follows_current_poi",
    "is_two_after_previous_poi",
    "is_two_after_current_poi",
    "is_current_poi",
    "is_repeat",
    "gap_hours",
    "gap_difference",
)


class Transitions(PoiGraphSignal):
    """The POIs that follow the user's current POI, or co-occur with their POIs within a few steps.

    Example:
        Both users went from POI 0 to POI 1, so that is the only transition.

        >>> rows = pd.DataFrame({"user": [0, 0, 1, 1], "poi": [0, 1, 0, 1], "slot": [8, 9, 8, 9]})
        >>> history = History(lbsn_pyg.LBSN(rows).to_hetero_data())
        >>> Transitions(history).graphs["next_poi"].to_dense().nonzero().tolist()
        [[0, 1]]
    """

    name = "transitions"

    @override
    @staticmethod
    def applies(history: History) -> bool:
        return history.is_ordered

    @override
    def compute_graphs(self) -> dict[str, CSRMatrix]:
        shape = self.history.num_pois, self.history.num_pois
        source, target, weight = self._find_transitions(1)
        next_poi = CSRMatrix.from_coo_arrays(source, target, weight, shape)
        user_count = CSRMatrix.from_coo_arrays(source, target, source != target, shape)
        is_frequent = user_count.value >= _MIN_FREQUENT_USERS
        row, col, value = (
            x[is_frequent] for x in (user_count.row, user_count.col, user_count.value)
        )
        frequent = CSRMatrix.from_distinct_entries(row, col, value, shape)
        weight = weight * (source != target)
        cooccurrence = CSRMatrix.from_coo_arrays(source, target, weight, shape).to_scipy()
        for steps in range(2, _MAX_COOCCURRENCE_STEPS + 1):
            source, target, weight = self._find_transitions(steps)
            weight = weight * (source != target) / steps
            cooccurrence += CSRMatrix.from_coo_arrays(source, target, weight, shape).to_scipy()
        graphs = {
            "next_poi": next_poi,
            "frequent_next_poi": frequent,
            "cooccurrence": CSRMatrix.from_scipy(cooccurrence + cooccurrence.T / 2),
        }
        return {
            name: graph.normalize_rows(smoothing=1).keep_top_k(_MAX_TARGETS_PER_POI)
            for name, graph in graphs.items()
        }

    @override
    def evidence(self, context: Context) -> dict[str, Evidence]:
        next_poi, cooccurrence = self.graphs["next_poi"], self.graphs["cooccurrence"]
        current = CSRMatrix.from_indices(context.now["poi"], context.num_pois)
        previous = CSRMatrix.from_indices(context.now["poi_before"], context.num_pois)
        interests = context.interests.keep_top_k(_NUM_SOURCE_POIS)
        reason = "people go there after {last}"
        return {
            "cooccurrence": Evidence(interests, cooccurrence, 0.5),
            "latest_cooccurrence": Evidence(context.latest, cooccurrence, 0.25),
            "current_cooccurrence": Evidence(current, cooccurrence, 0.75),
            "next_poi": Evidence(current, next_poi, 0.75),
            "next_from_previous_poi": Evidence(previous, next_poi, 0.1),
            "frequent_next_poi": Evidence(current, self.graphs["frequent_next_poi"], 0.5, reason),
        }

    @override
    def describe(self, context: Context, poi: Tensor) -> Features:
        return {"is_current_poi": poi.numpy() == context.now["poi"][:, None]}

    @override
    def describe_query(self, context: Context) -> Features:
        inputs = context.checkins, context.checkin_ptr, context.now
        return PackedFeatures([_compute_query_features(*inputs)])

    @override
    def describe_checkins(self, context: Context) -> Features:
        return PackedFeatures([_compute_checkin_features(context.checkins, context.now)])

    def _find_transitions(self, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the source POI, target POI and weight of check-ins that are `steps` apart.

        A user's repeats of one transition count once, with their maximum weight.
        """
        history, poi = self.history, self.history.timeline["poi"]
        user, pair = (x.numpy()[history.timeline_order] for x in (history.user, history.pair_index))
        start = np.flatnonzero(user[:-steps] == user[steps:])
        keys = pair[start] * history.num_pois + poi[start + steps]
        order = argsort_stable(keys)
        start, first = start[order], np.flatnonzero(find_run_starts(keys[order]))
        weight = _compute_transition_weights(history.timeline, start, steps)
        max_weight = np.maximum.reduceat(weight, first) if len(first) else weight
        return poi[start[first]], poi[start[first] + steps], max_weight


@compile_kernel
def _compute_transition_weights(timeline: np.ndarray, start: np.ndarray, steps: int) -> np.ndarray:
    """Weight the transitions from `start` to `start + steps` by their time gap and recency."""
    weight = np.empty(len(start), np.float32)
    for i in range(len(start)):
        source, target = timeline[start[i]], timeline[start[i] + steps]
        source_hour = compute_hour_of_week(source.slot, source.time)
        target_hour = compute_hour_of_week(target.slot, target.time)
        gap = compute_elapsed_hours(source.time, source_hour, target.time, target_hour)
        if np.isnan(source.time) and source.age - target.age >= _MAX_AGE_WITHIN_WEEK:
            gap = np.inf
        gap_weight = _MIN_GAP_WEIGHT + np.exp2(np.float32(-gap / _GAP_HALF_LIFE_HOURS))
        recency = _MIN_RECENCY_WEIGHT + np.exp2(np.float32(-target.age / _RECENCY_HALF_LIFE))
        weight[i] = gap_weight * recency
    return weight


@compile_kernel
def _compute_log_gap(hours: float) -> np.float32:
    return log32(0.05 + min(hours, _MAX_GAP_HOURS))


@compile_kernel
def _compute_query_features(
    checkins: np.ndarray, checkin_ptr: np.ndarray, states: np.ndarray
) -> np.ndarray:
    features = np.zeros(len(states), _QUERY_FEATURES)
    for query in range(len(states)):
        now, out = states[query], features[query]
        if now.is_next:
            out.is_next, out.last_gap_hours = 1, _compute_log_gap(checkins[checkin_ptr[query]].gap)
        if now.gap >= 0:
            out.has_gap, out.gap_hours = 1, _compute_log_gap(now.gap)
            out.gap_decay = np.exp2(-now.gap)
    return features


@compile_kernel
def _compute_checkin_features(checkins: np.ndarray, states: np.ndarray) -> np.ndarray:
    features = np.zeros(len(checkins), _CHECKIN_FEATURES)
    for i in range(len(checkins)):
        checkin, out, now = checkins[i], features[i], states[checkins[i].query]
        out.is_repeat = checkin.poi == checkin.poi_before
        out.gap_hours = _compute_log_gap(checkin.gap)
        if now.is_next:
            out.is_current_poi = checkin.poi == now.poi
            out.follows_current_poi = checkin.poi_before == now.poi
            out.is_two_after_previous_poi = checkin.poi_two_before == now.poi_before
            out.is_two_after_current_poi = checkin.poi_two_before == now.poi
        if now.gap >= 0:
            out.gap_difference = abs(out.gap_hours - _compute_log_gap(now.gap))
    return features
