"""How far rewards must be from missing at random for a comparison to come out otherwise."""

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.estimation.estimate import Estimate, Sampling
from bayesbandits.evaluation.figures import BLUE, GREY, ORANGE, new_figure

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

CASES = {"alike": "All missing rewards are off alike", "opposed": "Each is off in the worst way"}


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """A difference between two policies, if missing rewards are not like those seen in like rounds.

    Suppose that they are higher by `shift`. In the case "alike" that holds for all of them, so it
    matters only if one policy loses more rewards than the other. In the case "opposed" those of
    the policy that is behind are higher by `shift`, and the other's are lower by as much. No
    pattern of errors of that size does more harm.

    Attributes:
        difference: With no shift.
        slopes: By case, what a shift of 1 adds to it.
        missing: The share of decisions without a reward.
        spread: The sd of the rewards seen.
        extent: The largest of them less the smallest.
        level: The confidence level.
    """

    difference: Estimate
    slopes: dict[str, Estimate]
    missing: float
    spread: float
    extent: float
    level: float

    @classmethod
    def of(
        cls,
        difference: Estimate,
        reward: np.ndarray,
        sampling: Sampling,
        pull: np.ndarray,
        other_pull: np.ndarray,
        level: float,
    ) -> "Sensitivity":
        """From how much each of the two values moves with each reward (n,)."""
        level, blank = _checks.fraction("interval", level), np.isnan(reward)
        share = sampling.weight / sampling.weight.sum()
        mine, theirs = (p / (p.sum() or np.nan) / share for p in (pull, other_pull))
        worst = sampling.mean(np.abs(mine - theirs) * blank)
        slopes = {
            "alike": sampling.mean(blank, among=mine) - sampling.mean(blank, among=theirs),
            "opposed": worst.times(-1 if difference.value > 0 else 1),
        }
        seen, weight = reward[~blank], sampling.weight[~blank]
        spread = float(np.cov(seen, aweights=weight)) ** 0.5
        return cls(difference, slopes, sampling.mean(blank).value, spread, np.ptp(seen), level)

    def at(self, shift: float, case: str = "alike") -> dict[str, float]:
        """The difference at one shift: its value, se, low and high."""
        _checks.one_of("case", case, CASES)
        shifted = self.difference - self.slopes[case].times(-_checks.finite("shift", shift))
        return shifted.row(self.level)

    def summary(self) -> "pandas.DataFrame":
        """A row for each case, with shifts in the reward's units; infinite where none will do.

        At the shift `unsure` the interval first takes in 0, and at `reversed` the estimate changes
        sign. `sds` is the size of `unsure` in sds of the reward. `possible` says whether it is
        within the range of the rewards seen.
        """
        import pandas

        rows = []
        for case, slope in self.slopes.items():
            flip = -self.difference.value / slope.value if slope.value else np.inf
            size = abs(unsure := self._unsure(case, flip))
            sds, possible = size / (self.spread or np.nan), bool(size <= self.extent)
            rows.append({"unsure": unsure, "reversed": flip, "sds": sds, "possible": possible})
        return pandas.DataFrame(rows, pandas.Index(list(self.slopes), name="case"))

    def plot(self) -> "Figure":
        """The difference and its interval against the shift, a panel for each case."""
        table = self.summary()
        furthest = 1.3 * abs(table.loc["opposed", "reversed"])
        with new_figure(8.5, 3.2) as figure:
            for ax, case in zip(figure.subplots(1, 2, sharey=True), CASES, strict=True):
                unsure = table.loc[case, "unsure"]
                end = 1.2 * abs(unsure) if table.loc[case, "possible"] else 0
                end = min(np.nanmax([end, furthest, self.spread / 2]), self.extent) or 1.0
                shifts = np.linspace(-end if case == "alike" else 0, end, 21)
                self._draw(ax, case, shifts, unsure)
            figure.axes[0].set_ylabel(f"Difference, {self.level:.0%} interval")
        return figure

    def __repr__(self) -> str:
        found, table = self.at(0), self.summary()
        lines = [
            f"The difference is {found['value']:+.3g} ({found['low']:+.3g} to {found['high']:+.3g})"
            f", with {self.missing:.1%} of the rewards missing."
        ]
        if not self.missing:
            return f"{lines[0]} There is nothing to overturn it."
        if found["low"] <= 0 <= found["high"]:
            lines.append("Its sign is unsure even if they are missing at random.")
        for case, row in table.iterrows():
            ways = ("", "") if case == "opposed" else (" lower", " higher")
            steps = [
                f"{what} at {abs(shift):.3g}{ways[int(shift > 0)]} "
                f"({abs(shift) / self.spread:.2g} sds)"
                for what, shift in [("unsure", row["unsure"]), ("reversed", row["reversed"])]
                if 0 < abs(shift) <= self.extent
            ]
            ending = ", and ".join(steps) or "no shift within the range of the rewards changes that"
            lines.append(f"{CASES[str(case)]}: {ending}.")
        return "\n".join(textwrap.fill(line, 96, subsequent_indent="  ") for line in lines)

    def _unsure(self, case: str, flip: float) -> float:
        from scipy import optimize

        def margin(shift: float) -> float:
            found = self.at(shift, case)
            return max(found["low"], -found["high"])

        if not margin(0) > 0:
            return 0.0
        if not np.isfinite(flip):
            return flip
        # At `flip` the interval holds 0. The nearest shift that does may lie on the other side.
        nearest = optimize.brentq(margin, 0, flip, xtol=1e-12 * abs(flip), rtol=1e-4)
        if margin(-nearest) < 0:
            return optimize.brentq(margin, 0, -nearest, xtol=1e-12 * abs(flip), rtol=1e-4)
        return nearest

    def _draw(self, ax: Any, case: str, shifts: np.ndarray, unsure: float) -> None:
        found = [self.at(shift, case) for shift in shifts]
        value, low, high = ([row[name] for row in found] for name in ("value", "low", "high"))
        ax.axhline(0, color=GREY, linewidth=0.8)
        ax.fill_between(shifts, low, high, color=BLUE, alpha=0.2, linewidth=0)
        ax.plot(shifts, value, color=BLUE)
        ax.plot(0, self.difference.value, "o", color=BLUE, label="missing at random", clip_on=False)
        if 0 < abs(unsure) <= shifts[-1]:
            ax.axvline(unsure, color=ORANGE, linestyle="--", label=f"unsure from {unsure:.3g}")
        label = "Missing less seen rewards" if case == "alike" else "Size of the error"
        ax.set(title=CASES[case], xlabel=f"{label}, in like rounds", xlim=shifts[[0, -1]])
        ax.legend()
