"""The behaviour that every recommender must have, as a pytest mixin."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from lbsn_pyg.data import LBSN
from lbsn_pyg.errors import InputError
from lbsn_pyg.io import read
from lbsn_pyg.recommenders import Recommender, load
from lbsn_pyg.testing.communities import USER_WITHOUT_CHECKINS, USERS, generate_communities


class RecommenderContract:
    """Tests of a model's accuracy, lists, reproducibility, updates and model file.

    Subclass it in a pytest module, under a name that starts with `Test`. The tests fit the model
    several times on a CPU, on at most 900 generated check-ins of 48 users at 40 POIs. The rows
    have times, ratings, coordinates and categories, and the users have friends.

    Attributes:
        model_class: The `Recommender` subclass under test. It must set `name`, to be saved.
        options: The keyword arguments of `model_class`, such as a small number of epochs.
        min_hit_rate: The expected accuracy: the lowest acceptable `compute_hit_rate()`. Random
            lists score 0.125, `popular` about 0.23, and `habit` about 0.79.

    Example:
        >>> from lbsn_pyg.recommenders import Habit
        >>> class TestHabit(RecommenderContract):
        ...     model_class = Habit
        ...     options = {"half_life": 0.5}
        ...     min_hit_rate = 0.7
        >>> TestHabit.compute_hit_rate() >= TestHabit.min_hit_rate
        True
    """

    model_class: ClassVar[type[Recommender]]
    options: ClassVar[Mapping[str, Any]] = {}
    min_hit_rate: ClassVar[float]

    @classmethod
    def fit_model(cls, lbsn: LBSN | None = None, **options: Any) -> Recommender:
        """Fit a new model on `lbsn`, by default the generated data, with additional `options`."""
        model = cls.model_class(**{**cls.options, **options})
        lbsn = generate_communities()[0] if lbsn is None else lbsn
        return model.fit(lbsn, device="cpu", progress=False)

    @classmethod
    @cache
    def get_fitted_model(cls) -> Recommender:
        """Return the model that the tests share. A test that changes a model calls `fit_model`."""
        return cls.fit_model()

    @classmethod
    def compute_hit_rate(cls) -> float:
        """Return Hit@5: the fraction of held-out check-ins whose POI is in the user's top five."""
        _, held_out = generate_communities()
        lists = cls.get_fitted_model().recommend(USERS, k=5)
        return len(held_out.merge(lists, on=["user", "poi"])) / len(held_out)

    def test_reaches_expected_accuracy(self) -> None:
        """Hit@5 on the held-out check-ins is at least `min_hit_rate`."""
        hit_rate = self.compute_hit_rate()
        assert hit_rate >= self.min_hit_rate

    def test_lists_are_sorted_and_have_unique_pois(self) -> None:
        """Each query gets `k` distinct POIs with finite scores, in descending order."""
        users = [USERS[3], USERS[20], USERS[3]]
        lists = self.get_fitted_model().recommend(users, at="2024-03-01 18:00", k=5)
        assert list(lists.columns[:6]) == ["query", "user", "rank", "poi", "score", "fallback"]
        assert lists["query"].tolist() == [0] * 5 + [1] * 5 + [2] * 5
        assert lists["rank"].tolist() == [1, 2, 3, 4, 5] * 3
        assert not lists["fallback"].any()
        assert np.isfinite(lists["score"]).all()
        for _, rows in lists.groupby("query"):
            assert rows["poi"].is_unique
            assert rows["score"].is_monotonic_decreasing

    def test_list_is_independent_of_the_batch(self) -> None:
        """A query gets the same list alone and among other queries."""
        model = self.get_fitted_model()
        batch = model.recommend(USERS, at=list(range(len(USERS))), k=5)
        for index in (0, 17, len(USERS) - 1):
            single = model.recommend(USERS[index], at=index, k=5)
            assert single["poi"].tolist() == batch["poi"][batch["query"] == index].tolist()

    def test_large_k_returns_every_poi(self) -> None:
        """A `k` above the number of POIs returns each POI once."""
        model = self.get_fitted_model()
        assert sorted(model.recommend(USERS[0], k=10**9)["poi"]) == sorted(model.lbsn.pois["poi"])

    def test_new_only_returns_exactly_the_unvisited_pois(self) -> None:
        """`new_only=True` removes the user's visited POIs and no others."""
        model, user = self.get_fitted_model(), USERS[30]
        checkins = model.lbsn.checkins
        expected = set(checkins["poi"]) - set(checkins["poi"][checkins["user"] == user])
        assert sorted(model.recommend(user, k=99, new_only=True)["poi"]) == sorted(expected)

    @pytest.mark.filterwarnings("ignore::lbsn_pyg.InputWarning")
    def test_private_poi_is_listed_only_for_its_visitor(self) -> None:
        """A POI with fewer than `min_visitors` visitors is hidden from all other users."""
        lbsn, _ = generate_communities()
        checkins = lbsn.checkins.astype({"poi": str}).head(200)
        visitor = checkins["user"].iloc[0]
        checkins.loc[checkins["user"] == visitor, "poi"] = "private"
        lists = self.fit_model(LBSN(checkins), min_visitors=2).recommend(USERS, k=99)
        assert lists["user"][lists["poi"] == "private"].tolist() == [visitor]

    def test_empty_batch_returns_an_empty_table(self) -> None:
        """An empty list of users gives no rows and the usual columns."""
        model = self.get_fitted_model()
        lists = model.recommend([])
        assert lists.empty
        assert list(lists.columns) == list(model.recommend(USERS[0]).columns)

    def test_unknown_user_gets_the_popularity_fallback(self) -> None:
        """An unknown user gets the most popular POIs, in rows that are marked as `fallback`."""
        model = self.get_fitted_model()
        lists = model.recommend("unknown", k=5)
        visit_counts = model.lbsn.checkins.groupby(["poi", "user"], observed=True).size()
        popularity = np.sqrt(visit_counts).groupby("poi", observed=True).sum()
        assert lists["fallback"].all()
        assert (lists["user"] == "unknown").all()
        np.testing.assert_allclose(popularity[lists["poi"]], popularity.nlargest(5), rtol=0.02)

    def test_user_without_checkins_gets_the_friends_fallback(self) -> None:
        """A user who has only friendships gets POIs that the friends visit."""
        lists = self.get_fitted_model().recommend(USER_WITHOUT_CHECKINS, k=3)
        assert lists["fallback"].all()
        assert lists["poi"].str[0].tolist() == ["1"] * 3

    def test_fit_is_reproducible_and_preserves_the_global_seed(self) -> None:
        """The same `seed` gives the same lists, and torch's generator is left as it was."""
        expected = self.get_fitted_model().recommend(USERS)
        with torch.random.fork_rng(devices=[]):
            generator_state = torch.default_generator.manual_seed(123).get_state()
            assert_frame_equal(self.fit_model().recommend(USERS), expected)
            assert torch.equal(torch.get_rng_state(), generator_state)

    def test_loaded_model_returns_the_same_lists(self, tmp_path: Path) -> None:
        """`save` and `load` preserve the options and the lists."""
        model, users = self.get_fitted_model(), [*USERS, USER_WITHOUT_CHECKINS, "unknown"]
        model.save(tmp_path / "model.lbsn")
        loaded = load(tmp_path / "model.lbsn", device="cpu")
        assert repr(loaded) == repr(model)
        assert_frame_equal(loaded.recommend(users, at=30), model.recommend(users, at=30))

    def test_update_adds_a_user_and_a_poi_or_is_refused(self) -> None:
        """`update` works if `can_update` is set; otherwise it raises and changes nothing."""
        row = pd.DataFrame({"user": ["new user"], "poi": ["new poi"], "time": "2024-03-01 12:00"})
        model = self.fit_model() if self.model_class.can_update else self.get_fitted_model()
        lists_before = model.recommend(USERS)
        if model.can_update:
            lists = model.update(row).recommend("new user", k=99)
            assert sorted(lists["poi"]) == sorted(model.lbsn.pois["poi"])
            assert "new poi" in lists["poi"].tolist()
        else:
            with pytest.raises(InputError):
                model.update(row)
            assert_frame_equal(model.recommend(USERS), lists_before)

    @pytest.mark.parametrize("row_count", [1, 2, 30])
    @pytest.mark.parametrize("has_time", [False, True])
    @pytest.mark.filterwarnings("ignore::lbsn_pyg.InputWarning")
    def test_fits_tiny_tables(self, row_count: int, has_time: bool) -> None:
        """A few rows with only the columns in `needs` give a finite score for every POI."""
        columns = {"user", "poi", *self.model_class.needs}
        if has_time or "slot" in columns:
            columns.add("time")
        if columns & {"lat", "lon"}:
            columns |= {"lat", "lon"}
        lbsn = read(generate_communities()[1].filter(sorted(columns)).head(row_count))
        model = self.fit_model(lbsn, min_visitors=1)
        lists = model.recommend(lbsn.checkins["user"].iloc[0], at=5, k=99)
        assert sorted(lists["poi"]) == sorted(lbsn.pois["poi"])
        assert np.isfinite(lists["score"]).all()

    def test_creates_no_tensor_on_the_default_device(self) -> None:
        """Every tensor is created on `self.device`, as running on a GPU requires."""
        expected = self.get_fitted_model().recommend(USERS, at=3, new_only=True)
        with torch.device("meta"):
            lists = self.fit_model().recommend(USERS, at=3, new_only=True)
        assert_frame_equal(lists, expected)

    def test_ignores_the_callers_dtype_autocast_and_inference_mode(self) -> None:
        """The caller's torch settings affect neither fitting nor scoring, and are preserved."""
        expected = self.get_fitted_model().recommend(USERS, at=3, new_only=True)
        default_dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            with torch.autocast("cpu"), torch.inference_mode():
                model = self.fit_model()
                for _ in range(2):  # The second call reads what the first one cached.
                    assert_frame_equal(model.recommend(USERS, at=3, new_only=True), expected)
            assert torch.get_default_dtype() == torch.float64
        finally:
            torch.set_default_dtype(default_dtype)
