"""Features of the user's own visits."""

from typing import Any, override

import numpy as np
from torch import Tensor

from lbsn_pyg.history.context import Context
from lbsn_pyg.nn.signals.base import Features, PackedFeatures, Signal, log32, make_feature_dtype
from lbsn_pyg.ops.compiled import compile_kernel

_EXPLORATION_HALF_LIFE_STEPS = 15
_MAX_ELAPSED_HOURS = 24 * 730
_LOG_AGE_OFFSET = 1e-3

_PAIR_FEATURES = make_feature_dtype(
    "visit_count", "visit_share", "first_visit_age", "last_visit_age", "recency_rank"
)
_QUERY_FEATURES = make_feature_dtype(
    "visit_count",
    "poi_count",
    "exploration_rate",
    "recent_exploration_rate",
    "first_checkin_age",
    "last_checkin_age",
    "elapsed_hours",
    "current_poi_visit_count",
)
_CHECKIN_FEATURES = make_feature_dtype(
    "recency_rank", "is_last", "is_second_last", "age", "elapsed_hours"
)


class Habits(Signal):
    """The frequency and recency of the user's visits to a POI, and the user's exploration rate.

    Example:
        User 0's latest POI has a recency rank of 0, and a positive log visit count.

        >>> from lbsn_pyg.nn.signals import History, Queries
        >>> context = Context(History(data), Queries.of(torch.tensor([0])))
        >>> latest_poi = data.checkin_poi[data.checkin_user == 0][-1:]
        >>> features = Habits(context.history).describe(context, latest_poi[None])
        >>> features["recency_rank"].item(), features["visit_count"].item() > 0
        (0.0, True)
    """

    name = "habits"

    @override
    def prepare(self) -> None:
        time = self.history.time
        # The 99.9th percentile, since the latest timestamps may be wrong.
        self._end_time = np.nan if time is None else float(time[-1 - len(time) // 1000])

    @override
    def describe(self, context: Context, poi: Tensor) -> Features:
        index, is_ordered = context.find_visited(poi.numpy()), self.history.is_ordered
        return PackedFeatures([_compute_pair_features(context.places, index, is_ordered)])

    @override
    def describe_query(self, context: Context) -> Features:
        inputs = context.checkins, context.checkin_ptr, context.places, context.now
        features = _compute_query_features(*inputs, self._end_time, self.history.is_ordered)
        return PackedFeatures([features])

    @override
    def describe_checkins(self, context: Context) -> Features:
        inputs = context.checkins, context.checkin_ptr, context.now
        return PackedFeatures([_compute_checkin_features(*inputs, self._end_time)])


@compile_kernel
def _compute_log_elapsed_hours(time: float, last: Any, now: Any, end_time: float) -> np.float32:
    """Return the log hours from `time` to the query's time, or else to the latest known time."""
    if np.isnan(time):
        return np.float32(0)
    current_time = now.time if now.is_next else end_time
    current_time = current_time if current_time > last.time else last.time
    if current_time > time:
        return log32(1 + min((current_time - time) / 3600, _MAX_ELAPSED_HOURS))
    return np.float32(0)


@compile_kernel
def _compute_pair_features(
    visited: np.ndarray, visited_index: np.ndarray, is_ordered: bool
) -> np.ndarray:
    features = np.zeros(visited_index.shape, _PAIR_FEATURES)
    for query in range(len(visited_index)):
        visit_count = 1e-30
        for totals in visited[query]:
            visit_count += totals.count
        for i in range(visited_index.shape[1]):
            if visited_index[query, i] >= 0:
                totals, out = visited[query, visited_index[query, i]], features[query, i]
                out.visit_count = log32(1 + 20 * totals.count)
                out.visit_share = np.sqrt(totals.count / visit_count)
                if is_ordered:
                    out.first_visit_age = log32(_LOG_AGE_OFFSET + totals.first_age)
                    out.last_visit_age = log32(_LOG_AGE_OFFSET + totals.last_age)
                    out.recency_rank = log32(1.0 + totals.steps_back)
    return features


@compile_kernel
def _compute_query_features(
    checkins: np.ndarray,
    checkin_ptr: np.ndarray,
    visited: np.ndarray,
    states: np.ndarray,
    end_time: float,
    is_ordered: bool,
) -> np.ndarray:
    features = np.zeros(len(states), _QUERY_FEATURES)
    for query in range(len(states)):
        now, out, visit_count, poi_count = states[query], features[query], 0.0, 0.0
        for totals in visited[query]:
            visit_count += totals.count
            poi_count += totals.count > 0
            out.first_checkin_age = max(out.first_checkin_age, totals.first_age)
        out.visit_count, out.poi_count = log32(1 + visit_count), log32(1 + poi_count)
        out.exploration_rate = (poi_count + 1) / (visit_count + 2)
        start, end = checkin_ptr[query], checkin_ptr[query + 1]
        if is_ordered and start < end:
            # The decayed share of check-ins at POIs with a single visit, smoothed toward 0.5.
            single_visit_weight, total_weight, weight = 0.5, 1.0, 1.0
            for checkin in checkins[start:end]:
                single_visit_weight += weight * (visited[query, checkin.visited_index].count <= 1)
                total_weight += weight
                weight *= 0.5 ** (1 / _EXPLORATION_HALF_LIFE_STEPS)
            out.recent_exploration_rate = single_visit_weight / total_weight
            last = checkins[start]
            out.last_checkin_age = log32(_LOG_AGE_OFFSET + last.age)
            out.elapsed_hours = _compute_log_elapsed_hours(last.time, last, now, end_time)
            out.current_poi_visit_count = log32(1.0 + visited[query, 0].count) * now.is_next
    return features


@compile_kernel
def _compute_checkin_features(
    checkins: np.ndarray, checkin_ptr: np.ndarray, states: np.ndarray, end_time: float
) -> np.ndarray:
    features = np.empty(len(checkins), _CHECKIN_FEATURES)
    for i in range(len(checkins)):
        checkin, out = checkins[i], features[i]
        last, now = checkins[checkin_ptr[checkin.query]], states[checkin.query]
        out.recency_rank = log32(1.0 + checkin.steps_back)
        out.is_last, out.is_second_last = checkin.steps_back == 0, checkin.steps_back == 1
        out.age = log32(_LOG_AGE_OFFSET + checkin.age)
        out.elapsed_hours = _compute_log_elapsed_hours(checkin.time, last, now, end_time)
    return features
