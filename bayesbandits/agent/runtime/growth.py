"""Carrying what an engine has learned into one with more features or more actions.

A new feature was 0 in every earlier row, and a new action had no rows. So the histories are
widened with zeros, and only a model whose own parameters changed has to be refitted.
"""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bayesbandits._backend import float64, pick
from bayesbandits.agent.runtime.engine import Engine
from bayesbandits.data.messages import warn
from bayesbandits.data.rows import Rows, Summary
from bayesbandits.data.space import Space, View
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.scaling import Scaling
from bayesbandits.online.history import History
from bayesbandits.online.learner import Learned
from bayesbandits.online.memory import State
from bayesbandits.policies.override import Anchor
from bayesbandits.policies.published.ensemble import EnsembleCore
from bayesbandits.policies.published.mlinucb import ImputingCore


@float64
def grown(old: Engine, space: Space) -> Engine:
    """An engine on `space`, which extends the old one's. The old engine is left as it was."""
    new = Engine(old.policy, space, old.seed)
    new.rng, new.memory.words = old.rng, old.memory.words
    before, state = old.state, new.state
    widths = len(old.space.columns), len(space.columns)
    stale = []
    state |= _carried_extras(old, new, before, state)
    for name in new.core.learners:
        history, fresh = old.memory.histories[name], state[name]
        places = _places(before[name], fresh.target, history, widths)
        state[name] = _carried(before[name], fresh, places)
        if places is None or len(places) < fresh.target.size:
            stale.append(name)
        _carry_summary(history, new.memory.histories[name], places, fresh.target.size, name)
    if "override" in state and isinstance(fresh_anchor := new.state["override"].extra, Anchor):
        reward = old.memory.histories["reward"]
        places = _places(before["reward"], state["reward"].target, reward, widths)
        anchor = _carried_anchor(before["override"].extra, fresh_anchor, places)
        state["override"] = state["override"]._replace(extra=anchor)
    state = _carry_rows(old, new, state, widths)
    events = old.backlog.events
    features = _widened(events[:, : 3 * widths[0]], *widths, copies=3)
    events = np.hstack([features, events[:, 3 * widths[0] :]])
    new.resume(state, old.backlog._replace(events=events), stale)
    return new


def _carried_extras(old: Engine, new: Engine, before: State, fresh: State) -> State:
    """The parts of a state that belong to no learner."""
    extras = {name: part for name, part in before.items() if name not in new.core.learners}
    if isinstance(new.core, ImputingCore):
        return {name: _embedded(part, fresh[name]) for name, part in extras.items()}
    if isinstance(new.core, EnsembleCore):
        # A network's inputs are the features, the action's code and a 1; a table row goes on.
        d, k, table = len(new.space.columns), new.space.n_actions or 0, np.array(fresh["table"])
        codes = range(d, d + (old.space.n_actions or 0))
        inputs = [*range(len(old.space.columns)), *codes, d + k]
        table[:, [*inputs, *range(d + k + 1, table.shape[1])]] = before["table"]
        for name in ("prior", "networks"):
            inner = np.array(fresh[name].inner)
            inner[inputs] = before[name].inner
            extras[name] = before[name]._replace(inner=inner)
        return extras | {"table": table}
    if any(
        jax.tree.map(np.shape, a) != jax.tree.map(np.shape, fresh[n]) for n, a in extras.items()
    ):
        raise ValueError(
            f"The state of {new.policy!r} cannot take on new actions or features. Name every "
            "action when creating the agent, and every level with categorical={column: [...]}."
        )
    return extras


def _places(old: Learned, new: Any, history: History, widths: tuple[int, int]) -> np.ndarray | None:
    """Where each coordinate of the old z lies in the new z; None if that cannot be told."""
    was = old.target
    if isinstance(new, LinearTarget):
        first = int(new.model.intercept)
        columns = range(len(was.columns))
        if isinstance(new.view, View) and new.view.picks is not None:
            columns = [new.view.picks.index(column) for column in was.view.picks]  # type: ignore[assignment]
        noise = [new.size - 1] * new.model.learns_noise
        return np.array([*range(first), *(first + j for j in columns), *noise], dtype=int)
    if was.program == new.program:
        return np.arange(new.size)
    if history.summary is None:
        return None
    # A user's model is likely to have grown along its sites' last positions. Check that it did.
    places, start = [], 0
    for (_, small), (_, large) in zip(
        *(t.program.outline.latents for t in (was, new)), strict=False
    ):
        grid = start + np.arange(math.prod(large)).reshape(large)
        places += grid[tuple(map(slice, small))].ravel().tolist()
        start += grid.size
    if (len(places), start) != (was.size, new.size):
        return None
    rng, z = np.random.default_rng(0), np.zeros(new.size)
    z[places] = rng.uniform(-1, 1, was.size)
    rows = Rows(*(column[0, : min(history.count[0], 256)] for column in history.rows))
    wide = rows._replace(x=_widened(rows.x, *widths))
    fits = was.weighted_log_likelihood(z[places], rows), new.weighted_log_likelihood(z, wide)
    return np.array(places) if np.isclose(*fits, rtol=1e-9) else None


def _carried(old: Learned, new: Learned, places: np.ndarray | None) -> Learned:
    """The old blocks in the new learner. Beliefs that no longer fit start from the prior."""
    same = places is not None and len(places) == new.target.size
    return new._replace(
        target=_carried_target(old.target, new.target, places),
        beliefs=_embedded(old.beliefs, new.beliefs) if same else new.beliefs,
        kept=_embedded(old.kept, new.kept),
        fresh=_embedded(old.fresh, new.fresh),
        refitted_at=old.refitted_at,
        extra=old.extra if same else new.extra,
    )


def _carried_target(old: Any, new: Any, places: np.ndarray | None) -> Any:
    """The old scaling, which a summary of older rows is tied to, with the new columns added."""
    if not isinstance(new.view, View):  # a learned projection, which gives new columns no weight
        new = replace(new, view=_embedded(old.view, new.view))
    if not isinstance(new, LinearTarget) or places is None:
        return new
    first, kept = int(new.model.intercept), places[: old.width]
    center, mean, scale = (np.array(part) for part in new.scaling[:3])
    is_open = [given is None for given in new.given[1]]
    if first and is_open[0]:
        scale[is_open] *= old.scaling.scale[0] / new.family.intercept_scale
    elif new.model.learns_noise:
        scale[is_open] *= old.scaling.noise
    center[kept[first:] - first], mean[kept], scale[kept] = old.scaling[:3]
    return replace(new, scaling=Scaling(center, mean, scale, old.scaling.noise))


def _carried_anchor(old: Anchor, new: Anchor, places: np.ndarray | None) -> Anchor:
    z: Any = np.array(new.z)
    if places is not None:
        z[places] = old.z
    return old._replace(target=_carried_target(old.target, new.target, places), z=z)


def _carry_summary(
    old: History, new: History, places: np.ndarray | None, size: int, name: str
) -> None:
    if old.summary is None:
        return
    if places is None:
        warn(
            f"The {name} model changed shape in a way that its summary of older rows cannot "
            "follow. It goes on from the rows in its history."
        )
        return
    short = len(places) - old.summary.score.shape[-1]  # a learned noise may have no coordinate here
    places, size, lead = places[: len(places) - short], size - short, (1, new.blocks)
    parts = Summary(*map(np.zeros, [(*lead, size, size), (*lead, size), lead, lead]))
    information, score, constant, weight = (part[:, : old.blocks] for part in parts)
    information[..., places[:, None], places], score[..., places] = old.summary[:2]
    constant[:], weight[:] = old.summary[2:]
    new.summary, new.folded_at = parts, old.folded_at.copy()


def _carry_rows(old: Engine, new: Engine, state: Any, widths: tuple[int, int]) -> Any:
    """Copy the histories. Wider rows may have a lower bound, past which they are folded."""
    histories, runs = new.memory.histories, pick(state, None)
    for name, history in old.memory.histories.items():
        copies = histories[name].rows.x.shape[-1] // max(widths[1], 1)
        for first in range(0, history.count[0], new.memory.room):
            span = slice(None), slice(first, min(first + new.memory.room, history.count[0]))
            rows = pick(history.rows, span)
            histories[name].append(
                rows._replace(x=_widened(rows.x, *widths, copies)), history.time[span]
            )
            runs = new.memory.fold(runs)
    return pick(runs, 0)


def _widened(x: np.ndarray, old: int, new: int, copies: int = 1) -> np.ndarray:
    """Pad each of the `copies` feature vectors that lie end to end in the last axis."""
    wide = np.zeros((*x.shape[:-1], copies, new))
    wide[..., :old] = x.reshape(*x.shape[:-1], copies, old)
    return wide.reshape(*x.shape[:-1], copies * new)


def _embedded(old: Any, new: Any) -> Any:
    """`new` with each leaf of `old` written into its leading corner."""

    known = dict(jax.tree.leaves_with_path(old))

    def embed(path: Any, leaf: np.ndarray) -> np.ndarray:
        leaf = np.array(leaf)
        if (small := known.get(path)) is not None:
            leaf[tuple(map(slice, small.shape))] = small
        return leaf

    return jax.tree.map_with_path(embed, new)
