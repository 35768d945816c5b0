"""Learning from a log, each part of each decision once."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bayesbandits.agent import intake, learning, open_windows, repeats
from bayesbandits.agent.ledger import rules
from bayesbandits.agent.ledger.rules import MANY, Feedback
from bayesbandits.agent.ledger.store import Proposal, row_bytes
from bayesbandits.agent.slots import with_slots
from bayesbandits.agent.state import AgentState
from bayesbandits.data.actions import IS_UNKNOWN, NOT_GIVEN, LabelReader
from bayesbandits.data.logs import AUTO, Events, read_log
from bayesbandits.data.menus import Menu
from bayesbandits.data.messages import listed
from bayesbandits.data.tables import Table, objects, read_numbers, read_times
from bayesbandits.estimation.slates import logged_slates

NOTHING_TAKEN = (
    "log column {!r} is blank or unknown in every row, so its rewards teach nothing. Fill it in; "
    "if every proposal was followed, name the column of proposals with taken=."
)


def read(state: AgentState, log: Any, **columns: Any) -> Events:
    """Read a log with this agent's actions, columns and categories, changing nothing."""
    assume, encoder = state.settings.assume_complied, state.encoder.with_fixed_centres()
    return read_log(log, encoder, state.actions, assume_complied=assume, **columns)


def fit(state: AgentState, log: Any, columns: dict[str, Any]) -> None:
    """Learn what is new in a log, then refit. `columns` holds the arguments of `Agent.fit`."""
    keeps, assume = columns["reason"] is not None, state.settings.assume_complied
    events = read_log(
        log, state.reader(), state.actions, assume_complied=assume, with_extras=keeps, **columns
    )
    if not (n := len(events)):
        return
    names, is_own_log = events.encoder.context.names, "status" in events.unused
    if names and columns["context"] is None and state.engine is None and not is_own_log:
        state.warnings += (
            f"fit took these columns as the context: {listed(names)}. If any of them was not known "
            "when deciding, make a new agent. Pass context=[...] to name the context.",
        )
    if events.taken.max() == IS_UNKNOWN and not is_own_log and not np.isnan(events.reward).all():
        state.warnings += (NOTHING_TAKEN.format(columns["taken"]),)
    slots = -1 if (slates := logged_slates(events)) is None else slates.slot
    events = replace(events, encoder=with_slots(events.encoder, state.policy, np.max(slots)))
    engine, now = state.adopt(events.encoder), state.now()
    known = repeats.recognise(state, events, checks=columns["id"] == AUTO)
    reward, is_open = _settled_rewards(state, events, now)
    is_reported, report = _report_held(state, events, known.rows), (events.taken, reward, math.nan)
    old = Feedback(learned=MANY.where(is_reported, rules.REWARD, known.learned))
    new = rules.merged(old, events.proposed, report, False, False, MANY)[0]
    is_new, is_rewarded = new.learned > old.learned, new.learned == rules.REWARD
    is_missing = is_new & ~is_open & ~is_rewarded
    new = new._replace(status=MANY.where(is_missing, rules.DROPPED, new.status))
    engine.check_reward(reward[is_new & is_rewarded], "A reward in the log")

    order = state.order + _ranks(events, is_new)
    state.counts["fitted"] += (fitted := MANY.count(is_new))
    state.counts["skipped"] += n - fitted
    outcomes = reward, order, is_open
    compliance, settles, reward = learning.tally(state, events.proposed, old, new, MANY)
    if (revived := is_new & (known.rows >= 0)).any():
        _update_expired(state, known.rows[revived], rules.some(new, revived))
    if learning.has_due(state, now):
        learning.close_windows(state, now, state.ledger.pending + 1)
    context = events.context, events.unlisted
    inputs = learning.Inputs(lambda at: rules.some(context, at), slots=slots)
    if events.offers is not None:
        inputs = inputs._replace(menus=events.offers.take, most=events.offers.most)
    rest = reward, *(MANY.where(mask, events.weight, 0.0) for mask in (compliance, settles)), order
    if open_windows.are_used(state):
        is_known = (known.rows >= 0) | (known.learned == rules.REWARD)
        open_windows.weigh(state, now)
        open_windows.weigh_log(state, events, inputs, outcomes, is_known)
    learning.teach_many(state, inputs, events.proposed, events.taken, rest, refit=True)
    state.revised = 0
    repeats.remember(state, events, known, is_new, is_rewarded)
    if keeps:
        at = np.flatnonzero(is_new & (known.rows < 0))
        _keep(state, events, at[max(0, len(at) - state.settings.max_log) :], new, order, now)


def _update_expired(state: AgentState, rows: np.ndarray, new: Feedback) -> None:
    """Show in the ledger what a log has taught of decisions that had expired."""
    made, old = state.ledger.read(rows)
    status = np.where(new.learned == rules.REWARD, rules.LEARNED, old.status)
    state.ledger.revise(rows, made.size, old, new._replace(status=status))


def _settled_rewards(
    state: AgentState, events: Events, now: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's final reward, NaN if it has none, and which rows may still get one."""
    settings = state.settings
    status = events.table["status"].astype(object) if "status" in events.unused else np.array(None)
    is_open = (status == "pending") & np.isnan(events.reward)
    if settings.reward_window is None:
        return events.reward, is_open
    if "time" in events.unused and not np.isin(status, rules.STATUS_NAMES).all():
        if (blank := np.isnan(times := read_times(events.table, "time"))).any():
            cell = events.table.where("time", int(blank.argmax()))
            raise ValueError(f"{cell} is blank. Fill it in.")
        is_open |= times + settings.reward_window > now
    blank = np.isnan(events.reward) & (status != "expired") & (settings.default_reward is not None)
    reward = np.where(blank, settings.default_reward or 0.0, events.reward)
    return np.where(is_open, np.nan, reward), is_open


def _ranks(events: Events, is_new: np.ndarray) -> np.ndarray:
    """How many new rows came before each: by their times, or else by their places.

    A log that is sorted by its rewards, as when clicks are stacked on a sample of the rest, says
    nothing of when things happened.
    """
    with contextlib.suppress(ValueError):  # without a reward window, "time" may hold anything
        if not np.isnan(times := _extra(events, "time", read_times)).any():
            return np.sort(times[is_new]).searchsorted(times)
    for action in dict.fromkeys(events.proposed[:1000].tolist()):
        rewards = events.reward[events.proposed == action]
        steps = np.diff(rewards[~np.isnan(rewards)])
        if steps.min(initial=0) < 0 < steps.max(initial=0):
            return np.arange(len(events)) if is_new.all() else np.cumsum(is_new) - is_new
    return np.zeros(len(events), dtype=int)


def _report_held(state: AgentState, events: Events, rows: np.ndarray) -> np.ndarray:
    """Treat rows as feedback where the ledger can still take it, and mark those rows."""
    ledger, window = state.ledger, state.settings.reward_window
    marked, at = np.zeros(len(events), dtype=bool), np.flatnonzero(rows >= 0)
    if not len(at):
        return marked
    (made, old), reward = ledger.read(rows[at]), events.reward[at]
    takes = old.status == rules.PENDING
    if window is not None:  # a log holds totals, which must not be added to what was reported
        reward = np.where(np.isnan(rules.reopened(old, MANY).reward), reward, np.nan)
        takes |= (old.status != rules.DROPPED) & (reward == reward) & (reward != old.reward)
    if events.reason is not None:
        kept = ledger.reasons[rows[at]]
        ledger.write("reasons", rows[at], np.where(kept.astype(bool), kept, events.reason[at]))
    at, made, reward = at[takes], rules.some(made, takes), reward[takes]
    proposed, taken = events.proposed[at], events.taken[at]
    if events.offers is not None:
        pairs = [_own_positions(state, rows.item(i), events.offers.menu(i), events, i) for i in at]
        proposed, taken = np.array(pairs, dtype=int).reshape(-1, 2).T
    if (differs := proposed != made.action).any():
        (id,), row = ledger.ids_of(rows[at[differs][:1]]), rows[at[differs.argmax()]]
        raise ValueError(
            f"log says that decision {id!r} proposed another action, but it proposed "
            f"{ledger.menus[row].labels[made.action[differs.argmax()]]!r}."
        )
    taken = np.where((taken == IS_UNKNOWN) & np.isnan(reward), NOT_GIVEN, taken)
    times = _extra(events, "reward_time", read_times)[at]
    if window is not None:
        times = np.where(times < made.time + window, times, made.time)
    intake.apply(state, rows[at], intake.Report(taken, reward, times))
    marked[at] = True
    return marked


def _own_positions(
    state: AgentState, row: int, logged: Any, events: Events, i: int
) -> tuple[int, int]:
    """Where a log's proposed and taken candidates stand in the decision's own menu."""
    menu, taken = state.ledger.menus[row], int(events.taken[i])
    reader = LabelReader(menu.labels)
    if taken >= 0:
        if not (found := reader.matches(logged.labels[taken])):
            inputs = rules.some((logged.items, logged.unlisted), taken)
            longer = menu.with_outside(logged.labels[taken], *inputs)
            state.ledger.write("menus", row, longer)
        taken = found[0] if found else len(menu.labels)
    return next(iter(reader.matches(logged.labels[events.proposed[i]])), -1), taken


def _keep(
    state: AgentState, events: Events, at: np.ndarray, new: Feedback, order: np.ndarray, now: float
) -> None:
    """Put some rows that were learned into the ledger, as finished decisions."""
    if not len(at):
        return
    ledger = state.ledger
    if events.offers is not None:
        menus = objects(list(map(events.offers.menu, at)))
    else:
        labels = state.named().labels
        allowed = np.ones((1, len(labels)), bool) if events.allowed is None else events.allowed[at]
        menus = np.resize(Menu(labels, allowed).under(allowed), len(at))
    time = np.nan_to_num(_extra(events, "time", read_times)[at], nan=now)
    propensity = _extra(events, "propensity", read_numbers)[at]
    own_ids = None if events.ids is None else objects(events.ids)
    context, unlisted, own_ids, action, weight, reason = rules.some(
        (events.context, events.unlisted, own_ids, events.proposed, events.weight, events.reason),
        at,
    )
    size = np.array([row_bytes(events.encoder.context, menu, True) for menu in menus])
    made = Proposal(time, action, propensity, size, ledger.stream, 0, order[at], weight)
    if (slates := logged_slates(events)) is not None:
        made = made._replace(slate=state.order + slates.slate[at], slot=slates.slot[at])
    rows, new = ledger.append(made, context, menus, own_ids, unlisted), rules.some(new, at)
    ledger.write("reasons", rows, reason)
    status = np.where(new.learned == rules.REWARD, rules.LEARNED, rules.DROPPED)
    ledger.revise(rows, size, Feedback(), new._replace(status=status))


def _extra(events: Events, name: str, reader: Callable[[Table, str], np.ndarray]) -> np.ndarray:
    """A column that a log may have beside its context; NaN if it has not."""
    is_there = name in events.unused
    return reader(events.table, name) if is_there else np.broadcast_to(np.nan, len(events))
