"""The inputs of `LightDGI`: node features, or indices into its shared embedding table."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg.errors import InputError
from lbsn_pyg.loader.merged import compute_node_offsets
from lbsn_pyg.nn.models.node_inputs import NodeInputs, read_dict_inputs, read_graph_inputs


class InputReader:
    """Converts a graph or an `x_dict` to float features or embedding indices by node type.

    The node types without features share one embedding table, in which they are consecutive.

    Args:
        num_nodes_dict, in_channels: See `LightDGI`.
        reads_all_features: Whether to also read the features that `in_channels` does not list.
    """

    def __init__(
        self,
        num_nodes_dict: Mapping[str, int],
        in_channels: Mapping[str, int],
        reads_all_features: bool,
    ) -> None:
        if not isinstance(num_nodes_dict, Mapping):
            raise InputError(
                "num_nodes_dict must be a mapping such as data.num_nodes_dict, not "
                f"{type(num_nodes_dict).__name__}."
            )
        if not isinstance(in_channels, Mapping) or in_channels.keys() - num_nodes_dict.keys():
            raise InputError(
                f"in_channels must map node types from {list(num_nodes_dict)} to feature sizes, "
                f"not {in_channels!r}."
            )
        self.num_nodes_dict, self.in_channels = dict(num_nodes_dict), dict(in_channels)
        self.reads_all_features = reads_all_features
        sizes = {key: size for key, size in num_nodes_dict.items() if key not in in_channels}
        self.offsets, self.num_embeddings = compute_node_offsets(sizes), sum(sizes.values())

    def read_graph(self, data: HeteroData, device: torch.device) -> dict[str, Tensor]:
        """Return the inputs of the node types in `data`."""
        x_dict = {node_type: store.x for node_type, store in data.node_items() if "x" in store}
        sizes = self._get_num_nodes(data.node_types)
        inputs = read_graph_inputs(data, sizes, self._get_feature_sizes(x_dict))
        return self._convert_ids(inputs, device)

    def read_dict(
        self, x_dict: dict[str, Tensor], channels: int, device: torch.device
    ) -> dict[str, Tensor]:
        """Return the inputs of all node types. Vectors of size `channels` may replace ids."""
        sizes = self._get_num_nodes(x_dict) | self.num_nodes_dict
        inputs = read_dict_inputs(x_dict, sizes, self._get_feature_sizes(x_dict), channels)
        return self._convert_ids(inputs, device)

    def corrupt_inputs(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Shuffle the features of each node type, or draw its embedding indices uniformly."""
        corrupted = {}
        for node_type, x in inputs.items():
            if x.is_floating_point():
                corrupted[node_type] = x[torch.randperm(len(x), device=x.device)]
            else:
                ids = torch.randint_like(x, max(self.num_nodes_dict[node_type], 1))
                corrupted[node_type] = ids + self.offsets[node_type]
        return corrupted

    def _get_num_nodes(self, node_types: Collection[str]) -> dict[str, int]:
        if unknown := sorted(set(node_types) - self.num_nodes_dict.keys()):
            raise InputError(
                f"The node types {unknown} are not in the model's num_nodes_dict, which has "
                f"{list(self.num_nodes_dict)}."
            )
        return {node_type: self.num_nodes_dict[node_type] for node_type in node_types}

    def _get_feature_sizes(self, x_dict: dict[str, Tensor]) -> dict[str, int]:
        if not self.reads_all_features:
            return self.in_channels
        return {key: x.size(-1) for key, x in x_dict.items() if x.dim() > 1} | self.in_channels

    def _convert_ids(self, inputs: NodeInputs, device: torch.device) -> dict[str, Tensor]:
        """Replace node ids by embedding indices, and keep float inputs."""
        converted = {}
        for node_type, x in inputs.items():
            if x is None:
                x = torch.arange(self.num_nodes_dict[node_type], device=device)
            converted[node_type] = x if x.is_floating_point() else x + self.offsets[node_type]
        return converted
