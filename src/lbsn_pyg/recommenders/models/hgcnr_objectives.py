"""HGCNR's training objectives, for the full graph and for sampled subgraphs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg.loader import SubgraphLoader
from lbsn_pyg.nn import HGCNR, RowAdam, bpr_loss
from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.options import BelowOne, Count, Positive, Range, Weight
from lbsn_pyg.recommenders.training.loop import Objective
from lbsn_pyg.sampler import NegativeSampler
from lbsn_pyg.schema import POI, REV_VISITS, USER, VISITS

_ADAM_BETAS = (0.9, 0.99)


@dataclass(kw_only=True, eq=False)
class TrainingOptions:
    """The options that the objectives read. `HGCNRRecommender` documents them."""

    batch_share: Annotated[Positive, Range("below 1", lambda value: value < 1)] = 0.4
    hide_batch: bool = True
    steps_per_epoch: Count = 10
    pool_size: Count | None = 1024
    rating_weight: Weight = 0.3
    l2: Weight = 0.08
    matrix_l2: Weight | None = 1.0
    lr: Positive = 0.1
    matrix_lr: Weight = 0.001
    averaging: BelowOne = 0.9


class _HGCNRObjective(Objective):
    """The optimizer and the BPR loss that both training modes share."""

    def __init__(self, data: HeteroData, model: HGCNR, options: TrainingOptions) -> None:
        super().__init__()
        self.data, self.model, self.options = data, model, options
        self.l2 = options.l2 / data[VISITS].num_edges
        self.matrix_l2 = self.l2 if options.matrix_l2 is None else options.matrix_l2

    def optimizers(self) -> list[torch.optim.Optimizer]:
        groups = [
            {"params": self.model.inputs.parameters(), "lr": self.options.lr},
            {"params": self.model.matrices(), "lr": self.options.matrix_lr},
        ]
        return [RowAdam(groups, betas=_ADAM_BETAS)]

    def sample_target_mask(self, data: HeteroData) -> Tensor:
        """Select each user-POI edge of `data` as a target with probability `batch_share`."""
        visits = data[VISITS].edge_index
        return torch.rand(visits.size(1), device=visits.device) < self.options.batch_share

    def compute_ranking_loss(
        self, z: State, data: HeteroData, is_target: Tensor, negatives: NegativeSampler
    ) -> Tensor:
        """Compute `bpr_loss` of the embeddings `z` on the user-POI edges in `is_target`."""
        visits = data[VISITS]
        return bpr_loss(
            z,
            visits.edge_index[:, is_target],
            negatives,
            visits.rating[is_target] if "rating" in visits else None,
            pool_size=self.options.pool_size,
            rating_weight=self.options.rating_weight,
        )


class FullGraphObjective(_HGCNRObjective):
    """Propagates over the full graph at each step. A batch is a mask of the target edges."""

    def __init__(self, data: HeteroData, model: HGCNR, options: TrainingOptions) -> None:
        super().__init__(data, model, options)
        self.averaging = options.averaging
        self.subgraphs = model.subgraphs(data)
        self.negatives = _create_negative_sampler(data)

    def batches(self) -> Iterator[Tensor]:
        return (self.sample_target_mask(self.data) for _ in range(self.options.steps_per_epoch))

    def forward(self, is_target: Tensor) -> Tensor:
        subgraphs = self.subgraphs
        if self.options.hide_batch:
            message_graph = _remove_target_edges(self.data, is_target)
            subgraphs = subgraphs | self.model.subgraphs(message_graph, over=(VISITS, REV_VISITS))
        z = self.model(self.data, subgraphs)
        loss = self.compute_ranking_loss(z, self.data, is_target, self.negatives)
        return loss + self.model.penalty(self.l2, self.matrix_l2)

    def export(self) -> State:
        return self.model(self.data, self.subgraphs)


class SampledObjective(_HGCNRObjective):
    """Propagates over one batch of `loader` at each step."""

    def __init__(self, loader: SubgraphLoader, model: HGCNR, options: TrainingOptions) -> None:
        super().__init__(loader.data, model, options)
        self.loader = loader
        self.degrees = _compute_degrees(loader.data)

    def batches(self) -> SubgraphLoader:
        return self.loader

    def forward(self, batch: HeteroData) -> Tensor:
        is_target, x = self.sample_target_mask(batch), self.model.embed(batch)
        message_graph = _remove_target_edges(batch, is_target) if self.options.hide_batch else batch
        z = self.model(message_graph, x_dict=x)
        # Each node's L2 penalty is weighted by the fraction of its edges that are in the batch.
        squared_norms = sum(
            degree / self.degrees[side][batch[side].n_id].clamp(min=1) @ x[side].square().sum(1)
            for side, degree in _compute_degrees(batch).items()
        )
        penalty = self.options.l2 / max(batch[VISITS].num_edges, 1) * squared_norms
        loss = self.compute_ranking_loss(z, batch, is_target, _create_negative_sampler(batch))
        return loss + penalty + self.matrix_l2 * self.model.compute_matrix_penalty()

    def export(self) -> State:
        return self.model(self.data)


def _remove_target_edges(data: HeteroData, is_target: Tensor) -> HeteroData:
    edge_ids = (~is_target).nonzero()[:, 0]
    return data.edge_subgraph({VISITS: edge_ids, REV_VISITS: edge_ids})


def _create_negative_sampler(data: HeteroData) -> NegativeSampler:
    return NegativeSampler(data[VISITS].edge_index, (data[USER].num_nodes, data[POI].num_nodes))


def _compute_degrees(data: HeteroData) -> State:
    """Return the number of user-POI edges of each node, by node type."""
    endpoints = zip((USER, POI), data[VISITS].edge_index, strict=True)
    return {side: node.bincount(minlength=data[side].num_nodes) for side, node in endpoints}
