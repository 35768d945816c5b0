"""The rows that one model has learned, for one or more runs, kept on the host."""

import math
import mmap
from collections import Counter
from typing import Any

import numpy as np

from bayesbandits._backend import pick, to_numpy
from bayesbandits.data.rows import BLOCK, Data, Rows, Summary


class History:
    """A table of fixed shape, so that refits compile once; pages are claimed as rows arrive.

    Nothing in use is ever overwritten, so a shallow copy keeps what it had.

    Attributes:
        rows: Each column with shape (runs, capacity, ...), oldest rows first.
        time: The round in which each row was learned.
        count: The rows in use in each run.
        summary: Folded rows, with leading axes (runs, blocks), weighted as of round `folded_at`.
        in_place: Reuse the table when rows are dropped, which only its sole holder may ask for.
    """

    in_place = False

    def __init__(self, runs: int, capacity: int, width: int, blocks: int, window: float) -> None:
        self.capacity, self.blocks, self.window = capacity, blocks, window
        self.count = np.zeros(runs, dtype=int)
        self.summary: Summary | None = None
        self.folded_at = np.zeros(runs)
        self._allocate(runs, width)

    def append(self, rows: Rows, time: Any) -> None:
        """Add the rows (runs, n, ...) whose weight is above 0."""
        rows, time = to_numpy((rows, time))
        keep, columns = rows.weight > 0, zip((*self.rows, self.time), (*rows, time), strict=True)
        if keep.all() and (self.count == self.count[0]).all():
            for column, values in columns:
                column[:, self.count[0] : self.count[0] + keep.shape[1]] = values
        elif keep.any():
            slots = np.cumsum(keep, axis=1) + (self._starts + self.count - 1)[:, None]
            source = np.flatnonzero(keep)
            slots = slots.ravel()[source]
            for column, values in columns:
                _flat(column)[slots] = _flat(values).take(source, axis=0)
        self.count = self.count + keep.sum(axis=1)

    def data(self, now: np.ndarray, count: np.ndarray | None = None) -> tuple[Data, np.ndarray]:
        """The oldest `count` rows (all if None) as of round `now`, grouped by block.

        Returns:
            Data whose `start`, `stop` and `summary` have leading axes (runs, blocks), and the
            weight of each block. It shares this table's memory: use it before the next change.
        """
        table, order, sizes, totals = self._grouped(now, self.count if count is None else count)
        stop, summary = np.cumsum(sizes, axis=1) + self._starts[:, None], self._summary(now)
        # The step is part of what is compiled, so it changes only when a summary does that anyway.
        is_long = summary is not None and self.capacity > 4 * BLOCK * self.blocks
        step = BLOCK if self.blocks <= 8 or is_long else 32
        data = Data(table, stop - sizes, stop, order, summary, step)
        return data, totals if summary is None else totals + summary.weight

    def remove(self, rows: Rows) -> None:
        """Take the newest row equal to each of these (n, ...) out of a single run, if any is."""
        count = self.count[0]
        held = pick(self.rows, np.s_[0, :count])
        wanted, keep = Counter(_keys(rows)), np.ones(count, dtype=bool)
        alike = np.flatnonzero(np.isin(held.y, rows.y) & np.isin(held.x.sum(1), rows.x.sum(1)))[
            ::-1
        ]
        for place, key in zip(alike, _keys(pick(held, alike)), strict=True):
            keep[place] = wanted[key] == 0
            wanted[key] -= not keep[place]
        time = self.time[:, :count][:, keep]
        self.clear()
        self.append(pick(held, np.s_[None, keep]), time)

    def clear(self) -> None:
        """Go on with a new, empty table and the same summary."""
        self.count = 0 * self.count
        self._allocate(len(self.count), self.rows.x.shape[-1])

    def drop(self, count: np.ndarray, summary: Summary | None, now: np.ndarray) -> None:
        """Replace the oldest `count` rows of each run by `summary`, taken in round `now`."""
        self._shift(count)
        self.count = self.count - count
        self.summary, self.folded_at = summary, np.array(now, dtype=float)

    @property
    def _starts(self) -> np.ndarray:
        return self.capacity * np.arange(len(self.count))

    def _allocate(self, runs: int, width: int) -> None:
        shape = (runs, self.capacity)
        self.rows = Rows(_zeros((*shape, width)), _zeros(shape), _zeros(shape, int), _zeros(shape))
        self.time: Any = _zeros(shape)
        self._order = _zeros(shape, int) if self.blocks > 1 else None
        self._decayed = _zeros(shape) if math.isfinite(self.window) else None

    def _grouped(self, now: np.ndarray, count: np.ndarray) -> tuple[Rows, Any, Any, Any]:
        """The runs' tables end to end, their order by block, and each block's rows and weight."""
        weight = self.rows.weight if self._decayed is None else self._decayed
        sizes, totals = (np.zeros((len(count), self.blocks), kind) for kind in (int, float))
        for run in np.flatnonzero(count):
            n = count[run]
            if self._decayed is not None:
                decay = np.exp((self.time[run, :n] - now[run]) / self.window)
                weight[run, :n] = self.rows.weight[run, :n] * decay
            if self._order is None:
                sizes[run], totals[run] = n, weight[run, :n].sum()
                continue
            action = self.rows.action[run, :n].astype(np.min_scalar_type(self.blocks))
            self._order[run, :n] = np.argsort(action, kind="stable") + run * self.capacity
            sizes[run] = np.bincount(action, minlength=self.blocks)
            totals[run] = np.bincount(action, weight[run, :n], minlength=self.blocks)
        order = None if self._order is None else _flat(self._order)
        return Rows(*map(_flat, self.rows._replace(weight=weight))), order, sizes, totals

    def _shift(self, count: np.ndarray) -> None:
        old = (*self.rows, self.time)
        if not self.in_place:
            self._allocate(len(count), self.rows.x.shape[-1])
        for run, first in enumerate(count):
            for column, source in zip((*self.rows, self.time), old, strict=True):
                column[run, : self.count[run] - first] = source[run, first : self.count[run]]

    def _summary(self, now: np.ndarray) -> Summary | None:
        if self.summary is None or math.isinf(self.window):
            return self.summary
        decay = np.exp((self.folded_at - now) / self.window)
        return Summary(*((part.T * decay).T for part in self.summary))


def _keys(rows: Rows) -> list[bytes]:
    return [row.tobytes() for row in np.column_stack([rows.x, rows.y, rows.action]) + 0.0]


def _zeros(shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
    """Page-aligned zeros, which JAX reads in place, and which take memory only once written."""
    size = math.prod(shape)
    pages = mmap.mmap(-1, 8 * max(size, 1), access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype, size).reshape(shape)


def _flat(array: np.ndarray) -> np.ndarray:
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
