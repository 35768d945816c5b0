"""The regressions behind the estimators, in NumPy: they are refitted for every fold."""

from collections.abc import Iterator, Sequence

import numpy as np

PENALTIES = 10.0 ** np.arange(-1, 7)  # on standardised slopes
LEVEL_PENALTY = 0.01  # only so that a group without rows falls back on the pooled fit


def design(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[1, standardised x] (n, d + 1), and the center and scale that were used."""
    center, scale = x.mean(axis=0), x.std(axis=0)
    scale = np.where(scale > 1e-12 * np.abs(center), scale, np.inf)
    return np.column_stack([np.ones(len(x)), (x - center) / scale]), center, scale


def members(group: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each group that has rows, with their positions."""
    order = np.argsort(group, kind="stable")
    labels, starts = np.unique(group[order], return_index=True)
    return zip(labels.tolist(), np.split(order, starts)[1:], strict=True)


class Ridge:
    """A pooled linear fit of y on a `design`, plus a correction of its own for each group.

    Each stage takes the penalty on its slopes that has the least generalised cross-validation
    error. The levels are all but unpenalised, so that a small gap between groups is kept.
    A row counts `weight` times, relative to the others.

    Attributes:
        weights: (groups, d + 1), both stages added.
    """

    def __init__(
        self, x: np.ndarray, y: np.ndarray, group: np.ndarray, n_groups: int, weight: np.ndarray
    ) -> None:
        self.root, level = np.sqrt(weight / weight.mean()), weight @ y / weight.sum()
        if np.ptp(weight):
            x, y = x * self.root[:, None], y * self.root
        self.x, self.rows = x, dict(members(group))
        self._pooled = _Path(x, y - level * self.root)
        self._pooled_choice = _best([self._pooled])
        pooled = self._pooled.weights(self._pooled_choice)
        pooled[0] += level
        residual = y - x @ pooled
        self._own = [_Path(x[rows], residual[rows]) for rows in self.rows.values()]
        self._own_choice = _best(self._own)
        self.weights = np.tile(pooled, (n_groups, 1))
        self.weights[list(self.rows)] += [path.weights(self._own_choice) for path in self._own]

    def predict(self, x: np.ndarray, group: np.ndarray) -> np.ndarray:
        """The fitted mean (n,)."""
        return np.einsum("nd,nd->n", x, self.weights[group])

    def leverage(self, query: np.ndarray) -> np.ndarray:
        """How much Σ query · weights moves with each y, for a `query` (groups, d + 1)."""
        share, rest = np.zeros(len(self.x)), query.sum(axis=0)
        for (group, rows), path in zip(self.rows.items(), self._own, strict=True):
            share[rows] = self.x[rows] @ path.solve(query[group], self._own_choice)
            rest -= share[rows] @ self.x[rows]
        return self.root * (share + self.x @ self._pooled.solve(rest, self._pooled_choice))


def fold_weights(
    x: np.ndarray,
    y: np.ndarray,
    group: np.ndarray,
    n_groups: int,
    weight: np.ndarray,
    fold: np.ndarray,
) -> np.ndarray:
    """`Ridge.weights` (folds, groups, d + 1) for each fold, from the rows of all the others."""
    folds = fold.max() + 1
    if x.shape[1] > 1:
        kept = (fold != k for k in range(folds))
        return np.array([Ridge(x[m], y[m], group[m], n_groups, weight[m]).weights for m in kept])
    # With no features, as in a plain A/B test, each fit is the groups' means.
    cell, weight = fold * n_groups + group, weight / weight.mean()
    sums = (np.bincount(cell, v, folds * n_groups).reshape(folds, -1) for v in (weight, weight * y))
    mass, total = (each.sum(axis=0) - each for each in sums)
    pooled = total.sum(axis=1, keepdims=True) / mass.sum(axis=1, keepdims=True)
    return ((total + LEVEL_PENALTY * pooled) / (mass + LEVEL_PENALTY))[..., None]


class _Path:
    """Ridge regression under all `PENALTIES`, from one decomposition of cost O(n d min(n, d)).

    The first column, r, is the root of each row's weight. With the level solved for, the slopes see
    G = XᵀX − mass · m mᵀ, where mass = rᵀr + the level's penalty and m = Xᵀr / mass. Its
    eigenvectors outside the span of the rows are left out.

    Attributes:
        squares: The sum of squared residuals under each penalty.
        freedom: The degrees of freedom, likewise.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        ones, slopes = x[:, 0], x[:, 1:]
        self.count, self._mass = len(y), ones @ ones + LEVEL_PENALTY
        self._mean, self._score = ones @ slopes / self._mass, y @ x
        if len(y) > slopes.shape[1]:
            gram = slopes.T @ slopes - self._mass * np.outer(self._mean, self._mean)
            values, self._basis = np.linalg.eigh(gram)
        else:
            root = slopes - np.outer(ones, self._mean) / (1 + (LEVEL_PENALTY / self._mass) ** 0.5)
            self._basis, singular, _ = np.linalg.svd(root.T, full_matrices=False)
            values = singular**2
        self._gains = 1 / (np.maximum(values, 0) + PENALTIES[:, None])
        total, mean = self._score[0], self._mean @ self._basis
        pull = self._score[1:] @ self._basis - total * mean
        fitted = self._gains * pull
        level = total / self._mass - fitted @ mean
        cost = PENALTIES * np.sum(fitted**2, axis=1) + LEVEL_PENALTY * level**2
        self.squares = y @ y - total**2 / self._mass - fitted @ pull - cost
        self.freedom = ones @ ones / self._mass + self._gains @ (values - LEVEL_PENALTY * mean**2)

    def weights(self, choice: int) -> np.ndarray:
        """The fit (d + 1,) under one of the penalties."""
        return self.solve(self._score, choice)

    def solve(self, vector: np.ndarray, choice: int) -> np.ndarray:
        """(xᵀx + penalty)⁻¹ vector, but for a part that no row's prediction depends on."""
        pull = (vector[1:] - vector[0] * self._mean) @ self._basis
        slopes = self._basis @ (self._gains[choice] * pull)
        return np.append(vector[0] / self._mass - self._mean @ slopes, slopes)


def _best(paths: Sequence[_Path]) -> int:
    """The position of the penalty with the least error over all paths; of equals, the highest."""
    # Counting each fitted degree of freedom 1.4 times guards against undersmoothing.
    spare = np.sum([path.count - 1.4 * path.freedom for path in paths], axis=0)
    squares = np.sum([path.squares for path in paths], axis=0)
    errors = np.where(spare > 0, squares / np.maximum(spare, 1e-9) ** 2, np.inf)
    return len(errors) - 1 - int(errors[::-1].argmin())


def chances(
    x: np.ndarray, groupings: Sequence[np.ndarray], y: np.ndarray, train: np.ndarray
) -> np.ndarray:
    """P(y) for all rows, by logistic regression on a `design` and a level for each group.

    Each row counts `train` times, so 0 leaves it out. Every weight has a standard normal prior.
    """
    from scipy import optimize, special

    sizes = [x.shape[1], *(group.max() + 1 for group in groupings)]
    start = special.logit((train @ y + 0.5) / (train.sum() + 1))
    # Steps are measured in each weight's rough posterior sd, or the search would crawl.
    counts = [train @ x**2, *(np.bincount(group, train) for group in groupings)]
    unit = (1 + np.concatenate(counts) / 4) ** -0.5

    def logits(weights: np.ndarray) -> np.ndarray:
        slopes, *levels = np.split(weights, np.cumsum(sizes)[:-1])
        return start + x @ slopes + sum(a[g] for a, g in zip(levels, groupings, strict=True))

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        eta = logits(weights := unit * steps)
        error = train * (special.expit(eta) - y)
        slope = np.concatenate([error @ x, *(np.bincount(group, error) for group in groupings)])
        value = train @ (np.logaddexp(0, eta) - y * eta) + weights @ weights / 2
        return value, unit * (slope + weights)

    options = {"gtol": 1e-2}
    found = optimize.minimize(
        loss, np.zeros(len(unit)), jac=True, method="L-BFGS-B", options=options
    )
    return special.expit(logits(unit * found.x))
