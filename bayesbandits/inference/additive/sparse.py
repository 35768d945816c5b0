"""Fitting the sparse effects of one head to some rows, given the dense part of η.

The means are those of the joint posterior, by conjugate gradients. The variances come from belief
propagation: a row tells an effect less, the less sure its other effects are.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.data.crosses import GROUP_SHIFT
from bayesbandits.inference import sites
from bayesbandits.inference.additive.cells import BLOCK_MASK, Cells, distinct
from bayesbandits.inference.additive.effects import Effects
from bayesbandits.inference.additive.heads import TOLERANCE
from bayesbandits.inference.additive.variances import Groups

EXPECTED = np.array([[0.5], [0.3]])  # the sd that one column's α add to η, and its γ
MOST_STEPS = 50  # of conjugate gradients
STRIDE = 3.0  # how far one sweep may move log odds
CURVATURE_ROWS = 4096


class Residuals(NamedTuple):
    """Rows (n,) beside the dense part: its mean and variance, and the noise; None for 0/1."""

    y: np.ndarray
    weight: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    noise: Any


class Solver:
    """The cells of n rows, which sweeps improve.

    Args:
        effects: Gives the prior variances.
        known: The tables of all other rows.
        start: Tables of roughly these rows, to start from.

    Attributes:
        prior: The variances (2, G) of α and γ.
        cells: What these rows say.
        offset: What the effects add to each row's η (n,), and `blur` its variance, both as if
            that row had not been seen.
    """

    def __init__(
        self,
        entries: tuple[np.ndarray, np.ndarray],
        block: np.ndarray,
        effects: Effects,
        known: Sequence[Cells],
        start: Sequence[Cells] = (),
    ) -> None:
        from scipy.sparse import csr_array

        levels, values = entries
        self.row, slot = values.nonzero()
        values = values[self.row, slot]
        keys, self.cell = np.unique(levels[self.row, slot] + block[self.row], return_inverse=True)
        bounds = self.row.searchsorted(np.arange(len(block) + 1))
        self.design = csr_array((values, self.cell, bounds), (len(block), len(keys)))
        self.squares, self.prior = values**2, np.array([effects.shared, effects.own])
        levels, self.level = distinct(keys & ~BLOCK_MASK)
        self.group = levels >> GROUP_SHIFT
        self.known, self.idle, self.idle_level = _split(keys, levels, known)
        first = _split(keys, levels, start)[0]
        self.cells = Cells(keys, *(part * (first.information > 0) for part in first[1:]))
        shares = self.squares / np.bincount(self.cell, self.squares)[self.cell]
        self.told = self.cells.information[self.cell] * shares  # by each entry's row, once
        self.pull = self.precision = np.zeros(len(block))
        self.once = np.ones(len(block))
        self._solve_levels()

    def expect(self, groups: Groups) -> None:
        """Set what the variances are drawn to, and start new ones there."""
        count = self.prior.shape[1]
        load = np.bincount(self.group[self.level[self.cell]], self.squares, count) / len(self.once)
        sizes = EXPECTED * [[groups.shared_size], [groups.own_size * groups.deviates.any()]]
        self.expected = (
            (groups.unit * sizes) ** 2 * (load > 0) / (load * np.sum(load > 0) ** 0.5 + 1e-300)
        )
        self.reach = load / groups.ceiling**2
        self.prior = np.where(self.prior > 0, self.prior, self.expected)
        self._solve_levels()

    def sweep(self, rows: Residuals) -> float:
        """Update each row's site, and solve. Returns how far the effects moved, in their sds."""
        added = self._match(rows)
        precision, pull = self.precision, self.pull
        information = self._by_cell(rows.weight[self.row] * self.told)
        score = self.cells.score + (information - self.cells.information) * self.mean
        self.cells = self.cells._replace(information=information, score=score)
        self._solve_levels(keeps_mean=True)
        if rows.noise is None:  # Newton's step in log odds may overshoot
            precision = np.maximum(precision, np.abs(pull) / STRIDE)
        moved = self._solve_jointly(rows.weight * precision, rows.weight * pull)
        self.pull = pull - precision * (self.design @ self.mean - added)
        self._leave_out()
        return moved

    def leave_out(self, rows: Residuals) -> None:
        """Find `offset` and `blur` for rows that the `known` tables hold already."""
        for _ in range(3):
            self._match(rows)
            self._leave_out()

    def relearn(self, rows: Residuals) -> tuple[float, float]:
        """One step of Fisher scoring on the variances, and on the noise that they trade off with.

        0/1 rows are allowed a noise here too, so that only what rows have in common is evidence.

        Returns:
            The step's length in standard errors, and the factor that it has for the noise.
        """
        count, used = self.prior.shape[1], np.flatnonzero(self.expected > 0)
        squares, means, curvatures = (np.zeros(2 * count) for _ in range(3))
        for group, slope, bend in self._evidence():
            for total, terms in ((squares, slope**2), (means, bend), (curvatures, bend**2)):
                total += np.bincount(group, terms, 2 * count)
        prior, reach = self.prior.ravel()[used], self.reach[used % count]
        ratio = self.expected.ravel()[used] / prior  # each sd has a half-Cauchy prior
        gradient = prior * ((squares - means)[used] - reach) + (ratio - 1) / (ratio + 1)
        sharpness = self.precision / (1 + self.precision * self.blur)
        noise = 1.0 if rows.noise is None else rows.noise
        fisher = self._overlap(sharpness, noise, rows.weight, used)
        surprise = self.pull**2 - sharpness * (1 - sharpness * rows.variance)
        own = np.maximum(np.diag(fisher), np.append(prior**2 * curvatures[used], 1.0))
        np.fill_diagonal(fisher, own + np.append(0.5 + prior * reach, 0))
        gradient = np.append(gradient, rows.weight @ (noise * surprise))
        step = np.linalg.solve(fisher, gradient)
        factors = np.clip(1 + step, 1 / 4, 4)
        self.prior = self.prior.copy()
        self.prior.ravel()[used] *= factors[:-1]
        self._solve_levels()
        return np.sqrt(abs(step @ gradient - gradient[-1] ** 2 / fisher[-1, -1]) / 2), factors[-1]

    def result(self, effects: Effects, weight: np.ndarray) -> Effects:
        """`effects` with these variances, and these rows as all that are not folded."""
        total = weight.sum() + 1e-300
        return effects._replace(
            shared=self.prior[0],
            own=self.prior[1],
            settled=self.cells,
            recent=Cells.none(),
            levels=1.0 * np.bincount(self.group, minlength=self.prior.shape[1]),
            information=weight @ self.precision * (1 + effects.folded_weight / total),
            scatter=weight @ (self.offset**2 + self.blur) / total,
        )

    def _match(self, rows: Residuals) -> np.ndarray:
        """Each row's site, and what it tells each effect. Returns what the effects add to η."""
        self.once, added = np.minimum(rows.weight, 1), self.design @ self.mean
        if rows.noise is None:
            site = sites.matched(rows.mean + self.offset, rows.variance + self.blur, rows.y)
        else:
            site = sites.Site(1 / rows.noise, rows.y / rows.noise)
        self.precision, self.pull = (
            site.precision,
            site.shift - site.precision * (rows.mean + added),
        )
        others = (self.blur + self.once * rows.variance)[self.row] - self.own_blur
        self.told = self.squares / (1 / (site.precision + 1e-300)[self.row] + others)
        return added

    def _by_cell(self, terms: np.ndarray) -> np.ndarray:
        return np.bincount(self.cell, terms, len(self.level))

    def _by_level(self, terms: np.ndarray, idle: Any = None) -> np.ndarray:
        total = np.bincount(self.level, terms, len(self.group))
        return total if idle is None else total + np.bincount(self.idle_level, idle, len(total))

    def _solve_levels(self, keeps_mean: bool = False) -> None:
        """Each level's posterior from its cells."""
        shared, own = self.prior[:, self.group]
        information = self.known.information + self.cells.information
        self.own, self.idle_freedom = (
            own[self.level],
            1 / (1 + own[self.idle_level] * self.idle.information),
        )
        self.freedom = 1 / (1 + self.own * information)
        self.heard = self._by_level(
            self.freedom * information, self.idle_freedom * self.idle.information
        )
        self.doubt = shared / (1 + shared * self.heard)
        self.variance = self.freedom * (self.own + self.freedom * self.doubt[self.level])
        self.widest = (shared + own)[self.level]
        if not keeps_mean:
            score = self.known.score + self.cells.score
            self.mean = self._mean_under(score, self.idle_freedom * self.idle.score)
            self._leave_out()

    def _mean_under(self, score: np.ndarray, idle: Any = None) -> np.ndarray:
        common = self.doubt * self._by_level(self.freedom * score, idle)
        return self.freedom * (common[self.level] + self.own * score)

    def _leave_out(self) -> None:
        once = self.once[self.row]
        variance, widest = self.variance[self.cell], self.widest[self.cell]
        rest = np.maximum(1 - once * self.told * variance, variance / (widest + 1e-300))
        self.own_blur = once * self.squares * variance / (rest + 1e-300)
        self.blur = np.bincount(self.row, self.own_blur, len(self.once))
        self.offset = self.design @ self.mean - self.blur * self.pull

    def _solve_jointly(self, precision: np.ndarray, pull: np.ndarray) -> float:
        """Conjugate gradients on the cells' scores, preconditioned by each level's own solution."""
        (_, information, score), transposed = self.cells, self.design.T
        residual = transposed @ pull - (score - information * self.mean)
        scale, sizes = information @ self.variance + 1, []
        direction = shift = 0 * residual
        for _ in range(MOST_STEPS):
            solved = self._mean_under(residual)
            sizes.append(residual @ solved)
            if sizes[-1] <= scale * (TOLERANCE / 2) ** 2 * (len(sizes) > 1) + 1e-20:
                break
            carry = sizes[-1] / sizes[-2] if len(sizes) > 1 else 0.0
            direction, shift = residual + carry * direction, solved + carry * shift
            change = (
                direction - information * shift + transposed @ (precision * (self.design @ shift))
            )
            length = sizes[-1] / (shift @ change)
            score, self.mean = score + length * direction, self.mean + length * shift
            residual = residual - length * change
        self.cells = self.cells._replace(score=score)
        return np.sqrt(abs(sizes[0]) / scale)

    def _evidence(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For every α and γ: its variance's place, E/prior, and (prior − Var)/prior²."""
        own = Cells(self.cells.key, *np.add(self.known[1:], self.cells[1:]))
        told = self._by_level(self.freedom * own.score, self.idle_freedom * self.idle.score)
        kept = 1 / (1 + self.prior[0, self.group] * self.heard)
        found = [(self.group, told * kept, self.heard * kept)]
        for cells, level, freedom in (
            (own, self.level, self.freedom),
            (self.idle, self.idle_level, self.idle_freedom),
        ):
            heard, doubt = freedom * cells.information, self.doubt[level]
            slope = freedom * cells.score - heard * doubt * told[level]
            found.append(
                (self.prior.shape[1] + self.group[level], slope, heard * (1 - heard * doubt))
            )
        return found

    def _overlap(
        self, sharpness: np.ndarray, noise: Any, weight: np.ndarray, used: np.ndarray
    ) -> np.ndarray:
        """The Fisher information between the log variances that comes of sharing single rows."""
        stride, count = -(-len(weight) // CURVATURE_ROWS), self.prior.shape[1]
        at = np.flatnonzero(self.row % stride == 0)
        row, cell = self.row[at], self.cell[at]
        # An effect that other rows have settled no longer competes for this one.
        unsettled = self.own_blur[at] / (self.widest[cell] + 1e-300)
        terms = sharpness[row] * unsettled**2 / self.squares[at]
        groups, column = np.unique(used % count, return_inverse=True)
        place = row // stride * len(groups) + groups.searchsorted(self.group[self.level[cell]])
        loads = np.bincount(place, terms, len(weight[::stride]) * len(groups))
        slopes = loads.reshape(-1, len(groups))[:, column] * self.prior.ravel()[used]
        slopes = np.column_stack([slopes, (sharpness * noise)[::stride]])
        return stride * (slopes.T * weight[::stride]) @ slopes


def _split(
    keys: np.ndarray, levels: np.ndarray, tables: Sequence[Cells]
) -> tuple[Cells, Cells, np.ndarray]:
    """What tables hold at `keys`; and their other cells of those levels, with each one's level."""
    found = Cells.total(table.of_levels(levels)[1] for table in tables)
    place = np.minimum(keys.searchsorted(found.key), len(keys) - 1)
    is_same, same = keys[place] == found.key, Cells(keys, *np.zeros((2, len(keys))))
    same.information[place[is_same]], same.score[place[is_same]] = found.take(is_same)[1:]
    idle = found.take(~is_same)
    return same, idle, levels.searchsorted(idle.key & ~BLOCK_MASK)
