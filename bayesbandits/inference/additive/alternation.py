"""Fitting one head's dense weights and its sparse effects in turn, each given the other."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.inference.additive.cells import Cells
from bayesbandits.inference.additive.effects import Effects
from bayesbandits.inference.additive.heads import TOLERANCE, Table
from bayesbandits.inference.additive.pooled import Pooled
from bayesbandits.inference.additive.sparse import Residuals, Solver

MOST_TURNS = 12
SWEEPS = 3  # where the dense weights are given


class Entries(NamedTuple):
    """The levels and the values (n, E) of some rows, and each one's block (n,)."""

    levels: np.ndarray
    values: np.ndarray
    block: np.ndarray

    def solver(self, effects: Effects, known: Sequence[Cells], start: Sequence[Cells] = ()) -> Any:
        """A `Solver`, or None if the rows have no ids or the head has never had any."""
        if not (self.values.any() and len(effects.shared)):
            return None
        return Solver(self[:2], self.block, effects, known, start)


def beside(table: Table, solver: Solver | None) -> Table:
    """The table with the sparse effects in its known part."""
    if solver is None:
        return table
    return table._replace(offset=table.offset + solver.offset, blur=solver.blur)


def alternate(
    table: Table, solver: Solver | None, fit: Callable[[Table, Any], tuple[Pooled, Any]], noise: Any
) -> tuple[Table, Pooled, Any]:
    """Fit until neither part moves. Returns the table `beside` the effects, and the last `fit`.

    `fit` maps a table and a guess of the noise (K,) to the dense posterior and the noise, which
    is None for 0/1 outcomes.
    """
    if solver is None:
        return table, *fit(table, noise)
    for turn in range(MOST_TURNS):
        pooled, found = fit(beside(table, solver), noise)
        # Until the first sweep, the effects have not had each row's own share taken out.
        noise = found if turn or not solver.cells.information.any() else noise
        rows = residuals(table, pooled, noise, table.variances(pooled))
        moved = solver.sweep(rows)
        if turn:
            errors, factor = solver.relearn(rows)
            if moved < TOLERANCE and errors < 1:
                break
            noise = None if noise is None else noise * factor
    return beside(table, solver), pooled, found


def settle(table: Table, solver: Solver | None, pooled: Pooled, noise: Any) -> Table:
    """Fit only the effects. Returns the table `beside` them."""
    if solver is not None:
        rows = residuals(table, pooled, noise, table.variances(pooled))
        for _ in range(SWEEPS):
            solver.sweep(rows)
    return beside(table, solver)


def residuals(table: Table, pooled: Pooled, noise: Any, variance: np.ndarray) -> Residuals:
    """The table's rows beside a dense posterior."""
    noise = None if noise is None else table.of_blocks(noise)
    return Residuals(table.y, table.weight, table.means(pooled), variance, noise)
