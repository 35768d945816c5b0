"""Telling which rows of a log an agent has learned from, by their ids or by their contents."""

import numpy as np

from bayesbandits.agent.ledger import ids
from bayesbandits.agent.lookup import recall
from bayesbandits.agent.state import AgentState
from bayesbandits.data.logs import Events

CHUNK_NUMBERS = 2**16
LEAST_REPEAT = 20  # fewer rows than this can equal earlier ones by chance


def learned_rows(state: AgentState, events: Events) -> np.ndarray:
    """Which decisions of a log the agent has learned from.

    Without ids, rows are known by their content and their place in the table's index. Few-valued
    rows can match by chance, so the matches count only if they far outnumber those of the same
    rows in shuffled places.
    """
    if events.ids is not None:
        return recall(state, events.ids)[1] > ids.EXPIRED
    found, chance = _matches(state, events, fingerprints(events))
    return found & (found.all() or found.sum() > chance + 4 * np.sqrt(2 * chance + 1))


def known_without_ids(state: AgentState, events: Events, prints: np.ndarray) -> np.ndarray:
    """How far each row of a table without ids was learned. Only what is sure counts as learned.

    That is a table that was fitted before, at the top of this one; or else rows that match in
    their places and hardly ever in others.
    """
    found = np.zeros(len(events), dtype=bool)
    if len(state.fingerprints.young):
        matches, chance = _matches(state, events, prints)
        if chance <= matches.sum() / 100:
            found = matches
        ends = np.flatnonzero(state.fingerprints.get(digests(prints)) != ids.UNSEEN)
        found[: ends.max(initial=-1) + 1] = True
    if found.sum() < LEAST_REPEAT:
        return np.full(len(events), ids.UNSEEN)
    state.warnings += (
        f"{found.sum():,} rows of log were fitted before, and were skipped. If they are other "
        "decisions that only look the same, give log a column of ids, or pass id=None.",
    )
    return np.where(found, ids.COMPLETE, ids.UNSEEN)


def refuse_reused_ids(
    state: AgentState, events: Events, keys: np.ndarray, prints: np.ndarray, rows: np.ndarray
) -> None:
    """A column that looks like ids may number rows or users. Skipping by it would lose data."""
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


def digests(prints: np.ndarray) -> np.ndarray:
    """A key for each first part of a table: its first row, its first two, and so on."""
    return np.cumsum(prints) + np.uint64(4)


def fingerprints(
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
            values[np.isnan(values)] = np.inf
            hashes[first : first + step] += np.einsum("nj,j->n", values.view(np.uint32), factor)
    return hashes << np.uint64(2)


def _matches(state: AgentState, events: Events, prints: np.ndarray) -> tuple[np.ndarray, int]:
    """Which rows match fitted ones, and how many do in shuffled places."""
    found = state.fingerprints.get(prints) != ids.UNSEEN
    if not found.any():
        return found, 0
    shuffled = fingerprints(events, None, np.random.default_rng(0).permutation(_places(events)))
    return found, int((state.fingerprints.get(shuffled) != ids.UNSEEN).sum())


def _places(events: Events) -> np.ndarray:
    index = np.arange(len(events)) if events.table.index is None else np.asarray(events.table.index)
    if index.dtype.kind in "iu":
        return index.astype(np.uint64)
    return ids.keys_of(map(str, index), ids.text_key)
