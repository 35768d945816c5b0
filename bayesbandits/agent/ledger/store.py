"""The columnar store of decisions: pending, then logged, then only remembered by id.

Wherever a method takes `rows`, that is one int or an array of distinct ones.
"""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.agent.ledger import ids
from bayesbandits.agent.ledger.ids import KeyStates
from bayesbandits.agent.ledger.rules import LEARNED, NOTHING, PENDING, Feedback
from bayesbandits.agent.settings import Settings
from bayesbandits.data.cells import unpadded
from bayesbandits.data.columns import Columns
from bayesbandits.data.menus import Menu
from bayesbandits.data.tables import objects


class Proposal(NamedTuple):
    """The numbers of a decision that never change.

    Attributes:
        action: The position proposed.
        size: The bytes that the decision counts as.
        stream, check: With its serial, the parts of an id that the agent issued.
        order: How many decisions had been made or fitted before its call.
        weight: How many decisions it stands for.
        slate, slot: For one of `decide_top`'s, a number that they share, and its place; else −1.
    """

    time: Any
    action: Any
    propensity: Any
    size: Any
    stream: Any = 0
    check: Any = 0
    order: Any = 0
    weight: Any = 1.0
    slate: Any = -1
    slot: Any = -1


def _record(kind: Any, codes: str) -> tuple[np.dtype, struct.Struct]:
    """A record's type for NumPy, and for `struct`, which is quicker with a single one."""
    return np.dtype(list(zip(kind._fields, codes, strict=True))), struct.Struct(f"={codes}")


PROPOSAL, _PROPOSAL = _record(Proposal, "didqqIqdqi")
FEEDBACK, _FEEDBACK = _record(Feedback, "iddbbb")
NUMBERS = {
    "serials": int,
    "proposals": PROPOSAL,
    "feedback": FEEDBACK,
    "places": int,
    "offsets": int,
}
OBJECTS = ("ids", "menus", "unlisted", "reasons", "events")
COLUMNS = (*NUMBERS, "contexts", *OBJECTS)
ROW_BYTES = 8 * (3 + len(OBJECTS)) + PROPOSAL.itemsize + FEEDBACK.itemsize
ID_BYTES = 150  # of a user's own id and its entry in the index
LEAST_ROOM = 4096
NO_FEEDBACK = Feedback()
_new = tuple.__new__  # makes a named tuple in a third of the time


def row_bytes(context: Columns, menu: Menu, has_own_id: bool) -> int:
    """The `size` of a decision whose context has these columns."""
    return ROW_BYTES + context.row_bytes + menu.size() + ID_BYTES * has_own_id


@dataclass(slots=True, eq=False, repr=False)
class Ledger:
    """A row for each decision, in the order in which they became known.

    A call works on a `draft`, which shares the columns. It appends past the original's `count`,
    and notes in `undo` every cell that it overwrites. All else is replaced, never changed.

    Attributes:
        serials: Each decision's number, ascending.
        contexts: (rows, p), as read; `unlisted` holds what `Columns.unlisted` gave for the row.
        ids: A user's own id, or None for an issued one.
        events: The (name, reward) pairs inside a window, or None.
        places, offsets: For a finished decision, how many and how many bytes finished before it.
        by_id: The serial of each of the users' ids. It may also hold ones that were undone.
        forgotten: The decisions that have left the log.
        delays: The sum, and the sum of squares, of the decisions made until each reward came.
        token: Tells the decisions that this very object and its drafts issued.
    """

    settings: Settings
    serials: np.ndarray
    proposals: np.ndarray
    feedback: np.ndarray
    places: np.ndarray
    offsets: np.ndarray
    contexts: np.ndarray
    ids: np.ndarray
    menus: np.ndarray
    unlisted: np.ndarray
    reasons: np.ndarray
    events: np.ndarray
    stream: int
    count: int = 0
    serial: int = 0
    pending: int = 0
    pending_bytes: int = 0
    finished: int = 0
    finished_bytes: int = 0
    by_id: dict[str, int] = field(default_factory=dict)
    forgotten: KeyStates = field(default_factory=KeyStates)
    delays: tuple[float, float] = (0.0, 0.0)
    undo: list[tuple[str, np.ndarray, Any, Any]] = field(default_factory=list)
    token: object = field(default_factory=object)
    # The times and serials of the earliest pending decisions, and the least time of the others.
    _earliest: tuple[np.ndarray, np.ndarray] = (np.empty(0), np.empty(0, int))
    _others_from: float = -math.inf
    _records: Any = None  # the bytes of `proposals` and of `feedback`

    @classmethod
    def empty(cls, settings: Settings) -> "Ledger":
        """A ledger without decisions."""
        columns: dict[str, Any] = {name: np.empty(0, NUMBERS.get(name, object)) for name in COLUMNS}
        columns["contexts"] = np.empty((0, 0))
        return cls(settings, **columns, stream=ids.new_stream())

    def draft(self) -> "Ledger":
        """A ledger to change in this one's place."""
        return _copy(self)

    def roll_back(self) -> None:
        """Restore the cells that an abandoned draft overwrote."""
        for _, column, rows, values in reversed(self.undo):
            column[rows] = values
        self.undo.clear()

    def copy(self) -> "Ledger":
        """The pending and logged decisions, without what an open draft wrote, and with no index."""
        copy = self.draft()
        for name, column, rows, values in reversed(self.undo):
            if column is getattr(self, name):
                if getattr(copy, name) is column:
                    setattr(copy, name, column.copy())
                getattr(copy, name)[rows] = values
        copy.by_id, copy.undo = {}, []
        copy.compact(0, 0)
        return copy

    def append(
        self, proposal: Proposal, context: np.ndarray, menu: Any, id: Any, unlisted: Any
    ) -> Any:
        """Wait for feedback on one decision, or with arrays on many. Returns their rows."""
        shape, (capacity, width) = context.shape, self.contexts.shape
        n = 1 if (is_one := len(shape) == 1) else shape[0]
        if self.count + n > capacity or shape[-1] != width:
            self.compact(n, shape[-1])
        rows: Any = self.count
        if is_one:
            self.serials[rows] = self.serial
            _PROPOSAL.pack_into(self._records[0], rows * _PROPOSAL.size, *proposal)
            _FEEDBACK.pack_into(self._records[1], rows * _FEEDBACK.size, *NO_FEEDBACK)
            size, time = proposal.size, proposal.time
            if id is not None:
                self.by_id[unpadded(id)] = self.serial
        else:
            rows, serials = slice(rows, rows + n), range(self.serial, self.serial + n)
            self.serials[rows] = np.arange(serials.start, serials.stop)
            _fill(self.proposals[rows], proposal)
            _fill(self.feedback[rows], NO_FEEDBACK)
            size, time = int(self.proposals["size"][rows].sum()), float(np.min(proposal.time))
            unlisted = None if unlisted is None else objects([row.copy() for row in unlisted])
            if id is not None:
                self.by_id.update(zip(map(unpadded, id), serials, strict=True))
        if shape[-1]:
            self.contexts[rows] = context
        self.menus[rows], self.ids[rows], self.unlisted[rows] = menu, id, unlisted
        self.count += n
        self.serial += n
        self.pending += n
        self.pending_bytes += size
        if time < self._others_from:
            self._others_from = time
        return rows if is_one else np.arange(rows.start, rows.stop)

    def read(self, rows: Any) -> tuple[Proposal, Feedback]:
        """The numbers of some decisions."""
        if type(rows) is int:
            return (
                _new(Proposal, _PROPOSAL.unpack_from(self._records[0], rows * _PROPOSAL.size)),
                _new(Feedback, _FEEDBACK.unpack_from(self._records[1], rows * _FEEDBACK.size)),
            )
        proposals, feedback = self.proposals.take(rows), self.feedback.take(rows)
        return (
            Proposal(*(proposals[name] for name in Proposal._fields)),
            Feedback(*(feedback[name] for name in Feedback._fields)),
        )

    def inputs(self, rows: np.ndarray, has_cells: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """The contexts (n, p) of some decisions, and if the columns have any, their `unlisted`."""
        contexts = self.contexts[rows]
        if not has_cells:
            return contexts, None
        unlisted = np.full(contexts.shape, None)
        for row, cells in zip(unlisted, self.unlisted[rows], strict=True):
            if cells is not None:
                row[: len(cells)] = cells
        return contexts, unlisted

    def write(self, name: str, rows: Any, values: Any) -> None:
        """Overwrite cells of one column."""
        column = getattr(self, name)
        old = column.item(rows) if type(rows) is int else column[rows]
        self.undo.append((name, column, rows, old))
        column[rows] = values

    def revise(self, rows: Any, size: Any, old: Feedback, new: Feedback) -> None:
        """Record new feedback, and move the decisions that it finishes to the log."""
        ends = (old.status == PENDING) & (new.status != PENDING)
        if type(rows) is int:
            self.undo.append(("feedback", self.feedback, rows, old))
            _FEEDBACK.pack_into(self._records[1], rows * _FEEDBACK.size, *new)
            if not ends:
                return
            self.places[rows], self.offsets[rows], count = self.finished, self.finished_bytes, 1
        else:
            self.write("feedback", rows, _fill(np.empty(len(rows), FEEDBACK), new))
            rows, sizes = rows[ends], size[ends]
            count, size = len(rows), int(sizes.sum())
            self.places[rows] = self.finished + np.arange(count)
            self.offsets[rows] = self.finished_bytes + sizes.cumsum() - sizes
        self.pending -= count
        self.finished += count
        self.pending_bytes -= size
        self.finished_bytes += size

    def row_of(self, serial: int) -> int | None:
        """The row of a decision. One that has left the log may keep its row for a while."""
        row = self.count - self.serial + serial  # right unless a later row has gone
        if not (0 <= row < self.count and self.serials.item(row) == serial):
            row = int(self.serials[: self.count].searchsorted(serial))
            if row == self.count or self.serials.item(row) != serial:
                return None
        return row

    def rows_of(self, serials: np.ndarray) -> np.ndarray:
        """`row_of` each, or −1."""
        if not self.count:
            return np.full(len(serials), -1)
        rows = np.minimum(self.serials[: self.count].searchsorted(serials), self.count - 1)
        return np.where(self.serials[rows] == serials, rows, -1)

    def find(self, id: str) -> int | None:
        """The row of the decision with an id."""
        serial = self.by_id.get(bare := unpadded(id))
        row = None if serial is None else self.row_of(serial)
        if row is not None and (own := self.ids[row]) is not None and unpadded(own) == bare:
            return row
        parts = ids.parts_of(id)
        if parts is None or (row := self.row_of(parts[1])) is None or self.ids[row] is not None:
            return None
        return row if self.proposals.item(row)[4:6] == parts[::2] else None

    def find_all(self, wanted: Sequence[str]) -> np.ndarray:
        """`find` each, or −1."""
        if not self.count:
            return np.full(len(wanted), -1)
        return np.fromiter((-1 if (r := self.find(id)) is None else r for id in wanted), int)

    def ids_of(self, rows: Any) -> list[str]:
        """The ids of an array or a slice of rows."""
        parts = self.proposals["stream"][rows], self.serials[rows], self.proposals["check"][rows]
        each = zip(self.ids[rows].tolist(), *(part.tolist() for part in parts), strict=True)
        return [own or ids.issued_id(*rest) for own, *rest in each]

    def states(self, rows: np.ndarray) -> np.ndarray:
        """How far some decisions have been learned, as `KeyStates` holds it."""
        feedback = self.feedback.take(rows)
        partly = np.where(feedback["learned"] == NOTHING, ids.EXPIRED, ids.EXPIRED_WITH_COMPLIANCE)
        return np.where(feedback["status"] == LEARNED, ids.COMPLETE, partly)

    def due(self, until: float, most: int) -> np.ndarray:
        """Take up to `most` rows of pending decisions made by `until`. The caller closes them."""
        times, serials = self._earliest
        n = min(most, int(times.searchsorted(until, side="right")))
        is_complete = self._others_from >= times[n - 1] if n == most else self._others_from > until
        if not is_complete:
            times, serials = self._find_earliest(most)
            n = min(most, int(times.searchsorted(until, side="right")))
        self._earliest = times[n:], serials[n:]
        rows = self.rows_of(serials[:n])
        rows = rows[rows >= 0]
        return rows[self.feedback["status"][rows] == PENDING]

    def has_due(self, until: float) -> bool:
        """False only if no pending decision was made by `until`."""
        times = self._earliest[0]
        return self._others_from <= until or (len(times) > 0 and times.item(0) <= until)

    def note_rewards(self, rows: Any) -> None:
        """Add to `delays` the rewards that have just come for some decisions."""
        if type(rows) is int:
            self.note_delay(self.serial - self.serials.item(rows))
        else:
            ages, (total, squares) = 1.0 * (self.serial - self.serials[rows]), self.delays
            self.delays = total + float(ages.sum()), squares + float((ages**2).sum())

    def note_delay(self, age: int) -> None:
        """Add to `delays` a reward that came `age` decisions after its own."""
        self.delays = self.delays[0] + age, self.delays[1] + age * age

    @property
    def horizon(self) -> float:
        """The number of later decisions past which a reward is not to be expected."""
        total, squares = self.delays
        return 1.5 * squares / total if total else 0.0

    def excess(self) -> np.ndarray | None:
        """Pending rows to give up, if there are too many: a few more than is needed, to save work.

        Were the oldest to go, rewards that all come later than the bound would all be lost. So
        only decisions past the `horizon` go by age. The rest are thinned evenly by their serials,
        which no outcome can influence, and the same ones survive every round of thinning.
        """
        most, room = self.settings.max_pending, self.settings.max_megabytes * 1e6
        if self.pending <= most and (self.pending_bytes <= room or self.pending == 1):
            return None
        keep = max(1, min(most, int(self.pending * room / self.pending_bytes)))
        keep -= keep // 32
        rows = np.flatnonzero(self.feedback["status"][: self.count] == PENDING)
        age, rank = self.serial - self.serials[rows], self.serials[rows] * 0.6180339887498949 % 1
        if self.settings.reward_window is None:
            rank = np.where(age > self.horizon, age, rank)
        return np.sort(rows[np.argpartition(rank, keep)[keep:]])

    def is_held(self, rows: Any) -> Any:
        """Whether each of some decisions is pending, or among the latest that finished."""
        is_logged = self.places[rows] >= self.finished - self.settings.max_log
        is_logged &= self.offsets[rows] >= self.finished_bytes - self.settings.max_megabytes * 1e6
        return (self.feedback["status"][rows] == PENDING) | is_logged

    def _find_earliest(self, least: int) -> tuple[np.ndarray, np.ndarray]:
        """Sort out enough of the earliest pending decisions to pay for reading them all."""
        rows = np.flatnonzero(self.feedback["status"][: self.count] == PENDING)
        times, n = self.proposals["time"][rows], max(least, LEAST_ROOM, len(rows) // 8)
        order = np.argsort(times, kind="stable")
        self._others_from = float(times[order[n]]) if n < len(rows) else math.inf
        return times[order[:n]], self.serials[rows[order[:n]]]

    def compact(self, room: int, width: int) -> None:
        """Move the rows that are held to new columns with `room` for more; forget the rest."""
        is_held = self.is_held(slice(self.count))
        kept, gone = np.flatnonzero(is_held), np.flatnonzero(~is_held)
        parts = self.proposals["stream"][gone], self.serials[gone], self.proposals["check"][gone]
        keys = ids.issued_key(*(part.astype(np.uint64) for part in parts))
        if (is_own := self.ids[gone].astype(bool)).any():
            own = self.ids[gone[is_own]].tolist()
            keys[is_own], self.by_id = ids.keys_of(own), self.by_id.copy()
            for id in own:
                self.by_id.pop(unpadded(id), None)
        self.forgotten = self.forgotten.adding(keys, self.states(gone), self.settings.max_ids)
        capacity = len(kept) + (room and room + max(LEAST_ROOM, (len(kept) + room) // 4))
        for name in COLUMNS:
            old = getattr(self, name)
            if name == "contexts" and width > old.shape[1]:
                added = np.full((self.count, width - old.shape[1]), np.nan)
                old = np.hstack([old[: self.count], added])
            new = np.empty((capacity, *old.shape[1:]), old.dtype)
            if len(kept):
                old.take(kept, axis=0, out=new[: len(kept)], mode="clip")
            setattr(self, name, new)
        self.count = len(kept)
        self._records = self.proposals.view("u1").data, self.feedback.view("u1").data


def copier[T](kind: type[T]) -> Callable[[T], T]:
    """`copy.copy` for a dataclass with slots, spelled out field by field: every call makes two."""
    fields = "".join(f"; new.{name} = old.{name}" for name in vars(kind)["__slots__"])
    scope: dict[str, Any] = {"blank": object.__new__, "kind": kind}
    exec(f"def copy(old): new = blank(kind){fields}; return new", scope)
    return scope["copy"]


_copy = copier(Ledger)


def _fill(records: np.ndarray, values: Any) -> np.ndarray:
    for name, value in zip(values._fields, values, strict=True):
        records[name] = value
    return records
