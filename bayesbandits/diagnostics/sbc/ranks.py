"""Where a true value falls among a belief's draws, as a number that should be uniform."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import select
from bayesbandits.inference.base import Belief
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.inference.methods.auto import Either

DRAWS = 256


class Trials(NamedTuple):
    """What some simulations measured.

    Attributes:
        ranks: By quantity, (simulations, horizons, elements); NaN where a fit was not finite.
        regret: The cumulative regret (simulations, horizons), or None without a bandit.
    """

    ranks: dict[str, Any]
    regret: Any = None


def weighted_draws(belief: Belief, key: Array) -> tuple[Array, Array]:
    """At most `DRAWS` draws (P, size) and their weights. Long chains are thinned."""
    if isinstance(belief, Either):
        z, weights = weighted_draws(belief.particles, key)
        padded = jnp.resize(z, (DRAWS, z.shape[1])), jnp.pad(weights, (0, DRAWS - len(weights)))
        return select(belief.info["escalated"], padded, weighted_draws(belief.gaussian, key))
    if isinstance(belief, Particles):
        stride = -(-len(belief.weights) // DRAWS)
        weights = belief.weights[::stride]
        return belief.z[::stride], weights / weights.sum()
    noise = jax.random.normal(key, (DRAWS, belief.noise_size))
    return jax.vmap(belief.draw)(noise), jnp.full(DRAWS, 1 / DRAWS)


def rank(truth: Array, draws: Array, weights: Array, key: Array) -> Array:
    """The jittered rank (m,) in (0, 1) of each true value (m,) among its draws (P, m).

    With equal weights this is (draws below + U) / (P + 1), exactly uniform for a right posterior;
    whole-number ranks would fail a uniformity test. With others, the truth takes the weight that
    a resampled draw has on average. Ties are broken at random.
    """
    own = weights @ weights
    below, tied = weights @ (draws < truth), weights @ (draws == truth)
    jitter = jax.random.uniform(key, truth.shape, minval=1e-9, maxval=1 - 1e-9)
    broken = jnp.isnan(draws).any(axis=0) | jnp.isnan(truth)
    return jnp.where(broken, jnp.nan, (below + jitter * (tied + own)) / (1 + own))
