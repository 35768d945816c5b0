"""Learning from a log, each decision once, and telling which rows have been learned."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bayesbandits.agent import memory
from bayesbandits.agent.intake import Intake
from bayesbandits.agent.settings import as_seconds
from bayesbandits.agent.state import State
from bayesbandits.data.actions import BLOCKED, IS_UNKNOWN, WAS_BLOCKED, Label
from bayesbandits.data.logs import AUTO, Events, read_log
from bayesbandits.data.tables import as_text, map_distinct
from bayesbandits.online.events import Event

CHUNK_NUMBERS = 2**18  # about as many features are encoded at once, which stay in the cache


def read(state: State, log: Any, **columns: Any) -> Events:
    """Read a log with this agent's actions, columns and categories, changing nothing."""
    assume = state.settings.assume_complied
    return read_log(log, state.encoder, state.actions, assume_complied=assume, **columns)


def fit(state: State, log: Any, **columns: Any) -> None:
    """Learn what is new in a log, then refit."""
    events = read(state, log, with_allowed=False, **columns)
    if not len(events):
        return
    ledger, intake = state.ledger, Intake(state)
    intake.encoder = events.encoder
    keys = None if events.ids is None else memory.keys_of(events.ids)
    prints = _fingerprints(events, keys)
    before = np.full(len(events), memory.UNSEEN)
    if events.ids is not None and keys is not None:
        before = ledger.states(events.ids, keys)
        if columns.get("id", AUTO) == AUTO:
            _refuse_row_numbers(state, events, prints[before != memory.UNSEEN])
    reward, is_open = settled_rewards(state, events, intake.now)
    usable = (events.taken != IS_UNKNOWN) & ~_report_pending(intake, events, before)
    compliance = usable & (before < memory.EXPIRED_WITH_COMPLIANCE)
    rewarded = usable & (before < memory.COMPLETE) & ~np.isnan(reward)
    engine = intake.prepare()
    assert engine is not None
    engine.check_reward(reward[rewarded], "A reward in the log")

    intake.commit(engine)
    rows = np.flatnonzero(compliance | rewarded)
    settles = rewarded | (compliance & ~is_open)
    engine.learn_many(_chunks(replace(events, reward=reward), rows, compliance, settles))
    state.fingerprints.add_many(prints[rows], memory.COMPLETE)
    if events.ids is not None and keys is not None:
        states = np.where(rewarded, memory.COMPLETE, memory.COMPLIANCE)
        ledger.memory.add_many(keys[rows], states[rows])
        if len(rows) and ledger.stream in "".join(events.ids):
            ledger.leave_stream()
    followed = events.taken == events.proposed
    for name, mask in {
        "complied": compliance & followed,
        "overridden": compliance & ~followed,
        "rewards": rewarded,
        "fitted": compliance | rewarded,
        "skipped": ~(compliance | rewarded),
    }.items():
        ledger.counts[name] += int(mask.sum())


def learned_rows(state: State, events: Events) -> np.ndarray:
    """Which decisions of a log the agent has learned from.

    Without ids, rows are known by their content and their place in the table's index. Few-valued
    rows can match by chance, so the matches count only if they far outnumber those of the same
    rows in shuffled places.
    """
    if events.ids is not None:
        return state.ledger.states(events.ids, memory.keys_of(events.ids)) > memory.EXPIRED
    places = _places(events)
    found, by_chance = (
        state.fingerprints.get_many(_fingerprints(events, None, labels)) != memory.UNSEEN
        for labels in (places, np.random.default_rng(0).permutation(places))
    )
    chance = by_chance.sum()
    return found & (found.all() or found.sum() > chance + 4 * np.sqrt(2 * chance + 1))


def _chunks(
    events: Events, rows: np.ndarray, compliance: np.ndarray, settles: np.ndarray
) -> Iterator[Event]:
    """The events of some rows, in order, a bounded number at a time."""
    step = max(256, CHUNK_NUMBERS >> len(events.encoder.terms).bit_length())
    for first in range(0, len(rows), step):
        at = rows[first : first + step]
        action, taken = events.proposed[at], events.taken[at]
        x = taken_x = center = events.features(at)
        if events.offers is not None:
            taken_x = events.features(at, np.maximum(taken, 0))
            starts = events.offers.starts
            piece = max(1, 16 * step // (starts[at + 1] - starts[at]).max())
            center = np.vstack(
                [_centers(events, at[i : i + piece]) for i in range(0, len(at), piece)]
            )
        outcome = (taken == action, events.reward[at], compliance[at], settles[at])
        yield Event(x, taken_x, center, action, taken, *np.array(outcome, dtype=float))


def _centers(events: Events, rows: np.ndarray) -> np.ndarray:
    """The mean features of each decision's allowed candidates."""
    offered, allowed = events.candidates(rows)
    allowed[np.arange(len(rows)), events.proposed[rows]] = True
    return np.einsum("nk,nkd->nd", allowed / allowed.sum(axis=1, keepdims=True), offered)


def settled_rewards(state: State, events: Events, now: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's final reward, NaN if it has none, and which rows may still get one."""
    settings, table = state.settings, events.table
    roles = table.sources.keys() - events.encoder.context.names
    status = table["status"].astype(object) if "status" in roles else np.array(None)
    is_open = (status == "pending") & np.isnan(events.reward)
    if settings.reward_window is None:
        return events.reward, is_open
    if "time" in roles and not np.isin(status, ["learned", "expired", "pending"]).all():
        is_open |= _times(events) + settings.reward_window > now
    blank = np.isnan(events.reward) & (status != "expired") & (settings.default_reward is not None)
    reward = np.where(blank, settings.default_reward or 0.0, events.reward)
    return np.where(is_open, np.nan, reward), is_open


def _times(events: Events) -> np.ndarray:
    def seconds(value: Any) -> float:
        try:
            return as_seconds(value)
        except ValueError:
            raise ValueError(f"holds {value!r}, not seconds or a datetime. Convert it.") from None

    values = events.table["time"]
    if values.dtype.kind == "M":
        values = values.astype("datetime64[us]").astype(object)
    return map_distinct(values, seconds, lambda row: events.table.where("time", row))


def _report_pending(intake: Intake, events: Events, before: np.ndarray) -> np.ndarray:
    """Treat the rows of decisions that the agent is waiting on as feedback, and mark them."""
    state, marked = intake.state, np.zeros(len(events), dtype=bool)
    for row in np.flatnonzero(before != memory.UNSEEN).tolist():
        assert events.ids is not None
        if (entry := state.ledger.pending.get(events.ids[row])) is None:
            continue
        marked[row] = True
        own = {as_text(label): label for label in entry.labels}
        proposed = _label(state, events, row, events.proposed[row])
        if own.get(as_text(proposed)) != entry.labels[entry.action]:
            raise ValueError(
                f"log says that decision {entry.id!r} proposed {proposed!r}, but it proposed "
                f"{entry.labels[entry.action]!r}."
            )
        reward, position = float(events.reward[row]), events.taken[row]
        if state.settings.reward_window is not None and entry.feedback.reward is not None:
            reward = np.nan  # a log holds totals, which must not be added again
        if position == IS_UNKNOWN:
            if not np.isnan(reward):
                intake.add(entry.id, np.nan, reward)
            continue
        taken, features = _label(state, events, row, position), None
        if events.offers is not None and position >= 0 and as_text(taken) not in own:
            item = events.offers.items[events.offers.starts[row] + position]
            features = {k: v[0] for k, v in events.encoder.items.decode(item[None]).items()}
        intake.add(entry.id, own.get(as_text(taken), taken), reward, features)
    intake.repeats = 0
    return marked


def _label(state: State, events: Events, row: int, position: int) -> Label:
    if position == WAS_BLOCKED:
        return BLOCKED
    if events.offers is not None:
        return events.offers.labels[events.offers.starts[row] + position]
    assert state.actions is not None
    return state.actions.labels[position]


def _refuse_row_numbers(state: State, events: Events, prints: np.ndarray) -> None:
    """A column called "id" may only number a file's rows. Skipping by it would lose data."""
    if not len(prints) or events.id_column != "id" or "status" in events.table.sources:
        return
    strangers = state.fingerprints.get_many(prints) == memory.UNSEEN
    if events.table["id"].dtype.kind in "iuf" and strangers.mean() > 0.01:
        raise ValueError(
            f"{len(prints):,} rows of log have an 'id' that this agent has met, but not with these "
            "contents. If they are decision ids, pass id='id' to skip what was learned. If they "
            "only number rows or users, pass id=None."
        )


def _places(events: Events) -> np.ndarray:
    index = np.arange(len(events)) if events.table.index is None else np.asarray(events.table.index)
    return index.astype(np.uint64) if index.dtype.kind in "iu" else memory.keys_of(map(str, index))


def _fingerprints(
    events: Events, keys: np.ndarray | None, places: np.ndarray | None = None
) -> np.ndarray:
    """A hash of each row's inputs and proposal, with its id, or else its reward and place."""
    chosen, offers = events.proposed, events.offers
    columns = [
        events.context,
        chosen if offers is None else offers.items[offers.starts[:-1] + chosen],
    ]
    if keys is None:
        columns.append(events.reward)
        keys = _places(events) if places is None else places
    tables = [column.reshape(len(events), -1) for column in columns if column.size]
    ends = np.cumsum([1, *(table.shape[1] for table in tables)])
    factors = np.split(memory.keys_of(map(str, range(ends[-1]))) | np.uint64(1), ends[:-1])
    hashes, step = keys * factors[0], max(1, CHUNK_NUMBERS // ends[-1])
    for table, factor in zip(tables, factors[1:], strict=True):
        for first in range(0, len(table), step):
            with np.errstate(over="ignore"):  # single precision forgives a trip through text
                values = table[first : first + step].astype(np.float32)
            values[np.isnan(values)] = np.inf
            hashes[first : first + step] += np.einsum("nj,j->n", values.view(np.uint32), factor)
    return hashes << np.uint64(2)
