"""Lending the models the decisions whose reward window is still open, until the next review."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.agent import learning
from bayesbandits.agent.ledger import ids, rules
from bayesbandits.agent.ledger.rules import MANY
from bayesbandits.agent.runtime.engine import SOURCES
from bayesbandits.agent.state import AgentState
from bayesbandits.data.actions import IS_UNKNOWN, WAS_BLOCKED
from bayesbandits.data.logs import Events
from bayesbandits.data.tables import read_times
from bayesbandits.online.delays import WORTHWHILE, Review, open_weights

LIVE, FITTED = SOURCES


class Windows(NamedTuple):
    """What is known of n decisions, open or closed.

    Attributes:
        reward: The sum so far.
        is_assumed: Whether `taken` was filled in, as it will be when the window closes.
    """

    action: np.ndarray
    taken: np.ndarray
    reward: np.ndarray
    time: np.ndarray
    reward_time: np.ndarray
    order: np.ndarray
    weight: np.ndarray
    is_open: np.ndarray
    is_assumed: np.ndarray


def are_used(state: AgentState) -> bool:
    """Whether silence ends as a 0, and the policy's models can learn how long that takes."""
    if state.settings.default_reward != 0 or state.engine is None or not state.hears_rewards:
        return False
    return getattr(state.policy, "is_auto", False)


def need_review(state: AgentState, now: float) -> bool:
    """Whether enough has happened since the last `review`."""
    if not (state.paid and are_used(state)):
        return False
    window = state.settings.reward_window
    return state.review.is_outdated(_standing(state, now), _size(state), window)


def review(state: AgentState) -> None:
    """Weigh the ledger's open windows as they stand, if they are used, and refit."""
    if are_used(state):
        weigh(state, state.now())
    learning.refit(state)


def weigh(state: AgentState, now: float) -> None:
    """`review` without the refit. It leaves the draft with an engine of its own."""
    state.own_engine()
    ledger = state.ledger
    feedback = ledger.feedback[: ledger.count]
    is_worthwhile = ledger.pending >= WORTHWHILE * _size(state)
    rows = np.flatnonzero((feedback["status"] <= rules.LEARNED) & is_worthwhile)
    rows = rows[ledger.is_held(rows)]
    made, old = ledger.read(rows)
    new = rules.closed(old, made.action, 0.0, MANY)
    known = new.taken, new.reward, made.time, old.reward_time, made.order, made.weight
    windows = Windows(made.action, *known, old.status == rules.PENDING, new.taken != old.taken)
    _lend(state, LIVE, windows, now, lambda at: learning.Inputs.held(state, rows[at]))
    ages = now - made.time[windows.is_open]
    age = float(ages.mean()) if len(ages) else 0.0
    state.review = _standing(state, now)._replace(rows=len(ages), age=age)


def weigh_log(
    state: AgentState,
    events: Events,
    inputs: learning.Inputs,
    rest: tuple[np.ndarray, ...],
    is_known: np.ndarray,
) -> None:
    """After `weigh`, lend a log's open windows in place of the last log's.

    Args:
        rest: Each row's final reward, its order, and whether it is open.
        is_known: The rows that the ledger holds, or that have been learned.
    """
    if not {"time", "reward_time"} <= set(events.unused):
        state.engine.lend(FITTED, ())  # type: ignore[union-attr]
        return
    (final, order, is_open), table = rest, events.table
    time, reward_time = (read_times(table, name) for name in ("time", "reward_time"))
    # An agent's own log shows when an open window first paid, but not how much.
    paid = final[np.nan_to_num(final) != 0]
    hidden = np.where(np.isnan(reward_time), 0.0, paid.mean() if len(paid) else np.nan)
    reward = np.where(is_open, np.where(np.isnan(events.reward), hidden, events.reward), final)
    is_usable = not np.isnan(reward[is_open]).any()
    # Nor has it filled in `taken` yet, as it will when the window closes.
    is_assumed = is_open & (events.taken == IS_UNKNOWN) & ("status" in events.unused)
    taken = np.where(is_assumed, events.proposed, events.taken)
    known = events.proposed, taken, reward, time, reward_time, order, events.weight
    at = np.flatnonzero(~(is_open & is_known) & ~np.isnan(reward + time) & is_usable)
    windows = rules.some(Windows(*known, is_open, is_assumed), at)
    _lend(state, FITTED, windows, state.now(), lambda some: inputs.among(at[some]))


def _lend(
    state: AgentState,
    source: str,
    windows: Windows,
    now: float,
    inputs_of: Callable[[np.ndarray], learning.Inputs],
) -> None:
    engine: Any = state.engine
    window, has_paid = state.settings.reward_window, windows.reward != 0
    is_timed = ~has_paid | ~np.isnan(windows.reward_time)
    if not windows.is_open.any() or not is_timed[windows.is_open].all():
        engine.lend(source, ())
        return
    # Conversions of unknown delay go with their share of the closed windows that had none.
    timed = (is_timed & has_paid & ~windows.is_open).sum() + 1e-9
    timed /= (has_paid & ~windows.is_open).sum() + 1e-9
    # Reports may be waiting in a queue, so silence after the latest one proves nothing.
    now = min(now, np.fmax.reduce(windows.reward_time[has_paid], initial=-np.inf))
    counts = is_timed & (windows.taken >= WAS_BLOCKED) & (windows.time <= now)
    classes = np.where(counts, 2 * windows.is_open + has_paid, 4)
    shares = np.minimum(engine.room // 2 / (np.bincount(classes, None, 5) + 1), 1)
    is_kept = np.arange(len(classes)) * 0.6180339887498949 % 1 < shares[classes]
    at = np.flatnonzero(is_kept & (classes < 4))
    action, taken, reward, time, reward_time, order, weight, is_open, _ = rules.some(windows, at)
    weight = weight * (np.array([timed, 1, 1, 1]) / shares[:4])[classes[at]]
    age = np.where(is_open, np.clip((now - time) / window, 0, 1), 1)
    delay = np.where(reward != 0, np.clip((reward_time - time) / window, 0, 1), np.nan)
    inputs, group = inputs_of(at), taken + 1
    if inputs.menus is not None and len(at):
        group = np.unique(_items(inputs, taken), return_inverse=True)[1]
    # Rows stand for those left out only as far as they do in both outcomes.
    whole = weight * is_open * shares[2:4].max()
    complied = whole * windows.is_assumed[at] * state.settings.assume_complied
    rest = reward, complied, whole * open_weights(group, age, delay, weight), order
    engine.lend(source, learning.as_events(state, inputs, action, taken, rest))


def _items(inputs: learning.Inputs, taken: np.ndarray) -> np.ndarray:
    """A hash of the candidate that each decision took; 0 for none."""
    assert inputs.menus is not None
    found, step = [], max(1, 2**16 // inputs.most)
    for at in np.array_split(np.arange(len(taken)), len(taken) // step + 1):
        if len(at):
            menus = inputs.menus(at)
            found.append(ids.row_hashes(menus.items[menus.starts[:-1] + taken[at].clip(0)]))
    return np.concatenate(found) * (taken >= 0)


def _size(state: AgentState) -> float:
    return min(state.order, state.engine.core.schedule.window)  # type: ignore[union-attr]


def _standing(state: AgentState, now: float) -> Review:
    return Review(now, state.order + state.counts["rewards"], state.paid, state.ledger.pending)
