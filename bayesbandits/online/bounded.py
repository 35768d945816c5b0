"""Bound the influence of one row: no value may hold more than 1/k of its column's sum of squares.

k = 2 + n^¼ / 2 for n rows. A value that would is an outcome to be clipped, or a feature whose row
is left out. Each refit finds the limits afresh, so they are gone once k such values have come.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import embedded, pick, select
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.inference.posterior import Posterior
from bayesbandits.online.growth import SomeRows
from bayesbandits.online.learner import Learned, group_of, pooled
from bayesbandits.online.wrapping import Wrapping

# k is at most the times that a column has changed its value, over this. So a rare flag, a rare
# click and a sparse column, which are all outliers, keep their values.
CHANGES_PER_SHARE = 8
FEATURE_SLACK = 4  # how much further a feature may lie, since its whole row is at stake
UNLIMITED = 1e300


class Limits(NamedTuple):
    """The least and the greatest ordinary value of each column of [y, x]."""

    low: Any
    high: Any

    @classmethod
    def of(cls, data: Data) -> "Limits":
        """The widest limits center ± r with k r² = Σ min((v − center)², r²), by Newton's method.

        One pass over the rows if no value is outside them, and at most k more.
        """
        width = 1 + data.rows.x.shape[-1]

        def narrow(carry: tuple[Limits, Array, Array]) -> tuple[Limits, Array, Array]:
            inside = _Columns.of(data, carry[0])
            shares = _shares(inside.size + inside.outside)
            shares = jnp.minimum(shares, inside.changes / CHANGES_PER_SHARE) - inside.outside
            reach = jnp.sqrt(inside.squares / shares)
            reach = jnp.where((shares > 0) & (reach > 0), reach, UNLIMITED)
            limits = cls(inside.mean - reach, inside.mean + reach)
            is_open = jnp.any((inside.least < limits.low) | (inside.most > limits.high))
            return limits, is_open, carry[2] + 1

        first = cls.none(width), jnp.array(True), jnp.array(0)
        low, high = jax.lax.while_loop(lambda c: c[1] & (c[2] < 16), narrow, first)[0]
        slack = (FEATURE_SLACK - 1) * (high - low) / 2 * (jnp.arange(width) > 0)
        return cls(low - slack, high + slack)

    @classmethod
    def none(cls, width: int) -> "Limits":
        """Limits that every value is within."""
        return cls(jnp.full(width, -UNLIMITED), jnp.full(width, UNLIMITED))

    def within(self, other: "Limits", data: Data) -> "Limits":
        """These, narrowed to the outcome's limits in `other` if fewer than k rows pass those."""

        def counts(rows: Rows) -> Array:
            is_outside = (rows.y < other.low[0]) | (rows.y > other.high[0])
            return jnp.stack([rows.weight > 0, (rows.weight > 0) & is_outside]).sum(axis=1)

        count, outside = data.sum(counts)
        narrow = Limits(self.low.at[0].max(other.low[0]), self.high.at[0].min(other.high[0]))
        return select(outside < _shares(count), narrow, self)

    def applied(self, rows: Rows) -> Rows:
        """Rows with their outcomes clipped, and no weight if a feature is outside."""
        is_inside = ((rows.x >= self.low[1:]) & (rows.x <= self.high[1:])).all(axis=-1)
        return rows._replace(
            y=rows.y.clip(self.low[0], self.high[0]), weight=rows.weight * is_inside
        )


def _shares(rows: Array) -> Array:
    return 2 + rows**0.25 / 2


class _Columns(NamedTuple):
    """Unweighted statistics of each column's values within some limits.

    Attributes:
        outside: How many other values there are.
        changes: How often a value, within them or not, differs from the one before.
    """

    size: Array
    mean: Array
    squares: Array
    least: Array
    most: Array
    outside: Array
    changes: Array

    @classmethod
    def of(cls, data: Data, limits: Limits) -> "_Columns":
        def add(i: Array, old: _Columns) -> _Columns:
            first = data.start + i * data.block
            rows = data.read(first, data.block)
            values, is_row = jnp.column_stack([rows.y, rows.x]), (rows.weight > 0)[:, None]
            is_inside = is_row & (values >= limits.low) & (values <= limits.high)
            count = is_inside.sum(0, dtype=float)
            mean = jnp.where(is_inside, values, 0).sum(0) / jnp.maximum(count, 1)
            gaps = jnp.where(is_inside, values - mean, 0)
            shift, share = mean - old.mean, count / jnp.maximum(old.size + count, 1)
            return cls(
                old.size + count,
                old.mean + share * shift,
                old.squares + jnp.sum(gaps**2, axis=0) + old.size * share * shift**2,
                jnp.minimum(old.least, jnp.where(is_inside, values, jnp.inf).min(0)),
                jnp.maximum(old.most, jnp.where(is_inside, values, -jnp.inf).max(0)),
                old.outside + is_row.sum() - count,
                old.changes + jnp.sum(values[1:] != values[:-1], axis=0),
            )

        zeros, blocks = jnp.zeros_like(limits.low), -((data.start - data.stop) // data.block)
        blank = cls(zeros, zeros, zeros, zeros + jnp.inf, zeros - jnp.inf, zeros, zeros)
        return jax.lax.fori_loop(0, blocks, add, blank)


@dataclass(frozen=True)
class Bounded(Wrapping):
    """Wraps a learner, so that it sees its rows through the `limits` of its state."""

    @property
    def is_linear(self) -> bool:
        return self.inner.is_linear

    def init(self, key: Array) -> Learned:
        return self.inner.init(key)._replace(limits=Limits.none(1 + self.layout.width))

    def update(self, state: Learned, row: Rows) -> Learned:
        """A wild row asks for a refit. Its features count until then, in case they are true."""
        seen = state.limits.applied(row)
        is_wild = (row.weight > 0) & ((seen.y != row.y) | (seen.weight == 0))
        state = self.inner.update(state, row._replace(y=seen.y))
        return state._replace(is_worn=state.is_worn | is_wild)

    def refit(
        self, state: Learned, data: Data, key: Array, *needed: Learned
    ) -> tuple[Learned, Summary | None]:
        """A learner that needs another has the same outcome, and may have too few rows to judge."""
        limits = Limits.of(pooled(data))
        for other in needed:
            limits = limits.within(other.limits, pooled(data))
        state, data = state._replace(limits=limits), replace(data, prepare=limits.applied)
        return self.inner.refit(state, data, key, *needed)

    def fold(self, state: Learned, data: Data) -> Summary | None:
        """By the rows' own limits: in a long log, no refit may have seen them."""
        return self.inner.fold(state, replace(data, prepare=Limits.of(pooled(data)).applied))

    def can_wait(self, state: Learned) -> Any:
        return self.inner.can_wait(state) & ~np.asarray(state.is_worn)

    def posterior(self, state: Learned, data: Data, block: int) -> Posterior:
        """A clipped row is there a second time, as it came and without weight, to be named."""
        own = self.inner.posterior(state, replace(data, prepare=state.limits.applied), block)
        if not len(own.rows.y):
            return own
        raw = group_of(data, block)[0]
        places = np.flatnonzero(raw.y != own.rows.y)
        clipped = pick(raw._replace(weight=0 * raw.weight), places)
        rows = jax.tree.map(lambda a, b: np.insert(a, places, b, axis=0), own.rows, clipped)
        return replace(own, rows=rows)

    def grown(
        self, old: Learned, new: Learned, rows: SomeRows
    ) -> tuple[Learned, np.ndarray | None]:
        learned, places = self.inner.grown(old, new, rows)
        return learned._replace(limits=embedded(old.limits, new.limits)), places
