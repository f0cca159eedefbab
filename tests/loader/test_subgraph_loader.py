"""The `DataLoader` behavior that all loaders share."""

import inspect
import pickle

import pytest
import torch
from torch.utils.data import DataLoader
from torch_geometric.data import Data, HeteroData

from lbsn_pyg import InputError
from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.loader import NodeHopLoader, RandomWalkLoader, SubgraphLoader, UserWalkLoader
from lbsn_pyg.loader.batching import SubgraphBatcher

LOADERS = [RandomWalkLoader, NodeHopLoader, UserWalkLoader]
SMALL_EPOCH = {"num_subgraphs": 7, "batch_size": 3}


@pytest.fixture(scope="module")
def data(city):
    return city.to_hetero_data()


def load_epoch(loader):
    return [tuple(batch["poi"].n_id.tolist()) for batch in loader]


@pytest.mark.parametrize("loader_class", LOADERS)
def test_seed_determines_epochs_and_batches_are_distinct(data, loader_class):
    first, same, other = (loader_class(data, seed=seed, **SMALL_EPOCH) for seed in (1, 1, 2))
    batches = load_epoch(first) + load_epoch(first)
    assert batches == load_epoch(same) + load_epoch(same)
    assert len({*batches, *load_epoch(other)}) == 9


def test_small_batches_are_induced_in_groups(data, monkeypatch):
    group_sizes, induce_group = [], SubgraphBatcher.induce_group

    def record_group(*args):
        group_sizes.append(args[-1])
        return induce_group(*args)

    monkeypatch.setattr(SubgraphBatcher, "induce_group", record_group)
    assert len(set(load_epoch(RandomWalkLoader(data, num_subgraphs=200, batch_size=1)))) == 200
    assert sum(group_sizes) == 200
    assert len(group_sizes) < 10


@pytest.mark.parametrize(
    ("loader_class", "root_only_args"),
    [(RandomWalkLoader, (1, 0)), (NodeHopLoader, (1, 1)), (UserWalkLoader, (1, 0, 0))],
)
def test_input_nodes_restrict_roots(data, loader_class, root_only_args):
    def sample_roots(input_nodes):
        (batch,) = loader_class(
            data, *root_only_args, num_subgraphs=64, input_nodes=input_nodes, seed=0
        )
        return {
            node_type: set(ids.tolist()) for node_type, ids in batch.n_id_dict.items() if len(ids)
        }

    mask = torch.isin(torch.arange(data["user"].num_nodes), torch.tensor([3, 70]))
    assert sample_roots(("user", [3, 70])) == sample_roots(("user", mask)) == {"user": {3, 70}}
    assert set(sample_roots("user")) == {"user"}
    if loader_class is not UserWalkLoader:
        assert sample_roots(("slot", torch.tensor([5]))) == {"slot": {5}}


@pytest.mark.parametrize("loader_class", LOADERS)
def test_norms_correct_sampling_bias(loader_class):
    """Weighted sums over a subgraph's nodes or neighbors are unbiased estimates."""
    data = simulate_city(30, 40, 400).to_hetero_data(relations=("friend", "visits"))
    del data["slot"]
    options = {"num_subgraphs": 4000, "batch_size": 4000, "sample_coverage": 2000, "seed": 0}
    (batch,) = loader_class(data, 6, 2, **options)
    poi, visits = batch["poi"], batch["visits"]
    counts = poi.n_id.bincount()
    assert counts.max() > 2 * counts.min()
    relative_weight = poi.n_id.bincount(poi.node_norm) / 4000 * data.num_nodes
    assert (relative_weight - 1).abs().mean() < 0.1
    target, degree = poi.n_id[visits.edge_index[1]], data["visits"].edge_index[1].bincount()
    assert (target.bincount(visits.edge_norm) / counts / degree - 1).abs().mean() < 0.1
    assert (target.bincount() / counts / degree).mean() < 0.7
    assert "node_norm" not in data["poi"]


def test_default_seed_comes_from_global_generator(data):
    torch.manual_seed(0)
    first, second = (load_epoch(RandomWalkLoader(data, **SMALL_EPOCH)) for _ in range(2))
    torch.manual_seed(0)
    assert load_epoch(RandomWalkLoader(data, **SMALL_EPOCH)) == first != second


def test_ranks_sample_different_subgraphs(data, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    batches = []
    for rank in range(2):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
        batches += load_epoch(RandomWalkLoader(data, seed=0, **SMALL_EPOCH))
    assert len(set(batches)) == 6


def test_set_epoch_resumes_sampling(data):
    loader, resumed = (RandomWalkLoader(data, seed=0, **SMALL_EPOCH) for _ in range(2))
    load_epoch(loader)
    resumed.sampler.set_epoch(1)
    assert load_epoch(loader) == load_epoch(resumed)


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [3, 3, 1]), (True, [3, 3])])
def test_len_counts_batches_and_transform_is_applied_last(data, drop_last, sizes):
    loader = NodeHopLoader(
        data, transform=lambda b: b.num_graphs, drop_last=drop_last, **SMALL_EPOCH
    )
    assert list(loader) == sizes
    assert len(loader) == len(sizes)


@pytest.mark.parametrize("loader_class", LOADERS)
def test_loader_can_be_pickled_and_rebuilt_from_attributes(data, loader_class):
    original = loader_class(
        data, 5, 2, seed=3, input_nodes="user", transform=HeteroData.clone, **SMALL_EPOCH
    )
    copy = pickle.loads(pickle.dumps(original))
    # Lightning rebuilds a loader in this way.
    names = {*inspect.signature(loader_class).parameters, *inspect.signature(DataLoader).parameters}
    arguments = {name: value for name, value in vars(copy).items() if name in names}
    rebuilt = loader_class(**arguments | {"batch_sampler": None, "shuffle": False})
    assert load_epoch(rebuilt) == load_epoch(original)
    assert (rebuilt.seed, rebuilt.num_subgraphs, rebuilt.transform) == (3, 7, HeteroData.clone)


@pytest.mark.parametrize("loader_class", LOADERS)
def test_default_device_is_ignored(data, loader_class):
    with torch.device("meta"):
        batches = load_epoch(loader_class(data, seed=0, **SMALL_EPOCH))
    assert batches == load_epoch(loader_class(data, seed=0, **SMALL_EPOCH))


@pytest.mark.parametrize(
    ("loader_class", "option"),
    [
        (RandomWalkLoader, {"num_roots": 0}),
        (RandomWalkLoader, {"walk_length": 1.5}),
        (RandomWalkLoader, {"batch_size": None}),
        (RandomWalkLoader, {"seed": -1}),
        (RandomWalkLoader, {"input_nodes": "shop"}),
        (RandomWalkLoader, {"input_nodes": ("user", [])}),
        (RandomWalkLoader, {"input_nodes": ("user", [10**6])}),
        (RandomWalkLoader, {"input_nodes": ("user", [True, False])}),
        (UserWalkLoader, {"input_nodes": "poi"}),
        (NodeHopLoader, {"sample_coverage": -1}),
        (NodeHopLoader, {"num_neighbors": 0}),
        (NodeHopLoader, {"num_subgraphs": 0}),
        (UserWalkLoader, {"num_checkins": -1}),
    ],
)
def test_invalid_argument_is_named_in_error(data, loader_class, option):
    with pytest.raises(InputError, match=next(iter(option))):
        loader_class(data, **option)


def make_graph(num_nodes, **edges):
    return HeteroData({"a": {"num_nodes": num_nodes}, ("a", "to", "a"): edges})


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (Data(num_nodes=2), "takes a HeteroData"),
        (HeteroData(), "no nodes"),
        (make_graph(2, edge_index=torch.tensor([[0], [2]])), "points outside"),
        (make_graph(2, edge_index=torch.tensor([[-1], [0]])), "points outside"),
        (make_graph(2, weight=torch.ones(1)), "no edge_index"),
        (HeteroData({("a", "to", "b"): {"edge_index": torch.tensor([[0], [0]])}}), "num_nodes"),
    ],
)
def test_invalid_graph_is_rejected(graph, message):
    with pytest.raises(InputError, match=message):
        RandomWalkLoader(graph)


@pytest.mark.parametrize(("subgraph", "node"), [(0, -1), (0, 2), (-1, 0), (3, 0)])
def test_out_of_range_output_of_custom_sampler_is_rejected(subgraph, node):
    class ConstantLoader(SubgraphLoader):
        def node_sampler(self):
            return lambda count, generator: (torch.tensor([subgraph]), torch.tensor([node]))

    data = make_graph(2, edge_index=torch.tensor([[0], [1]]))
    with pytest.raises(InputError, match="sampled"):
        list(ConstantLoader(data, num_subgraphs=3))
