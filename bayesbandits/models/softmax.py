"""A joint model of 0/1 rewards for problems in which exactly one action is right."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import once, pytree
from bayesbandits.data.rows import Rows
from bayesbandits.models.binding import ModelError
from bayesbandits.models.target import expansion
from bayesbandits.models.traced_target import TracedTarget

MOST_UNROLLED = 64  # columns; up to there one fused sum beats a matrix product


@dataclass(frozen=True)
class Softmax:
    """The NumPyro model that `softmax` describes, with sites "weights" and "intercept"."""

    prior_scale: float
    intercept_scale: float

    def __call__(self, x: Any, y: Any = None, *, action: Any, n_actions: int) -> None:
        """The model for contexts x (n, d) and the actions (n,) that earned y."""
        if n_actions < 2:
            raise ModelError(
                f"softmax() needs at least 2 actions, got {n_actions}. Use logistic()."
            )
        slopes = dist.Normal(0, self.prior_scale).expand((n_actions, x.shape[1]))
        levels = dist.Normal(0, self.intercept_scale).expand((n_actions,))
        logits = x @ numpyro.sample("weights", slopes.to_event(2)).T
        logits += numpyro.sample("intercept", levels.to_event(1))
        with numpyro.plate("row", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=log_odds(logits, action[:, None])), obs=y)


def log_odds(logits: Array, action: Array) -> Array:
    """The log odds (...) that `action` is the right one, from all actions' logits (..., K)."""
    chosen = jnp.arange(logits.shape[-1]) == action
    return jnp.sum(logits, -1, where=chosen) - jax.nn.logsumexp(logits, -1, where=~chosen)


def log_likelihood(logits: Array, row: Rows) -> Array:
    """One row's weighted log likelihood, from its logits (K,)."""
    return row.weight * jax.nn.log_sigmoid((2 * row.y - 1) * log_odds(logits, row.action))


@pytree
class SoftmaxTarget(TracedTarget):
    """A row meets z only through K logits, which are linear in it, so the work is done on those.

    z holds the weights (K, d) row by row, and then the K intercepts.
    """

    @property
    def n_actions(self) -> int:
        """K."""
        return self.size // (len(self.columns) + 1)

    def logits(self, z: Array, x: Array) -> Array:
        """The logits (K, ...) of one context x, for z (size, ...)."""
        count, seen = self.n_actions, once(self.view(x))
        if (width := len(seen)) > MOST_UNROLLED:
            weights = z[:-count].reshape(count, width, *z.shape[1:])
            return z[-count:] + jnp.tensordot(seen, weights, (0, 1))
        slopes = (jax.lax.slice_in_dim(z, j, count * width, width) for j in range(width))
        return once(z[-count:] + sum(seen[j] * slope for j, slope in enumerate(slopes)))

    def curvature(self, z: Array, rows: Rows) -> tuple[Array, Array, Array]:
        """Σ over rows of the curvature in the logits ⊗ x xᵀ, each from its upper triangle."""
        count, width = self.n_actions, len(self.columns)
        x = jnp.vstack([self.view(rows.x).T, jnp.ones(len(rows.y))])
        # The action and the row of x that each coordinate of z belongs to.
        action = np.r_[np.repeat(np.arange(count), width), np.arange(count)]
        feature = np.r_[np.tile(np.arange(width), count), np.full(count, width)]

        def in_logits(logits: Array, row: Rows) -> tuple[Array, Array, Array]:
            return expansion(lambda logits: log_likelihood(logits, row), logits)

        logits = jnp.zeros((count, width + 1)).at[action, feature].set(z) @ x
        value, slope, information = once(jax.vmap(in_logits)(logits.T, rows))
        first, second = np.triu_indices(width + 1)
        sums = (x[first] * x[second]) @ information[:, *np.triu_indices(count)]
        curvature = sums[_pair_numbers(feature, width + 1), _pair_numbers(action, count)]
        return value.sum(), (x @ slope)[feature, action], curvature


def _pair_numbers(indices: np.ndarray, count: int) -> Array:
    """The place (n, n) of each pair of `indices` (n,) in `np.triu_indices(count)`."""
    low, high = (side(indices[:, None], indices) for side in (jnp.minimum, jnp.maximum))
    return low * (2 * count - low - 1) // 2 + high


def softmax(prior_scale: float = 3.0, intercept_scale: float = 0.5) -> Softmax:
    """Action a pays 1 with probability softmax(intercept + weights·x)[a], and otherwise 0.

    The chances sum to 1 over the named actions, so one action's success is evidence against the
    others, and its failure is evidence for them. That suits dosing, routing and diagnosis, and is
    wrong wherever several actions, or none, may succeed.

    All K × (d + 1) coefficients are fitted together, and their prior is not scaled from the data.
    The defaults are for contexts of total variance 1, which is what `bb.Projected` supplies.

    Args:
        prior_scale: The prior sd of each weight.
        intercept_scale: The prior sd of each action's intercept.

    Examples:
        >>> policy = bb.Projected(bb.LinTS(reward=bb.models.softmax()))
    """
    return Softmax(
        _checks.positive("prior_scale", prior_scale),
        _checks.positive("intercept_scale", intercept_scale),
    )
