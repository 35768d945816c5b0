"""Action labels, and the two markers that stand in for an action that was taken."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from bayesbandits.data.cells import as_parsed, as_text, fold, is_blank, plain
from bayesbandits.data.messages import listed, shown

Label = str | int


class Taken(StrEnum):
    """What `taken` can be other than an action. As text, they survive JSON and CSV.

    Examples:
        >>> agent = bb.Agent(bb.Uniform(), ["email", "push"])
        >>> decision = agent.decide()
        >>> agent.observe(decision, taken=bb.UNKNOWN, reward=0.0)
        'waiting'
        >>> agent.observe(decision, taken=bb.BLOCKED)
        'learned'
    """

    BLOCKED = "<blocked>"
    UNKNOWN = "<unknown>"

    def __repr__(self) -> str:
        return f"bb.{self.name}"


BLOCKED = Taken.BLOCKED
"""The proposal was overridden: suppressed, or replaced by something unknown."""
UNKNOWN = Taken.UNKNOWN
"""Nobody knows yet whether the proposal was followed."""

# `taken` as an integer is an action's position or one of these.
WAS_BLOCKED, IS_UNKNOWN, NOT_GIVEN = -1, -3, -4
MARKERS: dict[Any, int] = {BLOCKED: WAS_BLOCKED, UNKNOWN: IS_UNKNOWN}
_READ_AS_BLANK = {"NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "None"}


@dataclass(frozen=True, eq=False)
class Actions:
    """The named actions of an agent, or the candidates of one decision.

    Attributes:
        labels: In order. A range stands for row numbers.
        retired: Positions that are no longer proposed.
    """

    labels: Sequence[Label]
    retired: frozenset[int] = frozenset()

    @cached_property
    def positions(self) -> dict[Label, int]:
        """The position of each label."""
        return {label: k for k, label in enumerate(self.labels)}

    @cached_property
    def active(self) -> np.ndarray:
        """A mask of the actions that are not retired."""
        mask = np.ones(len(self.labels), dtype=bool)
        mask[list(self.retired)] = False
        return mask

    def with_added(self, label: Any) -> "Actions":
        """These actions and one more, or with a retired one active again."""
        (label,) = as_labels([label], "action")
        if (k := self.positions.get(label)) is None:
            return Actions([*self.labels, label], self.retired)
        if k not in self.retired:
            raise ValueError(f"The agent already has the action {label!r}.")
        return Actions(self.labels, self.retired - {k})

    def with_retired(self, label: Any) -> "Actions":
        """These actions with one retired."""
        retired = self.retired | {self.position(label, "action")}
        if len(retired) == len(self.labels):
            raise ValueError(f"{label!r} is the last active action. Add another first.")
        return Actions(self.labels, retired)

    def position(self, label: Any, argument: str) -> int:
        """The position of one label."""
        if type(label) in (str, int) and (k := self.positions.get(label)) is not None:
            return k
        return find(self.labels, label, argument)

    def mask(self, allowed: Any, may_be_empty: bool = False) -> np.ndarray:
        """Which actions may be proposed, from a list of labels or a boolean mask (None: all)."""
        if allowed is None:
            return self.active
        if isinstance(allowed, str) or not isinstance(allowed, Iterable):
            raise TypeError(
                f"allowed must be a list of actions or a boolean mask, got {shown(allowed)}. "
                f"For one action write allowed=[{shown(allowed)}]."
            )
        mask = np.zeros(len(self.labels), dtype=bool)
        if hasattr(allowed, "items") and all(_is_bool(flag) for _, flag in allowed.items()):
            allowed = [label for label, flag in allowed.items() if flag]
        values = allowed.tolist() if hasattr(allowed, "tolist") else list(allowed)
        if values and all(map(_is_bool, values)):
            if len(values) != len(mask):
                raise ValueError(f"allowed is a mask of {len(values)} for {len(mask)} actions.")
            mask[:] = values
        else:
            for label in values:
                if mask[k := self.position(label, "allowed")]:
                    raise ValueError(
                        f"allowed lists {label!r} twice. It takes actions, or True and False for "
                        "each action (not 1 and 0)."
                    )
                mask[k] = True
        if may_be_empty:
            return mask & self.active
        if not mask.any():
            raise ValueError("allowed is empty: at least one action must be allowed.")
        if self.retired and not (mask := mask & self.active).any():
            raise ValueError(f"allowed holds only retired actions: {listed(values)}.")
        return mask


def find(labels: Sequence[Label], label: Any, argument: str) -> int:
    """The position of a label, or an error that names it."""
    label = plain(label)
    if isinstance(label, bool):
        raise TypeError(
            f"{argument} must be an action, got {label}. For a proposal that was followed pass "
            "taken=decision.action, and for one that was not, the action taken or bb.BLOCKED."
        )
    if isinstance(label, str | int | float) and label in labels:
        return labels.index(label)
    raise ValueError(f"{argument} names {shown(label)}, which is not one of {listed(labels)}.")


def as_labels(values: Any, argument: str) -> list[Label]:
    """Check that some labels are distinct strings or integers."""
    if isinstance(values, str | set | frozenset) or not isinstance(values, Iterable):
        raise TypeError(
            f"{argument} must be a list of strings or integers, got {shown(values)}. "
            "For n numbered actions write range(n)."
        )
    labels = values.tolist() if hasattr(values, "tolist") else list(values)
    if not set(map(type, labels)) <= {str, int}:
        labels = [_as_label(label, argument) for label in labels]
    distinct = set(labels)
    if len(distinct) < len(labels):
        twice = next(label for label in labels if labels.count(label) > 1)
        raise ValueError(f"{argument} has {twice!r} twice. Each action needs a label of its own.")
    if reserved := distinct & {"", *MARKERS}:
        raise ValueError(f"{argument} has the label {reserved.pop()!r}, which is reserved.")
    return labels


class LabelReader:
    """Finds labels in a log, where their type, letter case and spaces may have changed."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self.labels = labels
        self.exact = {label: k for k, label in enumerate(labels)}
        self.alike: dict[Any, list[int]] = {}
        for k, label in enumerate(labels):
            self.alike.setdefault(_loose(label), []).append(k)

    def matches(self, value: Any) -> list[int]:
        """The positions of the labels that a cell can stand for."""
        if type(value) is not bool and value in self.exact:
            return [self.exact[value]]
        return self.alike.get(_loose(value), [])

    def proposed(self, value: Any) -> int:
        """The position of a label. The error continues a sentence about the cell."""
        if value is None:
            raise ValueError(
                f"is blank, but every row needs the action that was proposed.{self.blank_hint()}"
            )
        if len(found := self.matches(value)) == 1:
            return found[0]
        if found:
            raise ValueError(
                f"holds {shown(value)}, which can be any of {listed(self.labels[k] for k in found)}"
                ". Write actions exactly, and read them as text, as with read_csv(dtype=str)."
            )
        if isinstance(value, bool):
            raise ValueError(
                f"holds {value}, not an action. Map it to one of {listed(self.labels)}."
            )
        raise ValueError(
            f"holds the action {shown(value)}, which is not one of {listed(self.labels)}. Add it "
            "to the agent, write bb.BLOCKED where it replaced the proposal, or leave such "
            "decisions out with fit(..., errors='skip')."
        )

    def blank_hint(self, seen: Collection[int] = ()) -> str:
        """A sentence on the labels not `seen` that pandas reads as blank, if there are any."""
        lost = [v for k, v in enumerate(self.labels) if v in _READ_AS_BLANK and k not in seen]
        return bool(lost) * (
            f" pandas reads the actions {listed(lost)} as blank: pass keep_default_na=False and "
            "na_values=[''] when reading the file."
        )

    def taken(self, value: Any) -> int:
        """Like `proposed`, but a blank is unknown and the markers are understood."""
        marker = marker_of(value)
        return self.proposed(value) if marker is None else marker


def marker_of(value: Any) -> int | None:
    """The code of a blank or a marker; None for anything else."""
    if is_blank(value):
        return IS_UNKNOWN
    return MARKERS.get(fold(value)) if isinstance(value, str) else None


def _loose(label: Any) -> Any:
    return as_parsed(fold(as_text(label)))


def _as_label(label: Any, argument: str) -> Label:
    label = plain(label)
    if isinstance(label, str):
        return str.__str__(label)
    if isinstance(label, int) and not isinstance(label, bool):
        return int(label)
    raise TypeError(f"{argument} has the label {shown(label)}. Labels are strings or integers.")


def _is_bool(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)
