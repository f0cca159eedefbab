from functools import cached_property

import numpy as np

from .reference import GroupReference, Reference
from .scenario import NUM_POIS, sum_into_matrix


class CategoriesReference(Reference):
    """Arrays over categories end with an entry for the POIs that have none."""

    name = "categories"

    @cached_property
    def groups(self):
        return GroupReference(self.scenario, self.scenario.categories[:NUM_POIS])

    def average_by_category(self, pair_values):
        """Average a value of each visited (user, POI) pair, with a prior of 1 in 4."""
        membership = self.groups.membership
        pair_count = self.scenario.is_visited.sum(0) @ membership
        return (pair_values.sum(0) @ membership + 1) / (pair_count + 4)

    @cached_property
    def return_rate(self):
        return self.average_by_category(self.scenario.visit_counts > 1)

    @cached_property
    def mean_log_visits(self):
        return self.average_by_category(np.log(self.scenario.visit_counts.clip(1, 100)))

    @cached_property
    def transition_statistics(self):
        """The log lift between categories, and the log rate of staying at the same POI."""
        rows, membership = self.scenario.rows, self.groups.membership
        end = rows.groupby("user")[["poi", "damped_count"]].shift(-1).dropna()
        start = rows.loc[end.index]
        weight = np.minimum(start["damped_count"], end["damped_count"]).clip(upper=1)
        poi_weights = sum_into_matrix(start["poi"], end["poi"], weight, (NUM_POIS, NUM_POIS))
        weights = membership.T @ poi_weights @ membership
        departures, arrivals = weights.sum(1) + 20, weights.sum(0) + 1
        lift = (weights / (arrivals / arrivals.sum()) + 20) / departures[:, None]
        return np.log(lift), np.log((np.diag(poi_weights) @ membership + 1) / departures)

    def compute_evidence(self, query):
        return {"top_pois": (0.1, self.groups.compute_scores(query))}

    def compute_pair_features(self, query):
        category, current = self.groups.group, self.scenario.categories[query.current_poi]
        features = self.groups.compute_features(query, "category") | {
            "return_rate": self.return_rate[category],
            "mean_log_visits": self.mean_log_visits[category],
        }
        if self.scenario.is_ordered:
            log_lift, _ = self.transition_statistics
            features["transition_lift"] = current >= 0 and log_lift[current, category]
            features["is_current_category"] = current >= 0 and category == current
        return features

    def compute_query_features(self, query):
        if not self.scenario.is_ordered:
            return {}
        current = self.scenario.categories[query.current_poi]
        _, log_repeat_rate = self.transition_statistics
        return {
            "current_mean_log_visits": current >= 0 and self.mean_log_visits[current],
            "current_repeat_rate": current >= 0 and log_repeat_rate[current],
        }

    def compute_checkin_features(self, query):
        categories = self.scenario.categories
        current, previous = categories[query.current_poi], categories[query.window["previous_poi"]]
        return {"follows_current_category": current >= 0 and previous == current}


def test_features_match_reference(scenario):
    assert CategoriesReference.get_instance(scenario).find_mismatches(scenario.features) == {}
