import pickle
from pathlib import Path

import pandas as pd
import pytest
import torch

import lbsn_pyg
from lbsn_pyg import InputError, InputWarning
from lbsn_pyg.recommenders import Popular

MARKERS = [b"SECRET-USER", b"SECRET-HOME", b"SECRET-NAME", b"SECRET-KIND", b"SECRET-VENUE"]


@pytest.fixture(scope="module")
def tables(city):
    """The tables of the city, and copies with an added user, their home and a shared POI."""
    original = [
        table.astype(dict.fromkeys(ids, str)) for table, ids in get_tables_and_id_columns(city)
    ]
    visits = [("SECRET-USER", poi) for poi in ("SECRET-HOME", *original[2]["poi"][:5])]
    visits += [(str(user), "SECRET-VENUE") for user in range(9)]
    additions = [
        pd.DataFrame(visits, columns=["user", "poi"]).assign(time=pd.Timestamp("2024-03-01 10:00")),
        pd.DataFrame({"user": ["SECRET-USER", "2"], "friend": ["1", "SECRET-USER"]}),
        pd.DataFrame(
            {
                "poi": ["SECRET-HOME", "SECRET-VENUE"],
                "name": "SECRET-NAME",
                "category": "SECRET-KIND",
            }
        ),
    ]
    return original, [pd.concat(parts) for parts in zip(original, additions, strict=True)]


def get_tables_and_id_columns(city):
    checkins = city.checkins[["user", "poi", "time"]]
    return (checkins, ["user", "poi"]), (city.friends, ["user", "friend"]), (city.pois, ["poi"])


@pytest.mark.parametrize("name", ["popular", "habit", "hybrid"])
def test_the_file_contains_no_forgotten_text(tables, name, tmp_path):
    path = tmp_path / "model"
    fitted = lbsn_pyg.fit(lbsn_pyg.read(*tables[1]), name)
    fitted.save(path)
    assert b"SECRET" not in pickle.dumps(fitted.forget("SECRET-USER", "SECRET-VENUE"))
    assert all(marker in path.read_bytes() for marker in MARKERS)
    lbsn_pyg.load(path).forget(users="SECRET-USER", pois=["SECRET-VENUE"]).save(path)
    assert not any(marker in path.read_bytes() for marker in MARKERS)

    model, reference = lbsn_pyg.load(path), lbsn_pyg.read(*tables[0])
    for table in ("checkins", "friends", "pois"):
        pd.testing.assert_frame_equal(
            getattr(model.lbsn, table), getattr(reference, table), check_dtype=False
        )
    assert model.recommend("SECRET-USER")["fallback"].all()
    if name != "hybrid":  # Its network was trained on different examples.
        expected = lbsn_pyg.fit(reference, name).recommend(range(20))
        pd.testing.assert_frame_equal(model.recommend(range(20)), expected)


def test_a_loaded_hybrid_can_lose_its_last_friendship(city, tmp_path):
    lbsn = lbsn_pyg.read(city.checkins[:600], city.friends[:1])
    lbsn_pyg.fit(lbsn, max_epochs=0).save(tmp_path / "model")
    model = lbsn_pyg.load(tmp_path / "model").forget(users=lbsn.friends["user"].tolist())
    assert model.lbsn.friends.empty
    assert len(model.recommend(model.lbsn.user_ids.values[0], k=3)) == 3


def test_a_poi_stops_being_public_when_a_visitor_is_forgotten():
    rows = pd.DataFrame({"user": [1, 2, 3] * 2 + [4], "poi": ["a"] * 3 + ["b"] * 4})
    model = lbsn_pyg.fit(lbsn_pyg.read(rows), "popular").forget(users=1)
    with pytest.warns(InputWarning, match="min_visitors"):
        assert model.recommend(4)["poi"].tolist() == ["b"]


def test_a_venue_stays_in_the_poi_table_without_its_only_visitor():
    rows = pd.DataFrame({"user": [1, 1, 2], "poi": ["shop", "home", "park"]})
    pois = pd.DataFrame({"poi": ["shop", "home", "unvisited"], "private": [False, True, None]})
    lbsn = lbsn_pyg.read(rows, pois=pois).forget(users=1)
    assert set(lbsn.poi_table["poi"]) == {"shop", "unvisited"}
    assert set(lbsn.forget(pois="unvisited").poi_table["poi"]) == {"shop"}


def test_a_model_that_cannot_forget_raises_input_error(city):
    class StatefulModel(Popular):
        def learn(self, lbsn):
            return {"users": torch.ones(lbsn.num_users)}

    for model in (lbsn_pyg.fit(city, "bpr", epochs=0), StatefulModel().fit(city)):
        with pytest.raises(InputError, match=r"cannot forget.*lbsn.forget"):
            model.forget(users=1)
        assert model.lbsn is city


def test_invalid_ids_raise_input_error(city):
    with pytest.raises(InputError, match="no user 'typo'"):
        city.forget(users=["typo", 1])
    with pytest.raises(InputError, match="flat list"):
        city.forget(pois=[[1, 2]])
    with pytest.raises(InputError, match="No check-in would be left"):
        city.forget(users=city.user_ids.values)


@pytest.mark.parametrize("users", [pd.DataFrame({"user": [1]}), {"user": [1]}, Path("gone.csv")])
def test_a_table_of_users_raises_input_error(city, users):
    with pytest.raises(InputError, match="flat list"):
        city.forget(users)
