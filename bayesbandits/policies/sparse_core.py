"""The core of a policy whose reward and compliance models take ids."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from bayesbandits.data.rows import Rows
from bayesbandits.online.events import Event, Offer
from bayesbandits.online.learner import State
from bayesbandits.policies.model_core import ModelCore, Reading


@dataclass(frozen=True)
class SparseCore(ModelCore):
    """Its other learners see only the dense features."""

    def rows(self, event: Event) -> dict[str, Rows]:
        dense = Event._make([*(x[..., : len(self.space.columns)] for x in event[:3]), *event[3:]])
        return {
            n: one.lesson(event if one.takes_ids else dense) for n, one in self.learners.items()
        }

    def overridden(self, state: State, offer: Offer, read: Reading) -> Array:
        """A user who buys much buys much when overridden too, so b gains what its stand-ins do."""
        reward: Any = self.reward
        dense = offer._replace(x=offer.x[..., : len(self.space.columns)])
        worth = super().overridden(state, dense, read)
        if dense.x.shape == offer.x.shape:
            return worth
        lift = reward.lift(state.learned["reward"], offer.x)
        usual = offer.allowed / offer.allowed.sum() @ lift
        if self.space.n_actions:
            usual = jnp.append(usual, lift)[state.learned["stand_ins"].extra + 1].mean(axis=-1)
        return jnp.clip(worth + usual, *state.learned["reward"].target.range)
