"""A history that stays in an accelerator's memory, where thousands of runs write to it at once."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits.data.rows import Rows
from bayesbandits.online.history import History


class DeviceHistory(History):
    """`rows` and `time` are JAX arrays in which the runs' tables lie end to end."""

    def append(self, rows: Rows, time: Any) -> None:
        first = self._starts + self.count
        (self.rows, self.time), added = _append((self.rows, self.time), (rows, time), first)
        self.count = self.count + np.asarray(added)

    def _allocate(self, runs: int, width: int) -> None:
        size = runs * self.capacity
        y, action, weight, self.time = (jnp.zeros(size, t) for t in (float, int, float, float))
        self.rows = Rows(jnp.zeros((size, width)), y, action, weight)

    def _grouped(self, now: np.ndarray, count: np.ndarray) -> tuple[Rows, Any, Any, Any]:
        columns = self.rows.action, self.rows.weight, self.time
        weight, order, sizes, totals = _group(self.blocks, self.window, columns, now, count)
        return self.rows._replace(weight=weight), order, np.asarray(sizes), np.asarray(totals)

    def _shift(self, count: np.ndarray) -> None:
        self.rows, self.time = _shifted((self.rows, self.time), count)


@jax.jit(donate_argnums=0)
def _append(table: tuple[Rows, Array], new: tuple[Rows, Array], first: Array) -> tuple[Any, Array]:
    keep = new[0].weight > 0
    slots = jnp.where(keep, first[:, None] + jnp.cumsum(keep, axis=1) - 1, len(table[1]))
    written = jax.tree.map(lambda old, rows: old.at[slots].set(rows, mode="drop"), table, new)
    return written, keep.sum(axis=1)


@jax.jit(static_argnums=(0, 1))
def _group(blocks: int, window: float, columns: tuple[Array, ...], now: Array, count: Array) -> Any:
    action, weight, time = (column.reshape(len(count), -1) for column in columns)
    runs, capacity = weight.shape
    is_used = jnp.arange(capacity) < count[:, None]
    if math.isfinite(window):
        weight *= jnp.exp((time - now[:, None]) / window)
    weight = jnp.where(is_used, weight, 0.0)
    if blocks == 1:
        return weight.ravel(), None, count[:, None], weight.sum(axis=1, keepdims=True)
    group = jnp.where(is_used, action, blocks).astype(jnp.int32)
    order = jnp.argsort(group, axis=1, stable=True) + capacity * jnp.arange(runs)[:, None]
    add_up = jax.vmap(lambda values, group: jax.ops.segment_sum(values, group, blocks))
    return weight.ravel(), order.ravel(), add_up(is_used.astype(int), group), add_up(weight, group)


@jax.jit(donate_argnums=0)
def _shifted(table: tuple[Rows, Array], count: Array) -> tuple[Rows, Array]:
    rows = jnp.arange(len(table[1])).reshape(len(count), -1) + count[:, None]
    return jax.tree.map(lambda column: jnp.take(column, rows.ravel(), axis=0, mode="clip"), table)
