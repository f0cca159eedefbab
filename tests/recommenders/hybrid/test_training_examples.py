"""The folds and the candidate sampling from which hybrid's training examples are built."""

import numpy as np
import pandas as pd
import pytest

from lbsn_pyg import LBSN
from lbsn_pyg.nn import History
from lbsn_pyg.recommenders.hybrid.examples import sample_candidates
from lbsn_pyg.recommenders.hybrid.folds import generate_folds

MAX_QUERIES = 10**6


def test_unordered_fold_hides_its_targets_from_its_history(city):
    history = History(LBSN(city.checkins[["user", "poi"]]).to_hetero_data())
    all_folds = list(generate_folds(history, MAX_QUERIES))
    assert len(all_folds) == 4
    for fold in all_folds:
        pairs = fold.queries.user[fold.targets.row], fold.targets.col
        visible_counts = fold.history.visits.to_dense()[pairs]
        assert (history.visits.to_dense()[pairs] - visible_counts >= 1).all()
        assert 0.2 < (visible_counts == 0).float().mean() < 0.8  # First visits and repeats occur.


def test_query_sees_no_row_at_or_after_its_target(city):
    # Row i is the only one at POI i, and has the time step i // 2: two rows share each step.
    step = np.arange(5000) // 2
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(step, "h")
    user = city.checkins["user"].to_numpy()[step]
    rows = pd.DataFrame({"user": user, "poi": np.arange(5000), "time": time, "slot": step % 168})
    previous_step = pd.Series(step[::2]).groupby(user[::2], observed=True).shift().to_numpy()
    query_kinds = set()
    for fold in generate_folds(History(LBSN(rows).to_hetero_data()), MAX_QUERIES):
        target_step = fold.targets.col[fold.targets.ptr[:-1]].numpy() // 2
        assert fold.history.poi.max() // 2 < target_step.min()
        assert not fold.history.is_known[fold.targets.col].any()

        recent_steps = fold.queries.recent.poi.numpy() // 2
        ranges = fold.queries.recent_range.numpy()
        last_step = np.array([recent_steps[start:end].max(initial=-1) for start, end in ranges])
        has_recent = last_step >= 0
        assert (last_step == previous_step[target_step])[has_recent].all()
        query_kinds |= set(zip(has_recent, fold.queries.slot.numpy() >= 0, strict=True))
    assert len(query_kinds) == 4


def test_sampled_candidates_include_the_targets_and_give_an_unbiased_sum():
    rng = np.random.default_rng(0)
    prior, values = rng.lognormal(size=300) * (np.arange(300) < 280), rng.random(300)
    is_target = np.tile(np.arange(300) < 3, (2000, 1))
    index, log_weight = sample_candidates(np.tile(prior, (2000, 1)), is_target, 96, rng)
    estimate = (values[index] * np.exp(log_weight)).sum(1).mean()
    assert estimate == pytest.approx(values[:280].sum(), rel=0.01)
    assert (((index < 3) & (log_weight == 0)).sum(1) == 3).all()
