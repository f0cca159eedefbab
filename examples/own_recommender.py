"""Define a custom recommender, then evaluate, fit, save, load and query it like a built-in one."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from torch_geometric.nn import LGConv

import lbsn_pyg
from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.nn import bpr_loss
from lbsn_pyg.recommenders import EmbeddingRecommender, Objective, Trained
from lbsn_pyg.sampler import NegativeSampler
from lbsn_pyg.schema import FRIEND, VISITS


class SocialFactorization(Objective):
    """Matrix factorization that adds the friends' normalized embeddings to each user's."""

    def __init__(self, data, dim):
        super().__init__()
        size = data["user"].num_nodes, data["poi"].num_nodes
        self.users, self.pois = (torch.nn.Parameter(0.1 * torch.randn(n, dim)) for n in size)
        self.conv = LGConv()
        self.friends, self.visits = data[FRIEND].edge_index, data[VISITS].edge_index
        self.negative_sampler = NegativeSampler(self.visits, size)

    def batches(self):
        return [self.visits] * 5

    def forward(self, visits):
        return bpr_loss(self.export(), visits, self.negative_sampler, pool_size=128)

    def optimizers(self):
        return [torch.optim.Adam(self.parameters(), lr=0.05, weight_decay=1e-4)]

    def export(self):
        return {"user": self.users + self.conv(self.users, self.friends), "poi": self.pois}


@dataclass(kw_only=True, eq=False)
class SocialRecommender(Trained, EmbeddingRecommender):
    """Recommender that trains `SocialFactorization`. Setting `name` registers it."""

    name = "social"
    task = "discover"  # The validation task that selects the number of epochs.

    dim: int = 16

    def objective(self, data):
        return SocialFactorization(data, self.dim)


city = simulate_city()
report = lbsn_pyg.evaluate(city, "social", "discover", k=20, baselines="popular")
print(report)

with tempfile.TemporaryDirectory() as directory:
    lbsn_pyg.fit(city, "social", dim=32).save(Path(directory, "social.lbsn"))
    model = lbsn_pyg.load(Path(directory, "social.lbsn"))
print(model.recommend(7, k=3, new_only=True, category="Bar"))
