"""The engine of a version 1 file whose model is no longer accepted."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, Self

import numpy as np

from bayesbandits.agent.runtime.tape import Tape, event_size
from bayesbandits.models.binding import ModelError
from bayesbandits.online.events import Event

HEARD = "heard"  # the saved array of the events since


class Stalled:
    """Keeps what was saved and queues feedback for a mended model. All else is refused.

    Attributes:
        meta, sites: The file's entries for the engine.
    """

    can_rewrite, is_refittable = False, True

    def __init__(
        self,
        refusal: str,
        meta: Mapping[str, Any],
        sites: Any,
        arrays: dict[str, np.ndarray],
        width: int,
    ) -> None:
        self.meta, self.sites, self._refusal, self._arrays = meta, sites, refusal, arrays
        self._tape = Tape(arrays.get(HEARD, np.zeros((0, event_size(width)))), 0)
        self._committed = len(self._tape.rows)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else ModelError(self._refusal)

    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays to save."""
        return self._arrays | {HEARD: self._tape.between(0, self._committed).copy()}

    def copy(self) -> Self:
        """As `Engine.copy`. It writes only past the events of this one."""
        return copy.copy(self)

    def stage(self, events: Event, after: int | None = None) -> int:
        """As `Engine.stage`."""
        first = self._committed if after is None else after
        self._tape, stop = self._tape.staging(0, first, events)
        return stop

    def commit(self, mark: int) -> None:
        """As `Engine.commit`."""
        self._committed = mark

    def learn_many(self, chunks: Iterable[Event], afresh: bool = True) -> None:
        """Queue chunks of events."""
        for events in chunks:
            self.commit(self.stage(events))

    def _wait(self, *_: Any) -> None:
        """Leave it to the mended model."""

    check_reward = refit = reseed = _wait
