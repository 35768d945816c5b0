"""Does the model's noise give intervals that hold, on the mean and on single outcomes?

Only the first is a fault. A mean averages many rows, so its intervals hold under noise of any
shape, provided that the model has its size right.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from bayesbandits.diagnostics.check import LEVEL, MOST_WIDTH, Check, p_text, spoiled
from bayesbandits.diagnostics.fit.left_out import LeftOut
from bayesbandits.inference.importance import Limits

LEAST_ROWS = 20
MOST_PIT_GAP = 0.03


def check_noise(actions: Mapping[Any, LeftOut], shares: Mapping[Any, float]) -> list[Check]:
    """Compare the posterior sd of predictions with how far they would vary over new data sets.

    Args:
        actions: Each action's rows; under the key None if there are no named actions.
        shares: The part of each action's evidence that those rows are.
    """
    found = []
    for action, rows in actions.items():
        if len(rows.y) >= LEAST_ROWS:
            influence = rows.influence / shares[action]
            ratio, error = influence.sum(), influence.std() * np.sqrt(len(influence)) + 1e-300
            p_value = min(1.0, len(actions) * special.ndtr((1 - ratio) / error))
            factor = np.sqrt(max(ratio, 0))
            found.append((p_value <= LEVEL and factor > Limits().ratio, factor, p_value, action))
    if not found:
        return []
    is_fault, factor, p_value, action = max(found, key=lambda each: each[:2])
    numbers = {"rows": sum(len(rows.y) for rows in actions.values()), "p_value": p_value}
    numbers["sd_factor"] = factor
    scope = "" if action is None else f" for {action!r}"
    size = (
        f"over new data, predictions{scope} would vary {factor:.2g}× as much as the posterior says"
    )
    if not is_fault:
        finding = f"Intervals on the mean hold: {size} ({p_text(p_value)})."
        return [Check("fit", "noise", "ok", finding, "", numbers)]
    finding = f"Intervals on the mean are too narrow: {size} ({p_text(p_value)})."
    y = actions[action].y
    advice = (
        "The counts vary more than the model allows: use a negative binomial likelihood."
        if np.all((y >= 0) & (y % 1 == 0))
        else "Let the model learn the size of its noise: leave out noise_scale=, or in your own "
        "model give the scale a prior, and let it depend on the features."
    )
    return [Check("fit", "noise", "fail", finding, advice, numbers, spoiled(factor > MOST_WIDTH))]


def check_outcomes(rows: LeftOut) -> Check:
    """Test whether each outcome's place in its predicted distribution is uniform."""
    order = np.argsort(rows.pit)
    pit, weight = rows.pit[order], rows.weight[order] / rows.weight.sum()
    gap = abs(weight.cumsum() - weight / 2 - pit).max()
    p_value = float(special.kolmogorov(gap / np.sqrt(weight @ weight)))
    covered: dict[str, Any] = {
        f"coverage_{k}": weight @ (abs(pit - 0.5) < k / 200) for k in (50, 90)
    }
    finding = "50% and 90% intervals hold {coverage_50:.0%} and {coverage_90:.0%} of the outcomes"
    finding = f"{finding.format_map(covered)} ({p_text(p_value)})."
    numbers = {"rows": len(pit), "p_value": p_value, "pit_gap": gap} | covered
    if p_value > LEVEL or gap <= MOST_PIT_GAP:
        return Check("fit", "outcomes", "ok", finding, "", numbers)
    finding += " The noise has another shape than the model's, which need not harm the means."
    advice = f"To predict single outcomes, use {_likelihood_for(rows.y)}."
    return Check("fit", "outcomes", "note", finding, advice, numbers)


def _likelihood_for(y: np.ndarray) -> str:
    if np.isin(y, (0, 1)).all():
        return "bb.models.logistic(), as they are all 0 or 1"
    if np.all((y >= 0) & (y % 1 == 0)):
        return "a likelihood for counts, such as bb.models.poisson() or a negative binomial"
    if np.mean(y == 0) > 0.1:
        return "a zero-inflated likelihood, as many are exactly 0"
    return "another likelihood: Student-t suits outliers"
