import numpy as np
import pytest
import torch

from lbsn_pyg.history import Queries
from lbsn_pyg.recommenders import EmbeddingRecommender, embedding
from lbsn_pyg.recommenders.serving import norm_pruning


@pytest.fixture(autouse=True)
def enable_pruning(monkeypatch):
    monkeypatch.setattr(embedding, "_MIN_QUERIES_TO_SORT", 0)
    monkeypatch.setattr(embedding, "_MIN_POIS_TO_SORT", 0)


def create_embeddings(city, use_integers):
    torch.manual_seed(0)
    sizes = {"user": city.num_users, "poi": city.num_pois, "slot": 168}
    state = {kind: torch.randn(n, 4) * (3 * torch.randn(n, 1)).exp2() for kind, n in sizes.items()}
    state["user"][0] = 0
    return {kind: x.clamp(-99, 99).round() for kind, x in state.items()} if use_integers else state


@pytest.mark.parametrize("use_integers", [False, True], ids=["no ties", "many ties"])
@pytest.mark.parametrize("allowed_fraction", [1, 0.3, 0.01])
@pytest.mark.parametrize("k", [1, 10, 100])
def test_lists_equal_a_stable_sort(city, use_integers, allowed_fraction, k):
    state = create_embeddings(city, use_integers)
    model = EmbeddingRecommender().restore(city, state, "cpu")
    user = model.history.user.unique()
    slot, allowed = user % 169 - 1, torch.rand(city.num_pois) < allowed_fraction
    scores = (state["user"][user] + state["slot"][slot] * (slot >= 0)[:, None]) @ state["poi"].T
    is_visited = torch.zeros(city.num_users, city.num_pois, dtype=torch.bool)
    is_visited[model.history.user, model.history.poi] = True
    scores[(is_visited[user]) | ~allowed] = -torch.inf
    values, pois = (x[:, :k] for x in scores.sort(descending=True, stable=True))
    lists, actual_scores = model.rank(
        Queries.of(user, slot=slot, k=k, new_only=True, allowed=allowed)
    )
    assert torch.equal(lists, pois.masked_fill(values == -torch.inf, -1))
    np.testing.assert_allclose(actual_scores, values, rtol=1e-4, atol=1e-3)


def test_most_pois_are_never_scored(city, monkeypatch):
    score_counts, rank = [], norm_pruning.rank_in_chunks

    def rank_and_count(queries, score, cost, *others):
        score_counts.append(len(queries.user) * cost)
        return rank(queries, score, cost, *others)

    monkeypatch.setattr(norm_pruning, "rank_in_chunks", rank_and_count)
    EmbeddingRecommender().restore(city, create_embeddings(city, False), "cpu").recommend(
        city.user_ids.values
    )
    assert 0 < sum(score_counts) < city.num_users * city.num_pois / 2
