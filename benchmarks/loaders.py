"""Subgraphs per second of the loaders, and speedup in edges per second over PyG's GraphSAINT."""

from functools import partial

import torch
from data_sources import load_split
from optional_dependencies import require_dependency
from reporting import format_speedup
from timing import measure_min_seconds
from torch_geometric.data import Batch, Data
from torch_geometric.loader import GraphSAINTRandomWalkSampler

from lbsn_pyg.loader import NodeHopLoader, RandomWalkLoader, UserWalkLoader
from lbsn_pyg.recommenders import SAPRec

with require_dependency("torch_sparse"):
    import torch_sparse  # noqa: F401  GraphSAINT needs it, but does not check on import.

DATASETS = ("nyc", "jakarta", "continent-0.01", "continent-0.1")
BATCH_SIZE, WALK_LENGTH = 64, 16


def create_graph_saint_sampler(data, num_subgraphs, num_roots=32):
    """Return a CPU sampler on the homogeneous form of `data`, without normalization statistics."""
    edge_index = data.to_homogeneous([], []).edge_index.cpu()
    graph = Data(edge_index=edge_index, n_id=torch.arange(data.num_nodes), num_nodes=data.num_nodes)
    return GraphSAINTRandomWalkSampler(
        graph, num_roots, WALK_LENGTH, num_steps=num_subgraphs, log=False
    )


class GraphSAINTLoader:
    """Iterable of GraphSAINT subgraphs on `device`, in batches of `BATCH_SIZE` if `collate`."""

    num_subgraphs = 4 * BATCH_SIZE

    def __init__(self, data, device, num_roots=32, collate=True):
        self.sampler = create_graph_saint_sampler(data, BATCH_SIZE, num_roots)
        self.device, self.collate = device, collate

    def __iter__(self):
        for _ in range(self.num_subgraphs // BATCH_SIZE):
            graphs = [Batch.from_data_list(list(self.sampler))] if self.collate else self.sampler
            yield from (graph.to(self.device) for graph in graphs)


def count_batches(loader):
    """Iterate over one epoch of `loader`, and return the number of batches."""
    return sum(1 for _ in loader)


def run_benchmark(dataset, device):
    """Return each loader's throughput and speedup."""
    train, _ = load_split(dataset)
    data = SAPRec().graph(train).to(device)
    attributed_data = train.to_hetero_data().to(device)
    loaders = {
        "GraphSAINT": GraphSAINTLoader(data, device),
        "GraphSAINT, not collated": GraphSAINTLoader(data, device, collate=False),
        "GraphSAINT, 4 walks": GraphSAINTLoader(data, device, num_roots=4),
        "RandomWalkLoader": RandomWalkLoader(data, num_subgraphs=1024),
        "RandomWalkLoader, all attributes": RandomWalkLoader(attributed_data, num_subgraphs=1024),
        "RandomWalkLoader, batch_size=1": RandomWalkLoader(data, num_subgraphs=512, batch_size=1),
        "NodeHopLoader": NodeHopLoader(data, num_subgraphs=1024),
        "UserWalkLoader": UserWalkLoader(data, num_subgraphs=2048),
        "UserWalkLoader, batch_size=512": UserWalkLoader(data, num_subgraphs=4096, batch_size=512),
    }
    edge_counts = {
        label: sum(batch.num_edges for batch in loader) for label, loader in loaders.items()
    }
    seconds = measure_min_seconds(
        {label: partial(count_batches, loader) for label, loader in loaders.items()}
    )
    seconds_per_edge = {label: seconds[label] / edge_counts[label] for label in loaders}
    return {
        label: f"{loader.num_subgraphs / seconds[label]:,.0f} "
        f"({format_speedup(seconds_per_edge['GraphSAINT'], seconds_per_edge[label])})"
        for label, loader in loaders.items()
    }
