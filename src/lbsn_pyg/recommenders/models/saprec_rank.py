"""The `saprec-rank` recommender: SAPRec with a supervised ranking loss."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Batch, HeteroData

from lbsn_pyg.data import LBSN
from lbsn_pyg.nn.adjacency import Adjacency
from lbsn_pyg.ops.segments import expand_ranges, find_nonzero, group_by
from lbsn_pyg.recommenders.models.saprec import InfomaxObjective, Sampler, SAPRec
from lbsn_pyg.recommenders.options import Count, Positive, Range, Weight
from lbsn_pyg.recommenders.training.loop import Objective
from lbsn_pyg.schema import POI, SLOT, USER

_MIN_STEPS_PER_EPOCH = 8
"""Without this minimum, a data set with few users would get one step per epoch."""

_Scale = Annotated[Positive, Range("at most 30", lambda scale: scale <= 30)]
"""With a larger scale, the softmax denominator can overflow float32."""


@dataclass(kw_only=True, eq=False)
class SAPRecRank(SAPRec):
    """`saprec` with an additional softmax loss over POIs on the (user, slot, POI) check-ins.

    An epoch is one pass over the users. Each step also samples one batch of subgraphs.

    Args:
        scale: The factor that converts the cosine score to logits (an inverse temperature).
        half_life: The age at which a check-in's weight is halved, where age is the fraction of all
            check-ins that are later. None disables the decay.
        infomax_weight: The weight of lightDGI's loss, relative to the softmax loss.
        users_per_step: The maximum number of users per step. A step uses all their check-ins.
        num_negatives: The expected number of sampled POIs in the softmax denominator. If there
            are no more POIs than this, the softmax is exact.

    Example:
        >>> model = lbsn_pyg.fit(lbsn, "saprec-rank", dim=16, half_life=None, epochs=1)
        >>> len(model.recommend(7, at="2024-06-07 19:00", k=3))
        3
    """

    name = "saprec-rank"

    sampler: Sampler = "user-walk"
    batch_size: Count = 64
    lr: Positive = 0.005
    scale: _Scale = 10.0
    half_life: Positive | None = 0.25
    infomax_weight: Weight = 1.0
    users_per_step: Count = 512
    num_negatives: Count = 8192
    max_epochs: int = 40
    patience: int = 4

    def graph(self, lbsn: LBSN) -> HeteroData:
        """Build `saprec`'s graph, with each check-in's loss weight in `checkin_weight`."""
        data = super().graph(lbsn)
        weight = data.checkin_count
        if self.half_life is not None and lbsn.is_ordered:
            age = torch.arange(len(weight) - 1, -1, -1, device=weight.device) / len(weight)
            weight = weight * torch.exp2(-age / self.half_life)
        data.checkin_weight = weight / weight.mean()
        return data

    def objective(self, data: HeteroData) -> Objective:
        return RankingObjective(data, self)


class RankingObjective(InfomaxObjective):
    """The softmax loss on a batch of users, plus lightDGI's loss on a batch of subgraphs."""

    def __init__(self, data: HeteroData, options: SAPRecRank) -> None:
        super().__init__(data, options.create_module(data), options.create_loader(data), options.lr)
        self.options = options
        self.user_ptr, self.checkins_by_user = group_by(data.checkin_user, data[USER].num_nodes)
        self.subgraphs = chain.from_iterable(repeat(self.loader))

    def batches(self) -> Iterator[tuple[Tensor, Batch | None]]:
        users = find_nonzero(self.user_ptr.diff() > 0)
        users = users[torch.randperm(len(users), device=users.device)]
        step_count = max(math.ceil(len(users) / self.options.users_per_step), _MIN_STEPS_PER_EPOCH)
        for user_batch in users.tensor_split(min(step_count, len(users))):
            yield user_batch, next(self.subgraphs) if self.options.infomax_weight else None

    def forward(self, batch: tuple[Tensor, Batch | None]) -> Tensor:
        users, subgraphs = batch
        loss = self._compute_ranking_loss(users)
        if subgraphs is None:
            return loss
        return loss + self.options.infomax_weight * self.model.loss(subgraphs)

    def _compute_ranking_loss(self, users: Tensor) -> Tensor:
        """Compute the softmax loss on all check-ins of `users`."""
        data, h = self.data, self.model(self.data, self.adjacency)
        indices, user_index = expand_ranges(self.user_ptr[users], self.user_ptr.diff()[users])
        rows = self.checkins_by_user[indices]
        slot = data.checkin_slot[rows] if SLOT in h else torch.zeros_like(rows)
        candidates, candidate_weight, target_index = self._sample_candidates(data.checkin_poi[rows])
        return compute_softmax_loss(
            F.normalize(h[USER].index_select(0, users)),
            F.normalize(h[SLOT]) if SLOT in h else torch.zeros_like(h[USER][:1]),
            F.normalize(h[POI].index_select(0, candidates)) * self.options.scale,
            torch.stack([user_index, slot, target_index]),
            data.checkin_weight[rows],
            candidate_weight,
        )

    def _sample_candidates(self, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Select the POIs `targets` and a uniform sample of the other POIs.

        Returns:
            The candidates, their inverse sampling probabilities, and each target's index in them.
        """
        num_pois = self.data[POI].num_nodes
        probability = min(1.0, self.options.num_negatives / num_pois)
        weight = (torch.rand(num_pois, device=targets.device) < probability) / probability
        is_candidate = weight.index_fill_(0, targets, 1.0) > 0
        return find_nonzero(is_candidate), weight[is_candidate], is_candidate.cumsum(0)[targets] - 1


def compute_softmax_loss(
    users: Tensor,
    slots: Tensor,
    pois: Tensor,
    checkins: Tensor,
    checkin_weight: Tensor,
    poi_weight: Tensor,
) -> Tensor:
    """Compute the weighted mean cross-entropy of `checkins` under the logits `(user + slot) @ poi`.

    Since `exp(a + b) = exp(a) exp(b)`, one matrix product gives the softmax denominator of every
    (user, slot) pair. Its cost depends on the number of users, not on the number of check-ins.

    Args:
        users, slots, pois: Embedding matrices `[n, dim]`.
        checkins: Row indices into these three matrices `[3, num_checkins]`.
        checkin_weight: The loss weight of each check-in.
        poi_weight: The weight of each POI in the denominator.
    """
    user, slot, poi = checkins
    with torch.autocast(pois.device.type, enabled=False):
        denominators = (users @ pois.T).exp_() @ ((slots @ pois.T).exp_() * poi_weight).T
    log_denominator = denominators.view(-1).index_select(0, user * len(slots) + slot).log()

    # One sparse product sums the target logits, without gathering an embedding per check-in.
    queries = torch.cat([users, slots])
    edge_index = torch.stack([poi.repeat(2), torch.cat([user, len(users) + slot])])
    size = len(pois), len(queries)
    targets = Adjacency.from_edge_index(edge_index, checkin_weight.repeat(2), size=size)
    weighted_log_denominator = (checkin_weight * log_denominator).sum()
    return (weighted_log_denominator - (queries * (targets @ pois)).sum()) / len(checkin_weight)
