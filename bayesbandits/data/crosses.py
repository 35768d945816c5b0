"""Which sparse effects a row has: each of its ids alone, and with candidates, their crosses."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesbandits.data.ids import KEY_BITS

BLOCK_BITS = 14
GROUP_SHIFT = KEY_BITS + BLOCK_BITS
MOST_GROUPS = 2 ** (63 - GROUP_SHIFT)
MOST_ENTRIES = 2**14  # in one row
_MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD1B54A32D192ED03)


class Plan(NamedTuple):
    """Arrays (E,) over a row's entries.

    Attributes:
        item: The source on the item's side; likewise `context`. Source 0 is the constant 1, and
            the slots and then the dense features follow.
        group: The column, or pair of columns, whose variance the effect has.
        parent: The entry that has this one's context source alone, or −1.
        rivals: The group that has this one's item column alone; 0, which is empty, without one.
    """

    item: np.ndarray
    context: np.ndarray
    group: np.ndarray
    parent: np.ndarray
    rivals: np.ndarray


@dataclass(frozen=True)
class Crosses:
    """The ids of a row follow its dense features, as S keys and then S values.

    Input columns are numbered items first.

    Attributes:
        owners: The input column of each of the S slots.
        dense: The position and the input column of each dense feature that an id is crossed with.
        pairs: The (item column, context column) pairs to cross.
        items: The number of item columns, and `inputs` that of all.
    """

    owners: tuple[int, ...]
    dense: tuple[tuple[int, int], ...]
    pairs: tuple[tuple[int, int], ...]
    items: int
    inputs: int

    def __post_init__(self) -> None:
        sizes = np.bincount([*self.owners, *(j for _, j in self.dense)], minlength=self.inputs)
        count = len(self.owners) + sum(int(sizes[i] * sizes[j]) for i, j in self.pairs)
        if self.owners and (count > MOST_ENTRIES or self.groups > MOST_GROUPS):
            raise ValueError(
                f"Ids and their crosses would give a row {count:,} effects in {self.groups:,} "
                f"groups; the limits are {MOST_ENTRIES:,} and {MOST_GROUPS:,}. Use fewer columns "
                "or shorter lists, or name the pairs to cross in interactions=."
            )

    @property
    def groups(self) -> int:
        """One more than the highest group. A new context column leaves the others' as they are."""
        return (self.inputs - self.items + 1) * (self.items + 1)

    def group_of(self, *columns: int) -> int:
        """The group of one input column, or of an item column and a context column."""
        steps = (
            j + 1 if j < self.items else (j + 1 - self.items) * (self.items + 1) for j in columns
        )
        return sum(steps)

    @cached_property
    def plan(self) -> Plan:
        """The entries of every row."""
        sources: dict[int, list[int]] = {}
        for source, j in enumerate([*self.owners, *(j for _, j in self.dense)], start=1):
            sources.setdefault(j, []).append(source)
        entries = [
            (slot, 0, self.group_of(j), -1)
            if j < self.items
            else (0, slot, self.group_of(j), slot - 1)
            for slot, j in enumerate(self.owners, start=1)
        ]
        entries += [
            (item, context, self.group_of(i, j), context - 1 if context <= len(self.owners) else -1)
            for i, j in self.pairs
            for item in sources[i]
            for context in sources[j]
        ]
        columns = np.array(entries, dtype=int).reshape(-1, 4).T
        return Plan(*columns, columns[2] % (self.items + 1))  # type: ignore[call-arg]

    def entries(self, ids: np.ndarray, dense: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The levels and values (n, E) of rows with ids (n, 2 S) and standard features (n, d)."""
        plan, slots = self.plan, len(self.owners)
        keys, values = ids[:, :slots], ids[:, slots:]
        if not self.pairs:
            return level_of(plan.group, keys), values
        positions = [position for position, _ in self.dense]
        ones = np.ones((len(ids), 1))
        keys = np.hstack([0 * ones, keys, ones + positions]).astype(np.uint64)
        values = np.hstack([ones, values, dense[:, positions]])
        item, context = keys[:, plan.item], keys[:, plan.context]
        mixed = (item * _MIXERS[0] ^ context) * _MIXERS[1] >> np.uint64(64 - KEY_BITS)
        mixed[:, :slots] = keys[:, 1 : 1 + slots]
        return level_of(plan.group, mixed), values[:, plan.item] * values[:, plan.context]


def level_of(group: np.ndarray | int, keys: np.ndarray) -> np.ndarray:
    """One integer for a group and a key, whose last `BLOCK_BITS` are left for an action."""
    return group << GROUP_SHIFT | (keys.astype(np.int64) & 2**KEY_BITS - 1) << BLOCK_BITS
