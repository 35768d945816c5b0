"""From a change in some decisions' feedback to the ledger, the counts and the engine's events."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.agent.ledger import rules
from bayesbandits.agent.ledger.rules import MANY, ONE, Feedback
from bayesbandits.agent.ledger.store import Proposal
from bayesbandits.agent.slots import marked
from bayesbandits.agent.state import AgentState
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.menus import Menus
from bayesbandits.online.events import Event

CHUNK_NUMBERS = 2**18  # about as many features are encoded at once, which stay in the cache
IN_BULK = 8192  # events, from which one refit is quicker than learning each in turn
FEW = 6  # decisions, up to which a loop is quicker than NumPy
WINDOWS_A_CALL = 128

ONLY_SUCCESSES = (
    "No reward so far is 0, and most decisions get none. If a failure is simply never reported, "
    "every action will look as good as its successes. Create the agent with reward_window= and "
    "default_reward=0, or report the zeros."
)
ASSUMED = (
    "A reward window closed on a decision whose `taken` was never given. It got the default "
    "reward and counts as followed; see agent.stats['assumed_complied']. Report taken= for every "
    "decision, or create the agent with assume_complied=True."
)
OVERLOADED = (
    "More decisions are inside their reward window than the agent may hold, so only a share of "
    "them is learned; see agent.stats['expired']. Raise max_pending and max_megabytes."
)


class Inputs(NamedTuple):
    """Where to find what n decisions were made from.

    Attributes:
        context: From some of the n positions to their contexts (m, p), and those rows' `unlisted`.
        menus: From the same to their candidates; None with named actions.
        most: The most candidates that any has.
        slots: Their places (n,) in slates, or one for all.
    """

    context: Callable[[np.ndarray], Any]
    menus: Callable[[np.ndarray], Menus] | None = None
    most: int = 1
    slots: Any = -1

    @classmethod
    def held(cls, state: AgentState, rows: np.ndarray) -> "Inputs":
        """Those of some rows of the ledger."""
        ledger, has_cells = state.ledger, bool(state.encoder.context.overflowing)
        slots = ledger.proposals["slot"][rows]
        inputs = cls(lambda at: ledger.inputs(rows[at], has_cells), slots=slots)
        if state.actions is not None:
            return inputs
        menus = ledger.menus[rows]
        most = max((len(menu.allowed) for menu in menus), default=1)
        return inputs._replace(menus=lambda at: Menus.of(menus[at]), most=most)

    def among(self, some: np.ndarray) -> "Inputs":
        """Those of some of the n decisions."""
        context, menus = self.context, self.menus
        own = menus and (lambda at: menus(some[at]))
        return Inputs(lambda at: context(some[at]), own, self.most, rules.some(self.slots, some))


def record(state: AgentState, rows: Any, made: Proposal, old: Feedback, new: Feedback) -> None:
    """Write new feedback on one or many rows of the ledger, and teach whatever is new in it."""
    state.ledger.revise(rows, made.size, old, new)
    teach(state, rows, made, old, new)


def teach(
    state: AgentState, rows: Any, made: Proposal, old: Feedback, new: Feedback, sign: int = 1
) -> None:
    """Teach the step from `old` to `new`, or with a `sign` of −1 take it back."""
    ledger, ops = state.ledger, ONE if type(rows) is int else MANY
    compliance, settles, reward = tally(state, made.action, old, new, ops, sign)
    if ops is MANY or new.status > rules.LEARNED or new.assumed:
        _count_closed(state, new, ops, sign)
    rest = reward, sign * made.weight * compliance, sign * made.weight * settles, made.order
    if ops is MANY:
        teach_many(state, Inputs.held(state, rows), made.action, new.taken, rest)
    elif compliance or settles:
        menu, action, taken = ledger.menus[rows], made.action, new.taken
        x = taken_x = center = offered = state.encoder.rows(
            ledger.contexts[rows], menu.items, ledger.unlisted[rows], menu.unlisted
        )
        if made.slot > 0:
            x = taken_x = center = offered = marked(state.encoder, offered, made.slot)
        if menu.items is not None:
            x, taken_x = offered[action], offered[max(taken, 0)]
            center = _shares(menu.allowed.tobytes()).dot(offered)
        state.events.append(Event(x, taken_x, center, action, taken, taken == action, *rest))


def tally(
    state: AgentState, action: Any, old: Feedback, new: Feedback, ops: rules.Ops, sign: int = 1
) -> tuple[Any, Any, Any]:
    """Count what a step teaches.

    Returns:
        Whether it teaches compliance; whether it settles the reward; and that reward, or NaN.
    """
    compliance, rewarded, missing = rules.lessons(old, new)
    counts, count = state.counts, ops.count
    complied = count(compliance & (new.taken == action))
    counts["complied"] += sign * complied
    counts["overridden"] += sign * (count(compliance) - complied)
    if n := count(rewarded):
        counts["rewards"] += sign * n
        if state.reward_range is not None:
            paid = new.reward if ops is ONE else new.reward[rewarded]
            _watch_for_failures(state, *((paid, paid) if ops is ONE else (paid.min(), paid.max())))
    if count(missing) and not state.engine.is_refittable:  # type: ignore[union-attr]
        return compliance, rewarded | missing, ops.where(rewarded, new.reward, math.nan)
    return compliance, rewarded, ops.where(rewarded, new.reward, math.nan)


def teach_many(
    state: AgentState,
    inputs: Inputs,
    action: np.ndarray,
    taken: np.ndarray,
    rest: tuple[np.ndarray, ...],
    refit: bool = False,
) -> None:
    """Teach n decisions. `rest` holds the last fields of their events, from the reward on."""
    chunks = as_events(state, inputs, action, taken, rest)
    if refit or np.count_nonzero((rest[1] != 0) | (rest[2] != 0)) >= IN_BULK:
        state.own_engine().learn_many(chunks, afresh=refit)
    else:
        state.events += chunks


def as_events(
    state: AgentState,
    inputs: Inputs,
    action: np.ndarray,
    taken: np.ndarray,
    rest: tuple[np.ndarray, ...],
) -> Iterator[Event]:
    """The events of those of n decisions that have any weight, in chunks."""
    positions = np.flatnonzero((rest[1] != 0) | (rest[2] != 0))
    width = state.encoder.width * max(1, inputs.most // 16)
    step = max(256 if inputs.menus is None else 1, CHUNK_NUMBERS >> width.bit_length())
    for first in range(0, len(positions), step):
        at: Any = positions[first : first + step]
        if at[-1] - at[0] < len(at):
            at = slice(at[0], at[-1] + 1)
        proposed, outcome = action[at].astype(int), taken[at].astype(int)
        x = _features(state.encoder, inputs, at, proposed, outcome)
        complied = 1.0 * (outcome == proposed)
        yield Event._make((*x, proposed, outcome, complied, *(column[at] for column in rest)))


def close_windows(state: AgentState, now: float, most: int) -> None:
    """Settle up to `most` of the decisions whose window has closed by `now`, oldest first."""
    ledger, settings = state.ledger, state.settings
    rows = ledger.due(now - settings.reward_window, most)
    for each in rows.tolist() if len(rows) <= FEW else [rows]:
        made, old = ledger.read(each)
        new = rules.closed(old, made.action, settings.default_reward, rules.ops_for(each))
        record(state, each, made, old, new if state.hears_rewards else rules.dropped(old))


def refit(state: AgentState) -> None:
    """Refit every model, which alone makes posteriors forget what was taken back."""
    if state.engine is not None:
        state.engine.refit()
    state.revised = 0


def has_due(state: AgentState, now: float) -> bool:
    """Whether `close_windows` may have anything to do."""
    window = state.settings.reward_window
    return window is not None and state.ledger.has_due(now - window)


def trim(state: AgentState) -> None:
    """Give up on pending decisions until they are within their bounds."""
    while (rows := state.ledger.excess()) is not None:
        made, old = state.ledger.read(rows)
        record(state, rows, made, old, rules.dropped(old))
        if state.settings.reward_window is not None and state.hears_rewards:
            state.warnings += (OVERLOADED,)


def _count_closed(state: AgentState, new: Feedback, ops: rules.Ops, sign: int) -> None:
    state.counts["expired"] += sign * ops.count(new.status >= rules.EXPIRED)
    assumed = ops.count(new.assumed & rules.ASSUMED_TAKEN)
    if assumed and not state.settings.assume_complied:
        state.counts["assumed_complied"] += sign * assumed
        state.warnings += (ASSUMED,) * (sign > 0 and ASSUMED not in state.warnings)


def _features(
    encoder: Encoder, inputs: Inputs, at: Any, action: np.ndarray, taken: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The features of the actions proposed and taken, and the mean of those allowed."""
    context, cells = inputs.context(at)
    slots = rules.some(inputs.slots, at)
    if inputs.menus is None:
        return (marked(encoder, encoder.rows(context, None, cells, None), slots),) * 3
    menus = inputs.menus(at)
    starts, share = menus.starts[:-1], 1.0 * menus.allowed
    context, cells = rules.some(
        (context, cells), np.arange(len(starts)).repeat(np.diff(menus.starts))
    )
    offered = encoder.rows(context, menus.items, cells, menus.unlisted)
    share[starts + action] = 1
    center = np.add.reduceat(share[:, None] * offered, starts)
    center /= np.add.reduceat(share, starts)[:, None]
    found = offered[starts + action], offered[starts + np.maximum(taken, 0)], center
    return tuple(marked(encoder, x, slots) for x in found)


@lru_cache(maxsize=16)
def _shares(mask: bytes) -> np.ndarray:
    """Equal weights on the allowed actions, which are mostly the same from round to round."""
    return np.frombuffer(mask, bool) / mask.count(1)


def _watch_for_failures(state: AgentState, low: float, high: float) -> None:
    assert state.reward_range is not None
    low, high = min(float(low), state.reward_range[0]), max(float(high), state.reward_range[1])
    state.reward_range = (low, high) if low > 0 else None
    if not state.warned and state.hears_only_successes():
        state.warned, state.warnings = True, (*state.warnings, ONLY_SUCCESSES)
