"""The base class of the convolutions: neighbor sums and degrees for every adjacency format."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size
from torch_geometric.utils import is_sparse, spmm, to_edge_index

from lbsn_pyg.errors import InputError
from lbsn_pyg.nn.adjacency import Adjacency
from lbsn_pyg.nn.numerics import get_accumulation_dtype, promote_to_float32


class BipartiteGraph(NamedTuple):
    """A layer's edges, and the numbers of nodes that send and that receive messages."""

    edge_index: Adj | Adjacency
    edge_weight: OptTensor
    num_sources: int
    num_targets: int


class WeightedSum(MessagePassing):
    """A layer in which each target sums the features of its sources, scaled by the edge weights.

    Args:
        **kwargs: Additional arguments of `MessagePassing`, such as `aggr` and `flow`.
    """

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("aggr", "sum")
        super().__init__(**kwargs)

    def unpack_inputs(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj | Adjacency,
        edge_weight: OptTensor,
        size: Size,
    ) -> tuple[Tensor, OptTensor, BipartiteGraph]:
        """Return the source features, the target features and the graph, for either `flow`."""
        x_source, x_target = (x, x) if isinstance(x, Tensor) else self._order_by_flow(x)
        if isinstance(edge_index, Adjacency):
            if edge_weight is not None:
                raise InputError("edge_weight must be None, as an Adjacency has its own weights.")
            edge_index = edge_index if self.flow == "source_to_target" else edge_index.t()
        num_targets = None if size is None else self._order_by_flow(size)[1]
        if num_targets is None:
            num_targets = self._infer_num_targets(x_source, x_target, edge_index)
        elif x_target is not None and x_target.shape[self.node_dim] != num_targets:
            raise InputError(
                f"size={size} does not match the {x_target.shape[self.node_dim]} target nodes in x."
            )
        graph = BipartiteGraph(edge_index, edge_weight, x_source.shape[self.node_dim], num_targets)
        return x_source, x_target, graph

    def sum_neighbors(self, x: Tensor, graph: BipartiteGraph) -> Tensor:
        """Aggregate the source features `x` at each target of `graph`."""
        if isinstance(graph.edge_index, Adjacency):
            if self.aggr not in ("sum", "add"):
                raise InputError(
                    f"An Adjacency supports only aggr='sum'. For {self.aggr!r}, pass an edge list."
                )
            return graph.edge_index @ x
        size = self._order_by_flow((graph.num_sources, graph.num_targets))
        x_pair = self._order_by_flow((x, None))
        # propagate_type: (x: Tuple[OptTensor, OptTensor], edge_weight: OptTensor)
        return self.propagate(graph.edge_index, x=x_pair, edge_weight=graph.edge_weight, size=size)

    def compute_degree(
        self, graph: BipartiteGraph, side: Literal["source", "target"], x: Tensor
    ) -> Tensor:
        """Return the weighted degree of each node on `side`, shaped to broadcast like `x`."""
        edge_index, edge_weight, *sizes = graph
        endpoint = int(side == "target")
        zeros = x.new_zeros(sizes[endpoint], dtype=get_accumulation_dtype(x))
        if isinstance(edge_index, Adjacency):
            adjacency = edge_index if side == "target" else edge_index.t()
            return self._align_to_node_dim(zeros + adjacency.degree(), x)
        if is_sparse(edge_index):  # A sparse tensor holds the transposed adjacency matrix.
            edge_index, edge_weight = to_edge_index(edge_index)
            endpoint = 1 - endpoint
        node = self._order_by_flow((edge_index[0], edge_index[1]))[endpoint]
        weight = zeros.new_ones(len(node)) if edge_weight is None else edge_weight.to(zeros)
        return self._align_to_node_dim(zeros.index_add(0, node, weight), x)

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        return x_j if edge_weight is None else self._align_to_node_dim(edge_weight, x_j) * x_j

    def message_and_aggregate(self, adj_t: Adj, x: OptPairTensor) -> Tensor:
        with torch.autocast(x[0].device.type, enabled=False):  # `spmm` lacks half precision.
            return spmm(adj_t, promote_to_float32(x[0]), reduce=self.aggr)

    def _order_by_flow(self, pair: Any) -> Any:
        return pair if self.flow == "source_to_target" else (pair[1], pair[0])

    def _align_to_node_dim(self, values: Tensor, x: Tensor) -> Tensor:
        return values.view([-1] + [1] * (x.dim() - 1 - self.node_dim % x.dim()))

    def _infer_num_targets(
        self, x_source: Tensor, x_target: OptTensor, edge_index: Adj | Adjacency
    ) -> int:
        if x_target is not None:
            return x_target.shape[self.node_dim]
        if isinstance(edge_index, Adjacency):
            return edge_index.shape[0]
        if is_sparse(edge_index):
            return int(edge_index.size(0))
        return x_source.shape[self.node_dim]  # The default of `MessagePassing`.
