"""Support for the edge masks that PyG's `Explainer` sets on a heterogeneous model."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lbsn_pyg.nn.conv.weighted_sum import BipartiteGraph, WeightedSum
from lbsn_pyg.schema import EdgeType


class MaskableSums(torch.nn.ModuleDict):
    """A parameter-free `WeightedSum` for each edge type, created on first access.

    `Explainer` sets the mask of an edge type on the layer that a `ModuleDict` stores under that
    edge type. This dictionary contains every edge type, so it receives every mask.
    """

    def __contains__(self, key: Any) -> bool:
        return isinstance(key, tuple) or super().__contains__(key)

    def __getitem__(self, key: Any) -> Any:
        name = "__".join(key).replace(".", "#")
        if name not in self:
            self[name] = WeightedSum()
        return super().__getitem__(name)

    def connect_masks(
        self,
        out: Tensor,
        x_dict: Mapping[str, Tensor],
        edge_index_dict: Mapping[EdgeType, Tensor],
    ) -> Tensor:
        """Return `out` plus a zero that depends on all node features and edge masks.

        `GNNExplainer` raises an error for a mask without a gradient, which would happen for every
        node type and edge type that `out` does not depend on.
        """
        zero = sum(x[:0].sum() for x in x_dict.values() if x.is_floating_point())
        if has_edge_masks(self):
            for edge_type, edge_index in edge_index_dict.items():
                self_loops = BipartiteGraph(torch.zeros_like(edge_index), None, 1, 1)
                x = edge_index.new_zeros(1, 1).float()
                zero = zero + self[edge_type].sum_neighbors(x, self_loops).sum()
        return out + zero


def has_edge_masks(model: torch.nn.Module) -> bool:
    """Return whether an explainer has set an edge mask on any layer of `model`."""
    return any(getattr(module, "explain", False) for module in model.modules())
