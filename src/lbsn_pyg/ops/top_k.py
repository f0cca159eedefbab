"""Top-k selection, for dense tensors on any device and inside Numba kernels.

Ties always go to the lower column, so the result for a row depends on that row alone.
"""

import math

import numpy as np
import torch
from torch import Tensor

from lbsn_pyg.ops.compiled import compile_kernel

NAN_SCORES_MESSAGE = "The model returned NaN scores, so its training has diverged."

_MIN_GROUP_SIZE = 3
_COLUMN_MASK = 2**32 - 1


def select_top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the `k` highest values of each row of `scores` and their columns, in descending order.

    Unlike `torch.topk`, this breaks ties in the same way on every device and for every `k`.
    """
    values, columns = _select_unsorted(scores, k + 1)
    values, order = values.sort(descending=True)
    columns = columns.gather(1, order)
    if values.isnan().any():
        raise FloatingPointError(NAN_SCORES_MESSAGE)
    if values.size(1) > k:
        # Select again in the rows where a tie spans the cut-off.
        rows = ((values[:, k - 1] == values[:, k]) & (values[:, k] > -torch.inf)).nonzero()[:, 0]
        threshold, columns, tied_scores = values[rows, k, None], columns[:, :k], scores[rows]
        priority = torch.arange(scores.size(1), 0, -1, dtype=torch.int32, device=scores.device)
        priority = priority * (tied_scores == threshold)
        priority.masked_fill_(tied_scores > threshold, 2**31 - 1)
        columns[rows] = priority.topk(k, sorted=False).indices
    columns = columns.sort().values
    values, order = scores.gather(1, columns).sort(descending=True, stable=True)
    return values, columns.gather(1, order)


def _select_unsorted(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return `values.topk(k, sorted=False)` of a matrix, or all columns if it has fewer."""
    width = values.size(1)
    group_size = math.isqrt(width // max(k, 1))
    if group_size < _MIN_GROUP_SIZE:
        return values.topk(min(k, width), sorted=False)
    # A maximum is far cheaper than a selection, and the top k values lie in the top k groups.
    group_count = width // group_size
    grouped_width = group_count * group_size
    maxima = values[:, :grouped_width].unflatten(1, (group_size, group_count)).amax(1)
    offsets = torch.arange(group_size, device=values.device)[:, None] * group_count
    members = (_select_unsorted(maxima, k)[1][:, None] + offsets).flatten(1)
    remainder = torch.arange(grouped_width, width, device=values.device).expand(len(values), -1)
    columns = torch.cat([members, remainder], 1)
    top_values, selected = _select_unsorted(values.gather(1, columns), k)
    return top_values, columns.gather(1, selected)


@compile_kernel
def encode_sort_key(value: np.float32, column: int) -> int:
    """Pack a non-negative `value` and its `column` into an int64 that sorts by rank."""
    value_bits = np.int64(np.float32(value).view(np.int32))
    return value_bits << 32 | (_COLUMN_MASK - np.int64(column))  # type: ignore[return-value]


@compile_kernel
def select_top_keys(keys: np.ndarray, count: int, columns: np.ndarray, values: np.ndarray) -> int:
    """Decode the highest of `keys[:count]` into `columns` and `values`, in no particular order.

    Returns:
        The number of entries written, `min(count, len(columns))`. `keys` is left permuted.
    """
    k = min(len(columns), count)
    low, high = 0, count
    while low < k < high:  # Quickselect, with a median-of-three pivot and a branchless partition.
        first, middle, last = keys[low], keys[(low + high) // 2], keys[high - 1]
        pivot, boundary = max(min(first, middle), min(max(first, middle), last)), low
        for i in range(low, high):
            key = keys[i]
            keys[i] = keys[boundary]
            keys[boundary] = key
            boundary += key > pivot
        if boundary == low:  # The pivot is the maximum, so move its copies to the front.
            for i in range(low, high):
                if keys[i] == pivot:
                    keys[i], keys[boundary] = keys[boundary], pivot
                    boundary += 1
        if boundary <= k:
            low = boundary
        elif boundary == high:  # All remaining keys are equal.
            break
        else:
            high = boundary
    for i in range(k):
        columns[i] = _COLUMN_MASK - (keys[i] & _COLUMN_MASK)
        values[i] = np.int32(keys[i] >> 32).view(np.float32)
    return k
