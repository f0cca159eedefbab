"""Descriptive statistics of a data set."""

from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from lbsn_pyg.data.checkins import get_node_indices
from lbsn_pyg.data.lbsn import LBSN
from lbsn_pyg.data.report import ReadReport
from lbsn_pyg.schema import NUM_SLOTS

_COORDINATE_TOLERANCE = 1e-6  # In degrees, about 0.1 m. It absorbs differences in rounding.
_USERS_PER_CHUNK = 2048


def count_visits(lbsn: LBSN, role: Literal["user", "poi", "slot"]) -> np.ndarray:
    """Return the number of visits of each user, POI or slot, as chosen by `role`."""
    nodes, num_nodes = _get_checkin_nodes(lbsn, role)
    counts = lbsn.checkins["count"].fillna(1) if "count" in lbsn.checkins else None
    return np.bincount(nodes, counts, minlength=num_nodes)


def compute_repeat_fraction(lbsn: LBSN) -> float:
    """Return the fraction of visits in which the user returns to a POI."""
    return 1 - _build_user_matrix(lbsn, "poi").nnz / float(count_visits(lbsn, "user").sum())


def compute_friend_overlap(lbsn: LBSN, role: Literal["poi", "slot"]) -> np.ndarray:
    """Count each user's POIs or slots that at least one friend also has.

    The result covers the users who have both check-ins and friends. These are the intersections
    in figures 2 and 3 of the SAPRec paper.
    """
    visited = _build_user_matrix(lbsn, role)
    user, friend = (get_node_indices(column) for _, column in lbsn.friends.items())
    shape = lbsn.num_users, lbsn.num_users
    friends = _build_boolean_matrix(np.append(user, friend), np.append(friend, user), shape)
    users = np.flatnonzero((np.diff(visited.indptr) > 0) & (np.diff(friends.indptr) > 0))
    chunks = np.array_split(users, len(users) // _USERS_PER_CHUNK + 1)
    overlaps = [(friends[rows] @ visited).multiply(visited[rows]).sum(1) for rows in chunks]
    return np.concatenate(overlaps)


def count_missing_values(lbsn: LBSN, report: ReadReport) -> None:
    """Add the counts of missing, unused and conflicting values in `lbsn` to `report`."""
    num_inactive_users = (count_visits(lbsn, "user") == 0).sum()
    report.add_treatment("friends without check-ins, kept as users", num_inactive_users)
    if lbsn.poi_table is not None:
        is_unused = lbsn.poi_ids.rows(lbsn.poi_table["poi"]) < 0
        report.add_treatment("rows of the POI table without check-ins, unused", is_unused.sum())
    if "lat" not in lbsn.pois:
        return
    report.add_treatment("POIs without coordinates, kept", lbsn.pois["lat"].isna().sum())
    poi, has_conflict = get_node_indices(lbsn.checkins["poi"]), np.zeros(lbsn.num_pois, bool)
    for name in lbsn.checkins.columns.intersection(["lat", "lon"]):
        error = lbsn.pois[name].to_numpy()[poi] - lbsn.checkins[name].to_numpy()
        has_conflict[poi[np.abs(error, out=error) > _COORDINATE_TOLERANCE]] = True
    report.add_treatment("POIs with several coordinates, given one", int(has_conflict.sum()))


def _get_checkin_nodes(lbsn: LBSN, role: str) -> tuple[np.ndarray, int]:
    """Return each check-in's node index of type `role`, and the number of such nodes."""
    column = lbsn.checkins[role]
    if role == "slot":
        return column.to_numpy(np.int64), NUM_SLOTS
    return get_node_indices(column), len(column.cat.categories)


def _build_user_matrix(lbsn: LBSN, role: str) -> csr_array:
    """Return the boolean incidence matrix between users and nodes of type `role`."""
    nodes, num_nodes = _get_checkin_nodes(lbsn, role)
    user = get_node_indices(lbsn.checkins["user"])
    return _build_boolean_matrix(user, nodes, (lbsn.num_users, num_nodes))


def _build_boolean_matrix(
    rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> csr_array:
    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape)
