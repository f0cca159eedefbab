"""Reading and validating a model's input for each node type: features, or node ids."""

from collections.abc import Mapping

from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg.errors import InputError, warn

type NodeInputs = dict[str, Tensor | None]
"""By node type: float rows `[num_nodes, channels]`, ids `[num_nodes]`, or `None` for all ids."""


def read_graph_inputs(
    data: HeteroData, num_nodes_dict: Mapping[str, int], in_channels: Mapping[str, int]
) -> NodeInputs:
    """Return `x` for the node types in `in_channels`, and `n_id` for the others.

    Args:
        data: The full graph or a subgraph.
        num_nodes_dict: The node types to read, with their sizes in the full graph.
        in_channels: The feature size of each node type that uses features.
    """
    inputs: NodeInputs = {}
    for node_type, num_nodes in num_nodes_dict.items():
        store = data[node_type] if node_type in data.node_types else {}
        if node_type in in_channels:
            inputs[node_type] = _check_features(node_type, store.get("x"), in_channels[node_type])
            continue
        if "x" in store:
            warn(
                f"The model ignores data[{node_type!r}].x. Delete it, or "
                f"{_format_in_channels_hint(node_type, store['x'])}."
            )
        if "n_id" not in store and getattr(store, "num_nodes", None) != num_nodes:
            raise InputError(
                f"The model was built for {num_nodes} {node_type!r} nodes. For a subgraph, set "
                f"data[{node_type!r}].n_id."
            )
        inputs[node_type] = store.get("n_id")
    return inputs


def read_dict_inputs(
    x_dict: Mapping[str, Tensor],
    num_nodes_dict: Mapping[str, int],
    in_channels: Mapping[str, int],
    channels: int,
) -> NodeInputs:
    """Validate and return the entries of `x_dict`, like `read_graph_inputs`.

    A node type without features may also have vectors of size `channels`, which replace its id
    embeddings.
    """
    is_full_graph = all(
        len(x) == num_nodes_dict.get(node_type, len(x)) for node_type, x in x_dict.items()
    )
    inputs: NodeInputs = {}
    for node_type in num_nodes_dict:
        x = x_dict.get(node_type)
        if node_type in in_channels:
            x = _check_features(node_type, x, in_channels[node_type])
        elif x is None and not is_full_graph:
            raise InputError(
                f"x_dict has no {node_type!r}. For a subgraph, pass batch.n_id_dict | batch.x_dict."
            )
        elif x is not None and x.shape[1:] != ((channels,) if x.is_floating_point() else ()):
            raise InputError(
                f"x_dict[{node_type!r}] must be node ids or vectors of size {channels}, but has "
                f"shape {list(x.shape)}. For features, {_format_in_channels_hint(node_type, x)}."
            )
        inputs[node_type] = x
    return inputs


def _check_features(node_type: str, x: Tensor | None, num_features: int) -> Tensor:
    if x is None or not x.is_floating_point() or x.shape[1:] != (num_features,):
        actual = "missing" if x is None else f"{x.dtype} of shape {list(x.shape)}"
        raise InputError(
            f"in_channels requires {num_features} float features for {node_type!r} nodes, but "
            f"their `x` is {actual}."
        )
    return x


def _format_in_channels_hint(node_type: str, x: Tensor) -> str:
    return f"build the model with in_channels={{{node_type!r}: {x.shape[-1]}}}"
