"""Checks that a role which was inferred from a header name agrees with the column's values."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.arrow import factorize_text, match_pattern
from lbsn_pyg.io.cells.table import SAMPLE_ROWS, Column, RawTable
from lbsn_pyg.io.parsers.points import parse_points
from lbsn_pyg.io.parsers.scalars import parse_booleans, parse_numbers
from lbsn_pyg.io.roles.time_roles import make_ambiguous_column_error
from lbsn_pyg.io.table_schema import (
    AMBIGUOUS_NAMES,
    COORDINATE_ROLES,
    TableSchema,
    format_columns_option,
    normalize_column_name,
)

_MIN_ROWS_FOR_PATTERN = 20
_MIN_NAMES_PER_AREA_ID = 1.5  # More names per id than renamed venues would explain.
_MIN_REPEATED_VALUES = 6

_MAX_RATING_DISAGREEMENT = 0.05
"""The disagreement of an entity's ratings, relative to chance, below which they are an average."""

_MAX_CHANCE_PROBABILITY = 1e-3
"""The probability of agreement by chance above which a sample is too small to be evidence."""

_MAX_POI_EXTENT_DEGREES = 0.02  # About 2 km.
_ID_NAME = re.compile(r"(?:id|idx|index)$|^(?:poi|user)$")
_KEY_NAME = re.compile(r"(?:id|key|url|address)$")
_UNRELATED_KEY_NAME = re.compile(
    r"session|trail|traj|trip|order|visit|review(?!er)|checkin|transaction|device|^ip"
)
"""Keys of events and devices, of which one user or POI has several."""


class _DistinctCounts(NamedTuple):
    """The number of distinct values in each of two columns, and of distinct pairs."""

    first: int
    second: int
    pairs: int


def is_competing_id(other: Column, best: Column) -> bool:
    """Return whether `other`, despite its lower tier, partitions the rows in a plausible way."""
    other_name, best_name = normalize_column_name(other.name), normalize_column_name(best.name)
    if other is best or (other_name in AMBIGUOUS_NAMES and best_name not in AMBIGUOUS_NAMES):
        return False
    if best_name in AMBIGUOUS_NAMES or other_name.endswith("id"):
        counts = _count_distinct(best, other)
        return counts.pairs > min(counts.first, counts.second)
    if best_name.startswith("loc"):  # A location id may denote a city with many venues.
        counts = _count_distinct(best, other)
        return counts.pairs >= _MIN_NAMES_PER_AREA_ID * counts.first
    return False


def check_inferred_roles(table: RawTable, schema: TableSchema, columns: dict[str, Column]) -> None:
    """Raise an `InputError` if the values of an inferred column contradict its role."""
    for role, check in _CHECKS.items():
        if role not in columns or schema.is_preset(role, name := columns[role].name):
            continue
        if reason := check(table, columns, role):
            other_option = {role: "NAME" if role in schema.required_roles else None}
            raise InputError(
                f"{table.origin}: {name!r} {reason}. If it is not the {role}, pass "
                f"{format_columns_option(**other_option)}. If it is, pass "
                f"{format_columns_option(**{role: name})}."
            )


def _check_id_column(table: RawTable, columns: dict[str, Column], role: str) -> str | None:
    """Return why the `user` or `poi` column may not identify that entity, or None."""
    column, name = columns[role], normalize_column_name(columns[role].name)
    sample_size = min(table.row_count, SAMPLE_ROWS)
    has_enough_rows = sample_size >= _MIN_ROWS_FOR_PATTERN
    is_ambiguous_user = role == "user" and name in AMBIGUOUS_NAMES
    if has_enough_rows and is_ambiguous_user and len(set(_encode_sample(column))) == sample_size:
        return "differs in every row, so it may be a row id"
    if _ID_NAME.search(name):
        return None
    head = column.head.text
    is_word = match_pattern(head, r"\D+|.* .*")
    if not name.endswith("name") and 2 * is_word.sum() <= len(head):
        return None
    if has_enough_rows and not parse_booleans(column.head)[1].any():
        return "holds only true and false"

    # Names are not unique: the branches of a chain share one, and so do namesakes.
    is_scattered = role == "poi" and _has_scattered_coordinates(columns)
    counterpart = columns["poi" if role == "user" else "user"]
    for key in table.get_other_columns(columns.values()):
        key_name = normalize_column_name(key.name)
        if _KEY_NAME.search(key_name) and not _UNRELATED_KEY_NAME.search(key_name):
            counts = _count_distinct(column, key)
            is_finer = counts.first < counts.second == counts.pairs
            # An id of a row or an event is finer too, but never has two counterparts.
            if is_finer and _count_distinct(key, counterpart).pairs > counts.second:
                raise make_ambiguous_column_error(table, role, [key, column])
    return "has one value at distant coordinates, as a chain's name does" if is_scattered else None


def _check_rating_column(table: RawTable, columns: dict[str, Column], role: str) -> str | None:
    """Return why the `rating` column may be an average per POI or per user, or None."""
    if table.row_count < _MIN_REPEATED_VALUES:
        return None
    ratings, _ = parse_numbers(columns[role].truncate(SAMPLE_ROWS))
    user, poi = (_encode_sample(columns[key]) for key in ("user", "poi"))
    # A repeat visit may carry a copy of one rating, so each (user, POI) pair counts once.
    _, rows = np.unique(np.where(np.isnan(ratings), -1, user << 32 | poi), return_index=True)
    rows = rows[~np.isnan(ratings[rows])]
    for codes, entity in ((poi, "POI"), (user, "user")):
        order = rows[np.argsort(codes[rows], kind="stable")]
        is_repeat = np.diff(codes[order]) == 0
        if not (repeat_count := is_repeat.sum()):
            continue
        previous, current = ratings[order[:-1][is_repeat]], ratings[order[1:][is_repeat]]
        agreement_count = (previous == current).sum()
        frequencies = np.unique([previous, current], return_counts=True)[1] / (2 * repeat_count)
        chance = frequencies @ frequencies
        max_disagreement_count = _MAX_RATING_DISAGREEMENT * (1 - chance) * repeat_count
        is_constant = repeat_count - agreement_count <= max_disagreement_count
        if is_constant and chance**agreement_count < _MAX_CHANCE_PROBABILITY:
            return f"is the same in all rows of a {entity}, so it may be the {entity}'s average"
    return None


def _check_count_column(table: RawTable, columns: dict[str, Column], role: str) -> str | None:
    """Return why the `count` column may be a total per POI or per user, or None."""
    count = columns[role]
    is_ambiguous = normalize_column_name(count.name) in AMBIGUOUS_NAMES
    if is_ambiguous and columns.keys() & {"time", "date"}:
        return "may be a total, because each row has its own time"
    exceeds_one = parse_numbers(count.truncate(SAMPLE_ROWS))[0] > 1
    for key, entity in (("poi", "POI"), ("user", "user")):
        counts = _count_distinct(columns[key], count)
        repeat_count = (pd.Index(_encode_sample(columns[key])).duplicated() & exceeds_one).sum()
        has_evidence = repeat_count >= (1 if is_ambiguous else _MIN_REPEATED_VALUES)
        if counts.pairs == counts.first and counts.second > 1 and has_evidence:
            return f"is the same in all rows of a {entity}, so it may be the {entity}'s total"
    return None


_CHECKS = {
    "user": _check_id_column,
    "poi": _check_id_column,
    "rating": _check_rating_column,
    "count": _check_count_column,
}


def _has_scattered_coordinates(columns: dict[str, Column]) -> bool:
    """Return whether the rows of one value of the `poi` column lie too far apart for one POI."""
    if "lat" in columns and "lon" in columns:
        first, second = (parse_numbers(columns[role])[0] for role in ("lat", "lon"))
    elif point_roles := [role for role in COORDINATE_ROLES[2:] if role in columns]:
        first, second, *_ = parse_points(columns[point_roles[0]])
    else:
        return False
    # (0, 0) means unknown, and a value out of range is reported later as a bad row.
    is_valid = ((first != 0) | (second != 0)) & (np.maximum(np.abs(first), np.abs(second)) <= 180)
    points = pd.DataFrame({"first": first, "second": second})[is_valid]
    groups = points.groupby(factorize_text(columns["poi"].text)[0][points.index])
    return bool(np.any(groups.max() - groups.min() > _MAX_POI_EXTENT_DEGREES))


def _encode_sample(column: Column) -> np.ndarray:
    """Return integer codes of the first `SAMPLE_ROWS` cells of `column`, with -1 if empty."""
    codes, texts = factorize_text(column.truncate(SAMPLE_ROWS).text)
    return np.where(codes == texts.index("").as_py(), -1, codes).astype(np.int64)


def _count_distinct(first: Column, second: Column) -> _DistinctCounts:
    """Count the distinct values in the sampled rows in which both columns have a value."""
    first_codes, second_codes = _encode_sample(first), _encode_sample(second)
    size = min(len(first_codes), len(second_codes))
    codes = np.stack([first_codes[:size], second_codes[:size]])
    codes = codes[:, (codes >= 0).all(axis=0)]
    return _DistinctCounts(*(len(pd.unique(c)) for c in (*codes, codes[0] << 32 | codes[1])))
