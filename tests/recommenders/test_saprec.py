import pytest
import torch
import torch.nn.functional as F

import lbsn_pyg
from lbsn_pyg import InputError
from lbsn_pyg.loader import NodeHopLoader, RandomWalkLoader, UserWalkLoader
from lbsn_pyg.recommenders import SAPRec
from lbsn_pyg.recommenders.models import saprec
from lbsn_pyg.recommenders.training import trained
from lbsn_pyg.recommenders.training.loop import train


def create_objective(lbsn, **options):
    torch.manual_seed(0)
    model = SAPRec(**options)
    return model.objective(model.graph(lbsn))


def propagate_dense(graph, x):
    """Compute equations 8 and 9 with a dense adjacency matrix over all edge types."""
    adjacency = torch.eye(graph.num_nodes)
    for (source_type, _, target_type), (source, target) in graph.edge_index_dict.items():
        offsets = graph.node_offsets
        adjacency[target + offsets[target_type], source + offsets[source_type]] = 1
    scale = adjacency.sum(1).rsqrt()
    return scale[:, None] * adjacency * scale @ x


def compute_reference_loss(data, batch, embedding, weight):
    """Compute equations 7 to 12 for one subgraph of `batch` at a time."""
    corrupted_ids = torch.randint(data.num_nodes, (batch.num_nodes,))
    subgraph_index = torch.cat([store.batch for store in batch.node_stores])
    true_logits, false_logits = [], []
    for index, subgraph in enumerate(batch.to_data_list()):
        ids = torch.cat([n_id + data.node_offsets[key] for key, n_id in subgraph.n_id_dict.items()])
        true_h = propagate_dense(subgraph, embedding[ids])
        false_h = propagate_dense(subgraph, embedding[corrupted_ids[subgraph_index == index]])
        projected_summary = true_h.mean(0).sigmoid() @ weight
        true_logits.append(true_h @ projected_summary)
        false_logits.append(false_h @ projected_summary)
    logits = torch.cat(true_logits + false_logits)
    labels = (torch.arange(len(logits)) < batch.num_nodes).float()
    return F.binary_cross_entropy_with_logits(logits, labels)


@pytest.mark.parametrize("sampler", saprec.LOADERS)
def test_fitted_scores_equal_a_dense_implementation_of_the_paper(city, sampler):
    options = {"sampler": sampler, "dim": 8, "num_subgraphs": 6, "batch_size": 2, "lr": 0.02}
    model = SAPRec(epochs=2, **options).fit(city, "cpu")

    # The reference shares only the random numbers: initial weights, subgraphs and corruptions.
    objective, data = create_objective(city, **options), city.to_hetero_data(liked_only=True)
    embedding, weight = objective.model.embedding.weight, objective.model.weight
    optimizer = torch.optim.Adam([embedding, weight], lr=0.02)
    user, slot = torch.arange(100), torch.arange(100) + 30

    @torch.no_grad()
    def compute_scores():
        h = propagate_dense(data, embedding)
        users, pois, slots = F.normalize(h).split([city.num_users, city.num_pois, 168])
        return (users[user] + slots[slot]) @ pois.T

    untrained_scores = compute_scores()
    for _ in range(2):
        for batch in objective.batches():
            optimizer.zero_grad()
            compute_reference_loss(data, batch, embedding, weight).backward()
            optimizer.step()
    expected = compute_scores()
    torch.testing.assert_close(model.score(user, slot), expected, atol=2e-3, rtol=0)
    assert (expected - untrained_scores).abs().mean() > 0.1


@torch.no_grad()
def compute_discriminator_accuracy(module, batch):
    true_logits, false_logits = module.logits(batch)
    return torch.cat([true_logits > 0, false_logits < 0]).float().mean()


@pytest.mark.parametrize(
    ("sampler", "loader_class"),
    [("random-walk", RandomWalkLoader), ("node-hop", NodeHopLoader), ("user-walk", UserWalkLoader)],
)
def test_each_sampler_trains_the_discriminator(city, sampler, loader_class):
    objective = create_objective(city, sampler=sampler, num_subgraphs=120, batch_size=4, lr=0.005)
    assert isinstance(objective.loader, loader_class)
    (held_out_batch,) = loader_class(objective.data, num_subgraphs=16, seed=1000)
    assert compute_discriminator_accuracy(objective.model, held_out_batch) < 0.6
    train(objective, epochs=1)
    assert compute_discriminator_accuracy(objective.model, held_out_batch) > 0.8


@pytest.mark.parametrize("sampler", saprec.LOADERS)
def test_each_sampler_works_with_only_user_and_poi_columns(city, sampler):
    lbsn = lbsn_pyg.read(city.checkins[["user", "poi"]].head(40))
    model = lbsn_pyg.fit(lbsn, "saprec", sampler=sampler, num_subgraphs=8)
    table = model.recommend(lbsn.user_ids.values, k=1).merge(lbsn.checkins, on=["user", "poi"])
    assert table["user"].nunique() > 0.8 * lbsn.num_users


def test_step_on_a_large_graph_updates_only_the_sampled_embeddings(city, monkeypatch):
    monkeypatch.setattr(trained, "_MAX_DENSE_NODES", 10)
    objective = create_objective(city, sampler="user-walk", num_subgraphs=1)
    (optimizer,), table = objective.optimizers(), objective.model.embedding.weight
    for _ in range(2):  # In step 2, dense Adam's momentum would also update step 1's rows.
        previous_table = table.detach().clone()
        optimizer.zero_grad()
        objective(next(iter(objective.batches()))).backward()
        optimizer.step()
    assert torch.equal((table != previous_table).any(1), table.grad.to_dense().any(1))


def test_relations_option_selects_the_edge_types(city):
    assert SAPRec(relations=("friend",)).graph(city).edge_types == [("user", "friend", "user")]


def test_unknown_sampler_error_lists_the_choices():
    with pytest.raises(InputError, match="random-walk, node-hop, user-walk"):
        SAPRec(sampler="hop")


def test_fit_on_real_data_trains_the_discriminator_and_outperforms_popularity(real_data):
    training, test = lbsn_pyg.read(real_data / "lbsn2vec" / "dataset_connected_NYC.mat").split()
    model = SAPRec(epochs=1).fit(training, "cpu")
    (held_out_batch,) = RandomWalkLoader(model.graph(training), num_subgraphs=32, seed=1000)
    assert compute_discriminator_accuracy(model.module, held_out_batch) > 0.8

    # Untrained embeddings have a higher Hit@10, so this checks only propagation and scoring.
    report = lbsn_pyg.evaluate(
        training, [SAPRec(epochs=1), "popular"], "visit", test=test, seeds=1, baselines=()
    )
    saprec_hit_rate, popular_hit_rate = report.table["Hit@10"]
    assert saprec_hit_rate > 1.5 * popular_hit_rate


def test_sampler_options_are_passed_to_the_loader(city):
    (batch,) = create_objective(city, sampler="node-hop", num_nodes=7, num_subgraphs=1).batches()
    assert batch.num_nodes == 7
    with pytest.raises(lbsn_pyg.InputError, match="takes num_roots, walk_length, not num_nodes"):
        SAPRec(num_nodes=7)
