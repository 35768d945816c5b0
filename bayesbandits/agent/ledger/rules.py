"""The rules of feedback, as pure functions.

Each is written once, without branches, and takes either one decision's Python numbers with
`ops=ONE` or many decisions' arrays with `ops=MANY`. So a single report, a batch and a log cannot
come to differ, and a single report pays nothing for NumPy.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.data.actions import IS_UNKNOWN, NOT_GIVEN, WAS_BLOCKED
from bayesbandits.data.tables import objects

# A window that closes without a reward leaves a decision EXPIRED, and a report that proves to
# have been in time revives it. DROPPED is final: taking only its purchases would bias the rest.
PENDING, LEARNED, EXPIRED, DROPPED = range(4)
STATUS_NAMES = ("pending", "learned", "expired", "expired")
NOTHING, COMPLIANCE, REWARD = range(3)  # how much of a decision the models have been taught
ASSUMED_TAKEN, ASSUMED_REWARD = 1, 2
TAKEN_DIFFERS, REWARD_DIFFERS, TAKEN_NOT_GIVEN = 1, 2, 3  # why a report is refused
_new = tuple.__new__  # makes a named tuple in a third of the time


class Ops(NamedTuple):
    """What the rules need beyond operators. `map` applies a function of single values."""

    where: Callable[..., Any]
    count: Callable[[Any], Any]
    map: Callable[..., Any]


def _where(test: Any, yes: Any, no: Any) -> np.ndarray:
    """`np.where`, with no pass over a long log whose rows all take one side."""
    count = np.count_nonzero(test)
    if 0 < count < np.size(test):
        return np.where(test, yes, no)
    return np.broadcast_arrays(yes if count else no, test, yes, no)[0]


ONE = Ops(
    lambda test, yes, no: yes if test else no, operator.pos, lambda rule, *values: rule(*values)
)
MANY = Ops(
    _where,
    lambda mask: int(np.count_nonzero(mask)),
    lambda rule, *columns: objects(list(map(rule, *(one.tolist() for one in columns)))),
)


def ops_for(rows: Any) -> Ops:
    """`ONE` for a row of the ledger, and `MANY` for an array of them."""
    return ONE if type(rows) is int else MANY


class Feedback(NamedTuple):
    """All that is known of a decision's outcome, and how much of it has been learned.

    Attributes:
        taken: An action's position, WAS_BLOCKED, IS_UNKNOWN or NOT_GIVEN.
        reward: NaN until there is one; the sum so far inside a window.
        reward_time: When the first reward happened, in a window the first that is not 0; or NaN.
        assumed: Which of the first two were filled in when the window closed, as bits.
    """

    taken: Any = NOT_GIVEN
    reward: Any = math.nan
    reward_time: Any = math.nan
    learned: Any = NOTHING
    status: Any = PENDING
    assumed: Any = 0


def merged(
    old: Feedback, action: Any, report: tuple[Any, Any, Any], adds_up: bool, assume: bool, ops: Ops
) -> tuple[Feedback, Any, Any]:
    """The feedback after a report (taken, reward, time).

    Args:
        action: The position proposed.
        adds_up: Whether rewards add up in a window, and wait for it to close.
        assume: Whether a reward without `taken` means that the proposal was followed.

    Returns:
        The feedback, whether the report adds to it, and why it must be refused, or 0.
    """
    where, (given, paid, time) = ops.where, report
    had, has, was_known = old.reward == old.reward, paid == paid, old.taken >= WAS_BLOCKED
    taken = where(was_known | (given == NOT_GIVEN), old.taken, given)
    fault = where(was_known & (given >= WAS_BLOCKED) & (given != old.taken), TAKEN_DIFFERS, 0)
    if not assume:
        fault = where(has & (taken == NOT_GIVEN), TAKEN_NOT_GIVEN, fault)
    if adds_up:
        reward = where(had, old.reward + where(has, paid, 0.0), paid)
        gains, reached = has & (reward != old.reward), COMPLIANCE
        had, has = had & (old.reward != 0), has & (paid != 0)
    else:
        if ops.count(had):
            fault = where(differ(old.reward, paid) & (fault == 0), REWARD_DIFFERS, fault)
        taken = where(has & (taken == NOT_GIVEN), action, taken)
        reward, gains = where(had, old.reward, paid), has > had
        reached = where(had | has, REWARD, COMPLIANCE)
    learned = where((taken >= WAS_BLOCKED) & (reached > old.learned), reached, old.learned)
    status = where(learned == REWARD, LEARNED, old.status)
    time = where(had | (has == 0), old.reward_time, time)
    new = _new(Feedback, (taken, reward, time, learned, status, 0))
    return new, gains | (taken != old.taken), fault


def closed(old: Feedback, action: Any, default: float | None, ops: Ops) -> Feedback:
    """The feedback of a decision whose reward window has closed.

    A decision that nobody reported on counts as followed, if it has a reward or a default one.
    Dropping it would keep the purchases, which come with `taken`, and lose the non-purchases.
    """
    where, lacks = ops.where, old.reward != old.reward
    learns = ((lacks == 0) | (default is not None)) & (old.taken != IS_UNKNOWN)
    fills_taken, fills_reward = learns & (old.taken == NOT_GIVEN), learns & lacks
    return Feedback(
        where(fills_taken, action, old.taken),
        where(fills_reward, default or 0.0, old.reward),
        old.reward_time,
        where(learns, REWARD, old.learned),
        where(learns, LEARNED, EXPIRED),
        ASSUMED_TAKEN * fills_taken + ASSUMED_REWARD * fills_reward,
    )


def reopened(old: Feedback, ops: Ops) -> Feedback:
    """The inverse of `closed`. It leaves a pending decision as it is."""
    where, filled_taken = ops.where, old.assumed & ASSUMED_TAKEN > 0
    return Feedback(
        where(filled_taken, NOT_GIVEN, old.taken),
        where(old.assumed & ASSUMED_REWARD > 0, math.nan, old.reward),
        old.reward_time,
        where(filled_taken, NOTHING, where(old.learned == REWARD, COMPLIANCE, old.learned)),
        0 * old.status,
        0 * old.assumed,
    )


def lessons(old: Feedback, new: Feedback) -> tuple[Any, Any, Any]:
    """Whether a change teaches compliance; teaches a reward; or gives a reward up as missing."""
    return (
        (old.learned == NOTHING) & (new.learned != NOTHING),
        (old.learned != REWARD) & (new.learned == REWARD),
        (old.status == PENDING) & (new.status >= EXPIRED) & (new.learned != NOTHING),
    )


def differ(first: Any, second: Any) -> Any:
    """Whether two rewards differ by more than a trip through a text file. NaN differs from none."""
    return abs(first - second) > 1e-9 * abs(first)


def dropped(old: Feedback) -> Feedback:
    """The feedback of a pending decision that is given up on."""
    return old._replace(status=old.status + DROPPED)


def some[T](columns: T, at: Any) -> T:
    """Some of the rows of nested tuples of arrays, in which any other value stands for all."""
    if isinstance(columns, tuple):
        return _new(type(columns), [some(one, at) for one in columns])
    return columns[at] if isinstance(columns, np.ndarray) else columns
