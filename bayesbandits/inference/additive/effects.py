"""The posterior of the sparse effects in one head of the default model, and what it adds to η.

Level ℓ adds αₗ + γₗₐ to the η of action a, with α ~ N(0, shared) and γ ~ N(0, own) for its group.
One level's effects are solved jointly and exactly; different levels are taken as independent.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesbandits.data.crosses import GROUP_SHIFT, Plan
from bayesbandits.inference.additive.cells import BLOCK_MASK, Cells, distinct

MOST_FOLDED = 2**22  # effects kept of the rows that have left the history
RETURNS = 2.0  # what an effect may yet be told, beside an equal share of its context's rows so far


class Offsets(NamedTuple):
    """What the sparse effects add to η.

    Attributes:
        common: The variance that all actions share, and `private` that of each alone.
        bonus: The variance that is worth exploring: each effect's, times log(1 + variance · F),
            where F is the information that may yet come. So an id that will hardly return is not
            explored, and a frequent one is as fully as any action.
        scatter: The mean square of what is added, over all rows.
    """

    mean: Any = 0.0
    common: Any = 0.0
    private: Any = 0.0
    bonus: Any = 0.0
    scatter: Any = 0.0

    @property
    def variance(self) -> Any:
        """Of each action's offset."""
        return self.common + self.private


class Effects(NamedTuple):
    """Never changed in place. Three tables add up to all that is known, so that adding is cheap.

    Attributes:
        shared: The prior variance (G,) of α in each group, and `own` that of γ; 0 if not in use.
        folded: The cells of rows that have left the history, which then weighed `folded_weight`.
        settled: Those of most other rows, and `recent` those of the latest.
        levels: How many levels (G,) each group had in the rows of the last refit.
        information: What all rows together have said about a constant.
    """

    shared: np.ndarray = np.zeros(0)
    own: np.ndarray = np.zeros(0)
    folded: Cells = Cells.none()
    settled: Cells = Cells.none()
    recent: Cells = Cells.none()
    folded_weight: float = 0.0
    information: float = 0.0
    scatter: float = 0.0
    levels: np.ndarray = np.zeros(0)

    @property
    def tables(self) -> list[Cells]:
        """Those that are not empty."""
        return [table for table in (self.folded, self.settled, self.recent) if len(table.key)]

    def is_valid(self, groups: int, blocks: int) -> bool:
        """Whether what a file held is sound, for so many groups and blocks."""
        is_sound: Any = len(self.shared) == len(self.own) == len(self.levels) in (0, groups)
        numbers: list[Any] = [
            self.shared,
            self.own,
            self.folded_weight,
            self.information,
            self.scatter,
        ]
        for key, *rest in self.tables:
            is_sound &= len(key) == len(rest[0]) == len(rest[1]) and (np.diff(key) > 0).all()
            is_sound &= key[0] >= 0 and key[-1] >> GROUP_SHIFT < len(self.shared)
            is_sound &= (key & BLOCK_MASK).max() < blocks
            numbers += rest
        return is_sound and all(np.isfinite(part).all() for part in numbers)

    def variances(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The prior variances of α and γ for some levels."""
        group = levels >> GROUP_SHIFT
        return self.shared[group], self.own[group]

    def of_levels(self, levels: np.ndarray, blocks: int) -> tuple[np.ndarray, ...]:
        """For N levels, each (N, K): E(α + γ), its variance through α and γ, and information."""
        sums: Any = np.zeros((2, len(levels) * blocks))
        information, score = sums
        for table in self.tables:
            owner, cells = table.of_levels(levels)
            place = owner * blocks + (cells.key & BLOCK_MASK)
            information[place] += cells.information
            score[place] += cells.score
        information, score = information.reshape(-1, blocks), score.reshape(-1, blocks)
        shared, own = self.variances(levels[:, None])
        freedom = 1 / (1 + own * information)
        doubt = shared / (1 + shared * np.vecdot(freedom, information, keepdims=True))
        mean = freedom * (doubt * np.vecdot(freedom, score, keepdims=True) + own * score)
        return mean, doubt * freedom**2, own * freedom, information

    def offsets(
        self, levels: np.ndarray, values: np.ndarray, plan: Plan, blocks: int, offered: int
    ) -> np.ndarray:
        """`Offsets` as an array (n, 5, K) for rows' entries (n, E), among `offered` actions."""
        used = values.any(axis=0).nonzero()[0]
        found = self.of_levels(levels[:, used].ravel(), blocks)
        mean, common, private, seen = (a.reshape(len(levels), len(used), blocks) for a in found)
        if plan.item.any():  # what has to do with the item differs between candidates
            of_item = plan.item[used, None] > 0
            common, private = common * ~of_item, common * of_item
        each = np.full((len(levels), len(plan.parent) + 1), self.information)
        each[:, used] = seen.sum(axis=2)
        future = each[:, plan.parent[used]] / np.maximum(self.levels[plan.rivals[used]], offered)
        bonus = private * np.log1p(private * (RETURNS * future[..., None]))
        values = values[:, None, used]
        squares, result = values**2, np.full((len(levels), 5, blocks), self.scatter)
        result[:, :1], result[:, 1:2] = values @ mean, squares @ common
        result[:, 2:3], result[:, 3:4] = squares @ private, squares @ bonus
        return result

    def adding(self, cells: Cells, information: float) -> "Effects":
        """With a few more rows. The tables merge as often as makes the least work in all."""
        new = self._replace(
            recent=Cells.total([self.recent, cells]), information=self.information + information
        )
        if len(new.recent.key) ** 2 < 2 * len(self.settled.key) * len(cells.key):
            return new
        return new._replace(settled=Cells.total([new.settled, new.recent]), recent=Cells.none())

    def folding(self, cells: Cells, weight: float) -> "Effects":
        """With some of its rows folded, which bring the weight folded to `weight`.

        Past `MOST_FOLDED`, the levels go whose rows have said least, beside their prior variance.
        """
        folded = Cells.total([self.folded, cells])
        if len(folded.key) > MOST_FOLDED:
            levels, level = distinct(folded.key & ~BLOCK_MASK)
            worth = np.bincount(level, folded.information) * np.add(*self.variances(levels))
            order, is_kept = np.argsort(-worth), np.empty(len(levels), dtype=bool)
            is_kept[order] = np.bincount(level)[order].cumsum() <= MOST_FOLDED
            folded = folded.take(is_kept[level])
        rest = Cells.total([self.settled, self.recent, cells.weighted(-1.0)])
        return self._replace(folded=folded, settled=rest, recent=Cells.none(), folded_weight=weight)

    def only_folded(self) -> "Effects":
        """Without the rows that the history still holds."""
        return self._replace(settled=Cells.none(), recent=Cells.none())

    def with_groups(self, count: int) -> "Effects":
        """With room for so many groups."""
        parts = self.shared, self.own, self.levels
        shared, own, levels = (np.pad(part, (0, count - len(part))) for part in parts)
        return self._replace(shared=shared, own=own, levels=levels)

    def aged(self, weight: float, keeps_past: np.ndarray) -> "Effects":
        """With the folded rows of only some blocks (K,), once all of them weigh `weight`."""
        folded = self.folded
        if not (weight and keeps_past.all()):
            folded = folded.take(keeps_past[folded.key & BLOCK_MASK] & (weight > 0))
        if weight != self.folded_weight and self.folded_weight:
            folded = folded.weighted(weight / self.folded_weight)
        return self._replace(folded=folded, folded_weight=weight)

    def in_units(self, unit: float) -> "Effects":
        """For effects times `unit`."""
        if unit == 1:
            return self
        tables: Any = {
            n: getattr(self, n).weighted(1.0, unit) for n in ("folded", "settled", "recent")
        }
        return self._replace(shared=self.shared * unit**2, own=self.own * unit**2, **tables)
