"""USG: user-based, social and geographical collaborative filtering."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.hetero import get_friend_edges
from lbsn_pyg.errors import InputError
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.baselines.distances import (
    MIN_DISTANCE_KM,
    POIDistances,
    multiply_by_kernel,
)
from lbsn_pyg.recommenders.baselines.visit_matrix import PerUserRecommender, build_binary_matrix
from lbsn_pyg.recommenders.options import Share

_NUM_SAMPLED_DISTANCES = 200_000
_MAX_DISTANCE_KM = 20_000
_LOG_BIN_EDGES = np.linspace(math.log(2 * MIN_DISTANCE_KM), math.log(_MAX_DISTANCE_KM), 40)


@dataclass(kw_only=True, eq=False)
class USG(PerUserRecommender):
    """Scores `(1 - social - geographic) U + social S + geographic G`.

    `U` sums the visits of other users, weighted by cosine similarity. Each term is divided by its
    maximum over the user's unvisited POIs. Through `S`, one friend's visit raises a POI's score.

    Args:
        social: The weight of `S`, the similarity-weighted sum of friends' visits.
        geographic: The weight of `G`, the product of `distance^b` over the user's visited POIs.
        shared_friends: The weight, in a friend's similarity, of the Jaccard index of the two users'
            friends. The Jaccard index of their POIs has weight `1 - shared_friends`.

    Example:
        >>> model = lbsn_pyg.fit(lbsn, "usg", geographic=0.3)
        >>> float(model.state["exponent"]) < 0  # The fitted `b`.
        True
    """

    name = "usg"

    social: Share = 0.1
    geographic: Share = 0.1
    shared_friends: Share = 0.05

    def check_options(self) -> None:
        if self.social + self.geographic > 1:
            raise InputError(
                f"social + geographic must be at most 1, not {self.social} + {self.geographic}."
            )

    def learn(self, lbsn: LBSN) -> State:
        data = self.build_device_graph()
        return {"exponent": fit_distance_exponent(build_binary_matrix(data), POIDistances(data))}

    def prepare(self) -> None:
        data = self.build_device_graph()
        self._distances, self._visits = POIDistances(data), build_binary_matrix(data)
        (user, friend), size = get_friend_edges(data), self._visits.num_rows
        self._friends = CSRMatrix.from_distinct_entries(
            user, friend, torch.ones_like(user).float(), (size, size)
        )
        self._visitors = self._visits.t()

    def score_users(self, user: Tensor) -> Tensor:
        visited = self._visits[user]
        user_similarity, friend_similarity = self._compute_similarities(user, visited)
        user_weight = 1 - self.social - self.geographic
        scores = user_weight * self._sum_neighbor_visits(user_similarity, visited)
        scores.add_(self._sum_neighbor_visits(friend_similarity, visited), alpha=self.social)
        if self.geographic and self._distances.has_coordinates.any():
            scores.add_(self._compute_geographic_scores(visited), alpha=self.geographic)
        return scores

    def _compute_similarities(self, user: Tensor, visited: CSRMatrix) -> tuple[Tensor, Tensor]:
        """Return the neighbor weights of `U` and of `S`, each `[num_users + 1, len(user)]`."""
        user_friends = self._friends[user]
        is_friend = user_friends.t().to_dense()
        common_poi_count = self._visits @ visited.t().to_dense()
        common_poi_count[user, torch.arange(len(user), device=user.device)] = 0
        norms = (self._visits.lengths[:, None] * visited.lengths).clamp(min=1).sqrt()
        poi_jaccard = _compute_jaccard(common_poi_count, self._visits, visited)
        friend_jaccard = _compute_jaccard(self._friends @ is_friend, self._friends, user_friends)
        friend_similarity = is_friend * poi_jaccard.lerp(friend_jaccard, self.shared_friends)
        return common_poi_count / norms, friend_similarity

    def _sum_neighbor_visits(self, similarity: Tensor, visited: CSRMatrix) -> Tensor:
        """Return `U` or `S`, divided by each user's maximum over the POIs not in `visited`."""
        scores = (self._visitors @ similarity).T
        maximum = _compute_unvisited_maximum(scores, visited, default=0)
        return scores / maximum.where(maximum > 0, 1)

    def _compute_geographic_scores(self, visited: CSRMatrix) -> Tensor:
        """Return `G`, divided by each user's maximum over the POIs not in `visited`."""
        distances = self._distances
        sources = visited.scale(cols=distances.has_coordinates)
        log_scores = multiply_by_kernel(sources, distances.compute_log_km)
        log_scores.mul_(self.state["exponent"]).masked_fill_(~distances.has_coordinates, -torch.inf)
        log_scores.sub_(_compute_unvisited_maximum(log_scores, visited, default=-torch.inf))
        return log_scores.clamp_(max=0).exp_().nan_to_num_() * (sources.sum_rows() > 0)[:, None]


def fit_distance_exponent(visits: CSRMatrix, distances: POIDistances) -> Tensor:
    """Fit a density `a d^b` to the distances between two POIs of one user. Return `min(b, 0)`."""
    # Sample an entry of `visits` in proportion to its pairs, then a second entry of the same row.
    pair_count = visits.lengths[visits.row] - 1
    cumulative = pair_count.double().cumsum(0)
    uniform = torch.rand(2, _NUM_SAMPLED_DISTANCES, dtype=torch.float64, device=cumulative.device)
    first = torch.searchsorted(cumulative, uniform[0] * cumulative[-1])
    second = visits.ptr[visits.row[first]] + (uniform[1] * (pair_count[first] + 1)).long()
    source, target = visits.col[first], visits.col[second]
    is_valid = distances.has_coordinates[source] & distances.has_coordinates[target]
    log_km = distances.compute_log_km(source[is_valid, None], target[is_valid, None])
    counts, _ = np.histogram(log_km.cpu().numpy(), _LOG_BIN_EDGES)
    log_distance, counts = _LOG_BIN_EDGES[:-1][counts > 0], counts[counts > 0]
    if len(counts) < 2:
        return visits.value.new_zeros(())
    # The density is the count divided by the bin width, which is proportional to the distance.
    slope = np.polyfit(log_distance, np.log(counts) - log_distance, 1)[0]
    return visits.value.new_tensor(min(slope, 0))


def _compute_jaccard(intersection_size: Tensor, left: CSRMatrix, right: CSRMatrix) -> Tensor:
    """Return the Jaccard index of each row of `left` with each row of `right`."""
    union_size = left.lengths[:, None] + right.lengths - intersection_size
    return intersection_size / union_size.clamp(min=1)


def _compute_unvisited_maximum(scores: Tensor, visited: CSRMatrix, default: float) -> Tensor:
    """Return each row's maximum `[n, 1]`, with the entries in `visited` replaced by `default`."""
    masked_scores = scores.index_put((visited.row, visited.col), scores.new_tensor(default))
    return masked_scores.amax(1, keepdim=True)
