import pandas as pd
import pytest
import torch
import torch.nn.functional as F

import lbsn_pyg
from lbsn_pyg import InputError
from lbsn_pyg.recommenders import SAPRecRank


def create_objective(lbsn, **options):
    torch.manual_seed(0)
    model = SAPRecRank(dim=8, **options)
    return model.objective(model.graph(lbsn))


@pytest.mark.parametrize("columns", [["user", "poi", "slot"], ["user", "poi"]])
def test_loss_equals_the_weighted_cross_entropy_over_all_pois(city, columns):
    objective = create_objective(lbsn_pyg.read(city.checkins[columns]), scale=7).double()
    data, users = objective.data, torch.tensor([31, 2, 17])
    data.checkin_weight = data.checkin_weight.double()
    rows = torch.isin(data.checkin_user, users)
    h = objective.model(data)
    score = sum(
        F.cosine_similarity(h[node_type][data[f"checkin_{node_type}"][rows], None], h["poi"], dim=2)
        for node_type in columns
        if node_type != "poi"
    )
    checkin_loss = F.cross_entropy(7 * score, data.checkin_poi[rows], reduction="none")
    actual, expected = objective((users, None)), (checkin_loss * data.checkin_weight[rows]).mean()
    torch.testing.assert_close(actual, expected)
    table = objective.model.embedding.weight
    torch.testing.assert_close(*(torch.autograd.grad(loss, table) for loss in (actual, expected)))


def test_sampled_negatives_estimate_the_full_softmax(city):
    batch = torch.tensor([5, 6]), None
    exact = create_objective(city, scale=2)(batch).item()
    sampled = create_objective(city, scale=2, num_negatives=100)
    losses = torch.stack([sampled(batch) for _ in range(60)])
    assert losses.std() > 0
    assert losses.mean().item() == pytest.approx(exact, abs=0.04)


def test_infomax_weight_scales_the_contrastive_loss(city):
    objective = create_objective(city, infomax_weight=3)
    users, subgraphs = next(objective.batches())
    torch.manual_seed(1)
    total = objective((users, subgraphs))
    torch.manual_seed(1)
    torch.testing.assert_close(
        total, objective((users, None)) + 3 * objective.model.loss(subgraphs)
    )


def test_epoch_contains_each_user_with_checkins_once(city):
    objective = create_objective(city, users_per_step=10, num_subgraphs=1)
    user_batches = [users for users, _ in objective.batches()]
    assert max(map(len, user_batches)) <= 10
    assert torch.equal(torch.cat(user_batches).sort().values, objective.data.checkin_user.unique())


def test_checkin_weight_is_the_count_with_decay_only_for_ordered_rows():
    table = pd.DataFrame({"user": 0, "poi": [0, 1, 2, 3], "count": [1, 1, 1, 2], "slot": 0})
    for rows, expected in [(table, [1, 2, 4, 16]), (table.drop(columns="slot"), [1, 1, 1, 2])]:
        weight = SAPRecRank(half_life=0.25).graph(lbsn_pyg.read(rows)).checkin_weight
        assert (weight / weight[0]).tolist() == pytest.approx(expected)


def test_ranking_depends_on_the_time_slot():
    visits = [(user, poi, slot) for user in range(6) for poi, slot in [("cafe", 8), ("bar", 22)]]
    lbsn = lbsn_pyg.read(pd.DataFrame(visits * 2, columns=["user", "poi", "slot"]))
    table = lbsn_pyg.fit(lbsn, "saprec-rank", epochs=4).recommend([0, 0], at=[8, 22], k=1)
    assert table["poi"].tolist() == ["cafe", "bar"]


@pytest.mark.parametrize("option", [{"scale": 100}, {"infomax_weight": -1}, {"half_life": 0}])
def test_invalid_option_is_named_in_the_error(option):
    with pytest.raises(InputError, match=next(iter(option))):
        SAPRecRank(**option)


def test_hit_rate_on_real_data(real_data):
    lbsn = lbsn_pyg.read(real_data / "lbsn2vec" / "dataset_connected_NYC.mat")
    report = lbsn_pyg.evaluate(lbsn, [SAPRecRank(epochs=10)], task="visit", seeds=1, baselines=())
    assert report.table["Hit@10"].item() >= 0.44
