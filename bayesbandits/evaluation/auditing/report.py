"""What `bb.audit` returns: tables, and the same as text, as figures and as a page."""

import os
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesbandits import _checks
from bayesbandits.evaluation.auditing import page, wording
from bayesbandits.evaluation.auditing.figure import plot_tables

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

MOST_NAMED = 20  # context columns in the key


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The result of `bb.audit`. Print it, leave it last in a notebook cell, or `save` it.

    Attributes:
        total: The row of `summary` for the whole log.
        decisions: The number audited.
        context: The columns that costs were adjusted for, beside the time.
        ignored: Those that hold lists of tokens, which they were not.
        unknown: The share of them that does not say what was taken, and so counts in no share of
            overrides.
        still_open: How many recent decisions were left out because their rewards may yet come.
        level: The confidence level of every interval.
        problems: The reasons not to trust any of the costs.
        changes: The rows of `agent.changes`, if an agent was audited.

    Examples:
        >>> log = {"proposed": ["sms"] * 400, "taken": ["sms", "sms", "sms", bb.BLOCKED] * 100}
        >>> report = bb.audit(log | {"reward": [2, 2, 2, 0] * 100})
        >>> report.decisions, round(float(report.total["share"]), 2)
        (400, 0.25)
    """

    total: "pandas.Series"
    decisions: int
    context: tuple[str, ...]
    ignored: tuple[str, ...]
    unknown: float
    still_open: int
    level: float
    problems: tuple[str, ...]
    changes: tuple[Any, ...]
    _tables: dict[str, "pandas.DataFrame"]
    _replacements: "pandas.DataFrame"

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    @property
    def headline(self) -> str:
        """The whole log in a few sentences."""
        total = self.total
        overridden = wording.percent(total.share, total.share_low, total.share_high)
        missing = wording.percent(total.missing, total.missing_low, total.missing_high)
        parts = [
            f"Of {self.decisions:,} decisions, {overridden} were overridden and {missing} have no "
            "reward."
        ]
        if total.unseen <= wording.MOSTLY and total.missing < 1:
            cost = wording.amount(total.lifting, total.lifting_low, total.lifting_high)
            parts.append(f"Overrides cost {cost} a decision ({total.basis}).")
        if self._tables["reason"]["confounding"].any():
            parts.append("Confounding could explain some of that.")
        if self.unknown:
            parts.append(f"{self.unknown:.1%} do not say what was taken.")
        if self.still_open:
            parts.append(f"{self.still_open:,} more are still waiting for their rewards.")
        return " ".join(parts)

    @property
    def findings(self) -> list[str]:
        """What lifting each rule is worth, with any sign of confounding; then what has changed."""
        table = self._tables["reason"]
        reasons = map(wording.finding, table.index, table.itertuples())
        return [*reasons, *map(wording.change, self.changes)]

    def summary(self, by: str = "reason") -> "pandas.DataFrame":
        """A row for each "reason", "action" proposed, "segment" or period of "time".

        | Columns | Meaning |
        |---|---|
        | `share`, `overrides` | The share of the decisions that were overridden, and their number |
        | `cost`, `low`, `high` | What one override loses, on average. Below 0, it gains |
        | `basis` | Of the cost: "measured", "adjusted" or "extrapolated" |
        | `lifting` | The gain per decision of the whole log, had these proposals been followed |
        | `missing` | The share without a reward; for a reason, of its overrides |
        | `replaced_by` | What was most often taken instead |
        | `unseen` | The share of overrides like which no round reports a reward |

        Each `*_low` and `*_high` bounds an interval. Shares are always measured. Reasons also have:

        | Column | Meaning |
        |---|---|
        | `adjustment` | How far adjusting for the context moved the cost |
        | `surprise` | What they paid over like complied rounds of the replacement; 0 unless sure |
        | `confounding` | Whether a hidden cause as large as either could put the sign in doubt |
        """
        if "segment" in self._tables and by not in self._tables:
            by = "segment" if by == self._tables["segment"].index.name else by
        if by == "segment" and by not in self._tables:
            raise ValueError("This audit has no segments. Name their column with bb.audit(by=...).")
        _checks.one_of("by", by, list(self._tables))
        return self._tables[by].copy()

    def replacements(self) -> "pandas.DataFrame":
        """By reason, proposed and taken: the share of that reason's overrides, from low to high."""
        return self._replacements.copy()

    def plot(self) -> "Figure":
        """A row of panels for each table: the shares on the left, and the costs on the right."""
        return plot_tables(self._filled(), self.level)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML page, which holds its figures and runs no script."""
        if (path := Path(path)).suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"path must end in .html, got {str(path)!r}.")
        path.write_text(page.document(self._repr_html_()), encoding="utf-8")

    def __repr__(self) -> str:
        def wrap(text: str, start: str = "") -> str:
            return textwrap.fill(text, 96, initial_indent=start, subsequent_indent=" " * len(start))

        lines = [wrap(self.headline), *(wrap(problem, "Problem: ") for problem in self.problems)]
        lines += ["", *(wrap(finding, "- ") for finding in self.findings)]
        for table in self._filled().values():
            rows = wording.readable(table)
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines += ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]
        return "\n".join([*lines, "", *self._key()])

    def _repr_html_(self) -> str:
        notes = [*(f"Problem: {problem}" for problem in self.problems), *self.findings]
        return page.body(self.headline, notes, self._filled(), self._key(), self.level)

    def _filled(self) -> dict[str, "pandas.DataFrame"]:
        """The tables that say something: not one period alone, nor reasons if there are none."""
        return {view: t for view, t in self._tables.items() if len(t) > (view == "time")}

    def _key(self) -> list[str]:
        terms = [f"{term.capitalize()}: {meaning}." for term, meaning in wording.KEY.items()]
        context = ", ".join(map(wording.label, [*self.context[:MOST_NAMED], "the time"]))
        more = f", and {len(self.context) - MOST_NAMED} more" * (len(self.context) > MOST_NAMED)
        known = f"Taken as known before deciding: {context}{more}."
        if self.ignored:
            known += f" Lists are not adjusted for: {', '.join(map(wording.label, self.ignored))}."
        return [f"In brackets: {self.level:.0%} intervals.", known, *terms]
