from dataclasses import dataclass

import pandas as pd
import pytest
from optuna.distributions import FloatDistribution

import lbsn_pyg
from lbsn_pyg import InputError, evaluate, tune
from lbsn_pyg.recommenders import Recommender
from lbsn_pyg.recommenders.options import Count


@dataclass(kw_only=True, eq=False)
class NearestIndexModel(Recommender):
    """Ranks POIs by the distance of their index from `center`."""

    center: float = 0.0
    repeats: Count = 1
    parts: tuple[str, ...] = ()

    def learn(self, lbsn):
        if self.center < 0:
            raise FloatingPointError("diverged")
        return {}

    def score(self, user, slot):
        return (
            -(user.new_tensor(range(self.lbsn.num_pois)) - self.center).abs().repeat(len(user), 1)
        )


def make_checkins(test_poi):
    """Return 80 training rows, 10 validation rows at POI 60 and 10 test rows at `test_poi`."""
    return pd.DataFrame({"user": 1, "poi": [*range(80), *[60] * 10, *[test_poi] * 10], "slot": 5})


def test_best_options_depend_only_on_validation_rows():
    first, second = (
        tune(make_checkins(test_poi), NearestIndexModel(), {"center": (0, 79)}, 40, metric="mrr@80")
        for test_poi in (3, 30)
    )
    assert first.best["center"] == pytest.approx(60, abs=1)
    pd.testing.assert_frame_equal(first.trials, second.trials)
    report = evaluate(make_checkins(3), {"best": first.model}, validation=True, k=80, baselines=())
    assert first.value == first.trials["value"].max() == report.table.loc["best", "MRR@80"]


def test_small_grid_is_exhaustive_and_keeps_fixed_options():
    space = {"center": [58, 60], "parts": [(), ("a", "b")]}
    tuning = tune(make_checkins(3), NearestIndexModel(repeats=7), space)
    assert len(tuning.trials) == len(tuning.trials.drop_duplicates(list(space))) == 4
    assert (tuning.model.center, tuning.model.repeats, tuning.value) == (60, 7, 1)
    assert "center=60" in str(tuning)


def test_range_distribution_matches_the_option_type():
    space = {"repeats": (1, 1000, "log"), "center": FloatDistribution(50, 70, step=10)}
    trials = tune(make_checkins(3), NearestIndexModel(), space, 8).trials
    assert trials["repeats"].dtype.kind == "i"
    assert trials["repeats"].median() < 200
    assert set(trials["center"]) <= {50, 60, 70}


def test_failed_trial_does_not_abort_the_search():
    tuning = tune(make_checkins(3), NearestIndexModel(), {"center": [-1, 60]})
    assert (tuning.best, tuning.trials["error"][0]) == ({"center": 60}, "diverged")
    with pytest.raises(InputError, match=r"Every trial failed.*diverged"):
        tune(make_checkins(3), NearestIndexModel(), {"center": [-1]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"cente": [1]}}, "Did you mean 'center'"),
        ({"space": {}}, "at least one option"),
        ({"space": {"center": []}}, "a list of choices"),
        ({"space": {"center": (2, 1)}}, "a list of choices"),
        ({"space": {"center": (0, 1, "log")}}, "above 0"),
        ({"space": {"repeats": (0, 5)}}, "must be above 0"),
        ({"trials": 0}, "`trials` must be"),
        ({"metric": "MRR"}, "`metric` must be"),
        ({"metric": "untimed Hit@1"}, "query set 'untimed'"),
        ({"validation": False}, "does not accept validation=False"),
    ],
)
def test_invalid_arguments_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        tune(
            lbsn_pyg.read(make_checkins(3)),
            NearestIndexModel(),
            **{"space": {"center": [1]}, **options},
        )
