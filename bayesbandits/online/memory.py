"""The histories behind a policy's learners, and the refits that read them.

The simulator and the live agent both drive their state through this class.
"""

import copy
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from bayesbandits._backend import on_cpu, pick, to_numpy
from bayesbandits.data.rows import Rows
from bayesbandits.inference.posterior import Posterior
from bayesbandits.online.device_history import DeviceHistory
from bayesbandits.online.history import History
from bayesbandits.online.learner import Learner, Refit, State, of_run
from bayesbandits.online.schedule import Schedule

PIECE = 512  # `add` always has room for this many rows


class Memory:
    """One history for each learner, over runs whose states share a leading axis.

    Args:
        words: The seed words (runs, 2) of each run's refits.
        most_rows: The most rows that will ever be added, if that is known.

    Attributes:
        lent: By source and learner, rows (runs, n, ...) that refits read after the history's. They
            are never folded, and stay until their source replaces them.
    """

    def __init__(
        self,
        learners: Mapping[str, Learner],
        schedule: Schedule,
        words: np.ndarray,
        most_rows: int = 2**62,
    ) -> None:
        self.learners, self.schedule, self.words = learners, schedule, words
        self.lent: dict[tuple[str, str], Rows] = {}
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

    def lend(self, source: str, parts: Sequence[Mapping[str, Rows]]) -> None:
        """Replace what one source has lent by each learner's rows (runs, n, ...) in `parts`."""
        self.lent = {key: rows for key, rows in self.lent.items() if key[0] != source}
        for name in self.learners:
            found = [pick(p[name], np.s_[:, (p[name].weight > 0).any(axis=0)]) for p in parts]
            if sum(rows.y.size for rows in found):
                columns = zip(*found, strict=True)
                self.lent[source, name] = Rows(*(np.concatenate(c, axis=1) for c in columns))

    def look(self, state: State, events: int) -> State:
        """Fold and refit what is due after `events` events; `state` itself if nothing is."""
        state = self.fold(state)
        rounds, due = np.asarray(state.rounds), {}
        for name, learner in self.learners.items():
            learned = state.learned[name]
            counts = to_numpy(learned._replace(target=None, beliefs=None, extra=None, limits=None))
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
                folded = 0 if history.summary is None else history.summary.weight.sum(-1)
                kept = np.asarray(state.learned[name].kept).sum(-1)
                state = self._refit(state, {name: full & ~learner.can_fold(kept, folded)})
                data = history.data(now, count)[0]
                learned, summary = learner.fold_runs(state.learned[name], data)
                state, summary = state.having(**{name: learned}), to_numpy(summary)
            history.drop(count, summary, now)
        return state

    def refit(self, state: State, names: Collection[str], afresh: bool = True) -> State:
        """Refit the named learners, and those that need them. It is quicker if not `afresh`."""
        if afresh:
            state = state.having(**{n: self.learners[n].afresh(state.learned[n]) for n in names})
        return self._refit(state, dict.fromkeys(names, True))

    def posterior(self, state: State, name: str, run: int = 0, block: int = 0) -> Posterior:
        """The belief that one block holds now, with the rows behind it."""
        learned = jax.tree.map(lambda leaf: np.array(leaf[run]), state.learned[name])
        data = of_run(self._with_lent(name, now := np.array(state.rounds)).data(now)[0], run)
        return self.learners[name].posterior(learned, data, block)

    def _with_lent(self, name: str, now: np.ndarray) -> History:
        """A learner's history with the lent rows in its spare room, to be read at once."""
        history = self.histories[name]
        for (_, owner), rows in sorted(self.lent.items()):
            if owner == name and history.count.max() + rows.y.shape[1] <= history.capacity:
                history = copy.copy(history)
                history.append(rows, np.broadcast_to(now[:, None], rows.y.shape))
        return history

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
            whole = self._with_lent(name, now)
            data, kept = whole.data(now, due * whole.count)
            kept = kept.reshape(*old.kept.shape, -1).sum(axis=-1)
            needed = tuple(state.learned[other]._replace(sparse=None) for other in learner.needs)
            new, summary = learner.refit_runs(old, data, needed, Refit(self.words, kept, now, due))
            if new is not old:
                history.summary, history.folded_at = to_numpy(summary), now
                state = state.having(**{name: new})
        return state
