"""The base class of the loaders, which implements the `DataLoader` interface."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch_geometric.data import Batch, HeteroData

from lbsn_pyg.data.hetero import get_device, validate_graph
from lbsn_pyg.loader.arguments import InputNodes, check_integer, resolve_input_nodes
from lbsn_pyg.loader.batch_groups import BatchGroupDataset, NodeSampler
from lbsn_pyg.loader.batch_keys import BatchKeySampler, SeedSampler
from lbsn_pyg.loader.batching import SubgraphBatcher
from lbsn_pyg.loader.normalization import compute_saint_norms

type Transform = Callable[[Batch], Any]


class SubgraphLoader(DataLoader):
    """Loads batches of random induced subgraphs. A subclass implements `node_sampler`.

    A batch is a PyG `Batch` of `HeteroData` on the graph's device. It has every node type and edge
    type of the graph, with sliced attributes and with the original indices in `n_id` and `e_id`.
    It also has the pairs of an `edge_label_index` that lie within one subgraph, and their labels.

    Args:
        data: The graph.
        num_subgraphs: The number of subgraphs per epoch.
        batch_size: The number of subgraphs per batch.
        seed: Determines the batches, for any number of workers. Each epoch and each distributed
            rank gets different ones. The default is drawn from torch's global generator.
        transform: A function that is applied to each batch.
        input_nodes: The nodes at which sampling may start: a node type, or a pair of a node type
            and indices or a mask, such as `("user", [0, 5])`. The default is all nodes.
        sample_coverage: If positive, batches have GraphSAINT's `node_norm` and `edge_norm`,
            estimated from subgraphs with `sample_coverage * data.num_nodes` nodes in total.
        **kwargs: Additional arguments of `DataLoader`, such as `num_workers`.

    Attributes:
        roots: The global node indices of `input_nodes`, or `None` for all nodes.

    Shapes:
        - **output:** `n_id` and `batch` `[num_nodes]` for each node type; `edge_index`
          `[2, num_edges]` and `e_id` `[num_edges]` for each edge type

    Example:
        >>> class FirstNodesLoader(SubgraphLoader):
        ...     def node_sampler(self):
        ...         return lambda count, generator: (torch.arange(count), torch.arange(count))
        >>> next(iter(FirstNodesLoader(data, batch_size=3)))["user"].n_id
        tensor([0, 1, 2])
    """

    def __init__(
        self,
        data: HeteroData,
        num_subgraphs: int = 2000,
        batch_size: int = 64,
        seed: int | None = None,
        transform: Transform | None = None,
        *,
        input_nodes: InputNodes = None,
        sample_coverage: int = 0,
        **kwargs: Any,
    ) -> None:
        validate_graph(data)
        self.data = data
        self.num_subgraphs = check_integer("num_subgraphs", num_subgraphs, minimum=1)
        self.seed = int(torch.randint(2**62, (), device="cpu")) if seed is None else seed
        self.transform = transform
        self.input_nodes, self.roots = input_nodes, resolve_input_nodes(data, input_nodes)
        self.sample_coverage = check_integer("sample_coverage", sample_coverage, minimum=0)
        batch_size = check_integer("batch_size", batch_size, minimum=1)

        # Lightning passes these arguments when it rebuilds a loader. Sampling is always random.
        for name in ("dataset", "collate_fn", "shuffle"):
            kwargs.pop(name, None)
        seeds = SeedSampler(check_integer("seed", self.seed, minimum=0), self.num_subgraphs)
        if kwargs.get("sampler") is None:
            kwargs["sampler"] = seeds
        super().__init__(seeds, batch_size, **kwargs)

        # The base class batches seeds, so Lightning can replace its sampler. An inner loader
        # converts each batch of seeds to a batch of subgraphs.
        sampler, batcher = self.node_sampler(), SubgraphBatcher(data)
        if self.sample_coverage:
            norms = compute_saint_norms(data, sampler, self.sample_coverage, self.seed)
            for key, (name, norm) in norms.items():
                batcher.add_attribute(key, name, norm)
        dataset = BatchGroupDataset(sampler, batcher, get_device(data))
        for name in ("sampler", "batch_sampler", "drop_last"):
            kwargs.pop(name, None)
        keys = BatchKeySampler(self.batch_sampler, dataset.get_batches_per_group(batch_size))
        self._inner_loader = DataLoader(
            dataset, None, sampler=keys, collate_fn=transform or _identity, **kwargs
        )

    def node_sampler(self) -> NodeSampler:
        """Build the node sampler. This is called once, after `self.data` and `self.roots` are set.

        With `num_workers`, the result must be picklable.
        """
        raise NotImplementedError

    def __iter__(self) -> Any:
        with torch.device("cpu"):  # `DataLoader` draws the workers' seed on the default device.
            return iter(self._inner_loader)

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"{name}(num_subgraphs={self.num_subgraphs}, batch_size={self.batch_size})"


def _identity(batch: Batch) -> Batch:
    return batch
