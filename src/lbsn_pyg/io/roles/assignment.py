"""Assignment of columns to roles by header name. An ambiguous assignment is an error."""

import numpy as np

from lbsn_pyg.io.cells.arrow import match_pattern
from lbsn_pyg.io.cells.table import Column, RawTable
from lbsn_pyg.io.parsers.points import parse_points
from lbsn_pyg.io.parsers.scalars import parse_booleans
from lbsn_pyg.io.roles.plausibility import check_inferred_roles, is_competing_id
from lbsn_pyg.io.roles.time_content import VALUE_PATTERNS
from lbsn_pyg.io.roles.time_roles import make_ambiguous_column_error, select_time_roles
from lbsn_pyg.io.table_schema import CHECKINS, TIME_ROLES, TableSchema, normalize_column_name


def assign_roles(table: RawTable, schema: TableSchema, ignore_times: bool) -> dict[str, Column]:
    """Return the column of each role of `schema` that `table` has.

    Args:
        table, schema: The table and its schema.
        ignore_times: Whether a `slot` column replaces all other time columns.
    """
    candidates = schema.find_candidates(table.names)
    if not candidates.keys() >= set(schema.required_roles):
        raise schema.make_missing_column_error(table.origin, table.names)
    columns: dict[str, Column] = {}
    for role, index_tiers in candidates.items():
        assigned = () if role in schema.explicit_columns else set(map(id, columns.values()))
        tiers = [
            [column for index in tier if id(column := table.columns[index]) not in assigned]
            for tier in index_tiers
        ]
        if role not in schema.required_roles or sum(map(len, tiers)) > 1:
            tiers = [
                [c for c in tier if _has_role_values(c, role, schema, table)] for tier in tiers
            ]
        if tiers := list(filter(None, tiers)):
            if role == "time" and "offset" in candidates:
                # UTC with offsets determines the local time, so a local column is redundant.
                tiers[0] = [c for c in tiers[0] if "utc" in c.name.lower()] or tiers[0]
            columns[role] = _choose_column(table, role, tiers)
        elif role in schema.required_roles:
            columns[role] = table.columns[index_tiers[0][0]]
    if schema.name == CHECKINS.name:
        check_inferred_roles(table, schema, columns)
    if ignore_times and "slot" in columns:
        columns = {role: column for role, column in columns.items() if role not in TIME_ROLES}
    select_time_roles(table, schema, columns)
    return columns


def _choose_column(table: RawTable, role: str, tiers: list[list[Column]]) -> Column:
    """Return the first column of `tiers`, unless a different one is as plausible for `role`."""
    (best, *same_tier), *lower_tiers = tiers
    rivals = [column for column in same_tier if not column.text.equals(best.text)]
    if role in ("user", "poi"):
        rivals += [c for tier in lower_tiers for c in tier if is_competing_id(c, best)]
    if rivals:
        raise make_ambiguous_column_error(table, role, [best, *rivals])
    return best


def _has_role_values(column: Column, role: str, schema: TableSchema, table: RawTable) -> bool:
    """Return whether the values of `column` suit `role`, where the name alone is insufficient."""
    if not column.has_values:
        return False
    if schema.is_preset(role, column.name):
        return True
    name = normalize_column_name(column.name)
    if role in VALUE_PATTERNS:
        return bool(match_pattern(column.head.text, VALUE_PATTERNS[role]).any())
    if role == "point":
        return not np.isnan(parse_points(column.head).first).all()
    if role == "open":
        return not parse_booleans(column.head, role)[1].any()
    if role == "date" and name == "day":
        return not match_pattern(column.head.text, r"\d{0,5}(?:\.0)?").all()
    # In a table with users, a column called `name` may hold their names.
    return name != "name" or "user" not in CHECKINS.find_candidates(table.names)
