"""LBSN2Vec++: hypergraph embedding by random walks on the friendship graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter, ParameterDict
from torch_geometric.data import HeteroData

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.hetero import get_friend_edges
from lbsn_pyg.nn import Adjacency
from lbsn_pyg.ops.segments import group_by
from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.baselines.hyperedges import get_hyperedges
from lbsn_pyg.recommenders.embedding import EmbeddingRecommender
from lbsn_pyg.recommenders.options import Count, Positive, Range
from lbsn_pyg.recommenders.training.loop import Objective
from lbsn_pyg.recommenders.training.trained import Trained
from lbsn_pyg.sampler import Neighbors, random_walk
from lbsn_pyg.schema import POI, USER

_CATEGORY = "category"
_WALK_LENGTH, _WINDOW = 80, 10
_NOISE_POWER = 0.75  # As in word2vec.


@dataclass(kw_only=True, eq=False)
class LBSN2Vec(Trained, EmbeddingRecommender):
    """Aligns the nodes of check-ins and friend pairs. Scores `cos(user, poi) + cos(slot, poi)`.

    Args:
        dim: The embedding dimension.
        mobility: The probability that a walk position samples a check-in instead of a user pair.
        num_negatives: The number of negatives per node of a check-in, and per user pair.
        transform: Whether a check-in's embeddings are multiplied by a learned matrix per node type.
            This is what distinguishes LBSN2Vec++ from LBSN2Vec.
        lr, matrix_lr: Adam's learning rates for the embeddings and for those matrices.
        walks_per_step: The number of 80-position random walks per step.
        steps_per_epoch: The number of steps per epoch.

    Example:
        >>> model = lbsn_pyg.fit(lbsn, "lbsn2vec++", mobility=0.5, epochs=1)
        >>> model.embeddings("slot").shape
        (168, 128)
    """

    name = "lbsn2vec++"

    dim: Count = 128
    mobility: Annotated[Positive, Range("at most 1", lambda value: value <= 1)] = 0.8
    num_negatives: Count = 1
    transform: bool = True
    lr: Positive = 0.01
    matrix_lr: Positive = 0.0001
    walks_per_step: Count = 512
    steps_per_epoch: Count = 5
    max_epochs: int = 30
    patience: int = 3

    def graph(self, lbsn: LBSN) -> HeteroData:
        return self._build_graph(lbsn, relations=("friend",))

    def objective(self, data: HeteroData) -> Objective:
        return LBSN2VecObjective(data, self)


class LBSN2VecObjective(Objective):
    """The cosine loss on the user pairs and check-ins that are sampled along random walks."""

    def __init__(self, data: HeteroData, options: LBSN2Vec) -> None:
        super().__init__()
        self.options = options
        self.members, node_counts = get_hyperedges(data)
        if "category" in data[POI]:  # A missing category, -1, becomes index 0.
            self.members[_CATEGORY] = data[POI].category[self.members[POI]] + 1
            node_counts[_CATEGORY] = int(data[POI].category.max()) + 2
        self.tables, self.matrices, self.noise = ParameterDict(), ParameterDict(), {}
        for node_type, num_nodes in node_counts.items():
            self.tables[node_type] = Parameter(F.normalize(torch.randn(num_nodes, options.dim)))
            if options.transform:
                self.matrices[node_type] = Parameter(torch.eye(options.dim))
            self.noise[node_type] = _compute_noise_distribution(self.members[node_type], num_nodes)
        friendships = get_friend_edges(data)
        self.friends = Neighbors(friendships, node_counts[USER])
        self.friend_noise = _compute_noise_distribution(friendships[0], node_counts[USER])
        self.user_ptr, self.checkins_by_user = group_by(self.members[USER], node_counts[USER])
        self.generator = torch.Generator(self.friends.device).manual_seed(
            options.seed + options.world.rank
        )

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield user pairs `[2, num_pairs]` and check-in indices."""
        for _ in range(self.options.steps_per_epoch):
            num_walks = min(self.options.walks_per_step, self.friends.num_nodes)
            roots = self.friends.sample_nodes(num_walks, self.generator)
            walks = random_walk(self.friends, roots, _WALK_LENGTH + _WINDOW - 1, self.generator)
            user = walks[:, :_WALK_LENGTH]
            # A position samples a context user or a check-in, never both, so they share `uniform`.
            type_uniform, uniform = torch.rand(2, *user.shape, device=user.device)
            is_checkin = type_uniform < self.options.mobility
            next_position = torch.arange(1, _WALK_LENGTH + 1, device=user.device)
            context_user = walks.gather(1, next_position + (uniform * _WINDOW).long())
            pairs = torch.stack([user, context_user])[:, ~is_checkin & (user != context_user)]
            start, count = self.user_ptr[user], self.user_ptr.diff()[user]
            index = start + (uniform * count).long()
            yield pairs, self.checkins_by_user[index[is_checkin & (count > 0)]]

    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        pairs, checkins = batch
        users, num_negatives = F.normalize(self.tables[USER]), self.options.num_negatives
        # A pair has one set of negatives, and a check-in has one set per node type.
        negative_sum = num_negatives * self.friend_noise @ users
        loss = compute_hyperedge_loss([users, users], list(pairs), negative_sum)
        embeddings = self.export()
        negative_means = [self.noise[node_type] @ h for node_type, h in embeddings.items()]
        negative_sum = num_negatives * torch.stack(negative_means).sum(0)
        members = [self.members[node_type][checkins] for node_type in embeddings]
        loss = loss + compute_hyperedge_loss(list(embeddings.values()), members, negative_sum)
        return loss / max(pairs.size(1) + len(checkins), 1)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        groups = [
            {"params": list(self.tables.values()), "lr": self.options.lr},
            {"params": list(self.matrices.values()), "lr": self.options.matrix_lr},
        ]
        return [torch.optim.Adam(groups, fused=True)]

    def export(self) -> State:
        return {
            node_type: F.normalize(table @ self.matrices[node_type] if self.matrices else table)
            for node_type, table in self.tables.items()
        }


def compute_hyperedge_loss(
    tables: list[Tensor], members: list[Tensor], negative_sum: Tensor
) -> Tensor:
    """Sum the cosines of each hyperedge's best-fit line with negatives, minus those with members.

    The best-fit line is the normalized sum of the members, without a gradient. The loss is linear
    in the negatives, so their expected sum replaces sampling.

    Args:
        tables: A matrix of unit vectors for each position in a hyperedge.
        members: For each position, every hyperedge's row index into that matrix.
        negative_sum: The expected sum of the negatives of one hyperedge `[dim]`.
    """
    offsets = [sum(map(len, tables[:position])) for position in range(len(tables))]
    col = torch.stack([rows + offset for rows, offset in zip(members, offsets, strict=True)], 1)
    rowptr = torch.arange(len(col) + 1, device=col.device) * len(tables)
    embeddings = torch.cat(tables)
    incidence = Adjacency(rowptr, col.flatten(), None, len(embeddings))
    lines = F.normalize(incidence @ embeddings.detach())
    return lines.sum(0) @ negative_sum - (embeddings * (incidence.t() @ lines)).sum()


def _compute_noise_distribution(nodes: Tensor, num_nodes: int) -> Tensor:
    """Return each node's probability of being a negative, from its frequency in `nodes`."""
    return F.normalize(nodes.bincount(minlength=num_nodes).float() ** _NOISE_POWER, p=1, dim=0)
