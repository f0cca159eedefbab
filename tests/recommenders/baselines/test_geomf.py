import numpy as np

from lbsn_pyg.recommenders.baselines import geomf
from lbsn_pyg.recommenders.baselines.distances import POIDistances


def test_influence_is_a_truncated_gaussian(example):
    # With this cell size, each POI is the centroid of its own cell.
    cell_km = example.distance_km[example.distance_km > 0].min() / 2
    influence = geomf.compute_grid_influence(POIDistances(example.data), cell_km).to_dense().numpy()
    expected = np.exp(-0.5 * (example.distance_km / cell_km) ** 2) * (
        example.distance_km < 3 * cell_km
    )
    assert (expected > 0).sum() > len(expected)
    np.testing.assert_allclose(np.sort(influence), np.sort(expected), atol=1e-4)


def test_training_converges_to_a_stationary_point_of_the_loss(example, monkeypatch):
    monkeypatch.setattr(geomf, "compute_block_size", lambda *_, **__: 7)
    model = example.fit_model("geomf", dim=3, rounds=300, count_weight=2, l2=2, l1=1, cell_km=0.3)
    p, q = model.state["user"].numpy(), model.state["poi"].numpy()
    x, y = model._areas.to_dense()[:-1].numpy(), model._influence.to_dense().numpy()
    assert x.min() == 0 < x.max()
    assert np.abs(p).max() > 0.1
    np.testing.assert_allclose(example.compute_scores(model), p @ q.T + x @ y.T, atol=1e-5)

    gradient = 2 * (1 + 2 * np.log1p(example.counts)) * (p @ q.T + x @ y.T - example.visited)
    np.testing.assert_allclose(gradient @ q + 2 * 2 * p, 0, atol=0.02)
    np.testing.assert_allclose(gradient.T @ p + 2 * 2 * q, 0, atol=0.02)
    np.testing.assert_allclose(np.minimum(gradient @ y + 1, x), 0, atol=0.04)
