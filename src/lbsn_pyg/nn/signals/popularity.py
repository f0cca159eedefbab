"""Features of a POI's visits by all users."""

from typing import override

import numpy as np
from torch import Tensor

from lbsn_pyg.history.context import Context
from lbsn_pyg.nn.signals.base import Features, PackedFeatures, Signal, pack_columns
from lbsn_pyg.ops.compiled import compile_kernel

_HALF_LIVES = {"short": 0.01, "medium": 0.05, "long": 0.2}  # In units of `History.age`.
_IMPUTED_VISIT_AGE = 0.02
"""A POI without check-ins gets the features of a POI with one visit of this age."""


class Popularity(Signal):
    """A POI's numbers of visits and visitors, its return rate, and its trend.

    Example:
        >>> from lbsn_pyg.nn.signals import History, Queries
        >>> history = History(data)
        >>> context = Context(history, Queries.of(torch.tensor([0])))
        >>> features = Popularity(history).describe(context, torch.tensor([[3]]))
        >>> bool(np.expm1(features["visitor_count"].item()).round() == history.num_visitors[3])
        True
    """

    name = "popularity"

    @override
    def prepare(self) -> None:
        history, visitors = self.history, self.history.poi_degree
        is_unvisited = history.num_visitors.numpy() == 0
        visits = history.sum_by_poi(history.damped_count).numpy()
        returning_visitors = history.sum_over_visitors(history.visits.value.numpy() > 1)
        degree = history.user_degree
        log_degree = np.log(degree.clip(min=1), dtype=np.float32).repeat(degree)
        degree_sum = history.sum_over_visitors(log_degree) + is_unvisited * log_degree.mean()
        columns = {
            "visit_count": np.log(1 + visits + is_unvisited),
            "visitor_count": np.log(1 + visitors),
            "inverse_visitor_count": 1 / (1 + visitors),
            "return_rate": (returning_visitors + 0.2) / (visitors + 1),
            "mean_visitor_degree": degree_sum / visitors,
        }
        if history.is_ordered:
            columns |= self._compute_trends(is_unvisited)
        self._poi_features, self._log_visitors = pack_columns(columns), columns["visitor_count"]

    @override
    def describe(self, context: Context, poi: Tensor) -> Features:
        return PackedFeatures([self._poi_features.take(poi.numpy())])

    @override
    def describe_query(self, context: Context) -> Features:
        mean = _compute_weighted_means(context.interests.arrays, self._log_visitors)
        return {"mean_poi_popularity": mean}

    def _compute_trends(self, is_unvisited: np.ndarray) -> dict[str, np.ndarray]:
        """Return the features that need a chronological order."""
        history, poi = self.history, self.history.visits.col.numpy()
        first_age, last_age = history.pair_ages
        oldest_age = np.float32(_IMPUTED_VISIT_AGE) * is_unvisited
        np.maximum.at(oldest_age, poi, first_age)
        # One bit for each of 64 periods in which a user made a first or last visit to the POI.
        # Their count separates steady demand from a single burst.
        period_bits = np.zeros(history.num_pois, np.uint64)
        for age in (first_age, last_age):
            np.bitwise_or.at(period_bits, poi, np.uint64(1) << (age * 63).astype(np.uint64))
        period_count = np.bitwise_count(period_bits).astype(np.float32)
        columns = {
            "first_visit_age": np.log(1e-3 + oldest_age),
            "active_period_count": np.log(1 + period_count.clip(min=1)),
        }
        for horizon, half_life in _HALF_LIVES.items():
            imputed = is_unvisited * np.float32(0.5 ** (_IMPUTED_VISIT_AGE / half_life))
            for name, age in (("recent_visitors", last_age), ("new_visitors", first_age)):
                decayed_count = history.sum_over_visitors(np.exp2(age / -half_life))
                columns[f"{name}_{horizon}"] = np.log(1 + 20 * (decayed_count + imputed))
        return columns


@compile_kernel
def _compute_weighted_means(weights: tuple, poi_values: np.ndarray) -> np.ndarray:
    """Average `poi_values` with each row of sparse `weights`. A POI beyond them has the value 0."""
    ptr, poi, weight = weights
    means = np.empty(len(ptr) - 1, np.float32)
    for row in range(len(means)):
        weighted_sum, total = 0.0, 1e-9
        for entry in range(ptr[row], ptr[row + 1]):
            total += weight[entry]
            if poi[entry] < len(poi_values):
                weighted_sum += weight[entry] * poi_values[poi[entry]]
        means[row] = weighted_sum / total
    return means
