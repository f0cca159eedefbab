"""Row order, id spelling and file format do not change the graph."""

import numpy as np
import pandas as pd
import pytest
import torch

from lbsn_pyg import read

SEEDS = range(3)


def make_tables(seed):
    """Return tables with few users, POIs and times, so that ties and duplicates are common."""
    rng, size = np.random.default_rng(seed), 300
    seconds = 1_709_900_000 + 1800 * rng.integers(400, size=size)  # Spans a DST transition.
    checkins = pd.DataFrame(
        {
            "user": rng.integers(-3, 12, size),
            "poi": rng.integers(-3, 25, size),
            "time": pd.to_datetime(seconds, unit="s").strftime("%Y-%m-%dT%H:%M:%SZ"),
            "rating": rng.choice([1, 2.5, 5, np.nan], size),
        }
    )
    friends = pd.DataFrame(rng.integers(-3, 15, (20, 2)), columns=["user", "friend"])
    pois = pd.DataFrame(
        {
            "poi": rng.integers(-3, 25, 40),
            "lat": rng.normal(40.75, 0.05, 40).round(5),
            "lon": rng.normal(-73.95, 0.05, 40).round(5),
            "category": rng.choice(["Bar", "Café", "Gym"], 40),
        }
    )
    return pd.concat([checkins, checkins[:9]]), friends, pois


def build_graph(*sources):
    return read(*sources).to_hetero_data(max_distance_km=8).to_dict()


def assert_graphs_equal(expected, actual):
    assert list(expected) == list(actual)
    for key in expected:
        torch.testing.assert_close(expected[key], actual[key], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dropped", [[], ["time"]])
def test_graph_is_invariant_to_row_order(seed, dropped):
    checkins, *others = make_tables(seed)
    clean = [checkins.drop(columns=dropped), *others]
    assert_graphs_equal(
        build_graph(*clean), build_graph(*(t.sample(frac=1, random_state=seed) for t in clean))
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "transform_id",
    [str, float, lambda id: id + 2**62, lambda id: f"{id + 3:05}", lambda id: f"é{id + 3:x}"],
)
def test_graph_is_invariant_to_id_spelling(seed, transform_id):
    clean = make_tables(seed)
    transformed = [
        table.assign(
            **{name: table[name].map(transform_id) for name in table.filter(regex="user|poi|fr")}
        )
        for table in clean
    ]
    assert_graphs_equal(build_graph(*clean), build_graph(*transformed))


WRITERS = {
    "csv": lambda table, path: table.to_csv(path),
    "tsv.gz": lambda table, path: table.to_csv(path, sep="\t", index=False),
    "txt": lambda table, path: table.to_csv(path, sep=";", decimal=",", encoding="latin-1"),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "parquet": lambda table, path: table.to_parquet(path),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("suffix", WRITERS)
def test_graph_is_invariant_to_file_format(tmp_path, seed, suffix):
    clean = make_tables(seed)
    paths = [tmp_path / f"{number}.{suffix}" for number in range(len(clean))]
    for table, path in zip(clean, paths, strict=True):
        WRITERS[suffix](table, path)
    assert_graphs_equal(build_graph(*clean), build_graph(*paths))
