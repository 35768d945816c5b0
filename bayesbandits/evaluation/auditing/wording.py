"""An audit in words, and its tables as text: what the printed report and the page both show."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas

LONGEST_LABEL = 40
MOSTLY = 0.5  # the share of a reason's overrides from which unseen rewards make its cost a guess
KEY = {
    "cost of each": "what the proposal would have paid, less what the round paid",
    "if lifted": "the gain per decision of the whole log, with the proposals as they were",
    "measured": "the rule was not seen to depend on the context or the time",
    "adjusted": "compared with complied rounds of a like context and time",
    "extrapolated": "no like rounds have a reward, so the figure rests on a trend carried further",
    "confounding": "a rule picks its rounds by something that affects rewards and is not logged",
}


def label(value: Any) -> str:
    """A user's label on one line of bounded length, with its control characters spelled out."""
    if hasattr(value, "strftime"):
        return str(value).removesuffix(" 00:00:00")
    text = f"{value:g}" if isinstance(value, float) else str(value)
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"


def number(value: float, like: float | None = None) -> str:
    """To three figures, or to as many decimals as `like` would have, and never with an exponent."""
    size = abs(value if like is None else like)
    decimals = int(np.clip(2 - np.floor(np.log10(size)), 0, 12)) if 0 < size < np.inf else 0
    return f"{value:z,.{decimals}f}"


def amount(value: float, low: float, high: float) -> str:
    """A reward with its interval."""
    if np.isnan(value):
        return "-"
    like = np.nanmax(np.abs([value, low, high]))
    return f"{number(value, like)} ({number(low, like)} to {number(high, like)})"


def percent(share: float, low: float, high: float) -> str:
    """A share with its interval."""
    if np.isnan(share):
        return "-"
    decimals = 1 if share == 0 or share >= 0.005 else 3
    return f"{share:.{decimals}%} ({100 * low:.{decimals}f} to {100 * high:.{decimals}f})"


def readable(table: "pandas.DataFrame") -> list[list[str]]:
    """One of `Audit.summary`'s tables as rows of text, the header first."""
    header = [label(table.index.name), "overridden", "mostly by", "cost of each", "if lifted"]
    rows = [[*header, "basis", "no reward"]]
    for name, row in zip(table.index, table.itertuples(), strict=True):
        rows.append(
            [
                label(name),
                percent(row.share, row.share_low, row.share_high),
                label(row.replaced_by) if row.basis else "-",
                amount(row.cost, row.low, row.high),
                amount(row.lifting, row.lifting_low, row.lifting_high),
                row.basis or "-",
                percent(row.missing, row.missing_low, row.missing_high),
            ]
        )
    return rows


def finding(name: Any, row: Any) -> str:
    """What one reason's row means, and what could make it wrong."""
    start = f"{label(name)}: "
    if np.isnan(row.cost) or row.unseen > MOSTLY:
        return start + (
            "its rounds never report a reward, so its cost is not known. If they pay nothing, "
            "write 0 for their rewards."
        )
    if not (margin := max(row.low, -row.high)) > 0:
        parts = ["the log cannot tell whether it costs or saves."]
    else:
        verb = "gain" if row.cost > 0 else "lose"
        ends = sorted(np.sign(row.cost) * np.array([row.lifting_low, row.lifting_high]))
        parts = [f"lifting it would {verb} {amount(abs(row.lifting), *ends)} a decision."]
        if row.confounding:
            parts.append("Confounding could explain that.")
        cause = "a wrong trend or confounding" if row.basis == "extrapolated" else "confounding"
        seen = f"; the logged context moved it by {number(abs(row.adjustment))}" * bool(
            row.adjustment
        )
        parts.append(
            f"To put it in doubt, {cause} would have to move the cost of each by "
            f"{number(margin)}{seen}."
        )
    if row.surprise:
        parts.append(
            f"Its rounds paid {number(abs(row.surprise))} {'more' if row.surprise > 0 else 'less'} "
            "than like rounds in which the replacement was proposed. Either overriding has that "
            "effect itself, or the rule picks unusual rounds and the cost of each is nearer "
            f"{number(row.cost + row.surprise, row.surprise)}."
        )
    if row.basis == "extrapolated":
        parts.append("This is extrapolated. To measure it, waive the rule at random now and then.")
    return start + " ".join(parts)


def change(row: Any) -> str:
    """A row of `agent.changes` as a sentence."""
    whose = "all actions" if row.action is None else label(row.action)
    return (
        f"Near decision {row.round:,}, the {row.model} of {whose} went from {row.before:.3g} to "
        f"{row.after:.3g}."
    )
