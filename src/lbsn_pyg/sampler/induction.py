"""Computation of the edges that many node sets induce, in one vectorized pass."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from lbsn_pyg.ops.bounds import validate_edge_index
from lbsn_pyg.ops.segments import (
    argsort_stable,
    compute_pointers,
    expand_ranges,
    find_nonzero,
    group_by,
)
from lbsn_pyg.sampler.members import Members

_BLOCK_BITS = 3
_BLOCK_SIZE = 1 << _BLOCK_BITS
"""Adjacency lists are padded to blocks of this size, which gather faster than single entries."""


class Relation(NamedTuple):
    """The edges from one node type to another.

    Args:
        edge_index: The edges, in any order.
        source: The index of the source node type.
        target: The index of the target node type.

    Shapes:
        - **input:** `edge_index` `[2, num_edges]`

    Example:
        >>> visits = Relation(torch.tensor([[0, 0], [1, 2]]), source=0, target=1)
    """

    edge_index: Tensor
    source: int
    target: int


class Edges(NamedTuple):
    """The induced edges of one relation, ordered by subgraph.

    Args:
        edge_index: The edges, in terms of `Members.local_index`.
        e_id: The index of each edge in the relation.
        ptr: Pointers to the edges of each subgraph.

    Shapes:
        - **input:** `[2, num_edges]`, `[num_edges]` and `[num_subgraphs + 1]`

    Example:
        >>> edges = Edges(torch.tensor([[0], [1]]), torch.tensor([7]), torch.tensor([0, 1, 1]))
        >>> edges.ptr.diff()
        tensor([1, 0])
    """

    edge_index: Tensor
    e_id: Tensor
    ptr: Tensor


class EdgeFinder:
    """Finds the edges with both endpoints in the same subgraph, for all relations at once.

    Args:
        relations: The relations of the graph. There must be at least one.
        sizes: The number of nodes of each type.

    Shapes:
        - **input:** `Members`
        - **output:** `Edges` for each relation

    Example:
        >>> subgraph, node = torch.tensor([0, 0, 0, 1]), torch.tensor([2, 1, 2, 0])
        >>> members = Members(subgraph, node, 2, 1, torch.zeros(4, dtype=torch.int32), 1)
        >>> path = Relation(torch.tensor([[0, 1], [1, 2]]), 0, 0)
        >>> EdgeFinder([path], [3])(members)[0].e_id
        tensor([1])
    """

    def __init__(self, relations: Sequence[Relation], sizes: Sequence[int]) -> None:
        node_offsets = list(accumulate(sizes, initial=0))
        self._layouts = [_CSRLayout(relation, sizes) for relation in relations]
        # The CSR rows of all relations are stacked, so that one gather reads all of them.
        self._row_starts = torch.cat([layout.rowptr[:-1] for layout in self._layouts])
        degrees = [layout.rowptr.diff() for layout in self._layouts]
        self._num_blocks = (torch.cat(degrees) + _BLOCK_SIZE - 1) >> _BLOCK_BITS
        self._block_ptr = compute_pointers(self._num_blocks)
        shape, padding_node = (int(self._block_ptr[-1]), _BLOCK_SIZE), node_offsets[-1]
        self._blocks = self._block_ptr.new_full(shape, padding_node, dtype=torch.int32)

        self._row_offsets = []  # By relation: added to a global node index to get its stacked row.
        first_row = 0
        for relation, layout, degree in zip(relations, self._layouts, degrees, strict=True):
            starts = self._block_ptr[first_row : first_row + len(degree)] * _BLOCK_SIZE
            col = layout.select_columns(relation.edge_index) + node_offsets[layout.col_type]
            self._blocks.view(-1).index_copy_(0, expand_ranges(starts, degree)[0], col.int())
            self._row_offsets.append(first_row - node_offsets[layout.row_type])
            first_row += len(degree)

    def __call__(self, members: Members) -> list[Edges]:
        """Return the edges that `members` induce in each relation."""
        # Each member of a relation's row type makes one query, which scans the member's row.
        slices = [members.type_slices[layout.row_type] for layout in self._layouts]
        offsets = zip(slices, self._row_offsets, strict=True)
        rows = torch.cat([members.node[type_slice] + offset for type_slice, offset in offsets])
        subgraph = torch.cat([members.subgraph[type_slice] for type_slice in slices])
        local_index = torch.cat([members.local_index[type_slice] for type_slice in slices])
        num_blocks = self._num_blocks.index_select(0, rows)
        blocks, query = expand_ranges(self._block_ptr.index_select(0, rows), num_blocks)
        hits, local_col = members.find_members(
            subgraph.index_select(0, query), self._blocks.index_select(0, blocks)
        )

        query_starts = compute_pointers(num_blocks) * _BLOCK_SIZE
        first_queries = accumulate((part.stop - part.start for part in slices), initial=0)
        query_ptr = [members.ptr[layout.row_type] + next(first_queries) for layout in self._layouts]
        hit_ptr = torch.searchsorted(hits, query_starts.take(torch.stack(query_ptr)))
        hit_block = hits >> _BLOCK_BITS
        # A hit's offset within the blocks of its query equals its offset within the CSR row.
        entry_offsets = self._row_starts.index_select(0, rows) - query_starts[:-1]
        entry = hits.add_(entry_offsets.index_select(0, query).index_select(0, hit_block))
        local_row = local_index.index_select(0, query)
        bounds = [slice(*pair) for pair in hit_ptr[:, [0, -1]].tolist()]
        return [
            layout.build_edges(
                local_row, hit_block[part], local_col[part], entry[part], ptr - part.start
            )
            for layout, ptr, part in zip(self._layouts, hit_ptr, bounds, strict=True)
        ]


class _CSRLayout:
    """The arrangement of one relation's edges in CSR rows.

    Induction scans the row of every member, and high-degree nodes are in most subgraphs. The rows
    are therefore the endpoint with the lower sum of squared degrees. A symmetric relation stores
    each pair of edges once, in the row of the node with the lower degree.
    """

    def __init__(self, relation: Relation, sizes: Sequence[int]) -> None:
        edge_index, *types = relation
        validate_edge_index(edge_index, sizes[relation.source], sizes[relation.target])
        degrees = [edge_index[i].bincount(minlength=sizes[types[i]]) for i in (0, 1)]
        self._row_endpoint = int(degrees[1].square().sum() < degrees[0].square().sum())
        self.row_type, self.col_type = types[self._row_endpoint], types[1 - self._row_endpoint]
        num_rows = sizes[self.row_type]

        e_id = torch.arange(edge_index.size(1), device=edge_index.device)
        reverse_id = _find_reverse_edges(edge_index, num_rows) if types[0] == types[1] else None
        if reverse_id is not None:
            rank = degrees[0] * num_rows + torch.arange(num_rows, device=edge_index.device)
            e_id = find_nonzero(torch.lt(*(rank.index_select(0, node) for node in edge_index)))
        row = edge_index[self._row_endpoint].index_select(0, e_id)
        self.rowptr, order = group_by(row, num_rows)
        e_id = e_id.index_select(0, order)
        is_identity = reverse_id is None and bool((order.diff() > 0).all())
        self._e_id = None if is_identity else e_id
        self._reverse_id = None if reverse_id is None else reverse_id[e_id]

    def select_columns(self, edge_index: Tensor) -> Tensor:
        """Return the column index of each CSR entry, given the relation's `edge_index`."""
        col = edge_index[1 - self._row_endpoint]
        return col if self._e_id is None else col.index_select(0, self._e_id)

    def build_edges(
        self, local_row: Tensor, block: Tensor, local_col: Tensor, entry: Tensor, ptr: Tensor
    ) -> Edges:
        """Convert the CSR entries `entry` to edges between `local_row[block]` and `local_col`."""
        e_id = entry if self._e_id is None else self._e_id.index_select(0, entry)
        if self._reverse_id is not None:
            edge_index = entry.new_empty(2, len(entry), 2)
            edge_index[0, :, 0] = edge_index[1, :, 1] = local_row.index_select(0, block)
            edge_index[1, :, 0] = edge_index[0, :, 1] = local_col
            id_pairs = entry.new_empty(len(entry), 2)
            id_pairs[:, 0], id_pairs[:, 1] = e_id, self._reverse_id.index_select(0, entry)
            return Edges(edge_index.flatten(1), id_pairs.flatten(), 2 * ptr)
        edge_index = entry.new_empty(2, len(entry))
        edge_index[1 - self._row_endpoint] = local_col
        torch.index_select(local_row, 0, block, out=edge_index[self._row_endpoint])
        return Edges(edge_index, e_id, ptr)


def _find_reverse_edges(edge_index: Tensor, num_nodes: int) -> Tensor | None:
    """Return the index of each edge's reverse, or `None` for asymmetric edges or self-loops."""
    source, target = edge_index
    keys, reversed_keys = source * num_nodes + target, target * num_nodes + source
    order = argsort_stable(keys)
    reversed_order = order.index_select(0, argsort_stable(target.index_select(0, order)))
    if not torch.equal(keys[order], reversed_keys[reversed_order]) or (source == target).any():
        return None
    return torch.empty_like(order).scatter_(0, order, reversed_order)
