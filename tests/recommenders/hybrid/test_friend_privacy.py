"""A visit by only one of a user's friends has the same effect as a visit by a stranger."""

import numpy as np
import pandas as pd
import pytest
import torch

import lbsn_pyg
from lbsn_pyg import LBSN
from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.nn import History, Retriever
from lbsn_pyg.nn.signals import Friends, Queries

CITY = simulate_city(num_users=80, num_pois=200, num_checkins=2500)
CHECKINS = CITY.checkins.astype({"user": int, "poi": int})
USER, FRIEND, STRANGER, SECOND_FRIEND, FRIEND_OF_FRIEND = range(1000, 1005)
RARE_POI = CHECKINS["poi"].value_counts().index[-1]
FRIENDSHIPS = {
    "one friend": [(USER, FRIEND)],
    "one friend who has friends": [(USER, FRIEND), (FRIEND, 0), (FRIEND, 1), (FRIEND, 2)],
    "several friends": [(USER, FRIEND), (USER, SECOND_FRIEND)],
    # FRIEND is also two hops away, as is FRIEND_OF_FRIEND, who has visited RARE_POI.
    "a triangle": [
        (USER, FRIEND),
        (USER, SECOND_FRIEND),
        (FRIEND, SECOND_FRIEND),
        (FRIEND, FRIEND_OF_FRIEND),
    ],
}


def make_lbsn(friendships, visitors):
    """Extend CITY so that FRIEND and STRANGER have equal check-ins, except those of `visitors`."""
    template = CHECKINS[CHECKINS["poi"] != RARE_POI].iloc[1000:1030]
    rows = [
        template[:10].assign(user=USER),
        template[10:20].assign(user=FRIEND),
        template[10:20].assign(user=STRANGER),
        template[20:].assign(user=SECOND_FRIEND),
        *(CHECKINS[-1:].assign(user=user, poi=RARE_POI, rating=5.0) for user in visitors),
        CHECKINS[:1].assign(user=FRIEND_OF_FRIEND, poi=RARE_POI),
    ]
    friends = pd.DataFrame(friendships, columns=["user", "friend"])
    friends = pd.concat([CITY.friends.astype(int), friends])
    return LBSN(pd.concat([CHECKINS, *rows], ignore_index=True), friends, CITY.pois)


def get_friend_shares(lbsn):
    """Return the shares of RARE_POI in the friend evidence of USER."""
    history = History(lbsn.to_hetero_data())
    retriever = Retriever(history, [Friends(history)])
    user, poi = (
        lbsn.user_ids.values.tolist().index(USER),
        lbsn.poi_ids.values.tolist().index(RARE_POI),
    )
    queries = Queries.of(torch.tensor([user]), candidates=torch.tensor([[poi]]))
    values = retriever.features(retriever.candidates(queries))[0][0, 0]
    features = zip(retriever.names["pair"], values, strict=True)
    return {name.split()[-1]: value for name, value in features if name.startswith("share")}


@pytest.mark.parametrize("graph", FRIENDSHIPS)
def test_poi_of_one_friend_gets_no_friend_evidence(graph):
    shares = get_friend_shares(make_lbsn(FRIENDSHIPS[graph], [FRIEND]))
    assert shares == {"one_hop": 0, "two_hop": 0, "recent_visits": 0}


def test_poi_of_two_friends_gets_friend_evidence():
    shares = get_friend_shares(make_lbsn(FRIENDSHIPS["several friends"], [FRIEND, SECOND_FRIEND]))
    assert min(shares["one_hop"], shares["recent_visits"]) > 1


def test_poi_of_two_friends_of_friends_gets_two_hop_evidence():
    friendships = [(USER, FRIEND), (FRIEND, STRANGER), (FRIEND, FRIEND_OF_FRIEND)]
    assert get_friend_shares(make_lbsn(friendships, [STRANGER]))["two_hop"] > 1


@pytest.fixture(scope="module")
def module():
    return lbsn_pyg.fit(CITY).module


@pytest.mark.parametrize("graph", FRIENDSHIPS)
def test_list_is_the_same_whether_the_friend_or_a_stranger_visited(graph, module):
    options = {"start_from": module, "max_epochs": 0, "min_visitors": 1}
    lists = []
    for visitor in (FRIEND, STRANGER):
        model = lbsn_pyg.fit(make_lbsn(FRIENDSHIPS[graph], [visitor]), **options)
        lists.append(model.recommend(USER, 19, k=200, explain=True).set_index("poi").sort_index())
    assert RARE_POI in lists[0].index
    assert lists[0]["reason"].equals(lists[1]["reason"])
    # The randomized SVD depends slightly on the order of the users.
    np.testing.assert_allclose(lists[0]["score"], lists[1]["score"], atol=0.05)


def test_loaded_model_is_refitted_after_losing_its_last_friendship(tmp_path):
    friends = pd.DataFrame({"user": [0], "friend": [1]})
    lbsn_pyg.fit(LBSN(CHECKINS, friends), max_epochs=1).save(tmp_path / "model")
    model = lbsn_pyg.load(tmp_path / "model").forget(users=0)
    expected = lbsn_pyg.fit(model.lbsn, max_epochs=1)
    pd.testing.assert_frame_equal(model.recommend(1), expected.recommend(1))
