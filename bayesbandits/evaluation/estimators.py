"""The four estimators of a policy's value."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesbandits.estimation.completion import Completed
from bayesbandits.estimation.estimate import Estimate, effective_size
from bayesbandits.estimation.regression import Ridge, design, fold_weights
from bayesbandits.estimation.sample import Sample
from bayesbandits.evaluation.targets import Proposals

ESTIMATORS = ("doubly_robust", "snips", "ips", "direct")
TRUSTED_ROWS = 50  # rewards in effect, at which the floor under an error has faded by half


class Score(NamedTuple):
    """An estimate that is linear in the rewards.

    Attributes:
        pull: (n,) how much it moves with each reward.
        noise: The sd of a typical reward about its prediction, over the whole log.
    """

    estimate: Estimate
    pull: np.ndarray
    noise: float

    def less(self, other: "Score") -> "Score":
        """The difference from an estimate on the same decisions."""
        noise = max(self.noise, other.noise)
        return Score(self.estimate - other.estimate, self.pull - other.pull, noise)

    def guarded(self, anytime: bool) -> Estimate:
        """The estimate, with an error no smaller than rewards of the typical noise would give it.

        A few rewards can be alike by chance, and a learner then stops proposing their action, so
        that nothing corrects them. The floor fades as rewards add up. For intervals that must hold
        at `anytime` it stays, since those must get through every early run of bad luck.
        """
        squares = self.pull**2
        fading = 1 if anytime else TRUSTED_ROWS / (TRUSTED_ROWS + effective_size(squares))
        lack = fading * self.noise**2 * squares.sum() - self.estimate.standard_error**2
        return replace(self.estimate, doubt=lack**0.5) if lack > 0 else self.estimate


def score(
    target: Proposals, sample: Sample, rewards: Completed, names: Collection[str]
) -> dict[str, Score]:
    """The estimates called `names`. All but "direct" need the target's importance weights."""
    y, sampling, n_groups = rewards.unbiased, sample.sampling, target.shares.shape[1]
    group = np.zeros(len(y), int) if sample.actions is None else sample.proposed
    share = sampling.weight / sampling.weight.sum()
    slot = np.zeros(len(y), int) if sample.slates is None else sample.slates.slot[sample.rows]
    slots = slot[:, None] == np.arange(1, slot.max() + 1)
    x, center, scale = design(np.hstack([sample.features(), slots]))
    wanted = np.column_stack([np.ones(len(y)), (np.hstack([target.x, slots]) - center) / scale])
    fits = fold_weights(x, y, group, n_groups, share, rewards.fold)
    predicted, fitted = np.empty(len(y)), np.einsum("nd,nd->n", x, fits[rewards.fold, group])
    for k, weights in enumerate(fits):
        held = np.flatnonzero(rewards.fold == k)
        predicted[held] = np.einsum("nd,nd->n", target.shares[held] @ weights, wanted[held])
    reach = np.ones(len(y))
    if target.earlier is not None:
        predicted, reach = _after_own_slots(predicted, target.earlier, slot, share)

    # The fit depends on the rewards too. That is most of the direct estimate's error, and it
    # counts in the doubly robust one as far as the weights leave proposals unaccounted for.
    model, residual = Ridge(x, y, group, n_groups, share), y - fitted
    query = target.shares.T @ (wanted * (share * reach)[:, None])
    found: dict[str, tuple[Estimate, np.ndarray]] = {}

    def through_fit(terms: np.ndarray, query: np.ndarray) -> tuple[Estimate, np.ndarray]:
        value, leverage = share @ terms, model.leverage(query)
        return sampling.estimate(value, share * (terms - value) + leverage * residual), leverage

    if "direct" in names:
        found["direct"] = through_fit(predicted, query)
    if (weight := target.importance) is not None:
        pull = share * weight
        for k, rows in model.rows.items():
            query[k] -= pull[rows] @ x[rows]
        estimate, leverage = through_fit(predicted + weight * residual, query)
        found["doubly_robust"] = estimate, pull + leverage
        found["ips"] = sampling.mean(weight * y), pull
        found["snips"] = sampling.mean(y, among=weight), pull / (pull.sum() or np.nan)
    noise = float(share**2 @ residual**2 / (share @ share)) ** 0.5
    return {name: Score(*found[name], noise) for name in names}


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
