"""Where a rule strikes: a small tree that tells its overrides from the rounds that complied.

Business rules are mostly thresholds and their conjunctions, which is what a tree finds.
"""

from typing import NamedTuple

import numpy as np

MOST_OVERRIDES, MOST_COMPLIED = 3000, 6000  # rows that a tree is grown on
DEPTH = 6
FALSE_SPLIT = 0.01  # about the chance that a rule which strikes at random is split all the same
THRESHOLDS = 20  # in effect, the independent tests among the thresholds of one feature
MOST_PAIRED = 50  # features whose products are tried
ACTION = 0  # the tree's column for the action proposed


class Regions(NamedTuple):
    """The leaves of one rule's tree.

    Attributes:
        leaf: (n,) the leaf of each decision, from 0.
        features: The columns of the context that the rule was seen to depend on.
        is_random: Whether it depends on nothing but the action proposed.
    """

    leaf: np.ndarray
    features: set[int]
    is_random: bool


def find_regions(
    x: np.ndarray, action: np.ndarray, struck: np.ndarray, complied: np.ndarray
) -> Regions:
    """From standardised features (n, d), proposals (n,), and the rows of the two kinds."""
    rng = np.random.default_rng(0)
    picks = [
        rows if len(rows) <= most else rng.choice(rows, most, replace=False)
        for rows, most in [(struck, MOST_OVERRIDES), (complied, MOST_COMPLIED)]
    ]
    order = rng.permutation(sum(map(len, picks)))
    train, y = np.concatenate(picks)[order], (order < len(picks[0])).astype(float)
    counts = np.bincount(action[train], minlength=action.max() + 1)
    rate = np.bincount(action[train], y, len(counts)) / np.maximum(counts, 1)
    columns = [rate[action], *x.T, *_blends(x, train, y - rate[action[train]])]
    table = np.array([column[train] for column in columns])
    leaf, used, count = np.zeros(len(x), np.int8), set(), 0
    waiting = [(np.arange(len(y)), np.arange(len(x)), 0)]
    while waiting:
        grown, rows, depth = waiting.pop()
        if depth == DEPTH or (split := _best_split(table[:, grown], y[grown])) is None:
            leaf[rows], count = count, count + 1
            continue
        j, threshold = split
        used.add(j)
        left, goes_left = table[j, grown] <= threshold, columns[j][rows] <= threshold
        waiting.append((grown[left], rows[goes_left], depth + 1))
        waiting.append((grown[~left], rows[~goes_left], depth + 1))
    features = {j - 1 for j in used if ACTION < j <= x.shape[1]}
    return Regions(leaf, features, used <= {ACTION})


def _blends(x: np.ndarray, train: np.ndarray, surprise: np.ndarray) -> list[np.ndarray]:
    """A weighted sum of the features and a product of two, for rules that no one feature shows.

    Each is chosen on half of the rows, and kept if the other half bears it out.
    """
    if x.shape[1] < 2:
        return []
    half = len(train) // 2
    rows, paired = x[train[:half]], x[train[:half], :MOST_PAIRED]
    pull = paired.T @ (paired * surprise[:half, None])
    spread = np.sqrt((paired**2).T @ (paired * surprise[:half, None]) ** 2) + 1e-12
    i, j = np.unravel_index(np.triu(np.abs(pull) / spread, 1).argmax(), pull.shape)
    found = []
    for column in x @ (surprise[:half] @ rows), x[:, i] * x[:, j]:
        terms = surprise[half:] * (column[train[half:]] - column[train].mean())
        if abs(terms.sum()) > 3.5 * np.linalg.norm(terms):
            found.append(column)
    return found


def _best_split(table: np.ndarray, y: np.ndarray) -> tuple[int, float] | None:
    """The row of `table` and the threshold with the highest likelihood ratio, if it is plain."""
    from scipy.special import xlogy

    n, total = len(y), y.sum()
    if total in (0, n):
        return None
    order = table.argsort(axis=1)
    values, hits = np.take_along_axis(table, order, 1), y.astype(int)[order].cumsum(axis=1)[:, :-1]
    xlogx, size = xlogy(counts := np.arange(n + 1), counts), np.arange(1, n)

    def fit(hits: np.ndarray | int, size: np.ndarray | int) -> np.ndarray:
        return xlogx[hits] + xlogx[size - hits] - xlogx[size]

    gain = fit(hits, size) + fit(int(total) - hits, n - size) - fit(int(total), n)
    gain[values[:, 1:] == values[:, :-1]] = 0
    j, at = np.unravel_index(gain.argmax(), gain.shape)
    if gain[j, at] < np.log(THRESHOLDS * len(table) / FALSE_SPLIT):
        return None
    # The cut hugs the overrides, so that complied rows which were not sampled stay outside.
    strikes_left = hits[j, at] / size[at] > total / n
    return int(j), values[j, at] if strikes_left else np.nextafter(values[j, at + 1], -np.inf)
