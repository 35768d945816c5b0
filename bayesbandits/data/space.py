"""What a bandit's features look like, and each model's view of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits.data.crosses import Crosses

Features = tuple[str | int, ...] | None


@dataclass(frozen=True)
class Space:
    """The encoded columns of a problem and how its actions are told apart.

    Attributes:
        columns: One name for each of the d encoded columns.
        n_actions: K for named actions, which all see one context of shape (d,). None for
            candidates, which are the rows of a (K, d) matrix and share their weights.
        categories: For each categorical input, its name and its one-hot columns in code order.
        ids: The ids that follow those columns in a row, or None if no model is to take any.
    """

    columns: tuple[str, ...]
    n_actions: int | None = None
    categories: tuple[tuple[str, tuple[int, ...]], ...] = ()
    ids: Crosses | None = None

    @property
    def has_ids(self) -> bool:
        """Whether rows hold ids."""
        return self.ids is not None and bool(self.ids.owners)

    @property
    def width(self) -> int:
        """The length of a row, ids included."""
        return len(self.columns) + (2 * len(self.ids.owners) if self.ids else 0)

    @classmethod
    def numbered(cls, width: int, n_actions: int | None = None) -> "Space":
        """A space of `width` columns called x0, x1, ..."""
        return cls(tuple(f"x{j}" for j in range(width)), n_actions)

    @property
    def sizes(self) -> "Space":
        """This space without its names, which compiled code must not depend on."""
        return Space.numbered(len(self.columns), self.n_actions)

    def locate(self, feature: str | int, argument: str = "features") -> tuple[int, ...]:
        """The encoded columns behind a column name, a categorical input or a position."""
        if isinstance(feature, str):
            if feature in self.columns:
                return (self.columns.index(feature),)
            if feature in (categories := dict(self.categories)):
                return categories[feature]
        elif 0 <= feature < len(self.columns):
            return (feature,)
        known = [name for name, _ in self.categories] + list(self.columns)
        raise ValueError(
            f"{argument} names {feature!r}, which is not a column. Use a position below "
            f"{len(self.columns)} or one of {known[:20]}{' ...' if len(known) > 20 else ''}."
        )

    def view(self, features: Features, *, codes: bool) -> "View":
        """Select `features` (None: all); with `codes`, a named category is one dense code."""
        if features is None:
            return View(self.columns, None)
        groups = [self.locate(feature) for feature in features]
        if not codes:
            groups = [(j,) for group in groups for j in group]
            return View(tuple(self.columns[j] for (j,) in groups), tuple(j for (j,) in groups))
        categorical = dict(self.categories)
        names = tuple(f if isinstance(f, str) else self.columns[f] for f in features)
        picks = tuple(
            g if f in categorical else g[0] for f, g in zip(features, groups, strict=True)
        )
        return View(names, picks)


@jax.tree_util.register_static
@dataclass(frozen=True)
class View:
    """One model's columns: each pick is a position, or one-hot positions to read as a code."""

    names: tuple[str, ...]
    picks: tuple[int | tuple[int, ...], ...] | None

    def __call__(self, x: Array) -> Array:
        """Map encoded features (..., d) to the model's (..., len(names))."""
        if self.picks is None:
            return x
        if all(isinstance(pick, int) for pick in self.picks):
            return x[..., np.array(self.picks, dtype=int)]
        columns = [
            x[..., pick] if isinstance(pick, int) else x[..., np.array(pick)].argmax(-1)
            for pick in self.picks
        ]
        return jnp.stack(columns, axis=-1).astype(x.dtype)


def as_features(features: Sequence[str | int] | None) -> Features:
    """Check a `features=` argument and make it hashable."""
    if features is None:
        return None
    if isinstance(features, str) or not all(
        isinstance(f, str | int | np.integer) for f in features
    ):
        raise TypeError(
            f"features must be a list of column names or positions, got {features!r}. "
            "For one column write features=['age']."
        )
    return tuple(f if isinstance(f, str) else int(f) for f in features)
