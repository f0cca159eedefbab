import numpy as np
import pandas as pd
import pytest

from lbsn_pyg.data import Ids
from lbsn_pyg.data.ids import hash_ids, normalize_id


def test_ids_are_compared_as_text():
    numbers, text = Ids.of([10, 7]), Ids.of(["7", "007"])
    assert numbers.rows(["7", 10.0, "007", None, 10]).tolist() == [0, 1, -1, -1, 1]
    assert text.rows([7, "007", 70]).tolist() == [0, 1, -1]


def test_numeric_strings_sort_like_integers():
    numbers = [10, -9, 9, -10, 0, 100, -11]
    assert list(Ids.of(list(map(str, numbers))).values) == list(map(str, sorted(numbers)))


def test_ids_become_strings_only_if_one_is_not_an_integer():
    assert list(Ids.of([2], ["1"]).values) == [1, 2]
    assert list(Ids.of([2], ["01"]).values) == ["2", "01"]


@pytest.mark.parametrize("large_id", [2**53 + 1, 2**63 - 1, 2**64 - 1])
def test_large_ids_stay_exact_next_to_missing_values(large_id):
    ids = Ids.of([large_id, large_id - 1])
    assert ids.values.tolist() == [large_id - 1, large_id]
    assert ids.rows([None, large_id, str(large_id - 1)]).tolist() == [-1, 1, 0]


def test_unused_categories_are_ignored_and_input_is_not_modified():
    column = pd.Categorical([5, None, 3, 5], categories=[5, 4, 3])
    ids = Ids.of(column)
    assert (ids.values.tolist(), ids.rows(column).tolist()) == ([3, 5], [1, -1, 0, 1])
    dense = np.array([0, 1, 1])
    Ids.of(dense).rows(dense)[:] = 9
    assert dense.tolist() == [0, 1, 1]


@pytest.mark.parametrize("known", [[7, 10, -3], ["7", "10", "-3", "None", "x"]])
def test_loop_and_vectorized_lookup_agree(known):
    ids, queries = Ids.of(known), [7, "10", -3.0, "07", 7.5, None, np.nan, "x", 2**70, "+7"]
    assert ids.rows(queries * 20).tolist() == ids.rows(queries).tolist() * 20
    assert (ids.rows(queries) >= 0).sum() == 3 + ("x" in known)


def test_normalized_ids_and_hashes_do_not_depend_on_the_dtype():
    equal_ids = [7, "7", 7.0, np.int64(7), np.float32(7)]
    assert set(map(normalize_id, equal_ids)) == {"7"}
    assert len(set(hash_ids(equal_ids))) == 1
    assert len(set(hash_ids([7, "007", 7.5]))) == 3
