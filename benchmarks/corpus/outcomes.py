"""Counts, shares, ratings, mixtures and survival times."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import sample
from scipy.special import expit, softmax

from benchmarks.corpus.entry import entry, linear_world, plane

CUTS, LIMIT = np.array([-1.5, 0.0, 1.5]), 1.0


def predictor(x, name=""):
    w = sample(f"w{name}", dist.Normal().expand([x.shape[1]]))
    return sample(f"level{name}", dist.Normal()) + x @ w


def exposures(rng, n):
    (table, eta), years = plane(rng, n), rng.uniform(1, 3, n)
    return table | {"years": years}, years * np.exp(eta), rng.poisson(years * np.exp(eta))


@entry(exposures)
def poisson_with_exposure(x, years, claims=None):
    sample("obs", dist.Poisson(years * jnp.exp(predictor(x))), obs=claims)


@entry(linear_world(np.exp, lambda rng, eta: rng.poisson(rng.gamma(4, np.exp(eta) / 4))))
def negative_binomial(x, y=None):
    shape = sample("shape", dist.Gamma(2, 0.5))
    sample("obs", dist.NegativeBinomial2(jnp.exp(predictor(x)), shape), obs=y)


@entry(
    linear_world(
        lambda eta: 0.7 * np.exp(1 + eta),
        lambda rng, eta: rng.poisson(np.exp(1 + eta)) * (rng.random(len(eta)) < 0.7),
    )
)
def zero_inflated_poisson(x, y=None):
    gate = sample("gate", dist.Beta(2, 2))
    sample("obs", dist.ZeroInflatedPoisson(gate, jnp.exp(predictor(x))), obs=y)


def doses(rng, n):
    dose, animals = rng.normal(size=n), rng.integers(4, 9, n)
    chance = expit(1.5 * dose)
    return {"dose": dose, "animals": animals}, animals * chance, rng.binomial(animals, chance)


@entry(doses)
def bioassay(dose, animals, deaths=None):
    logits = sample("alpha", dist.Normal(0, 2)) + sample("beta", dist.Normal(0, 5)) * dose
    sample("obs", dist.Binomial(animals, logits=logits), obs=deaths)


@entry(linear_world(expit, lambda rng, eta: rng.beta(12 * expit(eta), 12 * expit(-eta))))
def beta_regression(x, share=None):
    precision = sample("precision", dist.Gamma(2, 0.2))
    sample("obs", dist.BetaProportion(jax.nn.sigmoid(predictor(x)), precision), obs=share)


@entry(
    linear_world(
        lambda eta: 1 + expit(2 * eta[:, None] - CUTS).sum(1),
        lambda rng, eta: 1 + np.searchsorted(CUTS, rng.logistic(2 * eta)),
    ),
    lambda sites: sites["obs"]["fn"].probs @ np.arange(1, 5),
)
def ordinal_stars(x, stars=None):
    ordered = dist.TransformedDistribution(
        dist.Normal().expand([3]), dist.transforms.OrderedTransform()
    )
    eta = x @ sample("w", dist.Normal(0, 2).expand([x.shape[1]]))
    sample("obs", dist.OrderedLogistic(eta, sample("cuts", ordered)), obs=stars - 1)


@entry(
    linear_world(
        lambda eta: softmax(np.outer(eta, [0, 1.5, 3]), axis=1) @ np.arange(3),
        lambda rng, eta: rng.gumbel(np.outer(eta, [0, 1.5, 3])).argmax(1),
    ),
    lambda sites: sites["obs"]["fn"].probs @ np.arange(3),
)
def multinomial_logit(x, basket=None):
    w = sample("w", dist.Normal(0, 2).expand([x.shape[1], 2]))
    sample("obs", dist.Categorical(logits=jnp.pad(x @ w, [(0, 0), (1, 0)])), obs=basket)


@entry(
    linear_world(
        lambda eta: eta + 0.9,
        lambda rng, eta: rng.normal(eta + 3 * (rng.random(len(eta)) < 0.3), 0.4),
    )
)
def mixture_of_lines(x, y=None):
    weights = sample("weights", dist.Dirichlet(2 * jnp.ones(2)))
    means = predictor(x)[:, None] + jnp.array([0, 1]) * sample("gap", dist.LogNormal(1, 0.3))
    lines = dist.Normal(means, sample("sd", dist.HalfNormal()))
    sample("obs", dist.MixtureSameFamily(dist.Categorical(weights), lines), obs=y)


@entry(linear_world(lambda eta: eta, lambda rng, eta: rng.normal(eta, 0.5)))
def enumerated_mixture(x, y=None):
    eta, sd = predictor(x), sample("sd", dist.HalfNormal().expand([2]))
    with numpyro.plate("rows", len(x)):
        kind = sample("kind", dist.Categorical(jnp.ones(2) / 2), infer={"enumerate": "parallel"})
        sample("obs", dist.Normal(eta, sd[kind]), obs=y)


@entry(
    linear_world(
        lambda eta: expit(2 * eta) * np.exp(0.3 * eta + 0.08),
        lambda rng, eta: rng.binomial(1, expit(2 * eta)) * rng.lognormal(0.3 * eta, 0.4),
    ),
    lambda sites: sites["buys"]["fn"].mean * sites["obs"]["fn"].mean,
)
def hurdle_revenue(x, revenue=None):
    sample("buys", dist.Bernoulli(logits=predictor(x, "_buys")), obs=revenue > 0)
    amount = dist.LogNormal(predictor(x), sample("sd", dist.HalfNormal()))
    sample("obs", amount.mask(revenue > 0), obs=jnp.where(revenue > 0, revenue, 1))


@entry(linear_world(lambda eta: eta, lambda rng, eta: rng.normal(eta, 0.5).clip(max=LIMIT)))
def tobit(x, y=None):
    demand = dist.Normal(predictor(x), sample("sd", dist.HalfNormal()))
    with numpyro.handlers.mask(mask=y < LIMIT):
        sample("obs", demand, obs=y)
    numpyro.factor("sold_out", jnp.where(y < LIMIT, 0, demand.log_cdf(2 * demand.loc - LIMIT)))


def lifetimes(rng, n):
    table, eta = plane(rng, n)
    time, end = np.exp(eta) * rng.weibull(2, n), rng.exponential(4, n)
    return table | {"censored": time > end}, 0.8862 * np.exp(eta), np.minimum(time, end)


@entry(lifetimes)
def weibull_survival(x, censored, time=None):
    life = dist.Weibull(jnp.exp(predictor(x)), sample("shape", dist.LogNormal(0.5, 0.5)))
    with numpyro.handlers.mask(mask=~censored):
        sample("obs", life, obs=time)
    with numpyro.handlers.mask(mask=censored):
        sample("survived", dist.Bernoulli(1 - life.cdf(time)), obs=1)
