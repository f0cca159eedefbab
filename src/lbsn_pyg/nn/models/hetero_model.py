"""The base class of the models that accept either a `HeteroData` or dictionaries of tensors."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch_geometric.data import HeteroData

from lbsn_pyg.nn.models.edge_masks import MaskableSums


class HeteroModel(nn.Module):
    """A model whose subclass implements `forward_graph` and `forward_tensors`."""

    forward_graph: Callable[..., Any]
    forward_tensors: Callable[..., Any]

    def __init__(self) -> None:
        super().__init__()
        self.maskable_sums = MaskableSums()

    def forward(self, data: HeteroData | dict[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        """Call `forward_graph` for a `HeteroData`, or `forward_tensors` for an `x_dict`."""
        method = self.forward_graph if isinstance(data, HeteroData) else self.forward_tensors
        return method(data, *args, **kwargs)


def score_pairs(z_source: Tensor, z_target: Tensor, edge_label_index: Tensor) -> Tensor:
    """Return the dot product of each pair in `edge_label_index`, `[2, num_pairs]` or `[2]`."""
    source, target = edge_label_index.reshape(2, -1)
    return (z_source.index_select(0, source) * z_target.index_select(0, target)).sum(1)
