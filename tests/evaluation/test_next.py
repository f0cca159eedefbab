import numpy as np
import pandas as pd
import pytest
import torch

import lbsn_pyg
from lbsn_pyg import InputError, evaluate
from lbsn_pyg.evaluation import hold_out
from lbsn_pyg.evaluation.models import resolve_model
from lbsn_pyg.evaluation.protocol import Protocol
from lbsn_pyg.evaluation.ranking import rank_queries
from lbsn_pyg.recommenders import Recommender
from lbsn_pyg.tasks import next_task


class LastPOIModel:
    """A custom model that returns the POI of the user's latest check-in."""

    def fit(self, lbsn):
        self.stored = lbsn.checkins[["user", "poi"]].astype(object)

    def recommend(self, users, at, k, new_only, recent):
        last = pd.concat([self.stored, recent]).groupby("user")["poi"].last()
        return pd.DataFrame({"query": range(len(users)), "rank": 1, "poi": last[users].to_numpy()})


class PooledRecentModel:
    """A custom model that returns the training POIs in all users' `recent` rows, latest first."""

    def fit(self, lbsn):
        self.train_pois, self.calls = lbsn.poi_ids.values, []

    def recommend(self, users, at, k, new_only, recent):
        self.calls.append((list(users), at, recent))
        pois = recent.sort_values("time")["poi"][::-1]
        pois = pois[pois.isin(self.train_pois)].unique()[:k]
        ranked = pd.DataFrame({"rank": range(1, len(pois) + 1), "poi": pois})
        return pd.DataFrame({"query": range(len(users))}).merge(ranked, how="cross")


class RecentFirstModel(Recommender):
    """Ranks the POIs of a query's recent check-ins, the latest first."""

    uses_recent = True

    def shortlist(self, queries):
        recent = queries.recent
        scores = torch.zeros(
            len(queries), self.lbsn.num_pois + len(recent.new_pos if recent else ())
        )
        for query, (start, end) in enumerate(queries.recent_range.tolist()):
            for row in range(start, end):
                scores[query, recent.poi[row]] = 1 + row - start
        return scores, None


class RecommendOnlyWrapper:
    """Exposes only the public `recommend` method of a `Recommender`."""

    def __init__(self, model):
        self.recommend = model.recommend


def make_checkins(visits, start="2024-01-01 08:00"):
    """Return hourly check-ins from tokens such as `aX`, which means user a at POI X."""
    user, poi = zip(*visits.split(), strict=True)
    time = pd.date_range(start, periods=len(user), freq="h")
    return pd.DataFrame({"user": user, "poi": poi, "time": time})


@pytest.fixture(scope="module")
def holdout(city):
    return hold_out(city, "next", test_size=0.04)


@pytest.fixture(scope="module", params=["popular", "habit", "hybrid", RecentFirstModel])
def model(request, holdout):
    return resolve_model(request.param).fit(holdout.train)


def test_next_metrics_match_explicit_ranks():
    # c's first check-in is not a query. N is unknown until a has visited it.
    train, test = (
        make_checkins("aX aY bX bZ"),
        make_checkins("aY cX aN bY aN cX", "2024-01-02 08:00"),
    )
    report = evaluate(train, LastPOIModel(), "next", test=test, baselines=())
    assert report.about["protocol"]["queries"] == {
        "all": 5,
        "repeat": 3,
        "first-visit": 2,
        "untimed": 5,
    }
    columns = ["Hit@1", "repeat Hit@1", "first-visit Hit@1", "untimed Hit@1"]
    assert list(report.table.loc["LastPOIModel", columns]) == pytest.approx([3 / 5, 1, 0, 3 / 5])


def test_recommender_receives_the_recent_range_of_each_query():
    train, test = (
        make_checkins("aX aY bX bZ"),
        make_checkins("aN bN aN aZ bN aN", "2024-01-02 08:00"),
    )
    report = evaluate(train, RecentFirstModel(), "next", test=test, baselines=())
    assert list(report.per_query.query("queries == 'all'")["rank"].fillna(0)) == [0, 0, 1, 4, 1, 2]


@pytest.mark.parametrize("with_time", [True, False])
def test_custom_model_receives_only_earlier_checkins(holdout, with_time):
    task, model, test = (
        next_task(holdout.train, holdout.test),
        PooledRecentModel(),
        holdout.test.checkins,
    )
    model.fit(holdout.train)
    rank_queries(model, holdout.train, task if with_time else task.drop_time(), 5)
    assert sum(len(users) for users, _, _ in model.calls) == len(task) > 2 * len(model.calls)
    for users, at, recent in model.calls:
        assert (at is not None) == with_time
        for user, time in zip(users, at, strict=True) if with_time else ():
            earlier = test[(test["user"] == user) & (test["time"] < time)]
            assert list(recent["poi"][recent["user"] == user]) == list(earlier["poi"])
            assert (recent["time"] < time).all()


@pytest.mark.parametrize("with_time", [True, False])
def test_checkins_at_or_after_the_query_time_do_not_affect_its_list(
    city, holdout, model, with_time
):
    def compute_lists(checkins):
        test = lbsn_pyg.LBSN(checkins, pois=city.pois)
        task = next_task(holdout.train, test)
        lists = rank_queries(model, holdout.train, task if with_time else task.drop_time(), 500)
        pois = np.append(task.poi_ids.values.astype(str), "")[lists.numpy()]
        times = test.checkins["time"].to_numpy()[task.test_rows]
        # Low-ranked scores differ by less than rounding error, so only the top 10 are ordered.
        listed = ((list(row[:10]), set(row) - {""}) for row in pois)
        return dict(zip(zip(task.users, times, strict=True), listed, strict=True))

    checkins = holdout.test.checkins.astype({"user": int, "poi": int})
    before = compute_lists(checkins)
    for cutoff in checkins["time"].iloc[[60, 140]]:
        future = checkins[checkins["time"] >= cutoff]
        moved = future.assign(poi=future["poi"].to_numpy()[::-1], rating=5)
        # Each of these users also gets a check-in at a new POI exactly at the cutoff.
        tied = future.assign(poi=-1 - future["user"], time=cutoff, slot=future["slot"].iloc[0])
        after = compute_lists(
            pd.concat([checkins.drop(future.index), moved, tied.drop_duplicates("user")])
        )
        earlier_keys = [key for key in before if key[1] <= cutoff]
        assert len(earlier_keys) > 30
        assert [after[key] for key in earlier_keys] == [before[key] for key in earlier_keys]


@pytest.mark.parametrize("new_only", [False, True])
def test_as_served_lists_match_recommend(holdout, model, new_only):
    task = Protocol("next", holdout).query_sets["first-visit" if new_only else "all"].task
    for variant in (task, task.drop_time()):
        served = rank_queries(RecommendOnlyWrapper(model), holdout.train, variant, 5)
        is_equal = rank_queries(model, holdout.train, variant, 5, as_served=True) == served
        # `recommend` treats a query as a next-POI query only if it has a time or a recent row.
        start, end = task.recent_range.T
        assert is_equal[(end > start) | variant.with_time].all()


def test_as_served_private_poi_is_a_hit_only_after_the_users_own_visit():
    pois = pd.DataFrame({"poi": ["H", "X"], "private": [True, False]})
    train = lbsn_pyg.read(make_checkins("aH aH aX bX cX"), pois=pois)
    test = make_checkins("bH bH cH aH", "2024-01-02 08:00")
    report = evaluate(train, "habit", "next", test=test, as_served=True, baselines=())
    ranks = report.per_query.query("queries == 'all'")["rank"]
    assert ranks.notna().tolist() == [False, True, False, True]


def test_rows_tied_with_the_cutoff_are_held_out():
    rows = make_checkins("aX aY bX bY aZ bZ").assign(
        time=pd.to_datetime([1, 2, 3, 4, 4, 4], unit="h")
    )
    assert len(hold_out(rows, "visit", test_size=0.2).train.checkins) == 4
    assert len(hold_out(rows, "next", test_size=0.2).train.checkins) == 3


def test_last_split_reports_later_training_checkins():
    report = evaluate(
        make_checkins("aX aY bX bY bZ cX"), "popular", "next", split="last", baselines=()
    )
    assert list(report.per_query.query("queries == 'all'")["poi"]) == ["Y", "Z"]
    assert "3 training check-ins are no earlier" in str(report)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "random"}, "from after a query"),
        ({"published": True}, "needs a 'trajectory' column"),
        ({"published": True, "task": "visit"}, "requires the task 'next'"),
        ({"test": make_checkins("zX", "2025-01-01 08:00")}, "1 is not preceded by a check-in"),
        ({"data": make_checkins("aX aY").drop(columns="time")}, "needs a 'time' or 'slot'"),
    ],
)
def test_invalid_arguments_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(
            **{"data": make_checkins("aX aY bX bY"), "models": "habit", "task": "next", **options}
        )


@pytest.fixture
def getnext_directory(tmp_path):
    """A directory in GETNext's layout. Each token is a user, a POI and a trajectory."""
    parts = {
        "train": "aW1 aX1 aY1 bW1 bX1 cX1",
        "val": "aY2 aX2 bZ2",
        "test": "bX2 aX3 aY3 aX3 aX3 cX2 cX2 bY3 bX3 bW3",
    }
    for day, (name, tokens) in enumerate(parts.items(), 1):
        rows = make_checkins(
            " ".join(token[:2] for token in tokens.split()), f"2024-01-0{day} 08:00Z"
        )
        rows = rows.set_axis(["user_id", "POI_id", "UTC_time"], axis=1).assign(
            POI_catname="Bar",
            latitude=40.7,
            longitude=-74.0,
            timezone=-300,
            trajectory_id=[f"{token[0]}_{token[2]}" for token in tokens.split()],
        )
        rows.to_csv(tmp_path / f"NYC_{name}.csv", index=False)
    return tmp_path


def test_published_protocol_selects_steps_of_known_users_and_pois(getnext_directory):
    # User c and POI W have no training step. Trajectory 2 of b starts in the validation rows.
    report = evaluate(getnext_directory, LastPOIModel(), published=True, baselines=())
    steps = report.per_query.assign(step=lambda df: df["user"] + df["poi"]).groupby("queries")[
        "step"
    ]
    assert steps.agg(" ".join).to_dict() == {
        **dict.fromkeys(["all", "untimed"], "bX aX"),
        **dict.fromkeys(["every-step", "untimed every-step"], "bX aY aX aX bX"),
    }
    assert report.about["data"]["train_checkins"] == 6
    assert report.about["protocol"]["skipped"] == {
        "first in a trajectory or outside any": 3,
        "by a user without a training step": 1,
        "at a POI without a training step": 1,
    }
    assert "next, as published" in str(report)


def test_validation_rows_are_history_in_the_published_protocol(getnext_directory):
    task = Protocol.from_data(getnext_directory, published=True).query_sets["all"].task
    assert list(task.recent["poi"].iloc[slice(*task.recent_range[0])]) == ["Z"]


@pytest.mark.parametrize("task", ["visit", "next"])
def test_other_protocols_warn_that_they_differ_from_the_papers(getnext_directory, task):
    report = evaluate(getnext_directory, "popular", task, baselines=())
    assert report.about["data"]["train_checkins"] == 9
    for text in (str(report), report.to_csv(), report.to_latex(), report.to_markdown()):
        assert "cannot be compared with those of next-POI papers" in " ".join(text.split())


def test_published_query_counts_on_getnext_nyc(real_data):
    sets = Protocol.from_data(real_data / "getnext-nyc", published=True).query_sets
    assert (len(sets["all"].rows), len(sets["every-step"].rows)) == (1348, 7670)
