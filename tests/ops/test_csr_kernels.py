import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from lbsn_pyg import InputError
from lbsn_pyg.ops import csr
from lbsn_pyg.ops.compiled import compile_kernel
from lbsn_pyg.ops.csr import CSRMatrix, get_scratch_buffer

RNG = np.random.default_rng(0)
# Small integers, so that sums are exact and many of them tie.
RIGHT_DENSE = RNG.integers(1, 4, (60, 60)) * (RNG.random((60, 60)) < 0.3)
RIGHT = CSRMatrix.from_coo_arrays(*RIGHT_DENSE.nonzero(), RIGHT_DENSE[RIGHT_DENSE > 0], (60, 60))
# The left factor has padding, duplicate entries, and two columns that `RIGHT` has no rows for.
LEFT_COL, LEFT_VALUE = RNG.integers(-1, 62, (24, 6)), RNG.integers(0, 3, (24, 6))
LEFT = CSRMatrix.from_padded(LEFT_COL, LEFT_VALUE, 62)
PRODUCT = ((LEFT_COL[:, :, None] == np.arange(60)) * LEFT_VALUE[:, :, None]).sum(1) @ RIGHT_DENSE


@pytest.fixture(autouse=True)
def _check_scratch_buffer_is_reset():
    yield
    assert not get_scratch_buffer(62).any()


def keep_top_k(dense, k):
    rank = np.argsort(-dense, axis=1, kind="stable").argsort(axis=1)
    return dense * (rank < k)


@pytest.mark.parametrize("k", [0, 1, 7, 80])
def test_top_k_breaks_ties_by_the_lower_column(k):
    assert_array_equal(RIGHT.keep_top_k(k).to_dense(), keep_top_k(RIGHT_DENSE, k))
    assert_array_equal(LEFT.multiply_top_k(RIGHT, k).to_dense(), keep_top_k(PRODUCT, k))


def test_top_k_takes_a_limit_for_each_row():
    k = RNG.integers(0, 30, 60)
    assert_array_equal(RIGHT.keep_top_k(k).to_dense(), keep_top_k(RIGHT_DENSE, k[:, None]))


def test_product_omits_the_excluded_entries():
    exclude = RIGHT[torch.arange(24)]
    expected = keep_top_k(PRODUCT * (RIGHT_DENSE[:24] == 0), 7)
    assert_array_equal(LEFT.multiply_top_k(RIGHT, 7, exclude).to_dense(), expected)


def test_product_at_duplicate_and_invalid_columns():
    columns = RNG.integers(-1, 63, (12, 30))
    groups = np.pad(PRODUCT, ((0, 0), (0, 4))).reshape(12, 2, 64)
    expected = np.take_along_axis(groups, columns[:, None], 2).transpose(0, 2, 1)
    assert_array_equal(LEFT.multiply_at(RIGHT, columns), expected)


def test_find_offsets():
    matrix = CSRMatrix.from_padded(np.array([[5, 3, -1], [1, 2, 3]]), np.ones((2, 3)), 9)
    offsets = matrix.find_offsets(np.array([[3, -1, 1], [3, 9, 5]]))
    assert offsets.tolist() == [[1, -1, -1], [2, -1, -1]]


def test_duplicate_coo_entries_are_summed():
    row, col = np.array([1, 0, 1]), np.array([2, 0, 2])
    matrix = CSRMatrix.from_coo_arrays(row, col, np.array([1, 2, 4]), (2, 3))
    assert matrix.to_dense().tolist() == [[2, 0, 0], [0, 0, 5]]


@pytest.mark.parametrize(
    ("ptr", "col", "value", "message"),
    [
        ([0, 2], [0], [1.0], "ptr must rise"),
        ([0, 2, 1], [0], [1.0], "ptr must rise"),
        ([0, 1], [3], [1.0], "columns must be from 0 to 2"),
        ([0, 1], [-1], [1.0], "columns must be from 0 to 2"),
        ([0, 1], [2**32], [1.0], "columns must be from 0 to 2"),
        ([0, 1], [0], [-1.0], "finite and non-negative"),
        ([0, 1], [0], [np.nan], "finite and non-negative"),
    ],
)
def test_invalid_matrix_never_reaches_a_kernel(ptr, col, value, message):
    with pytest.raises(InputError, match=message):
        CSRMatrix(*map(torch.tensor, (ptr, col, value)), 3).keep_top_k(1)


def test_pointers_beyond_32_bits_are_rejected(monkeypatch):
    monkeypatch.setattr(csr, "MAX_KERNEL_INDEX", len(RIGHT.col))
    with pytest.raises(InputError, match=f"{2 * len(RIGHT.col):,} entries"):
        CSRMatrix.cat([RIGHT, RIGHT]).keep_top_k(1)


def test_kernel_compiles_without_a_cache_directory():
    scope = {}
    exec("def double(x): return 2 * x", scope)  # Numba cannot cache a function without a file.
    assert compile_kernel(scope["double"])(21) == 42
