import pytest
import torch

from lbsn_pyg.sampler.negatives import NO_NEGATIVE, NegativeSampler


@pytest.fixture
def visited():
    """Return visits in which user 0 has no POI, user 1 all, and user 2 all but the last."""
    torch.manual_seed(0)
    visited = torch.rand(12, 9) < 0.5
    visited[0], visited[1], visited[2], visited[2, -1] = False, True, True, False
    return visited


@pytest.fixture
def sampler(visited):
    pairs = visited.nonzero().repeat(2, 1)
    return NegativeSampler(pairs[torch.randperm(len(pairs))].T, (12, 9))


def test_samples_are_uniform_over_unvisited_pois(visited, sampler):
    for user in (0, *range(2, 12)):
        frequency = sampler.sample(torch.full((5000,), user)).bincount(minlength=9) / 5000
        assert not frequency[visited[user]].any()
        torch.testing.assert_close(
            frequency, ~visited[user] / (~visited[user]).sum(), atol=0.03, rtol=0
        )


def test_user_who_visited_all_pois_gets_no_negative(sampler):
    assert sampler.sample(torch.tensor([1, 2, 1])).tolist() == [NO_NEGATIVE, 8, NO_NEGATIVE]


def test_pool_follows_sqrt_popularity_and_reports_every_visit(visited, sampler):
    pool, (user, pool_index) = sampler.sample_pool(40_000)
    weight = visited.sum(0).sqrt()
    torch.testing.assert_close(
        pool.bincount() / len(pool), weight / weight.sum(), atol=0.006, rtol=0
    )
    reported = torch.zeros(12, len(pool), dtype=torch.bool).index_put(
        (user, pool_index), torch.tensor(True)
    )
    assert torch.equal(reported, visited[:, pool])


def test_sampler_works_without_visits():
    sampler = NegativeSampler(torch.empty(2, 0, dtype=torch.long), (2, 1))
    assert sampler.sample(torch.tensor([1])).tolist() == [0]
    assert [part.tolist() for part in sampler.sample_pool(2)] == [[0, 0], [[], []]]


def test_batch_sampler_reports_visits_of_duplicate_nodes(visited, sampler):
    user, poi = torch.tensor([7, 2, 7, 0, 5]), torch.tensor([8, 3, 3, 0, 6, 1])
    pool, (user_index, pool_index) = sampler.within(user, poi).sample_pool(200)
    reported = torch.zeros(5, 200, dtype=torch.bool).index_put(
        (user_index, pool_index), torch.tensor(True)
    )
    assert torch.equal(reported, visited[user][:, poi[pool]])
