"""What a posterior is judged against: importance weights, reference NUTS and its own gradient."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import pick, to_numpy
from bayesbandits.data.rows import Data, Rows
from bayesbandits.inference.base import Belief
from bayesbandits.inference.batch import fit_target
from bayesbandits.inference.importance import BATCH, Weighted, weigh
from bayesbandits.inference.methods.closed_form import has_closed_form
from bayesbandits.inference.methods.hmc import HMC
from bayesbandits.inference.posterior import Posterior
from bayesbandits.models.target import Target

MOST_RHAT, LEAST_ESS, MOST_DIVERGING = 1.01, 400, 0.0025
MOST_WORK = 500_000  # the most `work` that NUTS is run on unasked
PREDICTED_ROWS = 16


def work(posterior: Posterior) -> int:
    """Roughly the cost of one gradient: (rows + 100) × (parameters + 20)."""
    size = posterior.target.size
    rows = size if has_closed_form(posterior.target) else len(posterior.rows.y)
    return (rows + 100) * (size + 20)


def padded(rows: Rows, capacity: int, summary: Any = None) -> Data:
    """`rows` in a table with room for `capacity`, so that several share one compilation."""
    spare = capacity - len(rows.y)
    table = Rows(*(np.pad(a, [(0, spare)] + [(0, 0)] * (a.ndim - 1)) for a in rows))
    return replace(Data.of(table, summary), stop=np.int64(len(rows.y)))


def importance(posterior: Posterior, data: Data, seed: int) -> Weighted | None:
    """Weighted draws from the posterior's belief, or None if that has no density."""
    belief = posterior.belief
    if type(belief).log_density is Belief.log_density:
        return None
    count = 4096 if work(posterior) <= MOST_WORK else 1024
    noise = np.random.default_rng(seed).standard_normal((count, belief.noise_size))
    return to_numpy(_weigh(posterior.target, data, belief, noise))


def reference(posterior: Posterior, data: Data, nuts: HMC, seed: int) -> Posterior:
    """The same model and rows under NUTS, on a seed that `bb.fit(seed=seed)` does not use."""
    belief = fit_target(nuts, posterior.target, data, seed + 2**32)
    return replace(posterior, belief=belief, method=nuts)


def width(posterior: Posterior, data: Data, z: np.ndarray) -> float:
    """The overall factor by which draws z are too wide, from the gradient alone.

    True draws have E[−(z − mean)·∇log p] = size, by parts. Unlike importance weighting, this
    needs no density and grows more precise with the dimension.
    """
    z = z[:: max(1, len(z) // 1000)]
    slopes = np.asarray(_slopes(posterior.target, data, z))
    return math.sqrt(np.maximum(-np.mean((z - z.mean(0)) * slopes), 0))


class Mixing(NamedTuple):
    """The worst R-hat and effective sample size of NUTS chains, and their divergences."""

    rhat: float
    ess: float
    divergences: int
    draws: int

    @classmethod
    def of(cls, belief: Any) -> "Mixing":
        """From particles that are chains laid end to end."""
        from arviz_stats.base import array_stats

        z = np.moveaxis(belief.z.reshape(belief.chains, -1, belief.z.shape[1]), -1, 0)
        with np.errstate(all="ignore"):  # a stuck chain gives NaN, which fails below
            rhat = array_stats.rhat(z).max()
            ess = np.min([array_stats.ess(z), array_stats.ess(z, method="tail", prob=(0.05, 0.95))])
        diverging = int(np.sum(belief.info.get("diverging", 0)))
        return cls(float(rhat), float(ess), diverging, len(belief.z))

    @property
    def is_smooth(self) -> bool:
        """Whether divergences are too rare to matter."""
        return self.divergences <= MOST_DIVERGING * self.draws

    @property
    def is_healthy(self) -> bool:
        """Whether the draws can stand for the posterior."""
        return self.rhat <= MOST_RHAT and self.ess >= LEAST_ESS and self.is_smooth

    @property
    def is_nearly_healthy(self) -> bool:
        """Whether the chains seem sound, so that longer ones would be healthy."""
        return self.is_smooth and self.rhat <= 1.05 and self.ess >= LEAST_ESS / 4

    def __str__(self) -> str:
        return f"R-hat {self.rhat:.3f}, ESS {self.ess:.0f}, {self.divergences} divergences"


@dataclass(frozen=True)
class Quantities:
    """What posteriors are compared on: each coordinate of z, and some rows' predictions.

    Predictions are linearised, so that a saturated probability is compared as its log odds.
    They expose wrong correlations, which single coordinates cannot.
    """

    labels: list[str]
    slopes: np.ndarray

    @classmethod
    def of(cls, posterior: Posterior) -> "Quantities":
        """The coordinates, and the predictions at a few evenly spaced rows."""
        labels, count = posterior.target.coordinates, len(posterior.rows.y)
        if count == 0 or len(labels) == 1:
            return cls(labels, np.zeros((0, len(labels))))
        index = np.linspace(0, count - 1, PREDICTED_ROWS).astype(int)
        center, rows = np.asarray(posterior.belief.center), pick(posterior.rows, index)
        slopes = np.asarray(_mean_slopes(posterior.target, center, rows.x, rows.action))
        sizes = np.abs(slopes).max(1)
        usable = np.isfinite(sizes) & (sizes > 0) & (np.diff(index, prepend=-1) > 0)
        labels += [f"the prediction for row {row}" for row in index[usable]]
        return cls(labels, slopes[usable] / sizes[usable, None])

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """The values (S, len(labels)) at draws z (S, size)."""
        return np.hstack([z, z @ self.slopes.T])


_weigh = jax.jit(weigh)
_mean_slopes = jax.jit(jax.vmap(jax.grad(lambda t, *a: t.mean(*a), 1), (None, None, 0, 0)))


@jax.jit
def _slopes(target: Target, data: Data, z: Array) -> Array:
    data = target.compressed(data)
    slope = jax.grad(lambda z: target.log_posterior(z, data))
    return jax.lax.map(slope, jnp.asarray(z), batch_size=BATCH)
