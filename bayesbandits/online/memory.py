"""The histories behind a policy's learners, and the refits that read them.

The simulator and the live agent both drive their state through this class.
"""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from bayesbandits._backend import on_cpu, pick, to_numpy
from bayesbandits.data.rows import Rows
from bayesbandits.inference.methods.closed_form import has_closed_form
from bayesbandits.inference.posterior import Posterior
from bayesbandits.online.device_history import DeviceHistory
from bayesbandits.online.history import History
from bayesbandits.online.learner import Learned, Learner, fold_runs, refit_runs
from bayesbandits.online.schedule import Schedule

State = dict[str, Any]

PIECE = 512  # `add` always has room for this many rows


class Memory:
    """One history for each learner, over runs whose states share a leading axis.

    A state maps each learner's name to its `Learned`, and "rounds" to the rounds observed.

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
        self.limits = {name: schedule.limit(one.row_width) for name, one in learners.items()}
        # On the host, spare room costs nothing and lets similar horizons share a compilation.
        kind = History if on_cpu() else DeviceHistory
        enough = max(4096, 1 << (most_rows - 1).bit_length()) if on_cpu() else most_rows
        self.histories = {
            name: kind(
                len(words),
                min(2 * self.limits[name] + PIECE, enough),
                learner.row_width,
                learner.groups,
                schedule.window,
            )
            for name, learner in learners.items()
        }

    @property
    def room(self) -> int:
        """The most rows that one call of `add` takes."""
        return min(self.limits.values(), default=2**16) + PIECE

    @property
    def is_full(self) -> bool:
        """Whether `fold` must be called before the next `add`."""
        return any((one.count > self.limits[name]).any() for name, one in self.histories.items())

    def add(self, rows: Mapping[str, Rows], time: Any) -> None:
        """Keep each learner's rows (runs, n, ...), learned in rounds `time` (runs, n)."""
        for name, history in self.histories.items():
            history.append(rows[name], time)

    def fold(self, state: State) -> State:
        """Fold the oldest rows of any full history into its summary."""
        for name, history in self.histories.items():
            if (full := history.count > self.limits[name]).any():
                # Rows are expanded about a fresh posterior; a linear model needs only its scaling.
                stale = full
                if history.summary is not None and has_closed_form(self.learners[name].target):
                    stale = full & ~history.summary.weight.any(axis=1)
                if stale.any():
                    state = self._refit(state, {name: stale})
                count, now = full * (history.count - self.limits[name] // 2), _now(state)
                summary = fold_runs(self.learners[name], state[name], history.data(now, count)[0])
                history.drop(count, to_numpy(summary), now)
        return state

    def refit(self, state: State, names: Collection[str]) -> State:
        """Refit the named learners and those that need them."""
        return self._refit(state, dict.fromkeys(names, True))

    def refit_scheduled(self, state: State) -> State:
        """Refit each learner in the runs where it gains from that."""
        if self.schedule.half_life is not None:
            return self.refit(state, self.learners)
        due = _gains(tuple(self.learners.values()), [state[name] for name in self.learners])
        return self._refit(state, dict(zip(self.learners, to_numpy(due), strict=True)))

    def _refit(self, state: State, runs: Mapping[str, Any]) -> State:
        """`runs` marks, by learner, the runs to refit."""
        state, now = dict(state), _now(state)
        for name, learner in self.learners.items():
            due = np.zeros(len(now), dtype=bool)
            for source in (name, *learner.needs):
                due |= runs.get(source, False)
            if not due.any():
                continue
            history = self.histories[name]
            data, kept = history.data(now, due * history.count)
            kept = kept.reshape(len(kept), learner.blocks, -1).sum(axis=-1)
            # A run without rows stays as it began, whichever runs it is computed beside.
            due &= (kept + np.asarray(state[name].kept)).any(axis=1)
            if due.any():
                needed = tuple(state[other] for other in learner.needs)
                new = refit_runs(learner, state[name], data, needed, (self.words, kept, now, due))
                state[name] = jax.block_until_ready(new)  # before the history changes under it
        return state

    def posterior(self, state: State, name: str, run: int = 0, block: int = 0) -> Posterior:
        """The belief that one block holds now, with the rows behind it."""
        learned = pick(to_numpy(state[name]), run)
        rows, summary = self.histories[name].of_block(run, block, _now(state))
        summary = self.learners[name].summary(learned, summary)
        belief = jax.tree.map(np.array, pick(learned.beliefs, block))
        target = jax.tree.map(np.array, learned.target)
        return Posterior(target, belief, rows, summary, self.learners[name].inference)


def _now(state: State) -> np.ndarray:
    return np.array(state["rounds"])


@jax.jit(static_argnums=0)
def _gains(learners: tuple[Learner, ...], states: list[Learned]) -> list[Any]:
    return [~one.can_wait(state) for one, state in zip(learners, states, strict=True)]
