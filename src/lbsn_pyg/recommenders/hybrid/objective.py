"""The training objective of `HybridRanker`."""

from collections.abc import Iterable
from typing import override

import torch
from torch import Tensor

from lbsn_pyg.nn.models.hybrid_ranker import HybridRanker
from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.hybrid.examples import TrainingExamples
from lbsn_pyg.recommenders.training.distributed import DistributedContext
from lbsn_pyg.recommenders.training.loop import Objective
from lbsn_pyg.recommenders.training.soap import SOAP

_BATCH_SIZES, _LEARNING_RATES = (128, 256), (0.008, 0.012)
_LARGE_BATCH_MIN_EXAMPLES = 30_000
"""The second batch size and learning rate apply from this number of training examples."""

_TARGET_STEPS, _MIN_STEPS_PER_EPOCH, _MAX_EPOCHS = 720, 8, 6
_WEIGHT_DECAY = 0.15
_FIRST_VISIT_LOSS_WEIGHT = 0.5
_TARGET_COUNT_POWER = -0.7
"""The summed loss of an example with n targets is multiplied by n to this power."""

_USERS_PER_VALIDATION_USER = 32
_LOSS_NOISE_PER_EXAMPLE = 0.5
"""The approximate standard deviation of an example's loss from one epoch to the next."""


class RankerObjective(Objective):
    """A sampled softmax over all candidates, plus one over the unvisited ones for first visits.

    Args:
        ranker: The network to train.
        examples: This rank's examples. Those of a few users are held out for validation.
        max_epochs: The maximum number of epochs.
        distributed_context: The ranks, across which each batch is sharded.

    Attributes:
        epochs: The number of epochs that the learning-rate schedule spans.
    """

    def __init__(
        self,
        ranker: HybridRanker,
        examples: TrainingExamples,
        max_epochs: int,
        distributed_context: DistributedContext,
    ) -> None:
        super().__init__()
        self.ranker, self.examples, self.distributed_context = ranker, examples, distributed_context
        rows = torch.arange(len(examples), device="cpu")
        user_index = examples.user.unique(return_inverse=True)[1]
        is_validation = user_index % _USERS_PER_VALIDATION_USER == 1
        self.validation_rows, self.training_rows = rows[is_validation], rows[~is_validation]
        self.tolerance = 0.0
        # The total over all ranks, since each must take the same number of steps.
        example_count = sum(distributed_context.gather(len(self.training_rows)))
        is_large = example_count >= _LARGE_BATCH_MIN_EXAMPLES
        self.batch_size, self.lr = _BATCH_SIZES[is_large], _LEARNING_RATES[is_large]
        self.steps_per_epoch = max(example_count // self.batch_size, _MIN_STEPS_PER_EPOCH)
        target_epochs = max(round(_TARGET_STEPS / self.steps_per_epoch), 1)
        self.epochs = min(max_epochs, _MAX_EPOCHS, target_epochs)

    @override
    def batches(self) -> Iterable[Tensor]:
        size, rows = self.distributed_context.get_shard_size(self.batch_size), self.training_rows
        count = self.steps_per_epoch * size
        order = torch.randperm(max(count, len(rows)), device=rows.device)
        return rows[order[:count] % len(rows)].split(size)

    @override
    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [SOAP(self.parameters(), self.lr, _WEIGHT_DECAY, self.steps_per_epoch * self.epochs)]

    def forward(self, rows: Tensor) -> Tensor:
        examples, device = self.examples, self.ranker.lin.weight.device
        log_weight, is_target, is_visited = (
            values.index_select(0, rows).to(device)
            for values in (examples.log_weight, examples.is_target, examples.is_visited)
        )
        scores = self.ranker(*examples.collate(rows).to(device)) + log_weight
        overall = scores.log_softmax(1).where(is_target, 0)
        first_visit = scores.masked_fill(is_visited, -1e9).log_softmax(1)
        first_visit = first_visit.where(is_target & ~is_visited, 0)
        log_likelihood = (overall + _FIRST_VISIT_LOSS_WEIGHT * first_visit).sum(1)
        return -(log_likelihood * is_target.sum(1).clamp(min=1) ** _TARGET_COUNT_POWER).mean()

    @override
    def export(self) -> State:
        return self.ranker.state_dict()

    @torch.no_grad()
    def compute_validation_score(self, state: State) -> float:
        """Return the validation log-likelihood of all ranks, plus a tolerance that grows by epoch.

        The learning rate decays to 0, so a later epoch is preferred unless it is clearly worse.
        """
        batches = self.validation_rows.split(self.batch_size)
        loss = sum(float(self(rows)) * len(rows) for rows in batches if len(rows))
        self.tolerance += _LOSS_NOISE_PER_EXAMPLE * len(self.validation_rows) ** 0.5
        return sum(self.distributed_context.gather(self.tolerance - loss))
