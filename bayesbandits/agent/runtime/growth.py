"""Carrying what an engine has learned into one with more features or more actions.

A new feature was 0 in every earlier row, and a new action had no rows. So the histories are
widened with zeros, and only a model whose own parameters changed has to be refitted. When a column
turns to ids its features go, and every model starts again from its rows.
"""

import copy
import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesbandits._backend import embedded, inline, pick
from bayesbandits.agent.runtime.engine import Engine
from bayesbandits.agent.runtime.tape import SCALARS
from bayesbandits.data.messages import warn
from bayesbandits.data.rows import Rows
from bayesbandits.data.space import Space
from bayesbandits.online.growth import grown_summary
from bayesbandits.online.history import History
from bayesbandits.online.learner import RowLayout, State
from bayesbandits.online.memory import Memory

Change = Callable[[np.ndarray], np.ndarray]  # of feature vectors (..., d)


@inline
def grown(old: Engine, space: Space, change: Change, keeps: bool) -> Engine:
    """An engine on `space`, into which `change` takes rows. Go on with only one of the two.

    `keeps` says whether every feature is still in its place.
    """
    slots, widths = old.core.space.n_actions, (len(old.space.columns), len(space.columns))
    if space.n_actions and slots and space.n_actions > slots:
        slots = _room_for(space.n_actions) if old.core.has_slots else space.n_actions
    elif keeps and widths[0] == widths[1] and _binds_alike(old, space):
        same = copy.copy(old)
        same.space = space
        return same
    new = Engine(old.policy, space, old.seed, slots)
    known, before = old.progress.current()
    before, told = pick(before, 0), old.progress.committed

    memory, fresh = new.progress.filed.memory, new.state
    new.rng, memory.words = old.rng, known.words
    hidden = before.learned.keys() - new.core.learners.keys()  # a core updates these by itself
    learned = {name: embedded(before.learned[name], fresh.learned[name]) for name in hidden}
    for name, learner in new.core.learners.items():
        history, wider = known.histories[name], memory.histories[name]
        rows = functools.partial(_some_rows, history, old.core.learners[name].layout, change)
        if not keeps:
            learned[name] = fresh.learned[name]._replace(is_worn=np.True_)
            continue
        learned[name], places = learner.grown(before.learned[name], fresh.learned[name], rows)
        if history.summary is not None and places is None:
            warn(
                f"The {name} model changed shape in a way that its summary of older rows cannot "
                "follow. It goes on from the rows in its history."
            )
        elif history.summary is not None and places is not None:
            size = learner.summary_size(learned[name])
            wider.summary = grown_summary(history.summary, places, size, wider.blocks)
            wider.folded_at = history.folded_at
    state = State(before.rounds, learned, new.core.grown_own(old.core, before.own, fresh.own))
    memory.lent = {key: _widened(known, memory, key[1], r, change) for key, r in known.lent.items()}
    state = _carry_rows(known, memory, pick(state, None), change)
    state = memory.refit(state, [name for name, one in state.learned.items() if one.is_worn.any()])
    new.progress.resume(state, memory, new.progress.queue, told, told, float(before.rounds))
    return new


@inline
def rewritten(old: Engine, change: Change) -> Engine:
    """An engine that had seen `change(x)` for every feature vector x. See `Engine.can_rewrite`."""
    new = old.copy()
    progress, (memory, filed, rounds, *_) = new.progress, new.progress.filed
    for name, history in memory.histories.items():
        x = history.rows.x[0, : history.count[0]]
        x[...] = memory.learners[name].layout.changed(x, change)
    memory.lent = {
        key: _widened(memory, memory, key[1], r, change) for key, r in memory.lent.items()
    }
    queue = RowLayout(new.space.width, 1, 3, SCALARS).changed(progress.queue, change)
    progress.resume(new.state, memory, queue, filed, progress.applied, rounds)
    new.refit()
    return new


def _binds_alike(old: Engine, space: Space) -> bool:
    """Whether no model picks its features by a category that has taken over spare ones."""
    if space.has_ids and space.ids != old.space.ids:
        return False
    if space.categories == old.space.categories:
        return True
    return old.policy.bind(replace(space, n_actions=old.core.space.n_actions)) == old.core


def _room_for(actions: int) -> int:
    """8, 32, 128, 256, 512, ...: each step up compiles again, so steps are few."""
    return next(n for n in (8, 32, 128, 1 << (actions - 1).bit_length()) if n >= actions)


def _some_rows(history: History, layout: RowLayout, widen: Change) -> tuple[Rows, Rows]:
    rows = pick(history.rows, np.s_[0, : min(history.count[0], 256)])
    return rows, rows._replace(x=layout.changed(rows.x, widen))


def _widened(old: Memory, new: Memory, name: str, rows: Rows, widen: Change) -> Rows:
    width = new.learners[name].layout.features  # only some learners take the ids
    x = old.learners[name].layout.changed(rows.x, lambda x: widen(x)[..., :width])
    return rows._replace(x=x)


def _carry_rows(old: Memory, new: Memory, state: State, widen: Change) -> State:
    """Copy the histories. Wider rows may have a lower bound, past which they are folded."""
    for name, history in old.histories.items():
        for first in range(0, history.count[0], new.room):
            span = np.s_[:, first : min(first + new.room, history.count[0])]
            wide = _widened(old, new, name, pick(history.rows, span), widen)
            new.histories[name].append(wide, history.time[span])
            state = new.fold(state)
    return state
