"""Selection of the HGCNR views that a graph supports, and of their numbers of layers."""

from collections.abc import Collection
from typing import Literal, get_args

from torch_geometric.data import HeteroData

from lbsn_pyg.errors import InputError
from lbsn_pyg.nn.models.hgcnr_subgraphs import SubgraphReader
from lbsn_pyg.schema import POI, USER

Side = Literal["user", "poi"]
View = Literal["social", "checkin", "user_rating", "poi_rating", "visitors"]

VIEWS: tuple[View, ...] = get_args(View)
_VIEWS_BY_SIDE: dict[str, tuple[str, ...]] = {USER: VIEWS[:3], POI: VIEWS[3:]}


def select_blocks(
    data: HeteroData,
    reader: SubgraphReader,
    views: Collection[str],
    unlayered: Collection[str],
    num_layers: int,
) -> tuple[dict[str, list[str]], dict[str, int]]:
    """Return the blocks that each node type concatenates, and the layer count of each subgraph.

    A block is the output of the layers on one subgraph. Each view has one, and transitions add two:
    `sequels` aggregates the successors of a user's POIs, and `prequels` the predecessors of a POI.
    """
    validate_choices("views", views, VIEWS)
    validate_choices("unlayered", unlayered, _VIEWS_BY_SIDE)
    user_blocks, poi_blocks = (
        [f"unlayered_{side}"]
        if side in unlayered
        else [view for view in side_views if view in views and reader.has_subgraph(data, view)]
        for side, side_views in _VIEWS_BY_SIDE.items()
    )
    blocks = [*user_blocks, *poi_blocks]
    for view in views:
        if _is_unmapped(data, reader, view) or not blocks:
            raise InputError(
                f"HGCNR's view {view!r} has no data on the edge type {reader.edge_types[view]}. "
                f"The graph has {data.edge_types}. Pass edge_types={{{view!r}: ...}}, or remove "
                "the view from `views`."
            )
    layer_counts = {block: 1 if block.endswith("rating") else num_layers for block in blocks}
    if num_layers > 1 and reader.has_subgraph(data, "next_pois"):
        if "checkin" in blocks:
            user_blocks.append("sequels")
            layer_counts.update(next_pois=num_layers - 1, sequels=1)
        if "visitors" in blocks:
            poi_blocks.append("prequels")
            layer_counts.update(prequels=1)
    return {reader.user_type: user_blocks, reader.poi_type: poi_blocks}, layer_counts


def validate_choices(parameter: str, values: Collection[str], choices: Collection[str]) -> None:
    """Raise `InputError` unless `values` is a collection of strings from `choices`."""
    if isinstance(values, str) or not all(value in tuple(choices) for value in values):
        raise InputError(f"{parameter} must be a subset of {list(choices)}, not {values!r}.")


def _is_unmapped(data: HeteroData, reader: SubgraphReader, view: str) -> bool:
    """Return whether the edge type of `view` is missing although it is required.

    Ratings are optional. So are friendships, unless the graph has other edges between users.
    """
    edge_type = reader.edge_types[view]
    if edge_type in data.edge_types or view.endswith("rating"):
        return False
    return view != "social" or any(other[::2] == edge_type[::2] for other in data.edge_types)
