"""The worlds of the bake-off, drawn in advance so that everyone meets the same rounds."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import bayesbandits as bb


class World(NamedTuple):
    """T rounds among K actions.

    Attributes:
        x: The contexts: numbers (T, d), or a frame that has text.
        mean: Each action's expected reward (T, K); likewise the `reward` drawn, and the action
            `taken` if it is proposed.
        is_reported: Which rounds' rewards (T,) are seen.
        batch: The rounds that are decided together, before any is learned.
        items: A catalogue, of which each round `offers` (T, K) some rows. None: named actions.
    """

    x: Any
    mean: np.ndarray
    reward: np.ndarray
    taken: np.ndarray
    is_reported: np.ndarray
    batch: int = 1
    items: Any = None
    offers: Any = None

    @classmethod
    def of(cls, x: Any, mean: np.ndarray, reward: np.ndarray, *rest: Any) -> "World":
        taken = np.tile(np.arange(mean.shape[1]), (len(x), 1))
        return cls(x, mean, reward, taken, np.ones(len(x), bool), *rest)


def table(path: Path, is_ruled: bool, rng: np.random.Generator) -> World:
    """Up to 5,000 shuffled rows. With rules, a third of the actions give way to another where one
    column is above its median, and half of all rewards are lost."""
    rows = pd.read_csv(path).sample(frac=1, random_state=rng)[:5000]
    x = pd.get_dummies(rows.drop(columns="label")).to_numpy(float)
    right = pd.get_dummies(rows["label"]).to_numpy(float)
    world, count = World.of(x, right, right), right.shape[1]
    if not is_ruled:
        return world
    order = rng.permutation(count)
    for action in order[: -(-count // 3)]:
        column = x[:, rng.integers(x.shape[1])]
        world.taken[column > np.median(column), action] = order[-1]
    return world._replace(is_reported=rng.random(len(x)) < 0.5)


def shop(kind: str, rng: np.random.Generator) -> World:
    """Ten offers near 2% over 40,000 rounds: with 5 columns, with baskets, or with a stock-out."""
    x = rng.normal(size=(40_000, 5))
    slopes = rng.normal(0, 0.13, (5, 1)) + rng.normal(0, 0.13, (5, 10))
    mean = expit(logit(0.02) + rng.normal(0, 0.35, 10) + x @ slopes * (kind == "clicks"))
    basket = rng.lognormal(-(1.5**2) / 2, 1.5, (len(x), 1)) if kind == "revenue" else 1.0
    world = World.of(x, mean, (rng.random((len(x), 1)) < mean) * basket, 100)
    if kind == "changing rules":
        world.taken[15_000:28_000, mean[0].argmax()] = mean[0].argmin()
    return world


def cities(rng: np.random.Generator) -> World:
    """20 offers near 6% over 100,000 rounds, with an effect for each of 2,000 cities and offers,
    and one for each of 20,000 users. The k-th city is met in proportion to 1/k."""
    shares = 1 / np.arange(1, 2001)
    city, user = (
        rng.choice(2000, 100_000, p=shares / shares.sum()),
        rng.integers(20_000, size=100_000),
    )
    effects = rng.normal(0, 0.7, (2000, 20))[city] + rng.normal(0, 0.5, (20_000, 1))[user]
    mean = expit(-3 + rng.normal(0, 0.3, 20) + effects)
    x = pd.DataFrame({"city": [f"c{i}" for i in city], "user": [f"u{i}" for i in user]})
    return World.of(x, mean, 1.0 * (rng.random((len(x), 1)) < mean), 100)


def movielens(path: Path, rng: np.random.Generator) -> World:
    """10,000 visits, each offered 10 films that the user has rated. A 4 or a 5 pays 1."""
    ratings, users, movies = bb.datasets.movielens(path)
    rated = ratings.groupby("user").indices
    visitors = rng.choice(ratings["user"], 10_000)
    rows = np.array([rng.choice(rated[user], 10, replace=False) for user in visitors])
    x = users.loc[visitors].assign(user=[f"u{user}" for user in visitors], job="j")
    x = x.assign(job=x.pop("job") + x.pop("occupation").astype(str)).reset_index(drop=True)
    items = pd.DataFrame(
        {"film": [f"f{i}" for i in movies.index], "genres": movies["genres"].values}
    )
    offers = movies.index.get_indexer(ratings["movie"])[rows]
    liked = 1.0 * (ratings["rating"].to_numpy()[rows] >= 4)
    return World.of(x, liked, liked, 1, items, offers)


def groups(data: Path) -> dict[str, dict[str, Callable[[np.random.Generator], World]]]:
    """Each group of worlds, in which a library has one setting."""
    paths = {p.name.split(".")[0]: p for p in sorted((data / "tables").glob("*.csv*"))}
    found: dict[str, Any] = {
        title: {name: functools.partial(table, path, is_ruled) for name, path in paths.items()}
        for title, is_ruled in [("plain tables", False), ("ruled tables", True)]
    }
    for kind in ("clicks", "revenue", "changing rules"):
        found[kind] = {kind: functools.partial(shop, kind)}
    found["city ids"] = {"cities": cities}
    return found | {"film ids": {"MovieLens": functools.partial(movielens, data / "ml-100k")}}
