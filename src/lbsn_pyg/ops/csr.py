"""The package's sparse matrix."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from lbsn_pyg.errors import InputError
from lbsn_pyg.ops import csr_kernels, segments

type CSRArrays = tuple[np.ndarray, np.ndarray, np.ndarray]

MAX_KERNEL_INDEX = 2**31 - 1
"""Kernels read 32-bit pointers and columns, which halves their memory traffic."""

_NO_ROWS = np.zeros(1, np.uint32), np.zeros(0, np.uint32), np.zeros(0, np.float32)
_thread_state = threading.local()


class CSRMatrix:
    """An immutable matrix in compressed sparse row format.

    Most methods use torch and run on any device. Those that read `arrays` run Numba kernels: they
    need a CPU matrix with non-negative values, and return float32 rows with unsorted columns.

    Args:
        ptr: The index of each row's first entry, then the number of entries `[num_rows + 1]`.
        col: Each entry's column `[nnz]`.
        value: Each entry's value `[nnz]`.
        num_cols: The number of columns.

    Example:
        >>> CSRMatrix(torch.tensor([0, 1, 2]), torch.tensor([2, 0]), torch.ones(2), 3).to_dense()
        tensor([[0., 0., 1.],
                [1., 0., 0.]])
    """

    def __init__(self, ptr: Tensor, col: Tensor, value: Tensor, num_cols: int) -> None:
        self.ptr, self.col, self.value = ptr, col, value
        self.num_rows, self.num_cols = len(ptr) - 1, num_cols

    @classmethod
    def from_coo(cls, row: Tensor, col: Tensor, value: Tensor, shape: tuple[int, int]) -> Self:
        """Build from entries in any order. Duplicates are summed, and columns are sorted."""
        keys, entry = (row * shape[1] + col).unique(return_inverse=True)
        total = value.new_zeros(len(keys)).index_add_(0, entry, value)
        first_keys = torch.arange(shape[0] + 1, device=row.device) * shape[1]
        return cls(torch.searchsorted(keys, first_keys), keys % shape[1], total, shape[1])

    @classmethod
    def from_coo_arrays(
        cls, row: np.ndarray, col: np.ndarray, value: np.ndarray, shape: tuple[int, int]
    ) -> Self:
        """Build from NumPy entries. Duplicates are summed and zeros dropped, without sorting."""
        row, col = np.ascontiguousarray(row, np.int64), np.ascontiguousarray(col, np.int64)
        value, sums = value.astype(np.float32), get_scratch_buffer(shape[1], np.float32)
        if not len(row) == len(col) == len(value):
            raise InputError("row, col and value must have the same length.")
        return cls.from_arrays(csr_kernels.sum_entries(row, col, value, shape[0], sums), shape[1])

    @classmethod
    def from_distinct_entries(
        cls, row: Tensor, col: Tensor, value: Tensor, shape: tuple[int, int]
    ) -> Self:
        """Build faster than `from_coo`: entries are not summed, and keep their order in a row."""
        ptr, order = segments.group_by(row, shape[0])
        return cls(ptr, col.index_select(0, order), value.index_select(0, order), shape[1])

    @classmethod
    def from_padded(cls, col: np.ndarray, value: np.ndarray, num_cols: int) -> Self:
        """Build from arrays `[num_rows, width]`. A zero value or an invalid column is padding."""
        col, value = np.ascontiguousarray(col, np.int64), np.ascontiguousarray(value, np.float32)
        if col.ndim != 2 or col.shape != value.shape:
            raise InputError(
                f"Indices and weights must share a shape [rows, n], not {col.shape} and "
                f"{value.shape}."
            )
        return cls.from_arrays(csr_kernels.compress_rows(col, value, num_cols), num_cols)

    @classmethod
    def from_indices(cls, col: np.ndarray, num_cols: int) -> Self:
        """Build one-hot rows from `col` `[num_rows]`. An invalid column gives an empty row."""
        return cls.from_padded(col[:, None], np.ones((len(col), 1), np.float32), num_cols)

    @classmethod
    def from_arrays(cls, arrays: CSRArrays, num_cols: int) -> Self:
        """Wrap a kernel's output. Its tensors are created only if a torch method needs them."""
        _check_kernel_size(len(arrays[1]), num_cols)
        matrix = cls.__new__(cls)
        matrix.arrays, matrix.num_rows, matrix.num_cols = arrays, len(arrays[0]) - 1, num_cols
        return matrix

    @classmethod
    def from_scipy(cls, matrix: Any) -> Self:
        """Convert a SciPy sparse matrix of any format."""
        matrix = matrix.tocsr()
        ptr, col = torch.from_numpy(matrix.indptr), torch.from_numpy(matrix.indices)
        return cls(ptr, col, torch.from_numpy(np.asarray(matrix.data, np.float32)), matrix.shape[1])

    @classmethod
    def identity(cls, size: int) -> Self:
        """Return the identity matrix on the CPU."""
        ptr = np.arange(size + 1, dtype=np.uint32)
        return cls.from_arrays((ptr, ptr[:-1], np.ones(size, np.float32)), size)

    @classmethod
    def cat(cls, parts: Sequence["CSRMatrix"]) -> Self:
        """Concatenate the rows of `parts`."""
        ptr = segments.compute_pointers(torch.cat([part.lengths for part in parts]))
        col, value = torch.cat([p.col for p in parts]), torch.cat([p.value for p in parts])
        return cls(ptr, col, value, parts[0].num_cols)

    @cached_property
    def arrays(self) -> CSRArrays:
        """`ptr`, `col` and `value` as kernels take them, validated because kernels do not check.

        The indices are unsigned, so that Numba emits no test for negative ones.
        """
        ptr, col, value = (x.detach().numpy() for x in (self.ptr, self.col, self.value))
        _check_kernel_size(len(col), self.num_cols)
        if ptr[0] != 0 or not ptr[-1] == len(col) == len(value) or (ptr[1:] < ptr[:-1]).any():
            raise InputError(f"A sparse matrix's ptr must rise from 0 to its {len(col)} entries.")
        if len(col) and not 0 <= col.min() <= col.max() < self.num_cols:
            raise InputError(f"A sparse matrix's columns must be from 0 to {self.num_cols - 1}.")
        value = np.ascontiguousarray(value, np.float32)
        if len(value) and not 0 <= value.min() <= value.max() < np.inf:
            raise InputError("A sparse matrix's values must be finite and non-negative.")
        ptr, col = (np.ascontiguousarray(x, np.int32).view(np.uint32) for x in (ptr, col))
        return ptr, col, value

    @cached_property
    def ptr(self) -> Tensor:
        return torch.from_numpy(self.arrays[0].view(np.int32))

    @cached_property
    def col(self) -> Tensor:
        return torch.from_numpy(self.arrays[1].view(np.int32))

    @cached_property
    def value(self) -> Tensor:
        return torch.from_numpy(self.arrays[2])

    @cached_property
    def lengths(self) -> Tensor:
        """The number of entries in each row."""
        return self.ptr.diff()

    @cached_property
    def row(self) -> Tensor:
        """Each entry's row."""
        return torch.repeat_interleave(self.lengths, output_size=len(self.col))

    def __getitem__(self, rows: Tensor) -> "CSRMatrix":
        """Select `rows`, in the given order."""
        lengths = self.lengths.index_select(0, rows)
        entry, row = segments.expand_ranges(self.ptr.index_select(0, rows), lengths)
        col, value = self.col.gather(0, entry), self.value.gather(0, entry)
        selected = CSRMatrix(segments.compute_pointers(lengths), col, value, self.num_cols)
        selected.row = row
        return selected

    def with_values(self, value: Tensor | np.ndarray) -> "CSRMatrix":
        """Return a matrix with the same entries and new values. An array becomes float32."""
        return CSRMatrix(self.ptr, self.col, _to_tensor(value), self.num_cols)

    def binarize(self) -> "CSRMatrix":
        """Replace each positive value with 1."""
        return self.with_values((self.value > 0).to(self.value.dtype))

    def t(self) -> "CSRMatrix":
        """Return the transpose."""
        shape = self.num_cols, self.num_rows
        return CSRMatrix.from_distinct_entries(self.col, self.row, self.value, shape)

    def sum_rows(self) -> Tensor:
        """Return the sum of each row."""
        return self.value.new_zeros(self.num_rows).index_add_(0, self.row, self.value)

    def sum_columns(self) -> Tensor:
        """Return the sum of each column."""
        return self.value.new_zeros(self.num_cols).index_add_(0, self.col, self.value)

    def scale(
        self, rows: Tensor | np.ndarray | None = None, cols: Tensor | np.ndarray | None = None
    ) -> "CSRMatrix":
        """Multiply each row by its factor in `rows`, and each column by its factor in `cols`."""
        value = self.value
        if rows is not None:
            value = value * _to_tensor(rows).index_select(0, self.row)
        if cols is not None:
            value = value * _to_tensor(cols).index_select(0, self.col)
        return self.with_values(value)

    def normalize_rows(self, smoothing: float = 0.0) -> "CSRMatrix":
        """Divide each non-empty row by its sum plus `smoothing`."""
        return self.scale(rows=1 / (self.sum_rows() + smoothing).clamp(min=1e-30))

    def keep_top_k(self, k: int | np.ndarray, by: Tensor | None = None) -> "CSRMatrix":
        """Keep at most `k` entries of each row.

        Args:
            k: The limit. Without `by`, it may be an array with a limit for each row.
            by: Each entry's priority. By default, a kernel keeps the highest values in `arrays`.
        """
        if by is None:
            if isinstance(k, int) and len(self.arrays[1]) <= k:  # Usual for a single query.
                return self
            limits = np.array(k, np.int64, ndmin=1)
            return self.from_arrays(csr_kernels.keep_top_k(self.arrays, limits), self.num_cols)
        assert isinstance(k, int)
        if not (self.lengths > k).any():
            return self
        order = by.argsort(descending=True, stable=True)
        order = order[segments.argsort_stable(self.row[order])]
        kept = segments.find_unique(order[self._compute_offsets() < k])
        ptr = segments.compute_pointers(self.lengths.clamp(max=k))
        return CSRMatrix(ptr, self.col[kept], self.value[kept], self.num_cols)

    def multiply_top_k(
        self, other: "CSRMatrix", k: int, exclude: "CSRMatrix | None" = None
    ) -> "CSRMatrix":
        """Return the `k` highest entries in each row of `self @ other` that `exclude` lacks.

        The cost is proportional to the entries read from `other`, not to its size.
        """
        sums = get_scratch_buffer(other.num_cols, np.float32)
        excluded = _NO_ROWS if exclude is None else exclude.arrays
        product = csr_kernels.multiply_top_k(self.arrays, other.arrays, k, excluded, sums)
        return self.from_arrays(product, other.num_cols)

    def multiply_at(self, other: "CSRMatrix", columns: np.ndarray) -> np.ndarray:
        """Evaluate `self @ other` at selected columns. An invalid column gives 0.

        Shapes:
            `self` has `groups * group_size` rows, and `columns` is `[groups, n]`. Returns
            `[groups, n, group_size]`.
        """
        columns = np.ascontiguousarray(columns, np.int64)
        group_size = self.num_rows // max(len(columns), 1)
        scratch = get_scratch_buffer(other.num_cols)
        return csr_kernels.multiply_at(self.arrays, other.arrays, columns, group_size, scratch)

    def find_offsets(self, columns: np.ndarray) -> np.ndarray:
        """Return the offset of each of `columns` `[num_rows, n]` within its row, or -1."""
        if len(columns) != self.num_rows:
            raise InputError(f"Expected {self.num_rows} rows of indices, but got {len(columns)}.")
        columns = np.ascontiguousarray(columns, np.int64)
        return csr_kernels.find_offsets(self.arrays, columns, get_scratch_buffer(self.num_cols))

    def __matmul__(self, dense: Tensor) -> Tensor:
        return F.embedding_bag(
            self.col,
            dense.contiguous(),
            self.ptr,
            mode="sum",
            per_sample_weights=self.value.to(dense.dtype),
            include_last_offset=True,
        )

    def to_padded(self) -> tuple[Tensor, Tensor]:
        """Return each row's columns and values `[num_rows, max_length]`, padded with zeros."""
        width, index = max(int(self.lengths.max()), 1), (self.row, self._compute_offsets())
        col, value = (
            x.new_zeros(self.num_rows, width).index_put_(index, x) for x in (self.col, self.value)
        )
        return col, value

    def to_dense(self) -> Tensor:
        """Return the matrix as a dense tensor."""
        dense = self.value.new_zeros(self.num_rows, self.num_cols)
        return dense.index_put_((self.row, self.col), self.value)

    def to_scipy(self) -> csr_array:
        """Return a SciPy view of `arrays`. Methods that sort it in place must not be called."""
        ptr, col, value = self.arrays
        shape = self.num_rows, self.num_cols
        return csr_array((value, col.view(np.int32), ptr.view(np.int32)), shape)

    def _compute_offsets(self) -> Tensor:
        """Return each entry's offset within its row."""
        return torch.arange(len(self.col), device=self.col.device) - self.ptr[self.row]


def get_scratch_buffer(size: int, dtype: type = np.uint32) -> np.ndarray:
    """Return `size` zeros of a 32-bit `dtype` from this thread's sparse accumulator.

    A kernel must reset every element that it writes. Its cost then depends on the number of
    elements that it uses, and not on `size`.
    """
    if len(getattr(_thread_state, "buffer", ())) <= size:
        _thread_state.buffer = np.zeros(size + 1, np.uint32)
    return _thread_state.buffer[:size].view(dtype)


def _to_tensor(values: Tensor | np.ndarray) -> Tensor:
    if isinstance(values, np.ndarray):
        return torch.from_numpy(values.astype(np.float32, copy=False))
    return values


def _check_kernel_size(entry_count: int, num_cols: int) -> None:
    if entry_count > MAX_KERNEL_INDEX or num_cols > MAX_KERNEL_INDEX:
        raise InputError(
            f"A sparse matrix has {entry_count:,} entries and {num_cols:,} columns, but the limit "
            f"for each is {MAX_KERNEL_INDEX:,}. Fit separate models on parts of the data."
        )
