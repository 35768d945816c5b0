"""Reading a log with no agent to say what its actions are, and reading its propensities."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.agent.settings import Settings
from bayesbandits.data.actions import Actions, as_labels
from bayesbandits.data.columns import read_numbers
from bayesbandits.data.logs import Events, read_log
from bayesbandits.data.messages import listed
from bayesbandits.data.tables import as_table, as_text, column_name, fold, is_blank

COLUMNS = ("context", "proposed", "taken", "reward", "id", "candidates", "candidate", "features")


def check_columns(columns: Iterable[str]) -> None:
    """Refuse a keyword that `Agent.fit` does not have."""
    for name in columns:
        if name not in COLUMNS:
            raise TypeError(f"There is no argument {name}=. A log is described by {list(COLUMNS)}.")


def read(
    log: Any, actions: Any, settings: Settings, columns: dict[str, Any]
) -> tuple[Events, Actions | None]:
    """A log's decisions and its named actions: those given, or else those that it proposes."""
    table = as_table(log, "log")
    named = None if actions is None else Actions(as_labels(actions, "actions"))
    if named is None and columns.get("candidates") is None and "candidates" not in table.sources:
        named = _proposed(table[column_name(columns.get("proposed", "proposed"))])
    assume = settings.assume_complied
    return read_log(log, settings.encoder(), named, assume_complied=assume, **columns), named


def _proposed(values: np.ndarray) -> Actions:
    """The distinct labels, sorted. Those that differ only in case or spaces are one."""
    found: dict[str, Any] = {}
    for value in dict.fromkeys(values.tolist()):
        if not is_blank(value):
            label = int(value) if isinstance(value, float) and value.is_integer() else value
            found.setdefault(fold(as_text(value)), label.strip() if type(label) is str else label)
    labels = as_labels(found.values(), "The column of proposed actions")
    return Actions(sorted(labels, key=lambda label: (isinstance(label, str), label)))


def propensities(events: Events, given: str | float, needs: str) -> np.ndarray:
    """The chance (n,) that each logged proposal had, from a column or one number.

    `needs` ends the error for a log that has none.
    """
    table = events.table
    if not isinstance(given, str):
        if _checks.positive("propensity", given) > 1:
            raise ValueError(f"propensity must be a column name or at most 1, got {given!r}.")
        return np.full(len(events), float(given))
    if given not in table.sources or np.isnan(values := read_numbers(table, given)).all():
        raise ValueError(
            f"log has no propensities in a column {given!r}; its columns are "
            f"{listed(table.sources)}. Record them with Agent(propensities=True), or name their "
            f"column, or for a uniform trial their one value, with propensity=. {needs}"
        )
    if given in events.encoder.context.names:
        raise ValueError(
            f"The column {given!r} depends on the proposal, so it cannot also be context. Say "
            "which columns were known when deciding, with context=[...]."
        )
    if not (valid := (values > 0) & (values <= 1 + 1e-9)).all():
        row = int(valid.argmin())
        raise ValueError(
            f"{table.where(given, row)} is {values[row]:g}. A propensity must be above 0 and at "
            "most 1. Drop the decisions that were made without one."
        )
    return values


def allowed_actions(events: Events, actions: Actions) -> np.ndarray:
    """Which named actions (n, K) each decision could propose."""
    every = np.ones((len(events), len(actions.labels)), dtype=bool)
    return every if events.allowed is None else events.allowed
