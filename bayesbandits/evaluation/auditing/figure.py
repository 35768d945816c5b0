"""The figure of an audit."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits.evaluation.auditing import wording
from bayesbandits.evaluation.figures import BLUE, GREY, ORANGE, new_figure

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

ROW_INCHES, MARGIN_INCHES, TIME_ROWS = 0.3, 1.1, 5


def plot_tables(
    tables: Mapping[str, "pandas.DataFrame"], level: float, *, shown: bool = True
) -> "Figure":
    """A row of two panels for each of `Audit.summary`'s tables."""
    sizes = [TIME_ROWS if view == "time" else len(table) for view, table in tables.items()]
    with new_figure(
        9.5, ROW_INCHES * sum(sizes) + MARGIN_INCHES * len(sizes), shown=shown
    ) as figure:
        grid = figure.subplots(len(sizes), 2, squeeze=False, height_ratios=[n + 1 for n in sizes])
        for (left, right), (view, table) in zip(grid, tables.items(), strict=True):
            _shares(_Panel(left, table, view, labelled=True), table, view)
            _costs(_Panel(right, table, view, labelled=view == "time"), table, view, level)
    return figure


class _Panel:
    """Axes with a place for each row of a table: from the top down, or for time from the left."""

    def __init__(self, ax: Any, table: "pandas.DataFrame", view: str, labelled: bool) -> None:
        self.ax, self.is_time, self.places = ax, view == "time", np.arange(len(table))
        self.values, names = (ax.yaxis, ax.xaxis) if self.is_time else (ax.xaxis, ax.yaxis)
        step = -(-len(table) // 4) if self.is_time else 1
        labels = [wording.label(name) * labelled for name in table.index[::step]]
        if self.is_time:
            labels = [label.replace(" ", "\n") for label in labels]
            ax.set(xlim=(-0.5, len(table) - 0.5), xlabel="Start of the period")
        else:
            ax.set_ylim(len(table) - 0.5, -0.5)
        self.values.get_major_locator().set_params(nbins=5)
        names.set_ticks(self.places[::step], labels, parse_math=False)
        (ax.axhline if self.is_time else ax.axvline)(0, color=GREY, linewidth=0.8)

    def dots(self, ends: "pandas.DataFrame", kept: Any, offset: float, **style: Any) -> None:
        """The rows `kept` of the columns value, low and high."""
        value, low, high = ends.to_numpy(float)[kept].T
        if np.isfinite(value).any():
            at, error = self.places[kept] + offset, np.abs([value - low, high - value])
            where = (at, value, error, None) if self.is_time else (value, at, None, error)
            self.ax.errorbar(*where, fmt="o", markersize=5, **style)

    def finish(self, title: str) -> None:
        """Add the title, and the legend across from it."""
        self.ax.set_title(title)
        if self.ax.get_legend_handles_labels()[0]:
            place = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
            self.ax.legend(ncols=2, handletextpad=0.3, columnspacing=0.8, **place)


def _shares(panel: _Panel, table: "pandas.DataFrame", view: str) -> None:
    from matplotlib.ticker import PercentFormatter

    kinds = [("share", "overridden", BLUE, -0.12), ("missing", "no reward", ORANGE, 0.12)]
    for name, label, color, offset in kinds[: 1 if view == "reason" else 2]:
        ends = table[[name, f"{name}_low", f"{name}_high"]]
        panel.dots(ends, slice(None), offset * (view != "reason"), color=color, label=label)
    panel.values.set_major_formatter(PercentFormatter(1))
    panel.finish(f"By {wording.label(table.index.name)[:20] if view == 'segment' else view}")


def _costs(panel: _Panel, table: "pandas.DataFrame", view: str, level: float) -> None:
    names = (
        ["lifting", "lifting_low", "lifting_high"] if view == "reason" else ["cost", "low", "high"]
    )
    known = ~(table["unseen"] > wording.MOSTLY).to_numpy()
    guessed = (table["basis"] == "extrapolated").to_numpy()
    panel.dots(table[names], known & ~guessed, 0, color=BLUE)
    hollow = {"color": BLUE, "markerfacecolor": "white", "label": "extrapolated"}
    panel.dots(table[names], known & guessed, 0, **hollow)
    panel.values.set_label_text(f"Reward, with {level:.0%} interval")
    panel.finish("Gain per decision if lifted" if view == "reason" else "Cost of each override")
