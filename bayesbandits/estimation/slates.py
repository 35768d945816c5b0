"""Which decisions of a log were made together, as the slots of one slate."""

from typing import NamedTuple

import numpy as np

from bayesbandits.data.logs import Events
from bayesbandits.data.tables import read_numbers

COLUMNS = ("slate", "slot")
LONG_SLATE = 1000
LEAST_PAIRS, LEAST_SHARE = 10, 0.9  # of the neighbours that must look like slots, in a bare log


class Slates(NamedTuple):
    """For each decision (n,) of a log. One that was made alone is a slate of one slot.

    Attributes:
        slate: Its slate, from 0.
        slot: Its slot, from 0.
    """

    slate: np.ndarray
    slot: np.ndarray

    def are_whole(self, rows: np.ndarray) -> np.ndarray:
        """Whether the slate of each of `rows` has, among them, every slot up to its last."""
        slate, slot = self.slate[rows], self.slot[rows]
        size = np.bincount(slate)
        last = np.zeros(len(size), int)
        np.maximum.at(last, slate, slot)
        return (last + 1 == size)[slate]

    def products(self, rows: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of `rows`, the product of `factors` over its earlier slots, and over all."""
        slate, slot = self.slate[rows], self.slot[rows]
        running, earlier = np.ones(slate.max() + 1), np.empty(len(rows))
        for here in (slot == k for k in range(slot.max() + 1)):
            earlier[here] = running[slate[here]]
            running[slate[here]] *= factors[here]
        return earlier, running[slate]


def find_slates(events: Events) -> Slates | None:
    """The log's slates: from its columns "slate" and "slot", or else from what was allowed."""
    slates = logged_slates(events) or _from_masks(events)
    return slates if slates is not None and slates.slot.any() else None


def logged_slates(events: Events) -> Slates | None:
    """The slates in the columns "slate" and "slot", if the log has both."""
    if not all(name in events.unused for name in COLUMNS):
        return None
    import pandas

    slate, slot = pandas.factorize(events.table["slate"])[0], read_numbers(events.table, "slot")
    alone = slate < 0
    is_slot = (slot >= 0) & (slot < max(len(slot), LONG_SLATE)) & (slot % 1 == 0)
    if (wrong := ~alone & ~is_slot).any():
        cell = events.table.where("slot", row := int(wrong.argmax()))
        raise ValueError(f"{cell} is {slot[row]:g}. Number the slots of each slate from 0 or 1.")
    slate[alone] = slate.max() + 1 + np.arange(alone.sum())
    return Slates(slate, np.where(alone, 0, slot - min(slot[~alone].min(initial=1), 1)).astype(int))


def _from_masks(events: Events) -> Slates | None:
    """A later slot has the time and context of the row before, and bars that row's proposal."""
    import pandas

    if events.offers is not None:
        allowed, starts = events.offers.allowed, events.offers.starts
    elif events.allowed is not None:
        allowed = events.allowed.ravel()
        starts = np.arange(len(events) + 1) * events.allowed.shape[1]
    else:
        return None
    count, when = np.add.reduceat(allowed, starts[:-1], dtype=int), np.zeros(len(events))
    if not np.ptp(count):
        return None
    if "time" in events.unused:
        when = pandas.factorize(events.table["time"], sort=True)[0]
    is_shuffled = (np.diff(when) < 0).any()
    order = np.lexsort([-count, when]) if is_shuffled else np.arange(len(events))
    places = 1 + np.flatnonzero((np.diff(count[order]) == -1) & (np.diff(when[order]) == 0))
    contexts = events.context[order[places]], events.context[order[places - 1]]
    places = places[np.isclose(*contexts, 0, 0, equal_nan=True).all(axis=1)]
    rows, before = order[places], events.proposed[order[places - 1]]
    bars = ~allowed[np.minimum(starts[rows] + before, starts[rows + 1] - 1)]
    if bars.sum() < max(LEAST_PAIRS, LEAST_SHARE * len(rows)):
        return None
    is_first, back = np.ones(len(events), dtype=bool), np.argsort(order)
    is_first[places[bars]] = False
    slate = is_first.cumsum() - 1
    return Slates(slate[back], (np.arange(len(events)) - np.flatnonzero(is_first)[slate])[back])
