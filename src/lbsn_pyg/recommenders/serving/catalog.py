"""An index of a model's POIs and their visitors."""

from functools import cached_property

import numpy as np
import pandas as pd

from lbsn_pyg.data import LBSN, Ids
from lbsn_pyg.data.checkins import find_visited_pairs
from lbsn_pyg.data.privacy import Privacy, is_private
from lbsn_pyg.data.tables import merge_poi_attributes
from lbsn_pyg.history import Queries
from lbsn_pyg.ops.distance import chord_to_arc, compute_squared_chord, to_cartesian
from lbsn_pyg.ops.segments import as_numpy, expand_intervals

POI_ATTRIBUTES = ("name", "category", "lat", "lon")
"""The columns of the POI table that results include."""

type NewPOIs = dict[str, np.ndarray]
"""The columns `poi`, `closed` and `POI_ATTRIBUTES` of the POIs that exist only in `recent`."""

_KM_PER_DEGREE = 111.0  # Rounded down, so that a latitude range is never too narrow.


class Catalog:
    """NumPy arrays over the POIs, built once so that a query does not scan all POIs.

    Attributes:
        columns: `poi` and those of `POI_ATTRIBUTES` that the data has.
        category_codes: Each POI's category index, as in the graph, or -1.
        categories: The index of each category name.
        coordinates: Each POI's latitude and longitude, or NaN `[num_pois, 2]`.
        privacy: The POIs' privacy flags and visitor counts.
        open_mask: Which POIs are not closed; None if none is closed.
    """

    def __init__(self, lbsn: LBSN) -> None:
        pois = lbsn.pois
        self.lbsn, self.num_pois = lbsn, lbsn.num_pois
        self.columns = {
            name: pois[name].values for name in ("poi", *POI_ATTRIBUTES) if name in pois
        }
        self.category_codes, names = pd.factorize(pois.get("category", np.full(len(pois), np.nan)))
        self.categories = {str(name): code for code, name in enumerate(names)}
        self.coordinates = np.ascontiguousarray(pois.reindex(columns=["lat", "lon"]), float)

        users, self._visited_pois = find_visited_pairs(lbsn.checkins)
        self._user_pointers = np.searchsorted(users, np.arange(lbsn.num_users + 2))
        self.privacy = Privacy(pois, self._visited_pois)
        self.open_mask = ~self.privacy.closed if self.privacy.closed.any() else None
        self._public_masks: dict[int, np.ndarray | None] = {}
        _build_hash_table(lbsn.user_ids)
        _build_hash_table(lbsn.poi_ids)

    def get_public_mask(self, min_visitors: int) -> np.ndarray | None:
        """Return which POIs may be shown to users who have not visited them; None if all may."""
        if min_visitors not in self._public_masks:
            mask = self.privacy.get_public_mask(min_visitors)
            self._public_masks[min_visitors] = None if mask.all() else mask
        return self._public_masks[min_visitors]

    def has_checkins(self, users: np.ndarray) -> np.ndarray:
        """Return which of the user indices `users` have a stored check-in."""
        return self._user_pointers[users + 1] > self._user_pointers[users]

    def get_stored_visits(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct stored visits of `users`, as indices into `users` and POIs."""
        pointers = self._user_pointers
        rows, entries = expand_intervals(pointers[users], pointers[users + 1])
        return rows, self._visited_pois[entries]

    def get_visits(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        """Return the stored and recent visits that `queries` see, as query and POI indices."""
        rows, pois = self.get_stored_visits(as_numpy(queries.user))
        if queries.recent is None:
            return rows, pois
        recent_rows, entries = expand_intervals(*as_numpy(queries.recent_range).T)
        recent_pois = as_numpy(queries.recent.poi)[entries]
        return np.concatenate((rows, recent_rows)), np.concatenate((pois, recent_pois))

    def compute_squared_chords(
        self, queries: Queries, rows: np.ndarray | int, pois: np.ndarray
    ) -> np.ndarray:
        """Return the squared chords from the queries `rows` to `pois`, which broadcast."""
        points = self._points.take(pois, axis=0, mode="clip")
        if queries.recent is not None and (is_new := pois >= self.num_pois).any():
            new_coordinates = as_numpy(queries.recent.new_pos)[pois[is_new] - self.num_pois]
            points[is_new] = to_cartesian(new_coordinates)
        return compute_squared_chord(points, to_cartesian(as_numpy(queries.pos)[rows]))

    def find_in_latitude_range(self, lat: float, radius_km: float) -> np.ndarray:
        """Return a superset of the POIs within `radius_km` of any point at latitude `lat`."""
        order, latitudes = self._latitude_index
        margin = radius_km / _KM_PER_DEGREE
        start, end = latitudes.searchsorted([lat - margin, lat + margin], side="right")
        return order[start:end]

    def find_nearby(self, center: np.ndarray, radius_km: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the POIs within `radius_km` of the coordinates `center`, and their distances."""
        pois = self.find_in_latitude_range(float(center[0]), float(radius_km))
        distances = self.compute_distances(center, pois)
        is_inside = distances <= radius_km
        return pois[is_inside], distances[is_inside]

    def compute_distances(self, center: np.ndarray, pois: np.ndarray) -> np.ndarray:
        """Return the distance in km from the coordinates `center` to each of `pois`, or NaN."""
        squared_chords = compute_squared_chord(self._points.take(pois, 0), to_cartesian(center))
        return chord_to_arc(np.sqrt(squared_chords))

    def complete_new_pois(self, columns: NewPOIs, hide_private: bool) -> NewPOIs:
        """Add `closed` to the caller's `columns`, and overwrite them with the POI table's values.

        Args:
            columns: `poi`, and any of `POI_ATTRIBUTES`.
            hide_private: Whether a private POI keeps the caller's values.
        """
        ids = columns["poi"]
        columns = {**columns, "closed": np.zeros(len(ids), bool)}
        if not len(ids) or not (is_listed := self.is_in_poi_table(ids)).any():
            return columns
        table_ids, table, is_private_row = self._poi_table_index
        rows, nodes = table_ids.rows(ids), self.lbsn.poi_ids.rows(ids)
        is_hidden = np.where(nodes >= 0, self.privacy.private[nodes], is_private_row[rows])
        for name in table.keys() & columns.keys() - {"poi"}:
            values = table[name][rows]
            is_used = is_listed & pd.notna(values)
            if hide_private and name != "closed":
                is_used &= ~is_hidden
            columns[name][is_used] = values[is_used]
        return columns

    def is_in_poi_table(self, ids: np.ndarray) -> np.ndarray:
        """Return which of `ids` have a row in the POI table, whether or not they are nodes."""
        if self.lbsn.poi_table is None:
            return np.zeros(len(ids), bool)
        return self._poi_table_index[0].rows(ids) >= 0

    @cached_property
    def _poi_table_index(self) -> tuple[Ids, dict[str, np.ndarray], np.ndarray]:
        """The POI table's distinct ids, its columns, and which rows are private."""
        assert self.lbsn.poi_table is not None
        ids = Ids.of(self.lbsn.poi_table["poi"])
        _build_hash_table(ids)
        table = merge_poi_attributes(ids, self.lbsn.poi_table)
        columns = {str(name): column.to_numpy() for name, column in table.items()}
        return ids, columns, is_private(table)

    @cached_property
    def _points(self) -> np.ndarray:
        return to_cartesian(self.coordinates)

    @cached_property
    def _latitude_index(self) -> tuple[np.ndarray, np.ndarray]:
        """The POIs sorted by latitude, and their latitudes."""
        order = self.coordinates[:, 0].argsort()
        return order, self.coordinates[order, 0]


def is_in(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return `np.isin(values, others)`, with less overhead on small arrays."""
    if not len(others):
        return np.zeros(values.shape, bool)
    others = np.sort(others)
    return others.take(others.searchsorted(values), mode="clip") == values


def _build_hash_table(ids: Ids) -> None:
    """Trigger the first look-up, in which pandas builds a hash table without a lock."""
    ids.rows(ids.values[:1].tolist())
