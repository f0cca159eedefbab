import io
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pandas as pd
import pytest

import lbsn_pyg
from lbsn_pyg.cli.app import app
from lbsn_pyg.cli.options import parse_model_options
from lbsn_pyg.io import FORMATS
from lbsn_pyg.recommenders import Recommender


@pytest.fixture
def model(run_command, city, tmp_path):
    for table in ("checkins", "friends", "pois"):
        getattr(city, table).to_csv(tmp_path / f"{table}.csv", index=False)
    run_command("fit checkins.csv --friends friends.csv --pois pois.csv --model habit --out model")
    return lbsn_pyg.fit(city, "habit")


def test_recommend_matches_the_python_api(run_command, model):
    output = run_command("recommend model --user 3 --at 2024-07-01T19:00 -k 3 --new-only")
    names = model.recommend(3, at=19, k=3, new_only=True)["name"]
    assert all(name in row for name, row in zip(names, output.out.splitlines()[2:], strict=True))
    assert "visited POIs are excluded" in output.err


def test_fallback_is_reported(run_command, model):
    assert "fallback" in run_command("recommend model --user unknown").err


@pytest.mark.parametrize("out", ["", "out.csv", "out.parquet"])
def test_query_table_is_written_in_each_format(run_command, model, tmp_path, out):
    (tmp_path / "q.csv").write_text("user,time\n5,01/07/2024 08:00\n9999,02/07/2024 22:00\n")
    output = run_command(
        f"recommend model --queries q.csv --day-first -k 4 {out and '--out'} {out}"
    )
    read_table = pd.read_parquet if out.endswith("parquet") else pd.read_csv
    table = read_table(out or io.StringIO(output.out))
    expected = model.recommend([5, 9999], ["2024-07-01 08:00", "2024-07-02 22:00"], 4)
    columns = ["query", "user", "rank", "poi", "fallback"]
    assert table[columns].to_numpy().tolist() == expected[columns].to_numpy().tolist()


def test_filter_flags_match_the_python_api(run_command, model, tmp_path):
    filters = {"near": (47, 2.02), "radius_km": 2, "category": "Cafe"}
    first, *rest = model.recommend(1, k=4, **filters)["poi"]
    (tmp_path / "closed.csv").write_text(f"poi\n{first}\n")
    options = "--near 47,2.02 --radius 2 --category cafe --deny-file closed.csv"
    run_command(f"recommend model --user 1 -k 3 {options} --out r.csv --plot map.png")
    assert pd.read_csv("r.csv")["poi"].tolist() == rest
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_update_adds_checkins(run_command, model, tmp_path):
    (tmp_path / "new.csv").write_text("user,poi,time\n007,kiosk,2024-07-01 10:00\n")
    assert "Added 1 check-ins" in run_command("update model new.csv --out model").err
    assert "kiosk" in run_command("recommend model --user 007 -k 1").out


def test_query_table_accepts_coordinates_and_recent_rows(run_command, model, tmp_path):
    best = model.recommend(5, new_only=True, near=(47, 2))["poi"][0]
    (tmp_path / "q.csv").write_text("request,user,lat,lon\nr1,5,47,2\n")
    (tmp_path / "r.csv").write_text(f"user,poi,time\n5,{best},2025-01-01 10:00\n")
    options = "--new-only --max-per-category 1 --exclude-category gym"
    output = run_command(f"recommend model --queries q.csv --recent r.csv {options}").out
    table = pd.read_csv(io.StringIO(output))
    assert set(table["request"]) == {"r1"}
    assert best not in set(table["poi"])
    assert table["category"].is_unique
    assert "Gym" not in set(table["category"])


def test_deny_splits_at_commas_and_warns_about_unknown_ids(run_command, model):
    first, second, third = model.recommend(1, k=3)["poi"]
    output = run_command(
        f"recommend model --user 1 -k 1 --deny {first},{second} --deny Bar --out r.csv"
    )
    assert pd.read_csv("r.csv")["poi"].tolist() == [third]
    assert "Warning: `deny` names 'Bar'" in output.err


def test_rerank_puts_unknown_pois_last(run_command, model, tmp_path):
    best = model.recommend(1, k=3)["poi"].tolist()
    pd.DataFrame({"user": 1, "poi": [-5, *best[::-1]]}).to_csv("pairs.csv", index=False)
    assert "unknown to the model" in run_command("rerank model pairs.csv --out r.csv").err
    assert pd.read_csv("r.csv")["poi"].tolist() == [*best, -5]


def test_update_accepts_only_a_poi_table(run_command, model, tmp_path):
    first, second = model.recommend(1, k=2)["poi"]
    (tmp_path / "closed.csv").write_text(f"poi,closed\n{first},true\n")
    run_command("update model --pois closed.csv")
    assert lbsn_pyg.load("model").recommend(1, k=1)["poi"].item() == second


def test_concurrent_updates_are_serialized(model, tmp_path, monkeypatch):
    save, barrier = Recommender.save, threading.Barrier(2)

    def save_after_barrier(self, path):
        with suppress(threading.BrokenBarrierError):
            barrier.wait(timeout=1)
        save(self, path)

    def update(user):
        (tmp_path / user).write_text(f"user,poi,time\n{user},kiosk,2024-07-01 10:00\n")
        app(["update", "model", user], standalone_mode=False)

    monkeypatch.setattr(Recommender, "save", save_after_barrier)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(update, ["ann", "bob"]))
    assert lbsn_pyg.load("model").lbsn.num_users == model.lbsn.num_users + 2


def test_forget_removes_users_and_requires_refit_for_trained_models(run_command, model, city):
    row_count = city.checkins["user"].isin([1, 2]).sum()
    assert f"Removed {row_count} check-ins" in run_command("forget model --user 1 --user 2").err
    assert lbsn_pyg.load("model").recommend([1, 2])["fallback"].all()
    run_command("fit checkins.csv --model bpr --option epochs=0 --out vectors")
    assert "--refit" in run_command("forget vectors --user 1", status=1).err
    run_command("forget vectors --user 1 --refit")
    assert 1 not in lbsn_pyg.load("vectors").embeddings("user").index


def test_short_list_warning_suggests_a_working_fit_flag(run_command, tmp_path):
    (tmp_path / "c.csv").write_text("user,poi\n1,visited\n2,rare\n")
    run_command("fit c.csv --model popular --out model")
    output = run_command("recommend model --user 1")
    assert ("rare" in output.out, "--min-visitors 1" in output.err) == (False, True)
    run_command("fit c.csv --model popular --min-visitors 1 --out model")
    assert "rare" in run_command("recommend model --user 1").out


def test_allow_does_not_override_min_visitors(run_command, tmp_path):
    (tmp_path / "c.csv").write_text("user,poi\n1,visited\n2,rare\n")
    (tmp_path / "p.csv").write_text("poi,private\nrare,false\n")
    run_command("fit c.csv --model popular --out model")
    command_line = "recommend model --user 1 --allow visited,rare"
    assert "rare" not in run_command(command_line).out
    run_command("update model --pois p.csv")
    assert "rare" in run_command(command_line).out


@pytest.mark.parametrize(
    "command_line",
    [
        "update model new.csv",
        "recommend model --user 1 --recent new.csv",
        "rerank model pairs.csv --recent new.csv",
    ],
)
def test_rating_outside_the_scale_suggests_a_working_flag(
    run_command, model, tmp_path, command_line
):
    (tmp_path / "new.csv").write_text("user,poi,time,rating\n1,17,2024-07-01 10:00,10\n")
    (tmp_path / "pairs.csv").write_text("user,poi\n1,17\n")
    assert "--rating-scale LOW,HIGH" in run_command(command_line, status=1).err
    run_command(f"{command_line} --rating-scale 1,10")


def test_help_lists_every_format(run_command):
    assert set(FORMATS) <= set(re.findall(r"[\w-]+", run_command("fit --help").out))


def test_successful_command_prints_only_its_status_to_stderr(model, tmp_path):
    """Uses a subprocess, because leak reports are output at interpreter shutdown."""
    command = [sys.executable, "-m", "lbsn_pyg", "fit", "checkins.csv", "--out", "hybrid"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    unindented = [line for line in result.stderr.splitlines() if not line.startswith("  ")]
    assert [line.split()[0] for line in unindented] == ["Read", "Fitted"], result.stderr


def test_embeddings_and_similar_match_the_python_api(run_command, model):
    run_command("fit checkins.csv --model saprec --option epochs=0 --min-visitors 1 --out vectors")
    loaded = lbsn_pyg.load("vectors")
    run_command("embeddings vectors --kind user --out users.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet("users.parquet"), loaded.embeddings("user").reset_index()
    )
    poi = loaded.lbsn.poi_ids.values[0]
    run_command(f"similar vectors --poi {poi} --out similar.csv")
    assert pd.read_csv("similar.csv")["poi"].tolist() == loaded.similar(poi)["poi"].tolist()


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("recommend model --out kept.csv", "either --user ID or --queries"),
        ("recommend missing --user 1 --out kept.csv", "no model file"),
        ("recommend checkins.csv --user 1 --out kept.csv", "not an lbsn-pyg model"),
        ("recommend model --user 1 --at noonish --out kept.csv", "neither a time nor a slot"),
        ("recommend model --user 1 --near here --out kept.csv", "LAT,LON"),
        ("recommend model --user 1 --explain --out kept.csv", "gives no reasons"),
        ("recommend model --queries kept.csv --out kept.csv", "also an input"),
        ("recommend model --user 1 --out out.xlsx", "Cannot write a .xlsx"),
        ("fit checkins.csv --model best --out kept.csv", "no model 'best'"),
        ("fit nothing.csv --out kept.csv", "nothing.csv"),
        ("fit . --out friends.csv", "also an input"),
        ("fit checkins.csv --out=~/checkins.csv", "also an input"),
        ("fit ~ --out friends.csv", "also an input"),
        ("recommend model --user 1 --recent kept.csv --out kept.csv", "also an input"),
        ("recommend model --user 1 --deny kept.csv", "--deny-file"),
        ("update model", "Pass a file of check-ins"),
        ("forget model", "Pass --user or --poi"),
        ("forget model --user 1 --user nobody", "nobody"),
        ("forget model --poi nowhere --refit", "nowhere"),
        ("forget model --user nobody --out kept.csv", "nobody"),
        ("fit checkins.csv --rating-scale 5 --out kept.csv", "--rating-scale takes LOW,HIGH"),
        ("fit checkins.csv --rating-scale 5,1 --out kept.csv", "low < high"),
        ("fit checkins.csv --out kept.csv/model", "not a directory"),
    ],
)
def test_invalid_input_exits_with_status_1_and_changes_no_file(
    run_command, model, tmp_path, command_line, message
):
    (tmp_path / "kept.csv").write_text("user\n1\n")

    def read_files():
        return {path: path.read_bytes() for path in tmp_path.iterdir() if path.suffix != ".lock"}

    before = read_files()
    assert message in run_command(command_line, status=1).err
    assert read_files() == before


def test_markup_and_control_codes_in_names_are_not_interpreted(run_command, tmp_path):
    (tmp_path / "c.csv").write_text("user,poi,poi_name\n1,[red]x,[/bold]\x1b[2J\n")
    run_command("fit c.csv --model popular --out model")
    output = run_command("recommend model --user 1").out
    assert "[red]x" in output
    assert "[/bold]" in output
    assert "\x1b" not in output


def test_option_values_are_converted_to_python_types():
    assignments = [
        "epochs=3",
        "lr=1e-2",
        "use-x=False",
        "sampler=node-hop",
        "without=a,b",
        "n=None",
    ]
    assert parse_model_options(assignments) == {
        "epochs": 3,
        "lr": 0.01,
        "use_x": False,
        "sampler": "node-hop",
        "without": ["a", "b"],
        "n": None,
    }


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "lbsn_pyg", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "recommend" in result.stdout
    assert " torch" not in result.stderr


def test_demo_prints_recommendations_and_metrics(run_command):
    output = run_command("demo").out
    assert all(text in output for text in ("simulated", "hybrid", "habit", "popular", "Hit@10"))


def test_saprec_fits_and_recommends_on_jakarta(run_command, real_data):
    jakarta = real_data / "lbsn2vec" / "dataset_connected_Jakarta.mat"
    output = run_command(
        f"fit {jakarta} --model saprec --option epochs=1 --option num_subgraphs=128 --out m"
    )
    assert "378,559 check-ins, 6,395 users, 8,826 POIs" in output.err
    run_command("recommend m --user 1 --at 2024-01-05T20:00 --out r.csv")
    assert pd.read_csv("r.csv")["rank"].tolist() == list(range(1, 11))


def test_reading_option_may_apply_to_only_one_table(run_command, model, tmp_path):
    (tmp_path / "queries.csv").write_text("who,time\nguest,01/02/2025 19:00\n")
    (tmp_path / "recent.csv").write_text("poi,time\n17,2025-02-01 18:00\n")
    command_line = (
        "recommend model --queries queries.csv --recent recent.csv --column user=who --day-first"
    )
    output = run_command(command_line)
    expected = model.recommend("guest", "2025-02-01 19:00", recent=tmp_path / "recent.csv")
    assert pd.read_csv(io.StringIO(output.out))["poi"].tolist() == expected["poi"].tolist()
    assert "Warning" not in output.err
    assert (
        "had no effect" in run_command("recommend model --user 3 --at 2025-02-01T19:00 --utc").err
    )


def test_user_flag_accepts_comma_separated_ids(run_command, model):
    assert (
        run_command("recommend model --user 3,4").out
        == run_command("recommend model --user 3 --user 4").out
    )
