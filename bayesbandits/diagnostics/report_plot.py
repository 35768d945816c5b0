"""The figure of a `Report`, and the panels that it shares with a `Comparison`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from arviz_stats.base import array_stats
from arviz_stats.ecdf_utils import ecdf_pit
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bayesbandits.diagnostics.contrast import LIMITS, Contrast
from bayesbandits.diagnostics.fit.means import Curve
from bayesbandits.diagnostics.report import ModelReport
from bayesbandits.inference.importance import Errors

HELD, FAULT, BAND, TRUE = "#0072b2", "#d55e00", "0.88", "0.3"
STYLE: Any = {
    "text.parse_math": False,  # labels hold users' names
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "legend.fontsize": "small",
}

Panel = Callable[[Axes], None]


@contextmanager
def styled(width: float, height: float) -> Iterator[Figure]:
    """A new figure, with `STYLE` in force while it is filled."""
    # A notebook's first figure turns on its inline mode, which leaving rc_context would undo.
    figure = plt.figure(figsize=(width, height), layout="constrained")
    with plt.rc_context(STYLE):
        yield figure


def plot_report(models: Mapping[str, ModelReport], chances: np.ndarray | None) -> Figure:
    """Each model's panels in a row; the action probabilities close the last."""
    rows = [_panels(name, model) for name, model in models.items()] or [[]]
    if chances is not None:
        rows[-1].append(partial(_chances, chances))
    if not (rows := [row for row in rows if row]):
        raise ValueError("No check of this report has anything to plot. Print it to see why.")
    width = max(map(len, rows))
    with styled(3.3 * width, 3.0 * len(rows)) as figure:
        grid = figure.add_gridspec(len(rows), width)
        for i, row in enumerate(rows):
            for j, panel in enumerate(row):
                panel(ax := figure.add_subplot(grid[i, j]))
                ax.set_title(ax.get_title()[0].upper() + ax.get_title()[1:])
    return figure


def _panels(name: str, model: ModelReport) -> list[Panel]:
    title = f"{name}: " if name else ""
    panels: list[Panel] = []
    contrasts = [v.contrast for v in model.verdicts.values() if v.contrast is not None]
    if (worst := model.verdicts[model.worst].contrast) is not None:
        action = "" if model.worst is None else f" ({model.worst})"
        panels.append(partial(_worst, worst, f"{title}furthest off{action}"))
    else:
        panels.append(partial(_traces, model.blocks[model.worst], title))
    if contrasts:
        panels.append(partial(_errors, contrasts, f"{title}errors and their limits"))
    for kind, curve in model.fit.curves.items():
        if kind != "drift" or curve.is_fault:
            panels.append(partial(_residuals, curve, title))
    if model.fit.pit is not None:
        panels.append(partial(_pit, model.fit.pit, f"{title}intervals on outcomes"))
    return panels


def density(ax: Axes, values: np.ndarray, color: Any, label: str, *, fill: bool = False) -> Any:
    """A smoothed density, or a line for draws that have collapsed to a point."""
    if not np.ptp(values) > 1e-9 * np.abs(values).max():
        return ax.axvline(values[0], color=color, label=label)
    grid, height, _ = array_stats.kde(values)
    if fill:
        return ax.fill_between(grid, height, color=BAND, edgecolor=color, label=label)
    return ax.plot(grid, height, color=color, label=label)[0]


def error_axes(ax: Axes, errors: Errors) -> None:
    """Axes of mean error against sd ratio, around the box of what `diagnose` accepts."""
    box = [-LIMITS.shift, LIMITS.shift], 1 / LIMITS.ratio, LIMITS.ratio
    ax.fill_between(*box, color=BAND, linewidth=0, zorder=0)
    reach = max(1.0, 1.1 * np.nanmax(np.abs(errors.shift)))
    ratios = np.clip(np.nan_to_num(errors.ratio, nan=1), 1e-6, 1e6)
    low, high = min(0.5, ratios.min() / 1.2), max(2.0, ratios.max() * 1.2)
    powers = np.arange(np.ceil(np.log2(low)), np.log2(high) + 1e-9)
    ticks = 2 ** powers[powers % -(-len(powers) // 7) == 0]
    ax.set(yscale="log", xlim=(-reach, reach), ylim=(low, high))
    ax.set_yticks(ticks, [f"{tick:.3g}" for tick in ticks])
    ax.yaxis.set_minor_locator(NullLocator())
    ax.set(xlabel="Error of the mean (true sds)", ylabel="sd / true sd")


def _worst(contrast: Contrast, title: str, ax: Axes) -> None:
    density(ax, contrast.true, TRUE, "true", fill=True)
    density(ax, contrast.held, FAULT if contrast.faults else HELD, "held")
    label = contrast.labels[contrast.worst].removeprefix("the ")
    ax.set(title=title, xlabel=f"{label} (true sds)", ylabel="Density", yticks=[], ylim=(0, None))
    ax.legend()


def _traces(posterior: Any, title: str, ax: Axes) -> None:
    """With no truth to compare with, the held draws of the coordinate that mixes worst."""
    chains = getattr(posterior.belief, "chains", 1)
    z = posterior.belief.z if chains > 1 else posterior.unconstrained()
    z = np.moveaxis(z.reshape(chains, -1, z.shape[1]), -1, 0)
    with np.errstate(all="ignore"):
        worst = np.argmin(array_stats.ess(z))
    ax.plot(z[worst].T, linewidth=0.5, alpha=0.8)
    label = f"{posterior.target.coordinates[worst]} (unconstrained)"
    ax.set(title=f"{title}slowest-mixing draws" if chains > 1 else f"{title}held draws")
    ax.set(xlabel="Draw", ylabel=label)


def _errors(contrasts: list[Contrast], title: str, ax: Axes) -> None:
    errors = Errors(*map(np.concatenate, zip(*(c.errors for c in contrasts), strict=True)))
    severity = np.concatenate([contrast.severity for contrast in contrasts])
    ax.scatter(*errors, s=14, c=np.where(severity > 1, FAULT, HELD), alpha=0.7, linewidths=0)
    error_axes(ax, errors)
    ax.set_title(title)


def _residuals(curve: Curve, title: str, ax: Axes) -> None:
    """The mean residual in each cell with its 95% range; for a pair, as several lines."""
    pattern, count = curve.pattern, curve.pattern.error.shape[1]
    ax.axhline(0, color=TRUE, linewidth=0.8)
    for j in range(count):
        if not (used := np.isfinite(pattern.error[:, j])).any():
            continue
        gap, error = (pattern.observed - pattern.predicted)[used, j], pattern.error[used, j]
        color: Any = FAULT if curve.is_fault else HELD
        if count > 1:
            color = plt.colormaps["viridis"](0.85 * j / (count - 1))
        label = f"{pattern.centres[-1][used, j].mean():.2g}"
        ax.errorbar(
            pattern.centres[0][used, j], gap, 2 * error, fmt="o-", ms=4, c=color, label=label
        )
    if count > 1:
        ax.legend(title=curve.names[1], title_fontsize="small")
    action = "" if pattern.group is None else f" ({pattern.group})"
    ax.set(title=f"{title}residuals{action}", xlabel=curve.names[0], ylabel="Outcome − prediction")


def _pit(pit: np.ndarray, title: str, ax: Axes) -> None:
    level, ecdf, low, high = ecdf_pit(pit, 0.95, 200)
    ax.fill_between(level, low - level, high - level, color=BAND, linewidth=0)
    ax.axhline(0, color=TRUE, linewidth=0.8)
    ax.plot(level, ecdf - level, color=HELD)
    ax.set(title=title, xlabel="PIT (left out)", ylabel="ECDF − uniform", xlim=(0, 1))


def _chances(chances: np.ndarray, ax: Axes) -> None:
    ax.plot([0, 1], [0, 1], color=TRUE, linewidth=0.8)
    ax.scatter(chances[1], chances[0], s=14, color=HELD, alpha=0.6, linewidths=0)
    ax.set(title="action probabilities", xlabel="Under the true posterior", ylabel="Held")
