import pytest
import torch
import torch.nn.functional as F

from lbsn_pyg.errors import InputError
from lbsn_pyg.recommenders.baselines import LBSN2Vec


def compute_reference_loss(members, negatives):
    line = F.normalize(F.normalize(torch.stack(members)).sum(0), dim=0).detach()
    positive_term = sum(F.cosine_similarity(member, line, dim=0) for member in members)
    negative_term = 0
    for table, nodes in negatives:
        frequency = nodes.bincount(minlength=len(table)) ** 0.75
        negative_term += 10 * frequency / frequency.sum() @ F.cosine_similarity(table, line)
    return negative_term - positive_term


def test_loss_and_gradients_equal_a_loop_over_hyperedges(example):
    objective = LBSN2Vec(dim=6, num_negatives=10).objective(example.data)
    for matrix in objective.matrices.values():
        torch.nn.init.normal_(matrix)
    data, users = example.data, objective.tables["user"]
    nodes = {node_type: data[f"checkin_{node_type}"] for node_type in ("user", "poi", "slot")}
    nodes["category"] = data["poi"].category[data.checkin_poi] + 1
    transformed = {
        node_type: objective.tables[node_type] @ objective.matrices[node_type]
        for node_type in nodes
    }
    pairs, rows = torch.tensor([[0, 3], [1, 5]]), torch.tensor([2, 40, 77])
    losses = [
        compute_reference_loss(list(users[pair]), [(users, data["friend"].edge_index[0])])
        for pair in pairs.T
    ]
    for row in rows:
        members = [transformed[node_type][nodes[node_type][row]] for node_type in nodes]
        losses.append(
            compute_reference_loss(
                members, [(transformed[node_type], nodes[node_type]) for node_type in nodes]
            )
        )

    actual, expected = objective((pairs, rows)), torch.stack(losses).mean()
    torch.testing.assert_close(actual, expected)
    parameters = list(objective.parameters())
    gradients = (torch.autograd.grad(loss, parameters) for loss in (actual, expected))
    torch.testing.assert_close(*gradients)


def test_pairs_are_within_the_window_and_checkin_rate_equals_mobility(example):
    objective = LBSN2Vec(mobility=0.3, steps_per_epoch=20).objective(example.data)
    pairs, rows = (torch.cat(parts, -1) for parts in zip(*objective.batches(), strict=True))
    path_count = torch.linalg.matrix_power(torch.from_numpy(example.friends) + torch.eye(12), 10)
    assert (path_count[pairs[0], pairs[1]] > 0).all()
    assert (pairs[0] != pairs[1]).all()
    assert len(rows) == pytest.approx(0.3 * 20 * 12 * 80, rel=0.05)
    assert len(rows.unique()) == len(example.lbsn.checkins)


@pytest.mark.parametrize(("mobility", "constraint"), [(0, "above 0"), (1.5, "at most 1")])
def test_mobility_outside_its_range_raises_input_error(mobility, constraint):
    with pytest.raises(InputError, match=f"mobility must be {constraint}"):
        LBSN2Vec(mobility=mobility)
