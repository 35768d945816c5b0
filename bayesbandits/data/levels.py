"""Reading a column of categories, ids or bags of tokens."""

import math
import re
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from bayesbandits.data import ids
from bayesbandits.data.cells import as_parsed, spelling
from bayesbandits.data.column import OTHER, Column, Level, Rules
from bayesbandits.data.messages import listed, shown, warn
from bayesbandits.data.tables import (
    Table,
    map_distinct,
    objects,
    undated,
)

FEW_LEVELS = 8  # past which a column is one of ids, for models that take those
NAMED_IDS = 1000  # the most frequent of a table's ids, whose text is remembered
_NUMBER_LIKE = re.compile(r"[\s(+\-−$€£]*[.,]?\d[\d\s.,'_]*([eE][+-]?\d+)?[\s)%$€£]*")
_DATE_LIKE = re.compile(r"\s*\d{1,4}([-/])\d{1,2}\1\d{1,4}([T\s].*)?")


@dataclass(frozen=True)
class Levels:
    """How levels are read.

    Attributes:
        takes_ids: Whether a column of many levels is one of ids, or else they share a level.
        is_fixed: Whether features must stay as they are, as rows that rest on them are gone.
        known_ids: The text behind some keys, which all later columns share and add to.
    """

    rules: Rules
    _: KW_ONLY
    takes_ids: bool = False
    is_fixed: bool = False
    known_ids: dict[int, Any] = field(default_factory=dict, compare=False, repr=False)

    def key(self, column: Column, code: int) -> int:
        """The key of a listed level."""
        return ids.key_of((column.levels or ())[code], self._is_free(column))

    def _declared(self, table: Table, name: str) -> Column:
        """A new column: a category if the user or pandas says so, and otherwise still open."""
        dtype = getattr(table.sources[name], "dtype", None)
        levels: Any = self.rules.categorical.get(name)
        if not levels and str(dtype) == "category":
            levels, most = dtype.categories, self._most_levels(name)  # type: ignore[union-attr]
            where = f"{table.argument} column {name!r}"
            first = map_distinct(objects(list(levels[:most])), as_level, lambda _: where, object)
            if self.takes_ids and len(levels) > most:
                return Column(name, tuple(first), slots=1)
            return Column(name, tuple(first), reserved=_room_for(len(first)))
        if levels or (levels is not None and not any(map(_is_collection, table[name][:1]))):
            if self.takes_ids and len(levels) > self.rules.max_categories:
                return Column(name, tuple(levels[:FEW_LEVELS]), slots=1)
            return Column(name, tuple(levels), reserved=len(levels))
        return Column(name, sample=(), is_open=True)

    def _holds_bags(self, name: str, table: Table) -> bool:
        """Whether a column that starts with a bag is one of bags.

        Text such as "[18, 25]" beside "(25, 35]" is a level. Lists of integers that are all of one
        length, with repeats, are more likely numbers, and are refused.
        """
        texts = [cell for cell in table[name][:100] if isinstance(cell, str) and cell.strip()]
        if len(texts) > sum(map(ids.is_bag, texts)) > 0:
            return False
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
        return True

    def _is_free(self, column: Column) -> bool:
        """A column that the user did not declare is free text: "Pro " and "pro" are one level."""
        return column.name not in self.rules.categorical and column.is_text

    def _most_levels(self, name: str) -> int:
        """How many levels a column lists."""
        is_few = self.takes_ids and not self.rules.categorical.get(name)
        return min(FEW_LEVELS, self.rules.max_categories) if is_few else self.rules.max_categories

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

    def _read_levels(self, column: Column, table: Table) -> tuple[np.ndarray, Column]:
        name, codes, free = column.name, dict(column.codes or {}), self._is_free(column)
        most, keyed = self._most_levels(name), dict[int, Level]()
        spellings = {spelling(v): k for v, k in codes.items() if free and isinstance(v, str)}
        twins = {as_parsed(level): level for level in codes}

        def code(value: Any) -> float:
            value = as_level(value)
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


def as_level(value: Any) -> Any:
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


def _is_collection(cell: Any) -> bool:
    return not isinstance(cell, str) and ids.is_bag(cell)
