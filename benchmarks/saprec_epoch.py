"""Time of a SAPRec epoch, and speedup over GraphSAINT with PyG's `DeepGraphInfomax`.

Both sides sample 32 walks of 16 steps per subgraph, propagate once at dimension 128, and run one
fused Adam step per 32 subgraphs. The peer runs part of an epoch, and its time is extrapolated.
"""

import torch
from data_sources import load_split
from loaders import create_graph_saint_sampler
from optional_dependencies import require_dependency
from reporting import format_comparison, format_duration
from timing import measure_min_seconds
from torch_geometric.nn import DeepGraphInfomax, LGConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from lbsn_pyg.recommenders import SAPRec
from lbsn_pyg.recommenders.training.loop import train

with require_dependency("torch_sparse"):
    from torch_sparse import SparseTensor

DATASETS = ("nyc", "jakarta", "continent-0.01", "continent-0.1")
CHANNELS, BATCH_SIZE = SAPRec.dim, SAPRec.batch_size
NUM_PEER_SUBGRAPHS = 4 * BATCH_SIZE


class PeerEncoder(torch.nn.Module):
    """Node embeddings with sparse gradients, followed by one `LGConv`."""

    def __init__(self, num_nodes):
        super().__init__()
        self.embedding = torch.nn.Embedding(num_nodes, CHANNELS, sparse=True)
        self.conv = LGConv(normalize=False)
        torch.nn.init.xavier_uniform_(self.embedding.weight)

    def forward(self, n_id, adj_t):
        return self.conv(self.embedding(n_id), adj_t)


def create_peer_training_loop(data, device):
    """Return a function that trains the peer on `NUM_PEER_SUBGRAPHS` subgraphs of `data`.

    For speed, it normalizes each subgraph once and accumulates sparse gradients in place.
    """
    num_nodes, sampler = data.num_nodes, create_graph_saint_sampler(data, NUM_PEER_SUBGRAPHS)
    model = DeepGraphInfomax(
        CHANNELS,
        PeerEncoder(num_nodes),
        summary=lambda h, *_: h.mean(0).sigmoid(),
        corruption=lambda n_id, adj_t: (torch.randint_like(n_id, num_nodes), adj_t),
    ).to(device)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def run_training_loop():
        # `DeepGraphInfomax` has a single summary vector, so subgraphs cannot be batched.
        for subgraph_count, subgraph in enumerate(sampler, 1):
            subgraph, size = subgraph.to(device), (subgraph.num_nodes,) * 2
            adj_t = SparseTensor.from_edge_index(
                subgraph.edge_index, sparse_sizes=size, is_sorted=True, trust_data=True
            )
            model.loss(*model(subgraph.n_id, gcn_norm(adj_t))).backward()
            if subgraph_count % BATCH_SIZE == 0:
                optimizer.step()
                optimizer.zero_grad(set_to_none=False)

    return run_training_loop


def run_benchmark(dataset, device):
    """Return the epoch time of both sides."""
    lbsn, saprec = load_split(dataset)[0], SAPRec()
    data, objective = saprec.graph(lbsn).to(device), saprec.create_objective(lbsn, device)
    functions = {
        "peer": create_peer_training_loop(data, device),
        "lbsn_pyg": lambda: train(objective, 1, progress=False),
    }
    seconds = measure_min_seconds(functions, num_rounds=3)
    peer_seconds = seconds["peer"] * saprec.num_subgraphs / NUM_PEER_SUBGRAPHS
    return {
        "Stock PyG": format_duration(peer_seconds),
        "saprec": format_comparison(peer_seconds, seconds["lbsn_pyg"]),
    }
