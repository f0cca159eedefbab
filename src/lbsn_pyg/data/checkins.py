"""Operations on the check-in table of an `LBSN`: node indices, timestamps and row order."""

import numpy as np
import pandas as pd

from lbsn_pyg.data.ids import factorize_ids
from lbsn_pyg.ops.duplicates import find_repeated_rows
from lbsn_pyg.ops.sorting import argsort_by, argsort_stable, find_run_starts, sort_unique

CHECKIN_COLUMNS = ["user", "poi", "time", "offset", "slot", "rating", "count"]
"""The columns that describe the visit, as opposed to its POI."""

_TIE_BREAK_COLUMNS = ("rating", "count", "lat", "lon")
_HASH_MULTIPLIER = 0x1E3779B97F4A7C15  # Odd, so the product is injective modulo 2**64.


def get_node_indices(column: pd.Series) -> np.ndarray:
    """Return the node index of each id in a categorical id `column` of an `LBSN`."""
    return column.cat.codes.to_numpy(np.int64)


def has_timestamps(checkins: pd.DataFrame) -> bool:
    """Return whether `checkins` has both a date and a time of day."""
    return "time" in checkins and "slot" in checkins


def compute_instants(checkins: pd.DataFrame) -> np.ndarray:
    """Return each row's seconds since 1970: in UTC if offsets are known, else in local time."""
    seconds = np.asarray(checkins["time"], "datetime64[us]").view(np.int64) / 1e6
    if "offset" in checkins and (offset := checkins["offset"]).notna().any():
        seconds -= 60.0 * (offset.fillna(offset.median()) if offset.hasnans else offset).to_numpy()
    return seconds


def find_duplicates(checkins: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows that repeat an earlier row's user, POI, instant, rating and count.

    Without timestamps, a repeated row is another visit, so the mask is all false.
    """
    is_duplicate = np.zeros(len(checkins), bool)
    if not has_timestamps(checkins):
        return is_duplicate
    instants = compute_instants(checkins)
    # Only the few rows whose hash of (user, instant) collides need a full comparison.
    hashes = np.multiply(factorize_ids(checkins["user"])[0], _HASH_MULTIPLIER, dtype=np.int64)
    hashes += instants.view(np.int64)
    sorted_hashes = np.sort(hashes)
    collisions = sorted_hashes[~find_run_starts(sorted_hashes)]
    rows = np.flatnonzero(pd.Index(hashes, copy=False).isin(collisions))
    candidates = checkins.filter(["user", "poi", "rating", "count"]).take(rows)
    codes = (pd.factorize(column)[0] for _, column in candidates.items())
    is_duplicate[rows] = find_repeated_rows(instants[rows], *codes)
    return is_duplicate


def sort_checkins(checkins: pd.DataFrame) -> pd.DataFrame:
    """Return `checkins` sorted by time or, without `time` and `slot`, by (user, POI).

    The input order is kept only where it is the sole chronology: between rows with the same date
    and no time of day, and in a table that has `slot` but no `time`.
    """
    pair_keys = compute_pair_keys(checkins)
    tie_breaks = [checkins[name].to_numpy(float) for name in _TIE_BREAK_COLUMNS if name in checkins]
    if has_timestamps(checkins):
        instants = compute_instants(checkins)
        order = argsort_by(instants.astype(np.int64), instants, pair_keys, *tie_breaks)
    elif "time" in checkins:
        order = argsort_stable(compute_instants(checkins))
    elif "slot" in checkins:
        return checkins.reset_index(drop=True)
    else:
        order = argsort_by(pair_keys, *tie_breaks)
    return checkins.take(order).reset_index(drop=True)


def compute_pair_keys(checkins: pd.DataFrame) -> np.ndarray:
    """Return an integer key for each row's (user, POI) pair. Keys sort by user, then by POI."""
    keys = get_node_indices(checkins["user"]) * len(checkins["poi"].cat.categories)
    keys += checkins["poi"].array.codes
    return keys


def find_visited_pairs(checkins: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the user index and the POI index of each distinct pair, sorted by user and POI."""
    keys = sort_unique(get_node_indices(checkins["user"]) << 32 | checkins["poi"].array.codes)
    return keys >> 32, keys & 0xFFFFFFFF


def compute_fingerprint(checkins: pd.DataFrame) -> str:
    """Return a hash of the rows of `checkins` that does not depend on their order or id dtype."""
    ids = {
        role: checkins[role].astype("category").cat.rename_categories(str)
        for role in ("user", "poi")
    }
    hashes = pd.util.hash_pandas_object(checkins.filter(CHECKIN_COLUMNS).assign(**ids), index=False)
    return f"{hashes.to_numpy().sum():016x}"
