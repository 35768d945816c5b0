"""Standard normal numbers that are spread more evenly than chance would spread them."""

import functools

import numpy as np

MOST_SOBOL_COLUMNS = 4096


def stratified(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    """(count, size): each column holds the same evenly spaced quantiles, in its own order.

    The first columns do not depend on how many follow.
    """
    return rng.permuted(np.tile(_quantiles(count), (size, 1)), axis=1).T


def quasi_random(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    """Like `stratified`, but also even across columns: Sobol points under a random digital shift.

    `count` is rounded up to a power of two.
    """
    count = 1 << (count - 1).bit_length()
    if not 0 < size <= MOST_SOBOL_COLUMNS:
        return stratified(rng, count, size)
    return _quantiles(count).take(_sobol(count, size) ^ rng.integers(count, size=size))


@functools.lru_cache(maxsize=8)
def _quantiles(count: int) -> np.ndarray:
    from scipy.special import ndtri

    return ndtri((np.arange(count) + 0.5) / count)


@functools.lru_cache(maxsize=8)
def _sobol(count: int, size: int) -> np.ndarray:
    from scipy.stats import qmc

    return (qmc.Sobol(size, seed=0).random(count) * count).astype(np.int32)
