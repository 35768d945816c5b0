"""The linear model's posterior: Gaussian, or with unknown noise normal-inverse-gamma."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import pytree
from bayesbandits.data.rows import Data, Rows
from bayesbandits.inference.base import Belief, LinearBelief
from bayesbandits.inference.beliefs.gaussian import Gaussian, covariance_factor
from bayesbandits.models.builtin import NOISE_RATE, NOISE_SHAPE
from bayesbandits.models.linear_target import LinearTarget, log_inverse_gamma
from bayesbandits.models.target import Target


@pytree
class NormalInverseGamma(LinearBelief):
    """z = [β, log ρ²] with ρ² ~ InverseGamma(shape, rate) and β ~ N(mean, ρ² Σ) from `unit`."""

    unit: Gaussian
    shape: Array
    rate: Array
    info: dict[str, Array] = field(default_factory=dict)

    @property
    def center(self) -> Array:
        return jnp.append(self.unit.mean, jnp.log(self.rate / self.shape))

    @property
    def noise_size(self) -> int:
        return self.unit.noise_size + 6

    def draw(self, noise: Array) -> Array:
        variance = self.rate / _gamma(self.shape, noise[-6:].reshape(3, 2))
        return jnp.append(self.unit.draw(jnp.sqrt(variance) * noise[:-6]), jnp.log(variance))

    def log_density(self, z: Array) -> Array:
        # Scaling z, not the factor, lets many z share one factorisation.
        unit_z = self.unit.mean + (z[:-1] - self.unit.mean) * jnp.exp(-z[-1] / 2)
        given = self.unit.log_density(unit_z) - unit_z.size * z[-1] / 2
        return given + log_inverse_gamma(z[-1], self.shape, self.rate)

    def marginal(self, design: Array) -> tuple[Array, Array, Array]:
        location, scale, _ = self.unit.marginal(design)
        return location, scale * jnp.sqrt(self.rate / self.shape), 2 * self.shape

    def update(self, target: Any, row: Rows) -> Self:
        unit, surprise = self.unit.update_predictor(target, row)
        shape, rate = self.shape + row.weight / 2, self.rate + surprise / 2
        return replace(self, unit=unit, shape=shape, rate=rate)


def _gamma(shape: Array, noise: Array) -> Array:
    """Gamma(shape ≥ 2) by two tries of Marsaglia and Tsang's method, on normal noise (3, 2).

    Both fail in under 0.04% of draws; the second proposal then stands, itself nearly exact.
    """
    base = shape - 1 / 3
    cube = jnp.maximum(1 + noise[0] / jnp.sqrt(9 * base), 1e-2) ** 3
    log_uniform = -(noise[1] ** 2 + noise[2] ** 2) / 2
    accepted = log_uniform < noise[0] ** 2 / 2 + base * (1 - cube + jnp.log(cube))
    return base * jnp.where(accepted[0], cube[0], cube[1])


def has_closed_form(target: Target) -> bool:
    """Whether `target` is the built-in linear model."""
    return isinstance(target, LinearTarget) and target.model.family == "linear"


@dataclass(frozen=True)
class ClosedForm:
    """The exact posterior of `bb.models.linear`, in batch and after every single update.

    Examples:
        >>> model = bb.models.linear(prior_scale=1.0, noise_scale=1.0, intercept=False)
        >>> post = bb.fit(model, [[1.0], [1.0], [1.0]], [1.0, 2.0, 3.0], bb.ClosedForm())
        >>> post.quantile([[1.0]], 0.5).round(2)  # Σ y / (n + 1)
        array([1.5])
    """

    def check(self, target: Target) -> None:
        """Refuse any other model."""
        if not has_closed_form(target):
            raise ValueError(
                "inference=ClosedForm() needs bb.models.linear(); this model has no closed form. "
                "Use bb.Laplace() or bb.HMC(), or name a method for each model: "
                "inference={'reward': bb.ClosedForm(), 'compliance': bb.Laplace()}."
            )

    def init(self, target: Any, key: Array) -> Belief:
        """The prior."""
        unit = Gaussian(jnp.zeros(target.width), jnp.eye(target.width))
        return self._with_noise(target, unit, jnp.zeros(()), jnp.zeros(()))

    def refit(self, target: Any, data: Data, belief: Any, key: Array) -> Belief:
        """Solve (I + information) mean = score from the sufficient statistics."""
        summary = target.summarise(belief.center, data)
        factor, _ = covariance_factor(jnp.eye(target.width) + summary.information, definite=True)
        white = summary.score @ factor
        squares = jnp.maximum(summary.constant - white @ white, 0.0)
        return self._with_noise(target, Gaussian(factor @ white, factor), summary.weight, squares)

    @staticmethod
    def _with_noise(target: Any, unit: Gaussian, weight: Array, squares: Array) -> Belief:
        if not target.model.learns_noise:
            return unit
        return NormalInverseGamma(unit, NOISE_SHAPE + weight / 2, NOISE_RATE + squares / 2)
