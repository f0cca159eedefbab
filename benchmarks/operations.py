"""Time and peak memory of each public operation, in Python and on the command line."""

import subprocess
import sys
from functools import partial
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from data_sources import locate_files
from optimization import create_training_step
from reporting import format_duration, format_size
from timing import get_peak_memory_bytes, measure_median_seconds, run_in_subprocess, time_call

import lbsn_pyg
from lbsn_pyg.cli.protocol import parse_model_argument
from lbsn_pyg.datasets import HINPR
from lbsn_pyg.loader import NodeHopLoader, RandomWalkLoader, UserWalkLoader
from lbsn_pyg.schema import NUM_SLOTS

DATASETS = ("jakarta", "continent-0.01", "continent-0.1", "continent-1")

_MAX_CHECKINS_FOR_SLOW_OPERATIONS = 1_000_000
"""Above this size, the commands and `saprec-rank`, which trains on the full graph, are skipped."""


class Measurements(dict):
    """Formatted measurements by row label."""

    def record_call(self, label, function, /, *args, **kwargs):
        """Call `function`, store its time under `label`, and return its result."""
        result, seconds = time_call(function, *args, **kwargs)
        self[label] = format_duration(seconds)
        return result

    def record_median(self, label, function, arguments):
        """Store the median time of `function` over `arguments` under `label`."""
        self[label] = format_duration(measure_median_seconds(function, arguments))

    def record_peak_memory(self, label):
        """Store the peak memory of this process under `label`."""
        self[label] = format_size(get_peak_memory_bytes())


def sample_user_ids(lbsn, num_users):
    """Return up to `num_users` distinct user ids, sampled with a fixed seed."""
    return np.random.default_rng(0).permutation(lbsn.user_ids.values)[:num_users]


def measure_data_operations(paths, device, directory):
    """Return the number of check-ins, and measurements from reading to sampling and evaluation."""
    column = Measurements()
    lbsn = column.record_call("read", lbsn_pyg.read, *paths)
    column["Check-ins"] = f"{len(lbsn.checkins):,}"
    column["Users, POIs"] = f"{lbsn.num_users:,}, {lbsn.num_pois:,}"
    column.record_call("split", lbsn.split)
    data = column.record_call("to_hetero_data", lbsn.to_hetero_data).to(device)
    for loader_class in (RandomWalkLoader, NodeHopLoader, UserWalkLoader):
        loader = column.record_call(f"{loader_class.__name__}: construction", loader_class, data)
        column.record_median(f"{loader_class.__name__}: batch", next, [iter(loader)] * 20)
        del loader
    del data
    for label in ("HINPR: build", "HINPR: load from cache"):
        column.record_call(label, HINPR, directory, checkins=paths[0], friends=paths[1])
    options = {"test_size": 1000 / len(lbsn.checkins), "baselines": (), "device": device}
    report = column.record_call(
        "evaluate habit, 1,000 queries", lbsn_pyg.evaluate, lbsn, "habit", **options
    )
    assert not report.errors, report.errors
    column.record_peak_memory("data operations: peak memory")
    return len(lbsn.checkins), column


def measure_trained_model(paths, device, model_argument):
    """Measure a training step, a one-epoch fit and a query of the model `model_argument`."""
    lbsn, column = lbsn_pyg.read(*paths), Measurements()
    model = parse_model_argument(f"{model_argument} epochs=1").restore(lbsn, None, device)
    measure_training_step(model.create_objective(lbsn, device), column, f"{model_argument}: step")
    column.record_call(f"{model_argument}: fit, one epoch", model.fit, lbsn, device)
    column.record_median(f"{model_argument}: query", model.recommend, sample_user_ids(lbsn, 20))
    column.record_peak_memory(f"{model_argument}: peak memory")
    return column


def measure_training_step(objective, column, label):
    """Record the median time of sampling a batch of `objective` and training on it."""
    run_step = create_training_step(objective)
    batches = chain.from_iterable(objective.batches() for _ in count())
    column.record_median(label, lambda _: run_step(next(batches)), range(8))


def measure_hybrid(paths, device, directory):
    """Measure fitting and querying `hybrid`, and write the inputs of the later measurements."""
    (train, test), column = lbsn_pyg.read(*paths).split(0.001), Measurements()
    model = column.record_call("hybrid: fit", lbsn_pyg.fit, train, device=device)
    users = sample_user_ids(train, 3000)
    queries = {"query": {"at": "2024-07-05 19:00"}, "query with explain": {"explain": True}}
    if "lat" in train.pois:
        coordinates = tuple(train.pois.loc[0, ["lat", "lon"]])
        queries["query with near"] = {"at": "2024-07-05T17:00Z", "near": coordinates}
    for label, options in queries.items():
        column.record_median(f"hybrid: {label}", partial(model.recommend, **options), users[:100])
    column.record_median("hybrid: unknown user", partial(model.recommend, -1), range(20))
    _, bulk_seconds = time_call(model.recommend, users, at=np.arange(len(users)) % NUM_SLOTS)
    column["hybrid: users per second, in bulk"] = f"{len(users) / bulk_seconds:,.0f}"
    column.record_call("hybrid: embeddings", model.embeddings)
    column.record_median("hybrid: similar", model.similar, train.poi_ids.values[:5])
    column.record_call("hybrid: save", model.save, directory / "model.lbsn")
    column["hybrid: file size"] = format_size((directory / "model.lbsn").stat().st_size)
    column.record_peak_memory("hybrid: peak memory")

    time_column = "time" if "time" in test.checkins else "slot"
    test.checkins.filter(["user", "poi", time_column]).to_csv(directory / "update.csv", index=False)
    pd.DataFrame({"user": users[:1000]}).to_csv(directory / "queries.csv", index=False)
    return column


def measure_load_and_update(device, directory):
    """Measure loading and updating the model that `measure_hybrid` saved in `directory`."""
    column = Measurements()
    model = column.record_call("hybrid: load", lbsn_pyg.load, directory / "model.lbsn", device)
    column.record_call("hybrid: update", model.update, directory / "update.csv")
    column.record_peak_memory("hybrid: load and update, peak memory")
    return column


def measure_commands(paths, device, directory):
    """Measure each command, including interpreter startup, on the files in `directory`."""
    checkins_path, friends_path = paths
    inputs = [checkins_path.resolve(), *(["--friends", friends_path] if friends_path else [])]
    user, poi = pd.read_csv(directory / "update.csv").loc[0, ["user", "poi"]]
    device_flag = f"--device={device}"
    arguments_by_label = {
        "--help": ["--help"],
        "describe": ["describe", *inputs],
        "fit": ["fit", *inputs, "--out=fitted", device_flag],
        "recommend --user": ["recommend", "fitted", f"--user={user}", device_flag],
        "recommend, 1,000 queries": ["recommend", "fitted", "--queries=queries.csv", device_flag],
        "similar": ["similar", "fitted", f"--poi={poi}"],
        "embeddings": ["embeddings", "fitted", "--out=embeddings.parquet"],
        "update": ["update", "model.lbsn", "update.csv", "--out=updated", device_flag],
        "evaluate habit": ["evaluate", *inputs, "--model=habit", "--test-size=0.01", device_flag],
    }
    run_command = partial(subprocess.run, cwd=directory, check=True, capture_output=True)
    column = Measurements()
    for label, arguments in arguments_by_label.items():
        command = [sys.executable, "-m", "lbsn_pyg", *arguments]
        column.record_call(f"lbsn-pyg {label}", run_command, command)
    return column


def run_benchmark(dataset, device):
    """Run each group of operations in a new process, so that it has its own peak memory."""
    paths = run_in_subprocess(locate_files, dataset)
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        num_checkins, column = run_in_subprocess(measure_data_operations, paths, device, directory)
        is_small = num_checkins <= _MAX_CHECKINS_FOR_SLOW_OPERATIONS
        for argument in ["saprec", "hgcnr sampled=true", *(["saprec-rank"] if is_small else [])]:
            column |= run_in_subprocess(measure_trained_model, paths, device, argument)
        column |= run_in_subprocess(measure_hybrid, paths, device, directory)
        column |= run_in_subprocess(measure_load_and_update, device, directory)
        if is_small:
            column |= measure_commands(paths, device, directory)
    return column
