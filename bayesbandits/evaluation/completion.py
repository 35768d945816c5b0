"""Stand-ins for missing rewards, which are taken to be missing at random.

That is: given the context, the proposal and what was taken, whether a reward is seen says
nothing about its value.
"""

from typing import NamedTuple

import numpy as np

from bayesbandits.data.actions import IS_UNKNOWN
from bayesbandits.data.logs import Events
from bayesbandits.evaluation.regression import Ridge, chances, design

FOLDS = 5
LEAST_CHANCE = 0.02  # a seen reward stands for at most 50 like it
LEAST_REWARDS = 10


class Completed(NamedTuple):
    """The rewards (n,) of some decisions, with none missing.

    Attributes:
        unbiased: m + seen · (reward − m) / chance, for the predicted reward m. Its mean is right
            if either m or the chance is. It is the reward itself in a log that lacks none.
        filled: The reward, or m where it is missing.
        chance: Of a reward like this one being seen.
        seen: Whether it was.
        fold: The fold (from 0) that the row is in; each is predicted from the others.
    """

    unbiased: np.ndarray
    filled: np.ndarray
    chance: np.ndarray
    seen: np.ndarray
    fold: np.ndarray


def complete(events: Events, rows: np.ndarray, seed: int) -> Completed:
    """Cross-fit the reward and its chance of being seen, on the decisions at `rows`."""
    reward = events.reward[rows]
    seen = ~np.isnan(reward)
    if seen.sum() < LEAST_REWARDS:
        raise ValueError(
            f"log has {seen.sum()} rewards among the {len(rows)} decisions to score. At least "
            f"{LEAST_REWARDS} are needed, and hundreds for a useful interval."
        )
    fold, order = np.empty(len(rows), int), np.random.default_rng(seed).permutation(len(rows))
    fold[order[np.argsort(seen[order], kind="stable")]] = np.arange(len(rows)) % FOLDS
    if seen.all():
        return Completed(reward, reward, np.ones(len(rows)), seen, fold)
    x, groupings = _circumstances(events, rows)
    finest, predicted, chance = groupings[-1], np.empty(len(rows)), np.empty(len(rows))
    for held in (fold == k for k in range(FOLDS)):
        train = ~held & seen
        model = Ridge(x[train], reward[train], finest[train], finest.max() + 1)
        predicted[held] = model.predict(x[held], finest[held])
        chance[held] = chances(x, groupings, seen, ~held)[held]
    filled = np.where(seen, reward, predicted)
    unbiased = predicted + (filled - predicted) / np.maximum(chance, LEAST_CHANCE)
    return Completed(unbiased, filled, chance, seen, fold)


def _circumstances(events: Events, rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """All that is known of a round but its reward: a design, and groupings, the finest last."""
    x, proposed, taken = events.features(rows), events.proposed[rows], events.taken[rows]
    fate = np.select([taken == proposed, taken == IS_UNKNOWN, taken < 0], [0, 1, 2], 3)
    if events.offers is not None:
        replacement = events.features(rows, np.where(taken < 0, proposed, taken))
        return design(np.hstack([x, replacement - x]))[0], [fate]
    taken = taken - taken.min()
    pair = np.unique(proposed * (taken.max() + 1) + taken, return_inverse=True)[1]
    return design(x)[0], [fate, proposed, taken, pair]
