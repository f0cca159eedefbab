"""The mapping between raw ids and the node indices that tensors use."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from lbsn_pyg.ops.sorting import sort_unique

_MAX_IDS_FOR_LOOP = 32  # Up to this size, a Python loop is faster than a vectorized pandas call.
_INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,19}")


class Ids:
    """Distinct raw ids, either all integers or all strings. An id's position is its node index.

    Ids are compared as text, so `7` matches `"7"`, and neither matches `"007"`.

    Args:
        values: The distinct ids, in node order.

    Example:
        >>> Ids(pd.Index([3, 7])).rows(["7", 5])
        array([ 1, -1])
    """

    def __init__(self, values: pd.Index) -> None:
        self.values = values

    @classmethod
    def of(cls, *columns: Any) -> "Ids":
        """Return the distinct ids of `columns`, sorted, so that row order has no effect.

        The ids are integers if the first column holds integers and all others convert losslessly.
        """
        first, *others = (factorize_ids(column)[1] for column in columns)
        if is_integer_dtype(first) and all(_can_cast(ids, first.dtype) for ids in others):
            integers = first.append([ids.astype(first.dtype) for ids in others])
            return cls(pd.Index(sort_unique(integers.to_numpy())))
        text = first.astype(str).append([ids.astype(str) for ids in others]).unique().sort_values()
        # Sorting by length first gives numeric strings their numeric order: "-10", "-9", "9", "10".
        length, is_negative = text.str.len().to_numpy(), text.str.startswith("-")
        rank = length * len(text) + np.arange(len(text))
        return cls(text[np.argsort(np.where(is_negative, -rank, rank))])

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, ids: Any) -> np.ndarray:
        """Return the node index of each of `ids`, or -1 for an unknown id."""
        return self._find_indices(ids).astype(np.int64)

    def find_rows_ignoring_format(self, ids: np.ndarray) -> np.ndarray:
        """Return the node index of each of `ids`, ignoring case and leading zeros.

        Every index is -1 if two known ids differ only in case or leading zeros.
        """
        folded = [str(raw_id).lower().lstrip("0") or "0" for raw_id in ids]
        return self._folded_ids.rows(folded) if folded else np.zeros(0, np.int64)

    def encode(self, ids: Any) -> pd.Categorical:
        """Return `ids` as a categorical whose codes are their node indices."""
        return self.decode(self._find_indices(ids))

    def decode(self, indices: Any) -> pd.Categorical:
        """Return the raw ids of the nodes `indices`, as a categorical with those codes."""
        return pd.Categorical.from_codes(indices, self.values, validate=False)

    def _find_indices(self, ids: Any) -> np.ndarray:
        """Return `rows(ids)` in any integer dtype, which avoids a copy of a large column."""
        if len(ids) <= _MAX_IDS_FOR_LOOP:
            return self._find_indices_in_loop(ids)
        codes, distinct = factorize_ids(ids)
        if distinct.dtype == self.values.dtype and distinct.equals(self.values):
            return codes
        if distinct.dtype == self.values.dtype:
            indices = self._index.get_indexer(distinct)
        elif is_integer_dtype(self.values):
            indices = self._find_indices_in_loop(distinct)
        else:
            indices = self._index.get_indexer(distinct.astype(str))
        return np.append(indices, -1).astype(np.int32)[codes]

    def _find_indices_in_loop(self, ids: Any) -> np.ndarray:
        index, has_integers = self._index, self.values.dtype.kind in "iu"
        indices = np.full(len(ids), -1)
        for position, raw_id in enumerate(ids.tolist() if hasattr(ids, "tolist") else ids):
            text = normalize_id(raw_id)
            is_comparable = not has_integers or _INTEGER_PATTERN.fullmatch(text)
            if is_comparable and pd.isna(raw_id) is not True:
                with suppress(KeyError, OverflowError):
                    indices[position] = index.get_loc(int(text) if has_integers else text)
        return indices

    @cached_property
    def _index(self) -> pd.Index:
        """`values` with its hash table built. pandas builds it lazily, which is not thread-safe."""
        self.values.get_indexer(self.values[:1])
        return self.values

    @cached_property
    def _folded_ids(self) -> "Ids":
        """The ids in lower case and without leading zeros, or no ids if that merges any two."""
        if is_integer_dtype(self.values):
            return self
        folded = self.values.str.lower().str.lstrip("0")
        folded = folded.where(folded != "", "0")
        return Ids(folded if folded.is_unique else folded[:0])


def normalize_id(raw_id: Any) -> str:
    """Return the text by which ids are compared.

    A whole float equals its integer, since pandas stores 7 as 7.0 in a column with missing values.

    Example:
        >>> normalize_id(7), normalize_id(7.0), normalize_id("007")
        ('7', '7', '007')
    """
    return str(_cast_whole_float(raw_id))


def hash_ids(ids: Any) -> np.ndarray:
    """Return a stable int64 hash of the text of each of `ids`."""
    return pd.util.hash_array(np.array([*map(normalize_id, ids)], object)).view(np.int64)


def factorize_ids(column: Any) -> tuple[np.ndarray, pd.Index]:
    """Return a code for each value of `column` (-1 if missing), and the distinct ids.

    The ids are integers or strings. The codes have any integer dtype and may be a view of `column`.
    """
    if not (isinstance(column, np.ndarray) and column.dtype == np.int64):
        # With dtype inference, a list of 64-bit ids with a missing value would round to floats.
        column = pd.Series(column, dtype=None if hasattr(column, "dtype") else object, copy=False)
    codes, distinct = _factorize_column(column)
    if distinct.dtype == np.int64:
        return codes, distinct
    if distinct.dtype == object or distinct.dtype.kind == "f":
        distinct = pd.Index([*map(_cast_whole_float, distinct.tolist())], object).infer_objects()
    if is_integer_dtype(distinct):
        is_unsigned = len(distinct) > 0 and distinct.max() > np.iinfo(np.int64).max
        return codes, distinct.astype(np.uint64 if is_unsigned else np.int64)
    return codes, distinct.astype(str)


def factorize_numbers(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `pd.factorize(numbers)` up to the order of the codes, faster for small integers."""
    if len(numbers) <= _MAX_IDS_FOR_LOOP:
        code_by_number: dict[int, int] = {}
        codes = [code_by_number.setdefault(n, len(code_by_number)) for n in numbers.tolist()]
        return np.array(codes, np.int64), np.array(list(code_by_number), numbers.dtype)
    if 0 <= numbers.min() <= (maximum := numbers.max()) < 4 * len(numbers):
        return _compact_codes(numbers, int(maximum) + 1)
    return pd.factorize(numbers)


def _cast_whole_float(value: Any) -> Any:
    return int(value) if isinstance(value, float | np.floating) and value.is_integer() else value


def _factorize_column(column: Any) -> tuple[np.ndarray, pd.Index]:
    """Factorize `column`, without hashing if it is categorical or holds small integers."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, used_codes = _compact_codes(column.array.codes, len(column.cat.categories))
        return codes, column.cat.categories[used_codes]
    if column.dtype == np.int64:
        codes, numbers = factorize_numbers(np.asarray(column))
        return codes, pd.Index(numbers)
    return pd.factorize(column)


def _compact_codes(codes: np.ndarray, num_codes: int) -> tuple[np.ndarray, np.ndarray]:
    """Renumber `codes` consecutively, keeping -1. Also return the original codes that occur."""
    is_used = np.zeros(num_codes + 1, bool)
    is_used[codes] = True
    used_codes = np.flatnonzero(is_used[:-1])
    if len(used_codes) < num_codes:  # An int32 lookup table fits the CPU cache better.
        codes = np.append(is_used[:-1].cumsum() - 1, -1).astype(np.int32)[codes]
    return codes, used_codes


def _can_cast(ids: pd.Index, dtype: np.dtype) -> bool:
    """Return whether `ids` convert to the integer `dtype` without a change to their text."""
    if ids.dtype == dtype:
        return True
    try:
        return bool((ids.astype(dtype).astype(str) == ids.astype(str)).all())
    except (ValueError, OverflowError):
        return False
