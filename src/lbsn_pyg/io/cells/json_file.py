"""The cells of JSON Lines and of JSON documents, including GeoJSON and API responses."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from lbsn_pyg.errors import InputError
from lbsn_pyg.io import limits
from lbsn_pyg.io.cells.arrow import TEXT
from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.cells.records import RecordFlattener
from lbsn_pyg.io.cells.table import Column, RawTable, flatten_arrow_table
from lbsn_pyg.io.table_schema import TableSchema

type _KeyPath = tuple[str, ...]

_RECORDS_PER_BLOCK = 20_000
_LINES_TO_PROBE = 3
_BYTES_PER_VALUE = 32  # A lower estimate of the size of a decoded Python object.

# Numbers are kept as text, like the cells of a CSV file, so that no id is rounded.
_decode_json = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode


def load_json(file: InputFile, schema: TableSchema) -> RawTable:
    """Return the records of a JSON file, which may be nested in wrapper objects and lists."""
    origin, is_json_lines = str(file), _is_json_lines(file)
    value_count = sum(map(file.utf8.count, b",[{\n"))
    limits.check_expansion(origin, value_count * _BYTES_PER_VALUE, file.stored_bytes)
    records: Iterator[Any] = (
        map(_decode_line, _open_lines(file))
        if is_json_lines
        else iter(_load_document(file, schema))
    )
    head = list(islice(records, _LINES_TO_PROBE))
    records = chain(head, records)
    if key_path := _find_row_path(origin, head, schema):
        records = _extract_rows(records, key_path, schema, {})
    table = _convert_records(file, records, schema)
    table.unit = "line" if is_json_lines and not key_path else "record"
    return table.drop_blank_rows()


def _open_lines(file: InputFile) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(file.utf8), "utf-8")


def _decode_line(line: str) -> Any:
    """Decode one line of JSON Lines. A blank line gives `{}` and invalid JSON gives None."""
    try:
        return {} if line.isspace() else _decode_json(line)
    except ValueError:
        return None


def _is_json_lines(file: InputFile) -> bool:
    """Return whether `file` has several lines, of which an early one is a complete object."""
    if file.first_line.startswith("[") or file.first_line.endswith(("[", "{")):
        return False
    lines = list(islice(filter(str.strip, _open_lines(file)), _LINES_TO_PROBE))
    return len(lines) > 1 and any(isinstance(_decode_line(line), dict) for line in lines)


def _load_document(file: InputFile, schema: TableSchema) -> list[Any]:
    """Return the top-level records of a JSON document. Columnar layouts are transposed."""
    try:
        document = _decode_json(file.utf8.decode())
    except ValueError as error:
        raise InputError(f"{file} is not valid JSON: {error}. Correct the syntax.") from None
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    # These are the layouts of `DataFrame.to_json`, with `orient="split"` and by default.
    names, rows = document.get("columns"), document.get("data")
    if not (isinstance(names, list) and isinstance(rows, list)):
        columns = [
            list(v.values()) if isinstance(v, dict) and all(map(str.isdigit, v)) else v
            for v in document.values()
        ]
        is_columnar = all(isinstance(c, list) and len(c) == len(columns[0]) for c in columns)
        if not (is_columnar and schema.has_required_columns(list(document))):
            return [document]
        names, rows = list(document), list(map(list, zip(*columns, strict=True)))
    return [
        dict(zip(map(str, names), row, strict=False)) if isinstance(row, list) else row
        for row in rows
    ]


def _find_row_path(origin: str, records: list[Any], schema: TableSchema) -> _KeyPath:
    """Return the keys that lead from the top-level `records` to the rows of the table."""
    paths = dict.fromkeys(
        path
        for record in records
        if isinstance(record, dict)
        for path in _iterate_row_paths(origin, record, schema, [])
    )
    if () in paths:
        return ()
    if len(paths) > 1:
        listing = " and ".join(repr(".".join(path)) for path in paths)
        raise InputError(f"{origin} has {schema.name} in {listing}. Save one of them as a file.")
    if not paths and len(records) == 1 and isinstance(records[0], dict):
        # Select the longest list, so that the error for a missing column lists its keys.
        lists = {k: v for k, v in records[0].items() if isinstance(v, list)}
        keys = [key for key, items in lists.items() if all(isinstance(i, dict) for i in items)]
        return (max(keys, key=lambda key: len(lists[key])),) if keys else ()
    return next(iter(paths), ())


def _iterate_row_paths(
    origin: str, record: dict[str, Any], schema: TableSchema, inherited_names: list[str]
) -> Iterator[_KeyPath]:
    """Yield each key path from `record` to an object that has the required columns."""
    names = [column.name for column in RecordFlattener(origin, schema, 0).flatten_records([record])]
    if schema.has_required_columns(inherited_names + names):
        yield ()
        return
    inherited_names = inherited_names + list(_select_id_fields(record, schema))
    for key, value in record.items():
        child = value[0] if isinstance(value, list) and value else value
        if isinstance(child, dict):
            for path in _iterate_row_paths(origin, child, schema, inherited_names):
                yield (key, *path)


def _select_id_fields(record: dict[str, Any], schema: TableSchema) -> dict[str, Any]:
    """Return the fields that nested rows inherit from `record`: the ids of the required roles."""
    names = [name for name, value in record.items() if isinstance(value, str)]
    candidates = schema.find_candidates(names)
    indices = (candidates[role][0][0] for role in schema.required_roles if role in candidates)
    return {names[index]: record[names[index]] for index in indices}


def _extract_rows(
    records: Iterable[Any], key_path: _KeyPath, schema: TableSchema, inherited: dict[str, Any]
) -> Iterator[Any]:
    """Yield the objects at `key_path` in `records`, each with the id fields of its ancestors."""
    for record in records:
        if not isinstance(record, dict):
            yield record
        elif not key_path:
            yield inherited | record
        else:
            value = record.get(key_path[0]) or []
            children = value if isinstance(value, list) else [value]
            fields = inherited | _select_id_fields(record, schema)
            yield from _extract_rows(children, key_path[1:], schema, fields)


def _convert_records(file: InputFile, records: Iterator[Any], schema: TableSchema) -> RawTable:
    """Convert `records` to text columns in blocks, so that few Python objects are alive."""
    origin, blocks, samples, malformed_lines, row_count = str(file), [], None, {}, 0
    while block := list(islice(records, _RECORDS_PER_BLOCK)):
        for index, record in enumerate(block):
            if not isinstance(record, dict):
                block[index] = {}
                malformed_lines[row_count + index + 1] = (
                    "is not one JSON object. Write each object on its own line."
                )
        row_count += len(block)
        columns = list(RecordFlattener(origin, schema, file.stored_bytes).flatten_records(block))
        needed = {
            column.name: column.cells.cast(TEXT)
            for column in columns
            if len(column.values) == len(block)
            and schema.is_column_needed(column.name, len(columns))
        }
        blocks.append(pa.table(needed or {"": pa.nulls(len(block))}))
        if samples is None:
            samples = [Column(c.name, c.cells) for c in columns if c.name not in needed]
        names = {name for part in blocks for name in part.column_names}
        limits.check_column_count(origin, len(names))
        limits.check_table_shape(origin, row_count, len(names), file.stored_bytes)
    columns = []
    if blocks:
        columns = flatten_arrow_table(pa.concat_tables(blocks, promote_options="default"))
        columns += [column for column in samples or () if column.name not in names]
    return RawTable(origin, columns, np.arange(row_count) + 1, malformed_lines=malformed_lines)
