"""The numeric half of a live agent: one run of a policy's core, with NumPy in and out.

It checks no input and holds no lock. `x` is a context (d,) for named actions or candidates
(K, d); `allowed` is None or K booleans with at least one true.
"""

import functools
import math
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesbandits import _checks
from bayesbandits._backend import inline, inline_cpu, pick, seed_words, to_numpy
from bayesbandits.agent.runtime import packed
from bayesbandits.agent.runtime.noise import quasi_random
from bayesbandits.data.space import Space
from bayesbandits.inference.posterior import Posterior
from bayesbandits.online.learner import fold_runs
from bayesbandits.online.memory import Memory, State
from bayesbandits.policies.base import Event, Offer, Policy, start, state_bytes, state_shapes

QUEUE = 256  # events wait here, and move to the histories together
BATCH_NUMBERS = 2**22  # the most numbers that one compiled batch works on


class Backlog(NamedTuple):
    """The queued events, how many of them the state has learned, and the rounds before them."""

    events: np.ndarray
    applied: int
    rounds: float


class Engine:
    """`learn` only queues an event. The next decision learns it in the same compiled call.

    Attributes:
        core: The policy bound to `space`.
        rng: The source of all randomness in decisions.
        memory: The histories, up to the events still in the queue.
    """

    @inline
    def __init__(self, policy: Policy, space: Space, seed: int) -> None:
        self.policy, self.space, self.seed = policy, space, seed
        self.core = policy.bind(space)
        self._shapes = state_shapes(self.core)
        work = f"A policy over {len(space.columns):,} features and {space.n_actions or 1:,} blocks"
        _checks.fits_in_memory(work, 4 * state_bytes(self._shapes), "Give the models features=.")
        self._layout = packed.Layout.of(self.core)
        self._noise_size = self.core.noise_size(self._shapes)
        self._calls: dict[int, _Call] = {}
        self.rng = np.random.default_rng(seed)
        self.memory = Memory(self.core.learners, self.core.schedule, seed_words(seed, 1)[None])
        self._queue = np.zeros((QUEUE, packed.event_size(len(space.columns))))
        self._queued = self._applied = 0
        self._filed_rounds = 0.0  # the rounds observed before the first event in the queue
        self._small: np.ndarray
        self._large: list[Any]
        self._set_state(start(self.core, seed_words(seed, 0)))

    def choose(self, x: np.ndarray, allowed: np.ndarray | None = None) -> int:
        """One decision."""
        count = self.space.n_actions or len(x)
        call = self._calls.get(count) or self._prepare(count)
        with jax.enable_x64(True):
            if self._queued - self._applied > 1:
                self._settle()
            call.x[...] = x
            call.allowed[...] = 1.0 if allowed is None else allowed
            self.rng.standard_normal(out=call.noise)
            while True:
                call.small[...] = self._small
                call.event[...] = self._queue[self._applied] if self._applied < self._queued else 0
                result, self._large = call.step(call.packed, self._large)
                result = np.asarray(result)
                self._small, self._applied = result[:-2], self._queued
                if not result[-2]:
                    return int(result[-1])
                self._refit_due(result[-2])

    @inline
    def choose_batch(self, x: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        """An independent decision (n,) for each of n offers."""

        def choose(offers: Offer) -> Any:
            noise = self.rng.standard_normal((len(offers.x), self._noise_size))
            return self._call(packed.choose_each, offers, noise)

        return self._in_batches(choose, self._offer(x, allowed))

    @inline
    def scores(self, x: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        """The scores (K,) of one draw, to rank by; −∞ where not allowed. Ties are left as is."""
        noise = self.rng.standard_normal(self._noise_size - 1)
        count = self.space.n_actions or len(x)
        return self._call(packed.scores, self._offer(x, allowed), noise)[:count]

    @inline
    def probabilities(
        self, x: np.ndarray, allowed: np.ndarray | None, rng: np.random.Generator, draws: int = 2048
    ) -> np.ndarray:
        """For n offers, the share (n, K) of `draws` posterior draws that each action wins."""
        size = self._noise_size - 1
        count = self.space.n_actions or x.shape[1]
        noise = quasi_random(rng, affordable(draws, count) if size else 1, size)
        offers = self._offer(x, allowed)
        return self._in_batches(lambda o: self._call(packed.shares, o, noise), offers)[:, :count]

    @inline
    def outlook_at(
        self, x: np.ndarray, allowed: np.ndarray | None, noise: np.ndarray
    ) -> dict[str, np.ndarray]:
        """A joint draw (K,) of "value", and of any parts, for each row of normal `noise`."""
        parts = self._call(packed.outlooks, self._offer(x, allowed), noise)
        return {name: part[:, : self.space.n_actions or len(x)] for name, part in parts.items()}

    @inline
    def noise_groups(self) -> list[int]:
        """How many columns of an outlook's noise each learner takes, or else the whole core."""
        total = self.core.outlook_noise(self._shapes)
        sizes = [one.noise_size(self._shapes[name]) for name, one in self.core.learners.items()]
        return sizes if sum(sizes) == total else [total]

    def check_reward(self, reward: Any, name: str = "reward") -> None:
        """Refuse a finite reward, or an array of them, that the reward model cannot take."""
        if (learner := self.memory.learners.get("reward")) is not None:
            learner.target.check_outcomes(reward, name)

    def learn(self, event: Event) -> None:
        """Queue one event."""
        if self._queued == QUEUE:
            self.settle()
        row, width = self._queue[self._queued], len(event[0])
        row[:width], row[width : 2 * width], row[2 * width : 3 * width] = event[:3]
        row[3 * width :] = event[3:]
        self._queued += 1

    @inline
    def learn_many(self, chunks: Iterable[Event], count: int) -> None:
        """Learn `count` events in order, from chunks of arrays with a leading axis; then refit.

        Where a refit brings back all that the core knows, they go straight to the histories.
        """
        self.settle()
        in_bulk = self.core.is_refittable
        piece = self.memory.room if in_bulk else QUEUE
        if in_bulk and count > piece:
            self._expect_folding()
        for chunk in chunks:
            for first in range(0, len(chunk.action), piece):
                events = pick(chunk, slice(first, first + piece))
                if in_bulk:
                    self._file(events)
                    continue
                self._queued = len(events.action)
                self._queue[: self._queued] = np.column_stack(events)
                self.settle()
        self.refit()

    @inline
    def refit(self) -> None:
        """Refit every model on its whole history now."""
        self.settle()
        self._set_state(self.memory.refit(self._runs(), list(self.memory.learners)))

    @inline
    def settle(self) -> None:
        """Learn all queued events and move them to the histories."""
        self._settle()
        self._flush()

    @inline
    def posterior(self, name: str, block: int = 0) -> Posterior:
        """What one block of the learner `name` believes now."""
        self.settle()
        return self.memory.posterior(self._runs(), name, 0, block)

    @property
    def state(self) -> State:
        """The core's state on the host, without the events that are still queued."""
        return self._layout.unpack(self._small, to_numpy(self._large))

    @property
    def backlog(self) -> Backlog:
        """A copy of the queue."""
        return Backlog(self._queue[: self._queued].copy(), self._applied, self._filed_rounds)

    @inline
    def resume(self, state: State, backlog: Backlog, stale: Collection[str] = ()) -> None:
        """Go on from a state, its queue and `memory`, refitting the `stale` learners first."""
        self._set_state(state)
        self._queued, self._applied, self._filed_rounds = len(backlog.events), *backlog[1:]
        self._queue[: self._queued] = backlog.events
        if stale:
            self._flush()
            self._set_state(self.memory.refit(self._runs(), stale))

    def _set_state(self, state: State) -> None:
        self._small, large = self._layout.pack(to_numpy(state), np)
        self._large = [jax.device_put(np.array(leaf), inline_cpu()) for leaf in large]

    def _runs(self) -> State:
        """The state as `memory` takes it. Its rounds include events that came in bulk."""
        runs = self._layout.unpack(self._small, to_numpy(self._large), lead=(1,))
        return runs | {"rounds": np.array([self._filed_rounds])}

    @inline
    def _settle(self) -> None:
        while self._applied < self._queued:
            small, self._large, done, due = packed.absorb(
                self._layout, self._small, self._large, self._queue, self._applied, self._queued
            )
            self._small, self._applied = np.asarray(small), int(done)
            if due := float(due):
                self._refit_due(due)

    @inline
    def _refit_due(self, bits: float) -> None:
        self._flush()
        names = [name for i, name in enumerate(self.memory.learners) if int(bits) >> i & 1]
        self._set_state(self.memory.refit(self._runs(), names))

    def _flush(self) -> None:
        """Move the events that the state has learned from the queue to the histories."""
        done, rest = self._applied, self._queued - self._applied
        if done:
            self._file(packed.unpack_event(self._queue[:done]))
            self._queue[:rest] = self._queue[done : self._queued]
            self._queued, self._applied = rest, 0

    def _expect_folding(self) -> None:
        """Start each history on an empty summary, so that its refit compiles only once."""
        runs = self._runs()
        for name, history in self.memory.histories.items():
            if history.summary is None:
                data = history.data(runs["rounds"])[0]
                shapes = fold_runs.eval_shape(self.memory.learners[name], runs[name], data)
                history.summary = jax.tree.map(lambda part: np.zeros(part.shape), shapes)

    def _file(self, events: Event) -> None:
        count = len(events.action)
        time = self._filed_rounds + np.cumsum(events.compliance_weight)
        length = max(QUEUE, _bucket(count))
        padded = Event(*(_pad(part, length) for part in events))
        self.memory.add(
            pick(to_numpy(packed.route(self.core, padded)), np.s_[None, :count]), time[None]
        )
        self._filed_rounds = float(time[-1])
        if self.memory.is_full:
            before = self._runs()
            if (state := self.memory.fold(before)) is not before:
                self._set_state(state)

    def _prepare(self, count: int) -> "_Call":
        padded, width = self.space.n_actions or _bucket(count), len(self.space.columns)
        shape = (width,) if self.space.n_actions else (padded, width)
        if len(self._calls) >= 64:
            self._calls.clear()
        self._calls[count] = _Call(self._layout, shape, padded, count, self._noise_size)
        return self._calls[count]

    def _offer(self, x: np.ndarray, allowed: np.ndarray | None) -> Offer:
        """An offer, or offers along leading axes, with candidates padded to a power of two."""
        named = self.space.n_actions
        shape = (*x.shape[:-1], named) if named else x.shape[:-1]
        allowed = np.broadcast_to(True if allowed is None else allowed, shape).astype(bool)
        if named:
            return Offer(x, allowed)
        spare = [(0, 0)] * (x.ndim - 2) + [(0, _bucket(shape[-1]) - shape[-1])]
        return Offer(np.pad(x, [*spare, (0, 0)]), np.pad(allowed, spare))

    def _call(self, function: Any, *arguments: Any) -> Any:
        self._settle()
        return to_numpy(function(self._layout, self._small, self._large, *arguments))

    def _in_batches(self, function: Any, offers: Offer) -> Any:
        """Apply `function` to batches of offers of a few fixed sizes, and join the results."""
        count, cost = len(offers.x), offers.allowed.shape[-1] * (offers.x.shape[-1] + 4)
        most = max(1, min(1024, _bucket(BATCH_NUMBERS // cost) // 2))
        size = min(most, 1 if count == 1 else 32 if count <= 128 else 1024)
        batches = (
            Offer(*(_pad(a[first : first + size], size) for a in offers))
            for first in range(0, count, size)
        )
        results = [function(batch) for batch in batches]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


class _Call:
    """The compiled step for one number of actions, and views into its one packed argument."""

    def __init__(
        self, layout: packed.Layout, shape: tuple[int, ...], padded: int, count: int, noise: int
    ) -> None:
        sizes = [layout.size, packed.event_size(shape[-1]), math.prod(shape), padded, noise]
        self.step = _decider(layout, shape, padded, noise)
        self.packed = np.zeros(sum(sizes))
        self.small, self.event, x, allowed, self.noise = np.split(
            self.packed, np.cumsum(sizes)[:-1]
        )
        self.x = x if len(shape) == 1 else x.reshape(shape)[:count]
        self.allowed = allowed[:count]


_decider = functools.lru_cache(maxsize=128)(packed.decider)


def affordable(draws: int, actions: int) -> int:
    """`draws`, or above 1,000 actions proportionally fewer, down to an eighth."""
    return max(draws // 8, min(draws, draws * 1000 // actions))


def _bucket(count: int) -> int:
    return max(8, 1 << (count - 1).bit_length())


def _pad(array: np.ndarray, length: int) -> np.ndarray:
    """`array` with its last row repeated up to `length` rows."""
    return array if len(array) == length else array.take(np.arange(length), axis=0, mode="clip")
