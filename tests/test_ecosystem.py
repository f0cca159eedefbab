"""Interoperability with PyG's models, transforms and tools. The examples test further cases."""

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from torch.testing import assert_close
from torch_geometric.data import HeteroData
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GATConv, GraphSAGE, HeteroConv, HGTConv, to_hetero
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

from lbsn_pyg import schema
from lbsn_pyg.datasets import HINPR
from lbsn_pyg.loader import NodeHopLoader, RandomWalkLoader, UserWalkLoader
from lbsn_pyg.nn import HGCNR, HGCNRConv, LightDGI, LightDGIConv

LOADERS = [NodeHopLoader, RandomWalkLoader, UserWalkLoader]


@pytest.fixture(autouse=True)
def seed_global_generator():
    torch.manual_seed(0)


def add_random_features(data):
    for store in data.node_stores:
        store.x = torch.randn(store.num_nodes, 8)
    return data


@pytest.fixture
def data(city):
    return add_random_features(city.to_hetero_data())


def make_citation_graph():
    """Build a directed graph with duplicate edges, self-loops and an isolated node type."""
    data = HeteroData()
    for key, size in {"author": 40, "paper": 90, "venue": 3}.items():
        data[key].num_nodes = size
    for source, name, target in [("author", "writes", "paper"), ("paper", "cites", "paper")]:
        endpoints = [
            (data[key].num_nodes * torch.rand(300) ** 4).long() for key in (source, target)
        ]
        data[source, name, target].edge_index = torch.stack(endpoints)
    data["author", "knows", "author"].edge_index = torch.randint(40, (2, 60))
    return add_random_features(data)


def assert_batch_matches_subgraphs(model, data, batch):
    out = model(batch.x_dict, batch.edge_index_dict)
    subgraphs = [data.subgraph(part.n_id_dict) for part in batch.to_data_list()]
    outputs = [model(part.x_dict, part.edge_index_dict) for part in subgraphs]
    assert sum(map(len, out.values())) > len(subgraphs)
    assert_close(out, {key: torch.cat([output[key] for output in outputs]) for key in out})


@pytest.mark.parametrize("loader_class", LOADERS)
@pytest.mark.parametrize("model_name", ["GraphSAGE", "HGTConv"])
def test_loaders_work_with_builtin_models(data, loader_class, model_name):
    if model_name == "GraphSAGE":
        model = to_hetero(GraphSAGE(8, 8, num_layers=2), data.metadata())
    else:
        model = HGTConv(8, 8, data.metadata(), heads=2)
    assert_batch_matches_subgraphs(model, data, next(iter(loader_class(data, batch_size=3))))


@pytest.mark.parametrize("loader_class", LOADERS[:2])
def test_loaders_work_with_builtin_model_on_generic_graph(loader_class):
    data = make_citation_graph()
    batch = next(iter(loader_class(data, 6, 3, batch_size=4)))
    assert_batch_matches_subgraphs(HGTConv(8, 8, data.metadata()), data, batch)


def test_light_dgi_learns_on_generic_graph():
    data = T.ToUndirected()(make_citation_graph())
    for store in data.node_stores:
        del store.x
    model = LightDGI(data.num_nodes_dict, 16)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.05), []
    for batch in RandomWalkLoader(data, 4, 6, num_subgraphs=640, batch_size=16):
        optimizer.zero_grad()
        losses.append(model.loss(batch))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize("make_conv", [LightDGIConv, lambda: HGCNRConv(8, 8)])
def test_hetero_conv_sums_layers_over_edge_types(data, make_conv):
    convs = {edge_type: make_conv() for edge_type in data.edge_types}
    expected = dict.fromkeys(data.node_types, 0)
    for (source, name, target), conv in convs.items():
        x = data[source].x if source == target else (data[source].x, data[target].x)
        expected[target] += conv(x, data[source, name, target].edge_index)
    assert_close(HeteroConv(convs)(data.x_dict, data.edge_index_dict), expected)


def test_to_hetero_copies_layer_for_each_edge_type(data):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = HGCNRConv(8, 4)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    model = to_hetero(Model(), data.metadata())
    convs = HeteroConv({key: model.conv["__".join(key)] for key in data.edge_types})
    assert_close(model(data.x_dict, data.edge_index_dict), convs(data.x_dict, data.edge_index_dict))


def get_sorted_edges(data):
    return {key: sorted(store.edge_index.T.tolist()) for key, store in data.edge_items()}


def test_transformed_hinpr_works_with_loaders(city, tmp_path):
    path = [schema.VISITS, schema.REV_VISITS]
    transform = T.Compose([T.Constant(), T.AddSelfLoops(), T.AddMetaPaths([path])])
    untransformed = city.to_hetero_data()
    data = HINPR(tmp_path, checkins=city.checkins, friends=city.friends, transform=transform)[0]
    assert data.validate()
    assert data[schema.FRIEND].num_edges == untransformed[schema.FRIEND].num_edges + city.num_users
    visits = torch.zeros(city.num_users, city.num_pois)
    visits[tuple(untransformed[schema.VISITS].edge_index)] = 1
    assert data["metapath_0"].num_edges == (visits @ visits.T).count_nonzero()

    (subgraph,) = next(iter(UserWalkLoader(data, batch_size=1))).to_data_list()
    assert get_sorted_edges(subgraph) == get_sorted_edges(data.subgraph(subgraph.n_id_dict))


def test_hinpr_converts_to_homogeneous_and_sparse_formats(data):
    merged = data.to_homogeneous(node_attrs=["x"], edge_attrs=[])
    assert (merged.num_nodes, merged.num_edges) == (data.num_nodes, data.num_edges)
    sparse = T.ToSparseTensor()(data.clone())
    conv = HeteroConv({edge_type: HGCNRConv(8, 8) for edge_type in data.edge_types})
    assert_close(conv(data.x_dict, sparse.adj_t_dict), conv(data.x_dict, data.edge_index_dict))


@pytest.mark.skipif(not (WITH_PYG_LIB or WITH_TORCH_SPARSE), reason="needs pyg-lib or torch-sparse")
@pytest.mark.filterwarnings("ignore:.*pyg-lib")
def test_neighbor_loader_samples_hinpr(data):
    batch = next(iter(NeighborLoader(data, [3, 3], "user", batch_size=5)))
    for (source, name, target), store in batch.edge_items():
        endpoints = batch[source].n_id[store.edge_index[0]], batch[target].n_id[store.edge_index[1]]
        assert torch.equal(
            torch.stack(endpoints), data[source, name, target].edge_index[:, store.e_id]
        )
    model = LightDGI(data.num_nodes_dict, in_channels=data.num_node_features)
    assert model(batch)["poi"].shape == (batch["poi"].num_nodes, 128)


@pytest.mark.parametrize("name", ["HGCNR", "LightDGI"])
def test_explainer_finds_planted_visit(data, name):
    """Only one of user 0's POIs has features, and they match those of the candidate POI."""
    user, poi = data[schema.VISITS].edge_index
    planted_edge = int((user == 0).nonzero()[0])
    planted_poi = int(poi[planted_edge])
    candidate = int((poi.bincount() * ~torch.isin(poi.unique(), poi[user == 0])).argmax())
    x = {node_type: torch.zeros(store.num_nodes, 8) for node_type, store in data.node_items()}
    # LightDGI scores by cosine, which ignores scale. If the planted message dominated the user's
    # own features, a mask of 0.5 would barely change the score, and the explainer's entropy term
    # would push the mask to 0 or 1 at random. These values are equal after degree normalization.
    degree = dict.fromkeys(data.node_types, 1)
    for (_, _, target), edge_index in data.edge_index_dict.items():
        degree[target] = degree[target] + edge_index[1].bincount(minlength=len(x[target]))
    x["poi"][[planted_poi, candidate], 0] = 10 * degree["poi"][planted_poi].sqrt()
    x["user"][0, 1] = 10 * degree["user"][0].sqrt()

    model = HGCNR(data, 8, 1) if name == "HGCNR" else LightDGI(data.num_nodes_dict, 8)
    config = {"mode": "regression", "task_level": "graph", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(30, 0.1), "model", config, "object", "object")
    pair = torch.tensor([[0], [candidate]])
    explanation = explainer(x, data.edge_index_dict, edge_label_index=pair)
    mask = explanation[schema.REV_VISITS].edge_mask
    assert mask.nonzero().flatten().tolist() == [planted_edge]
    assert mask[planted_edge] > 0.9
    assert not explanation[schema.ADJACENT].edge_mask.any()


def test_every_edge_attribute_works_with_gat_conv(data):
    for (source, _, target), store in data.edge_items():
        for name in set(store) - {"edge_index"}:
            conv = GATConv((8, 8), 4, edge_dim=1, add_self_loops=False)
            out = conv((data[source].x, data[target].x), store.edge_index, store[name].float())
            assert out.isfinite().all()


@pytest.mark.parametrize("make_conv", [LightDGIConv, lambda: HGCNRConv(8, 8)])
def test_compiled_layers_match_eager_gradients_without_graph_break(data, make_conv):
    conv, edge_index = make_conv(), data[schema.VISITS].edge_index
    x = data["user"].x.requires_grad_(), data["poi"].x
    compiled = torch.compile(conv, fullgraph=True, backend="aot_eager")
    assert_close(
        *(torch.autograd.grad(f(x, edge_index).square().sum(), x[0]) for f in (compiled, conv))
    )


def test_hgcnr_compiles_without_graph_break(data):
    model = HGCNR(data, 8, num_layers=2, in_channels={"user": 8, "poi": 8})
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert_close(
        compiled(data, model.subgraphs(data, sparse=False), model.embed(data)), model(data)
    )


@pytest.mark.parametrize(
    "make_model", [lambda data: HGCNR(data, 8), lambda data: LightDGI(data.num_nodes_dict, 8)]
)
def test_models_train_in_float64_and_under_autocast(data, make_model):
    for store in data.node_stores:
        del store.x
    model, batch = make_model(data), next(iter(RandomWalkLoader(data, batch_size=2)))

    def compute_gradient():
        loss = model(batch)["poi"].square().sum()
        return torch.autograd.grad(loss, max(model.parameters(), key=len))[0].flatten()

    float32_gradient = compute_gradient()
    with torch.autocast("cpu"):
        assert F.cosine_similarity(compute_gradient(), float32_gradient, 0) > 0.999
    model.double()
    assert model(batch)["poi"].dtype == torch.float64
    assert_close(compute_gradient(), float32_gradient.double(), rtol=1e-3, atol=1e-6)
