import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData

from lbsn_pyg import LBSN, InputError
from lbsn_pyg.loader import UserWalkLoader

# Users 0-1-2-3 form a path of friendships. User 3 has no check-in, and user 4 no friend.
FRIENDS = pd.DataFrame({"user": [0, 1, 2], "friend": [1, 2, 3]})
CHECKINS = pd.DataFrame(
    {"user": [0, 1, 2, 4, 4], "poi": [0, 1, 2, 3, 4], "slot": [10, 11, 12, 13, 14]}
).assign(count=[1, 1, 1, 3, 1])


def sample_node_sets(lbsn, num_subgraphs, **options):
    data = lbsn.to_hetero_data()
    (batch,) = UserWalkLoader(
        data, num_subgraphs=num_subgraphs, batch_size=num_subgraphs, seed=0, **options
    )
    columns = {
        node_type: [tuple(ids.tolist()) for ids in store.n_id.tensor_split(store.ptr[1:-1])]
        for node_type, store in batch.node_items()
    }
    return pd.DataFrame(columns)


def test_subgraphs_contain_reachable_friends_and_their_checkins():
    sets = sample_node_sets(LBSN(CHECKINS, FRIENDS), 200, num_walks=60, num_checkins=1)
    assert set(sets.itertuples(index=False, name=None)) == {
        ((0, 1, 2), (0, 1, 2), (10, 11, 12)),
        ((0, 1, 2, 3), (0, 1, 2), (10, 11, 12)),
        ((1, 2, 3), (1, 2), (11, 12)),
        ((4,), (3,), (13,)),
        ((4,), (4,), (14,)),
    }


def test_roots_are_uniform_and_checkins_are_weighted_by_count():
    sets = sample_node_sets(LBSN(CHECKINS, FRIENDS), 10_000, num_checkins=1)
    isolated = sets[sets["user"] == (4,)]
    assert len(isolated) / len(sets) == pytest.approx(1 / 5, abs=0.015)
    assert (isolated["poi"] == (3,)).mean() == pytest.approx(3 / 4, abs=0.03)


def test_loader_works_without_friends_and_slots():
    sets = sample_node_sets(LBSN(CHECKINS[["user", "poi"]]), 50, num_checkins=40)
    assert set(sets.itertuples(index=False, name=None)) == {
        ((0,), (0,)),
        ((1,), (1,)),
        ((2,), (2,)),
        ((3,), (3, 4)),
    }


def test_user_without_checkins_gives_subgraph_without_pois():
    sets = sample_node_sets(LBSN(CHECKINS, FRIENDS), 50, walk_length=0)
    assert set(sets[sets["user"] == (3,)]["poi"]) == {()}


def test_missing_or_out_of_range_checkins_are_rejected():
    with pytest.raises(InputError, match="requires the `checkin_"):
        UserWalkLoader(HeteroData(user={"num_nodes": 3}))
    data = LBSN(CHECKINS).to_hetero_data()
    with pytest.raises(InputError, match="checkin_poi has indices outside"):
        UserWalkLoader(data.subgraph({"poi": torch.tensor([0, 1])}))
    data.checkin_poi[0] = -1
    with pytest.raises(InputError, match="checkin_poi has indices outside"):
        UserWalkLoader(data)
