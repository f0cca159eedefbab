import torch

from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.ops.svd import compute_right_singular_vectors


def make_random_matrix(num_rows, num_cols, num_entries):
    """Return a sparse matrix with duplicate entries and an empty first row, and its dense form."""
    generator = torch.Generator().manual_seed(0)
    row = torch.randint(1, num_rows, (num_entries,), generator=generator)
    col = torch.randint(num_cols, (num_entries,), generator=generator)
    value = torch.rand(num_entries, generator=generator, dtype=torch.float64) + 0.01
    dense = value.new_zeros(num_rows, num_cols).index_put_((row, col), value, accumulate=True)
    return CSRMatrix.from_coo(row, col, value, (num_rows, num_cols)), dense


def test_torch_methods_match_dense_operations():
    sparse, dense = make_random_matrix(7, 9, 40)
    rows, x = torch.tensor([3, 0, 3, 6]), torch.rand(9, 4, dtype=torch.float64)
    left, right = torch.rand(7, dtype=torch.float64), torch.rand(9, dtype=torch.float64)
    row_sums, is_top_2 = dense.sum(1, keepdim=True), dense >= dense.topk(2).values[:, -1:]
    for actual, expected in [
        (sparse[rows].to_dense(), dense[rows]),
        (sparse.t().to_dense(), dense.T),
        (sparse @ x, dense @ x),
        (sparse.sum_rows(), dense.sum(1)),
        (sparse.sum_columns(), dense.sum(0)),
        (sparse.binarize().to_dense(), dense.sign()),
        (sparse.scale(left, right).to_dense(), left.diag() @ dense @ right.diag()),
        (sparse.normalize_rows().to_dense(), (dense / row_sums).nan_to_num()),
        (sparse.normalize_rows(smoothing=2).to_dense(), dense / (row_sums + 2)),
        (sparse.keep_top_k(2, by=sparse.value).to_dense(), dense * is_top_2),
        (CSRMatrix.cat([sparse, sparse[rows]]).to_dense(), torch.cat([dense, dense[rows]])),
        (torch.zeros_like(dense).scatter_add(1, *sparse.to_padded()), dense),
    ]:
        torch.testing.assert_close(actual, expected)


def test_top_k_kernel_matches_the_torch_path():
    sparse, _ = make_random_matrix(7, 9, 40)
    expected = sparse.keep_top_k(2, by=sparse.value).to_dense().float()
    torch.testing.assert_close(sparse.keep_top_k(2).to_dense(), expected)


def test_singular_vectors_match_a_full_decomposition():
    sparse, dense = make_random_matrix(40, 60, 400)
    actual = compute_right_singular_vectors(sparse, 20, rounds=6)[:, :5]
    cosines = (actual * torch.linalg.svd(dense).Vh[:5].T).sum(0).abs()
    torch.testing.assert_close(cosines, torch.ones_like(cosines), atol=1e-4, rtol=0)
