"""b, the expected reward of a round in which the proposed action is overridden.

b = level + slope · m + r(m, x), where m is the reward predicted for the average action on offer.
The first two terms are shared by all actions. r is a Bayesian linear model, with a block for each
named action or weights on the candidate's features, and is shrunk towards 0.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import pick, pytree, select, static, to_numpy
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.data.space import Space
from bayesbandits.inference.posterior import Posterior
from bayesbandits.models.builtin import NOISE_RATE, NOISE_SHAPE, linear
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.projection import through
from bayesbandits.models.scaling import moments
from bayesbandits.online import growth
from bayesbandits.online.blockwise import Blockwise
from bayesbandits.online.events import Event, Offer, reward_if_overridden
from bayesbandits.online.learner import Learned, Predictor, RowLayout, State, is_folded, pooled
from bayesbandits.policies.stand_ins import StandIns, stand_ins_for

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

    def predicted(self, center: Array, n_actions: int | None) -> tuple[Array, Array]:
        """m and the reward's variance there."""
        if not self.target.is_joint:
            return self.target.response(self.z, center, 0)
        actions = jnp.arange(n_actions or 1)
        each = jax.vmap(self.target.response, (None, None, 0))(self.z, center, actions)
        return each[0].mean(), each[1].mean()


@pytree
class _AfterPrediction:
    """The view of features x (..., d) as r sees them: m, then x."""

    anchor: Anchor
    view: Any
    n_actions: int | None = static()
    names: tuple[str, ...] = static(())

    def __call__(self, x: Array) -> Array:
        def one(x: Array) -> Array:
            return jnp.append(self.anchor.predicted(x, self.n_actions)[0], x)

        return self.view(jnp.vectorize(one, signature="(d)->(e)")(x))


def _candidate_row(event: Event) -> Rows:
    both = event.x.__array_namespace__().concat([event.x, event.center], axis=-1)
    return reward_if_overridden(event)._replace(x=both)


@dataclass(frozen=True)
class OverrideLearner(Blockwise):
    """Learns b from overridden rounds. A candidate's rows hold the offer's mean too."""

    reward: Any

    @classmethod
    def beside(cls, reward: Predictor, space: Space, updates: bool) -> Self:
        """The learner of b for a policy with this reward learner."""
        inputs = Space(("predicted reward", *space.columns), space.n_actions)
        target = replace(LinearTarget.of(linear(), inputs), slope_budget=SLOPE_BUDGET)
        plain = Blockwise.of(target, None, space, reward_if_overridden, updates)
        learner = plain.as_kind(cls, needs=("reward",), reward=reward)
        if space.n_actions:
            return learner
        return replace(
            learner, lesson=_candidate_row, layout=RowLayout(len(space.columns), 1, copies=2)
        )

    @property
    def stand_ins(self) -> StandIns:
        """The learner of what replaces each action."""
        return stand_ins_for(self.reward, self.n_actions)

    def init(self, key: Array) -> Learned:
        return self.anchored(super().init(key), self.reward.init(key))

    def anchored(self, state: Learned, reward: Learned) -> Learned:
        """`state` with m taken from `reward`, averaged over the blocks in use, and b = m."""
        target, z = self.reward.average(reward)
        return state._replace(extra=Anchor(target, z, jnp.zeros(()), jnp.ones(())))

    def value(self, state: State, offer: Offer, read: Any) -> Array:
        """b (K,), with r given by `read`.

        Where no reward of an overridden round has been seen, b is neither sampled nor
        optimistic, or a system that never reports such rewards would teach the policy to seek
        overrides. It is then the shared term, and before any at all, its stand-ins' worth.
        """
        own = state.learned["override"]
        predicted = own.extra.predicted(offer.center, self.n_actions)[0]
        column = jnp.broadcast_to(predicted, (*offer.x.shape[:-1], 1))
        residual = read("override", own, jnp.concatenate([column, offer.x], axis=-1))

        def standing_in() -> Array:
            predict = functools.partial(self.reward.expected, state.learned["reward"])
            return self.stand_ins.worth(state.learned["stand_ins"], offer, predict)

        is_fitted = own.kept.sum() > 0
        fitted = jnp.full_like(residual, own.extra.level + own.extra.slope * predicted)
        shared = jax.lax.cond(is_fitted, lambda: fitted, standing_in)
        return shared + jnp.where(is_fitted & (own.kept + own.fresh > 0), residual, 0.0)

    def update(self, state: Learned, row: Rows) -> Learned:
        return super().update(state, self._residual(state.extra, row))

    def refit(
        self, state: Learned, data: Data, key: Array, *needed: Learned
    ) -> tuple[Learned, Summary | None]:
        anchor, unit = self._fit_shared(self.anchored(state, needed[0]).extra, pooled(data))
        anchor = select(is_folded(data), state.extra, anchor)  # a summary holds its residuals
        target = state.target.rescaled(self._residuals(anchor, pooled(data)), unit)
        if not self.is_separate:
            target = _shrunk(target, self._residuals(anchor, pooled(data)))
        state = state._replace(extra=anchor)
        return self.refit_blocks(state, target, self._residuals(anchor, data), key)

    def fold(self, state: Learned, data: Data) -> Summary:
        return super().fold(state, self._residuals(state.extra, data))

    def posterior(self, state: Learned, data: Data, block: int) -> Posterior:
        """The posterior of all of b. A candidate stands for the average one on offer too."""
        own, anchor, target = super().posterior(state, data, block), state.extra, state.target
        view = _AfterPrediction(anchor, target.view, self.n_actions, self.columns)
        mean = np.array(target.scaling.mean)
        mean[:2] += anchor.level + anchor.slope * target.scaling.center[0], anchor.slope
        given = ((None, 1.0, *target.given[0][2:]), target.given[1])  # m has a prior mean
        whole = replace(target, scaling=target.scaling._replace(mean=mean), given=given)
        own = replace(own, target=through(whole, view))
        if self.is_separate:
            return own
        summary = target.summarise(jnp.zeros(target.size), self._residuals(anchor, own.data))
        nothing = pick(own.rows, slice(0))._replace(x=np.empty((0, self.layout.features)))
        return replace(own, rows=nothing, folded=to_numpy(summary))

    def grown(
        self, old: Learned, new: Learned, rows: growth.SomeRows
    ) -> tuple[Learned, np.ndarray | None]:
        learned, places = super().grown(old, new, rows)
        if self.reward.is_flexible:  # it is refitted now, and so anchors this anew
            return learned._replace(extra=new.extra), places
        target, kept = growth.grown_target(old.extra.target, new.extra.target, None)
        z = np.array(new.extra.z)
        if kept is not None:
            z[kept] = old.extra.z
        return learned._replace(extra=old.extra._replace(target=target, z=z)), places

    def _fit_shared(self, anchor: Anchor, data: Data) -> tuple[Anchor, Array]:
        """Regress y on m with the slope shrunk to 1. Also returns a scale for the prior of r."""

        def columns(rows: Rows) -> Array:
            centers = self._center(rows.x)
            predicted, variance = jax.vmap(lambda x: anchor.predicted(x, self.n_actions))(centers)
            noise = jnp.where(jnp.isfinite(variance), variance, 0.0)
            return jnp.column_stack(
                [predicted, rows.y, jnp.sqrt((rows.y - predicted) ** 2 + noise)]
            )

        stats = moments(data, columns, True, products=True)
        unit = jnp.where(stats.center[2] > 0, stats.center[2], 1.0)
        slope = _slope(stats.products, unit)
        return anchor._replace(level=stats.center[1] - slope * stats.center[0], slope=slope), unit

    def _center(self, x: Array) -> Array:
        return x if self.is_separate else x[..., self.layout.features :]

    def _residual(self, anchor: Anchor, row: Rows) -> Rows:
        predicted = anchor.predicted(self._center(row.x), self.n_actions)[0]
        x = jnp.append(predicted, row.x[: self.layout.features])
        return row._replace(x=x, y=row.y - anchor.level - anchor.slope * predicted)

    def _residuals(self, anchor: Anchor, data: Data) -> Data:
        first = data.prepare or (lambda rows: rows)
        return replace(data, prepare=jax.vmap(lambda row: self._residual(anchor, first(row))))


def _slope(products: Any, unit: Array) -> Array:
    """The slope of y on m from their centred cross products, under the prior N(1, 1)."""
    return (products[0, 1] + unit**2) / (products[0, 0] + unit**2)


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
