import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import HeteroConv
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from lbsn_pyg.nn import Adjacency, LightDGIConv

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse:UserWarning")

# Directed and unsorted, with a self-loop. Node 4 is isolated.
EDGE_INDEX = torch.tensor([[2, 0, 1, 0, 3, 2], [1, 1, 2, 0, 0, 3]])
WEIGHT = torch.tensor([0.5, 2.0, 1.5, 3.0, 0.25, 1.0], dtype=torch.float64)
FORMATS = [
    "edge list",
    "EdgeIndex",
    "coo",
    "csr",
    "Adjacency",
    pytest.param(
        "SparseTensor", marks=pytest.mark.skipif(not WITH_TORCH_SPARSE, reason="needs torch-sparse")
    ),
]


def make_dense_matrix(weight, size=(5, 5)):
    weight = torch.ones_like(WEIGHT) if weight is None else weight
    return weight.new_zeros(size[::-1]).index_put((EDGE_INDEX[1], EDGE_INDEX[0]), weight)


def make_graph(edge_format, weight, size=(5, 5)):
    return {
        "edge list": lambda: (EDGE_INDEX, weight),
        "EdgeIndex": lambda: (EdgeIndex(EDGE_INDEX, sparse_size=size), weight),
        "coo": lambda: (make_dense_matrix(weight, size).to_sparse_coo(),),
        "csr": lambda: (make_dense_matrix(weight, size).to_sparse_csr(),),
        "Adjacency": lambda: (Adjacency.from_edge_index(EDGE_INDEX, weight, size=size),),
        "SparseTensor": lambda: (SparseTensor.from_edge_index(EDGE_INDEX, weight, size).t(),),
    }[edge_format]()


def normalize_adjacency(matrix):
    """Apply SAPRec's equation 8."""
    with_loops = matrix + torch.eye(len(matrix))
    inverse_sqrt_degree = torch.diag(with_loops.sum(1) ** -0.5)
    return inverse_sqrt_degree @ with_loops @ inverse_sqrt_degree


def make_features(num_nodes):
    return torch.randn(num_nodes, 3, dtype=torch.float64, requires_grad=True)


def assert_close_with_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(out.sin().sum(), inputs) for out in (actual, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("weight", [None, WEIGHT])
@pytest.mark.parametrize("edge_format", FORMATS)
def test_every_format_matches_dense_equation(edge_format, weight):
    x = make_features(5)
    out = LightDGIConv()(x, *make_graph(edge_format, weight))
    assert_close_with_gradients(out, normalize_adjacency(make_dense_matrix(weight)) @ x, x)


@pytest.mark.parametrize("edge_format", FORMATS)
def test_bipartite_input_gives_target_rows_of_undirected_graph(edge_format):
    x, block = (make_features(6), make_features(4)), make_dense_matrix(WEIGHT, (6, 4))
    undirected = torch.zeros(10, 10, dtype=torch.float64)
    undirected[6:, :6], undirected[:6, 6:] = block, block.t()
    out = LightDGIConv()(x, *make_graph(edge_format, WEIGHT, (6, 4)))
    assert_close_with_gradients(out, (normalize_adjacency(undirected) @ torch.cat(x))[6:], x)


@pytest.mark.parametrize("edge_format", FORMATS)
def test_bfloat16_input_is_accumulated_in_float32(edge_format):
    x = torch.randn(5, 3).bfloat16()
    with torch.autocast("cpu"):
        out = LightDGIConv()(x, *make_graph(edge_format, WEIGHT.float()))
    torch.testing.assert_close(
        out, normalize_adjacency(make_dense_matrix(WEIGHT.float())) @ x.float()
    )


def test_edge_weight_gradient_matches_dense_equation():
    x, weight = make_features(5), WEIGHT.clone().requires_grad_()
    out = LightDGIConv()(x, EDGE_INDEX, weight)
    assert_close_with_gradients(out, normalize_adjacency(make_dense_matrix(weight)) @ x, weight)


def test_empty_edge_index_returns_input():
    x = make_features(5)
    assert torch.equal(LightDGIConv()(x, EDGE_INDEX[:, :0]), x)


def test_edge_mask_affects_only_the_masked_edge():
    conv, x = LightDGIConv(), torch.eye(5)
    set_masks(conv, (torch.arange(6) != 4).float(), EDGE_INDEX, apply_sigmoid=False)
    masked = conv(x, EDGE_INDEX)
    clear_masks(conv)
    assert (masked != conv(x, EDGE_INDEX)).nonzero().tolist() == [[0, 3]]


def test_layer_works_in_hetero_conv():
    x, edge_type = {"a": make_features(6), "b": make_features(4)}, ("a", "to", "b")
    out = HeteroConv({edge_type: LightDGIConv(), ("b", "to", "a"): LightDGIConv()})(
        x, {edge_type: EDGE_INDEX}
    )
    assert torch.equal(out["b"], LightDGIConv()((x["a"], x["b"]), EDGE_INDEX))


def test_edge_list_compiles_without_graph_break():
    x, compiled = make_features(5), torch.compile(LightDGIConv(), fullgraph=True, backend="eager")
    torch.testing.assert_close(
        compiled(x, EDGE_INDEX, WEIGHT), normalize_adjacency(make_dense_matrix(WEIGHT)) @ x
    )
