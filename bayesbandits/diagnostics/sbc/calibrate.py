"""`bb.calibrate`: do a method's intervals cover the truth as often as they claim?"""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np

from bayesbandits import _checks
from bayesbandits._backend import float64
from bayesbandits._progress import progress_bar
from bayesbandits.diagnostics.sbc.bandit import BanditTrials
from bayesbandits.diagnostics.sbc.fixed import FixedTrials
from bayesbandits.diagnostics.sbc.ranks import Trials
from bayesbandits.diagnostics.sbc.result import Calibration
from bayesbandits.envs.base import Env
from bayesbandits.policies.base import Policy
from bayesbandits.simulation.spread import spread

Recipe = Callable[[], FixedTrials | BanditTrials]


@float64
def calibrate(
    subject: Any,
    design: Any,
    inference: Any = None,
    *,
    horizons: int | Sequence[int] | None = None,
    simulations: int = 500,
    seed: int = 0,
    action: Any = None,
    batch: bool = False,
    truth: str | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Calibration:
    """Simulate data from a known truth many times, and rank that truth in each posterior.

    Under a right posterior the ranks are uniform, however the rows were chosen. There are two
    forms: `calibrate(model, X, inference)` on a fixed design, and `calibrate(policy, env)` on the
    data that the policy itself gathers.

    Args:
        subject: A model with a fixed prior; or a policy, or policies by name.
        design: For a model, the features (n, d). For policies, an environment.
        inference: For a model, a method or methods by name. None: the model's default.
        horizons: After how many rows or rounds to rank. None: all rows, or 100 and 1,000 rounds.
        simulations: How many truths to draw. All methods meet the same ones.
        seed: The seed of everything random.
        action: For a model that is fitted jointly across actions, the action (n,) of each row.
        batch: For a model. False calibrates the refit that policies run, such as HMC's
            persistent chains; True calibrates what `bb.fit` runs, such as NUTS.
        truth: For policies. "env", the default, keeps the environment's rewards and compliance,
            so a wrong model or prior fails too. "prior" keeps only its features and draws the
            rest from the policy's own models, so that only the inference is on trial.
        progress: Whether to show a progress bar. None: only on a terminal or in a notebook.
        executor: Any `concurrent.futures.Executor`. None: threads on this machine.

    Examples:
        >>> model = bb.models.linear(prior_scale=1.0, noise_scale=1.0, intercept=False)
        >>> bb.calibrate(model, [[1.0], [2.0], [3.0]], simulations=200).ok
        True
    """
    simulations = _checks.count("simulations", simulations, least=10)
    shared = _horizons(horizons), _checks.count("seed", seed, least=0)
    recipes: dict[Any, Recipe] = {}
    if isinstance(subject, Mapping | Policy) or isinstance(design, Env):
        if inference is not None or action is not None or batch:
            raise ValueError(
                "inference=, action= and batch= are for a model on a table of features. Give a "
                "policy its own method, as in bb.CompTS(inference=bb.HMC())."
            )
        truth = "env" if truth is None else truth
        _checks.one_of("truth", truth, ("env", "prior"))
        for name, policy in _by_name("subject", subject).items():
            recipes[name] = functools.partial(BanditTrials.of, policy, design, truth, *shared)
    else:
        if truth is not None:
            raise ValueError("truth= is for policies. A model's truth is drawn from its prior.")
        for name, method in _by_name("inference", inference).items():
            arguments = subject, design, method, action, bool(batch), *shared
            recipes[name] = functools.partial(FixedTrials.of, *arguments)
    bound = {name: recipe() for name, recipe in recipes.items()}

    found, seconds = {}, []
    for given, trials in bound.items():
        name, began = trials.name if given is None else given, _clocks()
        task = trials if executor is None else functools.partial(_remote, recipes[given])
        parts = trials.plan(simulations)
        done = progress_bar(
            progress, iterable=spread(task, parts, executor), desc=str(name), total=len(parts)
        )
        found[name] = jax.tree.map(lambda *each: np.concatenate(each)[:simulations], *done)
        seconds.append((_clocks() - began) * [1, 1 if executor is None else np.nan])
    return Calibration.of(found, trials.horizons, np.array(seconds))


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


def _remote(recipe: Recipe, numbers: range) -> Trials:
    """Run from descriptions alone, which can be sent to another process."""
    return recipe()(numbers)


def _by_name(argument: str, value: Any) -> dict[Any, Any]:
    if isinstance(value, Mapping) and not value:
        raise ValueError(f"{argument} is empty. Give at least one entry.")
    return dict(value) if isinstance(value, Mapping) else {None: value}


def _horizons(horizons: Any) -> list[int] | None:
    if horizons is None:
        return None
    if not np.size(horizons):
        raise ValueError("horizons is empty. Give at least one, as in horizons=[100, 1000].")
    return sorted({_checks.count("A horizon", one) for one in np.ravel(horizons).tolist()})
