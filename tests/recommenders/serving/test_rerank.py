import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from lbsn_pyg import InputError
from lbsn_pyg.recommenders import EmbeddingRecommender


@pytest.fixture(scope="module")
def model(create_model, city):
    return create_model(min_visitors=1).fit(city)


def test_pairs_get_the_scores_and_columns_of_recommend(model):
    full_lists = model.recommend([1, 2, 2, "nobody"], at=[9, 9, 20, 20], k=10**6)
    full_lists["slot"] = np.array([9, 9, 20, 20])[full_lists["query"]]
    sizes = np.array([1, 5, 70, 9])[full_lists["query"]]
    shuffled = full_lists.sample(frac=1, random_state=0)
    pairs = shuffled[shuffled.groupby("query").cumcount() < sizes[shuffled.index]]
    table = model.rerank(pairs[["query", "user", "poi", "slot"]].assign(row=pairs.index))

    assert sorted(table["row"]) == sorted(pairs.index)
    expected = full_lists.loc[table["row"]].reset_index(drop=True)
    np.testing.assert_allclose(table["score"], expected["score"], rtol=1e-4, atol=1e-5)
    for column in ("query", "poi", "fallback", "name", "lat"):
        assert table[column].tolist() == expected[column].tolist()
    for _, rows in table.groupby("query"):
        assert rows["score"].is_monotonic_decreasing
        assert rows["rank"].tolist() == list(range(1, len(rows) + 1))


def test_an_unknown_poi_comes_last_and_a_repeat_counts_once(model, city):
    one, other = map(str, city.poi_ids.values[:2])
    table = model.rerank(pd.DataFrame({"user": 1, "poi": ["?", one, other, one, "!"]}))
    assert table["poi"].tolist()[2:] == ["?", "!"]
    assert table["known"].tolist() == [True, True, False, False]
    assert table[["score", "lat"]].isna().sum().tolist() == [2, 2]
    assert model.rerank([{"user": 1, "poi": "?"}])["known"].tolist() == [False]


def test_pairs_are_grouped_by_user_time_and_position_without_a_query_column(model, city):
    pairs = pd.DataFrame({"user": [2, 1, 2, 2], "slot": [5, 5, 5, 6], "poi": city.pois["poi"][:4]})
    assert model.rerank(pairs)[["query", "user"]].to_numpy().tolist() == [
        [0, 2],
        [0, 2],
        [1, 1],
        [2, 2],
    ]
    assert len(model.rerank(pairs.assign(lat=10.0, lon=10.0), k=1)) == 3
    assert model.rerank(pairs.assign(lat=10.0, lon=10.0, radius_km=5)).empty
    assert model.rerank(pairs.head(0)).empty
    with pytest.raises(InputError, match="query 'q' differ "):
        model.rerank(pairs.assign(query="q"))


def test_rerank_accepts_the_output_of_recommend(model):
    table = model.recommend([1, 2], k=5)
    reranked = model.rerank(table[::-1]).sort_values(["query", "rank"])
    np.testing.assert_allclose(reranked["score"], table["score"], rtol=1e-4, atol=1e-5)


def test_a_new_poi_in_recent_is_known_only_to_its_user(model):
    recent = [{"user": 1, "poi": "new-poi", "time": "2025-01-01 10:00"}]
    table = model.rerank(pd.DataFrame({"user": [1, 2], "poi": "new-poi"}), recent)
    assert table["known"].tolist() == [model.uses_recent, False]


def test_dot_products_are_computed_only_for_the_pairs(city):
    state = {"user": torch.randn(city.num_users, 8), "poi": torch.randn(city.num_pois, 8)}
    model = EmbeddingRecommender().restore(city, state, "cpu")
    pairs = pd.DataFrame({"user": [0] * 100 + list(range(1, 101)), "poi": city.pois["poi"][:200]})
    with FlopCounterMode(display=False) as counter:
        model.rerank(pairs)
    assert 0 < counter.get_total_flops() <= 2 * 2 * 8 * len(pairs)
