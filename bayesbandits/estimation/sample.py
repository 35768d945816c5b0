"""The decisions of a log that an answer rests on."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayesbandits import _checks
from bayesbandits.data.actions import Actions
from bayesbandits.data.cells import as_text, fold
from bayesbandits.data.logs import Events
from bayesbandits.data.messages import listed
from bayesbandits.data.tables import map_distinct, read_numbers
from bayesbandits.estimation.estimate import Sampling
from bayesbandits.estimation.slates import Slates

MOST_GROUPS = 30
BLANK, OTHERS = "<blank>", "<other>"


class Groups(NamedTuple):
    """Rows sorted into groups: each row's code (n,), and each code's label."""

    codes: np.ndarray
    labels: list[Any]


@dataclass(frozen=True, eq=False)
class Sample:
    """Some decisions of a log, with their rewards read and their weights and clusters.

    Attributes:
        events: The whole log.
        actions: Its named actions; None with candidates.
        rows: (n,) positions in `events`. In a tally, a row comes as often as it counts.
        reward: (n,), NaN where missing.
        slates: Of all `events`, if any decisions were made together.
        still_open: How many decisions were left out because their rewards may yet come.
    """

    events: Events
    actions: Actions | None
    rows: np.ndarray
    reward: np.ndarray
    sampling: Sampling
    slates: Slates | None
    still_open: int

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, kept: np.ndarray) -> "Sample":
        """Some of these decisions, by position or by mask."""
        rows, reward = self.rows[kept], self.reward[kept]
        return replace(self, rows=rows, reward=reward, sampling=self.sampling.take(kept))

    @property
    def proposed(self) -> np.ndarray:
        """(n,) positions among the named actions, or among each decision's candidates."""
        return self.events.proposed[self.rows]

    @property
    def taken(self) -> np.ndarray:
        """(n,) likewise, or WAS_BLOCKED or IS_UNKNOWN."""
        return self.events.taken[self.rows]

    @property
    def ignored(self) -> tuple[str, ...]:
        """The columns that hold lists of tokens, for which no estimate adjusts."""
        return tuple(column.name for column in self.events.encoder.inputs if column.has_bags)

    def features(self, positions: np.ndarray | None = None) -> np.ndarray:
        """(n, d): the contexts, or the candidates proposed, or those at `positions`."""
        return self.events.features(self.rows, positions)

    def allowed(self) -> np.ndarray:
        """Which named actions (n, K) each decision could propose."""
        assert self.actions is not None
        if self.events.allowed is None:
            return np.ones((len(self), len(self.actions.labels)), dtype=bool)
        return self.events.allowed[self.rows]

    def propensities(self, given: str | float, needs: str) -> np.ndarray:
        """The chance (n,) that each logged proposal had, from a column or one number.

        `needs` ends the error for a log that has none.
        """
        table = self.events.table
        if not isinstance(given, str):
            if _checks.positive("propensity", given) > 1:
                raise ValueError(f"propensity must be a column name or at most 1, got {given!r}.")
            return np.full(len(self), float(given))
        if given not in table.sources or np.isnan(values := read_numbers(table, given)).all():
            raise ValueError(
                f"log has no propensities in a column {given!r}; its columns are "
                f"{listed(table.sources)}. Record them with Agent(propensities=True), or name "
                f"their column, or for a uniform trial their one value, with propensity=. {needs}"
            )
        if given in self.events.encoder.context.names:
            raise ValueError(
                f"The column {given!r} depends on the proposal, so it cannot also be context. Say "
                "which columns were known when deciding, with context=[...]."
            )
        values = values[self.rows]
        if not (valid := (values > 0) & (values <= 1 + 1e-9)).all():
            row = int(valid.argmin())
            raise ValueError(
                f"{table.where(given, self.rows[row])} is {values[row]:g}. A propensity must be "
                "above 0 and at most 1. Drop the decisions that were made without one."
            )
        return values

    def groups(self, column: str) -> Groups:
        """These decisions by their value in a column."""
        table = self.events.table
        return as_groups(table[column][self.rows], lambda i: table.where(column, self.rows[i]))


def as_groups(values: np.ndarray, where: Any = str) -> Groups:
    """A group for each value, sorted. Texts that differ only in case or spaces are one.

    Past `MOST_GROUPS`, numbers and dates are cut at their quartiles, and of other values the
    rarest share a group. `where(i)` names a cell for an error.
    """
    import pandas

    if values.dtype.kind in "fiuM" and len(pandas.unique(values)) > MOST_GROUPS:
        cut = pandas.qcut(values, 4, duplicates="drop", precision=3)
        codes = np.where(cut.codes < 0, len(cut.categories), cut.codes).astype(int)
        return _used(codes, [*map(str, cut.categories), BLANK])
    if values.dtype.kind == "M":
        codes, dates = pandas.factorize(pandas.DatetimeIndex(values), sort=True)
        return _used(np.where(codes < 0, len(dates), codes), [*dates, BLANK])
    found: dict[str, tuple[int, Any]] = {}

    def code(value: Any) -> int:
        value = BLANK if value is None else value
        return found.setdefault(fold(as_text(value)), (len(found), tidy(value)))[0]

    codes = map_distinct(values, code, where, int)
    labels = [label for _, label in found.values()]
    common = np.argsort(-np.bincount(codes), kind="stable")[:MOST_GROUPS].tolist()
    common.sort(key=lambda k: label_order(labels[k]))
    places = np.full(len(labels), len(common))
    places[common] = np.arange(len(common))
    return _used(places[codes], [*(labels[k] for k in common), OTHERS])


def tidy(label: Any) -> Any:
    """A label without what a file adds: outer spaces, or the point of a whole number."""
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label.strip() if isinstance(label, str) else label


def label_order(label: Any) -> tuple[bool, Any]:
    """A key that sorts numbers first, and then anything else as text."""
    is_text = not isinstance(label, int | float)
    return is_text, str(label) if is_text else label


def _used(codes: np.ndarray, labels: list[Any]) -> Groups:
    used = np.bincount(codes, minlength=len(labels)) > 0
    return Groups((used.cumsum() - 1)[codes], [labels[k] for k in np.flatnonzero(used)])
