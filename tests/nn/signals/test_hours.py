from functools import cached_property

import numpy as np

from .reference import Reference
from .scenario import (
    NUM_POIS,
    compute_hour_offset,
    is_weekend,
    keep_top_k,
    normalize_rows,
    sum_into_matrix,
)

SLOTS = np.arange(168)
DAY_DISTANCE, WEEK_DISTANCE = (
    np.abs(compute_hour_offset(SLOTS[:, None], SLOTS, period)) for period in (24, 168)
)
IS_SAME_DAY_TYPE = is_weekend(SLOTS[:, None]) == is_weekend(SLOTS)
IS_SAME_HOUR = IS_SAME_DAY_TYPE & (DAY_DISTANCE == 0)
WEEKDAY = (SLOTS - 4) % 168 // 24  # A day starts at 04:00.
IS_SAME_WEEKDAY = WEEKDAY[:, None] == WEEKDAY
DAILY_KERNEL = normalize_rows(np.exp(-1.2 * DAY_DISTANCE) * (0.15 + IS_SAME_DAY_TYPE))
WEEKLY_KERNEL = 0.6 * DAILY_KERNEL + 0.4 * normalize_rows(np.exp(-(WEEK_DISTANCE**2) / 8))


class HoursReference(Reference):
    name = "hours"

    def is_applicable(self):
        return self.scenario.is_ordered

    def sum_by_poi_and_slot(self, values):
        rows = self.scenario.rows
        return sum_into_matrix(rows["poi"], rows["slot"], values, (NUM_POIS, 168))

    @cached_property
    def counts(self):
        return self.sum_by_poi_and_slot(self.scenario.rows["damped_count"])

    @cached_property
    def slot_shares(self):
        return normalize_rows(self.counts.sum(0) @ WEEKLY_KERNEL + 1 / 168)

    @cached_property
    def lifts(self):
        """How much likelier a visit is in each slot than overall `[NUM_POIS, 168]`, smoothed."""
        counts, shares = self.counts, self.slot_shares
        categories, totals = self.scenario.categories[:NUM_POIS], counts.sum(1, keepdims=True)
        category_counts = (categories[:, None] == categories) @ counts @ WEEKLY_KERNEL
        category_lift = normalize_rows(category_counts + 10 * shares) / shares
        hour_lift = counts @ DAILY_KERNEL @ IS_SAME_HOUR / (shares @ IS_SAME_HOUR)
        weekday_lift = counts @ IS_SAME_WEEKDAY / (shares @ IS_SAME_WEEKDAY)
        return {
            "poi_hour_lift": (hour_lift + 5 * category_lift) / (totals + 5),
            "poi_weekday_lift": (weekday_lift + 15) / (totals + 15),
            "category_slot_lift": category_lift,
        }

    @cached_property
    def popular_pois(self):
        """The 96 most popular POIs at each slot's hour and day type `[168, NUM_POIS]`."""
        rows = self.scenario.rows
        decay = 0.5 ** (rows["age"] / max(0.3, 10_000 / len(rows)))
        votes = self.sum_by_poi_and_slot(rows["damped_count"] * decay * ~rows["is_disliked"])
        return keep_top_k(IS_SAME_HOUR @ votes.T, 96)

    def compute_evidence(self, query):
        slot_distance = np.abs(compute_hour_offset(SLOTS, np.floor(query.hour), 168))
        slot_weights = (slot_distance == 0) + 0.5 * (slot_distance == 1)
        return {"popular_at_hour": (0.25, slot_weights @ self.popular_pois)}

    def compute_pair_features(self, query):
        if np.isnan(query.hour):
            return dict.fromkeys(self.lifts, 0)
        return {name: np.log(lift[:, int(query.hour)]) for name, lift in self.lifts.items()}

    def compute_query_features(self, query):
        hour = np.nan_to_num(query.hour)
        features = {
            "has_slot": query.slot >= 0,
            "slot_activity": np.log(168 * self.slot_shares[int(hour)]),
            "hour_sin": np.sin(2 * np.pi * hour / 24),
            "hour_cos": np.cos(2 * np.pi * hour / 24),
            "is_weekend": is_weekend(hour),
        }
        return dict.fromkeys(features, 0) if np.isnan(query.hour) else features

    def compute_checkin_features(self, query):
        hour, previous_hour = query.window["hour"], query.window["previous_hour"]
        offset = compute_hour_offset(hour, query.hour, 24)
        departure_offset = compute_hour_offset(previous_hour, hour.get(0, 0), 24)
        features = {
            "hour_offset": offset,
            "hour_distance": np.abs(offset),
            "log_hour_distance": np.log(0.1 + np.abs(offset)),
            "is_same_weekday": np.abs(compute_hour_offset(hour, query.hour, 168)) < 8,
            "is_same_day_type": is_weekend(hour) == is_weekend(query.hour),
            "departure_hour_distance": query.is_next * np.log(0.3 + np.abs(departure_offset)),
        }
        return dict.fromkeys(features, 0) if np.isnan(query.hour) else features


def test_features_match_reference(scenario):
    assert HoursReference.get_instance(scenario).find_mismatches(scenario.features) == {}
