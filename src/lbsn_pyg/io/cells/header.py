"""Detection of the separator, the header line and the column names of delimited text."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, product, zip_longest
from typing import NamedTuple

from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.table_schema import TableSchema

SEPARATORS = (",", "\t", ";", "|")

type Layout = Mapping[str, str]
"""The columns of a public table without a header: each name, and a regex for its cells."""

_MAX_ROWS_TO_MATCH_LAYOUT = 10


class Header(NamedTuple):
    """How to split a text file into named columns.

    Attributes:
        separator: The character between cells.
        skipped_line_count: The number of lines before the first row.
        names: The column names, which may be empty strings.
        has_quoting: Whether `"` quotes a cell, as opposed to being an ordinary character.
    """

    separator: str
    skipped_line_count: int
    names: Sequence[str]
    has_quoting: bool = True

    @property
    def name_count(self) -> int:
        """The number of non-empty `names`."""
        return sum(map(bool, self.names))


def iterate_header_candidates(
    file: InputFile, separators: Sequence[str] = SEPARATORS
) -> Iterator[Header]:
    """Yield a `Header` for each non-blank line of `file.head_lines` and each of `separators`."""
    for (line_number, line), separator in product(enumerate(file.head_lines, start=1), separators):
        if line.strip(separator + " \t"):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            yield Header(separator, line_number, [cell.strip() for cell in cells])


def find_header(file: InputFile, schema: TableSchema) -> Header | None:
    """Return the line and separator that match the most roles of `schema`, all required included.

    This one rule skips title lines and determines the separator.
    """
    candidates = list(iterate_header_candidates(file))

    def count_roles(header: Header) -> int:
        roles = schema.find_candidates(header.names).keys()
        # Below the first line, a single match such as "Shop" is more likely a value than a name.
        is_first = header.skipped_line_count == candidates[0].skipped_line_count
        is_reliable = len(roles) > 1 or is_first or any(map(schema.is_id_header, header.names))
        return len(roles) if is_reliable and roles >= set(schema.required_roles) else 0

    # A title also splits at spaces, so such a header must have as many cells as the next line.
    space_separated = (
        header
        for header, next_row in pairwise(iterate_header_candidates(file, " "))
        if header.name_count == next_row.name_count > 1
    )
    for headers in (candidates, space_separated):
        if best := max(filter(count_roles, headers), key=count_roles, default=None):
            return best
    return None


def match_layout(file: InputFile, layouts: Sequence[Layout]) -> Header | None:
    """Return the implied header if `file` has no header line and follows one of `layouts`."""

    def count_mismatches(row: Header, layout: Layout) -> int:
        patterns = zip_longest(layout.values(), row.names, fillvalue="")
        return sum(re.fullmatch(pattern, cell) is None for pattern, cell in patterns)

    for layout, separator in product(layouts, SEPARATORS):
        rows = iterate_header_candidates(file, separator)
        full_rows = [row for row in rows if row.name_count >= len(layout) - 1]
        mismatches = [count_mismatches(r, layout) for r in full_rows[:_MAX_ROWS_TO_MATCH_LAYOUT]]
        # A first line with one mismatch is a bad row; with more, it is a header.
        if 0 in mismatches and mismatches[0] <= 1:
            has_quoting = separator != "\t" or file.first_line.startswith('"')
            return Header(separator, full_rows[0].skipped_line_count - 1, list(layout), has_quoting)
    return None
