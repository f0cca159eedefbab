"""Distances on the Earth, for NumPy arrays and torch tensors alike.

Coordinates are degrees of latitude and longitude `[..., 2]`. A point is the same position in
kilometres from the Earth's centre `[..., 3]`. A chord is the straight line between two points.
"""

from importlib import import_module
from typing import Any

import numpy as np

EARTH_RADIUS_KM = 6371.0088


def to_cartesian(coordinates: Any) -> Any:
    """Convert coordinates `[..., 2]` to float64 points `[..., 3]`. NaN stays NaN."""
    library = _get_array_library(coordinates)
    radians = library.deg2rad(coordinates.astype(float) if library is np else coordinates.double())
    lat, lon = radians[..., 0], radians[..., 1]
    cos_lat = library.cos(lat)
    direction = cos_lat * library.cos(lon), cos_lat * library.sin(lon), library.sin(lat)
    return EARTH_RADIUS_KM * library.stack(direction, -1)


def compute_squared_chord(points: Any, other_points: Any) -> Any:
    """Return the squared chord in km² between points `[..., 3]`, which broadcast."""
    difference = points - other_points
    return (difference * difference).sum(-1)


def factorize_squared_chords(points: Any) -> tuple[Any, Any]:
    """Return factors `[..., 5]` such that `left[i] @ right[j]` is the squared chord from i to j.

    One matrix product then gives all pairwise values. `points` must be float64, since the terms
    of `|p|² - 2 p·q + |q|²` nearly cancel; the absolute error is about 1e-8 km².
    """
    library = _get_array_library(points)
    squared_norm = (points * points).sum(-1)[..., None]
    ones = library.ones_like(squared_norm)
    left = library.concatenate([points, squared_norm, ones], -1)
    right = library.concatenate([-2 * points, ones, squared_norm], -1)
    return left, right


def compute_distance_km(coordinates: Any, other_coordinates: Any) -> Any:
    """Return the great-circle distance between coordinates `[..., 2]`; NaN if one is unknown."""
    points = to_cartesian(coordinates), to_cartesian(other_coordinates)
    return chord_to_arc(compute_squared_chord(*points) ** 0.5)


def chord_to_arc(chord_km: Any) -> Any:
    """Convert chord lengths to great-circle distances."""
    sine = (chord_km / (2 * EARTH_RADIUS_KM)).clip(max=1)
    return 2 * EARTH_RADIUS_KM * _get_array_library(chord_km).arcsin(sine)


def arc_to_chord(arc_km: np.ndarray) -> np.ndarray:
    """Convert great-circle distances to chord lengths. Infinity stays infinite."""
    half_angle = np.minimum(arc_km.astype(float) / (2 * EARTH_RADIUS_KM), np.pi / 2)
    return np.where(np.isinf(arc_km), np.inf, 2 * EARTH_RADIUS_KM * np.sin(half_angle))


def format_distance(distance_km: float) -> str:
    """Format a distance in km from 1 km, and below that in multiples of 10 m."""
    if distance_km >= 1:
        return f"{distance_km:.1f} km"
    return f"{max(round(distance_km * 100), 1) * 10} m"


def _get_array_library(array: Any) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else import_module("torch")
