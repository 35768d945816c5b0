"""The core of every policy that ranks actions by g·f + (1 − g)·b.

f is the reward of an action that complies, g its chance of complying, and b the reward of an
overridden round. Policies differ in their rule: they sample these, bound them or average them.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits.online.bounded import Bounded
from bayesbandits.online.events import Offer
from bayesbandits.online.learner import Learned, Learner, Predictor, State
from bayesbandits.policies.base import Core
from bayesbandits.policies.override import OverrideLearner
from bayesbandits.policies.worth import WorthLearner

# How one learner's part (K,) is read: from its name, its state and its features.
Reading = Callable[[str, Learned, Array], Array]


class Rule(Protocol):
    """How a `ModelCore` turns its posteriors into scores. Rules are frozen dataclasses."""

    def noise_size(self, core: "ModelCore", state: State) -> int:
        """How many standard normal numbers `scores` takes."""
        ...

    def scores(self, core: "ModelCore", state: State, offer: Offer, noise: Array) -> Array:
        """A score (K,) for each action."""
        ...


@dataclass(frozen=True)
class ModelCore(Core):
    """Learners of f, and optionally of g and b, under a rule.

    Attributes:
        compliance: None ignores compliance, and the value of an action is f.
        override: The learner of b, or None if b is the fixed `override_value`.
        credit: Which rounds teach f; see `CompliancePolicy`.
        bounded: The models in which one row's influence is bounded.
    """

    rule: Rule
    reward: Predictor
    compliance: Predictor | None = None
    override: OverrideLearner | WorthLearner | None = None
    override_value: float = 0.0
    credit: str = "taken"
    bounded: tuple[str, ...] = ()

    @property
    def models(self) -> dict[str, Predictor]:
        parts = {"reward": self.reward, "compliance": self.compliance, "override": self.override}
        return {name: part for name, part in parts.items() if part is not None}

    @functools.cached_property
    def learners(self) -> dict[str, Learner]:
        stand_ins = {} if self.override is None else {"stand_ins": self.override.stand_ins}
        bounded = {n: Bounded.around(one) for n, one in self.models.items() if n in self.bounded}
        return {**stand_ins, **self.models, **bounded}

    @property
    def has_slots(self) -> bool:
        counts_all = getattr(self.rule, "explores_every_block", False)
        return not counts_all and all(model.is_separate for model in self.models.values())

    def scores(self, state: State, offer: Offer, noise: Array) -> Array:
        return self.rule.scores(self, state, offer, noise)

    def score_noise(self, state: State) -> int:
        return self.rule.noise_size(self, state)

    def noise_groups(self, state: State) -> list[int]:
        return [model.noise_size(state.learned[name]) for name, model in self.models.items()]

    def outlook(self, state: State, offer: Offer, noise: Array) -> dict[str, Array]:
        return self.drawn(state, offer, noise, None)

    def drawn(self, state: State, offer: Offer, noise: Array, allowed: Any) -> dict[str, Array]:
        """The `parts` of each model's `choice`."""
        models, ends = self.models, np.cumsum(self.noise_groups(state))
        shares = dict(zip(models, jnp.split(noise, ends[:-1]), strict=True))
        return self.parts(state, offer, lambda n, s, x: models[n].choice(s, x, shares[n], allowed))

    def parts(self, state: State, offer: Offer, read: Reading) -> dict[str, Array]:
        """f, g, b and the value, with each learner's part given by `read`.

        If it gives several rows (..., K) of g, there is a value for each.
        """
        reward = read("reward", state.learned["reward"], offer.x)
        if self.compliance is None:
            return {"value": reward}
        compliance = read("compliance", state.learned["compliance"], offer.x)
        if self.override is not None:
            overridden = self.overridden(state, offer, read)
        else:
            overridden = jnp.full_like(reward, self.override_value)
        return {
            "value": overridden + compliance * (reward - overridden),
            "compliance": compliance,
            "reward_if_complied": reward,
            "reward_if_overridden": overridden,
        }

    def overridden(self, state: State, offer: Offer, read: Reading) -> Array:
        """The b (K,) that is learned."""
        assert self.override is not None
        return self.override.value(state, offer, read)
