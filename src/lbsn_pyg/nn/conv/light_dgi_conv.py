"""SAPRec's "lite GCN" layer."""

from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from lbsn_pyg.nn.adjacency import Adjacency
from lbsn_pyg.nn.conv.weighted_sum import WeightedSum


class LightDGIConv(WeightedSum):
    r"""A graph convolution without parameters or activation (SAPRec's equations 8 and 9).

    .. math::
        \mathbf{X}' = \mathbf{D}^{-1/2} (\mathbf{A} + \mathbf{I}) \mathbf{D}^{-1/2} \mathbf{X}

    :math:`\mathbf{D}` is the diagonal matrix of the row sums of :math:`\mathbf{A} + \mathbf{I}`.
    Existing self-loops are treated as ordinary edges. Given a pair of feature matrices, the layer
    computes this product on the undirected bipartite graph and returns the rows of the targets.
    Target features that are `None` are treated as zeros.

    Args:
        **kwargs: Additional arguments of `MessagePassing`, such as `aggr` and `flow`.

    Shapes:
        - **input:** features `[num_nodes, channels]`, or a pair for sources and targets; an edge
          list `[2, num_edges]` with optional weights `[num_edges]`, or the transposed adjacency
          matrix as a torch sparse tensor, a `SparseTensor` or an `Adjacency`
        - **output:** `[num_targets, channels]`

    Example:
        >>> edge_index = torch.tensor([[0, 1], [1, 0]])
        >>> LightDGIConv()(torch.tensor([[2.0], [4.0], [7.0]]), edge_index).flatten()
        tensor([3.0000, 3.0000, 7.0000])
    """

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj | Adjacency,
        edge_weight: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        """Apply the convolution. `size` is `(num_sources, num_targets)`."""
        x_source, x_target, graph = self.unpack_inputs(x, edge_index, edge_weight, size)
        # Scaling the nodes before and after the sum is cheaper than weighting every edge.
        scale = (self.compute_degree(graph, "target", x_source) + 1).rsqrt()
        if isinstance(x, Tensor):
            x_source = x_target = x * scale
        else:
            x_source = x_source * (self.compute_degree(graph, "source", x_source) + 1).rsqrt()
            x_target = None if x_target is None else x_target * scale
        out = self.sum_neighbors(x_source, graph)
        return (out if x_target is None else out + x_target) * scale
