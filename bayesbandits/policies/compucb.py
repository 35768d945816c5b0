"""Compliant upper confidence bounds."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import once
from bayesbandits.data.space import Space
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.target import Target
from bayesbandits.online.events import Offer
from bayesbandits.online.learner import Learned, State
from bayesbandits.policies.arguments import CompliancePolicy
from bayesbandits.policies.base import Core
from bayesbandits.policies.model_core import ModelCore
from bayesbandits.policies.published import guarantee
from bayesbandits.policies.published.non_compliant import Published

# The adaptive score²: its least value, and its growth with log(t / (d n)).
PLAIN_OPTIMISM, FLEXIBLE_OPTIMISM, NAMED_OPTIMISM = (1.25, 1.0), (0.25, 2.0), (0.05, 0.5)
NEGLECT = 2.0  # its growth with how far a named action's rows fall short of an equal share


@dataclass(frozen=True)
class Optimism:
    """Score each action by the highest value that the quantiles of f, g and b allow.

    The adaptive level has score² = least + growth · log⁺(t / (d n)) in round t, where n is how many
    observations a model's belief about the action is worth, and d its number of weights. So only
    an action that has had less than its share of the data gets more than the least, as in the
    indices of Lai (1987) and of Audibert and Bubeck (2009). Under the default model, a named action
    that has had its share of the rows is hardly explored at all: varied contexts see to that.

    Attributes:
        score: The level of the quantiles, as a normal score; "adaptive"; or None, which is
            adaptive for the default model and 1 − 1/√(t + 4) for any other.
    """

    score: float | Literal["adaptive"] | None = None

    def noise_size(self, core: ModelCore, state: State) -> int:
        """One number for each model, if any of them revisits actions that may have changed."""
        return len(core.models) * any(model.is_flexible for model in core.models.values())

    def scores(self, core: ModelCore, state: State, offer: Offer, noise: Array) -> Array:
        """The optimistic values (K,). Where f is below b, that takes the lower bound of g."""
        rounds = jnp.minimum(state.rounds, core.schedule.window) + 4
        rising = once(-jax.scipy.special.ndtri(jax.lax.rsqrt(rounds)))

        def read(name: str, learned: Learned, x: Array) -> Array:
            model: Any = core.models[name]
            is_doubted = name == "reward" and _learns_noise(learned.target)

            def adaptive(rows: Array) -> Array:
                if model.is_flexible and model.is_separate:
                    return _named_score(*model.neglect(learned, offer.allowed, rows))
                weights = (offer.allowed.sum() if model.is_separate else 1) * model.target.size
                least, growth = FLEXIBLE_OPTIMISM if model.is_flexible else PLAIN_OPTIMISM
                square = least + growth * jnp.log(jnp.clip(rounds / weights / rows, 1, 1e12))
                return jnp.sqrt(square + _doubt(rounds, rows) if is_doubted else square)

            if self.score == "adaptive" or (self.score is None and model.is_flexible):
                both = model.bounds(learned, x, adaptive)
            elif self.score is None:
                both = model.bounds(learned, x, rising)
                both += _benefit_of_doubt(learned, both, rising, rounds) if is_doubted else 0
            else:
                both = model.bounds(learned, x, jnp.asarray(self.score))
            if model.is_flexible:
                both = model.revisited(learned, both, noise[list(core.models).index(name)])
            return both if name == "compliance" else both[1]

        parts = core.parts(state, offer, read)
        if core.compliance is None:
            return parts["value"]
        gains = parts["reward_if_complied"] >= parts["reward_if_overridden"]
        return jnp.where(gains, parts["value"][1], parts["value"][0])


def _named_score(overall: Array, here: Array) -> Array:
    """The adaptive score (K,) of named actions, from how they have been neglected."""
    least, growth = NAMED_OPTIMISM
    return jnp.sqrt(least + jnp.maximum(NEGLECT * overall, growth * here))


def _learns_noise(target: Target) -> bool:
    return isinstance(target, LinearTarget) and target.model.learns_noise


def _doubt(rounds: Array, rows: Array) -> Array:
    """What to add to score² for an action worth n < √t rows: 2 log(t/n²).

    A learned noise scale comes mostly from the favourite action. Without this, a noisier action
    that starts with two bad rewards is written off for good.
    """
    return 2 * jnp.log(jnp.maximum(rounds / jnp.maximum(rows, 1) ** 2, 1))


def _benefit_of_doubt(learned: Learned, bounds: Array, score: Array, rounds: Array) -> Array:
    """What `_doubt` adds to the upper bound (K,)."""
    z = jax.vmap(lambda belief: belief.center)(learned.beliefs)
    noise = jax.vmap(learned.target.noise)(z)
    sd = (bounds[1] - bounds[0]) / (2 * jnp.maximum(score, 1e-9))
    return sd * (jnp.sqrt(score**2 + _doubt(rounds, (noise / sd) ** 2)) - score)


@dataclass(frozen=True, kw_only=True)
class PublishedUCB(Published):
    """Algorithm 2 of "Non-Compliant Bandits". Make one with `CompUCB.published`.

    It maximises the product of upper bounds on g and f, with the widths of appendix A. It also
    takes the arguments of `Published`.

    Args:
        horizon: n, the number of rounds that the bounds must hold for.
        weight_bound: S, a bound on the length of the reward weights. None: √(d/λ), their root
            mean square length under the prior.
        least_slope: ġ_min. The default is the sigmoid's greatest slope, and so gives the
            narrowest bounds that the paper's formula allows.
        reward_cap: Where to clip the reward's bound; Theorem 1 assumes 1. None: nowhere.
    """

    horizon: int = 20_000
    weight_bound: float | None = None
    least_slope: float = guarantee.GREATEST_SLOPE
    reward_cap: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.count("horizon", self.horizon)
        guarantee.check_slope(self.least_slope)
        for name in ("weight_bound", "reward_cap"):
            if getattr(self, name) is not None:
                _checks.positive(name, getattr(self, name))

    def bind(self, space: Space) -> Core:
        """The policy's functions on `space`."""
        return self.core(space, _Widths(self))


@dataclass(frozen=True)
class _Widths:
    """U_ψ·U_θ of equations 2 and 4."""

    policy: PublishedUCB

    def noise_size(self, core: ModelCore, state: State) -> int:
        """None."""
        return 0

    def scores(self, core: ModelCore, state: State, offer: Offer, noise: Array) -> Array:
        policy, n = self.policy, self.policy.horizon
        d = {name: learner.target.size for name, learner in core.models.items()}
        length = policy.weight_bound or (d["reward"] / policy.ridge) ** 0.5
        widths = {
            "reward": guarantee.reward_width(
                d["reward"], n, policy.noise_scale, policy.ridge, length
            ),
            "compliance": guarantee.compliance_width(d["compliance"], n, policy.least_slope),
        }
        reward, compliance = (
            core.models[name].bounds(state.learned[name], offer.x, jnp.asarray(width))[1]
            for name, width in widths.items()
        )
        return compliance * jnp.clip(reward, max=policy.reward_cap)


@dataclass(frozen=True, kw_only=True, repr=False)
class CompUCB(CompliancePolicy):
    """Propose the action with the most g·f + (1 − g)·b at optimistic quantiles of f, g and b.

    From Kveton, Liu, Kruijssen and Nie, "Non-Compliant Bandits". It also takes the arguments of
    `RewardPolicy` and `CompliancePolicy`.

    Args:
        quantile: A fixed level, at which some runs never recover from a bad start. "adaptive"
            raises it for actions that have had less than their share of the data. None is that
            for the default model; for any other it rises as 1 − 1/√(t + 4) with the rounds t.

    Examples:
        >>> agent = bb.Agent(bb.CompUCB(), ["email", "push", "sms"], propensity_floor=0.01)
    """

    quantile: float | Literal["adaptive"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.quantile, str):
            _checks.one_of("quantile, if not a number,", self.quantile, ["adaptive"])
        elif self.quantile is not None:
            _checks.fraction("quantile", self.quantile)

    def bind(self, space: Space) -> Core:
        """The policy's functions on `space`."""
        if self.quantile == "adaptive":
            return self.core(space, Optimism("adaptive"))
        score = None if self.quantile is None else NormalDist().inv_cdf(self.quantile)
        return self.core(space, Optimism(score))

    @classmethod
    def published(cls, **constants: Any) -> PublishedUCB:
        """CompUCB as in the paper, to compare with. It takes the arguments of `PublishedUCB`."""
        return PublishedUCB(**constants)
