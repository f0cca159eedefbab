"""Dispatch from any supported source to the loader of its cells."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.delimited import load_delimited
from lbsn_pyg.io.cells.header import Layout, find_header, iterate_header_candidates, match_layout
from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.cells.json_file import load_json
from lbsn_pyg.io.cells.records import RecordFlattener, get_first_value
from lbsn_pyg.io.cells.table import Column, RawTable, flatten_arrow_table
from lbsn_pyg.io.cells.workbook import convert_workbook
from lbsn_pyg.io.limits import BYTES_PER_CELL, CONTAINER_TYPES
from lbsn_pyg.io.table_schema import TableSchema

type Source = str | os.PathLike[str] | pd.DataFrame | pa.Table | Sequence[Mapping[str, Any]]
"""A path, a pandas, Polars or Arrow table, or a list of dicts."""

_HEADER_CANDIDATES_FOR_ERROR = 40


def load_table(source: Any, schema: TableSchema, layouts: Sequence[Layout] = ()) -> RawTable:
    """Return the cells of an `InputFile` or an in-memory table.

    Args:
        source: The file or table.
        schema: Identifies the header line, the sheet and the columns that are needed.
        layouts: The layouts that a text file without a header may follow.
    """
    if not isinstance(source, InputFile):
        return _load_in_memory_table(source, schema)
    if source.file_type == "parquet":
        from lbsn_pyg.io.cells.parquet import load_parquet  # `pyarrow.dataset` is slow to import.

        return load_parquet(source, schema)
    if source.file_type == "json":
        return load_json(source, schema)
    file = convert_workbook(source, schema)
    if header := match_layout(file, layouts) or find_header(file, schema):
        return load_delimited(file, header)
    if file.first_line in ("", "[]"):
        return RawTable(str(file), [], np.arange(0))
    candidates = islice(iterate_header_candidates(file), _HEADER_CANDIDATES_FOR_ERROR)
    widest = max(candidates, key=lambda candidate: candidate.name_count)
    raise schema.make_missing_column_error(str(file), widest.names)


def _load_in_memory_table(source: Any, schema: TableSchema) -> RawTable:
    """Return the cells of a pandas, Polars or Arrow table, or of a list of dicts."""
    origin = f"The {schema.name} DataFrame"
    if isinstance(source, pd.DataFrame):
        flattener = RecordFlattener(origin, schema, source.size * BYTES_PER_CELL)
        columns = list(_iterate_frame_columns(source, flattener))
    elif hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
        columns = flatten_arrow_table(pa.table(source))
    elif isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        flattener = RecordFlattener(origin, schema, sum(map(len, source)) * BYTES_PER_CELL)
        columns = list(flattener.flatten_records(source))
    else:
        description = type(source).__name__
        if isinstance(source, list | tuple):
            item = next(row for row in source if not isinstance(row, Mapping))
            description += f" that contains a {type(item).__name__}"
        raise InputError(
            f"A table must be a path, a DataFrame or a list of dicts, not a {description}."
        )
    row_numbers = np.arange(max((len(column.values) for column in columns), default=0))
    return RawTable(origin, columns, row_numbers, "row", is_file=False).drop_blank_rows()


def _iterate_frame_columns(frame: pd.DataFrame, flattener: RecordFlattener) -> Iterator[Column]:
    """Yield the columns of `frame`, including named index levels and the fields of dict cells."""
    levels = [name for name in frame.index.names if name and name not in frame.columns]
    for name, series in (frame.reset_index(levels) if levels else frame).items():
        first_value = get_first_value(series.to_numpy()) if series.dtype == object else None
        if isinstance(first_value, CONTAINER_TYPES):
            yield from flattener.flatten_values(str(name), series.tolist())
        else:
            yield Column(str(name), series.array)
