"""Learn the slopes of f from overridden rounds too, as far as complied rounds bear them out.

A replacement shows the reward of a candidate that the policy did not have to pay to explore. But
whatever caused the override may have moved the reward as well. So replacements

- have a level of their own, and teach only the differences between candidates;
- count only while a Chow test finds no conflict with complied rounds;
- are limited to the latest few, and fade as complied rounds pile up, so that in the long run
  f rests on complied rounds alone.
"""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import pick
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.inference.methods.closed_form import ClosedForm
from bayesbandits.inference.posterior import Posterior
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.scaling import moments
from bayesbandits.online.blockwise import Blockwise, carried
from bayesbandits.online.events import Event
from bayesbandits.online.learner import Learned, RowLayout

LATEST = 30  # replacements used, for each coefficient
CONFLICT = 2.0  # sds of the Chow statistic, at which about 3% of honest replacements are dropped
FADE_FROM = 300  # complied rounds, for each coefficient, from which they weigh less


def _reward_by_kind(event: Event) -> Rows:
    """The row of the taken action, if that is known."""
    return event.reward_row(event.taken_x, (event.complied == 0).astype(int), event.taken >= 0)


class ReplacementLearner(Blockwise):
    """A linear reward model of candidates. Its rows' `action` is 1 for a replacement, else 0.

    Replacements enter at refits only, as the summary kept in the state's `extra`.
    """

    @classmethod
    def replacing(cls, plain: Blockwise) -> Self:
        """A learner of the same model that uses replacements too."""
        return plain.as_kind(cls, lesson=_reward_by_kind, layout=RowLayout(plain.layout.width, 2))

    @property
    def is_exact(self) -> bool:
        return False

    def init(self, key: Array) -> Learned:
        target: Any = self.target
        width, zero = target.width, jnp.zeros(())
        nothing = Summary(jnp.zeros((width, width)), jnp.zeros(width), zero, zero)
        return super().init(key)._replace(extra=nothing)

    def update(self, state: Learned, row: Rows) -> Learned:
        own = row._replace(weight=row.weight * (row.action == 0))
        return super().update(state, own)._replace(fresh=state.fresh + row.weight)

    def refit(
        self, state: Learned, data: Data, key: Array, *needed: Learned
    ) -> tuple[Learned, Summary | None]:
        complied = replace(data, start=data.start[0], stop=data.stop[0], summary=None)
        target = state.target.rescaled(replace(complied, summary=pick(data.summary, 0)))
        folded = carried(data.summary, state.target, target)
        complied = replace(complied, summary=pick(folded, 0))
        first = jnp.maximum(data.start[1], data.stop[1] - LATEST * target.width)
        replaced = _contrasts(target, replace(data, start=first, stop=data.stop[1], summary=None))
        own = target.summarise(jnp.zeros(target.size), complied)
        fade = jnp.minimum(1, FADE_FROM * target.width / jnp.maximum(own.weight, 1))
        trust = fade * _agree(target, own, replaced)
        borrowed = jax.tree.map(lambda part: trust * part, replaced)
        if isinstance(self.inference, ClosedForm):  # which needs no second pass over the rows
            complied = complied.summarised(own)
        complied = replace(complied, summary=borrowed.plus(complied.summary))
        belief = self.inference.refit(target, complied, pick(state.beliefs, 0), key)
        return state._replace(target=target, beliefs=pick(belief, None), extra=borrowed), folded

    def fold(self, state: Learned, data: Data) -> Summary:
        """Old complied rows are summarised, and old replacements dropped."""
        complied = replace(
            data, start=data.start[0], stop=data.stop[0], summary=pick(data.summary, 0)
        )
        summary = state.target.summarise(jnp.zeros(state.target.size), complied)
        return jax.tree.map(lambda part: jnp.stack([part, jnp.zeros_like(part)]), summary)

    def posterior(self, state: Learned, data: Data, block: int) -> Posterior:
        own = super().posterior(state, data, block)
        return replace(own, folded=state.extra.plus(own.folded)) if state.extra.weight else own


def _contrasts(target: LinearTarget, data: Data) -> Summary:
    """The summary of rows after taking out their own mean, which costs one degree of freedom."""
    stats = moments(data, target.residual_columns, True, products=True)
    assert stats.products is not None
    return Summary.of_gram(stats.products, jnp.maximum(stats.weight - 1, 0))


def _agree(target: LinearTarget, own: Summary, other: Summary) -> Array:
    """Whether `own` rows leave what `other` rows say unrejected."""
    both = own.plus(other)
    ridge = jnp.diag(1e-8 * jnp.diag(both.information) + 1e-100)

    def least_squares(summary: Summary) -> tuple[Array, Array]:
        lower = jnp.linalg.cholesky(summary.information + ridge)
        columns = jnp.column_stack([summary.score, jnp.sqrt(ridge)])
        white = jax.scipy.linalg.solve_triangular(lower, columns, lower=True)
        rank = target.width - jnp.sum(white[:, 1:] ** 2)
        return summary.constant - white[:, 0] @ white[:, 0], rank

    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), own, other, both)
    squares, rank = jax.vmap(least_squares)(stacked)
    dof, spare = rank[1], both.weight - rank[0] - rank[1]
    variance = (squares[0] + squares[1]) / spare if target.model.learns_noise else 1.0
    allowed = variance * (dof + CONFLICT * jnp.sqrt(2 * dof + 1))
    conflict = squares[2] - squares[0] - squares[1] > allowed
    return ~(conflict & (spare > 0.5)) & jnp.isfinite(squares.sum())
