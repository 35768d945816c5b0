"""The synthetic problem of "Non-Compliant Bandits", section 5.2."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import once
from bayesbandits.envs.overriding import BASIC_COMPLIANCE, Overriding, basic_compliance


@dataclass(frozen=True)
class Synthetic(Overriding):
    """Make one with `synthetic`.

    Its world holds the true "reward" and "compliance" weights, and the run's "actions".
    """

    features: int
    n_actions: int
    compliance: str
    noise_scale: float = 0.5
    fresh: bool = False
    irrelevant: int = 0
    takes_any_key = True

    def reset(self, key: Array) -> dict[str, Any]:
        weight_key, action_key = jax.random.split(key)
        reward, compliance = jax.random.normal(weight_key, (2, self.features))
        world: dict[str, Any] = {"reward": reward, "compliance": compliance}
        return world | {"actions": self._draw(world, action_key)}

    def actions(self, world: dict[str, Any], t: Array, key: Array) -> tuple[Array, Array, Array]:
        return self._draw(world, key) if self.fresh else world["actions"]

    def _draw(self, world: dict[str, Any], key: Array) -> tuple[Array, Array, Array]:
        x = _uniform(key, self.n_actions, self.features)
        truth = x @ world["reward"], basic_compliance(self.compliance, x, world["compliance"])
        if self.irrelevant:
            x = jnp.hstack([x, _uniform(jax.random.fold_in(key, 1), len(x), self.irrelevant)])
        return x, *truth


def _uniform(key: Array, rows: int, columns: int) -> Array:
    # Random bits are most of a fresh round's cost, so each feature takes 16 of them, not 64.
    words = once(jax.random.bits(key, (-(-rows * columns // 4),), "uint64"))
    steps = jax.lax.bitcast_convert_type(words, "int16").ravel()[: rows * columns]
    return once((steps.astype(float).reshape(rows, columns) + 0.5) / 2**15)


def synthetic(
    features: int = 10,
    actions: int = 50,
    compliance: str = "stochastic",
    noise_scale: float = 0.5,
    *,
    fresh: bool = False,
    irrelevant: int = 0,
) -> Synthetic:
    """Candidates uniform on [−1, 1]^d, with a linear reward.

    Each run draws its candidates, and its reward and compliance weights θ, ψ from N(0, I).

    Args:
        features: d.
        actions: K, the number of candidates.
        compliance: "full"; "stochastic", with probability sigmoid(x·ψ); or "deterministic",
            exactly when the first feature is above 0.5.
        noise_scale: The sd of the reward's noise.
        fresh: Draw new candidates each round, not once a run.
        irrelevant: How many more features to add after the first d, on which nothing depends.
            Under one seed, the rest of the world stays the same.

    Examples:
        >>> env = bb.envs.synthetic(features=5, actions=20, compliance="deterministic")
    """
    _checks.one_of("compliance", compliance, BASIC_COMPLIANCE)
    return Synthetic(
        _checks.count("features", features),
        _checks.count("actions", actions, least=2),
        compliance,
        _checks.positive("noise_scale", noise_scale),
        bool(fresh),
        _checks.count("irrelevant", irrelevant, least=0),
    )
