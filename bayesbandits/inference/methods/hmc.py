"""Hamiltonian Monte Carlo on NumPyro's kernels: adapted NUTS in batch, persistent chains online.

Both run in coordinates u, with z = mean + factor·u from the Laplace approximation. The posterior
has about unit scale there however far it has narrowed, so one step size keeps working.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.infer.hmc import hmc

from bayesbandits import _checks
from bayesbandits._backend import pick
from bayesbandits.data.rows import Data
from bayesbandits.inference import frames, nuts
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.inference.modes import Modes, search
from bayesbandits.models.target import Target

ONLINE_ACCEPTANCE = 0.8
# A refit's transitions × rows stay near this: small data, where posteriors are least Gaussian
# and steps are cheap, get long runs.
ONLINE_BUDGET = 4000
MOST_TRANSITIONS = 60


@dataclass(frozen=True)
class HMC:
    """Asymptotically exact draws, for any model.

    Args:
        draws: Draws kept from each NUTS chain in `bb.fit`.
        warmup: Adaptation steps of each NUTS chain.
        chains: The number of NUTS chains.
        target_accept: The acceptance rate that NUTS adapts to; raise it against divergences.
        particles: The number of persistent chains in a policy. They are reweighted by each new
            row, and resampled and moved at each refit.
        transitions: The fewest HMC transitions of each persistent chain at a refit.

    Examples:
        >>> policy = bb.CompTS(inference=bb.HMC(particles=256))
    """

    draws: int = 1000
    warmup: int = 500
    chains: int = 4
    target_accept: float = 0.9
    particles: int = 128
    transitions: int = 3

    def __post_init__(self) -> None:
        for name in ("draws", "warmup", "chains", "transitions"):
            _checks.count(name, getattr(self, name))
        _checks.count("particles", self.particles, least=8)
        _checks.fraction("target_accept", self.target_accept)

    def init(self, target: Target, key: Array) -> Particles:
        """Draws from the prior."""
        info = {"step_size": jnp.array(0.7), "acceptance": jnp.ones(()), "diverging": jnp.zeros(())}
        return Particles.from_prior(target, self.particles, key, **info)

    def refit(self, target: Target, data: Data, belief: Particles, key: Array) -> Particles:
        """Resample the chains, then move each by HMC trajectories of about a quarter turn."""
        rows = data.stop - data.start
        data = target.compressed(data)
        start_key, length_key, chain_key = jax.random.split(key, 3)
        frame, u = frames.resumed_chains(target, data, belief, start_key)
        data = frames.for_many_chains(data)
        init, kernel = hmc(_potential(target, data, frame), algo="HMC")

        def begin(u: Array, key: Array) -> Any:
            return init(u, 0, adapt_step_size=False, adapt_mass_matrix=False, rng_key=key)

        def move(state: Any, step_size: Array, length: Array) -> Any:
            adapt_state = state.adapt_state._replace(step_size=step_size)
            return kernel(state._replace(adapt_state=adapt_state, trajectory_length=length))

        def transition(i: Array, carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
            states, step_size, diverging = carry
            if target.is_log_concave:
                states = _without_stragglers(states, target.size)
            turn = jax.random.uniform(jax.random.fold_in(length_key, i), minval=1.2, maxval=1.9)
            leaps = jnp.minimum(jnp.ceil(turn / step_size), 32)
            size = jnp.minimum(step_size, turn / leaps)
            moved = jax.vmap(move, (0, None, None))(states, size, size * leaps * (1 - 1e-9))
            step_size *= jnp.exp(moved.accept_prob.mean() - ONLINE_ACCEPTANCE)
            moved = moved._replace(trajectory_length=states.trajectory_length)
            return moved, jnp.clip(step_size, 1e-3, 1.0), diverging + moved.diverging.mean()

        states = jax.vmap(begin)(u, jax.random.split(chain_key, self.particles))
        least = self.transitions * (1 if target.is_log_concave else 3)
        most = max(least, MOST_TRANSITIONS)
        count = jnp.clip(ONLINE_BUDGET * least // (3 * jnp.maximum(rows, 1)), least, most)
        carry = (states, belief.info["step_size"], jnp.zeros(()))
        states, step_size, diverging = jax.lax.fori_loop(0, count, transition, carry)
        return Particles.of(
            jax.vmap(frame.draw)(states.z),
            step_size=step_size,
            acceptance=states.mean_accept_prob.mean(),
            diverging=diverging / count,
        )

    def fit(self, target: Target, data: Data, key: Array) -> Particles:
        """Search for the posterior's modes, then run NUTS chains that visit each by its mass."""
        search_key, key = jax.random.split(key)
        return self.sample(target, data, search(target, data, search_key), key)

    def sample(self, target: Target, data: Data, modes: Modes, key: Array) -> Particles:
        """`fit`, given the modes."""
        run = functools.partial(nuts.chain, target, target.compressed(data), modes, self._settings)
        places = (jnp.arange(self.chains) + 0.5) / self.chains
        homes = jnp.searchsorted(jnp.cumsum(modes.shares)[:-1], places, method="compare_all")
        keys = jax.random.split(key, self.chains)
        z, diverging, energy = jax.lax.map(lambda each: run(*each), (homes, keys))
        z = z.reshape(-1, target.size)
        return Particles.of(z, self.chains, diverging=diverging, energy=energy)

    @property
    def _settings(self) -> nuts.Settings:
        return nuts.Settings(self.warmup, self.draws, self.target_accept)


def _without_stragglers(states: Any, size: int) -> Any:
    """Put a chain that is stuck on a steep wall where its neighbour is.

    Under a log-concave density the potential lies within a few √size of its minimum plus `size`
    at most, so chains that have converged are left alone.
    """
    energy = states.potential_energy
    stuck = ~(energy < jnp.nanmin(energy) + size + 5 * size**0.5 + 3)
    source = (jnp.arange(energy.size) + stuck) % energy.size
    z, z_grad, energy = pick((states.z, states.z_grad, energy), source)
    return states._replace(z=z, z_grad=z_grad, potential_energy=energy)


def _potential(target: Target, data: Data, frame: Gaussian) -> Callable[[Array], Array]:
    return lambda u: -target.log_posterior(frame.draw(u), data)
