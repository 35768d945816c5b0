"""Stand-ins for missing rewards, which are taken to be missing at random.

That is: given the context, the proposal and what was taken, whether a reward is seen says
nothing about its value.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesbandits.data.actions import IS_UNKNOWN
from bayesbandits.estimation.regression import Ridge, chances, design
from bayesbandits.estimation.sample import Sample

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


def complete_rewards(sample: Sample, seed: int) -> Completed:
    """Cross-fit each decision's reward, and its chance of being seen."""
    import pandas

    seen = ~np.isnan(sample.reward)
    if seen.sum() < LEAST_REWARDS:
        raise ValueError(
            f"log has {seen.sum()} rewards among the {len(seen)} decisions to score. At least "
            f"{LEAST_REWARDS} are needed, and hundreds for a useful interval."
        )
    # Every fold gets its share of each action's rewards, however the actions are numbered.
    stratum = 2 * pandas.factorize(sample.proposed)[0] + seen
    fold, order = np.empty(len(seen), int), np.random.default_rng(seed).permutation(len(seen))
    fold[order[np.argsort(stratum[order], kind="stable")]] = np.arange(len(seen)) % FOLDS
    if seen.all():
        return Completed(sample.reward, sample.reward, np.ones(len(seen)), seen, fold)
    return complete(sample.reward, *_circumstances(sample), sample.sampling.weight, fold)


def complete(
    values: np.ndarray,
    x: np.ndarray,
    groupings: Sequence[np.ndarray],
    weight: np.ndarray,
    fold: np.ndarray,
) -> Completed:
    """The same for any `values` with gaps, from a design and groupings, the finest last."""
    seen, weight = ~np.isnan(values), weight / weight.mean()
    finest, predicted, chance = groupings[-1], np.empty(len(seen)), np.empty(len(seen))
    for held in (fold == k for k in range(FOLDS)):
        train = ~held & seen
        model = Ridge(x[train], values[train], finest[train], finest.max() + 1, weight[train])
        predicted[held] = model.predict(x[held], finest[held])
        chance[held] = chances(x, groupings, seen, weight * ~held)[held]
    filled = np.where(seen, values, predicted)
    unbiased = predicted + (filled - predicted) / np.maximum(chance, LEAST_CHANCE)
    return Completed(unbiased, filled, chance, seen, fold)


def _circumstances(sample: Sample) -> tuple[np.ndarray, list[np.ndarray]]:
    """All that is known of a round but its reward: a design, and groupings, the finest last."""
    x, proposed, taken = sample.features(), sample.proposed, sample.taken
    fate = np.select([taken == proposed, taken == IS_UNKNOWN, taken < 0], [0, 1, 2], 3)
    if sample.actions is None:
        replacement = sample.features(np.where(taken < 0, proposed, taken))
        return design(np.hstack([x, replacement - x]))[0], [fate]
    taken = taken - taken.min()
    pair = np.unique(proposed * (taken.max() + 1) + taken, return_inverse=True)[1]
    return design(x)[0], [fate, proposed, taken, pair]
