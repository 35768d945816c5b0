"""`bb.fit`: one posterior from one table, with no bandit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
from jax import Array

from bayesbandits import _backend, _checks
from bayesbandits._backend import as_key, compilation_token, float64, seed_words, to_numpy
from bayesbandits.data.rows import Data
from bayesbandits.inference.base import Belief, Inference
from bayesbandits.inference.choice import method_for
from bayesbandits.inference.posterior import Posterior
from bayesbandits.inference.problem import prepare
from bayesbandits.models.binding import ModelError
from bayesbandits.models.target import Target


@float64
def fit(
    model: Any,
    X: Any,
    y: Any,
    inference: Any = None,
    seed: int = 0,
    *,
    action: Any = None,
    categorical: Sequence[str] | Mapping[str, Sequence[Any]] = (),
    allow_missing: bool | Sequence[str] = False,
) -> Posterior:
    """Compute the posterior of `model` given a table.

    Args:
        model: A built-in model, a NumPyro function, or one wrapped by `bb.models.custom`.
        X: The features, as a frame, a dict of columns or an array (n, d). Text is read as
            categories.
        y: The outcomes (n,), or the name of their column in X. A row whose outcome is blank or
            masked is left out.
        inference: A method such as `bb.HMC()`. None: the model's default.
        seed: The seed of any randomness in the method.
        action: For a model that is fitted jointly across actions, the action (n,) of each row.
        categorical: Columns of numbers to read as categories; a dict also orders their levels.
        allow_missing: The columns of numbers that may have blanks, or True for all.

    Examples:
        >>> table = {"age": [25, 40, 55, 70], "plan": ["free", "pro", "pro", "free"]}
        >>> list(bb.fit(bb.models.logistic(), table, [0, 1, 1, 0]).summary().index)
        ['intercept', 'age', 'plan=free', 'plan=pro']
    """
    if y is None:
        raise ValueError("y is None. Give the outcomes, or the name of their column in X.")
    problem = prepare(model, X, y, action, categorical, allow_missing)
    method = method_for(problem.target, inference)
    belief = fit_target(method, problem.target, Data.of(problem.rows), seed)
    return problem.posterior(belief, method)


def fit_target(method: "Inference | Compiled", target: Target, data: Data, seed: int) -> Belief:
    """Run `method` in batch, compiled, and refuse a result that is not finite."""
    words = seed_words(_checks.count("seed", seed, least=0))
    compiled = method if isinstance(method, Compiled) else Compiled.of(method)
    belief, density = to_numpy(_fit(_Job.of(compiled, target), target, data, words))
    if not math.isfinite(density):
        raise ModelError(
            f"The log density is {density} at the centre of the posterior from {compiled.method}. "
            "Check that the model can take every value of y, and that its parameters are valid "
            "(a positive scale, a probability below 1) for every row of X."
        )
    return belief


def compiled_for(method: Inference, target: Target, data: Data) -> "Compiled":
    """`method`, with `fit_target` compiled ahead for data of this shape, so a fit can be timed."""
    compiled = Compiled.of(method)
    _fit.of(_Job.of(compiled, target)).lower(target, data, seed_words(0)).compile()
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


@dataclass(frozen=True)
class _Job:
    """A method and a kind of target, which between them own the compiled fit."""

    compiled: Compiled
    structure: Any

    @classmethod
    def of(cls, compiled: Compiled, target: Target) -> "_Job":
        return cls(compiled, jax.tree.structure(target))


@_backend.compiled()
def _fit(job: _Job, target: Target, data: Data, words: Array) -> tuple[Belief, Array]:
    belief = batch_belief(job.compiled.method, target, data, as_key(words))
    z = belief.z[0] if hasattr(belief, "z") else belief.center
    return belief, target.log_posterior(z, data)
