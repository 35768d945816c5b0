"""Where the ids of a row go: a slot for a single id, and several for a bag of tokens."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bayesbandits.data import ids
from bayesbandits.data.column import Column


class IdSlots(NamedTuple):
    """The S slots of some columns, in their order.

    Attributes:
        singles: The columns of single ids, and `places` their slots.
        keys: For each of those, the key of each listed level, or 0 where it has a feature; and
            last, that of a blank.
        bags: Each column of bags, with its first slot.
    """

    size: int
    singles: np.ndarray
    places: np.ndarray
    keys: np.ndarray
    bags: list[tuple[int, int]]

    @classmethod
    def of(cls, columns: Sequence[Column], key: Callable[[Column, int], int]) -> "IdSlots":
        """`key` gives that of a column's listed level from its code."""
        firsts = np.cumsum([0, *(column.slots for column in columns)])
        singles = np.array([j for j, column in enumerate(columns) if column.slots == 1], int)
        most = max((len(columns[j].levels or ()) for j in singles), default=0)
        keys = np.zeros((len(singles), most + 1))
        for row, column in zip(keys, (columns[j] for j in singles), strict=True):
            for code in range(0 if column.reserved else len(column.levels or ())):
                row[code] = key(column, code)
            row[-1] = 0 if column.is_added else ids.key_of(None)
        bags = [(j, int(firsts[j])) for j, column in enumerate(columns) if column.has_bags]
        return cls(int(firsts[-1]), singles, firsts[singles], keys, bags)

    def filled(self, raw: np.ndarray, unlisted: np.ndarray | None) -> np.ndarray:
        """The keys and values (..., 2, S) of rows (..., p) as they were read."""
        found = np.zeros((*raw.shape[:-1], 2, self.size))
        if len(self.singles):
            read = raw[..., self.singles]
            codes = np.where(read < ids.FIRST_KEY, read, -1).astype(int)
            keys = np.where(
                read >= ids.FIRST_KEY, read, self.keys[np.arange(len(self.keys)), codes]
            )
            found[..., 0, self.places], found[..., 1, self.places] = keys, keys > 0
        for j, first in self.bags:
            if unlisted is not None and j < unlisted.shape[-1]:
                rows = found.reshape(math.prod(raw.shape[:-1]), 2, self.size)
                for row, bag in zip(rows, unlisted[..., j].flat, strict=True):
                    numbers = ids.contents(bag or ids.EMPTY)[1]
                    row[:, first : first + numbers.shape[1]] = numbers
        return found
