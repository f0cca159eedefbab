from functools import cached_property

import numpy as np

from .reference import Reference
from .scenario import NUM_POIS


class PopularityReference(Reference):
    """A POI without visitors is described as if it had one, of average degree, at the age 0.02."""

    name = "popularity"

    @cached_property
    def poi_features(self):
        scenario = self.scenario
        is_visited, visitor_count = scenario.is_visited, scenario.visitor_counts
        damped_count = np.sqrt(scenario.visit_counts).clip(max=4).sum(0)
        log_degree = is_visited * np.log(is_visited.sum(1, keepdims=True).clip(min=1))
        features = {
            "visit_count": np.log1p(np.where(scenario.has_visitors, damped_count, 1)),
            "visitor_count": np.log1p(visitor_count),
            "inverse_visitor_count": 1 / (1 + visitor_count),
            "return_rate": ((scenario.visit_counts > 1).sum(0) + 0.2) / (visitor_count + 1),
            "mean_visitor_degree": np.where(
                scenario.has_visitors,
                log_degree.sum(0) / visitor_count,
                log_degree[is_visited].mean(),
            ),
        }
        if scenario.is_ordered:
            trends = [self.compute_trend_features(poi) for poi in range(NUM_POIS)]
            features |= {name: [trend[name] for trend in trends] for name in trends[0]}
        return features

    @cached_property
    def first_visit_ages(self):
        return self.scenario.aggregate_by_pair(self.scenario.rows["age"], "max")

    def compute_trend_features(self, poi):
        first_age = last_age = np.array([0.02])
        if (visitors := self.scenario.is_visited[:, poi]).any():
            first_age = self.first_visit_ages[visitors, poi]
            last_age = self.scenario.last_visit_ages[visitors, poi]
        features = {
            "first_visit_age": np.log(1e-3 + first_age.max()),
            "active_period_count": np.log1p(
                len({int(63 * age) for age in [*first_age, *last_age]})
            ),
        }
        for term, half_life in {"short": 0.01, "medium": 0.05, "long": 0.2}.items():
            for name, age in {"recent_visitors": last_age, "new_visitors": first_age}.items():
                features[f"{name}_{term}"] = np.log1p(20 * (0.5 ** (age / half_life)).sum())
        return features

    def compute_pair_features(self, query):
        return self.poi_features

    def compute_query_features(self, query):
        total = query.interests[:NUM_POIS] @ np.log1p(self.scenario.visitor_counts)
        return {"mean_poi_popularity": total / (query.interests.sum() or 1)}


def test_features_match_reference(scenario):
    assert PopularityReference.get_instance(scenario).find_mismatches(scenario.features) == {}
