"""A belief made of draws, reweighted by each new row until the next refit."""

from dataclasses import field, replace
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import pytree, static
from bayesbandits.data.rows import Rows
from bayesbandits.inference.base import Belief
from bayesbandits.models.target import Target


@pytree
class Particles(Belief):
    """Draws z (P, size) with weights (P,) that sum to 1.

    Attributes:
        chains: If above 1, the draws are that many Markov chains laid end to end.
    """

    z: Array
    weights: Array
    info: dict[str, Array] = field(default_factory=dict)
    chains: int = static(1)

    @classmethod
    def of(cls, z: Array, chains: int = 1, **info: Array) -> Self:
        """Equally weighted draws."""
        return cls(z, jnp.full(z.shape[0], 1 / z.shape[0]), info, chains)

    @classmethod
    def from_prior(cls, target: Target, count: int, key: Array, **info: Array) -> Self:
        """`count` draws from the prior."""
        return cls.of(jax.vmap(target.sample_prior)(jax.random.split(key, count)), 1, **info)

    @property
    def center(self) -> Array:
        return self.weights @ self.z

    @property
    def noise_size(self) -> int:
        return 1

    @property
    def effective_share(self) -> Array:
        """The effective sample size of the weights, as a share of P."""
        return 1 / (self.weights.size * (self.weights @ self.weights))

    def at(self, uniform: Array) -> Array:
        """The draws at positions `uniform` (...) of the cumulative weights."""
        passed = jnp.cumsum(self.weights)[:-1] < uniform[..., None]
        return self.z[passed.sum(-1)]

    def draw(self, noise: Array) -> Array:
        return self.at(jax.scipy.special.ndtr(noise[0]))

    def points(self) -> tuple[Array, Array]:
        return self.z, self.weights

    def update(self, target: Target, row: Rows) -> Self:
        fit = jax.vmap(target.log_likelihood, (0, None))(self.z, row)
        fit = row.weight * jnp.nan_to_num(fit, nan=-jnp.inf, neginf=-jnp.inf)
        weights = self.weights * jnp.exp(fit - fit.max())
        usable = (row.weight > 0) & (weights.sum() > 0)
        return replace(self, weights=jnp.where(usable, weights / weights.sum(), self.weights))

    def is_spent(self) -> Array:
        return self.effective_share < 0.1
