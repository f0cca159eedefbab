"""Construction of a `Batch` from attributes that are already concatenated.

PyG's constructors take longer than sampling a subgraph. This module bypasses them, and is the only
one that sets the private fields that `Batch.from_data_list` would set.
"""

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch_geometric.data import Batch, HeteroData
from torch_geometric.data.storage import BaseStorage, EdgeStorage, NodeStorage

_HETERO_BATCH: Any = type(Batch(_base_cls=HeteroData))


class BatchGroup:
    """The structure of several batches. Every value has one entry per batch.

    Args:
        keys: The node types and edge types.

    Attributes:
        attributes: By type and attribute name, the values of `n_id`, `edge_index` and the like.
        slices: By type and attribute name, pointers to the subgraphs (PyG's `_slice_dict`).
        increments: By type and attribute name, the offset added to the indices of each subgraph
            (PyG's `_inc_dict`).
        subgraph_sizes: By node type, the number of nodes in each subgraph.
    """

    def __init__(self, keys: Iterable[Any]) -> None:
        self.attributes: dict[Any, dict[str, Sequence[Any]]] = {key: {} for key in keys}
        self.slices: dict[Any, dict[str, Tensor]] = {key: {} for key in self.attributes}
        self.increments: dict[Any, dict[str, Tensor | None]] = {key: {} for key in self.attributes}
        self.subgraph_sizes: dict[str, list[list[int]]] = {}

    def set_slices(
        self, key: Any, name: str, slices: Tensor, increments: Tensor | None = None
    ) -> None:
        """Record how `Batch.to_data_list` splits the attribute `name` of the type `key`."""
        self.slices[key][name], self.increments[key][name] = slices, increments


def assemble_batch(
    attributes: Mapping[Any, dict[str, Any]], group: BatchGroup, batch_index: int
) -> Batch:
    """Create the batch `batch_index` of `group`, given its `attributes` by node or edge type."""
    batch = object.__new__(_HETERO_BATCH)
    parent = weakref.ref(batch)
    node_stores, edge_stores = {}, {}
    for key, values in attributes.items():
        fields = {"_mapping": values, "_parent": parent, "_key": key}
        if key in group.subgraph_sizes:
            node_stores[key] = store = object.__new__(NodeStorage)
            fields["_num_nodes"] = group.subgraph_sizes[key][batch_index]
        else:
            edge_stores[key] = store = object.__new__(EdgeStorage)
        store.__dict__.update(fields)
    global_store = object.__new__(BaseStorage)
    global_store.__dict__.update(
        _mapping={},
        _parent=parent,
        _num_graphs=len(next(iter(group.subgraph_sizes.values()))[batch_index]),
        _slice_dict=_LazyRowDict(group.slices, batch_index),
        _inc_dict=_LazyRowDict(group.increments, batch_index),
    )
    batch.__dict__.update(
        _global_store=global_store, _node_store_dict=node_stores, _edge_store_dict=edge_stores
    )
    return batch


def add_constants(batch: Batch, constants: HeteroData) -> None:
    """Add a copy of the attributes of `constants` to each subgraph of `batch`."""
    repeated = Batch.from_data_list([constants] * batch.num_graphs)
    for key, store in [*constants.node_items(), *constants.edge_items()]:
        for name in store:
            batch[key][name] = repeated[key][name]
            batch._slice_dict[key][name] = repeated._slice_dict[key][name]
            batch._inc_dict[key][name] = repeated._inc_dict[key][name]
    for name in constants.stores[0]:
        batch[name] = repeated[name]
        batch._slice_dict[name] = repeated._slice_dict[name]
        batch._inc_dict[name] = repeated._inc_dict[name]


class _LazyRowDict(dict[Any, Any]):
    """One row of each tensor in `tables`, selected on access because few batches are ever split."""

    def __init__(self, tables: Mapping[Any, Mapping[str, Tensor | None]], row: int) -> None:
        self.tables, self.row = tables, row

    def __missing__(self, key: Any) -> dict[str, Tensor | None]:
        tables = self.tables[key].items()
        self[key] = {name: None if table is None else table[self.row] for name, table in tables}
        return self[key]
