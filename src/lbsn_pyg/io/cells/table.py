"""Unparsed columns, with the source line of each row for error messages."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.arrow import TEXT, match_pattern, to_writable_array

MISSING_VALUE = r"(?i:|na|n/a|#n/a|nan|nat|null|none|undefined|<na>|\\N|-|–|—|\?)"  # noqa: RUF001
"""A regex for the cells that denote a missing value."""

HEAD_ROWS = 100
"""The number of rows from which the content type of a column is inferred."""

SAMPLE_ROWS = 10_000
"""The number of rows from which dependencies between columns are inferred."""

_ARROW_TYPES = {"string": TEXT, "integer": None, "floating": None, "boolean": None, "empty": None}
"""The Arrow type for each homogeneous `infer_dtype` result. None lets Arrow infer it."""

_MAX_QUOTED_LENGTH = 60
_is_missing_value = re.compile(MISSING_VALUE).fullmatch


@dataclass
class Column:
    """A named list, NumPy, pandas or Arrow array, which is converted to Arrow on first use."""

    name: str
    values: Any

    @cached_property
    def cells(self) -> pa.ChunkedArray:
        """The values as Arrow numbers or timestamps if they have such a type, else as text."""
        values = self.values
        if isinstance(values, pd.arrays.NumpyExtensionArray):
            values = np.asarray(values)
        try:
            is_python = getattr(values, "dtype", None) == np.dtype(object) or type(values) is list
            inferred_type = pd.api.types.infer_dtype(values) if is_python else ""
            if not is_python or inferred_type in _ARROW_TYPES:
                cells = values
                if not isinstance(values, pa.Array | pa.ChunkedArray):
                    cells = pa.array(values, _ARROW_TYPES.get(inferred_type), from_pandas=True)
                if pa.types.is_dictionary(cells.type):
                    cells = cells.cast(cells.type.value_type)
                if not (_is_numeric_type(cells.type) or pa.types.is_timestamp(cells.type)):
                    cells = _cast_if_needed(cells, TEXT)
                return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
        except (ValueError, TypeError, NotImplementedError, OverflowError):  # Such as list cells.
            values = values.to_pylist() if hasattr(values, "to_pylist") else values
        return pa.chunked_array([[format_value(value) for value in values]], TEXT)

    @cached_property
    def is_numeric(self) -> bool:
        """Whether `cells` has an integer or floating-point type."""
        return _is_numeric_type(self.cells.type)

    @property
    def text(self) -> pa.ChunkedArray:
        """The cells as text without surrounding whitespace. A null becomes the empty string."""
        text = pc.utf8_trim_whitespace(_cast_if_needed(self.cells, TEXT))
        return text.fill_null("") if text.null_count else text

    @property
    def head(self) -> "Column":
        """The first `HEAD_ROWS` rows."""
        return self.truncate(HEAD_ROWS)

    @property
    def has_values(self) -> bool:
        """False if the column has rows and all of them are missing."""
        if not len(self.values) or not _is_missing_value(str(self.head.cells[0].as_py()).strip()):
            return True
        return not match_pattern(self.text, MISSING_VALUE).all()

    def truncate(self, row_count: int) -> "Column":
        """Return the first `row_count` rows, without converting the others."""
        return self if len(self.values) <= row_count else Column(self.name, self.values[:row_count])

    def try_cast(self, data_type: pa.DataType) -> np.ndarray | None:
        """Cast the cells to `data_type`. Return None if a cell is null or cannot be cast."""
        try:
            if len(self.cells) > HEAD_ROWS:  # Fail early, before the whole column is scanned.
                self.cells[:HEAD_ROWS].cast(data_type)
            if self.cells.null_count:
                return None
            return to_writable_array(_cast_if_needed(self.cells, data_type))
        except (ValueError, NotImplementedError):
            return None


@dataclass
class RawTable:
    """A table whose values are not yet parsed or validated.

    Attributes:
        origin: The path or a description of the table, for messages.
        columns: The columns. One that matches no role may be truncated to a sample of its rows.
        line_numbers: The position of each row in the source, counted in `unit`.
        malformed_lines: The error message for each line that could not be split into cells.
        dropped_counts: The number of rows dropped for each known defect of a public data set.
        is_file: Whether the source is a file, in which integer ids are written as text.
    """

    origin: str
    columns: list[Column]
    line_numbers: np.ndarray
    unit: str = "line"
    malformed_lines: dict[int, str] = field(default_factory=dict)
    dropped_counts: dict[str, int] = field(default_factory=dict)
    is_file: bool = True

    @property
    def names(self) -> list[str]:
        """The column names."""
        return [column.name for column in self.columns]

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(self.line_numbers)

    def get_other_columns(self, excluded: Iterable[Column]) -> list[Column]:
        """Return the named columns that are not in `excluded`."""
        excluded_ids = set(map(id, excluded))
        return [column for column in self.columns if column.name and id(column) not in excluded_ids]

    def select_rows(self, rows: np.ndarray) -> "RawTable":
        """Return the table of `rows`, which are indices in ascending order."""
        columns = [
            Column(column.name, column.cells.take(rows[: rows.searchsorted(len(column.values))]))
            for column in self.columns
        ]
        return replace(self, columns=columns, line_numbers=self.line_numbers[rows])

    def drop_blank_rows(self, drop_headers: bool = False) -> "RawTable":
        """Drop the blank rows and, if `drop_headers`, the headers of concatenated files."""
        blank_rows: Any = None  # The first column usually eliminates all candidates.
        for column in self.columns:
            if len(column.values) < self.row_count:
                continue
            if column.cells.type != TEXT and not column.cells.null_count:
                return self
            rest = column if blank_rows is None else Column("", column.cells.take(blank_rows))
            blank_values = pa.array(["", column.name if drop_headers else ""], TEXT)
            matched = np.flatnonzero(pc.is_in(rest.text, blank_values))
            blank_rows = matched if blank_rows is None else blank_rows[matched]
            if not len(blank_rows):
                return self
        if blank_rows is None:
            return self
        return self.select_rows(np.delete(np.arange(self.row_count), blank_rows))

    def make_cell_error(self, row: int, column: Column, message: str) -> InputError:
        """Return an error that locates and quotes a cell. `message` continues the sentence."""
        value = column.text[row].as_py()
        if len(value) > _MAX_QUOTED_LENGTH:
            value = value[: _MAX_QUOTED_LENGTH - 3] + "..."
        location = f"{self.origin}, {self.unit} {self.line_numbers[row]}, column {column.name!r}"
        return InputError(f"{location}: {value!r} {message}")


def flatten_arrow_table(table: pa.Table) -> list[Column]:
    """Return the columns of `table`, with each struct field as a column such as `venue.id`."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return list(map(Column, table.column_names, table.columns))


def format_value(value: object) -> str | None:
    """Return `value` as valid Unicode text, or None if it is missing. A list becomes JSON."""
    if isinstance(value, list | tuple | set | np.ndarray):
        try:
            value = json.dumps(list(value), ensure_ascii=False, default=str)
        except (TypeError, ValueError):  # A key that JSON lacks, or a circular reference.
            value = str(value)
    if pd.isna(value) is True:
        return None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).encode(errors="backslashreplace").decode()


def _cast_if_needed(cells: Any, data_type: pa.DataType) -> Any:
    """Cast `cells` to `data_type`, avoiding the call overhead of a cast that changes nothing."""
    return cells if cells.type == data_type else cells.cast(data_type)


def _is_numeric_type(data_type: pa.DataType) -> bool:
    return pa.types.is_integer(data_type) or pa.types.is_floating(data_type)
