"""The evaluation protocol: a task, a split, filters, and the query sets that are reported."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.checkins import get_node_indices
from lbsn_pyg.errors import InputError
from lbsn_pyg.evaluation.holdout import Holdout, get_default_task, hold_out
from lbsn_pyg.history.queries import Queries
from lbsn_pyg.recommenders import Popular
from lbsn_pyg.recommenders.serving.filters import Filters
from lbsn_pyg.tasks import (
    Task,
    discover_task,
    is_first_visit_query,
    next_task,
    select_first_visits,
    visit_task,
)

# The names of the query sets, as in the `queries` column of a report.
ALL, REPEAT, FIRST_VISIT = "all", "repeat", "first-visit"
UNTIMED, EVERY_STEP, UNTIMED_EVERY_STEP = "untimed", "every-step", "untimed every-step"


@dataclass(frozen=True)
class QuerySet:
    """The queries of `task` with the indices `rows`, whose metrics are averaged together."""

    task: Task
    rows: np.ndarray

    @classmethod
    def from_task(cls, task: Task, mask: np.ndarray | None = None) -> "QuerySet":
        """Select the queries of `task` that are in `mask`, or all of them."""
        return cls(task, np.arange(len(task)) if mask is None else np.flatnonzero(mask))

    @cached_property
    def user(self) -> np.ndarray:
        """The user of each query, as consecutive integers from 0."""
        return pd.factorize(self.task.users[self.rows])[0]


@dataclass(frozen=True)
class Protocol:
    """A task on held-out check-ins. `evaluate` describes the attributes."""

    task: str
    holdout: Holdout
    validation: bool = False
    published: bool = False
    as_served: bool = False
    filters: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.filters:  # Validate the filters on a cheap model before any long fit.
            model = Popular().fit(self.train, "cpu")
            model.restrict(Queries.of(torch.tensor([0])), **self.filters)

    @classmethod
    def from_data(
        cls,
        data: Any,
        task: str | None = None,
        *,
        validation: bool = False,
        published: bool = False,
        as_served: bool = False,
        **options: Any,
    ) -> "Protocol":
        """Read and split `data`. The arguments are those of `evaluate`."""
        if published and task not in (None, "next"):
            raise InputError(f"`published` (--published) requires the task 'next', not {task!r}.")
        if "new_only" in options:
            raise InputError(
                "`new_only` is set by the task. Remove it: the 'first-visit' results and the task "
                "'discover' already exclude visited POIs."
            )
        task = "next" if published else task
        arguments = {field.name: options.pop(field.name, None) for field in fields(Filters)}
        filters = {  # Filters are applied repeatedly, so iterators are materialized.
            name: list(value) if isinstance(value, Iterator) else value
            for name, value in arguments.items()
            if value is not None
        }
        holdout = hold_out(
            data, task, validation=validation, fit_on_validation=not published, **options
        )
        task = task or get_default_task(holdout.train)
        return cls(task, holdout, validation, published, as_served, filters)

    @property
    def train(self) -> LBSN:
        return self.holdout.train

    @cached_property
    def query_sets(self) -> dict[str, QuerySet]:
        """The non-empty query sets, by name."""
        train, test = self.train, self.holdout.test
        if self.task == "discover":
            sets = {ALL: QuerySet.from_task(discover_task(train, test))}
        elif self.task == "visit":
            sets = _split_by_novelty(train, visit_task(train, test))
        elif self.published:
            task = next_task(train, test, self.holdout.between, allow_overlap=True)
            sets = _build_published_sets(train, task)
        else:
            task = next_task(train, test)
            sets = _split_by_novelty(train, task) | {UNTIMED: QuerySet.from_task(task.drop_time())}
        if not len(sets[ALL].rows):
            raise InputError(
                f"The task {self.task!r} has no query among the {len(test.checkins):,} held-out "
                f"check-ins: {format_skipped(sets[ALL].task.skipped)}. "
                "Choose another task or split."
            )
        return {name: queries for name, queries in sets.items() if len(queries.rows)}

    @cached_property
    def popularity(self) -> torch.Tensor:
        """The number of training visits to each POI, indexed like `Task.poi_ids`."""
        data = self.train.to_hetero_data(relations=())
        num_pois = len(self.query_sets[ALL].task.poi_ids)
        return data.checkin_poi.bincount(data.checkin_count.double(), minlength=num_pois)

    @cached_property
    def categories(self) -> torch.Tensor | None:
        """The category code of each POI, or -1. None if the training data has no categories."""
        if "category" not in self.train.pois:
            return None
        codes = torch.full_like(self.popularity, -1, dtype=torch.long)
        codes[: self.train.num_pois] = torch.tensor(pd.factorize(self.train.pois["category"])[0])
        return codes

    def describe_queries(self) -> dict[str, pd.DataFrame]:
        """Return a table for each query set: the user and any time, slot and label of a query."""
        test, tables = self.holdout.test, {}
        id_dtypes = {"user": test.user_ids.values.dtype, "poi": test.poi_ids.values.dtype}
        checkins = test.checkins.filter(["user", "time", "slot", "poi"]).astype(id_dtypes)
        for name, query_set in self.query_sets.items():
            users, rows = query_set.task.users, query_set.task.test_rows
            table = pd.DataFrame({"user": users}) if rows is None else checkins.take(rows)
            table = table.take(query_set.rows).reset_index(drop=True)
            tables[name] = table.reset_index(names="query")
        return tables


def format_skipped(skipped: dict[str, int]) -> str:
    """Format `Task.skipped` as clauses such as "2 are disliked"."""
    return "; ".join(
        f"{count:,} {'is' if count == 1 else 'are'} {reason}" for reason, count in skipped.items()
    )


def _split_by_novelty(train: LBSN, task: Task) -> dict[str, QuerySet]:
    """Return the sets of all queries, repeat visits and first visits."""
    return {
        ALL: QuerySet.from_task(task),
        REPEAT: QuerySet.from_task(task, ~is_first_visit_query(train, task)),
        FIRST_VISIT: QuerySet.from_task(select_first_visits(train, task)),
    }


def _build_published_sets(train: LBSN, task: Task) -> dict[str, QuerySet]:
    """Select STHGCN's queries: the steps whose user and POI each occur in a training step."""
    recent = task.recent
    assert recent is not None
    if "trajectory" not in train.checkins or "trajectory" not in recent:
        raise InputError(
            "`published` (--published) needs a 'trajectory' column, as GETNext's data has. "
            "Name it with --column trajectory=NAME (columns={'trajectory': NAME} in Python), or "
            "evaluate the task 'next' without `published`."
        )
    train_steps = train.checkins[_is_step(train.checkins)]
    task = task.skip_queries(
        ~_is_step(recent)[task.recent_rows], "first in a trajectory or outside any"
    )
    task = task.skip_queries(
        ~np.isin(train.user_ids.rows(task.users), get_node_indices(train_steps["user"])),
        "by a user without a training step",
    )
    task = task.skip_queries(
        ~np.isin(task.labels[1].numpy(), get_node_indices(train_steps["poi"])),
        "at a POI without a training step",
    )
    untimed_task = task.drop_time()
    is_last = ~recent.duplicated(["user", "trajectory"], keep="last").to_numpy()[task.recent_rows]
    return {
        ALL: QuerySet.from_task(task, is_last),
        UNTIMED: QuerySet.from_task(untimed_task, is_last),
        EVERY_STEP: QuerySet.from_task(task),
        UNTIMED_EVERY_STEP: QuerySet.from_task(untimed_task),
    }


def _is_step(checkins: pd.DataFrame) -> np.ndarray:
    """Return a mask of the check-ins that follow another one in the same trajectory."""
    has_predecessor = checkins.duplicated(["user", "trajectory"])
    return (has_predecessor & checkins["trajectory"].notna()).to_numpy()
