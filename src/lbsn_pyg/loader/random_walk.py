"""The loader for SAPRec's random walk sampler."""

from typing import Any

from torch_geometric.data import HeteroData

from lbsn_pyg.loader.arguments import InputNodes, check_integer
from lbsn_pyg.loader.batch_groups import NodeSampler
from lbsn_pyg.loader.merged import build_merged_neighbors
from lbsn_pyg.loader.subgraph_loader import SubgraphLoader, Transform
from lbsn_pyg.sampler import RandomWalkSampler


class RandomWalkLoader(SubgraphLoader):
    """Samples the subgraphs that random walks induce in any heterogeneous graph.

    Roots are uniform over all nodes, or over `input_nodes`. Each step is uniform over a node's
    outgoing edges of all types. A walk that reaches a node without outgoing edges stays there.

    Args:
        data: The graph.
        num_roots: The number of walks per subgraph.
        walk_length: The number of steps per walk.
        num_subgraphs, batch_size, seed, transform, input_nodes, sample_coverage, **kwargs: See
            `SubgraphLoader`.

    Shapes:
        - **output:** a `Batch`, as described in `SubgraphLoader`

    Example:
        >>> loader = RandomWalkLoader(data, walk_length=8, num_subgraphs=5, batch_size=2)
        >>> [batch.num_graphs for batch in loader]
        [2, 2, 1]
    """

    def __init__(
        self,
        data: HeteroData,
        num_roots: int = 32,
        walk_length: int = 16,
        *,
        num_subgraphs: int = 2000,
        batch_size: int = 64,
        seed: int | None = None,
        transform: Transform | None = None,
        input_nodes: InputNodes = None,
        sample_coverage: int = 0,
        **kwargs: Any,
    ) -> None:
        self.num_roots = check_integer("num_roots", num_roots, minimum=1)
        self.walk_length = check_integer("walk_length", walk_length, minimum=0)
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
        return RandomWalkSampler(
            build_merged_neighbors(self.data), self.num_roots, self.walk_length, self.roots
        )
