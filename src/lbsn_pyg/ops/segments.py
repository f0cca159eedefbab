"""Operations on flat tensors that consist of variable-length segments."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lbsn_pyg.ops import sorting


def as_numpy(tensor: Tensor) -> np.ndarray:
    """Convert `tensor` to an array, which shares its memory if it is on the CPU."""
    return (tensor if tensor.is_cpu else tensor.cpu()).numpy()


def compute_pointers(sizes: Tensor) -> Tensor:
    """Return the CSR pointers `[len(sizes) + 1]` of consecutive segments of the given `sizes`."""
    return F.pad(sizes.cumsum(0), (1, 0))


def group_by(index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the CSR pointers of `size` groups, and the stable permutation that sorts `index`."""
    return compute_pointers(index.bincount(minlength=size)), argsort_stable(index)


def expand_ranges(starts: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenate the ranges `[start, start + size)`. Also return each value's range index."""
    ends = sizes.cumsum(0)
    range_index = ends.bincount()[:-1].cumsum(0)  # A branch-free `repeat_interleave`.
    offsets = (starts + sizes - ends).index_select(0, range_index)
    return torch.arange(len(offsets), device=offsets.device).add_(offsets), range_index


def expand_intervals(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate `range(start, end)` for NumPy arrays. Return interval indices and values."""
    sizes = ends - starts
    rows = np.arange(len(sizes)).repeat(sizes)
    return rows, np.arange(len(rows)) + (ends - sizes.cumsum())[rows]


def find_nonzero(mask: Tensor) -> Tensor:
    """Return the indices at which the one-dimensional `mask` is true."""
    if mask.is_cpu:  # NumPy is up to ten times as fast as torch.
        return torch.from_numpy(mask.numpy().nonzero()[0])
    return mask.nonzero().view(-1)


def argsort_stable(keys: Tensor) -> Tensor:
    """Return `keys.argsort(stable=True)` for integer `keys`."""
    if keys.is_cpu:  # NumPy is at least twice as fast as torch.
        return torch.from_numpy(sorting.argsort_stable(keys.numpy()))
    return keys.argsort(stable=True)


def find_unique(values: Tensor) -> Tensor:
    """Return the sorted unique elements of the one-dimensional `values`."""
    if values.is_cpu:  # NumPy sorts several times as fast as torch.
        return torch.from_numpy(np.sort(values.numpy())).unique_consecutive()
    return values.unique()


def find_unique_with_inverse(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return `values.unique(return_inverse=True)`, computed with the faster `argsort_stable`."""
    order = argsort_stable(values)
    unique, inverse = values.index_select(0, order).unique_consecutive(return_inverse=True)
    return unique, torch.empty_like(inverse).scatter_(0, order, inverse)
