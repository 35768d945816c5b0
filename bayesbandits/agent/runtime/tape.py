"""The events that a live agent has heard and not yet moved to its histories."""

from typing import Any, NamedTuple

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


class Tape(NamedTuple):
    """Packed events, numbered from the agent's first; row 0 holds event number `first`."""

    rows: np.ndarray
    first: int

    def between(self, start: int, stop: int) -> np.ndarray:
        """A view of the events from number `start` up to `stop`."""
        return self.rows[start - self.first : stop - self.first]

    def keeping(self, start: int, stop: int, more: int = 0) -> "Tape":
        """A new tape of those events, with room for `more` and then some."""
        rows = np.zeros((stop - start + max(more, stop - start) + ROOM, self.rows.shape[1]))
        rows[: stop - start] = self.between(start, stop)
        return Tape(rows, start)

    def write(self, start: int, events: Event) -> None:
        """Put one event, or many along a leading axis, from number `start` on."""
        x, place = events[0], start - self.first
        if x.ndim == 1:
            np.concatenate((x, events[1], events[2], events[3:]), out=self.rows[place])
            return
        width, rows = x.shape[-1], self.rows[place : place + len(x)]
        for i, features in enumerate(events[:3]):
            rows[:, i * width : (i + 1) * width] = features
        for i, column in enumerate(events[3:]):
            rows[:, 3 * width + i] = column
