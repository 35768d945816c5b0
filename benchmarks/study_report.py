"""The table and the figures of the study, from its summary alone."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from benchmarks.resumable import markdown

BLUE, VERMILION = "#0072B2", "#D55E00"  # Okabe and Ito's, which the colour-blind can tell apart
STYLE = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False}


def by_time(summary: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each problem's methods, fastest first. `on_front` marks those that no faster one beats.

    A method is beaten by one whose coverage is nearer to 90%, or that passes the test of ranks.
    """
    found = {}
    for problem, rows in summary.query("part == 'methods'").groupby("problem", sort=False):
        rows = rows.sort_values("ms").set_index("method")
        gap = (rows["coverage"] - 90).abs().where(~rows["passed"], 0.0)
        found[str(problem)] = rows.assign(on_front=gap < gap.cummin().shift(fill_value=100))
    return found


def verdicts(summary: pd.DataFrame) -> str:
    """In Markdown, the coverage of each method on each problem, and the seeds that passed."""
    rows = summary.query("part == 'methods'")
    cells = {
        (row.method, row.problem): "{0}{1:.0f}{0} ({2}/5)".format(
            "**" * row.passed, row.coverage, row.seeds_passed
        )
        for row in rows.itertuples()
    }
    problems, methods = (list(rows[column].unique()) for column in ("problem", "method"))
    lines = [[m, *(cells.get((m, problem), "") for problem in problems)] for m in methods]
    return markdown(["Method", *problems], lines)


@plt.rc_context(STYLE)
def front(summary: pd.DataFrame) -> Figure:
    """Coverage against time: a panel for each problem, with the fastest method at the top."""
    figure, axes = plt.subplots(3, 2, figsize=(9.5, 10), layout="constrained")
    problems = by_time(summary)
    for ax, (problem, rows) in zip(axes.flat, problems.items(), strict=False):
        ax.axvline(90, color="0.6", linewidth=0.8)
        for place, row in enumerate(rows.itertuples()):
            style = {"color": BLUE if row.passed else VERMILION, "markersize": 5, "linewidth": 1}
            style["marker"] = "o" if row.passed else "s"
            ax.errorbar(row.coverage, place - 0.17, xerr=2 * row.coverage_se, **style)
            ax.errorbar(row.proposal, place + 0.17, xerr=2 * row.proposal_se, mfc="w", **style)
        labels = [f"{row.Index}, {row.ms:,.0f} ms ({row.runs})" for row in rows.itertuples()]
        ax.set_yticks(range(len(rows)), labels)
        for label, is_on_front in zip(ax.get_yticklabels(), rows["on_front"], strict=True):
            label.set_fontweight("bold" if is_on_front else "normal")
        ax.set(title=problem, xlabel="Coverage of 90% intervals, %", ylim=(len(rows) - 0.4, -0.6))
        ax.set_xlim(right=101)
    for ax in axes.flat[len(problems) :]:
        ax.set_axis_off()
    keys = {
        "Passes the test of ranks": {"color": BLUE, "marker": "o"},
        "Is rejected by it": {"color": VERMILION, "marker": "s"},
        "Actions on offer, ± 2 s.e.": {"color": "0.3", "marker": "o"},
        "The proposed action, ± 2 s.e.": {"color": "0.3", "marker": "o", "mfc": "w"},
    }
    title = "Rows: method, CPU time of one run (runs)\nBold: no faster method does better"
    handles = [Line2D([], [], **style) for style in keys.values()]
    axes.flat[-1].legend(handles, keys, title=title, loc="center", frameon=False, alignment="left")
    return figure


@plt.rc_context(STYLE)
def widths(summary: pd.DataFrame) -> Figure:
    """Regret against the factor on every sd, as a multiple of the regret at a factor of 1."""
    problems = summary.query("part == 'width'").groupby("problem", sort=False)
    figure, axes = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained", sharey=True)
    styles = ({"color": VERMILION, "fmt": "s--"}, {"color": BLUE, "fmt": "o-"})
    for ax, (problem, rows) in zip(axes, problems, strict=False):
        ax.axhline(1, color="0.6", linewidth=0.8)
        for (rounds, curve), style in zip(rows.groupby("rounds"), styles, strict=True):
            unit = curve.query("scale == 1")["regret"].item()
            regret, error = curve["regret"] / unit, 2 * curve["regret_se"] / unit
            ax.errorbar(curve["scale"], regret, error, label=f"After {rounds:,} rounds", **style)
        ax.set(title=problem, xscale="log", yscale="log", xlabel="Width over the right width")
        ax.set_xticks(curve["scale"], [f"{scale:g}" for scale in curve["scale"]])
        ax.yaxis.set_major_locator(LogLocator(2))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
    axes[0].set_ylabel("Regret over that at the right width")
    axes[0].legend(frameon=False, title="Mean ± 2 s.e.", alignment="left")
    return figure


def write(folder: Path) -> None:
    """Draw the study.csv of `folder` beside it, and print its table."""
    summary = pd.read_csv(folder / "study.csv")
    for part, name, draw in (("methods", "front", front), ("width", "widths", widths)):
        if (summary["part"] == part).any():
            (figure := draw(summary)).savefig(folder / f"study-{name}.png", dpi=130)
            plt.close(figure)
    print(verdicts(summary))
