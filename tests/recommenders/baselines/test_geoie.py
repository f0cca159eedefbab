import numpy as np
import pytest
import torch

from lbsn_pyg.recommenders.baselines import GeoIE, distances


def compute_reference_scores(example, state):
    t, z, g, h = (state[name].numpy() for name in ("user", "poi", "influence", "susceptibility"))
    off_diagonal = 1 - np.eye(len(z))
    influence = g @ h.T * example.distance_km.clip(min=0.05) ** -0.5 * off_diagonal
    return t @ z.T + example.visited @ influence / (example.visited @ off_diagonal).clip(min=1)


def test_blockwise_scores_equal_the_dense_formula(example, monkeypatch):
    monkeypatch.setattr(distances, "compute_block_size", lambda *_, **__: 7)
    model = example.fit_model("geoie", epochs=2, l2=0.01)
    np.testing.assert_allclose(
        example.compute_scores(model),
        compute_reference_scores(example, model.state),
        rtol=1e-4,
        atol=1e-4,
    )


def test_expected_loss_equals_the_weighted_logistic_loss(example):
    objective = (
        GeoIE(scale=1, count_weight=2, l2=0.001).objective(example.data).requires_grad_(False)
    )
    norms = sum(table.mul_(6).square().sum().item() for table in objective.tables)
    score, is_new = compute_reference_scores(example, objective.export()), 1 - example.visited
    positive_loss = example.visited * (1 + 2 * np.log1p(example.counts)) * np.logaddexp(0, -score)
    negative_count = (
        5 * example.visited.sum(1, keepdims=True) * is_new / is_new.sum(1, keepdims=True)
    )
    total = positive_loss.sum() + (negative_count * np.logaddexp(0, score)).sum() + 0.001 * norms
    sampled_losses = torch.stack([objective(next(objective.batches())) for _ in range(200)])
    assert sampled_losses.mean().item() == pytest.approx(total / example.visited.sum(), rel=0.01)
