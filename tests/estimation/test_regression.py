"""The estimators' ridge regression, against the normal equations."""

import numpy as np
import pytest

from bayesbandits.estimation.regression import (
    LEVEL_PENALTY,
    PENALTIES,
    Ridge,
    _Path,
    chances,
    design,
    fold_weights,
)

SHAPES = pytest.mark.parametrize(("n", "d"), [(60, 4), (7, 20), (1, 3), (9, 0)])


@SHAPES
def test_each_penalty_gives_the_textbook_fit(n, d):
    rng = np.random.default_rng(0)
    x, y = np.column_stack([np.ones(n), rng.normal(1, size=(n, d))]), rng.normal(2, size=n)
    x *= rng.uniform(0.5, 2, (n, 1))  # the roots of the rows' weights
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
    weight = rng.uniform(1, 10, 60)
    fit, nudge = Ridge(x, y, group, 3, weight), 1e-6 * rng.normal(size=60)
    change = np.sum(query * (Ridge(x, y + nudge, group, 3, weight).weights - fit.weights))
    assert fit.leverage(query) @ nudge == pytest.approx(change, rel=1e-3)


@pytest.mark.parametrize("d", [0, 2])
def test_each_folds_weights_are_a_fit_to_the_other_rows(d):
    rng = np.random.default_rng(0)
    x, y = design(rng.normal(size=(90, d)))[0], rng.normal(size=90)
    group, fold, weight = np.arange(90) % 3, np.arange(90) % 5, rng.uniform(1, 5, 90)
    rest = fold != 2
    expected = Ridge(x[rest], y[rest], group[rest], 4, weight[rest]).weights
    np.testing.assert_allclose(fold_weights(x, y, group, 4, weight, fold)[2], expected, atol=1e-4)


def test_chances_match_scikit_learn():
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    x, group = design(rng.normal(size=(2000, 2)))[0], np.arange(2000) % 3
    y = rng.logistic(size=2000) < x[:, 1] + group - 1
    columns = np.hstack([x, np.eye(3)[group]])
    expected = LogisticRegression(fit_intercept=False).fit(columns, y).predict_proba(columns)[:, 1]
    np.testing.assert_allclose(chances(x, [group], y, np.ones(2000)), expected, atol=2e-3)
