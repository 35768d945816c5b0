"""What draws of z say of each row, computed in pieces of one shape, so that it compiles once."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import as_key, pick, seed_words, to_numpy
from bayesbandits.data.rows import Rows
from bayesbandits.models.target import Target

DRAWS, CHUNK = 500, 128
STRIDE = 10  # outcomes are simulated at one draw in so many, as some are slow to draw


class Pointwise(NamedTuple):
    """For each row and draw (n, S), the log likelihood and the mean and variance of y.

    `simulated` holds an outcome for every `STRIDE`th draw, or NaN if the model has no way to.
    """

    fit: Any
    mean: Any
    variance: Any
    simulated: Any


def spaced(count: int, most: int) -> np.ndarray:
    """`most` evenly spaced positions below `count`, with repeats if need be."""
    return np.linspace(0, count - 1, most).astype(int)


def pieces(
    target: Target, z: np.ndarray, rows: Rows, seed: int
) -> Iterator[tuple[Rows, Pointwise]]:
    """Rows a few at a time, each evaluated at `DRAWS` of the draws z."""
    z, count = z[spaced(len(z), DRAWS)], len(rows.y)
    for first in range(0, count, CHUNK):
        piece = pick(rows, np.minimum(first + np.arange(CHUNK), count - 1))
        values = to_numpy(_evaluate(target, z, piece, seed_words(seed, first)))
        yield pick((piece, values), np.s_[: count - first])


def pointwise(target: Target, z: np.ndarray, rows: Rows) -> Pointwise:
    """Rows evaluated at all of the draws z."""

    def at(z: np.ndarray) -> Pointwise:
        parts = zip(*(values for _, values in pieces(target, z, rows, 0)), strict=True)
        return Pointwise(*map(np.vstack, parts))

    filled = z[np.arange(-(-len(z) // DRAWS) * DRAWS) % len(z)]
    groups = zip(*map(at, np.split(filled, len(filled) // DRAWS)), strict=True)
    return Pointwise(*(np.hstack(group)[:, : len(z)] for group in groups))


@jax.jit
def _evaluate(target: Any, z: Array, rows: Rows, words: Array) -> Pointwise:
    def evaluate(z: Array, row: Rows) -> tuple[Array, ...]:
        return target.log_likelihood(z, row), *target.response(z, row.x, row.action)

    def simulate(z: Array, row: Rows, key: Array) -> Any:
        return target.sample_y(z, row.x, row.action, key) if target.simulates_y else jnp.nan

    fit, mean, variance = jax.vmap(jax.vmap(evaluate, (0, None)), (None, 0))(z, rows)
    keys = jax.random.split(as_key(words), (len(rows.y), len(z) // STRIDE))
    simulated = jax.vmap(jax.vmap(simulate, (0, None, 0)), (None, 0, 0))(z[::STRIDE], rows, keys)
    return Pointwise(fit, mean, variance, simulated)
