"""Per-query positions, category limits, and filters that match no POI."""

import numpy as np
import pandas as pd
import pytest

import lbsn_pyg
from lbsn_pyg import InputError, InputWarning
from lbsn_pyg.recommenders.serving.filters import find_matching_categories

USERS = [*range(12), "nobody"]


@pytest.fixture(scope="module")
def model(create_model, city):
    return create_model(min_visitors=1).fit(city)


@pytest.fixture(scope="module")
def popular(city):
    return lbsn_pyg.fit(city, "popular")


def test_per_query_coordinates_are_equivalent_to_near(model):
    coordinates = {"lat": [47.0, 47.03, None, 47.0], "lon": [2.0, 2.045, None, 2.0]}
    queries = pd.DataFrame(
        {"user": [1, 1, 1, "nobody"], **coordinates, "radius_km": [1, None, None, 2]}
    )
    table = model.recommend(queries.assign(request_id=list("wxyz"), score=7))
    for row, query in queries.iterrows():
        near = None if np.isnan(query.lat) else (query.lat, query.lon)
        radius = None if np.isnan(query.radius_km) else query.radius_km
        expected = model.recommend(query.user, near=near, radius_km=radius)
        assert table["poi"][table["query"] == row].tolist() == expected["poi"].tolist()
    assert table["request_id"].tolist() == list(np.repeat(list("wxyz"), 10))
    assert (table["given_score"] == 7).all()
    with pytest.raises(InputError, match="cannot be combined"):
        model.recommend(queries, near=(47, 2))


def test_fallback_ranks_nearby_pois_higher():
    rows = pd.DataFrame({"user": [1, 2, 3] * 2 + [4], "poi": ["near"] * 3 + ["far"] * 4, "lon": 2})
    model = lbsn_pyg.fit(lbsn_pyg.read(rows.assign(lat=[47] * 3 + [47.02] * 4)), "popular")
    assert model.recommend("nobody")["poi"].tolist() == ["far", "near"]
    assert model.recommend("nobody", near=(47, 2))["poi"].tolist() == ["near", "far"]


@pytest.mark.parametrize(("limit", "k"), [(1, 4), (1, 30), (2, 10), (3, 500)])
def test_max_per_category_equals_filtering_the_full_list(model, limit, k):
    full_lists = model.recommend(USERS, k=10**6)
    expected = full_lists.groupby(["query", "category"]).head(limit).groupby("query").head(k)
    table = model.recommend(USERS, k=k, max_per_category=limit)
    assert table.groupby(["query", "category"]).size().max() == limit
    assert table["query"].tolist() == expected["query"].tolist()
    if model.name != "hybrid":  # Its candidates depend on K.
        np.testing.assert_allclose(table["score"], expected["score"], rtol=1e-5)


def test_exclude_category(model):
    full_lists = model.recommend(1, k=10**6)
    table = model.recommend(1, k=10**6, exclude_category=["bar", "Gym"])
    assert set(table["poi"]) == set(full_lists["poi"][~full_lists["category"].isin(["Bar", "Gym"])])


def test_a_category_matches_by_its_words_unless_one_has_that_name():
    known = ["Asian Restaurant", "Bar", "Wine Bar", "Barbershop", "Restaurant / Diner", "Café"]
    assert find_matching_categories("restaurant", known) == [
        "Asian Restaurant",
        "Restaurant / Diner",
    ]
    assert find_matching_categories(" bar", known) == ["Bar"]
    assert find_matching_categories("CAFÉ", known) == ["Café"]
    assert find_matching_categories("Rest", known) == find_matching_categories("/", known) == []


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"deny": ["Bar"]}, "`deny` names 'Bar'.*use `exclude_category`"),
        ({"deny": "174,3"}, "several ids as a list"),
        ({"allow": [1, *range(-9, -1)]}, "`allow` names '-9', .* and 3 more"),
    ],
)
def test_ids_that_match_no_poi_are_reported(popular, filters, message):
    with pytest.warns(InputWarning, match=message):
        popular.recommend(1, **filters)


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"deny": [[1, 2]]}, "flat list"),
        ({"deny": np.ones((2, 2), int)}, "flat list"),
        ({"allow": {"poi": [1]}}, "flat list"),
        ({"allow": np.ones(400, bool)}, "not a mask"),
        ({"deny": "clsoed.csv"}, "is a file name"),
        ({"exclude_category": "Zoo"}, "No POI has the category"),
        ({"max_per_category": 0}, "integer of at least 1"),
        ({"near": "47,2"}, "latitude and a longitude"),
    ],
)
def test_invalid_filters_raise_input_error(popular, filters, message):
    with pytest.raises(InputError, match=message):
        popular.recommend(1, **filters)


def test_one_account_cannot_dominate_the_fallback(city):
    visitors = city.checkins.groupby("poi", observed=True)["user"].nunique()
    rare_pois = visitors.index[visitors == 3][:3].tolist()
    times = pd.date_range(city.checkins["time"].max(), periods=30_000, freq="min")
    spam_rows = pd.DataFrame({"user": -1, "poi": rare_pois * 10_000, "time": times})
    model = lbsn_pyg.fit(city, "popular").update(spam_rows)
    assert not model.recommend("nobody", at=[None, 4, 12, 140])["poi"].isin(rare_pois).any()
