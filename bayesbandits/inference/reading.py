"""The tables of `bb.fit` and of a posterior's queries, read as an agent reads its own."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.data.cells import is_blank
from bayesbandits.data.column import Rules
from bayesbandits.data.columns import Columns
from bayesbandits.data.encoder import MAX_DERIVED_FEATURES, Encoder
from bayesbandits.data.tables import Table, as_column, as_table, read_numbers


def as_columns(X: Any, argument: str) -> Table:
    """X as a table; a single column counts as one, under its name if it has one."""
    is_list = isinstance(X, list | tuple) and len(X) > 0
    if getattr(X, "ndim", 0) != 1 and not (is_list and np.isscalar(X[0])):
        return as_table(X, argument)
    name = getattr(X, "name", None)
    return as_table({name: X} if name else as_column(X)[:, None], argument)


def features(
    table: Table, wanted: list[str] | None, categorical: Any, allow_missing: Any
) -> tuple[np.ndarray, Encoder]:
    """The features (n, d) of the `wanted` columns (None: all), with no room for new levels."""
    rules = Rules(categorical, allow_missing)
    if wanted:
        table = table.select({name: name for name in wanted})
        rules = replace(rules, max_categories=MAX_DERIVED_FEATURES)
    raw, columns = Columns(rules).read_table(table)
    tight = tuple(replace(one, reserved=len(one.levels or ())) for one in columns.columns or ())
    encoder = Encoder.blank(rules).updated(replace(columns, columns=tight))
    size = 24 * len(raw) * len(encoder.names)
    _checks.fits_in_memory(f"A table of {len(encoder.names):,} features", size, "Use fewer levels.")
    return encoder.features(raw), encoder


def encode(x: Any, encoder: Encoder) -> np.ndarray:
    """The features of a table like the one that was fitted."""
    known, table = encoder.context, as_columns(x, "x")
    if not table.positional:
        table = table.select({name: name for name in known.names})
    raw, found = known.read_table(table)
    for old, new in zip(known.columns or (), found.columns or (), strict=True):
        if old.levels != new.levels or old.gaps != new.gaps:
            novelty = f"the level {new.levels[-1]!r}" if new.levels else "a blank"
            raise ValueError(
                f"x column {old.name!r} has {novelty}, which the fitted table did not have. "
                f"To predict for new levels, fit with categorical={{{old.name!r}: [...]}}."
            )
    return encoder.features(raw)


def outcomes(y: Any, count: int) -> np.ndarray:
    """y as floats, NaN where it is blank or masked."""
    if (shape := np.shape(y)) != (count,):
        raise ValueError(f"y has shape {shape}. X has {count} rows: give ({count},).")
    return read_numbers(Table("The outcomes'", {"y": y}, count), "y")


def actions(action: Any, count: int) -> tuple[tuple[Any, ...] | None, np.ndarray]:
    """The sorted labels, and each row's position among them."""
    if action is None:
        return None, np.zeros(count, dtype=int)
    if np.shape(action) != (count,):
        raise ValueError(f"action has shape {np.shape(action)}. Give one for each row of X.")
    if any(map(is_blank, set(as_column(action).tolist()))):
        raise ValueError("action has a blank. Give the action of every row, or drop that row.")
    unique, codes = np.unique(np.asarray(action), return_inverse=True)
    return tuple(unique.tolist()), codes
