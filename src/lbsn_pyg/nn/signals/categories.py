"""Features and evidence from POI categories, and from other partitions of the POIs."""

from typing import override

import numpy as np
from torch import Tensor

from lbsn_pyg.history.context import Context, get_poi_attribute
from lbsn_pyg.history.history import History
from lbsn_pyg.nn.signals.base import (
    Evidence,
    Features,
    PackedFeatures,
    Signal,
    log32,
    make_feature_dtype,
    pack_columns,
)
from lbsn_pyg.ops.compiled import compile_kernel
from lbsn_pyg.ops.csr import CSRMatrix, get_scratch_buffer
from lbsn_pyg.schema import POI

_NUM_TOP_GROUPS, _NUM_TOP_POIS_PER_GROUP = 16, 48
_PRIOR_TRANSITION_COUNT = 20
"""Pseudo-counts that smooth a category's successors toward the overall distribution."""

_TRANSITION_FEATURES = make_feature_dtype("transition_lift", "is_current_category")
_QUERY_FEATURES = make_feature_dtype("current_mean_log_visits", "current_repeat_rate")
_CHECKIN_FEATURES = make_feature_dtype("follows_current_category")


class PoiPartition:
    """A partition of the POIs into groups, such as categories or grid cells.

    Args:
        prefix: The prefix of the feature names.
        history: The stored check-ins.
        group: Each POI's group, or -1 if it is unknown.

    Attributes:
        size: The number of groups. The last one holds the POIs whose group is unknown.
        group: Each POI's group, from 0 to `size - 1`.
    """

    def __init__(self, prefix: str, history: History, group: np.ndarray) -> None:
        self._feature_dtype = make_feature_dtype(f"{prefix}_share", f"{prefix}_global_share")
        self.size = int(group.max()) + 2
        self.group = np.where(group < 0, self.size - 1, group)
        self._membership = CSRMatrix.from_indices(group, self.size)
        visitors = history.poi_degree * history.is_known
        members = CSRMatrix.from_indices(self.group, self.size).with_values(visitors).t()
        totals = members.sum_rows().numpy()
        self._global_share = (totals + 1) / (totals.sum() + 1)
        self._top_pois = members.keep_top_k(_NUM_TOP_POIS_PER_GROUP).scale(rows=1 / (totals + 1e-9))

    def propose_top_pois(self, context: Context, weight: float, reason: str) -> Evidence:
        """Return the most visited POIs of each user's top groups, as evidence."""
        groups = context.interests.multiply_top_k(self._membership, _NUM_TOP_GROUPS)
        return Evidence(groups, self._top_pois, weight, reason)

    def compute_shares(self, context: Context, poi: np.ndarray) -> np.ndarray:
        """Return records of the log share of each `poi`'s group, for the user and for all users."""
        sums = get_scratch_buffer(self.size, np.float32)
        shares = _compute_shares(
            context.interests.arrays, poi, self.group, self._global_share, sums
        )
        return shares.view(self._feature_dtype)[..., 0]


class Categories(Signal):
    """The user's share of a POI's category, its return rate, and transitions between categories.

    Example:
        User 0 has only visited the cafe, so cafes have a higher share than gyms.

        >>> from lbsn_pyg.nn.signals import Queries
        >>> rows = pd.DataFrame({"user": [0, 1], "poi": [0, 1], "category": ["Cafe", "Gym"]})
        >>> history = History(lbsn_pyg.LBSN(rows).to_hetero_data())
        >>> context = Context(history, Queries.of(torch.tensor([0])))
        >>> features = Categories(history).describe(context, torch.tensor([[0, 1]]))
        >>> features["category_share"].argmax(1).tolist()
        [0]
    """

    name = "categories"

    @override
    @staticmethod
    def applies(history: History) -> bool:
        return "category" in history.data[POI]

    @override
    def prepare(self) -> None:
        history = self.history
        self._partition = partition = PoiPartition("category", history, history.categories[:-1])
        category, count = partition.group[history.visits.col.numpy()], history.visits.value.numpy()
        pair_count = np.bincount(category, minlength=partition.size) + 4
        columns = {"return_rate": count > 1, "mean_log_visits": np.log(count.clip(1, 100))}
        self._category_features = pack_columns(
            {
                name: (np.bincount(category, values, partition.size) + 1) / pair_count
                for name, values in columns.items()
            }
        )
        if history.is_ordered:
            self._prepare_transitions()

    @override
    def evidence(self, context: Context) -> dict[str, Evidence]:
        return {"top_pois": self._partition.propose_top_pois(context, 0.1, "your kind of place")}

    @override
    def describe(self, context: Context, poi: Tensor) -> Features:
        partition, pois = self._partition, poi.numpy()
        category = partition.group.take(pois)
        records = [partition.compute_shares(context, pois), self._category_features.take(category)]
        if self.history.is_ordered:
            inputs = context.now, self.history.categories, context.new_categories, category
            tables = self._lift, self._prior_lift, get_scratch_buffer(partition.size, np.float32)
            records.append(_compute_transition_features(*inputs, *tables))
        return PackedFeatures(records)

    @override
    def describe_query(self, context: Context) -> Features:
        if not self.history.is_ordered:
            return {}
        inputs = context.now, self.history.categories, context.new_categories
        return PackedFeatures([_gather_query_features(*inputs, self._query_features)])

    @override
    def describe_checkins(self, context: Context) -> Features:
        inputs = context.checkins, context.now, self.history.categories, context.new_categories
        return PackedFeatures([_compute_checkin_features(*inputs)])

    def _prepare_transitions(self) -> None:
        """Compute the lift P(next category | current category) / P(next category)."""
        history, group, size = self.history, self._partition.group, self._partition.size
        has_successor = np.ones(len(history.timeline), bool)
        has_successor[history.timeline_ptr[1:] - 1] = False
        start = np.flatnonzero(has_successor)
        damped_count = history.damped_count.numpy()[history.timeline_order]
        weight = np.minimum(damped_count[start], damped_count[start + 1]).clip(max=1)
        source, target = history.timeline["poi"][start], history.timeline["poi"][start + 1]
        counts = CSRMatrix.from_coo_arrays(group[source], group[target], weight, (size, size))
        outgoing = counts.sum_rows().numpy() + _PRIOR_TRANSITION_COUNT
        incoming = counts.sum_columns().numpy() + 1
        self._lift = counts.scale(rows=1 / outgoing, cols=incoming.sum() / incoming).arrays
        self._prior_lift = _PRIOR_TRANSITION_COUNT / outgoing
        repeat_count = np.bincount(group[source], weight * (source == target), size)
        self._query_features = pack_columns(
            {
                "current_mean_log_visits": self._category_features["mean_log_visits"],
                "current_repeat_rate": np.log((repeat_count + 1) / outgoing),
            }
        )


@compile_kernel
def _compute_shares(
    interests: tuple,
    pois: np.ndarray,
    group: np.ndarray,
    global_share: np.ndarray,
    sums: np.ndarray,
) -> np.ndarray:
    """Implement `PoiPartition.compute_shares`. The user's share is smoothed by the global one."""
    ptr, visited, weight = interests
    out = np.empty((*pois.shape, 2), np.float32)
    for query in range(len(pois)):
        total = 1.0
        for entry in range(ptr[query], ptr[query + 1]):
            total += weight[entry]
            if visited[entry] < len(group):
                sums[group[visited[entry]]] += weight[entry]
        sums[-1] = 0  # The unknown group.
        for i in range(pois.shape[1]):
            poi_group = group[pois[query, i]]
            out[query, i, 0] = log32((sums[poi_group] + global_share[poi_group]) / total)
            out[query, i, 1] = np.log(global_share[poi_group])
        for entry in range(ptr[query], ptr[query + 1]):
            if visited[entry] < len(group):
                sums[group[visited[entry]]] = 0
    return out


@compile_kernel
def _compute_transition_features(
    states: np.ndarray,
    categories: np.ndarray,
    new_categories: np.ndarray,
    candidate_categories: np.ndarray,
    lift: tuple,
    prior_lift: np.ndarray,
    dense_lift: np.ndarray,
) -> np.ndarray:
    ptr, col, value = lift
    features = np.zeros(candidate_categories.shape, _TRANSITION_FEATURES)
    for query in range(len(states)):
        current = get_poi_attribute(states[query].poi, categories, new_categories)
        if 0 <= current < len(prior_lift):
            for entry in range(ptr[current], ptr[current + 1]):
                dense_lift[col[entry]] = value[entry]
            for i, category in enumerate(candidate_categories[query]):
                out = features[query, i]
                out.transition_lift = np.log(dense_lift[category] + prior_lift[current])
                out.is_current_category = category == current
            for entry in range(ptr[current], ptr[current + 1]):
                dense_lift[col[entry]] = 0
    return features


@compile_kernel
def _gather_query_features(
    states: np.ndarray, categories: np.ndarray, new_categories: np.ndarray, table: np.ndarray
) -> np.ndarray:
    """Return the row of `table` for each query's current category, or zeros if it has none."""
    features = np.zeros(len(states), _QUERY_FEATURES)
    for query in range(len(states)):
        current = get_poi_attribute(states[query].poi, categories, new_categories)
        if 0 <= current < len(table):
            features[query] = table[current]
    return features


@compile_kernel
def _compute_checkin_features(
    checkins: np.ndarray, states: np.ndarray, categories: np.ndarray, new_categories: np.ndarray
) -> np.ndarray:
    features = np.empty(len(checkins), _CHECKIN_FEATURES)
    for i in range(len(checkins)):
        current = get_poi_attribute(states[checkins[i].query].poi, categories, new_categories)
        previous = get_poi_attribute(checkins[i].poi_before, categories, new_categories)
        features[i].follows_current_category = current >= 0 and previous == current
    return features
