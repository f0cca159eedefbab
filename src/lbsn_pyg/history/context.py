"""The check-ins that a batch of queries can see, and the state that follows from them."""

from functools import cached_property

import numpy as np

from lbsn_pyg.history import records, weights
from lbsn_pyg.history.history import History
from lbsn_pyg.history.queries import Queries
from lbsn_pyg.history.validation import validate_queries
from lbsn_pyg.ops.compiled import compile_inline
from lbsn_pyg.ops.csr import CSRMatrix, get_scratch_buffer
from lbsn_pyg.ops.distance import to_cartesian
from lbsn_pyg.ops.segments import expand_intervals

WINDOW = 512
"""The default number of latest check-ins that a query reads individually."""

UNLIMITED_WINDOW = 2**31

_MAX_INTERESTS = 192
_NUM_LATEST_POIS, _LATEST_HALF_LIFE_STEPS = 12, 3.0
_NO_CHECKINS = np.zeros(0, records.STORED_CHECKIN)


class Context:
    """Each query's stored and `recent` check-ins, merged by time, on the CPU.

    `lbsn_pyg.history.records` defines the fields of the NumPy records. The sparse matrices have
    one row for each query, so they can be the `sources` of an `Evidence`.

    Args:
        history: The stored check-ins.
        queries: The batch of queries.
        window: The maximum number of `checkins` for a query. `places` covers all of them.
        validate: Whether to check `queries`. Pass False only if they were checked already.

    Attributes:
        user: Each query's user `[queries]`, as a tensor.
        now: Each query's time and current POI, as `QUERY_STATE` records `[queries]`.
        checkins: `VISIBLE_CHECKIN` records, grouped by query and newest first.
        checkin_ptr: The index of each query's first record in `checkins` `[queries + 1]`.
        places: The totals for each visited POI, as `VISITED_POI` records `[queries, n]`, latest
            first. Every row ends in at least one padding record, whose `poi` is `NO_POI`.
        num_pois: The number of POIs, including those that exist only in `recent`.

    Example:
        >>> context = Context(History(data), Queries.of(torch.tensor([0, 1])))
        >>> bool(context.places["count"][0].sum() == (data.checkin_user == 0).sum())
        True
    """

    def __init__(
        self, history: History, queries: Queries, window: int = WINDOW, validate: bool = True
    ) -> None:
        if validate:
            validate_queries(queries, history.num_users, history.num_pois)
        queries = queries.to("cpu")
        self.history, self.queries, self.user = history, queries, queries.user
        self.num_pois = history.num_pois + len(self.new_categories)
        self.checkins, self.checkin_ptr, self.places = records.gather_visible_checkins(
            np.ascontiguousarray(self.user.numpy(), np.int64),
            (history.timeline, history.timeline_ptr, history.user_degree),
            *self._pack_recent_checkins(),
            max(window, 1),
            get_scratch_buffer(self.num_pois),
        )
        self.now = records.compute_query_states(
            self.checkins,
            self.checkin_ptr,
            np.ascontiguousarray(queries.slot.numpy(), np.int64),
            np.ascontiguousarray(queries.time.numpy(), np.float64),
            np.ascontiguousarray(queries.is_next.numpy()),
            history.is_ordered,
        )

    def __len__(self) -> int:
        return len(self.now)

    @cached_property
    def visited(self) -> CSRMatrix:
        """1 for each visited POI. The entries of a row are in the order of `places`."""
        return self.weight_visited_pois(np.ones(self.places.shape, np.float32))

    @cached_property
    def interests(self) -> CSRMatrix:
        """The top visited POIs, weighted by frequency and recency."""
        interests = self.weight_visited_pois(weights.compute_query_interests(self.places))
        return interests.keep_top_k(_MAX_INTERESTS)

    @cached_property
    def latest(self) -> CSRMatrix:
        """The latest visited POIs, with weights that decay by the number of later check-ins."""
        latest = self.places[:, :_NUM_LATEST_POIS]
        decay = np.exp2(latest["steps_back"] / -_LATEST_HALF_LIFE_STEPS)
        return CSRMatrix.from_padded(latest["poi"], decay, self.num_pois)

    @cached_property
    def user_indicator(self) -> CSRMatrix:
        """1 in the column of each query's user."""
        return CSRMatrix.from_indices(self.user.numpy(), self.history.num_users + 1)

    @cached_property
    def query_point(self) -> np.ndarray:
        """`Queries.pos` as a Cartesian point in km, or NaN `[queries, 3]`."""
        return _to_points(self.queries.pos.numpy())

    @cached_property
    def current_point(self) -> np.ndarray:
        """`query_point` where it is given, and otherwise the point of the current POI."""
        is_missing = np.isnan(self.query_point[:, :1])
        return np.where(is_missing, self.get_points(self.now["poi"]), self.query_point)

    @cached_property
    def new_points(self) -> np.ndarray:
        """The points of the POIs that exist only in `recent`."""
        recent = self.queries.recent
        return _to_points(recent.new_pos.numpy()) if recent else np.zeros((0, 3), np.float32)

    @cached_property
    def new_categories(self) -> np.ndarray:
        """The categories of the POIs that exist only in `recent`; -1 if `history` lacks one."""
        if self.queries.recent is None:
            return np.zeros(0, np.int64)
        category = self.queries.recent.new_category.numpy().astype(np.int64)
        return np.where(category < self.history.num_categories, category, -1)

    def get_points(self, poi: np.ndarray) -> np.ndarray:
        """Return the Cartesian point of each `poi`, stored or new, or NaN `[*poi.shape, 3]`."""
        stored_count = self.history.num_pois
        points = self.history.points.take(np.minimum(poi, stored_count), 0)
        if self.num_pois > stored_count:
            is_new = poi >= stored_count
            points[is_new] = self.new_points[poi[is_new] - stored_count]
        return points

    def find_visited(self, poi: np.ndarray) -> np.ndarray:
        """Return the index of each `poi` `[queries, n]` in its row of `places`, or -1."""
        return self.visited.find_offsets(poi)

    def weight_visited_pois(self, weight: np.ndarray) -> CSRMatrix:
        """Convert a `weight` for each of `places` to a matrix `[queries, num_pois]`."""
        return CSRMatrix.from_padded(self.places["poi"], weight, self.num_pois)

    def compute_habit_scores(self, half_life: float) -> np.ndarray:
        """Score each of `places` by `habit`'s rule. `half_life` is in units of `History.age`."""
        width = self.places.shape[1]
        return weights.compute_habit_scores(self.checkins, self.now, width, half_life)

    def _pack_recent_checkins(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of `recent` that each query sees, as records, and their pointers."""
        recent, ptr = self.queries.recent, np.zeros(len(self.user) + 1, np.int64)
        if recent is None:
            return _NO_CHECKINS, ptr
        start, end = self.queries.recent_range.numpy().T
        ptr[1:] = (end - start).cumsum()
        _, rows = expand_intervals(start, end)
        time = None if self.history.time is None else recent.time
        columns = time, recent.poi, recent.slot, None, recent.count, recent.disliked
        return records.pack_checkins(rows, records.convert_columns(columns)), ptr


@compile_inline
def get_poi_attribute(poi: int, stored: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Index `History.points` or `History.categories` and its counterpart in `Context` by `poi`."""
    return stored[poi] if poi < len(stored) - 1 else new[poi - len(stored) + 1]


def _to_points(coordinates: np.ndarray) -> np.ndarray:
    if np.isnan(coordinates).all():  # Most queries give no position; skip the trigonometry.
        return np.full((len(coordinates), 3), np.nan, np.float32)
    return np.ascontiguousarray(to_cartesian(coordinates), np.float32)
