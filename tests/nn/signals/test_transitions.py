from functools import cached_property

import numpy as np

from .reference import Reference, round_to_bfloat16
from .scenario import NUM_POIS, compute_gap_hours, compute_hour_of_week, keep_top_k, sum_into_matrix

POIS = np.arange(NUM_POIS)
IS_OTHER_POI = POIS[:, None] != POIS


def compute_log_gap(hours):
    return np.log(0.05 + np.minimum(hours, 24 * 60))


class TransitionsReference(Reference):
    name = "transitions"
    tolerance = 2**-7  # One bfloat16 rounding step.

    def is_applicable(self):
        return self.scenario.is_ordered

    def sum_transitions(self, step_count):
        """Return the weights and the user counts of transitions over `step_count` check-ins.

        A user who repeats a transition counts once, with the largest of their weights.
        """
        rows = self.scenario.rows
        start = rows.assign(hour=compute_hour_of_week(rows["slot"], rows["time"]))
        end = start.groupby("user")[["poi", "time", "hour", "age"]].shift(-step_count)
        gap = compute_gap_hours(start["time"], start["hour"], end["time"], end["hour"])
        if not self.scenario.has_time:  # Slots cannot tell weeks apart, but ages can.
            gap = np.where(start["age"] - end["age"] >= 0.01, np.inf, gap)
        weight = (0.05 + 0.5 ** (gap / 4)) * (0.3 + 0.5 ** (end["age"] / 0.3))
        largest = weight.groupby([start["user"], start["poi"], end["poi"]]).max()
        source, target = map(largest.index.get_level_values, (1, 2))
        shape = NUM_POIS, NUM_POIS
        return [sum_into_matrix(source, target, values, shape) for values in (largest, 1)]

    @cached_property
    def graphs(self):
        weights, user_counts = self.sum_transitions(1)
        forward = IS_OTHER_POI * sum(self.sum_transitions(n)[0] / n for n in (1, 2, 3, 4))
        graphs = {
            "next": weights,
            "frequent": IS_OTHER_POI * user_counts * (user_counts >= 3),
            "cooccurrence": forward + forward.T / 2,
        }
        return {
            name: round_to_bfloat16(keep_top_k(graph / (graph.sum(1, keepdims=True) + 1), 48))
            for name, graph in graphs.items()
        }

    def compute_evidence(self, query):
        graphs, cooccurrence = self.graphs, self.graphs["cooccurrence"]
        current, previous = query.current_poi == POIS, query.previous_poi == POIS
        return {
            "cooccurrence": (0.5, keep_top_k(query.interests, 32)[:NUM_POIS] @ cooccurrence),
            "latest_cooccurrence": (0.25, query.latest[:NUM_POIS] @ cooccurrence),
            "current_cooccurrence": (0.75, current @ cooccurrence),
            "next_poi": (0.75, current @ graphs["next"]),
            "next_from_previous_poi": (0.1, previous @ graphs["next"]),
            "frequent_next_poi": (0.5, current @ graphs["frequent"]),
        }

    def compute_pair_features(self, query):
        return {"is_current_poi": query.current_poi == POIS}

    def compute_query_features(self, query):
        has_gap = not np.isnan(query.gap_hours)
        return {
            "is_next": query.is_next,
            "has_gap": has_gap,
            "gap_hours": has_gap and compute_log_gap(query.gap_hours),
            "gap_decay": has_gap and 0.5**query.gap_hours,
            "last_gap_hours": query.is_next and compute_log_gap(query.window["gap_hours"][0]),
        }

    def compute_checkin_features(self, query):
        rows, is_next = query.window, query.is_next
        log_gap, two_before = compute_log_gap(rows["gap_hours"]), rows["second_previous_poi"]
        return {
            "follows_current_poi": is_next and rows["previous_poi"] == query.current_poi,
            "is_two_after_previous_poi": is_next and two_before == query.previous_poi,
            "is_two_after_current_poi": is_next and two_before == query.current_poi,
            "is_current_poi": rows["poi"] == query.current_poi,
            "is_repeat": rows["poi"] == rows["previous_poi"],
            "gap_hours": log_gap,
            "gap_difference": np.abs(log_gap - compute_log_gap(query.gap_hours)).fillna(0),
        }


def test_features_match_reference(scenario):
    assert TransitionsReference.get_instance(scenario).find_mismatches(scenario.features) == {}
