"""Stochastic variational inference on NumPyro's autoguides.

The guide lives in coordinates u, with z = mean + factor·u from a first Gaussian guess. The
posterior has about unit scale there, so one learning rate serves every model and size of data.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.infer import ELBO, Trace_ELBO, autoguide, init_to_feasible

from bayesbandits import _checks
from bayesbandits._backend import default_key, is_numpyros, numpyro_alone, pick
from bayesbandits.data.rows import Data
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.inference.methods.laplace import Laplace
from bayesbandits.models.target import Target

GUIDES = {"full_rank": autoguide.AutoMultivariateNormal, "mean_field": autoguide.AutoDiagonalNormal}
GAUSSIANS = (*GUIDES.values(), autoguide.AutoLowRankMultivariateNormal)
# Guides that limit correlations get a frame without any, or they would gain those of the frame.
AXIS_ALIGNED = (*GAUSSIANS[1:], autoguide.AutoNormal)
SHRINKS = (1.0, 0.3, 0.03)  # of the current belief's scale, as first guesses
MOST_DRIFT = 0.5  # in sds of the result, between the last two quarters of a converged run
DRAWS, PARTICLES = 4000, 256  # from a guide that is not Gaussian, in a fit and in a policy


@dataclass(frozen=True)
class SVI:
    """The member of a family that maximises the evidence lower bound, in unconstrained space.

    It centres on the posterior's mass where Laplace centres on its mode, and errs on the narrow
    side. Between a policy's refits a Gaussian guide takes each row as Laplace does, and the draws
    of any other are reweighted. After `bb.fit`, `info["elbo"]` holds the bound at each step, up to
    a constant.

    Args:
        guide: "full_rank" learns correlations. "mean_field" has none, and is too narrow for
            parameters that are correlated. Or any of NumPyro's autoguides: its class, or a
            function such as `partial(AutoLowRankMultivariateNormal, rank=2)`.
        steps: Adam steps in `bb.fit`. The second half are averaged.
        refit_steps: Adam steps in each refit of a policy.
        pairs: The pairs of draws in each step's gradient.
        learning_rate: Adam's first step size, in sds of the first guess. It falls to a fifth.
            A guide that is not Gaussian takes a fifth of it throughout.

    Examples:
        >>> from numpyro.infer.autoguide import AutoLowRankMultivariateNormal
        >>> policy = bb.CompTS(inference={"compliance": bb.SVI(AutoLowRankMultivariateNormal)})
    """

    guide: Any = "full_rank"
    steps: int = 2000
    refit_steps: int = 100
    pairs: int = 2
    learning_rate: float = 0.1

    def __post_init__(self) -> None:
        if isinstance(self.guide, autoguide.AutoGuide) or not callable(self._make):
            raise ValueError(
                f"guide must be one of {list(GUIDES)}, or the class of a NumPyro autoguide, not "
                f"yet built on a model; got {self.guide!r}."
            )
        _checks.count("steps", self.steps, least=4)
        _checks.count("refit_steps", self.refit_steps, least=4)
        _checks.count("pairs", self.pairs)
        _checks.positive("learning_rate", self.learning_rate)

    @property
    def shareable(self) -> bool:
        """Whether equal methods may share compiled code: not with a user's own guide."""
        return is_numpyros(self._make)

    def init(self, target: Target, key: Array) -> Gaussian | Particles:
        """The prior, or a Gaussian that matches it."""
        if self._kind in GAUSSIANS:
            return Gaussian.from_prior(target, converged=jnp.array(True))
        return Particles.from_prior(target, PARTICLES, key, converged=jnp.array(True))

    def refit(self, target: Target, data: Data, belief: Any, key: Array) -> Gaussian | Particles:
        """Take `refit_steps` from `belief` or the Laplace approximation, whichever is better."""
        if isinstance(belief, Particles):
            belief = Gaussian(belief.center, jnp.diag(belief.z.std(0) + 1e-8), belief.info)
        guesses = Laplace().refit(target, data, belief, key), belief
        return self._optimise(target, data, guesses, key, self.refit_steps, PARTICLES)[0]

    def fit(self, target: Target, data: Data, key: Array) -> Gaussian | Particles:
        """Take `steps` from the prior or the heaviest mode, whichever is better."""
        guesses = Laplace().fit(target, data, key), Gaussian.from_prior(target)
        belief, elbo = self._optimise(target, data, guesses, key, self.steps, DRAWS)
        return replace(belief, info=belief.info | {"elbo": elbo})

    @property
    def _make(self) -> Any:
        if self.guide is autoguide.AutoNormal:  # the same family, in the form of the other two
            return autoguide.AutoDiagonalNormal
        return GUIDES.get(self.guide) if isinstance(self.guide, str) else self.guide

    @property
    def _kind(self) -> Any:
        return getattr(self._make, "func", self._make)

    def _optimise(
        self, target: Target, data: Data, guesses: Any, key: Array, steps: int, count: int
    ) -> tuple[Gaussian | Particles, Array]:
        """The belief, and the bound at each step."""
        data = target.compressed(data)
        guess_key, key = jax.random.split(key)
        frame = _first_guess(target, data, guesses, self._kind in AXIS_ALIGNED, guess_key)
        with numpyro_alone(), numpyro.validation_enabled(False):
            guide, halves, losses = self._descend(
                lambda u: _density(frame.draw(u), target, data), target.size, key, steps
            )
            if self._kind in GAUSSIANS:
                means, factors = jax.vmap(functools.partial(_moments, guide))(halves)
                belief: Any = Gaussian(frame.draw(means.mean(0)), frame.factor @ factors.mean(0))
                sds = jnp.linalg.norm(factors, axis=2)
            else:
                draw = functools.partial(guide.sample_posterior, default_key(guess_key))
                u = jax.lax.map(lambda params: draw(params, sample_shape=(count,))["u"], halves)
                belief, means, sds = Particles.of(jax.vmap(frame.draw)(u[1])), u.mean(1), u.std(1)
        drift = jnp.maximum(jnp.abs(means[1] - means[0]), jnp.abs(sds[1] - sds[0]))
        converged = (drift <= MOST_DRIFT * sds[1] + 1e-3).all()
        converged &= jnp.isfinite(losses[-1]).mean() > 0.9
        elbo = jnp.linalg.slogdet(frame.factor)[1] - losses.ravel()
        return replace(belief, info={"converged": converged}), elbo

    def _descend(
        self, log_density: Callable[[Array], Array], size: int, key: Array, steps: int
    ) -> tuple[Any, Any, Array]:
        """The guide, its mean parameters in each of the last two quarters, and the losses."""
        is_gaussian, unit = self._kind in GAUSSIANS, dist.Normal(jnp.zeros(size)).to_event(1)

        def model() -> None:
            u = numpyro.sample("u", unit)
            if not is_gaussian:  # whose loss reads the density itself
                numpyro.factor("posterior", log_density(u) - unit.log_prob(u))

        start = {"init_loc_fn": init_to_feasible, "init_scale": 1.0}
        takes = set(inspect.signature(self._make).parameters)
        takes -= set(getattr(self._make, "keywords", ()))
        guide = self._make(model, **{name: start[name] for name in start.keys() & takes})
        loss = _PathELBO(log_density, self.pairs) if is_gaussian else Trace_ELBO(2 * self.pairs)
        rate, fall = (self.learning_rate, 0.2) if is_gaussian else (self.learning_rate / 5, 1.0)
        if self._kind is not autoguide.AutoDiagonalNormal:
            rate /= max(1, size / 9) ** 0.5  # Adam's jitter adds up along each row of a factor
        adam = numpyro.optim.ClippedAdam(
            lambda i: rate * fall ** (i / steps), b2=0.99, clip_norm=100
        )
        svi, quarter = numpyro.infer.SVI(model, guide, adam, loss), steps // 4

        def step(carry: tuple[Any, Any], _: None) -> tuple[tuple[Any, Any], Array]:
            state, value = svi.stable_update(carry[0])
            average = jax.tree.map(lambda a, p: a + p / quarter, carry[1], svi.get_params(state))
            return (state, average), value

        def run_quarter(state: Any, _: None) -> tuple[Any, tuple[Any, Array]]:
            zeros = jax.tree.map(jnp.zeros_like, svi.get_params(state))
            (state, average), losses = jax.lax.scan(step, (state, zeros), length=quarter)
            return state, (average, losses)

        state = svi.init(default_key(key), init_params=_off_the_saddle(guide, size, key))
        _, (quarters, losses) = jax.lax.scan(run_quarter, state, length=4)
        return guide, pick(quarters, slice(2, 4)), losses


# Guides such as AutoDAIS differentiate through the gradient, which a sum over rows does not allow.
_density = jax.custom_jvp(lambda z, target, data: target.log_posterior(z, data))
_with_slope = jax.custom_jvp(
    lambda z, target, data: jax.value_and_grad(target.log_posterior)(z, data)
)


@_density.defjvp
def _first_order(given: tuple[Any, ...], steps: tuple[Any, ...]) -> tuple[Array, Array]:
    value, slope = _with_slope(*given)
    return value, slope @ steps[0]


@_with_slope.defjvp
def _second_order(given: tuple[Any, ...], steps: tuple[Any, ...]) -> Any:
    z, target, data = given
    value, slope, precision = target.expand(z, data)
    return (value, slope), (slope @ steps[0], -precision @ steps[0])


def _off_the_saddle(guide: Any, size: int, key: Array) -> dict[str, Array] | None:
    """A low-rank guide's factor starts at 0, where the gradient of `_PathELBO` is 0 too."""
    if not isinstance(guide, autoguide.AutoLowRankMultivariateNormal):
        return None
    shape = size, guide.rank or round(size**0.5)
    return {f"{guide.prefix}_cov_factor": 0.3 * jax.random.normal(key, shape) / shape[1] ** 0.5}


def _moments(guide: Any, params: dict[str, Array]) -> tuple[Array, Array]:
    """The mean of a Gaussian guide, and a triangular root of its covariance."""
    found = guide.get_posterior(params)
    return found.loc, jnp.diag(found.scale) if isinstance(found, dist.Normal) else found.scale_tril


def _first_guess(
    target: Target, data: Data, starts: tuple[Gaussian, Gaussian], is_aligned: bool, key: Array
) -> Gaussian:
    """Laplace or a shrunken belief, whichever has the highest estimated bound."""
    laplace, belief = starts
    guesses = [(laplace.mean, laplace.factor)]
    if not target.is_log_concave:  # where the mode may sit in a funnel, or not exist
        guesses += [(belief.mean, shrink * belief.factor) for shrink in SHRINKS]
    means, factors = (jnp.stack(part) for part in zip(*guesses, strict=True))
    if is_aligned:  # the best independent normals have the conditional sds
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
