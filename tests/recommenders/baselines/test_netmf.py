import numpy as np
import pytest
from torch_geometric.utils import to_dense_adj

from lbsn_pyg.recommenders.baselines import netmf


@pytest.mark.parametrize("num_eigenpairs", [10, 256], ids=["Lanczos", "dense"])
def test_scores_equal_a_dense_svd_of_the_log_matrix(example, num_eigenpairs, monkeypatch):
    monkeypatch.setattr(netmf, "compute_block_size", lambda *_, **__: 7)
    model = example.fit_model("netmf", dim=90, window=3, num_eigenpairs=num_eigenpairs)
    adjacency = to_dense_adj(example.data.to_homogeneous().edge_index)[0].double().numpy()
    scale = np.diag(adjacency.sum(1) ** -0.5)
    values, vectors = np.linalg.eigh(scale @ adjacency @ scale)
    values, vectors = values[-num_eigenpairs:], scale @ vectors[:, -num_eigenpairs:]
    filtered = ((values + values**2 + values**3) / 3).clip(min=0)
    matrix = adjacency.sum() * vectors @ np.diag(filtered) @ vectors.T
    left, singular, _ = np.linalg.svd(np.log(matrix.clip(min=1)))
    z = left[:, :90] * np.sqrt(singular[:90])
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    users, pois, slots = np.split(z, np.cumsum(example.counts.shape))
    np.testing.assert_allclose(
        example.compute_scores(model, slot=2), (users + slots[2]) @ pois.T, atol=0.01
    )
