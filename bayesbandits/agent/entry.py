"""What the agent keeps of one decision, and the rules for merging feedback into it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesbandits.agent.settings import Settings
from bayesbandits.data.actions import (
    BLOCKED,
    IS_UNKNOWN,
    NOT_GIVEN,
    UNKNOWN,
    WAS_BLOCKED,
    WAS_OUTSIDE,
    Actions,
    Label,
)
from bayesbandits.data.encoder import Encoder

STATUSES = PENDING, LEARNED, EXPIRED = "pending", "learned", "expired"
NOTHING, COMPLIANCE, REWARD = 0, 1, 2  # how much of a decision the models have been taught
OUTSIDE_LABEL = "<outside>"
MAX_EVENTS = 1_000


class Outside(NamedTuple):
    """A replacement that was not among the candidates: its label and its item row."""

    label: Label
    item: bytes


class Feedback(NamedTuple):
    """All that has been reported about a decision, and how much of it has been learned."""

    taken: int = NOT_GIVEN
    reward: float | None = None
    learned: int = NOTHING
    outside: Outside | None = None
    events: tuple[tuple[str, float], ...] = ()


NO_FEEDBACK = Feedback()


@dataclass(slots=True, eq=False)
class Entry:
    """One decision. Only `feedback`, `status` and `serial` ever change.

    Attributes:
        encoder: One that can decode `context` and `items`.
        context: The context as it was read, (p,).
        items: The candidates as they were read, (K, q); None with named actions.
        labels: The K actions or candidates.
        allowed: The mask that the action was chosen under, (K,).
        action: The position proposed.
        probabilities: The distribution that the action was drawn from, (K,), if asked for.
        serial: Its place among the decisions that this agent knows of.
    """

    id: str
    time: float
    encoder: Encoder
    context: np.ndarray
    items: np.ndarray | None
    labels: Sequence[Label]
    allowed: np.ndarray
    action: int
    probabilities: np.ndarray | None = None
    feedback: Feedback = NO_FEEDBACK
    status: str = PENDING
    serial: int = 0

    def size(self) -> int:
        """Roughly the bytes that it holds."""
        size = 600 + self.context.nbytes + len(self.allowed)
        if self.items is not None:
            size += self.items.nbytes + (0 if type(self.labels) is range else 64 * len(self.labels))
        return size if self.probabilities is None else size + self.probabilities.nbytes

    def label_of(self, feedback: Feedback, named: Actions | None) -> Label:
        """What was taken, which may be one of the `named` actions that was added later."""
        if feedback.outside is not None:
            return feedback.outside.label
        if feedback.taken < 0:
            return BLOCKED if feedback.taken == WAS_BLOCKED else UNKNOWN
        return (named or self).labels[feedback.taken]


def is_known(taken: int) -> bool:
    """Whether `taken` says if the proposal was followed."""
    return taken >= WAS_OUTSIDE


def merge(
    entry: Entry, old: Feedback, new: Feedback, settings: Settings, named: Actions | None
) -> Feedback:
    """The feedback after one more report; `old` itself if the report adds nothing.

    Raises:
        ValueError: The report contradicts an earlier one, or has a reward but no `taken`.
    """
    taken, reward, learned, outside, events = old
    if new.taken >= WAS_OUTSIDE:
        if taken >= WAS_OUTSIDE and (taken != new.taken or outside != new.outside):
            raise ValueError(
                _conflict(entry, "taken", *(_taken_text(entry, f, named) for f in (old, new)))
            )
        taken, outside = new.taken, new.outside
    elif new.taken == IS_UNKNOWN and taken == NOT_GIVEN:
        taken = IS_UNKNOWN
    has_window = settings.reward_window is not None
    if new.reward is not None:
        if taken == NOT_GIVEN and not settings.assume_complied:
            raise ValueError(
                f"Decision {entry.id!r} got a reward, but nothing says whether its action was "
                "taken. Pass taken= (the action taken, or bb.BLOCKED); or taken=bb.UNKNOWN to hold "
                "the reward until you know; or create the agent with assume_complied=True."
            )
        if has_window:
            reward, events = _add_up(entry, old, new.reward, new.events)
        elif reward is None:
            reward, taken = new.reward, entry.action if taken == NOT_GIVEN else taken
        elif not same_reward(reward, new.reward):
            raise ValueError(
                _conflict(entry, "reward", reward, new.reward)
                + " For rewards that add up, create the agent with reward_window=."
            )
    if taken == old.taken and reward == old.reward and events is old.events:
        return old
    if taken >= WAS_OUTSIDE:
        learned = max(learned, COMPLIANCE if reward is None or has_window else REWARD)
    return Feedback(taken, reward, learned, outside, events)


def at_close(entry: Entry, settings: Settings) -> Feedback:
    """The feedback of a decision whose reward window has just closed.

    A decision that nobody reported on counts as followed, if it has a reward or a default one.
    Dropping it would keep the purchases, which come with `taken`, and lose the non-purchases.
    """
    feedback = entry.feedback
    reward = settings.default_reward if feedback.reward is None else feedback.reward
    if reward is None or feedback.taken == IS_UNKNOWN:
        return feedback
    taken = entry.action if feedback.taken == NOT_GIVEN else feedback.taken
    return feedback._replace(taken=taken, reward=reward, learned=REWARD)


def same_reward(first: float, second: float) -> bool:
    """Equal, but for the rounding of a trip through a text file."""
    return math.isclose(first, second, rel_tol=1e-9)


def _taken_text(entry: Entry, feedback: Feedback, named: Actions | None) -> str:
    if feedback.outside is not None:
        return f"{feedback.outside.label!r} with features {np.frombuffer(feedback.outside.item)}"
    return repr(entry.label_of(feedback, named))


def _add_up(
    entry: Entry, old: Feedback, reward: float, event: tuple[tuple[str, float], ...]
) -> tuple[float | None, tuple[tuple[str, float], ...]]:
    total = (old.reward or 0.0) + reward
    if not event:
        return total, old.events
    name = event[0][0]
    if (earlier := dict(old.events).get(name)) is not None:
        if not same_reward(earlier, reward):
            raise ValueError(_conflict(entry, f"reward for event {name!r}", earlier, reward))
        return old.reward, old.events
    if len(old.events) >= MAX_EVENTS:
        raise ValueError(f"Decision {entry.id!r} already has {MAX_EVENTS:,} events, the limit.")
    return total, old.events + event


def _conflict(entry: Entry, what: str, before: object, now: object) -> str:
    return (
        f"Conflicting feedback for decision {entry.id!r}: its {what} was {before}, and is now "
        f"given as {now}. The first report stands."
    )
