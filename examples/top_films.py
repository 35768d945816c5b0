"""Recommend three films at a time, with ids, genres and an age rule, on MovieLens.

    python examples/top_films.py ml-100k

Each visitor is offered 20 films that they have rated, and clicks one that they rated 4 or 5, if
they look at its slot. A rule takes horror and crime away from those under 21. The data: Harper
and Konstan (2015), https://grouplens.org/datasets/movielens/.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import bayesbandits as bb

SEEN = (1.0, 0.5, 0.25)  # how often each slot is looked at, which the agent is not told
ADULT = {"Horror", "Crime"}


def recommend(path: Path, visits: int, seed: int = 0) -> tuple[bb.Agent, pd.DataFrame]:
    """The agent, and for each visit its expected clicks, those of random slates, and its blocks."""
    ratings, users, movies = bb.datasets.movielens(path)
    films = movies[["genres"]].assign(film=movies.index)
    people = users.assign(user=users.index, occupation=users.occupation.astype(str))
    by_user, rng = dict(list(ratings.groupby("user"))), np.random.default_rng(seed)
    agent = bb.Agent(bb.CompTS(), categorical=["user", "film", "occupation"], seed=seed)
    results = []
    for user in rng.choice(ratings.user, visits):
        rated = by_user[user].sample(20, random_state=rng).set_index("movie").rating
        offered, person = films.loc[rated.index], people.loc[user].to_dict()
        is_banned = offered.genres.map(ADULT.intersection).astype(bool) & (person["age"] < 21)
        worth = (rated >= 4) & ~is_banned
        slate = agent.decide_top(3, person, candidates=offered)
        for decision, seen in zip(slate, SEEN, strict=True):
            taken = bb.BLOCKED if is_banned[decision.action] else decision.action
            click = worth[decision.action] and rng.random() < seen
            agent.observe(decision, taken=taken, reward=float(click))
        chosen = [decision.action for decision in slate]
        results.append(
            [
                worth[chosen] @ SEEN,
                worth.mean() * sum(SEEN),
                is_banned[chosen].sum(),
                3 * is_banned.mean(),
            ]
        )
    return agent, pd.DataFrame(
        results, columns=["clicks", "clicks at random", "blocks", "blocks at random"]
    )


def main() -> None:
    """Print how each quarter of the visits went, and what the ids turned out to matter for."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="MovieLens 100K or 1M")
    parser.add_argument("--visits", type=int, default=4000)
    args = parser.parse_args()
    agent, results = recommend(args.data, args.visits)
    print(results.groupby(4 * results.index // len(results) + 1).mean().round(3))
    print(agent.weights()["mean"].filter(like="sd(").round(2))


if __name__ == "__main__":
    main()
