"""Finding repeated rows in columns of NumPy arrays."""

import numpy as np


def group_rows(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each group of equal rows, sorted by `columns`, and each row's group.

    Values are compared by their bits, so NaN equals NaN.
    """
    keys = [column.view(f"i{column.itemsize}") for column in columns]
    keys = [key for key in keys if (key != key[:1]).any()] or keys[:1]
    order = np.lexsort(keys[::-1])
    is_first = np.ones(len(order), bool)
    is_first[1:] = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    groups = np.empty_like(order)
    groups[order] = is_first.cumsum() - 1
    return order[is_first], groups


def find_repeated_rows(*columns: np.ndarray) -> np.ndarray:
    """Return which rows equal an earlier row in all `columns`.

    Example:
        >>> find_repeated_rows(np.array([1, 2, 1, 1]), np.array([5, 5, 5, 6])).tolist()
        [False, False, True, False]
    """
    is_repeated = np.ones(len(columns[0]), bool)
    is_repeated[group_rows(*columns)[0]] = False
    return is_repeated
