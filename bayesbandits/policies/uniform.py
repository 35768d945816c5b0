"""The uniformly random baseline."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from bayesbandits.data.space import Space
from bayesbandits.online.events import Offer
from bayesbandits.online.learner import State
from bayesbandits.online.schedule import Schedule
from bayesbandits.policies.base import Core


class _Indifferent(Core):
    def scores(self, state: State, offer: Offer, noise: Array) -> Array:
        return jnp.zeros(offer.allowed.shape)


@dataclass(frozen=True)
class Uniform:
    """Propose any allowed action with equal probability, and learn nothing.

    Examples:
        >>> bb.Agent(bb.Uniform(), ["email", "push"], propensities=True).decide().probabilities
        {'email': 0.5, 'push': 0.5}
    """

    def bind(self, space: Space) -> Core:
        """The policy's functions on `space`."""
        return _Indifferent(space, Schedule())
