"""Checking and converting the arguments of a request."""

import re
from contextlib import suppress
from dataclasses import is_dataclass, replace
from datetime import datetime
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like

from lbsn_pyg.data import LBSN
from lbsn_pyg.errors import InputError, warn
from lbsn_pyg.io import QueryTable, QueryTimes, is_now, read_queries, read_query_times
from lbsn_pyg.recommenders.serving.clock import Clock
from lbsn_pyg.schema import NO_SLOT

_FILE_NAME_PATTERN = re.compile(r".*\.(csv|tsv|txt|parquet|jsonl?|xlsx)(\.gz)?", re.IGNORECASE)


def build_query_table(users: Any, at: Any, lbsn: LBSN, clock: Clock) -> QueryTable:
    """Convert `users` and `at` of `recommend` to a table. A single user or time is broadcast."""
    if isinstance(users, QueryTable):
        table = users
    elif is_table(users):
        table = read_queries(users, lbsn)
    else:
        ids = to_flat_array(users, "users")
        if ids.dtype.kind != "i" and (is_missing := pd.isna(ids)).any():
            raise InputError(f"Query {is_missing.argmax()} has no user id.")
        if len(ids) == 1 and isinstance(ids[0], str) and lbsn.user_ids.rows(ids)[0] < 0:
            reject_file_name(ids[0], "user", "--queries")
        table = create_untimed_table(ids)
    if at is None:
        return table
    if has_time(table.times).any():
        raise InputError("`at` cannot be combined with a `time` or `slot` column in `users`.")
    if is_now(at) and clock.has_slots and clock.find_user_zone(lbsn.num_users) is None:
        warn(
            'The data has no time zone, so "now" is this machine\'s local time. Read it with `tz`.'
        )
        at = datetime.now()
    times = read_query_times(at, lbsn)
    size = len(times.slot) if len(table) == 1 else len(table)
    if len(times.slot) not in (1, size):
        raise InputError(
            f"There are {size} users but {len(times.slot)} times in `at`. "
            "Pass one time, or one for each user."
        )
    if len(times.slot) != size:
        times = take_rows(times, np.zeros(size, int))
    if len(table) != size:
        table = take_rows(table, np.zeros(size, int))
    return replace(table, times=times)


def create_untimed_table(user_ids: np.ndarray) -> QueryTable:
    """Return a table of queries that have only a user."""
    no_times = np.full(len(user_ids), np.datetime64("NaT", "us"))
    return QueryTable(user_ids, QueryTimes(np.full(len(user_ids), NO_SLOT), no_times, no_times))


def has_time(times: QueryTimes) -> np.ndarray:
    """Return which rows have a slot or an instant."""
    return (times.slot != NO_SLOT) | ~np.isnat(times.instant)


def take_rows(table: Any, rows: np.ndarray) -> Any:
    """Index every column of `table`, which is an array, None, or a dict or dataclass of tables."""
    if isinstance(table, np.ndarray):
        return table[rows]
    if isinstance(table, dict):
        return {name: take_rows(column, rows) for name, column in table.items()}
    if is_dataclass(table) and not isinstance(table, type):
        return type(table)(**take_rows(vars(table), rows))
    return None if table is None else table[rows]


def to_flat_array(values: Any, parameter: str) -> np.ndarray:
    """Convert one value or a sequence to a one-dimensional array, without rounding any id."""
    if isinstance(values, pd.Series | pd.Index | np.ndarray) and values.ndim == 1:
        array = np.asarray(values)
    else:
        values = values.tolist() if hasattr(values, "tolist") else values
        is_sequence = is_list_like(values) and not isinstance(values, dict)
        array = np.fromiter(values if is_sequence else [values], object)
    dtype = infer_dtype(array) if array.dtype == object else ""
    if dtype == "integer":
        with suppress(TypeError, ValueError, OverflowError):  # A missing or too large value.
            return np.array(array.tolist(), np.int64)
    if dtype.startswith("mixed") and any(map(is_list_like, array)):
        raise InputError(f"`{parameter}` must be one value or a flat list, not {values!r:.60}.")
    return array


def is_table(value: Any) -> bool:
    """Return whether an argument is a table rather than ids. A string is always an id."""
    is_records = isinstance(value, list) and bool(value) and isinstance(value[0], dict)
    return is_records or isinstance(value, PathLike) or hasattr(value, "columns")


def reject_file_name(unknown_id: str, node_type: str, flag: str) -> None:
    """Raise `InputError` if an id that the model does not know looks like the path of a table."""
    if _FILE_NAME_PATTERN.fullmatch(unknown_id):
        raise InputError(
            f"{unknown_id!r} is a file name, not a {node_type} id. To read the file, pass "
            f"Path({unknown_id!r}) or {flag}."
        )


def check_positive_integer(value: Any, parameter: str) -> int:
    """Return `value` as an `int`, or raise `InputError` if it is not an integer of at least 1."""
    if not isinstance(value, Integral) or value < 1:
        raise InputError(f"`{parameter}` must be an integer of at least 1, not {value!r}.")
    return int(value)
