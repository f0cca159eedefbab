"""The loader for SAPRec's user-based random walk sampler."""

from typing import Any

import torch
from torch_geometric.data import HeteroData

from lbsn_pyg.data.hetero import get_friend_edges, get_visible_checkins
from lbsn_pyg.errors import InputError
from lbsn_pyg.loader.arguments import InputNodes, check_integer
from lbsn_pyg.loader.batch_groups import NodeSampler
from lbsn_pyg.loader.merged import get_node_offsets
from lbsn_pyg.loader.subgraph_loader import SubgraphLoader, Transform
from lbsn_pyg.sampler import Neighbors, UserWalkSampler
from lbsn_pyg.schema import POI, SLOT, USER


class UserWalkLoader(SubgraphLoader):
    """Samples the users on friendship walks from a random user, with POIs and slots they visited.

    Without friendships, a subgraph has one user. Without slots, a check-in adds only its POI.

    Args:
        data: A HINPR graph.
        num_walks: The number of walks per subgraph. All of them start at the same user.
        walk_length: The number of steps per walk.
        num_checkins: The number of check-ins sampled per user on the walks, including the root.
        num_subgraphs, batch_size, seed, transform, input_nodes, sample_coverage, **kwargs: See
            `SubgraphLoader`.

    Shapes:
        - **output:** a `Batch`, as described in `SubgraphLoader`

    Example:
        >>> loader = UserWalkLoader(data, walk_length=0, batch_size=2, input_nodes=("user", [5]))
        >>> next(iter(loader))["user"].n_id
        tensor([5, 5])
    """

    def __init__(
        self,
        data: HeteroData,
        num_walks: int = 8,
        walk_length: int = 2,
        num_checkins: int = 3,
        *,
        num_subgraphs: int = 2000,
        batch_size: int = 64,
        seed: int | None = None,
        transform: Transform | None = None,
        input_nodes: InputNodes = None,
        sample_coverage: int = 0,
        **kwargs: Any,
    ) -> None:
        self.num_walks = check_integer("num_walks", num_walks, minimum=1)
        self.walk_length = check_integer("walk_length", walk_length, minimum=0)
        self.num_checkins = check_integer("num_checkins", num_checkins, minimum=0)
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
        data, offsets = self.data, get_node_offsets(self.data)
        if "checkin_user" not in data or USER not in offsets or POI not in offsets:
            raise InputError(
                "UserWalkLoader requires the `checkin_*` attributes that HINPR and "
                "to_hetero_data() create. For any other graph, use RandomWalkLoader or "
                "NodeHopLoader."
            )
        checkins = get_visible_checkins(data)
        nodes = {
            node_type: checkins[node_type]
            for node_type in (USER, POI, SLOT)
            if node_type in offsets
        }
        for node_type, ids in nodes.items():
            num_nodes = data[node_type].num_nodes
            if ((ids < 0) | (ids >= num_nodes)).any():
                raise InputError(
                    f"data.checkin_{node_type} has indices outside [0, {num_nodes}). To remove "
                    "nodes, filter the check-ins with lbsn.select() and rebuild the graph."
                )
        roots = None if self.roots is None else self.roots - offsets[USER]
        if roots is not None and not 0 <= roots[0] < data[USER].num_nodes:
            raise InputError(f"input_nodes of a UserWalkLoader must be {USER!r} nodes.")
        user = nodes.pop(USER)
        return UserWalkSampler(
            Neighbors(get_friend_edges(data), data[USER].num_nodes),
            torch.stack([ids + offsets[node_type] for node_type, ids in nodes.items()], dim=1),
            user,
            checkins["count"],
            offsets[USER],
            self.num_walks,
            self.walk_length,
            self.num_checkins,
            roots,
        )
