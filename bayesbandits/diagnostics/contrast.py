"""Held draws beside true ones: the error of each mean and sd, and the limits on them."""

import math
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesbandits.diagnostics.check import LEVEL, MOST_WIDTH
from bayesbandits.diagnostics.evidence import Predictions, Quantities
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.inference.importance import Errors, Limits, Weighted

LIMITS = Limits()
DRAWS = 4000
LEAST_DRAWS = 20  # effective ones


class Contrast(NamedTuple):
    """The errors of all quantities, and held and true draws of the worst, in true sds."""

    labels: list[str]
    parameters: int  # how many of the quantities, the first ones, are coordinates of z
    errors: Errors
    limits: Limits
    worst: int
    held: np.ndarray
    true: np.ndarray

    @classmethod
    def of(
        cls, quantities: Quantities, held: np.ndarray, true: Weighted, limits: Limits = LIMITS
    ) -> "Contrast":
        """Compare held draws of z with weighted true ones."""
        values = quantities(held), quantities(true.z), true.weights
        return cls._between(quantities.labels, held.shape[1], *values, limits)

    @classmethod
    def of_predictions(
        cls, predictions: Predictions, held: np.ndarray, true: np.ndarray, limits: Limits
    ) -> "Contrast":
        """Compare what draws of z predict. Far tails are clipped, as they would swamp an sd."""
        a, b = predictions(held), predictions(true)
        low, high = np.quantile(b, [0.025, 0.975], axis=0)
        varies, margin = high > low, (high - low) / 4
        a, b = (np.clip(values, low - margin, high + margin)[:, varies] for values in (a, b))
        labels = list(compress(predictions.labels, varies))
        return cls._between(labels, 0, a, b, np.full(len(b), 1 / len(b)), limits)

    @classmethod
    def _between(
        cls, labels: list[str], parameters: int, a: Any, b: Any, weights: Any, limits: Limits
    ) -> "Contrast":
        errors = Errors.between(a, b, weights)
        worst = _worst(_severity(errors, limits), parameters)
        a, b = a[:, worst], resampled(b[:, worst], weights)
        scale = b.std() or 1.0
        shown = (a - b.mean()) / scale, (b - b.mean()) / scale
        return cls(labels, parameters, errors, limits, worst, *shown)

    @property
    def severity(self) -> np.ndarray:
        """Each quantity's worse error as a multiple of its limit."""
        return _severity(self.errors, self.limits)

    @property
    def numbers(self) -> dict[str, float]:
        """The largest error of a mean, and the extremes of the sd ratios."""
        shift, ratio = self.errors
        return {"shift": abs(shift).max(), "sd_ratio_min": ratio.min(), "sd_ratio_max": ratio.max()}

    @property
    def faults(self) -> list[str]:
        """Whether the belief is too narrow, too wide or off centre, each with its worst case."""
        (shift, ratio), labels, found = self.errors, self.labels, []
        narrowness = 1 / np.maximum(ratio, 1e-300)
        excesses = (
            narrowness / self.limits.ratio,
            ratio / self.limits.ratio,
            abs(shift) / self.limits.shift,
        )
        low, high, far = (_worst(excess, self.parameters) for excess in excesses)
        if ratio[low] < 1 / self.limits.ratio:
            found.append(f"too narrow (the sd of {labels[low]} is {ratio[low]:.2g}× the true one)")
        if ratio[high] > self.limits.ratio:
            found.append(f"too wide (the sd of {labels[high]} is {ratio[high]:.3g}× the true one)")
        if not abs(shift[far]) <= self.limits.shift:
            side = "high" if shift[far] > 0 else "low"
            found.append(f"off centre ({labels[far]} is {abs(shift[far]):.2f} sd too {side})")
        return found

    @property
    def misleads(self) -> bool:
        """Whether it is off centre, or so far off in width that exploration suffers too."""
        return bool(_severity(self.errors, self.limits._replace(ratio=MOST_WIDTH)).max() > 1)

    def __str__(self) -> str:
        if faults := self.faults:
            return f"it is {' and '.join(faults)}"
        text = (
            "its means are within {shift:.2f} sd and its sds {sd_ratio_min:.2f}–{sd_ratio_max:.2f}×"
        )
        return text.format_map(self.numbers) + " the true ones"


def limits_for(belief: Any, true_draws: float, comparisons: int) -> Limits:
    """The usual limits, widened by what chance adds to the worst of many comparisons."""
    variance = sum(1 / max(count, LEAST_DRAWS) for count in (effective_draws(belief), true_draws))
    chance = -special.ndtri(LEVEL / 4 / comparisons) * math.sqrt(variance)
    log_ratio = math.hypot(math.log(LIMITS.ratio), chance / 2**0.5)
    return Limits(math.hypot(LIMITS.shift, chance), math.exp(log_ratio))


def effective_draws(belief: Any) -> float:
    """How many independent draws the belief is worth, going by its weights."""
    return float(1 / np.sum(belief.weights**2)) if isinstance(belief, Particles) else DRAWS


def _worst(excess: np.ndarray, parameters: int) -> int:
    """The quantity furthest past its limit of 1; a parameter if any is, as those have names."""
    return int(np.argmax(excess[:parameters] if excess[:parameters].max(initial=0) > 1 else excess))


def _severity(errors: Errors, limits: Limits) -> np.ndarray:
    width = abs(np.log(np.maximum(errors.ratio, 1e-300))) / np.log(limits.ratio)
    return np.maximum(abs(errors.shift) / limits.shift, width)


def resampled(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Systematic resampling, which changes nothing where the weights are equal."""
    positions = (np.arange(len(weights)) + 0.5) / len(weights)
    return values[np.searchsorted(np.cumsum(weights)[:-1], positions)]
