"""Numerically safe helpers that the layers and models share."""

import torch
from torch import Tensor


def get_accumulation_dtype(x: Tensor) -> torch.dtype:
    """Return the dtype in which to sum elements of `x`: float64 for float64, else float32."""
    return torch.promote_types(x.dtype, torch.float32)


def promote_to_float32(x: Tensor) -> Tensor:
    """Convert `x` to its accumulation dtype. A float64 tensor is returned unchanged."""
    return x.to(get_accumulation_dtype(x))


def compute_inverse_sqrt(degree: Tensor) -> Tensor:
    """Return `degree ** -0.5`, with 1 instead of infinity for nodes of degree 0."""
    return degree.masked_fill(degree == 0, 1).rsqrt()
