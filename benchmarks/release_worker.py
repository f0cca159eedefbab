"""Measure `hybrid` in the version of lbsn_pyg that is first on $PYTHONPATH, and print JSON.

release.py runs this script. It uses only public calls, so that it works with earlier versions.
"""

import argparse
import gc
import inspect
import json
import runpy
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from timing import get_peak_memory_bytes, measure_median_seconds, measure_min_seconds, time_call

import lbsn_pyg

NUM_SINGLE_QUERIES, NUM_BULK_QUERIES, NUM_ROUNDS = 300, 5000, 3
UPDATE_FRACTION = 0.001

_COMPAT_PATH = Path(__file__).parents[1] / "src" / "lbsn_pyg" / "_compat.py"
_FRIDAY_EVENING_SLOT, _NUM_SLOTS = 115, 168


def warm_up(device):
    """Run each operation on a small data set, so that imports and compilation are not timed."""
    train, test = lbsn_pyg.datasets.simulate_city(100, 300, 3000).split(0.01)
    model = lbsn_pyg.fit(train, max_epochs=1, device=device)
    model.recommend(train.user_ids.values, at=0)
    model.update(test.checkins.filter(["user", "poi", "time"]))


def measure_queries(model, checkins):
    """Return the seconds per user of single and bulk queries for the users of `checkins`."""
    users = np.random.default_rng(0).permutation(np.unique(checkins["user"]))
    single_users, bulk_users = users[:NUM_SINGLE_QUERIES].tolist(), users[:NUM_BULK_QUERIES]
    if "time" in checkins:
        start = checkins["time"].max().ceil("h") + pd.Timedelta(days=1)
        # Each query has a distinct time, so that no cache of parsed times is hit.
        query_times = (str(start + pd.Timedelta(minutes=minutes)) for minutes in count())
        recent_times = [{"time": str(start - pd.Timedelta(hours=hours))} for hours in (3, 2, 1)]
    else:
        query_times = (_FRIDAY_EVENING_SLOT + index % 3 for index in count())
        recent_times = [{"slot": _FRIDAY_EVENING_SLOT - hours} for hours in (3, 2, 1)]
    recent_visits = list(zip(checkins["poi"].tail(3).tolist(), recent_times, strict=True))

    def run_query(user):
        model.recommend(user, next(query_times))

    def run_query_with_recent(user):
        recent = [{"user": user, "poi": poi, **time} for poi, time in recent_visits]
        model.recommend(user, next(query_times), recent=recent)

    seconds = {"query": measure_median_seconds(run_query, single_users)}
    if "recent" in inspect.signature(model.recommend).parameters:
        label = "query with 3 recent rows"
        seconds[label] = measure_median_seconds(run_query_with_recent, single_users)
    slots = np.arange(len(bulk_users)) % _NUM_SLOTS
    bulk = measure_min_seconds({"total": lambda: model.recommend(bulk_users, slots)}, NUM_ROUNDS)
    return seconds | {"bulk query, per user": bulk["total"] / len(bulk_users)}


def measure_fit_and_queries(paths, directory, device):
    """Fit on the files at `paths`, and write the model and the update rows to `directory`."""
    train, test = lbsn_pyg.read(*paths).split(UPDATE_FRACTION)
    model, fit_seconds = time_call(lbsn_pyg.fit, train, device=device)
    sizes = {"read and fit, peak memory": get_peak_memory_bytes()}
    model.save(directory / "model.lbsn")
    sizes["model file"] = (directory / "model.lbsn").stat().st_size
    time_column = "time" if "time" in test.checkins else "slot"
    test.checkins.filter(["user", "poi", time_column]).to_csv(directory / "update.csv", index=False)
    return {
        "seconds": {"fit": fit_seconds} | measure_queries(model, train.checkins),
        "bytes": sizes,
    }


def measure_load_and_update(directory, device):
    """Load and update the model in `directory`, and return the minimum times of `NUM_ROUNDS`."""
    load_seconds, update_seconds = [], []
    for _ in range(NUM_ROUNDS):
        model, seconds = time_call(lbsn_pyg.load, directory / "model.lbsn", device)
        load_seconds.append(seconds)
        update_seconds.append(time_call(model.update, directory / "update.csv")[1])
        del model
        gc.collect()  # So that two models do not count toward the peak memory.
    return {
        "seconds": {"load": min(load_seconds), "update": min(update_seconds)},
        "bytes": {"load and update, peak memory": get_peak_memory_bytes()},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["fit", "update"])
    parser.add_argument("directory", type=Path, help="where the stages exchange files")
    parser.add_argument("device")
    parser.add_argument("paths", nargs="+", type=Path, help="the check-ins and the friendships")
    args = parser.parse_args()
    runpy.run_path(str(_COMPAT_PATH))  # Versions before 0.3.0 do not patch PyG for Python 3.15.
    warm_up(args.device)
    if args.stage == "fit":
        print(json.dumps(measure_fit_and_queries(args.paths, args.directory, args.device)))
    else:
        print(json.dumps(measure_load_and_update(args.directory, args.device)))


if __name__ == "__main__":
    main()
