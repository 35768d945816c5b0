"""b under the default model: what usually replaces an action, and a deviation learned from rewards.

b(x, a) = m(x, a) + r(x, a). m is the predicted reward of the actions that have replaced a. A
block, or a replacement that is not named, counts as a poor round among the actions in favour. r
is the additive model again, expected to be small, which rewards of overridden rounds can overrule.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import embedded, once, pytree, static
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.data.space import Space
from bayesbandits.inference.additive import targets
from bayesbandits.inference.additive.basis import Basis
from bayesbandits.inference.additive.frame import GENERAL, Frame
from bayesbandits.inference.additive.refit import Fit, Sample
from bayesbandits.inference.posterior import Posterior
from bayesbandits.models.auto import Additive
from bayesbandits.online import events
from bayesbandits.online.additive import AdditiveLearner
from bayesbandits.online.events import Offer
from bayesbandits.online.growth import SomeRows
from bayesbandits.online.learner import Learned
from bayesbandits.policies.stand_ins import StandIns, stand_ins_for

DEVIATION = 0.1  # the size of r that is expected, beside the differences between rewards


class Anchor(NamedTuple):
    """The reward model as of the last refit, from which m is worked out.

    Attributes:
        chance: The mean weights (K, m) of its chance; likewise `amount`.
        favour: Each action's share (K,) of the rewards learned.
        replacements: The table of `StandIns`.
    """

    frame: Frame
    chance: Any
    amount: Any
    favour: Any
    replacements: Any

    def __call__(self, x: Any) -> tuple[Any, Any]:
        """At contexts x (..., d): m (..., K), and x followed by the mean reward in favour."""
        frame, phi = self.frame, self.frame.basis(x)
        xp = phi.__array_namespace__()
        rewards = frame.mean(phi @ self.chance.T, phi @ self.amount.T)
        typical = (rewards @ self.favour)[..., None]
        each = xp.concat([xp.maximum(typical - frame.scatter, frame.least), rewards], axis=-1)
        worth = xp.take(each, self.replacements + 1, axis=-1).mean(axis=-1)
        return worth, xp.concat([x, typical], axis=-1)


class Kept(NamedTuple):
    """What the learner of b keeps beside r."""

    anchor: Anchor
    record: Any


@pytree
class _Anchored:
    """The view of one action's b: m as the known part, and r's basis."""

    anchor: Anchor
    basis: Basis
    action: Any
    names: tuple[str, ...] = static(())

    def __call__(self, x: Array) -> tuple[Array, Array]:
        worth, inputs = self.anchor(jnp.asarray(x))
        return worth[..., self.action], self.basis(inputs)


@dataclass(frozen=True)
class WorthLearner(AdditiveLearner):
    """Learns r from the rewards of overridden rounds, by the action that was proposed."""

    reward: AdditiveLearner

    @classmethod
    def beside(cls, reward: AdditiveLearner, space: Space) -> Self:
        """The learner of b for a policy with this reward learner."""
        inputs = Space((*space.columns, "predicted reward"), space.n_actions)
        plain = AdditiveLearner.of(Additive(False), inputs, events.reward_if_overridden, GENERAL)
        design, needs = replace(plain.design, size=DEVIATION), ("reward", "stand_ins")
        return cls(plain.lesson, reward.layout, needs, design, plain.target, plain.columns, reward)

    @property
    def stand_ins(self) -> StandIns:
        """The learner of what replaces each action."""
        return stand_ins_for(self.reward, self.design.blocks)

    def init(self, key: Array) -> Learned:
        state, replacements = super().init(key), self.stand_ins.init(key)
        anchor = _anchor(self.reward.init(key), replacements)
        return state._replace(extra=Kept(anchor, state.extra))

    def value(self, state: Any, offer: Offer, read: Any) -> Array:
        """b (K,), with r given by `read`.

        Where no reward of an overridden round has been seen, r is neither sampled nor optimistic,
        or a system that never reports those would teach the policy to seek overrides.
        """
        own = state.learned["override"]
        worth, inputs = once(own.extra.anchor(offer.x))
        deviation = jax.lax.cond(
            own.kept.sum() > 0,
            lambda: jnp.where(
                own.kept + own.fresh > 0, read("override", own, inputs), self.expected(own, inputs)
            ),
            lambda: 0 * worth,
        )
        return jnp.clip(worth + deviation, *own.extra.anchor.frame.range)

    def revisited(self, state: Learned, values: Array, noise: Array) -> Array:
        return values

    def update(self, state: Learned, row: Rows) -> Learned:
        def residual() -> Rows:
            worth, inputs = state.extra.anchor(row.x[:-1])
            return row._replace(x=jnp.append(inputs, 0.0), y=row.y - worth[row.action])

        idle = row._replace(x=jnp.append(row.x, 0.0))
        return super().update(state, jax.lax.cond(row.weight > 0, residual, lambda: idle))

    def refit(
        self, state: Learned, data: Data, key: Array, *needed: Learned
    ) -> tuple[Learned, Summary | None]:
        """Old rows are let go, not folded: their residuals change with every anchor."""
        anchor = _anchor(needed[0], needed[1])
        rows = self._residuals(anchor, data)
        fit = self.design.start()
        if rows.weight.sum() > 0:
            fit = self.fitted(self.fit_of(state), rows, None, _noise_scale(needed[0], rows))
        return self.having(state, fit)._replace(extra=Kept(anchor, fit.record)), None

    def fit_of(self, state: Learned) -> Fit:
        return Fit(state.target, state.beliefs, state.extra.record)

    def changes(self, state: Learned) -> list[list[float]]:
        return []

    def fold(self, state: Learned, data: Data) -> None:
        return None

    def posterior(self, state: Learned, data: Data, block: int) -> Posterior:
        anchor, fit = state.extra.anchor, self.fit_of(state)
        view = _Anchored(anchor, fit.frame.basis, np.int64(block), self.columns)
        own = targets.posterior(self.design, fit, self._residuals(anchor, data), None, block, view)
        x, target = own.rows.x[:, :-1], replace(own.target, limits=(-np.inf, np.inf))  # type: ignore[type-var]
        y = np.clip(own.rows.y, *own.target.limits) + anchor(x)[0][:, block]  # type: ignore[attr-defined]
        return replace(own, target=target, rows=own.rows._replace(x=x, y=y), note="")

    def grown(self, old: Learned, new: Learned, rows: SomeRows) -> tuple[Learned, None]:
        extra = new.extra._replace(record=embedded(old.extra.record, new.extra.record))
        return new._replace(extra=extra, is_worn=np.True_), None

    def _residuals(self, anchor: Anchor, data: Data) -> Sample:
        rows = self.read(data)[0]
        y, inputs = np.array(rows.y), np.empty((len(rows.y), rows.x.shape[1] + 1))
        step = max(1, 2**20 // anchor.replacements.size)
        for first in range(0, len(y), step):
            span = slice(first, first + step)
            worth, inputs[span] = anchor(rows.x[span])
            y[span] -= worth[np.arange(len(worth)), rows.block[span]]
        return rows._replace(x=inputs, y=y)


def _anchor(reward: Learned, replacements: Learned) -> Anchor:
    counts = reward.kept + reward.fresh + 1e-9
    chance, amount = reward.beliefs.chance.weights(), reward.beliefs.amount.weights()
    frame = reward.target
    return Anchor(frame, chance, amount, counts / counts.sum(), replacements.extra)


def _noise_scale(reward: Learned, rows: Sample) -> float:
    """How much one reward varies: by the reward model, or as the residuals do if that is more."""
    own = np.sqrt(rows.weight @ rows.y**2 / rows.weight.sum())
    return max(own, float(reward.target.scatter)) or 1.0
