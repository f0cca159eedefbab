from dataclasses import dataclass
from math import log2

import pandas as pd
import pytest
import torch

import lbsn_pyg
from lbsn_pyg import InputError, evaluate
from lbsn_pyg.evaluation import ranking
from lbsn_pyg.recommenders import Habit, Popular, Recommender


def make_checkins(visits, day):
    """Return hourly check-ins from tokens such as `aX`, which means user a at POI X."""
    user, poi = zip(*visits.split(), strict=True)
    time = pd.date_range(f"2024-01-{day:02}", periods=len(user), freq="h")
    return pd.DataFrame({"user": user, "poi": poi, "time": time})


TRAIN = lbsn_pyg.read(
    make_checkins("aX aX aX bX bY bY bY cZ cZ cW", 1)
)  # By popularity: X, Y, Z, W.
TEST = lbsn_pyg.read(make_checkins("aX aZ aZ bY bN cX", 2))  # N is unknown.


def compute_metrics(task, test=TEST, model="popular", k=(1, 2, 9), train=TRAIN, **options):
    report = evaluate(train, model, task, test=test, k=k, baselines=(), **options)
    assert not report.errors
    return report.table.iloc[0]


@dataclass(kw_only=True, eq=False)
class RandomModel(Recommender):
    scale: float = 1.0

    def learn(self, lbsn):
        return {"scores": self.scale * torch.rand(lbsn.num_pois)}

    def score(self, user, slot):
        return self.state["scores"].expand(len(user), -1)


class ConstantModel:
    """A custom model that does not subclass `Recommender` and returns a constant list."""

    def __init__(self, pois, ranks=(1, 2)):
        self.pois, self.ranks = list(pois), ranks

    def fit(self, lbsn):
        pass

    def recommend(self, users, at, k, new_only):
        ranked = pd.DataFrame({"rank": self.ranks, "poi": self.pois})
        return pd.DataFrame({"query": range(len(users))}).merge(ranked, how="cross")


def test_visit_metrics_match_explicit_ranks():
    # Ranks: 1, 3, 3, 2, none, 1. With visited POIs excluded: aZ 2, aZ 2, bN none, cX 1.
    expected = {
        "Hit@1": 2 / 6,
        "Hit@2": 3 / 6,
        "Hit@9": 5 / 6,
        "MRR@9": (1 + 1 / 3 + 1 / 3 + 1 / 2 + 1) / 6,
        "repeat Hit@1": 1 / 2,
        "repeat Hit@2": 1,
        "first-visit Hit@1": 1 / 4,
        "first-visit MRR@9": (1 / 2 + 1 / 2 + 1) / 4,
        "Coverage@2": 2 / 4,
        "Popularity@2": (4 + 3) / 2,
    }
    assert compute_metrics("visit")[list(expected)].to_dict() == pytest.approx(expected)


def test_discover_metrics_match_explicit_ranks():
    # a has the labels Z and W and the list Y, Z, W. b has the label N. c has no new POI.
    # d is an unknown user with the label X, which the fallback ranks first.
    actual = compute_metrics("discover", lbsn_pyg.read(make_checkins("aZ aZ aW aX bN cZ dX", 2)))
    assert actual["Recall@2"] == pytest.approx((1 / 2 + 0 + 1) / 3)
    assert actual["Precision@2"] == pytest.approx((1 / 2 + 0 + 1 / 2) / 3)
    assert actual["NDCG@2"] == pytest.approx((1 / log2(3) / (1 + 1 / log2(3)) + 0 + 1) / 3)


def test_per_query_rows_identify_queries_and_average_to_the_table():
    report = evaluate(TRAIN, "popular", test=TEST, k=(2, 9), seeds=[4, 7], baselines=())
    rows = report.per_query.query("queries == 'all' and seed == 7")
    assert list(rows["user"] + rows["poi"]) == ["aX", "aZ", "aZ", "bY", "bN", "cX"]
    assert list(rows["rank"].fillna(0)) == [1, 3, 3, 2, 0, 1]
    means = report.per_query.groupby("queries")["MRR@2"].mean()
    assert means["first-visit"] == pytest.approx(report.table["first-visit MRR@2"].item())
    users = evaluate(TRAIN, "popular", "discover", test=TEST, baselines=()).per_query
    assert users.set_index("user")["Recall@5"].to_dict() == {"a": 1, "b": 0, "c": 1}


def test_disliked_checkins_are_not_scored():
    test = make_checkins("aX aX aY", 2).assign(rating=[1, 2, 5])
    report = evaluate(make_checkins("aX aX aY", 1).assign(rating=4), "popular", test=test, k=[1, 2])
    assert list(report.table.loc["popular", ["Hit@1", "Hit@2"]]) == [0, 1]
    assert "2 are disliked" in " ".join(str(report).split())


def test_as_served_applies_min_visitors():
    # No POI has three visitors, so each list has only its user's visited POIs: a X, b X Y, c Z W.
    assert compute_metrics("visit", as_served=True)["Hit@9"] == pytest.approx(2 / 6)


def test_filters_change_accuracy_and_diversity():
    pois = pd.DataFrame({"poi": list("XYZW"), "category": ["Bar", "Bar", "Park", "Gym"]})
    train = lbsn_pyg.read(TRAIN.checkins, pois=pois)

    def compute_hit_and_categories(**filters):
        row = compute_metrics("visit", train=train, k=2, **filters)
        return list(row[["Hit@2", "Categories@2"]])

    assert compute_hit_and_categories() == pytest.approx([3 / 6, 1])  # X, Y
    assert compute_hit_and_categories(max_per_category=1) == pytest.approx([4 / 6, 2])  # X, Z
    assert compute_hit_and_categories(exclude_category="Bar") == pytest.approx([2 / 6, 2])  # Z, W
    assert compute_hit_and_categories(category="Bar", deny=iter("X")) == pytest.approx(
        [1 / 6, 1]
    )  # Y
    assert "passes deny=['X']" in str(evaluate(train, "popular", test=TEST, deny=["X"]))


def test_overridden_recommend_is_used():
    class CustomPopular(Popular):
        def recommend(self, *arguments, **options):
            return ConstantModel("ZY").recommend(*arguments, **options)

    assert compute_metrics("visit", model=CustomPopular(), k=2)["MRR@2"] == pytest.approx(
        (1 + 1 + 1 / 2) / 6
    )


def test_ties_are_not_broken_in_favor_of_the_label():
    test = lbsn_pyg.read(make_checkins("aW aX aY aZ", 2))
    assert compute_metrics("visit", test, RandomModel(scale=0))["Hit@1"] == 1 / 4


def test_results_do_not_depend_on_the_call_size(monkeypatch):
    class CustomHabit(Habit):
        def recommend(self, *arguments, **options):
            return super().recommend(*arguments, **options)

    expected = compute_metrics("visit", model=CustomHabit(min_visitors=1)).filter(like="@")
    monkeypatch.setattr(ranking, "_MAX_ROWS_PER_CALL", 9)
    pd.testing.assert_series_equal(
        compute_metrics("visit", model=CustomHabit(min_visitors=1)).filter(like="@"), expected
    )


def test_duck_typed_model_is_accepted():
    assert compute_metrics("visit", model=ConstantModel("ZY"), k=2)["MRR@2"] == pytest.approx(
        (1 + 1 + 1 / 2) / 6
    )


def test_fitted_model_is_refitted_as_a_copy():
    fitted = Habit().fit(TEST)
    assert (
        compute_metrics("visit", model=fitted)["Hit@1"]
        == compute_metrics("visit", model="habit")["Hit@1"]
    )
    assert fitted.lbsn is TEST


def test_failing_models_do_not_discard_other_results():
    class RequiresCoordinates(Popular):
        needs = ("lat",)

    class CrashingModel(Popular):
        def learn(self, lbsn):
            raise MemoryError("too large")

    models = {
        "a": RequiresCoordinates(),
        "b": CrashingModel(),
        "c": ConstantModel("XX"),
        "d": ConstantModel("XN"),
    }
    models |= {
        "e": ConstantModel("XY", (0, 1)),
        "f": ConstantModel("XY", (1, 1)),
        "valid": RandomModel(),
    }
    report = evaluate(TRAIN, models, test=TEST)
    assert list(report.table.index) == ["popular", "habit", "valid"]
    causes = [
        "'lat'",
        "MemoryError: too large",
        "twice",
        "not in the",
        "from 1",
        "same rank",
    ]
    for cause, error in zip(causes, report.errors.values(), strict=True):
        assert cause in error
    assert list(report.tracebacks) == ["b"]
    assert 'raise MemoryError("too large")' in report.tracebacks["b"]


def test_seeds_are_aggregated_and_compared_with_the_best_baseline(city):
    report = evaluate(city, RandomModel(), k=10, seeds=3)
    rows = report.results.query("queries == 'all' and metric == 'Hit'").set_index("model")
    single_seed_values = [
        evaluate(city, RandomModel(), k=10, seeds=[n], baselines=()).table["Hit@10"]
        for n in range(3)
    ]
    row = rows.loc["RandomModel"]
    assert row["value"] == pytest.approx(pd.concat(single_seed_values).mean())
    assert row["seed_std"] == pytest.approx(pd.concat(single_seed_values).std())
    assert 0 <= row["low"] < row["value"] < row["high"]
    assert row["baseline"] == "habit"
    assert row["difference"] == pytest.approx(row["value"] - rows.loc["habit", "value"])
    assert row["p_value"] < 1e-4
    assert rows.loc[["popular", "habit"], "baseline"].isna().all()


def test_labels_include_non_default_options():
    report = evaluate(TRAIN, ["habit", Habit(half_life=0.5)], test=TEST)
    assert list(report.table.index) == ["popular", "habit", "habit(half_life=0.5)"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": "habbit"}, "'habbit'"),
        ({"models": 3}, "must be a name or have"),
        ({"models": [ConstantModel("XY"), ConstantModel("YX")]}, "Two models have the label"),
        ({"models": [], "baselines": ()}, "are both empty"),
        ({"task": "last"}, "`task` must be"),
        ({"k": [5, 0]}, "`k` must be"),
        ({"seeds": 0}, "`seeds` must be"),
        ({"split": "user"}, "'user'"),
        ({"test": TEST, "split": "time"}, "cannot be combined"),
        ({"split": "last", "test_size": 0.5}, "Remove `test_size`"),
        ({"max_per_category": 2}, "categories"),
        ({"new_only": True}, "`new_only` is set by the task"),
        ({"test": TRAIN}, "also a training check-in"),
        (
            {"test": make_checkins("aX", 3), "task": "discover"},
            "1 is at a POI that the user had visited",
        ),
        ({"seed": 1}, "Unknown option 'seed'"),
    ],
)
def test_invalid_arguments_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(TRAIN, **{"models": "habit", **options})
