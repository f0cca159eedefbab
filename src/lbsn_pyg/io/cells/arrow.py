"""Operations on Arrow text arrays, with fast paths for the few rows of a request."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()

_MAX_ROWS_FOR_PYTHON_LOOP = 16
"""Up to this length, a Python loop is faster than an Arrow kernel, which compiles its regex."""


def factorize_text(text: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Return each value's index into the unique values of `text`, and those unique values."""
    encoded = text.dictionary_encode()
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.chunk(0) if encoded.num_chunks == 1 else encoded.combine_chunks()
    return encoded.indices.to_numpy(), encoded.dictionary


def match_pattern(text: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Return a mask of the values of `text` that fully match the regular expression `pattern`."""
    if len(text) <= _MAX_ROWS_FOR_PYTHON_LOOP:
        match = re.compile(pattern, re.ASCII).fullmatch
        return np.array([cell is not None and bool(match(cell)) for cell in text.to_pylist()], bool)
    return np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})$"), bool)


def compute_min_length(text: pa.ChunkedArray) -> int:
    """Return the length of the shortest non-null value of `text`, or 0 if there is none."""
    if len(text) <= _MAX_ROWS_FOR_PYTHON_LOOP:
        return min((len(cell) for cell in text.to_pylist() if cell is not None), default=0)
    return pc.min(pc.binary_length(text)).as_py() or 0


def concatenate_text(*parts: pa.Array | pa.ChunkedArray | str) -> pa.ChunkedArray:
    """Concatenate `parts` element-wise. A string is broadcast to all rows."""
    operands = (pa.scalar(part, TEXT) if isinstance(part, str) else part for part in (*parts, ""))
    return pc.binary_join_element_wise(*operands)


def to_writable_array(cells: pa.ChunkedArray) -> np.ndarray:
    """Convert `cells` to NumPy, with a copy only if the zero-copy view would be read-only."""
    values = cells.to_numpy()
    return values if values.flags.writeable else values.copy()
