"""Are the predicted means right, along each feature, from low to high, and over time?"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.diagnostics.check import LEVEL, Check, p_text
from bayesbandits.diagnostics.fit import patterns
from bayesbandits.diagnostics.fit.left_out import LeftOut
from bayesbandits.diagnostics.fit.patterns import Findings, Pattern, Residuals

LEAST_ROWS = 20
MOST_BIAS = 0.1  # in sds of the noise
MOST_NAMED = 3

BENDING_MODEL = "bb.models.auto(smooth=True)"
OVERFITTING = (
    "The predictions vary far more than the outcomes do: use fewer features, or a narrower "
    "prior_scale."
)
WRONG_SHAPE = f"Try another link, or {BENDING_MODEL}. Check that the priors allow such outcomes."
DRIFT = "The world seems to change: give the policy a half_life=, or a shorter one."


class Curve(NamedTuple):
    """A pattern to plot, with its columns' names, and whether it is a fault."""

    pattern: Pattern
    names: tuple[str, ...]
    is_fault: bool


class Means(NamedTuple):
    """The checks, and the patterns behind them by check: "features", "predictions", "drift"."""

    checks: list[Check]
    curves: dict[str, Curve]


def check_means(
    actions: Mapping[Any, LeftOut], names: Sequence[str], in_order: bool, least_bias: float
) -> Means:
    """Search each action's residuals, and all of them together.

    Args:
        actions: Each action's rows; under the key None if there are no named actions.
        names: The name of each column of x.
        in_order: Whether the rows are known to be in order of time.
        least_bias: An error of the mean that never matters.
    """
    rows, sizes = LeftOut.joined(list(actions.values())), [len(a.y) for a in actions.values()]
    everything = np.arange(len(rows.y))
    apart = zip(actions, np.split(everything, np.cumsum(sizes)[:-1]), strict=True)
    groups = {action: index for action, index in apart if len(index) >= LEAST_ROWS}
    if all(len(index) < len(everything) for index in groups.values()):
        groups[None] = everything
    least = {key: max(least_bias, MOST_BIAS * _unit(rows, index)) for key, index in groups.items()}
    searches = {"features": (rows.x, names), "predictions": (rows.guess[:, None], ["prediction"])}
    if in_order:
        time = np.concatenate([np.linspace(0, 1, size) for size in sizes])
        searches["drift"] = time[:, None], ["time"]
    # Each search starts from the means that the last one corrected, so a fault is named once.
    result, mean = Means([], {}), rows.mean
    for kind, (columns, labels) in searches.items():
        residuals = Residuals(columns, rows.y, rows.weight, mean, rows.variance)
        found = patterns.find(residuals, groups, least, LEVEL)
        if (first := found.faults[0] if found.faults else found.runner_up) is not None:
            shown = tuple(labels[j] for j in first.columns)
            result.curves[kind] = Curve(first, shown, bool(found.faults))
            result.checks.append(_check(kind, found, first, labels, len(rows.y)))
        mean = found.mean
    return result


def _unit(rows: LeftOut, index: np.ndarray) -> float:
    """The sd of the noise; or for rare events, whose errors count in proportion, twice the rate."""
    y, weight = rows.y[index], rows.weight[index]
    # A 0/1 outcome that follows a rule has no noise, and an error of a point is still small.
    mean = np.average(y, weights=weight) if np.isin(y, (0, 1)).all() else rows.mean[index]
    noise = np.sqrt(np.average((y - mean) ** 2, weights=weight))
    return min(noise, 2 * np.average(abs(y), weights=weight))


def _check(kind: str, found: Findings, first: Pattern, names: Sequence[str], rows: int) -> Check:
    bias = float(np.linalg.norm([fault.bias for fault in found.faults] or first.bias))
    numbers = {"rows": rows, "p_value": first.p_value, "bias": bias}
    support = f"({p_text(first.p_value)}, {rows:,} rows)."
    if not found.faults:
        subject = {
            "features": "along each feature and pair of features",
            "predictions": "from the lowest predictions to the highest",
            "drift": "early and late",
        }[kind]
        amount = "chance" if first.p_value > LEVEL else f"{bias:.2g}, which is small"
        finding = f"Outcomes match predictions {subject}, to within {amount} {support}"
        return Check("fit", kind, "ok", finding, "", numbers)
    cell, scope = first.worst, "" if first.group is None else f" for {first.group!r}"
    gap = f"the model predicts {first.predicted[cell]:.3g}{scope}, and outcomes average "
    gap += f"{first.observed[cell]:.3g} {support}"
    if kind == "drift":
        period = "latest" if 2 * cell[0] >= len(first.error) else "earlier"
        return Check("fit", kind, "fail", f"In the {period} rounds {gap}", DRIFT, numbers)
    if kind == "predictions":
        predicted, observed = (part[~np.isnan(part)] for part in (first.predicted, first.observed))
        spread = predicted - predicted.mean()
        advice = OVERFITTING if spread @ observed < spread @ spread / 2 else WRONG_SHAPE
        return Check("fit", kind, "fail", f"In one range {gap}", advice, numbers)
    terms = list(dict.fromkeys(tuple(names[j] for j in f.columns) for f in found.faults))
    terms = terms[:MOST_NAMED]
    missed = ", and with ".join(
        " and ".join(term) + " together" * (len(term) > 1) for term in terms
    )
    where = " and ".join(
        f"{name} is near {centres[cell]:.3g}"
        for name, centres in zip(terms[0], first.centres, strict=True)
    )
    finding = f"The model misses how outcomes change with {missed}. Where {where}, {gap}"
    added = " and ".join(f"{term[0]}²" if len(term) == 1 else " × ".join(term) for term in terms)
    advice = f"Add {added} to the features, or use {BENDING_MODEL}."
    return Check("fit", kind, "fail", finding, advice, numbers)
