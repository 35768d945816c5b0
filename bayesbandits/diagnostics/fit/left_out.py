"""Each row as the other rows predict it, by truncated importance weights on posterior draws."""

from typing import NamedTuple

import numpy as np

from bayesbandits._backend import pick
from bayesbandits.data.rows import Rows
from bayesbandits.diagnostics.pointwise import DRAWS, STRIDE, Pointwise, pieces, pointwise, spaced
from bayesbandits.models.target import Target

PROBES = 16  # the predictions on which each row's influence is measured
LEAST_DRAWS = 25  # effective ones, for a row to count as left out


class LeftOut(NamedTuple):
    """Some rows (n,), and what the model makes of each without it.

    Attributes:
        mean: The predicted outcome.
        variance: The predicted variance of the outcome about that.
        guess: One draw of the mean response. Rows are grouped by it, not by `mean`: where the
            predictions hardly differ, leaving a row out would sort them by their own y.
        pit: The predicted chance of an outcome below y, with ties broken at random.
        influence: The square of how far the row moves a prediction, in posterior sds. Its sum is
            the variance that predictions would have over new data sets, as a multiple of the
            posterior's: the infinitesimal jackknife.
        is_unstable: Whether the row sways the posterior too much to be left out by weighting.
    """

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    guess: np.ndarray
    pit: np.ndarray
    influence: np.ndarray
    is_unstable: np.ndarray

    @classmethod
    def of(cls, target: Target, z: np.ndarray, rows: Rows, rng: np.random.Generator) -> "LeftOut":
        """From draws z of the posterior given all rows."""
        z = z[spaced(len(z), DRAWS)]
        probes = pointwise(target, z, pick(rows, spaced(len(rows.y), PROBES))).mean
        with np.errstate(all="ignore"):  # a mean or a variance may not exist
            probes = (probes.T - probes.mean(1)) / (probes.std(1) + 1e-150)
            each = pieces(target, z, rows, int(rng.integers(2**32)))
            return cls.joined([cls._of_piece(*piece, probes, rng) for piece in each])

    @classmethod
    def joined(cls, parts: list["LeftOut"]) -> "LeftOut":
        """The rows of all parts."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def _of_piece(
        cls, rows: Rows, values: Pointwise, probes: np.ndarray, rng: np.random.Generator
    ) -> "LeftOut":
        # A row of weight above 1 stands for several, and one of them is left out.
        own = np.minimum(rows.weight, 1)
        fit = own[:, None] * np.nan_to_num(values.fit, nan=-1e100, neginf=-1e100)
        weights = np.exp(fit.min(1, keepdims=True) - fit)
        weights = np.minimum(weights, weights.mean(1, keepdims=True) * DRAWS**0.5)
        weights /= weights.sum(1, keepdims=True)

        def average(values: np.ndarray) -> np.ndarray:
            return np.einsum("ns,ns->n", weights, values)

        mean, y, count = average(values.mean), rows.y[:, None], len(rows.y)
        variance = average(values.variance + (values.mean - mean[:, None]) ** 2)
        drawn = np.sum(weights.cumsum(1)[:, :-1] < rng.random((count, 1)), axis=1)
        some, size = weights[:, ::STRIDE] + 1e-300, DRAWS // STRIDE
        below, tied = (
            np.average(hit, 1, some) for hit in (values.simulated < y, values.simulated == y)
        )
        pit = (size * below + rng.random(count) * (size * tied + 1)) / (size + 1)
        squares = np.mean((fit @ probes / DRAWS) ** 2, axis=1) - fit.var(1) / DRAWS
        return cls(
            rows.x,
            rows.y,
            rows.weight,
            mean,
            variance,
            values.mean[np.arange(count), drawn],
            pit,
            squares * np.maximum(rows.weight, 1),
            average(weights) > 1 / LEAST_DRAWS,
        )
