"""HGCNR's edge weights, computed from visit counts, ratings and time gaps."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch_geometric.data.storage import EdgeStorage

from lbsn_pyg.errors import InputError

EDGE_ATTRIBUTES = ("num_visits", "rating", "gap", "rev_gap", "num_steps", "rev_num_steps")
"""The edge attributes that the weights depend on."""

_LOG_COUNT_WEIGHT = 0.5


class RatingScale(NamedTuple):
    """An affine map from ratings to non-negative weights, as degree normalization requires."""

    shift: float = 0.0
    divisor: float = 1.0

    @classmethod
    def infer(cls, rating: Tensor) -> Self:
        """Return the identity if no `rating` is negative, or else a map of their range into (0, 1].

        On a non-negative scale, 0 therefore stays the value of an unrated edge.
        """
        if rating.isinf().any():
            raise InputError("The edge attribute `rating` must be finite, or NaN if it is missing.")
        if not (rating < 0).any():
            return cls()
        minimum, maximum = map(float, rating.detach()[~rating.isnan()].aminmax())
        return cls(1 - minimum, maximum - minimum + 1)

    def compute_weights(self, rating: Tensor) -> Tensor:
        """Map `rating` to edge weights. NaN and ratings far below the scale map to 0."""
        return ((rating + self.shift) / self.divisor).nan_to_num(0).clamp(min=0)


def compute_visit_weights(store: EdgeStorage) -> Tensor:
    """Return `1 + log(num_visits) / 2` for each edge, or 1 without `num_visits`."""
    if "num_visits" not in store:
        return store.edge_index.new_ones(store.num_edges)
    return 1 + store.num_visits.clamp(min=1).log() * _LOG_COUNT_WEIGHT


def select_transitions(
    store: EdgeStorage, window_hours: float, reverse: bool
) -> tuple[Tensor, Tensor]:
    """Return the transition edges, and a mask of those observed within `window_hours`.

    With `reverse`, an edge points from the later POI to the earlier one.
    """
    edge_index, prefix = store.edge_index, ""
    if reverse and "rev_gap" in store:  # HINPR stores each pair of POIs in both directions.
        prefix = "rev_"
    elif reverse:
        edge_index = edge_index.flip(0)
    is_observed = store.get(f"{prefix}num_steps", torch.ones_like(edge_index[0])) > 0
    return edge_index, is_observed & (store.get(f"{prefix}gap", 0) < window_hours)
