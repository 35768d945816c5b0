"""The prior variances of the default model's groups of weights, and how the data move them."""

from typing import Any, NamedTuple

import numpy as np

from bayesbandits.inference.additive.pooled import Evidence

LEVEL, SLOPES, SMOOTH = range(3)
# The sd that each group is expected to add to η, in spreads of the outcome or in log odds.
SHARED, OWN = np.array([2.5, 0.5, 0.3]), np.array([0.5, 0.3, 0.2])
DOUBT = 0.25  # how many well-measured weights those expectations are worth
COLUMN_DOUBT = 5.0  # and how many the slopes' common variance is worth to each column's own
TAIL_STEPS = 4


class Groups(NamedTuple):
    """How φ divides into a level, slopes and a smooth term, and what is expected of each.

    Attributes:
        columns: For each column (d,), the variance at which all together add 1 to Var η; 0 for
            a column that has not varied.
        landmarks: The number R of smooth features.
        bends: Whether the smooth term is in use.
        deviates: Which blocks (K,) have a deviation.
        unit: The spread of the outcome, in units of η.
        own_size: What the expected deviations are multiplied by; likewise `shared_size`.
        ceiling: The scale of a half-normal hyperprior on the sd that a group adds to η. Without
            one, 0/1 outcomes that can be separated would raise it for ever.
    """

    columns: np.ndarray
    landmarks: int
    bends: bool
    deviates: np.ndarray
    unit: float
    own_size: float = 1.0
    shared_size: float = 1.0
    ceiling: float = np.inf

    @property
    def group(self) -> np.ndarray:
        """The group (m,) of each coordinate."""
        return np.repeat([LEVEL, SLOPES, SMOOTH], [1, len(self.columns), self.landmarks])

    def expected(self) -> tuple[np.ndarray, np.ndarray]:
        """The variances (m,) of the shared weights and of a deviation, before any data."""
        base = self.unit**2 * np.r_[1.0, self.columns, np.full(self.landmarks, float(self.bends))]
        shared, own = (self.shared_size * SHARED) ** 2, (self.own_size * OWN) ** 2
        return base * shared[self.group], base * own[self.group]

    def relearned(self, evidence: Evidence, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One fixed-point step towards the most probable variances (MacKay, 1992), at `kept`.

        Each group's variance is (Σ mean² + DOUBT · expected) / (effective count + DOUBT), so it
        never falls to 0 and exploring never stops. Each column's is drawn to its group's likewise,
        as under a Student-t prior, so one strong column has little say in what the others may do.
        """
        shared, own = (variances[kept] for variances in self.expected())
        group = self.group[kept]
        return self._step(shared, *evidence[:2], group), self._step(own, *evidence[2:], group)

    def _step(
        self, expected: np.ndarray, squares: np.ndarray, count: np.ndarray, group: np.ndarray
    ) -> np.ndarray:
        ratios = squares / expected
        counts, sizes = (np.bincount(group, part, 3) for part in (count, expected))
        sizes[SMOOTH] /= max(self.landmarks, 1)  # its features' squares add up to 1
        say: Any = 1.0
        for _ in range(TAIL_STEPS):
            ratio = self._root(np.bincount(group, say * ratios, 3) + DOUBT, counts + DOUBT, sizes)[
                group
            ]
            apart = self._root(ratios + COLUMN_DOUBT * ratio, count + COLUMN_DOUBT, expected)
            found = np.where(group == SLOPES, apart, ratio)
            say = ratio / found
        return expected * found

    def _root(self, squares: np.ndarray, count: np.ndarray, size: np.ndarray) -> np.ndarray:
        """The r for which r · (count + r · size / ceiling²) = squares."""
        return 2 * squares / (count + np.sqrt(count**2 + 4 * squares * size / self.ceiling**2))
