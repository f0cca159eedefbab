import pytest
import torch

from lbsn_pyg import InputError
from lbsn_pyg.nn.adjacency import Adjacency

# Directed, unsorted, not square, with a duplicate edge, an unused source and two empty rows.
EDGE_INDEX = torch.tensor([[2, 0, 1, 0, 2], [3, 1, 3, 0, 3]])
WEIGHT = torch.tensor([0.5, 2.0, -1.0, 3.0, 0.25], dtype=torch.float64)


def make_dense_matrix(weight):
    matrix = torch.zeros(5, 4, dtype=torch.float64)
    return matrix.index_put((EDGE_INDEX[1], EDGE_INDEX[0]), weight, accumulate=True)


@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_product_transpose_and_degree_match_dense_matrix(weight):
    adjacency = Adjacency.from_edge_index(EDGE_INDEX, weight, size=(4, 5))
    expected = make_dense_matrix(torch.ones_like(WEIGHT) if weight is None else weight)
    x = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(adjacency @ x, expected @ x)
    torch.testing.assert_close(adjacency.t() @ torch.eye(5).double(), expected.t())
    torch.testing.assert_close(adjacency.degree().double(), expected.sum(1))
    assert torch.autograd.gradcheck(adjacency.__matmul__, x)


def test_transpose_is_cached_and_symmetric_matrix_is_its_own_transpose():
    adjacency = Adjacency.from_edge_index(EDGE_INDEX, size=(4, 5))
    assert adjacency.t() is adjacency.t()
    symmetric = Adjacency.from_edge_index(
        torch.tensor([[0, 1], [1, 0]]), size=(2, 2), symmetric=True
    )
    assert symmetric.t() is symmetric


def test_empty_edge_index_gives_zeros():
    x = torch.randn(4, 3, requires_grad=True)
    out = Adjacency.from_edge_index(EDGE_INDEX[:, :0], size=(4, 5)) @ x
    out.sum().backward()
    assert torch.equal(out, torch.zeros(5, 3))
    assert torch.equal(x.grad, torch.zeros(4, 3))


def test_sums_stay_in_float32_under_autocast():
    x = torch.randn(4, 3).bfloat16()
    with torch.autocast("cpu"):
        out = Adjacency.from_edge_index(EDGE_INDEX, WEIGHT, size=(4, 5)) @ x
    torch.testing.assert_close(out, make_dense_matrix(WEIGHT).float() @ x.float())


def test_mismatched_feature_shape_is_rejected():
    with pytest.raises(ValueError, match="shapes"):
        Adjacency.from_edge_index(EDGE_INDEX, size=(4, 5)) @ torch.ones(5, 3)


@pytest.mark.parametrize("size", [(2, 5), (4, 3)])
def test_out_of_range_edge_index_is_rejected(size):
    with pytest.raises(InputError, match="edge_index"):
        Adjacency.from_edge_index(EDGE_INDEX, size=size)


def test_edge_dot_products_match_dense_product():
    adjacency = Adjacency.from_edge_index(EDGE_INDEX, size=(4, 5))
    targets, sources = (torch.randn(n, 3, dtype=torch.float64, requires_grad=True) for n in (5, 4))
    expected = (targets @ sources.t())[[0, 1, 3, 3, 3], [0, 0, 2, 1, 2]]
    torch.testing.assert_close(adjacency.compute_edge_dot_products(targets, sources), expected)
    assert torch.autograd.gradcheck(adjacency.compute_edge_dot_products, (targets, sources))


def test_edge_dot_products_use_one_chunk_on_an_accelerator(monkeypatch):
    with torch.device("meta"):
        matrix = Adjacency(torch.arange(1001), torch.arange(500_000), None, 1000)
        vectors = torch.ones(1000, 64)
    chunks, cat = [], torch.cat
    monkeypatch.setattr(torch, "cat", lambda parts: chunks.extend(parts) or cat(parts))
    assert matrix.compute_edge_dot_products(vectors, vectors).shape == (500_000,)
    assert len(chunks) == 1
