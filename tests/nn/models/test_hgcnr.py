import math

import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.explain.algorithm.utils import set_hetero_masks
from torch_geometric.loader import NeighborLoader
from torch_geometric.transforms import AddSelfLoops
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

import lbsn_pyg
from lbsn_pyg import InputError
from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.loader import NodeHopLoader, RandomWalkLoader, UserWalkLoader
from lbsn_pyg.nn import HGCNR
from lbsn_pyg.nn.models.hgcnr import VIEWS
from lbsn_pyg.schema import FRIEND, REV_VISITS, TRANSITION, VISITS

WINDOW_HOURS = 30.0


@pytest.fixture(scope="module")
def lbsn():
    """Return a small data set in which a quarter of the ratings are missing."""
    city = simulate_city(12, 20, 90)
    rating = city.checkins["rating"].where(city.checkins.index % 4 > 0)
    return lbsn_pyg.LBSN(city.checkins.assign(rating=rating), city.friends)


@pytest.fixture
def data(lbsn):
    return lbsn.to_hetero_data()


def make_random_model(data, **options):
    options = {"window_hours": WINDOW_HOURS, "act": torch.tanh, "identity_init": False, **options}
    return HGCNR(data, 4, **options).double()


def normalize_symmetrically(matrix):
    return (matrix / torch.outer(matrix.sum(1), matrix.sum(0)).sqrt()).nan_to_num()


class DenseReference:
    """The equations of docs/hgcnr.md, on dense matrices built directly from the tables."""

    def __init__(self, lbsn, model):
        self.model = model
        self.user, self.poi = model.inputs["user"].weight, model.inputs["poi"].weight
        rows = lbsn.checkins.assign(u=lambda t: t["user"].cat.codes, p=lambda t: t["poi"].cat.codes)
        self.visited, self.rated = torch.zeros(2, lbsn.num_users, lbsn.num_pois).double()
        for (u, p), group in rows.groupby(["u", "p"])["rating"]:
            self.visited[u, p] = 1 + math.log(len(group)) / 2
            self.rated[u, p] = group.mean() / rows["rating"].max() if group.notna().any() else 0
        self.transitions = torch.zeros(lbsn.num_pois, lbsn.num_pois).double()
        for _, group in rows.groupby("u"):
            transitions = zip(group["p"], group["p"][1:], group["time"].diff()[1:], strict=False)
            for source, target, gap in transitions:
                if source != target and gap < pd.Timedelta(hours=WINDOW_HOURS):
                    self.transitions[source, target] = 1
        self.friends = torch.zeros(lbsn.num_users, lbsn.num_users).double()
        user, friend = (lbsn.friends[column].cat.codes.tolist() for column in ("user", "friend"))
        self.friends[user, friend] = self.friends[friend, user] = 1

    def apply_layer(self, name, layer, matrix, sources, targets=None):
        conv = self.model.convs[name][layer]
        out = normalize_symmetrically(matrix) @ sources @ conv.lin_neighbors.weight.T
        return torch.tanh(out if targets is None else out + targets @ conv.lin_root.weight.T)

    def project_blocks(self, node_type, *blocks):
        return torch.cat(blocks, 1) @ self.model.projections[node_type].weight.T


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("num_layers", [2, 3])
def test_all_views_match_dense_equations(lbsn, data, num_layers, sparse):
    model = make_random_model(data, num_layers=num_layers)
    dense = DenseReference(lbsn, model)
    assert model.views == VIEWS
    assert not torch.equal(dense.transitions, dense.transitions.T)
    social, checkin, visitors, next_pois = dense.user, dense.user, dense.poi, dense.poi
    for n in range(num_layers):
        social = dense.apply_layer("social", n, dense.friends + torch.eye(lbsn.num_users), social)
        checkin, visitors = (
            dense.apply_layer("checkin", n, dense.visited, visitors, checkin),
            dense.apply_layer("visitors", n, dense.visited.T, checkin, visitors),
        )
    for n in range(num_layers - 1):
        next_pois = dense.apply_layer("next_pois", n, dense.transitions, next_pois, next_pois)
    sequels = dense.apply_layer("sequels", 0, dense.visited, next_pois, dense.user)
    prequels = dense.apply_layer("prequels", 0, dense.transitions.T, visitors, dense.poi)
    user_rating = dense.apply_layer("user_rating", 0, dense.rated, dense.poi, dense.user)
    poi_rating = dense.apply_layer("poi_rating", 0, dense.rated.T, dense.user, dense.poi)

    z = model(data, model.subgraphs(data, sparse))
    assert_close(z["user"], dense.project_blocks("user", social, checkin, user_rating, sequels))
    assert_close(z["poi"], dense.project_blocks("poi", poi_rating, visitors, prequels))


def test_unlayered_sides_match_dense_equations(lbsn, data):
    model = make_random_model(data, unlayered=["user", "poi"])
    dense = DenseReference(lbsn, model)
    user, poi, poi_weights = dense.user, dense.poi, dense.visited + dense.rated
    neighbor_weights = torch.cat([dense.friends, poi_weights], 1)
    for n in range(3):
        user, poi = (
            dense.apply_layer("unlayered_user", n, neighbor_weights, torch.cat([user, poi]), user),
            dense.apply_layer("unlayered_poi", n, poi_weights.T, user, poi),
        )
    assert_close(
        model(data),
        {"user": dense.project_blocks("user", user), "poi": dense.project_blocks("poi", poi)},
    )


def set_ratings(data, values):
    """Assign `values` cyclically to the visits, in both directions."""
    rating = torch.as_tensor(values)[torch.arange(data[VISITS].num_edges) % len(values)]
    data[VISITS].rating = data[REV_VISITS].rating = rating
    return data


@pytest.mark.parametrize("unlayered", [(), ("user", "poi")])
@pytest.mark.parametrize(
    ("ratings", "weights"),
    [
        ([-1, 1], [1 / 3, 1]),
        ([-2, -1, 0, 1, 2], [0.2, 0.4, 0.6, 0.8, 1]),
        ([-1, math.nan, 0.5], [0.4, 0, 1]),
        ([-3.0], [1.0]),
        ([1, math.nan, 5], [1.0, 0.0, 5.0]),
    ],
)
def test_negative_and_missing_ratings_map_to_non_negative_weights(
    data, ratings, weights, unlayered
):
    outputs = []
    for values in (ratings, weights):
        torch.manual_seed(0)
        model = make_random_model(set_ratings(data, values), unlayered=unlayered)
        outputs.append(model(data))
        assert_close(model({}, data.edge_index_dict), outputs[-1])
    assert_close(*outputs)  # NaN is not close to NaN.


@pytest.mark.parametrize("ratings", [[1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5], [4]])
def test_non_negative_ratings_are_used_unchanged(data, ratings):
    edge_index, weight = HGCNR(set_ratings(data, ratings)).subgraphs(data, False)["poi_rating"]
    matrix = torch.zeros(data["user"].num_nodes, data["poi"].num_nodes)
    matrix[tuple(edge_index)] = data[VISITS].rating.float()
    assert_close(weight, normalize_symmetrically(matrix)[tuple(edge_index)])


@pytest.mark.parametrize("missing", [0, math.nan])
def test_rating_views_are_omitted_if_all_ratings_are_missing(data, missing):
    assert HGCNR(set_ratings(data, [missing])).views == ("social", "checkin", "visitors")


def test_subgraph_uses_rating_scale_of_full_graph(data):
    outputs = []
    is_kept = torch.arange(data[VISITS].num_edges) % 3 > 0  # Drops every negative rating.
    for values in ([-2, 0, 2], [0.2, 0.6, 1]):
        torch.manual_seed(0)
        model = make_random_model(set_ratings(data, values))
        outputs.append(model(data.edge_subgraph({VISITS: is_kept, REV_VISITS: is_kept})))
    assert_close(*outputs)


def test_ratings_below_the_scale_give_finite_output(data):
    model = HGCNR(data, 4)
    assert all(z.isfinite().all() for z in model(set_ratings(data, [-9, 1])).values())


def test_infinite_rating_is_rejected(data):
    with pytest.raises(InputError, match="must be finite"):
        HGCNR(set_ratings(data, [1, math.inf]))


def test_identity_init_gives_weighted_neighbor_mean(lbsn, data):
    model = HGCNR(data, 4, 1, views=["checkin", "visitors"]).double()
    dense = DenseReference(lbsn, model)
    matrix = normalize_symmetrically(dense.visited)
    assert_close(model(data)["user"], 0.25 * dense.user + 0.75 * matrix @ dense.poi)


@pytest.mark.parametrize(
    ("columns", "has_friends", "expected_subgraphs"),
    [
        ([], False, {"checkin", "visitors"}),
        ([], True, {"checkin", "visitors", "social"}),
        (["rating"], False, {"checkin", "visitors", "user_rating", "poi_rating"}),
        (["time", "slot"], False, {"checkin", "visitors", "next_pois", "sequels", "prequels"}),
    ],
)
def test_view_without_data_is_omitted(lbsn, columns, has_friends, expected_subgraphs):
    checkins = lbsn.checkins[["user", "poi", *columns]]
    data = lbsn_pyg.LBSN(checkins, lbsn.friends if has_friends else None).to_hetero_data()
    assert set(make_random_model(data).convs) == expected_subgraphs


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_layers": 1},
        {"views": ["checkin", "poi_rating", "visitors"]},
        {"views": ["social"]},
        {"unlayered": ["user"]},
        {"unlayered": ["poi"]},
    ],
)
def test_every_parameter_receives_a_gradient(data, options):
    model = make_random_model(data, **options)
    z = model(data)
    (z["user"] @ z["poi"].T).sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


def test_features_replace_id_embeddings(data):
    by_id, by_features = make_random_model(data), make_random_model(data, in_channels={"poi": 7})
    without_features = data.clone()
    data["poi"].x = torch.randn(data["poi"].num_nodes, 7, dtype=torch.float64)
    by_id.load_state_dict(
        by_features.state_dict() | {"inputs.poi.weight": by_features.embed(data)["poi"]},
        strict=False,
    )
    assert_close(by_features(data), by_id(without_features))
    with pytest.warns(UserWarning, match="in_channels={'poi': 7}"):
        by_id(data)
    with pytest.raises(InputError, match="7 float features"):
        by_features(without_features)


def test_tensor_input_matches_graph_input(data):
    data["poi"].x = torch.randn(data["poi"].num_nodes, 7, dtype=torch.float64)
    model, pairs = make_random_model(data, in_channels={"poi": 7}), data[VISITS].edge_index
    z = model(data)
    assert_close(model(data.x_dict, data.edge_index_dict), z)
    assert_close(
        model(data.x_dict, data.edge_index_dict, pairs), (z["user"] @ z["poi"].T)[tuple(pairs)]
    )

    (batch,) = RandomWalkLoader(data, 2, 3, num_subgraphs=2, seed=0)
    x_dict = batch.n_id_dict | batch.x_dict
    assert_close(model(x_dict, batch.edge_index_dict, edge_attrs=batch), model(batch))
    with pytest.raises(InputError, match="edge_attrs=batch"):
        model(x_dict, batch.edge_index_dict)
    with pytest.raises(InputError, match="n_id_dict"):
        model(batch.x_dict, batch.edge_index_dict, edge_attrs=batch)


def test_custom_edge_types_are_mapped_or_rejected(data):
    custom_data = HeteroData(customer={"num_nodes": 12}, item={"num_nodes": data["poi"].num_nodes})
    names = {
        "visitors": ("customer", "buys", "item"),
        "checkin": ("item", "bought_by", "customer"),
        "social": ("customer", "knows", "customer"),
        "transition": ("item", "then", "item"),
    }
    for name, hinpr_name in zip(names.values(), (VISITS, REV_VISITS, FRIEND), strict=False):
        custom_data[name].update(data[hinpr_name])
    transitions = data[TRANSITION]
    is_in_window = transitions.gap < WINDOW_HOURS
    custom_data[names["transition"]].edge_index = transitions.edge_index[:, is_in_window]

    def compute_embeddings(graph, **options):
        torch.manual_seed(0)
        return list(make_random_model(graph, **options)(graph).values())

    assert_close(compute_embeddings(custom_data, edge_types=names), compute_embeddings(data))
    for mapped, message in [
        ([], "edge_types="),
        (["visitors", "social"], "view 'checkin'"),
        (["visitors", "checkin"], "view 'social'"),
        (["social"], "from 'user' to 'user'"),
    ]:
        with pytest.raises(InputError, match=message):
            HGCNR(custom_data, edge_types={view: names[view] for view in mapped})


def test_infinite_window_includes_only_observed_transitions(data):
    _, weight = HGCNR(data, window_hours=math.inf).subgraphs(data, False)["prequels"]
    assert torch.equal(weight > 0, data[TRANSITION].num_steps > 0)
    assert not weight.all()


def test_penalty_stays_in_float32_under_autocast(data):
    model = HGCNR(data, 4)
    torch.nn.init.constant_(model.inputs["poi"].weight, 100)
    with torch.autocast("cpu", torch.float16):
        penalty = model.penalty(1.0)
    assert torch.finfo(torch.float16).max < penalty == model.penalty(1.0)


def test_dropout_applies_only_in_training(data):
    model = make_random_model(data, dropout=0.5)
    assert not torch.equal(model(data)["user"], model(data)["user"])
    assert_close(model.eval()(data), model(data))


@pytest.mark.parametrize(
    ("loader", "options"),
    [
        (NodeHopLoader, {"num_nodes": 8, "num_neighbors": 2}),
        (RandomWalkLoader, {"num_roots": 4, "walk_length": 4}),
        (UserWalkLoader, {"num_walks": 2, "walk_length": 2, "num_checkins": 3}),
    ],
)
def test_batch_output_matches_outputs_of_its_subgraphs(data, loader, options):
    model = make_random_model(data)
    batch = next(iter(loader(data, **options, num_subgraphs=3, batch_size=3, seed=0)))
    for key in data.node_types:
        data[key].n_id = torch.arange(data[key].num_nodes)
    parts = [model(data.subgraph(part.n_id_dict)) for part in batch.to_data_list()]
    assert_close(
        model(batch),
        {node_type: torch.cat([z[node_type] for z in parts]) for node_type in ("user", "poi")},
    )


@pytest.mark.skipif(not (WITH_PYG_LIB or WITH_TORCH_SPARSE), reason="needs pyg-lib or torch-sparse")
@pytest.mark.filterwarnings("ignore:.*pyg-lib")
def test_exhaustive_neighbor_loader_matches_full_graph(data):
    model, seeds = make_random_model(data), torch.tensor([5, 2])
    batch = next(iter(NeighborLoader(data, [-1] * 6, ("user", seeds), batch_size=2)))
    assert_close(model(batch)["user"][:2], model(data)["user"][seeds])
    sampled = next(iter(NeighborLoader(data, [1], ("user", seeds), batch_size=2)))
    assert model(sampled)["poi"].isfinite().all()


@pytest.mark.parametrize("edge_type", [FRIEND, VISITS, REV_VISITS, TRANSITION])
def test_edge_mask_aligns_with_edge_index(data, edge_type):
    model = make_random_model(data, num_layers=2)
    masks = {edge_type: torch.ones(data[edge_type].num_edges, requires_grad=True)}
    set_hetero_masks(model, masks, data.edge_index_dict, apply_sigmoid=False)
    target = data[edge_type].edge_index[1]
    if edge_type == TRANSITION:
        model(data)["user"].sum().backward()
        assert torch.equal(masks[edge_type].grad != 0, data[TRANSITION].rev_gap < WINDOW_HOURS)
    else:
        model(data)[edge_type[2]][target[0]].sum().backward()
        assert masks[edge_type].grad[target == target[0]].all()
        assert not masks[edge_type].grad.all()


def test_penalty_is_centered_at_identity_or_at_zero(data):
    identity_model, random_init_model = HGCNR(data, 4), HGCNR(data, 4, identity_init=False)
    embeddings = sum(weight.square().sum() for weight in identity_model.inputs.parameters())
    identity_model.matrices()[0].data[0, 1] += 2
    torch.testing.assert_close(identity_model.penalty(0.5, 3), 0.5 * embeddings + 3 * 2**2)
    squared_norm = sum(weight.square().sum() for weight in random_init_model.parameters())
    torch.testing.assert_close(random_init_model.penalty(0.5, 0.5), 0.5 * squared_norm)


def test_invalid_input_raises_specific_error(lbsn, data):
    with pytest.raises(InputError, match="views must be a subset"):
        HGCNR(data, views=["friends"])
    with pytest.raises(InputError, match="n_id"):
        HGCNR(data)(data.subgraph({"user": torch.arange(3)}))
    with pytest.raises(InputError, match="AddSelfLoops"):
        HGCNR(data)(AddSelfLoops()(data))
    with pytest.raises(InputError, match="which the graph lacks"):
        HGCNR(data)(lbsn.to_hetero_data(relations=["visits"]))
