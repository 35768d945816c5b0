"""One NUTS chain, which hops between the posterior's modes.

The chain's state is a mode k and coordinates u, with z = meanₖ + factorₖ·u, so that every mode has
unit scale. It samples p(z)·rₖ(z), where the claims rₖ(z) of the modes on z sum to 1. A hop keeps u
and changes k, under a Metropolis test. So each mode is visited by its true mass, and Laplace's
estimate of that only steers the proposals.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc import hmc

from bayesbandits._backend import pick, select
from bayesbandits.data.rows import Data
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.inference.modes import Modes
from bayesbandits.models.target import Target


class Settings(NamedTuple):
    """The adaptation steps, the draws kept, and the acceptance rate to adapt to."""

    warmup: int
    draws: int
    target_accept: float


def chain(
    target: Target, data: Data, modes: Modes, settings: Settings, home: Array, key: Array
) -> tuple[Array, ...]:
    """Draws z (draws, size), and whether each diverged and its energy, from the mode `home`."""
    center, scale = target.prior_moments()
    unit = Gaussian(jnp.asarray(center), jnp.diag(jnp.minimum(scale, 1.0)))
    # Where Laplace says little about the shape, NUTS adapts from the prior's scale.
    is_framed = modes.converged & ~modes.is_tangled

    def frame(k: Array) -> Gaussian:
        return select(is_framed, Gaussian(modes.means[k], modes.factors[k]), unit)

    def potential(frame: Gaussian) -> Any:
        return lambda u: -target.log_posterior(frame.draw(u), data)

    init, kernel = hmc(potential_fn_gen=potential, algo="NUTS")

    def hop(old: Any, new: Any, k: Array, key: Array) -> tuple[Any, Array]:
        z, k = _hop(target, data, modes, k, old, new, key)
        u = modes.whitened(z)[k]
        energy, slope = jax.value_and_grad(potential(frame(k)))(u)
        return new._replace(z=u, z_grad=slope, potential_energy=energy), k

    def step(carry: tuple[Any, Array], key: Array) -> tuple[Any, tuple[Array, ...]]:
        old, k = carry
        new = kernel(old, (frame(k),))
        if len(modes.shares) > 1:
            may_hop = is_framed & (modes.elsewhere > 0)
            new, k = jax.lax.cond(may_hop, lambda: hop(old, new, k, key), lambda: (new, k))
        return (new, k), (frame(k).draw(new.z), new.diverging, new.energy)

    start_key, hop_key, key = jax.random.split(key, 3)
    u = jax.random.uniform(start_key, (target.size,), minval=-2, maxval=2)
    at_home = (modes.means[home] - unit.mean) / jnp.diag(unit.factor)
    state = init(
        jnp.where(modes.converged & modes.is_tangled, at_home, u),
        settings.warmup,
        target_accept_prob=settings.target_accept,
        model_args=(frame(home),),
        rng_key=key,
    )
    keys = jax.random.split(hop_key, settings.warmup + settings.draws)
    _, trace = jax.lax.scan(step, (state, jnp.asarray(home, int)), keys)
    return pick(trace, np.s_[settings.warmup :])


def _hop(
    target: Target, data: Data, modes: Modes, k: Array, old: Any, new: Any, key: Array
) -> tuple[Array, Array]:
    """The next z and k, after NUTS has moved from the state `old` to `new` on p(z) alone."""
    log_shares = jnp.log(modes.shares)
    test_key, proposal_key, claim_key = jax.random.split(key, 3)
    tests = jnp.log(jax.random.uniform(test_key, (2,)))

    def place(k: Array, u: Array) -> Array:
        return modes.means[k] + modes.factors[k] @ u

    def log_odds(k: Array, z: Array, log_density: Array) -> Array:
        """The density of (u, k) over the chance of proposing k."""
        return log_density + modes.log_volumes[k] + modes.log_claims(z)[k] - log_shares[k] / 2

    # NUTS is reversible for p(z), so it serves as a proposal for p(z)·rₖ(z).
    moves = tests[0] < modes.log_claims(place(k, new.z))[k] - modes.log_claims(place(k, old.z))[k]
    u, energy = select(moves, (new.z, new.potential_energy), (old.z, old.potential_energy))
    j = jax.random.categorical(proposal_key, log_shares / 2)
    here, there = place(k, u), place(j, u)
    gain = log_odds(j, there, target.log_posterior(there, data)) - log_odds(k, here, -energy)
    z = jnp.where(tests[1] < gain, there, here)
    return z, jax.random.categorical(claim_key, modes.log_claims(z))
