"""What a live run has been told, and how far it has got with learning that.

Events are numbered. Those below `committed` have been told; the state has learned those below the
count that it carries; and the histories hold those below `Filed.events`. The state and the
histories only ever catch up, by replacing `_held` in one step, so an interrupt loses nothing.
"""

import copy
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from bayesbandits._backend import inline, inline_cpu, pick, seed_words
from bayesbandits.agent.runtime import steps
from bayesbandits.agent.runtime.tape import ROOM, Tape, event_size, unpack_event
from bayesbandits.data.rows import Rows
from bayesbandits.online.events import Event, Offer
from bayesbandits.online.learner import State
from bayesbandits.online.memory import Memory
from bayesbandits.online.schedule import LONGEST_GAP
from bayesbandits.policies.base import start

BULK = 1024  # the fewest waiting events that go straight to a refit


class Filed(NamedTuple):
    """The histories, their events and rounds, the event count of the next look, and any ids."""

    memory: Memory
    events: int
    rounds: float
    next_look: int
    sparse: Any = None


class Progress:
    """One run's events, state and histories. Use it in float64 on the inline CPU.

    Attributes:
        committed: The number of events told.
    """

    def __init__(self, layout: steps.Layout, seed: int, width: int) -> None:
        self.layout, self.core = layout, layout.core
        memory = Memory(self.core.learners, self.core.schedule, seed_words(seed, 1)[None])
        no_events = np.zeros((0, event_size(width)))
        self._held: list[Any] = []
        self._last: tuple[Any, Any] = None, None  # a packed state, and a view of its `small`
        self._is_rehearsed = False
        self.resume(start(self.core, seed_words(seed, 0)), memory, no_events, 0, 0, 0.0)

    @property
    def filed(self) -> Filed:
        """What has reached the histories."""
        return self._held[1]

    @property
    def applied(self) -> int:
        """The number of events that the state has learned."""
        return int(np.asarray(self._held[0][0])[-2])

    @property
    def queue(self) -> np.ndarray:
        """A view of the packed events that are not yet in the histories."""
        return self._tape.between(self.filed.events, self.committed)

    def resume(
        self,
        state: State,
        memory: Memory,
        queue: np.ndarray,
        filed: int,
        applied: int,
        rounds: float,
    ) -> None:
        """Go on from histories of `filed` events and `rounds`, the `queue` after, and a state."""
        self._tape = Tape(queue, filed).keeping(filed, filed + len(queue))
        self.committed = self._staged = filed + len(queue)
        self._hold(state, applied, self._filing(memory, filed, rounds))

    def copy(self) -> Self:
        """The same progress, sharing nothing that can change."""
        other, filed = copy.copy(self), self.filed
        other._held = []
        memory = filed.memory.copy()
        other.resume(self.state(), memory, self.queue, filed.events, self.applied, filed.rounds)
        return other

    def stage(self, events: Event, after: int | None) -> int:
        """Write events behind the queue, or after a mark, and return the mark that follows them."""
        first = self.committed if after is None else after
        self._tape, self._staged = self._tape.staging(self._held[1].events, first, events)
        return self._staged

    def rehearse(self, function: Any, *arguments: Any) -> None:
        """Run a call that uses up the large leaves on copies of them, so that it is compiled.

        Later calls then return without passing through Python, where an interrupt could come
        between the old leaves' end and the new ones' safe arrival.
        """
        if large := self._held[0][1]:
            function(*arguments, _on_device(large))

    def widths(self) -> tuple[int, int]:
        """The length of a feature vector as compiled code takes it, in an event and in an offer."""
        return (len(self.core.space.columns),) * 2

    def inputs(self, offers: Offer) -> Offer:
        """Offers as compiled code takes them, once this has `settled`."""
        return offers

    def step(self, call: Any, x: np.ndarray) -> int | None:
        """Learn the last event and decide; or None if there was more to do, to be called again."""
        held, committed, small = self._held, self.committed, call.small
        small[:] = self._last[1] if self._last[0] is held[0] else np.asarray(held[0][0]).data
        applied, next_look = int(small[-2]), held[1].next_look
        if committed - applied > 1 or applied >= next_look:
            self.settled()
            return None
        self._fill(call, x, applied if committed > applied else None)
        small[-2] = committed
        held[:1] = map(call.step, (call.packed,), held[0][1:])  # stored without a return to Python
        self._last = _, small = held[0], memoryview(held[0][0]).cast("B").cast("d")
        return None if committed >= next_look and self._look() else int(small[-1])

    @inline
    def settled(self) -> tuple[Any, list[Any]]:
        """The packed state, once it has learned every event."""
        while True:
            applied, filed = self.applied, self.filed
            if applied >= filed.next_look:
                self._look()
            elif applied == self.committed:
                return self._held[0]
            elif self.core.is_refittable and self.committed - applied >= max(BULK, applied // 8):
                self.refit(list(self.core.learners), afresh=self.committed > 4 * applied)
            else:
                self._absorb(applied, min(self.committed, filed.next_look))

    def refit(self, names: Collection[str], afresh: bool = True) -> None:
        """Move every event to the histories, and refit the named learners."""
        if not self.core.is_refittable or len(names) < len(self.core.learners):
            self.settled()
        state, filed = self._with(unpack_event(self.queue))
        self._hold(filed.memory.refit(state, names, afresh), filed.events, filed)

    def learn_log(self, chunks: Iterable[Event]) -> None:
        """Learn many events, in a `copy` that is thrown away if this fails. A refit must follow."""
        if not self.core.is_refittable:
            for events in chunks:
                self.committed = self.stage(events, None)
                self.settled()
            return
        for history in self.filed.memory.histories.values():
            history.in_place = True
        state, filed = self._with(unpack_event(self.queue), more=chunks)
        for history in filed.memory.histories.values():
            history.in_place = False
        self._hold(state, filed.events, filed)
        self.committed = self._staged = filed.events
        self._tape = Tape(self._tape.rows, filed.events)

    def current(self) -> tuple[Memory, State]:
        """A draft of the histories and the state, with a leading axis, as of the last event."""
        self.settled()
        state, filed = self._with(unpack_event(self.queue), folds=False)
        return filed.memory, state

    def state(self, lead: tuple[int, ...] = ()) -> State:
        """The state on the host, with the axes of length 1 in `lead` before every leaf's own."""
        small, large = self._held[0]
        return self.layout.unpack(np.asarray(small), list(map(np.asarray, large)), lead)

    def _fill(self, call: Any, x: np.ndarray, number: int | None) -> None:
        """Write the features, and the event of that number if there is one, into a call."""
        call.x[...] = x
        call.event[:] = call.no_event if number is None else self._tape.one(number)

    def _events(self, first: int, stop: int) -> np.ndarray:
        """Packed events as compiled code takes them."""
        return self._tape.between(first, stop)

    def _absorb(self, first: int, stop: int) -> None:
        events = np.zeros((LONGEST_GAP, event_size(self.widths()[0])))
        events[: stop - first] = self._events(first, stop)
        absorb, (small, large) = steps.absorb.of(self.layout), self._held[0]
        arguments = np.asarray(small), events, stop - first
        if not self._is_rehearsed:
            self.rehearse(absorb, *arguments)
            self._is_rehearsed = True
        self._held[:1] = map(absorb, *zip((*arguments, large)))

    @inline
    def _look(self) -> bool:
        """File what the state has learned, and refit what is due. Returns whether anything was."""
        applied = self.applied
        events = unpack_event(self._tape.between(self.filed.events, applied))
        before, filed = self._with(events, folds=False)
        if (state := filed.memory.look(before, applied)) is before:
            self._held[1] = filed
        else:
            self._hold(state, applied, filed)
        if len(self._tape.rows) > 8 * ROOM and applied == self.committed:
            self._tape = self._tape.keeping(applied, max(self._staged, applied))
        return state is not before

    def _with(
        self, events: Event, folds: bool = True, more: Iterable[Event] = ()
    ) -> tuple[State, Filed]:
        """The state with a leading axis, and a draft of what is filed that has these events too."""
        memory, count, rounds = self.filed.memory.draft(), *self.filed[1:3]
        state = self.state(lead=(1,))
        for piece in _pieces(chain([events], more), memory.room):
            time = rounds + np.cumsum(np.maximum(piece.compliance_weight, 0))
            rows = self.core.rows(piece)
            memory.add({k: Rows._make(a[None] for a in one) for k, one in rows.items()}, time[None])
            if min(piece.compliance_weight.min(), piece.reward_weight.min()) < 0:
                for name, taken_back in rows.items():
                    if (is_back := taken_back.weight < 0).any():
                        memory.histories[name].remove(pick(taken_back, is_back))
            count, rounds = count + len(time), float(time[-1])
            state = state._replace(rounds=np.array([rounds]))
            state = memory.fold(state) if folds else state
        return state, self._filing(memory, count, rounds)

    def _filing(self, memory: Memory, events: int, rounds: float) -> Filed:
        return Filed(memory, events, rounds, self.core.schedule.next_look(events))

    def _hold(self, state: State, applied: int, filed: Filed) -> None:
        small, large = self.layout.pack(state, applied, np)
        self._held[:] = (small, _on_device(large)), filed


def _pieces(chunks: Iterable[Event], most: int) -> Iterator[Event]:
    for events in chunks:
        if np.ndim(events.order) == 0:
            events = events._replace(order=np.broadcast_to(events.order, events.action.shape))
        for first in range(0, len(events.action), most):
            yield Event._make(column[first : first + most] for column in events)


def _on_device(leaves: list[Any]) -> list[Any]:
    """Copies that compiled code may update in place."""
    with jax.enable_x64(True):
        return [jax.device_put(np.array(leaf), inline_cpu()) for leaf in leaves]
