"""How far one run's posteriors are from the true ones at one moment, on some fresh offers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from bayesbandits.diagnostics.outlooks import DRAWS, Outlook, Truth, sampling_distance
from bayesbandits.diagnostics.pointwise import spaced

PROBES = 16  # the most actions of an offer whose predictions are compared
LEVELS = (0.05, special.ndtr(-1), 0.5, special.ndtr(1), 0.95)
OF_RUN = ("regret", "action_distance", "action_noise", "value_coverage", "seconds")
OF_MODEL = ("mean_error", "sd_ratio", "coverage")

Measures = dict[tuple[str, ...], float]  # by (measure,) or (measure, model)


def value_coverage(outlooks: Sequence[Outlook], values: Any) -> Measures:
    """The share of the true values (offers, K) that lie in the policy's 90% intervals."""
    inside = []
    for outlook, true in zip(outlooks, values, strict=True):
        probes = _probes(outlook)
        low, high = np.quantile(outlook.value[:, probes], [0.05, 0.95], axis=0)
        inside.append((low <= true[probes]) & (true[probes] <= high))
    return {("value_coverage",): float(np.concatenate(inside).mean())}


def errors(
    outlooks: Sequence[Outlook], truths: Mapping[str, Sequence[Truth]], true_draws: float
) -> Measures:
    """The errors of a policy's outlooks, against truths worth `true_draws` independent draws."""
    true = [outlook.under(truths) for outlook in outlooks]
    chances = np.array([[outlook.chances for outlook in each] for each in (outlooks, true)])
    measures: Measures = {
        ("action_distance",): abs(chances[0] - chances[1]).sum(1).mean() / 2,
        ("action_noise",): sampling_distance(chances, [DRAWS, min(DRAWS, true_draws)]),
    }
    for model, blocks in truths.items():
        a, b = (
            np.hstack([getattr(o, model)[:, _probes(o)] for o in each]) for each in (outlooks, true)
        )
        if blocks[0].target.is_binary:  # a chance near 0 or 1 shows its errors as log odds
            a, b = (special.logit(np.clip(chance, 1e-15, 1 - 1e-15)) for chance in (a, b))
        measures |= {
            (name, model): value for name, value in zip(OF_MODEL, _compare(a, b), strict=True)
        }
    return measures


def _compare(held: np.ndarray, true: np.ndarray) -> tuple[float, float, float]:
    """`OF_MODEL` from draws (S, m). Quantiles stand in for means and sds, against heavy tails."""
    a, b = (np.quantile(draws, LEVELS, axis=0) for draws in (held, true))
    if not (varies := b[3] > b[1]).any():
        return np.nan, np.nan, np.nan
    a, b, true = a[:, varies], b[:, varies], true[:, varies]
    shifts, ratios = 2 * (a[2] - b[2]) / (b[3] - b[1]), (a[3] - a[1]) / (b[3] - b[1])
    return np.sqrt(np.mean(shifts**2)), np.median(ratios), np.mean((a[0] <= true) & (true <= a[4]))


def _probes(outlook: Outlook) -> np.ndarray:
    allowed = np.flatnonzero(outlook.offer.allowed)
    return allowed[spaced(len(allowed), min(len(allowed), PROBES))]
