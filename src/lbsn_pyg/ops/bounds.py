"""Bounds checks for indices that are passed to unchecked kernels."""

import torch
from torch import Tensor

from lbsn_pyg.errors import InputError


def validate_indices(name: str, indices: Tensor, size: int) -> None:
    """Raise `InputError` unless all `indices` are in `[0, size)`. `name` is for the message."""
    if not indices.numel():
        return
    minimum, maximum = torch.stack(indices.aminmax()).tolist()
    if minimum < 0 or maximum >= size:
        raise InputError(
            f"{name} must contain only indices in [0, {size}), but contains "
            f"{minimum if minimum < 0 else maximum}."
        )


def validate_edge_index(edge_index: Tensor, num_sources: int, num_targets: int) -> None:
    """Raise `InputError` if `edge_index` refers to a source or target that does not exist."""
    validate_indices("edge_index[0]", edge_index[0], num_sources)
    validate_indices("edge_index[1]", edge_index[1], num_targets)
