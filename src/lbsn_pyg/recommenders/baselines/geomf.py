"""GeoMF: weighted matrix factorization with user activity areas on a spatial grid."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from lbsn_pyg.data import LBSN
from lbsn_pyg.nn.adjacency import Adjacency
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.ops.segments import compute_pointers
from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.baselines.blocks import compute_block_size
from lbsn_pyg.recommenders.baselines.distances import POIDistances
from lbsn_pyg.recommenders.baselines.visit_matrix import (
    VisitMatrixRecommender,
    build_count_matrix,
    compute_confidence,
)
from lbsn_pyg.recommenders.embedding import EmbeddingRecommender
from lbsn_pyg.recommenders.options import Count, Positive
from lbsn_pyg.recommenders.training.progress import create_progress_bar
from lbsn_pyg.schema import POI, USER

_CELLS_PER_POI = 12
_MAX_DISTANCE_IN_CELLS = 3
_FACTOR_STD = 0.01

_CONJUGATE_GRADIENT_STEPS = 3
_PROJECTED_GRADIENT_STEPS = 2


@dataclass(kw_only=True, eq=False)
class GeoMF(VisitMatrixRecommender, EmbeddingRecommender):
    """Scores `P Q' + X Y'`, where `P` and `Q` are the user and POI factors.

    `Y` is each POI's fixed influence on grid cells, and `X >= 0` is each user's learned activity in
    them. The loss is the weighted squared error on the binary user-POI matrix, plus
    `l2 (|P|² + |Q|²) + l1 sum(X)`.

    Args:
        dim: The dimension of `P` and `Q`.
        rounds: The number of alternating updates of `P`, `Q` and `X`.
        count_weight: A pair's loss weight is `1 + count_weight log(1 + visits)`.
        l2, l1: The weights of the two penalties.
        cell_km: The side length of a cell, and the standard deviation of a POI's influence.

    Example:
        >>> model = lbsn_pyg.fit(lbsn, "geomf", cell_km=1, l1=1, rounds=2)
        >>> bool((model.state["area_activity"] > 0).all())  # The stored entries of `X`.
        True
    """

    name = "geomf"

    dim: Count = 64
    rounds: Count = 8
    count_weight: Positive = 30.0
    l2: Positive = 100.0
    l1: Positive = 100.0
    cell_km: Positive = 0.5

    def learn(self, lbsn: LBSN) -> State:
        data = self.build_device_graph()
        visits = build_count_matrix(data)
        weights = visits.with_values(compute_confidence(visits.value, self.count_weight))
        influence = compute_grid_influence(POIDistances(data), self.cell_km)
        users, pois = (
            _FACTOR_STD * torch.randn(n, self.dim, device=self.device)
            for n in (visits.num_rows, visits.num_cols)
        )
        areas = _create_zero_matrix(visits.num_rows, influence.num_cols, self.device)
        area_scores = torch.zeros_like(visits.value)
        for _ in create_progress_bar(range(self.rounds), self.name, "round", self.progress):
            # The factors' weighted target, W * (R - X Y'), equals `sparse_target - X Y'`.
            sparse_target = visits.with_values(weights.value - (weights.value - 1) * area_scores)
            target = sparse_target @ pois - areas @ (influence.t() @ pois)
            users = update_factors(users, pois, weights, target, self.l2)
            target = sparse_target.t() @ users - influence @ (areas.t() @ users)
            pois = update_factors(pois, users, weights.t(), target, self.l2)
            if len(influence.col):
                areas, area_scores = update_areas(areas, influence, users, pois, weights, self.l1)
        return {
            USER: users[:-1].clone(),
            POI: pois,
            "area_ptr": areas.ptr,
            "area_cell": areas.col,
            "area_activity": areas.value,
        }

    def prepare(self) -> None:
        distances = POIDistances(self.build_device_graph())
        self._influence = compute_grid_influence(distances, self.cell_km)
        ptr, cell, activity = (self.state[f"area_{key}"] for key in ("ptr", "cell", "activity"))
        self._areas = CSRMatrix(ptr, cell, activity, self._influence.num_cols)

    def score(self, user: Tensor, slot: Tensor) -> Tensor:
        area_scores = (self._influence @ self._areas[user].t().to_dense()).T
        return super().score(user, slot).add_(area_scores)


def compute_grid_influence(distances: POIDistances, cell_km: float) -> CSRMatrix:
    """Return `Y`, a truncated Gaussian of the distance from each POI to nearby non-empty cells."""
    from scipy.spatial import KDTree

    num_pois, poi = len(distances.points), distances.has_coordinates.nonzero()[:, 0]
    if not len(poi):
        return _create_zero_matrix(num_pois, 1, poi.device)
    points = distances.points[poi].cpu() / cell_km
    centroids = scatter(points, points.floor().unique(dim=0, return_inverse=True)[1], reduce="mean")
    nearest = KDTree(centroids.numpy()).query(points.numpy(), _CELLS_PER_POI)
    distance, cell = (torch.from_numpy(array).to(poi.device) for array in nearest)
    is_near = distance < _MAX_DISTANCE_IN_CELLS
    value = torch.exp(-0.5 * distance[is_near].float() ** 2)
    row = poi[:, None].expand_as(is_near)[is_near]
    return CSRMatrix.from_coo(row, cell[is_near], value, (num_pois, len(centroids)))


def update_factors(
    x: Tensor, fixed: Tensor, weights: CSRMatrix, target: Tensor, l2: float
) -> Tensor:
    """Take conjugate gradient steps on `(fixed' W fixed + l2 I) x = target` for each row of `x`.

    A row's diagonal matrix `W` holds that row's entries of `weights`, and 1 elsewhere.
    """
    gram = fixed.T @ fixed + l2 * torch.eye(x.size(1), device=x.device)
    pairs = Adjacency.from_rows(weights)

    def apply_operator(v: Tensor) -> Tensor:
        return (
            v @ gram
            + weights.with_values((weights.value - 1) * pairs.compute_edge_dot_products(v, fixed))
            @ fixed
        )

    def dot_rows(left: Tensor, right: Tensor) -> Tensor:
        return (left * right).sum(1, keepdim=True) + 1e-20  # Avoids 0 / 0 in a converged row.

    direction = residual = target - apply_operator(x)
    for _ in range(_CONJUGATE_GRADIENT_STEPS):
        product, squared_residual = apply_operator(direction), dot_rows(residual, residual)
        step_size = squared_residual / dot_rows(direction, product)
        x, residual = x + step_size * direction, residual - step_size * product
        direction = residual + dot_rows(residual, residual) / squared_residual * direction
    return x


def update_areas(
    areas: CSRMatrix,
    influence: CSRMatrix,
    users: Tensor,
    pois: Tensor,
    weights: CSRMatrix,
    l1: float,
) -> tuple[CSRMatrix, Tensor]:
    """Take projected gradient steps on `X`. Return it, and `X Y'` at the entries of `weights`.

    A cell's step size is the inverse of its Hessian row sum, so no step increases the loss.
    """
    influence_t, influence_sum = influence.t(), influence.sum_rows()
    cell_factors, base_curvature = influence_t @ pois, influence_t @ influence_sum[:, None]
    factor_scores = Adjacency.from_rows(weights).compute_edge_dot_products(users, pois)
    # The areas' weighted target, W * (R - P Q'), equals `sparse_target - P Q'`.
    sparse_target = weights.with_values(weights.value - (weights.value - 1) * factor_scores)
    visit_curvature = weights.with_values((weights.value - 1) * influence_sum[weights.col])
    block_size = compute_block_size(len(pois), pois.device)
    area_blocks, area_scores = [], []
    for block in torch.arange(len(users), device=users.device).split(block_size):
        visited, x = weights[block], areas[block].t().to_dense()
        target = influence_t @ sparse_target[block].t().to_dense()
        target = target - cell_factors @ users[block].T - l1 / 2
        curvature = base_curvature + influence_t @ visit_curvature[block].t().to_dense()
        for _ in range(_PROJECTED_GRADIENT_STEPS):
            scores = influence @ x
            scores[visited.col, visited.row] *= visited.value
            x = x.addcdiv_(target - influence_t @ scores, curvature).clamp_(min=0)
        user, cell = x.T.nonzero().T
        ptr = compute_pointers(user.bincount(minlength=len(block)))
        area_blocks.append(CSRMatrix(ptr, cell, x[cell, user], len(x)))
        area_scores.append((influence @ x)[visited.col, visited.row])
    return CSRMatrix.cat(area_blocks), torch.cat(area_scores)


def _create_zero_matrix(num_rows: int, num_cols: int, device: torch.device) -> CSRMatrix:
    ptr = torch.zeros(num_rows + 1, dtype=torch.long, device=device)
    return CSRMatrix(ptr, ptr.new_empty(0), ptr.new_empty(0).float(), num_cols)
