"""The Numba kernels behind `CSRMatrix`. A matrix argument is a `CSRMatrix.arrays` tuple.

A column of a left factor that has no row in the right factor contributes nothing. Scratch
buffers hold zeros on entry and on return.
"""

import numpy as np

from lbsn_pyg.errors import InputError
from lbsn_pyg.ops.compiled import compile_kernel
from lbsn_pyg.ops.top_k import encode_sort_key, select_top_keys

_NUM_DISCARD_CELLS = 8


@compile_kernel
def compress_rows(columns: np.ndarray, values: np.ndarray, num_cols: int) -> tuple:
    """Convert padded rows to CSR, keeping the positive entries whose column is in range."""
    ptr = np.zeros(len(columns) + 1, np.uint32)
    col, value = np.empty(columns.size, np.uint32), np.empty(columns.size, np.float32)
    count = 0
    for row in range(len(columns)):
        for i in range(columns.shape[1]):
            col[count], value[count] = columns[row, i], values[row, i]
            count += (values[row, i] > 0) & (0 <= columns[row, i] < num_cols)
        ptr[row + 1] = count
    return ptr, col[:count], value[:count]


@compile_kernel
def sum_entries(
    row: np.ndarray, col: np.ndarray, value: np.ndarray, num_rows: int, sums: np.ndarray
) -> tuple:
    """Convert COO entries to CSR by a counting sort, summing duplicates and dropping zeros."""
    row_end = np.zeros(num_rows + 1, np.int64)
    for i in range(len(row)):
        if not (0 <= row[i] < num_rows and 0 <= col[i] < len(sums) and 0 <= value[i] < np.inf):
            raise InputError("Sparse entries must be within the shape, finite and non-negative.")
        row_end[row[i] + 1] += 1
    for i in range(num_rows):
        row_end[i + 1] += row_end[i]
    out_col, out_value = np.empty(len(row), np.uint32), np.empty(len(row), np.float32)
    for i in range(len(row)):  # This advances each row's start to its end.
        out_col[row_end[row[i]]], out_value[row_end[row[i]]] = col[i], value[i]
        row_end[row[i]] += 1
    ptr, start, count = np.zeros(num_rows + 1, np.uint32), 0, 0
    for i in range(num_rows):
        for entry in range(start, row_end[i]):
            column = out_col[count] = out_col[entry]
            count += (sums[column] == 0) & (out_value[entry] > 0)
            sums[column] += out_value[entry]
        for entry in range(np.int64(ptr[i]), count):
            out_value[entry], sums[out_col[entry]] = sums[out_col[entry]], 0
        ptr[i + 1], start = count, row_end[i]
    return ptr, out_col[:count], out_value[:count]


@compile_kernel
def keep_top_k(matrix: tuple, k: np.ndarray) -> tuple:
    """Keep the `k[row]` highest entries of each row. A `k` of length 1 applies to all rows."""
    ptr, col, value = matrix
    out_ptr = np.zeros(len(ptr), np.uint32)
    for row in range(len(ptr) - 1):
        length = np.int64(ptr[row + 1] - ptr[row])
        out_ptr[row + 1] = out_ptr[row] + min(length, k[min(row, len(k) - 1)])
    if out_ptr[-1] == len(col):
        return matrix
    out_col, out_value = np.empty(out_ptr[-1], np.uint32), np.empty(out_ptr[-1], np.float32)
    keys = np.empty(len(col), np.int64)
    for row in range(len(ptr) - 1):
        count = 0
        for entry in range(ptr[row], ptr[row + 1]):
            keys[count] = encode_sort_key(value[entry], np.int64(col[entry]))
            count += 1
        start, end = out_ptr[row], out_ptr[row + 1]
        select_top_keys(keys, count, out_col[start:end], out_value[start:end])
    return out_ptr, out_col, out_value


@compile_kernel
def accumulate_row(
    left: tuple, row: int, right: tuple, sums: np.ndarray, nonzero_columns: np.ndarray
) -> int:
    """Add `left[row] @ right` to `sums`, list the columns that became positive, and count them."""
    left_ptr, left_col, left_value = left
    ptr, col, value = right
    count = 0
    for left_entry in range(left_ptr[row], left_ptr[row + 1]):
        source, factor = left_col[left_entry], left_value[left_entry]
        if source < len(ptr) - 1:
            for entry in range(ptr[source], ptr[source + 1]):
                column = col[entry]
                before = sums[column]
                after = before + factor * value[entry]
                sums[column] = after
                nonzero_columns[count] = column  # Unconditional, since a branch would mispredict.
                count += (before == 0) & (after > 0)
    return count


@compile_kernel
def multiply_top_k(left: tuple, right: tuple, k: int, exclude: tuple, sums: np.ndarray) -> tuple:
    """Compute the `k` highest entries in each row of `left @ right` that `exclude` lacks."""
    exclude_ptr, exclude_col, _ = exclude
    num_rows = len(left[0]) - 1
    ptr = np.zeros(num_rows + 1, np.uint32)
    col, value = np.empty(num_rows * k, np.uint32), np.empty(num_rows * k, np.float32)
    keys, end = np.empty(len(sums) + 1, np.int64), 0
    for row in range(num_rows):
        nonzero_count, count = accumulate_row(left, row, right, sums, keys), 0
        if row < len(exclude_ptr) - 1:
            for entry in range(exclude_ptr[row], exclude_ptr[row + 1]):
                if exclude_col[entry] < len(sums):
                    sums[exclude_col[entry]] = 0
        for i in range(nonzero_count):
            column = keys[i]
            keys[count] = encode_sort_key(sums[column], column)
            count += sums[column] > 0
            sums[column] = 0
        end += select_top_keys(keys, count, col[end : end + k], value[end : end + k])
        ptr[row + 1] = end
    return ptr, col[:end], value[:end]


@compile_kernel
def multiply_at(
    left: tuple, right: tuple, columns: np.ndarray, group_size: int, cell_index: np.ndarray
) -> np.ndarray:
    """Compute `left @ right` at `columns`, whose rows each serve `group_size` rows of `left`."""
    left_ptr, left_col, left_value = left
    ptr, col, value = right
    num_groups, width = columns.shape
    out = np.empty((num_groups, width, group_size), np.float32)
    # The cells are: the discard cells, one for each requested column, and one that stays 0.
    cells = np.empty(_NUM_DISCARD_CELLS + width + 1, np.float32)
    output_cell = np.empty(width, np.uint32)
    for group in range(num_groups):
        for i in range(width):
            if 0 <= columns[group, i] < len(cell_index):
                cell_index[columns[group, i]] = _NUM_DISCARD_CELLS + i
        for i in range(width):
            is_valid = 0 <= columns[group, i] < len(cell_index)
            output_cell[i] = cell_index[columns[group, i]] if is_valid else len(cells) - 1
        for member in range(group_size):
            for i in range(len(cells)):
                cells[i] = 0
            row = group * group_size + member
            for left_entry in range(left_ptr[row], left_ptr[row + 1]):
                source, factor = left_col[left_entry], left_value[left_entry]
                if source < len(ptr) - 1:
                    for entry in range(ptr[source], ptr[source + 1]):
                        # Other columns rotate over the discard cells to avoid a dependency chain.
                        cell = max(cell_index[col[entry]], np.uint32(entry % _NUM_DISCARD_CELLS))
                        cells[cell] += factor * value[entry]
            for i in range(width):
                out[group, i, member] = cells[output_cell[i]]
        for i in range(width):
            if 0 <= columns[group, i] < len(cell_index):
                cell_index[columns[group, i]] = 0
    return out


@compile_kernel
def find_offsets(matrix: tuple, columns: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the offset of each of `columns` within its row of `matrix`, or -1."""
    ptr, col, _ = matrix
    out = np.empty(columns.shape, np.int64)
    for row in range(len(columns)):
        for entry in range(ptr[row], ptr[row + 1]):
            offsets[col[entry]] = entry - ptr[row] + 1
        for i in range(columns.shape[1]):
            column = columns[row, i]
            out[row, i] = np.int64(offsets[column]) - 1 if 0 <= column < len(offsets) else -1
        for entry in range(ptr[row], ptr[row + 1]):
            offsets[col[entry]] = 0
    return out
