"""The Laplace approximation: a Gaussian at the mode, found by damped Newton steps."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import select
from bayesbandits.data.rows import Data
from bayesbandits.inference.beliefs.gaussian import Gaussian, covariance_factor
from bayesbandits.models.target import Target

# Newton stops within 0.003 posterior sds of the mode, then takes that last step too.
TOLERANCE = 1e-5


class _Point(NamedTuple):
    z: Array
    value: Array
    factor: Array
    step: Array
    decrement: Array  # the squared length of the step, in posterior sds
    definite: Array


@dataclass(frozen=True)
class Laplace:
    """N(mode, inverse Hessian) in unconstrained space, for any model.

    It suits posteriors that are nearly Gaussian, and misleads on skewed ones, such as a logistic
    model under separation or a hierarchy with few groups. `bb.diagnose` tells which you have.

    Args:
        max_steps: The most evaluations of the Hessian in one refit.
    """

    max_steps: int = 200

    def __post_init__(self) -> None:
        _checks.count("max_steps", self.max_steps)

    def init(self, target: Target, key: Array) -> Gaussian:
        """A Gaussian that matches the prior."""
        return Gaussian.from_prior(target, converged=jnp.array(True))

    def refit(self, target: Target, data: Data, belief: Any, key: Array) -> Gaussian:
        """Climb from the centre of `belief`, quartering any step that does not gain."""
        data = target.compressed(data)
        home, scale = (jnp.asarray(moment) for moment in target.prior_moments())
        # A start where the density is not finite is halved towards the prior's centre.
        blank = jnp.array(jnp.inf)
        start = _Point(home, -blank, jnp.diag(scale), belief.center - home, blank, jnp.array(False))
        if not target.is_log_concave:
            # A search that ran down a funnel must not trap the next one.
            fresh = ~belief.info.get("converged", jnp.array(True))
            start = start._replace(step=jnp.where(fresh, 0.0, start.step))

        def climb(state: tuple[_Point, Array, Array]) -> tuple[_Point, Array, Array]:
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
            return (best.decrement > TOLERANCE) & (length > 1e-30) & (steps < self.max_steps)

        best, _, _ = jax.lax.while_loop(unfinished, climb, (start, jnp.ones(()), jnp.array(0)))
        converged = (best.decrement < 1e-4) & best.definite
        mode = jnp.where(converged, best.z + best.step, best.z)
        return Gaussian(mode, best.factor, {"converged": converged})
