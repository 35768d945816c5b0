"""Each rule of the default model's refit gives a better fit than the same refit without it."""

import numpy as np
import pytest
from scipy.special import expit

from bayesbandits.inference.additive import heads, refit, variances
from bayesbandits.inference.additive.refit import Design, Sample


def predictions(x, y, block, at, landmarks=0):
    """Each block's mean (n, K) at rows `at`, and the fit."""
    order, design = block.argsort(), Design(x.shape[1], landmarks, block.max() + 1)
    rows = Sample(x[order], y[order], block[order], np.ones(len(y)), np.zeros(len(y)))
    fit = design.refit(design.rough(design.start(), rows, None), rows, None)
    phi = fit.frame.basis(at)
    return fit.frame.mean(*(phi @ head.weights().T for head in fit.heads[:2])), fit


def error(found, truth):
    return np.sqrt(np.mean((found - truth) ** 2))


def test_one_column_that_matters_does_not_let_in_the_noise_of_the_others(monkeypatch):
    rng = np.random.default_rng(0)
    x, at = rng.normal(size=(2, 120, 40))
    data = x, 3 * x[:, 0] + rng.normal(size=120), np.zeros(120, int), at
    whole = error(predictions(*data)[0], 3 * at[:, :1])
    monkeypatch.setattr(variances, "COLUMN_DOUBT", 1e9)
    assert whole < 0.8 * error(predictions(*data)[0], 3 * at[:, :1])


def test_the_smooth_term_is_stretched_along_the_column_that_matters(monkeypatch):
    rng = np.random.default_rng(1)
    x, at = rng.normal(size=(2, 1500, 12))
    truth, curve = (2 * np.tanh(3 * part[:, :1]) for part in (at, x))
    data = x, curve[:, 0] + rng.normal(0, 0.3, 1500), np.zeros(1500, int), at, 64
    whole = error(predictions(*data)[0], truth)
    monkeypatch.setattr(Design, "_relevance", lambda self, _: np.ones(self.width))
    assert whole < 0.95 * error(predictions(*data)[0], truth)


def test_baskets_are_expected_to_differ_less_than_conversions(monkeypatch):
    def errors():
        for rng in map(np.random.default_rng, range(6)):
            block, rates = rng.integers(8, size=3000), expit(rng.normal(-3.5, 0.5, 8))
            y = (rng.random(3000) < rates[block]) * rng.lognormal(0, 1.5, 3000)
            fit = predictions(np.zeros((3000, 0)), y, block, np.zeros((1, 0)))[1]
            yield fit.heads.amount.weights().std()

    whole = np.mean(list(errors()))
    monkeypatch.setattr(refit, "AMOUNTS_DIFFER", np.inf)
    assert whole < 0.7 * np.mean(list(errors()))


def test_outcomes_that_can_be_separated_leave_the_log_odds_finite(monkeypatch):
    x = np.random.default_rng(2).normal(size=(2000, 1))
    data = x, 1.0 * (x[:, 0] > 0), np.zeros(2000, int), x
    whole = predictions(*data)[1].heads.chance.weights()[0, 1]
    monkeypatch.setattr(refit, "LOG_ODDS_CEILING", np.inf)
    assert 10 < whole < 0.5 * predictions(*data)[1].heads.chance.weights()[0, 1]


@pytest.mark.parametrize("is_band", [False, True])
def test_a_sharp_rule_settles_in_few_sweeps(monkeypatch, is_band):
    rng, sweeps, solved = np.random.default_rng(0), [], heads._solved
    x, shares = rng.normal(size=(10_000, 4)), rng.exponential(size=30) ** 2
    block = np.sort(rng.choice(30, 10_000, p=shares / shares.sum()))
    is_ruled = (
        (abs(x[:, 0]) < 0.6) & (block % 3 == 1) if is_band else (x[:, 0] > 0.4) & (block % 5 == 1)
    )
    rows = Sample(x, 1.0 - is_ruled, block, np.ones(10_000), np.zeros(10_000))
    design = Design(4, 64, 30)
    fit = design.rough(design.start(), rows, None)
    monkeypatch.setattr(heads, "_solved", lambda *given: sweeps.append(1) or solved(*given))
    design.refit(design.refit(fit, rows, None), rows, None)
    assert len(sweeps) < 40
