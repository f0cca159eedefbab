"""Run each example, and check its result. The server and DDP examples have their own tests."""

import re
import runpy
from pathlib import Path

import pytest

from lbsn_pyg.recommenders import MODELS

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


def run_example(file_name):
    """Run the script as `__main__`, and return its global variables."""
    return runpy.run_path(str(EXAMPLES_DIRECTORY / file_name), run_name="__main__")


def parse_metric_values(metric, output):
    return [float(value) for value in re.findall(rf"{metric} ([\d.]+)", output)]


@pytest.mark.parametrize(
    ("file_name", "metric", "lower_bound"),
    [
        ("light_dgi.py", "discriminator accuracy", 75),
        ("lightning_trainer.py", "discriminator accuracy", 75),
        ("hgcnr.py", "Recall@20", 0.15),
        ("graph_sage.py", "AUC", 0.68),
        ("custom_model.py", "accuracy", 0.35),
    ],
)
def test_final_metric_exceeds_lower_bound(
    file_name, metric, lower_bound, capsys, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    run_example(file_name)
    assert parse_metric_values(metric, capsys.readouterr().out)[-1] > lower_bound


def test_friend_predictor_outperforms_adamic_adar(capsys):
    run_example("friend_prediction.py")
    baseline_recall, recall = parse_metric_values("Recall@10", capsys.readouterr().out)
    assert recall > max(2 * baseline_recall, 0.25)


def test_attention_outperforms_most_frequent_poi(capsys):
    run_example("checkin_attention.py")
    baseline_hit_rate, hit_rate = parse_metric_values("Hit@1", capsys.readouterr().out)
    assert hit_rate > 1.3 * baseline_hit_rate


def test_explainer_ranks_inserted_friendship_first():
    variables = run_example("explain.py")
    assert variables["source"] == variables["new_friend"]
    assert variables["target"] == variables["user"]


def test_custom_recommender_outperforms_popular_and_loads_from_file():
    try:
        variables = run_example("own_recommender.py")
    finally:
        MODELS.pop("social", None)
    recall = variables["report"].table["Recall@20"]
    assert recall["social"] > 1.5 * recall["popular"]
    assert variables["model"].embeddings("user").shape == (variables["city"].num_users, 32)
