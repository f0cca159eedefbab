"""ChebyCF: a Chebyshev polynomial filter on the spectrum of the POI graph."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from torch import Tensor

from lbsn_pyg.data import LBSN
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.ops.svd import compute_right_singular_vectors
from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.baselines.visit_matrix import PerUserRecommender, build_binary_matrix
from lbsn_pyg.recommenders.options import Count, Positive

# The trailing vectors of a truncated SVD converge slowest, so extra ones are computed and dropped.
_OVERSAMPLING_FRACTION, _MIN_OVERSAMPLING = 0.25, 8
_SVD_ROUNDS = 6


@dataclass(kw_only=True, eq=False)
class ChebyCF(PerUserRecommender):
    """Scores `r D^-b (sum of c_k T_k(L) + a V V') D^b`, where `L = I - 2 Rn' Rn`.

    `r` is the user's row of the binary user-POI matrix, `Rn` is that matrix after symmetric
    normalization, and `D` holds the POI degrees. The defaults are the authors' for Gowalla.

    Args:
        order: The degree of the polynomial.
        flatness: The exponent of the plateau. Higher values flatten the middle of the filter.
        num_modes: The number of right singular vectors of `Rn` in `V`.
        ideal_weight: `a`, the weight of the ideal low-pass filter `V V'`.
        degree_power: `b`. Higher values favor popular POIs.

    Example:
        >>> model = lbsn_pyg.fit(lbsn, "chebycf", num_modes=8)
        >>> model.state["modes"].shape[1]
        8
    """

    name = "chebycf"

    order: Count = 8
    flatness: Positive = 1.5
    num_modes: Count = 512
    ideal_weight: float = 0.2
    degree_power: float = 0.4

    def learn(self, lbsn: LBSN) -> State:
        matrix = _normalize_symmetric(build_binary_matrix(self.build_device_graph()))
        rank = self.num_modes + int(self.num_modes * _OVERSAMPLING_FRACTION) + _MIN_OVERSAMPLING
        modes = compute_right_singular_vectors(matrix, rank, rounds=_SVD_ROUNDS)
        return {"modes": modes[:, : self.num_modes].contiguous()}

    def prepare(self) -> None:
        self._visits = build_binary_matrix(self.build_device_graph())
        self._matrix = _normalize_symmetric(self._visits)
        self._transpose = self._matrix.t()
        self._popularity = self._visits.sum_columns().clamp(min=1) ** self.degree_power

    def cost_per_query(self, k: int) -> int:
        return 2 * self.lbsn.num_pois + self.lbsn.num_users

    def score_users(self, user: Tensor) -> Tensor:
        signal = self._visits[user].scale(cols=1 / self._popularity)
        modes = self.state["modes"]
        scores = modes @ (self.ideal_weight * (signal @ modes)).T
        c0, c1, *higher_coefficients = compute_plateau_coefficients(self.order, self.flatness)
        previous = signal.t().to_dense()
        current = previous.sub(self._multiply_by_gram(previous), alpha=2)
        scores.add_(previous, alpha=c0).add_(current, alpha=c1)
        for coefficient in higher_coefficients:  # T_k = 2 L T_(k-1) - T_(k-2)
            previous.neg_().add_(current, alpha=2).sub_(self._multiply_by_gram(current), alpha=4)
            previous, current = current, previous
            scores.add_(current, alpha=coefficient)
        return scores.mul_(self._popularity[:, None]).T

    def _multiply_by_gram(self, x: Tensor) -> Tensor:
        return self._transpose @ (self._matrix @ x)


def compute_plateau_coefficients(order: int, flatness: float) -> list[float]:
    """Return the Chebyshev coefficients of a filter that falls from 1 to 0, with a plateau at 0.5.

    As in the published method, the filter is evaluated at the Chebyshev extrema, and those values
    are interpolated at the Chebyshev roots.
    """
    extrema = np.cos(np.arange(order, -1, -1) * np.pi / order).round(12)
    response = 0.5 - 0.5 * np.sign(extrema) * np.abs(extrema) ** flatness
    coefficients = 2 / (order + 1) * response @ chebvander(chebpts1(order + 1), order)
    coefficients[0] /= 2
    return coefficients.tolist()


def _normalize_symmetric(matrix: CSRMatrix) -> CSRMatrix:
    """Divide each entry by the square roots of its row sum and its column sum."""
    return matrix.scale(rows=matrix.sum_rows().rsqrt(), cols=matrix.sum_columns().rsqrt())
