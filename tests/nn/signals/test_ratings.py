from functools import cached_property

import numpy as np

from .reference import Reference
from .scenario import NUM_NEW_POIS, NUM_POIS, keep_top_k


class RatingsReference(Reference):
    """Each user has one mean rating of a POI. Means over users have a prior of two ratings."""

    name = "ratings"

    @cached_property
    def is_rated(self):
        return self.scenario.aggregate_by_pair(self.scenario.rows["rating"].notna()) > 0

    @cached_property
    def residuals(self):
        ratings = self.scenario.aggregate_by_pair(self.scenario.rows["rating"] / 5, "mean")
        return self.is_rated * (ratings - ratings[self.is_rated].mean())

    @cached_property
    def dislike_shares(self):
        rows = self.scenario.rows
        is_disliked = rows["is_disliked"].astype(float).where(rows["rating"].notna())
        return self.scenario.aggregate_by_pair(is_disliked, "mean")

    @cached_property
    def log_like_rate(self):
        """One value for each POI. Those that only `recent` names have the prior."""
        prior = self.dislike_shares[self.is_rated].mean()
        dislike_rate = (self.dislike_shares.sum(0) + 2 * prior) / (self.is_rated.sum(0) + 2)
        return np.log(1 - np.append(dislike_rate, np.full(NUM_NEW_POIS, prior)))

    @cached_property
    def likes(self):
        """How far each user's 64 best ratings exceed their own mean."""
        user_bias = self.residuals.sum(1) / (self.is_rated.sum(1) + 2)
        excess = (self.residuals - user_bias[:, None]).clip(min=0)
        likes = keep_top_k(excess * self.is_rated * (self.dislike_shares < 0.5), 64)
        return likes / np.sqrt(likes.sum(1, keepdims=True) + 0.1)

    @cached_property
    def top_raters(self):
        return keep_top_k((self.likes / (self.likes.sum(0) + 1e-9)).T, 128)

    def compute_evidence(self, query):
        liked = keep_top_k(query.expand_to_pois(1 - query.visited["dislike"]), 64)
        similarity = liked[:NUM_POIS] @ self.top_raters
        similarity[query.user] = 0
        return {"neighbor_likes": (0.25, keep_top_k(similarity, 32) @ self.likes)}

    def compute_pair_features(self, query):
        return {
            "mean_residual": self.residuals.sum(0) / (self.is_rated.sum(0) + 2),
            "like_rate": self.log_like_rate,
            "own_dislike": query.expand_to_pois(query.visited["dislike"]),
        }

    def compute_checkin_features(self, query):
        return {"is_disliked": query.window["is_disliked"]}

    def compute_bias(self, query):
        return 1.5 * self.log_like_rate - 8 * query.expand_to_pois(query.visited["dislike"])


def test_features_match_reference(scenario):
    assert RatingsReference.get_instance(scenario).find_mismatches(scenario.features) == {}
