"""Adam for large embedding tables."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

_CPU_CHUNK_NUMEL = 2**17
"""Elements updated per chunk on a CPU, so that the rows stay cached until they are written back."""


class RowAdam(torch.optim.Optimizer):
    """Adam that updates only the rows in a sparse gradient, at a cost independent of table size.

    For sparse gradients, it equals `torch.optim.SparseAdam` but uses the fused kernel. It also
    accepts dense gradients, so one optimizer can train a whole model.

    Args:
        params, lr, betas, eps: See `torch.optim.Adam`.
        weight_decay: The L2 penalty, applied only to the rows that a step updates.

    Example:
        >>> embedding = torch.nn.Embedding.from_pretrained(torch.zeros(4, 1), False, sparse=True)
        >>> optimizer = RowAdam(embedding.parameters(), lr=0.5)
        >>> embedding(torch.tensor([1, 3])).sum().backward()
        >>> optimizer.step()
        >>> embedding.weight.detach().flatten()
        tensor([ 0.0000, -0.5000,  0.0000, -0.5000])
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict[str, Any]],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the `state_dict` of a `RowAdam` or of a `torch.optim.Adam`."""
        # torch moves step counts to the device of their parameter only in `fused` groups.
        groups = [self.defaults | group | {"fused": True} for group in state_dict["param_groups"]]
        super().load_state_dict(state_dict | {"param_groups": groups})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters that have a gradient, and return the loss from `closure`."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            states = [self._get_state(param) for param in group["params"] if param.grad is not None]
            if dense_states := [state for state in states if not state.grad.is_sparse]:
                _apply_dense_update(dense_states, group)
            for state in states:
                if state.grad.is_sparse:
                    _apply_sparse_update(state, group)
        return loss

    def _get_state(self, param: Any) -> "_AdamState":
        state = self.state[param]
        if not state:
            state["step"] = param.new_zeros((), dtype=torch.float32)
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(param), torch.zeros_like(param)
        return _AdamState(param, param.grad, state["exp_avg"], state["exp_avg_sq"], state["step"])


class _AdamState(NamedTuple):
    param: Tensor
    grad: Tensor
    exp_avg: Tensor
    exp_avg_sq: Tensor
    step: Tensor


def _apply_sparse_update(state: _AdamState, group: dict[str, Any]) -> None:
    """Gather the rows of the sparse gradient, apply the dense update, and write them back."""
    param, grad, *moments, step = state
    # Autograd drops the `is_coalesced` flag, and checking the order is cheaper than coalescing.
    if not (grad._indices().diff() > 0).all():
        grad = grad.coalesce()
    chunk_size = max(1, _CPU_CHUNK_NUMEL // param[0].numel()) if param.is_cpu else len(param)
    chunks = grad._indices()[0].split(chunk_size), grad._values().split(chunk_size)
    for rows, row_grad in zip(*chunks, strict=True):
        delta = row_grad.new_zeros(row_grad.shape)
        exp_avg, exp_avg_sq = (moment.index_select(0, rows) for moment in moments)
        if group["weight_decay"]:
            row_grad = row_grad.add(param.index_select(0, rows), alpha=group["weight_decay"])
        row_state = _AdamState(delta, row_grad.contiguous(), exp_avg, exp_avg_sq, step.clone())
        _apply_dense_update([row_state], group)
        param.index_add_(0, rows, delta)
        _write_rows(state.exp_avg, rows, exp_avg)
        _write_rows(state.exp_avg_sq, rows, exp_avg_sq)
    step.add_(1)


def _write_rows(table: Tensor, rows: Tensor, values: Tensor) -> None:
    # `index_copy_` copies one element at a time, so it is faster on a view of 16-byte elements.
    if table.dim() == 2 and table.is_contiguous() and table[0].nbytes % 16 == 0:
        table, values = table.view(torch.complex128), values.view(torch.complex128)
    table.index_copy_(0, rows, values)


def _apply_dense_update(states: list[_AdamState], group: dict[str, Any]) -> None:
    params, grads, exp_avgs, exp_avg_sqs, steps = map(list, zip(*states, strict=True))
    beta1, beta2 = group["betas"]
    adam(
        params,
        grads,
        exp_avgs,
        exp_avg_sqs,
        [],
        steps,
        fused=True,
        amsgrad=False,
        beta1=beta1,
        beta2=beta2,
        lr=group["lr"],
        weight_decay=group["weight_decay"],
        eps=group["eps"],
        maximize=False,
    )
