"""Users' NumPyro models: what they may do, and the errors for what they may not."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import potential_energy
from truth import pooled_reward, ridge

import bayesbandits as bb

X, Y = np.random.default_rng(0).normal(size=(20, 2)), np.random.default_rng(1).normal(size=20)


def slope(x):
    return x @ numpyro.sample("w", dist.Normal().expand([x.shape[1]]).to_event(1))


def observe(mean, y):
    numpyro.sample("y", dist.Normal(mean), obs=y)


def unobserved(x, y=None):
    observe(slope(x), None)


def no_outcome(x, y=None):
    slope(x)


def latent_per_row(x, y=None):
    observe(numpyro.sample("effect", dist.Normal().expand([len(x)]).to_event(1)), y)


def discrete_latent(x, y=None):
    observe(slope(x) * numpyro.sample("switch", dist.Bernoulli(0.5)), y)


def in_scan(x, y=None):
    def step(level, _):
        return numpyro.sample("walk", dist.Normal(level)), None

    observe(scan(step, 0.0, None, length=3)[0], y)


def subsampled(x, y=None):
    with numpyro.plate("rows", len(x), subsample_size=5) as chosen:
        observe(slope(x[chosen]), y[chosen])


def moving_bound(x, y=None):
    numpyro.sample("y", dist.Uniform(-9, numpyro.sample("top", dist.LogNormal())), obs=y)


def counts_by_numpy(x, y=None):
    observe(numpyro.sample("level", dist.Normal().expand([len(np.unique(x))]))[0], y)


def changes_with_size(x, y=None):
    observe(slope(x) * (2 if len(x) > 15 else 1), y)


def standardises(x, y=None):
    observe(slope(x), (y - y.mean()) / y.std())


def across_rows(x, y=None):
    observe(slope(x - x.mean(0)), y)


def prior_from_data(x, y=None):
    observe(numpyro.sample("level", dist.Normal(y.mean())) + slope(x), y)


def trailing_axis(x, y=None):
    observe(slope(x)[:, None] * x, y)


def wrong_mean(x, y=None):
    numpyro.deterministic("mean", x)
    observe(slope(x), y)


def plain_numpy(x, y=None):
    observe(slope(np.asarray(x)), y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (unobserved, "'y' is not observed.*obs=y"),
        (no_outcome, "No site is observed"),
        (latent_per_row, "'effect' has shape.*number of rows"),
        (discrete_latent, "'switch' is a discrete latent.*Sum it out"),
        (in_scan, "'walk' is a latent inside NumPyro's scan.*cumsum"),
        (subsampled, "'rows' subsamples"),
        (moving_bound, "'y' can take depend on the latents"),
        (counts_by_numpy, "declare an argument `n_city`"),
        (changes_with_size, "NumPyro's value for a table differs"),
        (standardises, "'y' of one row depends on the other rows"),
        (lambda dose, age, y: None, "'age' matches none of the columns.*inputs="),
        (across_rows, "'y' of one row depends on the other rows"),
        (prior_from_data, "'level' depends on the data"),
        (trailing_axis, "failed on x of shape|one number a row"),
        (wrong_mean, "'mean' has shape"),
        (plain_numpy, "use jax.numpy"),
        (lambda x: None, r"Write model\(x, y=None\)"),
        (pooled_reward, "no named actions"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_broken_contract_names_the_site_and_the_fix(model, message):
    with pytest.raises(bb.ModelError, match=message):
        bb.fit(model, X, Y, bb.Laplace())


def test_compliance_must_be_binary():
    with pytest.raises(bb.ModelError, match="compliance model must take exactly 0 and 1"):
        bb.simulate(bb.envs.synthetic(), bb.CompTS(compliance=bb.models.linear()), 1)


def test_density_equals_numpyros_with_constraints_plates_and_factors():
    def model(x, y=None):
        share = numpyro.sample("share", dist.Dirichlet(jnp.ones(2)))
        top = numpyro.sample("top", dist.Gamma(3, 1))
        noise = numpyro.sample("noise", dist.Uniform(0, top))
        with numpyro.plate("columns", 2):
            w = numpyro.sample("w", dist.Normal(0, top))
        numpyro.factor("gentle", -jnp.sum(w**2))
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Normal(x @ (w * share), noise), obs=y)

    posterior = bb.fit(model, X, Y, bb.Laplace())
    z = np.array([0.3, 0.8, -0.2, 0.5, -1.0])
    free = {"share": z[:1], "top": z[1], "noise": z[2], "w": z[3:]}
    with jax.enable_x64(True):
        expected = -potential_energy(model, (X, Y), {}, free)
        assert posterior.target.log_posterior(z, posterior.data) == pytest.approx(expected)
    draws = posterior.draws()
    assert (draws["noise"] < draws["top"]).all()
    np.testing.assert_allclose(draws["share"].sum(1), 1)


def test_a_mean_site_is_the_mean_response():
    def model(x, y=None):
        eta = slope(x)
        numpyro.deterministic("mean", 10 + eta)
        observe(eta, y)

    posterior = bb.fit(model, X, Y, bb.Laplace())
    np.testing.assert_allclose(posterior.quantile([[0.0, 0]], 0.5), 10)
    assert set(posterior.draws()) == {"w", "mean"}


def test_an_edited_model_is_never_served_from_a_stale_compilation():
    settings = {"level": np.array([5.0, 5.0])}

    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(settings["level"], 1e-3).to_event(1))
        observe(x @ w, y)

    first = bb.fit(model, X, Y, bb.Laplace())
    assert bb.fit(model, X, Y, bb.Laplace()).target == first.target
    settings["level"] = np.array([-5.0, -5.0])
    second = bb.fit(model, X, Y, bb.Laplace())
    assert first.draws()["w"].mean() == pytest.approx(5, abs=0.01)
    assert second.draws()["w"].mean() == pytest.approx(-5, abs=0.01)


def test_a_model_sees_its_own_columns_in_its_own_order():
    def model(x, y=None):
        observe(slope(x), y)

    exact, _ = ridge(X, X @ [3, -3], 1, 1)
    frame = pd.DataFrame({"a": X[:, 0], "junk": Y, "b": X[:, 1]})
    posterior = bb.fit(bb.models.custom(model, ["b", "a"]), frame, X @ [3, -3], bb.Laplace())
    np.testing.assert_allclose(posterior.draws()["w"].mean(0), exact[::-1], atol=0.03)


@pytest.mark.slow
def test_a_joint_model_is_fitted_with_its_actions():
    action = np.tile(["push", "email", "sms", "sms"], 5)
    posterior = bb.fit(pooled_reward, X, (action == "push") * 2.0, bb.Laplace(), action=action)
    medians = [posterior.quantile([[0, 0]], 0.5, action=a)[0] for a in ("email", "push")]
    np.testing.assert_allclose(medians, [0, 2], atol=0.2)
    assert list(posterior.to_arviz(10)["posterior"]["level"]["action"]) == ["email", "push", "sms"]
