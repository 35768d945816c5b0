"""b, the expected reward of a round in which the proposed action is overridden.

b = level + slope · m + r(m, x), where m is the reward predicted for the average action on offer.
The first two terms are shared by all actions. r is a Bayesian linear model, with a block for each
named action or weights on the candidate's features, and is shrunk towards 0.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import select
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.data.space import Space
from bayesbandits.models.builtin import NOISE_RATE, NOISE_SHAPE, linear
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.scaling import moments
from bayesbandits.online.learner import Learned, Learner, is_folded, pooled
from bayesbandits.policies.base import Event, Offer

SLOPE_BUDGET = 1.0
SHRINKAGES = (0.01, 0.03, 0.1, 0.3, 1.0)


class Anchor(NamedTuple):
    """The shared term, fixed between refits.

    m comes from the reward model's target and z, and is worked out again for every kept row at
    each refit. So b does not depend on the order in which feedback arrived.
    """

    target: Any
    z: Array
    level: Array
    slope: Array


class OverrideLearner(Learner):
    """Learns b from overridden rounds. Its rows hold the action's features and the offer's mean."""

    needs = ("reward",)

    @classmethod
    def beside(cls, reward: Learner) -> Self:
        """The learner of b for a policy with this reward learner."""
        space = reward.space
        inputs = Space(("predicted reward", *space.columns), space.n_actions)
        target = replace(LinearTarget.of(linear(), inputs), slope_budget=SLOPE_BUDGET)
        return cls.of(target, None, space)

    @property
    def row_width(self) -> int:
        return len(self.space.columns) * (1 if self.is_separate else 2)

    def anchored(self, state: Learned, reward: Learned) -> Learned:
        """`state` with m taken from `reward`, its blocks averaged, and b = m."""
        z = jax.vmap(lambda belief: belief.center)(reward.beliefs).mean(0)
        return state._replace(extra=Anchor(reward.target, z, jnp.zeros(()), jnp.ones(())))

    def row(self, event: Event) -> Rows:
        """The event's row, which counts if the round was overridden and its reward is known."""
        x = event.x if self.is_separate else jnp.concatenate([event.x, event.center])
        return event.reward_row(x, event.action, event.complied == 0)

    def inputs(self, state: Learned, offer: Offer) -> tuple[Array, Array]:
        """The shared term, and the features of r to pass as `x` to the learner's methods."""
        predicted = self._predicted(state.extra, offer.center)[0]
        column = jnp.broadcast_to(predicted, (*offer.x.shape[:-1], 1))
        shared = state.extra.level + state.extra.slope * predicted
        return shared, jnp.concatenate([column, offer.x], axis=-1)

    def combine(
        self, state: Learned, shared: Array, residual: Array, lowest: Callable[[], Array]
    ) -> Array:
        """b from a draw or a quantile (K,) of r.

        Where no reward of an overridden round has been seen, b is neither sampled nor
        optimistic, or a system that never reports such rewards would teach the policy to seek
        overrides. It is then the shared term, and before any at all, the `lowest` prediction.
        """
        is_fitted = state.kept.sum() > 0
        seen = is_fitted & (state.kept + state.fresh > 0)
        return jax.lax.cond(is_fitted, lambda: shared, lowest) + jnp.where(seen, residual, 0.0)

    def update(self, state: Learned, row: Rows) -> Learned:
        return super().update(state, self._residual(state.extra, row))

    def refit(self, state: Learned, data: Data, key: Array, *needed: Learned) -> Learned:
        anchor, unit = self._fit_shared(self.anchored(state, needed[0]).extra, pooled(data))
        target = state.target.rescaled(self._residuals(anchor, pooled(data)), unit)
        if not self.is_separate:
            target = _shrunk(target, self._residuals(anchor, pooled(data)))
        anchor, target = select(is_folded(data), (state.extra, state.target), (anchor, target))
        state = state._replace(target=target, extra=anchor)
        return self.refit_blocks(state, self._residuals(anchor, data), key)

    def fold(self, state: Learned, data: Data) -> Summary:
        return super().fold(state, self._residuals(state.extra, data))

    def _fit_shared(self, anchor: Anchor, data: Data) -> tuple[Anchor, Array]:
        """Regress y on m with the slope shrunk to 1. Also returns a scale for the prior of r."""

        def columns(rows: Rows) -> Array:
            predicted, variance = jax.vmap(self._predicted, (None, 0))(anchor, self._center(rows.x))
            noise = jnp.where(jnp.isfinite(variance), variance, 0.0)
            return jnp.column_stack(
                [predicted, rows.y, jnp.sqrt((rows.y - predicted) ** 2 + noise)]
            )

        stats = moments(data, columns, True, products=True)
        assert stats.products is not None
        unit = jnp.where(stats.center[2] > 0, stats.center[2], 1.0)
        slope = (stats.products[0, 1] + unit**2) / (stats.products[0, 0] + unit**2)
        return anchor._replace(level=stats.center[1] - slope * stats.center[0], slope=slope), unit

    def _predicted(self, anchor: Anchor, center: Array) -> tuple[Array, Array]:
        """m and the reward's variance there."""
        if not anchor.target.is_joint:
            return anchor.target.response(anchor.z, center, 0)
        actions = jnp.arange(self.space.n_actions or 1)
        each = jax.vmap(anchor.target.response, (None, None, 0))(anchor.z, center, actions)
        return each[0].mean(), each[1].mean()

    def _center(self, x: Array) -> Array:
        return x if self.is_separate else x[..., len(self.space.columns) :]

    def _residual(self, anchor: Anchor, row: Rows) -> Rows:
        predicted = self._predicted(anchor, self._center(row.x))[0]
        x = jnp.append(predicted, row.x[: len(self.space.columns)])
        return row._replace(x=x, y=row.y - anchor.level - anchor.slope * predicted)

    def _residuals(self, anchor: Anchor, data: Data) -> Data:
        return replace(data, prepare=jax.vmap(lambda row: self._residual(anchor, row)))


def _shrunk(target: LinearTarget, data: Data) -> LinearTarget:
    """Narrow the prior of r's slopes as far as the evidence allows.

    Overridden rewards are noisy, so exploring how they depend on the candidate is costly, and
    wasted where they do not. The factor is a posterior mean over `SHRINKAGES`.
    """
    summary = target.summarise(jnp.zeros(target.size), data)
    is_slope = jnp.arange(target.width) > 0

    def log_evidence(shrinkage: Array) -> Array:
        scale = jnp.where(is_slope, shrinkage, 1.0)
        precision = jnp.eye(target.width) + summary.information * scale * scale[:, None]
        # The last pivot of the bordered matrix is the root of twice the posterior rate.
        corner = jnp.append(scale * summary.score, summary.constant + 2 * NOISE_RATE)
        bordered = jnp.vstack([jnp.column_stack([precision, corner[:-1]]), corner])
        pivots = jnp.log(jnp.diag(jnp.linalg.cholesky(bordered)))
        return -pivots[:-1].sum() - (2 * NOISE_SHAPE + summary.weight) * pivots[-1]

    options = jnp.array(SHRINKAGES)
    chances = jax.nn.softmax(jnp.nan_to_num(jax.vmap(log_evidence)(options)))
    scale = target.scaling.scale * jnp.where(is_slope, chances @ options, 1.0)
    return replace(target, scaling=target.scaling._replace(scale=scale))
