"""NetMF: an explicit factorization of the matrix that DeepWalk factorizes implicitly."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lbsn_pyg.data import LBSN
from lbsn_pyg.loader.merged import merge_edge_indices
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.baselines.blocks import compute_block_size
from lbsn_pyg.recommenders.embedding import EmbeddingRecommender
from lbsn_pyg.recommenders.graph_recommender import GraphRecommender
from lbsn_pyg.recommenders.options import Count

_POWER_ITERATIONS = 4


@dataclass(kw_only=True, eq=False)
class NetMF(GraphRecommender, EmbeddingRecommender):
    """Embeds the HINPR graph as a homogeneous graph, and scores `cos(user, poi) + cos(slot, poi)`.

    Args:
        dim: The embedding dimension.
        window: DeepWalk's context window size.
        num_eigenpairs: The number of leading eigenpairs that approximate the normalized adjacency
            matrix.
        cosine: Whether to normalize the embeddings. If False, the score is a sum of dot products.

    Example:
        >>> model = lbsn_pyg.fit(lbsn, "netmf", dim=16, window=2)
        >>> model.embeddings("slot").shape
        (168, 16)
    """

    name = "netmf"

    dim: Count = 128
    window: Count = 10
    num_eigenpairs: Count = 256
    cosine: bool = True

    def learn(self, lbsn: LBSN) -> State:
        data = self.graph(lbsn)
        factor = compute_deepwalk_factor(
            merge_edge_indices(data), data.num_nodes, self.num_eigenpairs, self.window
        ).to(self.device)
        blocks = factor.split(compute_block_size(len(factor), self.device, minimum=256))

        def multiply_by_log_matrix(x: Tensor) -> Tensor:
            return torch.cat([(block @ factor.T).clamp_(min=1).log_() @ x for block in blocks])

        initial_basis = torch.randn(len(factor), 2 * self.dim, device=self.device)
        embeddings = _factorize_symmetric(multiply_by_log_matrix, initial_basis)[:, : self.dim]
        embeddings = F.normalize(embeddings) if self.cosine else embeddings
        tables = embeddings.split([store.num_nodes for store in data.node_stores])
        return {key: table.clone() for key, table in zip(data.node_types, tables, strict=True)}


def compute_deepwalk_factor(
    edge_index: Tensor, num_nodes: int, num_eigenpairs: int, window: int
) -> Tensor:
    """Return `F` such that `F F'` approximates DeepWalk's matrix `M`.

    `M = vol(G) mean(P^1, ..., P^window) D^-1`, where `P` is the random walk's transition matrix.
    """
    from scipy.sparse.linalg import eigsh

    row, col = edge_index.numpy()
    scale = np.bincount(row, minlength=num_nodes).clip(min=1).astype(np.float32) ** -0.5
    weight = torch.from_numpy(scale[row] * scale[col])
    shape = num_nodes, num_nodes
    matrix = CSRMatrix.from_coo(edge_index[0], edge_index[1], weight, shape).to_scipy()
    if num_nodes <= 2 * num_eigenpairs:  # The Lanczos basis would be as large as the dense matrix.
        values, vectors = np.linalg.eigh(matrix.toarray())
    else:
        initial_vector = np.random.default_rng(0).random(num_nodes, np.float32)
        values, vectors = eigsh(matrix, num_eigenpairs, which="LA", v0=initial_vector, tol=1e-4)
    values, vectors = values[-num_eigenpairs:], vectors[:, -num_eigenpairs:]
    filtered = (values[:, None] ** np.arange(1, window + 1)).mean(1).clip(min=0)
    return torch.from_numpy(scale[:, None] * vectors * np.sqrt(len(row) * filtered)).float()


def _factorize_symmetric(multiply: Callable[[Tensor], Tensor], basis: Tensor) -> Tensor:
    """Return `U sqrt(S)` of the symmetric operator `multiply`, by subspace iteration on `basis`."""
    for _ in range(_POWER_ITERATIONS):
        basis = torch.linalg.qr(multiply(basis)).Q
    values, rotation = torch.linalg.eigh(basis.T @ multiply(basis))
    order = values.abs().argsort(descending=True, stable=True)
    return basis @ (rotation * values.abs().sqrt())[:, order]
