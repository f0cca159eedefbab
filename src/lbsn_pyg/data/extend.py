"""Addition of rows to an `LBSN`, without sorting or encoding the existing rows again."""

import numpy as np
import pandas as pd

from lbsn_pyg.data.checkins import (
    CHECKIN_COLUMNS,
    compute_fingerprint,
    compute_instants,
    compute_pair_keys,
    find_duplicates,
    get_node_indices,
    has_timestamps,
    sort_checkins,
)
from lbsn_pyg.data.ids import Ids, hash_ids
from lbsn_pyg.data.lbsn import LBSN
from lbsn_pyg.data.privacy import MIN_VISITORS, has_flag
from lbsn_pyg.data.tables import (
    POI_COLUMNS,
    build_friend_table,
    get_public_poi_columns,
    mark_private,
    merge_poi_tables,
)
from lbsn_pyg.data.value_schema import ValueSchema
from lbsn_pyg.errors import InputError

_MAX_FINGERPRINTS = 1000
_TIME_COLUMNS = ("time", "slot", "offset")


def extend_lbsn(
    old: LBSN,
    checkins: pd.DataFrame | None = None,
    friends: pd.DataFrame | None = None,
    poi_table: pd.DataFrame | None = None,
    *,
    rating_scale: tuple[float, float] | None = None,
    min_visitors: int = MIN_VISITORS,
) -> LBSN:
    """Return `old` with more check-ins, friendships and POIs. Unchanged tables are shared.

    Args:
        old: The existing data.
        checkins: New check-ins. A row with a timestamp that `old` already has counts once.
        friends: New friendships.
        poi_table: New POI attributes. Each non-null value replaces the POI's previous one.
        rating_scale: A scale that replaces the stored one, for old and new ratings.
        min_visitors: The number of visitors with which a POI of `old` is public, so that a single
            user can no longer change its attributes.
    """
    value_schema = _validate_values(old, checkins, rating_scale)
    endpoints = [] if friends is None else [friends["user"], friends["friend"]]
    users, pois = ([] if checkins is None else [checkins[role]] for role in ("user", "poi"))
    user_ids, user_map = _extend_ids(old.user_ids, users + endpoints)
    poi_ids, poi_map = _extend_ids(old.poi_ids, pois + get_public_poi_columns(poi_table))

    rows, votes, batches = old.checkins, old.votes, old.batches
    if user_ids is not old.user_ids or poi_ids is not old.poi_ids:
        votes = votes.reindex(user_map, poi_map, len(poi_ids))
        rows = rows.filter(CHECKIN_COLUMNS).assign(
            user=user_ids.decode(user_map[rows["user"].array.codes]),
            poi=poi_ids.decode(poi_map[rows["poi"].array.codes]),
        )
    if checkins is not None:
        new = checkins.filter(CHECKIN_COLUMNS + POI_COLUMNS).dropna(axis="columns", how="all")
        _validate_time_columns(rows, new)
        if not has_timestamps(rows):
            batches = _append_fingerprint(old, new)
        new = new.assign(user=user_ids.encode(new["user"]), poi=poi_ids.encode(new["poi"]))
        thresholds = np.full(len(poi_ids), max(min_visitors, 1))
        thresholds[poi_map[has_flag(old.pois, "private", False)]] = 0
        votes = votes.add(sort_checkins(new) if "time" in new else new, rows, thresholds)
        rows = _merge_checkins(rows, new.filter(CHECKIN_COLUMNS), user_ids, poi_ids)

    poi_table = merge_poi_tables(old.poi_table, poi_table)
    if len(old.private_id_hashes):
        added_ids = poi_ids.values.delete(poi_map)
        was_private = np.isin(hash_ids(added_ids), old.private_id_hashes)
        poi_table = mark_private(poi_table, added_ids[was_private])
    return old.replace(
        user_ids=user_ids,
        poi_ids=poi_ids,
        checkins=rows,
        friends=_merge_friends(old, endpoints, user_ids, user_map),
        poi_table=poi_table,
        votes=votes,
        value_schema=value_schema,
        batches=batches,
    )


def merge_lbsn(old: LBSN, new: LBSN, *, min_visitors: int = MIN_VISITORS) -> LBSN:
    """Return `old` extended by the tables of `new`. See `extend_lbsn`."""
    checkins = new.checkins
    if checkins.columns.intersection(POI_COLUMNS).empty:  # A saved or extended `LBSN` has none.
        checkins = checkins.join(new.votes.get_checkin_attributes(checkins))
    merged = extend_lbsn(
        old,
        checkins,
        new.friends,
        new.poi_table,
        rating_scale=old.value_schema.rating_scale or new.value_schema.rating_scale,
        min_visitors=min_visitors,
    )
    merged.private_id_hashes = np.union1d(old.private_id_hashes, new.private_id_hashes)
    return merged


def has_same_graph(old: LBSN, extended: LBSN) -> bool:
    """Return whether `extended` differs from `old` at most in the names and flags of POIs."""
    graph_columns = ["lat", "lon", "category"]
    return (
        extended.checkins is old.checkins
        and extended.friends is old.friends
        and extended.value_schema.rating_scale == old.value_schema.rating_scale
        and extended.pois.filter(graph_columns).equals(old.pois.filter(graph_columns))
    )


def _validate_values(
    old: LBSN, checkins: pd.DataFrame | None, rating_scale: tuple[float, float] | None
) -> ValueSchema:
    """Validate `checkins` and a new `rating_scale`, and return the schema of the extended data."""
    value_schema = old.value_schema.replace_rating_scale(rating_scale)
    if value_schema != old.value_schema:
        value_schema.validate(old.checkins.filter(["rating"]), "stored check-ins")
    if checkins is not None:
        had_scale = value_schema.rating_scale is not None
        value_schema = value_schema.infer_missing(checkins.filter(["rating"]))
        if not had_scale and value_schema.rating_scale not in (None, (1, 5)):
            _require_several_raters(checkins)
        value_schema.validate(checkins, "new check-ins")
    return value_schema


def _require_several_raters(checkins: pd.DataFrame) -> None:
    """Raise `InputError` if one account alone would decide the rating scale of all users."""
    if checkins["user"][checkins["rating"].notna()].nunique() == 1:
        raise InputError(
            "The stored check-ins have no ratings, and those of one user do not identify a scale. "
            "Pass --rating-scale LOW,HIGH (rating_scale=(low, high) in Python)."
        )


def _validate_time_columns(old: pd.DataFrame, new: pd.DataFrame) -> None:
    for column in ("time", "slot"):
        if column in old and column not in new:
            missing = "the hour" if column == "slot" and "time" in new else f"a '{column}'"
            raise InputError(f"The new check-ins need {missing}, as the stored check-ins have it.")


def _extend_ids(ids: Ids, columns: list[pd.Series]) -> tuple[Ids, np.ndarray]:
    """Return the union of `ids` and `columns`, and the new node index of each of `ids`."""
    if all((ids.rows(column) >= 0).all() for column in columns):
        return ids, np.arange(len(ids))
    extended = Ids.of(ids.values, *columns)
    is_old = np.ones(len(extended), bool)
    for column in columns:
        is_old[extended.rows(column)] = ids.rows(column) >= 0
    return extended, np.flatnonzero(is_old)  # The old ids keep their relative order.


def _merge_friends(
    old: LBSN, endpoints: list[pd.Series], user_ids: Ids, user_map: np.ndarray
) -> pd.DataFrame:
    """Return the friendships of `old` and `endpoints`, or `old.friends` if nothing changes."""
    has_same_users = user_ids is old.user_ids
    if has_same_users and not endpoints:
        return old.friends
    user, friend = (user_map[get_node_indices(column)] for _, column in old.friends.items())
    if endpoints:
        user = np.append(user, user_ids.rows(endpoints[0]))
        friend = np.append(friend, user_ids.rows(endpoints[1]))
    merged = build_friend_table(user, friend, user_ids)
    return old.friends if has_same_users and len(merged) == len(old.friends) else merged


def _append_fingerprint(old: LBSN, new: pd.DataFrame) -> tuple[str, ...]:
    """Return `old.batches` with the fingerprint of `new`. Raise if `new` was added before."""
    fingerprints = old.batches
    if len(new) == len(old.checkins):
        fingerprints += (compute_fingerprint(old.checkins),)
    if (fingerprint := compute_fingerprint(new)) in fingerprints:
        raise InputError(
            "These check-ins were added before, and without timestamps they would count twice. "
            "If they are new visits, add a 'time' column that distinguishes them."
        )
    return (*fingerprints, fingerprint)[-_MAX_FINGERPRINTS:]


def _merge_checkins(
    old: pd.DataFrame, new: pd.DataFrame, user_ids: Ids, poi_ids: Ids
) -> pd.DataFrame:
    """Merge `new` into the sorted table `old`. Return `old` itself if `new` adds nothing."""

    def decode_ids(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(user=user_ids.decode(rows["user"]), poi=poi_ids.decode(rows["poi"]))

    def encode_ids(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(user=rows["user"].array.codes, poi=rows["poi"].array.codes)

    stored = old.filter(CHECKIN_COLUMNS)
    if extra_columns := [name for name in _TIME_COLUMNS if name in new and name not in old]:
        new = sort_checkins(new).drop(columns=extra_columns)
    if "offset" in old:
        # `compute_instants` uses the median for missing offsets, and new rows would shift it.
        if old["offset"].hasnans:
            stored = stored.fillna({"offset": old["offset"].median()})
        new = new.assign(offset=_fill_offsets(encode_ids(stored), encode_ids(new)))

    # Only stored rows that share a sort key with a new row can duplicate it or change position.
    keys, new_keys = _compute_sort_keys(stored, 0), _compute_sort_keys(new, 1)
    range_deltas = np.zeros(len(old) + 1, np.int32)
    np.add.at(range_deltas, keys.searchsorted(new_keys, "left"), 1)
    np.add.at(range_deltas, keys.searchsorted(new_keys, "right"), -1)
    is_tied = range_deltas.cumsum()[:-1] > 0
    tied = pd.concat([encode_ids(stored[is_tied]), encode_ids(new)], ignore_index=True)
    tied = sort_checkins(decode_ids(_drop_duplicates(tied)))
    if tied.count().equals(stored[is_tied].count()):
        return old

    untied_rows = np.flatnonzero(~is_tied)
    positions = keys[untied_rows].searchsorted(_compute_sort_keys(tied, 1))
    order = np.insert(untied_rows, positions, len(old) + np.arange(len(tied)))
    merged = pd.concat([encode_ids(stored), encode_ids(tied)], ignore_index=True).take(order)
    if "count" in merged:
        merged["count"] = merged["count"].fillna(1)
    return decode_ids(merged.reset_index(drop=True))


def _compute_sort_keys(checkins: pd.DataFrame, batch_index: int) -> np.ndarray:
    """Return the primary key of `sort_checkins`. With `slot` but no `time`, it is `batch_index`."""
    if "time" in checkins:
        return compute_instants(checkins)
    if "slot" in checkins:
        return np.full(len(checkins), batch_index)
    return compute_pair_keys(checkins)


def _drop_duplicates(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop duplicate `rows`. A missing rating or count equals that of an otherwise equal row."""
    if has_timestamps(rows):
        for name, column in rows.filter(["rating", "count"]).items():
            groups = column.groupby([rows["user"], rows["poi"], rows["time"]], sort=False)
            rows[name] = column.fillna(groups.transform("first"))
    if "count" in rows:
        rows["count"] = rows["count"].fillna(1)
    return rows[~find_duplicates(rows)]


def _fill_offsets(old: pd.DataFrame, new: pd.DataFrame) -> np.ndarray:
    """Return the UTC offsets of `new`, filled from the user's previous row, else from any row."""
    if "offset" in new and not new["offset"].hasnans:
        return new["offset"].to_numpy()
    is_relevant = np.isin(old["user"], new["user"])
    is_relevant[-1] = True
    rows = pd.concat([old[is_relevant], new], ignore_index=True).sort_values(["time", "offset"])
    offsets = rows.groupby("user")["offset"].ffill().fillna(rows["offset"].ffill().bfill())
    return offsets.sort_index().to_numpy()[-len(new) :]
