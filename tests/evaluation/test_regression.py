"""The estimators' ridge regression, against the normal equations."""

import numpy as np
import pytest

from bayesbandits.evaluation.regression import LEVEL_PENALTY, PENALTIES, Ridge, _Path, design

SHAPES = pytest.mark.parametrize(("n", "d"), [(60, 4), (7, 20), (1, 3), (9, 0)])


@SHAPES
def test_each_penalty_gives_the_textbook_fit(n, d):
    rng = np.random.default_rng(0)
    x, y = np.column_stack([np.ones(n), rng.normal(1, size=(n, d))]), rng.normal(2, size=n)
    path = _Path(x, y)
    for choice, penalty in enumerate(PENALTIES):
        smoother = np.linalg.solve(x.T @ x + np.diag([LEVEL_PENALTY] + [penalty] * d), x.T)
        np.testing.assert_allclose(path.weights(choice), smoother @ y, atol=1e-9)
        assert path.squares[choice] == pytest.approx(np.sum((y - x @ smoother @ y) ** 2), abs=1e-9)
        assert path.freedom[choice] == pytest.approx(np.trace(x @ smoother))


@pytest.mark.parametrize("d", [3, 40])
def test_leverage_is_the_derivative_of_the_fit(d):
    rng = np.random.default_rng(1)
    x, group = design(rng.normal(size=(60, d)))[0], np.arange(60) % 3
    y, query = x[:, 1] * (1 + group) + rng.normal(size=60), rng.normal(size=(3, d + 1))
    fit, nudge = Ridge(x, y, group, 3), 1e-6 * rng.normal(size=60)
    change = np.sum(query * (Ridge(x, y + nudge, group, 3).weights - fit.weights))
    assert fit.leverage(query) @ nudge == pytest.approx(change, rel=1e-3)
