"""Pathfinder, on BlackJAX: the best of the Gaussians along the paths of an L-BFGS optimiser."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import pick, select
from bayesbandits.data.rows import Data
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.models.target import Target

DRAWS = 32  # behind each estimate of the evidence lower bound
POOL = 16  # each path of a fit starts from the likeliest of this many draws from the prior


@dataclass(frozen=True)
class Pathfinder:
    """A Gaussian from gradients alone, for any model.

    Each step of L-BFGS implies a Gaussian, with a diagonal plus low-rank covariance. Of all those
    on all paths it keeps the one with the highest evidence lower bound, which is in
    `info["elbo"]`. It needs no Hessian and no mode, but its widths are rougher than Laplace's.

    Args:
        paths: The number of paths, each from another start.
        max_steps: The most steps along one.
        memory: The steps that L-BFGS remembers; the covariance has twice that rank at most.

    Examples:
        >>> policy = bb.CompTS(inference={"compliance": bb.Pathfinder()})
    """

    paths: int = 4
    max_steps: int = 60
    memory: int = 10

    def __post_init__(self) -> None:
        for name in ("paths", "max_steps", "memory"):
            _checks.count(name, getattr(self, name))

    def init(self, target: Target, key: Array) -> Gaussian:
        """A Gaussian that matches the prior."""
        return Gaussian.from_prior(target, converged=jnp.array(True), elbo=jnp.zeros(()))

    def refit(self, target: Target, data: Data, belief: Gaussian, key: Array) -> Gaussian:
        """Start the paths well out in the tails of `belief`."""
        start_key, key = jax.random.split(key)
        noise = 3 * jax.random.normal(start_key, (self.paths, target.size))
        return self._best(
            target, target.compressed(data), belief, jax.vmap(belief.draw)(noise), key
        )

    def fit(self, target: Target, data: Data, key: Array) -> Gaussian:
        """Start the paths from likely draws of the prior."""
        start_key, key = jax.random.split(key)
        data = target.compressed(data)

        def likeliest(key: Array) -> Array:
            z = jax.vmap(target.sample_prior)(jax.random.split(key, POOL))
            return z[jnp.nanargmax(jax.vmap(target.log_posterior, (0, None))(z, data))]

        starts = jax.lax.map(likeliest, jax.random.split(start_key, self.paths))
        return self._best(target, data, self.init(target, key), starts, key)

    def _best(
        self, target: Target, data: Data, belief: Gaussian, starts: Array, key: Array
    ) -> Gaussian:
        """The best Gaussian on the paths from `starts`; if none is finite, `belief`."""
        from blackjax.optimizers.lbfgs import lbfgs_inverse_hessian_formula_1
        from blackjax.vi import pathfinder

        scale = jnp.linalg.norm(belief.factor, axis=1)  # L-BFGS is sensitive to units
        options = {"maxiter": self.max_steps, "maxcor": self.memory, "maxls": 40, "ftol": 1e-12}
        half = jax.random.normal(key, (DRAWS, target.size))

        def density(u: Array) -> Array:
            return target.log_posterior(scale * u, data)

        def follow(start: Array) -> Gaussian:
            state, _ = pathfinder.approximate(key, density, start / scale, DRAWS, **options)
            covariance = lbfgs_inverse_hessian_formula_1(state.alpha, state.beta, state.gamma)
            mean, factor = state.position, jnp.linalg.cholesky(covariance)
            mean -= covariance @ state.grad_position
            fit = jax.vmap(density)(mean + jnp.vstack([half, -half]) @ factor.T).mean()
            entropy = jnp.log(scale * jnp.diag(factor) * jnp.sqrt(2 * jnp.pi * jnp.e)).sum()
            elbo = jnp.nan_to_num(fit + entropy, nan=-jnp.inf, neginf=-jnp.inf)
            info = {"converged": jnp.isfinite(elbo), "elbo": elbo}
            return Gaussian(scale * mean, scale[:, None] * factor, info)

        found = jax.lax.map(follow, starts)
        best = pick(found, found.info["elbo"].argmax())
        failed = Gaussian(belief.mean, belief.factor, belief.info | {"converged": jnp.array(False)})
        return select(best.info["converged"], best, failed)
