"""The weighted likelihood bootstrap, with a randomised prior.

Each draw maximises Σ wᵢ log p(yᵢ | z) + log p(z − δ). A row's random weight w has the mean and
variance of a Gamma variable whose shape is the row's own weight, and δ moves the prior's centre
to a draw from it.
"""

from dataclasses import dataclass, fields
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import over_runs, pytree
from bayesbandits.data.rows import Data, Rows
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.inference.methods.laplace import Laplace
from bayesbandits.inference.newton import climb
from bayesbandits.models.target import Target, expansion

MOST_STEPS = 50


@dataclass(frozen=True)
class Bootstrap:
    """Draws that are each the mode under randomly reweighted rows and a randomly shifted prior.

    With many rows their spread is the sandwich estimate: that of the posterior if the model is
    right, and still the sampling error if its noise is wrong. With a handful it is too narrow,
    and like Laplace it needs a posterior that has a mode. `info["converged"]` says whether nine
    in ten climbs found one.

    Args:
        draws: The number of draws in `bb.fit`.
        particles: Their number in a policy, which reweights them between refits.

    Examples:
        >>> policy = bb.LinTS(inference=bb.Bootstrap(particles=1), refit_every=1)
    """

    draws: int = 1000
    particles: int = 128

    def __post_init__(self) -> None:
        _checks.count("draws", self.draws)
        _checks.count("particles", self.particles)

    def init(self, target: Target, key: Array) -> Particles:
        """Draws from the prior."""
        return Particles.from_prior(target, self.particles, key, converged=jnp.array(True))

    def refit(self, target: Target, data: Data, belief: Particles, key: Array) -> Particles:
        """Climb to each draw from the mode nearest to `belief`."""
        mode = Laplace().refit(target, data, belief, key).mean
        return _replicates(target, data, mode, self.particles, key)

    def fit(self, target: Target, data: Data, key: Array) -> Particles:
        """Climb to each draw from the heaviest mode."""
        search_key, key = jax.random.split(key)
        mode = Laplace().fit(target, data, search_key).mean
        return _replicates(target, data, mode, self.draws, key)


@pytree
class _Reweighted(Data):
    """Rows whose weights are drawn as they are read, so that only the rows in use cost anything."""

    key: Any = None

    def read(self, first: Any, count: int) -> Rows:
        rows = Data.read(self, first, count)
        noise = jax.random.normal(jax.random.fold_in(self.key, first), (count,))
        variance = jnp.log1p(1 / jnp.maximum(jnp.abs(rows.weight), 1e-12))
        return rows._replace(weight=rows.weight * jnp.exp(noise * variance**0.5 - variance / 2))


@dataclass(frozen=True)
class _Perturbed:
    """What `climb` needs of a target, with its prior moved by `shift` and `tilt`·z added."""

    target: Target
    shift: Array
    tilt: Array

    def __getattr__(self, name: str) -> Any:
        return getattr(self.target, name)

    def expand(self, z: Array, data: Data) -> tuple[Array, Array, Array]:
        def change(z: Array) -> Array:
            return self.log_prior(z - self.shift) - self.log_prior(z) + self.tilt @ z

        return jax.tree.map(jnp.add, self.target.expand(z, data), expansion(change, z))


def _replicates(target: Target, data: Data, mode: Array, count: int, key: Array) -> Particles:
    # Folded rows cannot be reweighted. Their gradient gets the noise that weights would give it.
    root = jnp.zeros((target.size, target.size))
    if (summary := data.summary) is not None:
        information = expansion(lambda z: target.folded_log_likelihood(z, summary), mode)[2]
        values, vectors = jnp.linalg.eigh(information)
        root = vectors * jnp.sqrt(jnp.maximum(values, 0))
    parts = {part.name: getattr(data, part.name) for part in fields(data)}

    def replicate(key: Array) -> tuple[Array, Array]:
        prior_key, tilt_key, key = jax.random.split(key, 3)
        shift = target.sample_prior(prior_key) - target.prior_moments()[0]
        perturbed: Any = _Perturbed(target, shift, root @ jax.random.normal(tilt_key, mode.shape))
        reweighted = target.compressed(_Reweighted(**parts, key=key))
        found = climb(perturbed, reweighted, mode, MOST_STEPS).gaussian
        return found.mean, found.info["converged"]

    z, converged = over_runs(replicate, jax.random.split(key, count))
    return Particles.of(z, converged=converged.mean() >= 0.9)
