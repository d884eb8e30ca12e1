import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from madqn.experiments import statistics

with_ties = st.lists(st.integers(-5, 5).map(float), min_size=1, max_size=30)
quick = settings(derandomize=True, deadline=None, max_examples=40)

SHAPES = {
    "normal": lambda random, size: random.normal(size=size),
    "skewed": lambda random, size: random.lognormal(size=size),
    "heavy": lambda random, size: random.standard_t(3, size),
}


def coverage(truth, low, high):
    return np.mean((low <= truth) & (truth <= high))


@quick
@given(with_ties)
def test_the_iqm_is_scipys_trimmed_mean(samples):
    value, low, high = statistics.iqm_estimate(samples, 200)
    assert value == pytest.approx(stats.trim_mean(samples, 0.25))
    assert low <= value <= high


@quick
@given(with_ties, with_ties)
def test_the_probability_of_improvement_is_mann_whitneys(first, second):
    value, low, high = statistics.probability_of_improvement(first, second)
    u = stats.mannwhitneyu(first, second, method="asymptotic").statistic
    assert value == pytest.approx(u / len(first) / len(second))
    assert 0 <= low <= value <= high <= 1 and low < high


@pytest.mark.parametrize("wins", [0, 3, 8])
def test_its_interval_is_wilsons_for_the_smaller_run(wins):
    first = [1] * wins + [-1] * (8 - wins)
    wilson = stats.binomtest(wins, 8).proportion_ci(method="wilson")
    assert statistics.probability_of_improvement(first, [0] * 20)[1:] == pytest.approx(wilson)


@pytest.mark.filterwarnings("ignore:Precision loss")
@pytest.mark.parametrize("count", [7, 20])
def test_both_parts_of_the_iqm_interval_are_scipys(count):
    samples = np.random.default_rng(count).lognormal(size=count)
    percentile = stats.bootstrap(
        [samples],
        lambda x, axis: stats.trim_mean(x, 0.25, axis),
        n_resamples=50_000,
        method="percentile",
        random_state=1,
    ).confidence_interval
    yuen = stats.ttest_ind(samples, np.zeros(9), equal_var=False, trim=0.25).confidence_interval()
    assert statistics.bootstrap_interval(samples, 50_000) == pytest.approx(percentile, rel=0.02)
    assert statistics.student_interval(samples) == pytest.approx(yuen)


@pytest.mark.parametrize("count", [3, 5, 6, 9, 20, 101])
def test_the_median_interval_is_scipys(count):
    samples = np.random.default_rng(count).exponential(size=count)
    low, high = stats.quantile_test(samples).confidence_interval()
    expected = np.median(samples), np.nan_to_num(low), np.nan_to_num(high, nan=np.inf)
    assert statistics.median_estimate(samples) == expected


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seeds", [5, 10, 20])
def test_intervals_cover_as_they_claim(shape, seeds):
    random, draw = np.random.default_rng(seeds), SHAPES[shape]
    many, samples = draw(random, (2, 200_000)), draw(random, (seeds, 2_000))
    iqm = statistics.iqm_estimate(samples, 1_000)
    assert 0.945 <= coverage(stats.trim_mean(many[0], 0.25), *iqm[1:]) <= 0.985
    pairs = draw(random, (600, 2, seeds))
    better = np.transpose([statistics.probability_of_improvement(a + 1, b) for a, b in pairs])
    assert coverage(np.mean(many[0] + 1 > many[1]), *better[1:]) >= 0.95


def test_the_bootstrap_alone_would_not_cover_with_five_seeds():
    samples = np.random.default_rng(0).normal(size=(5, 2_000))
    assert coverage(0, *statistics.bootstrap_interval(samples, 1_000)) < 0.92


def test_one_seed_claims_no_precision():
    assert statistics.iqm_estimate([3.0]) == (3, -np.inf, np.inf)


def test_infinite_values_make_no_nan():
    assert not np.isnan(statistics.iqm_estimate([-np.inf, 1, 2, 3, 4])).any()
    assert statistics.iqm_estimate([-np.inf, -np.inf, 1])[:2] == (-np.inf, -np.inf)
