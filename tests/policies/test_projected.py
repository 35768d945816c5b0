"""Learned principal components, the softmax model, and policies built from them."""

import jax
import numpy as np
import pytest
from scipy.special import softmax

import bayesbandits as bb
from bayesbandits.data.rows import Data, Rows
from bayesbandits.data.space import Space
from bayesbandits.inference.beliefs.gaussian import COSTLY_SIZE, Gaussian, covariance_factor
from bayesbandits.inference.predictive import bounds
from bayesbandits.models.adapter import adapt
from bayesbandits.models.projection import EMPHASIS, Projection
from bayesbandits.models.softmax import MOST_UNROLLED


def components(x, count, refits=1):
    with jax.enable_x64(True):
        data = Data.of(Rows(x, np.zeros(len(x)), np.zeros(len(x), int), np.ones(len(x))))
        view = Projection.blank(x.shape[1], tuple(map(str, range(count))))
        for _ in range(refits):
            view = jax.jit(Projection.refitted)(view, data)
        return np.asarray(view(x))


def topics(rng, rows, width=60, classes=3):
    """Each row has four words from its class's own third of the vocabulary."""
    y, x = rng.integers(0, classes, rows), np.zeros((rows, width))
    words = y[:, None] + classes * rng.integers(0, width // classes, (rows, 4))
    x[np.arange(rows)[:, None], words] = 1
    return x, y


def test_components_equal_the_svd():
    x, _ = topics(np.random.default_rng(0), 500)
    left, values, _ = np.linalg.svd(x - x.mean(0), full_matrices=False)
    expected = left[:, :2] * values[:2] ** (1 + 2 * EMPHASIS)
    expected /= np.sqrt(expected.var(0).sum())
    np.testing.assert_allclose(abs(components(x, 2, refits=3)), abs(expected), atol=0.01)


def test_components_ignore_units_and_constant_columns():
    x = np.random.default_rng(1).normal(size=(50, 4)) @ np.triu(np.ones((4, 4)))
    x[:, 3] = 7
    plain = components(x, 4)
    moved = components(x * [1e6, 1, 1e-3, 0.1] + [1.7e9, 0, 5, 0], 4)
    np.testing.assert_allclose(abs(moved), abs(plain), atol=1e-8)
    assert plain.var(0).sum() == pytest.approx(1) and not plain[:, 3].any()
    assert not components(x[[0] * 50], 4).any()


def test_softmax_gives_the_chances_of_its_formula():
    rng = np.random.default_rng(2)
    z, x = rng.normal(size=9), rng.normal(size=2)
    with jax.enable_x64(True):
        target = adapt(bb.models.softmax(2.0, 0.7), Space.numbered(2, 3))
        weights, intercept = (np.asarray(target.sites(z)[k]) for k in ("weights", "intercept"))
        chances = [target.mean(z, x, action) for action in range(3)]
        log_ratio = float(target.log_prior(z) - target.log_prior(0 * z))
    np.testing.assert_allclose(chances, softmax(weights @ x + intercept))
    assert log_ratio == pytest.approx(-(weights**2).sum() / 8 - (intercept**2).sum() / 0.98)


@pytest.mark.parametrize("width", [2, pytest.param(MOST_UNROLLED + 1, marks=pytest.mark.slow)])
def test_softmax_shortcuts_agree_with_the_traced_model(width):
    rng, model, space = np.random.default_rng(4), bb.models.softmax(), Space.numbered(width, 3)
    x, size = rng.normal(size=(6, width)) / width**0.5, 3 * (width + 1)
    rows = Rows(x, np.arange(6) % 2.0, np.arange(6) % 3, np.arange(6) / 2)
    belief = Gaussian(rng.normal(size=size), rng.normal(size=(size, size)) / (4 * size**0.5))

    @jax.jit
    def work(target, rows):
        learned = jax.lax.scan(lambda b, row: (b.update(target, row), None), belief, rows)[0]
        limits = bounds(target, belief, np.tile(x[0], (3, 1)), np.arange(3), 1.0)
        return (*target.curvature(belief.mean, rows), learned.mean, learned.factor), limits

    with jax.enable_x64(True):
        fast, traced = (work(adapt(m, space), rows) for m in (model, bb.models.custom(model)))
    for ours, theirs in zip(fast[0], traced[0], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)
    np.testing.assert_allclose(fast[1], traced[1], rtol=0.12)  # each from its own 256 draws


@pytest.mark.parametrize("least", [0.5, -0.5])
def test_a_large_curvature_is_inverted_whatever_its_sign(least):
    vectors = np.linalg.qr(np.random.default_rng(5).normal(size=(COSTLY_SIZE, COSTLY_SIZE)))[0]
    precision = (vectors * np.r_[least, np.linspace(1, 2, COSTLY_SIZE - 1)]) @ vectors.T
    with jax.enable_x64(True):
        root, definite = map(np.asarray, covariance_factor(precision, definite=False))
    assert definite == (least > 0)
    np.testing.assert_allclose(abs(np.linalg.eigvalsh(root.T @ precision @ root)), 1)


def test_rounds_without_rewards_raise_the_accuracy():
    """About 40 rewards cannot pin down 180 weights; the other 1,960 rounds find the topics."""
    env = bb.envs.classification(*topics(np.random.default_rng(3), 2000), missing=0.98)
    plain = bb.LinUCB(alpha=0.3)
    result = bb.simulate(env, {"plain": plain, "projected": bb.Projected(plain, 2)}, runs=8)
    mistakes = result.summary()["regret"]
    assert mistakes["projected"] < 0.7 * mistakes["plain"]


@pytest.mark.slow
def test_all_components_do_as_well_as_none_under_overrides():
    env = bb.envs.missing(bb.envs.synthetic(4, 10, fresh=True), 0.5)
    short = bb.CompTS(history=300)  # so that rows are folded too
    policies = {"plain": short, "projected": bb.Projected(short), "uniform": bb.Uniform()}
    regret = bb.simulate(env, policies, 1500, runs=6).summary()["regret"]
    assert regret["projected"] < 1.3 * regret["plain"] < 0.4 * regret["uniform"]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda: bb.Projected(bb.CompTS), "must be a policy"),
        (lambda: bb.Projected(bb.CompTS(), 0), "components"),
        (lambda: bb.Projected(bb.MLinUCB()), "cannot wrap"),
        (lambda: bb.Projected(bb.LinTS(reward=bb.models.linear(features=[0]))), "features="),
        (lambda: bb.LinTS(reward=bb.models.softmax()), "no named actions"),
        (lambda: bb.models.softmax(prior_scale=0), "prior_scale"),
    ],
)
def test_bad_input_is_named(policy, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bb.simulate(bb.envs.synthetic(3, 4), policy(), 10, runs=1)
