"""Terminal output. Results go to stdout and status messages to stderr."""

import io
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

    from lbsn_pyg.data import LBSN
    from lbsn_pyg.io import Batch

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def sanitize_text(value: Any) -> str:
    """Convert `value` to text, replacing terminal and bidirectional control codes with spaces."""
    return _CONTROL_CHARACTERS.sub(" ", str(value))


def print_status(message: str) -> None:
    print(sanitize_text(message), file=sys.stderr)


def print_read_summary(data: "LBSN | Batch") -> None:
    """Print the size of `data`, its used and unused columns, and the rows that were dropped."""
    from lbsn_pyg.data import LBSN

    if isinstance(data, LBSN):
        node_counts = f"{data.num_users:,} users, {data.num_pois:,} POIs"
        print_status(f"Read {len(data.checkins):,} check-ins, {node_counts}.")
    if data.report is None:
        return
    for table in data.report.tables:
        used = ", ".join(f"{role}={name!r}" for role, name in table.columns.items())
        unused = f"; not used: {', '.join(map(repr, table.unused))}" if table.unused else ""
        print_status(f"  {table.origin}, {table.num_rows:,} rows: {used}{unused}")
    for treatment, count in data.report.treatments.items():
        print_status(f"  {count:,} {treatment}")


def print_table(table: "pd.DataFrame") -> None:
    """Print a small `table` to stdout without truncating any cell."""
    import pandas as pd

    def format_cell(value: Any) -> Text:
        if pd.isna(value):
            return Text()
        return Text(f"{value:.4f}" if isinstance(value, float) else sanitize_text(value))

    rich_table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for name, column in table.items():
        justify: Any = "right" if column.dtype.kind in "iuf" else "left"
        rich_table.add_column(Text(sanitize_text(name)), justify=justify, overflow="fold")
    for row in table.itertuples(index=False):
        rich_table.add_row(*map(format_cell, row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(rich_table)


def write_output(parts: Iterable["pd.DataFrame"], out: Path | None) -> None:
    """Write the `parts` of a table to the file `out`, or as CSV to stdout if `out` is None."""
    from lbsn_pyg.io.output import write_csv, write_table

    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # Override Windows' code page and CRLF.
            sys.stdout.reconfigure(encoding="utf-8", newline="\n")
        write_csv(parts, sys.stdout, line_end="\n")
    else:
        print_status(f"Wrote {write_table(parts, out):,} rows to {out}.")
