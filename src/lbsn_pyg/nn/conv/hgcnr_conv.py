"""HGCNR's graph convolution."""

from typing import Any

from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from lbsn_pyg.errors import InputError
from lbsn_pyg.nn.adjacency import Adjacency
from lbsn_pyg.nn.conv.weighted_sum import BipartiteGraph, WeightedSum
from lbsn_pyg.nn.numerics import compute_inverse_sqrt


class HGCNRConv(WeightedSum):
    r"""The convolution over one HGCNR subgraph, from sources :math:`j` to targets :math:`i`.

    .. math::
        \mathbf{x}'_i = \mathbf{W}_1 \mathbf{x}_i +
        \mathbf{W}_2 \sum_{j \to i} \frac{e_{ji}}{\sqrt{d_i d_j}} \mathbf{x}_j

    :math:`e_{ji}` is the edge weight, :math:`d_i` the weighted in-degree of :math:`i`, and
    :math:`d_j` the weighted out-degree of :math:`j`. If the target features are `None`, the first
    term is omitted.

    Args:
        in_channels: The size of each input sample, or a pair of sizes for sources and targets.
            -1 infers the size from the first input.
        out_channels: The size of each output sample.
        root_weight: If `False`, the layer omits :math:`\mathbf{W}_1` and adds self-loops of
            weight 1 instead. This is the paper's social layer, for a single node type.
        normalize: If `False`, the layer neither divides by degrees nor adds self-loops.
        **kwargs: Additional arguments of `MessagePassing`, such as `aggr` and `flow`.

    Shapes:
        - **input:** features `[num_nodes, in_channels]`, or a pair for sources and targets; an
          edge list `[2, num_edges]` with optional weights `[num_edges]`, or the transposed
          adjacency matrix as a torch sparse tensor, a `SparseTensor` or an `Adjacency`
        - **output:** `[num_targets, out_channels]`

    Example:
        >>> users, pois = torch.randn(2, 16), torch.randn(3, 4)
        >>> visits = torch.tensor([[0, 0, 1], [0, 1, 2]])
        >>> HGCNRConv((16, 4), 8)((users, pois), visits).shape
        torch.Size([3, 8])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        root_weight: bool = True,
        normalize: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.in_channels, self.out_channels, self.normalize = in_channels, out_channels, normalize
        channel_pair = (in_channels,) * 2 if isinstance(in_channels, int) else in_channels
        source_channels, target_channels = self._order_by_flow(channel_pair)
        options: dict[str, Any] = {"bias": False, "weight_initializer": "glorot"}
        self.lin_neighbors = Linear(source_channels, out_channels, **options)
        self.lin_root = Linear(target_channels, out_channels, **options) if root_weight else None

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin_neighbors.reset_parameters()
        if self.lin_root is not None:
            self.lin_root.reset_parameters()

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj | Adjacency,
        edge_weight: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        """Apply the convolution. `size` is `(num_sources, num_targets)`."""
        x_source, x_target, graph = self.unpack_inputs(x, edge_index, edge_weight, size)
        aggregate = self._sum_normalized if self.normalize else self.sum_neighbors
        # A linear map commutes with the sum, so it is applied on the side with fewer nodes.
        if graph.num_sources < graph.num_targets and self.aggr in ("sum", "add"):
            out = aggregate(self.lin_neighbors(x_source), graph)
        else:
            out = self.lin_neighbors(aggregate(x_source, graph))
        if self.lin_root is None or x_target is None:
            return out
        return self.lin_root(x_target).add_(out)

    def _sum_normalized(self, x: Tensor, graph: BipartiteGraph) -> Tensor:
        has_self_loops = self.lin_root is None
        if has_self_loops and graph.num_sources != graph.num_targets:
            raise InputError(
                "With root_weight=False, sources and targets must be the same nodes, but there are "
                f"{graph.num_sources} sources and {graph.num_targets} targets."
            )
        x = x * compute_inverse_sqrt(self.compute_degree(graph, "source", x) + has_self_loops)
        out = self.sum_neighbors(x, graph)
        scale = compute_inverse_sqrt(self.compute_degree(graph, "target", x) + has_self_loops)
        return (out + x if has_self_loops else out) * scale
