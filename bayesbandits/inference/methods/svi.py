"""Stochastic variational inference on NumPyro's Gaussian autoguides.

The guide lives in coordinates u, with z = mean + factor·u from a first Gaussian guess. The
posterior has about unit scale there, so one learning rate serves every model and size of data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.infer import ELBO, autoguide, init_to_feasible

from bayesbandits import _checks
from bayesbandits._backend import default_key, pick
from bayesbandits.data.rows import Data
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.inference.methods.laplace import Laplace
from bayesbandits.models.target import Target

GUIDES = {"full_rank": autoguide.AutoMultivariateNormal, "mean_field": autoguide.AutoDiagonalNormal}
SHRINKS = (1.0, 0.3, 0.03)  # of the current belief's scale, as first guesses
MOST_DRIFT = 0.5  # in sds of the result, between the last two quarters of a converged run


@dataclass(frozen=True)
class SVI:
    """The Gaussian in unconstrained space that maximises the evidence lower bound, for any model.

    It centres on the posterior's mass where Laplace centres on its mode, and errs on the narrow
    side. Between a policy's refits it takes each row as Laplace does.

    Args:
        guide: "full_rank" learns correlations. "mean_field" has none, and is too narrow for
            parameters that are correlated.
        steps: Adam steps in `bb.fit`. The second half are averaged.
        refit_steps: Adam steps in each refit of a policy.
        pairs: The antithetic pairs of draws in each step's gradient.
        learning_rate: Adam's first step size, in sds of the first guess. It falls to a fifth.
    """

    guide: str = "full_rank"
    steps: int = 2000
    refit_steps: int = 100
    pairs: int = 2
    learning_rate: float = 0.1

    def __post_init__(self) -> None:
        _checks.one_of("guide", self.guide, GUIDES)
        _checks.count("steps", self.steps, least=4)
        _checks.count("refit_steps", self.refit_steps, least=4)
        _checks.count("pairs", self.pairs)
        _checks.positive("learning_rate", self.learning_rate)

    def init(self, target: Target, key: Array) -> Gaussian:
        """A Gaussian that matches the prior."""
        return Gaussian.from_prior(target, converged=jnp.array(True))

    def refit(self, target: Target, data: Data, belief: Gaussian, key: Array) -> Gaussian:
        """Take `refit_steps` from `belief` or the Laplace approximation, whichever is better."""
        return self._optimise(target, data, belief, key, self.refit_steps)

    def fit(self, target: Target, data: Data, key: Array) -> Gaussian:
        """Take `steps` from the prior or the Laplace approximation, whichever is better."""
        return self._optimise(target, data, self.init(target, key), key, self.steps)

    def _optimise(
        self, target: Target, data: Data, belief: Gaussian, key: Array, steps: int
    ) -> Gaussian:
        data = target.compressed(data)
        guess_key, key = jax.random.split(key)
        frame = self._first_guess(target, data, belief, guess_key)
        loss = _PathELBO(lambda u: target.log_posterior(frame.draw(u), data), self.pairs)

        def shape_of_u() -> None:
            numpyro.sample("u", dist.Normal(jnp.zeros(target.size)).to_event(1))

        guide = GUIDES[self.guide](shape_of_u, init_loc_fn=init_to_feasible, init_scale=1.0)
        # Adam's jitter in a full factor's entries adds up along each of its rows.
        rate = self.learning_rate / (max(1, target.size / 9) ** 0.5 if self._is_full else 1)
        adam = numpyro.optim.ClippedAdam(
            lambda i: rate * 0.2 ** (i / steps), b2=0.99, clip_norm=100
        )
        svi, quarter = numpyro.infer.SVI(shape_of_u, guide, adam, loss), steps // 4

        def step(carry: tuple[Any, Any], _: None) -> tuple[tuple[Any, Any], Array]:
            state, value = svi.stable_update(carry[0])
            average = jax.tree.map(lambda a, p: a + p / quarter, carry[1], svi.get_params(state))
            return (state, average), jnp.isfinite(value)

        def run_quarter(state: Any, _: None) -> tuple[Any, tuple[Any, Array]]:
            zeros = jax.tree.map(jnp.zeros_like, svi.get_params(state))
            (state, average), finite = jax.lax.scan(step, (state, zeros), length=quarter)
            return state, (average, finite.mean())

        with numpyro.validation_enabled(False):
            _, (quarters, finite) = jax.lax.scan(run_quarter, svi.init(default_key(key)), length=4)
        third, fourth = (self._moments(pick(quarters, i)) for i in (2, 3))
        mean, factor = jax.tree.map(lambda a, b: (a + b) / 2, third, fourth)
        change = jnp.append(fourth[0] - third[0], jnp.diag(fourth[1] - third[1]))
        drift = jnp.abs(change) / jnp.tile(jnp.linalg.norm(factor, axis=1), 2)
        converged = (drift.max() < MOST_DRIFT) & (finite[-1] > 0.9)
        return Gaussian(frame.draw(mean), frame.factor @ factor, {"converged": converged})

    @property
    def _is_full(self) -> bool:
        return self.guide == "full_rank"

    def _moments(self, params: dict[str, Array]) -> tuple[Array, Array]:
        factor = params["auto_scale_tril"] if self._is_full else jnp.diag(params["auto_scale"])
        return params["auto_loc"], factor

    def _first_guess(self, target: Target, data: Data, belief: Gaussian, key: Array) -> Gaussian:
        """Of the guide's family, whichever candidate has the highest estimated bound."""
        laplace = Laplace().refit(target, data, belief, key)
        guesses = [(laplace.mean, laplace.factor)]
        if not target.is_log_concave:  # where the mode may sit in a funnel, or not exist
            guesses += [(belief.mean, shrink * belief.factor) for shrink in SHRINKS]
        means, factors = (jnp.stack(part) for part in zip(*guesses, strict=True))
        if not self._is_full:  # the best independent normals have the conditional sds
            factors = jax.vmap(jnp.diag)(1 / jnp.linalg.norm(jnp.linalg.inv(factors), axis=1))
        noise = jax.random.normal(key, (8, target.size))

        def bound(guess: Gaussian) -> Array:
            z = jax.vmap(guess.draw)(jnp.vstack([noise, -noise]))
            fit = jax.vmap(target.log_posterior, (0, None))(z, data).mean()
            return jnp.nan_to_num(fit + jnp.linalg.slogdet(guess.factor)[1], nan=-jnp.inf)

        candidates = Gaussian(means, factors)
        return pick(candidates, jax.lax.map(bound, candidates).argmax() if guesses[1:] else 0)


class _PathELBO(ELBO):
    """Minus the bound, with no gradient through the guide's own density, only through its draws.

    That gradient's noise vanishes as the guide nears the posterior, so few draws are enough.
    """

    def __init__(self, log_density: Callable[[Array], Array], pairs: int) -> None:
        super().__init__(num_particles=2 * pairs)
        self.log_density = log_density

    def loss(self, rng_key: Array, param_map: Any, model: Any, guide: Any) -> Array:
        """One estimate, from antithetic draws."""
        half = jax.random.normal(rng_key, (self.num_particles // 2, guide.latent_dim))
        u = guide.get_transform(param_map)(jnp.vstack([half, -half]))
        own = guide.get_posterior(jax.lax.stop_gradient(param_map)).log_prob(u)
        return (own.sum() - jax.vmap(self.log_density)(u).sum()) / self.num_particles
