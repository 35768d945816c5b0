"""Telling which rows of a log an agent has learned from, by their ids or by their contents."""

from typing import NamedTuple

import numpy as np

from bayesbandits.agent.ledger import ids
from bayesbandits.agent.ledger.rules import REWARD
from bayesbandits.agent.lookup import avoid_ids, recall
from bayesbandits.agent.state import AgentState
from bayesbandits.data.logs import Events

CHUNK_NUMBERS = 2**16
LEAST_REPEAT = 20  # fewer rows than this can equal earlier ones by chance


class Known(NamedTuple):
    """What an agent knows of the n rows of a log.

    Attributes:
        learned: How much of each it has learned, as `Feedback.learned` counts it.
        rows: Each one's row in the ledger, or −1.
        keys, prints: The hashes of their ids, if they have any, and of their contents.
    """

    learned: np.ndarray
    rows: np.ndarray
    keys: np.ndarray | None
    prints: np.ndarray


def recognise(state: AgentState, events: Events, checks: bool) -> Known:
    """Look a log's rows up. With `checks`, do not take its ids, or its lack of them, on trust."""
    if events.ids is None:
        prints, n = _fingerprints(events), len(events)
        found = _fitted_before(state, events, prints) if checks else np.zeros(n, bool)
        return Known(np.int8(REWARD) * found, np.broadcast_to(-1, n), None, prints)
    keys, states, rows = recall(state, events.ids)
    learned = (states >= ids.EXPIRED_WITH_COMPLIANCE).astype(np.int8) + (states == ids.COMPLETE)
    known = Known(learned, rows, keys, _fingerprints(events, keys))
    if checks:
        _refuse_reused_ids(state, events, known)
    return known


def remember(
    state: AgentState, events: Events, known: Known, is_new: np.ndarray, is_rewarded: np.ndarray
) -> None:
    """Note the rows of a log that have just been learned."""
    capacity, prints = (
        state.settings.max_ids,
        known.prints if is_new.all() else known.prints[is_new],
    )
    if events.ids is None or known.keys is None:
        prints = np.append(prints, _table_keys(known.prints)[-1:])
    elif is_new.any():
        states = np.where(is_rewarded[is_new], ids.COMPLETE, ids.COMPLIANCE)
        state.fitted = state.fitted.adding(known.keys[is_new], states, capacity)
        avoid_ids(state, events.ids)
    state.fingerprints = state.fingerprints.adding(prints, ids.COMPLETE, capacity)


def learned_rows(state: AgentState, events: Events) -> np.ndarray:
    """Which decisions of a log the agent has learned from.

    Without ids, rows are known by their content and their place in the table's index. Few-valued
    rows can match by chance, so the matches count only if they far outnumber those of the same
    rows in shuffled places.
    """
    if events.ids is not None:
        return recall(state, events.ids)[1] > ids.EXPIRED
    found, chance = _matches(state, events, _fingerprints(events))
    return found & (found.all() or found.sum() > chance + 4 * np.sqrt(2 * chance + 1))


def _fitted_before(state: AgentState, events: Events, prints: np.ndarray) -> np.ndarray:
    """The rows of a table without ids that have surely been fitted before.

    That is a table that was fitted before, at the top of this one; or else rows that match in
    their places and hardly ever in others.
    """
    found = np.zeros(len(events), dtype=bool)
    if len(state.fingerprints.young):
        matches, chance = _matches(state, events, prints)
        if chance <= matches.sum() / 100:
            found = matches
        ends = np.flatnonzero(state.fingerprints.get(_table_keys(prints)) != ids.UNSEEN)
        found[: ends.max(initial=-1) + 1] = True
    if found.sum() < LEAST_REPEAT:
        return np.zeros(len(events), dtype=bool)
    state.warnings += (
        f"{found.sum():,} rows of log were fitted before, and were skipped. If they are other "
        "decisions that only look the same, give log a column of ids, or pass id=None.",
    )
    return found


def _refuse_reused_ids(state: AgentState, events: Events, known: Known) -> None:
    """A column that looks like ids may number rows or users. Skipping by it would lose data."""
    _, rows, keys, prints = known
    was_fitted, is_held = state.fitted.get(keys) != ids.UNSEEN, rows >= 0
    differs = np.zeros(len(events), dtype=bool)
    differs[was_fitted] = state.fingerprints.get(prints[was_fitted]) == ids.UNSEEN
    if is_held.any():
        own, logged = state.ledger.contexts[rows[is_held]], events.context[is_held]
        differs[is_held] = ~(np.isclose(own, logged, 1e-3, 1e-3) | np.isnan(own + logged)).all(
            axis=1
        )
        if events.offers is None:
            differs[is_held] |= (
                state.ledger.proposals["action"][rows[is_held]] != events.proposed[is_held]
            )
    met, name = int((was_fitted | is_held).sum()), events.id_column
    if differs.sum() > met / 100 and "status" not in events.table.sources:
        raise ValueError(
            f"{met:,} rows of log have an {name!r} that this agent has met, but not with these "
            f"contents. If they are decision ids, pass id={name!r} to skip what was learned. If "
            "they only number rows or users, or start again each day, pass id=None."
        )


def _fingerprints(
    events: Events, keys: np.ndarray | None = None, places: np.ndarray | None = None
) -> np.ndarray:
    """A hash of each row's inputs and proposal, with its id, or else its reward and place."""
    chosen, offers = events.proposed, events.offers
    first_columns = sum(not column.is_added for column in events.encoder.context.columns or ())
    columns = [
        events.context[:, :first_columns],
        chosen if offers is None else offers.items[offers.starts[:-1] + chosen],
    ]
    if keys is None:
        columns.append(events.reward)
        keys = _places(events) if places is None else places
    tables = [column.reshape(len(events), -1) for column in columns if column.size]
    ends = np.cumsum([1, *(table.shape[1] for table in tables)])
    factors = np.split(ids.factors(ends[-1]), ends[:-1])
    hashes = keys * factors[0]
    for table, factor in zip(tables, factors[1:], strict=True):
        step = max(1, CHUNK_NUMBERS // table.shape[1])
        for first in range(0, len(table), step):
            with np.errstate(over="ignore"):  # single precision forgives a trip through text
                values = table[first : first + step].astype(np.float32)
            if table.shape[1] == 1 or events.encoder.has_gaps:
                values[np.isnan(values)] = np.inf
            hashes[first : first + step] += values.view(np.uint32) @ factor
    return np.left_shift(hashes, np.uint64(2), out=hashes)


def _table_keys(prints: np.ndarray) -> np.ndarray:
    """A key for a table's first row, its first two, and so on.

    Fingerprints are linear in their rows: unmixed, their sum would only count the clicks.
    """
    keys = prints >> np.uint64(29)
    keys ^= prints
    return np.left_shift(keys.cumsum(out=keys), np.uint64(2), out=keys)


def _matches(state: AgentState, events: Events, prints: np.ndarray) -> tuple[np.ndarray, int]:
    """Which rows match fitted ones, and how many do in shuffled places."""
    found = state.fingerprints.get(prints) != ids.UNSEEN
    if not found.any():
        return found, 0
    shuffled = _fingerprints(events, None, np.random.default_rng(0).permutation(_places(events)))
    return found, int((state.fingerprints.get(shuffled) != ids.UNSEEN).sum())


def _places(events: Events) -> np.ndarray:
    index = np.arange(len(events)) if events.table.index is None else np.asarray(events.table.index)
    if index.dtype.kind in "iu":
        return index.astype(np.int64, copy=False).view(np.uint64)
    return ids.keys_of(map(str, index), ids.text_key)
