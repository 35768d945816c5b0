"""What each overridden proposal would have paid, less what its round did pay."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bayesbandits.data.actions import IS_UNKNOWN
from bayesbandits.estimation.estimate import Estimate
from bayesbandits.estimation.regression import design, members
from bayesbandits.estimation.sample import Sample
from bayesbandits.evaluation.auditing.regions import Regions, find_regions
from bayesbandits.evaluation.auditing.smoother import (
    COARSE,
    FINE,
    ROWS_PER_TERM,
    Prior,
    Smoother,
    expansion,
)

BASES = ("measured", "adjusted", "extrapolated")
MEASURED, ADJUSTED, EXTRAPOLATED = range(3)
LEAST_MEASURED = 30  # overrides, below which a dependence on the context could go unseen
LEAST_OVERLAP = 0.05  # complied rewards for each override, in a region that has overlap
LEAST_OWN = 5  # rewards from which those missing after like overrides are predicted
MOST_REGIONS = 16  # that get a term of their own in one action's regression


class Model(NamedTuple):
    """A smoother, the rows whose rewards it saw, and its terms for any rows and their features."""

    smoother: Smoother
    donors: np.ndarray
    terms: Callable[[np.ndarray, np.ndarray], np.ndarray]


class Gaps:
    """A difference of rewards for some decisions, made of seen rewards and of predictions."""

    def __init__(self, sample: Sample, noise: float) -> None:
        self.value, self._sampling, self._noise = np.zeros(len(sample)), sample.sampling, noise
        self._parts: list[tuple[Model, np.ndarray, np.ndarray, int]] = []

    def add(self, model: Model, rows: np.ndarray, x: np.ndarray, sign: int) -> np.ndarray:
        """Add `sign` times a model's predictions for `rows` with features `x`, and return them."""
        located = model.smoother.locate(model.terms(rows, x))
        self.value[rows] += sign * (predicted := model.smoother.predict(located))
        self._parts.append((model, rows, located, sign))
        return predicted

    def mean(self, rows: np.ndarray) -> Estimate:
        """The mean over some decisions, with the errors of every model behind it."""
        share, influence = np.zeros((2, len(self.value)))
        share[rows] = own = self._sampling.weight[rows] / self._sampling.weight[rows].sum()
        value = own @ self.value[rows] if len(rows) else np.nan
        influence[rows] = own * (self.value[rows] - value)
        # A few rows say little of their own spread, so one typical row's is added.
        variance = self._noise / max(len(rows), 1) ** 2
        for model, at, located, sign in self._parts:
            if (weights := share[at]).any():
                part, doubt = model.smoother.errors(sign * weights @ located)
                influence[model.donors] += part
                variance += doubt**2
        return self._sampling.estimate(value, influence, variance**0.5)


class Costs:
    """The overrides of a log, each set beside the complied rounds of the action that it displaced.

    Attributes:
        loss: The predicted reward of the proposal, less the round's own.
        surprise: The round's reward, less that predicted had its replacement been proposed. It
            should be 0 unless overrides pick their rounds by something that the log lacks.
        has_surprise: (n,) where that is known.
        adjustment: (n,) how far the context moved each adjusted loss from the action's mean.
        basis: (n,) the position in `BASES` of each override's loss.
        unseen: (n,) whether no round like this override ever showed its reward.
    """

    def __init__(self, sample: Sample, reason: np.ndarray, extra: np.ndarray) -> None:
        """`reason` (n,) is −1 where there is no override. `extra` (n, e) ends with the time."""
        self._sample, named = sample, sample.actions is not None
        proposed, taken, reward = sample.proposed, sample.taken, sample.reward
        seen, complied = ~np.isnan(reward), (reason < 0) & (taken != IS_UNKNOWN)
        self._prior = _prior(reward[seen], sample.sampling.weight[seen])
        x, center, scale = design(np.hstack([sample.features(), extra]))
        self._x = self._taken_x = x[:, 1:]
        if not named:  # all candidates share one regression
            features = sample.features(np.where(taken < 0, proposed, taken))
            self._taken_x = (np.hstack([features, extra]) - center) / scale
            proposed, taken = np.zeros_like(proposed), np.minimum(taken, 0)
        self._donors = dict(_split(proposed, complied & seen))
        self.basis, self.unseen = np.zeros(len(x), int), np.zeros(len(x), bool)
        self._regions: dict[int, Regions] = {}
        for code, rows in _split(reason, reason >= 0):
            regions = find_regions(self._x, proposed, rows, np.flatnonzero(complied))
            self._regions[code] = regions
            self.basis[rows] = _basis(regions, proposed, rows, complied & seen)
        self._bent = self._ranked(reason >= 0, complied)
        self.loss, self.surprise = (Gaps(sample, self._prior.variance) for _ in range(2))
        self.has_surprise, self.adjustment = np.zeros(len(x), bool), np.zeros(len(x))
        self._plain: dict[int, Model] = {}
        beyond = self.basis == EXTRAPOLATED
        self._subtract_rewards(reason, taken)
        for action, rows in _split(proposed, reason >= 0):
            self._add_proposals(action, rows, reason, beyond[rows])

    def _subtract_rewards(self, reason: np.ndarray, taken: np.ndarray) -> None:
        """Each override's own reward; if it is missing, that of like overrides."""
        reward = self._sample.reward
        seen, overridden = ~np.isnan(reward), reason >= 0
        self.loss.value[overridden & seen] = -reward[overridden & seen]
        for action, replaced in _split(taken, overridden):
            has_twin = len(self._donors.get(action, ())) >= LEAST_OWN
            if has_twin and len(rows := replaced[seen[replaced]]):
                self.surprise.value[rows], self.has_surprise[rows] = reward[rows], True
                self.surprise.add(self._complied(action), rows, self._taken_x[rows], -1)
            for _, places in members(reason[replaced]):
                own = replaced[places]
                if not len(rows := own[~seen[own]]):
                    continue
                if len(donors := own[seen[own]]) < LEAST_OWN:
                    self.basis[rows], donors = EXTRAPOLATED, replaced[seen[replaced]]
                if len(donors) < LEAST_OWN and has_twin:
                    model = self._complied(action)
                else:
                    model, self.unseen[rows] = self._fit(donors, self._taken_x), not len(donors)
                self.loss.add(model, rows, self._taken_x[rows], -1)

    def _add_proposals(
        self, action: int, rows: np.ndarray, reason: np.ndarray, beyond: np.ndarray
    ) -> None:
        """What one action would have paid in `rows`, some of them `beyond` its complied rounds."""
        donors, near, far = self._donors.get(action, rows[:0]), rows[~beyond], rows[beyond]
        weight, reward = self._sample.sampling.weight[donors], self._sample.reward[donors]
        leaves = [
            (len(places), code, leaf)
            for code, own in members(reason[near])
            if not self._regions[code].is_random
            for leaf, places in members(self._regions[code].leaf[near[own]])
        ]
        leaves = sorted(leaves, reverse=True)[: min(MOST_REGIONS, len(donors) // ROWS_PER_TERM)]
        if len(near):
            marks = [(self._regions[code].leaf, leaf) for _, code, leaf in leaves]
            model = self._fit(donors, self._x, marks) if marks else self._complied(action)
            moved = self.loss.add(model, near, self._x[near], 1) - weight @ reward / weight.sum()
            self.adjustment[near] = moved * (self.basis[near] == ADJUSTED)
        if len(far):
            self.loss.add(self._complied(action), far, self._x[far], 1)

    def _complied(self, action: int) -> Model:
        if action not in self._plain:
            self._plain[action] = self._fit(self._donors.get(action, np.zeros(0, int)), self._x)
        return self._plain[action]

    def _fit(
        self, donors: np.ndarray, x: np.ndarray, marks: Sequence[tuple[np.ndarray, int]] = ()
    ) -> Model:
        """A model of the rewards of `donors`, with a term for each (leaves, leaf) of `marks`.

        Only a model with such terms bends finely. The others may have to reach past their rows.
        """
        expand = expansion(known := x[donors], self._bent, FINE if marks else COARSE)

        def terms(rows: np.ndarray, x: np.ndarray) -> np.ndarray:
            return expand(x, [leaves[rows] == leaf for leaves, leaf in marks])

        reward, weight = self._sample.reward[donors], self._sample.sampling.weight[donors]
        return Model(Smoother(terms(donors, known), reward, weight, self._prior), donors, terms)

    def _ranked(self, overridden: np.ndarray, complied: np.ndarray) -> list[int]:
        """The many-valued features. A bend biases a cost only where rules strike unevenly."""
        few = self._x[:: 1 + len(self._x) // 1000]
        has_many = np.sum(np.diff(np.sort(few, axis=0), axis=0) > 0, axis=0) > 2
        shift = (overridden / (overridden.sum() or 1) - complied / (complied.sum() or 1)) @ self._x
        used = set().union(*(regions.features for regions in self._regions.values()))
        return sorted(
            np.flatnonzero(has_many).tolist(), key=lambda j: (j not in used, -abs(shift[j]))
        )


def _split(codes: np.ndarray, among: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each code that the rows marked `among` have, with those rows."""
    rows = np.flatnonzero(among)
    return [(code, rows[places]) for code, places in members(codes[rows])]


def _prior(reward: np.ndarray, weight: np.ndarray) -> Prior:
    if not len(reward):
        return Prior(0.0, 0.0)
    mean = np.average(reward, weights=weight)
    return Prior(float(mean), float(np.average((reward - mean) ** 2, weights=weight)))


def _basis(
    regions: Regions, action: np.ndarray, rows: np.ndarray, donors: np.ndarray
) -> np.ndarray:
    """The basis of the overrides at `rows`, from the complied rewards in their leaf and action."""
    cell = action * (int(regions.leaf.max()) + 1) + regions.leaf
    have, need = (np.bincount(cell[kept], minlength=cell.max() + 1) for kept in (donors, rows))
    otherwise = MEASURED if regions.is_random and len(rows) >= LEAST_MEASURED else ADJUSTED
    return np.where((have < LEAST_OVERLAP * need)[cell[rows]], EXTRAPOLATED, otherwise)
