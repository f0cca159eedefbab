"""Validation of the loaders' arguments."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg.data.hetero import get_device
from lbsn_pyg.errors import InputError
from lbsn_pyg.loader.merged import get_node_offsets
from lbsn_pyg.ops.bounds import validate_indices
from lbsn_pyg.ops.segments import find_nonzero

type InputNodes = str | tuple[str, Any] | None


def check_integer(name: str, value: int, minimum: int) -> int:
    """Return the argument `value` as an `int`, or raise `InputError` if it is below `minimum`."""
    if not isinstance(value, Integral) or value < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def resolve_input_nodes(data: HeteroData, input_nodes: InputNodes) -> Tensor | None:
    """Convert `input_nodes` to global node indices. `None` stands for all nodes."""
    if input_nodes is None:
        return None
    node_type, nodes = input_nodes if isinstance(input_nodes, tuple) else (input_nodes, None)
    if not isinstance(node_type, str) or node_type not in data.node_types:
        raise InputError(
            f"input_nodes must be one of {data.node_types} or a (node type, indices) pair, but its "
            f"node type is {node_type!r}."
        )
    num_nodes, device = data[node_type].num_nodes, get_device(data)
    if nodes is None:
        nodes = torch.arange(num_nodes, device=device)
    nodes = torch.as_tensor(nodes, device=device)
    if nodes.dtype == torch.bool and nodes.shape == (num_nodes,):
        nodes = find_nonzero(nodes)
    if nodes.dim() != 1 or not len(nodes) or nodes.dtype == torch.bool or nodes.is_floating_point():
        raise InputError(
            f"input_nodes must select at least one {node_type!r} node, with integer indices or a "
            f"mask of length {num_nodes}."
        )
    validate_indices("input_nodes", nodes, num_nodes)
    return nodes.long() + get_node_offsets(data)[node_type]
