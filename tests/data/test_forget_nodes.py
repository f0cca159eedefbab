"""What `LBSN.forget` removes and what it preserves, in memory and after serialization."""

import pickle

import pandas as pd
import pytest

from lbsn_pyg import LBSN, InputError
from lbsn_pyg.data.extend import extend_lbsn
from lbsn_pyg.data.privacy import is_private


@pytest.fixture(params=["in memory", "saved"])
def prepare(request, round_trip):
    return round_trip if request.param == "saved" else lambda lbsn: lbsn


def get_private_ids(lbsn):
    return set(lbsn.poi_ids.values[is_private(lbsn.pois)])


@pytest.mark.parametrize("others_gave_values", [True, False])
def test_attributes_that_the_user_gave_to_a_shared_poi_are_removed(prepare, others_gave_values):
    own = {"name": "SECRET-NAME", "category": "SECRET-CATEGORY", "lat": 12.5, "lon": 34.5}
    other = (
        {"name": "Cafe", "category": "Bar", "lat": 1.0, "lon": 2.0} if others_gave_values else {}
    )
    rows = pd.DataFrame([{"user": "ann", **own}, {"user": "bob", **other}]).assign(poi="p")
    lbsn = prepare(LBSN(rows))
    assert lbsn.pois.iloc[0].to_dict() == {"poi": "p", **own}
    remaining = lbsn.forget(users="ann")
    assert remaining.pois.iloc[0].to_dict() == {"poi": "p", **other}
    assert b"SECRET" not in pickle.dumps(remaining)


def test_unanimous_attributes_stay_until_the_last_visitor_is_removed(prepare):
    rows = pd.DataFrame(
        {"user": [1, 2, 3], "poi": ["p", "p", "q"], "name": ["Cafe", "Cafe", "Gym"]}
    )
    lbsn = prepare(LBSN(rows, pois=pd.DataFrame({"poi": ["p"], "private": [False]})))
    assert lbsn.forget(users=1).pois["name"].tolist() == ["Cafe", "Gym"]
    assert lbsn.forget(users=[1, 2]).pois["name"].isna().tolist() == [True, False]


@pytest.mark.parametrize("marking", [{"private": [True]}, {"category": ["Home (private)"]}])
@pytest.mark.parametrize("removed", [{"users": "ann"}, {"pois": "SECRET-ID"}])
def test_removed_private_poi_is_private_when_its_id_returns(prepare, marking, removed):
    rows = pd.DataFrame({"user": ["ann", "bob"], "poi": ["SECRET-ID", "park"]})
    lbsn = LBSN(rows, pois=pd.DataFrame({"poi": ["SECRET-ID"], **marking}))
    lbsn = prepare(prepare(lbsn).forget(**removed))
    assert b"SECRET" not in pickle.dumps(lbsn)
    visits = pd.DataFrame({"user": list("xyzx"), "poi": ["SECRET-ID"] * 3 + ["shop"]})
    assert get_private_ids(prepare(extend_lbsn(lbsn, visits))) == {"SECRET-ID"}
    public = pd.DataFrame({"poi": ["SECRET-ID"], "private": [False]})
    assert get_private_ids(extend_lbsn(lbsn, visits, poi_table=public)) == set()


def test_home_stays_private_when_the_user_who_labeled_it_is_removed(prepare):
    rows = pd.DataFrame({"user": range(4), "poi": 7, "category": ["Home", None, None, None]})
    lbsn = prepare(prepare(LBSN(rows)).forget(users=0))
    assert get_private_ids(lbsn) == {7}
    assert "category" not in lbsn.pois


def test_batch_fingerprints_are_preserved(prepare):
    first = pd.DataFrame({"user": [1, 2, 3], "poi": "a"})
    second = pd.DataFrame({"user": [1, 2], "poi": "b"})
    for lbsn, repeated in [(LBSN(first), first), (extend_lbsn(LBSN(first), second), second)]:
        with pytest.raises(InputError, match="added before"):
            extend_lbsn(prepare(lbsn.forget(users=1)), repeated)


@pytest.mark.parametrize("ids", [[1, 2, 3], ["a", "b", "c"]])
def test_last_friendship_can_be_removed(prepare, ids):
    friends = pd.DataFrame({"user": ids[:1], "friend": ids[1:2]})
    lbsn = prepare(LBSN(pd.DataFrame({"user": ids, "poi": ids}), friends)).forget(users=ids[0])
    assert prepare(lbsn).friends.empty
    assert prepare(lbsn).forget(users=ids[1]).user_ids.values.tolist() == ids[2:]


@pytest.mark.parametrize("ids", [{"users": [1, "typo"]}, {"users": 1, "pois": "typo"}])
def test_unknown_id_is_rejected(city, ids):
    with pytest.raises(InputError, match=r"'typo' to forget\. Nothing was removed"):
        city.forget(**ids)
