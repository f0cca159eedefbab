"""Conversion of sampled node sets to PyG batches of induced subgraphs."""

from collections.abc import Sequence
from copy import copy
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Batch, HeteroData
from torch_geometric.data.storage import EdgeStorage, NodeStorage

from lbsn_pyg.data.hetero import get_device, get_edge_index_names, to_plain_tensor
from lbsn_pyg.loader.assembly import BatchGroup, add_constants, assemble_batch
from lbsn_pyg.loader.merged import get_node_offsets
from lbsn_pyg.sampler import EdgeFinder, Edges, Members, Relation
from lbsn_pyg.schema import CHECKIN_PREFIX, EdgeType

type EdgeListKey = tuple[EdgeType, str]
"""An edge type, and the attribute name of its `edge_index` or of an `edge_label_index`."""


class SubgraphBatcher:
    """Computes `Batch.from_data_list` of `data.subgraph(nodes)` without building each subgraph."""

    def __init__(self, data: HeteroData) -> None:
        self._data = copy(data)  # A later `data.to(device)` modifies `data` in place.
        self._offsets = get_node_offsets(data)
        self._type_indices = {node_type: i for i, node_type in enumerate(data.node_types)}
        sizes = [store.num_nodes for store in data.node_stores]
        node_type = torch.repeat_interleave(torch.tensor(sizes, device=get_device(data)))
        self._node_type = F.pad(node_type, (0, 1)).int()
        self._relations: dict[EdgeListKey, Relation] = {}
        self._reverse_of: dict[EdgeListKey, EdgeListKey] = {}
        # By node or edge type and id attribute (such as `n_id`): the attributes that the ids index.
        self._indexed_attributes: dict[tuple[Any, str], list[str]] = {}
        for edge_type, store in data.edge_items():
            for name in get_edge_index_names(store):
                self._register_edge_list(edge_type, name)
        if self._relations:
            self._edge_finder = EdgeFinder(list(self._relations.values()), sizes)

        self._constants = HeteroData()
        for key, store in [*data.node_items(), *data.edge_items()]:
            for name in store:
                if _is_structural(store, name):
                    continue
                if id_name := _find_id_name(store, name):
                    self._indexed_attributes.setdefault((key, id_name), []).append(name)
                else:
                    self._constants[key][name] = store[name]
        for name, value in data.stores[0].items():
            if not name.startswith(CHECKIN_PREFIX):
                self._constants[name] = value
        self._has_constants = len(self._constants) > 0

    def add_attribute(self, key: Any, name: str, value: Tensor) -> None:
        """Add the attribute `name` of the node or edge type `key` to all batches."""
        self._data[key][name] = value
        id_name = "n_id" if key in self._type_indices else "e_id"
        self._indexed_attributes.setdefault((key, id_name), []).append(name)

    def induce_group(
        self, subgraph: Tensor, node: Tensor, batch_size: int, num_batches: int
    ) -> BatchGroup:
        """Compute the batches that the (subgraph index, global node index) pairs induce."""
        num_types = len(self._type_indices)
        members = Members(subgraph, node, batch_size, num_batches, self._node_type, num_types)
        group = BatchGroup([*self._type_indices, *self._data.edge_types])
        for node_type in self._type_indices:
            self._add_nodes(group, node_type, members, batch_size)
        induced_edges = self._edge_finder(members) if self._relations else []
        for edge_list, edges in zip(self._relations, induced_edges, strict=True):
            self._add_edges(group, edge_list, edges, members, batch_size)
        for (key, id_name), names in self._indexed_attributes.items():
            ptr = group.slices[key][id_name]
            for name in names:
                if isinstance(self._data[key][name], Tensor):
                    group.set_slices(key, name, ptr)
                else:  # PyG stores one list or array per subgraph.
                    slices = torch.arange(batch_size + 1, device=ptr.device).expand_as(ptr)
                    group.set_slices(key, name, slices)
        return group

    def build_batch(self, group: BatchGroup, batch_index: int) -> Batch:
        """Build one batch of `group`, with the current values of the graph's attributes."""
        attributes = {
            key: {name: values[batch_index] for name, values in by_name.items()}
            for key, by_name in group.attributes.items()
        }
        # As in PyG, an `n_id` or `e_id` attribute of the graph replaces the generated one.
        for (key, id_name), names in self._indexed_attributes.items():
            ids, ptr = attributes[key][id_name], group.slices[key][id_name]
            for name in names:
                attributes[key][name] = self._select_attribute(key, name, ids, ptr, batch_index)
        batch = assemble_batch(attributes, group, batch_index)
        if self._has_constants:
            add_constants(batch, self._constants)
        return batch

    def _register_edge_list(self, edge_type: EdgeType, name: str) -> None:
        """Add a relation, unless the edge list is the reverse of one that is already registered."""
        source, _, target = edge_type
        edge_index = to_plain_tensor(self._data[edge_type][name])
        for other, relation in self._relations.items():
            if other[0][::2] == (target, source) and all(
                map(torch.equal, relation.edge_index, reversed(edge_index.unbind()))
            ):
                self._reverse_of[edge_type, name] = other
                return
        type_indices = self._type_indices[source], self._type_indices[target]
        self._relations[edge_type, name] = Relation(edge_index.long(), *type_indices)

    def _add_nodes(
        self, group: BatchGroup, node_type: str, members: Members, batch_size: int
    ) -> None:
        type_index = self._type_indices[node_type]
        type_slice = members.type_slices[type_index]
        ptr = _split_pointers(members.ptr[type_index], batch_size)
        sizes = ptr[:, -1].tolist()
        group.attributes[node_type] = {
            "n_id": (members.node[type_slice] - self._offsets[node_type]).split_with_sizes(sizes),
            "num_nodes": sizes,
            "batch": (members.subgraph[type_slice] % batch_size).split_with_sizes(sizes),
            "ptr": ptr.unbind(),
        }
        group.subgraph_sizes[node_type] = ptr.diff().tolist()
        group.set_slices(node_type, "n_id", ptr)

    def _add_edges(
        self,
        group: BatchGroup,
        edge_list: EdgeListKey,
        edges: Edges,
        members: Members,
        batch_size: int,
    ) -> None:
        """Add `edges` to `group`, both for `edge_list` and for the lists that are its reverse."""
        ptr = _split_pointers(edges.ptr, batch_size)
        sizes = ptr[:, -1].tolist()
        ids = edges.e_id.split_with_sizes(sizes)
        edge_indices = {edge_list: edges.edge_index}
        for reverse, original in self._reverse_of.items():
            if original == edge_list:
                edge_indices[reverse] = edges.edge_index.flip(0)
        for (edge_type, name), edge_index in edge_indices.items():
            id_name = _get_id_name(name)
            group.attributes[edge_type] |= {name: _split_columns(edge_index, sizes), id_name: ids}
            offsets = [members.local_offsets[self._type_indices[key]] for key in edge_type[::2]]
            increments = torch.stack(offsets, 1).view(-1, batch_size, 2, 1)
            group.set_slices(edge_type, name, ptr, increments)
            group.set_slices(edge_type, id_name, ptr)

    def _select_attribute(
        self, key: Any, name: str, ids: Tensor, ptr: Tensor, batch_index: int
    ) -> Any:
        """Select `ids` from an attribute. A list or an array yields one item per subgraph."""
        store = self._data[key]
        value = store[name]
        if isinstance(value, Tensor):
            return value.index_select(self._data.__cat_dim__(name, value, store), ids)
        id_lists = (ids[start:end].tolist() for start, end in pairwise(ptr[batch_index].tolist()))
        if isinstance(value, list | tuple):
            return [[value[i] for i in id_list] for id_list in id_lists]
        return [value[id_list] for id_list in id_lists]


def _is_structural(store: NodeStorage | EdgeStorage, name: str) -> bool:
    """Return whether the attribute is recomputed for a batch, or indexes into the full graph."""
    if isinstance(store, EdgeStorage):
        return "index" in name or name in ("adj", "adj_t")
    return name in ("num_nodes", "batch", "ptr")


def _find_id_name(store: NodeStorage | EdgeStorage, name: str) -> str | None:
    """Return the id attribute that indexes the attribute `name`, or `None` for a constant."""
    if isinstance(store, NodeStorage):
        return "n_id" if store.is_node_attr(name) else None
    for index_name in get_edge_index_names(store)[1:]:
        if name.startswith(index_name.removesuffix("_index")):
            is_per_label = len(store[name]) == store[index_name].size(1)
            return _get_id_name(index_name) if is_per_label else None
    return "e_id" if store.is_edge_attr(name) else None


def _get_id_name(index_name: str) -> str:
    return "e_id" if index_name == "edge_index" else index_name.removesuffix("index") + "id"


def _split_pointers(ptr: Tensor, batch_size: int) -> Tensor:
    """Split subgraph pointers into zero-based rows `[num_batches, batch_size + 1]`."""
    windows = ptr.unfold(0, batch_size + 1, batch_size)
    return windows - windows[:, :1]


def _split_columns(edge_index: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    """Split `edge_index` into parts that are contiguous, as PyG's kernels require."""
    if len(sizes) == 1:
        return [edge_index]
    return torch.ops.aten.split_with_sizes_copy.default(edge_index, sizes, 1)
