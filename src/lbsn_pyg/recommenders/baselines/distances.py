"""Pairwise POI distances, computed in blocks."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lbsn_pyg.data.hetero import get_device
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.ops.distance import factorize_squared_chords, to_cartesian
from lbsn_pyg.recommenders.baselines.blocks import compute_block_size
from lbsn_pyg.schema import POI

MIN_DISTANCE_KM = 0.05
"""Distances are clamped to this minimum, so that their negative powers are finite."""


class POIDistances:
    """The chord distances between the POIs of a graph.

    Attributes:
        has_coordinates: A mask of the POIs whose coordinates are known.
        points: Cartesian positions in km `[num_pois, 3]`; 0 for a POI without coordinates.
    """

    def __init__(self, data: HeteroData) -> None:
        missing = torch.full((data[POI].num_nodes, 2), torch.nan, device=get_device(data))
        points = to_cartesian(data[POI].get("pos", missing))
        self.has_coordinates, self.points = ~points.isnan().any(1), points.nan_to_num()
        self._left, self._right = factorize_squared_chords(self.points)

    def compute_log_km(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Return the log distances `[..., n, m]` between POI indices `[..., n]` and `[..., m]`."""
        squared_km = (self._left[sources] @ self._right[targets].mT).float()
        return squared_km.clamp_(min=MIN_DISTANCE_KM**2).log_().mul_(0.5)


def multiply_by_kernel(
    visits: CSRMatrix, compute_block: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Compute `visits @ K` without materializing the POI-by-POI matrix `K`.

    Args:
        visits: A sparse matrix `[n, num_pois]`.
        compute_block: Maps sorted row indices and a range of column indices to that block of `K`.
    """
    rows, compact_col = visits.col.unique(return_inverse=True)
    compact_visits = CSRMatrix(visits.ptr, compact_col, visits.value, len(rows))
    columns = torch.arange(visits.num_cols, device=rows.device)
    column_blocks = columns.split(compute_block_size(len(rows), rows.device))
    return torch.cat([compact_visits @ compute_block(rows, block) for block in column_blocks], 1)
