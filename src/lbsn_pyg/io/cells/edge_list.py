"""The cells of a friends table: an edge list with any header or none, or adjacency lists."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lbsn_pyg.data import Ids
from lbsn_pyg.io.cells.arrow import TEXT, match_pattern
from lbsn_pyg.io.cells.delimited import load_delimited
from lbsn_pyg.io.cells.header import SEPARATORS, Header, find_header, iterate_header_candidates
from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.cells.load import load_table
from lbsn_pyg.io.cells.table import MISSING_VALUE, Column, RawTable
from lbsn_pyg.io.cells.workbook import convert_workbook
from lbsn_pyg.io.table_schema import TableSchema, normalize_column_name

_MAX_PREAMBLE_LINES = 10
_ID_LIST = r"\[.*\]|\d+(?:[;|, ] ?\d+)*[;|] ?\d+"


def load_edge_list(
    source: Any, schema: TableSchema, user_ids: Ids, drop_unknown_friends: bool
) -> RawTable:
    """Return a table with one friendship per row.

    Args:
        source: An `InputFile` or an in-memory table.
        schema: The schema of friends tables.
        user_ids: The users with check-ins, which distinguish a first row from a header.
        drop_unknown_friends: Whether to drop the ids of an adjacency list that `user_ids` lacks.
    """
    if isinstance(source, InputFile) and source.file_type in ("text", "workbook"):
        source = convert_workbook(source, schema)
        if not find_header(source, schema) and (table := _load_pairs(source, schema, user_ids)):
            return table
    table = load_table(source, schema)
    if not schema.has_required_columns(table.names):
        return _rename_column_pair(table, schema)
    index = schema.find_candidates(table.names)["friend"][0][0]
    friends = table.columns[index]
    is_plural = normalize_column_name(friends.name) in ("friends", "friendids")
    if (is_plural and not friends.is_numeric) or match_pattern(friends.head.text, _ID_LIST).any():
        return _explode_adjacency_lists(table, index, user_ids if drop_unknown_friends else None)
    return table


def _rename_column_pair(table: RawTable, schema: TableSchema) -> RawTable:
    """Name the columns `user` and `friend` if `table` has exactly two besides a row index."""
    pair = [
        column.values
        for column in table.columns
        if not normalize_column_name(column.name).startswith(("unnamed", "indexlevel"))
        and column.has_values
    ]
    if len(pair) != 2 or any(len(values) < table.row_count for values in pair):
        return table
    return replace(table, columns=list(map(Column, schema.required_roles, pair)))


def _load_pairs(file: InputFile, schema: TableSchema, user_ids: Ids) -> RawTable | None:
    """Load a text file of two columns without a known header. Return None for any other file."""

    def find_pairs(separator: str) -> list[Header]:
        return [row for row in iterate_header_candidates(file, separator) if row.name_count == 2]

    pairs = max(map(find_pairs, (*SEPARATORS, " ")), key=len)
    line_count = sum(bool(line.strip(",;| \t")) for line in file.head_lines)
    if len(pairs) < max(1, line_count - _MAX_PREAMBLE_LINES, line_count // 3):
        return None
    roles = iter(schema.required_roles)
    header = Header(pairs[-1].separator, 0, [cell and next(roles) for cell in pairs[-1].names])
    table = load_delimited(file, header)
    start = _find_first_data_line(table, user_ids) or pairs[0].skipped_line_count + 1
    table.malformed_lines = {n: error for n, error in table.malformed_lines.items() if n > start}
    return table.select_rows(np.flatnonzero(table.line_numbers >= start)) if start > 1 else table


def _find_first_data_line(table: RawTable, user_ids: Ids) -> int | None:
    """Return the first line with integers, a known user, or an id that occurs in a later row."""
    texts = [column.text for column in table.columns if column.name]
    for row in range(min(table.row_count, _MAX_PREAMBLE_LINES + 1)):
        cells = pa.array([cell for text in texts if (cell := text[row].as_py())], TEXT)
        if len(cells) and (
            match_pattern(cells, r"-?\d+").all()
            or (user_ids.rows(cells.to_pylist()) >= 0).any()
            or any(pc.any(pc.is_in(text[row + 1 :], cells)).as_py() for text in texts)
        ):
            return int(table.line_numbers[row])
    return None


def _explode_adjacency_lists(table: RawTable, index: int, allowed_ids: Ids | None) -> RawTable:
    """Return one row per item of the lists in column `index`, restricted to `allowed_ids`."""
    column = table.columns.pop(index)
    text = column.text
    # A space separates only numeric ids, because a name may contain one.
    is_numeric = match_pattern(text, rf"[\d\s,;|\[\]]*|{MISSING_VALUE}").all()
    text = pc.if_else(match_pattern(text, r"None|NULL|\\N"), "", text)
    lists = pc.split_pattern_regex(text, r"[,;|\s]" if is_numeric else "[,;|]")
    friends = pc.utf8_trim(pc.list_flatten(lists), " []{}'\"")
    is_kept = pc.not_equal(friends, "").to_numpy()
    if allowed_ids is not None:
        is_allowed = pc.is_in(friends, pa.array(allowed_ids.values.astype(str), TEXT)).to_numpy()
        dropped_count = (is_kept & ~is_allowed).sum()
        table.dropped_counts["friendships with users without check-ins, dropped"] = dropped_count
        is_kept = is_kept & is_allowed
    table = table.select_rows(np.asarray(pc.list_parent_indices(lists))[is_kept])
    table.columns.append(Column(column.name, friends.filter(is_kept)))
    return table
