"""Fitting one model with one seed and computing the metrics of its ranked lists."""

import time
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lbsn_pyg import metrics
from lbsn_pyg.data import LBSN
from lbsn_pyg.evaluation.protocol import ALL, Protocol
from lbsn_pyg.evaluation.ranking import rank_queries
from lbsn_pyg.recommenders import Recommender
from lbsn_pyg.recommenders.devices import Device

type MetricKey = tuple[str, str, int | None]
"""The name of a query set, the name of a metric, and its cutoff K if it has one."""


@dataclass
class Run:
    """The metrics of one fitted model.

    Attributes:
        per_query: The accuracy metrics, with one value for each query.
        overall: The diversity metrics and timings, with one value for a query set.
        ranks: For each query set, the rank of each query's first relevant POI, or 0 if the list
            has none.
    """

    per_query: dict[MetricKey, np.ndarray] = field(default_factory=dict)
    overall: dict[MetricKey, float] = field(default_factory=dict)
    ranks: dict[str, np.ndarray] = field(default_factory=dict)


def fit_and_score(
    model: Any, seed: int, protocol: Protocol, ks: list[int], device: Device, progress: bool | None
) -> Run:
    """Fit a copy of `model` on the training data of `protocol`, and score it at each of `ks`."""
    start = time.perf_counter()
    model = fit_copy(model, seed, protocol.train, device, progress)
    fit_seconds = time.perf_counter() - start
    run = score(model, protocol, ks)
    run.overall = {(ALL, "Fit seconds", None): fit_seconds, **run.overall}
    return run


def fit_copy(
    model: Any, seed: int, train: LBSN, device: Device = None, progress: bool | None = None
) -> Any:
    """Return a copy of `model` that has the given `seed` and is fitted on `train`."""
    if isinstance(model, Recommender) and hasattr(model, "state"):
        model = replace(model)  # Copy only the options: the state may derive from test rows.
    model = deepcopy(model)
    model.seed = seed
    if isinstance(model, Recommender):
        model.fit(train, device, progress)
    else:
        model.fit(train)
    return model


def score(model: Any, protocol: Protocol, ks: list[int]) -> Run:
    """Compute every metric at each of `ks` for a `model` that is fitted on `protocol.train`."""
    train, run = protocol.train, Run()
    tasks = {id(query_set.task): query_set.task for query_set in protocol.query_sets.values()}
    start = time.perf_counter()
    lists_by_task = {
        task_id: rank_queries(model, train, task, max(ks), protocol.as_served, **protocol.filters)
        for task_id, task in tasks.items()
    }
    run.overall[ALL, "Ranking seconds", None] = time.perf_counter() - start

    for name, query_set in protocol.query_sets.items():
        task_lists, rows = lists_by_task[id(query_set.task)], query_set.rows
        hits, lists = metrics.Hits(task_lists, query_set.task.labels), task_lists[rows]
        run.ranks[name] = hits.compute_first_ranks().numpy()[rows]
        for k in ks:
            for metric in metrics.ACCURACY_METRICS:
                run.per_query[name, metric, k] = hits.per_query(metric, k).numpy()[rows]
            diversity = {
                "Coverage": metrics.compute_coverage(lists, train.num_pois, k),
                "Popularity": metrics.compute_mean_popularity(lists, protocol.popularity, k),
                "MaxShare": metrics.compute_max_share(lists, k),
            }
            if (categories := protocol.categories) is not None:
                diversity["Categories"] = metrics.compute_mean_category_count(lists, categories, k)
            run.overall |= {(name, metric, k): value for metric, value in diversity.items()}
    return run
