"""Parsing of a table's columns by role, with one policy for bad rows."""

import numpy as np
import pandas as pd

from lbsn_pyg.data import Ids
from lbsn_pyg.data.report import TableReport
from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.arrow import match_pattern
from lbsn_pyg.io.cells.table import Column, RawTable
from lbsn_pyg.io.context import ReadContext
from lbsn_pyg.io.parsers import scalars
from lbsn_pyg.io.roles.assignment import assign_roles
from lbsn_pyg.io.table_schema import DATE_ROLES, TableSchema, normalize_column_name
from lbsn_pyg.schema import NO_SLOT, NUM_SLOTS

_SKIP_ADVICE = " To skip such rows, pass --skip-bad-rows (skip_bad_rows=True in Python)."
_NOT_A_SCALAR = "is a list or an object, not one value. Store the value in its own column."


class TableParser:
    """Parses the column of each role. A bad row raises, or is marked if `skip_bad_rows` is set.

    Attributes:
        table, schema, context: The cells, their schema and the options of the call.
        columns: The column of each role that the table has.
        is_bad: True for the rows that are skipped.
    """

    def __init__(self, table: RawTable, schema: TableSchema, context: ReadContext) -> None:
        self.table, self.schema, self.context = table, schema, context
        self._skip_advice = "" if context.skip_bad_rows is None else _SKIP_ADVICE
        if table.malformed_lines and not context.skip_bad_rows:
            line, message = min(table.malformed_lines.items())
            raise InputError(f"{table.origin}, {table.unit} {line} {message}{self._skip_advice}")
        if not table.columns:
            table.columns = [Column(role, []) for role in schema.required_roles]
        ignore_times = "slot" in context.explicit_columns and (
            schema.explicit_columns.keys().isdisjoint(("time", *DATE_ROLES))
        )
        self.columns = assign_roles(table, schema, ignore_times)
        self.is_bad = np.zeros(table.row_count, bool)
        self._first_error: InputError | None = None

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    @property
    def unused_columns(self) -> list[Column]:
        """The named columns that have no role."""
        return self.table.get_other_columns(self.columns.values())

    def drop_roles(self, *roles: str) -> None:
        """Mark the columns of `roles` as unused."""
        for role in roles:
            self.columns.pop(role, None)

    def write_report(self) -> None:
        """Add the columns and the dropped rows of the table to the context's report."""
        table, report, name = self.table, self.context.report, self.schema.name
        used = {role: column.name for role, column in self.columns.items()}
        unused = [column.name for column in self.unused_columns]
        report.tables.append(TableReport(name, table.origin, table.row_count, used, unused))
        # `time` is not stored: it may be a lone date, which a later table pairs with an hour.
        self.context.settings.setdefault(name, {r: used[r] for r in used if r != "time"})
        for treatment, row_count in table.dropped_counts.items():
            report.add_treatment(treatment, row_count)
        skipped_count = self.is_bad.sum() + len(table.malformed_lines)
        report.add_treatment(f"unreadable rows of {name}, skipped", skipped_count)

    def reject_rows(self, mask: np.ndarray, role: str, message: str) -> None:
        """Raise for the first row in `mask`, or mark all of them if `skip_bad_rows` is set.

        Args:
            mask: True for the bad rows.
            role: The role of the column with the bad value.
            message: The cause and the fix. It continues a sentence that starts with the value.
        """
        if not mask.any():
            return
        error = self.table.make_cell_error(int(mask.argmax()), self.columns[role], message)
        if not self.context.skip_bad_rows:
            other_count = int(mask.sum()) - 1
            others = f" {other_count:,} more rows have the same error." if other_count else ""
            raise InputError(f"{error}{others}{'' if mask.all() else self._skip_advice}")
        self._first_error = self._first_error or error
        self.is_bad |= mask
        if self.is_bad.all():
            raise InputError(f"No row can be read. {self._first_error}")

    def parse_ids(self, role: str) -> scalars.ParsedIds:
        """Return the ids of `role`. A missing, rounded or nested id is a bad row."""
        ids, is_invalid = scalars.parse_ids(self.columns[role], self.table.is_file)
        self.reject_rows(ids.codes < 0, role, f"is empty or missing. Every row needs a {role}.")
        if is_invalid.any():
            is_nested = match_pattern(self.columns[role].text, scalars.NESTED_VALUE)
            self.reject_rows(is_nested, role, _NOT_A_SCALAR)
            message = "is an id that was rounded or formatted as a number. Export it as text."
            self.reject_rows(is_invalid, role, message)
        return ids

    def check_id_spelling(self, ids: pd.Index | np.ndarray, known_ids: Ids) -> None:
        """Raise if most new `ids` differ from `known_ids` only in leading zeros or in case."""
        are_integers = ids.dtype.kind == known_ids.values.dtype.kind == "i"
        if are_integers or ((indices := known_ids.rows(ids)) >= 0).all():
            return
        new_ids = np.asarray(ids)[indices < 0]
        near_matches = known_ids.find_rows_ignoring_format(new_ids)
        is_near_match = (near_matches >= 0) & ~np.isin(near_matches, indices)
        if 2 * is_near_match.sum() <= len(new_ids):
            return
        new_id = str(new_ids[is_near_match][0])
        known_id = str(known_ids.values[near_matches[is_near_match][0]])
        # A single near match may be a new id, unless it has lost leading zeros.
        if is_near_match.sum() > 1 or len(new_id) < len(known_id):
            raise InputError(
                f"{self.table.origin} has the id {new_id!r} where the check-ins have {known_id!r}. "
                "Use the same spelling in both: a spreadsheet may have removed leading zeros."
            )

    def parse_labels(self, role: str) -> pd.Categorical:
        """Return the text of `role`. A list gives its first item, and an object is a bad row."""
        column = self.columns[role]
        is_delimited = normalize_column_name(column.name).endswith("categories")
        labels, is_nested = scalars.parse_labels(column, is_delimited, role == "category")
        self.reject_rows(is_nested, role, _NOT_A_SCALAR)
        return labels

    def parse_booleans(self, role: str) -> pd.arrays.BooleanArray:
        """Return the nullable booleans of `role`. Any other value is a bad row."""
        flags, is_invalid = scalars.parse_booleans(self.columns[role], role)
        self.reject_rows(is_invalid, role, "is neither true nor false. Write yes, no or nothing.")
        return flags

    def parse_numbers(self, role: str) -> np.ndarray:
        """Return the floats of `role`, with NaN for a missing value. Text is a bad row."""
        numbers, is_invalid = scalars.parse_numbers(self.columns[role])
        self.reject_rows(is_invalid, role, "is not a number. Correct it or leave the cell empty.")
        return numbers

    def parse_slots(self) -> np.ndarray:
        """Return the `slot` column, with `NO_SLOT` for a missing value."""
        numbers = self.parse_numbers("slot")
        is_valid = is_valid_slot(numbers)
        message = "is not a slot. A slot is an hour of the week, from 0 (Monday 00:00) to 167."
        self.reject_rows(~is_valid & ~np.isnan(numbers), "slot", message)
        return np.where(is_valid, numbers, NO_SLOT).astype(np.int64)


def is_valid_slot(numbers: np.ndarray) -> np.ndarray:
    """Return a mask of the `numbers` that are integers from 0 to `NUM_SLOTS - 1`."""
    return (numbers >= 0) & (numbers < NUM_SLOTS) & (numbers == np.floor(numbers))
