"""Integer sorting built on `np.sort`, which uses SIMD and is much faster than `np.argsort`."""

import numpy as np


def argsort_stable(keys: np.ndarray) -> np.ndarray:
    """Return `keys.argsort(kind="stable")` by sorting keys with their index in the low bits."""
    index = np.arange(len(keys))
    if (keys[1:] >= keys[:-1]).all():  # Most edge lists are already sorted.
        return index
    keys = keys.astype(np.int64)
    keys -= keys.min()
    if keys.max() < 2**16:  # NumPy uses radix sort for 16-bit keys.
        return keys.astype(np.uint16).argsort(kind="stable")
    index_bits = len(keys).bit_length()
    digit_bits = 63 - index_bits
    order = index
    # Keys wider than `digit_bits` are sorted digit by digit, the least significant first.
    shifts = range(0, int(keys.max()).bit_length(), digit_bits)
    for shift in shifts:
        packed = keys[order] >> shift if len(shifts) > 1 else keys
        packed &= (1 << digit_bits) - 1
        packed <<= index_bits
        packed |= index
        packed.sort()
        packed &= (1 << index_bits) - 1
        order = order[packed] if shift else packed
    return order


def argsort_by(keys: np.ndarray, *tie_breaks: np.ndarray) -> np.ndarray:
    """Return the stable permutation that sorts by `keys`, then by each of `tie_breaks`."""
    order = argsort_stable(keys)
    if tie_breaks:  # `np.lexsort` is slow, so it is applied only to rows with equal keys.
        is_first = find_run_starts(np.sort(keys))
        is_tied = ~(is_first & np.append(is_first[1:], True))
        tied = order[is_tied]
        order[is_tied] = tied[np.lexsort([key[tied] for key in reversed((keys, *tie_breaks))])]
    return order


def find_run_starts(sorted_keys: np.ndarray) -> np.ndarray:
    """Return a mask of the elements of `sorted_keys` that differ from their predecessor."""
    starts = np.ones(len(sorted_keys), bool)
    np.not_equal(sorted_keys[1:], sorted_keys[:-1], out=starts[1:])
    return starts


def sort_unique(keys: np.ndarray) -> np.ndarray:
    """Return `np.unique(keys)` by sorting, which is faster than NumPy's hash-based version."""
    sorted_keys = np.sort(keys)
    return sorted_keys[find_run_starts(sorted_keys)]
