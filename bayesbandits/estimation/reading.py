"""From a user's table to a `Sample`: its actions, its blanks, its weights and its clusters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesbandits import _checks
from bayesbandits.data.actions import Actions, as_labels, marker_of
from bayesbandits.data.cells import as_text, fold
from bayesbandits.data.column import Rules
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.logs import Events, read_log
from bayesbandits.data.messages import shown
from bayesbandits.data.tables import Table, as_table, column_name, read_times
from bayesbandits.estimation import slates
from bayesbandits.estimation.estimate import Sampling
from bayesbandits.estimation.sample import Sample, label_order, tidy

COLUMNS = (
    *("context", "proposed", "taken", "reward", "id", "reason"),
    *("candidates", "candidate", "features"),
)


class Habits(NamedTuple):
    """How an agent reads a log.

    Attributes:
        default_reward: What it takes a blank for, unless the decision expired unheard.
        open_since: The time, in seconds, from which reward windows are still open.
    """

    encoder: Encoder
    actions: Actions | None
    default_reward: float | None = None
    open_since: float | None = None


@dataclass(frozen=True)
class Reading:
    """The arguments that say how to read a log; `bb.evaluate` documents them.

    Attributes:
        columns: Those of `Agent.fit`.
        replacements: Whether an action that is only ever taken, never proposed, is one too.
    """

    columns: Mapping[str, Any]
    actions: Any = None
    categorical: Any = None
    allow_missing: Any = False
    assume_complied: bool = False
    default_reward: float | None = None
    weight: str | None = None
    cluster: str | None = None
    by: str | None = None
    replacements: bool = False

    def __post_init__(self) -> None:
        for name in self.columns:
            if name not in COLUMNS:
                raise TypeError(
                    f"There is no argument {name}=. A log is described by {list(COLUMNS)}."
                )
        if self.default_reward is not None and not self.blanks_are_missing:
            _checks.finite("default_reward", self.default_reward)
        for name in ("weight", "cluster", "by"):
            _check_name(name, getattr(self, name))
        _check_name("reason", self.columns.get("reason"))
        roles = [
            self.columns.get(role) or role for role in ("proposed", "taken", "reward", "reason")
        ]
        if self.by in (*roles, "complied", "propensity", "status"):
            raise ValueError(
                f"by={self.by!r} is not known before deciding, so its groups would not stay the "
                "same under other proposals. Use a column of the context."
            )

    @property
    def blanks_are_missing(self) -> bool:
        """Whether the user has said that a blank is no zero, with `default_reward=np.nan`."""
        return isinstance(self.default_reward, float | np.floating) and math.isnan(
            self.default_reward
        )

    def sample(self, log: Any, habits: Habits | None = None) -> Sample:
        """The decisions of a log whose rewards are final."""
        table = as_table(log, "log")
        if habits is None:
            encoder = Encoder.blank(Rules(self.categorical, self.allow_missing))
            habits = Habits(encoder, self._actions(table))
        how = {"assume_complied": self.assume_complied, "weight": self.weight, **self.columns}
        spare = [] if self.cluster is None else [self.cluster]
        if self.by is not None and table[self.by].dtype.kind == "M":  # dates cannot be context
            spare.append(self.by)
        events = read_log(table, habits.encoder, habits.actions, spare=spare, **how)
        if not events.weight.any():
            raise ValueError("log has no decisions.")
        reward, is_open = _settled(events, habits, self.default_reward)
        found = slates.find_slates(events)
        unit = None if found is None else found.slate
        unit = unit if self.cluster is None else _clusters(events.table, self.cluster)
        rows = np.flatnonzero(~is_open & ((weight := events.weight) > 0))
        if found is None and _is_tally(events, weight, unit):
            size = 8 * (len(events.encoder.terms) + 30) * weight.sum()
            _checks.fits_in_memory("Counting out these weights", size, "Use part of the log.")
            rows = np.random.default_rng(0).permutation(np.repeat(rows, weight[rows].astype(int)))
            weight = np.ones(len(events))
        sampling = Sampling(weight, unit).take(rows)
        return Sample(events, habits.actions, rows, reward[rows], sampling, found, is_open.sum())

    def _actions(self, table: Table) -> Actions | None:
        """Those given; or else, unless the log has candidates, those that it names, sorted."""
        import pandas

        if self.actions is not None:
            return Actions(as_labels(self.actions, "actions"))
        if self.columns.get("candidates") is not None or "candidates" in table.sources:
            return None
        names = [column_name(self.columns.get("proposed", "proposed"))]
        if self.replacements and (name := self.columns.get("taken", "taken")) in table.sources:
            names.append(name)
        found: dict[str, Any] = {}
        for name in names:
            for value in pandas.unique(table[name]).tolist():
                if marker_of(value) is None:
                    found.setdefault(fold(as_text(value)), tidy(value))
        labels = as_labels(found.values(), "The column of proposed actions")
        return Actions(sorted(labels, key=label_order))


def _check_name(argument: str, name: Any) -> None:
    """Refuse anything but None or the name of one column."""
    if not isinstance(name, str | None):
        raise TypeError(
            f"{argument} must be the name of one column of the log, got {shown(name)}. Add it to "
            f"the log first, as in log.assign({argument}=...)."
        )


def times(events: Events) -> np.ndarray | None:
    """The column "time" in seconds; None if there is none."""
    return read_times(events.table, "time") if "time" in events.unused else None


def _settled(
    events: Events, habits: Habits, default: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's reward, with the default for a blank; and which rows are too recent to have one.

    Those are the pending decisions made after the last that is not. An older one that is still
    pending has been passed over, so its reward is a blank like any other.
    """
    table, blank = events.table, np.isnan(events.reward)
    has_status = "status" in events.unused
    status = table["status"].astype(object) if has_status else np.full(len(events), None)
    is_open = np.zeros(len(events), dtype=bool)
    if has_status and (pending := status == "pending").any() and not pending.all():
        order = np.arange(len(events)) if (order := times(events)) is None else order
        is_open = pending & (order > np.nanmax(order[~pending]))
    elif not has_status and habits.open_since is not None and (when := times(events)) is not None:
        is_open = when > habits.open_since
    if default is None and habits.default_reward is not None:
        default, blank = habits.default_reward, blank & ~np.isin(status, ["expired", "pending"])
    return events.reward if default is None else np.where(blank, default, events.reward), is_open


def _is_tally(events: Events, weight: np.ndarray, unit: np.ndarray | None) -> bool:
    """Whether each row counts identical decisions, rather than standing for others left out.

    Then all of them were seen, and the answer is that much surer. The sign of it is that contexts
    and rewards recur among the weighted rows, and yet no two rows are alike.
    """
    import pandas

    if events.ids is not None or (weight % 1).any() or not (many := weight > 1).any():
        return False

    def kinds(*columns: np.ndarray) -> int:
        return len(pandas.DataFrame(np.column_stack(columns)).drop_duplicates())

    context = np.column_stack([events.context, 0 * weight if unit is None else unit])
    if max(kinds(events.reward[many]), kinds(context[many])) > many.sum() / 2:
        return False
    chance = events.table["propensity"] if "propensity" in events.table.sources else 0 * weight
    whole = context, events.proposed, events.taken, events.reward, pandas.factorize(chance)[0]
    return kinds(*whole) == len(weight)


def _clusters(table: Table, name: str) -> np.ndarray:
    """A code for each row's cluster. A row with a blank is alone in its own."""
    import pandas

    unit, names = pandas.factorize(table[name])
    unit[np.isin(unit, np.flatnonzero(names.astype(object) == ""))] = -1
    unit[unit < 0] = unit.max() + 1 + np.arange(np.sum(unit < 0))
    return unit
