"""Langevin Monte Carlo, on BlackJAX: z ← z + η ∇log p(z) + √(2η) ε."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits.data.rows import Data
from bayesbandits.inference import frames
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.models.target import Target

ACCEPTANCE = 0.6
Density = Callable[[Array], Array]


@dataclass(frozen=True)
class Langevin:
    """Persistent Langevin chains, each of which gives one draw.

    By default they are preconditioned by the Laplace approximation, tune their step, and pass a
    Metropolis test, which makes them asymptotically exact. With `step_size` they do none of that:
    `Langevin(step_size=0.1, particles=1)` in a policy with `refit_every=1` is LMC-TS.

    Args:
        step_size: The plain algorithm's η is this over (1 + the number of rows). A built-in
            model's coefficients move in units of their prior sd. Too long a step diverges.
        steps: The steps of each chain at each refit of a policy.
        particles: The number of chains in a policy.
        fit_steps: The steps of each chain in `bb.fit`.
        draws: The number of chains in `bb.fit`.

    Examples:
        >>> lmc_ts = bb.LinTS(inference=bb.Langevin(step_size=0.1, particles=1), refit_every=1)
    """

    step_size: float | None = None
    steps: int = 50
    particles: int = 128
    fit_steps: int = 300
    draws: int = 2000

    def __post_init__(self) -> None:
        for name in ("steps", "particles", "fit_steps", "draws"):
            _checks.count(name, getattr(self, name))
        if self.step_size is not None:
            _checks.positive("step_size", self.step_size)

    def init(self, target: Target, key: Array) -> Particles:
        """Draws from the prior."""
        info = {"step_size": jnp.full((), 0.5), "acceptance": jnp.ones(())}
        return Particles.from_prior(target, self.particles, key, **info)

    def refit(self, target: Target, data: Data, belief: Particles, key: Array) -> Particles:
        """Resample the chains, and move each by `steps`."""
        start_key, key = jax.random.split(key)
        if self.step_size is not None:
            return self._plain(target, data, frames.resampled(belief, start_key), self.steps, key)
        frame, u = frames.resumed_chains(target, data, belief, start_key)
        return _adjusted(target, data, frame, u, belief.info["step_size"], self.steps, key)

    def fit(self, target: Target, data: Data, key: Array) -> Particles:
        """Start the chains around the heaviest mode, and move each by `fit_steps`."""
        start_key, key = jax.random.split(key)
        frame, u = frames.fresh_chains(target, data, self.draws, start_key)
        if self.step_size is not None:
            return self._plain(target, data, jax.vmap(frame.draw)(u), self.fit_steps, key)
        return _adjusted(target, data, frame, u, jnp.full((), 0.5), self.fit_steps, key)

    def _plain(self, target: Target, data: Data, z: Array, steps: int, key: Array) -> Particles:
        from blackjax.mcmc import diffusions

        folded = 0.0 if data.summary is None else data.summary.weight
        step_size = self.step_size / (1 + folded + data.sum(lambda rows: rows.weight.sum()))
        slope = jax.value_and_grad(_density(target, data))
        step = diffusions.overdamped_langevin(slope)

        def chain(z: Array, key: Array) -> Array:
            value, gradient = slope(z)
            return jax.lax.scan(
                lambda state, key: (step(key, state, step_size), None),
                diffusions.DiffusionState(z, value, gradient),
                jax.random.split(key, steps),
            )[0].position

        moved = jax.vmap(chain)(z, jax.random.split(key, len(z)))
        return Particles.of(moved, step_size=step_size, acceptance=jnp.ones(()))


def _density(target: Target, data: Data) -> Density:
    data = frames.for_many_chains(target.compressed(data))
    return lambda z: target.log_posterior(z, data)


def _adjusted(
    target: Target, data: Data, frame: Any, u: Array, step_size: Array, steps: int, key: Array
) -> Particles:
    from blackjax.mcmc import mala

    kernel, in_z = mala.build_kernel(), _density(target, data)

    def density(u: Array) -> Array:
        return in_z(frame.draw(u))

    def move(key: Array, state: Any, step_size: Array) -> Any:
        # Some short steps free a chain from a steep wall, where long ones all overshoot.
        size_key, key = jax.random.split(key)
        return kernel(key, state, density, step_size * jax.random.exponential(size_key))

    def step(carry: tuple[Any, Array], key: Array) -> tuple[tuple[Any, Array], Array]:
        states, step_size = carry
        states, info = jax.vmap(move, (0, 0, None))(
            jax.random.split(key, len(u)), states, step_size
        )
        acceptance = jnp.nan_to_num(info.acceptance_rate).mean()
        # The fewer the chains, the more a step that followed their luck would bias them.
        step_size *= jnp.exp(min(0.5, len(u) / 128) * (acceptance - ACCEPTANCE))
        return (states, step_size.clip(1e-8, 2)), acceptance

    states = jax.vmap(lambda u: mala.init(u, density))(u)
    (states, step_size), rates = jax.lax.scan(
        step, (states, step_size), jax.random.split(key, steps)
    )
    z = jax.vmap(frame.draw)(states.position)
    return Particles.of(z, step_size=step_size, acceptance=rates.mean())
