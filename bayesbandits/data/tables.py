"""One view of the tables that users hold: data frames of any library, dicts, lists and arrays."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series, is_pandas_like_dataframe

from bayesbandits.data.cells import (
    LARGEST,
    as_number,
    as_parsed,
    as_seconds,
    as_text,
    fold,
    is_blank,
    plain,
)
from bayesbandits.data.messages import listed, shown

_EXACT_INTEGERS = 2**53
_MANY = 10_000  # cells, from which it pays to find the distinct numbers with pandas


@dataclass(frozen=True)
class Table:
    """Named columns of equal length, each converted only when it is asked for.

    Attributes:
        argument: What the caller named the table, for error messages.
        sources: Each column as the user gave it.
        n_rows: The length of every column.
        index: Row labels, where the table has its own.
        positional: True for a bare array, whose columns were named x0, x1, ... here.
        keyed: True for rows that were dicts, any of which may leave out a key.
    """

    argument: str
    sources: Mapping[str, Any]
    n_rows: int
    index: Sequence[Any] | None = None
    positional: bool = False
    keyed: bool = False

    def __getitem__(self, name: str) -> np.ndarray:
        """A column as a 1-D array, in which a missing value is NaN or None."""
        if name not in self.sources:
            raise ValueError(f"{self.argument} has no column {name!r}. {self._hint(name)}")
        return as_column(self.sources[name])

    def select(self, names: Mapping[str, str]) -> "Table":
        """Some of the columns; `names` maps each new name to the present one."""
        for name in names.values():
            if name not in self.sources:
                self[name]
        sources = {new: self.sources[old] for new, old in names.items()}
        return Table(self.argument, sources, self.n_rows, self.index)

    def take(self, rows: np.ndarray) -> "Table":
        """Some of the rows, which keep their labels."""
        index = rows if self.index is None else np.asarray(self.index)[rows]
        sources = {
            name: source.iloc[rows] if hasattr(source, "iloc") else self[name][rows]
            for name, source in self.sources.items()
        }
        return replace(self, sources=sources, n_rows=len(rows), index=index)  # type: ignore[arg-type]

    def map(self, name: str, rule: Callable[[Any], Any], dtype: Any = float) -> np.ndarray:
        """`map_distinct` over one column."""
        return map_distinct(self[name], rule, lambda row: self.where(name, row), dtype)

    def as_matrix(self) -> np.ndarray | None:
        """A read-only view (n, p), if the columns are floats at even steps in one array."""
        columns = list(map(as_column, self.sources.values()))
        kinds = {(id(one.base), one.dtype, one.strides) for one in columns}
        steps = set(np.diff([one.ctypes.data for one in columns]).tolist())
        if len(kinds) != 1 or len(steps) != 1:
            return None
        if (first := columns[0]).base is None or first.dtype != float or first.ndim != 1:
            return None
        shape, strides = (self.n_rows, len(columns)), (*first.strides, *steps)
        return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)

    def where(self, name: str, row: int) -> str:
        """Name a cell for an error message."""
        label = row if self.index is None else plain(self.index[row])
        return f"{self.argument} column {name!r}, row {label!r},"

    def _hint(self, name: str) -> str:
        names = list(self.sources)
        if close := [other for other in names if fold(other) == fold(name)]:
            return f"It has {close[0]!r}: names must match in letter case and spaces."
        if self.keyed:
            return f"Its keys are {listed(names)}. Add the key, or name it in allow_missing=."
        if len(names) == 1 and any(mark in names[0] for mark in ",;\t|"):
            return f"Its only column is {names[0]!r}: read the file with the right separator."
        if names and (len(names) == 1 or names[-1].startswith("Unnamed: ")):
            return f"It has {listed(names)}. If the file has a title above its header, skip it."
        return f"It has {listed(names)}."


def as_table(data: Any, argument: str) -> Table:
    """Read a frame, a dict of columns, a list of rows or a 2-D array."""
    if isinstance(data, Table):
        return data
    if is_pandas_like_dataframe(data):  # only these have row labels, and names that are not text
        return Table(argument, _named(data.items(), argument), len(data), data.index)
    if hasattr(data, "collect"):
        raise TypeError(f"{argument} is a lazy frame. Call .collect() on it first.")
    if not is_into_dataframe(data) and hasattr(data, "num_rows"):  # a batch of Arrow records
        data = nw.from_arrow(data, backend="pyarrow")
    if is_into_dataframe(data):
        frame = nw.from_native(data, eager_only=True)
        if not len(frame) and any("\r" in name for name in frame.columns):
            raise ValueError(
                f"{argument} has all its rows in its header. Read the file with eol_char='\\r'."
            )
        return Table(argument, {c.name: c.to_native() for c in frame.iter_columns()}, len(frame))
    if hasattr(data, "tocsr"):
        return _from_sparse(data, argument)
    if isinstance(data, Mapping):
        sources = _named(data.items(), argument)
        lengths = {len(column) if _is_sequence(column) else -1 for column in sources.values()}
        if len(lengths) > 1 or -1 in lengths:
            raise ValueError(f"{argument} must map each column name to a list, all of one length.")
        return Table(argument, sources, lengths.pop() if lengths else 0)
    if isinstance(data, list | tuple) and data and hasattr(data[0], "keys"):
        return _from_records(data, argument)
    return _from_array(data, argument)


def is_frame(data: Any) -> bool:
    """Whether something is a data frame, of any library."""
    return hasattr(data, "columns")


def is_table(data: Any) -> bool:
    """Whether something holds rows rather than being one. A frame of one row is a row."""
    if hasattr(data, "tocsr"):
        return data.shape[:-1] not in ((), (1,))
    if is_frame(data) or hasattr(data, "ndim"):
        return len(data) != 1 if is_frame(data) else data.ndim == 2
    cells = list(data.values()) if isinstance(data, Mapping) else data
    is_list = isinstance(cells, list | tuple) and len(cells) > 0
    return is_list and all(_is_sequence(cell) or hasattr(cell, "keys") for cell in cells)


def row_as_table(row: Any, argument: str) -> Table:
    """Read a dict, a Series, a 1-D array or a one-row frame as a table of one row."""
    if is_frame(row) or hasattr(row, "tocsr"):
        table = as_table(row, argument)
        if table.n_rows != 1:
            raise ValueError(
                f"{argument} must be one row, got a frame of {table.n_rows}. "
                "To decide for many rows use decide_batch."
            )
        return table
    if hasattr(row, "keys"):
        return _from_records([row], argument)
    if not _is_sequence(row) or getattr(row, "ndim", 1) != 1 or any(map(_is_sequence, row)):
        got = f"shape {row.shape}" if hasattr(row, "shape") else shown(row)
        raise ValueError(
            f"{argument} must be one row (a 1-D array, a dict or a Series), got {got}. "
            "To decide for many rows use decide_batch."
        )
    return _from_array(as_column(row)[None], argument)


def as_column(source: Any) -> np.ndarray:
    """A 1-D array of numbers where that loses nothing, and of objects otherwise."""
    if isinstance(source, np.ma.MaskedArray):
        source = source.tolist()
    elif isinstance(source, np.ndarray):
        return source
    elif is_into_series(source) and not isinstance(getattr(source, "dtype", None), np.dtype):
        series = nw.from_native(source, series_only=True)
        if series.dtype.is_float() or series.dtype.is_temporal() or not series.null_count():
            return series.to_numpy()
        source = series.to_list()  # NumPy would round large integers, or lose a blank category
    elif hasattr(source, "to_pylist"):
        source = source.to_pylist()
    elif hasattr(source, "__array__"):
        return np.asarray(source)
    return objects(source)


def objects(values: Sequence[Any]) -> np.ndarray:
    """A 1-D array of any values, tuples and lists too."""
    return np.fromiter(values, dtype=object, count=len(values))


def records(frame: Any, argument: str) -> list[dict[str, Any]]:
    """A frame's rows as dicts, under the frame's own column names."""
    table = as_table(frame, argument)
    keys = frame.columns if is_pandas_like_dataframe(frame) else table.sources
    rows = zip(*(table[name].tolist() for name in table.sources), strict=True)
    return [dict(zip(keys, row, strict=True)) for row in rows]


def map_distinct(
    values: np.ndarray, rule: Callable[[Any], Any], where: Callable[[int], str], dtype: Any = float
) -> np.ndarray:
    """Apply `rule` once to each distinct value, in order of appearance.

    A ValueError from `rule` is raised again with the first cell that holds the value.
    """
    if values.dtype.kind in "fiub" and len(values) > _MANY:
        from pandas import factorize

        codes, distinct = factorize(values, use_na_sentinel=False)
        return _map_cells(distinct, rule, lambda i: where(int((codes == i).argmax())), dtype)[codes]
    return _map_cells(values, rule, where, dtype)


def _map_cells(
    values: np.ndarray, rule: Callable[[Any], Any], where: Callable[[int], str], dtype: Any
) -> np.ndarray:
    cells = values.astype(str).tolist() if values.dtype.kind in "mM" else values.tolist()
    if values.dtype.kind == "f":
        cells = [cell if cell == cell else None for cell in cells]
    try:
        results: dict[Any, Any] = dict.fromkeys(cells)
    except TypeError:
        row = next(i for i, cell in enumerate(cells) if not _is_hashable(cell))
        raise ValueError(f"{where(row)} holds {shown(cells[row])}, not a single value.") from None
    for value in results:
        try:
            results[value] = rule(None if is_blank(value) else plain(value))
        except ValueError as error:
            row = next(i for i, cell in enumerate(cells) if cell is value)
            raise ValueError(f"{where(row)} {error}") from None
    return np.fromiter(map(results.__getitem__, cells), dtype=dtype, count=len(cells))


def read_numbers(table: Table, name: str) -> np.ndarray:
    """A column as floats, NaN where blank. Text and infinities are refused."""
    values = undated(table, name)
    if values.dtype.kind in "fiub":
        numbers = values.astype(float)
        if not ((numbers >= LARGEST).any() or (numbers <= -LARGEST).any()):
            return numbers
    try:
        return table.map(name, as_number)
    except ValueError:
        # One stray cell makes a reader of files take the whole column for text. Name that one.
        stray = np.flatnonzero([as_parsed(cell) is cell for cell in values.tolist()])
        map_distinct(values[stray], as_number, lambda i: table.where(name, int(stray[i])))
        raise


def read_times(table: Table, name: str) -> np.ndarray:
    """A column of seconds or datetimes as seconds, NaN where blank."""

    def seconds(value: Any) -> float:
        try:
            return math.nan if value is None else as_seconds(value)
        except ValueError:
            raise ValueError(
                f"holds {value!r}, not seconds or a date such as 2026-01-31 09:30."
            ) from None

    values = table[name]
    if values.dtype.kind == "M":
        return (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return read_numbers(table, name) if values.dtype.kind in "fiu" else table.map(name, seconds)


def read_ids(table: Table, name: str) -> list[str]:
    """A column of ids, as text."""
    values = table[name]
    if values.dtype.kind in "fiu" and len(long := values[np.abs(values) >= 10**15]):
        # A spreadsheet keeps 15 or 16 digits of a number, and a float about 16.
        is_rounded = (long.astype(float).astype(long.dtype) == long) & (long >= _EXACT_INTEGERS)
        is_lost = is_rounded.any() and values.dtype.kind == "f"
        if is_lost or (len(long) >= 4 and (is_rounded | (long % 10 == 0)).all()):
            raise ValueError(
                f"{table.argument} column {name!r} holds ids such as {long[0]}, whose last digits "
                "seem lost to a spreadsheet or a float. Write and read the column as text."
            )
    if values.dtype.kind in "iu":
        return list(map(str, values.tolist()))
    ids = values.tolist()
    if set(map(type, ids)) <= {str} and all(ids):
        return ids
    if blank := [row for row, value in enumerate(ids) if is_blank(value)]:
        raise ValueError(f"{table.where(name, blank[0])} is blank. Fill it in, or pass id=None.")
    return list(map(as_text, ids))


def undated(table: Table, name: str) -> np.ndarray:
    """A column that holds neither dates nor arrays."""
    values = table[name]
    if values.dtype.kind in "mM" or values.ndim != 1:
        raise ValueError(
            f"{table.argument} column {name!r} holds {'dates' if values.ndim == 1 else 'arrays'}. "
            "Turn it into numbers or categories, such as the hour or the weekday."
        )
    return values


def as_names(names: Any, argument: str) -> list[str]:
    """Check a list of column names or positions."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(
            f"{argument} must be a list of column names, got {shown(names)}. "
            f"For one column write {argument}=[{shown(names)}]."
        )
    return [column_name(name) for name in names]


def column_name(key: Any) -> str:
    """A column's name; the column at position j of an array is called xj."""
    return f"x{key}" if isinstance(key, int | np.integer) else str(key)


def _named(columns: Iterable[tuple[Any, Any]], argument: str) -> dict[str, Any]:
    sources: dict[str, Any] = {}
    for key, column in columns:
        if (name := column_name(key)) in sources:
            raise ValueError(f"{argument} has two columns called {name!r}. Rename or drop one.")
        sources[name] = column
    return sources


def _from_records(rows: Sequence[Any], argument: str) -> Table:
    for i, row in enumerate(rows):
        if not hasattr(row, "keys"):
            raise ValueError(f"{argument} row {i} must be a dict, as row 0 is, got {shown(row)}.")
    rows = [row if type(row) is dict else dict(row) for row in rows]
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = ((key, [row.get(key) for row in rows]) for key in keys)
    return Table(argument, _named(columns, argument), len(rows), keyed=True)


def _from_sparse(matrix: Any, argument: str) -> Table:
    """One column "x", which holds each row's values by their positions."""
    rows = matrix.reshape(-1, matrix.shape[-1]).tocsr(copy=True)
    rows.sum_duplicates()
    at, values = rows.indices.tolist(), rows.data.tolist()
    spans = map(slice, rows.indptr[:-1].tolist(), rows.indptr[1:].tolist())
    cells = [dict(zip(at[span], values[span], strict=True)) for span in spans]
    return Table(argument, {"x": cells}, len(cells))


def _from_array(data: Any, argument: str) -> Table:
    array = np.asanyarray(data) if hasattr(data, "__array__") else np.array(data, dtype=object)
    if array.ndim != 2:
        got = f"shape {array.shape}" if array.ndim else shown(data)
        raise ValueError(
            f"{argument} must be a table (a frame, a list of dicts or a 2-D array whose rows "
            f"have one length), got {got}."
        )
    if isinstance(array, np.matrix):
        array = np.asarray(array)
    sources = {column_name(j): array[:, j] for j in range(array.shape[1])}
    return Table(argument, sources, len(array), positional=True)


def _is_sequence(value: Any) -> bool:
    sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return sized and not isinstance(value, str | bytes | Mapping | set)


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
