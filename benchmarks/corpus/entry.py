"""One model of the corpus, and how plain NumPyro is called on it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

# From a generator and a number of rows: the features, their true mean outcome, and outcomes.
World = Callable[[np.random.Generator, int], tuple[dict[str, Any], Any, Any]]
CORPUS: dict[str, "Entry"] = {}


@dataclass(frozen=True)
class Entry:
    """A model whose last argument is its outcome.

    Attributes:
        mean: The mean outcome of each row, from the sites of NumPyro's trace.
        y: What NumPyro is given for outcomes (n,).
    """

    model: Callable[..., None]
    world: World
    mean: Callable[[dict[str, Any]], Any]
    y: Callable[[np.ndarray], Any]

    def arguments(self, table: pd.DataFrame, y: np.ndarray) -> dict[str, Any]:
        """The model's arguments, as its author would prepare them."""
        *names, outcome = inspect.signature(self.model).parameters
        given = {outcome: self.y(y)}
        for name in names:
            if name in table:
                is_text = table[name].dtype.kind not in "fiub"
                given[name] = pd.factorize(table[name])[0] if is_text else table[name].to_numpy()
            elif name.startswith("n_"):
                given[name] = table[name[2:]].nunique()
            else:
                given[name] = table.drop(columns=names, errors="ignore").to_numpy()
        return given


def entry(
    world: World, mean: Any = lambda sites: sites["obs"]["fn"].mean, y: Any = lambda y: y
) -> Callable[[Any], Any]:
    """Add the decorated model to the corpus."""

    def add(model: Any) -> Any:
        CORPUS[model.__name__] = Entry(model, world, mean, y)
        return model

    return add


def plane(rng: np.random.Generator, n: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Two standard normal features, and a linear predictor of them."""
    a, b = rng.normal(size=(2, n))
    return {"a": a, "b": b}, 0.8 * a - 0.5 * b


def linear_world(mean: Any, draw: Any) -> World:
    """The world with mean outcome `mean(η)` and outcomes `draw(rng, η)`."""

    def world(rng: np.random.Generator, n: int) -> tuple[dict[str, Any], Any, Any]:
        table, eta = plane(rng, n)
        return table, mean(eta), draw(rng, eta)

    return world
