"""What a posterior is judged against: importance weights, modes, NUTS and its own gradient."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import as_key, pick, seed_words, to_numpy
from bayesbandits.data.rows import Data, Rows
from bayesbandits.diagnostics.pointwise import pointwise, spaced
from bayesbandits.inference.base import Belief
from bayesbandits.inference.batch import Compiled
from bayesbandits.inference.importance import BATCH, Weighted, weigh
from bayesbandits.inference.methods.closed_form import has_closed_form
from bayesbandits.inference.methods.hmc import HMC
from bayesbandits.inference.modes import PATIENCE, Modes, search
from bayesbandits.inference.posterior import Posterior
from bayesbandits.models.target import Target

MOST_RHAT, LEAST_ESS, MOST_DIVERGING = 1.01, 400, 0.0025
MOST_WORK = 500_000  # the most `work` that NUTS is run on unasked
PREDICTED_ROWS = 16
GRADIENTS = 512
SEARCH, REFERENCE = 1, 2  # random streams that no `bb.fit` uses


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


def modes(posterior: Posterior, data: Data, seed: int) -> Modes:
    """A search of its own, twice as patient as a fit's. The first climb is from a held draw."""
    start = posterior.unconstrained(1, seed)[0]
    return to_numpy(_search(posterior.target, data, start, seed_words(seed, 0, SEARCH)))


def shares(found: Modes, z: np.ndarray) -> np.ndarray:
    """How draws z are shared among the modes."""
    return np.asarray(_shares(found, z))


def reference(posterior: Posterior, data: Data, found: Modes, nuts: HMC, seed: int) -> Posterior:
    """The same model and rows under NUTS, which visits the modes `found`."""
    words = seed_words(seed, 0, REFERENCE)
    belief = to_numpy(_sample(Compiled.of(nuts), posterior.target, data, found, words))
    return replace(posterior, belief=belief, method=nuts)


def width(posterior: Posterior, data: Data, z: np.ndarray) -> float:
    """The overall factor by which draws z are too wide, from the gradient alone.

    True draws have E[−(z − mean)·∇log p] = size, by parts. Unlike importance weighting, this
    needs no density and grows more precise with the dimension.
    """
    z = z[spaced(len(z), 2 * GRADIENTS)]
    slopes = np.vstack([_slopes(posterior.target, data, half) for half in np.split(z, 2)])
    return math.sqrt(np.maximum(-np.mean((z - z.mean(0)) * slopes), 0))


def discrepancy(posterior: Posterior, data: Data, quantities: "Quantities", z: np.ndarray) -> float:
    """How far the posterior's gradient would move any quantity, in sds, from draws z of q.

    It is the root mean square of a·Σ·(∇log p − ∇log q), for the quantity a·z. Between Gaussians,
    its square adds up the squared errors of that quantity's mean, variance and correlations.
    Importance weights fail on the sum of the errors in all directions; this takes one at a time.
    """
    some, centred = z[:GRADIENTS], z - z.mean(0)
    gaps = np.asarray(_slopes(posterior.target, data, some)) - _own_slopes(posterior.belief, some)
    values = quantities(centred)
    moves = np.asarray(gaps) @ (centred.T @ values / len(z))
    return float(np.sqrt(np.mean(moves**2, axis=0) / values.var(0)).max())


class Mixing(NamedTuple):
    """The worst R-hat and effective sample size of NUTS chains, and their divergences."""

    rhat: float
    ess: float
    divergences: int
    draws: int

    @classmethod
    def of(cls, belief: Any, values: np.ndarray | None = None) -> "Mixing":
        """From particles that are chains laid end to end, or from `values` (draws, m) of them."""
        from arviz_stats.base import array_stats

        values = belief.z if values is None else values[:, np.ptp(values, axis=0) > 0]
        z = np.moveaxis(values.reshape(belief.chains, len(values) // belief.chains, -1), -1, 0)
        diverging = int(np.sum(belief.info.get("diverging", 0)))
        if not len(z):
            return cls(np.nan, np.nan, diverging, len(values))
        with np.errstate(all="ignore"):  # a stuck chain gives NaN, which fails below
            rhat = array_stats.rhat(z).max()
            ess = np.min([array_stats.ess(z), array_stats.ess(z, method="tail", prob=(0.05, 0.95))])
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
    def can_judge(self) -> bool:
        """Whether the draws can show errors of the size that `diagnose` looks for."""
        return self.is_smooth and self.rhat <= 1.03 and self.ess >= LEAST_ESS / 2

    @property
    def is_nearly_healthy(self) -> bool:
        """Whether the chains seem sound, so that longer ones with shorter steps may be healthy."""
        return self.rhat <= 1.05 and self.ess >= LEAST_ESS / 4

    def __str__(self) -> str:
        return f"R-hat {self.rhat:.3f}, ESS {self.ess:.0f}, {self.divergences} divergences"


def is_identified(posterior: Posterior, found: Modes | None, mixing: Mixing) -> bool:
    """Whether to judge parameters, given how chains mix on them; or else predictions alone."""
    is_tangled = found is not None and found.is_tangled
    return (mixing.is_nearly_healthy and not is_tangled) or not len(posterior.rows.y)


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
        index = spaced(count, PREDICTED_ROWS)
        center, rows = np.asarray(posterior.belief.center), pick(posterior.rows, index)
        slopes = np.asarray(_mean_slopes(posterior.target, center, rows.x, rows.action))
        sizes = np.abs(slopes).max(1)
        usable = np.isfinite(sizes) & (sizes > 0) & (np.diff(index, prepend=-1) > 0)
        labels += [f"the prediction for row {row}" for row in index[usable]]
        return cls(labels, slopes[usable] / sizes[usable, None])

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """The values (S, len(labels)) at draws z (S, size)."""
        return np.hstack([z, z @ self.slopes.T])


class Predictions(NamedTuple):
    """What is left to compare where parameters are not identified: some rows' means and fits."""

    labels: list[str]
    target: Target
    rows: Rows

    @classmethod
    def of(cls, posterior: Posterior) -> "Predictions":
        """At a few evenly spaced rows, of which there must be at least one."""
        index = np.unique(spaced(len(posterior.rows.y), 2 * PREDICTED_ROWS))
        labels = [f"the {what} row {i}" for what in ("prediction for", "fit of") for i in index]
        return cls(labels, posterior.target, pick(posterior.rows, index))

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """The values (S, len(labels)) at draws z (S, size); 0 for a mean that does not exist."""
        values = pointwise(self.target, z, self.rows)
        return np.nan_to_num(np.vstack([values.mean, values.fit]).T, posinf=0.0, neginf=-1e100)


_weigh = jax.jit(weigh)
_mean_slopes = jax.jit(jax.vmap(jax.grad(lambda t, *a: t.mean(*a), 1), (None, None, 0, 0)))
_own_slopes = jax.jit(jax.vmap(jax.grad(lambda belief, z: belief.log_density(z), 1), (None, 0)))
_shares = jax.jit(lambda found, z: jnp.exp(jax.vmap(found.log_claims)(z)).mean(0))


@jax.jit
def _search(target: Target, data: Data, start: Array, words: Array) -> Modes:
    return search(target, data, as_key(words), start, 2 * PATIENCE)


@jax.jit(static_argnums=0)
def _sample(nuts: Any, target: Target, data: Data, found: Modes, words: Array) -> Belief:
    return nuts.method.sample(target, data, found, as_key(words))


@jax.jit
def _slopes(target: Target, data: Data, z: Array) -> Array:
    data = target.compressed(data)
    slope = jax.grad(lambda z: target.log_posterior(z, data))
    return jax.lax.map(slope, jnp.asarray(z), batch_size=BATCH)
