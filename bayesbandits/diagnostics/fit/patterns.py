"""Patterns in residuals: along one column, or over a pair of columns.

Each test adds up the residuals under some weights, S = Σ φ·r, and compares S² with its variance.
That is the larger of what the model predicts and what the residuals show. Either alone raises
false alarms: the first under uneven noise, the second under rare events. Along one column the
weights φ are cells of its ranks, which see any shape, or its square, which sees a bend sooner. Over
a pair they are products of a line, a bend or a step in each; two steps make a rule's corner.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesbandits._backend import pick

MOST_PAIRED = 64  # of more columns, those whose own residuals are the most suspect are paired
MOST_PATTERNS = 5
ROWS_A_CELL, MOST_CELLS = 20, 8
STEPS = (0.25, 0.5, 0.75)
SHAPES = 2 + len(STEPS)  # of each column of a pair


class Residuals(NamedTuple):
    """Rows (n,) with their columns (n, d), and the outcome's predicted mean and variance."""

    columns: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


class Pattern(NamedTuple):
    """The mean outcome and prediction in cells (a, b) of one column (b = 1) or two.

    Attributes:
        group: The key of the rows in which it was found.
        columns: The positions of its columns.
        p_value: The chance of a pattern this clear in any of the places that were searched.
        bias: The root mean square error of the predictions that it stands for.
        centres: The mean (len(columns), a, b) of each column in each cell; NaN where empty.
        error: The standard error of the mean residual in each cell.
    """

    group: Any
    columns: tuple[int, ...]
    p_value: float
    bias: float
    centres: np.ndarray
    predicted: np.ndarray
    observed: np.ndarray
    error: np.ndarray

    @property
    def worst(self) -> tuple[Any, ...]:
        """The cell whose residuals are the furthest from chance."""
        distance = abs(self.observed - self.predicted) / self.error
        return np.unravel_index(np.nanargmax(distance), distance.shape)


class Findings(NamedTuple):
    """The patterns that are both clear and large, the next clearest, and the means without them."""

    faults: list[Pattern]
    runner_up: Pattern | None
    mean: np.ndarray


class _Tests(NamedTuple):
    """Tests (m,) of one group: columns (m, 2), the second −1 if there is one, and each result."""

    columns: np.ndarray
    statistic: np.ndarray
    dof: np.ndarray
    bias: np.ndarray

    @property
    def clarity(self) -> np.ndarray:
        """The chi-square as a normal deviate (Wilson and Hilferty), which cannot underflow."""
        spread = 2 / (9 * np.maximum(self.dof, 1))
        return (np.cbrt(self.statistic / np.maximum(self.dof, 1)) - 1 + spread) / np.sqrt(spread)


def find(
    rows: Residuals, groups: Mapping[Any, np.ndarray], least: Mapping[Any, float], level: float
) -> Findings:
    """Take patterns out of the residuals, clearest first, while they are clear and large.

    Args:
        rows: The residuals.
        groups: The positions of the rows of each group to be searched. Groups may overlap.
        least: For each group, the least bias that matters.
        level: The chance of a false alarm in the whole search.
    """
    ranks = {key: _mid_ranks(rows.columns[index]) for key, index in groups.items()}
    faults: list[Pattern] = []
    while len(faults) < MOST_PATTERNS:
        each = [_tests(pick(rows, index), ranks[key]) for key, index in groups.items()]
        keys = [key for key, tests in zip(groups, each, strict=True) for _ in tests.dof]
        tests = _Tests(*map(np.concatenate, zip(*each, strict=True)))
        # Pairs are many, so they share out half of the level and single columns the other half.
        is_pair = tests.columns[:, 1] >= 0
        places = np.where(is_pair, is_pair.sum() * SHAPES**2, (~is_pair).sum()) * (
            1 + is_pair.any()
        )
        p_values = np.minimum(places * special.chdtrc(np.maximum(tests.dof, 1), tests.statistic), 1)
        is_open = tests.dof > 0
        for fault in faults:
            is_same = np.all(tests.columns == (*fault.columns, -1)[:2], axis=1)
            is_open &= ~(is_same & [key == fault.group for key in keys])
        is_fault = is_open & (p_values <= level) & (tests.bias > [least[key] for key in keys])
        if not is_open.any():
            break
        order = np.where(is_fault, 1e9, 0) + tests.clarity - np.sqrt(2 * np.log(places))
        best = np.argmax(np.where(is_open, order, -np.inf))
        key, columns = keys[best], tuple(int(j) for j in tests.columns[best] if j >= 0)
        table, bias = _table(pick(rows, groups[key]), ranks[key], columns)
        pattern = Pattern(key, columns, float(p_values[best]), float(tests.bias[best]), *table)
        if not is_fault[best]:
            return Findings(faults, pattern, rows.mean)
        faults.append(pattern)
        rows = rows._replace(mean=rows.mean + np.bincount(groups[key], bias, len(rows.y)))
    return Findings(faults, None, rows.mean)


def _mid_ranks(columns: np.ndarray) -> np.ndarray:
    """Each value's place in its column, between 0 and 1, with ties at their middle."""
    ranks = np.empty(columns.shape)
    for j, column in enumerate(columns.T):
        _, place, counts = np.unique(column, return_inverse=True, return_counts=True)
        ranks[:, j] = (counts.cumsum() - counts / 2)[place] / len(column)
    return ranks


def _cells(ranks: np.ndarray, paired: bool) -> tuple[np.ndarray, int]:
    """The cell of each rank, and how many there are."""
    fitting = len(ranks) / ROWS_A_CELL
    count = int(np.clip(fitting**0.5 / 2, 3, 4) if paired else np.clip(fitting, 3, MOST_CELLS))
    return (ranks * count).astype(int), count


def _terms(rows: Residuals) -> np.ndarray:
    """What each row (4, n) adds to a sum, to its two variances, and to its weight."""
    residual, weight = rows.weight * (rows.y - rows.mean), rows.weight
    variance = np.nan_to_num(weight**2 * rows.variance, posinf=0.0) + 1e-300
    variance /= variance.sum() / max(variance.sum(), residual @ residual)
    return np.array([residual, residual**2, variance, weight])


def _tests(rows: Residuals, ranks: np.ndarray) -> _Tests:
    terms, width = _terms(rows), ranks.shape[1]
    singles = np.column_stack([np.arange(width), np.full(width, -1)])
    line, values = (part - part.mean(0) for part in (special.ndtri(ranks), rows.columns))
    # The model has usually fitted the values' own line, so only the rest of a square is left.
    bend = line**2 - np.mean(line**2, axis=0)
    bend -= values * np.sum(values * bend, axis=0) / (np.sum(values**2, axis=0) + 1e-300)
    cells, count = _cells(ranks, paired=False)
    in_cells = np.stack([terms @ (cells == cell) for cell in range(count)], axis=-1)
    by_cells = _scored(singles, in_cells, terms)
    by_bend = _scored(singles, np.vstack([terms[:1] @ bend, terms[1:] @ bend**2])[..., None], terms)
    # Each of the two sees only part of a column's error, so both get the larger size.
    bias = np.maximum(by_cells.bias, by_bend.bias)
    varying = np.flatnonzero(np.ptp(ranks, axis=0) > 0)
    paired = np.sort(varying[np.argsort(-by_cells.clarity[varying])[:MOST_PAIRED]])
    steps = [ranks[:, paired] > step for step in STEPS]
    shapes = np.stack([line[:, paired], bend[:, paired], *steps], axis=-1)
    by_pairs = _pair_tests(paired, shapes - shapes.mean(0), terms)
    each = by_cells._replace(bias=bias), by_bend._replace(bias=bias), by_pairs
    return _Tests(*map(np.concatenate, zip(*each, strict=True)))


def _pair_tests(paired: np.ndarray, shapes: np.ndarray, terms: np.ndarray) -> _Tests:
    """For each pair of columns, the clearest product of their shapes (n, columns, SHAPES)."""
    flat, count = shapes.reshape(len(shapes), -1), len(paired)
    factors, (i, j) = [flat, *[flat**2] * 3], np.triu_indices(count, 1)
    sums = np.array([(f.T * term) @ f for f, term in zip(factors, terms, strict=True)])
    sums = sums.reshape(4, count, SHAPES, count, SHAPES).swapaxes(2, 3)[:, i, j]
    columns = np.repeat(np.column_stack([paired[i], paired[j]]), SHAPES**2, axis=0)
    tests = _scored(columns, sums.reshape(4, len(columns), 1), terms)
    clearest = tests.statistic.reshape(len(i), SHAPES**2).argmax(1)
    return pick(tests, np.arange(len(i)) * SHAPES**2 + clearest)


def _scored(columns: np.ndarray, sums: np.ndarray, terms: np.ndarray) -> _Tests:
    """From the `terms` summed (4, tests, cells) under φ, φ², φ² and φ²."""
    variance, is_used = np.maximum(sums[1], sums[2]), sums[3] > 1e-9
    statistic = np.sum(is_used * sums[0] ** 2 / (variance + 1e-300), axis=1)
    squares = np.sum(is_used * (sums[0] ** 2 - variance) / (sums[3] + 1e-300), axis=1)
    bias = np.sqrt(np.maximum(squares, 0) / terms[3].sum())
    return _Tests(columns, statistic, is_used.sum(1), bias)


def _table(
    rows: Residuals, ranks: np.ndarray, columns: tuple[int, ...]
) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The arrays of a `Pattern`, and the mean residual (n,) of each row's cell."""
    cells, count = _cells(ranks[:, columns], paired=len(columns) > 1)
    cell, shape = cells @ count ** np.arange(len(columns))[::-1], (count, count ** len(columns[1:]))

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(cell, values, shape[0] * shape[1]).reshape(shape)

    _, shown, expected, weight = map(total, _terms(rows))
    weight[weight == 0] = np.nan
    predicted, observed, *centres = (
        total(rows.weight * values) / weight
        for values in (rows.mean, rows.y, *rows.columns[:, columns].T)
    )
    error = np.sqrt(np.maximum(shown, expected)) / weight
    return (np.array(centres), predicted, observed, error), (observed - predicted).ravel()[cell]
