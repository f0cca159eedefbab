"""Hyperparameter search on validation check-ins, with Optuna."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from itertools import product
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import pandas as pd

from lbsn_pyg.errors import InputError
from lbsn_pyg.evaluation.layout import format_column_name
from lbsn_pyg.evaluation.models import resolve_model
from lbsn_pyg.evaluation.protocol import ALL, Protocol
from lbsn_pyg.evaluation.report import normalize_metric_names
from lbsn_pyg.evaluation.runs import fit_and_score
from lbsn_pyg.recommenders import Recommender
from lbsn_pyg.recommenders.devices import Device
from lbsn_pyg.recommenders.options import check_option_names
from lbsn_pyg.recommenders.training.progress import create_progress_bar

if TYPE_CHECKING:
    import optuna

_DEFAULT_METRICS = {"visit": "MRR@20", "next": "MRR@20", "discover": "NDCG@20"}
_METRIC_PATTERN = re.compile(r"(?:(?P<query_set>.+) )?(?P<name>\w+)@(?P<k>[1-9]\d*)")


@dataclass(frozen=True, repr=False, eq=False)
class Tuning:
    """The result of `tune`.

    Attributes:
        best: The best value of each option that was searched.
        value: The value of `metric` with these options.
        metric: The name of the metric that was maximized.
        held_out: A description of the validation check-ins.
        model: An unfitted model with the best options.
        trials: A row for each `trial`: its options, its `value`, and its `error` if it failed.

    Example:
        >>> tuning = tune(lbsn, "habit", {"half_life": [0.02, 0.2]})
        >>> tuning.trials.columns.tolist()
        ['trial', 'half_life', 'value', 'error']
    """

    best: dict[str, Any]
    value: float
    metric: str
    held_out: str
    model: Recommender
    trials: pd.DataFrame

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.best.items())
        return (
            f"Best of {len(self.trials)} trials: {options}. "
            f"{self.metric} is {self.value:.4f} on {self.held_out}."
        )


def tune(
    data: Any,
    model: str | Recommender,
    space: Mapping[str, Any],
    trials: int = 20,
    *,
    metric: str | None = None,
    seed: int = 0,
    device: Device = None,
    progress: bool | None = None,
    **options: Any,
) -> Tuning:
    """Search a model's options on validation check-ins. No trial uses a test check-in.

    This function requires Optuna, which the extra `tune` installs.

    Args:
        data: See `evaluate`. The check-ins that it would test on are excluded.
        model: A model's name, or a `Recommender` that sets the options that are not searched.
        space: For each option to search: a list of choices, a range `(low, high)` or
            `(low, high, "log")`, or an Optuna distribution.
        trials: The maximum number of trials. If `space` has only lists, with at most this many
            combinations, each combination is tried once.
        metric: The metric to maximize, such as `"first-visit Hit@10"`. By default `"MRR@20"`, or
            `"NDCG@20"` in the discover task.
        seed: The random seed of the sampler and of each fit.
        device, progress: See `Recommender.fit`.
        options: The task, split, protocol, filter and reading options of `evaluate`.

    Example:
        >>> tuning = tune(lbsn, "habit", {"half_life": (0.01, 1, "log")}, trials=3)
        >>> report = lbsn_pyg.evaluate(lbsn, {"tuned": tuning.model})
    """
    if not options.pop("validation", True):
        raise InputError("`tune` does not accept validation=False. Use `evaluate` for test rows.")
    search = Search(model, space, trials, metric, seed)
    return search.run_trials(Protocol.from_data(data, validation=True, **options), device, progress)


class Search:
    """The `model`, `space`, `trials`, `metric` and `seed` of `tune`, validated before reading."""

    def __init__(
        self, model: Any, space: Mapping[str, Any], trials: int, metric: str | None, seed: int
    ) -> None:
        if find_spec("optuna") is None:
            raise InputError("`tune` requires Optuna. Install it with: pip install optuna")
        self.model, self.seed = resolve_model(model), seed
        if not isinstance(self.model, Recommender):
            raise InputError(f"`model` must be a name or a `Recommender`, not {model!r}.")
        if not isinstance(trials, Integral) or trials < 1:
            raise InputError(f"`trials` must be an integer of at least 1, not {trials!r}.")
        if not isinstance(space, Mapping) or not space or "seed" in space:
            raise InputError(
                f"`space` must map at least one option other than 'seed' to values, not {space!r}."
            )
        check_option_names(type(self.model), dict(space))
        self.choices: dict[str, list[Any]] = {
            name: values for name, values in space.items() if isinstance(values, list)
        }
        self.distributions: dict[str, Any] = {
            name: self._create_distribution(name, values) for name, values in space.items()
        }
        self.metric_key: tuple[str, str, int] | None = (
            None if metric is None else _parse_metric(metric)
        )
        grid_size = math.prod(map(len, self.choices.values()))
        self.is_exhaustive: bool = len(self.choices) == len(space) and grid_size <= trials
        self.num_trials: int = grid_size if self.is_exhaustive else int(trials)

    def run_trials(
        self, protocol: Protocol, device: Device, progress: bool | None = None
    ) -> Tuning:
        """Run every trial on the held-out check-ins of `protocol`."""
        from optuna.trial import TrialState

        metric_key = self.metric_key or _parse_metric(_DEFAULT_METRICS[protocol.task])
        query_set, metric, k = metric_key
        if query_set not in protocol.query_sets:
            raise InputError(
                f"`metric` names the query set {query_set!r}, but the protocol has only "
                f"{list(protocol.query_sets)}."
            )

        @cache  # The sampler may repeat a combination.
        def score_trial(*params: tuple[str, Any]) -> dict[str, Any]:
            try:
                model = replace(self.model, **self._decode_params(dict(params)))
                run = fit_and_score(model, self.seed, protocol, [k], device, progress)
            except (InputError, FloatingPointError) as error:  # Invalid options, or divergence.
                return {"value": math.nan, "error": str(error)}
            return {"value": float(run.per_query[metric_key].mean(dtype=float)), "error": None}

        study, rows = self._create_study(), []
        with create_progress_bar(range(self.num_trials), "tuning", "trial", progress) as bar:
            for trial_index in bar:
                trial = study.ask(self.distributions)
                result = score_trial(*trial.params.items())
                rows.append({"trial": trial_index, **self._decode_params(trial.params), **result})
                if result["error"] is None:
                    study.tell(trial, result["value"])
                else:
                    study.tell(trial, state=TrialState.FAIL)
        if all(row["error"] is not None for row in rows):
            raise InputError(f"Every trial failed. The first error: {rows[0]['error']}")
        best = self._decode_params(study.best_params)
        return Tuning(
            best,
            study.best_value,
            format_column_name(metric, k, query_set),
            protocol.holdout.description,
            replace(self.model, **best, seed=self.seed),
            pd.DataFrame(rows),
        )

    def _create_study(self) -> "optuna.Study":
        import optuna

        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # Suppress the "new study" message.
        sampler = optuna.samplers.TPESampler(seed=self.seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        if self.is_exhaustive:
            for indices in product(*(range(len(values)) for values in self.choices.values())):
                study.enqueue_trial(dict(zip(self.choices, indices, strict=True)))
        return study

    def _create_distribution(
        self, name: str, values: Any
    ) -> "optuna.distributions.BaseDistribution":
        """Convert `space[name]` to an Optuna distribution."""
        from optuna import distributions

        match values:
            case distributions.BaseDistribution():
                return values
            case list([_, *_]):
                self._validate_values(name, values)
                # Sample an index, because Optuna does not support choices such as tuples.
                return distributions.CategoricalDistribution(range(len(values)))
            case tuple([Real() as low, Real() as high, *scale]) if scale in ([], ["log"]):
                # Validation converts the bounds to the option's type: int or float.
                low, high = self._validate_values(name, [low, high])
                distribution_type: Any = distributions.FloatDistribution
                if isinstance(low, int) and isinstance(high, int):
                    distribution_type = distributions.IntDistribution
                if low < high < math.inf and (not scale or low > 0):
                    return distribution_type(low, high, log=bool(scale))
        raise InputError(
            f"`space[{name!r}]` must be a list of choices, a range (low, high), or a range above 0 "
            f"(low, high, 'log'), not {values!r}."
        )

    def _validate_values(self, name: str, values: list[Any]) -> list[Any]:
        """Return `values` as the model validates and converts them for the option `name`."""
        return [getattr(replace(self.model, **{name: value}), name) for value in values]

    def _decode_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """Convert Optuna's `params` to model options by replacing indices with their choices."""
        return {
            name: self.choices[name][value] if name in self.choices else value
            for name, value in params.items()
        }


def _parse_metric(metric: str) -> tuple[str, str, int]:
    """Split a name such as `first-visit Hit@10` into its query set, metric and K."""
    match = _METRIC_PATTERN.fullmatch(str(metric).strip())
    if match is None:
        raise InputError(
            f"`metric` must be a name such as 'NDCG@20' or 'first-visit Hit@10', not {metric!r}."
        )
    return match["query_set"] or ALL, normalize_metric_names(match["name"])[0], int(match["k"])
