"""The histories behind a policy's learners, and the refits that read them.

The simulator and the live agent both drive their state through this class.
"""

import copy
import functools
from collections.abc import Collection, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandits._backend import as_key, compiled, on_cpu, one_blas_thread, pick, select, to_numpy
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.inference.posterior import Posterior
from bayesbandits.online.device_history import DeviceHistory
from bayesbandits.online.history import History
from bayesbandits.online.learner import Learned, Learner, State, map_leading, of_run
from bayesbandits.online.schedule import Schedule

PIECE = 512  # `add` always has room for this many rows


class Memory:
    """One history for each learner, over runs whose states share a leading axis.

    Args:
        words: The seed words (runs, 2) of each run's refits.
        most_rows: The most rows that will ever be added, if that is known.
    """

    def __init__(
        self,
        learners: Mapping[str, Learner],
        schedule: Schedule,
        words: np.ndarray,
        most_rows: int = 2**62,
    ) -> None:
        self.learners, self.schedule, self.words = learners, schedule, words
        self.limits = {name: schedule.limit(one.layout.width) for name, one in learners.items()}
        # On the host, spare room costs nothing and lets similar horizons share a compilation.
        kind = History if on_cpu() else DeviceHistory
        enough = max(4096, 1 << (most_rows - 1).bit_length()) if on_cpu() else most_rows
        self.histories = {
            name: kind(
                len(words),
                min(2 * self.limits[name] + PIECE, enough),
                one.layout.width,
                one.layout.groups,
                schedule.window,
            )
            for name, one in learners.items()
        }

    def draft(self) -> Self:
        """A memory to change in place of this one, which stays whole until that is done.

        They share their tables, so go on with only one of them.
        """
        other = copy.copy(self)
        other.histories = {name: copy.copy(one) for name, one in self.histories.items()}
        return other

    def copy(self) -> Self:
        """A memory with tables of its own."""
        other = self.draft()
        for history in other.histories.values():
            history.drop(0 * history.count, history.summary, history.folded_at)
        return other

    @property
    def room(self) -> int:
        """The most rows that one call of `add` takes."""
        return min(self.limits.values(), default=2**16) + PIECE

    def add(self, rows: Mapping[str, Rows], time: Any) -> None:
        """Keep each learner's rows (runs, n, ...), learned in rounds `time` (runs, n)."""
        for name, history in self.histories.items():
            history.append(rows[name], time)

    def look(self, state: State, events: int) -> State:
        """Fold and refit what is due after `events` events; `state` itself if nothing is."""
        state = self.fold(state)
        rounds, due = np.asarray(state.rounds), {}
        for name, learner in self.learners.items():
            learned = state.learned[name]
            counts = to_numpy(learned._replace(target=None, beliefs=None, extra=None))
            can_wait = functools.partial(learner.can_wait, learned)
            due[name] = self.schedule.is_due(events, rounds, counts, can_wait)
        return self._refit(state, due)

    def fold(self, state: State) -> State:
        """Fold the oldest rows of any full history into its summary."""
        for name, history in self.histories.items():
            if not (full := history.count > self.limits[name]).any():
                continue
            learner, summary, now = self.learners[name], None, np.array(state.rounds)
            count = full * (history.count - self.limits[name] // 2)
            if self.schedule.summarises(learner.layout.width):
                # Rows are expanded about a posterior that has seen enough; a linear model needs
                # only to have been scaled.
                folded = 0 if history.summary is None else history.summary.weight.sum(-1)
                kept = np.asarray(state.learned[name].kept).sum(-1)
                is_ready = (folded > 0) & (learner.is_linear | learner.on_host & (kept > folded))
                state = self._refit(state, {name: full & ~is_ready})
                data = history.data(now, count)[0]
                fold = _fold_on_host if learner.on_host else _fold_runs
                summary = to_numpy(fold(learner, state.learned[name], data))
            history.drop(count, summary, now)
        return state

    def refit(self, state: State, names: Collection[str]) -> State:
        """Refit the named learners and those that need them.

        A learner on the host gets no beliefs to start from, so the same rows give the same result.
        """
        afresh = (name for name in names if self.learners[name].on_host)
        state = state.having(**{n: state.learned[n]._replace(beliefs=None) for n in afresh})
        return self._refit(state, dict.fromkeys(names, True))

    def posterior(self, state: State, name: str, run: int = 0, block: int = 0) -> Posterior:
        """The belief that one block holds now, with the rows behind it."""
        learned = jax.tree.map(lambda leaf: np.array(leaf[run]), state.learned[name])
        data = of_run(self.histories[name].data(np.array(state.rounds))[0], run)
        return self.learners[name].posterior(learned, data, block)

    def _refit(self, state: State, runs: Mapping[str, Any]) -> State:
        """`runs` marks, by learner, the runs to refit."""
        now = np.array(state.rounds)
        for name, learner in self.learners.items():
            due = np.zeros(len(now), dtype=bool)
            for source in (name, *learner.needs):
                due |= runs.get(source, False)
            if not due.any():
                continue
            history, old = self.histories[name], state.learned[name]
            data, kept = history.data(now, due * history.count)
            kept = kept.reshape(*old.kept.shape, -1).sum(axis=-1)
            # A run without rows stays as it began, whichever runs it is computed beside.
            due &= (kept + np.asarray(old.kept)).any(axis=1) | learner.on_host
            if due.any():
                needed = tuple(state.learned[other] for other in learner.needs)
                refit = _refit_on_host if learner.on_host else _refit_runs
                result = refit(learner, old, data, needed, (self.words, kept, now, due))
                new, summary = jax.block_until_ready(result)  # before the history changes under it
                history.summary, history.folded_at = to_numpy(summary), now
                state = state.having(**{name: new})
        return state


@compiled()
def _refit_runs(
    learner: Learner, state: Learned, data: Data, needed: Any, runs: tuple[Any, ...]
) -> tuple[Learned, Summary | None]:
    """`learner.refit` for each run, compiled apart from the rounds.

    `runs` holds each one's seed words, the weight of its blocks, its round, and whether it is due.
    """

    def refit(run: tuple[Any, ...], data: Data) -> tuple[Learned, Summary | None]:
        old, needed, (words, kept, now, is_due) = run
        key = jax.random.fold_in(as_key(words), now.astype(jnp.uint32))
        new = learner.refit(old.refitted(kept, now), data, key, *needed)
        return select(is_due, new, (old, data.summary))

    return map_leading(refit, (state, needed, runs), data)


def _refit_on_host(
    learner: Learner, state: Learned, data: Data, needed: Any, runs: tuple[Any, ...]
) -> tuple[Learned, Summary | None]:
    (state, data, needed), results = to_numpy((state, data, needed)), []
    with one_blas_thread():
        for run, (words, kept, now, is_due) in enumerate(zip(*runs, strict=True)):
            old, own = pick(state, run), of_run(data, run)
            new = is_due and learner.refit(old.refitted(kept, now), own, words, *pick(needed, run))
            results.append(new or (old, own.summary))
    return _stacked(results)


def _fold_on_host(learner: Learner, state: Learned, data: Data) -> Summary | None:
    state, data = to_numpy((state, data))
    runs = range(len(data.start))
    return _stacked([learner.fold(pick(state, run), of_run(data, run)) for run in runs])


def _stacked[T](parts: list[T]) -> T:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *parts)


@compiled()
def _fold_runs(learner: Learner, state: Learned, data: Data) -> Summary | None:
    return map_leading(learner.fold, state, data)
