import numpy as np
import pytest
import torch

from lbsn_pyg.ops.distance import (
    arc_to_chord,
    chord_to_arc,
    compute_distance_km,
    factorize_squared_chords,
    to_cartesian,
)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_distance_matches_the_haversine_formula(convert):
    start, end = np.random.default_rng(0).uniform((-90, -180), (90, 180), (2, 200, 2))
    end[:50] = start[:50] + 1e-5
    end[50, 0] = np.nan
    (lat1, lon1), (lat2, lon2) = np.radians(start).T, np.radians(end).T
    haversine = np.sin((lat1 - lat2) / 2) ** 2
    haversine += np.cos(lat1) * np.cos(lat2) * np.sin((lon1 - lon2) / 2) ** 2
    expected = 2 * 6371.0088 * np.arcsin(np.sqrt(haversine))
    actual = compute_distance_km(convert(start), convert(end))
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-7)


def test_arc_to_chord_inverts_chord_to_arc():
    arc_km = np.array([0, 0.001, 5, 19_000])
    np.testing.assert_allclose(chord_to_arc(arc_to_chord(arc_km)), arc_km)
    assert arc_to_chord(np.array([50_000, np.inf])).tolist() == [2 * 6371.0088, np.inf]


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_product_of_factors_equals_pairwise_squared_chords(convert):
    points = to_cartesian(np.random.default_rng(0).normal((40, -74), 0.01, (30, 2)))
    left, right = factorize_squared_chords(convert(points))
    expected = np.square(points[:, None] - points).sum(-1)
    np.testing.assert_allclose(np.asarray(left @ right.T), expected, atol=1e-7)
