"""Filtering of a data set by a bounding box and by minimum numbers of check-ins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lbsn_pyg.data.checkins import get_node_indices
from lbsn_pyg.data.lbsn import LBSN
from lbsn_pyg.data.privacy import has_flag
from lbsn_pyg.data.report import ReadReport
from lbsn_pyg.errors import InputError

type _BoundingBox = tuple[float, float, float, float]


@dataclass
class RowFilter:
    """The options of `read` that drop check-ins.

    Args:
        bbox: Keep only the POIs within (south, west, north, east), in degrees.
        min_user_checkins, min_poi_checkins: Repeatedly drop users and POIs with fewer check-ins.
    """

    bbox: Sequence[float] | None = None
    min_user_checkins: int = 1
    min_poi_checkins: int = 1

    def __post_init__(self) -> None:
        minimums = self.min_user_checkins, self.min_poi_checkins
        self.is_active = self.bbox is not None or max(minimums) > 1
        self._bounds = None if self.bbox is None else _parse_bbox(self.bbox)
        if min(minimums) < 0:
            raise InputError(
                f"min_user_checkins and min_poi_checkins cannot be negative, but are {minimums}."
            )

    def apply(self, lbsn: LBSN, report: ReadReport) -> LBSN:
        """Return `lbsn` without the filtered rows, and add their counts to `report`."""
        is_poi_inside = np.ones(lbsn.num_pois, bool)
        if self._bounds is not None:
            is_poi_inside = _is_inside(lbsn.pois, self._bounds)
        table = lbsn.poi_table
        if table is not None:  # A POI with `private=False` would remain a node without check-ins.
            is_row_inside = is_poi_inside[lbsn.poi_ids.rows(table["poi"])]
            table = table[is_row_inside | ~has_flag(table, "private", False)]
        is_inside = is_poi_inside[get_node_indices(lbsn.checkins["poi"])]
        is_kept = _find_core_rows(
            lbsn.checkins, is_inside, self.min_user_checkins, self.min_poi_checkins
        )
        is_user_kept = np.zeros(lbsn.num_users, bool)
        is_user_kept[get_node_indices(lbsn.checkins["user"])[is_kept]] = True
        user, friend = (get_node_indices(column) for _, column in lbsn.friends.items())
        is_pair_kept = is_user_kept[user] & is_user_kept[friend]
        report.add_treatment("check-ins outside the box, dropped", (~is_inside).sum())
        report.add_treatment(
            "check-ins of rare users or POIs, dropped", (is_inside & ~is_kept).sum()
        )
        report.add_treatment(
            "friendships of users who are left out, dropped", (~is_pair_kept).sum()
        )
        return lbsn.build_subset(lbsn.checkins[is_kept], lbsn.friends[is_pair_kept], table)


def _parse_bbox(bbox: Sequence[float]) -> _BoundingBox:
    try:
        south, west, north, east = map(float, bbox)
        if -90 <= south < north <= 90 and max(abs(west), abs(east)) <= 180:
            return south, west, north, east
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"bbox is south, west, north, east in degrees, such as 40.5, -74.3, 40.9, -73.7 "
        f"for New York, not {bbox!r}."
    )


def _is_inside(pois: pd.DataFrame, bounds: _BoundingBox) -> np.ndarray:
    """Return a mask of the `pois` within `bounds`, which may cross the 180th meridian."""
    if "lat" not in pois:
        raise InputError("bbox needs coordinates. Add lat and lon columns, or a POI table.")
    south, west, north, east = bounds
    lat, lon = pois["lat"], pois["lon"]
    is_lon_inside = lon.between(west, east) if west <= east else (lon >= west) | (lon <= east)
    is_inside = (lat.between(south, north) & is_lon_inside).to_numpy()
    if not is_inside.any():
        raise InputError(
            f"No POI lies in bbox {bounds}, read as south, west, north, east. The data spans "
            f"({lat.min():.4f}, {lon.min():.4f}, {lat.max():.4f}, {lon.max():.4f})."
        )
    return is_inside


def _find_core_rows(
    checkins: pd.DataFrame, mask: np.ndarray, min_user_checkins: int, min_poi_checkins: int
) -> np.ndarray:
    """Return the k-core of `mask`: its largest subset in which all nodes reach their minimum."""
    rows = np.flatnonzero(mask)
    user, poi = get_node_indices(checkins["user"])[rows], get_node_indices(checkins["poi"])[rows]
    count = checkins["count"].to_numpy()[rows] if "count" in checkins else np.ones(len(rows))
    while len(rows) and max(min_user_checkins, min_poi_checkins) > 1:
        is_kept = np.bincount(user, count)[user] >= min_user_checkins
        is_kept &= np.bincount(poi, count)[poi] >= min_poi_checkins
        if is_kept.all():
            break
        rows, user, poi, count = rows[is_kept], user[is_kept], poi[is_kept], count[is_kept]
    if not len(rows):
        raise InputError(
            f"No check-ins remain with min_user_checkins={min_user_checkins} and "
            f"min_poi_checkins={min_poi_checkins}. Lower the minimums."
        )
    is_core = np.zeros(len(checkins), bool)
    is_core[rows] = True
    return is_core
