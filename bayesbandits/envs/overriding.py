"""Worlds in which a refused action gives way to a random compliant one."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import once
from bayesbandits.envs.base import Feedback, Round


class Hidden(NamedTuple):
    """A round's mean rewards f (K,), chances of complying g (K,), two uniforms and its noise."""

    reward: Array
    compliance: Array
    uniform: Array
    noise: Array


class Overriding(abc.ABC):
    """An environment given by its features, f and g.

    An action complies with probability g. If it does not, other actions are tried at random
    until one complies, so action j replaces it with probability ∝ g_j; if none can, any does.
    The reward is the taken action's f plus Gaussian noise of sd `noise_scale`.

    Examples:
        >>> import jax, jax.numpy as jnp
        >>> class Dosing(bb.envs.Overriding):
        ...     noise_scale = 0.3
        ...
        ...     def reset(self, key):
        ...         return jax.random.uniform(key)  # this run's best dose
        ...
        ...     def actions(self, best, t, key):
        ...         dose = jnp.linspace(0, 1, 11)
        ...         return dose[:, None], 1 - (dose - best) ** 2, 1 - dose / 2
        >>> result = bb.simulate(Dosing(), bb.Uniform(), rounds=100, runs=2)
    """

    noise_scale: float = 0.5

    @abc.abstractmethod
    def reset(self, key: Array) -> Any:
        """Draw what stays fixed for a run."""

    @abc.abstractmethod
    def actions(self, world: Any, t: Array, key: Array) -> tuple[Array, Array, Array]:
        """Draw a round's features, (K, d) or (d,), with f (K,) and g (K,)."""

    def offer(self, world: Any, t: Array, key: Array) -> Round:
        """Draw a round and work out what each proposal is worth."""
        action_key, noise_key = jax.random.split(key)
        x, reward, compliance = self.actions(world, t, action_key)
        uniform = once(jax.random.uniform(noise_key, (3,), minval=1e-16))
        noise = once(self.noise_scale * 2**0.5 * jax.lax.erf_inv(2 * uniform[2] - 1))
        odds = _odds(compliance)
        replaced = (odds @ reward - odds * reward) / (odds.sum() - odds)
        value = replaced + compliance * (reward - replaced)
        return Round(x, value, Hidden(reward, compliance, uniform, noise), compliance * reward)

    def respond(self, world: Any, drawn: Round, action: Array) -> Feedback:
        """Take the action or its replacement."""
        reward, compliance, uniform, noise = drawn.hidden

        def other() -> Array:
            odds = jnp.where(jnp.arange(reward.size) == action, 0.0, _odds(compliance))
            edges = jnp.cumsum(odds)
            return jnp.sum(edges[:-1] < uniform[1] * edges[-1])

        taken = jax.lax.cond(uniform[0] < compliance[action], lambda: action, other)
        return Feedback(taken, reward[taken] + noise)


def _odds(compliance: Array) -> Array:
    return compliance + 1e-9


def basic_compliance(kind: str, x: Array, weights: Array) -> Array:
    """g (K,) of candidates x: 1, sigmoid(x·weights), or whether the first feature passes 0.5."""
    if kind == "stochastic":
        return jax.nn.sigmoid(x @ weights)
    return jnp.ones(len(x)) if kind == "full" else (x[:, 0] > 0.5).astype(float)


BASIC_COMPLIANCE = ("full", "stochastic", "deterministic")
