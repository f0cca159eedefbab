"""The adjacency lists that the node samplers traverse."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lbsn_pyg.errors import InputError
from lbsn_pyg.ops.bounds import validate_edge_index, validate_indices
from lbsn_pyg.ops.segments import argsort_stable, compute_pointers, expand_ranges, find_nonzero


class Neighbors:
    """The successors of each node in CSR format. A node without any gets a self-loop.

    Args:
        edge_index: The edges `[2, num_edges]` in any order, directed from source to target. Or a
            sequence of `(edge_index, source_offset, target_offset)`, whose offsets are added to
            the node indices.
        num_nodes: The number of nodes.

    Shapes:
        - **output:** `rowptr` `[num_nodes + 1]` and `col` `[num_edges + num_added_self_loops]`

    Example:
        >>> Neighbors(torch.tensor([[1, 0], [2, 1]]), 3).col
        tensor([1, 2, 2])
    """

    def __init__(
        self, edge_index: Tensor | Sequence[tuple[Tensor, int, int]], num_nodes: int
    ) -> None:
        edge_lists = [(edge_index, 0, 0)] if isinstance(edge_index, Tensor) else edge_index
        self.num_nodes, self.device = num_nodes, edge_lists[0][0].device
        degree = torch.zeros(num_nodes, dtype=torch.long, device=self.device)
        list_degrees = []
        for edges, source_offset, target_offset in edge_lists:
            if (offset := min(source_offset, target_offset)) < 0:
                raise InputError(f"The offsets in edge_index must be non-negative, not {offset}.")
            validate_edge_index(edges, num_nodes - source_offset, num_nodes - target_offset)
            list_degree = edges[0].bincount()
            degree[source_offset : source_offset + len(list_degree)] += list_degree
            list_degrees.append(list_degree)
        sinks = find_nonzero(degree == 0)
        self.degree = degree.clamp_(min=1)
        self.rowptr = compute_pointers(self.degree)
        self.col = self.rowptr.new_empty(int(self.rowptr[-1]))
        self.col[self.rowptr[sinks]] = sinks
        # The lists are inserted separately: most are already sorted, unlike their concatenation.
        write_ptr = self.rowptr.clone()
        for edge_list, list_degree in zip(edge_lists, list_degrees, strict=True):
            edges, source_offset, target_offset = edge_list
            starts = write_ptr[source_offset : source_offset + len(list_degree)]
            targets = edges[1].index_select(0, argsort_stable(edges[0])).long().add_(target_offset)
            self.col.index_copy_(0, expand_ranges(starts, list_degree)[0], targets)
            starts += list_degree

    def sample_nodes(
        self, count: int, generator: torch.Generator, candidates: Tensor | None = None
    ) -> Tensor:
        """Sample `count` nodes uniformly with replacement, from `candidates` or from all nodes."""
        size = self.num_nodes if candidates is None else len(candidates)
        indices = torch.randint(size, (count,), generator=generator, device=self.device)
        return indices if candidates is None else candidates.index_select(0, indices)

    def validate_roots(self, roots: Tensor | None) -> None:
        """Raise `InputError` if a sampler's `roots` are not nodes of this graph."""
        if roots is not None:
            validate_indices("roots", roots, self.num_nodes)
