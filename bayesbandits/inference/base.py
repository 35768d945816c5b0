"""The protocols of inference: a method that refits, and the belief that it returns."""

import abc
from typing import Any, Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits.data.rows import Data, Rows
from bayesbandits.models.target import Target

POINTS = 256


class Belief(abc.ABC):
    """An approximate posterior over a target's z, as a pytree of fixed shape.

    Attributes:
        info: What the last refit has to report, such as "converged" or "diverging".
    """

    info: dict[str, Array]

    @property
    @abc.abstractmethod
    def center(self) -> Array:
        """A typical z."""

    @property
    @abc.abstractmethod
    def noise_size(self) -> int:
        """How many standard normal numbers one draw takes."""

    @abc.abstractmethod
    def draw(self, noise: Array) -> Array:
        """One z from standard normal `noise` (noise_size,)."""

    @abc.abstractmethod
    def update(self, target: Target, row: Rows) -> Self:
        """Learn one row cheaply, until the next refit. A row of weight 0 changes nothing."""

    def log_density(self, z: Array) -> Array:
        """The normalised log density at z, for beliefs that have one."""
        raise NotImplementedError(f"{type(self).__name__} has no density.")

    def points(self) -> tuple[Array, Array]:
        """Draws (P, size) and their weights (P,), the same at every call, for quantiles."""
        half = np.random.default_rng(0).standard_normal((POINTS // 2, self.noise_size))
        return jax.vmap(self.draw)(jnp.vstack([half, -half])), jnp.full(POINTS, 1 / POINTS)

    def is_spent(self) -> Any:
        """Whether updates have worn the belief out, so that a live agent should refit now."""
        return False

    def in_use(self) -> "Belief":
        """On the host, the belief that serves now, for one that switches between several."""
        return self


class LinearBelief(Belief):
    """A belief under which any linear predictor is a shifted, scaled normal or Student-t."""

    @abc.abstractmethod
    def marginal(self, design: Array) -> tuple[Array, Array, Array | None]:
        """The location and scale of design·z, and the degrees of freedom or None for a normal."""


@runtime_checkable
class Inference(Protocol):
    """A way to compute posteriors. Both methods are pure and must work under `jax.jit`.

    A method may also define `fit(target, data, key)`, which `bb.fit` then prefers to a refit
    from the start, and `check(target)`, which raises for a model that it cannot serve.

    Examples:
        >>> class Hasty:
        ...     def init(self, target, key):
        ...         return bb.Laplace().init(target, key)
        ...
        ...     def refit(self, target, data, belief, key):
        ...         return bb.Laplace(max_steps=2).refit(target, data, belief, key)
        >>> policy = bb.CompTS(inference={"compliance": Hasty()})
    """

    def init(self, target: Target, key: Array) -> Belief:
        """The belief before any data."""
        ...

    def refit(self, target: Target, data: Data, belief: Any, key: Array) -> Belief:
        """The belief given all of `data`, shaped like the current `belief`, a warm start."""
        ...
