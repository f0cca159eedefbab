"""Data-parallel training in the processes that `torchrun` starts."""

import atexit
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class DistributedContext:
    """The process group that fits one model. The default instance is a single process.

    Attributes:
        rank: The index of this process in the group.
        size: The number of processes.
    """

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> Self:
        """Return the context of the default process group, initializing the group if necessary.

        The backend is torch's default for `device`. Outside `torchrun`, the size is 1.
        """
        if not (dist.is_available() and dist.is_initialized()):
            if int(os.environ.get("WORLD_SIZE", 1)) == 1:
                return cls()
            dist.init_process_group(dist.get_default_backend_for_device(device))
            atexit.register(_destroy_process_group)
        if device.type == "cuda":
            torch.cuda.set_device(device)  # NCCL's object collectives use the current device.
        return cls(dist.get_rank(), dist.get_world_size())

    def wrap_module(
        self, module: torch.nn.Module, get_batches: Callable[[], Iterable]
    ) -> torch.nn.Module:
        """Wrap `module` in `DistributedDataParallel`, unless there is only one process.

        Args:
            module: A module that maps a batch to a scalar loss.
            get_batches: Returns an epoch's batches. A forward and backward pass on the first one
                initializes lazy layers and detects the parameters that receive no gradient.
        """
        if self.size == 1:
            return module
        with torch.enable_grad():
            for batch in islice(get_batches(), 1):
                module(batch).backward()
        has_unused = any(p.requires_grad and p.grad is None for p in module.parameters())
        return DistributedDataParallel(module, find_unused_parameters=any(self.gather(has_unused)))

    def broadcast_state(self, state: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
        """Return rank 0's `state` on `device`. The ranks can differ in buffers and by rounding."""
        if self.size == 1:
            return state
        objects = [{name: tensor.cpu() for name, tensor in state.items()}]
        dist.broadcast_object_list(objects)
        return {name: tensor.to(device) for name, tensor in objects[0].items()}

    def gather(self, value: Any) -> list[Any]:
        """Return the `value` of every rank, in rank order (an all-gather)."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def get_shard_size(self, total_size: int) -> int:
        """Return `total_size` divided by the number of processes, rounded up."""
        return -(-total_size // self.size)


def get_local_gpu() -> torch.device:
    """Return the GPU with index `LOCAL_RANK`, or the current GPU outside `torchrun`."""
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))


def _destroy_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
