"""Float64 for the length of a call."""

import functools
from collections.abc import Callable

import jax


def float64[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run a public call in float64 without touching JAX's global setting."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return scoped
