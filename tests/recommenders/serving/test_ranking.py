import pandas as pd
import pytest
import torch

from lbsn_pyg import LBSN
from lbsn_pyg.history import NO_POI, Queries
from lbsn_pyg.ops.top_k import select_top_k
from lbsn_pyg.recommenders.serving.catalog import Catalog
from lbsn_pyg.recommenders.serving.ranking import rank_in_chunks


def create_diagonal_catalog(size):
    """Return a catalog in which user `i` has visited only POI `i`."""
    return Catalog(LBSN(pd.DataFrame({"user": range(size), "poi": range(size)})))


@pytest.mark.parametrize("k", [1, 7, 30, 45])
def test_top_k_is_a_stable_sort(k):
    scores = torch.randint(5, (20, 30), generator=torch.Generator().manual_seed(0)).float()
    expected = scores.sort(descending=True, stable=True)
    values, columns = select_top_k(scores, k)
    assert torch.equal(values, expected.values[:, :k])
    assert torch.equal(columns, expected.indices[:, :k])


def test_nan_scores_are_an_error():
    with pytest.raises(FloatingPointError):
        select_top_k(torch.tensor([[1.0, torch.nan]]), 1)


def test_chunks_fit_the_memory_budget_and_equal_queries_are_scored_once():
    scores, sizes = torch.rand(10, 10), []

    def score(chunk):
        sizes.append(len(chunk.user))
        return scores[chunk.user], None

    user = torch.tensor([9, 1, 1, 4, 9, 0, 2])
    allowed = torch.tensor([True, False, True] + [False] * 7)
    pois, _ = rank_in_chunks(
        Queries.of(user, k=3, allowed=allowed), score, 2**25, create_diagonal_catalog(10)
    )
    assert sizes == [2, 2, 1]
    assert pois[:, 0].tolist() == (2 * scores[user][:, [0, 2]].argmax(1)).tolist()
    assert (pois[:, 2] == NO_POI).all()


@pytest.mark.parametrize("levels", [3, 1000, 10**7])
def test_top_k_of_wide_rows_is_a_stable_sort(levels):
    scores = torch.randint(levels, (9, 20_011), generator=torch.Generator().manual_seed(0)).float()
    scores[0, -1], scores[1, 3:] = levels, -torch.inf
    expected = scores.sort(descending=True, stable=True)
    values, columns = select_top_k(scores, 12)
    assert torch.equal(values, expected.values[:, :12])
    assert torch.equal(columns[values.isfinite()], expected.indices[:, :12][values.isfinite()])


@pytest.mark.parametrize("num_users", [1, 2])
@torch.inference_mode()
def test_masking_does_not_modify_the_models_tensor(num_users):
    model_scores, user = torch.tensor([[3.0, 2.0, 1.0]]), torch.arange(num_users)

    def score(chunk):
        return model_scores if num_users == 1 else model_scores.expand(2, -1), None

    pois, _ = rank_in_chunks(
        Queries.of(user, k=1, new_only=True), score, 3, create_diagonal_catalog(3)
    )
    assert pois.flatten().tolist() == [1, 0][:num_users]
    assert model_scores.tolist() == [[3, 2, 1]]
