"""The rewards of a delayed world, on their way to the policy."""

from typing import Any

import jax
import numpy as np
from jax import Array

from bayesbandits._backend import compiled, on_cpu, over_runs, pick
from bayesbandits.data.rows import Rows
from bayesbandits.envs.delayed import Delays
from bayesbandits.online.delays import WORTHWHILE, Review, learns_delays, open_weights
from bayesbandits.online.events import Event
from bayesbandits.online.learner import State
from bayesbandits.online.memory import Memory
from bayesbandits.online.schedule import LONGEST_GAP
from bayesbandits.policies.base import Core


class LateRewards:
    """Holds each run's events of two windows, in a ring, and teaches them as an agent would.

    Args:
        words: The seed words (runs, 2) of the delays.
    """

    def __init__(self, core: Core, delays: Delays, words: np.ndarray, rounds: int) -> None:
        self._core, self._delays = core, delays
        self._rngs = list(map(np.random.default_rng, words))
        self._size = min(2 * delays.window + 2 * LONGEST_GAP, rounds)
        self._ring: Any = None  # the events and their delays, each (runs, size, ...)
        self._played = self._closed = 0
        self._review = Review()

    def add(self, events: Event) -> None:
        """Keep the events (runs, n, ...) of the next rounds, whose rewards have not been taught."""
        weight, count = events.compliance_weight, events.action.shape[1]
        uniform = np.stack([rng.random(count) for rng in self._rngs])
        delay = self._delays.at(np.where(events.taken < 0, events.action, events.taken), uniform)
        new = events._replace(compliance_weight=0 * weight, reward_weight=weight), delay
        if self._ring is None:
            shape = len(uniform), self._size
            self._ring = jax.tree.map(lambda a: np.zeros(shape + a.shape[2:], a.dtype), new)
        for ring, values in zip(jax.tree.leaves(self._ring), jax.tree.leaves(new), strict=True):
            ring[:, (self._played + np.arange(count)) % self._size] = values
        self._played += count

    def taught(self, state: State, memory: Memory) -> State:
        """The state with the windows that have closed, and with the open ones if that is due."""
        now, window = self._played, self._delays.window
        if (count := now - window - self._closed) > 0:
            events = self._held(self._closed + np.arange(LONGEST_GAP))[0]
            weight = events.reward_weight * (np.arange(LONGEST_GAP) < count)
            state, rows = _absorb(self._core, state, events._replace(reward_weight=weight), count)
            memory.add(rows, np.repeat(np.asarray(state.rounds)[:, None], LONGEST_GAP, axis=1))
            self._closed += count
        size, still_open = min(now, self._core.schedule.window), now - self._closed
        standing = Review(now, now + self._closed, now, still_open, still_open / 2)
        lends = learns_delays(self._core) and on_cpu()
        if not (lends and self._review.is_outdated(standing, size, window)):
            return state
        is_worthwhile = still_open >= WORTHWHILE * size
        self._review = standing._replace(rows=still_open * is_worthwhile)
        memory.lend("open", [self._open_rows(min(memory.limits.values()))] * is_worthwhile)
        return memory.refit(memory.fold(state), memory.learners.keys() - {"compliance"})

    def _held(self, rounds: np.ndarray) -> tuple[Event, np.ndarray]:
        return pick(self._ring, np.s_[:, rounds % self._size])

    def _open_rows(self, room: int) -> dict[str, Rows]:
        """Each learner's rows (runs, n, ...) of the oldest `room` open windows."""
        now, window = self._played, self._delays.window
        rounds = np.arange(max(now - 2 * window, 0), min(now, self._closed + room))
        events, delay = self._held(rounds)
        age = np.where(rounds < self._closed, 1, (now - 0.5 - rounds) / window)
        weight = events.reward_weight * ~np.isnan(events.reward)
        has_paid = (events.reward != 0) & (delay / window <= age)
        delay = np.where(has_paid, delay / window, np.nan)
        for taken, delays, own in zip(events.taken, delay, weight, strict=True):
            own *= open_weights(np.maximum(taken, -1) + 1, age, delays, own)
        events = events._replace(reward=np.where(has_paid, events.reward, 0), reward_weight=weight)
        return self._core.rows(pick(events, np.s_[:, age < 1]))


@compiled(donate_argnums=0)
def _absorb(core: Core, state: State, events: Event, count: Array) -> tuple[State, Any]:
    """Each run's state after the first `count` of its events, and the rows of them all."""

    def one_run(state: State, events: Event) -> tuple[State, Any]:
        state = jax.lax.fori_loop(0, count, lambda i, s: core.update(s, pick(events, i)), state)
        return state, jax.vmap(core.rows)(events)

    return over_runs(one_run, state, events)
