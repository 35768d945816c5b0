"""The result of a simulation: its numbers, a table and a figure."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.simulation.runs import Outcome

if TYPE_CHECKING:
    import pandas
    import xarray
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LABELS = {
    "regret": "Cumulative regret",
    "compliant_regret": "Cumulative compliant regret",
    "mean_reward": "Mean reward so far",
    "compliance": "Share of proposals taken so far",
}


def measures(totals: Outcome) -> tuple[np.ndarray, ...]:
    """What `LABELS` names, from running totals."""
    valid = np.where(totals.valid > 0, totals.valid, np.nan)
    return totals.regret, totals.compliant_regret, totals.reward / valid, totals.complied / valid


@dataclass(frozen=True, eq=False)
class Result:
    """What `bb.simulate` measured.

    Attributes:
        data: Over policy, run and round (from 1): "regret", the expected reward delivered that
            the best proposals would have added so far; "compliant_regret", the same in chance of
            complying × reward; "mean_reward" and "compliance", averages so far. Over policy:
            "seconds", compiling included.
    """

    data: "xarray.Dataset"

    @classmethod
    def of(cls, names: list[str], rounds: Any, values: Any, seconds: list[float]) -> "Result":
        """From the `measures` (measure, policy, run, round) of all runs."""
        import xarray

        dims = ("policy", "run", "round")
        variables: dict[str, Any] = {n: (dims, v) for n, v in zip(LABELS, values, strict=True)}
        coords = {"policy": names, "run": np.arange(values.shape[2]), "round": rounds}
        return cls(xarray.Dataset(variables | {"seconds": ("policy", seconds)}, coords))

    def __repr__(self) -> str:
        size = f"{self.data.sizes['run']} runs of {int(self.data['round'][-1])} rounds"
        return f"Result of {size}\n{self.summary().round(3)}"

    def summary(self, baseline: str | None = None) -> "pandas.DataFrame":
        """A row for each policy: the mean over runs at the last round, with standard errors.

        Regret has a heavy tail, so its median and the mean of its worst tenth of runs follow.

        Args:
            baseline: A policy to subtract run by run. The worlds are the same, so the standard
                errors are those of paired differences.
        """
        import pandas

        names = self.data["policy"].values.tolist()
        if baseline is not None:
            _checks.one_of("baseline", baseline, names)
        columns, tails = {}, {}
        for measure in LABELS:
            values = self.data[measure].values[..., -1]
            if baseline is not None:
                values = values - values[names.index(baseline)]
            columns[measure], columns[f"{measure}_se"] = _mean_and_error(values)
            if measure.endswith("regret"):
                worst = np.sort(values, axis=1)[:, -max(1, values.shape[1] // 10) :]
                tails[f"{measure}_median"] = np.median(values, axis=1)
                tails[f"{measure}_worst_decile"] = worst.mean(axis=1)
        columns["seconds"] = self.data["seconds"].values
        return pandas.DataFrame(columns | tails, index=pandas.Index(names, name="policy"))

    def plot(self, measure: str = "regret", ax: "Axes | None" = None) -> "Figure":
        """Each policy's mean curve in a band of two standard errors, on `ax` or a new figure."""
        import matplotlib.pyplot as plt

        _checks.one_of("measure", measure, LABELS)
        if ax is None:
            _, ax = plt.subplots(figsize=(6, 4), layout="constrained")
        points = np.unique(np.linspace(0, self.data.sizes["round"] - 1, 1000).astype(int))
        curves = self.data[measure].isel(round=points)
        rounds, lines = curves["round"].values, []
        for mean, error in zip(*_mean_and_error(curves.values), strict=True):
            lines += ax.plot(rounds, mean)
            low, high = mean - 2 * error, mean + 2 * error
            ax.fill_between(rounds, low, high, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
        names = [str(name) for name in curves["policy"].values]
        title = f"mean ± 2 s.e., {curves.sizes['run']} runs"
        for text in ax.legend(lines, names, title=title, frameon=False).get_texts():
            text.set_parse_math(False)
        ax.set(xlabel="Round", ylabel=LABELS[measure], xlim=(0, rounds[-1]))
        ax.spines[["top", "right"]].set_visible(False)
        figure: Any = ax.figure
        return figure


def _mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over axis 1, the runs. One run has no standard error."""
    runs = values.shape[1]
    error = values.std(axis=1) / np.sqrt(runs - 1 if runs > 1 else np.nan)
    return values.mean(axis=1), error
