"""The Laplace approximation: a Gaussian at the mode, found by damped Newton steps."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits.data.rows import Data
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.inference.modes import search
from bayesbandits.inference.newton import MOST_STEPS, climb
from bayesbandits.models.target import Target


@dataclass(frozen=True)
class Laplace:
    """N(mode, inverse Hessian) in unconstrained space, for any model.

    It suits posteriors that are nearly Gaussian, and misleads on skewed ones, such as a logistic
    model under separation or a hierarchy with few groups. `bb.diagnose` tells which you have.
    Where there are several modes, `bb.fit` takes the one with the most mass.

    Args:
        max_steps: The most evaluations of the Hessian in one climb.

    Examples:
        >>> policy = bb.CompTS(reward=bb.models.poisson(), inference=bb.Laplace())
    """

    max_steps: int = MOST_STEPS

    def __post_init__(self) -> None:
        _checks.count("max_steps", self.max_steps)

    def init(self, target: Target, key: Array) -> Gaussian:
        """A Gaussian that matches the prior."""
        return Gaussian.from_prior(target, converged=jnp.array(True))

    def refit(self, target: Target, data: Data, belief: Any, key: Array) -> Gaussian:
        """Climb from the centre of `belief`."""
        start = warm_start(target, belief)
        return climb(target, target.compressed(data), start, self.max_steps).gaussian

    def fit(self, target: Target, data: Data, key: Array) -> Gaussian:
        """Climb from dispersed starts, and take the mode with the most mass."""
        return search(target, data, key, max_steps=self.max_steps).heaviest


def warm_start(target: Target, belief: Any) -> Array:
    """The centre of `belief`; or the prior's, so that a funnel traps only one climb."""
    if target.is_log_concave:
        return belief.center
    return jnp.where(belief.info.get("converged", True), belief.center, target.prior_moments()[0])
