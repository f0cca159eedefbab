"""Modifying a model while it is queried, copied or forked."""

import copy
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import pytest
import torch

import lbsn_pyg
from lbsn_pyg import InputError
from lbsn_pyg.recommenders import Popular
from lbsn_pyg.recommenders.base import _load_state


def create_row(number):
    """Return a row with a new user and POI. Both sort first, which shifts all node indices."""
    return pd.DataFrame({"user": [-number], "poi": [-number], "time": ["2025-01-01 10:00"]})


@pytest.mark.parametrize("name", ["habit", "hybrid"])
def test_concurrent_updates_are_kept_and_each_result_is_consistent(city, name):
    model = lbsn_pyg.fit(city, name, min_visitors=1)
    visited = city.checkins.groupby("user", observed=True)["poi"].agg(
        lambda pois: set(pois.tolist())
    )
    with ThreadPoolExecutor(6) as pool:
        updates = [pool.submit(model.update, create_row(number)) for number in range(1, 13)]

        def query_until_done(user):
            while True:
                is_last = all(update.done() for update in updates)
                table = model.recommend(user, k=999, new_only=True, allow=city.poi_ids.values)
                assert set(table["poi"]) == set(city.poi_ids.values) - visited[user]
                if is_last:
                    return

        with ThreadPoolExecutor(2) as readers:
            list(readers.map(query_until_done, [3, 4]))
    assert [update.result() for update in updates] == [model] * 12
    assert len(model.lbsn.checkins) == len(city.checkins) + 12


@dataclass(kw_only=True)
class HookedModel(Popular):
    """Calls `hook` in the middle of each step."""

    def hook(self):
        pass

    @cached_property
    def counts(self):
        return self.history.num_visits

    def prepare(self):
        self.hook()

    def score(self, user, slot):
        self.hook()
        return self.counts.expand(len(user), -1)


def test_an_update_during_a_query_does_not_affect_it(city):
    model = HookedModel().fit(city)
    expected = model.recommend(3)
    steps = [lambda: model.update(create_row(1)), lambda: None]
    model.hook = lambda: steps.pop(0)() if steps else None
    pd.testing.assert_frame_equal(model.recommend(3), expected)
    assert model.counts.sum() == len(city.checkins) + 1


def test_parts_use_the_model_version_at_the_time_of_the_call(city):
    model = lbsn_pyg.fit(city, "popular")
    expected, parts = model.recommend(3), model.recommend_in_parts(3)
    model.forget(pois=expected["poi"])
    pd.testing.assert_frame_equal(next(parts), expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.fit(lbsn_pyg.read(create_row(1))),
        lambda model: model.update(create_row(1)),
        lambda model: model.forget(users=3),
    ],
)
def test_an_interrupted_change_leaves_the_model_as_it_was(city, change):
    def interrupt():
        raise KeyboardInterrupt

    model = HookedModel().fit(city)
    expected, model.hook = model.recommend(3), interrupt
    with pytest.raises(KeyboardInterrupt):
        change(model)
    model.hook = lambda: None
    assert model.lbsn is city
    pd.testing.assert_frame_equal(model.recommend(3), expected)
    with ThreadPoolExecutor(1) as pool:  # The lock was released.
        pool.submit(model.update, create_row(1)).result(timeout=60)


@pytest.mark.parametrize("name", ["popular", "hybrid"])
@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_returns_the_same_results_and_is_independent(city, name, clone):
    model = lbsn_pyg.fit(city, name)
    expected = model.recommend([3, "nobody"], at="2025-01-01T10:00Z")
    duplicate = clone(model)
    pd.testing.assert_frame_equal(
        duplicate.recommend([3, "nobody"], at="2025-01-01T10:00Z"), expected
    )
    duplicate.update(create_row(1))
    assert (model.lbsn.num_users, duplicate.lbsn.num_users) == (city.num_users, city.num_users + 1)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_child_forked_during_an_update_can_update(city):
    model = HookedModel().fit(city, device="cpu")
    has_started, may_finish = threading.Event(), threading.Event()

    def block_first_call():
        if not has_started.is_set():
            has_started.set()
            may_finish.wait(timeout=120)

    def update_in_child():
        assert len(model.update(create_row(2)).lbsn.checkins) == len(city.checkins) + 1

    model.hook = block_first_call
    child = multiprocessing.get_context("fork").Process(target=update_in_child)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.update, create_row(1))
        has_started.wait(timeout=60)
        child.start()
        child.join(timeout=60)
        may_finish.set()
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0


def test_an_assigned_option_applies_to_later_requests_and_is_saved(city, tmp_path):
    model = Popular().fit(city)
    model.min_visitors = 1
    model.save(tmp_path / "model")
    for served in (model, lbsn_pyg.load(tmp_path / "model")):
        assert len(served.recommend("nobody", k=10**6)) == city.num_pois


def test_attributes_that_prepare_sets_are_readable_on_the_model(city):
    class WithDefault(Popular):
        row_count = None

        def prepare(self):
            self.row_count = self.total = len(self.lbsn.checkins)

    model = WithDefault().fit(city).update(create_row(1))
    assert model.row_count == model.total == len(city.checkins) + 1


def test_an_option_that_was_set_later_is_checked_by_fit(city):
    model = Popular()
    model.min_visitors = -1
    with pytest.raises(InputError, match="min_visitors takes a whole number"):
        model.fit(city)


def test_cached_tables_stay_on_the_cpu(city):
    state = {"cache.table": torch.ones(2), "weight": torch.ones(2)}
    model = Popular()
    model.device = torch.device("meta")
    _load_state(model, state)
    assert [tensor.device.type for tensor in model.state.values()] == ["cpu", "meta"]


@pytest.mark.parametrize("hook", ["learn", "score"])
@pytest.mark.parametrize("cause", [KeyboardInterrupt, MemoryError])
def test_an_interrupt_that_numba_wraps_is_still_an_interrupt(city, monkeypatch, hook, cause):
    def raise_wrapped(*_):
        inner = SystemError("returned a result with an exception set")
        inner.__cause__ = cause()
        raise SystemError("returned a result with an exception set") from inner

    class FailingModel(lbsn_pyg.recommenders.Recommender):
        pass

    monkeypatch.setattr(FailingModel, hook, raise_wrapped)
    with pytest.raises(cause if cause is KeyboardInterrupt else SystemError):
        FailingModel().fit(city).recommend(0)
