import pytest
import torch
from torch_geometric.utils import to_undirected

from lbsn_pyg.sampler import Neighbors, NodeHopSampler


def sample_subgraphs(edge_index, graph_size, num_nodes, num_neighbors, num_subgraphs=200):
    """Return the nodes of each subgraph, in order of discovery."""
    sampler = NodeHopSampler(Neighbors(edge_index, graph_size), num_nodes, num_neighbors)
    subgraph, node = sampler(num_subgraphs, torch.Generator().manual_seed(0))
    ordered = node[subgraph.argsort(stable=True)]
    return [nodes.tolist() for nodes in ordered.split(subgraph.bincount().tolist())]


def make_star_graph(num_leaves):
    return to_undirected(torch.tensor([[0] * num_leaves, list(range(1, num_leaves + 1))]))


def test_subgraph_is_connected_and_has_num_nodes():
    ring = torch.stack([torch.arange(60), torch.arange(60).roll(1)])
    chords = torch.randint(60, (2, 80), generator=torch.Generator().manual_seed(0))
    edge_index = to_undirected(torch.cat([ring, chords], dim=1))
    edges = set(map(tuple, edge_index.t().tolist()))
    for nodes in sample_subgraphs(edge_index, 60, num_nodes=25, num_neighbors=2):
        assert len(set(nodes)) == len(nodes) == 25
        assert all(any((a, nodes[i]) in edges for a in nodes[:i]) for i in range(1, 25))


def test_component_smaller_than_num_nodes_is_sampled_completely():
    edge_index = torch.cat([make_star_graph(12), torch.tensor([[13, 14], [14, 13]])], dim=1)
    node_sets = {
        frozenset(nodes)
        for nodes in sample_subgraphs(edge_index, 16, num_nodes=50, num_neighbors=2)
    }
    assert node_sets == {frozenset(range(13)), frozenset({13, 14}), frozenset({15})}


def test_search_is_breadth_first_with_num_neighbors_per_node():
    child = torch.arange(1, 31)  # A tree of depth 2 with five children per node.
    tree = torch.stack([(child - 1) // 5, child])
    from_root = [nodes for nodes in sample_subgraphs(tree, 31, 7, num_neighbors=2) if nodes[0] == 0]
    assert from_root
    for _, left, right, *grandchildren in from_root:
        assert {left, right} <= {1, 2, 3, 4, 5}
        assert [(node - 1) // 5 for node in grandchildren] == [left, left, right, right]


@pytest.mark.parametrize("num_leaves", [6, 7])
def test_neighbors_are_sampled_uniformly(num_leaves):
    subgraphs = sample_subgraphs(
        make_star_graph(num_leaves),
        num_leaves + 1,
        num_nodes=3,
        num_neighbors=3,
        num_subgraphs=30_000,
    )
    neighbors = torch.tensor([nodes[1:] for nodes in subgraphs if nodes[0] == 0]).flatten()
    expected = torch.full((num_leaves,), 1 / num_leaves)
    torch.testing.assert_close(
        neighbors.bincount()[1:] / len(neighbors), expected, rtol=0, atol=0.015
    )


def test_num_nodes_of_one_gives_only_the_root():
    assert {
        len(nodes)
        for nodes in sample_subgraphs(make_star_graph(3), 4, num_nodes=1, num_neighbors=3)
    } == {1}
