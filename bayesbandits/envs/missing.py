"""Hide some of any environment's rewards from the policy."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits.envs.base import Env, Feedback, Round, Wrapper

Chance = Callable[[Array], Any]


@dataclass(frozen=True, eq=False)
class Missing(Wrapper):
    """An environment whose rewards are delivered but not always seen. Make one with `missing`."""

    rate: float = 0.0
    by_context: Chance | None = None
    by_reward: Chance | None = None

    def offer(self, world: Any, t: Array, key: Array) -> Round:
        """The wrapped environment's round, unchanged, and the uniform that decides a loss."""
        drawn = self.env.offer(world, t, key)
        # A number of its own for each layer, so that nested wrappers drop independently.
        uniform = jax.random.uniform(jax.random.fold_in(key, 2**31 - self._depth))
        return drawn._replace(hidden=(drawn.hidden, uniform))

    def respond(self, world: Any, drawn: Round, action: Array) -> Feedback:
        """The wrapped environment's feedback, with the reward perhaps unobserved."""
        hidden, uniform = drawn.hidden
        feedback = self.env.respond(world, drawn._replace(hidden=hidden), action)
        kept = jnp.asarray(1 - self.rate)
        if self.by_context is not None:
            x = drawn.x if drawn.x.ndim == 1 else drawn.x[action]
            kept *= 1 - _chance("by_context", self.by_context(x))
        if self.by_reward is not None:
            kept *= 1 - _chance("by_reward", self.by_reward(jnp.asarray(feedback.reward, float)))
        return feedback._replace(observed=jnp.logical_and(feedback.observed, uniform < kept))

    @property
    def _depth(self) -> int:
        return 1 + (self.env._depth if isinstance(self.env, Missing) else 0)


def _chance(name: str, value: Any) -> Array:
    if jnp.ndim(value):
        raise ValueError(f"{name} must return one probability, got shape {np.shape(value)}.")
    return jnp.clip(jnp.asarray(value, float), 0.0, 1.0)


def check_rate(name: str, rate: Any) -> float:
    """`rate` as a share of rewards from 0 to 1."""
    if isinstance(rate, bool) or not isinstance(rate, numbers.Real) or not 0 <= float(rate) <= 1:
        raise ValueError(f"{name} must be a share from 0 to 1, such as 0.5, got {rate!r}.")
    return float(rate)


def missing(
    env: Env,
    rate: float = 0.0,
    *,
    by_context: Chance | None = None,
    by_reward: Chance | None = None,
) -> Missing:
    """Drop rewards at random, by context or by their own value.

    The policy still sees the context and the action taken, and results still count the reward.
    Under one seed the worlds are those of `env`, so results with and without losses are paired.
    Several causes act independently.

    Args:
        env: Any environment.
        rate: The chance that any reward is lost.
        by_context: A JAX function from the context (d,), or the proposed candidate's features,
            to the chance of a loss, such as `lambda x: 0.9 * (x[0] > 0)`.
        by_reward: A JAX function from the reward to the chance of a loss. Such rewards are not
            missing at random, and bias every policy's estimates.

    Chances that the functions return are clipped to [0, 1].

    Examples:
        >>> env = bb.envs.missing(bb.envs.synthetic(), rate=0.5)
    """
    for name, function in (("by_context", by_context), ("by_reward", by_reward)):
        if function is not None and not callable(function):
            raise TypeError(
                f"{name} must be a function that returns a probability, got {function!r}. "
                "For a constant one use rate=."
            )
    return Missing(env, check_rate("rate", rate), by_context, by_reward)
