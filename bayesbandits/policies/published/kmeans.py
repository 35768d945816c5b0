"""Online mini-batch k-means (Sculley, 2010), one point at a time and without a buffer."""

from dataclasses import replace
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import pytree, static


@pytree
class KMeans:
    """Each centre is the mean of the points assigned to it, as of the last whole batch.

    The first N distinct points start the N clusters; until then some clusters are empty.

    Attributes:
        centers: The centres (N, d), which stay put during a batch.
        means: The running means (N, d), which become the centres when a batch ends.
        counts: The points (N,) assigned to each cluster.
    """

    centers: Array
    means: Array
    counts: Array
    batch: int = static(1)

    @classmethod
    def empty(cls, clusters: int, width: int, batch: int) -> Self:
        """No points yet."""
        origin = jnp.zeros((clusters, width))
        return cls(origin, origin, jnp.zeros(clusters), batch)

    def distances(self, x: Array) -> Array:
        """The Euclidean distance (N,) from x to each centre; infinite for an empty cluster."""
        return jnp.where(self.counts > 0, jnp.linalg.norm(self.centers - x, axis=-1), jnp.inf)

    def update(self, x: Array, weight: Any) -> Self:
        """Learn the point x (d,) if `weight` is 1, and nothing if it is 0."""
        distances, is_empty = self.distances(x), self.counts == 0
        starts = is_empty.any() & (distances.min() > 0)
        cluster = jnp.where(starts, jnp.argmax(is_empty), jnp.argmin(distances))
        gained = weight * (jnp.arange(is_empty.size) == cluster)
        counts = self.counts + gained
        means = self.means + (gained / jnp.maximum(counts, 1))[:, None] * (x - self.means)
        moves = is_empty | (counts.sum() % self.batch == 0)
        centers = jnp.where(moves[:, None], means, self.centers)
        return replace(self, centers=centers, means=means, counts=counts)
