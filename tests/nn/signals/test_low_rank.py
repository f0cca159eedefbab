from functools import cached_property

import numpy as np

from .reference import Reference
from .scenario import NUM_POIS


class LowRankReference(Reference):
    """Uses an exact SVD.

    The data has 32 communities, hence a spectral gap after the rank that the signal uses, so that
    its iterative SVD converges. It stores the factors as int8, so the error is measured in norm.
    """

    name = "low_rank"
    tolerance = 0.05

    def measure_error(self, actual, expected):
        return np.linalg.norm(actual - expected) / np.linalg.norm(expected - expected.mean())

    @cached_property
    def factors(self):
        is_visited = self.scenario.is_visited
        user_degree = is_visited.sum(1, keepdims=True).clip(min=1)
        normalized = is_visited / np.sqrt(user_degree * self.scenario.visitor_counts)
        return np.linalg.svd(normalized, full_matrices=False).Vh[:32].T

    def compute_pair_features(self, query):
        factors, has_visitors = self.factors, self.scenario.has_visitors
        root_degree = np.sqrt(self.scenario.visitor_counts)
        is_visited = query.expand_to_pois(query.visited["count"])[:NUM_POIS] > 0
        user_vector = is_visited / root_degree @ factors
        norm = np.linalg.norm(factors, axis=1)
        norm = np.where(has_visitors, norm, np.quantile(norm[has_visitors], 0.1)) + 1e-3
        features = {
            "cosine": factors @ user_vector / (norm * (np.linalg.norm(user_vector) + 1e-3)),
            "leverage": np.log(norm),
        }
        for number, rank in enumerate([8, 16, 24, 32], 1):
            score = 30 * root_degree * (factors[:, :rank] @ user_vector[:rank])
            features[f"projection_{number}"] = np.sign(score) * np.log1p(np.abs(score))
        return features


def test_features_match_reference(scenario):
    assert LowRankReference.get_instance(scenario).find_mismatches(scenario.features) == {}
