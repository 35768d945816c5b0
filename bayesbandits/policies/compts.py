"""Compliant Thompson sampling."""

from dataclasses import dataclass
from typing import Any

from jax import Array

from bayesbandits.data.space import Space
from bayesbandits.online.events import Offer
from bayesbandits.online.learner import State
from bayesbandits.policies.arguments import CompliancePolicy
from bayesbandits.policies.base import Core
from bayesbandits.policies.model_core import ModelCore
from bayesbandits.policies.published.non_compliant import Published


@dataclass(frozen=True)
class Sampling:
    """Score each action by one posterior draw of its value."""

    def noise_size(self, core: ModelCore, state: State) -> int:
        """That of one outlook."""
        return core.outlook_noise(state)

    def scores(self, core: ModelCore, state: State, offer: Offer, noise: Array) -> Array:
        """The drawn values (K,)."""
        return core.drawn(state, offer, noise, offer.allowed)["value"]


@dataclass(frozen=True, kw_only=True)
class PublishedTS(Published):
    """Algorithm 1 of "Non-Compliant Bandits". Make one with `CompTS.published`."""

    def bind(self, space: Space) -> Core:
        """The policy's functions on `space`."""
        return self.core(space, Sampling())


@dataclass(frozen=True, kw_only=True, repr=False)
class CompTS(CompliancePolicy):
    """Draw f, g and b from their posteriors and propose the action with the most g·f + (1 − g)·b.

    From Kveton, Liu, Kruijssen and Nie, "Non-Compliant Bandits". It takes the arguments of
    `RewardPolicy` and `CompliancePolicy`. The default model draws only part of its doubt about how
    an action depends on the context; any other model is sampled whole.

    Examples:
        >>> agent = bb.Agent(bb.CompTS(half_life=5_000), ["email", "push", "sms"])
    """

    def bind(self, space: Space) -> Core:
        """The policy's functions on `space`."""
        return self.core(space, Sampling())

    @classmethod
    def published(cls, **constants: Any) -> PublishedTS:
        """CompTS as in the paper, to compare with. It takes the arguments of `Published`."""
        return PublishedTS(**constants)
