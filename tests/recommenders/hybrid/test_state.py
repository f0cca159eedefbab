"""Hybrid's learned state under `update`, `forget`, `load`, `start_from` and custom signals."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import lbsn_pyg
from lbsn_pyg import LBSN, InputError, InputWarning
from lbsn_pyg.nn.signals import SIGNALS, Signal


class Residues(Signal):
    """A custom signal: the POI index modulo each of `divisors`."""

    name = "residues"
    divisors = (2, 3)

    def describe(self, context, poi):
        return {f"modulo_{divisor}": poi % divisor for divisor in self.divisors}


@pytest.fixture
def extended_model(city, tmp_path, restore_registries):
    """A model with the `Residues` signal, which is also saved as `tmp_path / "model"`."""
    SIGNALS.append(Residues)
    model = lbsn_pyg.fit(city, max_epochs=1)
    model.save(tmp_path / "model")
    return model


@pytest.mark.parametrize(("keeps_tables", "min_overlap"), [(True, 0.95), (False, 0.9)])
def test_recent_rows_and_update_give_similar_lists(city, keeps_tables, min_overlap, monkeypatch):
    if not keeps_tables:
        monkeypatch.setattr("lbsn_pyg.recommenders.hybrid.model._MAX_CACHE_GROWTH", 0)
    is_new = np.arange(5000) >= 4980
    model = lbsn_pyg.fit(city.select(~is_new), min_visitors=1)
    rows = city.checkins[is_new].merge(city.pois).astype({"user": int, "poi": int})
    users, at = rows["user"].unique(), rows["time"].max() + pd.Timedelta("1h")
    # Each model gets one user's rows, since a query does not see other users' recent rows.
    updated_models = {user: copy(model).update(rows[rows["user"] == user]) for user in users}
    expected = pd.concat([updated_models[user].recommend(user, at) for user in users])
    assert (int(updated_models[users[0]].state["cache.rows"]) == 4980) == keeps_tables

    def compute_overlap(recent):
        lists = model.recommend(users, at, recent=recent)
        return len(lists.merge(expected, on=["user", "poi"])) / len(expected)

    assert compute_overlap(rows) > max(min_overlap, compute_overlap(None))


def test_small_update_reindexes_the_cached_tables(city):
    checkins = city.checkins.assign(poi=2 * city.checkins["poi"].astype(int))
    model = lbsn_pyg.fit(LBSN(checkins[["user", "poi", "time", "slot"]]), max_epochs=0)
    expected = model.recommend(range(30), 19)
    # The odd ids sort between the stored ones, and so shift their indices.
    model.update(pd.DataFrame({"user": 999, "poi": [1, 3, 301], "time": "2024-01-01 00:10"}))
    np.testing.assert_allclose(
        model.recommend(range(30), 19)["score"], expected["score"], atol=0.02
    )


def test_forgetting_the_last_friendship_retrains_the_model(city):
    model = lbsn_pyg.fit(LBSN(city.checkins, pd.DataFrame({"user": [0], "friend": [1]})))
    refitted = lbsn_pyg.fit(model.forget(users=0).lbsn)
    assert_frame_equal(model.recommend(1), refitted.recommend(1))


def test_loaded_model_of_unordered_data_returns_the_same_lists(city, tmp_path):
    model = lbsn_pyg.fit(LBSN(city.checkins[["user", "poi"]]), max_epochs=1)
    model.save(tmp_path / "model")
    actual = lbsn_pyg.load(tmp_path / "model").recommend(range(50), new_only=True)
    assert_frame_equal(actual, model.recommend(range(50), new_only=True))


def test_start_from_takes_a_module_with_the_same_features(city, model):
    restarted = lbsn_pyg.fit(city, max_epochs=0, start_from=model.module)
    assert_frame_equal(restarted.recommend(range(20), 19), model.recommend(range(20), 19))
    with pytest.raises(InputError, match="start_from"):
        lbsn_pyg.fit(city, without="friends", start_from=model.module)


def test_custom_signal_adds_features_and_is_required_to_load(city, model, extended_model, tmp_path):
    added = set(extended_model.retriever.names["pair"]) - set(model.retriever.names["pair"])
    assert added == {"residues: modulo_2", "residues: modulo_3"}
    SIGNALS.remove(Residues)
    with pytest.raises(InputError, match="signal 'residues'"):
        lbsn_pyg.load(tmp_path / "model")
    with pytest.raises(InputError, match="'residues'"):
        lbsn_pyg.fit(city, without="residues")


def test_load_matches_weights_to_features_by_name(extended_model, tmp_path, monkeypatch):
    expected = extended_model.recommend(range(50), 19)
    monkeypatch.setattr(Residues, "divisors", (3, 2))
    SIGNALS.reverse()
    assert_frame_equal(lbsn_pyg.load(tmp_path / "model").recommend(range(50), 19), expected)


def test_load_refits_if_the_features_have_changed(extended_model, tmp_path, monkeypatch):
    monkeypatch.setattr(Residues, "divisors", (2, 5))
    with pytest.warns(InputWarning, match="features"):
        assert "residues: modulo_5" in lbsn_pyg.load(tmp_path / "model").retriever.names["pair"]
