import numpy as np
import pytest
from scipy import stats

from bayesbandits.estimation.estimate import Sampling, anytime_quantile, ratio


def mean(values):
    return Sampling(np.ones(len(values))).mean(values)


def coverage(samples, truth):
    return np.mean([low < truth < high for low, high in (mean(y).interval() for y in samples)])


def test_light_tails_give_students_interval():
    y = np.random.default_rng(0).normal(size=2000)
    expected = stats.t.interval(0.95, 1999, y.mean(), stats.sem(y))
    np.testing.assert_allclose(mean(y).interval(), expected, atol=0.02 * stats.sem(y))


def test_rare_clicks_reach_as_high_as_the_exact_interval():
    exact = stats.binomtest(20, 5000).proportion_ci()
    assert mean(1.0 * (np.arange(5000) < 20)).interval()[1] == pytest.approx(exact.high, rel=0.02)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_heavy_tail_is_covered_where_students_interval_fails(sign):
    samples = sign * np.random.default_rng(1).lognormal(0, 1.5, (600, 40))
    truth = sign * np.exp(1.5**2 / 2)
    assert np.mean(abs(samples.mean(axis=1) - truth) < 2.02 * stats.sem(samples, axis=1)) < 0.85
    assert coverage(samples, truth) > 0.92


def test_clusters_give_the_sandwich_error():
    rng = np.random.default_rng(0)
    y, weight, unit = rng.normal(size=60), rng.uniform(1, 3, 60), np.arange(60) % 12
    found = Sampling(weight, unit).mean(y)
    sums = [weight[unit == k] @ (y[unit == k] - np.average(y, weights=weight)) for k in range(12)]
    assert found.standard_error == pytest.approx(np.std(sums, ddof=1) * 12**0.5 / weight.sum())


def test_a_random_walk_seldom_ever_leaves_the_anytime_bound():
    steps = np.arange(1, 20_001)
    z = np.random.default_rng(0).normal(size=(300, len(steps))).cumsum(axis=1) / steps**0.5
    sizes = np.unique(np.geomspace(1, len(steps), 60).astype(int))
    bound = np.interp(steps, sizes, [anytime_quantile(n, 0.95) for n in sizes])
    assert (abs(z) > 1.96).any(axis=1).mean() > 0.5
    assert 0 < (abs(z) > bound).any(axis=1).mean() < 0.05
    assert max(anytime_quantile(10**k, 0.95) for k in range(3, 8)) < 2 * 1.96


def test_each_end_of_a_ratios_interval_is_where_the_test_just_rejects():
    rng = np.random.default_rng(0)
    top, bottom = rng.normal(0.3, size=3000), rng.normal(0.1, size=3000)
    found = ratio(mean(top), mean(bottom))
    for end in ("low", "high"):
        assert stats.ttest_1samp(top - found[end] * bottom, 0).pvalue == pytest.approx(
            0.05, rel=0.1
        )
    assert ratio(mean(top), mean(bottom - bottom.mean() + 0.01))["high"] == np.inf
