"""The decisions that an agent knows of: pending, then logged, then only remembered by id."""

import heapq
import os
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from bayesbandits.agent import memory
from bayesbandits.agent.entry import EXPIRED, LEARNED, NOTHING, Entry, Feedback
from bayesbandits.agent.settings import Settings

COUNTS = (
    "decisions",
    "complied",
    "overridden",
    "rewards",
    "expired",
    "late",
    "repeats",
    "assumed_complied",
    "fitted",
    "skipped",
)


class Held(NamedTuple):
    """The logged and then the pending decisions, with their feedback and status at one moment."""

    entries: list[Entry]
    feedback: list[Feedback]
    statuses: list[str]
    totals: dict[str, Any]

    def in_order(self) -> list[tuple[Entry, Feedback, str]]:
        """Each decision, in the order in which they became known."""
        return sorted(zip(*self[:3], strict=True), key=lambda row: row[0].serial)


class Ledger:
    """Three bounded stores, through which every decision passes in turn.

    Attributes:
        pending: Decisions that wait for feedback, oldest first.
        closed: Decisions that were learned or expired, in the order they closed.
        memory: The hashed ids of decisions that have left `closed`, or came through `fit`.
        deadlines: With a reward window, a heap of (closing time, serial, id).
        counts: The running totals behind `Agent.stats`.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.pending: OrderedDict[str, Entry] = OrderedDict()
        self.closed: OrderedDict[str, Entry] = OrderedDict()
        self.memory = memory.Memory(settings.max_ids)
        self.deadlines: list[tuple[float, int, str]] = []
        self.counts = dict.fromkeys(COUNTS, 0)
        self.stream = new_stream()
        self.serial = 0
        self._pending_bytes = self._closed_bytes = 0
        self._max_bytes = settings.max_megabytes * 1e6

    def leave_stream(self) -> None:
        """Issue ids under another prefix, once decisions of a copy of this agent may be known."""
        self.stream = blake2b(self.stream.encode(), digest_size=6).hexdigest()

    def get(self, decision_id: str) -> Entry | None:
        """A pending or logged decision."""
        return self.pending.get(decision_id) or self.closed.get(decision_id)

    def states(self, ids: Sequence[str], keys: np.ndarray) -> np.ndarray:
        """How far each of some decisions has been learned, as `memory` counts it."""
        states = self.memory.get_many(keys)
        if self.pending or self.closed:
            held = (state_of(e) if (e := self.get(id)) else memory.UNSEEN for id in ids)
            states = np.maximum(states, np.fromiter(held, dtype=int))
        return states

    def entries(self) -> list[Entry]:
        """The pending and logged decisions, in the order in which they became known."""
        return [entry for entry, _, _ in self.held().in_order()]

    def held(self) -> Held:
        """A quick copy of the present state, to be worked on after the agent's lock is released."""
        entries = [*self.closed.values(), *self.pending.values()]
        totals = {"stream": self.stream, "serial": self.serial, "counts": dict(self.counts)}
        return Held(entries, [e.feedback for e in entries], [e.status for e in entries], totals)

    def add(self, entries: Sequence[Entry]) -> None:
        """Start waiting for feedback on new decisions of one size. Call `trim` afterwards.

        One without an id gets one, with a checksum of its inputs and action: an agent restarted
        from an older file counts the same serials again, and must not take feedback meant for
        their first use.
        """
        for serial, entry in enumerate(entries, self.serial):
            entry.serial = serial
            if not entry.id:
                checksum = crc32(entry.context, entry.action)
                if entry.items is not None:
                    checksum = crc32(entry.items[entry.action], checksum)
                entry.id = f"{self.stream}-{serial:x}-{checksum:08x}"
        self.serial += len(entries)
        self.counts["decisions"] += len(entries)
        self._wait_for(entries)

    def hold(self, entry: Entry) -> None:
        """Put a saved entry into the store that its status calls for."""
        if entry.status in (LEARNED, EXPIRED):
            self.closed[entry.id] = entry
            self._closed_bytes += entry.size()
        else:
            self._wait_for([entry])

    def _wait_for(self, entries: Sequence[Entry]) -> None:
        pending, window = self.pending, self.settings.reward_window
        self._pending_bytes += len(entries) * entries[0].size()
        for entry in entries:
            pending[entry.id] = entry
            if window is not None:
                heapq.heappush(self.deadlines, (entry.time + window, entry.serial, entry.id))

    def trim(self) -> list[Entry]:
        """Expire decisions until the pending ones are within bounds, and return them.

        The oldest go first. With a reward window the newest do: were the oldest to go, an
        overloaded agent would see no window close and learn nothing.
        """
        pending, dropped = self.pending, []
        while len(pending) > self.settings.max_pending or (
            self._pending_bytes > self._max_bytes and len(pending) > 1
        ):
            oldest_first = self.settings.reward_window is None
            dropped.append(pending[next(iter(pending) if oldest_first else reversed(pending))])
            self.close(dropped[-1], EXPIRED)
        if dropped and len(self.deadlines) > 2 * len(pending) + 64:
            self.deadlines = [item for item in self.deadlines if item[2] in pending]
            heapq.heapify(self.deadlines)
        return dropped

    def due(self, now: float) -> list[Entry]:
        """The pending decisions whose reward window has closed. The caller must close them."""
        entries = []
        while self.deadlines and self.deadlines[0][0] <= now:
            if entry := self.pending.get(heapq.heappop(self.deadlines)[2]):
                entries.append(entry)
        return entries

    def close(self, entry: Entry, status: str) -> None:
        """Move a pending decision to the log, and the log's oldest into memory."""
        size, closed = entry.size(), self.closed
        del self.pending[entry.id]
        self._pending_bytes -= size
        entry.status = status
        if status == EXPIRED:
            self.counts["expired"] += 1
        closed[entry.id] = entry
        self._closed_bytes += size
        while len(closed) > self.settings.max_log or self._closed_bytes > self._max_bytes:
            _, oldest = closed.popitem(last=False)
            self._closed_bytes -= oldest.size()
            self.memory.add(memory.key_of(oldest.id), state_of(oldest))


def state_of(entry: Entry) -> int:
    """What the memory keeps of a decision when it leaves the log."""
    if entry.status == LEARNED:
        return memory.COMPLETE
    return memory.EXPIRED if entry.feedback.learned == NOTHING else memory.EXPIRED_WITH_COMPLIANCE


def new_stream() -> str:
    """A prefix for ids. It never comes from the seed: two agents with one seed are two agents."""
    return os.urandom(6).hex()
