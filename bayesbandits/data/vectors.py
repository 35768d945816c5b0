"""Columns whose cells are vectors of numbers, such as embeddings."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesbandits.data.cells import is_blank
from bayesbandits.data.ids import as_vector
from bayesbandits.data.messages import shown
from bayesbandits.data.tables import Table


def spread(table: Table) -> Table:
    """The table with a column "name[i]" for each number of a column of vectors."""
    sources: dict[str, Any] = {}
    for name, source in table.sources.items():
        if (matrix := _matrix(table, name)) is None:
            sources[name] = source
        else:
            sources |= {f"{name}[{i}]": column for i, column in enumerate(matrix.T)}
    return table if sources.keys() == table.sources.keys() else replace(table, sources=sources)


def stem(name: str) -> str:
    """The column of vectors that a column would have come from."""
    return name.rpartition("[")[0] if name.endswith("]") else name


def _matrix(table: Table, name: str) -> np.ndarray | None:
    dtype = getattr(table.sources[name], "dtype", None)
    is_plain = isinstance(dtype, np.dtype) and dtype.kind != "O" and table.sources[name].ndim == 1
    if is_plain or str(dtype) == "category":
        return None
    if (cells := table[name]).ndim == 2:
        return cells if cells.dtype.kind in "fiub" else None
    if (first := as_vector(next((cell for cell in cells if not is_blank(cell)), None))) is None:
        return None
    rows = [np.full(len(first), np.nan) if is_blank(cell) else as_vector(cell) for cell in cells]
    if any(
        vector is None and isinstance(cell, str) for vector, cell in zip(rows, cells, strict=True)
    ):
        return None  # such as the level "[0.5, 1.0]" beside "(1.0, 2.0]"
    for row, vector in enumerate(rows):
        if vector is None or len(vector) != len(first):
            raise ValueError(
                f"{table.where(name, row)} holds {shown(cells[row])}, but the column's first cell "
                f"is a vector of {len(first)} floats. Give all of them that length."
            )
    return np.array(rows)
