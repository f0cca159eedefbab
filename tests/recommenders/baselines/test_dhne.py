import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

from lbsn_pyg.recommenders.baselines import DHNE, dhne

NODE_TYPES = ("user", "poi", "slot")


def compute_dense_features(example, node_type):
    nodes = {
        name: F.one_hot(example.data[f"checkin_{name}"], example.data[name].num_nodes)
        for name in NODE_TYPES
    }
    counts = torch.cat(
        [nodes[node_type].T @ nodes[other] for other in NODE_TYPES if other != node_type], 1
    )
    return counts / counts.amax(0).clamp(min=1)


def compute_reference_logits(example, objective, nodes):
    """Return the logits of the triples `nodes` `[3, ...]`, and the codes of all nodes."""
    first_layer = objective.first
    codes = {
        node_type: torch.tanh(
            compute_dense_features(example, node_type) @ coder.encoder + coder.bias
        )
        for node_type, coder in objective.coders.items()
    }
    concatenated = torch.cat(
        [codes[key][rows] for key, rows in zip(NODE_TYPES, nodes, strict=True)], -1
    )
    weight = torch.cat([first_layer[node_type].weight for node_type in NODE_TYPES], 1)
    bias = sum(first_layer[node_type].bias for node_type in NODE_TYPES)
    return objective.output(torch.tanh(F.linear(concatenated, weight, bias)))[..., 0], codes


def test_loss_equals_cross_entropy_plus_reconstruction_error(example, monkeypatch):
    monkeypatch.setattr(dhne, "_RECONSTRUCTION_FRACTION", 1)
    objective = DHNE(reconstruction=0.5).objective(example.data).requires_grad_(False)
    nodes = next(objective.batches())
    logits, codes = compute_reference_logits(example, objective, nodes)
    labels = (torch.arange(6) == 0)[:, None].expand_as(logits).float()
    expected = F.binary_cross_entropy(logits.sigmoid(), labels)
    for node_type, coder in objective.coders.items():
        x = compute_dense_features(example, node_type)
        decoded = torch.sigmoid(codes[node_type] @ coder.decoder.T + coder.decoder_bias)
        expected += 0.5 * (decoded - x)[x > 0].square().mean()
    assert objective(nodes).item() == pytest.approx(expected.item(), rel=1e-5)


def test_negative_replaces_one_node_of_an_observed_checkin(example):
    nodes = next(DHNE().objective(example.data).batches())
    observed = pd.MultiIndex.from_arrays(
        [example.data[f"checkin_{node_type}"].numpy() for node_type in NODE_TYPES]
    )
    assert pd.MultiIndex.from_arrays(nodes[:, 0].numpy()).isin(observed).all()
    is_changed = nodes[:, 1:] != nodes[:, :1]
    assert is_changed.sum(0).max() == 1
    np.testing.assert_allclose(is_changed.float().mean((1, 2)), 1 / 3, atol=0.08)


def test_scores_equal_the_network_logits(example):
    objective = DHNE().objective(example.data).requires_grad_(False)
    model = DHNE().restore(example.lbsn, objective.export(), "cpu")
    user, poi = torch.meshgrid(*map(torch.arange, example.counts.shape), indexing="ij")
    expected, _ = compute_reference_logits(
        example, objective, [user, poi, torch.full_like(user, 4)]
    )
    np.testing.assert_allclose(example.compute_scores(model, slot=4), expected, atol=1e-5)
