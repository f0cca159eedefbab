"""A role that is inferred from a header name must agree with the values of its column."""

import numpy as np
import pandas as pd
import pytest

from lbsn_pyg import read

CHAIN = pd.DataFrame(
    {
        "user_id": [1, 2, 3, 1, 2, 3],
        "business_name": ["Burger Barn"] * 3 + ["Corner Books", "Burger Barn", "Burger Barn"],
        "gmap_id": ["0xa1", "0xb2", "0xc3", "0xd4", "0xb2", "0xa1"],
        "latitude": [40.71, 34.05, 41.88, 40.72, 34.05, 40.71],
        "longitude": [-74.0, -118.24, -87.63, -74.01, -118.24, -74.0],
    }
)


def test_provider_id_takes_priority_over_business_name():
    assert read(CHAIN).pois[["poi", "name"]].to_numpy().tolist() == [
        ["0xa1", "Burger Barn"],
        ["0xb2", "Burger Barn"],
        ["0xc3", "Burger Barn"],
        ["0xd4", "Corner Books"],
    ]


@pytest.mark.parametrize("name", ["business_name", "venue", "location"])
@pytest.mark.parametrize("key", ["listing_id", "address"])
def test_name_with_finer_key_raises(follow_advice, name, key):
    rows = CHAIN.rename(columns={"business_name": name, "gmap_id": key})
    (lbsn,) = follow_advice(rows[["user_id", name, key]], f"'{key}' and '{name}' could be the poi")
    assert lbsn.num_pois == 4


def test_name_at_distant_coordinates_raises(follow_advice):
    rows = CHAIN.drop(columns="gmap_id")
    (lbsn,) = follow_advice(rows, "'business_name' has one value at distant coordinates")
    assert lbsn.num_pois == 2


def test_unique_names_identify_pois_despite_row_ids_and_gps_noise():
    rows = CHAIN.drop(columns="gmap_id").assign(
        row_id=range(6), session_id=[1, 2, 3, 1, 2, 3], latitude=40.7 + np.arange(6) / 1000
    )
    assert read(rows.assign(longitude=-74.0)).num_pois == 2


def test_user_name_with_finer_key_raises(follow_advice):
    rows = pd.DataFrame({"user_name": "Ann", "author_id": [1, 1, 2], "poi": ["a", "b", "a"]})
    (lbsn,) = follow_advice(rows, "'author_id' and 'user_name' could be the user")
    assert lbsn.num_users == 2


@pytest.mark.parametrize("key", ["device_id", "ip_address"])
def test_user_name_with_several_devices_is_accepted(key):
    rows = pd.DataFrame({"user_name": "Ann", key: ["x", "x", "y"], "poi": ["a", "b", "a"]})
    assert read(rows).user_ids.values.tolist() == ["Ann"]


def test_out_of_range_coordinate_is_a_bad_row_not_a_branch():
    rows = pd.DataFrame({"user": [1, 2, 3], "venue": "Corner Books", "lat": [40.7, 40.7, 999]})
    assert len(read(rows.assign(lon=-74.0), skip_bad_rows=True).checkins) == 2


def test_boolean_column_is_not_inferred_as_user(follow_advice):
    rows = pd.DataFrame({"member": ["yes", "no"] * 10, "card": range(20), "poi": 1})
    follow_advice(rows, "'member' holds only true and false")


def make_visits(user_count, poi_count):
    return pd.MultiIndex.from_product(
        [range(user_count), range(poi_count)], names=["user", "poi"]
    ).to_frame(index=False)


@pytest.mark.parametrize(("key", "entity"), [("poi", "POI"), ("user", "user")])
@pytest.mark.parametrize("name", ["stars", "rating"])
def test_average_is_not_inferred_as_rating(follow_advice, key, entity, name):
    rows = make_visits(5, 5)
    rows[name] = np.array([2.5, 4.5, 5, 3.5, 1.5])[rows[key]]
    unrated, rated = follow_advice(rows, f"'{name}' is the same in all rows of a {entity}")
    assert "rating" not in unrated.checkins
    assert rated.checkins["rating"].count() == 25


def test_average_that_changed_for_one_poi_is_not_inferred_as_rating(follow_advice):
    rows = make_visits(40, 5)
    rows["stars"] = np.array([2.5, 4.5, 5, 3.5, 1.5])[rows["poi"]]
    rows.loc[(rows["poi"] == 0) & (rows["user"] > 20), "stars"] = 3
    follow_advice(rows, "POI's average")


@pytest.mark.parametrize("shape", [(2, 2), (3, 3), (30, 20)])
def test_skewed_personal_ratings_are_accepted(shape):
    rows, rng = make_visits(*shape), np.random.default_rng(0)
    for _ in range(10):
        rows["rating"] = rng.choice([1, 4, 5], len(rows), p=[0.05, 0.1, 0.85])
        assert read(rows).checkins["rating"].count() == len(rows)


def test_repeat_visits_with_one_rating_are_accepted():
    rows = pd.DataFrame({"user": [1, 1, 2], "poi": ["a", "b", "c"], "rating": [1, 5, 3]})
    assert read(pd.concat([rows] * 20)).checkins["rating"].count() == 60


def test_column_name_with_space_is_quoted_in_advice(follow_advice):
    rows = pd.DataFrame({"user": 1, "poi": 1, "seen on": ["2024-07-01 08:10"]})
    timed, untimed = follow_advice(rows, "--column time='seen on'")
    assert (timed.is_ordered, untimed.is_ordered) == (True, False)


@pytest.mark.parametrize(
    "columns",
    [
        {"lat": [139.7], "lon": [35.7]},
        {"lat_lng": ["139.7 35.7"]},
        {"geometry.coordinates": ["[35.7, 139.7]"]},
    ],
)
def test_advice_for_invalid_latitude_swaps_coordinates(follow_advice, columns):
    (lbsn,) = follow_advice(pd.DataFrame({"user": 1, "poi": 1, **columns}), "is not a latitude")
    assert lbsn.pois.to_numpy().tolist() == [[1, 35.7, 139.7]]
