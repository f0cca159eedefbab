"""The privacy rule, for every way in which a model can return scores."""

import numpy as np
import pandas as pd
import pytest

import lbsn_pyg
from lbsn_pyg import InputWarning
from lbsn_pyg.history import Queries

pytestmark = pytest.mark.filterwarnings("ignore:A list is shorter")

# Visitors, category, `private`, `closed`. User "ann" visits each visited POI, and "zoe" none.
POIS = {
    "cafe": (5, "Cafe", None, None),
    "park": (3, "Park", None, False),
    "store": (3, "Furniture / Home Store", None, None),
    "guest house": (1, "Home", False, None),
    "opening": (0, "Cafe", False, None),
    "home": (5, "Home (private)", None, None),
    "club": (5, "Cafe", True, None),
    "doctor": (2, "Doctor", None, None),
    "ruin": (5, "Cafe", None, True),
    "listed only": (0, "Cafe", None, None),
    "unvisited home": (0, "Home (private)", None, None),
}
PUBLIC = {"cafe", "park", "store", "guest house", "opening"}
USERS = ["ann", "bob", "cy", "di", "ed"]


@pytest.fixture(scope="module")
def lbsn():
    rows = [(user, poi) for poi, (n, *_) in POIS.items() for user in USERS[:n]] * 4
    checkins = pd.DataFrame([*rows, ("zoe", "zoe's")], columns=["user", "poi"])
    checkins["time"] = pd.date_range("2024-01-01", periods=len(checkins), freq="5h")
    pois = pd.DataFrame(POIS.values(), POIS, ["visitors", "category", "private", "closed"])
    pois = pois.rename_axis("poi").assign(lat=47 + np.arange(len(pois)) / 1000, lon=2.0)
    friends = pd.DataFrame(
        {"user": ["ann", "ann", "bob"], "friend": ["one_friend", "two_friends", "two_friends"]}
    )
    return lbsn_pyg.read(checkins, friends, pois)


@pytest.fixture(scope="module")
def model(create_model, lbsn):
    return create_model().fit(lbsn)


def get_listed_pois(model, user, **options):
    return set(model.recommend(user, k=99, **options)["poi"])


@pytest.mark.parametrize("options", [{}, {"at": 23}, {"near": (47, 2)}, {"new_only": True}])
@pytest.mark.parametrize("user", ["zoe", "nobody", "one_friend", "two_friends"])
def test_strangers_get_exactly_the_public_pois(model, user, options):
    assert get_listed_pois(model, user, **options) - {"zoe's"} == PUBLIC


def test_visited_pois_are_eligible_unless_closed(model):
    assert get_listed_pois(model, "ann") == PUBLIC | {"home", "club", "doctor"}
    assert get_listed_pois(model, "ann", new_only=True) == {"opening"}
    table = model.recommend(["ann", "zoe"], k=99)
    assert set(table["poi"][table["user"] == "zoe"]) == PUBLIC | {"zoe's"}


def test_allow_does_not_publish_a_poi(model):
    assert get_listed_pois(model, "zoe", allow=list(POIS)) == PUBLIC


def test_rerank_needs_no_minimum_of_visitors_but_drops_private_pois(model):
    named = ["doctor", "home", "club", "ruin"]
    pairs = pd.DataFrame({"user": ["zoe"] * 4 + ["ann"] * 4, "poi": named * 2})
    kept = model.rerank(pairs).groupby("user")["poi"].agg(set)
    assert kept.to_dict() == {"zoe": {"doctor"}, "ann": {"doctor", "home", "club"}}


def test_a_recent_visit_makes_a_poi_eligible_only_for_that_user(model):
    recent = [{"user": "zoe", "poi": poi, "time": "2025-01-01 10:00"} for poi in ("doctor", "new")]
    table = model.recommend(["zoe", "nobody", "ed"], k=99, recent=recent)
    lists = table.groupby("user")["poi"].agg(set)
    assert "doctor" in lists["zoe"]
    assert ("new" in lists["zoe"]) == model.uses_recent
    assert lists["nobody"] == PUBLIC
    assert "new" not in lists["ed"]


@pytest.mark.parametrize("attributes", [{}, {"lat": 47.5, "lon": 2.5, "category": "Park"}])
@pytest.mark.parametrize("poi", ["home", "club", "unvisited home"])
@pytest.mark.parametrize("user", ["zoe", "nobody"])
def test_a_private_poi_in_recent_is_equivalent_to_an_unknown_id(model, user, poi, attributes):
    def query(poi):
        recent = [{"poi": poi, "time": "2025-01-01 10:00", **attributes}]
        tables = [
            model.recommend(user, k=99, recent=recent, explain=model.name == "hybrid", **filters)
            for filters in ({}, {"deny": poi}, {"allow": poi}, {"near": (47, 2)})
        ]
        if model.uses_recent:
            tables.append(model.rerank([{"user": user, "poi": poi}], recent))
        table = pd.concat(tables, keys=range(len(tables))).replace({"poi": {poi: "unknown id"}})
        if "reason" in table:
            table["reason"] = table["reason"].str.replace(poi, "unknown id")
        return table

    pd.testing.assert_frame_equal(query(poi), query("unknown id"))


def test_a_private_poi_in_recent_is_known_to_its_visitor(model):
    recent = [{"user": user, "poi": "home", "time": "2025-01-01 10:00"} for user in ("ann", "zoe")]
    table = model.recommend(["ann", "zoe"], k=99, recent=recent).query("poi == 'home'")
    assert table.dropna(subset="lat")["user"].tolist() == ["ann"]


def test_min_visitors_is_an_option_and_truncation_gives_a_warning(create_model, lbsn, model):
    assert get_listed_pois(create_model(min_visitors=2).fit(lbsn), "nobody") == PUBLIC | {"doctor"}
    with pytest.warns(InputWarning, match="min_visitors=3") as caught:
        model.recommend("zoe", k=8)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error::lbsn_pyg.InputWarning")
def test_a_list_that_is_short_for_another_cause_gives_no_warning(model):
    assert get_listed_pois(model, "zoe", category="Park") == {"park"}


def test_without_the_rule_every_poi_is_ranked(model, lbsn):
    queries = Queries.of(model.user_rows(["zoe"]), k=lbsn.num_pois)
    assert model.rank(queries)[0].min() == 0
    assert (model.rank(model.restrict(queries))[0] >= 0).sum() == len(PUBLIC) + 1


def test_fallback_ignores_visits_of_a_single_friend(model):
    one_friend, nobody, two_friends = (
        model.recommend(user) for user in ("one_friend", "nobody", "two_friends")
    )
    pd.testing.assert_frame_equal(one_friend.drop(columns="user"), nobody.drop(columns="user"))
    gain = (two_friends.set_index("poi")["score"] - nobody.set_index("poi")["score"]).round(4)
    assert set(gain.index[gain > 0]) == {"cafe", "park", "store"}


def test_the_fallbacks_reasons_name_no_single_friend(lbsn):
    table = lbsn_pyg.fit(lbsn).recommend(["one_friend", "two_friends"], k=1, explain=True)
    assert table["reason"].tolist() == ["popular", "several friends go there"]


def test_similar_lists_only_public_pois_of_public_anchors(lbsn):
    model = lbsn_pyg.fit(lbsn, "bpr", epochs=1)
    assert set(model.similar("cafe", k=99)["poi"]) == PUBLIC - {"cafe"}
    assert set(model.similar("park", category="Cafe", deny="opening")["poi"]) == {"cafe"}
    assert set(model.similar("cafe", near=(47.001, 2), radius_km=0.05)["poi"]) == {"park"}
    for poi in ("home", "doctor"):
        with pytest.warns(InputWarning, match="gets no list"):
            assert set(model.similar([poi, "cafe"])["similar_to"]) == {"cafe"}


def test_no_stranger_gets_a_home_in_new_york(real_data):
    lbsn = lbsn_pyg.read(real_data / "getnext-nyc" / "NYC_test.csv.gz")
    model = lbsn_pyg.fit(lbsn, "habit")
    homes = lbsn.pois[lbsn.pois["category"] == "Home (private)"]
    queries = homes[["lat", "lon"]].assign(user="nobody", radius_km=0.2)
    assert not model.recommend(queries, at=23)["poi"].isin(homes["poi"]).any()
    table = model.recommend(lbsn.user_ids.values, at=23, k=50)
    listed = table[table["poi"].isin(homes["poi"])]
    visits = set(zip(lbsn.checkins["user"], lbsn.checkins["poi"], strict=True))
    assert len(listed) > 50
    assert set(zip(listed["user"], listed["poi"], strict=True)) <= visits


@pytest.mark.parametrize("by_update", [False, True])
def test_a_home_that_a_later_checkin_relabels_stays_private(by_update):
    rows = pd.DataFrame(
        [(user, poi, f"2024-07-0{user} 20:00") for user in (1, 2, 3) for poi in ("den", "pub")],
        columns=["user", "poi", "time"],
    ).assign(category=["Home (private)", "Bar", "Bar", "Bar", "Bar", "Bar"])
    model = lbsn_pyg.fit(lbsn_pyg.read(rows[:2] if by_update else rows), "popular").update(rows)
    with pytest.warns(lbsn_pyg.InputWarning, match="shorter"):
        assert model.recommend("guest", k=2)["poi"].tolist() == ["pub"]
    model.update(pois=[{"poi": "den", "category": "Bar"}]).update(rows)
    assert set(model.recommend("guest", k=2)["poi"]) == {"den", "pub"}
