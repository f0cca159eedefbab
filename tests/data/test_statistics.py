from collections import defaultdict

import pandas as pd
import pytest

from lbsn_pyg import read
from lbsn_pyg.data import statistics


def test_visit_statistics_are_weighted_by_count():
    lbsn = read(pd.DataFrame({"user": [1, 1, 2], "poi": [5, 5, 6], "count": [1, 3, 1]}))
    assert statistics.count_visits(lbsn, "poi").tolist() == [4, 1]
    assert statistics.compute_repeat_fraction(lbsn) == pytest.approx(3 / 5)


@pytest.mark.parametrize("role", ["poi", "slot"])
def test_friend_overlap_equals_the_set_intersection(city, role, monkeypatch):
    monkeypatch.setattr(statistics, "_USERS_PER_CHUNK", 40)
    visited = city.checkins.groupby("user", observed=True)[role].apply(frozenset).to_dict()
    visited_by_friends = defaultdict(set)
    for user, friend in city.friends.itertuples(index=False):
        visited_by_friends[user] |= visited.get(friend, set())
        visited_by_friends[friend] |= visited.get(user, set())
    expected = [
        len(visited[user] & visited_by_friends[user])
        for user in sorted(visited)
        if user in visited_by_friends
    ]
    assert statistics.compute_friend_overlap(city, role).tolist() == expected
