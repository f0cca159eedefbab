"""The base class of the reference formulas, which compares them with the retriever's output."""

from collections import defaultdict
from functools import cache, cached_property

import numpy as np
import torch

from .scenario import NUM_NEW_POIS, NUM_POIS, keep_top_k, normalize_rows


def round_to_bfloat16(values):
    """Round `values` to the precision in which POI-to-POI tables are stored."""
    return torch.tensor(values).bfloat16().double().numpy()


class Reference:
    """Slow formulas for one signal. Each method takes one `Query` and returns values by name.

    Attributes:
        name: The signal's name.
        tolerance: The largest absolute difference from the retriever's float32 features.
    """

    name: str
    tolerance = 1e-3

    def __init__(self, scenario):
        self.scenario = scenario

    @classmethod
    @cache
    def get_instance(cls, scenario):
        return cls(scenario)

    def is_applicable(self):
        return True

    def compute_evidence(self, query):
        """Return `(mixture weight, scores [NUM_POIS])` for each source of candidates."""
        return {}

    def compute_pair_features(self, query):
        """Return arrays indexed by POI."""
        return {}

    def compute_query_features(self, query):
        """Return scalars."""
        return {}

    def compute_checkin_features(self, query):
        """Return arrays aligned with `query.window`."""
        return {}

    def compute_all_features(self, query):
        """Return all features of `query` by `(kind, name)`, with those derived from evidence."""
        features = {}
        is_unseen = self.find_unseen_pois(query)

        def select_candidates(values):
            padded = np.append(np.broadcast_to(values, NUM_POIS), np.zeros(NUM_NEW_POIS))
            return np.where(is_unseen, 0, padded)[query.candidates]

        for name, (_, scores) in self.compute_evidence(query).items():
            share = scores / (scores.sum() or 1)
            features["pair", f"share: {self.name} {name}"] = select_candidates(
                np.log1p(1e3 * share)
            )
            features["query", f"total: {self.name} {name}"] = [np.log(scores.sum() + 1e-3)]
        for name, values in self.compute_pair_features(query).items():
            values = np.atleast_1d(values)[:NUM_POIS]
            features["pair", f"{self.name}: {name}"] = select_candidates(values)
        for name, value in self.compute_query_features(query).items():
            features["query", f"{self.name}: {name}"] = [value]
        if self.scenario.is_ordered:
            for name, values in self.compute_checkin_features(query).items():
                values = np.broadcast_to(values, len(query.window))
                features["checkin", f"{self.name}: {name}"] = values
        return features

    def find_unseen_pois(self, query):
        """Return a mask of the POIs that only the query's recent rows visited.

        All pair features of the signals are 0 for them.
        """
        has_visitors = np.append(self.scenario.has_visitors, np.zeros(NUM_NEW_POIS, bool))
        return (query.expand_to_pois(query.visited["count"]) > 0) & ~has_visitors

    @cached_property
    def expected_features(self):
        """The reference values in the layout of `Scenario.features`."""
        parts = defaultdict(list)
        for query in self.scenario.queries if self.is_applicable() else []:
            for key, values in self.compute_all_features(query).items():
                parts[key].append(np.asarray(values, float))
        return {key: np.concatenate(values) for key, values in parts.items()}

    def measure_error(self, actual, expected):
        return np.abs(actual - expected).max()

    def find_mismatches(self, features):
        """Return the error of each of `features` that is not within `tolerance`."""
        errors = {
            key: float(self.measure_error(features[key], expected))
            for key, expected in self.expected_features.items()
        }
        return {key: error for key, error in errors.items() if not error <= self.tolerance}


class GroupReference:
    """Formulas for a partition of the POIs, by category or by grid cell.

    Args:
        group: The group of each of `NUM_POIS`, or -1. Those without one form the last group.
    """

    def __init__(self, scenario, group):
        self.group = group
        self.membership = np.eye(group.max() + 2)[group]
        self.visitor_counts = self.membership.T * scenario.visitor_counts * scenario.is_known
        self.top_pois = keep_top_k(normalize_rows(self.visitor_counts + 1e-30), 48)

    def sum_interests(self, query):
        return (query.interests[:NUM_POIS] * (self.group >= 0)) @ self.membership

    def compute_scores(self, query):
        """Score the 48 most visited POIs in each of the user's 16 strongest groups."""
        return keep_top_k(self.sum_interests(query), 16) @ self.top_pois

    def compute_features(self, query, prefix):
        global_share = (self.visitor_counts.sum(1) + 1) / (self.visitor_counts.sum() + 1)
        share = (self.sum_interests(query) + global_share) / (query.interests.sum() + 1)
        return {
            f"{prefix}_share": np.log(share[self.group]),
            f"{prefix}_global_share": np.log(global_share[self.group]),
        }
