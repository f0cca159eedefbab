"""The discriminator of `LightDGI`, which scores each node against the summary of its subgraph.

Nodes are ordered by node type, then by subgraph. A segment is the nodes of one type in one
subgraph.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg.loader.merged import merge_edge_indices
from lbsn_pyg.nn.adjacency import Adjacency
from lbsn_pyg.nn.numerics import get_accumulation_dtype, promote_to_float32
from lbsn_pyg.ops.segments import compute_pointers


@dataclass(frozen=True)
class Discriminator:
    """Computes the logits `s' W h` of the real and the corrupted nodes of a batch.

    Args:
        weight: The bilinear weight `W`.
        sigmoid_summary: Whether the summary `s` is the sigmoid of the mean, or the mean itself.
    """

    weight: Tensor
    sigmoid_summary: bool

    def score_encoded(
        self, data: HeteroData, node_types: Collection[str], h_real: Tensor, h_corrupted: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the logits, given the concatenated encodings of the nodes of `node_types`."""
        sizes = _get_segment_sizes(data, node_types).to(h_real.device)
        nodes = torch.arange(len(h_real), device=h_real.device)
        segments = Adjacency(compute_pointers(sizes.flatten()), nodes, None, len(nodes))
        summaries = self._project_summaries(segments @ h_real, sizes)
        return (
            segments.compute_edge_dot_products(summaries, promote_to_float32(h_real)),
            segments.compute_edge_dot_products(summaries, promote_to_float32(h_corrupted)),
        )

    def score_linear(
        self, data: HeteroData, table: Tensor, indices: Tensor, num_layers: int
    ) -> tuple[Tensor, Tensor]:
        """Return the logits for the linear encoder `H = A^K E`, without computing `H`.

        The sum of `H` is `((A^K)' 1)' E` and the logits are `A^K (E W' s)`, so each message is a
        scalar instead of a vector.

        Args:
            data: The batch, whose normalized adjacency matrix is `A`.
            table: The embeddings `[num_embeddings, embedding_dim]`.
            indices: The rows of `table` that form the real and the corrupted `E`, `[2, num_nodes]`.
            num_layers: The exponent `K`.
        """
        source, target = merge_edge_indices(data)
        degree = target.bincount(minlength=indices.size(1)) + 1
        scale = degree.to(get_accumulation_dtype(table)).rsqrt()

        def propagate_scalars(x: Tensor, source: Tensor, target: Tensor) -> Tensor:
            for _ in range(num_layers):
                x = _AddNeighbors.apply(x * scale, source, target) * scale
            return x

        sizes = _get_segment_sizes(data, data.node_types).to(table.device)
        column_sums = propagate_scalars(torch.ones_like(scale), target, source)
        pooling = Adjacency(compute_pointers(sizes.flatten()), indices[0], column_sums, len(table))
        summaries = self._project_summaries(pooling @ table, sizes)
        pointers = compute_pointers(sizes.flatten().repeat(2))
        segments = Adjacency(pointers, indices.flatten(), None, len(table))
        real, corrupted = segments.compute_edge_dot_products(summaries.repeat(2, 1), table).view(
            2, -1
        )
        return propagate_scalars(real, source, target), propagate_scalars(corrupted, source, target)

    def _project_summaries(self, segment_sums: Tensor, sizes: Tensor) -> Tensor:
        """Return `s' W` for the subgraph of each segment, given each segment's sum of `H`."""
        mean = segment_sums.view(*sizes.shape, -1).sum(0) / sizes.sum(0).clamp(min=1)[:, None]
        summary = mean.sigmoid() if self.sigmoid_summary else mean
        return (summary @ self.weight).repeat(len(sizes), 1)


def _get_segment_sizes(data: HeteroData, node_types: Collection[str]) -> Tensor:
    """Return the node counts `[len(node_types), num_subgraphs]`."""
    stores = [data[node_type] for node_type in node_types]
    if all("ptr" in store for store in stores):
        return torch.stack([store.ptr for store in stores]).diff()
    return torch.tensor([[store.num_nodes] for store in stores], device="cpu")


class _AddNeighbors(torch.autograd.Function):
    """`(A + I) @ x` for a vector `x`, with a backward pass twice as fast as autograd's."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, source: Tensor, target: Tensor) -> Tensor:
        ctx.reversed_edges = target, source
        return x.scatter_add(0, target, x.contiguous().index_select(0, source))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _AddNeighbors.apply(grad, *ctx.reversed_edges), None, None
