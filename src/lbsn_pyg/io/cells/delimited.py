"""The cells of CSV, TSV and other delimited text."""

import csv
import io
import re
from collections import deque
from itertools import compress, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.arrow import TEXT
from lbsn_pyg.io.cells.header import Header
from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.cells.table import Column, RawTable
from lbsn_pyg.io.limits import (
    BYTES_PER_CELL,
    check_column_count,
    check_expansion,
    check_table_shape,
)

MAX_ROW_BYTES = 4 << 20

_MARKDOWN_DELIMITER_ROW = re.compile(r"[-:| ]*(?:-{3}:? ?\||\| ?:?-{3})[-:| ]*")


def load_delimited(file: InputFile, header: Header) -> RawTable:
    """Return the cells below `header` as text, without blank rows and repeated headers."""
    origin, skipped_count = str(file), header.skipped_line_count
    if any(map(_MARKDOWN_DELIMITER_ROW.fullmatch, file.head_lines[skipped_count:][:1])):
        skipped_count += 1
    is_quoted = header.has_quoting and b'"' in file.utf8
    newline = "\n" if b"\n" in file.utf8 else "\r"
    check_column_count(origin, header.name_count)
    line_count = file.utf8.count(newline.encode()) - skipped_count
    check_table_shape(origin, line_count, len(header.names), file.stored_bytes)

    text = file.utf8
    if is_quoted and not text.endswith((b"\n", b"\r")):
        text += newline.encode()  # An unclosed quote in the last row then spans a line break too.
    preamble = re.match(rb"(?:[^\r\n]*(?:\r\n|\r|\n|$)){%d}" % skipped_count, text)
    body = memoryview(text)[preamble.end() if preamble else 0 :]
    cells, overlong_rows = _split_cells(body, header, is_quoted, file)
    if cells is None:
        raise InputError(
            f"{file} has a row of more than {MAX_ROW_BYTES >> 20} MiB, which is the limit. Check "
            "whether a quote is not closed."
        )

    line_numbers = np.arange(len(cells)) + (skipped_count + 1)
    if is_quoted:
        break_counts = sum(pc.count_substring(c, newline).to_numpy() for c in cells.columns)
        if np.any(break_counts):
            line_numbers += np.cumsum(break_counts) - break_counts
            _validate_multiline_rows(file, header, newline, line_numbers, break_counts)
    table = RawTable(origin, list(map(Column, header.names, cells.columns)), line_numbers)
    for row, cell_count in overlong_rows.items():
        table.malformed_lines[int(line_numbers[row])] = (
            f"has {cell_count} cells, but the table has {len(header.names)} columns. "
            f"Quote any value that contains {header.separator!r}."
        )
    return table.drop_blank_rows(drop_headers=len(header.names) > 1)


def _split_cells(
    body: memoryview, header: Header, is_quoted: bool, file: InputFile
) -> tuple[pa.Table | None, dict[int, int]]:
    """Parse `body`, the rows of `file`. Also return the cell count of each row that is too long."""
    # Arrow is fast, but requires rows of equal length and no space before an opening quote.
    has_space_before_quote = is_quoted and f'{header.separator} "'.encode() in file.utf8
    if not has_space_before_quote and (cells := _parse_csv(body, header, is_quoted)) is not None:
        return cells, {}
    # A row may have any number of cells beyond the header's, and `csv` allocates them all.
    cell_count = file.utf8.count(header.separator.encode())
    check_expansion(str(file), cell_count * BYTES_PER_CELL, file.stored_bytes)
    padded_body, overlong_rows = _pad_rows(body, header)
    return _parse_csv(padded_body, header, is_quoted=True), overlong_rows


def _parse_csv(body: memoryview, header: Header, is_quoted: bool) -> pa.Table | None:
    """Parse `body` into text columns with Arrow. Return None if Arrow rejects it."""
    keys = [str(index) for index in range(len(header.names))]
    try:
        return pyarrow.csv.read_csv(
            pa.py_buffer(body if len(body) else b"\n"),
            pyarrow.csv.ReadOptions(column_names=keys, block_size=MAX_ROW_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                quote_char=is_quoted and '"',
                newlines_in_values=is_quoted,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, TEXT), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None


def _pad_rows(body: memoryview, header: Header) -> tuple[memoryview, dict[int, int]]:
    """Rewrite `body` with one cell per column in each row.

    Returns:
        The new text, in which rows with surplus values are blank, and those rows' cell counts.
    """
    width, buffer, overlong_rows = len(header.names), io.BytesIO(), {}
    quoting: Any = csv.QUOTE_MINIMAL if header.has_quoting else csv.QUOTE_NONE
    rows = csv.reader(
        _open_lines(body), delimiter=header.separator, skipinitialspace=True, quoting=quoting
    )
    with io.TextIOWrapper(buffer, "utf-8", newline="") as output:
        writer, padding = csv.writer(output, delimiter=header.separator), [""] * width
        try:
            for index, row in enumerate(rows):
                if len(row) > width and "".join(row[width:]).strip():
                    overlong_rows[index] = len(row)
                    row = [re.sub(r"[^\r\n]", "", "".join(row))]  # Keeps the line numbering.
                writer.writerow((row + padding)[:width])
        except csv.Error:  # A cell exceeds `csv.field_size_limit()`.
            return body, {}
        output.flush()
        return memoryview(buffer.getvalue()), overlong_rows


def _validate_multiline_rows(
    file: InputFile, header: Header, newline: str, line_numbers: np.ndarray, break_counts: Any
) -> None:
    """Parse the rows that span several lines again, with the `csv` module's strict mode.

    Arrow accepts an unclosed quote, and merges the following rows into one value.

    Args:
        file, header, newline: The text and its dialect.
        line_numbers: The first line of each row.
        break_counts: The number of line breaks within each row.
    """
    is_multiline = break_counts > 0
    lines = islice(_open_lines(file.utf8, newline), line_numbers[0] - 1, None)
    selected_lines = compress(lines, is_multiline.repeat(break_counts + 1).tobytes())
    rows = csv.reader(
        selected_lines, delimiter=header.separator, skipinitialspace=True, strict=True
    )
    try:
        deque(rows, maxlen=0)
    except csv.Error as error:
        row = np.cumsum(break_counts[is_multiline] + 1).searchsorted(rows.line_num)
        raise InputError(
            f"{file}, line {line_numbers[is_multiline][row]}: a quote is not closed ({error}), so "
            "the following lines would become part of one value. Close the quote or remove it."
        ) from None


def _open_lines(text: bytes | memoryview, newline: str = "") -> io.TextIOWrapper:
    """Return an iterator over the lines of UTF-8 `text`. `newline` is as for `open`."""
    return io.TextIOWrapper(pa.BufferReader(text), "utf-8", newline=newline)
