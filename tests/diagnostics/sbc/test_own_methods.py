"""Users' own inference methods: plain functions, and `bb.check`."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayesbandits as bb

MODEL = bb.models.linear(prior_scale=2.0, noise_scale=1.5, intercept=False)
X, Y = np.array([[1.0], [2.0], [-1.0]]), np.array([1.0, 3.0, 0.0])
VARIANCE = 1 / (1 / 4 + 6 / 2.25)
MEAN = VARIANCE * 7 / 2.25


def metropolis(log_density, start, key, walkers=128):
    densities = jax.vmap(log_density)

    def step(z, key):
        move_key, size_key, accept_key = jax.random.split(key, 3)
        size = 3 * z.std(axis=0) / 50 ** jax.random.uniform(size_key, (len(z), 1))
        moved = z + size * jax.random.normal(move_key, z.shape)
        gain = densities(moved) - densities(z)
        accepted = gain > -jax.random.exponential(accept_key, gain.shape)
        return jnp.where(accepted[:, None], moved, z), None

    z = start + jax.random.normal(key, (walkers, start.size))
    return jax.lax.scan(step, z, jax.random.split(key, 250))[0]


def test_a_function_in_fit_gives_the_exact_posterior_and_keeps_its_chains():
    def four_chains(log_density, start, key):
        return metropolis(log_density, start, key, 4000).reshape(4, 1000, -1)

    posterior = bb.fit(MODEL, X, Y, four_chains)
    weights = posterior.to_arviz(pointwise=False)["posterior"]["weights"].values
    assert weights.shape == (4, 1000, 1)
    assert weights.mean() == pytest.approx(MEAN, abs=0.04)
    assert weights.var() == pytest.approx(VARIANCE, rel=0.08)


def test_an_edited_function_is_compiled_again():
    def constant(log_density, start, key):
        return jnp.full((2, 1), value)

    for value in (1.0, 2.0):
        assert bb.fit(MODEL, X, Y, constant).draws(1)["weights"] == 2 * value


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda model, x: 0, r"Write method\(log_density, start, key\)"),
        (lambda log_density, start, key: start, r"\(count, 1\)"),
        (lambda log_density, start, key: {"weights": start}, "returned dict"),
        (lambda log_density, start, key: np.asarray(log_density(start)), "jax.numpy"),
        ("laplace", "must be a method"),
    ],
)
def test_a_wrong_function_is_told_the_form(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bb.fit(MODEL, X, Y, function)


class Exact(bb.ClosedForm):
    pass


class Unweighted(bb.ClosedForm):
    def refit(self, target, data, belief, key):
        rows = data.rows._replace(weight=(data.rows.weight > 0) * 1.0)
        return super().refit(target, replace(data, rows=rows), belief, key)


class Careless(bb.ClosedForm):
    def refit(self, target, data, belief, key):
        return super().refit(target, replace(data, start=0, summary=None), belief, key)


class Chatty(bb.ClosedForm):
    def refit(self, target, data, belief, key):
        return replace(super().refit(target, data, belief, key), info={"rows": data.stop})


def failed(report):
    return {rule for _, rule in report.failures}


def test_check_passes_an_exact_method_and_says_what_it_left_out():
    report = bb.check(Exact())
    assert report.ok
    assert ("linear", "runs in a policy") in report.passed
    assert "logistic, custom" in repr(report)


def test_check_names_a_change_of_shape_once():
    report = bb.check(Chatty())
    assert not report
    assert failed(report) == {"keeps its shape"}


@pytest.mark.slow
def test_check_names_exactly_the_rules_that_are_broken():
    assert failed(bb.check(Unweighted())) == {"weighs rows"}
    assert "reads only its own rows" in failed(bb.check(Careless()))
    assert "finds the posterior" in failed(bb.check(bb.Gram()))


def test_check_notices_a_dropped_summary():
    class Forgetful(bb.ClosedForm):
        def refit(self, target, data, belief, key):
            return super().refit(target, replace(data, summary=None), belief, key)

    assert failed(bb.check(Forgetful())) == {"uses the summary of old rows"}


@pytest.mark.slow
def test_a_function_keeps_the_contract_and_runs_in_an_agent():
    assert bb.check(metropolis)
    agent = bb.Agent(bb.LinTS(reward=MODEL, inference=metropolis), actions=["only"], seed=0)
    for x, y in zip(X, Y, strict=True):
        agent.observe(agent.decide(context=x), taken="only", reward=y)
    weights = agent.posterior("reward").draws()["weights"]
    assert weights.mean() == pytest.approx(MEAN, abs=0.15)
