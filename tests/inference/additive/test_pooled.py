"""The default model against dense linear algebra, NUTS and known truths."""

import jax
import numpy as np
import pytest
from scipy import special

import bayesbandits as bb
from bayesbandits.inference.additive import basis, changes
from bayesbandits.inference.additive.pooled import Pooled, solve
from bayesbandits.inference.additive.refit import Design, Sample
from bayesbandits.inference.sites import Site

K, M, N = 3, 4, 30
RNG = np.random.default_rng(0)
PHI = np.column_stack([np.ones(N), RNG.normal(size=(N, M - 1))])
Y, BLOCK = RNG.normal(size=N), RNG.integers(K, size=N)
SHARED, OWN = RNG.uniform(0.5, 2, M), np.tile(RNG.uniform(0.1, 1, M), (K, 1))


def dense(rows):
    """The mean and covariance of all K × M weights under unit noise, with no structure used."""
    prior = np.kron(np.ones((K, K)), np.diag(SHARED)) + np.diag(OWN.ravel())
    design = (np.eye(K)[BLOCK, :, None] * PHI[:, None]).reshape(N, -1)[rows]
    covariance = np.linalg.inv(np.linalg.inv(prior) + design.T @ design)
    return (covariance @ design.T @ Y[rows]).reshape(K, M), covariance.reshape(K, M, K, M)


def solved():
    each = [PHI * (k == BLOCK)[:, None] for k in range(K)]
    return solve(np.array([a.T @ a for a in each]), np.array([Y @ a for a in each]), SHARED, OWN)[0]


def updated():
    @jax.jit
    def step(pooled, phi, k, y):
        return pooled.having(pooled.of_block(k).update(phi, lambda *_: Site(1.0, y))[0], k)

    pooled = Pooled.prior(SHARED, OWN)
    with jax.enable_x64(True):
        for row in zip(PHI, BLOCK, Y, strict=True):
            pooled = step(pooled, *row)
        return jax.tree.map(np.asarray, pooled)


@pytest.mark.parametrize("make", [solved, updated])
def test_the_pooled_posterior_is_the_dense_one(make):
    pooled, (mean, covariance) = make(), dense(slice(None))
    np.testing.assert_allclose(pooled.weights(), mean)
    with jax.enable_x64(True):
        _, own, loading = jax.tree.map(np.asarray, pooled.marginals(PHI[0]))
    common = loading @ pooled.factor
    between = np.einsum("i,aibj,j->ab", PHI[0], covariance, PHI[0])
    np.testing.assert_allclose(np.diag(own) + common @ common.T, between)
    others = dense(BLOCK != 1)
    np.testing.assert_allclose(pooled.without(1)[0], others[0][1])
    np.testing.assert_allclose(pooled.without(1)[1], others[1][1, :, 1], atol=1e-12)


def fitted(x, y, block, blocks, **options):
    design, order = Design(x.shape[1], 16, blocks, **options), np.argsort(block, kind="stable")
    rows = Sample(x[order], y[order], block[order], np.ones(len(y)), 1.0 * order)
    return design.refit(design.refit(design.start(), rows, None), rows, None)


def test_variances_follow_the_truth_and_never_collapse():
    rng = np.random.default_rng(1)
    x, block = rng.normal(size=(20_000, 2)), rng.integers(40, size=20_000)
    levels, noise = rng.normal(0, 0.3, 40), rng.normal(size=20_000)
    frame, heads, *_ = fitted(x, levels[block] + 2 * x[:, 0] + noise, block, 40)
    sds = frame.unit * heads.amount.own[0] ** 0.5
    assert sds[0] == pytest.approx(levels.std(), rel=0.2)
    assert (sds[1:3] < 0.06).all()
    frame, heads, *_ = fitted(x, noise, block, 40)
    assert frame.unit * heads.amount.own[0, 0] ** 0.5 > 0.03


def test_each_action_has_its_own_noise():
    rng = np.random.default_rng(2)
    block = rng.integers(2, size=2000)
    frame, heads, *_ = fitted(rng.normal(size=(2000, 1)), rng.normal(0, 1 + 4 * block), block, 2)
    np.testing.assert_allclose(frame.unit * heads.noise**0.5, [1, 5], rtol=0.08)


def test_outcomes_that_can_be_separated_leave_the_variances_bounded():
    rng = np.random.default_rng(3)
    x, block = rng.normal(size=(600, 2)), rng.integers(2, size=600)
    chance = fitted(x, 1.0 * ((x[:, 0] > 0) == block), block, 2).heads.chance
    assert 5 < chance.own[0, 1] ** 0.5 < 30


def test_a_first_run_of_failures_after_thousands_of_successes():
    """Unchecked, parallel sweeps overshoot here and end up predicting the opposite."""
    design, x = Design(1, 16, 1, kind=0), np.random.default_rng(4).normal(size=(3008, 1))
    fit, y = design.start(), 1.0 * (np.arange(3008) < 3000)
    for n in (3000, 3008):
        rows = Sample(x[:n], y[:n], np.zeros(n, int), np.ones(n), np.zeros(n))
        fit = design.refit(fit, rows, None)
    assert special.expit(fit.heads.chance.weights()[0, 0]) == pytest.approx(y.mean(), abs=0.002)


def test_limits_pass_over_a_few_wild_values_but_not_a_tail():
    values = np.random.default_rng(5).normal(size=1000)
    assert 3 < basis.limits(np.append(values, [1e4, 1e4]))[1] < 8
    assert basis.limits(np.append(values, [50.0] * 10))[1] > 50


@pytest.mark.parametrize("noise", ["binary", "normal", "lognormal"])
def test_steps_are_found_where_they_are_and_seldom_elsewhere(noise):
    rng, order = np.random.default_rng(6), np.arange(4000.0)

    def steps(mean):
        y = {
            "binary": lambda: 1.0 * (rng.random(4000) < mean / 10),
            "normal": lambda: mean + rng.normal(size=4000),
            "lognormal": lambda: mean + rng.lognormal(size=4000),
        }[noise]()
        variance = None if noise == "binary" else y.var(keepdims=True)
        return changes.steps(changes.Track(order, y, 0 * y + y.mean(), 1 + 0 * y, 0 * y, variance))

    assert sum(bool(steps(np.ones(4000))) for _ in range(200)) <= 1
    assert steps(1.0 + 2 * (order >= 3000)) == [pytest.approx(3000, abs=60)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["binary", "hurdle", "general"])
def test_nuts_agrees_with_the_posterior_of_an_action(kind):
    rng = np.random.default_rng(7)
    agent = bb.Agent(bb.CompTS(), ["a", "b"], seed=0)
    for x in rng.normal(size=500):
        decision = agent.decide([x], allowed=[rng.choice(["a", "b"])])
        size = 5 + x**2 + rng.normal()
        click = rng.random() < special.expit(x**2 / 2 - 2 + (decision.action == "b"))
        reward = {"binary": 1.0 * click, "hurdle": click * size, "general": size}[kind]
        agent.observe(decision, taken=decision.action, reward=reward)
    held, probes = agent.posterior()["b"], np.array([[-1.5], [0.0], [1.0]])
    with jax.enable_x64(True):
        chains = jax.jit(bb.HMC(chains=2).fit)(held.target, held.data, jax.random.key(0))
    true = bb.Posterior(**vars(held) | {"belief": chains}).mean_draws(probes, 2000)
    ours = np.column_stack([agent.draws(x, count=4000)[:, 1] for x in probes])
    ours = held.mean_draws(probes, 4000), ours
    for draws in ours:
        np.testing.assert_allclose((draws.mean(0) - true.mean(0)) / true.std(0), 0, atol=0.25)
        np.testing.assert_allclose(draws.std(0), true.std(0), rtol=0.15)
