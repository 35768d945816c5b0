"""Weighted rows in a fixed-shape table, and sums over them that cost only the rows in use."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import pytree, static

BLOCK = 256  # rows summed at a time: enough to hide each operation's overhead


class Rows(NamedTuple):
    """Observations: x (n, d), and y, action and weight (n,). One row has no leading axis."""

    x: Any
    y: Any
    action: Any
    weight: Any


class Summary(NamedTuple):
    """Rows folded into the quadratic Q(z) = constant − 2 score·z + zᵀ information z.

    −Q/2 stands in for their log likelihood, exactly so for the linear model.
    """

    information: Any
    score: Any
    constant: Any
    weight: Any

    @classmethod
    def of_gram(cls, gram: Array, weight: Array) -> "Summary":
        """From the weighted cross products of the columns [design, residual]."""
        return cls(gram[:-1, :-1], gram[:-1, -1], gram[-1, -1], weight)

    def plus(self, other: "Summary | None") -> "Summary":
        """The summary of the rows of both."""
        return (
            self if other is None else Summary(*(a + b for a, b in zip(self, other, strict=True)))
        )

    def through(self, slope: Any, shift: Any) -> "Summary":
        """The summary as a function of u, for z = slope · u + shift."""
        score = (self.score - self.information @ shift) @ slope
        information = slope.T @ self.information @ slope
        return Summary(information, score, self.quadratic(shift), self.weight)

    def quadratic(self, z: Array) -> Array:
        """Q(z)."""
        return self.constant + z @ (self.information @ z - 2 * self.score)


@pytree
class Data:
    """The rows at positions `start` to `stop` of a table, and the summary of older ones.

    Attributes:
        rows: The whole table; its shape, not the number of rows in use, decides compilation.
        order: The table row at each position, or None for the identity.
        block: How many rows a sum takes at a time.
        prepare: A map applied to each block of rows as it is read.
    """

    rows: Rows
    start: Any
    stop: Any
    order: Any = None
    summary: Summary | None = None
    block: int = static(BLOCK)
    prepare: Callable[[Rows], Rows] | None = static()

    @classmethod
    def of(cls, rows: Rows, summary: Summary | None = None) -> "Data":
        """Pad host rows to a power of two, so that similar sizes share a compilation."""
        n = len(rows.y)
        capacity = max(32, 1 << (n - 1).bit_length())
        padded = (np.pad(a, [(0, capacity - n)] + [(0, 0)] * (a.ndim - 1)) for a in rows)
        block = min(capacity, max(BLOCK, min(capacity // 8, 2048)))
        return cls(Rows(*padded), np.int64(0), np.int64(n), None, summary, block)

    def read(self, first: Any, count: int) -> Rows:
        """`count` rows from position `first`; those past `stop` repeat the last with weight 0."""
        positions = first + jnp.arange(count)
        index = jnp.maximum(jnp.minimum(positions, self.stop - 1), 0)
        if self.order is not None:
            index = jnp.take(self.order, index, mode="clip")
        rows = Rows(*(jnp.take(column, index, axis=0, mode="clip") for column in self.rows))
        rows = rows._replace(weight=jnp.where(positions < self.stop, rows.weight, 0.0))
        return self.prepare(rows) if self.prepare else rows

    def sum[T](self, term: Callable[[Rows], T]) -> T:
        """Add up `term(rows)` over the blocks in use. `term` must apply the rows' weights."""
        term = jax.jit(term, inline=True)  # traced once, for its shape and for the loop

        def add(i: Array, total: T) -> T:
            rows = self.read(self.start + i * self.block, self.block)
            return jax.tree.map(jnp.add, total, term(rows))

        shapes = jax.eval_shape(lambda: term(self.read(self.start, self.block)))
        zero = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), shapes)
        blocks = (self.stop - self.start + self.block - 1) // self.block
        return jax.lax.fori_loop(0, blocks, add, zero)

    def summarised(self, summary: Summary) -> "Data":
        """No rows, and `summary` in their place."""
        return replace(self, stop=self.start, summary=summary)
