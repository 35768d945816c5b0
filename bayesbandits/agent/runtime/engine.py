"""The numeric half of a live agent: one run of a policy's core, with NumPy in and out.

It checks no input and holds no lock. `x` is a context (d,) for named actions or candidates
(K, d); `allowed` is None or K booleans with at least one true.
"""

import copy
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np

from bayesbandits import _checks
from bayesbandits._backend import argument_buffer, inline, pick, to_numpy
from bayesbandits.agent.runtime import steps
from bayesbandits.agent.runtime.noise import quasi_random
from bayesbandits.agent.runtime.progress import Progress
from bayesbandits.agent.runtime.sparse import SparseProgress
from bayesbandits.agent.runtime.tape import event_size
from bayesbandits.data.space import Space
from bayesbandits.inference.posterior import Posterior
from bayesbandits.online.events import Event, Offer
from bayesbandits.online.learner import State
from bayesbandits.policies.base import Policy, no_score, state_bytes, state_shapes

BATCH_NUMBERS = 2**22  # the most numbers that one compiled batch works on
SOURCES = ("live", "fitted")  # of rows that are lent
STREAM = 0x62616E64  # sets the agent's random numbers apart from those of default_rng(seed)


class Engine:
    """Learning only queues events. The next decision learns the last in the same compiled call.

    Any method may be interrupted: only `commit` changes what the engine has been told.

    Attributes:
        space: The features, and the actions in use.
        core: The policy, bound to that space with any spare slots for actions.
        progress: What it has been told, and what it has made of that.
        rng: The source of all randomness in decisions.
    """

    def __init__(self, policy: Policy, space: Space, seed: int, slots: int | None = None) -> None:
        self.policy, self.space, self.seed = policy, space, seed
        self.reseed(seed)
        self.restart(slots)

    @inline
    def restart(self, slots: int | None) -> None:
        """Start from nothing, with room for `slots` named actions; None: for those in use."""
        space = replace(self.space, n_actions=slots or self.space.n_actions)
        self.core = self.policy.bind(space)
        self._shapes, self.is_refittable = state_shapes(self.core), self.core.is_refittable
        work = f"A policy over {len(space.columns):,} features and {space.n_actions or 1:,} blocks"
        _checks.fits_in_memory(work, 4 * state_bytes(self._shapes), "Give the models features=.")
        self._noise_size = self.core.noise_size(self._shapes)
        self._calls: dict[int, _Call] = {}
        self._targets = {name: model.target for name, model in self.core.models.items()}
        self._strict = {name: one for name, one in self._targets.items() if one.checks_rows}
        kind = SparseProgress if space.has_ids else Progress
        self.progress = kind(steps.Layout.of(self.core), self.seed, space.width)

    def reseed(self, seed: int) -> None:
        """Draw decisions from the stream of this seed."""
        self.rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(STREAM,)))

    def copy(self) -> Self:
        """An engine that knows the same and goes on by itself, with the same source of draws."""
        other = copy.copy(self)
        other.progress = self.progress.copy()
        return other

    def choose(self, x: np.ndarray, allowed: np.ndarray | None = None) -> int:
        """One decision."""
        count, progress = self.space.n_actions or len(x), self.progress
        call = self._calls.get(count) or self._prepare(count)
        if self._strict:
            self._check_rows(x)
        with jax.enable_x64(True):
            call.allowed[...] = 1.0 if allowed is None else allowed
            self.rng.standard_normal(out=call.noise)
            while (action := progress.step(call, x)) is None:
                pass
        if action < 0:
            raise no_score()
        return action

    @inline
    def choose_batch(self, x: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        """An independent decision (n,) for each of n offers."""

        def choose(offers: Offer) -> Any:
            noise = self.rng.standard_normal((len(offers.x), self._noise_size))
            return self._call(steps.choose_each, offers, noise)

        actions = self._in_batches(choose, self._offer(x, allowed))
        if actions.min() < 0:
            raise no_score()
        return actions

    @inline
    def scores(
        self,
        x: np.ndarray,
        allowed: np.ndarray | None = None,
        views: Sequence[Callable[[np.ndarray], np.ndarray]] = (np.asarray,),
    ) -> np.ndarray:
        """For n offers, one draw's scores (n, V, K) of each of V `views` of its features.

        An action that is not allowed, or has no finite score, gets the lowest finite number.
        """

        def score(offers: Offer) -> Any:
            noise = self.rng.standard_normal((len(offers.x), self._noise_size - 1))
            each = (offers._replace(x=view(offers.x)) for view in views)
            return np.stack([self._call(steps.scores, one, noise) for one in each], axis=1)

        count = self.space.n_actions or x.shape[1]
        scores = self._in_batches(score, self._offer(x, allowed))[..., :count]
        if scores.max(axis=-1).min() == -np.inf:
            raise no_score()
        return np.nan_to_num(scores)

    @inline
    def probabilities(
        self, x: np.ndarray, allowed: np.ndarray | None, rng: np.random.Generator, draws: int = 2048
    ) -> np.ndarray:
        """For n offers, the share (n, K) of `draws` posterior draws that each action wins."""
        size = self._noise_size - 1
        count = self.space.n_actions or x.shape[1]

        def share(offers: Offer) -> Any:  # fresh noise, so that its errors average out over a batch
            noise = quasi_random(rng, affordable(draws, count) if size else 1, size)
            return self._call(steps.shares, offers, noise)

        shares = self._in_batches(share, self._offer(x, allowed))[:, :count]
        if not shares.any(axis=1).all():
            raise no_score()
        return shares

    @inline
    def outlook_at(
        self, x: np.ndarray, allowed: np.ndarray | None, noise: np.ndarray
    ) -> dict[str, np.ndarray]:
        """A joint draw of "value", and of any parts, for each of the S rows of normal `noise`.

        Each is (S, K) for one offer, or (n, S, K) for n of them.
        """
        offers, is_one = self._offer(x, allowed), x.ndim == (1 if self.space.n_actions else 2)
        count = self.space.n_actions or x.shape[-2]
        parts = self._in_batches(
            lambda offers: self._call(steps.outlooks, offers, noise),
            Offer(offers.x[None], offers.allowed[None]) if is_one else offers,
            len(noise),
        )
        # In memory each action's draws lie together, which is how they are summarised.
        return {name: (part[0] if is_one else part).mT[..., :count] for name, part in parts.items()}

    @inline
    def noise_groups(self) -> list[int]:
        """How many columns of an outlook's noise each model takes."""
        return self.core.noise_groups(self._shapes)

    def check_reward(self, reward: Any, name: str = "reward") -> None:
        """Refuse a finite reward, or an array of them, that the reward model cannot take."""
        if "reward" in self._targets:
            self._targets["reward"].check_outcomes(reward, name)

    def stage(self, events: Event, after: int | None = None) -> int:
        """Put one event, or many along a leading axis, behind the queue, unseen until `commit`.

        They replace any that were staged before, or follow those up to the mark `after`.
        """
        return self.progress.stage(self._checked(events) if self._strict else events, after)

    def commit(self, mark: int) -> None:
        """Take on the events up to a mark from `stage`."""
        self.progress.committed = mark

    def learn(self, events: Event) -> None:
        """Stage and commit."""
        self.progress.committed = self.stage(events)

    @inline
    def learn_many(self, chunks: Iterable[Event], afresh: bool = True) -> None:
        """Learn chunks of events, then refit. It is not safe to interrupt: do it on a `copy`."""
        progress, known = self.progress, self.progress.applied
        progress.learn_log(map(self._checked, chunks))
        progress.refit(list(self.core.learners), afresh or progress.committed > 4 * known)

    @property
    def room(self) -> int:
        """The most events that one source may `lend`."""
        return min(self.progress.filed.memory.limits.values()) // len(SOURCES)

    @inline
    def lend(self, source: str, chunks: Iterable[Event]) -> None:
        """Let refits read these events in place of the source's last. Do it on a `copy`."""
        parts = [pick(self.core.rows(events), None) for events in chunks]
        self.progress.filed.memory.lend(source, parts)

    @inline
    def refit(self) -> None:
        """Refit every model on its whole history now."""
        self.progress.refit(list(self.core.learners))

    @inline
    def posterior(self, name: str, block: int = 0) -> Posterior:
        """What one block of the model `name` believes now."""
        memory, state = self.progress.current()
        return memory.posterior(state, name, 0, block)

    @property
    def can_rewrite(self) -> bool:
        """Whether all that is known still rests on rows, whose features `rewritten` can change."""
        histories = self.progress.filed.memory.histories.values()
        return self.core.is_refittable and all(one.summary is None for one in histories)

    @property
    def state(self) -> State:
        """The core's state on the host, without the events that are still queued."""
        return self.progress.state()

    @inline
    def _check_rows(self, x: np.ndarray) -> None:
        """Refuse features that a user's model cannot take, such as a level that it lacks."""
        for target in self._strict.values():
            target.check_rows(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]))

    @inline
    def _checked(self, events: Event) -> Event:
        self._check_rows(events.x)
        if (target := self._strict.get("reward")) is not None:
            reward = np.where(np.asarray(events.taken) >= 0, events.reward, np.nan).ravel()
            action = np.maximum(events.taken, 0).ravel()
            target.check_rows(np.atleast_2d(events.taken_x), reward, action)
        return events

    def _prepare(self, count: int) -> "_Call":
        padded, width = self.core.space.n_actions or _bucket(count), self.progress.widths()[1]
        shape = (width,) if self.space.n_actions else (padded, width)
        if len(self._calls) >= 64:
            self._calls.clear()
        self._calls[count] = _Call(self.progress, shape, padded, count, self._noise_size)
        return self._calls[count]

    def _offer(self, x: np.ndarray, allowed: np.ndarray | None) -> Offer:
        """An offer, or offers along leading axes, padded to the slots or to a power of two."""
        self._check_rows(x)
        named = self.space.n_actions
        shape = (*x.shape[:-1], named) if named else x.shape[:-1]
        mask = np.zeros((*shape[:-1], self.core.space.n_actions or _bucket(shape[-1])), bool)
        mask[..., : shape[-1]] = True if allowed is None else allowed
        if named:
            return Offer(x, mask)
        spare = [(0, 0)] * (x.ndim - 2) + [(0, mask.shape[-1] - shape[-1]), (0, 0)]
        return Offer(np.pad(x, spare), mask)

    def _call(self, function: Any, offers: Offer, noise: Any) -> Any:
        progress, state = self.progress, self.progress.settled()
        return to_numpy(function(progress.layout, *state, progress.inputs(offers), noise))

    def _in_batches(self, function: Any, offers: Offer, draws: int = 0) -> Any:
        """Apply `function` to batches of offers of a few fixed sizes, and join the results."""
        count, cost = len(offers.x), offers.allowed.shape[-1] * (offers.x.shape[-1] + 4 + draws)
        most = max(1, min(1024, _bucket(BATCH_NUMBERS // cost) // 2))
        size = min(most, 1 if count == 1 else 32 if count <= 128 else 1024)
        batches = (
            Offer(*(_pad(a[first : first + size], size) for a in offers))
            for first in range(0, count, size)
        )
        results = [function(batch) for batch in batches]
        join = np.concatenate if len(results) > 1 else operator.itemgetter(0)
        return jax.tree.map(lambda *parts: join(parts)[:count], *results)


class _Call:
    """The compiled step for one number of actions, and views into its one packed argument."""

    @inline
    def __init__(
        self, progress: Progress, shape: tuple[int, ...], padded: int, count: int, noise: int
    ) -> None:
        layout, event = progress.layout, event_size(progress.widths()[0])
        sizes = [layout.size, event, math.prod(shape), padded, noise]
        self.step = steps.Round(layout, event, shape, padded, noise).decider()
        host, self.packed = argument_buffer(sum(sizes))
        small, last, x, allowed, self.noise = np.split(host, np.cumsum(sizes)[:-1])
        self.small, self.event = small.data, last.data  # these copy faster than NumPy does
        self.no_event = np.zeros(event).data
        self.x = x if len(shape) == 1 else x.reshape(shape)[:count]
        self.allowed = allowed[:count]
        progress.rehearse(self.step, self.packed)


def affordable(draws: int, actions: int) -> int:
    """`draws`, or above 1,000 actions proportionally fewer, down to an eighth."""
    return max(draws // 8, min(draws, draws * 1000 // actions))


def _bucket(count: int) -> int:
    return max(8, 1 << (count - 1).bit_length())


def _pad(array: np.ndarray, length: int) -> np.ndarray:
    """`array` with its last row repeated up to `length` rows."""
    return array if len(array) == length else array.take(np.arange(length), axis=0, mode="clip")
