"""What `bb.track` measured: its numbers, a table and a figure."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.diagnostics.outlooks import MODELS
from bayesbandits.diagnostics.tracking.measures import OF_MODEL, OF_RUN, Measures

if TYPE_CHECKING:
    import pandas
    import xarray
    from matplotlib.figure import Figure

# Each panel's label, and the value that a perfect posterior would have.
PANELS = {
    "regret": ("Cumulative regret", None),
    "action_distance": ("Distance of action probabilities", None),
    "seconds": ("Seconds a run", None),
    "mean_error": ("Error of location (true sds)", None),
    "sd_ratio": ("Width / true width", 1.0),
    "coverage": ("True mass in 90% intervals", 0.9),
}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
LINES = dict(zip(MODELS, ("-", "--"), strict=True))


@dataclass(frozen=True, eq=False, repr=False)
class Tracking:
    """The result of `bb.track`. A measure is NaN for a policy that has no such posterior, and
    wherever the reference did not converge.

    Attributes:
        data: Over policy, run and round: "regret" and "seconds" so far; "action_distance", the
            total variation distance between each action's chance of being best under the held and
            the true posteriors; "action_noise", what sampling alone adds to that; and
            "value_coverage", the share of the environment's true values inside 90% intervals.
            Also over model, of the predicted means: "mean_error", the root mean square error of
            location in true sds; "sd_ratio", the median of width / true width; and "coverage",
            the true posterior's mass inside the held 90% intervals.
    """

    data: "xarray.Dataset"

    @classmethod
    def of(cls, found: Mapping[Any, Sequence[Sequence[Measures]]], stops: list[int]) -> "Tracking":
        """From each policy's measures, by run and stop."""
        import xarray

        def table(*key: str) -> np.ndarray:
            return np.array(
                [[[m.get(key, np.nan) for m in run] for run in p] for p in found.values()]
            )

        dims = ("policy", "run", "round")
        variables: dict[str, Any] = {name: (dims, table(name)) for name in OF_RUN}
        for name in OF_MODEL:
            variables[name] = (*dims, "model"), np.stack([table(name, m) for m in MODELS], axis=-1)
        runs = np.arange(len(next(iter(found.values()))))
        coords = {"policy": list(found), "run": runs, "round": stops, "model": list(MODELS)}
        return cls(xarray.Dataset(variables, coords))

    def __repr__(self) -> str:
        size = f"{self.data.sizes['run']} runs of {int(self.data['round'][-1])} rounds"
        return f"Tracking of {size}\n{self.summary().round(3).T.to_string()}"

    def summary(self, at: int | None = None) -> "pandas.DataFrame":
        """A row for each policy: means over runs, and the standard errors of the first two.

        "measured" is the share of stops at which there was a reference to measure against.

        Args:
            at: One of the rounds in `data`. None: regret and seconds at the last, and the errors
                averaged over all.
        """
        import pandas

        data = self.data
        if at is not None:
            _checks.one_of("at", at, data["round"].values.tolist())
            data = data.sel(round=[at])
        columns = {}
        for name in OF_RUN:
            values = data[name].values
            by_run = (
                values[..., -1] if name in ("regret", "seconds") else _average(name, values, 2)[0]
            )
            columns[name], error = _average(name, by_run, 1)
            if name in ("regret", "action_distance"):
                columns[f"{name}_se"] = error
        for model in self._models:
            for name in OF_MODEL:
                values = data[name].sel(model=model).values
                columns[f"{model}_{name}"] = _average(name, values.reshape(len(values), -1), 1)[0]
        columns["measured"] = data["action_distance"].notnull().mean(["run", "round"]).values
        return pandas.DataFrame(columns, pandas.Index(data["policy"].values, name="policy"))

    def plot(self) -> "Figure":
        """Six panels over the rounds, with bands of two standard errors."""
        from matplotlib.lines import Line2D

        from bayesbandits.diagnostics.report_plot import TRUE, styled

        rounds, names = self.data["round"].values, self.data["policy"].values
        colours = [COLOURS[i % len(COLOURS)] for i in range(len(names))]
        with styled(11, 5.6) as figure:
            axes = figure.subplots(2, 3, sharex=True)
            for ax, (name, (label, perfect)) in zip(axes.flat, PANELS.items(), strict=True):
                for model in self._models if name in OF_MODEL else [None]:
                    values = self.data[name] if model is None else self.data[name].sel(model=model)
                    for colour, mean, error in zip(
                        colours, *_average(name, values.values, 1), strict=True
                    ):
                        ax.plot(rounds, mean, c=colour, ls=LINES.get(model or "", "-"), marker=".")
                        band = mean - 2 * error, mean + 2 * error
                        ax.fill_between(rounds, *band, color=colour, alpha=0.15, linewidth=0)
                if perfect is None:
                    ax.set_ylim(bottom=0)
                else:
                    ax.axhline(perfect, color=TRUE, linewidth=0.8)
                ax.set(title=label, xscale="log")
            figure.supxlabel("Round", fontsize="medium")
            keys = [Line2D([], [], c=colour) for colour in colours]
            keys += [Line2D([], [], c=TRUE, ls=LINES[model]) for model in self._models]
            labels = [*map(str, names), *(f"{model} model" for model in self._models)]
            figure.legend(keys, labels, loc="outside right upper")
        return figure

    @property
    def _models(self) -> list[str]:
        """Those that any policy has."""
        return [m for m in MODELS if self.data["coverage"].sel(model=m).notnull().any()]


def _average(name: str, values: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean of what is known along an axis, geometric for a ratio, and its standard error."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # where nothing is
        if name == "sd_ratio":
            mean, error = _average("", np.log(np.maximum(values, 1e-6)), axis)
            return np.exp(mean), np.exp(mean) * error
        error = np.nanstd(values, axis, ddof=1) / np.sqrt(np.isfinite(values).sum(axis))
        return np.nanmean(values, axis), error
