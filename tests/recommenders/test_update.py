import pandas as pd
import pytest

import lbsn_pyg
from lbsn_pyg import InputError


@pytest.mark.parametrize("name", ["popular", "habit"])
def test_updating_a_counting_model_equals_refitting_it(city, name):
    earlier, later = city.split(0.3)
    updated = lbsn_pyg.fit(earlier, name).update(later.checkins, pois=later.pois)
    pd.testing.assert_frame_equal(
        updated.recommend(range(50), at=12), lbsn_pyg.fit(city, name).recommend(range(50), at=12)
    )


@pytest.mark.parametrize("name", ["habit", "hybrid"])
def test_new_users_and_pois_are_served_and_saved(city, name, tmp_path):
    model = lbsn_pyg.fit(city, name)
    weights = {key: value.clone() for key, value in model.state.items() if "ranker" in key}
    times = pd.date_range("2024-07-01 19:00", periods=5, freq="D")
    new = pd.DataFrame({"user": "fresh", "poi": "opening", "time": times, "category": "Zoo"})
    model.update(new).save(tmp_path / "model")

    for served in (model, lbsn_pyg.load(tmp_path / "model")):
        best = served.recommend("fresh", at=19).iloc[0]
        assert (best["poi"], best["category"], best["fallback"]) == ("opening", "Zoo", False)
        assert not served.recommend(3)["fallback"].any()
    assert all(model.state[key].equal(value) for key, value in weights.items())


def test_rows_that_are_sent_again_count_once(city):
    model = lbsn_pyg.fit(city, "popular").update(city.checkins.tail(50))
    assert len(model.lbsn.checkins) == len(city.checkins)


def test_instants_take_their_zone_from_the_pois_that_the_model_knows(city):
    model = lbsn_pyg.fit(city, "habit")
    poi = city.poi_ids.values[0]
    model.update(pd.DataFrame({"user": [1], "poi": [poi], "time": ["2024-07-08T10:00Z"]}))
    assert model.lbsn.checkins["slot"].iloc[-1] == 12


def test_a_failed_update_changes_nothing(city):
    model = lbsn_pyg.fit(city, "habit")
    before = model.recommend(range(9))
    with pytest.raises(InputError, match="need a 'time'"):
        model.update(pd.DataFrame({"user": [1], "poi": [2]}))
    pd.testing.assert_frame_equal(model.recommend(range(9)), before)


def test_updating_a_trained_embedding_model_raises_input_error(city):
    model = lbsn_pyg.fit(city, "saprec", epochs=0)
    with pytest.raises(InputError, match="cannot be updated"):
        model.update(city.checkins.tail(1))


def fit_new_york_model():
    times = ["2024-01-15T17:00Z", "2024-02-15T17:00Z", "2024-07-15T17:00Z"]
    rows = pd.DataFrame({"user": 1, "poi": "a", "time": times, "lat": 40.75, "lon": -73.99})
    return lbsn_pyg.fit(lbsn_pyg.read(rows), "habit")


def test_a_new_poi_table_adds_to_the_known_coordinates():
    rows = pd.DataFrame({"user": 1, "poi": ["a", "b"], "time": "2024-08-01T09:00Z"})
    tokyo = pd.DataFrame({"poi": ["b"], "lat": [35.68], "lon": [139.7]})
    checkins = fit_new_york_model().update(rows, pois=tokyo).lbsn.checkins
    assert checkins["time"].dt.hour.tail(2).tolist() == [5, 18]


def test_a_user_can_correct_their_own_poi_attributes():
    row = {"user": 1, "poi": "a", "time": "2024-08-01 09:00", "lat": 40.7, "lon": -74.0}
    model = fit_new_york_model().update(pd.DataFrame([row | {"category": "Bar"}]))
    assert model.recommend(1)[["category", "lat"]].to_numpy().tolist() == [["Bar", 40.7]]


def test_rows_that_are_sent_again_in_local_time_and_with_counts_count_once():
    model = fit_new_york_model()
    repeated = model.lbsn.checkins[["user", "poi", "time"]].assign(count=1)
    assert len(model.update(repeated).lbsn.checkins) == 3


@pytest.mark.parametrize("rated_first", [True, False])
def test_a_known_checkin_counts_once_with_or_without_its_rating(city, rated_first):
    rated, unrated = (city.checkins[["user", "poi", "time", *more]] for more in (["rating"], []))
    old, new = (rated, unrated.tail(100)) if rated_first else (unrated, rated.tail(100))
    checkins = lbsn_pyg.fit(lbsn_pyg.read(old), "habit").update(new).lbsn.checkins
    assert len(checkins) == len(city.checkins)
    assert checkins["rating"].tail(100).tolist() == rated["rating"].tail(100).tolist()


@pytest.mark.parametrize(
    "columns", [["time", "rating"], ["time", "offset"], ["date"], ["slot"], ["rating"], []]
)
def test_batched_updates_give_the_same_tables_as_one_read(city, columns):
    rows = city.checkins.assign(time=city.checkins["time"].dt.floor("3h"), offset=60)
    rows = rows.assign(date=rows["time"].dt.date, poi=rows["poi"].astype(str) + "p")
    rows = rows[["user", "poi", *columns]].sample(frac=1, random_state=0)
    model = lbsn_pyg.fit(lbsn_pyg.read(rows[:300], city.friends[:50]), "popular")
    model.update(rows[300:2000]).update(rows[2000:], city.friends)
    expected = lbsn_pyg.read(rows, city.friends)
    for table in ("checkins", "friends", "pois"):
        pd.testing.assert_frame_equal(
            getattr(model.lbsn, table), getattr(expected, table), check_dtype=False, check_like=True
        )


@pytest.mark.parametrize("columns", [["slot"], []])
def test_a_batch_without_timestamps_is_refused_the_second_time(city, columns, tmp_path):
    rows = city.checkins[["user", "poi", *columns]]
    model = lbsn_pyg.fit(lbsn_pyg.read(rows[:100]), "popular")
    with pytest.raises(InputError, match="added before"):
        model.update(rows[:100])
    model.update(rows[100:110]).update(rows[110:120]).save(tmp_path / "model")
    with pytest.raises(InputError, match="added before"):
        lbsn_pyg.load(tmp_path / "model").update(rows[100:110])


def test_friendships_alone_and_empty_batches(city):
    model = lbsn_pyg.fit(city, "habit")
    history = model.history
    for batch in (city.checkins.head(0), None, city.checkins.tail(9)):
        assert model.update(batch).history is history
    model.update(friends=pd.DataFrame({"user": [1, 2], "friend": [9999, 9999]}))
    assert (model.lbsn.num_users, len(model.lbsn.friends)) == (151, len(city.friends) + 2)


@pytest.mark.parametrize(("name", "options"), [("habit", {}), ("bpr", {"epochs": 1})])
def test_a_poi_row_with_only_closed_changes_only_that_flag(city, name, options):
    model = lbsn_pyg.fit(city, name, **options)
    before = model.recommend(3, k=5)
    closed_row = pd.DataFrame({"poi": before["poi"][:1], "closed": True})
    assert (
        model.update(pois=closed_row).recommend(3, k=4)["poi"].tolist()
        == before["poi"][1:].tolist()
    )
    pd.testing.assert_frame_equal(model.lbsn.pois.drop(columns="closed"), city.pois)
    model.update(pois=closed_row.assign(closed=False))
    pd.testing.assert_frame_equal(model.recommend(3, k=5), before)


def test_the_poi_table_wins_over_later_checkins_also_after_loading(tmp_path):
    rows = pd.DataFrame({"user": 1, "poi": ["a"], "time": "2024-01-01 10:00", "poi_name": "Old"})
    pois = pd.DataFrame({"poi": ["a", "b"], "category": ["Home", "Gym"]})
    lbsn_pyg.fit(lbsn_pyg.read(rows, pois=pois), "popular").save(tmp_path / "model")
    later = pd.DataFrame({"user": 1, "poi": ["a", "b"], "time": "2024-01-02 10:00"})
    model = lbsn_pyg.load(tmp_path / "model").update(later.assign(category="Bar", poi_name="New"))
    assert model.lbsn.pois.to_numpy().tolist() == [["a", "Home", "New"], ["b", "Gym", "New"]]
    model.update(pois=pd.DataFrame({"poi": ["b"], "category": ["Pool"]}))
    assert model.lbsn.pois["category"].tolist() == ["Home", "Pool"]


@pytest.mark.parametrize("name", ["habit", "hybrid"])
def test_a_venue_marked_public_can_be_recommended_before_its_first_checkin(city, name):
    venues = pd.DataFrame({"poi": [-1, -2], "lat": 48.0, "lon": 3.0, "private": [False, None]})
    model = lbsn_pyg.fit(city, name).update(pois=venues)
    assert model.recommend([3, "nobody"], near=(48, 3))["poi"].tolist() == [-1, -1]
    model.update(pois=pd.DataFrame({"poi": [-2], "private": [False]}))
    assert set(model.recommend(3, near=(48, 3))["poi"]) == {-1, -2}


def test_a_rating_that_comes_later_joins_its_checkin():
    rows = pd.DataFrame({"user": 1, "poi": ["a", "b"], "time": "2024-01-01 10:00"})
    model = lbsn_pyg.fit(lbsn_pyg.read(rows.assign(rating=[4, None])), "popular")
    assert model.update(rows.assign(rating=[None, 2])).lbsn.checkins["rating"].tolist() == [4, 2]


@pytest.mark.parametrize("rating", [1, 10])
def test_one_user_cannot_set_an_unusual_first_rating_scale(rating):
    model = fit_new_york_model()
    row = [{"user": 2, "poi": "a", "time": "2024-08-01 09:00", "rating": rating}]
    with pytest.raises(InputError, match="rating_scale"):
        model.update(row)
    assert model.update(row, rating_scale=(1, 10)).lbsn.value_schema.rating_scale == (1, 10)


def test_a_poi_table_without_a_known_column_is_reported():
    with pytest.warns(lbsn_pyg.InputWarning, match="changes nothing"):
        fit_new_york_model().update(pois=[{"poi": "a", "remark": False}])
