"""Damped Newton steps up a log posterior, to the nearest mode."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import select
from bayesbandits.data.rows import Data
from bayesbandits.inference.beliefs.gaussian import Gaussian, covariance_factor
from bayesbandits.models.target import Target

MOST_STEPS = 200
# Newton stops within 0.003 posterior sds of the mode, then takes that last step too.
TOLERANCE = 1e-5


class Summit(NamedTuple):
    """Where a climb ended.

    Attributes:
        gaussian: The Laplace approximation there; info["converged"] says whether it is a mode.
        value: The log posterior there.
        steps: The evaluations of the Hessian that it took.
    """

    gaussian: Gaussian
    value: Array
    steps: Array


class _Point(NamedTuple):
    z: Array
    value: Array
    factor: Array
    step: Array
    decrement: Array  # the squared length of the step, in posterior sds
    definite: Array


def climb(target: Target, data: Data, start: Any, max_steps: int = MOST_STEPS) -> Summit:
    """Climb from `start` (size,), quartering any step that does not gain."""
    home, scale = (jnp.asarray(moment) for moment in target.prior_moments())
    # A start where the density is not finite is drawn in towards the prior's centre.
    blank = jnp.array(jnp.inf)
    first = _Point(home, -blank, jnp.diag(scale), start - home, blank, jnp.array(False))

    def step(state: tuple[_Point, Array, Array]) -> tuple[_Point, Array, Array]:
        best, length, steps = state
        z = best.z + length * best.step
        value, slope, precision = target.expand(z, data)
        factor, definite = covariance_factor(precision, definite=target.is_log_concave)
        white = slope @ factor
        trial = _Point(z, value, factor, factor @ white, white @ white, definite)
        better = jnp.isfinite(value + trial.decrement)
        better &= value >= best.value - 1e-13 * jnp.abs(value)
        return select(better, trial, best), jnp.where(better, 1.0, length / 4), steps + 1

    def unfinished(state: tuple[_Point, Array, Array]) -> Array:
        best, length, steps = state
        return (best.decrement > TOLERANCE) & (length > 1e-30) & (steps < max_steps)

    best, _, steps = jax.lax.while_loop(unfinished, step, (first, jnp.ones(()), jnp.array(0)))
    converged = (best.decrement < 1e-4) & best.definite
    mode = jnp.where(converged, best.z + best.step, best.z)
    return Summit(Gaussian(mode, best.factor, {"converged": converged}), best.value, steps)
