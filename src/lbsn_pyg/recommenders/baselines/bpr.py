"""BPR: matrix factorization with the Bayesian personalized ranking loss."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg.data import LBSN
from lbsn_pyg.nn import bpr_loss
from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.baselines.visit_matrix import EMBEDDING_STD
from lbsn_pyg.recommenders.embedding import EmbeddingRecommender
from lbsn_pyg.recommenders.options import Count, Positive
from lbsn_pyg.recommenders.training.loop import Objective
from lbsn_pyg.recommenders.training.trained import Trained
from lbsn_pyg.sampler import NegativeSampler
from lbsn_pyg.schema import POI, USER, VISITS


@dataclass(kw_only=True, eq=False)
class BPR(Trained, EmbeddingRecommender):
    """Ranks by `user @ poi`, trained to score each visited POI above a random unvisited POI.

    Args:
        dim: The embedding dimension.
        l2: The weight of half the squared norms of the embeddings in a (user, positive, negative)
            triple.
        lr: Adam's learning rate.
        steps_per_epoch: The number of steps per epoch. Each step uses all user-POI edges, with
            newly sampled negatives.

    Example:
        >>> model = lbsn_pyg.fit(lbsn, "bpr", dim=16, epochs=1)
        >>> model.embeddings("user").shape[1]
        16
    """

    name = "bpr"
    task: ClassVar[Literal["visit", "discover"]] = "discover"

    dim: Count = 64
    l2: Positive = 0.02
    lr: Positive = 0.05
    steps_per_epoch: Count = 20
    max_epochs: int = 30
    patience: int = 3

    def graph(self, lbsn: LBSN) -> HeteroData:
        return self._build_graph(lbsn, relations=("visits",))

    def objective(self, data: HeteroData) -> Objective:
        return BPRObjective(data, self)


class BPRObjective(Objective):
    """The BPR loss on the embeddings that `export` returns, with an L2 penalty."""

    def __init__(self, data: HeteroData, options: BPR) -> None:
        super().__init__()
        self.options = options
        self.pairs = data[VISITS].edge_index
        self.size = data[USER].num_nodes, data[POI].num_nodes
        self.users, self.pois = (
            torch.nn.Parameter(EMBEDDING_STD * torch.randn(n, options.dim)) for n in self.size
        )
        self.negatives = NegativeSampler(self.pairs, self.size)
        user_frequency, poi_frequency = (
            nodes.bincount(minlength=n) / len(nodes)
            for nodes, n in zip(self.pairs, self.size, strict=True)
        )
        # The expected fraction of the triples that contain each node. Negatives are uniform.
        self.penalty_weights = user_frequency, poi_frequency + 1 / len(poi_frequency)

    def batches(self) -> Iterable[Tensor]:
        return [self.pairs] * self.options.steps_per_epoch

    def forward(self, pairs: Tensor) -> Tensor:
        tables = zip(self.penalty_weights, (self.users, self.pois), strict=True)
        penalty = sum(weight @ (table * table).sum(1) for weight, table in tables)
        loss = bpr_loss(self.export(), pairs, self.negatives, pool_size=None)
        return loss + self.options.l2 / 2 * penalty

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam(self.parameters(), self.options.lr, fused=True)]

    def export(self) -> State:
        return {USER: self.users, POI: self.pois}
