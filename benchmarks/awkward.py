"""Worlds that are awkward in one way each, for the ablation and the tests."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import bayesbandits as bb
from bayesbandits.envs.base import Wrapper

SYNTHETIC = bb.envs.synthetic()


class Table:
    """A few actions. A hidden state, drawn with `chances`, fixes what is taken and what it pays."""

    def __init__(self, chances: Any, taken: Any, pays: Any, noise: float, named: bool) -> None:
        self.table = np.array(chances), np.array(taken), np.array(pays, dtype=float), noise
        self.x = np.zeros(0) if named else np.eye(len(taken[0]))

    def reset(self, key: Any) -> Any:
        return jax.tree.map(jnp.asarray, self.table)

    def offer(self, world: Any, t: Any, key: Any) -> Any:
        chances, _, pays, noise = world
        first, second = jax.random.split(key)
        state = jnp.sum(jnp.cumsum(chances) < jax.random.uniform(first))
        return bb.envs.Round(self.x, chances @ pays, (state, noise * jax.random.normal(second)))

    def respond(self, world: Any, drawn: Any, action: Any) -> Any:
        state, noise = drawn.hidden
        return bb.envs.Feedback(world[1][state, action], world[2][state, action] + noise)


def confounded(named: bool) -> Table:
    """On bad days the first, better action replaces the second, and those days pay little."""
    return Table([0.7, 0.3], [[0, 1], [0, 0]], [[0.5, 0], [-1.5, -1.5]], 0.5, named)


def misleading() -> Table:
    """The best of three candidates stands in on bad days, and the worst on good ones."""
    taken = [[0, 1, 2], [-1, 0, 0], [2, 2, -1]]
    return Table([0.6, 0.2, 0.2], taken, [[0.4, 0.2, 0], [-0.2] * 3, [0.2] * 3], 0.5, False)


def jackpot(named: bool) -> Table:
    """The second action pays 50 in one round of twenty, and otherwise a little less."""
    return Table([0.95, 0.05], [[0, 1], [0, 1]], [[1, 0.8], [1, 50]], 0.5, named)


@dataclass(frozen=True)
class Altered:
    """The synthetic problem, changed.

    Attributes:
        factor, shift: Of the rewards.
        stretch, offset: Of the first feature.
        baseline: The effect on all rewards of a further feature, which is the round's context.
        reported: Whether overridden rounds have their reward.
        reversal: How much of an overridden round's reward is taken away; at 2, its sign turns.
        typo: "reward" for one of 10⁴ in round 300, or "feature" for a first feature of 9,999.
    """

    factor: float = 1.0
    shift: float = 0.0
    stretch: float = 1.0
    offset: float = 0.0
    baseline: float | None = None
    reported: bool = True
    reversal: float = 0.0
    typo: str | None = None
    takes_any_key = True

    def reset(self, key: Any) -> Any:
        return SYNTHETIC.reset(key)

    def offer(self, world: Any, t: Any, key: Any) -> Any:
        drawn, shift = SYNTHETIC.offer(world, t, key), self.shift
        first = drawn.x[:, 0] * self.stretch + self.offset
        if self.typo == "feature":
            first = jnp.where(t == 300, 9999.0, first)
        elif self.typo == "reward":
            shift += 1e4 * (t == 300)
        x = jnp.column_stack([first, drawn.x[:, 1:]])
        if self.baseline is not None:
            context = jax.random.normal(jax.random.fold_in(key, 99))
            x, shift = jnp.column_stack([x, jnp.full(len(x), context)]), self.baseline * context
        overridden = drawn.value - drawn.compliant_value + (1 - drawn.hidden.compliance) * shift
        value = drawn.value - self.reversal * overridden
        return bb.envs.Round(x, value, (drawn, shift))

    def respond(self, world: Any, drawn: Any, action: Any) -> Any:
        inner, shift = drawn.hidden
        taken, reward, *_ = SYNTHETIC.respond(world, inner, action)
        reward -= self.reversal * (taken != action) * (inner.hidden.reward[taken] + shift)
        return bb.envs.Feedback(
            taken, self.factor * reward + shift, (taken == action) | self.reported
        )


@dataclass(frozen=True, eq=False)
class Typo(Wrapper):
    """One reward of 10⁴, in round 300."""

    def offer(self, world: Any, t: Any, key: Any) -> Any:
        drawn = self.env.offer(world, t, key)
        return drawn._replace(hidden=(drawn, t == 300))

    def respond(self, world: Any, drawn: Any, action: Any) -> Any:
        feedback = self.env.respond(world, drawn.hidden[0], action)
        return feedback._replace(reward=feedback.reward + 1e4 * drawn.hidden[1])


def classes() -> Any:
    """Eight classes of unequal size, with curved borders in 3 of 12 columns."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 12))
    terms = np.column_stack([x[:, :3], x[:, :3] ** 2 / 2, np.sin(2 * x[:, :3])])
    return bb.envs.classification(x, np.argmax(terms @ rng.normal(size=(9, 8)), axis=1))
