"""The user-POI matrix, and the base classes of the models that are computed from it."""

from dataclasses import dataclass

from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg.data import LBSN
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.recommenders.graph_recommender import GraphRecommender
from lbsn_pyg.schema import POI, USER, VISITS

EMBEDDING_STD = 0.1
"""The standard deviation of the normal distribution that initializes embeddings."""


def build_count_matrix(data: HeteroData) -> CSRMatrix:
    """Return the visit counts `[num_users + 1, num_pois]`. The last row is the unknown user's."""
    (user, poi), count = data[VISITS].edge_index, data[VISITS].num_visits
    return CSRMatrix.from_distinct_entries(
        user, poi, count, (data[USER].num_nodes + 1, data[POI].num_nodes)
    )


def build_binary_matrix(data: HeteroData) -> CSRMatrix:
    """Return `build_count_matrix(data)` with every stored count replaced by 1."""
    return build_count_matrix(data).binarize()


def compute_confidence(count: Tensor, count_weight: float) -> Tensor:
    """Return the loss weight of a pair with `count` visits. An unvisited pair has weight 1."""
    return 1 + count_weight * count.log1p()


@dataclass(kw_only=True, eq=False)
class VisitMatrixRecommender(GraphRecommender):
    """A recommender whose graph has only user-POI edges and friendships."""

    def graph(self, lbsn: LBSN) -> HeteroData:
        return self._build_graph(lbsn, relations=("friend", "visits"))

    def build_device_graph(self) -> HeteroData:
        """Build the `graph` of `self.lbsn` on `self.device`."""
        return self.graph(self.lbsn).to(self.device)


@dataclass(kw_only=True, eq=False)
class PerUserRecommender(VisitMatrixRecommender):
    """A recommender that ignores the time slot, and scores each distinct user of a batch once."""

    def score_users(self, user: Tensor) -> Tensor:
        """Return the scores `[len(user), num_pois]` for the distinct indices `user`."""
        raise NotImplementedError

    def score(self, user: Tensor, slot: Tensor) -> Tensor:
        unique_users, inverse = user.unique(return_inverse=True)
        return self.score_users(unique_users).contiguous().index_select(0, inverse)
