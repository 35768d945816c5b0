"""A plain function that returns draws, as an inference method."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import default_key
from bayesbandits.data.rows import Data
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.models.target import Target

FORM = "method(log_density, start, key) -> draws"


@dataclass(frozen=True)
class Sampler:
    """Runs `function(log_density, start, key)` at each refit, and reweights its draws between.

    The function gets the unnormalised log posterior of a flat unconstrained vector, a start
    (size,) and a JAX key. It returns draws (count, size) or (chains, count, size).
    """

    function: Callable[..., Any]
    shareable = False  # the function may have been edited since it was compiled

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.function).bind(0, 0, 0)
        except TypeError:
            raise TypeError(
                f"The inference function {self.name} takes {inspect.signature(self.function)}. "
                f"Write {FORM}."
            ) from None

    def __repr__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        """The function's name."""
        return getattr(self.function, "__name__", type(self.function).__name__)

    def init(self, target: Target, key: Array) -> Particles:
        """As many draws from the prior as the function returns."""
        start = jnp.zeros(target.size)
        shape = jax.eval_shape(lambda: self._draws(target.log_prior, start, key)).shape
        return Particles.from_prior(target, math.prod(shape[:-1]), key)

    def refit(self, target: Target, data: Data, belief: Particles, key: Array) -> Particles:
        """Start from the mean of the current draws."""
        return Particles.of(self._given(target, data, belief.center, key).reshape(-1, target.size))

    def fit(self, target: Target, data: Data, key: Array) -> Particles:
        """Start from the prior's centre, and keep chains apart for R-hat."""
        z = self._given(target, data, jnp.asarray(target.prior_moments()[0]), key)
        return Particles.of(z.reshape(-1, target.size), len(z) if z.ndim == 3 else 1)

    def _given(self, target: Target, data: Data, start: Array, key: Array) -> Array:
        data = target.compressed(data)
        return self._draws(lambda z: target.log_posterior(z, data), start, key)

    def _draws(self, log_density: Callable[[Array], Array], start: Array, key: Array) -> Array:
        try:
            draws = self.function(log_density, start, default_key(key))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise TypeError(
                f"The inference function {self.name} cannot be compiled. Write it in jax.numpy, "
                "with jax.lax.scan and jnp.where in place of loops and `if` on arrays."
            ) from error
        shape: tuple[int, ...] = getattr(draws, "shape", ())
        if len(shape) not in (2, 3) or shape[-1] != start.size or math.prod(shape[:-1]) < 2:
            raise ValueError(
                f"The inference function {self.name} returned {shape or type(draws).__name__}. It "
                f"must return an array (count, {start.size}) or (chains, count, {start.size}) of "
                "two or more draws."
            )
        return jnp.asarray(draws, dtype=float)
