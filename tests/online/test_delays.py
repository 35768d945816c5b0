"""The weights of open windows, against delays whose distribution is known."""

import numpy as np
import pytest
from scipy import stats

from bayesbandits.online.delays import Review, open_weights


def windows(seed, n, rates, laws, oldest):
    rng = np.random.default_rng(seed)
    group, age = rng.integers(len(rates), size=n), np.minimum(oldest * rng.random(n), 1)
    quantile = rng.random(n)
    delay = np.choose(group, [law.ppf(quantile * law.cdf(1)) for law in laws])
    has_paid = (rng.random(n) < np.take(rates, group)) & (delay <= age)
    seen = np.choose(group, [law.cdf(age) / law.cdf(1) for law in laws])
    return group, age, np.where(has_paid, delay, np.nan), seen


@pytest.mark.parametrize(
    "laws",
    [
        (stats.expon(scale=0.1), stats.expon(scale=0.3)),
        (stats.lognorm(2, scale=0.01), stats.uniform(0.4, 0.3)),  # nothing like a Weibull
    ],
)
def test_weighted_rows_give_the_true_rates(laws):
    group, age, delay, seen = windows(0, 60_000, [0.3, 0.6], laws, 1.1)
    weight, has_paid = open_weights(group, age, delay, np.ones(len(age))), ~np.isnan(delay)
    for k, rate in enumerate([0.3, 0.6]):
        own = (group == k) & (age < 1)
        assert np.average(has_paid[own], weights=weight[own]) == pytest.approx(rate, rel=0.04)
        silent, trust = own & ~has_paid, weight[own & has_paid].max()
        exact = seen * (1 - rate) / (1 - rate * seen)
        assert np.abs(weight / trust - exact)[silent].mean() < 0.03
    assert (weight[age == 1] == 1).all()


def test_early_on_the_quick_action_is_not_taken_for_surely_better():
    """Equal rates, and a fifth of a window has passed: half as many slow conversions have come."""
    scores, laws = [], (stats.expon(scale=0.1), stats.expon(scale=0.3))
    for seed in range(30):
        group, age, delay, _ = windows(seed, 8000, [0.05, 0.05], laws, 0.2)
        weight = open_weights(group, age, delay, np.ones(len(age)))
        paid, rows = np.bincount(group, weight * ~np.isnan(delay)), np.bincount(group, weight)
        scores.append(-np.diff(np.log(paid / rows))[0] / np.sqrt(np.sum(1 / paid)))
    assert np.mean(scores) < 2.2  # in standard errors; the counts alone make it 4.5
    assert np.std(scores) < 1.6


def test_where_some_convert_at_once_the_others_count_at_once():
    delay = np.where(np.arange(1000) < 100, 0, np.nan)
    assert open_weights(np.zeros(1000, int), np.zeros(1000), delay, np.ones(1000))[100:].min() > 0


def test_nothing_counts_until_something_has_converted():
    assert not open_weights(np.zeros(3, int), np.full(3, 0.5), np.full(3, np.nan), np.ones(3)).any()


def test_reviews_grow_rare_and_then_stop():
    last, times = Review(), []
    for t in range(1, 100_000):
        rows = min(t, 1000)
        now = Review(t, 2 * t - rows, t // 30, rows, rows / 2)
        if last.is_outdated(now, t, 1000):
            last, times = now._replace(rows=rows * (rows >= t / 32)), [*times, t]
    assert 30 < len(times) < 100
    assert times[-1] < 34_000
