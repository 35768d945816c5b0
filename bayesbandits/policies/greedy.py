"""The greedy baseline, which shows what exploration is worth."""

from dataclasses import dataclass

from jax import Array

from bayesbandits.data.space import Space
from bayesbandits.online.events import Offer
from bayesbandits.online.learner import State
from bayesbandits.policies.arguments import CompliancePolicy
from bayesbandits.policies.base import Core
from bayesbandits.policies.model_core import ModelCore


@dataclass(frozen=True)
class PointEstimate:
    """Score each action by the value of the point predictions of f, g and b."""

    def noise_size(self, core: ModelCore, state: State) -> int:
        """None."""
        return 0

    def scores(self, core: ModelCore, state: State, offer: Offer, noise: Array) -> Array:
        """The predicted values (K,)."""
        return core.parts(state, offer, lambda n, s, x: core.models[n].expected(s, x))["value"]


@dataclass(frozen=True, kw_only=True, repr=False)
class Greedy(CompliancePolicy):
    """Propose the action with the most predicted g·f + (1 − g)·b, and never explore.

    It takes the arguments of `RewardPolicy` and `CompliancePolicy`.

    Examples:
        >>> agent = bb.Agent(bb.Greedy(), ["email", "push", "sms"])
    """

    def bind(self, space: Space) -> Core:
        """The policy's functions on `space`."""
        return self.core(space, PointEstimate())
