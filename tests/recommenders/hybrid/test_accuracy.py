"""Hybrid's accuracy relative to baselines.

On simulated data, each bound applies to the mean over the cities of `SEEDS`.
"""

import pandas as pd
import pytest
import torch

import lbsn_pyg
from lbsn_pyg import LBSN
from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.recommenders import Hybrid, Recommender

SEEDS = (0, 1, 2)


class DecayedCounts(Recommender):
    """Ranks by the user's visit counts, which halve in 20% of the rows, and then by popularity."""

    def learn(self, lbsn):
        history = self.history
        age = torch.linspace(1, 0, len(history.user), device=self.device)
        counts = age.new_zeros(history.num_users, history.num_pois)
        counts.index_put_((history.user, history.poi), 0.5 ** (age / 0.2), accumulate=True)
        return {"scores": counts.add_(1e-3 * history.num_visits / history.num_visits.max())}

    def score(self, user, slot):
        return self.state["scores"][user]


def create_models(seed=0):
    return {
        "hybrid": Hybrid(seed=seed),
        "untrained": Hybrid(max_epochs=0),
        "counts": DecayedCounts(),
    }


def average_over_cities(evaluate_city):
    """Return the mean of the report tables that `evaluate_city(city, seed)` gives."""
    tables = [evaluate_city(simulate_city(150, 400, 5000, seed=seed), seed).table for seed in SEEDS]
    return pd.concat(tables).groupby(level=0).mean()


@pytest.mark.parametrize(("task", "min_mrr_ratio"), [("visit", 1.1), ("next", 1.15)])
def test_beats_baselines_and_its_untrained_network(task, min_mrr_ratio):
    table = average_over_cities(
        lambda city, seed: lbsn_pyg.evaluate(city, create_models(seed), task, test_size=0.2)
    )
    hybrid, best_other = table.loc["hybrid"], table.drop("hybrid").max()
    assert hybrid["MRR@20"] > min_mrr_ratio * best_other["MRR@20"]
    assert hybrid["Hit@10"] > 1.13 * best_other["Hit@10"]
    assert hybrid["repeat MRR@20"] > best_other["repeat MRR@20"]
    assert hybrid["first-visit Hit@10"] > 1.8 * best_other["first-visit Hit@10"]
    assert hybrid["first-visit Hit@10"] > 2.8 * table["first-visit Hit@10"]["popular"]
    assert table["MRR@20"]["untrained"] > 1.25 * table["MRR@20"]["counts"]
    if task == "next":
        assert hybrid["untimed MRR@20"] > 1.02 * best_other["untimed MRR@20"]


def test_beats_baselines_and_its_untrained_network_on_real_validation_rows(real_data):
    train, _ = lbsn_pyg.read(real_data / "lbsn2vec" / "dataset_connected_NYC.mat").split()
    earlier, later = train.split(1 / 9)
    # Users without check-ins get the same fallback from every model, so they are excluded.
    is_known = later.checkins["user"].isin(earlier.checkins["user"].unique().tolist())
    table = lbsn_pyg.evaluate(
        earlier, create_models(), test=later.select(is_known.to_numpy())
    ).table
    hit_rate, first_visit_hit_rate = table["Hit@10"], table["first-visit Hit@10"]
    assert hit_rate["hybrid"] > hit_rate["counts"] + 0.05
    assert hit_rate["hybrid"] > hit_rate["habit"] + 0.025
    assert first_visit_hit_rate["hybrid"] > 1.4 * first_visit_hit_rate["popular"]
    assert first_visit_hit_rate["hybrid"] > 1.1 * first_visit_hit_rate["untrained"]


@pytest.mark.parametrize(
    ("columns", "has_poi_table"),
    [([], False), (["count"], True), (["slot"], False), (["time"], True), (["rating"], False)],
)
def test_discovers_pois_with_any_subset_of_the_columns(columns, has_poi_table):
    # Users have strong preferences and almost no routine, in a city of several districts.
    city = simulate_city(300, 800, 6000, habit=0.1, social=0, sequential=0, taste=0.9)
    checkins = city.checkins.assign(count=1 + city.checkins.index % 3)
    incomplete_pois = city.pois.sample(frac=0.7, random_state=0) if has_poi_table else None
    lbsn = LBSN(checkins[["user", "poi", *columns]], pois=incomplete_pois)
    recall = lbsn_pyg.evaluate(lbsn, task="discover", split="pairs").table["Recall@20"]
    assert recall["hybrid"] > 2 * recall["popular"]


@pytest.mark.parametrize("columns", [["time", "slot", "count"], ["count"], []])
def test_beats_habit_on_a_table_with_one_row_for_each_pair(columns):
    """Such a table has no repeat visit to train on, although its users do return."""

    def evaluate_city(city, seed):
        train, test = city.split(0.2)
        visits = train.checkins.groupby(["user", "poi"], observed=True)["poi"].transform("size")
        pairs = train.checkins.assign(count=visits / visits.max())
        pairs = pairs.drop_duplicates(["user", "poi"], keep="last")[["user", "poi", *columns]]
        return lbsn_pyg.evaluate(LBSN(pairs), Hybrid(seed=seed), "visit", test=test)

    table = average_over_cities(evaluate_city)
    assert table["Hit@20"]["hybrid"] > table["Hit@20"]["habit"]
    assert table["Hit@10"]["hybrid"] > 0.97 * table["Hit@10"]["habit"]
