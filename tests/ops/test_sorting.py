import numpy as np
import pytest

from lbsn_pyg.ops.sorting import argsort_by, argsort_stable, sort_unique


@pytest.mark.parametrize("size", [0, 1, 2, 1024, 3000])
@pytest.mark.parametrize("max_key", [1, 50, 2**61])
def test_sorting_matches_numpy(size, max_key):
    rng = np.random.default_rng(size)
    keys = rng.choice(rng.integers(-max_key, max_key, 200), size)
    assert argsort_stable(keys).tolist() == np.argsort(keys, kind="stable").tolist()
    second_keys, third_keys = rng.integers(3, size=size), rng.random(size)
    assert (
        argsort_by(keys, second_keys, third_keys).tolist()
        == np.lexsort([third_keys, second_keys, keys]).tolist()
    )
    assert sort_unique(keys).tolist() == np.unique(keys).tolist()
