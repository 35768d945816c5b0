"""Dataclasses that JAX can carry, and operations on all their leaves."""

from dataclasses import dataclass, field
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np


def static(default: Any = None) -> Any:
    """A field of a `pytree` class that is part of its structure, not a leaf."""
    return field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def pytree[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that JAX can carry through jit, vmap and scan."""
    return jax.tree_util.register_dataclass(dataclass(frozen=True)(cls))


def select[T](condition: Any, chosen: T, other: T) -> T:
    """`jnp.where` over two pytrees of one structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def pick[T](tree: T, index: Any) -> T:
    """Index the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def at_block[T](tree: T, block: Any) -> T:
    """One block of every leaf, without the gather that indexing would compile to."""
    return jax.tree.map(lambda a: jax.lax.dynamic_index_in_dim(a, block, keepdims=False), tree)


def with_block[T](tree: T, part: T, block: Any) -> T:
    """`tree` with one block of every leaf replaced, in place where XLA can."""
    return jax.tree.map(
        lambda a, b: jax.lax.dynamic_update_index_in_dim(a, b, block, 0), tree, part
    )


def to_numpy[T](tree: T) -> T:
    """Bring every leaf to the host, where it keeps its precision outside `float64`."""
    return jax.tree.map(np.asarray, tree)


def embedded[T](small: Any, large: T) -> T:
    """A host copy of `large`, with each leaf of `small` written into the leading corner."""
    known = dict(jax.tree.leaves_with_path(small))

    def embed(path: Any, leaf: np.ndarray) -> np.ndarray:
        leaf = np.array(leaf)
        if (part := known.get(path)) is not None:
            leaf[tuple(map(slice, part.shape))] = part
        return leaf

    return jax.tree.map_with_path(embed, large)
