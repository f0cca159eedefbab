"""The public samplers reject out-of-range indices before any kernel can read them."""

import pytest
import torch

from lbsn_pyg import InputError
from lbsn_pyg.sampler import (
    EdgeFinder,
    Members,
    NegativeSampler,
    Neighbors,
    NodeHopSampler,
    RandomWalkSampler,
    Relation,
    UserWalkSampler,
    random_walk,
)

EDGE_INDEX = torch.tensor([[0, 1], [1, 2]])
GRAPH = Neighbors(EDGE_INDEX, 3)
ZERO = torch.tensor([0])
NODE_TYPE = torch.zeros(4, dtype=torch.int32)


def make_user_walk_sampler(user, roots):
    return UserWalkSampler(GRAPH, torch.tensor([[3]]), user, torch.ones(1), 0, 1, 1, 1, roots)


# Each function passes `index` where the valid values are 0, 1 and 2.
CALLS = {
    "Neighbors source": lambda index: Neighbors(torch.stack([index, ZERO]), 3),
    "Neighbors target": lambda index: Neighbors(torch.stack([ZERO, index]), 3),
    "Neighbors offset": lambda index: Neighbors([(torch.stack([ZERO, ZERO]), 0, int(index))], 3),
    "random_walk start": lambda index: random_walk(GRAPH, index, 2, torch.Generator()),
    "RandomWalkSampler roots": lambda index: RandomWalkSampler(GRAPH, 1, 2, index),
    "NodeHopSampler roots": lambda index: NodeHopSampler(GRAPH, 2, 1, index),
    "UserWalkSampler roots": lambda index: make_user_walk_sampler(ZERO, index),
    "UserWalkSampler user": lambda index: make_user_walk_sampler(index, None),
    "Members subgraph": lambda index: Members(index, ZERO, 3, 1, NODE_TYPE, 1),
    "Members node": lambda index: Members(ZERO, index, 3, 1, NODE_TYPE, 1),
    "EdgeFinder": lambda index: EdgeFinder([Relation(torch.stack([ZERO, index]), 0, 1)], [9, 3]),
    "NegativeSampler user": lambda index: NegativeSampler(torch.stack([index, ZERO]), (3, 9)),
    "NegativeSampler poi": lambda index: NegativeSampler(torch.stack([ZERO, index]), (9, 3)),
    "within user": lambda index: NegativeSampler(EDGE_INDEX, (3, 9)).within(index, ZERO),
    "within poi": lambda index: NegativeSampler(EDGE_INDEX, (9, 3)).within(ZERO, index),
}


@pytest.mark.parametrize("name", CALLS)
def test_only_in_range_indices_are_accepted(name):
    for index in (0, 2):
        CALLS[name](torch.tensor([index]))
    for index in (-1, 3, 2**40):
        with pytest.raises(InputError, match=r"indices in \[0, |non-negative"):
            CALLS[name](torch.tensor([index]))


@pytest.mark.parametrize("user", [-1, 3])
def test_negative_sampler_rejects_out_of_range_user(user):
    with pytest.raises(IndexError):
        NegativeSampler(EDGE_INDEX, (3, 3)).sample(torch.tensor([user]))
