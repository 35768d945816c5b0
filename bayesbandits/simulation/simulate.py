"""`bb.simulate`: compare policies in a simulated world."""

import functools
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Executor
from typing import Any

import numpy as np

from bayesbandits import _checks
from bayesbandits._backend import float64
from bayesbandits._progress import progress_bar
from bayesbandits.envs.base import Env
from bayesbandits.policies.base import Core, Policy, check_policy, state_bytes, state_shapes
from bayesbandits.simulation.result import LABELS, Result, measures
from bayesbandits.simulation.runs import STRETCH, Outcome, Runs, Stretch
from bayesbandits.simulation.spread import chunks, spread
from bayesbandits.simulation.stage import Stage

MOST_POINTS = 2**22  # runs × reported rounds, unless `every` says otherwise


@float64
def simulate(
    env: Env,
    policies: Mapping[str, Policy] | Policy,
    rounds: int | None = None,
    runs: int = 10,
    seed: int = 0,
    *,
    every: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Result:
    """Run each policy in the same random worlds, compiled and on all cores.

    Args:
        env: The environment.
        policies: Policies by name, or a single policy.
        rounds: The rounds in a run. None: all that a finite environment has.
        runs: The number of independent runs. Run r is the same however many there are.
        seed: The seed of all worlds and decisions.
        every: Keep the totals of every so many rounds, and of the last. None: of every round, up
            to 4 million points for each policy.
        progress: Whether to show a progress bar. None: only on a terminal or in a notebook.
        executor: Any `concurrent.futures.Executor` to run chunks of runs on, such as a Dask
            client's `get_executor()`. None: threads on this machine.

    Examples:
        >>> result = bb.simulate(bb.envs.conversions([0.02, 0.04]), bb.Uniform(), 1000, runs=2)
        >>> result.data["regret"].sizes["round"], result.summary().index.tolist()
        (1000, ['Uniform'])
    """
    stage = Stage.of(env)
    named = by_name(policies)
    rounds, runs = check_rounds(env, rounds), _checks.count("runs", runs)
    seed = _checks.count("seed", seed, least=0)
    every = -(-rounds * runs // MOST_POINTS) if every is None else _checks.count("every", every)
    size = 2 * 8 * len(LABELS) * len(named) * runs * (rounds // every + 1)
    _checks.fits_in_memory("The result", size, "Raise every=, or lower runs.")
    kept = np.append(np.arange(every, rounds, every), rounds)
    cores = {name: policy.bind(stage.space) for name, policy in named.items()}
    parts = {name: plan(stage, core, rounds, runs) for name, core in cores.items()}

    values = np.empty((len(LABELS), len(named), runs, len(kept)))
    seconds, stopped = [], threading.Event()
    total = rounds * sum(part[-1].stop for part in parts.values())
    with progress_bar(progress, total=total, unit=" rounds", unit_scale=True) as bar:

        def tick(count: int) -> None:
            if stopped.is_set():
                raise CancelledError
            bar.update(count)

        for i, (name, policy) in enumerate(named.items()):
            bar.set_description(str(name))
            if executor is None:
                task = functools.partial(_measure, stage, cores[name], seed, kept, tick)
            else:
                task = functools.partial(_measure_remotely, env, policy, seed, kept)
            began, done = time.perf_counter(), spread(task, parts[name], executor)
            try:
                for chunk, part in zip(done, parts[name], strict=True):
                    values[:, i, part.start : part.stop] = chunk[:, : runs - part.start]
                    bar.update(0 if executor is None else rounds * len(part))
            except BaseException:
                stopped.set()
                done.close()
                raise
            seconds.append(time.perf_counter() - began)
    return Result.of(list(named), kept, values, seconds)


def by_name(policies: Any) -> dict[str, Policy]:
    """The argument `policies`, checked; a single policy is named after its class."""
    named = dict(policies) if isinstance(policies, Mapping) else {type(policies).__name__: policies}
    if not named:
        raise ValueError("policies is empty. Give at least one, as in {'CompTS': bb.CompTS()}.")
    for name, policy in named.items():
        check_policy(f"policies[{name!r}]", policy)
    return named


def check_rounds(env: Env, rounds: int | None) -> int:
    """The rounds to play, which a finite environment must have."""
    most = getattr(env, "max_rounds", None)
    rounds = _checks.count("rounds", most if rounds is None else rounds)
    if most is not None and rounds > most:
        raise ValueError(f"rounds is {rounds:,}, and env has only {most:,}. Leave rounds out.")
    return rounds


def plan(stage: Stage, core: Core, rounds: int, runs: int) -> list[range]:
    """Chunks of runs that fit in memory."""
    widths = [learner.layout.width for learner in core.learners.values()]
    history = sum((width + 5) * min(rounds, 2 * core.schedule.limit(width)) for width in widths)
    working = (len(stage.space.columns) + 1) * (4 * stage.n_actions + 8 * STRETCH)
    size = 4 * state_bytes(state_shapes(core)) + 8 * (history + working)
    return chunks(runs, size, "Use fewer features or actions, or give the models features=.")


def _measure(
    stage: Stage,
    core: Core,
    seed: int,
    kept: np.ndarray,
    tick: Callable[[int], Any],
    numbers: range,
) -> np.ndarray:
    """The results (measure, run, kept round) of some runs."""
    runs = Runs(stage, core, numbers, seed, int(kept[-1]))
    values = np.empty((len(LABELS), len(numbers), len(kept)))
    so_far = np.zeros((len(Outcome._fields), len(numbers)))

    def report(stretch: Stretch) -> None:
        count = stretch.outcomes.valid.shape[1]
        first, stop = np.searchsorted(kept, [runs.round - count, runs.round], side="right")
        columns = np.append(kept[first:stop] - runs.round - 1, -1)
        sums = np.array([np.cumsum(part, axis=1)[:, columns] for part in stretch.outcomes])
        sums += so_far[..., None]
        so_far[:] = sums[..., -1]
        values[..., first:stop] = measures(Outcome(*sums[..., :-1]))
        tick(count * len(numbers))

    runs.advance(int(kept[-1]), report)
    return values


def _measure_remotely(
    env: Env, policy: Policy, seed: int, kept: np.ndarray, numbers: range
) -> np.ndarray:
    """`_measure` from descriptions alone, which can be sent to another process."""
    stage = Stage.of(env)
    return _measure(stage, policy.bind(stage.space), seed, kept, int, numbers)
