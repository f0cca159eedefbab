import numpy as np
import pandas as pd
import pytest

from lbsn_pyg.ops.duplicates import find_repeated_rows, group_rows


@pytest.mark.parametrize("row_count", [0, 1, 300])
def test_repeated_rows_match_pandas(row_count):
    rng = np.random.default_rng(0)
    columns = [rng.integers(6, size=row_count), rng.choice([0.5, 2, np.nan], row_count)]
    expected = pd.DataFrame(dict(enumerate(columns))).duplicated()
    assert find_repeated_rows(*columns).tolist() == expected.tolist()


def test_groups_are_sorted_by_their_columns():
    first_rows, groups = group_rows(np.array([3, 1, 3, 1]), np.array([0, 9, 0, 2]))
    assert (first_rows.tolist(), groups.tolist()) == ([3, 1, 0], [2, 1, 2, 0])
