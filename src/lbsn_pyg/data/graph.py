"""Construction of the HINPR graph from an `LBSN`."""

from collections.abc import Collection

import lbsn_pyg._compat  # noqa: F401

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg import schema
from lbsn_pyg.data.checkins import compute_instants, get_node_indices
from lbsn_pyg.data.hetero import get_checkin_attributes
from lbsn_pyg.data.lbsn import LBSN
from lbsn_pyg.data.value_schema import MAX_COUNT, MIN_COUNT
from lbsn_pyg.errors import InputError
from lbsn_pyg.ops.distance import chord_to_arc, compute_squared_chord, to_cartesian
from lbsn_pyg.ops.sorting import argsort_stable, find_run_starts, sort_unique
from lbsn_pyg.schema import NUM_SLOTS, POI, RELATIONS, SLOT, USER, EdgeType

_DISTANCE_CHUNK_SIZE = 2**15  # The points of one chunk fit the CPU cache.


def build_graph(
    lbsn: LBSN,
    max_distance_km: float,
    relations: Collection[str],
    liked_only: bool,
    edge_times: bool,
) -> HeteroData:
    """Build the graph of `LBSN.to_hetero_data`. docs/graph.md lists its attributes."""
    if isinstance(relations, str) or not set(relations) <= set(RELATIONS):
        raise InputError(f"relations must list some of {RELATIONS}, not {relations!r}.")
    if not max_distance_km > 0:
        raise InputError(f"max_distance_km must be above 0, not {max_distance_km}.")
    data = HeteroData()
    _add_nodes(data, lbsn)
    _add_checkins(data, lbsn)
    if liked_only and "checkin_disliked" in data:
        _remove_disliked_checkins(data, lbsn)
    time = data.checkin_time.long().numpy() if edge_times and "checkin_time" in data else None
    if "friend" in relations and len(lbsn.friends):
        user, friend = (get_node_indices(column) for _, column in lbsn.friends.items())
        data[schema.FRIEND].edge_index = _build_undirected_edges(user, friend)
    if "visits" in relations:
        _add_visits(data, time)
    if "transition" in relations and lbsn.is_ordered:
        _add_transitions(data, max_distance_km, time)
    if "slot" in lbsn.checkins:
        _add_slot_relations(data, relations, time)
    if time is not None:
        for store in data.edge_stores:
            if "time" not in store:  # Friendships and slot adjacency exist from the start.
                store.time = store.edge_index.new_full((store.num_edges,), time.min())
    return data


def build_link_labels(lbsn: LBSN, held_out: LBSN) -> dict[str, Tensor]:
    """Return PyG's link labels for the distinct pairs of `held_out`, in node indices of `lbsn`.

    Disliked visits are omitted, and so are pairs whose user or POI is not a node of `lbsn`.
    """
    checkins = held_out.checkins
    user, poi = lbsn.user_ids.rows(checkins["user"]), lbsn.poi_ids.rows(checkins["poi"])
    is_label = (user >= 0) & (poi >= 0)
    if "rating" in checkins:
        is_label &= ~lbsn.is_disliked(checkins["rating"])
    edges = _CoalescedEdges(user[is_label], poi[is_label])
    labels = {
        "edge_label_index": edges.edge_index,
        "edge_label": torch.ones(edges.edge_index.size(1), dtype=torch.float32),
    }
    if "time" in checkins:
        time = compute_instants(checkins)[is_label].astype(np.int64)
        labels["edge_label_time"] = edges.reduce(np.minimum, time)
    return labels


class _CoalescedEdges:
    """The distinct pairs of `source` and `target`, and the grouping of the input rows by pair.

    Attributes:
        edge_index: The pairs, sorted.
        order: The permutation that sorts the input rows by pair.
        starts: The position in `order` of each pair's first row.
    """

    def __init__(self, source: np.ndarray, target: np.ndarray) -> None:
        keys, target_bits = _pack_pairs(source, target)
        self.order = argsort_stable(keys)
        keys.sort()
        self.starts = np.flatnonzero(find_run_starts(keys))
        self.edge_index = _unpack_pairs(keys[self.starts], target_bits)

    def reduce(self, operation: np.ufunc, values: np.ndarray) -> Tensor:
        """Reduce `values`, one for each input row, to one value for each pair."""
        return torch.from_numpy(operation.reduceat(values[self.order], self.starts))


def _add_nodes(data: HeteroData, lbsn: LBSN) -> None:
    data[USER].num_nodes = lbsn.num_users
    data[POI].num_nodes = lbsn.num_pois
    if "slot" in lbsn.checkins:
        data[SLOT].num_nodes = NUM_SLOTS
    if "lat" in lbsn.pois:
        data[POI].pos = torch.from_numpy(lbsn.pois[["lat", "lon"]].to_numpy(np.float32).copy())
    if "category" in lbsn.pois:
        data[POI].category = torch.from_numpy(pd.factorize(lbsn.pois["category"])[0])


def _add_checkins(data: HeteroData, lbsn: LBSN) -> None:
    checkins = lbsn.checkins
    data.checkin_user = torch.from_numpy(get_node_indices(checkins["user"]))
    data.checkin_poi = torch.from_numpy(get_node_indices(checkins["poi"]))
    data.checkin_count = torch.ones(len(checkins), dtype=torch.float32, device="cpu")
    if "count" in checkins:  # A migrated model file may hold counts that are out of range.
        count = checkins["count"].fillna(1).to_numpy(float).clip(MIN_COUNT, MAX_COUNT)
        data.checkin_count = torch.from_numpy(count).float()
    if "slot" in checkins:
        data.checkin_slot = torch.from_numpy(np.array(checkins["slot"], np.int64))
    if "time" in checkins:
        data.checkin_time = torch.from_numpy(compute_instants(checkins))
    if "rating" in checkins:
        rating = lbsn.value_schema.normalize_ratings(checkins["rating"])
        data.checkin_rating = torch.from_numpy(rating).float()
        data.checkin_disliked = torch.from_numpy(lbsn.is_disliked(checkins["rating"]))


def _remove_disliked_checkins(data: HeteroData, lbsn: LBSN) -> None:
    is_liked = ~data.checkin_disliked
    if not is_liked.any():
        raise InputError(
            f"liked_only=True leaves no check-ins: every rating is in the lower half of the scale "
            f"{lbsn.value_schema.rating_scale}. Pass liked_only=False, or another rating_scale."
        )
    for name, values in get_checkin_attributes(data).items():
        data[schema.CHECKIN_PREFIX + name] = values[is_liked]


def _add_visits(data: HeteroData, time: np.ndarray | None) -> None:
    edges = _CoalescedEdges(data.checkin_user.numpy(), data.checkin_poi.numpy())
    attributes = {"num_visits": edges.reduce(np.add, data.checkin_count.numpy())}
    if "checkin_rating" in data:
        rating = data.checkin_rating.double().numpy()  # In float64, row order cannot affect a sum.
        num_ratings = edges.reduce(np.add, np.sign(rating)).clamp(min=1)
        attributes["rating"] = (edges.reduce(np.add, rating) / num_ratings).float()
    if time is not None:
        attributes["time"] = edges.reduce(np.minimum, time)
    _add_both_directions(data, schema.VISITS, schema.REV_VISITS, edges.edge_index, **attributes)


def _add_transitions(data: HeteroData, max_distance_km: float, time: np.ndarray | None) -> None:
    user = data.checkin_user.numpy()
    order = argsort_stable(user)
    poi = data.checkin_poi.numpy().astype(np.int32)[order]
    is_step = poi[1:] != poi[:-1]
    is_step[np.bincount(user).cumsum()[user.min() : -1] - 1] = False  # Boundaries between users.
    if "pos" in data[POI]:
        is_step &= ~(_compute_step_distances(data[POI].pos.numpy(), poi) >= max_distance_km)
    if "checkin_time" in data:
        hours = np.diff(data.checkin_time.numpy()[order])[is_step] / 3600
    else:  # The shortest duration that is consistent with the two slots.
        hours = np.diff(data.checkin_slot.numpy()[order])[is_step] % NUM_SLOTS
    source, target = poi[:-1][is_step], poi[1:][is_step]

    edges = _CoalescedEdges(np.append(source, target), np.append(target, source))
    store = data[schema.TRANSITION]
    store.edge_index = edges.edge_index
    gaps = np.tile(hours.astype(np.float32), 2)[edges.order]
    default_gap = max(gaps.max(initial=0), np.float32(NUM_SLOTS))
    is_forward = edges.order < len(hours)
    for prefix, mask in (("", is_forward), ("rev_", ~is_forward)):
        min_gap = np.minimum.reduceat(np.where(mask, gaps, default_gap), edges.starts)
        num_steps = np.add.reduceat(mask, edges.starts, dtype=np.float32)
        store[f"{prefix}gap"] = torch.from_numpy(min_gap)
        store[f"{prefix}num_steps"] = torch.from_numpy(num_steps)
    if time is not None:
        store.time = edges.reduce(np.minimum, np.tile(time[order[1:][is_step]], 2))


def _add_slot_relations(
    data: HeteroData, relations: Collection[str], time: np.ndarray | None
) -> None:
    slot = data.checkin_slot.numpy()
    for edge_type, reverse_type, node in [
        (schema.ACTIVE_AT, schema.REV_ACTIVE_AT, data.checkin_user.numpy()),
        (schema.BUSY_AT, schema.REV_BUSY_AT, data.checkin_poi.numpy()),
    ]:
        if edge_type[1] not in relations:
            continue
        if time is None:  # Without attributes to reduce, a sort replaces the slower argsort.
            _add_both_directions(data, edge_type, reverse_type, _build_edges(node, slot))
        else:
            edges = _CoalescedEdges(node, slot)
            first_time = edges.reduce(np.minimum, time)
            _add_both_directions(data, edge_type, reverse_type, edges.edge_index, time=first_time)
    if "adjacent" in relations:
        slots = np.arange(NUM_SLOTS)
        data[schema.ADJACENT].edge_index = _build_undirected_edges(slots, np.roll(slots, 1))


def _add_both_directions(
    data: HeteroData,
    edge_type: EdgeType,
    reverse_type: EdgeType,
    edge_index: Tensor,
    **attributes: Tensor,
) -> None:
    data[edge_type].update({"edge_index": edge_index, **attributes})
    data[reverse_type].update({"edge_index": edge_index.flip(0), **attributes})


def _pack_pairs(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, int]:
    """Return an int64 key for each pair, and the number of low bits that hold `target`."""
    target_bits = int(target.max(initial=0)).bit_length()
    keys = np.left_shift(source, target_bits, dtype=np.int64)
    keys |= target
    return keys, target_bits


def _unpack_pairs(keys: np.ndarray, target_bits: int) -> Tensor:
    """Convert the result of `_pack_pairs` to an `edge_index`."""
    edge_index = np.empty((2, len(keys)), np.int64)
    np.right_shift(keys, target_bits, out=edge_index[0])
    np.bitwise_and(keys, (1 << target_bits) - 1, out=edge_index[1])
    return torch.from_numpy(edge_index)


def _build_edges(source: np.ndarray, target: np.ndarray) -> Tensor:
    """Return the sorted `edge_index` of the distinct pairs of `source` and `target`."""
    keys, target_bits = _pack_pairs(source, target)
    return _unpack_pairs(sort_unique(keys), target_bits)


def _build_undirected_edges(source: np.ndarray, target: np.ndarray) -> Tensor:
    return _build_edges(np.append(source, target), np.append(target, source))


def _compute_step_distances(coordinates: np.ndarray, poi: np.ndarray) -> np.ndarray:
    """Return the distance in km from each POI of the sequence `poi` to the next."""
    points, size = to_cartesian(coordinates), _DISTANCE_CHUNK_SIZE
    chunks = (points.take(poi[start : start + size + 1], 0) for start in range(0, len(poi), size))
    squared_chords = [compute_squared_chord(chunk[:-1], chunk[1:]) for chunk in chunks]
    return chord_to_arc(np.sqrt(np.concatenate(squared_chords)))
