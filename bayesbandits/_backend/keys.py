"""Random keys from seeds."""

from typing import Any

import jax
import numpy as np
from jax import Array


def seed_words(*entropy: int) -> np.ndarray:
    """Two uint32 words for `as_key`, mixed from non-negative integers on the host."""
    return np.random.SeedSequence(entropy).generate_state(2)


def as_key(words: Any) -> Array:
    """A random key from two uint32 words. Philox compiles and runs faster than the default."""
    return jax.random.wrap_key_data(words, impl="philox4x32")


def default_key(key: Array) -> Array:
    """A key of JAX's default kind, for users' code: some samplers take no other."""
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")
