import numpy as np
import pandas as pd
import pytest

from lbsn_pyg import read
from lbsn_pyg.tasks import discover_task, is_first_visit_query, next_task, visit_task


def make_random_lbsn(seed, order_column):
    """Return check-ins with few distinct values, so there are ties, new users and repeats."""
    rng, size = np.random.default_rng(seed), 150
    hours = np.sort(rng.integers(0, 60, size))
    order_values = {
        "slot": hours,
        "time": pd.Timestamp("2024-01-01 00:30") + pd.to_timedelta(hours, "h"),
    }
    period = np.arange(size) // 30 + 1
    rows = {"user": rng.integers(0, 2 * period), "poi": rng.integers(0, 4 * period)}
    return read(pd.DataFrame({**rows, order_column: order_values[order_column]}))


@pytest.mark.parametrize("order_column", ["time", "slot"])
@pytest.mark.parametrize("seed", range(3))
def test_next_queries_match_a_reference_loop(seed, order_column):
    lbsn = make_random_lbsn(seed, order_column)
    part = np.digitize(np.arange(len(lbsn.checkins)), [60, 80])
    train, between, test = (lbsn.select(part == index) for index in range(3))
    rows = lbsn.checkins.assign(part=part)
    rows["clock"] = rows["time"] if order_column == "time" else rows.index
    expected = []
    for row in rows[part == 2].itertuples():
        user_rows = rows[rows["user"] == row.user]
        earlier = user_rows[user_rows["clock"] < row.clock]
        if len(earlier) and (user_rows["clock"][user_rows["part"] == 0] < row.clock).all():
            history = list(earlier["poi"][earlier["part"] > 0])
            expected.append(
                (row.user, row.slot, row.poi, history, row.poi not in set(earlier["poi"]))
            )

    task = next_task(train, test, between)
    history = [list(task.recent["poi"].iloc[start:end]) for start, end in task.recent_range]
    pois, is_first = task.poi_ids.values[task.labels[1].numpy()], is_first_visit_query(train, task)
    assert list(zip(task.users, task.slots, pois, history, is_first, strict=True)) == expected
    assert 0 < len(task) < len(test.checkins)
    assert len(task) + sum(task.skipped.values()) == len(test.checkins)


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_queries_get_exactly_the_earlier_checkins(seed):
    lbsn = make_random_lbsn(seed, "time")
    rows = lbsn.checkins
    part = np.random.default_rng(seed).integers(0, 3, len(rows))
    part[rows["user"] == 0] = np.sort(part[rows["user"] == 0])
    train, between, test = (lbsn.select(part == index) for index in range(3))
    task = next_task(train, test, between, allow_overlap=True)

    expected = []
    for row in test.checkins.itertuples():
        earlier = rows[(rows["user"] == row.user) & (rows["time"] < row.time)]
        if len(earlier):
            expected.append((row.user, sorted(earlier["poi"]), row.poi not in set(earlier["poi"])))
    histories = []
    for query, user in enumerate(task.users):
        stored = train.checkins["poi"][train.checkins["user"] == user]
        recent = task.recent["poi"].iloc[slice(*task.recent_range[query])]
        histories.append(sorted([*recent, *([] if task.has_full_history[query] else stored)]))
    is_first = is_first_visit_query(train, task)
    assert list(zip(task.users, histories, is_first, strict=True)) == expected
    assert task.has_full_history.any()


def test_disliked_checkin_is_history_but_not_a_label():
    rows = pd.DataFrame({"user": "a", "poi": list("VWXYZ"), "rating": [5, 4, 2, None, 3]})
    train, test = read(rows.assign(slot=range(5))).split(0.6)
    for build_task in (visit_task, discover_task, next_task):
        task = build_task(train, test)
        assert list(task.poi_ids.values[task.labels[1].numpy()]) == ["Y", "Z"]
    assert list(task.recent["poi"].iloc[slice(*task.recent_range[0])]) == ["X"]


def test_string_test_ids_extend_integer_training_ids():
    train = read(pd.DataFrame({"user": 1, "poi": [10, 9], "slot": [0, 1]}))
    test = read(pd.DataFrame({"user": 1, "poi": ["x", "10"], "slot": [2, 3]}))
    assert visit_task(train, test).labels[1].tolist() == [2, 1]
