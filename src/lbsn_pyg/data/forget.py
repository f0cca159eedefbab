"""Removal of users and POIs from an `LBSN`."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from lbsn_pyg.data.checkins import compute_fingerprint, get_node_indices, has_timestamps
from lbsn_pyg.data.ids import Ids, hash_ids
from lbsn_pyg.data.privacy import has_flag, is_private
from lbsn_pyg.data.tables import mark_private
from lbsn_pyg.errors import InputError

if TYPE_CHECKING:
    from lbsn_pyg.data.lbsn import LBSN


def forget_nodes(lbsn: "LBSN", users: Any, pois: Any) -> "LBSN":
    """Return `lbsn` without `users` and `pois`. See `LBSN.forget`."""
    table, poi_ids = lbsn.poi_table, lbsn.poi_ids
    if table is not None:
        poi_ids = Ids.of(poi_ids.values, table["poi"])
    is_removed_user = _build_id_mask(lbsn.user_ids, users, "user")
    is_removed_poi = _build_id_mask(poi_ids, pois, "POI")
    poi = poi_ids.rows(lbsn.checkins["poi"])
    is_kept = ~is_removed_user[get_node_indices(lbsn.checkins["user"])] & ~is_removed_poi[poi]
    if not is_kept.any():
        raise InputError("No check-in would be left. Delete the data or the model instead.")

    private_ids = [lbsn.poi_ids.values[is_private(lbsn.pois)]]
    if table is not None:
        is_abandoned = np.zeros(len(poi_ids), bool)
        is_abandoned[poi], is_abandoned[poi[is_kept]] = True, False
        is_venue = has_flag(table, "private", False) | has_flag(table, "closed", True)
        rows = poi_ids.rows(table["poi"])
        is_dropped = is_removed_poi[rows] | (is_abandoned[rows] & ~is_venue)
        private_ids.append(table["poi"][is_dropped & is_private(table)])
        table = _remove_unused_categories(table[~is_dropped])
    user, friend = (get_node_indices(column) for _, column in lbsn.friends.items())
    friends = lbsn.friends[~is_removed_user[user] & ~is_removed_user[friend]]
    checkins = _remove_unused_categories(lbsn.checkins[is_kept])
    subset = lbsn.build_subset(checkins, friends, table, keep_arrival_order=True)

    subset.batches = lbsn.batches
    if not (lbsn.batches or has_timestamps(lbsn.checkins)):
        subset.batches = (compute_fingerprint(lbsn.checkins),)
    return _preserve_private_flags(subset, Ids.of(*private_ids).values)


def _preserve_private_flags(lbsn: "LBSN", private_ids: pd.Index) -> "LBSN":
    """Mark the remaining POIs of `private_ids` as private, and store a hash of the removed ones.

    A remaining POI needs the mark if its residential category came from a removed user's vote.
    """
    poi = lbsn.poi_ids.rows(private_ids)
    is_exposed = (poi >= 0) & ~is_private(lbsn.pois)[poi]
    return lbsn.replace(
        poi_table=mark_private(lbsn.poi_table, lbsn.poi_ids.values[poi[is_exposed]]),
        private_id_hashes=np.union1d(lbsn.private_id_hashes, hash_ids(private_ids[poi < 0])),
    )


def _remove_unused_categories(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the ids and names of deleted rows, which categorical columns would otherwise retain."""
    columns = table.select_dtypes("category").items()
    return table.assign(**{name: column.cat.remove_unused_categories() for name, column in columns})


def _build_id_mask(ids: Ids, requested: Any, kind: str) -> np.ndarray:
    """Return a mask over `ids` of the `requested` id or ids. `kind` names them in errors."""
    # Iterating over a table would yield its column names.
    is_table = hasattr(requested, "columns") or isinstance(requested, Mapping | PathLike)
    if hasattr(requested, "tolist"):
        requested = requested.tolist()
    if not is_list_like(requested):
        requested = [] if requested is None else [requested]
    requested = list(requested)
    if is_table or any(is_list_like(item) or isinstance(item, bool) for item in requested):
        raise InputError(f"Pass each {kind} to forget by its id, in a flat list.")
    indices = ids.rows(requested)
    if unknown := [str(requested[position]) for position in np.flatnonzero(indices < 0)]:
        others = f" and {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
        raise InputError(
            f"There is no {kind} {unknown[0]!r}{others} to forget. Nothing was removed. "
            "Correct or omit the unknown ids."
        )
    mask = np.zeros(len(ids), bool)
    mask[indices] = True
    return mask
