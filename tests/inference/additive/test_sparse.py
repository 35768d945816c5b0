"""Sparse effects against the dense posterior of the same model."""

import numpy as np
import pytest
from scipy.special import expit

from bayesbandits.data.crosses import level_of
from bayesbandits.inference.additive import effects as effects_module
from bayesbandits.inference.additive.cells import Cells
from bayesbandits.inference.additive.effects import Effects
from bayesbandits.inference.additive.sparse import Residuals, Solver

K, SHARED, OWN = 3, 0.6, 0.3


def solved(keys, values, block, y, noise, sweeps=12, known=()):
    """The effects of rows that have a key (n, E) in each of E columns."""
    groups = keys.shape[1]
    prior = Effects(np.full(groups, SHARED), np.full(groups, OWN))
    solver = Solver((level_of(np.arange(groups), keys), values), block, prior, known)
    for _ in range(sweeps):
        solver.sweep(Residuals(y, np.ones(len(y)), 0 * y, 0 * y, noise))
    return solver.result(prior, np.ones(len(y))), solver


def dense(keys, values, block, levels):
    """The design over every α and γ, and their prior variances."""
    design = np.zeros((len(keys), keys.shape[1], levels, 1 + K))
    for column in range(keys.shape[1]):
        for place in (0, 1 + block):
            design[np.arange(len(keys)), column, keys[:, column], place] = values[:, column]
    prior = np.broadcast_to([SHARED, *[OWN] * K], design.shape[1:])
    return design.reshape(len(keys), -1), prior.ravel()


def world(columns, levels, n, seed=0):
    rng = np.random.default_rng(seed)
    keys, block = rng.integers(levels, size=(n, columns)), rng.integers(K, size=n)
    values = rng.uniform(0.5, 1.5, (n, columns))
    design, prior = dense(keys, values, block, levels)
    return keys, values, block, design, prior, design @ rng.normal(0, prior**0.5), rng


def added(effects, keys, values, block):
    levels = level_of(np.arange(keys.shape[1]), keys)
    mean, common, private, _ = effects.of_levels(levels.ravel(), K)
    own = np.arange(levels.size), block.repeat(keys.shape[1])
    mean, variance = (part[own].reshape(keys.shape) for part in (mean, common + private))
    return (values * mean).sum(1), (values**2 * variance).sum(1)


@pytest.mark.parametrize(("columns", "width"), [(1, 1e-9), (4, 0.25)])
def test_gaussian_rows_give_the_exact_means_and_for_one_column_the_exact_sds(columns, width):
    keys, values, block, design, prior, eta, rng = world(columns, 40, 300)
    y = eta + rng.normal(size=300)
    covariance = np.linalg.inv(design.T @ design + np.diag(1 / prior))
    effects, solver = solved(keys, values, block, y, np.ones(300))
    mean, variance = added(effects, keys, values, block)
    np.testing.assert_allclose(mean, design @ covariance @ design.T @ y, atol=0.01)
    fresh_keys, fresh_values, fresh_block, fresh, *_ = world(columns, 40, 200, seed=1)
    exact = np.einsum("ij,jk,ik->i", fresh, covariance, fresh)
    found = added(effects, fresh_keys, fresh_values, fresh_block)[1]
    np.testing.assert_allclose(found**0.5, exact**0.5, rtol=width)
    if columns == 1:
        np.testing.assert_allclose(solver.blur, variance / (1 - variance))
        np.testing.assert_allclose(solver.offset, (mean - variance * y) / (1 - variance), atol=1e-6)


def test_twenty_ids_that_always_come_together_do_not_each_take_the_whole_effect():
    keys, values, block = np.zeros((64, 20), int), np.ones((64, 20)), np.zeros(64, int)
    effects, _ = solved(keys, values, block, np.full(64, 2.0), np.ones(64), sweeps=1)
    assert added(effects, keys, values, block)[0] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("clicks", [0, 3, 30])
def test_clicks_match_quadrature(clicks):
    y, grid = 1.0 * (np.arange(30) < clicks), np.linspace(-8, 8, 4001)
    density = (
        np.exp(-(grid**2) / 2 / (SHARED + OWN))
        * expit(grid) ** clicks
        * expit(-grid) ** (30 - clicks)
    )
    exact = density @ grid / density.sum()
    sd = np.sqrt(density @ (grid - exact) ** 2 / density.sum())
    rows = np.zeros((30, 1), int), np.ones((30, 1)), np.zeros(30, int)
    mean, variance = added(solved(*rows, y, None)[0], *rows)
    assert mean[0] == pytest.approx(exact, abs=0.05 * sd)
    assert variance[0] ** 0.5 == pytest.approx(sd, rel=0.05)


def test_one_sweep_over_a_surprising_burst_of_clicks_does_not_overshoot():
    prior, y = Effects(np.array([4.0]), np.array([0.0])), np.ones(64)
    levels = level_of(0, np.zeros((64, 1)))
    solver = Solver((levels, np.ones((64, 1))), np.zeros(64, int), prior, ())
    solver.sweep(Residuals(y, y, -9 * y, 0 * y, None))
    assert 2 < solver.mean[0] < 9


def test_rows_added_in_batches_give_what_they_give_at_once():
    keys, values, block, _, _, eta, rng = world(1, 500, 3000)
    y, effects = eta + rng.normal(size=3000), Effects(np.array([SHARED]), np.array([OWN]))
    for at in np.split(np.arange(3000), 100):
        part = solved(keys[at], values[at], block[at], y[at], np.ones(30), 1, effects.tables)[1]
        effects = effects.adding(part.cells, 30.0)
    whole = solved(keys, values, block, y, np.ones(3000))[0]
    assert len(effects.recent.key) < len(effects.settled.key)
    np.testing.assert_allclose(
        added(effects, keys, values, block), added(whole, keys, values, block)
    )


def test_past_the_bound_rare_levels_go_and_frequent_ones_stay(monkeypatch):
    monkeypatch.setattr(effects_module, "MOST_FOLDED", 100)
    information = np.where(np.arange(1000) % 50 == 7, 40.0, 1.0)
    cells = Cells(level_of(0, np.arange(1000)), information, information)
    folded = Effects(np.array([SHARED]), np.array([OWN]), settled=cells).folding(cells, 1.0).folded
    assert len(folded.key) == 100
    assert (folded.information == 40).sum() == 20
