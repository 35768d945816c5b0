"""Single rows with a value so far out, as a typo is, that it outweighs all the others."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bayesbandits._backend import pick
from bayesbandits.data.rows import Rows
from bayesbandits.diagnostics.check import Check
from bayesbandits.diagnostics.pointwise import DRAWS, pointwise, spaced
from bayesbandits.inference.posterior import Posterior

LEAST_ROWS = 20
MOST_NAMED = 5
# A value is wild if its squared distance from the median is this many times that of all ordinary
# values together. Skewed values come near by chance, and features harm nothing in a right model.
WILD_OUTCOME, WILD_FEATURE = 25, 100
# Limits on the posterior variance of a row's log likelihood. It is ½ for a row whose feature alone
# sets a slope, and half the number of rows for one whose outcome alone sets the noise.
OUTCOME_SWAY, FEATURE_SWAY = 2.0, 0.1

Naming = Callable[[Rows], str | None]  # one row's name, if it is known


class Wild(NamedTuple):
    """A wild value: its row's name, its column's, and that row's sway over its limit."""

    row: str
    column: str
    value: float
    usual: tuple[float, float]
    sway: float


def find(
    posterior: Posterior, z: np.ndarray, names: Sequence[str], naming: Naming, scope: str
) -> tuple[list[Wild], np.ndarray]:
    """The wildest values among all of a posterior's rows, and the positions of all wild rows."""
    rows, found = posterior.rows, []
    if (count := len(rows.y)) < LEAST_ROWS:
        return [], np.zeros(0, int)
    ordinary = count - max(3, count // 1000)  # so that a few typos cannot hide one another
    for j, values in enumerate([rows.y, *rows.x.T]):
        squares = (values - np.median(values[:: count // 1000 + 1])) ** 2
        order = np.argpartition(squares, ordinary)
        rest, limit = squares[order[:ordinary]].sum(), WILD_FEATURE if j else WILD_OUTCOME
        for i in order[ordinary:]:
            # Where the rest are all equal, the value is a rare event or level, not a typo.
            if rest > 0 and squares[i] > limit * rest:
                usual = values[order[:ordinary]]
                found.append((squares[i] / rest, i, j, values[i], (usual.min(), usual.max())))
    if not found:
        return [], np.zeros(0, int)
    wildest = sorted(found, reverse=True)[:MOST_NAMED]
    chosen = pick(rows, np.array([i for _, i, *_ in wildest]))
    fit = pointwise(posterior.target, z[spaced(len(z), DRAWS)], chosen).fit
    sways = np.nan_to_num(chosen.weight**2 * fit.var(1), nan=np.inf)
    labels, wild = ["the outcome", *names], []
    for (_, i, j, value, usual), sway in zip(wildest, sways, strict=True):
        name = naming(pick(rows, i)) or f"row {i}{scope}"
        wild.append(
            Wild(name, labels[j], value, usual, sway / (FEATURE_SWAY if j else OUTCOME_SWAY))
        )
    return wild, np.array([i for _, i, *_ in found])


def check_rows(wild: list[Wild]) -> Check:
    """A fault if a wild row dominates the fit, and a note if the model withstands them all."""
    wild = sorted(wild, key=lambda one: -one.sway)[:MOST_NAMED]
    listed = "; ".join(
        f"in {one.row}, {one.column} is {one.value:.6g}, and others lie from {one.usual[0]:.3g} to "
        f"{one.usual[1]:.3g}"
        for one in wild
    )
    numbers = {"sway": wild[0].sway}
    if wild[0].sway <= 1:
        return Check(
            "fit", "rows", "note", f"The model withstands a wild value: {listed}.", "", numbers
        )
    culprits = ", ".join(dict.fromkeys(one.row for one in wild if one.sway > 1))
    advice = (
        f"If it is a mistake, correct or drop {culprits}, and fit afresh. If it is real, take "
        "logarithms, or use a likelihood with heavy tails such as Student-t."
    )
    return Check(
        "fit", "rows", "fail", f"A single row dominates the fit: {listed}.", advice, numbers
    )
