"""The MovieLens problem of "Non-Compliant Bandits", section 5.5."""

import os
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits import _checks, datasets
from bayesbandits._backend import once
from bayesbandits.envs.factorisation import factorise
from bayesbandits.envs.overriding import BASIC_COMPLIANCE, Overriding, basic_compliance
from bayesbandits.envs.suppression import RULES, suppressed


@dataclass(frozen=True, eq=False)
class Recommender(Overriding):
    """Make one with `movielens`.

    Attributes:
        users: The factors U.
        movies: The factors V.
        flags: Under a rule, which users and which films it keeps apart.
    """

    users: np.ndarray = field(repr=False)
    movies: np.ndarray = field(repr=False)
    n_actions: int
    compliance: str
    flags: tuple[np.ndarray, np.ndarray] | None = field(default=None, repr=False)
    takes_any_key = True

    def reset(self, key: Array) -> dict[str, Array]:
        rank = self.users.shape[1]
        return {"reward": jnp.eye(rank).ravel(), "compliance": jax.random.normal(key, (rank**2,))}

    def actions(self, world: dict[str, Array], t: Array, key: Array) -> tuple[Array, Array, Array]:
        uniform = once(jax.random.uniform(key, (self.n_actions + 1,)))
        i = (uniform[0] * len(self.users)).astype(int)
        j = (uniform[1:] * len(self.movies)).astype(int)
        user, movies = jnp.asarray(self.users)[i], jnp.asarray(self.movies)[j]
        x = (user[None, :, None] * movies[:, None, :]).reshape(self.n_actions, -1)
        if self.flags is None:
            return x, movies @ user, basic_compliance(self.compliance, x, world["compliance"])
        blocked = jnp.asarray(self.flags[0])[i] & jnp.asarray(self.flags[1])[j]
        return x, movies @ user, (~blocked).astype(float)


def movielens(
    path: str | os.PathLike[str], compliance: str = "stochastic", actions: int = 100, rank: int = 5
) -> Recommender:
    """Recommend one of `actions` random films to a random user.

    The ratings are completed as U Vᵀ. Film j has the features vec(U_i V_jᵀ) for user i and the
    mean reward U_i·V_j, which is seen with noise of sd 0.5. Films are drawn with replacement.

    Args:
        path: MovieLens 1M or 100K, as `bb.datasets.movielens` takes it.
        compliance: "full", "stochastic" or "deterministic", as in `synthetic`; or a rule.
            "age" suppresses children's films for adults. "activity" and "lapse" suppress half of
            all pairs: the films with the highest first factor, for the users predicted to be the
            most active or the least likely to lapse.
        actions: The candidates in a round.
        rank: The rank of the completion; there are rank² features.

    Examples:
        >>> env = bb.envs.movielens("ml-1m.zip", compliance="age")  # doctest: +SKIP
    """
    _checks.one_of("compliance", compliance, BASIC_COMPLIANCE + RULES)
    actions, rank = _checks.count("actions", actions, least=2), _checks.count("rank", rank)
    data = datasets.movielens(path)
    ratings = data.ratings
    users, movies = (ratings[name].factorize(sort=True)[0] for name in ("user", "movie"))
    factors = factorise(users, movies, ratings["rating"].to_numpy(float), rank)
    flags = suppressed(compliance, data, *factors) if compliance in RULES else None
    return Recommender(*factors, actions, compliance, flags)
