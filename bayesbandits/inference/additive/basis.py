"""The features of the default model: a level, each column, and a smooth term."""

from typing import Any, NamedTuple

import numpy as np

SAMPLE = 2048  # rows from which the smooth term is laid out
MOST_LANDMARKS = 64
REACH = 0.6  # the kernel's squared length, as a share of the rows' total variance


class Basis(NamedTuple):
    """φ(x) = [1, u, smooth(u)], with u = (clip(x, low, high) − center) / spread.

    smooth(u) holds Nyström features of the kernel exp(−|metric · (u − u′)|² / 2), less their
    best linear fit, so that the weights on u stay the average slopes.

    Attributes:
        landmarks: The points (R, d) that carry the smooth term, already times `metric`.
        mixing: The map (1 + d + R, R) from [1, u, kernel at each landmark] to smooth(u).
    """

    low: Any
    high: Any
    center: Any
    spread: Any
    metric: Any
    landmarks: Any
    mixing: Any

    @classmethod
    def blank(cls, width: int, landmarks: int) -> "Basis":
        """The basis before any data, in which only the level varies."""
        zeros = np.zeros(width)
        mixing = np.zeros((1 + width + landmarks, landmarks))
        return cls(zeros, zeros, zeros, zeros + 1, zeros, np.zeros((landmarks, width)), mixing)

    @property
    def size(self) -> int:
        """The length m of φ."""
        return self.mixing.shape[-2]

    def __call__(self, x: Any) -> Any:
        """φ (..., m) of features x (..., d), in NumPy or in JAX."""
        u = self.standard(x)
        xp = u.__array_namespace__()
        plain = xp.concat([xp.ones((*u.shape[:-1], 1)), u], axis=-1)
        if not self.landmarks.shape[0]:
            return plain
        raw = xp.concat([plain, _kernel(u * self.metric, self.landmarks)], axis=-1)
        return xp.concat([plain, raw @ self.mixing], axis=-1)

    def of_rows(self, x: np.ndarray) -> np.ndarray:
        """φ (n, m) on the host, a cacheful of rows at a time."""
        phi = np.empty((len(x), self.size))
        for first in range(0, len(x), 512):
            phi[first : first + 512] = self(x[first : first + 512])
        return phi

    def standard(self, x: Any) -> Any:
        """u (..., d)."""
        xp = (x[..., :0] + self.low[:0]).__array_namespace__()  # JAX, if either is
        return (xp.minimum(xp.maximum(x, self.low), self.high) - self.center) / self.spread

    def scaled(self, x: np.ndarray, weight: np.ndarray) -> "Basis":
        """This basis with the limits, centres and spreads of rows x (n, d)."""
        low, high = limits(x)
        center, spread = location(np.clip(x, low, high), weight)
        return self._replace(low=low, high=high, center=center, spread=spread)

    def smoothed(self, x: np.ndarray, relevance: np.ndarray) -> "Basis":
        """This basis with its smooth term laid over rows x, stretched by `relevance` (d,)."""
        count, width = self.landmarks.shape
        if not count:
            return self
        u = self.standard(x[:: -(-len(x) // SAMPLE)])
        metric = np.sqrt(relevance / (REACH * (relevance @ u.var(axis=0)) + 1e-300))
        metric = np.where(np.ptp(u, axis=0) > 0, metric, 0.0)
        points = _cluster_centers(u * metric, count)
        values, vectors = np.linalg.eigh(_kernel(points, points))
        whitening = vectors * np.where(values > 1e-6, np.abs(values) + 1e-6, np.inf) ** -0.5
        plain = np.column_stack([np.ones(len(u)), u])
        gram = plain.T @ plain + np.diag([1e-9] + [1.0] * width)
        linear_part = np.linalg.solve(gram, plain.T @ _kernel(u * metric, points) @ whitening)
        mixing, landmarks = np.zeros_like(self.mixing), np.zeros_like(self.landmarks)
        mixing[: 1 + width + len(points), : len(points)] = np.vstack([-linear_part, whitening])
        landmarks[: len(points)] = points
        return self._replace(metric=metric, landmarks=landmarks, mixing=mixing)


def landmarks_for(width: int, blocks: int) -> int:
    """How many landmarks: enough to bend in each of a few columns, fewer for very many actions."""
    affordable = max(int((2**22 / blocks) ** 0.5) - width, 0) // 16 * 16
    return min(16 * width, MOST_LANDMARKS, affordable)


def limits(values: np.ndarray) -> tuple[Any, Any]:
    """The bounds (...) at which to clip each column of values (n, ...).

    They lie half a range beyond the k-th most extreme value on each side, with k = 2 + n^¼ / 2.
    So a few wild values count as barely unusual, while any that keep coming widen the bounds.
    """
    count = len(values)
    spare = min(1 + int(count**0.25 / 2), (count - 1) // 4)
    ordered = np.partition(values.T, [spare, count - 1 - spare], axis=-1)
    low, high = ordered[..., spare], ordered[..., count - 1 - spare]
    # A column that is all but constant has only its own size to go by, and a column of 0 nothing.
    reach = np.where(high > low, (high - low) * (0.5 + 8 / count), np.abs(high))
    is_blank = reach == 0
    return (
        np.where(is_blank, ordered.min(axis=-1), low - reach),
        np.where(is_blank, ordered.max(axis=-1), high + reach),
    )


def location(values: np.ndarray, weight: np.ndarray) -> tuple[Any, Any]:
    """The mean and the spread (see `Moments`) of each column of values (n, ...)."""
    center = weight @ values / weight.sum()
    gaps = np.abs(values - center)
    spread = weight @ gaps**2 / np.maximum(weight @ gaps, 1e-300)
    varies = spread > 1e-12 * np.abs(center) + 1e-100
    return center, np.where(varies, spread, np.where(center == 0, 1.0, np.abs(center)))


def _kernel(points: Any, landmarks: Any) -> Any:
    xp = points.__array_namespace__()
    squares = xp.sum(points**2, axis=-1, keepdims=True) + xp.sum(landmarks**2, axis=-1)
    return xp.exp(points @ landmarks.T - squares / 2)


def _cluster_centers(points: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` centres, by two steps of k-means from evenly spaced distinct points."""
    signature = points @ np.cos(np.arange(points.shape[1]) + 1.0)
    distinct = points[np.sort(np.unique(signature.round(9), return_index=True)[1])]
    if len(distinct) <= count:
        return distinct
    centers = distinct[np.arange(count) * len(distinct) // count]
    for _ in range(2):
        nearest = np.argmax(points @ centers.T - np.sum(centers**2, axis=1) / 2, axis=1)
        members = (nearest == np.arange(count)[:, None]).astype(float)
        centers = (members @ points + 1e-9 * centers) / (members.sum(1, keepdims=True) + 1e-9)
    return centers
