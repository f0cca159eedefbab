"""Batched subgraph sampling on plain tensors: node samplers, and the edges that they induce."""

import lbsn_pyg._compat  # noqa: F401

from lbsn_pyg.sampler.hops import NodeHopSampler
from lbsn_pyg.sampler.induction import EdgeFinder, Edges, Relation
from lbsn_pyg.sampler.members import Members
from lbsn_pyg.sampler.negatives import NegativeSampler
from lbsn_pyg.sampler.neighbors import Neighbors
from lbsn_pyg.sampler.user_walks import UserWalkSampler
from lbsn_pyg.sampler.walks import RandomWalkSampler, random_walk

__all__ = [
    "EdgeFinder",
    "Edges",
    "Members",
    "NegativeSampler",
    "Neighbors",
    "NodeHopSampler",
    "RandomWalkSampler",
    "Relation",
    "UserWalkSampler",
    "random_walk",
]
