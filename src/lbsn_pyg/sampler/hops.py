"""The node-level hop sampler: a breadth-first search with a fixed fan-out."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from lbsn_pyg.ops.segments import argsort_stable, expand_ranges, find_nonzero, group_by
from lbsn_pyg.sampler.neighbors import Neighbors


@dataclass(frozen=True)
class NodeHopSampler:
    """Samples `num_nodes` nodes by breadth-first search from a uniformly drawn root.

    In each round, every node of the frontier samples `num_neighbors` of its neighbors. If a round
    finds no new node, all nodes of the subgraph sample again from their remaining neighbors.

    Args:
        graph: The graph to traverse.
        num_nodes: The number of nodes per subgraph, unless fewer are reachable from the root.
        num_neighbors: The number of distinct neighbors that a node samples per round.
        roots: The nodes at which a search may start. The default is all nodes.

    Shapes:
        - **input:** the number of subgraphs, and a generator
        - **output:** subgraph indices `[num_pairs]` and node indices `[num_pairs]`

    Example:
        >>> graph = Neighbors(torch.tensor([[0, 1], [1, 2]]), 3)
        >>> NodeHopSampler(graph, 2, 1, torch.tensor([0]))(1, torch.Generator())
        (tensor([0, 0]), tensor([0, 1]))
    """

    graph: Neighbors
    num_nodes: int
    num_neighbors: int
    roots: Tensor | None = None

    def __post_init__(self) -> None:
        self.graph.validate_roots(self.roots)

    def __call__(self, num_subgraphs: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Sample distinct (subgraph, node) pairs, in order of discovery."""
        subgraph = torch.arange(num_subgraphs, device=self.graph.device)
        node = self.graph.sample_nodes(num_subgraphs, generator, self.roots)
        capacity = torch.full_like(subgraph, self.num_nodes - 1)
        sampled = [(subgraph, node)]
        cursors = self._create_cursors(node, generator)
        frontier = find_nonzero(capacity > 0)
        while len(frontier):
            neighbor, parent = self._advance_cursors(cursors, frontier)
            candidates = subgraph.index_select(0, parent), neighbor
            new_subgraph, new_node, num_added = self._select_new_pairs(
                (subgraph, node), candidates, capacity
            )
            sampled.append((new_subgraph, new_node))
            capacity -= num_added

            # Drop the subgraphs that are full from the state of the next round.
            kept_old, kept_new = (
                find_nonzero((capacity > 0).index_select(0, index))
                for index in (subgraph, new_subgraph)
            )
            subgraph = subgraph.index_select(0, kept_old)
            cursors = cursors.index_select(0, kept_old)
            needs_retry = (num_added == 0).index_select(0, subgraph) & (cursors[:, -1] > 0)
            frontier = find_nonzero(F.pad(needs_retry, (0, len(kept_new)), value=True))
            new_node = new_node.index_select(0, kept_new)
            subgraph = torch.cat([subgraph, new_subgraph.index_select(0, kept_new)])
            node = torch.cat([node.index_select(0, kept_old), new_node])
            cursors = torch.cat([cursors, self._create_cursors(new_node, generator)])
        subgraph, node = map(torch.cat, zip(*sampled, strict=True))
        return subgraph, node

    def _create_cursors(self, node: Tensor, generator: torch.Generator) -> Tensor:
        """Return a cursor over a random permutation of each node's neighbors, `[len(node), 5]`.

        The columns are the row start, the degree, a uniform offset, a stride, and the number of
        remaining neighbors. The stride is coprime to the degree, so each neighbor occurs once.
        """
        degree = self.graph.degree.index_select(0, node)
        uniform = torch.rand(2, len(node), generator=generator, device=node.device)
        offset, stride = (uniform * degree).long()
        stride = stride.where(stride.gcd(degree) == 1, 1)
        row_start = self.graph.rowptr.index_select(0, node)
        return torch.stack([row_start, degree, offset, stride, degree], 1)

    def _advance_cursors(self, cursors: Tensor, frontier: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next neighbors of the cursors in `frontier`, and the cursor index of each."""
        num_remaining = cursors[:, -1].index_select(0, frontier)
        num_sampled = num_remaining.clamp(max=self.num_neighbors)
        cursors[frontier, -1] = num_remaining - num_sampled
        step, frontier_index = expand_ranges(num_remaining - num_sampled, num_sampled)
        parent = frontier.index_select(0, frontier_index)
        row_start, degree, offset, stride, _ = cursors.index_select(0, parent).t()
        return self.graph.col.index_select(0, row_start + (offset + step * stride) % degree), parent

    def _select_new_pairs(
        self, existing: tuple[Tensor, Tensor], candidates: tuple[Tensor, Tensor], capacity: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Select the first distinct `candidates` not in `existing`, up to each `capacity`.

        Returns:
            The selected subgraph and node indices, and the number selected for each subgraph.
        """
        subgraph, node = (torch.cat(parts) for parts in zip(existing, candidates, strict=True))
        keys = node.add(subgraph, alpha=self.graph.num_nodes)
        order = argsort_stable(keys)
        is_first = F.pad(keys.index_select(0, order).diff() > 0, (1, 0), value=True)
        is_new = torch.empty_like(is_first).scatter_(0, order, is_first)[len(existing[0]) :]
        new_index = find_nonzero(is_new)
        ptr, subgraph_order = group_by(candidates[0].index_select(0, new_index), len(capacity))
        num_added = ptr.diff().minimum(capacity)
        kept, new_subgraph = expand_ranges(ptr[:-1], num_added)
        new_index = new_index.index_select(0, subgraph_order.index_select(0, kept))
        return new_subgraph, candidates[1].index_select(0, new_index), num_added
