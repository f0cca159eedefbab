"""The stored check-ins of a HINPR graph, and the statistics that models derive from them."""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg.data.hetero import get_friend_edges
from lbsn_pyg.errors import InputError
from lbsn_pyg.history.clock import compute_hour_offset
from lbsn_pyg.history.records import convert_columns, pack_checkins
from lbsn_pyg.history.weights import compute_pair_interests
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.ops.distance import to_cartesian
from lbsn_pyg.ops.segments import (
    argsort_stable,
    as_numpy,
    compute_pointers,
    find_nonzero,
    find_unique_with_inverse,
)
from lbsn_pyg.schema import NO_SLOT, NUM_SLOTS, POI, USER

_MIN_USER_WEIGHT_CAP, _USER_WEIGHT_CAP_MEDIANS = 1000, 10
"""A user's total weight is capped at the larger of 1,000 rows and 10 times the median user's."""

_MAX_PAIR_WEIGHT = 4.0
"""The cap on one user's contribution to a POI's popularity. A single visit contributes 1."""

_POPULARITY_HALF_LIFE = 0.3  # In units of `History.age`.
_MIN_POPULARITY_HALF_LIFE_ROWS = 10_000  # A shorter half-life would measure noise.
_OTHER_DAY_WEIGHT, _OTHER_HOUR_WEIGHT = 0.3, 0.001
_MAX_INTERESTS_PER_USER = 256


class History:
    """The stored check-ins, with derived tables that are each computed on first use.

    Tensors are on the graph's device. NumPy arrays, which Numba kernels read, are on the CPU.
    Tables over users have an extra empty row, `num_users`, for the unknown user.

    Args:
        data: A HINPR graph. Its check-ins, friendships and POI attributes are read.
        count: Replaces the visit count of each check-in. A count of 0 hides the check-in, and a
            POI with no remaining check-in is hidden too.

    Attributes:
        user, poi, count, slot, time, rating, disliked: The check-ins' columns, oldest first. An
            optional column that the data lacks is None.
        is_ordered: Whether the check-ins have times or slots, and so a chronological order.

    Example:
        >>> history = History(data)
        >>> int(history.num_visits.sum())
        1500
        >>> history.visits[torch.tensor([0, 1])].to_dense().shape == (2, history.num_pois)
        True
    """

    def __init__(self, data: HeteroData, count: Tensor | None = None) -> None:
        self.data = data
        self.num_users: int = data[USER].num_nodes
        self.num_pois: int = data[POI].num_nodes
        self._count_override = count
        count = data.checkin_count if count is None else count
        rows = None if bool((count > 0).all()) else find_nonzero(count > 0)

        def select_rows(column: Any) -> Any:
            return column if column is None or rows is None else column.index_select(0, rows)

        self.user: Tensor = select_rows(data.checkin_user)
        self.poi: Tensor = select_rows(data.checkin_poi)
        self.count: Tensor = select_rows(count)
        self.slot, self.time, self.rating, self.disliked = (
            select_rows(getattr(data, f"checkin_{name}", None))
            for name in ("slot", "time", "rating", "disliked")
        )
        self.is_ordered = self.slot is not None or self.time is not None
        self.device = self.user.device
        _check_range(self.user, "checkin_user", self.num_users)
        _check_range(self.poi, "checkin_poi", self.num_pois)
        _check_range(self.count, "checkin_count", 2**63)
        _check_range(self.slot, "checkin_slot", NUM_SLOTS)

    @cached_property
    def on_cpu(self) -> "History":
        """The same history on the CPU, as signals need it."""
        if self.device.type == "cpu":
            return self
        count = self._count_override
        return History(copy(self.data).cpu(), None if count is None else count.cpu())

    # One value for each check-in.

    @cached_property
    def checkin_weight(self) -> Tensor:
        """1 for each check-in, or less if its user's number of rows exceeds the per-user cap."""
        row_count = self.user.bincount().to(self.count.dtype)
        median = row_count[row_count > 0].median()
        cap = (_USER_WEIGHT_CAP_MEDIANS * median).clamp(min=_MIN_USER_WEIGHT_CAP)
        return (cap / row_count).clamp(max=1).index_select(0, self.user)

    @cached_property
    def age(self) -> Tensor:
        """The fraction of all `checkin_weight` that follows each check-in; 0 for unordered data.

        The weights keep one user with very many rows from aging everyone else's check-ins.
        """
        weight = self.checkin_weight
        if not self.is_ordered:
            return torch.zeros_like(weight)
        return (weight.flip(0).cumsum(0).flip(0) - weight) / weight.sum()

    @cached_property
    def damped_count(self) -> Tensor:
        """`count`, scaled so that a (user, POI) pair sums to the capped root of its visits."""
        total = self.visits.value
        factor = total.sqrt().clamp(max=_MAX_PAIR_WEIGHT) / total
        return self.count * factor.index_select(0, self.pair_index)

    @cached_property
    def popularity_weight(self) -> Tensor:
        """`damped_count`, decayed by age, and 0 for a disliked check-in."""
        half_life = max(_POPULARITY_HALF_LIFE, _MIN_POPULARITY_HALF_LIFE_ROWS / len(self.count))
        weight = self.damped_count * torch.exp2(-self.age / half_life)
        return weight if self.disliked is None else weight * ~self.disliked

    @property
    def pair_index(self) -> Tensor:
        """The index of each check-in's (user, POI) pair among the entries of `visits`."""
        return self._pairs[1]

    # One value for each (user, POI) pair.

    @cached_property
    def visits(self) -> CSRMatrix:
        """The number of visits `[num_users + 1, num_pois]`."""
        keys = self._pairs[0]
        first_keys = torch.arange(self.num_users + 2, device=self.device) * self.num_pois
        ptr, count = torch.searchsorted(keys, first_keys), self.sum_by_pair(self.count)
        return CSRMatrix(ptr, keys % self.num_pois, count, self.num_pois)

    @cached_property
    def pair_ages(self) -> tuple[np.ndarray, np.ndarray]:
        """The `age` of the first and of the last check-in of each entry of `visits`."""
        first, last = torch.zeros_like(self.visits.value), torch.ones_like(self.visits.value)
        first.scatter_reduce_(0, self.pair_index, self.age, "amax")
        last.scatter_reduce_(0, self.pair_index, self.age, "amin")
        return as_numpy(first), as_numpy(last)

    @cached_property
    def interests(self) -> CSRMatrix:
        """Each user's top POIs, weighted by frequency and recency. It needs a CPU history."""
        count, last_age = self.visits.value.numpy(), self.pair_ages[1]
        user_age = self.timeline["age"][self.timeline_ptr[1:] - 1].repeat(self.user_degree)
        disliked = np.zeros_like(count)
        if self.disliked is not None:
            disliked = self.sum_by_pair(self.count * self.disliked).numpy() / count
        interests = compute_pair_interests(count, last_age - user_age, disliked)
        return self.visits.with_values(interests).keep_top_k(_MAX_INTERESTS_PER_USER)

    # One value or row for each user.

    @cached_property
    def user_degree(self) -> np.ndarray:
        """The number of distinct POIs that each user visited."""
        return as_numpy(self.visits.lengths)

    @cached_property
    def friends(self) -> CSRMatrix:
        """The adjacency matrix of the friendship graph."""
        user, friend = get_friend_edges(self.data)
        size = self.num_users + 1
        return CSRMatrix.from_coo(user, friend, self.count.new_ones(len(user)), (size, size))

    @cached_property
    def timeline(self) -> np.ndarray:
        """The check-ins as `STORED_CHECKIN` records, grouped by user and oldest first."""
        columns = self.time, self.poi, self.slot, self.age, self.count, self.disliked
        return pack_checkins(self.timeline_order, convert_columns(columns))

    @cached_property
    def timeline_order(self) -> np.ndarray:
        """The check-in index of each record of `timeline`."""
        return as_numpy(argsort_stable(self.user))

    @cached_property
    def timeline_ptr(self) -> np.ndarray:
        """The index of each user's first record in `timeline`, then the number of records."""
        return as_numpy(compute_pointers(self.user.bincount(minlength=self.num_users + 1)))

    # One value or row for each POI.

    @cached_property
    def num_visits(self) -> Tensor:
        """The number of visits to each POI."""
        return self.sum_by_poi(self.count)

    @cached_property
    def num_rows(self) -> Tensor:
        """The number of check-ins at each POI, regardless of their counts."""
        return self.sum_by_poi(torch.ones_like(self.count))

    @cached_property
    def num_liked_rows(self) -> Tensor:
        """`num_rows` without the disliked check-ins."""
        if self.disliked is None:
            return self.num_rows
        return self.sum_by_poi((~self.disliked).to(self.count.dtype))

    @cached_property
    def num_visitors(self) -> Tensor:
        """The number of distinct visitors of each POI."""
        return self.visits.col.bincount(minlength=self.num_pois).to(self.count.dtype)

    @cached_property
    def poi_degree(self) -> np.ndarray:
        """`num_visitors`, but at least 1, so that a POI without check-ins can be ranked."""
        return as_numpy(self.num_visitors).clip(min=1)

    @cached_property
    def is_known(self) -> np.ndarray:
        """Which POIs may be candidates. One with only hidden check-ins would leak the labels."""
        return as_numpy(self.num_visitors > 0) | (self._count_override is None)

    @cached_property
    def points(self) -> np.ndarray:
        """Each POI's Cartesian point in km, or NaN, and a last row of NaN for `NO_POI`."""
        points = np.full((self.num_pois + 1, 3), np.nan, np.float32)
        if "pos" in self.data[POI]:
            points[:-1] = to_cartesian(as_numpy(self.data[POI].pos))
        return points

    @cached_property
    def categories(self) -> np.ndarray:
        """Each POI's category index, or -1, and a last -1 for `NO_POI`."""
        categories = np.full(self.num_pois + 1, -1)
        if "category" in self.data[POI]:
            categories[:-1] = as_numpy(self.data[POI].category).clip(min=-1)
        return categories

    @cached_property
    def num_categories(self) -> int:
        return int(self.categories.max()) + 1

    def get_friends(self, user: int) -> np.ndarray:
        """Return the indices of the friends of `user`."""
        return as_numpy(self.friends[torch.tensor([user], device=self.device)].col)

    def sum_by_pair(self, value: Tensor) -> Tensor:
        """Sum a `value` for each check-in into one for each entry of `visits`."""
        keys, pair_index = self._pairs
        return value.new_zeros(len(keys)).scatter_add_(0, pair_index, value)

    def sum_by_poi(self, value: Tensor) -> Tensor:
        """Sum a `value` for each check-in into one for each POI."""
        return value.new_zeros(self.num_pois).scatter_add_(0, self.poi, value)

    def sum_over_visitors(self, value: np.ndarray) -> np.ndarray:
        """Sum a `value` for each entry of `visits` into one for each POI."""
        return np.bincount(as_numpy(self.visits.col), value, self.num_pois).astype(np.float32)

    def busy_around(self, slot: Tensor) -> Tensor:
        """Return each POI's popularity in and around each `slot` `[slots, num_pois]`."""
        if self.slot is None:
            return self._poi_popularity.expand(len(slot), -1)
        slots = np.arange(NUM_SLOTS)[:, None], as_numpy(slot)
        similarity = np.exp(-abs(compute_hour_offset(*slots, NUM_SLOTS)))
        similarity += _OTHER_DAY_WEIGHT * np.exp(-abs(compute_hour_offset(*slots, 24)))
        weight = torch.from_numpy(similarity).to(self.device).masked_fill(slot == NO_SLOT, 0)
        overall_weight = torch.where(slot == NO_SLOT, 1, _OTHER_HOUR_WEIGHT)[:, None]
        return (self._poi_slot_popularity @ weight).T + overall_weight * self._poi_popularity

    @cached_property
    def _poi_popularity(self) -> Tensor:
        return self.sum_by_poi(self.popularity_weight)

    @cached_property
    def _poi_slot_popularity(self) -> CSRMatrix:
        """Popularity by POI and slot, without the top visitor, who could dominate a quiet slot."""
        assert self.slot is not None
        count, poi = self.visits.value, self.visits.col
        max_count = count.new_zeros(self.num_pois).scatter_reduce_(0, poi, count, "amax")
        is_counted = (count < max_count[poi]) | (count <= 1)
        weight = self.popularity_weight * is_counted[self.pair_index]
        return CSRMatrix.from_coo(self.poi, self.slot, weight, (self.num_pois, NUM_SLOTS))

    @cached_property
    def _pairs(self) -> tuple[Tensor, Tensor]:
        """The sorted keys of the distinct (user, POI) pairs, and each check-in's index in them."""
        return find_unique_with_inverse(self.user * self.num_pois + self.poi)


def _check_range(column: Tensor | None, name: str, limit: int) -> None:
    """Raise `InputError` unless `0 <= column < limit`. Kernels use these values unchecked."""
    if column is not None and len(column):
        minimum, maximum = (bound.item() for bound in column.aminmax())
        if not 0 <= minimum <= maximum < limit:
            raise InputError(
                f"The graph's {name} must be at least 0 and below {limit}, but ranges from "
                f"{minimum} to {maximum}."
            )
