"""The events that a live agent has heard and not yet moved to its histories."""

import struct
from typing import Any

import numpy as np

from bayesbandits.online.events import Event

SCALARS = len(Event._fields) - 3
ROOM = 512


def event_size(width: int) -> int:
    """The length of a packed event: three feature vectors, then the scalars."""
    return 3 * width + SCALARS


def unpack_event(flat: Any) -> Event:
    """The event, or with leading axes the events, in `flat`."""
    width = (flat.shape[-1] - SCALARS) // 3
    x, taken_x, center = (flat[..., i * width : (i + 1) * width] for i in range(3))
    action, taken, *rest = (flat[..., 3 * width + i] for i in range(SCALARS))
    return Event(x, taken_x, center, action.astype(int), taken.astype(int), *rest)


class Tape:
    """Packed events, numbered from the agent's first; row 0 holds event number `first`."""

    def __init__(self, rows: np.ndarray, first: int) -> None:
        self.rows, self.first = rows, first
        # One event goes in and out several times faster through these than through NumPy.
        self._size, self._numbers = rows.shape[1], rows.reshape(-1).data
        self._packer = struct.Struct(f"{(self._size - SCALARS) // 3 * 8}s" * 3 + f"{SCALARS}d")

    def one(self, number: int) -> memoryview:
        """A view of one event."""
        start = (number - self.first) * self._size
        return self._numbers[start : start + self._size]

    def between(self, start: int, stop: int) -> np.ndarray:
        """A view of the events from number `start` up to `stop`."""
        return self.rows[start - self.first : stop - self.first]

    def keeping(self, start: int, stop: int, more: int = 0) -> "Tape":
        """A new tape of those events, with room for `more` and then some."""
        rows = np.zeros((stop - start + max(more, stop - start) + ROOM, self.rows.shape[1]))
        rows[: stop - start] = self.between(start, stop)
        return Tape(rows, start)

    def staging(self, keep: int, start: int, events: Event) -> tuple["Tape", int]:
        """Put one event in float64, or many along a leading axis, from number `start` on.

        Returns:
            This tape, or a longer one of the events from `keep`; and the number after the last.
        """
        x, place = events[0], start - self.first
        count = 1 if (is_one := x.ndim == 1) else len(x)
        if place + count > len(self.rows):
            return self.keeping(keep, start, count).staging(keep, start, events)
        if is_one:
            vectors = x.tobytes(), events[1].tobytes(), events[2].tobytes()
            self._packer.pack_into(self._numbers, 8 * place * self._size, *vectors, *events[3:])
            return self, start + 1
        width, rows = x.shape[-1], self.rows[place : place + len(x)]
        for i, features in enumerate(events[:3]):
            rows[:, i * width : (i + 1) * width] = features
        for i, column in enumerate(events[3:]):
            rows[:, 3 * width + i] = column
        return self, start + count
