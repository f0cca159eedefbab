"""Check-ins as the hyperedges of a hypergraph."""

from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg.schema import POI, SLOT, USER


def get_hyperedges(data: HeteroData) -> tuple[dict[str, Tensor], dict[str, int]]:
    """Return each check-in's node index, and the node count, by node type.

    The node types are the user, the POI and, if `data` has time slots, the slot.
    """
    members = {USER: data.checkin_user, POI: data.checkin_poi}
    if "checkin_slot" in data:
        members[SLOT] = data.checkin_slot
    return members, {node_type: data[node_type].num_nodes for node_type in members}
