import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.nn import HeteroConv, SAGEConv

from lbsn_pyg import InputError
from lbsn_pyg.loader import RandomWalkLoader
from lbsn_pyg.nn import LightDGI, RowAdam

SIZES = {"a": 9, "b": 14}


@pytest.fixture
def data():
    torch.manual_seed(0)
    data = HeteroData({key: {"num_nodes": size} for key, size in SIZES.items()})
    for source, target in ["ab", "ba", "bb"]:  # Directed, with duplicate edges and self-loops.
        ends = [torch.randint(SIZES[key], (30,)) for key in (source, target)]
        data[source, "to", target].edge_index = torch.stack(ends)
    return data


def encode_dense(model, subgraph, rows):
    """Compute equations 8 and 9 with dense matrices."""
    source, target = subgraph.to_homogeneous([], []).edge_index
    matrix = torch.eye(len(rows), dtype=torch.float64)
    matrix.index_put_((target, source), matrix.new_ones(()), accumulate=True)
    inverse_sqrt_degree = torch.diag(matrix.sum(1) ** -0.5)
    h = model.embedding.weight[rows]
    for layer in range(model.num_layers):
        h = inverse_sqrt_degree @ matrix @ inverse_sqrt_degree @ h
        if model.transforms:
            linear, prelu = model.transforms[layer]
            h = h @ linear.weight.t() + linear.bias
            h = torch.where(h > 0, h, prelu.weight * h)
    return h


def compute_dense_loss(model, subgraphs, corrupted):
    """Compute equations 10 to 12, one subgraph at a time."""
    terms = []
    for subgraph, replacements in zip(subgraphs, corrupted, strict=True):
        real = encode_dense(
            model, subgraph, torch.cat([subgraph["a"].n_id, subgraph["b"].n_id + 9])
        )
        fake = encode_dense(model, subgraph, replacements)
        summary = real.mean(0).sigmoid() if model.sigmoid_summary else real.mean(0)
        terms.append((summary @ model.weight @ real.t()).sigmoid().log())
        terms.append((1 - (summary @ model.weight @ fake.t()).sigmoid()).log())
    return -torch.cat(terms).mean()


def compute_gradients(loss, model):
    return [gradient.to_dense() for gradient in torch.autograd.grad(loss, model.parameters())]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_layers": 0},
        {"num_layers": 3, "sigmoid_summary": False},
        {"num_layers": 2, "feature_transform": True},
    ],
)
@pytest.mark.parametrize("sparse", [False, True])
def test_loss_and_gradients_match_dense_equations(data, options, sparse):
    model = LightDGI(SIZES, 5, sparse=sparse, **options).double()
    (batch,) = RandomWalkLoader(data, 2, 3, num_subgraphs=4)
    corrupted = torch.randint(23, (batch.num_nodes,))
    subgraph_index = torch.cat([batch["a"].batch, batch["b"].batch])
    actual = model.loss(batch, corrupted)
    expected = compute_dense_loss(
        model, batch.to_data_list(), [corrupted[subgraph_index == i] for i in range(4)]
    )
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(compute_gradients(actual, model), compute_gradients(expected, model))


def test_full_graph_is_treated_as_one_subgraph(data):
    model = LightDGI(SIZES, 5, num_layers=2).double()
    h, expected = model(data), encode_dense(model, data, torch.arange(23))
    torch.testing.assert_close(h, {"a": expected[:9], "b": expected[9:]})
    corrupted = torch.randint(23, (23,))
    loss = model.loss(data, corrupted)
    data.generate_ids()
    torch.testing.assert_close(loss, compute_dense_loss(model, [data], [corrupted]))


@pytest.mark.parametrize("feature_transform", [False, True])
def test_features_replace_id_embeddings(data, feature_transform):
    options = {"embedding_dim": 5, "num_layers": 2, "feature_transform": feature_transform}
    by_id = LightDGI(SIZES, **options).double()
    model = LightDGI(SIZES, in_channels={"b": 3}, **options).double()
    without_features, data["b"].x = data.clone(), torch.randn(14, 3).double()
    table = torch.cat([model.embedding.weight, model.projections["b"](data["b"].x)])
    by_id.load_state_dict(model.state_dict() | {"embedding.weight": table}, strict=False)
    torch.testing.assert_close(model(data), by_id(without_features))

    batch, id_batch = (
        next(iter(RandomWalkLoader(g, 2, 3, batch_size=4, seed=0)))
        for g in (data, without_features)
    )
    rows = torch.randint(23, (batch.num_nodes,))
    replacements = dict(
        zip("ab", table[rows].split(list(batch.num_nodes_dict.values())), strict=True)
    )
    torch.testing.assert_close(model.loss(batch, replacements), by_id.loss(id_batch, rows))
    with pytest.warns(UserWarning, match="in_channels={'b': 3}"):
        by_id.loss(batch)


def test_tensor_input_matches_graph_input(data):
    data["b"].x = torch.randn(14, 3)
    model = LightDGI(SIZES, 5, 2, feature_transform=True, in_channels={"b": 3})
    h, pairs = model(data), data["a", "to", "b"].edge_index
    torch.testing.assert_close(model(data.x_dict, data.edge_index_dict), h)
    cosines = torch.cosine_similarity(h["a"][pairs[0]], h["b"][pairs[1]])
    torch.testing.assert_close(model(data.x_dict, data.edge_index_dict, pairs, ("a", "b")), cosines)
    (batch,) = RandomWalkLoader(data, 2, 3, num_subgraphs=3)
    actual = model(batch.n_id_dict | batch.x_dict, batch.edge_index_dict)
    torch.testing.assert_close(actual, model(batch))
    with pytest.raises(InputError, match="in_channels"):
        LightDGI(SIZES, 5)(data.x_dict, data.edge_index_dict)


@pytest.mark.parametrize("in_channels", [None, {"b": 3}])
def test_encoder_receives_unprojected_features(data, in_channels):
    data["b"].x = torch.randn(14, 3)
    encoder = HeteroConv({key: SAGEConv((-1, -1), 5) for key in data.edge_types})
    model = LightDGI(SIZES, 5, in_channels=in_channels, encoder=encoder)
    x = {"a": model.embedding.weight[:9], "b": data["b"].x}
    shuffled = {key: part.flip(0) for key, part in x.items()}
    real, fake = (encoder(x_dict, data.edge_index_dict) for x_dict in (x, shuffled))
    torch.testing.assert_close(model(data), real)
    real, fake = (torch.cat([h["a"], h["b"]]) for h in (real, fake))
    query = real.mean(0).sigmoid() @ model.weight
    torch.testing.assert_close(model.logits(data, shuffled), (real @ query, fake @ query))
    with pytest.raises(InputError, match="embedding_dim"):
        LightDGI(SIZES, 4, in_channels={"b": 3}, encoder=lambda x, _: {"b": x["b"]})(data)


@pytest.mark.parametrize("with_encoder", [False, True])
def test_pretraining_learns_without_id_embeddings(with_encoder):
    """The features identify two communities, and shuffling them mixes the communities."""
    torch.manual_seed(0)
    community = torch.arange(200) % 2
    edge_index = 2 * torch.randint(100, (2, 1500)) + torch.randint(2, (1500,))
    x = torch.randn(200, 4) * 0.3 + (2 * community[:, None] - 1)
    data = HeteroData({"a": {"x": x}, ("a", "to", "a"): {"edge_index": edge_index}})
    encoder = HeteroConv({("a", "to", "a"): SAGEConv(4, 8)}) if with_encoder else None
    model = LightDGI({"a": 200}, 8, sigmoid_summary=False, in_channels={"a": 4}, encoder=encoder)
    optimizer, losses = RowAdam(model.parameters(), lr=0.02), []
    for batch in RandomWalkLoader(data, 1, 60, num_subgraphs=1920, batch_size=32):
        optimizer.zero_grad()
        losses.append(model.loss(batch))
        losses[-1].backward()
        optimizer.step()
    assert sum(losses[-10:]) / 10 < 0.45  # The loss at chance level is 0.69.


def test_corrupted_nodes_are_uniform_over_full_graph(data):
    model = LightDGI(SIZES, 1, num_layers=0)
    with torch.no_grad():  # Each logit then equals the node's embedding index.
        model.embedding.weight.copy_(torch.arange(23)[:, None])
        model.weight.fill_(1)
    single_node = HeteroData(b={"n_id": torch.full((50_000,), 13), "num_nodes": 50_000})
    frequencies = model.logits(single_node)[1].round().long().bincount() / 50_000
    torch.testing.assert_close(frequencies, torch.full((23,), 1 / 23), rtol=0.1, atol=0)


def test_sparse_gradient_contains_only_used_rows(data):
    model = LightDGI(SIZES, 5, sparse=True)
    (batch,) = RandomWalkLoader(data, 1, 2, num_subgraphs=1)
    model.loss(batch, torch.full((batch.num_nodes,), 22)).backward()
    used = {*batch["a"].n_id.tolist(), *(batch["b"].n_id + 9).tolist(), 22}
    assert model.embedding.weight.grad._indices()[0].tolist() == sorted(used)


@pytest.mark.parametrize("feature_transform", [False, True])
def test_discriminator_learns_to_separate_real_and_corrupted_nodes(city, feature_transform):
    torch.manual_seed(0)
    data = city.to_hetero_data()
    model = LightDGI(data.num_nodes_dict, 32, feature_transform=feature_transform)
    optimizer = RowAdam(model.parameters(), lr=0.02)
    *batches, held_out_batch = RandomWalkLoader(data, 8, 8, num_subgraphs=600, batch_size=10)

    def compute_accuracy():
        real, fake = model.logits(held_out_batch)
        return torch.cat([real > 0, fake < 0]).float().mean()

    assert compute_accuracy() < 0.65
    for batch in batches:
        optimizer.zero_grad()
        model.loss(batch).backward()
        optimizer.step()
    assert compute_accuracy() > 0.8


@pytest.mark.parametrize("feature_transform", [False, True])
def test_autocast_gradients_are_close_to_float32(data, feature_transform):
    model = LightDGI(SIZES, 8, feature_transform=feature_transform)
    corrupted = torch.randint(23, (23,))
    with torch.autocast("cpu"):
        loss = model.loss(data, corrupted)
    expected = compute_gradients(model.loss(data, corrupted), model)
    torch.testing.assert_close(compute_gradients(loss, model), expected, rtol=0.05, atol=2e-3)


@pytest.mark.parametrize("options", [{}, {"feature_transform": True}, {"sparse": True}])
def test_compiled_loss_matches_eager_gradients(data, options):
    torch.compiler.reset()
    model = LightDGI(SIZES, 5, **options)
    (batch,) = RandomWalkLoader(data, 2, 3, num_subgraphs=4)
    corrupted = torch.randint(23, (batch.num_nodes,))
    actual = torch.compile(model.loss, backend="aot_eager")(batch, corrupted)
    expected = model.loss(batch, corrupted)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(compute_gradients(actual, model), compute_gradients(expected, model))


@pytest.mark.parametrize("input_format", ["graph", "tensors"])
def test_compiled_forward_matches_eager_gradients(data, input_format):
    torch.compiler.reset()
    model = LightDGI(SIZES, 5, num_layers=2)
    inputs = (data,) if input_format == "graph" else ({}, data.edge_index_dict)
    outputs = [f(*inputs)["b"] for f in (torch.compile(model, backend="aot_eager"), model)]
    torch.testing.assert_close(*outputs)
    gradients = [torch.autograd.grad(h.sin().sum(), model.embedding.weight) for h in outputs]
    torch.testing.assert_close(*gradients)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_gradients_match_cpu(data):
    model, corrupted = LightDGI(SIZES, 8).double(), torch.randint(23, (23,))
    expected = compute_gradients(model.loss(data, corrupted), model)
    actual = compute_gradients(model.cuda().loss(data.cuda(), corrupted.cuda()), model)
    torch.testing.assert_close(actual, expected, check_device=False)


def test_mismatched_graph_is_rejected(data):
    with pytest.raises(InputError, match="n_id"):
        LightDGI(SIZES)(data.subgraph({"a": torch.tensor([3, 4])}))
    with pytest.raises(InputError, match="num_nodes_dict"):
        LightDGI(data.num_nodes)
