"""The seeds that determine each batch. The main process generates them for all workers."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched, groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset, Sampler


@dataclass(eq=False)
class SeedSampler(Sampler[int], Dataset[int]):
    """Yields a seed for each subgraph, which depends on `seed`, the epoch and the process rank."""

    seed: int
    num_subgraphs: int
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch that the next iteration produces."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank = torch.distributed.get_rank() if is_distributed else 0
        rng = np.random.default_rng([self.seed, self.epoch, rank])
        self.epoch += 1
        return iter(rng.integers(2**63, size=self.num_subgraphs).tolist())

    def __getitem__(self, seed: int) -> int:
        return seed

    def __len__(self) -> int:
        return self.num_subgraphs


class BatchKey(NamedTuple):
    """Identifies a batch by the seeds of all batches in its group, and its index in the group."""

    seeds: tuple[int, ...]
    batch_size: int
    batch_index: int


@dataclass
class BatchKeySampler:
    """Groups consecutive batches of seeds that have equal size, and yields a key for each."""

    seed_batches: Any
    batches_per_group: int

    def __iter__(self) -> Iterator[BatchKey]:
        for batch_size, batches in groupby(self.seed_batches, len):
            for seeds in batched((batch[0] for batch in batches), self.batches_per_group):
                yield from (BatchKey(seeds, batch_size, index) for index in range(len(seeds)))

    def __len__(self) -> int:
        return len(self.seed_batches)
