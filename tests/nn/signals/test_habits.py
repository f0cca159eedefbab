import numpy as np

from .reference import Reference


class HabitsReference(Reference):
    name = "habits"

    def compute_pair_features(self, query):
        visited, is_ordered = query.visited, self.scenario.is_ordered
        features = {
            "visit_count": np.log1p(20 * visited["count"]),
            "visit_share": np.sqrt(visited["count"] / visited["count"].sum()),
            "first_visit_age": is_ordered * np.log(1e-3 + visited["first_age"]),
            "last_visit_age": is_ordered * np.log(1e-3 + visited["last_age"]),
            "recency_rank": is_ordered * np.log1p(visited["recency_rank"]),
        }
        return {name: query.expand_to_pois(values) for name, values in features.items()}

    def compute_query_features(self, query):
        visited, window = query.visited, query.window
        visit_count = visited["count"].sum()
        has_last_checkin = self.scenario.is_ordered and len(window) > 0
        weight = 0.5 ** (np.arange(len(window)) / 15)
        is_only_visit = window["poi"].map(visited["count"]) <= 1
        recent_rate = (weight[is_only_visit].sum() + 0.5) / (weight.sum() + 1)
        return {
            "visit_count": np.log1p(visit_count),
            "poi_count": np.log1p(len(visited)),
            "exploration_rate": (len(visited) + 1) / (visit_count + 2),
            "recent_exploration_rate": has_last_checkin and recent_rate,
            "first_checkin_age": max(visited["first_age"], default=0),
            "last_checkin_age": has_last_checkin and np.log(1e-3 + window["age"][0]),
            "elapsed_hours": has_last_checkin and self.compute_log_elapsed_hours(query)[0],
            "current_poi_visit_count": np.log1p(visited["count"].get(query.current_poi, 0)),
        }

    def compute_checkin_features(self, query):
        rank = np.arange(len(query.window))
        return {
            "recency_rank": np.log1p(rank),
            "is_last": rank == 0,
            "is_second_last": rank == 1,
            "age": np.log(1e-3 + query.window["age"]),
            "elapsed_hours": self.compute_log_elapsed_hours(query),
        }

    def compute_log_elapsed_hours(self, query):
        """Measure to the time of a next-POI query, or else to the end of the stored data."""
        stored_times, times = self.scenario.rows["time"], query.window["time"]
        end_time = stored_times.iloc[-1 - len(stored_times) // 1000]  # Outliers are skipped.
        now = np.fmax(query.time if query.is_next else end_time, times.max())
        return np.log1p(((now - times) / 3600).clip(upper=24 * 730)).fillna(0)


def test_features_match_reference(scenario):
    assert HabitsReference.get_instance(scenario).find_mismatches(scenario.features) == {}
