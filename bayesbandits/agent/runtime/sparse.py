"""The progress of a run whose rows hold ids, which compiled code gets as offsets on η."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from bayesbandits._backend import pick, to_numpy
from bayesbandits.agent.runtime.progress import Filed, Progress
from bayesbandits.agent.runtime.tape import SCALARS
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
            if not any(len(head.shared) for head in learned.sparse.heads):
                continue
            learner: Any = self.core.learners[name]
            step = max(1, CHUNK_NUMBERS // (blocks * len(learner.design.ids.plan.group)))
            for at in map(slice, range(0, len(x), step), range(step, len(x) + step, step)):
                learner.offsets(learned, x[at], offered, out[at, learner.place])
        return out

    def _fill(self, call: Any, x: np.ndarray, number: int | None) -> None:
        event = call.no_event if number is None else self._events(number, number + 1)[0].data
        offsets = self._offsets(x[None] if x.ndim == 1 else x, int(call.allowed.sum()))
        call.event[:], call.x[..., : self._dense] = event, x[..., : self._dense]
        call.x[..., self._dense :] = offsets.reshape(*x.shape[:-1], -1)
        self._read = self.filed.sparse, x.tobytes(), offsets if x.ndim == 1 else None

    def _events(self, first: int, stop: int) -> np.ndarray:
        """The events with offsets for the ids of the action proposed, and of the one taken."""
        packed, dense, count = self._tape.between(first, stop), self._dense, stop - first
        x, actions = packed[:, :-SCALARS].reshape(count, 3, -1), packed[:, -SCALARS:][:, :2]
        (sparse, key, offsets), new = self._read, np.zeros((count, 3, self.widths()[0]))
        if offsets is None or sparse is not self.filed.sparse or key != x[:, 0].tobytes():
            offsets = self._offsets(x[:, 0], 1)
        offsets, new[..., :dense] = offsets.reshape(count, -1, offsets.shape[-1]), x[..., :dense]
        if self.core.space.n_actions:
            new[:, :2, dense:] = offsets[np.arange(count)[:, None], :, actions.astype(int)]
        else:
            new[:, :2, dense:] = offsets.mT
            if (actions[:, 0] != actions[:, 1]).any():
                new[:, 1, dense:] = self._offsets(x[:, 1], 1).reshape(count, -1)
        return np.concatenate([new.reshape(count, -1), packed[:, -SCALARS:]], axis=1)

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
            blank: Learned = Learned._make([None] * len(learned))
            sparse = learned.sparse or Sparse()
            found[name] = blank._replace(target=to_numpy(frame), sparse=sparse)
        return found
