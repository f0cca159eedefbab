"""The record of what `read` found in its input and how it treated it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import SupportsInt


@dataclass(frozen=True)
class TableReport:
    """The source and the columns of one input table.

    Attributes:
        kind: `check-ins`, `friends` or `POIs`.
        origin: The file name, or the type of an in-memory table.
        num_rows: The number of rows in the input.
        columns: The name of the column used for each role.
        unused: The names of the other columns.
    """

    kind: str
    origin: str
    num_rows: int
    columns: dict[str, str]
    unused: list[str]


@dataclass
class ReadReport:
    """How an `LBSN` was read. `lbsn-pyg describe` prints it.

    Attributes:
        format: The name of the file layout.
        tables: One report for each input table.
        local_time: The number of check-ins that took their local time from each source.
        treatments: The number of rows, users or POIs that got each treatment in docs/data.md.
        encodings: The character encoding of each text file.
        notes: The options that had no effect, with the reasons.
    """

    format: str
    tables: list[TableReport] = field(default_factory=list)
    local_time: Counter[str] = field(default_factory=Counter)
    treatments: Counter[str] = field(default_factory=Counter)
    encodings: dict[str, str | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_treatment(self, treatment: str, number: SupportsInt) -> None:
        """Add `number` to the count of `treatment`. A count of zero is not recorded."""
        if number:
            self.treatments[treatment] += int(number)
