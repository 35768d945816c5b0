"""The input columns of a context or of candidates, and the rules for reading their values.

A row is read into one float a column: the number itself (NaN if missing), or its category's code.
Columns never change. Reading something new returns new columns, which the agent adopts only if
the whole call succeeds.
"""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from bayesbandits.data.messages import listed, shown, warn
from bayesbandits.data.tables import (
    Table,
    as_table,
    fold,
    is_blank,
    map_distinct,
    plain,
    row_as_table,
)

Level = str | int | float | None

LARGEST = 1e50  # products of two columns are squared and summed, and must stay finite
OTHER = "<other>"
_NUMBER_LIKE = re.compile(r"[\s(+\-−$€£]*[.,]?\d[\d\s.,'_]*([eE][+-]?\d+)?[\s)%$€£]*")
_DATE_LIKE = re.compile(r"\s*\d{1,4}([-/])\d{1,2}\1\d{1,4}([T\s].*)?")
_FAST_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})


@dataclass(frozen=True)
class Rules:
    """What the user said about the columns.

    Attributes:
        categorical: Columns declared to be categories, each with the levels declared for it.
        allow_missing: The numeric columns that may be missing, or True for all.
        max_categories: The most levels that a column keeps apart.
    """

    categorical: Mapping[str, Sequence[Level]] = field(default_factory=dict)
    allow_missing: bool | Sequence[str] = False
    max_categories: int = 200

    def may_miss(self, name: str) -> bool:
        """Whether numeric column `name` may hold missing values."""
        allowed = self.allow_missing
        return allowed if isinstance(allowed, bool) else name in allowed


@dataclass(frozen=True)
class Column:
    """One input column.

    Attributes:
        name: As in the user's data.
        levels: The categories in code order (None stands for missing), or None for a number.
        reserved: How many one-hot features the levels have, spare ones included.
        fill: What stands in for a missing number: the first value seen.
        gaps: Whether a number has ever been missing, so that it needs an indicator.
    """

    name: str
    levels: tuple[Level, ...] | None = None
    reserved: int = 0
    fill: float = 0.0
    gaps: bool = False

    @cached_property
    def codes(self) -> dict[Level, int] | None:
        """The code of each level."""
        return None if self.levels is None else {v: k for k, v in enumerate(self.levels)}

    @property
    def is_text(self) -> bool:
        """Whether no level is a number."""
        return all(isinstance(level, str | None) for level in self.levels or ())

    def decode(self, raw: np.ndarray) -> np.ndarray:
        """The user's values behind what was read."""
        if self.levels is None:
            return raw
        return np.array(self.levels, dtype=object)[raw.astype(int)]


@dataclass(frozen=True)
class Columns:
    """The columns of a context or of candidates, in order; `columns` is None until data come."""

    rules: Rules
    columns: tuple[Column, ...] | None = None

    @cached_property
    def names(self) -> list[str]:
        """The columns' names."""
        return [column.name for column in self.columns or ()]

    @cached_property
    def _numeric_width(self) -> int | None:
        if self.columns is None or any(column.levels is not None for column in self.columns):
            return None
        return len(self.columns)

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
        elif self.columns:
            raise ValueError(f"{argument} is missing. This agent needs {listed(self.names)}.")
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
        known = self.columns
        if known is None:
            known = tuple(self._discover(table, name) for name in table.sources)
        else:
            table = self._match(table)
        found = self if known == self.columns else replace(self, columns=known)
        if found._numeric_width and (raw := _clean_table(table)) is not None:
            return raw, found
        raw, columns = np.empty((table.n_rows, len(known))), list(known)
        for j, column in enumerate(known):
            reader = self._read_numbers if column.levels is None else self._read_levels
            raw[:, j], columns[j] = reader(column, table)
        return raw, found if tuple(columns) == known else replace(self, columns=tuple(columns))

    def decode(self, raw: np.ndarray) -> dict[str, np.ndarray]:
        """The user's values, column by column, behind an (n, p) array that was read."""
        return {
            column.name: column.decode(raw[:, j]) for j, column in enumerate(self.columns or ())
        }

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
        if row is None or self.columns is None or len(row) != len(self.columns):
            return None
        values = []
        try:
            for column in self.columns:
                value = row[column.name]
                if column.codes is not None:
                    values.append(column.codes[value])
                elif type(value) in _FAST_NUMBERS and abs(float(value)) < LARGEST:
                    values.append(value)
                else:
                    return None
        except (KeyError, TypeError, OverflowError):
            return None
        return np.array(values, dtype=float)

    def _match(self, table: Table) -> Table:
        if table.positional:
            if len(table.sources) != len(self.names):
                raise ValueError(
                    f"{table.argument} has {len(table.sources)} columns, but this agent was set "
                    f"up with {len(self.names)}: {listed(self.names)}."
                )
            return table.select(dict(zip(self.names, table.sources, strict=True)))
        matched = table.select({name: name for name in self.names})
        if extra := [name for name in table.sources if name not in matched.sources]:
            raise ValueError(
                f"{table.argument} has columns that this agent was not set up with: "
                f"{listed(extra)}. Pass only {listed(self.names)}."
            )
        return matched

    def _discover(self, table: Table, name: str) -> Column:
        """Decide from a column's first values whether it holds numbers or categories."""
        dtype = getattr(table.sources[name], "dtype", None)
        levels: Any = self.rules.categorical.get(name)
        if not levels and str(dtype) == "category":
            levels = dtype.categories[: self.rules.max_categories]  # type: ignore[union-attr]
            where = f"{table.argument} column {name!r}"
            levels = map_distinct(
                np.array(list(levels), object), _as_level, lambda _: where, object
            )
            return Column(name, tuple(levels), reserved=_room_for(len(levels)))
        if levels is not None:
            return Column(name, tuple(levels), reserved=len(levels))
        first = plain(next((value for value in table[name] if not is_blank(value)), None))
        if isinstance(first, str):
            return Column(name, ())
        usable = isinstance(first, Real | Decimal) and abs(float(first)) < LARGEST
        return Column(name, fill=float(first) if usable else 0.0)

    def _read_numbers(self, column: Column, table: Table) -> tuple[np.ndarray, Column]:
        numbers = read_numbers(table, column.name)
        if not (missing := np.isnan(numbers)).any():
            return numbers, column
        if not self.rules.may_miss(column.name):
            raise ValueError(
                f"{table.where(column.name, int(missing.argmax()))} is missing. Fill it in, or "
                f"create the agent with allow_missing=[{column.name!r}] (for a number) or "
                f"categorical=[{column.name!r}] (for a category)."
            )
        return numbers, replace(column, gaps=True)

    def _read_levels(self, column: Column, table: Table) -> tuple[np.ndarray, Column]:
        name, codes = column.name, dict(column.codes or {})
        # A column that the user did not declare is free text: "Pro " and "pro" are one level.
        free = name not in self.rules.categorical and column.is_text
        spellings = {fold(v): k for v, k in codes.items() if free and isinstance(v, str)}

        def code(value: Any) -> int:
            value = _as_level(value)
            if value in codes:
                return codes[value]
            if free and value is not None:
                _require_text(value, name, codes)
                if fold(value) in spellings:
                    return spellings[fold(value)]
            elif value is not None and (twin := _twin(value)) in codes and twin is not None:
                raise ValueError(f"holds {value!r}, but {twin!r} before. Keep to one type.")
            if len(codes) >= self.rules.max_categories and value is not None:
                value = OTHER
            elif free and value is not None:
                spellings[fold(value)] = len(codes)
            return codes.setdefault(value, len(codes))

        raw = map_distinct(_undated(table, name), code, lambda row: table.where(name, row))
        if len(codes) == len(column.levels or ()):
            return raw, column
        if OTHER in codes and OTHER not in (column.levels or ()):
            warn(
                f"Column {name!r} has more than max_categories={self.rules.max_categories} "
                f"levels. From now on, new ones share the level {OTHER!r}."
            )
        reserved = column.reserved if len(codes) <= column.reserved else _room_for(len(codes))
        return raw, replace(column, levels=tuple(codes), reserved=reserved)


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


def read_numbers(table: Table, name: str) -> np.ndarray:
    """A column as floats, NaN where blank. Text and infinities are refused."""
    values = _undated(table, name)
    if values.dtype.kind in "fiub":
        numbers = values.astype(float)
        if not (np.abs(numbers) >= LARGEST).any():
            return numbers
    try:
        return map_distinct(values, as_number, lambda row: table.where(name, row))
    except ValueError:
        # One stray cell makes a reader of files take the whole column for text. Name that one.
        stray = np.flatnonzero([not _is_plain_number(cell) for cell in values.tolist()])
        map_distinct(values[stray], as_number, lambda i: table.where(name, int(stray[i])))
        raise


def _is_plain_number(cell: Any) -> bool:
    return isinstance(cell, str) and bool(re.fullmatch(r"-?[0-9]+\.?[0-9]*", cell))


def as_number(value: Any) -> float:
    """One cell as a float, NaN for None. The error continues a sentence about the cell."""
    if value is None:
        return math.nan
    if isinstance(value, str):
        raise ValueError(
            f"holds the text {shown(value)} where a number is needed. Text is never read as a "
            "number: convert it, for example with read_csv(decimal=',') or pd.to_numeric."
        )
    if not isinstance(value, Real | Decimal):
        raise ValueError(f"holds {shown(value)} where a number is needed. Convert it to one.")
    if value != value:
        return math.nan
    if abs(value) == math.inf:
        raise ValueError(f"is infinite ({value}). Values must be finite.")
    if not -LARGEST < value < LARGEST:  # type: ignore[operator]
        raise ValueError(f"holds {shown(value)}, which is too large: the limit is {LARGEST:g}.")
    return float(value)


def _undated(table: Table, name: str) -> np.ndarray:
    values = table[name]
    if values.dtype.kind in "mM" or values.ndim != 1:
        raise ValueError(
            f"{table.argument} column {name!r} holds {'dates' if values.ndim == 1 else 'arrays'}. "
            "Turn it into numbers or categories, such as the hour or the weekday."
        )
    return values


def _as_level(value: Any) -> Any:
    """3.0 and 3 are one level: a column of ids turns to floats when one of them is blank."""
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else value
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "closed_left"):  # an interval from pd.cut
        return str(value)
    raise ValueError(f"holds {shown(value)}, but a category must be text or a finite number.")


def _twin(value: str | float) -> str | int | None:
    """The same id in the other type: 3 for "3", and "3" for 3."""
    if not isinstance(value, str):
        return str(value)
    return int(value) if re.fullmatch(r"\s*-?\d{1,30}\s*", value) else None


def _require_text(value: Any, name: str, earlier: Collection[Level]) -> None:
    if not isinstance(value, str):
        raise ValueError(
            f"holds the number {value!r} in a column of text. Keep to one type, or create the "
            f"agent with categorical=[{name!r}]."
        )
    if _DATE_LIKE.fullmatch(value):
        raise ValueError(
            f"holds the date {shown(value)}. Turn it into numbers or categories, such as the "
            f"weekday, or create the agent with categorical=[{name!r}]."
        )
    if _NUMBER_LIKE.fullmatch(value):
        others = f", among text such as {listed(earlier)}" if earlier else ""
        raise ValueError(
            f"holds the text {shown(value)}, which looks like a number{others}. Convert the column "
            "(for example with read_csv(decimal=',') or pd.to_numeric), or, if these are labels, "
            f"create the agent with categorical=[{name!r}]."
        )


def _room_for(levels: int) -> int:
    """4, 8, 12, 16, 24, 32, 48, 64, ...: each step up recompiles the agent, so steps are few."""
    step = max(4, 2 ** ((levels - 1).bit_length() - 2))
    return int(step * math.ceil(levels / step))
