"""Draws, means and quantiles of the mean response under one belief."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import as_key, once
from bayesbandits.data.rows import Rows
from bayesbandits.inference.base import Belief, LinearBelief
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.softmax import SoftmaxTarget
from bayesbandits.models.target import Target


def has_marginals(target: Target, belief: Belief) -> bool:
    """Whether the linear predictor of a row has a known distribution."""
    return isinstance(target, LinearTarget) and isinstance(belief, LinearBelief)


def marginal(target: Any, belief: Any, x: Array) -> tuple[Array, Array, Array | None]:
    """The location, scale and degrees of freedom (None: normal) of η at features x (..., d)."""
    offset, design = target.design(x)
    location, scale, dof = belief.marginal(design)
    return offset + location, scale, dof


def means(target: Target, z: Array, x: Array, action: Array) -> Array:
    """The mean response (n,) of rows x (n, d) at one z."""
    return jax.vmap(target.mean, (None, 0, 0))(z, x, action)


def pointwise(target: Target, z: Array, rows: Rows, words: Array) -> tuple[Array, Array, Array]:
    """For each draw and row (S, n): the log likelihood, a simulated y or NaN, and the mean."""

    def one(z: Array, row: Rows, key: Array) -> tuple[Array, Array, Array]:
        query = z, row.x, row.action
        simulated = target.sample_y(*query, key) if target.simulates_y else jnp.array(jnp.nan)
        return target.log_likelihood(z, row), simulated, target.mean(*query)

    keys = jax.random.split(as_key(words), (len(z), len(rows.y)))
    return jax.vmap(jax.vmap(one, (None, 0, 0)), (0, None, 0))(z, rows, keys)


def draw_marginal(target: Any, belief: Any, x: Array, noise: Array) -> Array:
    """One draw of the mean response at one row, from two normals, without drawing all of z."""
    location, scale, dof = marginal(target, belief, x)
    step = noise[0]
    if dof is not None:  # Bailey's polar method for Student's t
        radius = noise @ noise / dof
        step *= jnp.sqrt(jnp.expm1(radius) / radius)
    return target.family.inverse_link(location + scale * step)


def expected(target: Target, belief: Belief, x: Array, action: Array) -> Array:
    """A point prediction (n,): at the centre of a Gaussian, or averaged over draws."""
    if isinstance(belief, LinearBelief):
        return means(target, belief.center, x, action)
    z, weights = belief.points()
    return weights @ jax.vmap(means, (None, 0, None, None))(target, z, x, action)


def bounds(target: Any, belief: Belief, x: Array, action: Array, score: Any) -> Array:
    """The quantiles (2, n) of the mean response at levels Φ(−score) and Φ(score).

    `score` may be a function of how many observations (n,) the belief is worth at each row:
    Var(y) / Var(mean response). From P draws, the levels are kept within 1/P and 1 − 1/P.
    """
    sides = jnp.array([[-1.0], [1.0]])
    if has_marginals(target, belief):
        location, scale, dof = marginal(target, belief, x)
        if callable(score):
            slope = target.family.variance(target.family.inverse_link(location))
            score = score(target.noise(belief.center) ** 2 / (slope * scale**2))
        if dof is not None:  # Student's t quantile, within 1% from 4 degrees of freedom to 0.99
            stretch = jnp.expm1(score**2 * (dof - 1.5) / (dof - 1) ** 2)
            score = once(jnp.sign(score) * jnp.sqrt(dof * stretch))
        return target.family.inverse_link(location + sides * score * scale)
    values, noise, weights = _responses(target, belief, x, action)
    if callable(score):
        worth = weights @ noise / (weights @ (values - weights @ values) ** 2)
        score = score(jnp.nan_to_num(worth, nan=1.0))
    level = jnp.clip(jax.scipy.special.ndtr(score), 1 / weights.size, 1 - 1 / weights.size)
    return sides * jax.vmap(lambda side: _quantile(side * values, weights, level))(sides[:, 0])


def _responses(target: Any, belief: Belief, x: Array, action: Array) -> tuple[Array, Array, Array]:
    """The mean and variance of y (P, n) at the belief's points, and their weights (P,)."""
    if isinstance(target, SoftmaxTarget) and isinstance(belief, Gaussian):
        # Named actions share one context, so K logits are drawn in place of all weights.
        center, spread = (target.logits(part, x[0]) for part in (belief.mean, belief.factor))
        logits, weights = Gaussian(center, jnp.linalg.cholesky(spread @ spread.T)).points()
        chances = once(jax.nn.softmax(logits)[:, action])
        return chances, chances * (1 - chances), weights
    z, weights = belief.points()
    values, noise = jax.vmap(lambda z: jax.vmap(target.response, (None, 0, 0))(z, x, action))(z)
    return values, noise, weights


def _quantile(values: Array, weights: Array, level: Array) -> Array:
    """The weighted quantile of each column of values (P, n), by bisection: sorting is slower."""

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        reached = weights @ (values <= middle) >= level - 1e-9
        return jnp.where(reached, low, middle), jnp.where(reached, middle, high)

    _, high = jax.lax.fori_loop(0, 14, halve, (values.min(0), values.max(0)))
    return jnp.where(values <= high, values, -jnp.inf).max(0)
