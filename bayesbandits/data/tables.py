"""One view of the tables that users hold: pandas and polars frames, dicts, lists and arrays."""

import sys
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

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
    """

    argument: str
    sources: Mapping[str, Any]
    n_rows: int
    index: Sequence[Any] | None = None
    positional: bool = False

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
        return Table(self.argument, sources, len(rows), index, self.positional)  # type: ignore[arg-type]

    def where(self, name: str, row: int) -> str:
        """Name a cell for an error message."""
        label = row if self.index is None else plain(self.index[row])
        return f"{self.argument} column {name!r}, row {label!r},"

    def _hint(self, name: str) -> str:
        names = list(self.sources)
        if close := [other for other in names if fold(other) == fold(name)]:
            return f"It has {close[0]!r}: names must match in letter case and spaces."
        if len(names) == 1 and any(mark in names[0] for mark in ",;\t|"):
            return f"Its only column is {names[0]!r}: read the file with the right separator."
        if names and (len(names) == 1 or names[-1].startswith("Unnamed: ")):
            return f"It has {listed(names)}. If the file has a title above its header, skip it."
        return f"It has {listed(names)}."


def as_table(data: Any, argument: str) -> Table:
    """Read a frame, a dict of columns, a list of rows or a 2-D array."""
    if hasattr(data, "collect") and not hasattr(data, "iloc"):
        raise TypeError(f"{argument} is a lazy frame. Call .collect() on it first.")
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return Table(argument, _named(data.items(), argument), len(data), data.index)
    if hasattr(data, "get_columns"):
        return Table(argument, {column.name: column for column in data.get_columns()}, len(data))
    if isinstance(data, Mapping):
        sources = _named(data.items(), argument)
        lengths = {len(column) if _is_sequence(column) else -1 for column in sources.values()}
        if len(lengths) > 1 or -1 in lengths:
            raise ValueError(f"{argument} must map each column name to a list, all of one length.")
        return Table(argument, sources, lengths.pop() if lengths else 0)
    if isinstance(data, list | tuple) and data and hasattr(data[0], "keys"):
        return _from_records(data, argument)
    return _from_array(data, argument)


def row_as_table(row: Any, argument: str) -> Table:
    """Read a dict, a Series, a 1-D array or a one-row frame as a table of one row."""
    if hasattr(row, "columns"):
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
    elif hasattr(source, "isna"):  # pandas
        if isinstance(source.dtype, np.dtype):
            return source.to_numpy()
        if source.dtype.kind in "fiub" and not (np.abs(source) >= _EXACT_INTEGERS).any():
            return source.to_numpy(dtype=float, na_value=np.nan)
        return source.astype(object).to_numpy(dtype=object, na_value=None)
    elif hasattr(source, "null_count"):  # polars
        if not (source.dtype.is_integer() and source.null_count()):
            return source.to_numpy()
        source = source.to_list()
    elif hasattr(source, "__array__"):
        return np.asarray(source)
    return np.fromiter(source, dtype=object, count=len(source))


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


def read_ids(table: Table, name: str) -> list[str]:
    """A column of ids, as text."""
    values = table[name]
    if values.dtype.kind in "iu":
        return list(map(str, values.tolist()))
    ids = values.tolist()
    if set(map(type, ids)) <= {str} and all(ids):
        return ids
    if blank := [row for row, value in enumerate(ids) if is_blank(value)]:
        raise ValueError(f"{table.where(name, blank[0])} is blank. Fill it in, or pass id=None.")
    return list(map(as_text, ids))


def as_text(value: Any) -> str:
    """A label or an id as it reads in a file, where 3, 3.0 and "3" cannot be told apart."""
    value = plain(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def is_blank(value: Any) -> bool:
    """Whether a cell is None, NaN, pandas' NA or NaT, or empty text."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float | np.floating):
        return bool(value != value)
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def plain(value: Any) -> Any:
    """A NumPy or JAX scalar as the Python value that it stands for."""
    if getattr(value, "ndim", None) == 0 and value.dtype.kind not in "mM":
        return value.item()
    return value


def fold(text: str) -> str:
    """Text without its letter case and outer spaces, and with one spelling of each accent."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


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
    keys = list(rows[0].keys())
    for i, row in enumerate(rows):
        if not hasattr(row, "keys") or set(row.keys()) != set(keys):
            raise ValueError(
                f"{argument} row {i} must have the same keys as row 0, {listed(keys)}, "
                f"got {shown(row)}. Write None for a missing value."
            )
    columns = ((key, [row[key] for row in rows]) for key in keys)
    return Table(argument, _named(columns, argument), len(rows))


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
