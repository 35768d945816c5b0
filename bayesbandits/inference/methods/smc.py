"""Tempered sequential Monte Carlo, on BlackJAX.

Particles start as draws from a simple distribution q, and pass through q^(1 − λ) · posterior^λ as
λ rises to 1. Each stage reweights, resamples and moves them by HMC.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits.data.rows import Data
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.inference.frames import for_many_chains
from bayesbandits.inference.newton import climb
from bayesbandits.models.target import Target

MOST_STAGES = 300
LEAPS, ACCEPTANCE = 4, 0.7
IMPOSSIBLE = -1e20  # the log density of a particle that has none; the search for λ can resolve it


class _Stage(NamedTuple):
    state: Any
    step_size: Array
    acceptance: Array
    number: Array
    is_done: Array


@dataclass(frozen=True)
class SMC:
    """Asymptotically exact draws for any model, with distant modes weighed by their mass.

    It starts from the prior, or for a posterior that is known to have one mode, from Laplace. A
    policy starts it afresh at each refit, and reweights its draws in between.

    Args:
        draws: The number of particles in `bb.fit`.
        particles: Their number in a policy.
        moves: HMC transitions of each particle at each stage.
        keep: The share of the effective sample size that a stage keeps; higher takes more stages.

    Examples:
        >>> policy = bb.CompTS(inference={"compliance": bb.SMC(particles=256)})
    """

    draws: int = 2000
    particles: int = 128
    moves: int = 4
    keep: float = 0.7

    def __post_init__(self) -> None:
        _checks.count("draws", self.draws, least=8)
        _checks.count("particles", self.particles, least=8)
        _checks.count("moves", self.moves)
        _checks.fraction("keep", self.keep)

    def init(self, target: Target, key: Array) -> Particles:
        """Draws from the prior."""
        info = {"stages": jnp.zeros((), int), "acceptance": jnp.ones(())}
        return Particles.from_prior(target, self.particles, key, converged=jnp.array(True), **info)

    def refit(self, target: Target, data: Data, belief: Particles, key: Array) -> Particles:
        """Temper `particles` up to the posterior."""
        return self._temper(target, data, belief.center, self.particles, key)

    def fit(self, target: Target, data: Data, key: Array) -> Particles:
        """Temper `draws` up to the posterior."""
        return self._temper(target, data, target.prior_moments()[0], self.draws, key)

    def _temper(self, target: Target, data: Data, near: Any, count: int, key: Array) -> Particles:
        import blackjax
        from blackjax.smc import adaptive_tempered, resampling

        data = for_many_chains(target.compressed(data))
        start_key, key = jax.random.split(key)
        z, log_start = _start(target, data, near, count, start_key)

        def log_ratio(z: Array) -> Array:
            ratio = target.log_posterior(z, data) - log_start(z)
            return jnp.where(ratio > IMPOSSIBLE, ratio, IMPOSSIBLE)

        def move(key: Array, state: Any, density: Any, step_size: Array, spread: Array) -> Any:
            # Some short steps suit a mode that is far narrower than the cloud of particles.
            size_key, key = jax.random.split(key)
            step_size *= jax.random.exponential(size_key)
            return blackjax.hmc.build_kernel()(key, state, density, step_size, spread, LEAPS)

        kernel = adaptive_tempered.build_kernel(
            log_start, log_ratio, move, blackjax.hmc.init, resampling.systematic, self.keep
        )

        def advance(stage: _Stage) -> _Stage:
            state = stage.state
            tuning = {"step_size": stage.step_size[None], "spread": _covariance(state)[None]}
            moved, info = kernel(jax.random.fold_in(key, stage.number), state, self.moves, tuning)
            acceptance = jnp.nan_to_num(info.update_info.acceptance_rate).mean()
            step_size = jnp.minimum(stage.step_size * jnp.exp(3 * (acceptance - ACCEPTANCE)), 0.6)
            # The stage that starts at λ = 1 leaves the particles moved and equally weighted.
            is_done = state.tempering_param >= 1 - 1e-12
            return _Stage(moved, step_size, acceptance, stage.number + 1, is_done)

        state = adaptive_tempered.init(z)._replace(tempering_param=jnp.zeros(()))
        first = _Stage(state, jnp.array(0.4), jnp.ones(()), jnp.zeros((), int), jnp.array(False))
        last = jax.lax.while_loop(lambda s: ~s.is_done & (s.number < MOST_STAGES), advance, first)
        info = {"converged": last.is_done, "stages": last.number, "acceptance": last.acceptance}
        return Particles(last.state.particles, last.state.weights, info)


def _start(
    target: Target, data: Data, near: Any, count: int, key: Array
) -> tuple[Array, Callable[[Array], Array]]:
    """Draws (count, size) from the first distribution, and its log density."""
    if target.has_proper_prior and not target.is_log_concave:
        return Particles.from_prior(target, count, key).z, target.log_prior
    first = (
        climb(target, data, near).gaussian if target.is_log_concave else Gaussian.from_prior(target)
    )
    inverse = jnp.linalg.inv(first.factor)
    z = jax.vmap(first.draw)(jax.random.normal(key, (count, target.size)))
    return z, lambda z: -0.5 * jnp.sum((inverse @ (z - first.mean)) ** 2)


def _covariance(state: Any) -> Array:
    """That of the particles, drawn towards its diagonal where they are few for their dimension."""
    count, size = state.particles.shape
    centered = state.particles - state.weights @ state.particles
    covariance = (centered.T * state.weights) @ centered
    shrink = size / (size + count)
    return (1 - shrink) * covariance + jnp.diag(shrink * jnp.diag(covariance) + 1e-30)
