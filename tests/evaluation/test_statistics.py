import numpy as np
import pytest
from scipy import stats

from lbsn_pyg.evaluation.statistics import estimate_over_queries, estimate_over_seeds


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_one_query_per_user_matches_paired_t_test(rng):
    values, baseline = rng.random((2, 1, 30))
    difference = estimate_over_queries(values, np.arange(30), baseline)
    expected = stats.ttest_rel(values[0], baseline[0])
    assert difference.p_value == pytest.approx(expected.pvalue)
    assert difference.mean + difference.margin == pytest.approx(expected.confidence_interval().high)


def test_duplicated_queries_do_not_narrow_the_interval(rng):
    values = rng.random((1, 30))
    repeated = estimate_over_queries(values.repeat(5, axis=1), np.arange(30).repeat(5))
    assert repeated.margin == pytest.approx(estimate_over_queries(values, np.arange(30)).margin)


def test_seed_variance_alone_matches_welch_test(rng):
    values, baseline = rng.random((4, 1)), rng.random((6, 1))
    difference = estimate_over_queries(
        values.repeat(9, axis=1), np.arange(9), baseline.repeat(9, axis=1)
    )
    assert difference.p_value == pytest.approx(
        stats.ttest_ind(values, baseline, equal_var=False).pvalue[0]
    )


def test_interval_coverage_is_95_percent(rng):
    user = np.arange(60).repeat(rng.integers(1, 8, 60))
    covered_count = 0
    for _ in range(600):
        values = rng.normal(size=60)[user] + rng.normal(0, 0.2, (5, 1)) + rng.normal(size=len(user))
        estimate = estimate_over_queries(values, user)
        covered_count += abs(estimate.mean) < estimate.margin
    assert 0.92 < covered_count / 600 < 0.98


def test_identical_models_have_p_value_one(rng):
    values = rng.random((1, 5))
    assert estimate_over_queries(values, np.arange(5), values).p_value == 1


def test_single_user_or_seed_has_no_interval(rng):
    values = rng.random((1, 5))
    assert np.isnan(estimate_over_queries(values, np.zeros(5, int)).margin)
    assert np.isnan(estimate_over_seeds(np.ones(1)).margin)
