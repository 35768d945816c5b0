"""Priors scaled from the data, so that the defaults do not depend on units."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits.data.rows import Data, Rows


class Scaling(NamedTuple):
    """The prior of a built-in model, in the user's units.

    With coefficients β = [level, weights], η = level + (x − center)·weights and
    β ~ N(mean, (ρ·scale)²). ρ is 1 unless the noise sd is learned; then it is sd / `noise`.
    A model without an intercept has no level, and its `center` is 0.
    """

    center: Any
    mean: Any
    scale: Any
    noise: Any


class Moments(NamedTuple):
    """Weighted statistics of the columns [x, y].

    `spread` is E(v − center)² / E|v − center|. It follows a change of units as the sd does, but
    is 0.5 for every 0/1 column however rare, where the sd would inflate the prior. A column that
    is constant so far takes its own size, or 1 if that is 0.
    """

    weight: Array
    center: Array
    spread: Array
    squares: Array
    varies: Array
    products: Array | None


def moments(data: Data, columns: Any, centered: Any, *, products: bool) -> Moments:
    """Two passes over `columns(rows)` (n, m); `products` adds the (m, m) cross products."""
    weight, total = data.sum(lambda rows: (rows.weight.sum(), rows.weight @ columns(rows)))
    average = total / jnp.maximum(weight, 1e-300)
    center = jnp.where(centered, average, 0.0)

    def deviations(rows: Rows) -> tuple[Array, Array]:
        values = columns(rows) - center
        second = (values.T * rows.weight) @ values if products else rows.weight @ values**2
        return rows.weight @ jnp.abs(values), second

    absolute, second = data.sum(deviations)
    squares = jnp.diag(second) if products else second
    spread = squares / jnp.maximum(absolute, 1e-300)
    varies = spread > 1e-12 * jnp.abs(average) + 1e-100
    spread = jnp.where(varies, spread, jnp.where(average == 0, 1.0, jnp.abs(average)))
    return Moments(weight, center, spread, squares, varies, second if products else None)


def unexplained(stats: Moments) -> Array:
    """A guess at noise sd / sd of y: 1 while the rows are too few, then what a regression leaves.

    Without it, the conjugate prior would keep the noise far too large on precise data.
    """
    spare = stats.weight - stats.varies[:-1].sum() - 1

    def regress() -> Array:
        assert stats.products is not None
        norm = jnp.where(stats.varies, jax.lax.rsqrt(jnp.maximum(stats.squares, 1e-300)), 0.0)
        correlation = stats.products * norm * norm[:, None] + 1e-10 * jnp.eye(norm.size)
        residual = jnp.linalg.cholesky(correlation)[-1, -1]
        ratio = residual * jnp.sqrt(stats.weight / jnp.maximum(spare, 1.0))
        guess = jnp.clip(ratio, 1e-5, 1.0) ** (spare / (spare + 4))
        return jnp.where(jnp.isfinite(ratio), guess, 1.0)

    return jax.lax.cond(stats.varies[-1] & (spare > 0), regress, lambda: jnp.ones(()))
