from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import lbsn_pyg
from lbsn_pyg import InputError
from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.recommenders import Habit, Popular
from lbsn_pyg.recommenders.serving import pipeline

NEW_YORK, TOKYO = (40.75, -73.99), (35.68, 139.70)


@pytest.fixture(scope="module")
def large_city():
    """More POIs than `hybrid` has candidates."""
    return simulate_city(num_users=100, num_pois=1500, num_checkins=4000)


@pytest.fixture(scope="module", params=["habit", "hybrid"])
def model(request, large_city):
    return lbsn_pyg.fit(large_city, request.param, min_visitors=1)


def compute_haversine_km(lat, lon, centre):
    lat, lon, (lat0, lon0) = np.radians(lat), np.radians(lon), np.radians(centre)
    a = np.sin((lat - lat0) / 2) ** 2 + np.cos(lat) * np.cos(lat0) * np.sin((lon - lon0) / 2) ** 2
    return 2 * 6371.0088 * np.arcsin(np.sqrt(a))


@pytest.mark.parametrize("user", [0, 7, "nobody"])
@pytest.mark.parametrize("k", [5, 2000])
def test_filters_combine_and_apply_before_top_k(model, large_city, user, k):
    pois, checkins = large_city.pois, large_city.checkins
    centre = (47.03, 2.045)
    allow, deny = pois["poi"][::2].tolist(), pois["poi"][::6].astype(str).tolist()
    matching = pois["poi"][
        (compute_haversine_km(pois["lat"], pois["lon"], centre) <= 3)
        & pois["category"].isin(["Bar", "Gym"])
        & pois["poi"].isin(allow)
        & ~pois["poi"].astype(str).isin(deny)
        & ~pois["poi"].isin(checkins["poi"][checkins["user"].astype(str) == str(user)])
    ]
    filters = {"near": centre, "radius_km": 3, "category": ["bar", "Gym"]}
    table = model.recommend(user, k=k, new_only=True, allow=allow, deny=deny, **filters)
    assert len(matching) > 5
    assert len(table) == min(k, len(matching))
    assert set(table["poi"]) <= set(matching)


def test_the_least_visited_poi_can_be_the_only_one_allowed(model, large_city):
    rarest = large_city.checkins["poi"].value_counts().index[-1]
    assert model.recommend(range(20), allow=[rarest])["poi"].tolist() == [rarest] * 20


def test_an_empty_allow_list_allows_nothing(model):
    assert model.recommend(0, allow=[]).empty
    assert len(model.recommend(0, deny=[])) == 10


def test_a_long_list_holds_every_poi(model, large_city):
    assert sorted(model.recommend(3, k=5000)["poi"]) == list(large_city.poi_ids.values)


def test_results_describe_their_pois(model, large_city):
    table = model.recommend([1, 2])
    expected = large_city.pois.set_index("poi").loc[table["poi"]]
    for column in ("name", "category", "lat", "lon"):
        assert table[column].tolist() == expected[column].tolist()


def test_parts_concatenate_to_the_full_table(model, monkeypatch):
    full_table = model.recommend(range(25), at=9, k=4)
    monkeypatch.setattr(pipeline, "_MAX_ROWS_PER_PART", 40)
    parts = list(model.recommend_in_parts(range(25), at=9, k=4))
    assert [len(part) for part in parts] == [40, 40, 20]
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), full_table, atol=1e-4)


def test_a_table_of_queries(model):
    queries = pd.DataFrame({"user": ["4", "5"], "time": ["2024-07-02 09:15", None]})
    expected = model.recommend([4, 5], at=["2024-07-02 09:15", None])
    assert model.recommend(queries)["poi"].tolist() == expected["poi"].tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, "`k` must be an integer"),
        ({"at": [1, 2, 3]}, "2 users but 3 times"),
        ({"at": "soon"}, "neither a time nor a slot"),
        ({"near": (95, 0)}, "latitude and a longitude"),
        ({"radius_km": 2}, "needs a centre"),
        ({"near": (47, 2), "radius_km": -1}, "above 0"),
        ({"category": "Zoo"}, "No POI has the category 'Zoo'"),
        ({"users": [1, None]}, "Query 1 has no user"),
    ],
)
def test_invalid_arguments_raise_input_error(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.recommend(**{"users": [1, 2], **arguments})


def fit_two_city_model(**reading):
    """Fit `popular` on POIs such as `NY-9`, which is visited in New York on Monday at 09:00."""
    cities = {"NY": NEW_YORK, "TK": TOKYO}
    rows = [
        (f"{city}-user", f"{city}-{hour}", f"2024-01-01 {hour:02}:10", *point)
        for city, point in cities.items()
        for hour in range(24)
    ]
    table = pd.DataFrame(rows, columns=["user", "poi", "time", "lat", "lon"])
    lbsn = lbsn_pyg.read(table.drop(columns=reading.pop("drop", [])), **reading)
    return lbsn_pyg.fit(lbsn, "popular", min_visitors=1)


class SlotEcho(Popular):
    def score(self, user, slot):
        return slot[:, None].expand(-1, self.lbsn.num_pois).float()


def get_query_slot(model, user, at, near=None):
    echo = SlotEcho(min_visitors=1).fit(model.lbsn)
    return echo.recommend(user, at, k=1, near=near)["score"].item()


def test_an_instant_is_read_in_the_zone_of_near_else_of_the_latest_checkin():
    model, noon = fit_two_city_model(), datetime(2024, 1, 8, 12, tzinfo=UTC)
    assert get_query_slot(model, "NY-user", noon) == 7
    assert get_query_slot(model, "NY-user", "2024-07-08T12:00Z") == 8
    assert get_query_slot(model, "TK-user", noon.timestamp()) == 21
    assert get_query_slot(model, "NY-user", noon, near=TOKYO) == 21
    assert get_query_slot(model, "NY-user", "2024-01-08 12:00", near=TOKYO) == 12


def test_an_instant_without_coordinates_uses_the_named_zone_or_the_offset():
    at = "2024-01-08T12:00Z"
    assert (
        get_query_slot(fit_two_city_model(drop=["lat", "lon"], tz="Asia/Kolkata"), "NY-user", at)
        == 17
    )
    table = pd.DataFrame({"user": [1], "poi": [1], "time": ["2024-01-01T10:00-03:30"]})
    assert get_query_slot(lbsn_pyg.fit(lbsn_pyg.read(table), "popular"), 1, at) == 8
    with pytest.raises(InputError, match="no zone or coordinates"):
        fit_two_city_model(drop=["lat", "lon"]).recommend("NY-user", at)


def test_an_instant_uses_the_zone_of_the_latest_checkin():
    table = pd.DataFrame({"user": ["home", "abroad"], "poi": 1, "time": "2024-01-01T10:00Z"})
    table["offset"], columns = [None, "+09:00"], {"offset": "offset"}
    model = lbsn_pyg.fit(lbsn_pyg.read(table, tz="America/New_York", columns=columns), "popular")
    assert get_query_slot(model, "home", "2024-07-08T12:00Z") == 8
    assert get_query_slot(model, "abroad", "2024-07-08T12:00Z") == 21


def test_fallback_uses_popularity_at_the_hour_and_position():
    model = fit_two_city_model()
    assert model.recommend("nobody", "2024-01-08 09:30", k=1, near=TOKYO)["poi"].item() == "TK-9"
    assert model.recommend("nobody", "2024-01-08T12:00Z", 1, near=NEW_YORK)["poi"].item() == "NY-7"


def test_ids_are_returned_unchanged(tmp_path):
    users, pois = [2**63 - 1, 2**63 - 2], ["007", "=1+1"]
    model = lbsn_pyg.fit(lbsn_pyg.read(pd.DataFrame({"user": users, "poi": pois})), "habit")
    model.save(tmp_path / "model")
    for ids in (users, [str(user) for user in users], np.array(users)):
        table = lbsn_pyg.load(tmp_path / "model").recommend(ids, k=1)
        assert table["user"].tolist() == list(ids)
        assert table["poi"].tolist() == pois


def test_invalid_model_names_and_options_raise_input_error(city):
    for arguments, message in [
        ({"model": "best"}, "There is no model 'best'"),
        ({"model": "habit", "halflife": 1}, "Did you mean 'half_life'"),
        ({"model": "habit", "half_life": "long"}, "takes a number"),
        ({"model": "habit", "half_life": 0}, "above 0"),
        ({"model": "habit", "device": "abacus"}, "Cannot use the device"),
    ]:
        with pytest.raises(InputError, match=message):
            lbsn_pyg.fit(city, **arguments)
    with pytest.raises(InputError, match="not been fitted"):
        Habit().recommend(1)


def test_allow_and_deny_lists_can_be_tables(model, tmp_path):
    best = model.recommend(1, k=3)
    best[["poi"]].to_csv(tmp_path / "list.csv", index=False)
    for table in (best[["poi"]], tmp_path / "list.csv"):
        assert model.recommend(1, allow=table)["poi"].tolist() == best["poi"].tolist()
        assert not model.recommend(1, deny=table)["poi"].isin(best["poi"]).any()


def test_a_file_name_in_deny_raises_input_error(city, tmp_path):
    (tmp_path / "deny.csv").write_text("poi\n1\n")
    with pytest.raises(InputError, match="is a file"):
        lbsn_pyg.fit(city, "popular").recommend(0, deny=str(tmp_path / "deny.csv"))
