"""Taking in reports: finding their decisions, reading their parts and applying the rules."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.agent import learning
from bayesbandits.agent.decision import Decisions, as_id
from bayesbandits.agent.ledger import rules
from bayesbandits.agent.ledger.rules import MANY, ONE, PENDING, Feedback
from bayesbandits.agent.ledger.store import Proposal
from bayesbandits.agent.lookup import LATE, LEARNED, OUTCOMES, REPEAT, WAITING, locate
from bayesbandits.agent.state import AgentState
from bayesbandits.data.actions import (
    BLOCKED,
    NOT_GIVEN,
    WAS_BLOCKED,
    Taken,
    as_labels,
    find,
    marker_of,
)
from bayesbandits.data.cells import LARGEST, as_number, as_seconds, is_blank, plain
from bayesbandits.data.logs import as_reason
from bayesbandits.data.menus import Menu
from bayesbandits.data.messages import shown
from bayesbandits.data.tables import (
    Table,
    as_column,
    is_frame,
    objects,
    read_numbers,
    read_times,
    records,
)

OUTSIDE_LABEL = "<outside>"
MAX_EVENTS = 1_000
CAME_LATE = (
    "Feedback came after its decision had expired or its reward window had closed, and was not "
    "learned; see agent.stats['late']. If that is common, raise max_pending or reward_window. If "
    "it was only delivered late, pass the time= at which it happened."
)


class Report(NamedTuple):
    """What was said of one decision, checked, or in arrays of many. The last two may be None."""

    taken: Any
    reward: Any
    time: Any
    event: Any = None
    reason: Any = None


def observe(state: AgentState, decision: Any, parts: Sequence[Any]) -> str:
    """Take in one report. `parts` holds the keyword arguments of `Agent.observe`, in order."""
    now = math.nan if state.settings.reward_window is None else state.now()
    serial = state.ledger.serial
    outcome, time = _take_one(state, decision, parts, now, False)
    if outcome >= REPEAT or now == now or state.ledger.serial != serial:
        _conclude(state, outcome, ONE, min(now, time), 1)
    return OUTCOMES[outcome]


def observe_batch(state: AgentState, decisions: Sequence[Any], given: dict[str, Any]) -> list[str]:
    """Take in a report for each decision; `given` holds the arguments of `Agent.observe_batch`."""
    n, now = len(decisions), math.nan if state.settings.reward_window is None else state.now()
    columns = {name: _column(values, name, n) for name, values in given.items()}

    def in_turn() -> tuple[np.ndarray, np.ndarray]:
        lists = ([None] * n if cells is None else list(cells) for cells in columns.values())
        results = []
        for i, (decision, *parts) in enumerate(zip(decisions, *lists, strict=True)):
            try:
                results.append(_take_one(state, decision, parts, now, True))
            except (ValueError, TypeError) as error:
                raise type(error)(f"Report {i}: {error} None of the batch was learned.") from None
        return np.array([r[0] for r in results], int), np.array([r[1] for r in results])

    try:
        is_small = n <= learning.FEW or columns["taken_features"] is not None
        outcomes, times = in_turn() if is_small else _take_many(state, decisions, columns, now)
    except (ValueError, TypeError):
        if not is_small:
            in_turn()  # names the report at fault
        raise
    _conclude(state, outcomes, MANY, min(now, times.max(initial=-math.inf)), n)
    return objects(OUTCOMES)[outcomes].tolist()


def apply(state: AgentState, rows: Any, report: Report) -> Any:
    """Apply one report to a row of the ledger, or many to distinct rows. Returns the outcomes."""
    ledger, window, is_one = state.ledger, state.settings.reward_window, type(rows) is int
    where, count, each = ops = ONE if is_one else MANY
    (made, old), (taken, reward, time, event, reason) = ledger.read(rows), report
    base, is_pending = old, old.status == PENDING
    if window is None:
        is_open, binds = is_pending, old.status <= rules.LEARNED
    else:
        is_open = binds = (time < made.time + window) & (old.status != rules.DROPPED)
    if count(old.status):  # a decision can change until it leaves the log
        is_held = bool(ledger.is_held(rows)) if is_one else ledger.is_held(rows)
        is_open, binds = is_open & is_held, binds & is_held
        base = old if window is None else rules.reopened(old, ops)
    if window is not None and event is not None:
        earlier = ledger.events[rows]
        ledger.write("events", rows, each(_with_event, earlier, event, reward, is_open))
        reward = where(each(_is_resent, earlier, event), math.nan, reward)
    assume = state.settings.assume_complied
    new, adds, fault = rules.merged(
        base, made.action, (taken, reward, time), window is not None, assume, ops
    )
    if count(fault * binds):
        raise ValueError(_refusal(state, rows, base, report, fault * binds))
    if reason is not None:
        ledger.write("reasons", rows, each(_with_reason, ledger.reasons[rows], reason, binds))
    accepted, is_paid = adds & is_open, adds & (reward == reward)
    if count(is_paid):
        ledger.note_rewards(rows if is_one else rows[is_paid])
        if count(is_paid & is_open):
            state.engine.check_reward(new.reward if is_one else new.reward[is_paid & is_open])  # type: ignore[union-attr]
            state.hears_rewards = True
            if window is not None:
                state.paid += count(is_paid & is_open & (reward != 0))
    if is_one and accepted and is_pending:
        learning.record(state, rows, made, old, new)
        return LEARNED if new.learned > old.learned else WAITING
    if is_one and accepted:
        _revise(state, rows, made, old, base, new)
    elif not is_one:
        if (at := accepted & is_pending).any():
            learning.record(state, *rules.some((rows, made, old, new), at))
        if (at := accepted & ~is_pending).any():
            _revise(state, *rules.some((rows, made, old, base, new), at))
    is_silent = (taken == NOT_GIVEN) & (report.reward != report.reward)
    ignored = where(adds | (fault > 0), LATE, where(is_silent & is_open, WAITING, REPEAT))
    return where(
        accepted, where(is_pending & (new.learned == old.learned), WAITING, LEARNED), ignored
    )


def _revise(
    state: AgentState, rows: Any, made: Proposal, old: Feedback, base: Feedback, new: Feedback
) -> None:
    """Take back what a window's closing taught, and close it again with the report in it."""
    ops = rules.ops_for(rows)
    new = rules.closed(new, made.action, state.settings.default_reward, ops)
    state.revised += ops.count(old.status == rules.LEARNED)
    state.ledger.revise(rows, made.size, old, new)
    learning.teach(state, rows, made, base, old, -1)
    learning.teach(state, rows, made, base, new)


def _take_one(
    state: AgentState, decision: Any, parts: Sequence[Any], now: float, in_batch: bool
) -> tuple[int, float]:
    taken, reward, features, event, reason, time = parts
    if type(reward) is not float or not -LARGEST < reward < LARGEST:
        reward = _named("reward", as_number, None if is_blank(reward) else reward)
    time = now if time is None or is_blank(time) or time != time else as_seconds(plain(time))
    row = locate(state, decision, time, in_batch)
    if row < 0:
        return ~row, time
    if features is not None:
        code = _outside(state, row, taken, features)
    else:
        code = _position(state, state.ledger.menus[row], taken)
    event = None if event is None else _as_event(event)
    reason = None if reason is None else _named("reason", as_reason, reason)
    return apply(state, row, Report(code, reward, time, event, reason)), time


def _take_many(
    state: AgentState, decisions: Sequence[Any], columns: dict[str, Any], now: float
) -> tuple[np.ndarray, np.ndarray]:
    n = len(decisions)
    table = Table("observe_batch", {k: v for k, v in columns.items() if v is not None}, n)
    rewards = read_numbers(table, "reward") if "reward" in table.sources else np.full(n, math.nan)
    times = read_times(table, "time") if "time" in table.sources else np.full(n, now)
    times = np.where(np.isnan(times), now, times)
    events = table.map("event_id", _as_event, object) if "event_id" in table.sources else None
    reasons = table.map("reason", as_reason, object) if "reason" in table.sources else None
    serials, outcomes = np.full(n, -1), np.full(n, LATE)
    if type(decisions) is Decisions and decisions.token is state.ledger.token:
        serials = np.where(state.ledger.rows_of(decisions.serials) < 0, -1, decisions.serials)
    for i in np.flatnonzero(serials < 0).tolist():
        if (row := locate(state, decisions[i], times.item(i), True)) < 0:
            outcomes[i] = ~row
        else:
            serials[i] = state.ledger.serials.item(row)  # rows move as the ledger grows
    held = np.flatnonzero(serials >= 0)
    rows, taken = state.ledger.rows_of(serials), np.full(n, NOT_GIVEN)
    if (cells := columns["taken"]) is not None and state.actions is not None:
        cells = cells[held].tolist()
        distinct = set(zip(map(type, cells), cells, strict=True))  # or True would pass for 1
        codes = {cell: _position(state, None, cell) for _, cell in distinct}
        taken[held] = np.fromiter(map(codes.__getitem__, cells), int, len(cells))
    elif cells is not None:
        each = zip(state.ledger.menus[rows[held]], cells[held].tolist(), strict=True)
        taken[held] = [_position(state, menu, cell) for menu, cell in each]
    # Reports on one decision depend on each other: all the first ones go first, and so on.
    order = held[np.argsort(rows[held], kind="stable")]
    turn = np.arange(len(order)) - rows[order].searchsorted(rows[order])
    order = order[np.lexsort((order, turn))] if turn.any() else held
    for at in np.split(order, np.bincount(turn).cumsum()[:-1]):
        report = rules.some(Report(taken, rewards, times, events, reasons), at)
        outcomes[at] = apply(state, rows[at], report)
    return outcomes, times


def _conclude(state: AgentState, outcomes: Any, ops: rules.Ops, until: float, n: int) -> None:
    """Count the reports that were not learned, and close the windows that ended before them."""
    if ops.count(outcomes >= REPEAT):
        state.counts["repeats"] += ops.count(outcomes == REPEAT)
        state.counts["late"] += (late := ops.count(outcomes == LATE))
        state.warnings += (CAME_LATE,) * (late > 0)
    if until == until and learning.has_due(state, until):
        learning.close_windows(state, until, learning.WINDOWS_A_CALL + 2 * n)
    learning.trim(state)


def _position(state: AgentState, menu: Any, taken: Any) -> int:
    """What was taken, which may be one of the named actions that was added later."""
    if taken is None:
        return NOT_GIVEN
    named = state.actions
    if named is None:
        if type(taken) in (str, int) and taken in menu.labels:
            return menu.labels.index(taken)
    elif type(taken) in (str, int) and taken in named.positions:
        return named.positions[taken]
    if (marker := marker_of(taken)) is not None:
        return marker
    try:
        return find((named or menu).labels, taken, "taken")
    except ValueError as error:
        known = "pass its taken_features=" if named is None else "add_action it"
        raise ValueError(f"{error} For another replacement {known}, or pass bb.BLOCKED.") from None


def _outside(state: AgentState, row: int, taken: Any, features: Any) -> int:
    """Add a replacement to a decision's menu, and return its position."""
    menu: Menu = state.ledger.menus[row]
    if menu.items is None:
        raise ValueError("taken_features is for candidates. With named actions, pass taken=.")
    label = OUTSIDE_LABEL if taken is None else as_labels([taken], "taken")[0]
    if label in menu.labels[: len(menu.labels) - menu.has_outside]:
        raise ValueError(
            f"taken={label!r} is one of the candidates, so its features are known. "
            "taken_features is for a replacement from outside them."
        )
    encoder = state.reader()
    item, columns = encoder.items.read_row(features, "taken_features")
    state.adopt(encoder.updated(encoder.context, columns))
    if menu.has_outside and label == menu.labels[-1]:
        if np.allclose(item, menu.items[-1], 1e-9, 0, equal_nan=True):
            return len(menu.labels) - 1
        raise ValueError(_conflict(f"features of {label!r}", menu.items[-1], item))
    state.ledger.write(
        "menus",
        row,
        menu.with_outside(label, item, columns.unlisted_in(features, item, "taken_features")),
    )
    return len(menu.labels)


def _is_resent(events: Any, name: str | None) -> bool:
    return name in (events or ())


def _with_event(events: Any, name: str | None, reward: float, is_open: bool) -> Any:
    """A decision's rewards by event id, with one more."""
    if name is None or reward != reward or not is_open:
        return events
    if name in (events := events or {}) and rules.differ(events[name], reward):
        raise ValueError(_conflict(f"reward for event {name!r}", events[name], reward))
    if len(events) >= MAX_EVENTS and name not in events:
        raise ValueError(f"The decision already has {MAX_EVENTS:,} events, the limit.")
    return {name: reward} | events


def _with_reason(old: str | None, new: str | None, binds: bool) -> str | None:
    if binds and None not in (old, new) and old != new:
        raise ValueError(_conflict("reason", repr(old), repr(new)))
    return old or new


def _refusal(state: AgentState, rows: Any, old: Feedback, report: Report, fault: Any) -> str:
    if type(rows) is not int:
        rows, old, report, fault = rules.some((rows, old, report, fault), np.flatnonzero(fault)[0])
    (id,), labels = state.ledger.ids_of([rows]), (state.actions or state.ledger.menus[rows]).labels
    if fault == rules.TAKEN_DIFFERS:
        was, now = (BLOCKED if k == WAS_BLOCKED else labels[k] for k in (old.taken, report.taken))
        return _conflict("taken", repr(was), repr(now), id)
    if fault == rules.REWARD_DIFFERS:
        advice = " For rewards that add up, create the agent with reward_window=."
        return _conflict("reward", old.reward, report.reward, id=id) + advice
    return (
        f"Decision {id!r} got a reward, but nothing says whether its action was taken. Pass taken= "
        "(the action taken, or bb.BLOCKED); or taken=bb.UNKNOWN to hold the reward until you "
        "know; or create the agent with assume_complied=True."
    )


def _conflict(what: str, before: object, now: object, id: str | None = None) -> str:
    return (
        f"Conflicting feedback for {'a decision' if id is None else f'decision {id!r}'}: its "
        f"{what} was {before}, and is now given as {now}. The first report stands."
    )


def _column(values: Any, argument: str, n: int) -> np.ndarray | None:
    """An element for each report. One marker, reason or time stands for all."""
    if values is None:
        return None
    is_list = hasattr(values, "__len__") and not isinstance(values, str | dict | set)
    if isinstance(values, Taken) or (argument in ("reason", "time") and not is_list):
        return objects([values] * n)
    if not is_list or len(values) != n:
        raise ValueError(
            f"{argument} must be a list with an element for each of the {n} decisions, "
            f"got {shown(values)}."
        )
    return objects(records(values, argument)) if is_frame(values) else as_column(values)


def _as_event(event: Any) -> str | None:
    return None if is_blank(event) else as_id(event, "event_id")


def _named(argument: str, rule: Any, value: Any) -> Any:
    try:
        return rule(plain(value))
    except ValueError as error:
        raise ValueError(f"{argument} {error}") from None
