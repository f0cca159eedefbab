"""Accessors and validation for any `HeteroData`."""

from itertools import product

import lbsn_pyg._compat  # noqa: F401

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import EdgeStorage

from lbsn_pyg.errors import InputError
from lbsn_pyg.schema import ACTIVE_AT, BUSY_AT, CHECKIN_PREFIX, FRIEND, TRANSITION, VISITS


def get_device(data: HeteroData) -> torch.device:
    """Return the device of the tensors in `data`, or the CPU if it has none."""
    values = (value for store in reversed(data.stores) for value in store.values())
    devices = (value.device for value in values if isinstance(value, Tensor))
    return next(devices, torch.device("cpu"))


def get_friend_edges(data: HeteroData) -> Tensor:
    """Return the `edge_index` of the friendships, which is empty if `data` has none."""
    if FRIEND in data.edge_types:
        return data[FRIEND].edge_index
    return torch.empty(2, 0, dtype=torch.long, device=get_device(data))


def get_checkin_attributes(data: HeteroData) -> dict[str, Tensor]:
    """Return the graph-level `checkin_*` attributes of `data`, by their name without the prefix."""
    return {
        name.removeprefix(CHECKIN_PREFIX): values
        for name, values in data.stores[0].items()
        if name.startswith(CHECKIN_PREFIX)
    }


def get_visible_checkins(data: HeteroData) -> dict[str, Tensor]:
    """Return `get_checkin_attributes(data)`, limited to the period that the edges cover.

    PyG's `up_to` and `snapshot` filter edges but not graph-level attributes, and do not record
    their limits. The first and last edge `time` are the closest bounds that are known.
    """
    checkins = get_checkin_attributes(data)
    edge_times = [
        store.time
        for edge_type, store in data.edge_items()
        if edge_type in (VISITS, ACTIVE_AT, BUSY_AT, TRANSITION) and "time" in store
    ]
    if not edge_times or "time" not in checkins:
        return checkins
    edge_time, time = torch.cat(edge_times), checkins["time"].long()
    is_visible = torch.zeros_like(time, dtype=torch.bool)
    if len(edge_time):
        is_visible = (time >= edge_time.min()) & (time <= edge_time.max())
    return {name: values[is_visible] for name, values in checkins.items()}


def to_plain_tensor(edge_index: Tensor) -> Tensor:
    """Return `edge_index` as a `Tensor`, unwrapping an `EdgeIndex`."""
    return edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index


def get_edge_index_names(store: EdgeStorage) -> list[str]:
    """Return the attributes of `store` that hold node pairs: `edge_index` and the label indices."""
    return ["edge_index", *(name for name in store if name.endswith("edge_label_index"))]


def validate_graph(data: HeteroData) -> None:
    """Raise `InputError` unless all node counts are known and all node indices are in range.

    The samplers' kernels do not check bounds.
    """
    if not isinstance(data, HeteroData):
        raise InputError(
            f"A loader takes a HeteroData, not {type(data).__name__}. Use lbsn.to_hetero_data(), "
            "dataset[0] or data.to_heterogeneous()."
        )
    num_nodes = {node_type: store.num_nodes for node_type, store in data.node_items()}
    endpoint_types = [node_type for edge_type in data.edge_types for node_type in edge_type[::2]]
    for node_type in [*num_nodes, *endpoint_types]:
        if num_nodes.get(node_type) is None:
            raise InputError(f"The number of nodes is unknown. Set data[{node_type!r}].num_nodes.")
    if not sum(num_nodes.values()):
        raise InputError("The graph has no nodes.")
    for edge_type, store in data.edge_items():
        if "edge_index" not in store:
            raise InputError(f"{edge_type} has no edge_index. Set it, or delete the edge type.")
        for name, side in product(get_edge_index_names(store), (0, 1)):
            indices, node_type = store[name][side], edge_type[2 * side]
            if len(indices) and not 0 <= indices.min() <= indices.max() < num_nodes[node_type]:
                raise InputError(
                    f"The {name} of {edge_type} points outside the {num_nodes[node_type]} "
                    f"{node_type!r} nodes. Correct it, or data[{node_type!r}].num_nodes."
                )
