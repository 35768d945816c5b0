"""How the default model reads features and rewards, and which likelihood it has chosen."""

from typing import Any, NamedTuple

import numpy as np

from bayesbandits.inference.additive.basis import Basis, limits, location

BINARY, HURDLE, GENERAL = range(3)
LIKELIHOODS = (
    "0 or 1, with a logistic chance",
    "mostly 0, as a logistic chance of a reward times its amount",
    "any number, with a noise scale for each action",
)
MOSTLY_ZERO = 0.5


class Frame(NamedTuple):
    """The mean outcome is chance × amount. 0/1 has no amount, and a general outcome no chance.

    Attributes:
        kind: `BINARY`, `HURDLE` or `GENERAL`.
        origin: The amount at η = 0.
        unit: The amount of one unit of η.
        low: The bound at which amounts are clipped; likewise `high`.
        least: The lowest that a mean can be: 0 for a hurdle of gains, else −1e300.
        scatter: The mean absolute deviation of the outcomes.
    """

    basis: Basis
    kind: Any
    origin: Any
    unit: Any
    low: Any
    high: Any
    least: Any
    scatter: Any

    @classmethod
    def blank(cls, basis: Basis, kind: int) -> "Frame":
        """The frame before any data."""
        return cls(basis, np.int64(kind), *np.array([0.0, 1.0, 0.0, 0.0, -1e300, 0.0]))

    @property
    def has_chance(self) -> Any:
        """Whether the outcome may be 0 by a logistic chance."""
        return self.kind != GENERAL

    @property
    def has_amount(self) -> Any:
        """Whether the outcome has a size."""
        return self.kind != BINARY

    @property
    def range(self) -> tuple[Any, Any]:
        """The lowest and the highest that a mean can be."""
        return self.least, 1 + 1e300 * self.has_amount

    @property
    def is_joint(self) -> bool:
        """As for a target: `response` is that of one block."""
        return False

    def mean(self, chance: Any, amount: Any) -> Any:
        """The mean outcome, from the η of each head."""
        xp = chance.__array_namespace__()
        size = xp.maximum(
            xp.where(self.has_amount, self.origin + self.unit * amount, 1.0), self.least
        )
        return size * xp.where(self.has_chance, (1 + xp.tanh(chance / 2)) / 2, 1.0)

    def response(self, weights: Any, x: Any, action: Any) -> tuple[Any, Any]:
        """The mean outcome at x (d,) under the heads' weights (2, m), and a rough variance."""
        return self.mean(*(weights @ self.basis(x))), self.scatter**2

    def standard(self, y: Any) -> Any:
        """Amounts, clipped, in units of η."""
        xp = y.__array_namespace__()
        return (xp.minimum(xp.maximum(y, self.low), self.high) - self.origin) / self.unit

    def is_amount(self, y: Any) -> Any:
        """Which outcomes tell of the amount."""
        return (self.kind == GENERAL) | (y != 0)

    def is_unexpected(self, x: Any, y: Any) -> Any:
        """Whether a row's amount is out of bounds, or it is the first in which a column varies."""
        beyond = self.is_amount(y) & ((y < self.low) | (y > self.high))
        return beyond | ((x != self.basis.low) & (self.basis.low == self.basis.high)).any()

    def for_outcomes(self, y: np.ndarray, weight: np.ndarray, kind: int) -> "Frame":
        """This frame with the limits and the units of outcomes y (n,) of that kind."""
        frame = self._replace(kind=np.int64(kind), least=np.float64(-1e300))
        if kind != GENERAL and y.min() >= 0:
            frame = frame._replace(least=np.float64(0))
        counts = frame.is_amount(y)
        origin = unit = low = high = np.float64(1)
        if kind != BINARY and counts.any():
            low, high = limits(y[counts])
            y = np.where(counts, np.clip(y, low, high), 0.0)
            origin, unit = location(y[counts], weight[counts])
        scatter = weight @ np.abs(y - weight @ y / weight.sum()) / weight.sum()
        return frame._replace(origin=origin, unit=unit, low=low, high=high, scatter=scatter)


def kind_of(y: np.ndarray, weight: np.ndarray) -> int:
    """The likelihood that outcomes y (n,) call for."""
    if np.all((y == 0) | (y == 1)):
        return BINARY
    return HURDLE if weight @ (y == 0) >= MOSTLY_ZERO * weight.sum() else GENERAL
