"""A constant sparse matrix with differentiable products."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lbsn_pyg.nn.numerics import promote_to_float32
from lbsn_pyg.ops.bounds import validate_edge_index
from lbsn_pyg.ops.csr import CSRMatrix

# Elements gathered per chunk of dot products: few enough for a CPU cache, or enough to fill a GPU.
_CPU_CHUNK_NUMEL = 2**17
_GPU_CHUNK_NUMEL = 2**26


class Adjacency:
    """A sparse matrix `[num_targets, num_sources]` for which `adjacency @ x` sums messages.

    On a CPU, the product is about twice as fast as with a torch sparse tensor. It is differentiable
    in `x`, but not in the weights. The backward pass multiplies by the transpose, which is built
    on first use and cached. Under `torch.compile`, products run eagerly, with a graph break.

    Args:
        rowptr: The CSR row pointers `[num_targets + 1]`. Unlike `from_edge_index`, the constructor
            does not validate its indices.
        col: The source node of each entry.
        weight: The value of each entry, or `None` for ones.
        num_sources: The number of columns.
        symmetric: Whether the caller guarantees that the matrix equals its transpose.

    Shapes:
        - **input:** `[num_sources, channels]`
        - **output:** `[num_targets, channels]`, in float32 or float64

    Example:
        >>> edge_index = torch.tensor([[0, 1, 2], [0, 0, 1]])
        >>> Adjacency.from_edge_index(edge_index, size=(3, 2)) @ torch.ones(3, 1)
        tensor([[2.],
                [1.]])
    """

    def __init__(
        self,
        rowptr: Tensor,
        col: Tensor,
        weight: Tensor | None,
        num_sources: int,
        symmetric: bool = False,
    ) -> None:
        weight = _get_weight_or_ones(weight, col).detach()
        self.rows = CSRMatrix(rowptr.int(), col.int(), weight, num_sources)
        self.shape = (len(rowptr) - 1, num_sources)
        self.symmetric = symmetric

    @classmethod
    def from_rows(cls, rows: CSRMatrix, symmetric: bool = False) -> "Adjacency":
        """Wrap the `CSRMatrix` `rows`, to make products with it differentiable."""
        return cls(rows.ptr, rows.col, rows.value, rows.num_cols, symmetric)

    @classmethod
    @torch.compiler.disable
    def from_edge_index(
        cls,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        *,
        size: tuple[int, int],
        symmetric: bool = False,
    ) -> "Adjacency":
        """Build the matrix from an edge list in any order. `size` is `(sources, targets)`."""
        validate_edge_index(edge_index, *size)
        source, target = edge_index[0], edge_index[1]
        weight = _get_weight_or_ones(edge_weight, source)
        csr = CSRMatrix.from_distinct_entries(target, source, weight, size[::-1])
        return cls.from_rows(csr, symmetric)

    def t(self) -> "Adjacency":
        """Return the transpose, in which every edge is reversed."""
        return self if self.symmetric else self._transpose

    def degree(self) -> Tensor:
        """Return the weighted in-degree of each target, which is the sum of its row."""
        return self._degree

    def to(self, device: torch.device | str) -> "Adjacency":
        """Return a copy on `device`."""
        ptr, col, weight = (x.to(device) for x in (self.rows.ptr, self.rows.col, self.rows.value))
        return Adjacency(ptr, col, weight, self.shape[1], self.symmetric)

    # TorchDynamo fails on an autograd function that takes a `CSRMatrix` built in the same graph.
    @torch.compiler.disable
    def __matmul__(self, x: Tensor) -> Tensor:
        if x.dim() != 2 or len(x) != self.shape[1]:
            raise ValueError(f"Cannot multiply shapes {self.shape} and {tuple(x.shape)}.")
        return _SparseMatmul.apply(promote_to_float32(x), self)

    @torch.compiler.disable
    def compute_edge_dot_products(self, targets: Tensor, sources: Tensor) -> Tensor:
        """Return `targets[i] @ sources[j]` for each stored entry `(i, j)`, ignoring its weight."""
        return _EdgeDotProducts.apply(targets, sources, self.rows)

    def __repr__(self) -> str:
        return f"Adjacency(shape={self.shape}, entries={len(self.rows.col)})"

    @cached_property
    def _transpose(self) -> "Adjacency":
        return Adjacency.from_rows(self.rows.t())

    @cached_property
    def _degree(self) -> Tensor:
        return self.rows.sum_rows()


def _get_weight_or_ones(weight: Tensor | None, col: Tensor) -> Tensor:
    return torch.ones_like(col, dtype=torch.float32) if weight is None else weight


class _SparseMatmul(torch.autograd.Function):
    """`adjacency @ x`, whose backward pass uses the cached transpose."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, adjacency: Adjacency) -> Tensor:
        ctx.adjacency = adjacency
        return adjacency.rows @ x.detach()  # With `x` detached, the kernel saves no backward state.

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.adjacency.t() @ grad, None


class _EdgeDotProducts(torch.autograd.Function):
    """A dot product per entry. The gradients are sparse products, so no gathered rows are saved."""

    @staticmethod
    def forward(ctx: Any, targets: Tensor, sources: Tensor, csr: CSRMatrix) -> Tensor:
        ctx.csr = csr
        ctx.save_for_backward(targets, sources)
        chunk_numel = _CPU_CHUNK_NUMEL if targets.is_cpu else _GPU_CHUNK_NUMEL
        chunk_size = max(1, chunk_numel // targets.size(1))
        chunks = zip(csr.row.split(chunk_size), csr.col.split(chunk_size), strict=True)
        return torch.cat(
            [sources.index_select(0, j).mul_(targets.index_select(0, i)).sum(1) for i, j in chunks]
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        targets, sources = ctx.saved_tensors
        grad_matrix = Adjacency.from_rows(ctx.csr.with_values(grad.contiguous()))
        return grad_matrix @ sources, grad_matrix.t() @ targets, None
