"""Size limits of the input. Each is checked before the memory is allocated."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from itertools import chain
from typing import Any

import psutil

from lbsn_pyg.errors import InputError

MAX_FILE_BYTES = 8 << 30
MAX_ROWS = 100_000_000
MAX_COLUMNS = 5_000
MAX_NESTING_DEPTH = 32
MAX_EXPANSION_RATIO = 200
"""The limit on decoded size / stored size. Real tables compress by a factor of 3 to 30."""

BYTES_PER_CELL = 8
CONTAINER_TYPES = (Mapping, list, tuple)

_MAX_UNCHECKED_BYTES = 128 << 20
"""Decoded data up to this size is exempt from the expansion and memory checks."""

_SIZE_ADVICE = "Keep only the rows and columns that you need."


def check_file_size(origin: str, byte_count: int) -> None:
    """Raise an `InputError` if a decompressed file of `byte_count` bytes is too large."""
    if byte_count > MAX_FILE_BYTES:
        raise InputError(
            f"{origin} exceeds {MAX_FILE_BYTES >> 30} GiB, the limit for one file. {_SIZE_ADVICE}"
        )
    _check_memory(origin, byte_count)


def check_expansion(origin: str, decoded_bytes: int, stored_bytes: int) -> None:
    """Raise an `InputError` if `decoded_bytes` exceeds `MAX_EXPANSION_RATIO * stored_bytes`."""
    if decoded_bytes > max(_MAX_UNCHECKED_BYTES, MAX_EXPANSION_RATIO * stored_bytes):
        raise InputError(
            f"{origin} expands to more than {MAX_EXPANSION_RATIO} times its stored size, which is "
            "the limit. If the data is genuine, save it as uncompressed CSV without blank rows, "
            "or pass it as a DataFrame."
        )


def check_column_count(origin: str, column_count: int) -> None:
    """Raise an `InputError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{origin} has more than {MAX_COLUMNS:,} columns or distinct keys, the limit for one "
            f"table. {_SIZE_ADVICE}"
        )


def check_table_shape(origin: str, row_count: int, column_count: int, stored_bytes: int) -> None:
    """Raise an `InputError` if a table that is stored in `stored_bytes` has too many cells."""
    if row_count > MAX_ROWS:
        raise InputError(
            f"{origin} has {row_count:,} rows, and the limit for one table is {MAX_ROWS:,}. "
            f"{_SIZE_ADVICE}"
        )
    decoded_bytes = row_count * column_count * BYTES_PER_CELL
    check_expansion(origin, decoded_bytes, stored_bytes)
    _check_memory(origin, decoded_bytes)


def check_nesting_depth(origin: str, values: Iterable[Any], depth: int = 0) -> None:
    """Raise an `InputError` if `values`, at level `depth`, nest beyond `MAX_NESTING_DEPTH`."""
    # Keying on `id` bounds the work for shared and circular references.
    while containers := {id(v): v for v in values if isinstance(v, CONTAINER_TYPES)}:
        if (depth := depth + 1) > MAX_NESTING_DEPTH:
            raise make_nesting_error(origin)
        values = chain.from_iterable(
            value.values() if isinstance(value, Mapping) else value for value in containers.values()
        )


def make_nesting_error(origin: str) -> InputError:
    """Return the error for input that nests beyond `MAX_NESTING_DEPTH`."""
    return InputError(
        f"{origin} is nested more than {MAX_NESTING_DEPTH} levels deep, which is the limit. "
        "Remove or flatten the nested value."
    )


def convert_resource_errors[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Decorate `function` to raise `InputError` for a `MemoryError` or a `RecursionError`."""

    @wraps(function)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except RecursionError:
            raise make_nesting_error("The input") from None
        except MemoryError:
            pass  # Raising outside the handler releases the traceback and its partial results.
        raise InputError(f"The input is too large for the available memory. {_SIZE_ADVICE}")

    return wrapper


def _check_memory(origin: str, byte_count: int) -> None:
    if byte_count > _MAX_UNCHECKED_BYTES and 2 * byte_count > psutil.virtual_memory().total:
        raise InputError(f"{origin} needs more than half of this machine's memory. {_SIZE_ADVICE}")
