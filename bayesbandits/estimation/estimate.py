"""Estimates that carry their own errors, and intervals that hold under heavy tails."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

TAIL_ROWS = 10  # the largest influences, from which the next record is guessed
# Anytime intervals are tightest near eight times each of these numbers of rows.
HORIZONS = 100.0 * 10.0 ** np.arange(8)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A value, and the influence (m,) of each independent unit: its error is about their sum.

    Attributes:
        doubt: A further sd, for a part of the value that no row speaks to.
    """

    value: float
    influence: np.ndarray
    doubt: float = 0.0

    def __sub__(self, other: "Estimate") -> "Estimate":
        doubt = float(np.hypot(self.doubt, other.doubt))
        return Estimate(self.value - other.value, self.influence - other.influence, doubt)

    def times(self, factor: float) -> "Estimate":
        """The estimate of a known multiple."""
        return Estimate(self.value * factor, self.influence * factor, self.doubt * abs(factor))

    @cached_property
    def standard_error(self) -> float:
        """From the spread of the influences."""
        if (units := len(self.influence)) < 2:
            return np.nan
        return float(self.influence @ self.influence * units / (units - 1) + self.doubt**2) ** 0.5

    def reach(self, level: float, anytime: bool = False) -> tuple[float, float]:
        """How many standard errors a confidence interval reaches below the value, and above it.

        A sample from a heavy tail mostly lacks the rare rows that carry the mean, and then its
        mean and its spread are too small together. So each side allows for half a row beyond that
        side's record, and takes the quantile of the Bayesian bootstrap's first three cumulants.
        Skew only ever lengthens a side. For light tails this is close to Student's interval.
        """
        from scipy import special

        units = len(self.influence)
        z = anytime_quantile(units, level) if anytime else float(special.ndtri((1 + level) / 2))
        if not self.standard_error > 0:
            return z, z
        scaled = self.influence / self.standard_error
        cubes, low, high = (scaled * scaled) @ scaled, _next_record(-scaled), _next_record(scaled)
        return _side(z, -cubes, low, high), _side(z, cubes, high, low)

    def interval(self, level: float = 0.95, anytime: bool = False) -> tuple[float, float]:
        """A confidence interval. With `anytime` it holds at all sizes of a growing log at once."""
        below, above = self.reach(level, anytime)
        return self.value - below * self.standard_error, self.value + above * self.standard_error

    def row(self, level: float = 0.95, anytime: bool = False) -> dict[str, float]:
        """The value, se, low and high, as summaries list them."""
        low, high = self.interval(level, anytime)
        return {"value": self.value, "se": self.standard_error, "low": low, "high": high}


class Sampling(NamedTuple):
    """How n rows came to be in a log.

    Attributes:
        weight: (n,) how many decisions each stands for.
        unit: (n,) the cluster of each, from 0; None if the rows are independent.
    """

    weight: np.ndarray
    unit: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Sampling":
        """The same for some of the rows."""
        import pandas

        unit = None if self.unit is None else pandas.factorize(self.unit[rows])[0]
        return Sampling(self.weight[rows], unit)

    def estimate(self, value: float, influence: np.ndarray, doubt: float = 0.0) -> Estimate:
        """An estimate from the influence (n,) of each row."""
        pooled = influence if self.unit is None else np.bincount(self.unit, influence)
        return Estimate(float(value), pooled, doubt)

    def mean(self, terms: np.ndarray, among: np.ndarray | float = 1.0) -> Estimate:
        """The mean of `terms` (n,) over decisions, each counted `among` times."""
        share = self.weight * among
        share /= share.sum() or np.nan
        value = share @ terms
        return self.estimate(value, share * (terms - value))


def effective_size(weights: np.ndarray) -> float:
    """Kish's (Σ w)² / Σ w²."""
    return float(weights.sum() ** 2 / (weights @ weights or 1))


def ratio(
    top: Estimate, bottom: Estimate, level: float = 0.95, anytime: bool = False
) -> dict[str, float]:
    """The value, se, low and high of top / bottom, by Fieller's method.

    The interval holds each r for which top − r · bottom could be 0. It is unbounded if the bottom
    could be 0 itself, which is what keeps it honest then.
    """
    unbounded = {"low": -np.inf, "high": np.inf}
    if not bottom.value:
        return {"value": np.nan, "se": np.inf, **unbounded}
    value = top.value / bottom.value
    error = (top - bottom.times(value)).times(1 / bottom.value)
    found = {"value": value, "se": error.standard_error}
    below, above = error.reach(level, anytime)
    # At r = value + step, (top − r · bottom) / bottom's value is error + step · slope.
    slope = bottom.times(-1 / bottom.value)
    if max(below, above) * slope.standard_error >= 1:
        return found | unbounded
    low, high = _crossings(error, slope, below)[0], _crossings(error, slope, above)[1]
    return found | {"low": value + low, "high": value + high}


def _crossings(start: Estimate, slope: Estimate, z: float) -> tuple[float, float]:
    """The two t, in order, at which start + t · slope is z standard errors from 0; or NaNs."""
    units = len(start.influence)
    covariance = start.influence @ slope.influence * units / (units - 1)
    a = slope.value**2 - (z * slope.standard_error) ** 2
    b = start.value * slope.value - z**2 * covariance
    c = start.value**2 - (z * start.standard_error) ** 2
    with np.errstate(all="ignore"):
        low, high = np.sort((-b + np.array([-1, 1]) * np.sqrt(b * b - a * c)) / a)
    return float(low), float(high)


@lru_cache(maxsize=1024)
def anytime_quantile(units: int, level: float) -> float:
    """The |z| that a running mean passes with chance 1 − level at most, at any size whatever.

    This is Robbins's normal mixture, itself mixed over `HORIZONS`: with s = n / (n + horizon), the
    average of √(1 − s) · exp(s z² / 2) is a martingale, so Ville's inequality bounds it.
    """
    from scipy import optimize

    order = np.arange(len(HORIZONS))
    shrink = max(units, 1) / (max(units, 1) + HORIZONS)
    offset = np.log1p(-shrink) / 2 - np.log((order + 1) * (order + 2)) + np.log1p(-level)
    return optimize.brentq(lambda z: np.logaddexp.reduce(offset + shrink * z * z / 2), 0, 1e3)


def _next_record(values: np.ndarray) -> float:
    """The typical size of a value beyond the largest, if the tail is Pareto's (Hill's estimate)."""
    values = values[values > 0]
    if len(values) < 2:
        return float(values.max(initial=0))
    top = np.partition(values, first := len(values) - 1 - min(TAIL_ROWS, len(values) // 2))[first:]
    return float(top.max() * np.exp(min(1, np.log(top[1:] / top[0]).mean())))


def _side(z: float, cubes: float, record: float, opposite: float) -> float:
    """The reach of the upper side, from the sum of cubed influences and both next records."""
    from scipy import special

    variance = 1 + record**2 / 2
    skew = (2 * cubes + max(0, record**3 - opposite**3)) / variance**1.5
    if skew > 1e-4:
        shape = 4 / skew**2
        z = max(z, (special.gammainccinv(shape, special.ndtr(-z)) - shape) / shape**0.5)
    return float(max(0, record - opposite) / 2 + z * variance**0.5)
