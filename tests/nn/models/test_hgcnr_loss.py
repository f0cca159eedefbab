import math

import pytest
import torch
from torch.nn.functional import logsigmoid

from lbsn_pyg.nn import bpr_loss
from lbsn_pyg.sampler import NegativeSampler

# Of 4 POIs, only POI 3 is unvisited for user 0, only POI 0 for user 1, and none for user 2.
VISITS = torch.tensor([[1, 0, 0, 1, 0, 1, 2, 2, 2, 2], [1, 0, 1, 2, 2, 3, 0, 1, 2, 3]])
NEGATIVES = NegativeSampler(VISITS, (3, 4))


@pytest.fixture
def z():
    torch.manual_seed(0)
    sizes = {"user": 3, "poi": 4}
    return {
        node_type: torch.randn(n, 5, dtype=torch.float64).requires_grad_()
        for node_type, n in sizes.items()
    }


def assert_close_with_gradients(loss, expected, z):
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(out, [*z.values()]) for out in (loss, expected))
    )


def test_single_negative_matches_bpr(z):
    score = z["user"] @ z["poi"].T
    terms = [-logsigmoid(score[u, p] - score[u, [3, 0][u]]) for u, p in VISITS.T if u < 2]
    assert_close_with_gradients(bpr_loss(z, VISITS, NEGATIVES, pool_size=None), sum(terms) / 10, z)


def test_pool_loss_includes_only_unvisited_pois(z):
    torch.manual_seed(1)
    pool, _ = NEGATIVES.sample_pool(50)
    score = z["user"] @ z["poi"].T
    terms = []
    for u, p in VISITS.T:
        unvisited = pool[~torch.isin(pool, VISITS[1, VISITS[0] == u])]
        terms.append(torch.log1p(30 / 50 * (score[u, unvisited] - score[u, p]).exp().sum()))
    torch.manual_seed(1)
    assert_close_with_gradients(bpr_loss(z, VISITS, NEGATIVES, pool_size=50), sum(terms) / 10, z)


@pytest.mark.parametrize(
    "ratings",
    [(1, 0.4, 0), (5, 2, math.nan), (1, -1, math.nan), (-1, -2, math.nan), (0, -2, math.nan)],
)
def test_rating_term_compares_with_lower_ratings_but_not_missing_ones(z, ratings):
    # User 2 has no negatives, so only the rating term remains. POI 1 is a third of the samples.
    pairs = torch.tensor([[2, 2, 2], [0, 1, 2]]).repeat(1, 20_000)
    rating = torch.tensor(ratings).repeat(20_000)
    score = (z["user"][2] @ z["poi"].T).tolist()
    expected = math.log1p(math.exp(score[1] - score[0])) / 9
    loss = bpr_loss(z, pairs, NEGATIVES, rating, rating_weight=1)
    assert loss.item() == pytest.approx(expected, rel=0.06)


@pytest.mark.parametrize("pool_size", [None, 8])
def test_empty_batch_has_zero_loss_and_gradient(z, pool_size):
    loss = bpr_loss(z, VISITS[:, :0], NEGATIVES, torch.empty(0), pool_size=pool_size)
    loss.backward()
    assert loss == 0
    assert not z["user"].grad.any()
