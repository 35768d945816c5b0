"""`bb.fit`: one posterior from one table, with no bandit."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import as_key, compilation_token, float64, seed_words, to_numpy
from bayesbandits.data.rows import Data, Rows
from bayesbandits.data.space import Space
from bayesbandits.inference.base import Belief, Inference
from bayesbandits.inference.choice import method_for
from bayesbandits.inference.posterior import Posterior
from bayesbandits.models.adapter import adapt
from bayesbandits.models.target import Target
from bayesbandits.models.tracing import ModelError


class Problem(NamedTuple):
    """A checked table and the model's target, scaled from it."""

    target: Target
    rows: Rows
    inputs: tuple[str, ...]
    actions: tuple[Any, ...] | None


@float64
def fit(
    model: Any, X: Any, y: Any, inference: Any = None, seed: int = 0, *, action: Any = None
) -> Posterior:
    """Compute the posterior of `model` given a table.

    Args:
        model: A built-in model or a NumPyro function `model(x, y=None)`.
        X: Numeric features (n, d), as an array or a DataFrame, whose column names are kept.
        y: Outcomes (n,). A row whose outcome is None or NaN is left out.
        inference: A method such as `bb.HMC()`. None: the model's default.
        seed: The seed of any randomness in the method.
        action: For a model that is fitted jointly across actions, the action (n,) of each row.
    """
    target, rows, inputs, actions = prepare(model, X, y, action)
    method = method_for(target, inference)
    belief = fit_target(method, target, Data.of(rows), seed)
    return Posterior(target, belief, rows, None, method, inputs, actions)


def prepare(model: Any, X: Any, y: Any, action: Any = None) -> Problem:
    """Check a table against a model, and scale the model's priors from it. Call it in float64."""
    x = _checks.numbers_array("X", X, 2)
    outcomes = _outcomes(y, len(x))
    labels, codes = None, np.zeros(len(x), dtype=int)
    if action is not None:
        if np.shape(action) != (len(x),):
            raise ValueError(f"action has shape {np.shape(action)}. Give one for each row of X.")
        unique, codes = np.unique(np.asarray(action), return_inverse=True)
        labels = tuple(unique.tolist())
    names = Space.numbered(x.shape[1]).columns
    names = tuple(map(str, X.columns)) if hasattr(X, "columns") else names
    target = adapt(model, Space(names, len(labels) if labels else None))
    if labels is not None and not target.is_joint:
        raise ValueError("action= is for a model(x, y=None, *, action, n_actions). Leave it out.")
    _checks.fits_in_memory(
        f"A posterior over {target.size:,} parameters", 48 * target.size**2, "Use fewer columns."
    )
    known = ~np.isnan(outcomes)
    rows = Rows(x[known], outcomes[known], codes[known], np.ones(known.sum()))
    target.check_outcomes(rows.y, "A value of y")
    if known.any() and jax.tree.leaves(target) and not target.has_fixed_prior:
        target = to_numpy(_rescaled(target, Data.of(rows)))
    return Problem(target, rows, names, labels)


def fit_target(method: "Inference | Compiled", target: Target, data: Data, seed: int) -> Belief:
    """Run `method` in batch, compiled, and refuse a result that is not finite."""
    words = seed_words(_checks.count("seed", seed, least=0))
    compiled = method if isinstance(method, Compiled) else Compiled.of(method)
    belief, density = to_numpy(_fit(compiled, target, data, words))
    if not np.isfinite(density):
        raise ModelError(
            f"The log density is {density} at the centre of the posterior from {compiled.method}. "
            "Check that site 'y' can take every value of y, and that its parameters are valid "
            "(a positive scale, a probability below 1) for every row of X."
        )
    return belief


def compiled_for(method: Inference, target: Target, data: Data) -> "Compiled":
    """`method`, with `fit_target` compiled ahead for data of this shape, so a fit can be timed."""
    compiled = Compiled.of(method)
    _fit.lower(compiled, target, data, seed_words(0)).compile()
    return compiled


def batch_belief(method: Any, target: Target, data: Data, key: Array) -> Belief:
    """The method's own `fit`, or else a refit from its start. Pure."""
    if hasattr(method, "fit"):
        return method.fit(target, data, key)
    start_key, key = jax.random.split(key)
    return method.refit(target, data, method.init(target, start_key), key)


@dataclass(frozen=True)
class Compiled:
    """An inference method as a static argument of `jax.jit`, hashable or not."""

    method: Inference = field(compare=False)
    identity: Any

    @classmethod
    def of(cls, method: Inference) -> "Compiled":
        """Equal for equal built-in methods, and never for a user's own."""
        return cls(method, compilation_token(method) or method)


@jax.jit(static_argnums=0)
def _fit(compiled: Compiled, target: Target, data: Data, words: Array) -> tuple[Belief, Array]:
    belief = batch_belief(compiled.method, target, data, as_key(words))
    z = belief.z[0] if hasattr(belief, "z") else belief.center
    return belief, target.log_posterior(z, data)


_rescaled = jax.jit(lambda target, data: target.rescaled(data))


def _outcomes(y: Any, count: int) -> np.ndarray:
    try:
        outcomes = np.asarray(y, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must hold numbers, or NaN where unknown ({error}).") from None
    if outcomes.shape != (count,):
        raise ValueError(f"y has shape {outcomes.shape}. X has {count} rows: give ({count},).")
    _checks.numbers_array("y", np.where(np.isnan(outcomes), 0, outcomes), 1)
    return outcomes
