"""A plain function that returns draws, as an inference method."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import default_key
from bayesbandits.data.rows import Data, Rows
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.models.target import Target

FORM = "method(log_density, start, key) -> draws"
EXTRAS = ("log_prior", "log_likelihood", "row_log_likelihood", "rows", "state")


@dataclass(frozen=True)
class Sampler:
    """Runs `function(log_density, start, key)` at each refit, and reweights its draws between.

    The function gets the unnormalised log posterior of a flat unconstrained vector, a start
    (size,) and a JAX key. It returns draws (count, size) or (chains, count, size). It also gets
    any of `EXTRAS` that it declares. One that declares `state` returns (draws, state): it gets
    its default at first, and then what it last returned.
    """

    function: Callable[..., Any]
    shareable = False  # the function may have been edited since it was compiled

    def __post_init__(self) -> None:
        signature = inspect.signature(self.function)
        try:
            signature.bind(0, 0, 0, **dict.fromkeys(self._extras))
        except TypeError:
            raise TypeError(
                f"The inference function {self.name} takes {signature}. Write {FORM}, and after "
                f"those any of {list(EXTRAS)}."
            ) from None

    def __repr__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        """The function's name."""
        return getattr(self.function, "__name__", type(self.function).__name__)

    def init(self, target: Target, key: Array) -> Particles:
        """As many draws from the prior as the function returns."""
        draws, state = self._shapes(target, key)
        info = {}
        if "state" in self._extras:
            blank = jax.tree.map(lambda part: jnp.zeros(part.shape, part.dtype), state)
            info = {"state": blank, "has_state": jnp.array(False)}
        return Particles.from_prior(target, math.prod(draws.shape[:-1]), key, **info)

    def refit(self, target: Target, data: Data, belief: Particles, key: Array) -> Particles:
        """Start from the mean of the current draws."""

        def run(state: Any) -> tuple[Array, Any]:
            return self._run(target, data, belief.center, key, state)

        if "state" not in self._extras:
            return Particles.of(run(None)[0].reshape(-1, target.size))
        z, state = jax.lax.cond(
            belief.info["has_state"], lambda: run(belief.info["state"]), lambda: run(self._first)
        )
        return Particles.of(z.reshape(-1, target.size), state=state, has_state=jnp.array(True))

    def fit(self, target: Target, data: Data, key: Array) -> Particles:
        """Start from the prior's centre, and keep chains apart for R-hat."""
        z, state = self._run(target, data, jnp.asarray(target.prior_moments()[0]), key, self._first)
        info = {"state": state} if "state" in self._extras else {}
        return Particles.of(z.reshape(-1, target.size), len(z) if z.ndim == 3 else 1, **info)

    @property
    def _extras(self) -> list[str]:
        later = list(inspect.signature(self.function).parameters)[3:]
        return [name for name in later if name in EXTRAS]

    @property
    def _first(self) -> Any:
        state = inspect.signature(self.function).parameters.get("state")
        return None if state is None or state.default is state.empty else state.default

    def _shapes(self, target: Target, key: Array) -> tuple[Any, Any]:
        """Those of the draws and the state, which must not depend on the rows."""
        x, prior = np.zeros((1, len(target.columns))), target.log_prior
        rows = Rows(*map(jnp.asarray, (x, np.zeros(1), np.zeros(1, int), np.zeros(1))))
        extras = prior, prior, lambda z, row: prior(z), rows, self._first
        return jax.eval_shape(lambda: self._call(prior, jnp.zeros(target.size), key, extras))

    def _run(
        self, target: Target, data: Data, start: Array, key: Array, state: Any
    ) -> tuple[Array, Any]:
        brief = target.compressed(data)
        rows = data.read(data.start, len(data.rows.y)) if "rows" in self._extras else None
        likelihood = functools.partial(target.total_log_likelihood, data=brief)
        extras = target.log_prior, likelihood, target.log_likelihood, rows, state
        return self._call(lambda z: target.log_posterior(z, brief), start, key, extras)

    def _call(self, log_density: Any, start: Array, key: Array, extras: Any) -> tuple[Array, Any]:
        given = {k: v for k, v in zip(EXTRAS, extras, strict=True) if k in self._extras}
        try:
            result = self.function(log_density, start, default_key(key), **given)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise TypeError(
                f"The inference function {self.name} cannot be compiled. Write it in jax.numpy, "
                "with jax.lax.scan and jnp.where in place of loops and `if` on arrays."
            ) from error
        if "state" in self._extras and not (isinstance(result, tuple) and len(result) == 2):
            raise ValueError(f"{self.name} declares `state`, so it must return (draws, state).")
        draws, state = result if "state" in self._extras else (result, None)
        shape: tuple[int, ...] = getattr(draws, "shape", ())
        if len(shape) not in (2, 3) or shape[-1] != start.size or not math.prod(shape):
            raise ValueError(
                f"The inference function {self.name} returned {shape or type(draws).__name__}. It "
                f"must return an array (count, {start.size}) or (chains, count, {start.size})."
            )
        return jnp.asarray(draws, dtype=float), jax.tree.map(jnp.asarray, state)
