"""Compare batches with PyG's `HeteroData.subgraph` and `Batch.from_data_list`."""

import pickle
from copy import deepcopy
from itertools import product

import numpy as np
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, HeteroData
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import to_undirected

from lbsn_pyg.loader import NodeHopLoader, RandomWalkLoader, UserWalkLoader
from lbsn_pyg.loader.merged import merge_edge_indices

CITES = ("paper", "cites", "paper")
WRITES = ("author", "writes", "paper")


def make_citation_graph(num_extra_papers=0):
    """Build a graph with duplicate edges, self-loops, reverse and empty types, isolated nodes."""
    generator = torch.Generator().manual_seed(0)

    def sample_edges(num_sources, num_targets, num_edges):
        endpoints = [
            torch.randint(n, (num_edges,), generator=generator) for n in (num_sources, num_targets)
        ]
        return torch.stack(endpoints)

    data = HeteroData()
    data["author"].x = torch.randn(12, 3, generator=generator)
    data["paper"].year = torch.arange(40 + num_extra_papers)
    data["paper"].num_nodes = 40 + num_extra_papers
    data["venue"].num_nodes = 3
    data["prize"].num_nodes = 0
    data[CITES].edge_index = sample_edges(35, 35, 300)
    data[CITES].edge_attr = torch.randn(300, 2, generator=generator)
    data[WRITES].edge_index = sample_edges(10, 35, 250)
    data["paper", "rev_writes", "author"].edge_index = data[WRITES].edge_index.flip(0)
    data["paper", "thanks", "author"].edge_index = sample_edges(35, 10, 50)
    pairs = to_undirected(sample_edges(10, 10, 25))
    pairs = pairs[:, pairs[0] != pairs[1]]
    data["author", "knows", "author"].edge_index = torch.cat([pairs.flip(1), pairs], dim=1)
    data["author", "likes", "author"].edge_index = to_undirected(sample_edges(4, 4, 30))
    data["venue", "prints", "paper"].edge_index = sample_edges(2, 35, 60)
    data["author", "wins", "prize"].edge_index = sample_edges(1, 1, 0)
    return data


def sort_edges_by_id(subgraph):
    return subgraph.edge_subgraph({key: e.argsort() for key, e in subgraph.e_id_dict.items()})


def assert_graphs_equal(actual, expected):
    assert actual.metadata() == expected.metadata()
    for key in [*actual.node_types, *actual.edge_types]:
        assert set(actual[key]) == set(expected[key])
        for name, value in expected[key].items():
            torch.testing.assert_close(actual[key][name], value, rtol=0, atol=0)


def assert_induced(batch, data):
    data = data.clone()
    data.generate_ids()
    subgraphs = batch.to_data_list()
    assert_graphs_equal(batch, Batch.from_data_list(subgraphs))
    for subgraph in subgraphs:
        expected = data.subgraph(subgraph.n_id_dict)
        for store in expected.node_stores:
            store.num_nodes = len(store.n_id)
            assert torch.equal(store.n_id, store.n_id.unique())
        assert_graphs_equal(sort_edges_by_id(subgraph), expected)


@pytest.mark.parametrize("loader_class", [RandomWalkLoader, NodeHopLoader, UserWalkLoader])
def test_hinpr_batches_are_induced_subgraphs(city, loader_class):
    data = city.to_hetero_data()
    (batch,) = loader_class(data, num_subgraphs=3, seed=0)
    assert isinstance(batch, Batch)
    assert isinstance(batch, HeteroData)
    assert batch.num_graphs == 3
    assert batch.num_edges > 0
    assert "checkin_user" not in batch
    assert_induced(batch, data)


@pytest.mark.parametrize(
    ("loader_class", "size"), [(RandomWalkLoader, (3, 5)), (NodeHopLoader, (15, 2))]
)
@pytest.mark.parametrize("batch_size", [1, 4])
def test_batches_of_generic_graph_are_induced_subgraphs(loader_class, size, batch_size):
    data = make_citation_graph()
    for batch in loader_class(data, *size, num_subgraphs=9, batch_size=batch_size, seed=0):
        assert_induced(batch, make_citation_graph())
        assert all(store.edge_index.is_contiguous() for store in batch.edge_stores)


@pytest.mark.parametrize("options", [{}, {"split_labels": True}, {"disjoint_train_ratio": 0.3}])
def test_link_labels_are_induced_by_their_endpoints(options):
    torch.manual_seed(0)
    data = make_citation_graph()
    data[WRITES].weight = torch.rand(250)
    reverse_type = ("paper", "rev_writes", "author")
    for split in RandomLinkSplit(edge_types=WRITES, rev_edge_types=reverse_type, **options)(data):
        full_store, num_found = split[WRITES], 0
        labels = [name for name in full_store if name.endswith("edge_label")]
        for batch in RandomWalkLoader(split, 6, 5, num_subgraphs=6, batch_size=2, seed=0):
            assert_graphs_equal(batch, Batch.from_data_list(batch.to_data_list()))
            for subgraph, name in product(batch.to_data_list(), labels):
                store, label_index = subgraph[WRITES], full_store[f"{name}_index"]
                endpoints = [subgraph[node_type].n_id for node_type in WRITES[::2]]
                is_induced = torch.logical_and(*map(torch.isin, label_index, endpoints))
                ids = store[f"{name}_id"]
                assert ids.sort().values.tolist() == is_induced.nonzero()[:, 0].tolist()
                pairs = torch.stack(list(map(torch.take, endpoints, store[f"{name}_index"])))
                assert torch.equal(pairs, label_index[:, ids])
                assert torch.equal(store[name], full_store[name][ids])
                assert torch.equal(store.weight, full_store.weight[store.e_id])
                num_found += len(ids)
        assert num_found > 10


def test_features_are_read_when_batch_is_yielded():
    data = make_citation_graph()
    x = data["author"].x.requires_grad_()
    for batch in RandomWalkLoader(data, num_subgraphs=4, batch_size=1):
        assert torch.equal(batch["author"].x, x[batch["author"].n_id])
        batch["author"].x.sum().backward()
        x.data += 1


def test_batch_can_be_copied_and_pickled():
    _, batch = RandomWalkLoader(make_citation_graph(), 3, 4, num_subgraphs=4, batch_size=2)
    for copy in (batch.clone(), pickle.loads(pickle.dumps(batch)), deepcopy(batch)):
        assert_induced(copy, make_citation_graph())


def test_hashed_lookup_table_gives_induced_subgraphs():
    data = make_citation_graph(num_extra_papers=2**17)
    for (source, _, target), store in data.edge_items():  # Makes papers collide in hash buckets.
        for endpoints, node_type in zip(store.edge_index, (source, target), strict=True):
            if node_type == "paper":
                endpoints.copy_(endpoints // 4 + endpoints % 4 * 2**15)
    loader = RandomWalkLoader(data, num_roots=10_000, walk_length=2, num_subgraphs=6, seed=0)
    (batch,) = loader
    assert 0 < batch[CITES].num_edges < 6 * data[CITES].num_edges
    assert_induced(batch, data)


def test_graph_without_edges_gives_only_roots():
    data = HeteroData(a={"num_nodes": 5})
    (batch,) = NodeHopLoader(data, num_subgraphs=4, seed=0)
    assert batch["a"].batch.tolist() == [0, 1, 2, 3]


def test_lists_arrays_and_constants_are_split_by_subgraph():
    data = make_citation_graph()
    data["paper"].title = [f"paper {index}" for index in range(40)]
    data["paper"].pages = np.arange(40) * 2
    data["author"].scale = torch.tensor([7.0])
    data[CITES].other_index = torch.tensor([[0], [39]])
    data.name = "citations"
    (batch,) = RandomWalkLoader(data, 3, 4, num_subgraphs=3, seed=0)
    assert batch.name == ["citations"] * 3
    assert "other_index" not in batch[CITES]
    assert batch["author"].num_nodes == len(batch["author"].x)
    for subgraph in batch.to_data_list():
        papers = subgraph["paper"].n_id.tolist()
        assert subgraph["paper"].title == [f"paper {index}" for index in papers]
        assert subgraph["paper"].pages.tolist() == [2 * index for index in papers]
        assert subgraph["author"].scale.tolist() == [7.0]


def test_existing_n_id_is_preserved():
    data = make_citation_graph()
    data["paper"].n_id = data["paper"].year + 100
    (batch,) = RandomWalkLoader(data, num_subgraphs=2, seed=0)
    assert torch.equal(batch["paper"].n_id, batch["paper"].year + 100)


@pytest.mark.parametrize("convert", [EdgeIndex, torch.Tensor.int])
def test_other_edge_index_types_give_same_batch(convert):
    data = make_citation_graph()
    for store in data.edge_stores:
        store.edge_index = convert(store.edge_index)
    (actual,), (expected,) = (
        RandomWalkLoader(g, num_subgraphs=2, seed=0) for g in (data, make_citation_graph())
    )
    assert_graphs_equal(actual, expected)


def test_merged_edge_index_matches_to_homogeneous():
    data = make_citation_graph()
    assert torch.equal(merge_edge_indices(data), data.to_homogeneous([], []).edge_index)
