"""Features and evidence from POI coordinates. Distances are chords, in km."""

from typing import override

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree
from torch import Tensor

from lbsn_pyg.history.context import Context, get_poi_attribute
from lbsn_pyg.history.history import History
from lbsn_pyg.nn.signals.base import (
    Evidence,
    Features,
    PackedFeatures,
    Signal,
    log32,
    make_feature_dtype,
)
from lbsn_pyg.nn.signals.categories import PoiPartition
from lbsn_pyg.ops.compiled import compile_kernel
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.ops.distance import compute_squared_chord
from lbsn_pyg.schema import POI

_SMALL_CELL_KM, _LARGE_CELL_KM = 0.7, 10.0
_BANDWIDTHS_KM = np.array([0.1, 0.5, 2.5, 20], np.float32)
_LATEST_BANDWIDTHS_KM = np.array([0.5, 2.5], np.float32)
_MAX_DISTANCE_KM = 20_000
_MAX_DENSITY_POIS = 96
_NUM_NEAREST, _POPULAR_QUANTILE = 40, 0.9
_LOG_DISTANCE_OFFSET_KM, _DISTANCE_DECAY_KM = 0.02, 0.3

_PAIR_FEATURES = make_feature_dtype("has_coordinates", "current_distance", "previous_distance")
_DENSITY_FEATURES = make_feature_dtype(
    "min_visited_distance", "density_100m", "density_500m", "density_2500m", "density_20km"
)
_LATEST_DENSITY_FEATURES = make_feature_dtype(
    "min_latest_distance", "latest_density_500m", "latest_density_2500m"
)
_QUERY_FEATURES = make_feature_dtype("has_position", "last_transition_distance")
_CHECKIN_FEATURES = make_feature_dtype("current_distance", "origin_distance")


class Distances(Signal):
    """A POI's distance from the user's position, and the density of the user's POIs around it.

    Example:
        The bias is highest for the POI at the query's position.

        >>> from lbsn_pyg.nn.signals import Queries
        >>> history, poi = History(data), torch.tensor([[0, 1, 2]])
        >>> context = Context(history, Queries.of(torch.tensor([0]), pos=data["poi"].pos[[1]]))
        >>> Distances(history).bias(context, poi).argmax(1).tolist()
        [1]
    """

    name = "distances"

    @override
    @staticmethod
    def applies(history: History) -> bool:
        return "pos" in history.data[POI]

    @override
    def prepare(self) -> None:
        history, points = self.history, self.history.points[:-1]
        self._small_cells = PoiPartition("small_cell", history, _find_cells(points, _SMALL_CELL_KM))
        self._large_cells = PoiPartition("large_cell", history, _find_cells(points, _LARGE_CELL_KM))
        pois = np.flatnonzero(~np.isnan(points[:, 0]) & history.is_known)
        degree = history.poi_degree[pois]
        threshold = np.quantile(degree, _POPULAR_QUANTILE) if len(pois) else 0
        self._trees = {
            name: (subset, cKDTree(points[subset], balanced_tree=False, compact_nodes=False))
            for name, subset in {
                "nearest": pois,
                "nearest_popular": pois[degree > threshold],
            }.items()
        }

    @override
    def evidence(self, context: Context) -> dict[str, Evidence]:
        evidence = {
            name: Evidence(self._score_nearest(context.current_point, pois, tree), None, 0.75)
            for name, (pois, tree) in self._trees.items()
        }
        small, large = self._small_cells, self._large_cells
        return evidence | {
            "small_cell": small.propose_top_pois(context, 0.5, "near your places"),
            "large_cell": large.propose_top_pois(context, 1.0, "in an area that you visit"),
        }

    @override
    def describe(self, context: Context, poi: Tensor) -> Features:
        pois, points = poi.numpy(), (self.history.points, context.new_points)

        def compute_density(centers: CSRMatrix, widths: np.ndarray, dtype: np.dtype) -> np.ndarray:
            values = _compute_densities(pois, centers.arrays, *points, widths)
            return np.log(values, out=values).view(dtype)[..., 0]

        interests = context.interests.keep_top_k(_MAX_DENSITY_POIS)
        records = [
            _compute_pair_features(pois, context.now, context.current_point, *points),
            compute_density(interests, _BANDWIDTHS_KM, _DENSITY_FEATURES),
            self._small_cells.compute_shares(context, pois),
            self._large_cells.compute_shares(context, pois),
        ]
        if self.history.is_ordered:
            latest = context.latest
            records.append(compute_density(latest, _LATEST_BANDWIDTHS_KM, _LATEST_DENSITY_FEATURES))
        return PackedFeatures(records)

    @override
    def describe_query(self, context: Context) -> Features:
        points = context.current_point, self.history.points, context.new_points
        return PackedFeatures([_compute_query_features(context.now, *points)])

    @override
    def describe_checkins(self, context: Context) -> Features:
        points = context.current_point, self.history.points, context.new_points
        return PackedFeatures([_compute_checkin_features(context.checkins, context.now, *points)])

    @override
    def bias(self, context: Context, poi: Tensor) -> np.ndarray | None:
        """Lower each POI's odds with its distance from the query's position, if that is given."""
        has_position = ~np.isnan(context.query_point[:, :1])
        if not has_position.any():
            return None
        points = context.get_points(poi.numpy()), context.query_point[:, None]
        distance = np.fmin(np.sqrt(compute_squared_chord(*points)), _MAX_DISTANCE_KM)
        return -np.log(1 + distance / _DISTANCE_DECAY_KM) * has_position

    def _score_nearest(self, centers: np.ndarray, pois: np.ndarray, tree: cKDTree) -> CSRMatrix:
        """Score the `pois` that are nearest to each of `centers` by a gravity model."""
        shape = len(centers), _NUM_NEAREST
        nearest, weight = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        if len(pois) and (has_center := ~np.isnan(centers[:, 0])).any():
            distance, index = tree.query(centers[has_center], _NUM_NEAREST)
            nearest[has_center] = found = pois.take(index, mode="clip")
            attraction = self.history.poi_degree[found] ** 0.7
            weight[has_center] = attraction / (_DISTANCE_DECAY_KM + distance) ** 2
        return CSRMatrix.from_padded(nearest, weight, self.history.num_pois)


def _find_cells(points: np.ndarray, side_km: float) -> np.ndarray:
    """Return the index of each point's cube in a grid with edges of `side_km`, or -1 for NaN."""
    x, y, z = np.floor(np.nan_to_num(points) / side_km).astype(np.int64).T
    return np.where(np.isnan(points[:, 0]), -1, pd.factorize((x * 2**20 + y) * 2**20 + z)[0])


@compile_kernel
def _compute_log_distance(point: np.ndarray, other_point: np.ndarray) -> np.float32:
    """Return the log distance between two points, or 0 if one is NaN."""
    squared_chord = compute_squared_chord(point, other_point)
    if squared_chord >= 0:
        return log32(_LOG_DISTANCE_OFFSET_KM + np.sqrt(squared_chord))
    return np.float32(0)


@compile_kernel
def _compute_pair_features(
    pois: np.ndarray,
    states: np.ndarray,
    current_point: np.ndarray,
    points: np.ndarray,
    new_points: np.ndarray,
) -> np.ndarray:
    features = np.zeros(pois.shape, _PAIR_FEATURES)
    for query in range(len(pois)):
        current = current_point[query]
        previous = get_poi_attribute(states[query].poi_before, points, new_points)
        for i in range(pois.shape[1]):
            point, out = points[pois[query, i]], features[query, i]
            out.has_coordinates = not np.isnan(point[0])
            if states[query].is_next:
                out.current_distance = _compute_log_distance(point, current)
                out.previous_distance = _compute_log_distance(point, previous)
    return features


@compile_kernel
def _compute_query_features(
    states: np.ndarray, current_point: np.ndarray, points: np.ndarray, new_points: np.ndarray
) -> np.ndarray:
    features = np.zeros(len(states), _QUERY_FEATURES)
    for query in range(len(states)):
        if states[query].is_next:
            previous = get_poi_attribute(states[query].poi_before, points, new_points)
            current, out = current_point[query], features[query]
            out.has_position = not np.isnan(current[0])
            out.last_transition_distance = _compute_log_distance(previous, current)
    return features


@compile_kernel
def _compute_checkin_features(
    checkins: np.ndarray,
    states: np.ndarray,
    current_point: np.ndarray,
    points: np.ndarray,
    new_points: np.ndarray,
) -> np.ndarray:
    features = np.zeros(len(checkins), _CHECKIN_FEATURES)
    for i in range(len(checkins)):
        checkin, out = checkins[i], features[i]
        if states[checkin.query].is_next:
            current = current_point[checkin.query]
            point = get_poi_attribute(checkin.poi, points, new_points)
            origin = get_poi_attribute(checkin.poi_before, points, new_points)
            out.current_distance = _compute_log_distance(point, current)
            out.origin_distance = _compute_log_distance(origin, current)
    return features


@compile_kernel
def _compute_densities(
    pois: np.ndarray,
    centers: tuple,
    points: np.ndarray,
    new_points: np.ndarray,
    bandwidths: np.ndarray,
) -> np.ndarray:
    """Return each POI's minimum squared distance to `centers`, then their Cauchy kernel densities.

    The result is `[queries, n, 1 + len(bandwidths)]`, and is 1 for a POI without coordinates.
    """
    ptr, center_poi, weight = centers
    query_count, width = pois.shape
    out = np.ones((query_count, width, 1 + len(bandwidths)), np.float32)
    sums = np.empty((len(bandwidths), width), np.float32)
    # A structure of arrays, so that the inner loops vectorize.
    buffer = np.empty((5, width), np.float32)
    xs, ys, zs, squared, min_squared = buffer[0], buffer[1], buffer[2], buffer[3], buffer[4]
    for query in range(query_count):
        total = np.float32(1e-9)
        for i in range(width):
            poi = pois[query, i]
            xs[i], ys[i], zs[i] = points[poi, 0], points[poi, 1], points[poi, 2]
            min_squared[i] = _MAX_DISTANCE_KM**2
            for scale in range(len(bandwidths)):
                sums[scale, i] = 0
        for entry in range(ptr[query], ptr[query + 1]):
            point = get_poi_attribute(np.int32(center_poi[entry]), points, new_points)
            center = point[0], point[1], point[2]
            if np.isnan(center[0]):
                continue
            total += weight[entry]
            for i in range(width):
                squared[i] = compute_squared_chord((xs[i], ys[i], zs[i]), center) + np.float32(1e-3)
                min_squared[i] = min(min_squared[i], squared[i])
            for scale in range(len(bandwidths)):
                squared_bandwidth, density = bandwidths[scale] * bandwidths[scale], sums[scale]
                mass = weight[entry] * squared_bandwidth
                for i in range(width):
                    density[i] += mass / (squared[i] + squared_bandwidth)
        for i in range(width):
            if not np.isnan(xs[i]):
                out[query, i, 0] = min_squared[i]
                for scale in range(len(bandwidths)):
                    out[query, i, 1 + scale] = sums[scale, i] / total + np.float32(1e-6)
    return out
