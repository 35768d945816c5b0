"""The search for a posterior's modes: climbs from dispersed starts, each mode weighed by its mass.

A mode's mass is Laplace's, p(mode) · |factor|, so a tall spike can lose to a low, wide hill.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import pick, select
from bayesbandits.data.rows import Data
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.inference.newton import MOST_STEPS, Summit, climb
from bayesbandits.models.target import Target

PATIENCE = 8  # climbs for each mode found, before the search ends
STEPS_A_CLIMB = 100  # the search also ends after patience × this many Newton steps in all
WORK_A_CLIMB = 5e9  # or after patience × this much of steps × rows × size²
POOLS = (32, 8, 32, 1)  # in turn, a start is the likeliest of this many draws from the prior
SLOTS, MOST_SLOT_NUMBERS = 8, 2**21
NEGLIGIBLE = 10.0  # a mode this much lighter than the heaviest, in log mass, is dropped
PROBES = 16  # draws from each mode's Gaussian, which tell whether it describes the mode
MOST_ROUGHNESS = 5.0
CLAIM_DOF = 5  # claims fall off like Student's t, so that they are no wall to a chain


class Modes(NamedTuple):
    """The modes found, heaviest first, each with its Laplace approximation.

    Attributes:
        means: (M, size).
        factors: Square roots (M, size, size) of the covariances.
        inverses: Their inverses.
        log_volumes: Their log determinants (M,).
        shares: Each mode's share (M,) of the mass; 0 in a slot that holds none.
        converged: False if the search ended best at a point that is no mode, as in a funnel.
            That point is then the only one.
        is_tangled: Whether it met several modes, and a Gaussian describes the heaviest badly, as
            in a neural network.
        is_start_lost: Whether the first climb ended where the mass is negligible.
    """

    means: Any
    factors: Any
    inverses: Any
    log_volumes: Any
    shares: Any
    converged: Any
    is_tangled: Any
    is_start_lost: Any

    @classmethod
    def only(cls, gaussian: Gaussian) -> "Modes":
        """The single mode of a Laplace approximation."""
        shape = pick(_shape(gaussian), None)
        return cls(*shape, jnp.ones(1), gaussian.info["converged"], *jnp.zeros(2, bool))

    @property
    def heaviest(self) -> Gaussian:
        """The Laplace approximation at the mode with the most mass."""
        return Gaussian(self.means[0], self.factors[0], {"converged": self.converged})

    @property
    def elsewhere(self) -> Any:
        """The share of the mass in the other modes."""
        return self.shares[1:].sum()

    def whitened(self, z: Array) -> Array:
        """The offsets (M, size) of z from each mode, in that mode's sds."""
        return jnp.einsum("mij,mj->mi", self.inverses, z - self.means)

    def log_claims(self, z: Array) -> Array:
        """The log of the chance (M,) that z belongs to each mode."""
        squares = jnp.sum(self.whitened(z) ** 2, axis=1)
        tails = (CLAIM_DOF + z.size) / 2 * jnp.log1p(squares / CLAIM_DOF)
        return jax.nn.log_softmax(jnp.log(self.shares) - self.log_volumes - tails)


class _End(NamedTuple):
    mean: Array
    factor: Array
    inverse: Array
    log_volume: Array
    log_mass: Array
    roughness: Array  # how far importance sampling puts the log mass below Laplace's
    converged: Array


class _Search(NamedTuple):
    ends: _End  # with a leading axis over slots
    first_log_mass: Array
    climbs: Array
    found: Array
    steps: Array


def search(
    target: Target,
    data: Data,
    key: Array,
    start: Any = None,
    patience: int = PATIENCE,
    max_steps: int = MOST_STEPS,
) -> Modes:
    """Climb from `start` (None: the prior's centre), then from draws of the prior. Pure.

    A log-concave posterior has one mode, and gets one climb.
    """
    rows, data = data.stop - data.start, target.compressed(data)
    start = jnp.asarray(target.prior_moments()[0] if start is None else start)
    if target.is_log_concave:
        return Modes.only(climb(target, data, start, max_steps).gaussian)
    size = target.size
    budget = patience * jnp.minimum(STEPS_A_CLIMB, WORK_A_CLIMB / size**2 / (rows + size))

    def unfinished(state: _Search) -> Array:
        return (state.climbs < patience * jnp.clip(state.found, 1, 4)) & (state.steps < budget)

    def one_more(state: _Search) -> _Search:
        pool = jnp.array(POOLS)[state.climbs % len(POOLS)]
        drawn = _likeliest(target, data, jax.random.fold_in(key, state.climbs), pool)
        summit = climb(target, data, jnp.where(state.climbs == 0, start, drawn), max_steps)
        end, ends = _weighed(target, data, summit), state.ends
        offsets = jnp.einsum("mij,mj->mi", ends.inverse, end.mean - ends.mean)
        is_new = ~jnp.any(ends.converged & (jnp.sum(offsets**2, axis=1) < 1))
        slot = ends.log_mass.argmin()
        keep = is_new & (end.log_mass > ends.log_mass[slot])
        kept = select(keep, end, pick(ends, slot))
        ends = jax.tree.map(lambda all_of, one: all_of.at[slot].set(one), ends, kept)
        found = state.found + (is_new & end.converged)
        first = jnp.where(state.climbs == 0, end.log_mass, state.first_log_mass)
        return _Search(ends, first, state.climbs + 1, found, state.steps + summit.steps)

    slots = int(np.clip(MOST_SLOT_NUMBERS // size**2, 2, SLOTS))
    empty = (start, np.eye(size), np.eye(size), *np.array([0, -np.inf, 0]), np.False_)
    ends = _End(*(jnp.broadcast_to(part, (slots, *part.shape)) for part in empty))
    state = jax.lax.while_loop(
        unfinished, one_more, _Search(ends, jnp.zeros(()), *jnp.zeros(3, int))
    )
    return _ranked(state)


def _likeliest(target: Target, data: Data, key: Array, pool: Array) -> Array:
    z = jax.vmap(target.sample_prior)(jax.random.split(key, max(POOLS)))
    values = _log_posteriors(target, data, z)
    return z[jnp.argmax(jnp.where(jnp.arange(len(z)) < pool, values, -jnp.inf))]


def _weighed(target: Target, data: Data, summit: Summit) -> _End:
    """A point that is no mode gets its mass by importance sampling, which errs low."""
    gaussian, converged = summit.gaussian, summit.gaussian.info["converged"]
    half = np.random.default_rng(0).standard_normal((PROBES // 2, target.size))
    noise = jnp.vstack([half, -half])
    values = _log_posteriors(target, data, jax.vmap(gaussian.draw)(noise))
    sampled = jax.nn.logsumexp(values + jnp.sum(noise**2, axis=1) / 2) - np.log(PROBES)
    shape = _shape(gaussian)
    log_mass = jnp.where(converged, summit.value, sampled) + shape[-1]
    log_mass = jnp.where(jnp.isfinite(log_mass), log_mass, -1e300)
    return _End(*shape, log_mass, summit.value - sampled, converged)


def _shape(gaussian: Gaussian) -> tuple[Array, Array, Array, Array]:
    factor = gaussian.factor
    return gaussian.mean, factor, jnp.linalg.inv(factor), jnp.linalg.slogdet(factor)[1]


def _log_posteriors(target: Target, data: Data, z: Array) -> Array:
    values = jax.vmap(target.log_posterior, (0, None))(z, data)
    return jnp.where(jnp.isfinite(values), values, -jnp.inf)


def _ranked(state: _Search) -> Modes:
    top, log_mass = pick(state.ends, state.ends.log_mass.argmax()), state.ends.log_mass
    counts = top.converged & state.ends.converged & (log_mass > top.log_mass - NEGLIGIBLE)
    log_mass = jnp.where(counts.at[log_mass.argmax()].set(True), log_mass, -jnp.inf)
    order = jnp.argsort(-log_mass)
    ends, shares = pick(state.ends, order), jax.nn.softmax(log_mass[order])
    # Empty slots repeat the heaviest, so that every number is finite.
    shape = pick(ends[:4], jnp.arange(len(order)) * (shares > 0))
    is_tangled = (state.found > 1) & (top.roughness > MOST_ROUGHNESS)
    is_start_lost = top.converged & (state.first_log_mass < top.log_mass - NEGLIGIBLE)
    return Modes(*shape, shares, top.converged, is_tangled, is_start_lost)
