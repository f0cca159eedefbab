from math import log2

import pytest
import torch

from lbsn_pyg.metrics import (
    Hits,
    compute_coverage,
    compute_max_share,
    compute_mean_category_count,
    compute_mean_popularity,
)

# Query 0 has 2 of its 3 labels at ranks 1 and 3. Query 1 has a padded list with no hit.
# Query 2 has its only label at rank 2. POI 9 is unknown to the model.
LISTS = torch.tensor([[4, 1, 0], [2, -1, -1], [4, 3, 1]])
LABELS = torch.tensor([[0, 0, 0, 1, 2], [0, 4, 9, 0, 3]])


@pytest.mark.parametrize(
    ("metric", "k", "expected"),
    [
        ("Hit", 1, [1, 0, 0]),
        ("Hit", 3, [1, 0, 1]),
        ("Precision", 3, [2 / 3, 0, 1 / 3]),
        ("Precision", 10, [2 / 10, 0, 1 / 10]),
        ("Recall", 2, [1 / 3, 0, 1]),
        ("Recall", 3, [2 / 3, 0, 1]),
        ("MRR", 3, [1, 0, 1 / 2]),
        ("NDCG", 1, [1, 0, 0]),
        ("NDCG", 3, [1.5 / (1.5 + 1 / log2(3)), 0, 1 / log2(3)]),
        ("NDCG", 10, [1.5 / (1.5 + 1 / log2(3)), 0, 1 / log2(3)]),
    ],
)
def test_accuracy_matches_explicit_formulas(metric, k, expected):
    assert Hits(LISTS, LABELS).per_query(metric, k).tolist() == pytest.approx(expected)


def test_coverage_ignores_padding():
    assert compute_coverage(LISTS, 8, k=1) == 2 / 8
    assert compute_coverage(LISTS, 8, k=3) == 5 / 8


def test_coverage_ignores_pois_outside_the_training_data():
    assert compute_coverage(LISTS, 4, k=1) == 1 / 4


def test_mean_popularity_ignores_padding_and_empty_lists():
    lists = torch.cat([LISTS, torch.full((1, 3), -1)])
    popularity = torch.tensor([10, 20, 30, 40, 50])
    assert compute_mean_popularity(lists, popularity, k=2) == pytest.approx((35 + 30 + 45) / 3)


def test_first_rank_is_zero_without_a_hit():
    assert Hits(LISTS, LABELS).compute_first_ranks().tolist() == [1, 0, 2]


def test_max_share_ignores_padding():
    assert compute_max_share(LISTS, k=1) == 2 / 3
    assert compute_max_share(LISTS[1:], k=3) == 1 / 2


def test_category_count_ignores_padding_and_missing_categories():
    categories = torch.tensor([7, 0, 0, -1, 7])
    assert compute_mean_category_count(LISTS, categories, k=3) == pytest.approx((2 + 1 + 2) / 3)
