"""Makes every call on an agent happen wholly or not at all, under threads, Ctrl-C and fork."""

import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from bayesbandits.agent import forks
from bayesbandits.agent.state import AgentState
from bayesbandits.data.messages import warn


class Keeper:
    """Holds an agent's state and its lock.

    A change works on a draft of the state, and one assignment swaps the draft in. Nothing is
    cleaned up on the way out, since that could be interrupted too: the next call undoes what an
    abandoned draft wrote, or gives the engine the events of one that was swapped in.
    """

    def __init__(self, state: AgentState) -> None:
        self._lock, self._forks = threading.RLock(), forks.Process.count
        # The state, and the mark of its events that the engine may not have been given yet.
        self._kept: tuple[AgentState, int | None] = state, None
        self._is_changing = False

    @property
    def lock(self) -> threading.RLock:
        """The lock to hold around `state` and `change`."""
        if self._forks != forks.Process.count:
            raise forks.error()
        return self._lock

    @property
    def latest(self) -> AgentState:
        """The state, for its settings and totals alone, which need no lock."""
        return self._kept[0]

    def state(self) -> AgentState:
        """The state, to read."""
        if self._is_changing:
            if self._is_nested():
                raise RuntimeError(
                    "This agent was called from inside one of its own calls, as by a signal "
                    "handler or its clock. Only save() can be called there."
                )
            self._finish().ledger.roll_back()
            self._is_changing = False
        return self._kept[0]

    def copy(self) -> AgentState:
        """The state with a ledger of its own, to read without the lock. The engine is shared."""
        state = self._finish().draft()
        state.ledger = state.ledger.copy()
        return state

    def change[T](self, step: Callable[..., T], *arguments: Any) -> T:
        """Run `step(draft, *arguments)`, and keep the draft if it returns."""
        draft, mark = (self.state() if self._is_changing else self._kept[0]).draft(), None
        self._is_changing = True
        result = step(draft, *arguments)
        for event in draft.events:
            mark = draft.engine.stage(event, mark)  # type: ignore[union-attr]
        draft.ledger.undo, draft.events = [], []
        self._kept = draft, mark
        if mark is not None:
            self._finish()
        self._is_changing = False
        for message in draft.warnings:
            warn(message)
        return result

    def _finish(self) -> AgentState:
        state, mark = self._kept
        if mark is not None:
            state.engine.commit(mark)  # type: ignore[union-attr]
            self._kept = state, None
        return state

    def _is_nested(self) -> bool:
        """Whether a change is under way further up this thread's stack, not merely abandoned."""
        frames = traceback.walk_stack(sys._getframe(2).f_back)
        return any(
            f.f_code is Keeper.change.__code__ and f.f_locals["self"] is self for f, _ in frames
        )
