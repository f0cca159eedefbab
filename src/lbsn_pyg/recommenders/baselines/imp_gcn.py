"""IMP-GCN: LightGCN with message passing restricted to groups of similar users."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import LeakyReLU, Linear, Sequential
from torch_geometric.data import HeteroData

from lbsn_pyg.nn import Adjacency
from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.baselines.lightgcn import LightGCN, LightGCNObjective
from lbsn_pyg.recommenders.options import Count, Positive
from lbsn_pyg.recommenders.training.loop import Objective
from lbsn_pyg.schema import POI, USER

_NEGATIVE_SLOPE = 0.2


@dataclass(kw_only=True, eq=False)
class IMPGCN(LightGCN):
    """`lightgcn` in which each group of users propagates over its own copy of every POI.

    Args:
        num_groups: The number of user groups. With 1, the model equals `lightgcn`.

    Example:
        >>> model = lbsn_pyg.fit(lbsn, "imp-gcn", num_groups=2, epochs=1)
        >>> len(model.embeddings("poi")) == lbsn.num_pois
        True
    """

    name = "imp-gcn"
    task = "visit"

    num_groups: Count = 3
    l2: Positive = 0.00003

    def objective(self, data: HeteroData) -> Objective:
        return IMPGCNObjective(data, self)


class IMPGCNObjective(LightGCNObjective):
    """The BPR loss on embeddings that are propagated within each user group."""

    def __init__(self, data: HeteroData, options: IMPGCN) -> None:
        super().__init__(data, options)
        self.num_groups, dim = options.num_groups, options.dim
        self.grouping = Sequential(
            Linear(dim, dim), LeakyReLU(_NEGATIVE_SLOPE), Linear(dim, self.num_groups)
        )
        self.grouping.requires_grad_(False)

    @torch.no_grad()
    def assign_groups(self) -> Tensor:
        """Return each user's group index. As in the authors' code, it has no gradient."""
        return self.grouping(self.users + self.adjacency.t() @ self.pois).argmax(1)

    def export(self) -> State:
        (user, poi), (num_users, num_pois) = self.pairs, self.size
        edge_index = torch.stack([user, self.assign_groups()[user] * num_pois + poi])
        size = num_users, self.num_groups * num_pois
        group_adjacency = Adjacency.from_edge_index(edge_index, self.edge_weight, size=size)
        copies = self.pois.repeat(self.num_groups, 1)
        users, copies = self.propagate(group_adjacency, self.users, copies)
        # The sum over the copies contains the input embedding `num_groups` times, not once.
        excess = (self.num_groups - 1) / (self.num_layers + 1) * self.pois
        return {USER: users, POI: copies.unflatten(0, (self.num_groups, -1)).sum(0) - excess}
