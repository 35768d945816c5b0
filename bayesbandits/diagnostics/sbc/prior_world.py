"""A world that is drawn from a policy's own priors, on another environment's features."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import pick
from bayesbandits.envs.base import Feedback, Round
from bayesbandits.envs.overriding import Overriding
from bayesbandits.online.events import Offer
from bayesbandits.online.learner import Predictor
from bayesbandits.simulation.stage import Stage


@dataclass(frozen=True, eq=False)
class PriorWorld(Overriding):
    """Rewards and compliance come from the models, so only the inference can be wrong.

    Attributes:
        stage: Where each round's features and allowed actions come from.
        learners: That of "reward" and, unless every action complies, that of "compliance".
    """

    stage: Stage
    learners: dict[str, Predictor]
    takes_any_key = True

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the features."""
        return self.stage.space.columns

    def reset(self, key: Array) -> dict[str, Any]:
        world = {"base": self.stage.reset(jax.random.fold_in(key, 0))}
        for i, (name, learner) in enumerate(self.learners.items(), start=1):
            keys = jax.random.split(
                jax.random.fold_in(key, i), learner.layout.groups if learner.is_separate else 1
            )
            world[name] = jax.vmap(learner.target.sample_prior)(keys)
        return world

    def actions(self, world: dict[str, Any], t: Array, key: Array) -> tuple[Array, Array, Array]:
        means = {
            name: self._each_action(name, world, learner.target.mean)
            for name, learner in self.learners.items()
        }
        reward = means["reward"]
        return world["offer"].x, reward, means.get("compliance", jnp.ones_like(reward))

    def offer(self, world: dict[str, Any], t: Array, key: Array) -> Round:
        """A round whose hidden `noise` is each action's whole simulated reward (K,)."""
        base_key, reward_key, key = jax.random.split(key, 3)
        base = self.stage.offer(world["base"], t, base_key)
        world = world | {"offer": Offer(base.x, base.allowed)}
        drawn = super().offer(world, t, key)
        sample = self.learners["reward"].target.sample_y
        # Only one action's reward is ever delivered, so all can share a key.
        rewards = self._each_action("reward", world, lambda z, x, a: sample(z, x, a, reward_key))
        return drawn._replace(hidden=drawn.hidden._replace(noise=rewards), allowed=base.allowed)

    def respond(self, world: Any, drawn: Round, action: Array) -> Feedback:
        taken = super().respond(world, drawn, action).taken
        return Feedback(taken, drawn.hidden.noise[taken])

    def _each_action(self, name: str, world: dict[str, Any], function: Any) -> Array:
        """`function(true z, features, action)` for each action."""

        def one(action: Array) -> Array:
            z = pick(world[name], action if self.learners[name].is_separate else 0)
            return function(z, world["offer"].features(action), action)

        return jax.vmap(one)(jnp.arange(self.stage.n_actions))
