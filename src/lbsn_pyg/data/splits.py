"""Selection of the check-ins that a split holds out."""

import numpy as np
import pandas as pd

from lbsn_pyg.data.checkins import compute_pair_keys
from lbsn_pyg.errors import InputError


def select_test_rows(checkins: pd.DataFrame, test_size: float, by: str, seed: int) -> np.ndarray:
    """Return a mask of the test rows of an `LBSN`'s `checkins`. See `LBSN.split`."""
    if by not in ("time", "last", "random", "pairs"):
        raise InputError(f"Unknown split {by!r}. Choose 'time', 'last', 'random' or 'pairs'.")
    if by == "last":
        return _select_last_rows(checkins["user"])
    if not 0 < test_size < 1:
        raise InputError(f"test_size must be a fraction between 0 and 1, not {test_size}.")
    group = np.arange(len(checkins))  # The rows of a group stay on the same side.
    if by == "pairs":
        group = np.unique(compute_pair_keys(checkins), return_inverse=True)[1]
    num_groups = int(group.max()) + 1
    if num_groups < 2:
        raise InputError(f"There are too few check-ins for a split by {by!r}, which needs two.")
    if by != "time":
        group = np.random.default_rng(seed).permutation(num_groups)[group]
    num_train_groups = int(num_groups * (1 - test_size) + 1e-9)
    return group >= min(max(num_train_groups, 1), num_groups - 1)


def _select_last_rows(users: pd.Series) -> np.ndarray:
    """Return a mask of the last row of each user who has at least two."""
    is_last = ~users.duplicated(keep="last") & users.duplicated(keep="first")
    if not is_last.any():
        raise InputError("No user has two check-ins, so a split by 'last' has nothing to hold out.")
    return is_last.to_numpy()
