import numpy as np
import torch

from lbsn_pyg.recommenders.baselines import IMPGCN


def test_layers_after_the_first_propagate_within_groups(example):
    objective = IMPGCN(dim=16, num_layers=4).objective(example.data).requires_grad_(False)
    p, q = (table.mul_(50).numpy() for table in (objective.users, objective.pois))
    features = torch.from_numpy(p + example.normalized @ q).float()
    group = objective.grouping(features).argmax(1).numpy()
    assert len(set(group)) > 1

    group_matrices = [example.normalized * (group == index)[:, None] for index in range(3)]
    users, pois = [p, example.normalized @ q], [q, example.normalized.T @ p]
    copies = [matrix.T @ p for matrix in group_matrices]
    for _ in range(3):
        users.append(
            sum(matrix @ copy for matrix, copy in zip(group_matrices, copies, strict=True))
        )
        copies = [matrix.T @ users[-2] for matrix in group_matrices]
        pois.append(sum(copies))
    np.testing.assert_allclose(objective.export()["user"], np.mean(users, 0), atol=1e-4)
    np.testing.assert_allclose(objective.export()["poi"], np.mean(pois, 0), atol=1e-4)
