"""Nonlinear curves, splines, Gaussian processes and networks."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from flax import linen
from numpyro import sample
from numpyro.contrib.hsgp.approximation import hsgp_squared_exponential
from numpyro.contrib.module import random_flax_module

from benchmarks.corpus.entry import entry

KNOTS = np.linspace(-2, 2, 7)


def wave(rng, n):
    t = rng.uniform(-2, 2, n)
    return {"t": t}, np.sin(1.5 * t), rng.normal(np.sin(1.5 * t), 0.3)


def saturation(rng, n):
    dose = rng.uniform(0, 10, n)
    return {"dose": dose}, 3 * dose / (2 + dose), rng.normal(3 * dose / (2 + dose), 0.3)


@entry(saturation)
def emax(dose, effect=None):
    top, half = sample("top", dist.HalfNormal(5)), sample("half", dist.LogNormal(1, 1))
    sample(
        "obs", dist.Normal(top * dose / (half + dose), sample("sd", dist.HalfNormal())), obs=effect
    )


@entry(wave)
def penalised_spline(t, y=None):
    basis = jnp.maximum(1 - jnp.abs(t[:, None] - KNOTS) / (KNOTS[1] - KNOTS[0]), 0)
    heights = sample("roughness", dist.HalfNormal()) * sample("walk", dist.GaussianRandomWalk(1, 7))
    sample("obs", dist.Normal(basis @ heights, sample("sd", dist.HalfNormal())), obs=y)


@entry(wave)
def hilbert_space_gp(t, y=None):
    size, length = sample("size", dist.LogNormal(0, 0.5)), sample("length", dist.InverseGamma(8, 8))
    f = hsgp_squared_exponential(t, size, length, ell=3.5, m=8)
    sample("obs", dist.Normal(f, sample("sd", dist.HalfNormal())), obs=y)


def kernel(a, b, length):
    return jnp.exp(-0.5 * ((a[:, None] - b) / length) ** 2)


@entry(wave)
def inducing_point_gp(t, y=None):
    length = sample("length", dist.LogNormal(0, 0.2))
    root = jnp.linalg.cholesky(kernel(KNOTS, KNOTS, length) + 1e-4 * jnp.eye(7))
    f = kernel(t, KNOTS, length) @ jnp.linalg.solve(root.T, sample("u", dist.Normal().expand([7])))
    sample("obs", dist.Normal(f, sample("sd", dist.HalfNormal())), obs=y)


@entry(wave)
def exact_gp(t, y=None):
    covariance = kernel(t, t, sample("length", dist.LogNormal())) + 0.1 * jnp.eye(len(t))
    sample("obs", dist.MultivariateNormal(jnp.zeros(len(t)), covariance), obs=y)


@entry(wave, y=lambda y: y[:, None])
def small_network(X, Y):
    hidden = jnp.tanh(X @ sample("inner", dist.Normal().expand([X.shape[1], 3])))
    output = hidden @ sample("outer", dist.Normal().expand([3, 1]))
    assert output.shape == Y.shape
    sample("obs", dist.Normal(output, sample("sd", dist.HalfNormal())).to_event(1), obs=Y)


class Perceptron(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(1)(linen.tanh(linen.Dense(3)(x)))[..., 0]


@entry(wave)
def flax_network(x, y=None):
    network = random_flax_module("net", Perceptron(), dist.Normal(), input_shape=(1, x.shape[1]))
    sample("obs", dist.Normal(network(x), sample("sd", dist.HalfNormal())), obs=y)
