import pytest
import torch

from lbsn_pyg.ops.top_k import select_top_k


@pytest.mark.parametrize(("width", "k"), [(5, 10), (40, 10), (5003, 10), (5003, 1)])
def test_selection_matches_a_stable_sort(width, k):
    scores = torch.randint(300, (20, width), generator=torch.Generator().manual_seed(0)).float()
    expected = scores.sort(descending=True, stable=True)
    values, columns = select_top_k(scores, k)
    assert values.equal(expected.values[:, :k])
    assert columns.equal(expected.indices[:, :k])


def test_nan_scores_raise_an_error():
    with pytest.raises(FloatingPointError, match="NaN scores"):
        select_top_k(torch.tensor([[1.0, torch.nan, 2.0]]), 1)
