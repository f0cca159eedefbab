"""The training loop that all gradient-based models share."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch

from lbsn_pyg.errors import InputError
from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.training.averaging import MovingAverage
from lbsn_pyg.recommenders.training.distributed import DistributedContext
from lbsn_pyg.recommenders.training.progress import create_progress_bar

_SINGLE_PROCESS = DistributedContext()


class Objective(torch.nn.Module):
    """A module that holds a model's parameters and training data, and maps a batch to its loss.

    A subclass implements `batches`, `forward` and `export`, and may override `optimizers`.

    Attributes:
        averaging: The decay of an exponential moving average of the parameters. If it is above 0,
            validation and `export` use the averages.

    Shapes:
        - **input:** one element of `batches()`
        - **output:** a scalar loss

    Example:
        >>> from lbsn_pyg.loader import RandomWalkLoader
        >>> from lbsn_pyg.nn import LightDGI
        >>> class DGIObjective(Objective):
        ...     def __init__(self, data):
        ...         super().__init__()
        ...         self.data, self.model = data, LightDGI(data.num_nodes_dict, 8)
        ...     def batches(self):
        ...         return RandomWalkLoader(self.data, num_subgraphs=4)
        ...     def forward(self, batch):
        ...         return self.model.loss(batch)
        ...     def export(self):
        ...         return self.model(self.data)
        >>> objective = DGIObjective(lbsn.to_hetero_data())
        >>> objective(next(iter(objective.batches()))).shape
        torch.Size([])
    """

    averaging: float = 0.0

    def batches(self) -> Iterable[Any]:
        """Return the batches of one epoch."""
        raise NotImplementedError

    def optimizers(self) -> list[torch.optim.Optimizer]:
        """Create the optimizers, each of which steps after every batch. The default is Adam."""
        return [torch.optim.Adam(self.parameters())]

    def export(self) -> State:
        """Return the tensors that become the recommender's `state`. Called in evaluation mode."""
        raise NotImplementedError


def train(
    objective: Objective,
    epochs: int,
    validate: Callable[[State], float] | None = None,
    patience: int = 0,
    label: str = "training",
    progress: bool | None = None,
    distributed_context: DistributedContext = _SINGLE_PROCESS,
) -> tuple[State, int]:
    """Minimize `objective`, with early stopping if `validate` is given.

    If `objective.averaging` is above 0, the objective holds the averaged parameters on return.

    Args:
        objective: The module that computes the loss.
        epochs: The maximum number of epochs.
        validate: Maps an exported state to a validation score; higher is better.
        patience: The number of epochs without a better score after which training stops.
        label: The description of the progress bar.
        progress: Whether to show the progress bar. By default it is shown on a terminal.
        distributed_context: The process group over which gradients are averaged.

    Returns:
        The exported state and its epoch number: the best epoch with `validate`, else the last.

    Raises:
        InputError: The mean loss of an epoch is not finite.
    """
    compute_loss = distributed_context.wrap_module(objective, objective.batches)
    optimizers = objective.optimizers()
    average = MovingAverage(objective, objective.averaging)
    best_state: State | None = None
    best_epoch, best_score = epochs, -math.inf
    with create_progress_bar(range(1, epochs + 1), label, "epoch", progress) as progress_bar:
        for epoch in progress_bar:
            metrics = {"loss": _run_epoch(objective, compute_loss, optimizers, average)}
            if validate is not None:
                with average.use_averages():
                    state = _export_state(objective)
                    score = validate(state)
                # All ranks use rank 0's score, so that they stop at the same epoch.
                score = metrics["validation"] = distributed_context.gather(score)[0]
                if best_state is None or score > best_score:
                    best_state, best_epoch, best_score = state, epoch, score
                elif epoch - best_epoch >= patience:
                    break
            progress_bar.set_postfix(metrics, refresh=False)
    average.swap_parameters()
    return _export_state(objective) if best_state is None else best_state, best_epoch


@torch.enable_grad()
def _run_epoch(
    objective: Objective,
    compute_loss: torch.nn.Module,
    optimizers: list[torch.optim.Optimizer],
    average: MovingAverage,
) -> float:
    """Take one optimizer step for each batch, and return the mean loss."""
    objective.train()
    losses = []
    for batch in objective.batches():
        objective.zero_grad()
        loss = compute_loss(batch)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        average.update()
        losses.append(loss.detach())  # `item()` here would synchronize with the GPU at each step.
    mean_loss = torch.stack(losses).mean().item() if losses else 0.0
    if not math.isfinite(mean_loss):
        raise InputError(
            f"Training diverged: the mean loss of an epoch is {mean_loss}. Lower the learning rate."
        )
    return mean_loss


@torch.no_grad()
def _export_state(objective: Objective) -> State:
    return {name: tensor.detach().clone() for name, tensor in objective.eval().export().items()}
