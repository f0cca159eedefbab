from functools import cached_property

import numpy as np

from .reference import Reference
from .scenario import NUM_USERS, keep_top_k, sum_into_matrix


def score_shared_pois(user_weights, pois):
    """Return the weighted sum of the users' POIs, with 0 where fewer than two contribute."""
    return user_weights @ pois * ((pois[user_weights > 0] > 0).sum(0) >= 2)


class FriendsReference(Reference):
    name = "friends"

    @cached_property
    def is_friend(self):
        pairs, size = self.scenario.friendships, NUM_USERS + 1
        directed = sum_into_matrix(pairs["user"], pairs["friend"], 1, (size, size))
        return directed + directed.T > 0

    @cached_property
    def friend_weights(self):
        """Friends who have many friends, or no check-in, weigh less."""
        has_checkins = self.scenario.is_visited.any(1)
        weight = (self.is_friend.sum(1) + 2) ** -0.3 * (0.01 + has_checkins)
        return keep_top_k(self.is_friend * weight, 48)

    @cached_property
    def top_pois(self):
        interests = self.scenario.interests
        return keep_top_k(interests * ((interests > 0).sum(1, keepdims=True) + 5) ** -0.3, 96)

    @cached_property
    def recent_pois(self):
        recency = 0.001 + 0.5 ** (self.scenario.last_visit_ages / 0.03)
        return keep_top_k(self.scenario.is_visited * recency, 16)

    def compute_evidence(self, query):
        """The second hop excludes direct friends, and ignores which of them have check-ins."""
        one_hop, is_friend = self.friend_weights[query.user], self.is_friend[query.user]
        first_hop = keep_top_k(is_friend * (self.is_friend.sum(1) + 2) ** -0.3, 48)
        two_hop = first_hop @ self.friend_weights * ~is_friend
        two_hop[query.user] = 0
        evidence = {
            "one_hop": (0.5, score_shared_pois(one_hop, self.top_pois)),
            "two_hop": (0.1, score_shared_pois(keep_top_k(two_hop, 16), self.top_pois)),
        }
        if self.scenario.is_ordered:
            evidence["recent_visits"] = (0.1, score_shared_pois(one_hop, self.recent_pois))
        return evidence

    def compute_query_features(self, query):
        return {"friend_count": np.log1p(self.is_friend[query.user].sum())}


def test_features_match_reference(scenario):
    assert FriendsReference.get_instance(scenario).find_mismatches(scenario.features) == {}
