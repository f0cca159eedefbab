import numpy as np
import pandas as pd
import pytest

import lbsn_pyg
from lbsn_pyg.errors import InputError
from lbsn_pyg.recommenders.baselines import USG


def compute_jaccard(sets):
    intersection = sets @ sets.T
    return intersection / (sets.sum(1)[:, None] + sets.sum(1) - intersection).clip(min=1)


def test_scores_of_unvisited_pois_equal_the_weighted_sum_of_three_terms(example):
    model = example.fit_model("usg", social=0.2, geographic=0.3, shared_friends=0.25)
    exponent = model.state["exponent"].item()
    assert exponent < 0
    unit_rows = example.visited / np.linalg.norm(example.visited, axis=1, keepdims=True)
    friend_similarity = example.friends * (
        0.25 * compute_jaccard(example.friends) + 0.75 * compute_jaccard(example.visited)
    )
    geographic = [
        (example.distance_km[row > 0].clip(min=0.05) ** exponent).prod(0) for row in example.visited
    ]
    terms = [
        unit_rows @ unit_rows.T @ example.visited,
        friend_similarity @ example.visited,
        np.array(geographic),
    ]
    is_new = example.visited == 0
    expected = sum(
        weight * term * is_new / (term * is_new).max(1, keepdims=True).clip(min=1e-300)
        for weight, term in zip([0.5, 0.2, 0.3], terms, strict=True)
    )
    np.testing.assert_allclose(example.compute_scores(model) * is_new, expected, atol=1e-4)


def test_fit_recovers_the_exponent_of_a_simulated_power_law():
    km = (1 + np.random.default_rng(0).random(4000) * (1000**-0.5 - 1)) ** -2  # Density d^-1.5.
    lat = np.stack([np.zeros_like(km), km / 111.2], 1).ravel()
    checkins = pd.DataFrame(
        {"user": np.arange(8000) // 2, "poi": range(8000), "lat": lat, "lon": 9}
    )
    model = lbsn_pyg.fit(lbsn_pyg.read(checkins), "usg")
    assert model.state["exponent"].item() == pytest.approx(-1.5, abs=0.1)


@pytest.mark.parametrize("options", [{"social": -0.1}, {"social": 0.6, "geographic": 0.6}])
def test_invalid_weights_raise_input_error(options):
    with pytest.raises(InputError, match="social"):
        USG(**options)
