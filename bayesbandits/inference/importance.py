"""Check a belief against its posterior by importance weighting. Pure, so a refit can call it."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits.data.rows import Data
from bayesbandits.inference.base import Belief
from bayesbandits.models.target import Target

MOST_KHAT = 0.7
EVEN_SHARE = 0.9
BATCH = 256  # draws evaluated at a time


class Limits(NamedTuple):
    """How far a mean may be off, in true sds, and by what factor an sd, either way."""

    shift: float = 0.5
    ratio: float = 4 / 3


class Weighted(NamedTuple):
    """Draws z (S, size) from a belief, their weights p/q (S,) that sum to 1, and Pareto k-hat."""

    z: Any
    weights: Any
    khat: Any

    @classmethod
    def evenly(cls, z: Any) -> "Weighted":
        """Draws from the posterior itself."""
        return cls(z, np.full(len(z), 1 / len(z)), 0.0)

    @property
    def effective_draws(self) -> Any:
        """How many equally weighted draws these are worth."""
        return 1 / (self.weights @ self.weights)

    @property
    def is_even(self) -> Any:
        """Whether the weights move next to nothing, whatever the shape of their tail."""
        return self.effective_draws >= EVEN_SHARE * self.weights.size

    @property
    def is_unstable(self) -> Any:
        """Whether the weights are uneven and so heavy-tailed that their averages mean little."""
        return ~((self.khat <= MOST_KHAT) | self.is_even)


class Errors(NamedTuple):
    """For each quantity, (held mean − true mean) / true sd, and held sd / true sd."""

    shift: Any
    ratio: Any

    @classmethod
    def between(cls, held: Any, true: Any, weights: Any) -> "Errors":
        """From held draws (S, m), and true draws (T, m) with weights (T,). NumPy or JAX."""
        mean = weights @ true
        sd = (weights @ (true - mean) ** 2) ** 0.5 + 1e-150
        return cls((held.mean(0) - mean) / sd, held.std(0) / sd)


def weigh(target: Target, data: Data, belief: Belief, noise: Array) -> Weighted:
    """Draw from a belief that has a density, with `noise` (S, noise_size), and weigh the draws."""
    data = target.compressed(data)
    z = jax.vmap(belief.draw)(noise)
    log_p = jax.lax.map(lambda z: target.log_posterior(z, data), z, batch_size=BATCH)
    log_ratios = log_p - jax.vmap(belief.log_density)(z)
    log_ratios = jnp.where(jnp.isfinite(log_ratios), log_ratios, -jnp.inf)
    weights = jax.nn.softmax(log_ratios)
    return Weighted(z, weights, pareto_khat(weights))


def pareto_khat(weights: Array) -> Array:
    """The tail shape of importance weights (S,): above 0.7 their averages cannot be trusted.

    Zhang and Stephens' estimate, as ArviZ computes it, which cannot run inside `jit`. It is 0
    for weights that are constant up to rounding, and infinite where a few take everything.
    """
    count = int(min(weights.size / 5, 3 * math.sqrt(weights.size)))
    top = jax.lax.top_k(weights, count + 1)[0][::-1] * weights.size
    excess, grid = top[1:] - top[0], 30 + math.isqrt(count)
    quartile = excess[int(count / 4 - 0.5)]
    rates = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
    shapes = jnp.log1p(-rates[:, None] * excess).mean(1)
    rate = jax.nn.softmax(count * (jnp.log(-rates / shapes) - shapes - 1)) @ rates
    khat = (jnp.log1p(-rate * excess).sum() + 5) / (count + 10)  # ten prior draws at 0.5
    return jnp.where(top[-1] < 1 + 1e-4, 0.0, jnp.where(jnp.isnan(khat), jnp.inf, khat))
