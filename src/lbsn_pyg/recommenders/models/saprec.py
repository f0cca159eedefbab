"""The `saprec` recommender: lightDGI on sampled subgraphs, with a cosine score."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg.data import LBSN
from lbsn_pyg.errors import InputError
from lbsn_pyg.loader import NodeHopLoader, RandomWalkLoader, SubgraphLoader, UserWalkLoader
from lbsn_pyg.nn import LightDGI, RowAdam
from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.embedding import EmbeddingRecommender
from lbsn_pyg.recommenders.options import Count, Positive
from lbsn_pyg.recommenders.training.loop import Objective
from lbsn_pyg.recommenders.training.trained import Trained
from lbsn_pyg.schema import RELATIONS, RelationName

Sampler = Literal["random-walk", "node-hop", "user-walk"]

LOADERS: dict[Sampler, type[SubgraphLoader]] = {
    "random-walk": RandomWalkLoader,
    "node-hop": NodeHopLoader,
    "user-walk": UserWalkLoader,
}
_SAMPLER_OPTIONS = {
    "random-walk": ("num_roots", "walk_length"),
    "node-hop": ("num_nodes", "num_neighbors"),
    "user-walk": ("num_walks", "walk_length", "num_checkins"),
}


@dataclass(kw_only=True, eq=False)
class SAPRec(Trained, EmbeddingRecommender):
    """The SAPRec paper's method, with DGI's sigmoid added to equation 10.

    The score is `cos(user, poi) + cos(slot, poi)`, on embeddings propagated over the full graph.
    It is less accurate than ranking by visit counts; see docs/saprec.md.

    Args:
        sampler: The loader that samples the subgraphs.
        num_roots, walk_length, num_nodes, num_neighbors, num_walks, num_checkins: Arguments of
            that loader. The defaults are the paper's.
        num_subgraphs: The number of subgraphs per epoch.
        batch_size: The number of subgraphs per step.
        dim, num_layers, feature_transform, sigmoid_summary: See `LightDGI`.
        lr: Adam's learning rate.
        max_distance_km, relations: See `LBSN.to_hetero_data`.

    Example:
        >>> model = lbsn_pyg.fit(lbsn, "saprec", sampler="user-walk", num_subgraphs=8, epochs=1)
        >>> model.embeddings("slot").shape
        (168, 128)
    """

    name = "saprec"

    sampler: Sampler = "random-walk"
    num_roots: Count | None = None
    walk_length: int | None = None
    num_nodes: Count | None = None
    num_neighbors: Count | None = None
    num_walks: Count | None = None
    num_checkins: int | None = None
    num_subgraphs: Count = 2000
    batch_size: Count = 32
    dim: Count = 128
    num_layers: int = 1
    feature_transform: bool = False
    sigmoid_summary: bool = True
    lr: Positive = 0.001
    max_distance_km: Positive = 10.0
    relations: tuple[RelationName, ...] = RELATIONS
    max_epochs: int = 20
    patience: int = 2

    def check_options(self) -> None:
        accepted = _SAMPLER_OPTIONS[self.sampler]
        for name in self._get_sampler_options().keys() - accepted:
            raise InputError(
                f"sampler={self.sampler!r} takes {', '.join(accepted)}, not {name}. "
                f"Remove {name}, or choose another sampler."
            )

    def _get_sampler_options(self) -> dict[str, Any]:
        """Return the loader arguments that are not None."""
        names = chain.from_iterable(_SAMPLER_OPTIONS.values())
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def graph(self, lbsn: LBSN) -> HeteroData:
        """Build the graph without node and edge attributes, which batches would copy unused."""
        data = self._build_graph(
            lbsn, max_distance_km=self.max_distance_km, relations=self.relations
        )
        for store in [*data.node_stores, *data.edge_stores]:
            for name in set(store) - {"num_nodes", "edge_index"}:
                del store[name]
        return data

    def objective(self, data: HeteroData) -> Objective:
        model = self.create_module(data, sparse=self.should_use_sparse_gradients(data))
        return InfomaxObjective(data, model, self.create_loader(data), self.lr)

    def create_module(self, data: HeteroData, sparse: bool = False) -> LightDGI:
        """Create an untrained `LightDGI` for the nodes of `data`."""
        return LightDGI(
            data.num_nodes_dict,
            self.dim,
            self.num_layers,
            self.feature_transform,
            self.sigmoid_summary,
            sparse,
        )

    def create_loader(self, data: HeteroData) -> SubgraphLoader:
        """Create the loader of this rank's shard of each batch of subgraphs."""
        return LOADERS[self.sampler](
            data,
            num_subgraphs=self.world.get_shard_size(self.num_subgraphs),
            batch_size=self.world.get_shard_size(self.batch_size),
            seed=self.seed,
            **self._get_sampler_options(),
        )


class InfomaxObjective(Objective):
    """lightDGI's contrastive loss on each batch of `loader`."""

    def __init__(
        self, data: HeteroData, model: LightDGI, loader: SubgraphLoader, lr: float
    ) -> None:
        super().__init__()
        self.data = data
        self.adjacency = model.build_adjacency(data, symmetric=True)
        self.model = model
        self.loader = loader
        self.lr = lr

    def batches(self) -> Iterable[Any]:
        return self.loader

    def forward(self, batch: Any) -> Tensor:
        return self.model.loss(batch)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [RowAdam(self.parameters(), self.lr)]

    def export(self) -> State:
        embeddings = self.model(self.data, self.adjacency)
        return {node_type: F.normalize(h) for node_type, h in embeddings.items()}
