"""Evidence from the visits of friends."""

from typing import override

import numpy as np

from lbsn_pyg.history.context import Context
from lbsn_pyg.history.history import History
from lbsn_pyg.nn.signals.base import Evidence, Features, Signal
from lbsn_pyg.ops.compiled import compile_kernel
from lbsn_pyg.ops.csr import CSRMatrix, get_scratch_buffer
from lbsn_pyg.ops.csr_kernels import multiply_top_k

_MAX_FRIENDS, _MAX_TWO_HOP_FRIENDS = 48, 16
_MAX_POIS_PER_FRIEND, _MAX_RECENT_POIS_PER_FRIEND = 96, 16
_RECENCY_HALF_LIFE = 0.03  # In units of `History.age`.


class Friends(Signal):
    """The POIs of the user's friends, their latest POIs, and the POIs of their friends.

    Each evidence scores only the POIs that at least two of its users visited, and direct friends
    are excluded from the friends of friends. A list therefore cannot reveal where one friend
    has been.

    Example:
        >>> from lbsn_pyg.nn.signals import Queries
        >>> rows = pd.DataFrame({"user": [0, 1, 1, 2], "poi": [0, 1, 2, 2]})
        >>> friends = pd.DataFrame({"user": [0, 0], "friend": [1, 2]})
        >>> history = History(lbsn_pyg.LBSN(rows, friends).to_hetero_data())
        >>> context = Context(history, Queries.of(torch.tensor([0])))
        >>> Friends(history).evidence(context)["one_hop"].sources.col.tolist()
        [2]
    """

    name = "friends"

    @override
    @staticmethod
    def applies(history: History) -> bool:
        return len(history.friends.col) > 0

    @override
    def prepare(self) -> None:
        history, friends = self.history, self.history.friends
        self._friend_count = friends.lengths.numpy().astype(np.float32)
        poi_count = history.interests.lengths.numpy()
        # A tie is weaker if the friend has many friends, and negligible if they have no check-in.
        strength = (self._friend_count + 2) ** -0.3
        ties = friends.binarize().scale(cols=strength)
        active_ties = ties.scale(cols=0.01 + (poi_count > 0))
        recent_pois = CSRMatrix.from_indices(np.full(friends.num_rows, -1), history.num_pois)
        if history.is_ordered:
            recency = 0.001 + np.exp2(history.pair_ages[1] / -_RECENCY_HALF_LIFE)
            recent_pois = history.visits.with_values(recency)
        tables = (
            CSRMatrix.from_scipy(ties.to_scipy() + CSRMatrix.identity(ties.num_rows).to_scipy()),
            ties.keep_top_k(_MAX_FRIENDS),
            active_ties.keep_top_k(_MAX_FRIENDS),
            history.interests.scale(rows=(poi_count + 5) ** -0.3).keep_top_k(_MAX_POIS_PER_FRIEND),
            recent_pois.keep_top_k(_MAX_RECENT_POIS_PER_FRIEND),
        )
        self._tables = tuple(table.arrays for table in tables)

    @override
    def evidence(self, context: Context) -> dict[str, Evidence]:
        num_pois, reason = self.history.num_pois, "friends go there"
        sums = get_scratch_buffer(max(num_pois, self.history.num_users + 1), np.float32)
        one_hop, two_hop, recent_visits = (
            CSRMatrix.from_arrays(scores, num_pois)
            for scores in _compute_scores(context.user_indicator.arrays, self._tables, sums)
        )
        evidence = {
            "one_hop": Evidence(one_hop, None, 0.5, reason),
            "two_hop": Evidence(two_hop, None, 0.1),
        }
        if self.history.is_ordered:
            evidence["recent_visits"] = Evidence(recent_visits, None, 0.1)
        return evidence

    @override
    def describe_query(self, context: Context) -> Features:
        return {"friend_count": np.log1p(self._friend_count[context.user.numpy()])}


@compile_kernel
def _compute_scores(users: tuple, tables: tuple, sums: np.ndarray) -> tuple:
    """Return the POI scores of the evidence one_hop, two_hop and recent_visits."""
    self_and_friends, ties, active_ties, pois, recent_pois = tables
    empty, max_degree = (users[0][:1], users[1][:0], users[2][:0]), 0
    for user in users[1]:
        max_degree = max(max_degree, self_and_friends[0][user + 1] - self_and_friends[0][user])
    excluded = multiply_top_k(users, self_and_friends, np.int64(max_degree), empty, sums)
    friends = multiply_top_k(users, active_ties, np.int64(_MAX_FRIENDS), empty, sums)
    # The first of two hops ignores whether a friend has check-ins, so that it reveals nothing.
    first_hop = multiply_top_k(users, ties, np.int64(_MAX_FRIENDS), empty, sums)
    two_hop = multiply_top_k(first_hop, active_ties, np.int64(_MAX_TWO_HOP_FRIENDS), excluded, sums)
    return (
        _multiply_shared(friends, pois, sums),
        _multiply_shared(two_hop, pois, sums),
        _multiply_shared(friends, recent_pois, sums),
    )


@compile_kernel
def _multiply_shared(users: tuple, pois: tuple, sums: np.ndarray) -> tuple:
    """Compute `users @ pois` without the entries to which only one user contributes.

    A sum is stored negated while it has only one term.
    """
    user_ptr, user, tie_strength = users
    ptr, poi, interest = pois
    capacity = 1
    for source in user:
        capacity += ptr[source + 1] - ptr[source]
    out_ptr = np.zeros(len(user_ptr), np.uint32)
    out_poi, out_value = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
    count = 0
    for row in range(len(user_ptr) - 1):
        start, end = count, count
        for tie in range(user_ptr[row], user_ptr[row + 1]):
            for entry in range(ptr[user[tie]], ptr[user[tie] + 1]):
                before, term = sums[poi[entry]], tie_strength[tie] * interest[entry]
                sums[poi[entry]] = -term if before == 0 else abs(before) + term
                out_poi[end] = poi[entry]
                end += before == 0
        for i in range(start, end):
            column = out_poi[i]
            out_poi[count], out_value[count] = column, sums[column]
            count += sums[column] > 0
            sums[column] = 0
        out_ptr[row + 1] = count
    return out_ptr, out_poi[:count], out_value[:count]
