"""Measure the latency of examples/server.py on loopback, with and without concurrent updates.

    python benchmarks/latency.py [--data NAME] [--model hybrid] [--clients 4] [--seconds 20]

The model is fitted on the first 90% of the rows. The next 5% are sent as updates, and the last 5%
are the queries, each with up to three earlier rows of its user as `recent`. Each client sends its
next request when it has a response. Afterwards, each response is checked against the versions of
the model that were current during the request. Requires `pip install ".[server]" httpx`.
"""

import argparse
import random
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from threading import Thread

import numpy as np
import pandas as pd
from data_sources import load_split
from optional_dependencies import require_dependency
from reporting import format_duration, write_tables

import lbsn_pyg

with require_dependency("httpx"):
    import httpx

SERVER_PATH = Path(__file__).parents[1] / "examples" / "server.py"
MAX_QUERIES, MIN_UPDATES, NUM_RECENT_ROWS = 1000, 20, 3
MAX_ROWS_PER_UPDATE = 5000  # Keeps a request below the server's limit on the body size.


@dataclass
class RequestRecord:
    """The outcome of one request to /recommend.

    Attributes:
        query_index: The index of the query that was sent.
        seconds: The latency.
        versions: The model versions that may have served it. Version n has had n updates.
        pois: The recommended POIs, or None if the request failed.
    """

    query_index: int
    seconds: float
    versions: range
    pois: list | None


def build_workload(lbsn):
    """Return update batches from the first half of the check-ins, and queries from the second."""
    rows = lbsn.checkins[["user", "poi", "time"]].astype(str).to_dict("records")
    num_update_rows, visits_by_user, queries = len(rows) // 2, {}, []
    for row in rows[num_update_rows:]:
        visits = visits_by_user.setdefault(row["user"], [])
        queries.append(
            {"user": row["user"], "at": row["time"], "recent": visits[-NUM_RECENT_ROWS:]}
        )
        visits.append({"poi": row["poi"], "time": row["time"]})
    num_updates = max(MIN_UPDATES, num_update_rows // MAX_ROWS_PER_UPDATE + 1)
    boundaries = np.linspace(0, num_update_rows, num_updates + 1, dtype=int)
    batches = [rows[start:end] for start, end in pairwise(boundaries)]
    return batches, random.Random(0).sample(queries, min(MAX_QUERIES, len(queries)))


@contextmanager
def start_server(model_path):
    """Serve the model at `model_path` on a free port, and yield a factory of HTTP clients."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, SERVER_PATH, model_path, f"--port={port}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            startup_log = []
            for line in server.stderr:
                if "Uvicorn running" in line:
                    break
                startup_log.append(line)
            else:
                sys.exit(f"{SERVER_PATH} exited during startup:\n{''.join(startup_log)}")
            # Drain stderr, since the server would block on a full pipe.
            Thread(target=server.stderr.read, daemon=True).start()
            base_url = f"http://127.0.0.1:{port}"
            yield partial(httpx.Client, base_url=base_url, timeout=600, trust_env=False)
        finally:
            server.terminate()
            server.wait()


def run_load_test(create_client, queries, batches, num_clients, duration_seconds):
    """Return a record of each request and the seconds of each update.

    The updates in `batches` are evenly spaced over `duration_seconds`.
    """
    deadline, update_starts, update_seconds = time.perf_counter() + duration_seconds, [], []

    def send_queries(seed):
        rng, records = random.Random(seed), []
        with create_client() as client:
            while time.perf_counter() < deadline or not update_future.done():
                query_index = rng.randrange(len(queries))
                min_version, start = len(update_seconds), time.perf_counter()
                response = client.post("/recommend", json=queries[query_index])
                seconds = time.perf_counter() - start
                versions = range(min_version, len(update_starts) + 1)
                pois = [row["poi"] for row in response.json()] if response.is_success else None
                records.append(RequestRecord(query_index, seconds, versions, pois))
        return records

    def send_updates():
        with create_client() as client:
            for batch in batches:
                update_starts.append(time.perf_counter())
                client.post("/checkins", json=batch).raise_for_status()
                update_seconds.append(time.perf_counter() - update_starts[-1])
                time.sleep(max(0, duration_seconds / len(batches) - update_seconds[-1]))

    with ThreadPoolExecutor(num_clients + 1) as executor:
        update_future = executor.submit(send_updates)
        records = list(chain.from_iterable(executor.map(send_queries, range(num_clients))))
    update_future.result()
    return records, update_seconds


def count_incorrect_responses(model, records, queries, batches):
    """Replay `batches` on `model`, and count the `records` that match none of their versions."""
    unmatched = [record for record in records if record.pois is not None]
    for version, batch in enumerate([None, *batches]):
        model.update(batch)
        expected_pois = {}
        for index in {record.query_index for record in unmatched if version in record.versions}:
            user, at, visits = queries[index].values()
            recent = [{"user": user, **visit} for visit in visits] or None
            expected_pois[index] = model.recommend(user, at, recent=recent)["poi"].tolist()
        unmatched = [
            record
            for record in unmatched
            if version not in record.versions or record.pois != expected_pois[record.query_index]
        ]
    return len(unmatched)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--data", default="gowalla-nyc", help="a data set with timestamps")
    parser.add_argument("--model", default="hybrid")
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=20)
    args = parser.parse_args()
    train, test = load_split(args.data)
    update_batches, queries = build_workload(test)
    scenarios = {
        "1 client": (1, []),
        f"{args.clients} clients": (args.clients, []),
        f"{args.clients} clients, with updates": (args.clients, update_batches),
    }

    rows = {}
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model.lbsn")
        lbsn_pyg.fit(train, args.model).save(model_path)
        with start_server(model_path) as create_client:
            run_load_test(create_client, queries, [], num_clients=1, duration_seconds=1)  # Warm-up.
            for label, (num_clients, batches) in scenarios.items():
                records, update_seconds = run_load_test(
                    create_client, queries, batches, num_clients, args.seconds
                )
                median, p99 = np.quantile([record.seconds for record in records], [0.5, 0.99])
                model = lbsn_pyg.load(model_path)
                rows[label] = {
                    "Requests": f"{len(records):,}",
                    "Median": format_duration(median),
                    "99th percentile": format_duration(p99),
                    "Failed": sum(record.pois is None for record in records),
                    "Incorrect": count_incorrect_responses(model, records, queries, batches),
                    "Median update": format_duration(np.median(update_seconds)) if batches else "",
                }
    title = f"Latency of {args.model} on {args.data}"
    write_tables(title, [pd.DataFrame(rows).T], "speed/latency.md")


if __name__ == "__main__":
    main()
