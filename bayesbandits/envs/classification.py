"""A labelled table as a bandit: guess the class, and learn only whether the guess was right."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits import _checks
from bayesbandits.envs.base import Env, Feedback, Round
from bayesbandits.envs.missing import Missing, check_rate


@dataclass(frozen=True, eq=False)
class Classification:
    """One pass over contexts x (n, d) with classes y (n,) from 0 to `n_classes` − 1."""

    x: np.ndarray = field(repr=False)
    y: np.ndarray = field(repr=False)
    n_classes: int
    columns: tuple[str, ...] | None = field(default=None, repr=False)
    shuffle: bool = True
    takes_any_key = True

    @property
    def max_rounds(self) -> int:
        """The number of rows."""
        return len(self.y)

    def reset(self, key: Array) -> Array:
        """The order of the rows in one run."""
        order = jnp.arange(len(self.y))
        return jax.random.permutation(key, order) if self.shuffle else order

    def offer(self, world: Array, t: Array, key: Array) -> Round:
        """The next row; its class is worth 1 and the others 0."""
        x, y = jnp.asarray(self.x)[world[t]], jnp.asarray(self.y)[world[t]]
        return Round(x, jax.nn.one_hot(y, self.n_classes))

    def respond(self, world: Array, drawn: Round, action: Array) -> Feedback:
        """Every guess is taken."""
        return Feedback(action, drawn.value[action])


def classification(X: Any, y: Any, missing: float = 0.0, *, shuffle: bool = True) -> Env:
    """A bandit with one action for each class, which pays 1 for the right class and 0 otherwise.

    A result's `mean_reward` is the accuracy, over rounds with and without observed rewards, and
    its `regret` is the number of mistakes. A run has at most one round for each row.

    Args:
        X: The contexts (n, d), an array or a DataFrame of numbers. They are not rescaled.
        y: The classes (n,), of any sortable type. Action k is the k-th in sorted order.
        missing: The chance that a reward is hidden. `bb.envs.missing` has other ways to hide them.
        shuffle: Whether each run meets the rows in its own random order.

    Examples:
        >>> env = bb.envs.classification([[0.1], [0.9], [0.8]], ["cat", "dog", "dog"], missing=0.5)
    """
    import pandas as pd

    rate, x = check_rate("missing", missing), _checks.numbers_array("X", X, 2)
    if np.shape(y) != (len(x),):
        raise ValueError(f"y must have one class for each of X's {len(x)} rows, got {np.shape(y)}.")
    codes, classes = pd.factorize(np.asarray(y), sort=True)
    if (codes < 0).any():
        raise ValueError(f"y[{np.argmin(codes)}] is missing. Drop the rows without a class.")
    if len(classes) < 2 or x.shape[1] == 0:
        raise ValueError(
            f"X needs a column and y two classes, got {x.shape[1]} and {len(classes)}."
        )
    if classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError(
            f"y must hold classes, got {classes[classes % 1 != 0][0]:g}. Bin a measurement first."
        )
    columns = tuple(map(str, X.columns)) if hasattr(X, "columns") else None
    env = Classification(np.array(x, order="C"), codes, len(classes), columns, shuffle)
    return Missing(env, rate) if rate else env
