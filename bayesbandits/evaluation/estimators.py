"""The four estimators of a policy's value."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from bayesbandits.estimation.completion import FOLDS, Completed
from bayesbandits.estimation.estimate import Estimate
from bayesbandits.estimation.regression import Ridge, design
from bayesbandits.estimation.sample import Sample
from bayesbandits.evaluation.targets import Proposals

ESTIMATORS = ("doubly_robust", "snips", "ips", "direct")


class Scores(NamedTuple):
    """A target's value by each estimator.

    Attributes:
        pull: (n,) how much each decision's reward counts, relative to its share of the log.
    """

    estimates: dict[str, Estimate]
    pull: np.ndarray


def score(target: Proposals, sample: Sample, rewards: Completed, names: Collection[str]) -> Scores:
    """The estimates called `names`. All but "direct" need the target's importance weights."""
    y, sampling, n_groups = rewards.unbiased, sample.sampling, target.shares.shape[1]
    group = np.zeros(len(y), int) if sample.actions is None else sample.proposed
    share = sampling.weight / sampling.weight.sum()
    slot = np.zeros(len(y), int) if sample.slates is None else sample.slates.slot[sample.rows]
    slots = slot[:, None] == np.arange(1, slot.max() + 1)
    x, center, scale = design(np.hstack([sample.features(), slots]))
    wanted = np.column_stack([np.ones(len(y)), (np.hstack([target.x, slots]) - center) / scale])
    predicted, fitted = np.empty(len(y)), np.empty(len(y))
    for held in (rewards.fold == k for k in range(FOLDS)):
        model = Ridge(x[~held], y[~held], group[~held], n_groups, share[~held])
        predicted[held] = np.sum(target.shares[held] @ model.weights * wanted[held], axis=1)
        fitted[held] = model.predict(x[held], group[held])
    reach = np.ones(len(y))
    if target.earlier is not None:
        predicted, reach = _after_own_slots(predicted, target.earlier, slot, share)

    found, pull = {}, target.importance
    if "direct" in names:
        # This estimate is linear in the rewards, through the fit; that is most of its error.
        query = target.shares.T @ (wanted * (share * reach)[:, None])
        leverage, value = Ridge(x, y, group, n_groups, share).leverage(query), share @ predicted
        influence = share * (predicted - value) + leverage * (y - fitted)
        found["direct"] = sampling.estimate(value, influence)
        pull = leverage / share if pull is None else pull
    if (weight := target.importance) is not None:
        found["doubly_robust"] = sampling.mean(predicted + weight * (y - fitted))
        found["ips"], found["snips"] = sampling.mean(weight * y), sampling.mean(y, among=weight)
    assert pull is not None
    return Scores({name: found[name] for name in names}, pull)


def _after_own_slots(
    predicted: np.ndarray, earlier: np.ndarray, slot: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Predictions for each slot as if the target had filled those before it, and their weights.

    The target is asked what it would add to the *logged* slots. Those it would not have chosen
    count for nothing, and the rest for more, about each slot's mean so as to add little noise.
    """
    with np.errstate(all="ignore"):
        totals = np.bincount(slot, share * earlier)
        reach = earlier * (np.bincount(slot, share) / totals)[slot]
        mean = (np.bincount(slot, share * earlier * predicted) / totals)[slot]
    return mean + reach * (predicted - mean), reach
