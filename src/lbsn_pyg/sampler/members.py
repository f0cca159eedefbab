"""The node sets of several batches of subgraphs, with a lookup table for membership tests."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lbsn_pyg.ops.bounds import validate_indices
from lbsn_pyg.ops.segments import find_nonzero, find_unique

_TABLE_WIDTH = 1 << 15
"""The maximum number of buckets per subgraph. Graphs with more nodes are hashed into them."""

_BUCKETS_PER_MEMBER = 64
"""Hash buckets per sampled node when the table is only a prefilter."""


class Members:
    """Distinct (subgraph, node) pairs in the order of a PyG `Batch`: by type, subgraph and node.

    Args:
        subgraph: The subgraph index of each pair. Duplicate pairs are allowed.
        node: The global node index of each pair. Node types occupy consecutive index ranges.
        batch_size: The number of subgraphs per batch.
        num_batches: The number of batches.
        node_type: The type index of each node in the graph, followed by 0 for a padding node.
        num_types: The number of node types.

    Attributes:
        subgraph, node: The distinct pairs, which are called members.
        local_index: The index of each member among the nodes of its type in its batch.
        local_offsets: The first `local_index` of each subgraph, `[num_types, num_subgraphs]`.
        ptr: Pointers to the subgraphs among the members of a type, `[num_types, num_subgraphs+1]`.
        type_slices: The slice of the members for each node type.

    Shapes:
        - **input:** `subgraph` and `node` `[num_pairs]`; `node_type` `[num_nodes + 1]`

    Example:
        >>> subgraph, node = torch.tensor([0, 0, 0, 1]), torch.tensor([2, 1, 2, 0])
        >>> members = Members(subgraph, node, 2, 1, torch.zeros(4, dtype=torch.int32), 1)
        >>> members.node
        tensor([1, 2, 0])
    """

    def __init__(
        self,
        subgraph: Tensor,
        node: Tensor,
        batch_size: int,
        num_batches: int,
        node_type: Tensor,
        num_types: int,
    ) -> None:
        num_subgraphs = batch_size * num_batches
        validate_indices("The sampled subgraph tensor", subgraph, num_subgraphs)
        validate_indices("The sampled node tensor", node, len(node_type) - 1)
        # A key packs (type, subgraph, node) into bit fields, which unpack without a division.
        self._node_type, self._node_bits = node_type, len(node_type).bit_length()
        self._type_stride = 1 << num_subgraphs.bit_length()
        keys = self._pack_keys(subgraph, node)
        fits_int32 = num_types * self._type_stride << self._node_bits <= 2**31
        self._keys = find_unique(
            keys.int() if fits_int32 else keys
        ).long()  # int32 sorts 2x faster.
        segment = self._keys >> self._node_bits
        self.subgraph = segment & (self._type_stride - 1)
        self.node = self._keys & ((1 << self._node_bits) - 1)

        segments = torch.arange(num_types * self._type_stride, device=node.device)
        segments = segments.view(num_types, -1)[:, : num_subgraphs + 1].contiguous()
        starts = torch.searchsorted(segment, segments)
        self.ptr = starts - starts[:, :1]
        self.type_slices = [slice(*bounds) for bounds in starts[:, [0, -1]].tolist()]
        batch_starts = starts[:, :-1:batch_size].repeat_interleave(batch_size, 1)
        self.local_offsets = starts[:, :-1] - batch_starts
        batch_starts = F.pad(batch_starts, (0, self._type_stride - num_subgraphs)).view(-1)
        self.local_index = torch.arange(len(segment), device=node.device)
        self.local_index -= batch_starts.index_select(0, segment)
        self._build_table(num_subgraphs)

    def find_members(self, subgraph: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
        """Find the nodes in each row of `blocks` that are members of that row's `subgraph`.

        Returns:
            Their indices in the flattened `blocks`, and their `local_index`. `blocks` may be
            overwritten.
        """
        buckets = blocks & (self._width - 1) if self._is_hashed else blocks
        buckets = buckets.add_((subgraph * self._width).int()[:, None]).view(-1)
        values = self._table.index_select(0, buckets)
        hits = find_nonzero(values.bool())
        if not self._is_hashed:
            return hits, values.index_select(0, hits).sub_(1)
        node = blocks.view(-1).index_select(0, hits)
        member = self._bucket_member.index_select(0, buckets.index_select(0, hits))
        # A bucket stores only one of its members, so collisions are resolved by binary search.
        collisions = find_nonzero(self.node.index_select(0, member) != node)
        keys = self._pack_keys(subgraph[hits[collisions] // blocks.size(1)], node[collisions])
        matches = torch.searchsorted(self._keys, keys).clamp_(max=len(self._keys) - 1)
        member[collisions] = matches.masked_fill_(self._keys[matches] != keys, -1).int()
        confirmed = find_nonzero(member >= 0)
        local_index = self.local_index.index_select(0, member.index_select(0, confirmed))
        return hits.index_select(0, confirmed), local_index

    def _build_table(self, num_subgraphs: int) -> None:
        """Build the table: `local_index + 1` by node, or an occupancy flag by hash bucket."""
        num_members = len(self.node)
        self._is_hashed = len(self._node_type) > _TABLE_WIDTH
        if self._is_hashed:
            width = 1 << (_BUCKETS_PER_MEMBER * num_members // num_subgraphs).bit_length()
            self._width = min(width, _TABLE_WIDTH)
            column, dtype = self.node & (self._width - 1), torch.bool
        else:  # A smaller dtype keeps more of the table in the CPU cache.
            self._width = len(self._node_type)
            fits_int16 = not num_members or self.local_index.max() < torch.iinfo(torch.int16).max
            column, dtype = self.node, torch.int16 if fits_int16 else torch.int32
        buckets = self.subgraph * self._width + column
        values = (self.local_index + 1).to(dtype)
        self._table = values.new_zeros(num_subgraphs * self._width).scatter_(0, buckets, values)
        if self._is_hashed:
            member = torch.arange(num_members, dtype=torch.int32, device=buckets.device)
            self._bucket_member = member.new_empty(len(self._table)).scatter_(0, buckets, member)

    def _pack_keys(self, subgraph: Tensor, node: Tensor) -> Tensor:
        segment = subgraph.add(self._node_type.index_select(0, node), alpha=self._type_stride)
        return segment << self._node_bits | node
