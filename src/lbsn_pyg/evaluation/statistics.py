"""Confidence intervals and paired t-tests over users and seeds."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit


@dataclass(frozen=True)
class Estimate:
    """A mean and its uncertainty.

    Attributes:
        mean: The point estimate.
        variance_components: The independent components of its variance, each with its degrees of
            freedom. If there are none, `margin` and `p_value` are NaN.
    """

    mean: float
    variance_components: list[tuple[float, int]]

    @property
    def margin(self) -> float:
        """The half-width of the 95% confidence interval."""
        standard_error, dof = self._compute_standard_error()
        return standard_error * stdtrit(dof, 0.975)

    @property
    def p_value(self) -> float:
        """The p-value of a two-sided t-test of `mean` against 0."""
        standard_error, dof = self._compute_standard_error()
        if standard_error == 0:
            return float(self.mean == 0)
        return 2 * stdtr(dof, -abs(self.mean) / standard_error)

    def _compute_standard_error(self) -> tuple[float, float]:
        """Return the standard error and its Welch-Satterthwaite degrees of freedom."""
        if not self.variance_components:
            return np.nan, np.nan
        variance, dof = np.array(self.variance_components).T
        if not variance.any():
            return 0.0, 1.0
        return variance.sum() ** 0.5, variance.sum() ** 2 / (variance**2 / dof).sum()


def estimate_over_seeds(values: np.ndarray) -> Estimate:
    """Estimate the mean of `values`, which has one value for each seed."""
    dof = len(values) - 1
    components = [(float(values.var(ddof=1)) / len(values), dof)] if dof else []
    return Estimate(float(values.mean()), components)


def estimate_over_queries(
    values: np.ndarray, user: np.ndarray, baseline: np.ndarray | None = None
) -> Estimate:
    """Estimate the mean of `values`, or their mean paired difference from `baseline`.

    The queries of one user are correlated, so the variance is cluster-robust over users. The
    variance over seeds is added to it.

    Args:
        values: A metric's values `[num_seeds, num_queries]`.
        user: The user of each query, as consecutive integers from 0 `[num_queries]`.
        baseline: Another model's values for the same queries `[num_baseline_seeds, num_queries]`.
    """
    per_query = values.mean(axis=0) - (0 if baseline is None else baseline.mean(axis=0))
    mean = float(per_query.mean())
    user_residuals = np.bincount(user, per_query - mean)
    dof = len(user_residuals) - 1
    if dof == 0:
        return Estimate(mean, [])
    components = [(float((user_residuals**2).sum()) / len(user) ** 2 * (dof + 1) / dof, dof)]
    for model_values in (values, baseline):
        if model_values is not None:
            components += estimate_over_seeds(model_values.mean(axis=1)).variance_components
    return Estimate(mean, components)
