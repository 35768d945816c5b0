"""A view of the features through their leading principal components, which data can change."""

from dataclasses import field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import pytree, static
from bayesbandits.data.rows import Data, Rows
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.scaling import moments
from bayesbandits.models.softmax import SoftmaxTarget
from bayesbandits.models.traced_target import TracedTarget

SWEEPS = 3  # of subspace iteration in each refit, which starts from the last one's result
EMPHASIS = 0.25


@pytree
class Projection:
    """The map x → (x − center) · basis, for a basis (d, r).

    Attributes:
        names: The names of the columns that it returns.
        passed: How many further columns come before x and are returned as they are.
    """

    center: Any
    basis: Any
    names: tuple[str, ...] = static(())
    passed: int = static(0)

    @classmethod
    def blank(cls, width: int, names: tuple[str, ...], passed: int = 0) -> Self:
        """The projection before any data, which maps everything to 0."""
        return cls(np.zeros(width), np.zeros((width, len(names) - passed)), names, passed)

    def __call__(self, x: Array) -> Array:
        """Map features (..., passed + d) to (..., passed + r)."""
        scores = (x[..., self.passed :] - self.center) @ self.basis
        return jnp.concatenate([x[..., : self.passed], scores], axis=-1)

    def following(self, other: "Projection") -> Self:
        """This view with the components of `other`."""
        return replace(self, center=other.center, basis=other.basis)

    def refitted(self, data: Data) -> Self:
        """The leading components of the rows' x, in O(n d r) and without a d × d matrix.

        Columns are centred and divided by their `Moments.spread`, so units do not matter and
        rare flags are not inflated. A component of variance λ is then stretched by λ^`EMPHASIS`,
        which shifts a model's prior towards the leading ones, and the total variance is made 1.
        """
        stats = moments(data, lambda rows: rows.x, True, products=False)
        unit = jnp.where(stats.varies, 1 / stats.spread, 0.0)[:, None]

        def covariance_times(vectors: Array) -> Array:
            def term(rows: Rows) -> Array:
                centered = rows.x - stats.center
                return centered.T @ (rows.weight[:, None] * (centered @ (unit * vectors)))

            return unit * data.sum(term) / jnp.maximum(stats.weight, 1e-300)

        def sweep(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
            vectors = jnp.linalg.qr(pair[1])[0]
            return vectors, covariance_times(vectors)

        previous = self.basis * stats.spread[:, None]
        previous /= jnp.maximum(jnp.linalg.norm(previous, axis=0), 1e-300)
        # Without a nudge, directions that had no variance until now could never enter.
        nudge = jax.random.normal(jax.random.key(0), previous.shape) / np.sqrt(len(previous))
        start = previous + 0.1 * nudge
        vectors, image = jax.lax.fori_loop(0, SWEEPS + 1, sweep, (start, start))
        variance, rotation = jnp.linalg.eigh(vectors.T @ image)
        variance, vectors = variance[::-1], vectors @ rotation[:, ::-1]
        # Keeping each component's sign keeps the models' warm starts useful.
        vectors *= jnp.where(jnp.sum(vectors * start, axis=0) < 0, -1.0, 1.0)
        variance = jnp.where(variance > 1e-10 * variance[0], variance, 0.0)
        stretch = variance**EMPHASIS
        stretch /= jnp.maximum(jnp.sqrt(variance @ stretch**2), 1e-300)
        return replace(self, center=stats.center, basis=unit * vectors * stretch)


@pytree
class ProjectedLinear(LinearTarget):
    """A built-in model whose view is state, not structure."""

    view: Any = field(default=None)


@pytree
class ProjectedTraced(TracedTarget):
    """A user's model whose view is state, not structure."""

    view: Any = field(default=None)


@pytree
class ProjectedSoftmax(SoftmaxTarget):
    """The softmax model, with a view that is state, not structure."""

    view: Any = field(default=None)


def through(target: Any, view: Any) -> Any:
    """`target`, which was made for the columns that `view` returns, on the raw features."""
    kinds = ProjectedLinear, ProjectedTraced, ProjectedSoftmax
    kind = next(kind for kind in kinds if issubclass(kind, type(target)))
    parts: dict[str, Any] = vars(target) | {"view": view}
    return kind(**parts)
