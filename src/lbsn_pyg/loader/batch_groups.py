"""Sampling of small batches in groups, which amortizes the fixed cost of each tensor operation."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset, get_worker_info
from torch_geometric.data import Batch

from lbsn_pyg.loader.assembly import BatchGroup
from lbsn_pyg.loader.batch_keys import BatchKey
from lbsn_pyg.loader.batching import SubgraphBatcher

type NodeSampler = Callable[[int, torch.Generator], tuple[Tensor, Tensor]]
"""Maps a number of subgraphs and a generator to (subgraph index, global node index) pairs."""

# Small batches are combined up to these limits: per call of the node sampler, and per group.
_MAX_SUBGRAPHS_PER_CALL, _MAX_NODES_PER_CALL = 32, 2**14
_MAX_SUBGRAPHS_PER_GROUP, _MAX_NODES_PER_GROUP = 512, 2**15

_NUM_TRIAL_SUBGRAPHS = 4
"""The number of subgraphs that are sampled once to estimate the size of a subgraph."""


class _CachedGroup(NamedTuple):
    last_key: BatchKey
    batch_indices: range
    group: BatchGroup

    def has_pending_batch(self, key: BatchKey) -> bool:
        """Return whether the group contains the batch for `key` and has not yet returned it."""
        is_same_group = key[:2] == self.last_key[:2] and key.batch_index in self.batch_indices
        return is_same_group and key.batch_index > self.last_key.batch_index


class BatchGroupDataset(Dataset[Batch]):
    """Maps a `BatchKey` to its batch. The result is the same in every worker process."""

    def __init__(
        self, sampler: NodeSampler, batcher: SubgraphBatcher, device: torch.device
    ) -> None:
        self.sampler, self.batcher, self.device = sampler, batcher, device
        _, nodes = sampler(_NUM_TRIAL_SUBGRAPHS, self._create_generator(0))
        self._nodes_per_subgraph = len(nodes) // _NUM_TRIAL_SUBGRAPHS + 1
        self._cache: _CachedGroup | None = None

    def get_batches_per_group(self, batch_size: int) -> int:
        """Return the group size, which is a multiple of the batches per sampler call."""
        per_call = self._count_batches(_MAX_SUBGRAPHS_PER_CALL, _MAX_NODES_PER_CALL, batch_size)
        limit = self._count_batches(_MAX_SUBGRAPHS_PER_GROUP, _MAX_NODES_PER_GROUP, batch_size)
        return limit // per_call * per_call

    def __getitem__(self, key: BatchKey) -> Batch:
        if self._cache is not None and self._cache.has_pending_batch(key):
            _, batch_indices, group = self._cache
        else:
            worker = get_worker_info()  # Keys go to the workers in round-robin order.
            stride = worker.num_workers if worker else 1
            batch_indices = range(key.batch_index, len(key.seeds), stride)
            subgraph, node = self._sample_nodes(key, batch_indices)
            group = self.batcher.induce_group(subgraph, node, key.batch_size, len(batch_indices))
        is_last = key.batch_index == batch_indices[-1]
        self._cache = None if is_last else _CachedGroup(key, batch_indices, group)
        return self.batcher.build_batch(group, batch_indices.index(key.batch_index))

    def _sample_nodes(self, key: BatchKey, batch_indices: range) -> tuple[Tensor, Tensor]:
        """Return the (subgraph, node) pairs of `batch_indices`, with subgraphs numbered from 0."""
        seeds, batch_size, _ = key
        per_call = self._count_batches(_MAX_SUBGRAPHS_PER_CALL, _MAX_NODES_PER_CALL, batch_size)
        subgraphs, nodes = [], []
        for first_batch in sorted({index - index % per_call for index in batch_indices}):
            num_subgraphs = min(per_call, len(seeds) - first_batch) * batch_size
            subgraph, node = self.sampler(num_subgraphs, self._create_generator(seeds[first_batch]))
            subgraphs.append(subgraph + first_batch * batch_size)
            nodes.append(node)
        subgraph, node = torch.cat(subgraphs), torch.cat(nodes)
        if len(batch_indices) == len(seeds):
            return subgraph, node
        batch_offset = subgraph // batch_size - batch_indices.start
        is_selected = (batch_offset >= 0) & (batch_offset % batch_indices.step == 0)
        subgraph = batch_offset // batch_indices.step * batch_size + subgraph % batch_size
        return subgraph[is_selected], node[is_selected]

    def _count_batches(self, max_subgraphs: int, max_nodes: int, batch_size: int) -> int:
        """Return the number of batches that fit within both limits, but at least 1."""
        return max(1, min(max_subgraphs, max_nodes // self._nodes_per_subgraph) // batch_size)

    def _create_generator(self, seed: int) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(seed)
