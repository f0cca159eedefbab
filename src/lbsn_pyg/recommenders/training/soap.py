"""The SOAP optimizer, for small networks with correlated inputs."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_BETA1, _BETA2, _EPSILON = 0.9, 0.98, 1e-7
_COVARIANCE_DECAY = 0.97

_WARMUP_STEPS = 20
_DECAY_FRACTION = 0.7

_INITIAL_BASIS_UPDATES, _STEPS_PER_BASIS = 3, 20
"""The eigenbases are recomputed at each of the first steps, and then at this interval."""


class SOAP(torch.optim.Optimizer):
    """AdamW in the eigenbases of each weight matrix's gradient covariances.

    See Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam", arXiv 2409.11321. The
    learning rate rises linearly over the first 20 steps, and decays to 0 over the last 70%.

    The covariances have the parameters' dtype. In float32, a direction whose gradient is below
    about 3e-4 of the largest is lost to rounding, and converges more slowly.

    Args:
        params: The parameters. An m x n matrix needs an O(m³ + n³) eigendecomposition every 20
            steps, so all of them must be small.
        lr: The peak learning rate.
        weight_decay: The decoupled weight decay, as in AdamW.
        num_steps: The length of the learning rate schedule.
    """

    def __init__(
        self, params: Iterable[Tensor], lr: float, weight_decay: float, num_steps: int
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})
        self.num_steps, self.step_count = num_steps, 0

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update every parameter from its gradient. `closure` is ignored."""
        remaining_fraction = max(1 - self.step_count / self.num_steps, 0)
        self.step_count += 1
        lr_factor = min(self.step_count / _WARMUP_STEPS, 1, remaining_fraction / _DECAY_FRACTION)
        for group in self.param_groups:
            lr = group["lr"] * lr_factor
            for parameter in group["params"]:
                grad = parameter.grad.view(len(parameter), -1)
                update = self._compute_update(self.state[parameter], grad).view_as(parameter)
                parameter.mul_(1 - lr * group["weight_decay"]).sub_(update, alpha=lr)

    def _compute_update(self, state: dict[str, Any], grad: Tensor) -> Tensor:
        """Add the matrix `grad` to the statistics in `state`, and return Adam's update."""
        step = self.step_count
        if not state:
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(grad), torch.zeros_like(grad)
            state["covariances"] = [grad.new_zeros(size, size) for size in grad.shape]
            state["bases"] = [grad.new_ones(size).diag() for size in grad.shape]
        for covariance, matrix in zip(state["covariances"], (grad, grad.T), strict=True):
            covariance.addmm_(matrix, matrix.T, beta=_COVARIANCE_DECAY)
        if step <= _INITIAL_BASIS_UPDATES or step % _STEPS_PER_BASIS == 1:
            old_left, old_right = state["bases"]
            left, right = state["bases"] = [_compute_eigenvectors(c) for c in state["covariances"]]
            # The second moment is stored in the eigenbases, so it is converted to the new ones.
            state["exp_avg_sq"] = (
                (left.T @ old_left) ** 2 @ state["exp_avg_sq"] @ (old_right.T @ right) ** 2
            )
        left, right = state["bases"]
        exp_avg = state["exp_avg"].lerp_(grad, 1 - _BETA1)
        exp_avg_sq = state["exp_avg_sq"].lerp_((left.T @ grad @ right).square_(), 1 - _BETA2)
        denominator = (exp_avg_sq / (1 - _BETA2**step)).sqrt_().add_(_EPSILON)
        rotated_update = (left.T @ exp_avg @ right).div_(denominator.mul_(1 - _BETA1**step))
        return left @ rotated_update @ right.T


def _compute_eigenvectors(covariance: Tensor) -> Tensor:
    # `eigh` is slow on a GPU for small matrices, and can fail to converge in float32.
    return torch.linalg.eigh(covariance.cpu().double()).eigenvectors.to(covariance)
