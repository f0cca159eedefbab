import pandas as pd
import pytest
import torch

from lbsn_pyg import InputError
from lbsn_pyg.history import History, Queries, Recent
from lbsn_pyg.history.context import Context


def test_stored_and_recent_checkins_are_merged_by_time(city):
    history = History(city.to_hetero_data())
    user, new_poi = history.user.mode().values, history.num_pois
    last_times = history.time[history.user == user][-2:]
    recent = Recent(
        poi=torch.tensor([7, new_poi, 9]),
        slot=torch.tensor([0, 0, 0]),
        time=torch.stack([last_times.mean(), last_times[1] + 1, last_times[1] + 2]),
        count=torch.ones(3),
        disliked=torch.zeros(3, dtype=bool),
        new_pos=torch.zeros(1, 2),
        new_category=torch.tensor([-1]),
    )
    ranges = torch.tensor([[0, 2], [2, 2]])
    context = Context(history, Queries.of(user.repeat(2), recent=recent, recent_range=ranges), 5)

    stored = history.poi[history.user == user].tolist()[::-1]
    assert context.checkins["poi"].tolist() == [new_poi, stored[0], 7, *stored[1:3], *stored[:5]]
    assert context.checkins["poi_two_before"][3:5].tolist() == stored[3:5]
    visited = context.places[0][context.places[0]["count"] > 0]
    expected = pd.Series([*stored, 7, new_poi]).value_counts().to_dict()
    assert dict(zip(visited["poi"], visited["count"], strict=True)) == expected


def test_context_rejects_an_out_of_range_user(city):
    with pytest.raises(InputError, match="user must be from 0 to 150"):
        Context(History(city.to_hetero_data()), Queries.of(torch.tensor([151])))


@pytest.mark.parametrize(
    ("name", "value"),
    [("user", -1), ("poi", 10**6), ("slot", 168), ("count", torch.inf)],
)
def test_history_rejects_a_graph_with_an_out_of_range_checkin(city, name, value):
    data = city.to_hetero_data().clone()
    data[f"checkin_{name}"][0] = value
    with pytest.raises(InputError, match=f"checkin_{name} must be"):
        History(data)
