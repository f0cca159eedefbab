"""The retriever's own features, links, bias and candidates, and the coverage of all features."""

from functools import cached_property

import numpy as np
import pandas as pd
import pytest
import torch

from lbsn_pyg import LBSN
from lbsn_pyg.nn import History

from .reference import Reference
from .scenario import (
    HEAVY_USER,
    NUM_ALL_POIS,
    NUM_NEW_POIS,
    NUM_POIS,
    SCENARIO_COLUMNS,
    SOCIAL_USER,
    compute_hour_offset,
    convert_to_cartesian,
    get_scenario,
    is_weekend,
)
from .test_categories import CategoriesReference
from .test_distances import DistancesReference, compute_distance_km
from .test_friends import FriendsReference
from .test_habits import HabitsReference
from .test_hours import HoursReference
from .test_low_rank import LowRankReference
from .test_neighbors import SimilarPoisReference, SimilarUsersReference
from .test_popularity import PopularityReference
from .test_ratings import RatingsReference
from .test_transitions import TransitionsReference

SIGNAL_REFERENCES = [
    CategoriesReference,
    DistancesReference,
    FriendsReference,
    HabitsReference,
    HoursReference,
    LowRankReference,
    PopularityReference,
    RatingsReference,
    SimilarPoisReference,
    SimilarUsersReference,
    TransitionsReference,
]


class MixtureReference(Reference):
    name = "mixture"
    tolerance = 2**-7  # One bfloat16 rounding step.

    @cached_property
    def popularity(self):
        scenario = self.scenario
        recency = scenario.is_visited * (0.02 + 0.5 ** (scenario.last_visit_ages / 0.15))
        popularity = np.where(scenario.has_visitors, recency.sum(0), 1)
        return popularity / popularity[scenario.is_known].sum()

    def mix_evidence(self, query):
        """Return the weighted sum of the popularity and all normalized evidence, for each POI."""
        mixture = 0.5 * self.popularity
        for reference_class in SIGNAL_REFERENCES:
            reference = reference_class.get_instance(self.scenario)
            if reference.is_applicable():
                for weight, scores in reference.compute_evidence(query).values():
                    mixture = mixture + weight * scores / (scores.sum() or 1)
        return np.append(mixture, np.zeros(NUM_NEW_POIS))

    def compute_own_share(self, query):
        """Return each POI's share of the votes of the user's check-ins, by `habit`'s rule."""
        rows = query.window
        votes = rows["count"] * ~rows["is_disliked"] * (0.05 + 0.5 ** (rows["age"] / 0.05))
        if not np.isnan(query.hour):
            offset = compute_hour_offset(rows["hour"], query.hour, 24)
            closeness = np.exp(-((offset / (2 if query.slot >= 0 else 6)) ** 2))
            is_same_day_type = is_weekend(rows["hour"]) == is_weekend(query.hour)
            votes *= 0.04 + closeness * np.where(is_same_day_type, 1, 0.5)
        if query.is_next:
            votes *= np.where(rows["previous_poi"] == query.current_poi, 3, 1)
            votes *= np.where(rows["poi"] == query.current_poi, 0.3, 1)
        totals = query.expand_to_pois(votes.groupby(rows["poi"]).sum())
        totals = totals + 0.002 * query.expand_to_pois(query.visited["count"])
        return totals / (totals.sum() or 1)

    def compute_all_features(self, query):
        own_share, is_unseen = self.compute_own_share(query), self.find_unseen_pois(query)
        pair_features = {
            "log_prior": np.log(self.mix_evidence(query) * ~is_unseen + 8 * own_share + 1e-12),
            "is_visited": np.isin(np.arange(NUM_ALL_POIS), query.checkins["poi"]),
            "own_share": np.log1p(1e3 * own_share),
            "is_unseen": is_unseen,
        }
        return {("query", "mixture: has_history"): [len(query.checkins) > 0]} | {
            ("pair", f"mixture: {name}"): values[query.candidates]
            for name, values in pair_features.items()
        }


REFERENCES = [MixtureReference, *SIGNAL_REFERENCES]


def test_mixture_features_match_reference(scenario):
    assert MixtureReference.get_instance(scenario).find_mismatches(scenario.features) == {}


def test_every_feature_has_a_reference(scenario):
    references = [reference.get_instance(scenario) for reference in REFERENCES]
    covered = [key for reference in references for key in reference.expected_features]
    assert sorted(covered) == sorted(scenario.features)


@pytest.mark.parametrize("reference_class", REFERENCES)
def test_no_constant_matches_a_reference(reference_class):
    """The comparison must fail if a feature is replaced by 0, or by any other constant."""
    varying, all_keys = set(), set()
    for name in SCENARIO_COLUMNS:
        reference = reference_class.get_instance(get_scenario(name))
        for key, expected in reference.expected_features.items():
            all_keys.add(key)
            midrange = (expected.min() + expected.max()) / 2
            if reference.measure_error(midrange, expected) > 10 * reference.tolerance:
                varying.add(key)
    assert all_keys
    assert varying == all_keys


def test_first_pair_feature_is_the_log_prior(scenario):
    """`HybridRanker` adds the first feature to its output."""
    features = scenario.retriever.describe(scenario.candidates.poi, scenario.candidates)
    actual = features[:, :, 0][scenario.candidates.poi >= 0]
    np.testing.assert_array_equal(actual, scenario.features["pair", "mixture: log_prior"])


@pytest.mark.parametrize("scenario", ["times", "slots"], indirect=True)
@pytest.mark.parametrize("target", ["poi", "category"])
def test_checkins_vote_for_the_candidates_of_their_poi_and_category(scenario, target):
    inputs = scenario.retriever.ranker_input(scenario.candidates)
    row_counts = [len(query.window) for query in scenario.queries]
    assert inputs.batch.tolist() == np.arange(len(row_counts)).repeat(row_counts).tolist()

    # Each check-in sends a random value, so equal sums imply equal sets of voters.
    votes = np.random.default_rng(0).random(sum(row_counts))
    checkin, node = inputs.edge_index.numpy()
    node_sums = np.bincount(node, votes[checkin], minlength=int(inputs.nodes.max()) + 1)
    actual = node_sums[inputs.nodes[:, :, ["poi", "category"].index(target)].numpy()]
    assert actual.any()
    labels = np.arange(NUM_ALL_POIS) if target == "poi" else scenario.categories
    for index, query in enumerate(scenario.queries):
        candidate_labels = labels[query.candidates, None]
        is_voter = (candidate_labels == labels[query.window["poi"]]) & (candidate_labels >= 0)
        expected = is_voter @ votes[inputs.batch.numpy() == index]
        np.testing.assert_allclose(actual[index, : len(expected)], expected)


def test_bias_is_the_sum_of_the_rating_and_distance_terms(scenario):
    actual = scenario.retriever.bias(scenario.candidates)
    for index, query in enumerate(scenario.queries):
        rating_term = RatingsReference.get_instance(scenario).compute_bias(query)
        distance_term = DistancesReference.get_instance(scenario).compute_bias(query)
        expected = (rating_term + distance_term)[query.candidates]
        np.testing.assert_allclose(actual[index, : len(expected)], expected, atol=1e-3)


def assert_top_k(selected, scores, is_eligible, k, tolerance):
    """Assert that `selected` are the `k` eligible POIs with the highest scores, up to ties."""
    assert is_eligible[selected].all()
    expected = np.sort(scores[is_eligible])[-k:]
    np.testing.assert_allclose(np.sort(scores[selected]), expected, rtol=tolerance)


@pytest.mark.parametrize("radius_km", [np.inf, 9.0])
def test_candidates_are_the_best_pois_that_pass_the_filters(scenario, radius_km):
    reference, pois = MixtureReference.get_instance(scenario), np.arange(NUM_ALL_POIS)
    is_allowed, is_public = pois % 3 > 0, pois % 4 > 0
    radii = [np.inf if np.isnan(query.position[0]) else radius_km for query in scenario.queries]
    queries = scenario.build_queries(
        radius_km=torch.tensor(radii),
        allowed=torch.tensor(is_allowed),
        public=torch.tensor(is_public),
    )
    candidates = scenario.retriever.candidates(queries, num_new=30, num_visited=5).poi.numpy()
    is_retrievable = is_public & np.isin(pois, np.arange(NUM_POIS)[scenario.is_known])
    for query, radius, row in zip(scenario.queries, radii, candidates, strict=True):
        km = compute_distance_km(scenario.points[:-1], convert_to_cartesian(query.position))
        is_eligible = is_allowed & (np.isinf(radius) | (km <= radius))
        is_visited, selected = np.isin(pois, query.checkins["poi"]), row[row >= 0]
        assert len(set(selected)) == len(selected)
        visited, new = selected[is_visited[selected]], selected[~is_visited[selected]]
        own_share, mixture = reference.compute_own_share(query), reference.mix_evidence(query)
        assert_top_k(visited, own_share, is_eligible & is_visited, 5, reference.tolerance)
        is_new = is_eligible & is_retrievable & ~is_visited
        assert_top_k(new, mixture, is_new, 30, reference.tolerance)


def test_default_candidate_counts(scenario):
    candidates = scenario.retriever.candidates(torch.tensor([SOCIAL_USER, HEAVY_USER])).poi.numpy()
    social_pois, heavy_pois = (row[row >= 0] for row in candidates)
    assert (~scenario.is_visited[SOCIAL_USER, social_pois]).sum() == (
        128 if scenario.is_ordered else 288
    )
    assert scenario.is_visited[HEAVY_USER, heavy_pois].sum() == 64


def test_per_user_weight_is_capped(city):
    row_count = len(city.checkins)
    bot_rows = pd.DataFrame({"user": -1, "poi": np.arange(50_000) % 2, "slot": 5})
    rows = city.checkins[["user", "poi", "slot"]].astype(int)
    history = History(LBSN(pd.concat([rows, bot_rows])).to_hetero_data())
    assert history.popularity_weight[row_count:].sum() <= 2 * 4  # At most 4 for each POI.
    expected_age = 1000 / (1000 + row_count)
    assert history.age[row_count - 1].item() == pytest.approx(expected_age, rel=1e-2)
