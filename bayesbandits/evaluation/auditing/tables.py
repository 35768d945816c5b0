"""The figures of an audit, a row for each group of decisions."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits.data.actions import IS_UNKNOWN
from bayesbandits.estimation.estimate import Estimate, Sampling, effective_size
from bayesbandits.estimation.regression import members
from bayesbandits.estimation.sample import Groups, Sample
from bayesbandits.evaluation.auditing.costs import ADJUSTED, BASES, Costs

if TYPE_CHECKING:
    import pandas

WEAKEST = 0.05  # a figure takes the weakest basis that this share of its overrides has
SURE = 0.999  # the confidence with which overridden rounds are called unlike complied ones
MOST_REPLACEMENTS = 10  # listed for one reason
COLUMNS = (
    *("share", "cost", "low", "high", "basis", "overrides", "share_low", "share_high"),
    *("lifting", "lifting_low", "lifting_high", "missing", "missing_low", "missing_high"),
    *("replaced_by", "unseen"),
)
CONFOUNDING = ("confounding", "adjustment", "surprise")


class Tables:
    """Makes the tables that `Audit.summary` documents."""

    def __init__(
        self,
        sample: Sample,
        costs: Costs,
        reasons: Groups,
        proposed: Groups,
        taken: Groups,
        level: float,
    ) -> None:
        self._sampling, self._costs, self._level = sample.sampling, costs, level
        self._reasons, self._proposed, self._taken = reasons, proposed, taken
        self._known, self._blank = sample.taken != IS_UNKNOWN, np.isnan(sample.reward)
        self._overridden = np.flatnonzero(reasons.codes >= 0)
        self._by_reason = [
            (reasons.labels[code], self._overridden[places])
            for code, places in members(reasons.codes[self._overridden])
        ]
        self._basis = costs.basis.copy()
        self._surprises = [self._surprise(rows) for _, rows in self._by_reason]
        for (_, rows), surprise in zip(self._by_reason, self._surprises, strict=True):
            if surprise:
                self._basis[rows] = np.maximum(self._basis[rows], ADJUSTED)

    def total(self) -> "pandas.Series":
        """The row of the whole log."""
        return self.by_group(Groups(np.zeros(len(self._known), int), ["all"])).iloc[0]

    def by_reason(self) -> "pandas.DataFrame":
        """A row for each reason, the costliest in all first."""
        everything, rows = np.arange(len(self._known)), []
        for (_, struck), surprise in zip(self._by_reason, self._surprises, strict=True):
            row = dict.fromkeys(COLUMNS, np.nan) | self._row(struck, everything, struck)
            moved = self._costs.adjustment[struck]
            adjustment = np.average(moved, weights=self._sampling.weight[struck])
            margin = max(row["low"], -row["high"])
            hidden = max(abs(adjustment), -np.sign(row["cost"]) * surprise)
            doubts: tuple[object, ...] = bool(0 < margin <= hidden), adjustment, surprise
            rows.append(row | dict(zip(CONFOUNDING, doubts, strict=True)))
        table = _frame(rows, [label for label, _ in self._by_reason], (*COLUMNS, *CONFOUNDING))
        return table.rename_axis("reason").sort_values("lifting", ascending=False, kind="stable")

    def by_group(self, groups: Groups) -> "pandas.DataFrame":
        """A row for each group of decisions."""
        parts = dict(members(groups.codes))
        rows = [self._row(at[self._reasons.codes[at] >= 0], at, at) for at in parts.values()]
        return _frame(rows, [groups.labels[code] for code in parts], COLUMNS)

    def replacements(self) -> "pandas.DataFrame":
        """For each reason, its commonest pairs of an action proposed and one taken."""
        import pandas

        rows, width = [], len(self._taken.labels)
        for label, struck in self._by_reason:
            pair = self._proposed.codes[struck] * width + self._taken.codes[struck]
            sampling = self._sampling.take(struck)
            totals = np.bincount(pair, sampling.weight)
            for code in np.argsort(-totals, kind="stable")[:MOST_REPLACEMENTS]:
                if totals[code]:
                    names = self._proposed.labels[code // width], self._taken.labels[code % width]
                    rows.append((label, *names, *_share(pair == code, sampling, self._level)))
        table = pandas.DataFrame(
            rows, columns=["reason", "proposed", "taken", "share", "low", "high"]
        )
        return table.set_index(["reason", "proposed", "taken"])

    def _row(self, struck: np.ndarray, among: np.ndarray, watched: np.ndarray) -> dict[str, Any]:
        """For the overrides `struck`: their share of `among`, and the blanks of `watched`."""
        sampling, level = self._sampling, self._level
        is_struck = np.zeros(len(self._known), bool)
        is_struck[struck], among = True, among[self._known[among]]
        weight = sampling.weight[struck]
        row: dict[str, Any] = {"overrides": round(weight.sum())}
        for name, flags, rows in [("share", is_struck, among), ("missing", self._blank, watched)]:
            found = _share(flags[rows], sampling.take(rows), level)
            row |= dict(zip((name, f"{name}_low", f"{name}_high"), found, strict=True))
        if not len(struck):
            return row | {"basis": "", "replaced_by": None}
        row["replaced_by"] = self._taken.labels[
            np.bincount(self._taken.codes[struck], weight).argmax()
        ]
        row["unseen"] = np.average(self._costs.unseen[struck], weights=weight)
        weaker = np.bincount(self._basis[struck], weight)[::-1].cumsum()[::-1] / weight.sum()
        row["basis"] = BASES[np.flatnonzero(weaker >= WEAKEST)[-1]]
        if self._blank.all():
            return row
        cost, share = self._costs.loss.mean(struck), sampling.mean(is_struck, among=self._known)
        influence = share.value * cost.influence + cost.value * share.influence
        lifting = Estimate(cost.value * share.value, influence, cost.doubt * share.value)
        row["cost"], (row["low"], row["high"]) = cost.value, cost.interval(level)
        row["lifting_low"], row["lifting_high"] = lifting.interval(level)
        return row | {"lifting": lifting.value}

    def _surprise(self, struck: np.ndarray) -> float:
        """How much more these overrides paid than like rounds of their replacement; 0 if unsure."""
        if not len(rows := struck[self._costs.has_surprise[struck]]):
            return 0.0
        low, high = (found := self._costs.surprise.mean(rows)).interval(SURE)
        return found.value if max(low, -high) > 0 else 0.0


def _share(flags: np.ndarray, sampling: Sampling, level: float) -> tuple[float, float, float]:
    """A share and Wilson's interval, at the size of a plain sample that would be as precise."""
    from scipy import special

    if not len(flags):
        return np.nan, np.nan, np.nan
    found, z = sampling.mean(flags), special.ndtri((1 + level) / 2)
    share, unit = min(found.value, 1.0), sampling.unit
    if flags.any() and not flags.all() and found.standard_error > 0:
        size = share * (1 - share) / found.standard_error**2
    else:
        size = effective_size(
            sampling.weight if unit is None else np.bincount(unit, sampling.weight)
        )
    middle, margin = share * size + z**2 / 2, z * np.sqrt(size * share * (1 - share) + z**2 / 4)
    low, high = (middle - margin) / (size + z**2), (middle + margin) / (size + z**2)
    return share, float(np.clip(low, 0, share)), float(np.clip(high, share, 1))


def _frame(rows: list[dict[str, Any]], labels: list[Any], columns: Any) -> "pandas.DataFrame":
    import pandas

    blank = dict.fromkeys(columns, np.nan)
    return pandas.DataFrame([blank | row for row in rows], pandas.Index(labels), list(columns))
