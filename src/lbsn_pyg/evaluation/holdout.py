"""Reading data and splitting it into training and held-out check-ins."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.checkins import compute_instants
from lbsn_pyg.data.row_filter import RowFilter
from lbsn_pyg.datasets import locate
from lbsn_pyg.errors import InputError
from lbsn_pyg.io import read, read_more, read_parts
from lbsn_pyg.schema import VALIDATION_FRACTION
from lbsn_pyg.tasks import check_chronology

_DEFAULT_TEST_SIZES = {"visit": 0.1, "next": 0.1, "discover": 0.2}
_TEST_READ_OPTIONS = ("format", "skip_bad_rows", "encoding")  # `LBSN.reading` stores the others.
_SPLIT_DESCRIPTIONS = {
    "time": "the latest {percent:.3g}% of the {rows}",
    "random": "a random {percent:.3g}% of the {rows} (seed {seed})",
    "pairs": "a random {percent:.3g}% of the (user, POI) pairs among the {rows} (seed {seed})",
    "last": "each user's last of the {rows}",
}


@dataclass(frozen=True)
class Holdout:
    """The training and held-out check-ins of an evaluation.

    Attributes:
        train: The check-ins that models are fitted on.
        test: The test check-ins, or the validation check-ins with `validation=True`.
        description: How `test` was selected, as a phrase for reports.
        between: The predefined validation check-ins, if they are in neither `train` nor `test`.
        as_read: Each input as it was read, before the split.

    Example:
        >>> holdout = hold_out(lbsn)
        >>> holdout.description, len(holdout.test.checkins)
        ('the latest 10% of the check-ins', 150)
    """

    train: LBSN
    test: LBSN
    description: str
    between: LBSN | None = None
    as_read: tuple[LBSN, ...] = ()

    @property
    def treatments(self) -> Counter[str]:
        """The counts of the rows that were dropped or corrected during reading."""
        return sum((lbsn.report.treatments for lbsn in self.as_read if lbsn.report), Counter())


def hold_out(
    data: Any,
    task: str | None = None,
    *,
    test: Any = None,
    split: str | None = None,
    test_size: float | None = None,
    split_seed: int = 0,
    validation: bool = False,
    fit_on_validation: bool = True,
    **reading: Any,
) -> Holdout:
    """Read and split the data as `evaluate` does, for use in a custom experiment.

    Args:
        data, task, test, split, test_size, split_seed, validation: See `evaluate`.
        fit_on_validation: Whether predefined validation check-ins are added to the training data.
        reading: The options of `lbsn_pyg.read`.

    Example:
        >>> holdout = hold_out("checkins.csv", validation=True)
        >>> holdout.description
        'the latest 11.1% of the training check-ins'
    """
    _check_split_options(task, test, split, test_size)
    if isinstance(data, LBSN) and reading:
        raise InputError(
            f"Unknown option {next(iter(reading))!r}. "
            "Options of `lbsn_pyg.read` do not apply when `data` is an LBSN."
        )
    part_names = None
    if not isinstance(data, LBSN):
        source = locate(data) if isinstance(data, str) else data
        use_predefined = test is None and split is None and test_size is None
        predefined = read_parts(source, **reading) if use_predefined else None
        data, part_names = predefined or (read(source, **reading), None)
    task = task or get_default_task(data)
    if task == "next":
        check_chronology(data)
    split = split or ("time" if data.is_ordered else "pairs" if task == "discover" else "random")

    if part_names is not None:
        holdout = _apply_predefined_split(data, part_names, fit_on_validation and not validation)
    elif test is not None:
        test = test if isinstance(test, LBSN) else _read_test_data(test, data, reading)
        data.value_schema.validate(test.checkins, "test check-ins")
        holdout = Holdout(data, *_remove_training_rows(test, data), as_read=(test,))
    else:
        holdout = _create_split(data, task, split, test_size, split_seed, "check-ins")
    as_read = (data, *holdout.as_read)
    if validation and holdout.between:
        holdout = Holdout(holdout.train, holdout.between, "the data set's own validation split")
    elif validation:
        holdout = _create_split(
            holdout.train, task, split, VALIDATION_FRACTION, split_seed, "training check-ins"
        )
    return replace(holdout, as_read=as_read)


def get_default_task(lbsn: LBSN) -> str:
    """Return the task that `evaluate` uses for `lbsn` when `task` is None."""
    return "visit" if lbsn.is_ordered else "discover"


def _check_split_options(
    task: str | None, test: Any, split: str | None, test_size: float | None
) -> None:
    if task is not None and task not in _DEFAULT_TEST_SIZES:
        raise InputError(f"`task` must be 'visit', 'next' or 'discover', not {task!r}.")
    if test is not None and (split is not None or test_size is not None):
        raise InputError(
            "`test` (--test) cannot be combined with `split` (--split) or `test_size` "
            "(--test-size). Remove one of them."
        )
    if split == "last" and test_size is not None:
        raise InputError(
            "The split 'last' holds out one check-in per user. Remove `test_size` (--test-size)."
        )
    if task == "next" and split in ("random", "pairs"):
        raise InputError(
            f"The split {split!r} would put check-ins from after a query in the training data. "
            "For the task 'next', set `split` (--split) to 'time' or 'last'."
        )


def _apply_predefined_split(lbsn: LBSN, part_names: np.ndarray, fit_on_validation: bool) -> Holdout:
    """Split `lbsn` by `part_names`: "train", "validation" or "test" for each check-in."""
    is_test = part_names == "test"
    is_between = (part_names == "validation") & (not fit_on_validation)
    return Holdout(
        lbsn.select(~is_test & ~is_between),
        lbsn.select(is_test),
        "the data set's own test split",
        lbsn.select(is_between) if is_between.any() else None,
    )


def _create_split(
    lbsn: LBSN, task: str, split: Any, test_size: float | None, seed: int, rows_name: str
) -> Holdout:
    """Split `lbsn` with `LBSN.split`. The description calls its check-ins `rows_name`."""
    test_size = _DEFAULT_TEST_SIZES[task] if test_size is None else test_size
    train, test = lbsn.split(test_size, split, seed)
    if task == "next" and split == "time" and "time" in lbsn.checkins:
        # Training rows must precede every query, so rows tied with the cutoff are held out.
        instants = compute_instants(lbsn.checkins)
        is_earlier = instants < instants[len(train.checkins)]
        if not is_earlier.any():
            raise InputError(
                "The task 'next' needs check-ins from before the test period, but all training "
                "check-ins have the time of the first test check-in. Choose the task 'visit'."
            )
        if is_earlier.sum() < len(train.checkins):
            train, test = lbsn.select(is_earlier), lbsn.select(~is_earlier)
    template = _SPLIT_DESCRIPTIONS[split]
    return Holdout(train, test, template.format(percent=100 * test_size, rows=rows_name, seed=seed))


def _read_test_data(source: Any, train: LBSN, reading: dict[str, Any]) -> LBSN:
    """Read `source` with the options of `train`, except for the minimum check-in counts."""
    options = {name: reading[name] for name in _TEST_READ_OPTIONS if name in reading}
    batch = read_more(train, source, **options)
    if batch.checkins is None:
        raise InputError("`test` (--test) has no check-ins. Pass a table with at least one row.")
    test = LBSN(batch.checkins, None, train.poi_table, train.tz, value_schema=train.value_schema)
    test = RowFilter(reading.get("bbox")).apply(test, batch.report)
    test.report = batch.report
    return test


def _remove_training_rows(test: LBSN, train: LBSN) -> tuple[LBSN, str]:
    """Return the `test` check-ins that are not in `train`, and a description of them."""
    test_keys, train_keys = _build_row_keys(test, train), _build_row_keys(train, train)
    if "time" in train.checkins and "time" in test.checkins:
        is_duplicate = test_keys.isin(train_keys)
    else:  # Without times, a repeated pair is another visit unless the tables are identical.
        is_duplicate = np.full(len(test_keys), test_keys.equals(train_keys))
    if is_duplicate.all():
        raise InputError(
            "Every test check-in is also a training check-in. Remove them from the training "
            "data, or omit `test` (--test) to split the data automatically."
        )
    if not is_duplicate.any():
        return test, "the given test data"
    description = f"the given test data, less {is_duplicate.sum():,} training check-ins in it"
    return test.select(~is_duplicate), description


def _build_row_keys(lbsn: LBSN, train: LBSN) -> pd.MultiIndex:
    """Return each check-in's user and POI indices in `train`, and its time if it has one."""
    checkins = lbsn.checkins
    keys = [train.user_ids.rows(checkins["user"]), train.poi_ids.rows(checkins["poi"])]
    if "time" in checkins:
        keys.append(compute_instants(checkins))
    return pd.MultiIndex.from_arrays(keys)
