"""Construction and merging of friend tables and POI tables."""

import numpy as np
import pandas as pd

from lbsn_pyg.data.ids import Ids
from lbsn_pyg.data.privacy import has_flag
from lbsn_pyg.ops.sorting import sort_unique

POI_COLUMNS = ["lat", "lon", "category", "name", "private", "closed"]
"""The attributes of a POI."""

_POI_DTYPES = {"lat": float, "lon": float, "private": "boolean", "closed": "boolean"}


def get_public_poi_columns(poi_table: pd.DataFrame | None) -> list[pd.Series]:
    """Return the ids that have `private=False` in `poi_table`, as a list of zero or one column."""
    if poi_table is None or not (is_public := has_flag(poi_table, "private", False)).any():
        return []
    return [poi_table["poi"][is_public]]


def build_friend_table(user: np.ndarray, friend: np.ndarray, user_ids: Ids) -> pd.DataFrame:
    """Return each pair of node indices once, with the lower index first and no self-loops."""
    keys = np.minimum(user, friend) << 32 | np.maximum(user, friend)
    keys = sort_unique(keys[user != friend])
    return pd.DataFrame(
        {"user": user_ids.decode(keys >> 32), "friend": user_ids.decode(keys & 0xFFFFFFFF)}
    )


def concatenate_tables(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the rows of `frames`, unifying ids that have the same text, such as 7 and "7"."""
    if len(frames) == 1:
        return frames[0]
    id_columns = {}
    for role in frames[0].columns.intersection(["user", "poi", "friend"]):
        ids = Ids.of(*(frame[role] for frame in frames))
        id_columns[role] = ids.decode(np.concatenate([ids.rows(frame[role]) for frame in frames]))
    others = [frame.drop(columns=list(id_columns)) for frame in frames]
    return pd.DataFrame(id_columns).join(pd.concat(others, ignore_index=True))


def take_poi_attribute(column: pd.Series, rows: np.ndarray | None) -> pd.Series:
    """Return a copy of `rows` of `column` (None for all, -1 for a null) in its standard dtype."""
    values = column.array.copy() if rows is None else column.array.take(rows, allow_fill=True)
    return pd.Series(values, dtype=_POI_DTYPES.get(str(column.name), object), copy=False)


def merge_poi_attributes(ids: Ids, *tables: pd.DataFrame | None) -> pd.DataFrame:
    """Return one row for each of `ids`, with the last non-null value of each attribute in `tables`.

    An attribute that is null for all `ids` is omitted.
    """
    merged: dict[str, pd.Series] = {}
    for table in tables:
        if table is None or table.columns.intersection(POI_COLUMNS).empty:
            continue
        poi = ids.rows(table["poi"])
        for name, column in table.filter(POI_COLUMNS).items():
            if len(rows := np.flatnonzero(column.notna().to_numpy() & (poi >= 0))):
                last_row = np.full(len(ids), -1)
                np.maximum.at(last_row, poi[rows], rows)
                values = take_poi_attribute(column, last_row)
                merged[name] = (
                    values.where(last_row >= 0, merged[name]) if name in merged else values
                )
    return pd.DataFrame({"poi": ids.values, **merged}).filter(["poi", *POI_COLUMNS])


def merge_poi_tables(*tables: pd.DataFrame | None) -> pd.DataFrame | None:
    """Return the union of the POI `tables` that are not None. A later table's values win."""
    present = [table for table in tables if table is not None]
    if len(present) < 2:
        return next(iter(present), None)
    return merge_poi_attributes(Ids.of(*(table["poi"] for table in present)), *present)


def mark_private(poi_table: pd.DataFrame | None, ids: pd.Index) -> pd.DataFrame | None:
    """Return `poi_table` with `private=True` for those of `ids` that have no value for the flag."""
    flags = pd.DataFrame({"poi": ids, "private": True}) if len(ids) else None
    return merge_poi_tables(flags, poi_table)
