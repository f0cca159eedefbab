from functools import cached_property

import numpy as np
import pandas as pd

from .reference import GroupReference, Reference
from .scenario import NUM_POIS, convert_to_cartesian, keep_top_k


def compute_distance_km(points, origin):
    return np.linalg.norm(points - origin, axis=-1)


def compute_log_distance(points, origin):
    """Return log(20 m + distance), or 0 where either position is unknown."""
    return np.nan_to_num(np.log(0.02 + compute_distance_km(points, origin)))


class DistancesReference(Reference):
    name = "distances"

    @cached_property
    def has_coordinates(self):
        return ~np.isnan(self.scenario.points[:NUM_POIS, 0])

    @cached_property
    def squared_distances(self):
        """From every POI to each stored one, plus 0.001 km² that keeps the logarithm finite."""
        points = self.scenario.points
        return compute_distance_km(points[:-1, None], points[:NUM_POIS]) ** 2 + 1e-3

    @cached_property
    def grids(self):
        grids = {}
        for name, side_km in {"small_cell": 0.7, "large_cell": 10}.items():
            cells = pd.DataFrame(np.floor(np.float32(self.scenario.points[:NUM_POIS]) / side_km))
            cell = cells.groupby([0, 1, 2], sort=False).ngroup().fillna(-1).to_numpy(int)
            grids[name] = GroupReference(self.scenario, cell)
        return grids

    def get_position(self, query):
        """Return the query's own position, or else that of its current POI."""
        if np.isnan(query.position).any():
            return self.scenario.points[query.current_poi]
        return convert_to_cartesian(query.position)

    def score_nearest_pois(self, query, is_indexed):
        """Score the 40 nearest POIs of the mask `is_indexed` by a gravity model."""
        km = compute_distance_km(self.scenario.points[:NUM_POIS], self.get_position(query))
        proximity = keep_top_k(np.nan_to_num(is_indexed / (0.3 + km) ** 2), 40)
        return self.scenario.visitor_counts**0.7 * proximity

    def compute_evidence(self, query):
        is_indexed = self.has_coordinates & self.scenario.is_known
        visitor_count = self.scenario.visitor_counts
        is_popular = is_indexed & (visitor_count > np.quantile(visitor_count[is_indexed], 0.9))
        return {
            "nearest": (0.75, self.score_nearest_pois(query, is_indexed)),
            "nearest_popular": (0.75, self.score_nearest_pois(query, is_popular)),
            "small_cell": (0.5, self.grids["small_cell"].compute_scores(query)),
            "large_cell": (1.0, self.grids["large_cell"].compute_scores(query)),
        }

    def compute_density_features(self, poi_weights, minimum_name, bandwidths_km):
        """Return the log of the least squared distance to weighted POIs, and of their densities."""
        is_source = (poi_weights > 0) & ~np.isnan(self.scenario.points[:-1, 0])
        weights, squared = poi_weights[is_source], self.squared_distances[is_source]
        features = {minimum_name: squared.min(0, initial=20_000**2)}
        for name, bandwidth in bandwidths_km.items():
            cauchy_kernel = bandwidth**2 / (bandwidth**2 + squared)
            features[name] = weights / weights.sum() @ cauchy_kernel + 1e-6
        return {
            name: np.where(self.has_coordinates, np.log(values), 0)
            for name, values in features.items()
        }

    def compute_pair_features(self, query):
        points, position = self.scenario.points, self.get_position(query)
        features = {
            "has_coordinates": self.has_coordinates,
            "current_distance": query.is_next and compute_log_distance(points, position),
            "previous_distance": compute_log_distance(points, points[query.previous_poi]),
        }
        for name, grid in self.grids.items():
            features |= grid.compute_features(query, name)
        features |= self.compute_density_features(
            keep_top_k(query.interests, 96),
            "min_visited_distance",
            {"density_100m": 0.1, "density_500m": 0.5, "density_2500m": 2.5, "density_20km": 20},
        )
        if self.scenario.is_ordered:
            bandwidths_km = {"latest_density_500m": 0.5, "latest_density_2500m": 2.5}
            features |= self.compute_density_features(
                query.latest, "min_latest_distance", bandwidths_km
            )
        return features

    def compute_query_features(self, query):
        position, previous = self.get_position(query), self.scenario.points[query.previous_poi]
        return {
            "has_position": query.is_next and not np.isnan(position).any(),
            "last_transition_distance": compute_log_distance(previous, position),
        }

    def compute_checkin_features(self, query):
        points, position = self.scenario.points, self.get_position(query)
        return {
            name: query.is_next and compute_log_distance(points[query.window[column]], position)
            for name, column in {
                "current_distance": "poi",
                "origin_distance": "previous_poi",
            }.items()
        }

    def compute_bias(self, query):
        """Penalize the distance from a given position. A POI without coordinates is far away."""
        if np.isnan(query.position).any():
            return 0
        km = compute_distance_km(self.scenario.points[:-1], self.get_position(query))
        return -np.log1p(np.nan_to_num(km, nan=20_000) / 0.3)


def test_features_match_reference(scenario):
    assert DistancesReference.get_instance(scenario).find_mismatches(scenario.features) == {}
