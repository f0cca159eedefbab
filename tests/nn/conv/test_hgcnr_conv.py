import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.nn import HeteroConv
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from lbsn_pyg.nn import Adjacency, HGCNRConv

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse:UserWarning")

# Directed, with one self-loop.
EDGE_INDEX = torch.tensor([[3, 0, 1, 0, 2, 2], [1, 1, 2, 0, 0, 3]])
WEIGHT = torch.tensor([0.4, 1.0, 0.2, 3.0, 0.8, 0.6], dtype=torch.float64)
FORMATS = {
    "edge list": lambda weight, size, _: (EDGE_INDEX, weight),
    "EdgeIndex": lambda weight, size, _: (EdgeIndex(EDGE_INDEX, sparse_size=size), weight),
    "Adjacency": lambda weight, size, _: (
        Adjacency.from_edge_index(EDGE_INDEX, weight, size=size),
    ),
    "coo": lambda weight, size, matrix: (matrix.to_sparse_coo(),),
    "csr": lambda weight, size, matrix: (matrix.to_sparse_csr(),),
    "csc": lambda weight, size, matrix: (matrix.to_sparse_csc(),),
}
if WITH_TORCH_SPARSE:
    FORMATS["SparseTensor"] = lambda weight, size, _: (
        SparseTensor.from_edge_index(EDGE_INDEX, weight, size).t(),
    )


def make_inputs(weight, size, channels):
    matrix = torch.zeros(size[::-1], dtype=torch.float64)
    matrix[EDGE_INDEX[1], EDGE_INDEX[0]] = 1 if weight is None else weight
    x = [torch.randn(n, w, dtype=torch.float64) for n, w in zip(size, channels, strict=True)]
    return matrix, *(features.requires_grad_() for features in x)


def normalize_symmetrically(matrix):
    return (matrix / torch.outer(matrix.sum(1), matrix.sum(0)).sqrt()).nan_to_num()


def assert_close_with_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(out.cos().sum(), inputs) for out in (actual, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("size", [(4, 6), (7, 5)])
@pytest.mark.parametrize("weight", [None, WEIGHT])
@pytest.mark.parametrize("edge_format", FORMATS)
def test_bipartite_layer_matches_dense_equation(edge_format, weight, size, normalize):
    matrix, sources, targets = make_inputs(weight, size, (3, 5))
    conv = HGCNRConv((3, 5), 2, normalize=normalize).double()
    out = conv((sources, targets), *FORMATS[edge_format](weight, size, matrix))
    aggregated = (normalize_symmetrically(matrix) if normalize else matrix) @ sources
    expected = targets @ conv.lin_root.weight.T + aggregated @ conv.lin_neighbors.weight.T
    assert_close_with_gradients(out, expected, [sources, targets, *conv.parameters()])


@pytest.mark.parametrize("edge_format", FORMATS)
def test_social_layer_has_one_weight_matrix_and_adds_self_loops(edge_format):
    matrix, x, _ = make_inputs(WEIGHT, (5, 5), (3, 3))
    conv = HGCNRConv(3, 2, root_weight=False).double()
    (weight,) = conv.parameters()
    expected = normalize_symmetrically(matrix + torch.eye(5)) @ x @ weight.T
    assert_close_with_gradients(
        conv(x, *FORMATS[edge_format](WEIGHT, (5, 5), matrix)), expected, [x, weight]
    )


def test_social_layer_rejects_bipartite_input():
    with pytest.raises(ValueError, match="same nodes"):
        HGCNRConv(3, 2, root_weight=False)((torch.ones(4, 3), torch.ones(5, 3)), EDGE_INDEX)


def test_empty_edge_index_gives_root_term():
    conv, x = HGCNRConv(3, 2), torch.randn(4, 3)
    torch.testing.assert_close(conv(x, EDGE_INDEX[:, :0]), conv.lin_root(x))


def test_lazy_initialization_works_in_hetero_conv():
    conv, edge_type = HGCNRConv((-1, -1), 2), ("a", "to", "b")
    x = {"a": torch.randn(4, 3), "b": torch.randn(6, 5)}
    out = HeteroConv({edge_type: conv})(x, {edge_type: EDGE_INDEX})
    torch.testing.assert_close(out["b"], conv((x["a"], x["b"]), EDGE_INDEX))


@pytest.mark.parametrize("size", [(4, 6), (7, 5)])
def test_edge_list_compiles_without_graph_break(size):
    _, *x = make_inputs(WEIGHT, size, (3, 3))
    conv = HGCNRConv(3, 2).double()
    compiled = torch.compile(conv, fullgraph=True, backend="eager")
    torch.testing.assert_close(
        compiled(tuple(x), EDGE_INDEX, WEIGHT), conv(tuple(x), EDGE_INDEX, WEIGHT)
    )


@pytest.mark.parametrize("size", [(4, 6), (7, 5)])
@pytest.mark.parametrize("edge_format", FORMATS)
def test_autocast_output_is_close_to_float32(edge_format, size):
    matrix, *x = (tensor.float() for tensor in make_inputs(WEIGHT, size, (3, 3)))
    conv, graph = HGCNRConv(3, 2), FORMATS[edge_format](WEIGHT.float(), size, matrix)
    with torch.autocast("cpu"):
        out = conv(tuple(x), *graph)
    torch.testing.assert_close(out.float(), conv(tuple(x), *graph), atol=0.1, rtol=0.1)
