"""Time of an HGCNR training step, and speedup over the same model built from `HeteroConv`.

Both sides have the same weights and batches, and are checked to produce the same embeddings. Like
lbsn_pyg, the peer normalizes the edges once for all layers and uses fused Adam. Its `SparseTensor`
variant needs torch-sparse.
"""

import math
import warnings
from functools import partial

import torch
import torch.nn.functional as F
from data_sources import load_split
from optimization import create_training_step, run_optimizer_step
from reporting import format_duration, format_speedup
from timing import measure_min_seconds
from torch import nn
from torch_geometric.nn import GCNConv, GraphConv, HeteroConv
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from lbsn_pyg.recommenders import HGCNRRecommender
from lbsn_pyg.schema import POI, REV_VISITS, USER, VISITS

DATASETS = ("foursquare-ca", "gowalla-5628", "continent-0.01")
CONFIGURATIONS = {
    "defaults": {},
    "paper's step": {"channels": 128, "pool_size": None, "hide_batch": False, "batch_share": 0.03},
}
# `HeteroConv` sums all messages to a node type, so each view is a node type with a single source.
SOURCE_BY_VIEW = {
    "social": "social",
    "checkin": "visitors",
    "visitors": "checkin",
    "next_pois": "next_pois",
    "user_rating": POI,
    "poi_rating": USER,
    "sequels": "next_pois",
    "prequels": "visitors",
}
FINAL_LAYER_VIEWS = ("sequels", "prequels")


def convert_to_pyg_conv(conv):
    """Return a PyG layer with the weights and the output of the `HGCNRConv` `conv`."""
    channels = conv.out_channels
    if conv.lin_root is None:
        pyg_conv = GCNConv(channels, channels, normalize=False, bias=False)
        pyg_conv.lin.load_state_dict(conv.lin_neighbors.state_dict())
    else:
        pyg_conv = GraphConv(channels, channels, bias=False)
        pyg_conv.lin_rel.load_state_dict(conv.lin_neighbors.state_dict())
        pyg_conv.lin_root.load_state_dict(conv.lin_root.state_dict())
    return pyg_conv


class PyGHGCNR:
    """Trainer for a copy of the model of `objective` that consists of PyG layers."""

    def __init__(self, objective, use_sparse_tensor):
        self.objective, self.use_sparse_tensor = objective, use_sparse_tensor
        self.reference_model = model = objective.model
        self.embeddings, self.projections = (
            nn.ParameterDict({side: modules[side].weight.clone() for side in (USER, POI)})
            for modules in (model.inputs, model.projections)
        )
        layers = [{} for _ in range(model.num_layers + 1)]
        for view, convs in model.convs.items():
            view_layers = layers[-1:] if view in FINAL_LAYER_VIEWS else layers
            for layer, conv in zip(view_layers, convs, strict=False):
                layer[SOURCE_BY_VIEW[view], "to", view] = convert_to_pyg_conv(conv)
        self.layers = nn.ModuleList(HeteroConv(convs) for convs in layers if convs)
        modules = nn.ModuleList([self.embeddings, self.projections, self.layers])
        self.parameters = list(modules.to(objective.data[VISITS].edge_index.device).parameters())
        self.optimizer = torch.optim.Adam(self.parameters, 1e-3, fused=True)
        self.full_graph_edges = self.build_edges(objective.data)

    def build_edges(self, data, edge_types=None):
        """Return the normalized (edges, weights) of each view that uses one of `edge_types`."""
        edges, model = {}, self.reference_model
        for view, (index, weight) in model.subgraphs(data, False, edge_types).items():
            if not weight.all():
                index, weight = index[:, weight != 0], weight[weight != 0]
            if self.use_sparse_tensor:
                source_type, _, target_type = model.reader.edge_types[view]
                size = data[target_type].num_nodes, data[source_type].num_nodes
                index, weight = SparseTensor.from_edge_index(index.flip(0), weight, size), None
            edges[SOURCE_BY_VIEW[view], "to", view] = index, weight
        return edges

    def compute_embeddings(self, edges):
        """Return the user and POI embeddings for the result of `build_edges`."""
        model = self.reference_model
        h = {view: self.embeddings[model.reader.edge_types[view][2]] for view in model.convs}
        h.update(self.embeddings.items())
        edge_index_dict = {edge_type: index for edge_type, (index, _) in edges.items()}
        edge_weight_dict = {edge_type: weight for edge_type, (_, weight) in edges.items()}
        for layer in self.layers:
            h |= layer(h, edge_index_dict, edge_weight_dict=edge_weight_dict)
        return {
            side: F.linear(torch.cat([h[block] for block in blocks], 1), self.projections[side])
            for side, blocks in model.blocks.items()
        }

    def run_step(self, is_target):
        """Run one BPR step on the visit edges that the mask `is_target` selects."""
        objective, edges = self.objective, self.full_graph_edges
        options, visits, sampler = objective.options, objective.data[VISITS], objective.negatives
        if options.hide_batch:
            subset = dict.fromkeys((VISITS, REV_VISITS), (~is_target).nonzero()[:, 0])
            edges = edges | self.build_edges(objective.data.edge_subgraph(subset), subset)
        z = self.compute_embeddings(edges)
        user, poi = visits.edge_index[:, is_target]
        z_user = z[USER].index_select(0, user)
        positive_score = (z_user * z[POI].index_select(0, poi)).sum(1)
        if options.pool_size is None:
            negative_score = (z_user * z[POI].index_select(0, sampler.sample(user))).sum(1)
        else:
            pool, visited_index = sampler.sample_pool(options.pool_size)
            scores = z[USER] @ z[POI].index_select(0, pool).T
            scores[visited_index[0], visited_index[1]] = -1e30
            negative_score = scores.logsumexp(1).index_select(0, user) + math.log(30 / len(pool))
        squared_norm = sum(weight.square().sum() for weight in self.parameters)
        penalty = options.l2 / visits.num_edges * squared_norm
        loss = F.softplus(negative_score - positive_score).mean() + penalty
        run_optimizer_step(self.optimizer, loss)


def compare_step_times(lbsn, configuration, device):
    """Return the step time and the speedups for a key of `CONFIGURATIONS`."""
    recommender = HGCNRRecommender(sampled=False, **CONFIGURATIONS[configuration])
    objective = recommender.create_objective(lbsn, device)
    peers = {"edge lists": PyGHGCNR(objective, use_sparse_tensor=False)}
    if WITH_TORCH_SPARSE:
        peers["SparseTensor"] = PyGHGCNR(objective, use_sparse_tensor=True)
    with torch.no_grad():
        expected = objective.model(objective.data)
        for peer in peers.values():
            torch.testing.assert_close(peer.compute_embeddings(peer.full_graph_edges), expected)

    batch = next(iter(objective.batches()))
    steps = {"lbsn_pyg": create_training_step(objective)}
    steps |= {label: peer.run_step for label, peer in peers.items()}
    seconds = measure_min_seconds({label: partial(step, batch) for label, step in steps.items()})
    column = {f"{configuration}, lbsn_pyg": format_duration(seconds["lbsn_pyg"])}
    for label in ("edge lists", "SparseTensor"):
        column[f"{configuration}, speedup over {label}"] = (
            format_speedup(seconds[label], seconds["lbsn_pyg"])
            if label in peers
            else "torch_sparse is not installed"
        )
    return column


def run_benchmark(dataset, device):
    """Return the step time and the speedups for each of `CONFIGURATIONS`."""
    warnings.filterwarnings("ignore", "There exist node types|Sparse CSR tensor support")
    train, column = load_split(dataset)[0], {}
    for configuration in CONFIGURATIONS:
        column |= compare_step_times(train, configuration, device)
    return column
