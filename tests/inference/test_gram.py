"""The paper's compliance posterior, against a literal NumPy version of it."""

import jax
import numpy as np
import pytest
from scipy.special import expit

import bayesbandits as bb
from bayesbandits.data.rows import Rows

MODEL = bb.models.logistic(prior_scale=2.0, intercept=False)


def irls(x, y, penalty):
    weights = np.zeros(x.shape[1])
    for _ in range(100):
        p = expit(x @ weights)
        hessian = (x.T * p * (1 - p)) @ x + penalty * np.eye(len(weights))
        weights += np.linalg.solve(hessian, x.T @ (y - p) - penalty * weights)
    return weights


def moments(belief):
    factor = 2 * np.asarray(belief.factor)
    return 2 * np.asarray(belief.mean), factor @ factor.T


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (240, 3))
    return x, (rng.random(240) < expit(x @ [1.0, -2.0, 0.5])).astype(float)


@pytest.mark.parametrize(("ridge", "floor"), [(1.0, 1.0), (1e-8, 3.0)])
def test_fit_is_irls_with_the_inverse_gram_matrix(table, ridge, floor):
    x, y = table
    mean, covariance = moments(bb.fit(MODEL, x, y, bb.Gram(ridge, floor)).belief)
    np.testing.assert_allclose(mean, irls(x, y, ridge / 4), atol=1e-6)
    np.testing.assert_allclose(covariance, np.linalg.inv(x.T @ x + floor / 4 * np.eye(3)))


def test_updates_keep_the_gram_matrix_exact_and_the_estimate_close(table):
    x, y = table
    start = bb.fit(MODEL, x[:200], y[:200], bb.Gram())
    rows = Rows(x[200:], y[200:], np.zeros(40, int), np.ones(40))
    with jax.enable_x64(True):
        belief, _ = jax.lax.scan(lambda b, r: (b.update(start.target, r), None), start.belief, rows)
    mean, covariance = moments(belief)
    np.testing.assert_allclose(covariance, np.linalg.inv(x.T @ x + np.eye(3) / 4))
    np.testing.assert_allclose(mean, irls(x, y, 1 / 4), atol=0.02)


def test_other_models_and_bad_arguments_are_refused(table):
    with pytest.raises(ValueError, match="compliance model alone"):
        bb.fit(bb.models.linear(), *table, bb.Gram())
    with pytest.raises(ValueError, match="ridge"):
        bb.Gram(ridge=0)
