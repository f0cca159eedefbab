"""GraphSAINT's normalization coefficients, which correct the bias of a node sampler."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg.data.hetero import get_device
from lbsn_pyg.loader.batch_groups import BatchGroupDataset, NodeSampler
from lbsn_pyg.loader.batch_keys import BatchKey
from lbsn_pyg.loader.batching import SubgraphBatcher

_BATCH_SIZE = 64


def compute_saint_norms(
    data: HeteroData, sampler: NodeSampler, sample_coverage: int, seed: int
) -> dict[Any, tuple[str, Tensor]]:
    """Estimate the `node_norm` or `edge_norm` of each type, as (attribute name, values).

    Subgraphs are sampled until they contain `sample_coverage * data.num_nodes` nodes in total.
    """
    structure, device = _copy_structure(data), get_device(data)
    dataset = BatchGroupDataset(sampler, SubgraphBatcher(structure), device)
    sizes = structure.num_nodes_dict | {key: store.num_edges for key, store in data.edge_items()}
    counts = {key: torch.zeros(size, device=device) for key, size in sizes.items()}
    rng = np.random.default_rng(seed)
    num_subgraphs = num_nodes = 0
    while num_nodes < sample_coverage * data.num_nodes:
        batch = dataset[BatchKey((int(rng.integers(2**63)),), _BATCH_SIZE, 0)]
        for key, count in counts.items():
            ids = batch[key]["n_id" if isinstance(key, str) else "e_id"]
            count.index_add_(0, ids, count.new_ones(len(ids)))
        num_subgraphs, num_nodes = num_subgraphs + batch.num_graphs, num_nodes + batch.num_nodes
    # A node or edge that was never sampled counts once, which keeps its coefficient finite.
    counts = {key: count.clamp_(min=1) for key, count in counts.items()}
    norms = {}
    for node_type in data.node_types:
        norms[node_type] = "node_norm", num_subgraphs / counts[node_type] / data.num_nodes
    for edge_type, store in data.edge_items():
        target_counts = counts[edge_type[2]].index_select(0, store.edge_index[1])
        norms[edge_type] = "edge_norm", target_counts / counts[edge_type]
    return norms


def _copy_structure(data: HeteroData) -> HeteroData:
    """Return `data` without attributes, so that `n_id` and `e_id` of a batch index into `data`."""
    structure = HeteroData(
        {key: {"num_nodes": store.num_nodes} for key, store in data.node_items()}
    )
    for edge_type, store in data.edge_items():
        structure[edge_type].edge_index = store.edge_index
    return structure
