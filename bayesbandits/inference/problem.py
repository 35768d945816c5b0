"""A user's table, checked against a model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesbandits import _checks
from bayesbandits._backend import one_blas_thread, to_numpy
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.rows import Data, Rows
from bayesbandits.inference import reading
from bayesbandits.inference.additive.targets import of_table
from bayesbandits.inference.base import Belief, Inference
from bayesbandits.inference.posterior import Posterior
from bayesbandits.models.adapter import adapt, named_columns
from bayesbandits.models.auto import Additive
from bayesbandits.models.builtin import linear
from bayesbandits.models.target import Target
from bayesbandits.models.traced_target import TracedTarget


class Problem(NamedTuple):
    """A checked table and the model's target, scaled from it."""

    target: Target
    rows: Rows
    encoder: Encoder
    actions: tuple[Any, ...] | None
    note: str = ""

    def posterior(self, belief: Belief, method: Inference) -> Posterior:
        """The posterior that `method` found."""
        target, rows, encoder, actions, note = self
        return Posterior(target, belief, rows, None, method, encoder.names, actions, encoder, note)


def prepare(
    model: Any,
    X: Any,
    y: Any,
    action: Any = None,
    categorical: Any = (),
    allow_missing: bool | Sequence[str] = False,
) -> Problem:
    """Check a table against a model, and scale the model's priors from it. Call it in float64.

    With y None, all rows are kept, with outcomes of 0 that are to be simulated.
    """
    if isinstance(model, Additive):
        if y is None:
            raise ValueError("auto() learns its priors from the outcomes. Use a fixed prior here.")
        plain = prepare(linear(1.0, 1.0), X, y, action, categorical, allow_missing)
        with one_blas_thread():
            found = of_table(model, plain.rows, plain.target.columns)
        return plain._replace(target=found.target, note=found.note)
    table = reading.as_columns(X, "X")
    if isinstance(y, str):
        y, table = table[y], table.select({name: name for name in table.sources if name != y})
    x, encoder = reading.features(
        table, named_columns(model, table.sources), categorical, allow_missing
    )
    labels, codes = reading.actions(action, len(x))
    target = adapt(model, encoder.space(len(labels) if labels else None), x)
    if labels is not None and not target.is_joint:
        raise ValueError("action= is for a model(x, y=None, *, action, n_actions). Leave it out.")
    _checks.fits_in_memory(
        f"A posterior over {target.size:,} parameters", 48 * target.size**2, "Use fewer columns."
    )
    outcomes = np.zeros(len(x)) if y is None else reading.outcomes(y, len(x))
    known = ~np.isnan(outcomes)
    rows = Rows(x[known], outcomes[known], codes[known], np.ones(known.sum()))
    if y is not None and known.any():
        target.check_outcomes(rows.y, "A value of y")
        target.check_rows(rows.x, rows.y, rows.action)
        if isinstance(target, TracedTarget):
            target.compare_with_numpyro(rows)
        elif not target.has_fixed_prior:
            target = to_numpy(_rescaled(target, Data.of(rows)))
    return Problem(target, rows, encoder, labels)


_rescaled = jax.jit(lambda target, data: target.rescaled(data))
