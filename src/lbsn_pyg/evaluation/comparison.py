"""`evaluate`: fit several models, score them and aggregate the results into a `Report`."""

import traceback
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd

from lbsn_pyg.errors import InputError
from lbsn_pyg.evaluation.layout import DEFAULT_KS
from lbsn_pyg.evaluation.models import get_model_options, label_models
from lbsn_pyg.evaluation.protocol import Protocol
from lbsn_pyg.evaluation.provenance import collect_provenance
from lbsn_pyg.evaluation.report import RESULT_COLUMNS, Report
from lbsn_pyg.evaluation.runs import Run, fit_and_score
from lbsn_pyg.evaluation.statistics import estimate_over_queries, estimate_over_seeds
from lbsn_pyg.metrics import FRACTION_METRICS
from lbsn_pyg.recommenders.devices import Device
from lbsn_pyg.recommenders.training.progress import create_progress_bar

DEFAULT_BASELINES = ("popular", "habit")


def evaluate(
    data: Any,
    models: Any = "hybrid",
    task: Literal["visit", "next", "discover"] | None = None,
    *,
    test: Any = None,
    split: Literal["time", "last", "random", "pairs"] | None = None,
    test_size: float | None = None,
    split_seed: int = 0,
    validation: bool = False,
    published: bool = False,
    as_served: bool = False,
    k: int | Iterable[int] | None = None,
    seeds: int | Iterable[int] = 1,
    baselines: Any = DEFAULT_BASELINES,
    device: Device = None,
    progress: bool | None = None,
    **options: Any,
) -> Report:
    """Compare models on held-out check-ins. docs/evaluation.md defines the tasks and metrics.

    Args:
        data: An `LBSN`, a data set's name, or any input of `lbsn_pyg.read`. If a name or a
            directory has a predefined split, it is used unless another is requested.
        models: One model, a list, or a dict from label to model. A model is a name, a
            `Recommender`, or any object with compatible `fit` and `recommend` methods. Copies are
            fitted, so the arguments are not modified.
        task: By default `"visit"` if the data has times, otherwise `"discover"`. In `"next"`, a
            query includes its user's earlier check-ins, and is scored with and without its time.
        test: The test check-ins. All of `data` is then training data.
        split, test_size, split_seed: See `LBSN.split`. By default the latest 10% of the check-ins
            (20% for `"discover"`) are held out, or a random fraction if there are no times.
        validation: Whether to score on validation rows and ignore the test rows. These are the
            predefined validation rows, or otherwise a ninth of the training rows.
        published: Whether to use the protocol of the next-POI papers, which requires trajectories.
        as_served: Whether to exclude private and closed POIs, as `recommend` does. By default
            every POI is ranked.
        k: The cutoffs to score. By default 5, 10 and 20, and also 1 in the next task.
        seeds: The seeds to fit each model with, or a count n for the seeds 0 to n - 1.
        baselines: Further models, in the format of `models`, that the others are tested against.
            If empty, each model is tested against the best other model.
        device, progress: See `Recommender.fit`.
        options: The filters of `Recommender.recommend` and the options of `lbsn_pyg.read`.

    Example:
        >>> report = evaluate("checkins.csv", "habit", task="next")
        >>> report.table["untimed Hit@1"].index.tolist()
        ['popular', 'habit']
    """
    comparison = Comparison(models, baselines, k, seeds)
    protocol = Protocol.from_data(
        data,
        task,
        test=test,
        split=split,
        test_size=test_size,
        split_seed=split_seed,
        validation=validation,
        published=published,
        as_served=as_served,
        **options,
    )
    return comparison.run_models(protocol, device, progress)


class Comparison:
    """The `models`, `baselines`, `k` and `seeds` of `evaluate`, validated before data is read."""

    def __init__(self, models: Any, baselines: Any, k: Any, seeds: Any) -> None:
        self.ks = None if k is None else _validate_integers(k, "k", minimum=1)
        if isinstance(seeds, Integral):
            seeds = range(_validate_integers(seeds, "seeds", minimum=1)[0])
        self.seeds = _validate_integers(seeds, "seeds", minimum=0)
        self.baselines = label_models(baselines or ())
        self.models = {**self.baselines, **label_models(models or ())}
        if not self.models:
            raise InputError("`models` and `baselines` are both empty. Pass at least one model.")

    def run_models(
        self, protocol: Protocol, device: Device, progress: bool | None = None
    ) -> Report:
        """Fit and score every model with every seed under `protocol`."""
        ks = self.ks or list(DEFAULT_KS[protocol.task])
        about = collect_provenance(protocol, ks, self.seeds)
        about["models"] = {label: get_model_options(model) for label, model in self.models.items()}

        runs, errors, tracebacks = {}, {}, {}
        with create_progress_bar(self.models.items(), "evaluating", "model", progress) as bar:
            for label, model in bar:
                try:
                    runs[label] = [
                        fit_and_score(model, seed, protocol, ks, device, progress)
                        for seed in self.seeds
                    ]
                except InputError as error:
                    errors[label] = str(error)
                except Exception as error:  # A crash must not discard the other models' results.
                    errors[label] = f"{type(error).__name__}: {error}"
                    tracebacks[label] = traceback.format_exc()
        rows = [
            row for label in runs for row in _aggregate_runs(label, runs, self.baselines, protocol)
        ]
        results = pd.DataFrame(rows, columns=RESULT_COLUMNS).astype({"k": "Int64"})
        per_query = partial(_build_per_query_table, runs, self.seeds, protocol.describe_queries())
        return Report(results, errors, about, (), tracebacks, per_query)


def _aggregate_runs(
    label: str, runs: dict[str, list[Run]], baseline_labels: Iterable[str], protocol: Protocol
) -> Iterator[dict[str, Any]]:
    """Yield the rows of `Report.results` for the model `label`."""
    baselines = [name for name in baseline_labels if name in runs]
    references = [] if label in baselines else baselines or [name for name in runs if name != label]
    first_run = runs[label][0]
    for key in [*first_run.per_query, *first_run.overall]:
        query_set, metric, k = key
        row: dict[str, Any] = {"model": label, "queries": query_set, "metric": metric, "k": k}
        if key in first_run.overall:
            seed_values = np.array([run.overall[key] for run in runs[label]])
            estimate = estimate_over_seeds(seed_values)
            upper_bound = 1 if metric in FRACTION_METRICS else np.inf
        else:
            user = protocol.query_sets[query_set].user
            values = {
                name: np.array([run.per_query[key] for run in runs[name]], float)
                for name in (label, *references)
            }
            seed_values = values[label].mean(axis=1)
            estimate, upper_bound = estimate_over_queries(values[label], user), 1
            if references:
                best = references[np.argmax([values[name].mean() for name in references])]
                difference = estimate_over_queries(values[label], user, values[best])
                row.update(baseline=best, difference=difference.mean, p_value=difference.p_value)
        low, high = np.clip(estimate.mean + np.array([-1, 1]) * estimate.margin, 0, upper_bound)
        seed_std = seed_values.std(ddof=1) if len(seed_values) > 1 else np.nan
        yield {**row, "value": estimate.mean, "low": low, "high": high, "seed_std": seed_std}


def _build_per_query_table(
    runs: dict[str, list[Run]], seeds: list[int], query_tables: dict[str, pd.DataFrame]
) -> pd.DataFrame:
    """Build `Report.per_query` from the runs and the result of `Protocol.describe_queries`."""
    parts = []
    for label, (seed_index, seed), name in product(runs, enumerate(seeds), query_tables):
        run, queries = runs[label][seed_index], query_tables[name]
        keys = pd.DataFrame({"model": label, "seed": seed, "queries": name}, queries.index)
        rank = pd.Series(run.ranks[name], dtype="Int64").mask(run.ranks[name] == 0)
        metric_columns = {
            f"{metric}@{k}": values
            for (query_set, metric, k), values in run.per_query.items()
            if query_set == name
        }
        parts.append(keys.join(queries).assign(rank=rank, **metric_columns))
    empty = pd.DataFrame(columns=["model", "seed", "queries", "query", "user", "rank"])
    return pd.concat(parts or [empty], ignore_index=True)


def _validate_integers(argument: Any, name: str, minimum: int) -> list[int]:
    """Return the sorted distinct values of `argument`, an integer or an iterable of integers."""
    values = list(argument) if isinstance(argument, Iterable) else [argument]
    is_valid = [isinstance(value, Integral) and int(value) >= minimum for value in values]
    if not values or not all(is_valid):
        raise InputError(
            f"`{name}` must be one or more integers of at least {minimum}, not {argument!r}."
        )
    return sorted(set(map(int, values)))
