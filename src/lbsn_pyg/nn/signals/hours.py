"""Features of the hour of the week."""

from functools import cache
from typing import override

import numpy as np
from torch import Tensor

from lbsn_pyg.history.clock import DAY_START_HOUR, compute_hour_offset, is_weekend
from lbsn_pyg.history.context import Context
from lbsn_pyg.history.history import History
from lbsn_pyg.nn.signals.base import (
    Evidence,
    Features,
    PackedFeatures,
    Signal,
    log32,
    make_feature_dtype,
)
from lbsn_pyg.ops.compiled import compile_kernel
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.schema import NUM_SLOTS

_SLOTS = np.arange(NUM_SLOTS)
_NUM_HOUR_BINS = 48  # The 24 hours of a working day, then those of a weekend day.
_SLOT_TO_BIN = _SLOTS % 24 + 24 * is_weekend(_SLOTS)
_SLOT_TO_DAY = (_SLOTS - DAY_START_HOUR) % NUM_SLOTS // 24
_NUM_POPULAR_POIS, _MAX_POPULARITY_ROWS = 96, 500_000

_DECAY_PER_HOUR, _OTHER_DAY_TYPE_WEIGHT = 1.2, 0.15
_SAME_DAY_SHARE, _SAME_DAY_BANDWIDTH_HOURS = 0.4, 2.0
_POI_PRIOR_VISITS, _CATEGORY_PRIOR_VISITS, _WEEKDAY_PRIOR_VISITS = 5, 10, 15
"""Pseudo-counts. A POI is smoothed toward its category, and a category toward all check-ins."""

_SAME_WEEKDAY_HOURS = 8

_PAIR_FEATURES = make_feature_dtype("poi_hour_lift", "poi_weekday_lift", "category_slot_lift")
_QUERY_FEATURES = make_feature_dtype(
    "has_slot", "slot_activity", "hour_sin", "hour_cos", "is_weekend"
)
_CHECKIN_FEATURES = make_feature_dtype(
    "hour_offset",
    "hour_distance",
    "log_hour_distance",
    "is_same_weekday",
    "is_same_day_type",
    "departure_hour_distance",
)


class Hours(Signal):
    """How well a POI, its category and each of the user's check-ins match the query's hour.

    A lift is the probability of a visit at that hour, divided by the overall probability.

    Example:
        Slot 138 is Saturday at 18:00.

        >>> from lbsn_pyg.nn.signals import Queries
        >>> queries = Queries.of(torch.tensor([0, 0]), slot=torch.tensor([18, 138]))
        >>> context = Context(History(data), queries)
        >>> Hours(context.history).describe_query(context)["is_weekend"].tolist()
        [0.0, 1.0]
    """

    name = "hours"

    @override
    @staticmethod
    def applies(history: History) -> bool:
        return history.slot is not None

    @override
    def prepare(self) -> None:
        history = self.history
        assert history.slot is not None
        slot, poi, weight = history.slot.numpy(), history.poi.numpy(), history.damped_count.numpy()
        self._category = history.categories[:-1] + 1  # 0 is the unknown category.
        cells = self._category[poi] * NUM_SLOTS + slot
        counts = np.bincount(cells, weight, (self._category.max() + 1) * NUM_SLOTS)
        counts = counts.reshape(-1, NUM_SLOTS) @ _compute_weekly_smoothing()
        overall = _normalize_rows(counts.sum(0) + 1 / NUM_SLOTS)
        by_category = _normalize_rows(counts + _CATEGORY_PRIOR_VISITS * overall)
        self._log_activity = np.log(overall * NUM_SLOTS).astype(np.float32)
        self._category_lift = (by_category / overall).astype(np.float32)

        # Each POI's visits are counted in the 48 hour bins, followed by 7 weekday bins.
        hour_bins, day_bins = np.eye(_NUM_HOUR_BINS)[_SLOT_TO_BIN], np.eye(7)[_SLOT_TO_DAY]
        bins = np.stack([_SLOT_TO_BIN, _NUM_HOUR_BINS + _SLOT_TO_DAY], 1)
        slot_to_bins = CSRMatrix.from_padded(bins, np.ones(bins.shape), _NUM_HOUR_BINS + 7)
        by_slot = CSRMatrix.from_coo_arrays(poi, slot, weight, (history.num_pois, NUM_SLOTS))
        self._bin_counts = CSRMatrix.from_scipy(by_slot.to_scipy() @ slot_to_bins.to_scipy()).arrays
        # The lift that one visit in each bin contributes to each slot.
        smoothing = _normalize_rows(hour_bins.T @ _compute_daily_smoothing() @ hour_bins)
        hour_lift = (smoothing / (overall @ hour_bins)).T[_SLOT_TO_BIN]
        self._bin_lift = np.hstack([hour_lift, day_bins / (overall @ day_bins)]).astype(np.float32)

        latest = slice(-_MAX_POPULARITY_ROWS, None)
        entries = _SLOT_TO_BIN[slot[latest]], poi[latest], history.popularity_weight.numpy()[latest]
        popularity = CSRMatrix.from_coo_arrays(*entries, (_NUM_HOUR_BINS, history.num_pois))
        self._popular_pois = popularity.keep_top_k(_NUM_POPULAR_POIS)

    @override
    def evidence(self, context: Context) -> dict[str, Evidence]:
        index, weight = _find_adjacent_bins(context.now)
        bins = CSRMatrix.from_padded(index, weight, _NUM_HOUR_BINS)
        return {"popular_at_hour": Evidence(bins, self._popular_pois, 0.25)}

    @override
    def describe(self, context: Context, poi: Tensor) -> Features:
        tables = self._category, self._category_lift, self._bin_lift, self._bin_counts
        return PackedFeatures([_compute_pair_features(context.now, poi.numpy(), *tables)])

    @override
    def describe_query(self, context: Context) -> Features:
        return PackedFeatures([_compute_query_features(context.now, self._log_activity)])

    @override
    def describe_checkins(self, context: Context) -> Features:
        inputs = context.checkins, context.checkin_ptr, context.now
        return PackedFeatures([_compute_checkin_features(*inputs)])


@compile_kernel
def _find_adjacent_bins(states: np.ndarray) -> tuple:
    """Return the bins of each query's hour and the two adjacent hours, with their weights."""
    bins, weight = np.zeros((len(states), 3), np.int64), np.zeros((len(states), 3), np.float32)
    for query in range(len(states)):
        if states[query].hour >= 0:
            for i, shift in enumerate((0, 1, -1)):
                bins[query, i] = _SLOT_TO_BIN[(int(states[query].hour) + shift) % NUM_SLOTS]
                weight[query, i] = 1 / (1 + abs(shift))
    return bins, weight


@compile_kernel
def _compute_pair_features(
    states: np.ndarray,
    pois: np.ndarray,
    category: np.ndarray,
    category_lift: np.ndarray,
    bin_lift: np.ndarray,
    bin_counts: tuple,
) -> np.ndarray:
    ptr, bins, count = bin_counts
    features = np.zeros(pois.shape, _PAIR_FEATURES)
    for query in range(len(pois)):
        if states[query].hour < 0:
            continue
        slot = int(states[query].hour) % NUM_SLOTS
        for i in range(pois.shape[1]):
            poi, out = pois[query, i], features[query, i]
            prior_lift = category_lift[category[poi], slot]
            visits, hour_sum, day_sum = np.float32(0), np.float32(0), np.float32(0)
            for entry in range(ptr[poi], ptr[poi + 1]):
                is_day_bin = bins[entry] >= _NUM_HOUR_BINS
                lift = count[entry] * bin_lift[slot, bins[entry]]
                visits += count[entry] * is_day_bin
                day_sum += lift * is_day_bin
                hour_sum += lift * (not is_day_bin)
            hour_lift = (hour_sum + _POI_PRIOR_VISITS * prior_lift) / (visits + _POI_PRIOR_VISITS)
            day_lift = (day_sum + _WEEKDAY_PRIOR_VISITS) / (visits + _WEEKDAY_PRIOR_VISITS)
            out.poi_hour_lift, out.poi_weekday_lift = log32(hour_lift), log32(day_lift)
            out.category_slot_lift = np.log(prior_lift)
    return features


@compile_kernel
def _compute_query_features(states: np.ndarray, log_activity: np.ndarray) -> np.ndarray:
    features = np.zeros(len(states), _QUERY_FEATURES)
    for query in range(len(states)):
        now, out = states[query], features[query]
        if now.hour >= 0:
            angle = now.hour * 2 * np.pi / 24
            out.has_slot, out.slot_activity = now.has_slot, log_activity[int(now.hour) % NUM_SLOTS]
            out.hour_sin, out.hour_cos = np.sin(angle), np.cos(angle)
            out.is_weekend = is_weekend(now.hour)
    return features


@compile_kernel
def _compute_checkin_features(
    checkins: np.ndarray, checkin_ptr: np.ndarray, states: np.ndarray
) -> np.ndarray:
    features = np.zeros(len(checkins), _CHECKIN_FEATURES)
    for i in range(len(checkins)):
        checkin, out, now = checkins[i], features[i], states[checkins[i].query]
        if now.hour >= 0:
            out.hour_offset = compute_hour_offset(checkin.hour, now.hour, 24)
            out.hour_distance = abs(out.hour_offset)
            out.log_hour_distance = log32(0.1 + out.hour_distance)
            weekly_offset = compute_hour_offset(checkin.hour, now.hour, NUM_SLOTS)
            out.is_same_weekday = abs(weekly_offset) < _SAME_WEEKDAY_HOURS
            out.is_same_day_type = is_weekend(checkin.hour) == is_weekend(now.hour)
        if now.is_next:
            last_hour = checkins[checkin_ptr[checkin.query]].hour
            offset = compute_hour_offset(checkin.hour_before, last_hour, 24)
            out.departure_hour_distance = log32(0.3 + abs(offset))
    return features


@cache
def _compute_daily_smoothing() -> np.ndarray:
    """Return a row-stochastic matrix that spreads each slot over nearby hours of all days."""
    distance = abs(compute_hour_offset(_SLOTS[:, None], _SLOTS, 24)).astype(float)
    is_same_day_type = is_weekend(_SLOTS[:, None]) == is_weekend(_SLOTS)
    weight = np.exp(-_DECAY_PER_HOUR * distance) * (_OTHER_DAY_TYPE_WEIGHT + is_same_day_type)
    return _normalize_rows(weight)


@cache
def _compute_weekly_smoothing() -> np.ndarray:
    """Return `_compute_daily_smoothing`, mixed with a Gaussian around the slot itself."""
    offset = compute_hour_offset(_SLOTS[:, None], _SLOTS, NUM_SLOTS).astype(float)
    same_day = _normalize_rows(np.exp(-((offset / _SAME_DAY_BANDWIDTH_HOURS) ** 2) / 2))
    return (1 - _SAME_DAY_SHARE) * _compute_daily_smoothing() + _SAME_DAY_SHARE * same_day


def _normalize_rows(values: np.ndarray) -> np.ndarray:
    return values / values.sum(-1, keepdims=True)
