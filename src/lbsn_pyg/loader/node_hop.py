"""The loader for SAPRec's node-level hop sampler."""

from typing import Any

from torch_geometric.data import HeteroData

from lbsn_pyg.loader.arguments import InputNodes, check_integer
from lbsn_pyg.loader.batch_groups import NodeSampler
from lbsn_pyg.loader.merged import build_merged_neighbors
from lbsn_pyg.loader.subgraph_loader import SubgraphLoader, Transform
from lbsn_pyg.sampler import NodeHopSampler


class NodeHopLoader(SubgraphLoader):
    """Samples subgraphs of any heterogeneous graph by breadth-first search from a random root.

    Args:
        data: The graph.
        num_nodes: The number of nodes per subgraph, unless fewer are reachable from the root.
        num_neighbors: The number of distinct neighbors that a node samples per round, from its
            outgoing edges of all types.
        num_subgraphs, batch_size, seed, transform, input_nodes, sample_coverage, **kwargs: See
            `SubgraphLoader`.

    Shapes:
        - **output:** a `Batch`, as described in `SubgraphLoader`

    Example:
        >>> loader = NodeHopLoader(data, num_nodes=30, batch_size=2, seed=0)
        >>> [subgraph.num_nodes for subgraph in next(iter(loader)).to_data_list()]
        [30, 30]
    """

    def __init__(
        self,
        data: HeteroData,
        num_nodes: int = 200,
        num_neighbors: int = 3,
        *,
        num_subgraphs: int = 2000,
        batch_size: int = 64,
        seed: int | None = None,
        transform: Transform | None = None,
        input_nodes: InputNodes = None,
        sample_coverage: int = 0,
        **kwargs: Any,
    ) -> None:
        self.num_nodes = check_integer("num_nodes", num_nodes, minimum=1)
        self.num_neighbors = check_integer("num_neighbors", num_neighbors, minimum=1)
        super().__init__(
            data,
            num_subgraphs,
            batch_size,
            seed,
            transform,
            input_nodes=input_nodes,
            sample_coverage=sample_coverage,
            **kwargs,
        )

    def node_sampler(self) -> NodeSampler:
        return NodeHopSampler(
            build_merged_neighbors(self.data), self.num_nodes, self.num_neighbors, self.roots
        )
