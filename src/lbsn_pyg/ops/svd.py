"""Truncated singular value decomposition of a sparse matrix, on any device."""

import torch
from torch import Tensor

from lbsn_pyg.ops.csr import CSRMatrix

_POWER_ITERATIONS_PER_ROUND = 3


def compute_right_singular_vectors(matrix: CSRMatrix, rank: int, rounds: int = 3) -> Tensor:
    """Compute the leading right singular vectors `[num_cols, rank]` by subspace iteration.

    The start is seeded, so the result is deterministic. A vector whose singular value is about 0
    is returned as zeros. The last vectors converge slowest: for accurate ones, raise `rank` and
    drop the surplus.

    Args:
        matrix: The matrix to decompose.
        rank: The number of vectors, which are sorted by descending singular value.
        rounds: The number of QR orthonormalizations.
    """
    transpose = matrix.t()
    generator = torch.Generator("cpu").manual_seed(0)
    basis = torch.randn(matrix.num_rows, rank, generator=generator, device="cpu").to(matrix.value)
    for _ in range(rounds):
        for _ in range(_POWER_ITERATIONS_PER_ROUND):  # A product is far cheaper than a QR.
            basis = matrix @ (transpose @ basis)
        basis = torch.linalg.qr(basis).Q
    projected = transpose @ basis
    eigenvalues, eigenvectors = torch.linalg.eigh(projected.T @ projected)
    scale = torch.where(eigenvalues > 1e-5 * eigenvalues[-1], eigenvalues.rsqrt(), 0)
    return projected @ (eigenvectors * scale).flip(1)
