"""The input columns of a context or of candidates, and the rules for reading their values.

A row is read into one float a column: the number itself (NaN if missing), its category's code, or
the key of an id or of a bag of tokens. Columns never change. Reading something new returns new
columns, which the agent adopts only if the whole call succeeds.
"""

import json
import math
import re
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.data import ids
from bayesbandits.data.cells import LARGEST, as_parsed, is_blank, plain, spelling
from bayesbandits.data.messages import listed, shown, warn
from bayesbandits.data.tables import (
    Table,
    as_names,
    as_table,
    column_name,
    map_distinct,
    objects,
    read_numbers,
    row_as_table,
    undated,
)
from bayesbandits.data.vectors import spread, stem

Level = str | int | float | None

OTHER = "<other>"
FEW_LEVELS = 8  # past which a column is one of ids, for models that take those
NAMED_IDS = 1000  # the most frequent of a table's ids, whose text is remembered
SAMPLE = 255  # the values whose median is a column's centre
# A column whose centre is this large enters products less its centre. The product of an item
# column and a Unix time would otherwise be a copy of the item column, and personalise nothing.
LARGE_OFFSET = 1000.0
_NUMBER_LIKE = re.compile(r"[\s(+\-−$€£]*[.,]?\d[\d\s.,'_]*([eE][+-]?\d+)?[\s)%$€£]*")
_DATE_LIKE = re.compile(r"\s*\d{1,4}([-/])\d{1,2}\1\d{1,4}([T\s].*)?")
_FAST_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})


@dataclass
class Rules:
    """What the user said about the columns, checked. `bb.Agent` documents the arguments.

    Attributes:
        categorical: Columns declared to be categories, each with the levels declared for it.
        allow_missing: The numeric columns that may be missing, or True for all.
        max_categories: The most levels that a column keeps apart.
    """

    categorical: Any = None
    allow_missing: Any = False
    max_categories: int = 200

    def __post_init__(self) -> None:
        self.categorical = _as_categories(self.categorical)
        if not isinstance(self.allow_missing, bool):
            self.allow_missing = as_names(self.allow_missing, "allow_missing")
        self.max_categories = _checks.count("max_categories", self.max_categories)

    def may_miss(self, column: "Column") -> bool:
        """Whether a numeric column may hold missing values."""
        allowed = self.allow_missing
        return column.is_added or (allowed if isinstance(allowed, bool) else column.name in allowed)


@dataclass(frozen=True)
class Column:
    """One input column.

    Attributes:
        name: As in the user's data.
        levels: The categories in code order (None stands for missing), or None for a number.
        reserved: How many one-hot features the levels have, spare ones included.
        centre: The median of the first numbers, which stands in for a missing one.
        gaps: Whether it was ever read as NaN, so that a number needs an indicator.
        sample: The numbers so far, while `centre` still follows them.
        is_open: Whether only blanks have been seen, so that it may still turn out to be text.
        is_added: Whether it came after the first data. Its features are then 0 where it is
            missing, as they are in every row that was learned before.
        slots: How many ids a cell may hold: 0 for none, 1 for a level past those listed, and more
            for a bag. The listed levels are ids too where none is `reserved`.
    """

    name: str
    levels: tuple[Level, ...] | None = None
    reserved: int = 0
    centre: float = 0.0
    gaps: bool = False
    sample: tuple[float, ...] | None = None
    is_open: bool = False
    is_added: bool = False
    slots: int = 0

    @property
    def has_bags(self) -> bool:
        """Whether its cells are bags of tokens."""
        return self.slots > 1

    @cached_property
    def codes(self) -> dict[Level, int] | None:
        """The code of each level."""
        return None if self.levels is None else {v: k for k, v in enumerate(self.levels)}

    @cached_property
    def is_text(self) -> bool:
        """Whether no level is a number."""
        return all(isinstance(level, str | None) for level in self.levels or ())

    def decode(self, raw: np.ndarray) -> np.ndarray:
        """The user's values behind what was read."""
        if self.levels is None:
            return raw
        codes = np.where(raw < len(self.levels), raw, -1).astype(int)
        return np.array([*self.levels, None], object)[codes]


@dataclass(frozen=True)
class Columns:
    """The columns of a context or of candidates, in order; `columns` is None until data come.

    Attributes:
        takes_ids: Whether a column of many levels is one of ids, or else they share a level.
        is_fixed: Whether features must stay as they are, as rows that rest on them are gone.
        known_ids: The text behind some keys, which all later columns share and add to.
    """

    rules: Rules
    columns: tuple[Column, ...] | None = None
    takes_ids: bool = False
    is_fixed: bool = False
    known_ids: dict[int, Any] = field(default_factory=dict, compare=False, repr=False)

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

    def key(self, column: Column, code: int) -> int:
        """The key of a listed level."""
        return ids.key_of((column.levels or ())[code], self._is_free(column))

    def sparse(self, raw: np.ndarray, unlisted: np.ndarray | None) -> np.ndarray:
        """The keys and values (..., 2, S) of the ids in rows (..., p), by column and slot."""
        singles, places, listed_keys, bags = self._slots
        found = np.zeros((*raw.shape[:-1], 2, sum(c.slots for _, c in self.overflowing)))
        if len(singles):
            keys = raw[..., singles]
            codes = np.where(keys < ids.FIRST_KEY, keys, -1).astype(int)
            keys = np.where(
                keys >= ids.FIRST_KEY, keys, listed_keys[np.arange(len(singles)), codes]
            )
            found[..., 0, places], found[..., 1, places] = keys, keys > 0
        if unlisted is not None:
            rows = found.reshape(math.prod(raw.shape[:-1]), 2, -1)
            for j, first in bags[: sum(j < unlisted.shape[-1] for j, _ in bags)]:
                for row, bag in zip(rows, unlisted[..., j].flat, strict=True):
                    numbers = ids.contents(bag or ids.EMPTY)[1]
                    row[:, first : first + numbers.shape[1]] = numbers
        return found

    @cached_property
    def _slots(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[tuple[int, int]]]:
        """The columns of single ids, their slots and their keys by code; and each bag's first."""
        columns = self.columns or ()
        firsts = np.cumsum([0, *(column.slots for column in columns)])
        singles = np.array([j for j, column in enumerate(columns) if column.slots == 1], int)
        most = max((len(columns[j].levels or ()) for j in singles), default=0)
        keys = np.zeros((len(singles), most + 1))
        for row, column in zip(keys, (columns[j] for j in singles), strict=True):
            for code in range(0 if column.reserved else len(column.levels or ())):
                row[code] = self.key(column, code)
            row[-1] = 0 if column.is_added else ids.key_of(None)
        bags = [(j, int(firsts[j])) for j, column in enumerate(columns) if column.has_bags]
        return singles, firsts[singles], keys, bags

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
                    else map_distinct(cells, _as_level, str, object)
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
                found[j] = _as_level(plain(row[column.name if column.name in row else j]))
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

    def _declared(self, table: Table, name: str) -> Column:
        """A new column: a category if the user or pandas says so, and otherwise still open."""
        dtype = getattr(table.sources[name], "dtype", None)
        levels: Any = self.rules.categorical.get(name)
        if not levels and str(dtype) == "category":
            levels, most = dtype.categories, self._most_levels(name)  # type: ignore[union-attr]
            where = f"{table.argument} column {name!r}"
            first = map_distinct(objects(list(levels[:most])), _as_level, lambda _: where, object)
            if self.takes_ids and len(levels) > most:
                return Column(name, tuple(first), slots=1)
            return Column(name, tuple(first), reserved=_room_for(len(first)))
        if levels is not None and not (len(table[name]) and ids.is_bag(table[name][0])):
            if self.takes_ids and len(levels) > self.rules.max_categories:
                return Column(name, tuple(levels[:FEW_LEVELS]), slots=1)
            return Column(name, tuple(levels), reserved=len(levels))
        return Column(name, sample=(), is_open=True)

    def _typed(self, column: Column, table: Table) -> Column:
        """Decide from an open column's first value whether it holds numbers or text."""
        first = plain(next((value for value in table[column.name] if not is_blank(value)), None))
        if first is None:
            return column
        if ids.is_bag(first):
            self._require_tokens(column.name, table)
            return replace(column, levels=(), sample=None, is_open=False, slots=_room_for(1))
        if isinstance(first, str):
            levels = (None,) if column.gaps and not column.is_added else ()
            return replace(column, levels=levels, sample=None, is_open=False)
        is_small = type(first) in _FAST_NUMBERS and abs(first) < LARGE_OFFSET
        needs_centre = self.rules.may_miss(column) or not is_small
        return replace(column, sample=column.sample if needs_centre else None, is_open=False)

    def _require_tokens(self, name: str, table: Table) -> None:
        """Lists of integers that are all of one length, with repeats, are more likely numbers."""
        cells = [cell for cell in table[name][:100] if isinstance(cell, list | tuple | np.ndarray)]
        repeats = [
            cell
            for cell in cells
            if np.asarray(cell).dtype.kind in "iu" and len(set(cell)) < len(cell)
        ]
        if repeats and len(set(map(len, cells))) == 1 and name not in self.rules.categorical:
            raise ValueError(
                f"{table.argument} column {name!r} holds {shown(repeats[0])}. If those are "
                f"numbers, make them floats. If they are ids, pass categorical=[{name!r}]."
            )

    def _is_free(self, column: Column) -> bool:
        """A column that the user did not declare is free text: "Pro " and "pro" are one level."""
        return column.name not in self.rules.categorical and column.is_text

    def _most_levels(self, name: str) -> int:
        """How many levels a column lists."""
        is_few = self.takes_ids and not self.rules.categorical.get(name)
        return min(FEW_LEVELS, self.rules.max_categories) if is_few else self.rules.max_categories

    def _number(self, column: Column, level: Level) -> int:
        """What a level of a column of ids is read as."""
        key = ids.key_of(level, self._is_free(column))
        if key not in self.known_ids:
            ids.remember(self.known_ids, [(key, level)])
        return self._keys[column.name].get(key, key)

    def _noted(self, bag: str) -> int:
        """How many distinct tokens a bag has."""
        ids.remember(self.known_ids, (tokens := ids.contents(bag)[0]).items())
        return len(tokens)

    def _read_bags(self, column: Column, table: Table) -> tuple[np.ndarray, Column]:
        raw, most = np.empty(table.n_rows), column.slots
        for row, cell in enumerate(table[column.name]):
            try:
                size = self._noted(bag := ids.as_bag(cell))
            except ValueError as error:
                raise ValueError(f"{table.where(column.name, row)} {error}") from None
            raw[row], most = size and ids.key_of(bag, False), max(most, size)
        return raw, replace(column, slots=_room_for(most))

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

    def _read_levels(self, column: Column, table: Table) -> tuple[np.ndarray, Column]:
        name, codes, free = column.name, dict(column.codes or {}), self._is_free(column)
        most, keyed = self._most_levels(name), dict[int, Level]()
        spellings = {spelling(v): k for v, k in codes.items() if free and isinstance(v, str)}
        twins = {as_parsed(level): level for level in codes}

        def code(value: Any) -> float:
            value = _as_level(value)
            if value in codes:
                return codes[value]
            if value is None and column.is_added:
                return math.nan
            is_full = bool(column.slots or keyed)
            if free and value is not None:
                if not (is_full and isinstance(value, str)):
                    _require_text(value, name, codes)
                if spelling(value) in spellings:
                    return spellings[spelling(value)]
            elif isinstance(twin := twins.setdefault(as_parsed(value), value), str) != isinstance(
                value, str
            ):
                raise ValueError(
                    f"holds {value!r}, but {twin!r} before. Keep to one type: read a file's "
                    "column of codes as text, for example with read_csv(dtype=str)."
                )
            if is_full or (self.takes_ids and len(codes) >= most and value is not None):
                if value is None:
                    return math.nan
                keyed[key := ids.key_of(value, free)] = value
                return key
            if len(codes) >= most and value is not None:
                value = OTHER
            elif free and value is not None:
                spellings[spelling(value)] = len(codes)
            return codes.setdefault(value, len(codes))

        raw = map_distinct(undated(table, name), code, lambda row: table.where(name, row))
        if keyed:
            keys, counts = np.unique(raw[raw >= ids.FIRST_KEY].astype(int), return_counts=True)
            frequent = keys[counts.argsort()[-NAMED_IDS:]].tolist()
            ids.remember(self.known_ids, ((key, keyed[key]) for key in frequent))
        if keyed and not column.slots:
            column = replace(column, slots=1)
            if not (self.is_fixed or self.rules.categorical.get(name)):
                return raw, replace(column, levels=tuple(codes), reserved=0)
        if len(codes) == len(column.levels or ()):
            return raw, column
        if OTHER in codes and OTHER not in (column.levels or ()):
            warn(
                f"Column {name!r} has more than max_categories={self.rules.max_categories} "
                f"levels. From now on, new ones share the level {OTHER!r}."
            )
        reserved = column.reserved if len(codes) <= column.reserved else _room_for(len(codes))
        return raw, replace(column, levels=tuple(codes), reserved=reserved)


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


def _as_categories(categorical: Any) -> dict[str, list[Level]]:
    if not isinstance(categorical, Mapping):
        names = as_names(() if categorical is None else categorical, "categorical")
        return {name: [] for name in names}
    declared = {}
    for name, given in categorical.items():
        is_list = isinstance(given, Iterable) and not isinstance(given, str)
        levels = [plain(level) for level in given] if is_list else [given]
        valid = all(isinstance(level, str | int | float | None) for level in levels)
        if not (is_list and valid) or len(set(levels)) < len(levels):
            raise ValueError(
                f"categorical[{name!r}] must be a list of distinct strings or numbers, "
                f"got {shown(given)}."
            )
        declared[column_name(name)] = levels
    return declared


def _as_level(value: Any) -> Any:
    """3.0 and 3 are one level: a column of ids turns to floats when one of them is blank."""
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else value
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "closed_left"):  # an interval from pd.cut
        return str(value)
    raise ValueError(f"holds {shown(value)}, but a category must be text or a finite number.")


def _require_text(value: Any, name: str, earlier: Collection[Level]) -> None:
    if not isinstance(value, str):
        raise ValueError(
            f"holds the number {value!r} in a column of text. Keep to one type, or pass "
            f"categorical=[{name!r}]."
        )
    if _DATE_LIKE.fullmatch(value):
        raise ValueError(
            f"holds the date {shown(value)}. Turn it into numbers or categories, such as the "
            f"weekday, or pass categorical=[{name!r}]."
        )
    if _NUMBER_LIKE.fullmatch(value):
        others = f", among text such as {listed(earlier)}" if earlier else ""
        raise ValueError(
            f"holds the text {shown(value)}, which looks like a number{others}. Convert the column "
            "(for example with read_csv(decimal=',') or pd.to_numeric), or, if these are labels, "
            f"pass categorical=[{name!r}]."
        )


def _room_for(levels: int) -> int:
    """4, 8, 12, 16, 24, 32, 48, 64, ...: a model that names the column recompiles at each."""
    step = max(4, 2 ** ((levels - 1).bit_length() - 2))
    return int(step * math.ceil(levels / step))
