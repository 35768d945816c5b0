"""`bb.track`: how does a policy's posterior go wrong over the rounds, and what does that cost?"""

import functools
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import as_key, compiled, float64, pick, seed_words, to_numpy
from bayesbandits._progress import progress_bar
from bayesbandits.diagnostics import reference as references
from bayesbandits.diagnostics.outlooks import MODELS, Outlook, Truth, noise_for
from bayesbandits.diagnostics.tracking import measures
from bayesbandits.diagnostics.tracking.measures import Measures
from bayesbandits.diagnostics.tracking.result import Tracking
from bayesbandits.envs.base import Env
from bayesbandits.inference.methods.hmc import HMC
from bayesbandits.online.events import Offer
from bayesbandits.policies.base import Core, Policy
from bayesbandits.simulation.runs import Runs, Stretch
from bayesbandits.simulation.simulate import by_name, check_rounds, plan
from bayesbandits.simulation.spread import spread
from bayesbandits.simulation.stage import Stage

STOPS, FIRST_STOP = 6, 10
OFFERS = 8
STREAM = 101  # of a run's random streams, one that `Runs` does not use


@float64
def track(
    env: Env,
    policies: Mapping[str, Policy] | Policy,
    rounds: int | None = None,
    runs: int = 10,
    seed: int = 0,
    *,
    at: Sequence[int] | None = None,
    reference: HMC | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Tracking:
    """Play as `bb.simulate` does, and stop now and then to measure each run's posteriors.

    Each is compared with the true posterior of the same model, given the rows that this run has
    gathered. So the errors are those of the inference alone, and they stand beside the regret.

    Args:
        env: The environment.
        policies: Policies by name, or a single policy.
        rounds: The rounds in a run. None: all that a finite environment has.
        runs: The number of independent runs.
        seed: The seed of all worlds and decisions, which are those of `bb.simulate`.
        at: The rounds after which to stop, besides the last. None: six, in equal ratios.
        reference: A `bb.HMC(...)` to run at every stop. None: importance weighting where that is
            accurate, and NUTS elsewhere.
        progress: Whether to show a progress bar. None: only on a terminal or in a notebook.
        executor: Any `concurrent.futures.Executor`. None: threads on this machine.

    Examples:
        >>> result = bb.track(bb.envs.synthetic(2, 5), {"exact": bb.LinTS()}, rounds=100, runs=2)
        >>> print(round(result.summary()["reward_sd_ratio"]["exact"], 1))
        1.0
    """
    named = by_name(policies)
    references.check_reference(reference)
    stops, runs = _stops(at, check_rounds(env, rounds)), _checks.count("runs", runs)
    shared = stops, _checks.count("seed", seed, least=0), reference
    trackers = {name: Tracker.of(env, policy, *shared) for name, policy in named.items()}
    found = {}
    for name, tracker in trackers.items():
        parts = plan(tracker.stage, tracker.core, stops[-1], runs)
        task = tracker if executor is None else functools.partial(_remote, env, named[name], shared)
        done = spread(task, parts, executor)
        each = progress_bar(progress, iterable=done, desc=str(name), total=len(parts))
        found[name] = [run for part in each for run in part][:runs]
    return Tracking.of(found, stops)


def _stops(at: Any, rounds: int) -> list[int]:
    if at is None:
        at = np.geomspace(min(FIRST_STOP, rounds), rounds, STOPS).round().astype(int)
    stops = sorted(
        {_checks.count("A round of at", one) for one in np.ravel(at).tolist()} | {rounds}
    )
    if stops[-1] > rounds:
        raise ValueError(f"at holds {stops[-1]:,}, and a run has {rounds:,} rounds. Raise rounds.")
    return stops


@dataclass(frozen=True, eq=False)
class Tracker:
    """One policy in one environment. Use it in float64."""

    stage: Stage
    core: Core
    stops: list[int]
    seed: int
    nuts: HMC | None

    @classmethod
    def of(cls, env: Env, policy: Policy, stops: list[int], seed: int, nuts: HMC | None) -> Self:
        """From descriptions, which can be sent to another process."""
        stage = Stage.of(env)
        return cls(stage, policy.bind(stage.space), stops, seed, nuts)

    def __call__(self, numbers: range) -> list[list[Measures]]:
        """The measures of each of these runs at each stop."""
        start = functools.partial(Runs, self.stage, self.core, numbers, self.seed, self.stops[-1])
        start().advance(min(FIRST_STOP, self.stops[-1]))  # compiles, so that no timing does
        runs, regret, seconds = start(), np.zeros(len(numbers)), 0.0
        found: list[list[Measures]] = [[] for _ in numbers]

        def report(stretch: Stretch) -> None:
            regret[:] += stretch.outcomes.regret.sum(axis=1)

        for stop in self.stops:
            began = time.perf_counter()
            runs.advance(stop, report)
            runs.refit_if_due()
            seconds += (time.perf_counter() - began) / len(numbers)
            for run, number in enumerate(numbers):
                costs: Measures = {("regret",): regret[run], ("seconds",): seconds}
                found[run].append(costs | self._measure(runs, run, number))
        return found

    def _measure(self, runs: Runs, run: int, number: int) -> Measures:
        if not (models := [name for name in MODELS if name in self.core.models]):
            return {}
        words = seed_words(self.seed, number, STREAM, runs.round)
        state, world = pick(to_numpy((runs.state, runs.worlds)), run)
        offers, values = to_numpy(_offers(self.stage, world, runs.round - 1, words))
        state, noise = jax.device_put(state), noise_for(self.core, state, words)
        outlooks = [Outlook.held(self.core, state, pick(offers, i), noise) for i in range(OFFERS)]
        found, true_draws = measures.value_coverage(outlooks, values), np.inf
        truths: dict[str, list[Truth]] = {model: [] for model in models}
        for i, model in enumerate(models):
            for block in range(self.stage.n_actions if self.core.models[model].is_separate else 1):
                posterior = runs.posterior(model, run, block)
                seed = int(seed_words(*words, i, block)[0])
                z, count = references.true_draws(posterior, self.stops[-1], self.nuts, seed)
                if z is None:
                    return found
                truths[model].append(Truth(posterior.target, z))
                true_draws = min(true_draws, count)
        return found | measures.errors(outlooks, truths, true_draws)


def _remote(env: Env, policy: Policy, shared: Any, numbers: range) -> list[list[Measures]]:
    return Tracker.of(env, policy, *shared)(numbers)


@compiled()
def _offers(stage: Stage, world: Any, t: Array, words: Array) -> tuple[Offer, Array]:
    """Fresh offers like those of round t, and their actions' true values."""
    keys = jax.random.split(as_key(words), OFFERS)
    drawn = jax.lax.map(lambda key: stage.offer(world, t, key), keys)
    return Offer(drawn.x, drawn.allowed), drawn.value
