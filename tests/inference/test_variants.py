"""The standard variants against quadrature, exact posteriors and a literal LMC-TS."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hard_cases import (
    SEPARATED,
    SLOPE_ONLY,
    TWO_ROOTS,
    root_by_quadrature,
    slope_by_quadrature,
    two_roots,
)
from numpyro.infer import ESS, NUTS, BarkerMH, autoguide
from truth import ridge

import bayesbandits as bb

slow = partial(pytest.param, marks=pytest.mark.slow)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 1)) + 0.5 * RNG.normal(size=(30, 2))
Y = X @ [1.0, -1.0] + RNG.normal(size=30)
LINEAR = bb.models.linear(prior_scale=1.0, noise_scale=1.0, intercept=False)


@pytest.mark.parametrize("method", [bb.SMC(), bb.Langevin(), slow(BarkerMH), slow(ESS)], ids=str)
def test_samplers_match_quadrature_under_separation(method):
    mean, sd, _ = slope_by_quadrature(*SEPARATED)
    slope = bb.fit(SLOPE_ONLY, *SEPARATED, method).draws(4000)["weights"]
    assert (slope.mean(), slope.std()) == pytest.approx((mean, sd), abs=0.08 * sd)
    assert (slope < 0).mean() < 0.008


def test_smc_weighs_two_distant_modes():
    root = bb.fit(two_roots, *TWO_ROOTS, bb.SMC()).draws(2000)["root"]
    assert (root < 0).mean() == pytest.approx(root_by_quadrature(), abs=0.04)


@pytest.mark.parametrize(
    "method",
    [
        slow(bb.Pathfinder()),
        bb.SVI(autoguide.AutoLowRankMultivariateNormal),
        slow(bb.SVI(autoguide.AutoBNAFNormal)),
        slow(bb.SVI(autoguide.AutoDAIS)),
    ],
    ids=["Pathfinder", "low rank", "flow", "DAIS"],
)
def test_approximations_find_a_correlated_gaussian(method):
    mean, covariance = ridge(X, Y, 1.0, 1.0)
    posterior = bb.fit(LINEAR, X, Y, method)
    weights, sd = posterior.draws(4000)["weights"], np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((weights.mean(0) - mean) / sd, 0, atol=0.2)
    np.testing.assert_allclose(np.cov(weights.T), covariance, rtol=0.3)
    assert posterior.info["converged"]
    if isinstance(method, bb.SVI):
        assert posterior.info["elbo"].shape == (2000,)


def test_the_bootstrap_gives_the_sandwich_where_the_noise_is_misjudged():
    x = RNG.normal(size=(500, 1))
    y = x[:, 0] * RNG.normal(1, 2, 500)
    residual = y - x[:, 0] * (x[:, 0] @ y) / np.sum(x**2)
    sandwich = np.linalg.norm(x[:, 0] * residual) / np.sum(x**2)
    assert sandwich > 2.5 * np.sum(x**2) ** -0.5
    found = bb.fit(LINEAR, x, y, bb.Bootstrap()).draws()["weights"].std()
    assert found == pytest.approx(sandwich, rel=0.1)


@pytest.mark.parametrize("refit_every", [None, slow(1)])
def test_a_tempered_posterior_is_four_times_as_wide_in_every_round(refit_every):
    method = bb.Tempered(bb.Laplace(), scale=4.0)
    agent = bb.Agent(bb.LinTS(reward=LINEAR, inference=method, refit_every=refit_every), ["A"])
    for t in range(1, 25):
        agent.observe(agent.decide(X[t - 1]), taken="A", reward=Y[t - 1])
        mean, covariance = ridge(X[:t], Y[:t], 1.0, 1.0)
        low, high = agent.predict([1.0, 0.0]).loc["A", ["value_low", "value_high"]]
        assert (high - low) / 3.29 == pytest.approx(4 * covariance[0, 0] ** 0.5, rel=0.02)
        assert (high + low) / 2 == pytest.approx(mean[0], abs=0.05)


def test_a_function_keeps_state_and_sees_rows_prior_and_likelihood():
    def method(log_density, start, key, log_prior, log_likelihood, rows, state=None):
        z = jnp.ones_like(start)
        calls = 1 if state is None else state["calls"] + 1
        seen = {"prior": log_prior(z), "fit": log_likelihood(z), "y": rows.weight @ rows.y}
        return start[None], seen | {"calls": calls}

    agent = bb.Agent(bb.LinTS(reward=LINEAR, inference=method, refit_every=1), ["A"])
    states = []
    for x, y in zip(X[:3], Y[:3], strict=True):
        agent.observe(agent.decide(x), taken="A", reward=y)
        states.append(agent.posterior()["A"].info["state"])
    assert [state["calls"] for state in states] == [1, 2, 3]
    assert states[-1]["y"] == pytest.approx(Y[:3].sum())
    assert states[-1]["fit"] == pytest.approx(-0.5 * np.sum((Y[:3] - X[:3].sum(1)) ** 2))
    assert states[-1]["prior"] == states[0]["prior"]


class Sphere(bb.envs.Overriding):
    """Ten fresh candidates a round, which always comply."""

    noise_scale = 1.0

    def reset(self, key):
        return jax.random.normal(key, (4,))

    def actions(self, weights, t, key):
        x = jax.random.normal(key, (10, 4))
        return x, x @ weights, jnp.ones(10)


def literal_lmc_ts(runs, rounds, step_size, steps):
    rng = np.random.default_rng(0)
    (truth, theta), regret = rng.normal(size=(2, runs, 4)), np.zeros(runs)
    precision, score, every = np.tile(np.eye(4), (runs, 1, 1)), np.zeros((runs, 4)), np.arange(runs)
    for t in range(1, rounds + 1):
        offered = rng.normal(size=(runs, 10, 4))
        values = np.einsum("rkd,rd->rk", offered, truth)
        chosen = np.einsum("rkd,rd->rk", offered, theta).argmax(1)
        regret += values.max(1) - values[every, chosen]
        x, y, eta = offered[every, chosen], rng.normal(values[every, chosen]), step_size / (1 + t)
        precision, score = precision + x[:, :, None] * x[:, None], score + x * y[:, None]
        for _ in range(steps):
            slope = score - np.einsum("rde,re->rd", precision, theta)
            theta = theta + eta * slope + np.sqrt(2 * eta) * rng.normal(size=theta.shape)
    return regret


@pytest.mark.slow
@pytest.mark.parametrize("step_size", [0.1, 0.004])
def test_lmc_ts_has_the_regret_of_a_literal_version(step_size):
    """The short step mixes slowly, which a hidden refit would mend."""
    method = bb.Langevin(step_size=step_size, steps=10, particles=1)
    policy = bb.LinTS(reward=LINEAR, inference=method, refit_every=1)
    result = bb.simulate(Sphere(), policy, rounds=100, runs=400, progress=False)
    ours = pd.Series(result.data["regret"].values[..., -1].ravel())
    theirs = pd.Series(literal_lmc_ts(2000, 100, step_size, 10))
    assert ours.mean() == pytest.approx(theirs.mean(), abs=3 * np.hypot(ours.sem(), theirs.sem()))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bb.fit(LINEAR, X, Y, NUTS(two_roots)), "Pass its class, NUTS"),
        (lambda: bb.MCMC("NUTS"), "kernel must be a class"),
        (lambda: bb.SVI(autoguide.AutoNormal(two_roots)), "not yet built on a model"),
        (lambda: bb.Tempered(bb.Laplace(), scale=0), "scale must be above 0"),
        (lambda: bb.fit(SLOPE_ONLY, *SEPARATED, bb.Tempered(bb.ClosedForm())), "no closed form"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
