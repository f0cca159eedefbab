"""Writers of result tables, as CSV, TSV or Parquet."""

import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.api.types import is_string_dtype

from lbsn_pyg.errors import InputError
from lbsn_pyg.io.atomic import write_atomically

_FREE_TEXT_COLUMNS = ("name", "category", "reason")
_FORMULA_PREFIX = r"^(?:\s*[=+\-@＝＋－＠]|[\t\r])"  # noqa: RUF001
_SAFE_ID = r"[\w-]+|[+-]?\d*\.\d+"
_CONTROL_CHARACTERS = r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f"


def get_table_suffix(path: str | os.PathLike[str]) -> str:
    """Return the lower-case suffix of `path`. Raise if `write_table` does not support it."""
    suffix = Path(path).suffix.lower()
    if suffix not in ("", ".csv", ".txt", ".tsv", ".parquet"):
        raise InputError(f"Cannot write a {suffix} file. Use the suffix .csv, .tsv or .parquet.")
    return suffix


def write_table(parts: pd.DataFrame | Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> int:
    """Write a table atomically, and return its number of rows.

    Args:
        parts: The table, or an iterable of its chunks, of which one is in memory at a time.
        path: The file. Its suffix selects CSV, TSV or Parquet.
    """
    parts = [parts] if isinstance(parts, pd.DataFrame) else parts
    suffix = get_table_suffix(path)
    with write_atomically(path) as temporary_path:
        if suffix == ".parquet":
            return _write_parquet(parts, temporary_path)
        with temporary_path.open("w", encoding="utf-8", newline="") as file:
            return write_csv(parts, file, "\t" if suffix == ".tsv" else ",")


def write_csv(
    parts: Iterable[pd.DataFrame], file: TextIO, separator: str = ",", line_end: str = "\r\n"
) -> int:
    """Write `parts` to `file` under one header, and return the number of rows.

    Text is escaped, so that neither a spreadsheet nor a terminal executes it.
    """
    # The csv module reliably quotes a carriage return only if it is part of `line_end`.
    control_pattern = (
        f"[{_CONTROL_CHARACTERS}]" if "\r" in line_end else f"[\r{_CONTROL_CHARACTERS}]"
    )

    def escape_text(column: pd.Series) -> pd.Series:
        text = column.astype("string").str.replace(control_pattern, " ", regex=True)
        is_formula = text.str.contains(_FORMULA_PREFIX, na=False)
        if column.name not in _FREE_TEXT_COLUMNS and is_formula.any():
            # An id such as `-x` stays unchanged, so that it still joins with the input.
            is_formula &= ~text.str.fullmatch(_SAFE_ID, na=False)
        return text.mask(is_formula, "'" + text) if is_formula.any() else text

    row_count = 0
    for index, part in enumerate(parts):
        header = index == 0 and escape_text(part.columns.to_series()).tolist()
        escaped = pd.DataFrame(
            {name: escape_text(c) if c.dtype.kind in "OUS" else c for name, c in part.items()}
        )
        escaped.to_csv(file, sep=separator, index=False, header=header, lineterminator=line_end)
        row_count += len(part)
    return row_count


def _write_parquet(parts: Iterable[pd.DataFrame], path: Path) -> int:
    """Write `parts` as the row groups of one file, and return the number of rows."""
    tables = map(_convert_to_arrow, parts)
    first_table, row_count = next(tables), 0
    with pq.ParquetWriter(path, first_table.schema) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table)
            row_count += len(table)
    return row_count


def _convert_to_arrow(part: pd.DataFrame) -> pa.Table:
    # An explicit string dtype keeps the schema stable when a chunk's column is entirely null.
    dtypes = {name: "string" for name, column in part.items() if is_string_dtype(column.dtype)}
    return pa.Table.from_pandas(part.astype(dtypes), preserve_index=False)
