from dataclasses import dataclass

import pytest
import torch

import lbsn_pyg
from lbsn_pyg.recommenders import EmbeddingRecommender, Recommender


@dataclass(kw_only=True, eq=False)
class RecordingModel(Recommender):
    """Scores each POI by its index, ignores all filters, and records the batches it receives."""

    can_update = uses_recent = True

    dense: bool = True

    def shortlist(self, queries):
        self.received.append(queries)
        size = self.lbsn.num_pois + (0 if queries.recent is None else len(queries.recent.new_pos))
        pois = torch.arange(size).expand(len(queries), -1)
        if self.dense:
            return pois.float(), None
        pois = pois if queries.candidates is None else queries.candidates
        return pois.float(), pois

    def prepare(self):
        self.received = []


class RandomVectors(EmbeddingRecommender):
    def learn(self, lbsn):
        sizes = {"user": lbsn.num_users, "poi": lbsn.num_pois, "slot": 168}
        return {kind: torch.randn(size, 8) for kind, size in sizes.items()}


FACTORIES = {
    "dense": lambda **options: RecordingModel(**options),
    "shortlist": lambda **options: RecordingModel(dense=False, **options),
    "vectors": RandomVectors,
    "habit": lambda **options: lbsn_pyg.recommenders.create("habit", **options),
    "hybrid": lambda **options: lbsn_pyg.recommenders.create("hybrid", **options),
}


@pytest.fixture(scope="session", params=FACTORIES)
def create_model(request):
    """A model factory, for each way in which a model can return scores."""
    return FACTORIES[request.param]


@pytest.fixture(scope="session")
def fit_recording_model():
    """A function that fits a `RecordingModel`."""
    return lambda lbsn, **options: RecordingModel(**options).fit(lbsn)
