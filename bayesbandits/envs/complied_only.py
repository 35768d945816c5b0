"""The first extension of "Non-Compliant Bandits": an overridden round's reward is never seen."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from bayesbandits.envs.base import Env, Feedback, Round
from bayesbandits.envs.missing import Missing, missing


@dataclass(frozen=True, eq=False)
class CompliedOnly(Missing):
    """Make one with `complied_only`."""

    def respond(self, world: Any, drawn: Round, action: Array) -> Feedback:
        """The wrapped environment's feedback, with the reward unobserved after an override."""
        feedback = super().respond(world, drawn, action)
        return feedback._replace(
            observed=jnp.logical_and(feedback.observed, feedback.taken == action)
        )


def complied_only(env: Env) -> CompliedOnly:
    """`env` with rewards seen only when the proposed action is taken.

    Results still count every reward, and under one seed the worlds are those of `env`.

    Examples:
        >>> env = bb.envs.complied_only(bb.envs.synthetic())
    """
    return CompliedOnly(missing(env).env)
