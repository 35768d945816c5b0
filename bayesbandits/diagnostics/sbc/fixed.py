"""Trials on a fixed design: draw from the prior, simulate y, fit, and rank the truth."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import as_key, over_runs, pick, seed_words, to_numpy
from bayesbandits.data.rows import Data
from bayesbandits.diagnostics.sbc.ranks import DRAWS, Trials, rank, weighted_draws
from bayesbandits.inference.base import Belief
from bayesbandits.inference.batch import Compiled, batch_belief
from bayesbandits.inference.choice import method_for
from bayesbandits.inference.problem import prepare
from bayesbandits.models.target import Target
from bayesbandits.simulation.spread import chunks


def require_fixed_prior(target: Target, name: str) -> None:
    """Refuse a model whose prior cannot be drawn from."""
    if not target.has_fixed_prior:
        raise ValueError(
            f"The prior of {name} is improper or scaled from the data, so no truth can be drawn "
            "from it. Give a built-in model one prior_scale= for all coefficients, and linear() "
            "its noise_scale= too; give your own model proper priors and no numpyro.factor."
        )


@dataclass(frozen=True, eq=False)
class FixedTrials:
    """One model and method on one table of features. Use it in float64."""

    compiled: Compiled
    batch: bool
    target: Target
    data: Data
    horizons: np.ndarray
    seed: int

    @classmethod
    def of(
        cls, model: Any, X: Any, inference: Any, action: Any, batch: bool, horizons: Any, seed: int
    ) -> Self:
        """Check the arguments of `bb.calibrate`. `horizons` None is all rows."""
        target, rows, _, _, _ = prepare(model, X, None, action)
        x = rows.x
        if not len(x):
            raise ValueError("design has no rows. Give the features (n, d) to simulate y at.")
        horizons = np.array([len(x)] if horizons is None else horizons)
        if horizons[-1] > len(x):
            raise ValueError(f"horizons reach {horizons[-1]}, and design has only {len(x)} rows.")
        require_fixed_prior(target, "the model")
        data = Data.of(rows)
        return cls(Compiled.of(method_for(target, inference)), batch, target, data, horizons, seed)

    @property
    def name(self) -> str:
        """The name of the method."""
        return getattr(self.compiled.method, "name", type(self.compiled.method).__name__)

    def plan(self, simulations: int) -> list[range]:
        """Chunks of simulations that fit in memory."""
        numbers = 4 * len(self.data.rows.y) + 6 * self.target.size * (self.target.size + DRAWS)
        return chunks(simulations, 8 * numbers, "Use fewer columns.")

    def __call__(self, numbers: range) -> Trials:
        """Run the simulations with these numbers."""
        words = np.stack([seed_words(self.seed, number) for number in numbers])
        ranks = _trials(self.compiled, self.batch, self.target, self.data, self.horizons, words)
        return Trials(to_numpy(ranks))


@jax.jit(static_argnums=(0, 1))
def _trials(
    compiled: Compiled, batch: bool, target: Target, data: Data, horizons: Array, words: Array
) -> dict[str, Array]:
    return over_runs(
        lambda words: _trial(compiled.method, batch, target, data, horizons, as_key(words)), words
    )


def _trial(
    method: Any, batch: bool, target: Target, data: Data, horizons: Array, key: Array
) -> dict[str, Array]:
    """Ranks (horizons, elements) by quantity, for one truth."""
    truth_key, outcome_key, row_key, start_key, key = jax.random.split(key, 5)
    truth, (x, _, action, _) = target.sample_prior(truth_key), data.rows
    keys = jax.random.split(outcome_key, len(x))
    y = jax.vmap(target.sample_y, (None, 0, 0, 0))(truth, x, action, keys)
    data = replace(data, rows=data.rows._replace(y=y))
    row = jax.random.randint(row_key, (), 0, data.stop)

    def learn(i: Array, belief: Belief) -> Belief:
        return belief.update(target, pick(data.rows, i))

    def at_horizon(belief: Belief, span: tuple[Array, Array]) -> tuple[Belief, dict[str, Array]]:
        previous, horizon = span
        seen = replace(data, stop=horizon)
        fit_key, draw_key, rank_key = jax.random.split(jax.random.fold_in(key, horizon), 3)
        if batch:
            fitted = batch_belief(method, target, seen, fit_key)
        else:  # as in a policy, each row is learned before the refit reads it
            belief = jax.lax.fori_loop(previous, horizon, learn, belief)
            fitted = belief = method.refit(target, seen, belief, fit_key)

        def quantities(z: Array) -> dict[str, Array]:
            # The sites alone would pass a method that ignores the data or the correlations.
            fit = seen.sum(lambda rows: target.weighted_log_likelihood(z, rows))
            more = {"mean response": target.mean(z, x[row], action[row]), "log likelihood": fit}
            return jax.tree.map(jnp.ravel, target.sites(z) | more)

        z, weights = weighted_draws(fitted, draw_key)
        values = jax.vmap(quantities)(jnp.vstack([truth, z]))
        return belief, {
            name: rank(value[0], value[1:], weights, jax.random.fold_in(rank_key, i))
            for i, (name, value) in enumerate(values.items())
            if value.size
        }

    spans = jnp.append(0, horizons[:-1]), horizons
    return jax.lax.scan(at_horizon, method.init(target, start_key), spans)[1]
