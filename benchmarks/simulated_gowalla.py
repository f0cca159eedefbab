"""Simulate check-ins with the size, the degree skew and the file layout of SNAP's Gowalla."""

import numpy as np
import pandas as pd

from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.io.atomic import write_atomically

NUM_USERS, NUM_POIS, NUM_CHECKINS, NUM_FRIENDSHIPS = 197_000, 1_280_000, 6_400_000, 950_000

_POI_OVERSAMPLING_FACTOR = 2.0  # More than a third of the simulated POIs get no check-in.
_HUB_CHECKIN_FRACTION = 0.08
_POI_SKEW_EXPONENT, _USER_SKEW_EXPONENT = 3.2, 3.8


def write_simulated_gowalla(scale, output_directory):
    """Return the paths of the check-in and friendship files, writing them if they do not exist.

    `scale` is the size relative to SNAP's Gowalla.
    """
    paths = output_directory / "checkins.txt", output_directory / "friends.txt"
    if not all(path.exists() for path in paths):
        for path, table in zip(paths, _simulate_tables(scale), strict=True):
            with write_atomically(path) as temporary_path:
                table.to_csv(temporary_path, sep="\t", header=False, index=False)
    return paths


def _simulate_tables(scale):
    """Return the check-ins and friendships of `simulate_city`, with high-degree nodes added."""
    rng = np.random.default_rng(7)
    full_sizes = NUM_USERS, NUM_POIS * _POI_OVERSAMPLING_FACTOR, NUM_CHECKINS
    city = simulate_city(*(round(scale * size) for size in full_sizes), seed=7)

    def sample_power_law(num_nodes, num_samples, exponent):
        permutation = rng.permutation(num_nodes)
        return permutation[(num_nodes * rng.random(num_samples) ** exponent).astype(int)]

    poi = city.checkins["poi"].cat.codes.to_numpy(copy=True)
    is_at_hub = rng.random(len(poi)) < _HUB_CHECKIN_FRACTION
    poi[is_at_hub] = sample_power_law(city.num_pois, is_at_hub.sum(), _POI_SKEW_EXPONENT)
    timestamps = city.checkins["time"].to_numpy("datetime64[s]")
    checkins = pd.DataFrame(
        {
            "user": city.checkins["user"],
            "time": np.datetime_as_string(timestamps, timezone="UTC"),
            **{name: city.pois[name].to_numpy()[poi] for name in ("lat", "lon", "poi")},
        }
    )
    num_added_edges = round(scale * NUM_FRIENDSHIPS) - len(city.friends)
    source = rng.integers(city.num_users, size=num_added_edges)
    target = sample_power_law(city.num_users, num_added_edges, _USER_SKEW_EXPONENT)
    pairs = np.concatenate([city.friends.to_numpy(int), np.stack([source, target], 1)])
    return checkins, pd.DataFrame(np.concatenate([pairs, pairs[:, ::-1]]))
