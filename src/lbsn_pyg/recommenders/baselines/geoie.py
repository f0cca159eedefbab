"""GeoIE: POI-specific geographical influence that decays with distance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.data import HeteroData

from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.baselines.distances import POIDistances, multiply_by_kernel
from lbsn_pyg.recommenders.baselines.visit_matrix import (
    EMBEDDING_STD,
    PerUserRecommender,
    build_binary_matrix,
    build_count_matrix,
    compute_confidence,
)
from lbsn_pyg.recommenders.options import Count, Positive
from lbsn_pyg.recommenders.training.loop import Objective
from lbsn_pyg.recommenders.training.trained import Trained
from lbsn_pyg.sampler import NegativeSampler
from lbsn_pyg.sampler.negatives import NO_NEGATIVE
from lbsn_pyg.schema import POI, USER, VISITS

_MAX_POIS_PER_USER = 64
"""A step samples at most this many POIs per user, because its cost is quadratic in their number."""

_USERS_PER_BUCKET = 64
_PAIRS_PER_STEP = 16_384


@dataclass(kw_only=True, eq=False)
class GeoIE(Trained, PerUserRecommender):
    """Scores `t_u . z_j` plus the mean of `(g_i . h_j) a d_ij^b` over the user's POIs `i != j`.

    `t` and `z` are the user and POI embeddings, `g` is a POI's influence, `h` its susceptibility,
    and `d` the distance in km.

    Args:
        dim: The dimension of each of the four embeddings.
        scale, exponent: `a` and `b`. They are not learned, since they would grow to offset `l2`.
        num_negatives: The number of unvisited POIs per visited POI in the logistic loss.
        count_weight: A pair's loss weight is `1 + count_weight log(1 + visits)`.
        l2: The weight of the embeddings' squared norms, relative to the loss summed over all pairs.
        lr: Adam's learning rate.
        passes_per_epoch: The number of passes over the users per epoch.

    Example:
        >>> model = lbsn_pyg.fit(lbsn, "geoie", dim=8, exponent=-1, epochs=1)
        >>> model.state["influence"].shape[1]
        8
    """

    name = "geoie"
    task = "discover"

    dim: Count = 32
    scale: Positive = 20.0
    exponent: float = -0.5
    num_negatives: Count = 5
    count_weight: Positive = 1.0
    l2: Positive = 3.0
    lr: Positive = 0.02
    passes_per_epoch: Count = 5
    max_epochs: int = 12
    patience: int = 2

    def objective(self, data: HeteroData) -> Objective:
        return GeoIEObjective(data, self)

    def prepare(self) -> None:
        data = self.build_device_graph()
        self._distances, self._visits = POIDistances(data), build_binary_matrix(data)

    def cost_per_query(self, k: int) -> int:
        """Underestimate the cost, because the users of a larger chunk share more distances."""
        return self.lbsn.num_pois // 4 + 1

    def score_users(self, user: Tensor) -> Tensor:
        visited = self._visits[user]
        scores = multiply_by_kernel(visited.normalize_rows(), self._compute_influence_block)
        # For a visited POI, the mean is over one POI fewer.
        correction = visited.lengths / (visited.lengths - 1).clamp(min=1)
        scores[visited.row, visited.col] *= correction[visited.row]
        return scores.addmm_(self.state[USER][user], self.state[POI].T)

    def _compute_influence_block(self, source: Tensor, target: Tensor) -> Tensor:
        """Return `(g_i . h_j) a d_ij^b` for the sorted POIs `source` and the POI range `target`."""
        g, h = self.state["influence"].index_select(0, source), self.state["susceptibility"][target]
        decay = self._distances.compute_log_km(source, target).mul_(self.exponent).exp_()
        block = decay.mul_(g @ h.T)
        # Zero the entries whose source equals their target.
        source_index = torch.searchsorted(source, target).clamp_(max=len(source) - 1)
        block[source_index, target - target[0]] *= source[source_index] != target
        return block


class GeoIEObjective(Objective):
    """The weighted logistic loss on the visited POIs of a batch of users, and on negatives."""

    def __init__(self, data: HeteroData, options: GeoIE) -> None:
        super().__init__()
        self.options = options
        self.distances, self.visits = POIDistances(data), build_count_matrix(data)
        num_users, num_pois = data[USER].num_nodes, data[POI].num_nodes
        self.negatives = NegativeSampler(data[VISITS].edge_index, (num_users, num_pois))
        self.tables = [
            Parameter(EMBEDDING_STD * torch.randn(num_nodes, options.dim))
            for num_nodes in (num_users, num_pois, num_pois, num_pois)
        ]
        self.users, self.pois, self.influence, self.susceptibility = self.tables
        order = self.visits.lengths.argsort(stable=True)
        self.users_by_degree = order[self.visits.lengths[order] > 0]

    def batches(self) -> Iterator[list[Tensor]]:
        """Yield lists of user buckets. Users are bucketed by degree to minimize padding."""
        buckets = self.users_by_degree.split(_USERS_PER_BUCKET)
        step_count = min(len(buckets), len(self.visits.col) // _PAIRS_PER_STEP + 1)
        for _ in range(self.options.passes_per_epoch):
            for indices in torch.randperm(len(buckets), device="cpu").tensor_split(step_count):
                yield [buckets[index] for index in indices.tolist()]

    def forward(self, buckets: list[Tensor]) -> Tensor:
        state = self.export()
        sources, targets, weights = zip(*map(self._sample_pois, buckets), strict=True)
        influences = _gather_rows(state["influence"], sources)
        poi_embeddings = _gather_rows(state[POI], targets)
        susceptibilities = _gather_rows(state["susceptibility"], targets)
        loss = self.users.new_zeros(())
        for index, user in enumerate(buckets):
            source, target, weight = sources[index], targets[index], weights[index]
            g, z, h = influences[index], poi_embeddings[index], susceptibilities[index]
            is_source = weight[:, : source.size(1), None] > 0
            is_pair = is_source & (source[:, :, None] != target[:, None])
            log_km = self.distances.compute_log_km(source, target)
            decay = (log_km * self.options.exponent).exp() * is_pair
            mean_influence = ((g @ h.mT) * decay).sum(1) / is_pair.sum(1).clamp(min=1)
            score = mean_influence + (self.users.index_select(0, user)[:, None] @ z.mT)[:, 0]
            loss = loss + (weight.abs() * F.softplus(-weight.sign() * score)).sum()
        user_count = max(len(self.users_by_degree), _USERS_PER_BUCKET)
        batch_fraction = len(buckets) * _USERS_PER_BUCKET / user_count
        penalty = sum((table * table).sum() for table in self.tables)
        return (loss / batch_fraction + self.options.l2 * penalty) / len(self.visits.col)

    def _sample_pois(self, user: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Sample one padded row of POIs for each index in `user`.

        Returns:
            The sources (visited POIs), the targets (the sources, then negatives), and the targets'
            weights: the confidence for a visited POI, -1 for a negative, and 0 for padding.
        """
        visited = self.visits[user]
        sample = visited.keep_top_k(_MAX_POIS_PER_USER, by=torch.rand_like(visited.value))
        source, count = sample.to_padded()
        needs_negative = (count > 0).repeat(1, self.options.num_negatives)
        negative = self.negatives.sample(user[:, None].expand_as(needs_negative))
        weights = (
            compute_confidence(count, self.options.count_weight) * (count > 0),
            -(needs_negative & (negative != NO_NEGATIVE)).float(),
        )
        return source, torch.cat([source, negative.clamp(min=0)], 1), torch.cat(weights, 1)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam(self.parameters(), self.options.lr, fused=True)]

    def export(self) -> State:
        has_coordinates = self.distances.has_coordinates[:, None]
        return {
            USER: self.users,
            POI: self.pois,
            "influence": self.influence * (self.options.scale * has_coordinates),
            "susceptibility": self.susceptibility * has_coordinates,
        }


def _gather_rows(table: Tensor, indices: Sequence[Tensor]) -> list[Tensor]:
    """Return `table[index]` for each of `indices`, by one lookup.

    The backward pass of each separate lookup would allocate a gradient as large as `table`.
    """
    rows = table.index_select(0, torch.cat([index.flatten() for index in indices]))
    chunks = rows.split([index.numel() for index in indices])
    return [chunk.unflatten(0, index.shape) for chunk, index in zip(chunks, indices, strict=True)]
