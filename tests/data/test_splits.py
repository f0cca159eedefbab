import numpy as np
import pandas as pd
import pytest
import torch

from lbsn_pyg import InputError, read


def get_pairs(lbsn):
    return set(zip(lbsn.checkins["user"], lbsn.checkins["poi"], strict=True))


def test_time_split_holds_out_the_latest_tenth(city):
    train, test = city.split()
    assert (len(train.checkins), len(test.checkins)) == (4500, 500)
    assert train.checkins["time"].max() <= test.checkins["time"].min()


def test_last_split_holds_out_one_row_of_each_user_with_several():
    rows = pd.DataFrame({"user": list("abacab"), "poi": range(6), "slot": [9, 8, 7, 6, 5, 4]})
    assert get_pairs(read(rows).split(by="last")[1]) == {("a", 4), ("b", 5)}
    with pytest.raises(InputError, match="No user has two"):
        read(rows[:2]).split(by="last")


def test_random_split_is_seeded_and_partitions_the_rows(city):
    (train, test), (_, same), (_, other) = (city.split(0.2, "random", seed) for seed in (1, 1, 2))
    assert len(test.checkins) == 1000
    assert sorted([*train.checkins["time"], *test.checkins["time"]]) == list(city.checkins["time"])
    assert test.checkins.equals(same.checkins)
    assert get_pairs(test) != get_pairs(other)


def test_pair_split_has_disjoint_pairs(city):
    train, test = city.split(0.2, "pairs")
    assert not get_pairs(train) & get_pairs(test)
    assert len(get_pairs(test)) == pytest.approx(0.2 * len(get_pairs(city)), abs=1)


@pytest.mark.parametrize("by", ["time", "random"])
def test_held_out_rows_do_not_affect_the_training_graph(city, by):
    rows = city.checkins.drop(columns="slot").astype({"user": object, "poi": object})
    rows = rows.drop_duplicates("time").merge(city.pois.astype({"poi": object}), how="left")
    train, test = read(rows, city.friends).split(0.1, by)

    held_out = rows["time"].isin(test.checkins["time"]).to_numpy()
    changed, size = rows.copy(), held_out.sum()
    # New users and POIs (with string ids), and other attributes for existing POIs.
    changed.loc[held_out, "user"] = np.resize(np.array(["new", 0, -5], object), size)
    changed.loc[held_out, "poi"] = np.resize(np.array(["new", rows["poi"][0]], object), size)
    changed.loc[held_out, ["lat", "lon", "rating", "category"]] = [10.0, 10.0, 1.0, "New category"]
    other, _ = read(changed, city.friends).split(0.1, by)

    assert list(map(str, train.user_ids.values)) == list(other.user_ids.values)
    graphs = [part.to_hetero_data().to_dict() for part in (train, other)]
    assert list(graphs[0]) == list(graphs[1])
    torch.testing.assert_close(list(graphs[0].values()), list(graphs[1].values()), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("size", "arguments", "message"),
    [
        (2, (0.5, "time"), "needs a 'time' or 'slot'"),
        (2, (0.5, "users"), "Unknown split"),
        (2, (1, "random"), "between 0 and 1"),
        (1, (0.5, "random"), "too few"),
    ],
)
def test_invalid_split_is_rejected(size, arguments, message):
    with pytest.raises(InputError, match=message):
        read(pd.DataFrame({"user": range(size), "poi": 1})).split(*arguments)
