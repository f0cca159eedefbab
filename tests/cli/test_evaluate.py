import json

import pandas as pd
import pytest

import lbsn_pyg
from lbsn_pyg import evaluate, tune
from lbsn_pyg.recommenders import MODELS, Habit, Popular


@pytest.fixture(autouse=True)
def write_split(city, tmp_path):
    for name, part in zip(("train", "test"), city.split(), strict=True):
        part.checkins.to_csv(tmp_path / f"{name}.csv", index=False)


def test_output_matches_the_python_api(run_command, city, tmp_path):
    output = run_command(
        "evaluate train.csv --model 'habit half_life=0.5' --test test.csv -k 3,7 --seeds 2 "
        "--out r.json --out r.tex"
    )
    train, test = city.split()
    expected = evaluate(train, Habit(half_life=0.5), test=test, k=7).table["first-visit Hit@7"]
    saved = json.loads((tmp_path / "r.json").read_text())
    assert output.err.count("user='user', poi='poi'") == 2
    assert saved["protocol"]["seeds"] == [0, 1]
    key = {"queries": "first-visit", "metric": "Hit", "k": 7}.items()
    values = {row["model"]: row["value"] for row in saved["results"] if key <= row.items()}
    assert values == dict(expected)
    for value in expected:
        assert f"{value:.4f}"[1:] in output.out
        assert f"{value:.4f}"[1:] in (tmp_path / "r.tex").read_text()


def test_next_task_applies_filters_on_validation_rows(run_command, city):
    train, _ = city.split()
    denied = list(train.checkins["poi"].value_counts().index[:2])
    output = run_command(
        f"evaluate train.csv --task next --validation --as-served --deny {denied[0]},{denied[1]} "
        "--model habit --per-query queries.csv"
    )
    expected = evaluate(train, "habit", "next", validation=True, as_served=True, deny=denied)
    saved = pd.read_csv("queries.csv")
    assert list(saved["rank"].fillna(0)) == list(expected.per_query["rank"].fillna(0))
    assert list(saved.loc[saved["poi"].isin(denied), "Hit@20"].unique()) == [0]
    assert "validated on the latest 11.1%" in " ".join(output.out.split())


def test_rating_scale_determines_the_disliked_checkins(run_command, city):
    ratings = city.split()[1].checkins["rating"]
    command_line = "evaluate train.csv --test test.csv --model popular --no-baselines"
    assert f"{(ratings < 3).sum()} are disliked" in run_command(command_line).out
    output = run_command(f"{command_line} --rating-scale 1,8")
    assert f"{(ratings < 4.5).sum()} are disliked" in output.out


def test_crash_prints_its_traceback(run_command, monkeypatch):
    class CrashingModel(Popular):
        def learn(self, lbsn):
            return 1 / 0

    monkeypatch.setitem(MODELS, "crashing", CrashingModel)
    assert "return 1 / 0" in run_command("evaluate train.csv --model crashing", status=1).err


def test_tune_matches_the_python_api(run_command, city):
    output = run_command(
        "tune train.csv --model habit --space half_life=0.01:1:log --space min-visitors=1,3 "
        "--trials 4 --out trials.csv"
    )
    space = {"half_life": (0.01, 1, "log"), "min_visitors": [1, 3]}
    tuning = tune(city.split()[0], "habit", space, 4)
    assert list(pd.read_csv("trials.csv")["value"]) == pytest.approx(list(tuning.trials["value"]))
    assert str(tuning) in output.out


def test_flags_printed_by_tune_fit_the_tuned_model(run_command):
    output = run_command(
        "tune train.csv --model 'habit min_visitors=7' --space half_life=0.25 --seed 4"
    )
    flags = output.err.partition("pass to `fit`: ")[2]
    run_command(f"fit train.csv --out model {flags}")
    model = lbsn_pyg.load("model")
    assert (model.name, model.min_visitors, model.half_life, model.seed) == ("habit", 7, 0.25, 4)


def test_failed_model_exits_with_status_1_after_writing_the_report(run_command, tmp_path):
    output = run_command("evaluate train.csv --model 'hgcnr lr=1e30 epochs=1' --out r.md", status=1)
    assert "diverged" in output.out
    assert "| habit |" in (tmp_path / "r.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out r.xlsx", "suffix must be one of"),
        ("--per-query r.xlsx --model nonesuch", ".xlsx"),
        ("--out train.csv", "also an input"),
        ("--test test.csv --out test.csv", "also an input"),
        ("-k ten", "-k takes integers"),
        ("--metric auc", "Unknown metric"),
        ("--model 'habit 0.5'", "after a model's name takes NAME=VALUE"),
    ],
)
def test_invalid_flags_are_rejected_before_reading(run_command, flags, message):
    output = run_command(f"evaluate train.csv {flags}", status=1)
    assert output.err.startswith("Error: ")
    assert message in output.err
