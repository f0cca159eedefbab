"""An exponential moving average of a module's parameters."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


class MovingAverage:
    """An exponential moving average, initialized with the parameters at the first `update`.

    Args:
        module: The module whose trainable parameters are averaged.
        decay: The weight of the previous average in each update. 0 disables averaging.
    """

    def __init__(self, module: torch.nn.Module, decay: float) -> None:
        self.parameters = [p for p in module.parameters() if p.requires_grad] if decay else []
        self.decay = decay
        self.averages: list[Tensor] = []

    @torch.no_grad()
    def update(self) -> None:
        """Move each average toward its parameter by `1 - decay`."""
        if not self.averages:
            self.averages = [parameter.clone() for parameter in self.parameters]
        for average, parameter in zip(self.averages, self.parameters, strict=True):
            average.lerp_(parameter, 1 - self.decay)

    @torch.no_grad()
    def swap_parameters(self) -> None:
        """Exchange the parameters with their averages. Does nothing before the first `update`."""
        for average, parameter in zip(self.averages, self.parameters, strict=False):
            current = parameter.clone()
            parameter.copy_(average)
            average.copy_(current)

    @contextmanager
    def use_averages(self) -> Iterator[None]:
        """Load the averages into the module, and restore its parameters on exit."""
        self.swap_parameters()
        try:
            yield
        finally:
            self.swap_parameters()
