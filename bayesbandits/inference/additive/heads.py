"""Fitting the two parts of the default model on the host: a chance, and an amount."""

from typing import Any, NamedTuple

import numpy as np

from bayesbandits.data.rows import Summary
from bayesbandits.inference import sites
from bayesbandits.inference.additive.pooled import Pooled, solve
from bayesbandits.inference.additive.variances import Groups

MOST_SWEEPS = 60
STRIDE = 2.0  # how far log odds near 0 may move in one sweep
DAMPING = 0.8
TOLERANCE = 0.1  # in posterior sds, and in the logs of variances
FINEST = 1e-10  # the least noise for each row, beyond which rounding would spoil the solution
NOISE_ROWS = 4.0  # what the pooled noise counts for in each action's own


class Table(NamedTuple):
    """Rows sorted by block: φ (n, m), and y, weight and a known part of η (n,).

    Attributes:
        bounds: Where each of the K blocks starts, and the last ends.
        folded: The blocks' older rows, with a leading axis over blocks.
        blur: The variance (n,) that the sparse effects in the known part leave.
    """

    phi: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    offset: np.ndarray
    bounds: np.ndarray
    folded: Summary | None
    blur: Any = 0.0

    def of_blocks(self, values: np.ndarray) -> np.ndarray:
        """Each row's (n,) of the blocks' values (K,)."""
        return values.repeat(np.diff(self.bounds))

    def sharpness(self, noise: np.ndarray) -> np.ndarray:
        """The weights (n,) of amounts with each block's noise variance (K,), less for `blur`."""
        return self.weight / (1 + self.blur / self.of_blocks(noise))

    def spans(self) -> list[tuple[int, slice]]:
        """Each block that has rows, with their places."""
        edges = self.bounds.tolist()
        return [
            (a, slice(edges[a], edges[a + 1]))
            for a in range(len(edges) - 1)
            if edges[a] < edges[a + 1]
        ]

    def summary(self, precision: np.ndarray, shift: np.ndarray) -> Summary:
        """Each block's information and score, from its rows' sites on η and its older rows."""
        blocks, size = len(self.bounds) - 1, self.phi.shape[1]
        total = Summary(
            *map(np.zeros, [(blocks, size, size), (blocks, size), (blocks,), (blocks,)])
        )
        shift = shift - precision * self.offset
        for block, rows in self.spans():
            scaled = self.phi[rows] * np.sqrt(precision[rows, None])
            total.information[block], total.score[block] = (
                scaled.T @ scaled,
                shift[rows] @ self.phi[rows],
            )
            total.constant[block] = precision[rows] @ (self.y[rows] - self.offset[rows]) ** 2
            total.weight[block] = self.weight[rows].sum()
        return total.plus(self.folded)

    def means(self, pooled: Pooled) -> np.ndarray:
        """E η (n,)."""
        mean, weights = self.offset.copy(), pooled.weights()
        for block, rows in self.spans():
            mean[rows] += self.phi[rows] @ weights[block]
        return mean

    def variances(self, pooled: Pooled) -> np.ndarray:
        """Var η (n,)."""
        variance = np.zeros(len(self.y))
        for block, rows in self.spans():
            phi = self.phi[rows]
            variance[rows] = np.einsum("ij,ij->i", phi @ pooled.covariance(block), phi)
        return np.maximum(variance, 1e-12)

    def sites_under(self, pooled: Pooled) -> sites.Site:
        """The sites of 0/1 rows that agree with their marginals under `pooled`."""
        mean, variance = self.means(pooled), self.variances(pooled)
        site = sites.matched(mean, variance, self.y, self.blur)
        return sites.rematched(site, mean, variance, self.y, self.weight, self.blur)


Variances = tuple[np.ndarray, np.ndarray]  # of the shared weights and of a deviation, each (m,)


class Guess(NamedTuple):
    """Where expectation propagation stands: each row's site, and the η (n,) it was made at."""

    site: sites.Site
    mean: np.ndarray


def fit_chance(table: Table, groups: Groups, last: Pooled, guess: Guess) -> tuple[Pooled, Guess]:
    """Expectation propagation on all rows at once, relearning the variances at each sweep."""
    (site, before), size, total = guess, table.phi.shape[1], table.weight.sum() + 1e-300
    table, kept, variances = _narrowed(table, groups, last)
    accepted, damping, stride = None, DAMPING, np.zeros(len(before))
    for _ in range(MOST_SWEEPS):
        summary = table.summary(*(table.weight * part for part in site))
        pooled, relearned, drift = _solved(summary, groups, kept, variances)
        mean = table.means(pooled)
        # As in Newton's method, a site that was made far from here can throw η further off.
        reach = np.max(np.abs(mean - before) / (STRIDE + np.abs(before) / 2) * (table.weight > 0))
        if reach > 1 and accepted is not None:
            site = sites.Site(*_towards(accepted[0], site, 1 / max(reach, 2)))
            variances = _towards(accepted[1], variances, 1 / max(reach, 2))
            continue
        variance = table.variances(pooled)
        if reach > 1:
            before = before + (mean - before) / reach
            site = sites.matched(before, np.minimum(variance, 1.0), table.y, table.blur)
            continue
        last_stride, stride = stride, (mean - before) * np.sqrt(table.weight / total / variance)
        if max(np.linalg.norm(stride), drift) < TOLERANCE:
            break
        if stride @ last_stride < -(last_stride @ last_stride) / 2:  # it swings back and forth
            damping *= 0.7
        new = sites.rematched(site, mean, variance, table.y, table.weight, table.blur)
        accepted, site = (site, variances), sites.Site(*_towards(site, new, damping))
        before, variances = mean, relearned
    return pooled.widened(kept, size), Guess(site, before)


def _towards(old: Any, new: Any, share: float) -> Any:
    return tuple(a + share * (b - a) for a, b in zip(old, new, strict=True))


def fit_amount(
    table: Table, groups: Groups, last: Pooled, noise: np.ndarray
) -> tuple[Pooled, np.ndarray]:
    """The exact posterior under relearned variances, and each block's noise variance (K,)."""
    size = table.phi.shape[1]
    table, kept, variances = _narrowed(table, groups, last)
    gram = table.summary(weight := table.sharpness(noise), weight * table.y)
    rows = np.diff(table.bounds) + (0 if table.folded is None else table.folded.weight)
    for _ in range(MOST_SWEEPS):
        summary = Summary(*((part.T / noise).T for part in gram))
        pooled, variances, drift = _solved(summary, groups, kept, variances)
        fitted, noise = noise, _noise(gram, rows, pooled, noise, groups.unit)
        if max(drift, np.abs(np.log(noise / fitted)).max()) < TOLERANCE:
            break
    return pooled.widened(kept, size), fitted


def _narrowed(table: Table, groups: Groups, last: Pooled) -> tuple[Table, np.ndarray, Variances]:
    """The table in only the coordinates in use, those, and their last variances where known."""
    shared, own = groups.expected()
    kept = np.flatnonzero(shared)
    if len(kept) < len(shared):
        folded = table.folded and table.folded._replace(
            information=table.folded.information[:, kept[:, None], kept],
            score=table.folded.score[:, kept],
        )
        table = table._replace(phi=table.phi[:, kept], folded=folded)
    pairs = (last.shared, shared), (last.own[-1], own)
    start = [np.where(known > 0, known, expected)[kept] for known, expected in pairs]
    return table, kept, (start[0], start[1])


def _solved(
    summary: Summary, groups: Groups, kept: np.ndarray, variances: Variances
) -> tuple[Pooled, Variances, float]:
    """The posterior, the next variances, and by how much those move on the log scale."""
    shared, own = variances
    pooled, evidence = solve(*summary[:2], shared, np.outer(groups.deviates, own))
    new = groups.relearned(evidence, kept)
    moves = np.abs(np.log(np.concatenate(new) / np.concatenate(variances)))
    counts = np.concatenate([evidence.shared_count, evidence.own_count])
    return pooled, new, counts @ moves / (counts.sum() + 1e-300)


def _noise(
    gram: Summary, rows: np.ndarray, pooled: Pooled, noise: np.ndarray, unit: float
) -> np.ndarray:
    """Each block's residual variance, drawn to that of all, which starts at the variance of y.

    However much they weigh, a block's `rows` (K,) say only so much about its noise.
    """
    weights, used = pooled.weights(), np.zeros(len(noise))
    fitted = np.einsum("ki,ki->k", weights, (gram.information @ weights[..., None])[..., 0])
    squares = np.maximum(gram.constant - 2 * np.sum(weights * gram.score, axis=1) + fitted, 0)
    for block in np.flatnonzero(gram.weight).tolist():
        used[block] = np.sum(pooled.covariance(block) * gram.information[block]) / noise[block]
    counted = np.minimum(gram.weight, rows)
    squares, spare = squares * counted / (gram.weight + 1e-300), np.maximum(counted - used, 0)
    ratio = max(
        squares.sum() / (spare.sum() + 1e-9) / unit**2, FINEST * max(gram.weight.sum(), 100)
    )
    common = unit**2 * ratio ** (spare.sum() / (spare.sum() + NOISE_ROWS))
    # The mean of an inverse gamma, which allows for the heavier tails of an uncertain scale.
    return (squares + NOISE_ROWS * common) / (spare + NOISE_ROWS - 2)
