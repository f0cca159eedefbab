import sys
from unittest.mock import patch

import pytest
import torch

from lbsn_pyg.sampler import Neighbors, RandomWalkSampler, random_walk, walks

# 0 -> 1, 2, 3;  1 -> 0, 3;  2 -> 0;  3 is a sink and 4 is isolated.
GRAPH = Neighbors(torch.tensor([[1, 0, 2, 0, 1, 0], [0, 1, 0, 2, 3, 3]]), 5)
DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


def make_generator(device="cpu"):
    return torch.Generator(device).manual_seed(0)


def test_steps_are_uniform_over_outgoing_edges_and_stay_at_sinks():
    path = random_walk(GRAPH, torch.arange(5).repeat(10_000), 3, make_generator())
    steps = (path[:, :-1] * 5 + path[:, 1:]).flatten().bincount().view(5, 5)
    expected = torch.tensor(
        [[0, 1, 1, 1, 0], [1, 0, 0, 1, 0], [1, 0, 0, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1]]
    )
    assert torch.equal(steps > 0, expected > 0)
    probabilities = [counts / counts.sum(1, keepdim=True) for counts in (steps, expected)]
    torch.testing.assert_close(*probabilities, rtol=0, atol=0.015)


def test_zero_length_walk_contains_only_start():
    assert random_walk(GRAPH, torch.tensor([2, 4]), 0, make_generator()).tolist() == [[2], [4]]


def test_walks_do_not_change_global_rng_state():
    global_state, generator = torch.get_rng_state(), make_generator()
    first, second = (random_walk(GRAPH, torch.zeros(50).long(), 2, generator) for _ in range(2))
    assert not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), global_state)


@pytest.mark.skipif(
    not walks.has_torch_cluster_kernel(torch.device("cpu")), reason="needs torch-cluster"
)
@pytest.mark.parametrize("device", DEVICES)
def test_torch_implementation_matches_torch_cluster(device, monkeypatch):
    edge_index = (torch.rand(2, 5000, generator=make_generator()) ** 4 * 900).long()
    graph = Neighbors(edge_index.to(device), 1000)

    def sample_two_rounds():
        start, generator = torch.arange(1000, device=device), make_generator(device)
        return torch.cat([random_walk(graph, start[::step], 16, generator) for step in (1, 3)])

    from_kernel = sample_two_rounds()
    monkeypatch.setattr(walks, "has_torch_cluster_kernel", lambda device: False)
    assert torch.equal(sample_two_rounds(), from_kernel)


@pytest.mark.parametrize("failure", ["import", "kernel"])
def test_broken_torch_cluster_falls_back_to_torch(failure, tmp_path, monkeypatch):
    def raise_error(*arguments):
        raise RuntimeError("Not compiled with CUDA support")

    expected = random_walk(GRAPH, torch.arange(5), 4, make_generator())
    code = "raise RuntimeError('CUDA version mismatch')" if failure == "import" else ""
    (tmp_path / "torch_cluster.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(torch.ops.torch_cluster, "random_walk", raise_error, raising=False)
    monkeypatch.setattr(
        walks, "has_torch_cluster_kernel", walks.has_torch_cluster_kernel.__wrapped__
    )
    with patch.dict(sys.modules):
        sys.modules.pop("torch_cluster", None)
        assert torch.equal(random_walk(GRAPH, torch.arange(5), 4, make_generator()), expected)


def test_roots_are_uniform_over_all_nodes():
    subgraph, node = RandomWalkSampler(GRAPH, num_roots=4, walk_length=0)(5000, make_generator())
    assert subgraph.bincount().tolist() == [4] * 5000
    torch.testing.assert_close(node.bincount() / 20_000, torch.full((5,), 0.2), rtol=0, atol=0.01)
