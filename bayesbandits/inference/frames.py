"""Coordinates u, with z = mean + factor·u, in which a posterior has about unit scale.

One step size then serves a sampler however far the posterior has narrowed.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import on_cpu, select
from bayesbandits.data.rows import Data
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.inference.methods.laplace import Laplace
from bayesbandits.models.target import Target

MOST_WIDENING = 5.0
CPU_BLOCK = 32  # rows at a time: the chains already fill the vector units, and padding is wasted


def fresh_chains(target: Target, data: Data, count: int, key: Array) -> tuple[Gaussian, Array]:
    """The frame of the heaviest mode, or else of the prior, and starts u (count, size) in it."""
    search_key, key = jax.random.split(key)
    center, scale = target.prior_moments()
    unit = Gaussian(jnp.asarray(center), jnp.diag(jnp.minimum(scale, 1.0)))
    laplace = Laplace().fit(target, data, search_key)
    frame = select(_is_sound(target, laplace), Gaussian(laplace.mean, laplace.factor), unit)
    return frame, jax.random.normal(key, (count, target.size))


def resumed_chains(
    target: Target, data: Data, belief: Particles, key: Array
) -> tuple[Gaussian, Array]:
    """The frame of the nearest mode, or else of `belief`, and its draws u resampled."""
    start_key, resample_key = jax.random.split(key)
    spread = Gaussian(belief.z.mean(0), jnp.diag(belief.z.std(0) + 1e-8))
    laplace = Laplace().refit(target, data, belief, key)
    is_sound = _is_sound(target, laplace)
    frame = select(is_sound, Gaussian(laplace.mean, laplace.factor), spread)
    u = jnp.linalg.solve(frame.factor, (resampled(belief, resample_key) - frame.mean).T).T
    # Chains that the new rows have left far behind start again from the Laplace draws.
    lost = is_sound & (jnp.median(jnp.mean(u**2, axis=1)) > 9)
    return frame, jnp.where(lost, jax.random.normal(start_key, u.shape), u)


def resampled(belief: Particles, key: Array) -> Array:
    """As many equally weighted draws, by systematic resampling."""
    count = len(belief.weights)
    return belief.at((jnp.arange(count) + jax.random.uniform(key)) / count)


def for_many_chains(data: Data) -> Data:
    """`data` in the blocks that suit many chains side by side."""
    return replace(data, block=min(data.block, CPU_BLOCK)) if on_cpu() else data


def _is_sound(target: Target, laplace: Gaussian) -> Array:
    """Whether Newton found a mode, and not the flat floor of a funnel, far wider than the prior."""
    if target.is_log_concave or not target.has_proper_prior:
        return laplace.info["converged"]
    widths = jnp.linalg.norm(laplace.factor, axis=1) / target.prior_moments()[1]
    return laplace.info["converged"] & (widths.max() < MOST_WIDENING)
