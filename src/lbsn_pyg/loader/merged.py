"""A heterogeneous graph in global node indices, which number the node types consecutively."""

from collections.abc import Mapping
from itertools import accumulate

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg.data.hetero import get_device, to_plain_tensor
from lbsn_pyg.sampler import Neighbors


def compute_node_offsets(num_nodes_dict: Mapping[str, int]) -> dict[str, int]:
    """Return the global index of the first node of each type in `num_nodes_dict`."""
    return dict(zip(num_nodes_dict, accumulate(num_nodes_dict.values(), initial=0), strict=False))


def get_node_offsets(data: HeteroData) -> dict[str, int]:
    """Return the global index of the first node of each type, in the order of `data.node_types`."""
    return compute_node_offsets({key: store.num_nodes for key, store in data.node_items()})


def merge_edge_indices(data: HeteroData) -> Tensor:
    """Return `data.to_homogeneous().edge_index` without converting any other attribute."""
    offsets = get_node_offsets(data)
    sizes = [store.edge_index.size(1) for store in data.edge_stores]
    merged = torch.empty(2, sum(sizes), dtype=torch.long, device=get_device(data))
    for ((source, _, target), store), out in zip(
        data.edge_items(), merged.split(sizes, dim=1), strict=True
    ):
        torch.add(store.edge_index[0], offsets[source], out=out[0])
        torch.add(store.edge_index[1], offsets[target], out=out[1])
    return merged


def build_merged_neighbors(data: HeteroData) -> Neighbors:
    """Build the adjacency lists of all edge types together, in global node indices."""
    offsets = get_node_offsets(data)
    edge_lists = [
        (to_plain_tensor(store.edge_index), offsets[source], offsets[target])
        for (source, _, target), store in data.edge_items()
    ]
    return Neighbors(edge_lists or merge_edge_indices(data), data.num_nodes)
