"""Making decisions: one, the top few, or a batch."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from bayesbandits import _checks
from bayesbandits.agent.decision import Decision, as_id
from bayesbandits.agent.entry import EXPIRED, Entry
from bayesbandits.agent.memory import UNSEEN, key_of
from bayesbandits.agent.runtime.engine import Engine
from bayesbandits.agent.state import State
from bayesbandits.data.actions import Actions, as_labels
from bayesbandits.data.columns import Columns
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.logs import no_items
from bayesbandits.data.messages import warn

CHUNK_NUMBERS = 2**22  # the most features of a batch that are encoded at once


class Request(NamedTuple):
    """The checked inputs of one decision, with the encoder that has read them."""

    encoder: Encoder
    context: np.ndarray
    items: np.ndarray | None
    actions: Actions
    allowed: np.ndarray


def read_request(state: State, context: Any, candidates: Any, allowed: Any) -> Request:
    """Check the inputs of one decision, changing nothing."""
    items, item_columns, actions = _read_candidates(state, candidates)
    raw, columns = state.encoder.context.read_row(context, "context")
    encoder = state.encoder.updated(columns, item_columns)
    return Request(encoder, raw, items, actions, actions.mask(allowed))


def decide(state: State, request: Request, propensities: bool | None, id: Any) -> Decision:
    """Make one decision."""
    encoder, context, items, actions, allowed = request
    if id is not None:
        id = _unused_id(state, id)
    now, engine = state.now(), state.engine_for(encoder)
    state.adopt(encoder, engine, now)
    x = encoder.features(context, items)
    if _is_explicit(state, propensities):
        chosen, each = _draw(state, engine, x[None], allowed[None])
        action, probabilities = int(chosen[0]), each[0]
    else:
        action, probabilities = engine.choose(x, allowed), None
    entry = Entry(id, now, encoder, context, items, actions.labels, allowed, action, probabilities)
    return _issue(state, [entry])[0]


def decide_top(state: State, request: Request, k: int, propensities: bool | None) -> list[Decision]:
    """Fill k slots in turn, each from the actions that the earlier slots left."""
    encoder, context, items, actions, allowed = request
    if _checks.count("k", k) > allowed.sum():
        raise ValueError(f"k is {k}, but only {allowed.sum()} actions are allowed.")
    now, engine = state.now(), state.engine_for(encoder)
    state.adopt(encoder, engine, now)
    x = encoder.features(context, items)
    if not (explicit := _is_explicit(state, propensities)):
        ranking = np.lexsort((engine.rng.random(len(allowed)), -engine.scores(x, allowed)))
    decisions = []
    for slot in range(k):
        if explicit:
            chosen, each = _draw(state, engine, x[None], allowed[None])
        action, shares = (int(chosen[0]), each[0]) if explicit else (int(ranking[slot]), None)
        entry = Entry("", now, encoder, context, items, actions.labels, allowed, action, shares)
        decisions += _issue(state, [entry])
        allowed = allowed & (np.arange(len(allowed)) != action)
    return decisions


def decide_batch(
    state: State, contexts: Any, candidates: Any, allowed: Any, propensities: bool | None
) -> list[Decision]:
    """Make an independent decision for each context."""
    items, item_columns, actions = _read_candidates(state, candidates, stacked=True)
    stacked = items is not None and items.ndim == 3
    if contexts is None and items is not None and stacked:
        contexts = len(items)
    if isinstance(contexts, Integral):
        _, columns = state.encoder.context.read_row(None, "contexts")
        raw = np.empty((_checks.count("contexts", contexts, least=0), 0))
    elif isinstance(contexts, list | tuple) and not contexts:
        return []
    else:
        raw, columns, _ = state.encoder.context.read(contexts, "contexts")
    if items is not None and stacked and len(items) != len(raw):
        raise ValueError(f"candidates has {len(items)} sets of rows for {len(raw)} contexts.")
    if not len(raw):
        return []
    encoder, masks = (
        state.encoder.updated(columns, item_columns),
        _masks(actions, allowed, len(raw)),
    )
    now, engine = state.now(), state.engine_for(encoder)
    state.adopt(encoder, engine, now)
    k, explicit = len(actions.labels), _is_explicit(state, propensities)
    step = max(1, CHUNK_NUMBERS // (1 + len(encoder.terms) * (1 if items is None else k)))
    offered = (
        items if items is None or stacked else np.broadcast_to(items, (len(raw), *items.shape))
    )
    decisions = []
    for first in range(0, len(raw), step):
        rows = slice(first, first + step)
        if offered is None:
            x = encoder.features(raw[rows])
        else:
            x = encoder.features(raw[rows, None], offered[rows])
        mask = np.array(masks[rows]) if allowed is not None else np.tile(masks[0], (len(x), 1))
        chosen, each = (
            _draw(state, engine, x, mask) if explicit else (engine.choose_batch(x, mask), None)
        )
        entries = map(
            Entry,
            *map(repeat, ("", now, encoder)),
            _copies(raw[rows]),
            _copies(items[rows]) if items is not None and stacked else repeat(items),
            repeat(actions.labels),
            masks[rows],
            chosen.tolist(),
            repeat(None) if each is None else _copies(each),
        )
        decisions += _issue(state, list(entries))
    if state.hears_rewards and decisions[0]._entry.status == EXPIRED:
        warn(
            "This batch is more than the agent may hold pending, so part of it has already expired "
            "and its feedback will not be learned. Raise max_pending and max_megabytes."
        )
    return decisions


def probabilities_of(
    state: State, engine: Engine, x: np.ndarray, allowed: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The distribution (n, K) to draw n decisions from: the policy's, lifted to the floor."""
    shares = engine.probabilities(x, allowed, rng)
    count = allowed.sum(axis=1, keepdims=True)
    floor = np.minimum(state.settings.propensity_floor, 1 / count)
    return (1 - count * floor) * shares / shares.sum(axis=1, keepdims=True) + floor * allowed


def _is_explicit(state: State, propensities: bool | None) -> bool:
    """Whether to work out each action's probability first, and then draw from those."""
    wanted = state.settings.propensities if propensities is None else propensities
    return wanted or state.settings.propensity_floor > 0


def _draw(state: State, engine: Engine, x: np.ndarray, allowed: np.ndarray) -> tuple[Any, Any]:
    probabilities = probabilities_of(state, engine, x, allowed, engine.rng)
    totals = probabilities.cumsum(axis=1)
    points = (1 - engine.rng.random((len(x), 1))) * totals[:, -1:]
    return (totals < points).sum(axis=1), probabilities


def _issue(state: State, entries: list[Entry]) -> list[Decision]:
    state.ledger.add(entries)
    state.trim()
    return list(map(Decision, entries))


def _copies(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Each row on its own, so that one decision that stays pending does not keep a batch alive."""
    return map(np.ndarray.copy, rows)


def _unused_id(state: State, id: Any) -> str:
    id, ledger = as_id(id), state.ledger
    if ledger.get(id) or ledger.memory.get(key_of(id)) != UNSEEN:
        raise ValueError(f"id {id!r} has been used before. Each decision needs its own.")
    return id


def _read_candidates(
    state: State, candidates: Any, stacked: bool = False
) -> tuple[np.ndarray | None, Columns, Actions]:
    """The items as read, (K, q) or if `stacked` perhaps (n, K, q); their columns; their labels."""
    if state.actions is not None:
        if candidates is not None:
            raise ValueError(
                "This agent has named actions, so it takes no candidates. Narrow its choice with "
                "allowed=, or create an agent without actions=."
            )
        return None, no_items(state.encoder), state.actions
    if candidates is None:
        raise ValueError(
            "This agent has no named actions, so it needs candidates=, a row for each. To name "
            "the actions instead, create it with actions=[...]."
        )
    shape = candidates.shape if stacked and getattr(candidates, "ndim", 0) == 3 else None
    if shape is not None:
        candidates = candidates.reshape(shape[0] * shape[1], shape[2])
    if hasattr(candidates, "__len__") and not len(candidates):
        raise ValueError("candidates is empty: there must be at least one row to choose.")
    items, columns, index = state.encoder.items.read(candidates, "candidates")
    if not items.size:
        raise ValueError(f"candidates needs at least one row and one column, got {items.shape}.")
    if shape is not None:
        return items.reshape(shape), columns, _numbered(shape[1])
    if index is None:
        return items, columns, _numbered(len(items))
    return items, columns, Actions(as_labels(index, "The index of candidates"))


@lru_cache(maxsize=256)
def _numbered(count: int) -> Actions:
    return Actions(range(count))


def _masks(actions: Actions, allowed: Any, n: int) -> Sequence[np.ndarray]:
    """A mask for each of n decisions, from one `allowed` for all or one for each."""
    if hasattr(allowed, "columns"):
        allowed = allowed.to_dict("records") if hasattr(allowed, "iloc") else allowed.to_dicts()
    rows = allowed.tolist() if hasattr(allowed, "tolist") and allowed.dtype != bool else allowed
    if not isinstance(rows, list | tuple | np.ndarray) or all(map(np.isscalar, rows)):
        return [actions.mask(allowed)] * n
    if len(rows) != n:
        raise ValueError(f"allowed has {len(rows)} rows for {n} contexts.")
    masks = []
    for i, row in enumerate(rows):
        try:
            masks.append(actions.mask(row))
        except (ValueError, TypeError) as error:
            raise type(error)(f"Row {i}: {error}") from None
    return masks
