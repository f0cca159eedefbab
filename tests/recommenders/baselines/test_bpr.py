import numpy as np
import pytest
import torch

from lbsn_pyg.recommenders.baselines import BPR


def test_expected_loss_equals_bpr_with_uniform_negatives_and_l2(example):
    objective = BPR(dim=4, l2=0.05).objective(example.data).requires_grad_(False)
    p, q = (table.mul_(10).numpy() for table in (objective.users, objective.pois))
    losses = []
    for user, poi in zip(*example.visited.nonzero(), strict=True):
        margins = p[user] @ (q[poi] - q[example.visited[user] == 0]).T
        norms = p[user] @ p[user] + q[poi] @ q[poi] + (q**2).sum(1).mean()
        losses.append(np.logaddexp(0, -margins).mean() + 0.05 / 2 * norms)
    sampled_losses = torch.stack([objective(objective.pairs) for _ in range(400)])
    assert sampled_losses.mean().item() == pytest.approx(np.mean(losses), rel=0.015)
