"""The `hgcnr` recommender."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch_geometric.data import HeteroData

from lbsn_pyg.data import LBSN
from lbsn_pyg.loader import RandomWalkLoader
from lbsn_pyg.nn import HGCNR
from lbsn_pyg.nn.models.hgcnr_views import VIEWS, Side, View
from lbsn_pyg.recommenders.embedding import EmbeddingRecommender
from lbsn_pyg.recommenders.models.hgcnr_objectives import (
    FullGraphObjective,
    SampledObjective,
    TrainingOptions,
)
from lbsn_pyg.recommenders.options import BelowOne, Count, Weight
from lbsn_pyg.recommenders.training.loop import Objective
from lbsn_pyg.recommenders.training.trained import Trained
from lbsn_pyg.schema import VISITS

_ACTIVATIONS = {"linear": None, "relu": F.relu, "leaky_relu": F.leaky_relu, "tanh": torch.tanh}
_WALK_LENGTH = 16

_MAX_FULL_GRAPH_NODES = 250_000
"""Above this number of users and POIs, a full-graph step takes seconds and gigabytes."""


@dataclass(kw_only=True, eq=False)
class HGCNRRecommender(TrainingOptions, Trained, EmbeddingRecommender):
    """Ranks POIs by the dot product of `lbsn_pyg.nn.HGCNR` embeddings.

    docs/hgcnr.md has the equations and the paper's settings.

    Args:
        channels, num_layers, views, unlayered, window_hours, dropout, identity_init: See `HGCNR`.
        activation: The activation function after each layer.
        sampled: Whether to train on sampled subgraphs instead of the full graph. By default,
            graphs with more than 250,000 users and POIs are sampled.
        num_roots: The number of 16-step random walks per sampled subgraph.
        batch_share: The fraction of a step's user-POI edges that are prediction targets.
        hide_batch: Whether the target edges are removed from the message-passing graph.
        steps_per_epoch: The number of steps per epoch. A sampled epoch is extended until the total
            length of its walks reaches the number of user-POI edges.
        pool_size, rating_weight: See `bpr_loss`.
        l2: The weight of the L2 penalty, relative to the loss summed over all user-POI edges.
        matrix_l2: The weight of the matrices' squared distance from their initial values. With
            None, it equals the weight of the embeddings' penalty.
        lr, matrix_lr: Adam's learning rates for the embeddings and for the weight matrices.
        averaging: The decay of the parameters' moving average; 0 disables it. Sampled training
            ignores it, because each update would read all embeddings.

    Example:
        >>> model = lbsn_pyg.fit(lbsn, "hgcnr", channels=16, epochs=1)
        >>> model.embeddings("poi").shape[1]
        16
    """

    name = "hgcnr"
    task = "discover"

    channels: Count = 64
    num_layers: Count = 3
    views: tuple[View, ...] = VIEWS
    unlayered: tuple[Side, ...] = ()
    window_hours: Weight = 6.0
    activation: Literal["linear", "relu", "leaky_relu", "tanh"] = "linear"
    dropout: BelowOne = 0.0
    identity_init: bool = True
    sampled: bool | None = None
    num_roots: Count = 512
    max_epochs: int = 30

    def graph(self, lbsn: LBSN) -> HeteroData:
        relations = ("friend", "visits", "transition")
        return self._build_graph(lbsn, relations=relations)

    def objective(self, data: HeteroData) -> Objective:
        sampled = self.sampled
        if sampled is None:
            # `data` is smaller during validation, which must use the mode of the final training.
            sampled = self.lbsn.num_users + self.lbsn.num_pois > _MAX_FULL_GRAPH_NODES
        model = HGCNR(
            data,
            self.channels,
            self.num_layers,
            views=self.views,
            unlayered=self.unlayered,
            window_hours=self.window_hours,
            act=_ACTIVATIONS[self.activation],
            dropout=self.dropout,
            identity_init=self.identity_init,
            sparse=sampled and self.should_use_sparse_gradients(data),
        )
        if sampled:
            return SampledObjective(self._create_loader(data), model, self)
        return FullGraphObjective(data, model, self)

    def _create_loader(self, data: HeteroData) -> RandomWalkLoader:
        """Create a loader of this rank's subgraphs, one per step."""
        step_count = data[VISITS].num_edges // (self.num_roots * _WALK_LENGTH)
        step_count = max(step_count, self.steps_per_epoch)
        return RandomWalkLoader(
            data,
            self.num_roots,
            _WALK_LENGTH,
            num_subgraphs=self.world.get_shard_size(step_count),
            batch_size=1,
            seed=self.seed,
        )
