"""The base class of the recommenders that are trained by gradient descent."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import torch
from torch_geometric.data import HeteroData

from lbsn_pyg.data import LBSN
from lbsn_pyg.errors import InputError, NotFittedError
from lbsn_pyg.history.queries import Queries
from lbsn_pyg.recommenders.base import State
from lbsn_pyg.recommenders.graph_recommender import GraphRecommender
from lbsn_pyg.recommenders.precision import use_float32
from lbsn_pyg.recommenders.training.loop import Objective, train
from lbsn_pyg.recommenders.training.seeding import use_seed
from lbsn_pyg.schema import VALIDATION_FRACTION
from lbsn_pyg.tasks import Task, discover_task, visit_task

_MIN_VALIDATION_QUERIES = 30
_MAX_VALIDATION_QUERIES = 5000
_VALIDATION_K = 20

_MAX_DENSE_NODES = 60_000
"""Up to this node count, a dense update of all embeddings is faster than a sparse update."""


@dataclass(kw_only=True, eq=False)
class Trained(GraphRecommender):
    """A recommender that is trained by gradient descent. A subclass implements `objective`.

    Unless `epochs` is given, early stopping on NDCG@20 selects the number of epochs, with one
    ninth of the rows held out. The model is then trained from scratch on all rows. With fewer
    than 30 validation queries, it trains for `min(max_epochs, 4 * patience)` epochs.

    Args:
        epochs: A fixed number of epochs, which skips validation.
        max_epochs: The maximum number of epochs during validation.
        patience: The number of epochs without a better NDCG after which validation stops.

    Example:
        >>> model = lbsn_pyg.fit(lbsn, "bpr", max_epochs=1)
        >>> int(model.state["epochs"])
        1
        >>> resumed = lbsn_pyg.fit(lbsn, "bpr", epochs=1, start_from=model.module)
    """

    can_start_from_module = True
    task: ClassVar[Literal["visit", "discover"]] = "visit"
    """The validation task that selects the number of epochs."""

    epochs: int | None = None
    max_epochs: int = 100
    patience: int = 5

    def objective(self, data: HeteroData) -> Objective:
        """Create an untrained objective. During this call, the default device is that of `data`."""
        raise NotImplementedError

    def should_use_sparse_gradients(self, data: HeteroData) -> bool:
        """Return whether a sampled step on `data` should update only its own embedding rows."""
        # NCCL cannot all-reduce sparse gradients.
        uses_nccl = self.world.size > 1 and self.device.type != "cpu"
        return data.num_nodes > _MAX_DENSE_NODES and not uses_nccl

    @cached_property
    def module(self) -> torch.nn.Module:
        """A copy of the trained module. Modifying it does not affect the recommendations.

        It is the child of the objective that holds all parameters, or else the objective itself.
        """
        if not hasattr(self, "_weights"):
            raise NotFittedError(
                "`module` is available only after `fit`, because a model file stores only the "
                "exported tensors. Call `fit`, or save `model.module.state_dict()` separately."
            )
        with torch.inference_mode(False), use_float32(), use_seed(self.seed, self.device):
            module = _get_trainable_module(self.create_objective(self.lbsn, self.device))
            module.load_state_dict(self._weights)
        return module.eval()

    def learn(self, lbsn: LBSN) -> State:
        if self.start_from is not None and self.epochs is None:
            raise InputError(
                "`start_from` requires `epochs`, because the module may have been trained on the "
                "validation rows."
            )
        epochs = self._select_epoch_count(lbsn) if self.epochs is None else self.epochs
        objective, state, _ = self._run_training(lbsn, epochs, self.name)
        # The objective itself is not stored: it references the graph and may not be picklable.
        self._weights = _get_trainable_module(objective).state_dict()
        return {**state, "epochs": torch.tensor(epochs, device=self.device)}

    def create_objective(self, lbsn: LBSN, device: torch.device | str) -> Objective:
        """Create the `objective` for the `graph` of `lbsn`, with all tensors on `device`."""
        data = self.graph(lbsn).to(device)
        with torch.device(device):
            return self.objective(data).to(device)

    def _run_training(
        self, lbsn: LBSN, epochs: int, label: str, validate: Callable[[State], float] | None = None
    ) -> tuple[Objective, State, int]:
        """Train a new objective on `lbsn`, and return it with the results of `train`."""
        context = self.world
        # Each rank draws different batches. DDP broadcasts rank 0's initial parameters.
        with use_seed(self.seed + context.rank, self.device):
            objective = self.create_objective(lbsn, self.device)
            if self.start_from is not None:
                _load_weights(_get_trainable_module(objective), self.start_from)
            state, epoch = train(
                objective, epochs, validate, self.patience, label, self.progress, context
            )
        return objective, state, epoch

    def _select_epoch_count(self, lbsn: LBSN) -> int:
        """Return the number of epochs with the best NDCG on a validation split of `lbsn`."""
        default_epoch_count = min(self.max_epochs, 4 * self.patience)
        if len(lbsn.checkins) < _MIN_VALIDATION_QUERIES or lbsn.num_pois == 1:
            return default_epoch_count
        random_split: Literal["random", "pairs"] = "random" if self.task == "visit" else "pairs"
        training, validation = lbsn.split(
            VALIDATION_FRACTION, "time" if lbsn.is_ordered else random_split, self.seed
        )
        task = (visit_task if self.task == "visit" else discover_task)(training, validation)
        if len(task) < _MIN_VALIDATION_QUERIES or not self._get_checkin_mask(training).any():
            return default_epoch_count
        validate = self._create_validator(training, task)
        label = f"{self.name}, selecting the epoch count"
        _, _, best_epoch = self._run_training(training, self.max_epochs, label, validate)
        return best_epoch

    def _create_validator(self, training: LBSN, task: Task) -> Callable[[State], float]:
        """Return a function that computes the NDCG on `task` of a state learned from `training`."""
        from lbsn_pyg.metrics import Hits  # Deferred: importing PyG's metrics can take a second.

        device = self.device
        trial = replace(self).restore(training, None, device)
        stride = math.ceil(len(task) / _MAX_VALIDATION_QUERIES)
        user = trial.user_rows(task.users[::stride])
        slot = None if task.slots is None else user.new_tensor(task.slots[::stride])
        queries = Queries.of(user, slot=slot, k=_VALIDATION_K, new_only=task.new_only)
        query_index, poi = task.labels[:, task.labels[0] % stride == 0].to(device)
        labels = torch.stack([query_index // stride, poi])

        def compute_ndcg(state: State) -> float:
            trial.restore(training, state, device)
            ranked_pois, _ = trial.rank(queries)
            return float(Hits(ranked_pois, labels).per_query("NDCG", _VALIDATION_K).mean())

        return compute_ndcg


def _get_trainable_module(objective: Objective) -> torch.nn.Module:
    """Return the child of `objective` that holds all its parameters, or else `objective`."""
    parameters = set(objective.parameters())
    matches = (child for child in objective.children() if set(child.parameters()) == parameters)
    return next(matches, objective)


def _load_weights(module: torch.nn.Module, start_from: Any) -> None:
    """Copy the weights of `start_from`, a module or a state dict, into `module`."""
    state_dict = start_from.state_dict() if isinstance(start_from, torch.nn.Module) else start_from
    try:
        module.load_state_dict(state_dict)
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"start_from must be a {type(module).__name__}, or its state dict, for the same users, "
            f"POIs and options. {error}"
        ) from None
