"""LightGCN: BPR on embeddings that are propagated over the user-POI graph."""

from dataclasses import dataclass

from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg.nn import Adjacency
from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.baselines.bpr import BPR, BPRObjective
from lbsn_pyg.recommenders.options import Count, Positive
from lbsn_pyg.recommenders.training.loop import Objective
from lbsn_pyg.schema import POI, USER


@dataclass(kw_only=True, eq=False)
class LightGCN(BPR):
    """`bpr` on the mean of the input embeddings and of each propagation layer's output.

    A layer multiplies the embeddings by the symmetrically normalized adjacency matrix.

    Args:
        num_layers: The number of propagation layers.

    Example:
        >>> model = lbsn_pyg.fit(lbsn, "lightgcn", num_layers=2, epochs=1)
        >>> len(model.recommend(7, k=3, new_only=True))
        3
    """

    name = "lightgcn"

    num_layers: Count = 3
    l2: Positive = 0.002
    lr: Positive = 0.1

    def objective(self, data: HeteroData) -> Objective:
        return LightGCNObjective(data, self)


class LightGCNObjective(BPRObjective):
    """The BPR loss on the output of LightGCN's layers."""

    def __init__(self, data: HeteroData, options: LightGCN) -> None:
        super().__init__(data, options)
        self.num_layers = options.num_layers
        user, poi = self.pairs
        self.edge_weight = (user.bincount()[user] * poi.bincount()[poi]).rsqrt()
        self.adjacency = Adjacency.from_edge_index(self.pairs, self.edge_weight, size=self.size)

    def export(self) -> State:
        users, pois = self.propagate(self.adjacency, self.users, self.pois)
        return {USER: users, POI: pois}

    def propagate(self, adjacency: Adjacency, users: Tensor, pois: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean of the inputs and of all layers. `adjacency` is POIs by users."""
        user_sum, poi_sum = users, pois
        for _ in range(self.num_layers):
            users, pois = adjacency.t() @ pois, adjacency @ users
            user_sum, poi_sum = user_sum + users, poi_sum + pois
        return user_sum / (self.num_layers + 1), poi_sum / (self.num_layers + 1)
