import numpy as np
import pandas as pd
import pytest
import torch

import lbsn_pyg
from lbsn_pyg.ops.distance import compute_distance_km


class DenseExample:
    """A small data set, with the dense matrices that the reference formulas use.

    Attributes:
        counts, visited, normalized: The user-POI matrix as visit counts, as 0 or 1, and with
            symmetric degree normalization.
        friends: The adjacency matrix of the friendships.
        distance_km: The distances between all POIs.
    """

    def __init__(self):
        rng = np.random.default_rng(0)
        checkins = {
            "user": rng.integers(12, size=110),
            "poi": rng.integers(25, size=110),
            "slot": rng.integers(6, size=110),
        }
        pois = {
            "poi": range(25),
            "lat": 40 + rng.normal(0, 0.005, 25) * np.tile([1, 1, 1, 4, 20], 5),
            "lon": -74 + rng.normal(0, 0.005, 25),
            "category": rng.choice(["bar", "park", "shop"], 25),
        }
        friends = {"user": [0, 0, 1, 2, 3, 3, 7], "friend": [1, 2, 2, 5, 4, 5, 8]}
        self.lbsn = lbsn = lbsn_pyg.read(*map(pd.DataFrame, (checkins, friends, pois)))
        self.data = data = lbsn.to_hetero_data()
        self.counts = np.zeros((lbsn.num_users, lbsn.num_pois))
        np.add.at(self.counts, (data.checkin_user.numpy(), data.checkin_poi.numpy()), 1)
        self.visited = np.sign(self.counts)
        self.normalized = self.visited / np.sqrt(np.outer(self.visited.sum(1), self.visited.sum(0)))
        self.friends = np.zeros((lbsn.num_users, lbsn.num_users))
        self.friends[tuple(data["friend"].edge_index.numpy())] = 1
        pos = data["poi"].pos
        self.distance_km = compute_distance_km(pos[:, None], pos).numpy()

    def fit_model(self, name, **options):
        return lbsn_pyg.fit(self.lbsn, name, device="cpu", **options)

    def compute_scores(self, model, slot=-1):
        user = torch.arange(self.lbsn.num_users)
        return model.score(user, torch.full_like(user, slot)).detach().numpy()


@pytest.fixture(scope="session")
def example():
    return DenseExample()


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)
