"""Extraction of the normalized subgraphs that HGCNR's layers convolve over."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import EdgeStorage
from torch_geometric.utils import add_self_loops, scatter

from lbsn_pyg.errors import InputError
from lbsn_pyg.nn.adjacency import Adjacency
from lbsn_pyg.nn.models.hgcnr_edge_weights import (
    EDGE_ATTRIBUTES,
    RatingScale,
    compute_visit_weights,
    select_transitions,
)
from lbsn_pyg.nn.numerics import compute_inverse_sqrt
from lbsn_pyg.schema import FRIEND, TRANSITION, VISITS, EdgeType

_TRANSITION_SUBGRAPHS = ("next_pois", "prequels")


class Subgraph(NamedTuple):
    """Normalized edges, in the order of the arguments of `HGCNRConv.forward`."""

    edge_index: Tensor | Adjacency
    edge_weight: Tensor | None


class SubgraphReader:
    """Extracts HGCNR's subgraphs from the full graph or from a batch.

    Args:
        data: The full graph. It determines the rating scale, which is then the same for all
            batches.
        edge_types, window_hours: See `HGCNR`.

    Attributes:
        user_type, poi_type: The node types of the users and of the POIs.
        edge_types: The edge type of each subgraph, by subgraph name.
    """

    def __init__(
        self, data: HeteroData, edge_types: Mapping[str, EdgeType], window_hours: float
    ) -> None:
        self.edge_types = _resolve_edge_types(data, edge_types)
        self.user_type, _, self.poi_type = self.edge_types["visitors"]
        self.window_hours = window_hours
        self._full_graph_attributes = {  # References to the graph's tensors, not copies.
            edge_type: {"edge_index": store.edge_index, **attributes}
            for edge_type, store in data.edge_items()
            if edge_type in self.edge_types.values() and (attributes := _select_attributes(store))
        }
        self._rating_scales = {
            edge_type: RatingScale.infer(attributes["rating"])
            for edge_type, attributes in self._full_graph_attributes.items()
            if "rating" in attributes
        }

    def has_subgraph(self, data: HeteroData, name: str) -> bool:
        """Return whether the subgraph `name` has any edge with a nonzero weight in `data`."""
        edge_type = self.edge_types[name]
        return edge_type in data.edge_types and (
            ("rating" in data[edge_type] or not name.endswith("rating"))
            and bool(self._compute_weighted_edges(data, name)[1].any())
        )

    def read_subgraph(
        self, data: HeteroData, name: str, dtype: torch.dtype, sparse: bool
    ) -> Subgraph:
        """Return the subgraph `name` as an `Adjacency` if `sparse`, or else as an edge list.

        An edge list has all edges of its edge type in their original order, with weight 0 for
        those outside the subgraph. An explainer's edge mask therefore aligns with it.
        """
        edge_index, weight = self._compute_weighted_edges(data, name)
        if len(weight) != edge_index.size(1):
            raise InputError(
                f"{self.edge_types[name]} has {edge_index.size(1)} edges, but attributes for "
                f"{len(weight)}. Remove transforms that change only edge_index, such as "
                "AddSelfLoops: HGCNR adds its own self-loops."
            )
        source, _, target = self.edge_types[name]
        source_types = (self.poi_type, self.user_type) if name == "unlayered_user" else (source,)
        size = sum(data[key].num_nodes for key in source_types), data[target].num_nodes
        weight = weight.to(dtype)
        if name == "social":
            edge_index, weight = add_self_loops(edge_index, weight, 1.0, size[1])
        degrees = [scatter(weight, edge_index[i], 0, size[i]) for i in (0, 1)]
        for degree, node in zip(degrees, edge_index, strict=True):
            weight = weight * compute_inverse_sqrt(degree).index_select(0, node)
        if not sparse:
            return Subgraph(edge_index, weight)
        if name in _TRANSITION_SUBGRAPHS or name.endswith("rating"):
            edge_index, weight = edge_index[:, weight != 0], weight[weight != 0]
        return Subgraph(Adjacency.from_edge_index(edge_index, weight, size=size), None)

    def get_edge_attributes(
        self, edge_type: EdgeType, edge_index: Tensor, edge_attrs: HeteroData | None
    ) -> dict[str, Tensor]:
        """Return the attributes of `edge_index` from `edge_attrs`, or else from the full graph."""
        if edge_attrs is not None:
            return _select_attributes(_get_edge_store(edge_attrs, edge_type))
        stored = self._full_graph_attributes.get(edge_type, {})
        attributes = {name: value.to(edge_index.device) for name, value in stored.items()}
        if attributes and not torch.equal(attributes.pop("edge_index"), edge_index):
            raise InputError(
                f"HGCNR needs the attributes {list(attributes)} of {edge_type}, but edge_index "
                "differs from the graph that the model was built on. Call model(batch), or pass "
                "edge_attrs=batch."
            )
        return attributes

    def _compute_weighted_edges(self, data: HeteroData, name: str) -> tuple[Tensor, Tensor]:
        """Return the edges of the subgraph `name` and their weights before normalization."""
        edge_type = self.edge_types["checkin" if name == "unlayered_user" else name]
        store = _get_edge_store(data, edge_type)
        if name in _TRANSITION_SUBGRAPHS:
            return select_transitions(store, self.window_hours, reverse=name == "next_pois")
        rating_scale = self._rating_scales.get(edge_type, RatingScale())
        if name.endswith("rating"):
            return store.edge_index, rating_scale.compute_weights(store.rating)
        weight = compute_visit_weights(store)
        if name.startswith("unlayered") and "rating" in store:
            weight = weight + rating_scale.compute_weights(store.rating)
        if name != "unlayered_user" or self.edge_types["social"] not in data.edge_types:
            return store.edge_index, weight
        # The sources of this subgraph are the POIs, followed by the users.
        friend, user = data[self.edge_types["social"]].edge_index
        friendships = torch.stack([friend + data[self.poi_type].num_nodes, user])
        edge_index = torch.cat([store.edge_index, friendships], 1)
        return edge_index, torch.cat([weight, weight.new_ones(len(user))])


def _resolve_edge_types(data: HeteroData, overrides: Mapping[str, EdgeType]) -> dict[str, EdgeType]:
    """Return the edge type of each subgraph: HINPR's, unless `overrides` replaces it."""
    user, visits, poi = overrides.get("visitors", VISITS)
    defaults = {
        "social": (user, FRIEND[1], user),
        "checkin": (poi, f"rev_{visits}", user),  # The name that `ToUndirected` assigns.
        "visitors": (user, visits, poi),
        "transition": (poi, TRANSITION[1], poi),
    }
    defaults["user_rating"] = overrides.get("checkin", defaults["checkin"])
    defaults["poi_rating"] = defaults["visitors"]
    for view, edge_type in overrides.items():
        _validate_override(data, view, edge_type, defaults)
    resolved = {**defaults, **overrides}
    return resolved | {
        **dict.fromkeys(_TRANSITION_SUBGRAPHS, resolved["transition"]),
        "sequels": resolved["checkin"],
        "unlayered_user": (f"{poi}_or_{user}", "neighbor", user),
        "unlayered_poi": resolved["visitors"],
    }


def _validate_override(
    data: HeteroData, view: str, edge_type: EdgeType, defaults: Mapping[str, EdgeType]
) -> None:
    if view not in defaults:
        raise InputError(f"The keys of edge_types must be in {list(defaults)}, not {view!r}.")
    source, _, target = defaults[view]
    candidates = [other for other in data.edge_types if other[::2] == (source, target)]
    if edge_type not in candidates:
        raise InputError(
            f"edge_types[{view!r}] must be one of the graph's edge types from {source!r} to "
            f"{target!r}, which are {candidates}, not {edge_type!r}."
        )
    if view.endswith("rating") and "rating" not in data[edge_type]:
        raise InputError(f"edge_types[{view!r}] is {edge_type}, which has no `rating` attribute.")


def _select_attributes(store: EdgeStorage) -> dict[str, Tensor]:
    return {name: store[name] for name in EDGE_ATTRIBUTES if name in store}


def _get_edge_store(data: HeteroData, edge_type: EdgeType) -> EdgeStorage:
    if edge_type not in data.edge_types:
        raise InputError(f"The model was built with edge type {edge_type}, which the graph lacks.")
    return data[edge_type]
