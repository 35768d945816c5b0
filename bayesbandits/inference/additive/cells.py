"""A sorted table of what rows have said about the effect of each level under each action."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayesbandits.data.crosses import BLOCK_BITS

BLOCK_MASK = 2**BLOCK_BITS - 1


class Cells(NamedTuple):
    """Each effect θ has the factor exp(score · θ − information · θ² / 2). Tables add up.

    Attributes:
        key: A level plus a block, ascending.
    """

    key: np.ndarray
    information: np.ndarray
    score: np.ndarray

    @classmethod
    def none(cls) -> "Cells":
        """An empty table."""
        return cls(np.empty(0, np.int64), np.empty(0), np.empty(0))

    @classmethod
    def total(cls, tables: Iterable["Cells"]) -> "Cells":
        """The sum of some tables."""
        parts = [table for table in tables if len(table.key)]
        if len(parts) < 2:
            return parts[0] if parts else cls.none()
        key, *rest = map(np.concatenate, zip(*parts, strict=True))
        order = key.argsort(kind="stable")  # which merges sorted runs in one pass
        keys, place = distinct(key[order])
        return cls(keys, *(np.bincount(place, column[order]) for column in rest))

    def take(self, rows: np.ndarray) -> "Cells":
        """Some of the cells."""
        return Cells(self.key[rows], self.information[rows], self.score[rows])

    def of_levels(self, levels: np.ndarray) -> tuple[np.ndarray, "Cells"]:
        """The cells of some levels (N,), and for each the position of its level among those."""
        firsts = self.key.searchsorted(levels)
        counts = self.key.searchsorted(levels + BLOCK_MASK, "right") - firsts
        owner = np.arange(len(levels)).repeat(counts)
        rows = np.arange(len(owner)) + (firsts + counts - counts.cumsum())[owner]
        return owner, self.take(rows)

    def weighted(self, weight: float, unit: float = 1.0) -> "Cells":
        """The table of rows that weigh `weight` times as much, for effects times `unit`."""
        return Cells(self.key, self.information * (weight / unit**2), self.score * (weight / unit))


def distinct(ascending: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values of a sorted array, and the position of each value among them."""
    is_first = np.ones(len(ascending), dtype=bool)
    is_first[1:] = ascending[1:] != ascending[:-1]
    return ascending[is_first], is_first.cumsum() - 1
