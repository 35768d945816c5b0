"""The input columns of a context or of candidates, and the rules for reading their values.

A row is read into one float a column: the number itself (NaN if missing), its category's code, or
the key of an id or of a bag of tokens. Columns never change. Reading something new returns new
columns, which the agent adopts only if the whole call succeeds.
"""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesbandits.data import ids
from bayesbandits.data.cells import LARGEST, is_blank, plain
from bayesbandits.data.column import OTHER, Column, Level, Rules
from bayesbandits.data.id_slots import IdSlots
from bayesbandits.data.levels import Levels, as_level
from bayesbandits.data.messages import listed
from bayesbandits.data.tables import (
    Table,
    as_table,
    map_distinct,
    objects,
    read_numbers,
    row_as_table,
)
from bayesbandits.data.vectors import spread, stem

SAMPLE = 255  # the values whose median is a column's centre
# A column whose centre is this large enters products less its centre. The product of an item
# column and a Unix time would otherwise be a copy of the item column, and personalise nothing.
LARGE_OFFSET = 1000.0
_FAST_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})


@dataclass(frozen=True)
class Columns(Levels):
    """The columns of a context or of candidates, in order; `columns` is None until data come."""

    columns: tuple[Column, ...] | None = None

    @cached_property
    def names(self) -> list[str]:
        """The columns' names."""
        return [column.name for column in self.columns or ()]

    @cached_property
    def _numeric_width(self) -> int | None:
        if not self.is_settled or any(column.levels is not None for column in self.columns or ()):
            return None
        return len(self.names)

    @cached_property
    def is_settled(self) -> bool:
        """Whether the columns are known, and no number can change a type or a centre."""
        known = self.columns
        return known is not None and not any(c.sample is not None or c.is_open for c in known)

    @cached_property
    def overflowing(self) -> list[tuple[int, Column]]:
        """Each column whose cells may not be among its levels, with its position."""
        return [
            (j, c) for j, c in enumerate(self.columns or ()) if c.slots or OTHER in (c.codes or ())
        ]

    @cached_property
    def row_bytes(self) -> int:
        """Roughly what a row takes as it was read, with its `unlisted`."""
        numbers, texts = 8 * len(self.names), sum(50 + 12 * c.slots for _, c in self.overflowing)
        return numbers + (texts and 120 + numbers + texts)

    @cached_property
    def may_move(self) -> bool:
        """Whether new data could change what a feature means: by a centre, or by turning to ids."""
        may_turn = self.takes_ids and not self.is_fixed
        return any(c.sample is not None or (may_turn and c.reserved) for c in self.columns or ())

    @cached_property
    def _keys(self) -> dict[str, dict[int, int]]:
        """For each column of single ids, the code of each listed level by its key."""
        return {
            c.name: {
                ids.key_of(level, self._is_free(c)): k for k, level in enumerate(c.levels or ())
            }
            for c in self.columns or ()
            if c.slots == 1
        }

    @cached_property
    def id_slots(self) -> IdSlots:
        """Where their ids go."""
        return IdSlots.of(self.columns or (), self.key)

    def with_column(self, name: str, rules: Rules) -> "Columns":
        """These columns and one more, which earlier rows lack, under rules that may name it."""
        if name in self.names:
            raise ValueError(f"There is already a column {name!r}.")
        column = Column(name, gaps=True, sample=(), is_open=True, is_added=True)
        if (levels := rules.categorical.get(name)) is not None:
            column = Column(name, tuple(levels), len(levels), gaps=True, is_added=True)
        return replace(self, rules=rules, columns=(*(self.columns or ()), column))

    def with_fixed_centres(self) -> "Columns":
        """These columns, with centres that no longer follow the data.

        An added column that has no value yet may still take its first: no feature rests on it.
        """
        fixed = (
            c if c.is_added and c.is_open else replace(c, sample=None) for c in self.columns or ()
        )
        return replace(self, columns=self.columns and tuple(fixed), is_fixed=bool(self.columns))

    def is_row_of_lists(self, data: Any) -> bool:
        """Whether a dict of lists is one row, whose cells are all bags or vectors."""
        lists = {stem(c.name) for c in self.columns or () if c.has_bags or c.name.endswith("]")}
        if not (isinstance(data, Mapping) and data.keys() <= lists):
            return False
        return not any(ids.is_bag(value) for cell in data.values() for value in cell)

    def read_row(self, row: Any, argument: str) -> tuple[np.ndarray, "Columns"]:
        """Read one row (None: no columns) into a new (p,) array."""
        if type(row) is np.ndarray:
            if row.ndim == 1 and (raw := self._clean_array(row)) is not None:
                return raw, self
        elif (
            raw := self._clean_dict(row if type(row) is dict else self._as_dict(row))
        ) is not None:
            return raw, self
        if row is not None:
            table = row_as_table(row, argument)
        elif self.columns and all(column.is_added for column in self.columns):
            table = Table(argument, {}, 1)
        elif self.columns:
            raise ValueError(f"{argument} is missing. Pass the columns {listed(self.names)}.")
        else:
            return np.empty(0), replace(self, columns=()) if self.columns is None else self
        raw, columns = self.read_table(table)
        return raw[0], columns

    def read(self, data: Any, argument: str) -> tuple[np.ndarray, "Columns", Sequence[Any] | None]:
        """Read any table into a new (n, p) array; also return its row labels, if it has any."""
        is_matrix = type(data) is np.ndarray and data.ndim == 2
        if is_matrix and (raw := self._clean_array(data)) is not None:
            return raw, self, None
        is_numeric_frame = hasattr(data, "iloc") and data.shape[1:] == (self._numeric_width,)
        is_in_order = is_numeric_frame and data.columns.tolist() == self.names
        if is_in_order and (raw := self._clean_array(data.to_numpy())) is not None:
            return raw, self, data.index
        table = as_table(data, argument)
        return *self.read_table(table), table.index

    def read_table(self, table: Table) -> tuple[np.ndarray, "Columns"]:
        """Read a table into a new (n, p) array, matching its columns by name."""
        known, table = self.columns, spread(table)
        if known is None:
            known = tuple(self._declared(table, name) for name in table.sources)
        else:
            table = self._match(table)
        known = tuple(self._typed(column, table) if column.is_open else column for column in known)
        found = self if known == self.columns else replace(self, columns=known)
        if found._numeric_width and (raw := _clean_table(table)) is not None:
            return raw, found
        raw, columns = np.empty((table.n_rows, len(known))), list(known)
        for j, column in enumerate(known):
            reader = self._read_numbers if column.levels is None else self._read_levels
            raw[:, j], columns[j] = (self._read_bags if column.has_bags else reader)(column, table)
        return raw, found if tuple(columns) == known else replace(self, columns=tuple(columns))

    def unlisted(self, table: Table, raw: np.ndarray) -> np.ndarray | None:
        """The cells (n, p) of a table that no code gives, None elsewhere; None if none."""
        found, table = None, self._match(spread(table)) if self.overflowing else table
        for j, column in self.overflowing:
            if (rows := (raw[:, j] >= ids.FIRST_KEY) | (raw[:, j] == _other(column))).any():
                found = np.full(raw.shape, None) if found is None else found
                cells = table[column.name][rows]
                found[rows, j] = (
                    list(map(ids.as_bag, cells))
                    if column.has_bags
                    else map_distinct(cells, as_level, str, object)
                )
        return found

    def unlisted_in(self, row: Any, raw: np.ndarray, argument: str) -> np.ndarray | None:
        """`unlisted` (p,) for what `read_row` has read."""
        if not self.overflowing or row is None:
            return None
        if type(row) is not dict:
            cells = self.unlisted(row_as_table(row, argument), raw[None])
            return None if cells is None else cells[0]
        found, codes = np.empty(len(raw), object), raw.tolist()
        for j, column in self.overflowing:
            if column.has_bags:
                found[j] = ids.as_bag(row.get(column.name))
            elif codes[j] >= ids.FIRST_KEY or codes[j] == _other(column):
                found[j] = as_level(plain(row[column.name if column.name in row else j]))
        return found

    def decode(self, raw: np.ndarray, unlisted: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """The user's values, column by column, behind an (n, p) array that was read."""
        cells = {c.name: c.decode(raw[:, j]) for j, c in enumerate(self.columns or ())}
        for j, column in self.overflowing:
            given = np.full(len(raw), None) if unlisted is None else unlisted[:, j]
            if column.has_bags:
                given = objects([json.loads(bag or ids.EMPTY) for bag in given])
            cells[column.name] = np.where(np.not_equal(given, None), given, cells[column.name])
        return cells

    def _clean_array(self, array: np.ndarray) -> np.ndarray | None:
        """The fast path for finite numbers of the right width; None sends them the slow way."""
        if array.shape[-1] != self._numeric_width or array.dtype.kind not in "fiub":
            return None
        raw = array.astype(float, order="C")
        return raw if _is_moderate(raw) else None

    def _as_dict(self, row: Any) -> dict[str, Any] | None:
        """A list or a Series as a dict, if it has the right length."""
        if type(row) in (list, tuple) and len(row) == len(self.names):
            return dict(zip(self.names, row, strict=True))
        if hasattr(row, "iloc") and row.shape == (len(self.names),):
            return dict(zip(row.index.tolist(), row.tolist(), strict=True))
        return None

    def _clean_dict(self, row: dict[str, Any] | None) -> np.ndarray | None:
        """The fast path for finite numbers and known levels under the right keys."""
        if row is None or not self.is_settled or len(row) != len(self.names):
            return None
        values = []
        try:
            for column in self.columns or ():
                value = row[column.name]
                if column.has_bags:
                    if (size := self._noted(bag := ids.as_bag(value))) > column.slots:
                        return None
                    values.append(size and ids.key_of(bag, False))
                elif column.slots and type(value) in (str, int) and not is_blank(value):
                    values.append(self._number(column, value))
                elif column.codes is not None:
                    values.append(column.codes[value])
                elif type(value) in _FAST_NUMBERS and abs(float(value)) < LARGEST:
                    values.append(value)
                else:
                    return None
        except (KeyError, TypeError, OverflowError, ValueError):
            return None
        return np.array(values, dtype=float)

    def _match(self, table: Table) -> Table:
        if table.positional:
            if len(table.sources) != len(self.names):
                raise ValueError(
                    f"{table.argument} has {len(table.sources)} columns, but was set up with "
                    f"{len(self.names)}: {listed(self.names)}."
                )
            return table.select(dict(zip(self.names, table.sources, strict=True)))
        absent = {
            column.name: np.full(table.n_rows, np.nan)
            for column in self.columns or ()
            if column.name not in table.sources
            and (column.is_added or (table.keyed and self.rules.may_miss(column)))
        }
        table = replace(table, sources={**table.sources, **absent})
        matched = table.select({name: name for name in self.names})
        if extra := [name for name in table.sources if name not in matched.sources]:
            raise ValueError(
                f"{table.argument} has columns that it was not set up with: {listed(extra)}. Pass "
                f"only {listed(self.names)}. An agent can gain a context column by add_column."
            )
        return matched

    def _typed(self, column: Column, table: Table) -> Column:
        """Decide from an open column's first value whether it holds numbers or text."""
        first = plain(next((value for value in table[column.name] if not is_blank(value)), None))
        if first is None:
            return column
        if ids.is_bag(first) and self._holds_bags(column.name, table):
            return replace(column, levels=(), sample=None, is_open=False, slots=2)
        if isinstance(first, str):
            levels = (None,) if column.gaps and not column.is_added else ()
            return replace(column, levels=levels, sample=None, is_open=False)
        is_small = type(first) in _FAST_NUMBERS and abs(first) < LARGE_OFFSET
        needs_centre = self.rules.may_miss(column) or not is_small
        return replace(column, sample=column.sample if needs_centre else None, is_open=False)

    def _number(self, column: Column, level: Level) -> int:
        """What a level of a column of ids is read as."""
        key = ids.key_of(level, self._is_free(column))
        if key not in self.known_ids:
            ids.remember(self.known_ids, [(key, level)])
        return self._keys[column.name].get(key, key)

    def _read_numbers(self, column: Column, table: Table) -> tuple[np.ndarray, Column]:
        numbers = read_numbers(table, column.name)
        if (missing := np.isnan(numbers)).any():
            if not self.rules.may_miss(column):
                raise ValueError(
                    f"{table.where(column.name, int(missing.argmax()))} is missing. Fill it in, "
                    f"or pass allow_missing=[{column.name!r}] (for a number) or "
                    f"categorical=[{column.name!r}] (for a category)."
                )
            column = replace(column, gaps=True)
        if column.sample is None or missing.all():
            return numbers, column
        sample = (*column.sample, *numbers[~missing][:SAMPLE].tolist())[:SAMPLE]
        # Moving a centre costs a refit, so it moves at 1, 3, 7, ... values.
        centre = statistics.median(sample[: 2 ** ((len(sample) + 1).bit_length() - 1) - 1])
        return numbers, replace(
            column, centre=centre, sample=sample if len(sample) < SAMPLE else None
        )


def _other(column: Column) -> int:
    """The code that the levels past `max_categories` share, or −1."""
    return (column.codes or {}).get(OTHER, -1)


def _is_moderate(raw: np.ndarray) -> bool:
    """True only if all numbers are below `LARGEST` in size."""
    if raw.size < 4096:  # a dot product is quickest, but a long one wakes BLAS's threads
        return bool(np.vdot(raw, raw) < LARGEST**2)
    return bool(np.abs(raw).max() < LARGEST)


def _clean_table(table: Table) -> np.ndarray | None:
    """The fast path for columns of finite numbers, copied a cacheful of rows at a time."""
    columns = []
    for name in table.sources:
        columns.append(table[name])
        if columns[-1].dtype.kind not in "fiub" or columns[-1].ndim != 1:
            return None
    raw = np.empty((table.n_rows, len(columns)))
    for first in range(0, table.n_rows, 4096):
        rows = raw[first : first + 4096]
        for j, column in enumerate(columns):
            rows[:, j] = column[first : first + 4096]
        if not _is_moderate(rows):
            return None
    return raw
