"""The progress of a run whose rows hold ids, which compiled code gets as offsets on η."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from bayesbandits._backend import pick, to_numpy
from bayesbandits.agent.runtime.progress import Filed, Progress
from bayesbandits.agent.runtime.tape import SCALARS, unpack_event
from bayesbandits.online.events import Event, Offer
from bayesbandits.online.learner import Learned, State
from bayesbandits.online.sparse import OFFSETS, Sparse

CHUNK_NUMBERS = 2**20  # entries × actions that are read at once


class SparseProgress(Progress):
    """Keeps, in `Filed.sparse`, what reading each sparse learner's effects needs."""

    _read: tuple[Any, bytes, Any] = None, b"", None  # the last decision's, for its event

    def inputs(self, offers: Offer) -> Offer:
        x, offered = offers.x, max(int(offers.allowed.sum(axis=-1).max()), 1)
        offsets = self._offsets(x.reshape(-1, x.shape[-1]), offered)
        joined = np.concatenate([x[..., : self._dense], offsets.reshape(*x.shape[:-1], -1)], -1)
        return offers._replace(x=joined)

    def widths(self) -> tuple[int, int]:
        count = math.prod(OFFSETS)
        return self._dense + count, self._dense + count * (self.core.space.n_actions or 1)

    def state(self, lead: tuple[int, ...] = ()) -> State:
        state = super().state(lead)
        held = self.filed.sparse.items()
        return state.having(**{n: state.learned[n]._replace(sparse=s.sparse) for n, s in held})

    @property
    def _dense(self) -> int:
        return len(self.core.space.columns)

    @property
    def _learners(self) -> dict[str, Any]:
        return {name: one for name, one in self.core.models.items() if one.takes_ids}

    def _offsets(self, x: np.ndarray, offered: int) -> np.ndarray:
        """(n, *OFFSETS, K) for rows x."""
        blocks = self.core.space.n_actions or 1
        out = np.zeros((len(x), *OFFSETS, blocks))
        for name, learned in self.filed.sparse.items():
            learner: Any = self.core.models[name]
            step = max(1, CHUNK_NUMBERS // (blocks * len(learner.design.ids.plan.group)))
            for at in map(slice, range(0, len(x), step), range(step, len(x) + step, step)):
                learner.offsets(learned, x[at], offered, out[at, learner.place])
        return out

    def _fill(self, call: Any, x: np.ndarray, number: int | None) -> None:
        call.event[:] = (
            call.no_event if number is None else self._events(number, number + 1)[0].data
        )
        offsets = self._offsets(x[None] if x.ndim == 1 else x, int(call.allowed.sum()))
        call.x[..., : self._dense] = x[..., : self._dense]
        call.x[..., self._dense :] = offsets.reshape(*x.shape[:-1], -1)
        self._read = self.filed.sparse, x.tobytes(), offsets if x.ndim == 1 else None

    def _events(self, first: int, stop: int) -> np.ndarray:
        """The events with offsets for the ids of the action proposed, and of the one taken."""
        packed, dense, width = self._tape.between(first, stop), self._dense, self.widths()[0]
        events, found = unpack_event(packed), np.zeros((len(packed), 3 * width + SCALARS))
        new, (sparse, key, offsets) = unpack_event(found), self._read
        if offsets is None or sparse is not self.filed.sparse or key != events.x.tobytes():
            offsets = self._offsets(events.x, 1)
        for part in range(3):
            new[part][:, :dense] = events[part][:, :dense]
        rows = np.arange(len(packed))
        if self.core.space.n_actions:
            new.x[:, dense:] = offsets[rows, ..., events.action].reshape(len(rows), -1)
            new.taken_x[:, dense:] = offsets[rows, ..., events.taken].reshape(len(rows), -1)
        else:
            new.x[:, dense:] = offsets.reshape(len(rows), -1)
            if (events.taken != events.action).any():
                offsets = self._offsets(events.taken_x, 1)
            new.taken_x[:, dense:] = offsets.reshape(len(rows), -1)
        found[:, -SCALARS:] = packed[:, -SCALARS:]
        return found

    def _with(
        self, events: Event, folds: bool = True, more: Iterable[Event] = ()
    ) -> tuple[State, Filed]:
        """Rows that are not about to be refitted go into the effects now."""
        state, filed = super()._with(events, folds, more)
        if not folds and len(events.action):
            rows = self.core.rows(events)
            for name, learner in self._learners.items():
                learned = state.learned[name]
                sparse = learner.absorbed(pick(learned, 0), rows[name])
                state = state.having(**{name: learned._replace(sparse=sparse)})
        return state, filed._replace(sparse=self._to_read(state))

    def _hold(self, state: State, applied: int, filed: Filed) -> None:
        super()._hold(state.without_sparse(), applied, filed._replace(sparse=self._to_read(state)))

    def _to_read(self, state: State) -> dict[str, Learned]:
        """Each sparse learner's effects and frame."""
        found = {}
        for name in self._learners:
            learned = state.learned[name]
            frame = pick(learned.target, 0) if np.ndim(state.rounds) else learned.target
            found[name] = Learned(to_numpy(frame), *[None] * 6, sparse=learned.sparse or Sparse())  # type: ignore[call-arg]
        return found
