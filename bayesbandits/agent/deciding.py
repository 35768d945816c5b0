"""Making decisions: one, a batch, or slates."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any
from zlib import crc32

import numpy as np

from bayesbandits import _checks
from bayesbandits.agent import learning
from bayesbandits.agent.decision import NO_SLATE, Decision, Decisions, as_id
from bayesbandits.agent.ledger import ids
from bayesbandits.agent.ledger.rules import some
from bayesbandits.agent.ledger.store import Proposal, row_bytes
from bayesbandits.agent.lookup import recall, remembered
from bayesbandits.agent.offering import Request, Requests
from bayesbandits.agent.runtime.engine import Engine
from bayesbandits.agent.slots import as_offered, steps_among, with_slots
from bayesbandits.agent.state import AgentState
from bayesbandits.data.cells import unpadded
from bayesbandits.data.messages import shown
from bayesbandits.data.tables import as_column, objects

CHUNK_NUMBERS = 2**22  # the most features of a batch that are encoded at once
FULL_DRAWS_UP_TO = 2**15  # distinct offers × actions; larger batches take fewer draws for each


def decide(
    state: AgentState, request: Request, now: float, propensities: bool | None, id: Any
) -> Decision:
    """Make one decision."""
    (encoder, context, unlisted, menu), ledger = request, state.ledger
    size = row_bytes(encoder.context, menu, id is not None)
    if id is not None:
        id = as_id(id)
        if ledger.find(id) is not None or remembered(state, id) != ids.UNSEEN:
            raise _used(id)
    engine, x = state.adopt(encoder), encoder.rows(context, menu.items, unlisted, menu.unlisted)
    if _is_explicit(state, propensities):
        chosen, each = _draw(state, engine, x[None], menu.allowed[None])
        action, shares, propensity = int(chosen[0]), each[0], each[0, chosen[0]]
    else:
        action, shares, propensity = engine.choose(x, menu.allowed), None, math.nan
    item = b"" if menu.items is None else menu.items[action].tobytes()
    serial, check = ledger.serial, crc32(context.tobytes() + item, action)
    made = Proposal(now, action, propensity, size, ledger.stream, check, state.order)
    ledger.append(made, context, menu, id, unlisted)
    state.counts["decisions"] += 1
    learning.trim(state)
    id, inputs = id or ids.issued_id(ledger.stream, serial, check), (encoder, context, unlisted)
    return Decision(id, now, action, menu, shares, inputs, serial, ledger.token)


def decide_batch(
    state: AgentState, requests: Requests, now: float, propensities: bool | None, own_ids: Any
) -> Decisions:
    """Make an independent decision for each context."""
    own_ids = None if own_ids is None else _unused_ids(state, own_ids, requests)
    chosen, menu = np.empty(len(requests.rows), int), requests.menu
    shares = (
        np.empty((len(chosen), len(menu.labels))) if _is_explicit(state, propensities) else None
    )
    for at, engine, x, allowed in _chunks(state, requests):
        if shares is None:
            chosen[at] = engine.choose_batch(x, allowed)
        else:
            chosen[at], shares[at] = _draw(state, engine, x, allowed)
    return _issue(state, requests, now, chosen, shares, requests.menus(menu.allowed), own_ids)


def decide_top(
    state: AgentState, requests: Requests, now: float, propensities: bool | None, k: int
) -> Decisions:
    """Fill k slots for each context in turn, each from the actions that earlier slots left."""
    n, count = len(requests.rows), len(requests.menu.labels)
    if _checks.count("k", k) > (fewest := requests.menu.allowed.sum(axis=-1).min(initial=count)):
        raise ValueError(f"k is {k}, but only {fewest} actions are allowed.")
    chosen, masks = np.empty((n, k), int), np.empty((n, k, count), bool)
    shares = np.empty((n, k, count)) if _is_explicit(state, propensities) else None
    encoder = with_slots(requests.encoder, state.policy, k - 1)
    requests, steps = requests._replace(encoder=encoder), steps_among(encoder, k)
    for at, engine, x, allowed in _chunks(state, requests, len(steps)):
        if shares is None:
            views = [partial(as_offered, encoder, slot=step) for step in steps]
            scores, lots = engine.scores(x, allowed, views), engine.rng.random((len(x), count))
        for slot in range(k):
            masks[at, slot] = allowed
            if shares is None:
                own = np.where(allowed, scores[:, bisect(steps, slot) - 1], -np.inf)
                chosen[at, slot] = np.where(own == own.max(1, keepdims=True), lots, -1).argmax(1)
            else:
                offers = as_offered(encoder, x, slot)
                chosen[at, slot], shares[at, slot] = _draw(state, engine, offers, allowed)
            allowed = allowed & (np.arange(count) != chosen[at, slot, None])
    menus = np.column_stack([requests.menus(masks[:, slot]) for slot in range(k)]).ravel()
    flat = None if shares is None else shares.reshape(n * k, count)
    return _issue(state, requests, now, chosen.ravel(), flat, menus, None, k)


def probabilities_of(
    state: AgentState, engine: Engine, x: np.ndarray, allowed: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The distribution (n, K) to draw n decisions from: the policy's, lifted to the floors."""
    if allowed.size <= FULL_DRAWS_UP_TO or len(x) == 1:
        shares = engine.probabilities(x, allowed, rng)
    else:
        _, first, which = np.unique(ids.row_hashes(x) ^ ids.row_hashes(allowed) >> 1, True, True)
        size = len(first) * allowed.shape[1]
        draws = 2048 if size <= FULL_DRAWS_UP_TO else 512 if size <= 8 * FULL_DRAWS_UP_TO else 128
        shares = engine.probabilities(x[first], allowed[first], rng, draws)[which]
    floors = allowed * state.settings.floors(state.actions)
    floors /= np.maximum(floors.sum(axis=1, keepdims=True), 1)
    free = np.maximum(1 - floors.sum(axis=1, keepdims=True), 0)
    return floors + free * shares / shares.sum(axis=1, keepdims=True)


def slices(requests: Requests, numbers: int = 0) -> Iterator[slice]:
    """A batch in parts of a bounded size, given any further `numbers` that each action takes."""
    count, width = len(requests.menu.labels), requests.encoder.width
    each = 1 + width * (1 if requests.menu.items is None else count) + numbers * count
    step = 2 ** max(0, (CHUNK_NUMBERS // each).bit_length() - 1)
    return (slice(first, first + step) for first in range(0, len(requests.rows), step))


def _chunks(
    state: AgentState, requests: Requests, numbers: int = 0
) -> Iterator[tuple[slice, Engine, Any, Any]]:
    for at in slices(requests, numbers):
        yield at, state.adopt(requests.encoder), *requests.offers(at)


def _is_explicit(state: AgentState, propensities: bool | None) -> bool:
    """Whether to work out each action's probability first, and then draw from those."""
    wanted = state.settings.propensities if propensities is None else propensities
    return wanted or bool(state.settings.propensity_floor)


def _draw(state: AgentState, engine: Engine, x: np.ndarray, allowed: np.ndarray) -> tuple[Any, Any]:
    probabilities = probabilities_of(state, engine, x, allowed, engine.rng)
    totals = probabilities.cumsum(axis=1)
    points = (1 - engine.rng.random((len(x), 1))) * totals[:, -1:]
    return (totals < points).sum(axis=1), probabilities


def _issue(
    state: AgentState,
    requests: Requests,
    now: float,
    chosen: np.ndarray,
    shares: np.ndarray | None,
    menus: np.ndarray,
    own_ids: np.ndarray | None,
    slots: int | None = None,
) -> Decisions:
    """Put a batch's decisions into the ledger; with `slots`, so many in a row for each context."""
    ledger, n = state.ledger, len(chosen)
    rows, contexts, unlisted = requests.rows, requests.contexts, requests.unlisted
    serials = ledger.serial + np.arange(n)
    slate: tuple[Any, Any] = NO_SLATE
    check = ids.row_hashes(contexts)
    if (items := requests.menu.items) is not None:
        check += ids.row_hashes(items if items.ndim == 3 else items[None])
    check >>= np.uint64(32)
    if slots is not None:
        owner, slot = np.divmod(np.arange(n), slots)
        rows, contexts, unlisted, check = some((rows, contexts, unlisted, check), owner)
        first = (serials - slot).astype("u8")
        slate = ids.issued_key(np.full(n, ledger.stream, "u8"), first, check) >> 2, slot
    size = n and row_bytes(requests.encoder.context, menus[0], own_ids is not None)
    propensity = math.nan if shares is None else shares[np.arange(n), chosen]
    check = (check + chosen.astype("u8")) % 2**32
    numbers = now, chosen, propensity, size, ledger.stream, check, state.order, 1.0, *slate
    made = Proposal(*(np.broadcast_to(column, n) for column in numbers))
    if n:
        ledger.append(made, contexts, menus, own_ids, unlisted)
        state.counts["decisions"] += n
        learning.trim(state)
    if n > ledger.pending and state.hears_rewards:
        state.warnings += (
            "This batch is more than the agent may hold pending, so part of it has already expired "
            "and its feedback will not be learned. Raise max_pending and max_megabytes.",
        )
    inputs = contexts, unlisted, requests.encoder
    return Decisions(rows, serials, made, own_ids, menus, shares, *inputs, ledger.token)


def _unused_ids(state: AgentState, given: Any, requests: Requests) -> np.ndarray:
    if (
        isinstance(given, str | dict | set)
        or not hasattr(given, "__len__")
        or len(given) != len(requests.index)
    ):
        raise ValueError(
            f"ids must be a list with an id for each of the {len(requests.index)} contexts, "
            f"got {shown(given)}."
        )
    wanted = [as_id(id, "One of ids") for id in as_column(given)[requests.rows].tolist()]
    if len(set(map(unpadded, wanted))) < len(wanted):
        raise _used(Counter(map(unpadded, wanted)).most_common(1)[0][0])
    if (is_used := recall(state, wanted)[1] != ids.UNSEEN).any():
        raise _used(wanted[is_used.argmax()])
    return objects(wanted)


def _used(id: str) -> ValueError:
    return ValueError(f"id {id!r} has been used before. Each decision needs its own.")
