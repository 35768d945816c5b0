"""Any method's posterior, made wider or narrower about its centre."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import compilation_token, pytree, static
from bayesbandits.data.rows import Data, Rows
from bayesbandits.inference.base import Belief, Inference, LinearBelief
from bayesbandits.inference.batch import batch_belief
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.inference.choice import as_method
from bayesbandits.models.target import Target


@pytree
class Stretched(Belief):
    """center + scale · (z − center), for z from `inner`, which goes on learning as it would."""

    inner: Any
    scale: float = static(1.0)

    @property
    def info(self) -> dict[str, Array]:  # type: ignore[override]
        return self.inner.info

    @property
    def center(self) -> Array:
        return self.inner.center

    @property
    def noise_size(self) -> int:
        return self.inner.noise_size

    def draw(self, noise: Array) -> Array:
        return self._stretched(self.inner.draw(noise))

    def points(self) -> tuple[Array, Array]:
        z, weights = self.inner.points()
        return self._stretched(z), weights

    def update(self, target: Target, row: Rows) -> Self:
        return replace(self, inner=self.inner.update(target, row))

    def is_spent(self) -> Any:
        return self.inner.is_spent()

    def in_use(self) -> Belief:
        inner = self.inner.in_use()
        if isinstance(inner, Gaussian):
            return replace(inner, factor=self.scale * inner.factor)
        if isinstance(inner, Particles):
            return replace(inner, z=inner.center + self.scale * (inner.z - inner.center))
        return replace(self, inner=inner)

    def _stretched(self, z: Array) -> Array:
        return self.center + self.scale * (z - self.center)


@pytree
class StretchedLinear(Stretched, LinearBelief):
    """The same for a belief whose linear predictors have known distributions."""

    def marginal(self, design: Array) -> tuple[Array, Array, Array | None]:
        location, scale, dof = self.inner.marginal(design)
        return location, self.scale * scale, dof

    def log_density(self, z: Array) -> Array:
        origin = self.center + (z - self.center) / self.scale
        return self.inner.log_density(origin) - z.size * jnp.log(self.scale)


@dataclass(frozen=True)
class Tempered:
    """Another method's posterior with every sd times `scale`, in unconstrained space.

    It shows what a posterior that is too wide or too narrow costs. The factor holds in every
    round, since rows are learned by the other method's own belief.

    Args:
        method: Any inference method.
        scale: Above 1 a policy explores more, and below 1 less.

    Examples:
        >>> timid = bb.CompTS(inference=bb.Tempered(bb.Laplace(), scale=0.5))
    """

    method: Any
    scale: float = 1.0

    def __post_init__(self) -> None:
        as_method(self.method, "method")
        object.__setattr__(self, "scale", _checks.positive("scale", self.scale))

    @property
    def shareable(self) -> bool:
        """Whether equal methods may share compiled code: not with a user's own inside."""
        return compilation_token(self._inner) is None

    def check(self, target: Target) -> None:
        """Refuse the models that the other method refuses."""
        getattr(self._inner, "check", lambda target: None)(target)

    def init(self, target: Target, key: Array) -> Stretched:
        """The other method's start, stretched."""
        return self._stretch(self._inner.init(target, key))

    def refit(self, target: Target, data: Data, belief: Stretched, key: Array) -> Stretched:
        """The other method's refit, from its own last belief."""
        return self._stretch(self._inner.refit(target, data, belief.inner, key))

    def fit(self, target: Target, data: Data, key: Array) -> Stretched:
        """The other method's fit."""
        return self._stretch(batch_belief(self._inner, target, data, key))

    @property
    def _inner(self) -> Inference:
        return as_method(self.method, "method")

    def _stretch(self, belief: Belief) -> Stretched:
        kind = StretchedLinear if isinstance(belief, LinearBelief) else Stretched
        return kind(belief, self.scale)
