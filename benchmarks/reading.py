"""Time and peak memory from SNAP's files to the graph, compared with a pandas and PyG script.

The timestamps are in UTC, so both sides look up each POI's time zone from its coordinates.
"""

import numpy as np
import pandas as pd
import torch
import tzfpy
from data_sources import locate_files
from reporting import format_comparison, format_duration, format_size
from timing import get_peak_memory_bytes, measure_min_seconds, run_in_subprocess, time_call
from torch_geometric.utils import coalesce, remove_self_loops, to_undirected

import lbsn_pyg
from lbsn_pyg.ops.distance import compute_distance_km
from lbsn_pyg.schema import NUM_SLOTS

DATASETS = ("continent-0.1", "continent-1")

_MAX_TRANSITION_KM = 10


def build_graph_with_lbsn_pyg(checkins_path, friends_path):
    """Build the graph with the default options, and return its number of edges."""
    return lbsn_pyg.read(checkins_path, friends_path).to_hetero_data().num_edges


def build_graph_with_pandas(checkins_path, friends_path):
    """Build the same edges with pandas' fastest parser and no validation, and count them."""
    csv_options = {"sep": "\t", "header": None, "engine": "pyarrow"}
    rows = pd.read_csv(checkins_path, names=["user", "time", "lat", "lon", "poi"], **csv_options)
    friends = pd.read_csv(friends_path, **csv_options).to_numpy()
    rows = rows.drop_duplicates().sort_values(["user", "time", "poi"], ignore_index=True)
    users = pd.Index(np.union1d(rows["user"].unique(), pd.unique(friends.ravel())))
    pois = rows.groupby("poi")[["lat", "lon"]].last()
    user, poi = users.get_indexer(rows["user"]), pois.index.get_indexer(rows["poi"])
    poi_zones = [zone or "UTC" for zone in map(tzfpy.get_tz, pois["lon"], pois["lat"])]
    slot = np.empty(len(rows), np.int64)
    for zone, times in rows["time"].groupby(pd.Categorical(poi_zones)[poi], observed=True):
        local_times = times.dt.tz_convert(zone).dt
        slot[times.index] = 24 * local_times.day_of_week + local_times.hour

    user, poi, slot = map(torch.from_numpy, (user, poi, slot))
    pos = torch.tensor(pois.to_numpy(np.float32))
    transitions = torch.stack([poi[:-1], poi[1:]])[:, user[:-1] == user[1:]]
    distance_km = compute_distance_km(pos[transitions[0]], pos[transitions[1]])
    transitions = transitions[:, distance_km < _MAX_TRANSITION_KM]
    friendships = torch.from_numpy(users.get_indexer(friends.ravel())).view(-1, 2).T
    adjacent_slots = torch.stack([torch.arange(NUM_SLOTS), torch.arange(NUM_SLOTS).roll(1)])
    edge_indices = [
        to_undirected(remove_self_loops(edge_index)[0])
        for edge_index in (friendships, transitions, adjacent_slots)
    ]
    for endpoints in [(user, poi), (user, slot), (poi, slot)]:
        edge_index = coalesce(torch.stack(endpoints))
        edge_indices += [edge_index, edge_index.flip(0)]
    return sum(edge_index.size(1) for edge_index in edge_indices)


def measure_graph_builder(build_graph, paths):
    """Return the number of edges, the seconds and the peak memory of `build_graph(*paths)`."""
    return *time_call(build_graph, *paths), format_size(get_peak_memory_bytes())


def measure_stages(paths):
    """Return the minimum time over three rounds of reading, splitting and building the graph."""
    lbsn = lbsn_pyg.read(*paths)
    stages = {
        "read": lambda: lbsn_pyg.read(*paths),
        "split": lbsn.split,
        "to_hetero_data": lbsn.to_hetero_data,
    }
    seconds = measure_min_seconds(stages, num_rounds=3)
    return {stage: format_duration(seconds[stage]) for stage in stages}


def run_benchmark(dataset, device):
    """Run each side in its own process on the CPU. `dataset` must have SNAP's file layout."""
    paths = run_in_subprocess(locate_files, dataset)
    num_edges, seconds, memory = run_in_subprocess(
        measure_graph_builder, build_graph_with_lbsn_pyg, paths
    )
    num_peer_edges, peer_seconds, peer_memory = run_in_subprocess(
        measure_graph_builder, build_graph_with_pandas, paths
    )
    np.testing.assert_allclose(num_edges, num_peer_edges, rtol=1e-4)
    return {
        "pandas and PyG script": f"{format_duration(peer_seconds)}, {peer_memory}",
        "read and to_hetero_data": f"{format_comparison(peer_seconds, seconds)}, {memory}",
        **run_in_subprocess(measure_stages, paths),
    }
