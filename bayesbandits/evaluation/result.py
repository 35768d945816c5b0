"""The result of an off-policy evaluation."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesbandits import _checks
from bayesbandits.estimation.estimate import Estimate, Sampling
from bayesbandits.evaluation.estimators import Score
from bayesbandits.evaluation.sensitivity import Sensitivity

if TYPE_CHECKING:
    import pandas


class Scored(NamedTuple):
    """The decisions behind an evaluation: their rows (n,) in the log, and their rewards."""

    rows: np.ndarray
    reward: np.ndarray
    sampling: Sampling

    def require_same(self, other: "Scored") -> None:
        """Refuse to compare with an evaluation that read anything another way."""
        both = ~np.isnan(self.reward + other.reward) if len(self.rows) == len(other.rows) else []
        if not np.array_equal(self.rows, other.rows) or (self.reward != other.reward)[both].any():
            raise ValueError(
                "baseline was scored on other decisions or rewards. Use the same log, skip= and "
                "default_reward=, and drop decisions whose reward window is still open."
            )
        if not np.array_equal(self.reward, other.reward, equal_nan=True):
            raise ValueError(
                "One side of this comparison filled in blank rewards, as an agent with a default "
                "reward does, and the other took them for missing. Pass the same default_reward= "
                "to both."
            )
        for name, mine, theirs in zip(("weight", "cluster"), self.sampling, other.sampling):  # noqa: B905
            if not np.array_equal(mine, theirs):  # type: ignore[arg-type]
                raise ValueError(f"baseline was scored with another {name}=. Pass the same one.")


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What `bb.evaluate` found: the target's expected reward per decision, overrides included.

    Attributes:
        decisions: The number scored.
        missing: The share of them without a reward.
        effective_sample_size: (Σ w)² / Σ w² over those with one; NaN without propensities.
        overlap: The mean importance weight w: about the share of the target's proposals that the
            logging policy could have made, so near 1 if all is well; NaN without propensities.
        problems: The reasons not to trust the estimates, those of the segments included.
        still_open: How many recent decisions were left out because their rewards may yet come.
        slots: The most slots that a slate has. Each slot counts as a decision.
        by: The column that the log was split by, if any.
        segments: An evaluation for each of its values.

    Examples:
        >>> log = {"proposed": ["a", "b"] * 100, "reward": [1, 0, 0, 0] * 50}
        >>> found = bb.evaluate("a", log, propensity=0.5)
        >>> found.decisions, round(found.effective_sample_size)
        (200, 100)
    """

    _scores: dict[str, Score]
    _logged: Score
    decisions: int
    missing: float
    effective_sample_size: float
    overlap: float
    problems: tuple[str, ...]
    _scored: Scored
    still_open: int = 0
    slots: int = 1
    by: str | None = None
    segments: dict[Any, "Evaluation"] = field(default_factory=dict)

    @property
    def estimates(self) -> dict[str, Estimate]:
        """By estimator."""
        return {name: score.estimate for name, score in self._scores.items()}

    @property
    def logged(self) -> Estimate:
        """What the logging policy earned in the same decisions."""
        return self._logged.estimate

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    @property
    def value(self) -> float:
        """The first estimate: by default the doubly robust one."""
        return next(iter(self.estimates.values())).value

    def summary(
        self,
        baseline: "Evaluation | str | None" = None,
        interval: float = 0.95,
        *,
        anytime: bool = False,
    ) -> "pandas.DataFrame":
        """A row for each estimator, or segment and estimator: value, se, and low to high.

        The interval reaches further on the side of a heavy tail.

        Args:
            baseline: "logged", or another target's evaluation on the same decisions, to subtract
                row by row. That is mostly far more precise than comparing two intervals.
            interval: The confidence level.
            anytime: Give wider intervals that hold however often you look as the log grows.
        """
        import pandas

        level = _checks.fraction("interval", interval)
        if self.by is not None:
            others = self._segments_of(baseline)
            tables = [
                s.summary(others[k], level, anytime=anytime) for k, s in self.segments.items()
            ]
            return pandas.concat(tables, keys=list(self.segments), names=[self.by])
        scores = list(self._scores.values())
        if baseline is not None:
            scores = [own.less(self._of(baseline, name)) for name, own in self._scores.items()]
        rows = [score.guarded(anytime).row(level, anytime) for score in scores]
        return pandas.DataFrame(rows, pandas.Index(list(self.estimates), name="estimator"))

    def sensitivity(
        self, baseline: "Evaluation | str" = "logged", interval: float = 0.95
    ) -> Sensitivity:
        """How unlike the seen rewards the missing ones must be to overturn a comparison.

        It is that of the first estimate with `baseline`, as in `summary`, over the whole log.
        """
        name, own = next(iter(self._scores.items()))
        other = self._of(baseline, name)
        _, reward, sampling = self._scored
        difference = own.less(other).guarded(anytime=False)
        return Sensitivity.of(difference, reward, sampling, own.pull, other.pull, interval)

    def __repr__(self) -> str:
        lines = [
            f"Evaluation on {self.decisions:,} decisions, {self.missing:.1%} without a reward",
            self.summary().to_string(float_format="{:.4g}".format),
            f"{'' if self.by is None else f'all: {self.value:.4g}, '}"
            f"logged: {self.logged.value:.4g}, overlap: {self.overlap:.2f}, "
            f"effective sample size: {self.effective_sample_size:,.0f}",
        ]
        if self.slots > 1:
            lines.append(f"Slates of up to {self.slots} were scored whole. Values are per slot.")
        if self.still_open:
            lines.append(f"{self.still_open:,} more decisions are still waiting for their rewards.")
        if "direct" in self.estimates:
            lines.append("The direct interval holds only if rewards are linear in the features.")
        return "\n".join([*lines, *(f"Problem: {problem}" for problem in self.problems)])

    def _of(self, baseline: "Evaluation | str", name: str) -> Score:
        if not isinstance(baseline, Evaluation):
            if not (isinstance(baseline, str) and baseline == "logged"):
                raise ValueError(f'baseline must be "logged" or an evaluation, got {baseline!r}.')
            return self._logged
        self._scored.require_same(baseline._scored)
        _checks.one_of("Each estimator", name, baseline._scores)
        return baseline._scores[name]

    def _segments_of(self, baseline: "Evaluation | str | None") -> dict[Any, Any]:
        if not isinstance(baseline, Evaluation):
            return dict.fromkeys(self.segments, baseline)
        self._scored.require_same(baseline._scored)
        if list(baseline.segments) != list(self.segments):
            raise ValueError(f"baseline has other segments. Evaluate it with by={self.by!r} too.")
        return baseline.segments
