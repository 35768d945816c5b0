"""Regressions and varying effects."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import deterministic, plate, sample
from numpyro.infer.reparam import LocScaleReparam
from scipy.special import expit

from benchmarks.corpus.entry import entry, linear_world, plane

GAUSSIAN = linear_world(lambda eta: eta, lambda rng, eta: rng.normal(eta, 0.5))
SHOPS = np.array(["north", "south", "east", "west", "centre"])
LEVELS, SLOPES = np.array([-1.0, -0.4, 0.0, 0.5, 1.2]), np.array([0.9, 0.3, 0.6, 0.1, 0.7])


@entry(GAUSSIAN)
def named_covariates(a=None, b=None, response=None):
    mu = sample("level", dist.Normal(0, 1))
    if a is not None:
        mu += sample("slope_a", dist.Normal(0, 1)) * a
    if b is not None:
        mu += sample("slope_b", dist.Normal(0, 1)) * b
    sample(
        "obs", dist.Normal(deterministic("mu", mu), sample("sd", dist.Exponential())), obs=response
    )


@entry(
    linear_world(lambda eta: 20 + 5 * eta, lambda rng, eta: 20 + 5 * rng.normal(eta, 0.5)),
    lambda sites: 20 + 5 * sites["obs"]["fn"].mean,
)
def standardised_outcome(x, y=None):
    mu = sample("mean", dist.Normal()) + x @ sample("w", dist.Normal().expand([x.shape[1]]))
    sample("obs", dist.Normal(mu, sample("sd", dist.HalfNormal())).to_event(1), obs=(y - 20) / 5)


@entry(
    linear_world(lambda eta: np.exp(eta + 0.125), lambda rng, eta: rng.lognormal(eta, 0.5)),
    lambda sites: jnp.exp(sites["obs"]["fn"].mean + sites["obs"]["fn"].variance / 2),
)
def log_earnings(x, earnings=None):
    mu = sample("level", dist.Normal()) + x @ sample("w", dist.Normal().expand([x.shape[1]]))
    sample("obs", dist.Normal(mu, sample("sd", dist.HalfNormal())), obs=jnp.log(earnings))


@entry(
    linear_world(lambda eta: eta, lambda rng, eta: eta + 0.4 * rng.standard_t(3, len(eta))),
    lambda sites: sites["obs"]["fn"].loc,
)
def robust(x, y=None):
    mu = x @ sample("w", dist.Normal(0, 2).expand([x.shape[1]]).to_event(1))
    df, scale = sample("df", dist.Gamma(2, 0.1)), sample("scale", dist.HalfCauchy(1))
    sample("obs", dist.StudentT(df, mu, scale), obs=y)


@entry(linear_world(lambda eta: eta, lambda rng, eta: rng.normal(eta, 0.5 * np.exp(0.4 * eta))))
def unequal_noise(x, y=None):
    with plate("features", x.shape[1]):
        w, v = sample("w", dist.Normal()), sample("v", dist.Normal(0, 0.5))
    sd = jnp.exp(sample("log_sd", dist.Normal()) + x @ v)
    with plate("rows", len(x)):
        sample("obs", dist.Normal(x @ w, sd), obs=y)


def sparse_world(rng, n):
    x = rng.normal(size=(6, n))
    return {f"f{j}": column for j, column in enumerate(x)}, x[0], rng.normal(x[0], 0.5)


@entry(sparse_world)
def bayesian_lasso(X, Y):
    scale = sample("scale", dist.Gamma(2, 4))
    w = deterministic("w", scale * sample("unit", dist.Laplace().expand([X.shape[1]])))
    precision = sample("precision", dist.Gamma(3, 1))
    sample("obs", dist.Normal(jnp.dot(X, w), 1 / jnp.sqrt(precision)), obs=Y)


@entry(GAUSSIAN)
def with_a_param(x, y=None):
    sd = numpyro.param("sd", 0.5, constraint=dist.constraints.positive)
    sample("obs", dist.Normal(x @ sample("w", dist.Normal().expand([2])), sd), obs=y)


def shops(rng, n):
    shop, price = rng.integers(len(SHOPS), size=n), rng.normal(size=n)
    mean = LEVELS[shop] + SLOPES[shop] * price
    return {"shop": SHOPS[shop], "price": price}, mean, rng.normal(mean, 0.5)


@entry(shops)
def varying_intercepts(shop, price, n_shop, sales=None):
    center, spread = sample("center", dist.Normal()), sample("spread", dist.HalfNormal())
    with plate("shops", n_shop), numpyro.handlers.reparam(config={"level": LocScaleReparam()}):
        level = sample("level", dist.Normal(center, spread))
    mu = level[shop] + sample("slope", dist.Normal()) * price
    sample("obs", dist.Normal(mu, sample("sd", dist.HalfNormal())), obs=sales)


@entry(shops)
def correlated_slopes(shop, price, n_shop, sales=None):
    center = sample("center", dist.Normal().expand([2]))
    factor = sample("spread", dist.HalfNormal().expand([2]))[:, None] * sample(
        "correlation", dist.LKJCholesky(2, 2.0)
    )
    effects = center + sample("unit", dist.Normal().expand([n_shop, 2])) @ factor.T
    mu = effects[shop, 0] + effects[shop, 1] * price
    sample("obs", dist.Normal(mu, sample("sd", dist.HalfNormal())), obs=sales)


def schools(rng, n):
    (table, eta), school = plane(rng, n), rng.integers(len(LEVELS), size=n)
    chance = expit(1.5 * (eta + LEVELS[school]))
    return table | {"school": school}, chance, rng.binomial(1, chance)


@entry(schools)
def multilevel_logistic(X, school, passed=None):
    spread = sample("spread", dist.HalfNormal(2))
    level = spread * sample("unit", dist.Normal().expand([5]))
    logits = level[school] + X @ sample("w", dist.Normal(0, 2).expand([X.shape[1]]))
    sample("obs", dist.Bernoulli(logits=logits), obs=passed)


@entry(GAUSSIAN)
def centred_inside(x, y=None):
    mu = (x - x.mean(0)) @ sample("w", dist.Normal().expand([x.shape[1]]))
    sample("obs", dist.Normal(sample("level", dist.Normal()) + mu, 0.5), obs=y)


@entry(GAUSSIAN)
def measurement_error(a, b, y=None):
    true_a = sample("true_a", dist.Normal(a, 0.2))
    w = sample("w", dist.Normal().expand([2]))
    sample("obs", dist.Normal(w[0] * true_a + w[1] * b, 0.5), obs=y)
