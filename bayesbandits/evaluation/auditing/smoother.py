"""A regression that says how its mean over other rows depends on each reward that it saw."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

COARSE, FINE = (0.5,), (0.15, 0.5, 0.85)  # the quantiles at which a feature may have a hinge
ROWS_PER_TERM = 25  # rewards needed for each term beyond the linear ones
MOST_BENT, MOST_CROSSED = 6, 4  # features that may bend, and that may interact
SLOPES = 4.0  # the prior variance of all slopes together, in variances of the reward


class Prior(NamedTuple):
    """The whole log's mean and variance: what to expect of rewards before seeing their like."""

    mean: float
    variance: float


def expansion(
    x: np.ndarray, bent: Sequence[int], quantiles: Sequence[float]
) -> Callable[..., np.ndarray]:
    """A map from features to themselves and the hinges, squares and products that `x` can bear.

    `bent` lists the columns that may bend, the most important first. The last column is time,
    which is held at its last value: a trend in it is not carried past the rows.
    """
    room = len(x) // ROWS_PER_TERM
    bent = list(bent[: min(MOST_BENT, room // (1 + len(quantiles)))])
    pairs = list(combinations(bent[:MOST_CROSSED], 2))[: room - len(bent) * (1 + len(quantiles))]
    pairs += zip(bent, bent, strict=True)
    knots: Any = np.quantile(x[:: 1 + len(x) // 20_000, bent], quantiles, axis=0) if bent else []
    span = (x[:, -1].min(), x[:, -1].max()) if len(x) else (0, 0)

    def expand(x: np.ndarray, more: Sequence[np.ndarray]) -> np.ndarray:
        x = np.column_stack([x[:, :-1], x[:, -1].clip(*span)])
        hinges = [np.abs(x[:, bent] - knot) for knot in knots]
        return np.column_stack([x, *hinges, *(x[:, i] * x[:, j] for i, j in pairs), *more])

    return expand


class Smoother:
    """Bayesian linear regression under a wide prior, with errors from the residuals themselves.

    Its mean over other rows is a weighted sum of the rewards, whose weights balance every term
    between the two sets of rows. So it is right if either the rewards, or the odds of being among
    the other rows, are linear in the terms. What the rows cannot balance falls to the prior.
    """

    def __init__(self, terms: np.ndarray, y: np.ndarray, weight: np.ndarray, prior: Prior) -> None:
        """From terms (m, p), rewards (m,) and weights (m,); m may be 0."""
        weight, width = weight / (weight.mean() if len(y) else 1), terms.shape[1]
        self._center, self._level = weight @ terms / max(len(y), 1), prior.mean
        # In these units every coefficient has the prior N(0, 1). The level's reaches to 0.
        slope_sd = (SLOPES * prior.variance / width) ** 0.5
        self._sds = np.append(np.hypot(prior.mean, prior.variance**0.5), np.full(width, slope_sd))
        design = self._design(terms)
        values, self._axes = np.linalg.eigh(design.T @ (design * weight[:, None]))
        self._values, self._rows = np.maximum(values, 0), design @ self._axes
        score, squares, noise = (
            (weight * (y - prior.mean)) @ self._rows,
            self._rows**2,
            prior.variance,
        )
        for _ in range(2):  # the second time with the noise that the first leaves
            self._noise = max(noise, 1e-6 * self._sds[0] ** 2) or 1.0
            self._gain = 1 / (self._values + self._noise)
            self._weights = self._gain * score
            leverage = weight * (squares @ self._gain)
            left_out = (y - prior.mean - self._rows @ self._weights) / (1 - leverage)
            noise = (weight @ left_out**2 + prior.variance) / (len(y) + 1)
        self._residual = weight * left_out

    def locate(self, terms: np.ndarray) -> np.ndarray:
        """Other rows (k, p + 1), in the form that `predict` and `errors` take."""
        return self._design(terms) @ self._axes

    def predict(self, located: np.ndarray) -> np.ndarray:
        """Their expected rewards (k,)."""
        return self._level + located @ self._weights

    def errors(self, total: np.ndarray) -> tuple[np.ndarray, float]:
        """For a weighted sum of located rows: each reward's influence (m,), and the prior's sd."""
        pull = self._gain * total
        return self._rows @ pull * self._residual, self._noise * float(np.linalg.norm(pull))

    def _design(self, terms: np.ndarray) -> np.ndarray:
        design = np.empty((len(terms), len(self._sds)))
        design[:, 0] = 1
        np.subtract(terms, self._center, out=design[:, 1:])
        design *= self._sds
        return design
