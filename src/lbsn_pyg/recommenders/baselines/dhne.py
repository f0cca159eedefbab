"""DHNE: a classifier of observed against corrupted (user, POI, slot) hyperedges."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, ModuleDict, Parameter
from torch_geometric.data import HeteroData
from torch_geometric.utils import scatter

from lbsn_pyg.data import LBSN
from lbsn_pyg.nn.adjacency import Adjacency
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.ops.segments import find_nonzero
from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.baselines.blocks import compute_block_size
from lbsn_pyg.recommenders.baselines.hyperedges import get_hyperedges
from lbsn_pyg.recommenders.embedding import EmbeddingRecommender
from lbsn_pyg.recommenders.options import Count, Positive, Weight
from lbsn_pyg.recommenders.training.loop import Objective
from lbsn_pyg.recommenders.training.trained import Trained
from lbsn_pyg.schema import NO_SLOT, POI, SLOT, USER

_RECONSTRUCTION_FRACTION = 0.125
"""The fraction of the nodes whose features are reconstructed in a step."""


@dataclass(kw_only=True, eq=False)
class DHNE(Trained, EmbeddingRecommender):
    """Encodes each node's co-occurrence counts, and scores a triple with a two-layer network.

    Args:
        dim: The embedding dimension.
        hidden: The hidden dimension of the scoring network.
        num_negatives: The number of corrupted copies of each check-in.
        reconstruction: The weight of the autoencoders' mean squared error.
        cosine: Whether to rank by `cos(user, poi) + cos(slot, poi)` instead of the network's logit.
        lr: Adam's learning rate.
        batch_size: The number of check-ins per step.
        steps_per_epoch: The number of steps per epoch.

    Example:
        >>> model = lbsn_pyg.fit(lbsn, "dhne", hidden=8, epochs=1, steps_per_epoch=5)
        >>> model.state["hidden_slot"].shape
        torch.Size([168, 8])
    """

    name = "dhne"

    dim: Count = 64
    hidden: Count = 64
    num_negatives: Count = 5
    reconstruction: Weight = 1.0
    cosine: bool = False
    lr: Positive = 0.01
    batch_size: Count = 4096
    steps_per_epoch: Count = 100
    max_epochs: int = 12
    patience: int = 3

    def graph(self, lbsn: LBSN) -> HeteroData:
        return self._build_graph(lbsn, relations=())

    def objective(self, data: HeteroData) -> Objective:
        return DHNEObjective(data, self)

    def score(self, user: Tensor, slot: Tensor) -> Tensor:
        if self.cosine:
            return super().score(user, slot)
        queries, pois = self.state[f"hidden_{USER}"][user], self.state[f"hidden_{POI}"]
        if SLOT in self.state:
            slots = self.state[f"hidden_{SLOT}"]
            queries = queries + slots[slot].where((slot != NO_SLOT)[:, None], slots.mean(0))
        block_size = compute_block_size(pois.numel(), self.device, minimum=1)
        # tanh(x) = 2 sigmoid(2x) - 1, and sigmoid is faster.
        queries, pois, output = 2 * queries, 2 * pois, self.state["output"]
        sigmoid_sums = torch.cat(
            [(block[:, None] + pois).sigmoid_() @ output for block in queries.split(block_size)]
        )
        return 2 * sigmoid_sums - output.sum() + self.state["output_bias"]


class Autoencoder(torch.nn.Module):
    """A one-layer autoencoder of the sparse `features` of one node type."""

    def __init__(self, features: CSRMatrix, dim: int) -> None:
        super().__init__()
        self.features, self.matrix = features, Adjacency.from_rows(features)
        self.encoder, self.decoder = (
            Parameter(torch.nn.init.xavier_uniform_(torch.empty(features.num_cols, dim)))
            for _ in range(2)
        )
        self.bias = Parameter(torch.zeros(dim))
        self.decoder_bias = Parameter(torch.zeros(features.num_cols))

    def forward(self) -> tuple[Tensor, Tensor]:
        """Return all nodes' codes, and the mean squared error on sampled nodes' stored features."""
        codes = torch.tanh(self.matrix @ self.encoder + self.bias)
        nodes = find_nonzero(torch.rand(len(codes), device=codes.device) < _RECONSTRUCTION_FRACTION)
        rows = self.features[nodes]
        logits = Adjacency.from_rows(rows).compute_edge_dot_products(
            codes.index_select(0, nodes), self.decoder
        )
        decoded = torch.sigmoid(logits + self.decoder_bias.index_select(0, rows.col))
        return codes, (decoded - rows.value).square().sum() / max(len(rows.col), 1)


class DHNEObjective(Objective):
    """Binary cross-entropy on observed and corrupted check-ins, plus the reconstruction error.

    Attributes:
        coders: The autoencoder of each node type.
        first: The scoring network's first layer, as one `Linear` per node type. Summing their
            outputs is equivalent to one layer on the concatenated codes.
    """

    def __init__(self, data: HeteroData, options: DHNE) -> None:
        super().__init__()
        self.options = options
        self.members, self.node_counts = get_hyperedges(data)
        features = count_cooccurrences(self.members, self.node_counts, data.checkin_count)
        self.coders = ModuleDict({key: Autoencoder(x, options.dim) for key, x in features.items()})
        self.first = ModuleDict({key: Linear(options.dim, options.hidden) for key in features})
        self.output = Linear(options.hidden, 1)

    def batches(self) -> Iterator[Tensor]:
        """Yield node indices `[node types, 1 + num_negatives, batch_size]`.

        The observed check-in comes first. Each negative replaces one of its nodes at random.
        """
        checkins, options = torch.stack(list(self.members.values())), self.options
        (type_count, checkin_count), device = checkins.shape, checkins.device
        node_counts = checkins.new_tensor(list(self.node_counts.values()))[:, None, None]
        shape = options.num_negatives, min(options.batch_size, checkin_count)
        for _ in range(options.steps_per_epoch):
            positives = checkins[:, None, torch.randint(checkin_count, shape[1:], device=device)]
            replaced_type = torch.randint(type_count, shape, device=device)
            replacement = torch.randint(2**62, shape, device=device) % node_counts
            is_replaced = replaced_type == torch.arange(type_count, device=device)[:, None, None]
            yield torch.cat([positives, torch.where(is_replaced, replacement, positives)], 1)

    def forward(self, nodes: Tensor) -> Tensor:
        hidden_terms, reconstruction_loss = [], 0.0
        for (node_type, autoencoder), index in zip(self.coders.items(), nodes, strict=True):
            codes, squared_error = autoencoder()
            hidden_terms.append(self.first[node_type](codes).index_select(0, index.flatten()))
            reconstruction_loss = reconstruction_loss + squared_error
        logits = self.output(reduce(torch.add, hidden_terms).tanh_()).view(nodes.shape[1:])
        loss = F.softplus(torch.cat([-logits[:1], logits[1:]])).mean()
        return loss + self.options.reconstruction * reconstruction_loss

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam(self.parameters(), self.options.lr, fused=True)]

    def export(self) -> State:
        state = {"output": self.output.weight[0], "output_bias": self.output.bias}
        for node_type, autoencoder in self.coders.items():
            codes, _ = autoencoder()
            state[node_type] = F.normalize(codes)
            state[f"hidden_{node_type}"] = self.first[node_type](codes)
        return state


def count_cooccurrences(
    members: dict[str, Tensor], node_counts: dict[str, int], checkin_count: Tensor
) -> dict[str, CSRMatrix]:
    """Count each node's check-ins with each node of the other types, by node type.

    Each column is divided by its maximum. `members` and `node_counts` are from `get_hyperedges`.
    """
    features = {}
    for node_type, nodes in members.items():
        columns, num_columns = [], 0
        for other_type in members:
            if other_type != node_type:
                columns.append(members[other_type] + num_columns)
                num_columns += node_counts[other_type]
        row, value = nodes.repeat(len(columns)), checkin_count.repeat(len(columns))
        shape = node_counts[node_type], num_columns
        counts = CSRMatrix.from_coo(row, torch.cat(columns), value, shape)
        features[node_type] = counts.scale(cols=1 / scatter(counts.value, counts.col, reduce="max"))
    return features
