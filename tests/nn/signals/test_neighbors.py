from functools import cached_property

import numpy as np

from .reference import Reference, round_to_bfloat16
from .scenario import NUM_POIS, keep_top_k


class SimilarUsersReference(Reference):
    name = "similar_users"

    @cached_property
    def user_pois(self):
        interests = self.scenario.interests
        return interests / np.sqrt(interests.sum(1, keepdims=True) + 1e-9)

    @cached_property
    def top_visitors(self):
        return keep_top_k(self.user_pois.T, 256)

    @cached_property
    def top_pois(self):
        return keep_top_k(self.user_pois, 64)

    def compute_evidence(self, query):
        weights = query.interests[:NUM_POIS] / np.sqrt(self.scenario.visitor_counts)
        similarity = weights @ self.top_visitors
        similarity[query.user] = 0
        neighbors = keep_top_k(similarity, 64)
        nearest = (keep_top_k(neighbors, 12) / (neighbors.sum() or 1)) ** 3
        return {
            "neighbors": (0.5, neighbors @ self.top_pois),
            "nearest_neighbors": (0.25, nearest @ self.top_pois),
        }


class SimilarPoisReference(Reference):
    name = "similar_pois"
    tolerance = 3 * 2**-7  # One bfloat16 rounding step of a similarity that is then cubed.

    @cached_property
    def similarity(self):
        is_visited, visitor_count = self.scenario.interests > 0, self.scenario.visitor_counts
        degree = is_visited.sum(1, keepdims=True).clip(min=1)
        is_top_visitor = keep_top_k((is_visited / degree).T, 512) > 0
        overlap = is_top_visitor @ (is_visited / np.sqrt(degree))
        similarity = visitor_count[:, None] ** -0.7 * overlap * visitor_count**-0.3
        np.fill_diagonal(similarity, 0)
        neighbor_count = np.minimum(48, 12 * visitor_count)[:, None]
        return round_to_bfloat16(keep_top_k(similarity, neighbor_count))

    @cached_property
    def reverse_similarity(self):
        return keep_top_k(self.similarity.T / (self.similarity.sum(1) + 1e-9), 192)

    def compute_evidence(self, query):
        interests, similarity = query.interests[:NUM_POIS], self.similarity
        evidence = {
            "one_hop": (0.75, interests @ similarity),
            "two_hop": (0.25, keep_top_k(interests @ similarity, 32) @ similarity),
        }
        if self.scenario.is_ordered:
            return evidence | {"latest_one_hop": (0.25, query.latest[:NUM_POIS] @ similarity)}
        return evidence | {
            "sharpened": (0, interests @ similarity**3),
            "reverse": (0.25, interests @ self.reverse_similarity),
        }


def test_similar_users_features_match_reference(scenario):
    assert SimilarUsersReference.get_instance(scenario).find_mismatches(scenario.features) == {}


def test_similar_pois_features_match_reference(scenario):
    assert SimilarPoisReference.get_instance(scenario).find_mismatches(scenario.features) == {}
