"""Run and cache trials. A trial evaluates one model on one split with one seed.

The cache key covers the model's options, the data and the package's source code.
"""

import hashlib
import sys
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from data_sources import locate_dataset
from reporting import BUILD_DIRECTORY

import lbsn_pyg
from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.evaluation.models import label_models
from lbsn_pyg.evaluation.protocol import ALL, Protocol
from lbsn_pyg.evaluation.provenance import compute_data_fingerprint
from lbsn_pyg.evaluation.runs import fit_copy, score
from lbsn_pyg.io.atomic import write_atomically

K_VALUES = [1, 5, 10, 15, 20, 30, 50]

_CACHED_MODELS = ("hybrid",)
"""Models whose files are cached, because many experiments fit them on the same rows."""

_CHECKIN_COUNT_RANGES = {"known-user": (1, np.inf), "sparse-user": (1, 10)}
"""The minimum and maximum number of training check-ins of a user in each group."""

_PROTOCOL_FLAGS = ("published", "validation", "as_served")
_ZERO_SIGNALS = {"habit": 0.0, "social": 0.0, "sequential": 0.0, "taste": 0.0}
_SIMULATION_SIZE = {"num_users": 1000, "num_pois": 600, "num_checkins": 14_000}
_SINGLE_SIGNAL_SIMULATIONS = {
    "planted-friends": {"habit": 0.4, "social": 0.4},
    "planted-sequels": {"sequential": 0.5, "num_pois": 3000},
    "planted-ratings": {"taste": 0.3},
}


@cache
def load_protocol(dataset):
    """Return the evaluation protocol for a specification such as `gowalla-nyc:next:validation`.

    `dataset` is a name or a path, optionally followed by a task and by the flags `published`,
    `validation` and `as_served` of `lbsn_pyg.evaluate`.
    """
    name, *suffixes = dataset.split(":")
    flags = {suffix: True for suffix in suffixes if suffix in _PROTOCOL_FLAGS}
    task = next((suffix for suffix in suffixes if suffix not in flags), None)
    if name not in _SINGLE_SIGNAL_SIMULATIONS:
        data = simulate_city() if name == "simulated" else locate_dataset(name)
        return Protocol.from_data(data, task, **flags)
    options = _SIMULATION_SIZE | _ZERO_SIGNALS | _SINGLE_SIGNAL_SIMULATIONS[name]
    train, test = simulate_city(**options).split(0.2, "pairs")
    if name == "planted-ratings":  # The signal predicts which POIs are rated highly.
        test = test.select(test.checkins["rating"].to_numpy() >= 4)
    else:  # The ratings carry no signal, so every test row is a positive.
        del test.checkins["rating"]
    return Protocol.from_data(train, "discover", test=test, **flags)


@cache
def compute_source_hash():
    """Return a hash of the package's source files and of this file."""
    paths = [*sorted(Path(lbsn_pyg.__file__).parent.rglob("*.py")), Path(__file__)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


@cache
def _compute_data_hash(*splits):
    return compute_data_fingerprint(*filter(None, splits))


def _get_cache_path(model, seed, *data_keys):
    key = hashlib.sha256(repr((replace(model, seed=seed), data_keys)).encode()).hexdigest()[:16]
    return BUILD_DIRECTORY / "trials" / compute_source_hash() / f"{model.name}-{key}"


def fit_model(train, model, seed=0):
    """Return a copy of `model` fitted on `train` with `seed`, and the CPU seconds of the fit."""
    cache_path = _get_cache_path(model, seed, _compute_data_hash(train))
    model_path, seconds_path = cache_path.with_suffix(".lbsn"), cache_path.with_suffix(".seconds")
    if seconds_path.exists():
        return lbsn_pyg.load(model_path), float(seconds_path.read_text())
    (label,) = label_models(model)
    print(f"Fitting {label} with seed {seed} on {train}", file=sys.stderr, flush=True)
    start = time.process_time()
    model = fit_copy(model, seed, train, progress=False)
    seconds = time.process_time() - start
    if model.name in _CACHED_MODELS:
        model.save(model_path)
        with write_atomically(seconds_path) as temporary_path:
            temporary_path.write_text(str(seconds))
    return model, seconds


def evaluate_model(model, protocol):
    """Return the per-query metrics of the fitted `model`, with keys like `first-visit Hit@10`."""
    values = score(model, protocol, K_VALUES).per_query
    return {f"{query_set} {metric}@{k}": value for (query_set, metric, k), value in values.items()}


def run_trial(dataset, model, seed, key):
    """Return one result of a trial, which is run only if it is not cached.

    `key` is a key of `evaluate_model`, or `seconds` for the CPU time of fitting and ranking.
    """
    protocol = load_protocol(dataset)
    data_hash = _compute_data_hash(protocol.train, protocol.holdout.between, protocol.holdout.test)
    path = _get_cache_path(model, seed, dataset, data_hash).with_suffix(".npz")
    if not path.exists():
        model, fit_seconds = fit_model(protocol.train, model, seed)
        start = time.process_time()
        values = evaluate_model(model, protocol)
        seconds = fit_seconds + time.process_time() - start
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, seconds=seconds, **values)
    with np.load(path) as results:
        return results[key]


def compute_metric_values(dataset, model, num_seeds, metric):
    """Return the values `[num_seeds, num_queries]` of `metric`, and each query's user index.

    `metric` may start with a query set or a user group, as in `sparse-user Hit@10`.
    """
    group, _, metric_name = metric.rpartition(" ")
    query_set_name = ALL if group in ("", *_CHECKIN_COUNT_RANGES) else group
    key = f"{query_set_name} {metric_name}"
    values = np.array([run_trial(dataset, model, seed, key) for seed in range(num_seeds)], float)

    protocol = load_protocol(dataset)
    train, query_set = protocol.train, protocol.query_sets[query_set_name]
    # An unknown user has index -1, which selects the additional zero count.
    counts = np.bincount(train.user_ids.rows(train.checkins["user"]), minlength=train.num_users + 1)
    checkin_count = counts[train.user_ids.rows(query_set.task.users[query_set.rows])]
    min_count, max_count = _CHECKIN_COUNT_RANGES.get(group, (0, np.inf))
    is_in_group = (min_count <= checkin_count) & (checkin_count <= max_count)
    return values[:, is_in_group], pd.factorize(query_set.user[is_in_group])[0]


def compute_mean_metric(dataset, model, num_seeds, metric):
    """Return the mean of `metric` over all seeds and queries."""
    return compute_metric_values(dataset, model, num_seeds, metric)[0].mean()
