"""`Auto`: the cheapest method that passes its check, chosen again at every refit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import pytree, select
from bayesbandits.data.rows import Data, Rows
from bayesbandits.inference.base import Belief
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.inference.importance import MOST_KHAT, Errors, Limits, weigh
from bayesbandits.inference.methods.hmc import HMC
from bayesbandits.inference.methods.laplace import Laplace, warm_start
from bayesbandits.inference.modes import Modes, search
from bayesbandits.models.target import Target

# A refit keeps Laplace within the limits of `bb.diagnose`. One batch fit can afford to ask more.
ONLINE_DRAWS, ONLINE_LIMITS = 1024, Limits()
BATCH_DRAWS, BATCH_LIMITS = 4096, Limits(shift=0.08, ratio=1.1)
ONLINE_PATIENCE = 3  # of the search for modes, which every refit continues
MOST_ELSEWHERE = 0.01  # the share of the mass that Laplace may leave in other modes
NOTABLE_DIVERGING = 0.01  # the share of divergent transitions that `explain` mentions

# info["reason"] is a position in this table.
REASONS = (
    "Auto chose Laplace: importance weighting moves no mean by more than {shift:.2f} sd, and no "
    "sd by more than a factor of {sd_factor:.2f}",
    "Auto has seen no data, and holds draws from the prior",
    "Auto chose HMC: Newton's method found no mode",
    "Auto chose HMC: importance weighting moves a mean of Laplace by {shift:.2f} sd",
    "Auto chose HMC: importance weighting changes an sd of Laplace by a factor of {sd_factor:.2f}",
    f"Auto chose HMC: the k-hat of Laplace is {{khat:.2f}}, above {MOST_KHAT}",
    "Auto chose HMC: the posterior has several modes, and Laplace covers only one",
)
ACCEPTED, NO_DATA, NO_MODE, SHIFTED, MISSCALED, UNSTABLE, SEVERAL_MODES = range(len(REASONS))


@pytree
class Either(Belief):
    """A Gaussian, or particles if info["escalated"]. It carries both, so its shape is fixed."""

    gaussian: Gaussian
    particles: Particles
    info: dict[str, Array] = field(default_factory=dict)

    def in_use(self) -> Belief:
        active = self.particles if self.info["escalated"] else self.gaussian
        return replace(active, info=active.info | self.info)

    @property
    def center(self) -> Array:
        return self._of(self.particles.center, self.gaussian.center)

    @property
    def noise_size(self) -> int:
        return self.gaussian.noise_size

    def draw(self, noise: Array) -> Array:
        return self._of(self.particles.draw(noise), self.gaussian.draw(noise))

    def points(self) -> tuple[Array, Array]:
        both = self.particles.points(), self.gaussian.points()
        count = max(len(weights) for _, weights in both)
        padded = (
            (jnp.resize(z, (count, z.shape[1])), jnp.pad(weights, (0, count - len(weights))))
            for z, weights in both
        )
        return self._of(*padded)

    def update(self, target: Target, row: Rows) -> Self:
        return jax.lax.cond(
            self.info["escalated"],
            lambda: replace(self, particles=self.particles.update(target, row)),
            lambda: replace(self, gaussian=self.gaussian.update(target, row)),
        )

    def is_spent(self) -> Array:
        return self.info["escalated"] & self.particles.is_spent()

    def _of[T](self, particles: T, gaussian: T) -> T:
        return select(self.info["escalated"], particles, gaussian)


@dataclass(frozen=True)
class Auto:
    """The closed form if the model has one; else Laplace where it passes a check; else HMC.

    It searches for modes from dispersed starts, and weighs draws from Laplace at the heaviest by
    the true posterior. Laplace is dropped if there is no mode, if others hold over 1% of the mass,
    if k-hat is above 0.7, or if the weights move a mean by over 0.5 sd or an sd by over a factor of
    1.33; in `bb.fit`, by over 0.08 sd or 1.1. A policy checks each block at each refit, so it
    returns to Laplace once the data allow.

    `posterior.explanation` says what was chosen and why, from `posterior.info`.

    Args:
        hmc: The method to escalate to. Its chains are long, as it only meets hard posteriors.

    Examples:
        >>> policy = bb.CompTS(inference={"compliance": bb.Auto(bb.HMC(target_accept=0.99))})
    """

    hmc: HMC = field(default_factory=lambda: HMC(draws=2000))

    def __post_init__(self) -> None:
        if not isinstance(self.hmc, HMC):
            raise TypeError(f"hmc must be a bb.HMC(...), got {self.hmc!r}.")

    @property
    def shareable(self) -> bool:
        """Whether equal methods may share compiled code: not with a user's subclass inside."""
        return type(self.hmc) is HMC

    def init(self, target: Target, key: Array) -> Either:
        """Draws from the prior, which need not be Gaussian."""
        info = _record(NO_DATA, True, 0.0, 0.0, 1.0)
        return Either(Laplace().init(target, key), self.hmc.init(target, key), info)

    def refit(self, target: Target, data: Data, belief: Either, key: Array) -> Either:
        """Check Laplace, and move the persistent chains only if it fails."""
        check_key, start_key, key = jax.random.split(key, 3)
        modes = search(target, data, key, warm_start(target, belief), ONLINE_PATIENCE)
        info = _check(target, data, modes, check_key, ONLINE_DRAWS, ONLINE_LIMITS)

        def escalate() -> Particles:
            # Chains that have stood idle start from the Gaussian that served in their place.
            noise = jax.random.normal(start_key, belief.particles.z.shape)
            fresh = Particles.of(jax.vmap(belief.gaussian.draw)(noise), 1, **belief.particles.info)
            start = select(belief.info["escalated"], belief.particles, fresh)
            return self.hmc.refit(target, data, start, key)

        return Either(modes.heaviest, _only_if(info["escalated"], escalate, belief.particles), info)

    def fit(self, target: Target, data: Data, key: Array) -> Either:
        """Check Laplace, and run whole NUTS chains only if it fails."""
        check_key, key = jax.random.split(key)
        modes = search(target, data, jax.random.fold_in(key, 0))
        info = _check(target, data, modes, check_key, BATCH_DRAWS, BATCH_LIMITS)
        escalate = jax.jit(lambda: self.hmc.sample(target, data, modes, key), inline=True)
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(escalate))
        return Either(modes.heaviest, _only_if(info["escalated"], escalate, blank), info)

    def explain(self, info: Mapping[str, Any]) -> str:
        """What the last refit chose and why, in words."""
        # NUTS flags each draw, and a refit reports a share.
        diverging = float(info["diverging"].mean()) if info["escalated"] else 0.0
        warning = f" {diverging:.1%} of its transitions diverged; see bb.diagnose." * (
            diverging > NOTABLE_DIVERGING
        )
        return f"{REASONS[int(info['reason'])].format_map(info)}.{warning}"


def _only_if(needed: Array, compute: Callable[[], Particles], idle: Particles) -> Particles:
    return jax.lax.cond(needed, compute, lambda: idle)


def _check(
    target: Target, data: Data, modes: Modes, key: Array, count: int, limits: Limits
) -> dict[str, Array]:
    weighted = weigh(target, data, modes.heaviest, jax.random.normal(key, (count, target.size)))
    errors = Errors.between(weighted.z, weighted.z, weighted.weights)
    shift, factor = jnp.abs(errors.shift).max(), jnp.maximum(errors.ratio, 1 / errors.ratio).max()
    # Under unstable weights the sizes of the errors mean little, so those reasons come last.
    faults = {
        NO_MODE: ~modes.converged,
        SEVERAL_MODES: modes.elsewhere > MOST_ELSEWHERE,
        UNSTABLE: weighted.is_unstable,
        SHIFTED: ~(shift <= limits.shift),
        MISSCALED: ~(factor <= limits.ratio),
    }
    reason = jnp.select(list(faults.values()), list(faults), ACCEPTED)
    return _record(reason, modes.converged, weighted.khat, shift, factor)


def _record(reason: Any, converged: Any, khat: Any, shift: Any, factor: Any) -> dict[str, Array]:
    numbers = {"khat": khat, "shift": shift, "sd_factor": factor}
    # A state stays finite, even where Laplace has failed outright.
    finite = {
        k: jnp.nan_to_num(jnp.array(v, float), nan=1e9, posinf=1e9) for k, v in numbers.items()
    }
    return finite | {
        "escalated": jnp.array(reason != ACCEPTED, bool),
        "reason": jnp.array(reason, int),
        "converged": jnp.array(converged, bool),
    }
