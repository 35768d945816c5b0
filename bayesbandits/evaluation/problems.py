"""The reasons not to trust an estimate from a log."""

import numpy as np

from bayesbandits.estimation.completion import Completed
from bayesbandits.estimation.estimate import effective_size
from bayesbandits.estimation.overlap import weight_problem
from bayesbandits.estimation.regression import design
from bayesbandits.estimation.sample import Sample
from bayesbandits.evaluation.targets import Proposals

LEAST_EFFECTIVE_ROWS = 50
LEAST_CLUSTERS = 10
LEAST_UNUSUAL = 5  # rewards that differ from the commonest
RARELY_SEEN, MOST_RARELY_SEEN = 0.05, 0.02  # a chance, and the share of rounds that may have less
MOST_IMBALANCE, SURE = 0.1, 5  # in a feature's sds, and in standard errors
BLANK_ADVICE = "If a blank means 0, pass default_reward=0."
ZEROS_PROBLEM = (
    "Most rewards are blank and none is 0, as when only successes are reported. "
    f"{BLANK_ADVICE} If it means unknown, pass default_reward=np.nan."
)


def problems(
    target: Proposals,
    sample: Sample,
    rewards: Completed,
    trust_blanks: bool,
    compared: np.ndarray | None = None,
) -> list[str]:
    """Each in a sentence or two, with the fix.

    Args:
        trust_blanks: Whether the user says that no blank means 0.
        compared: (n,) the decisions behind the intervals, if they are more than the target's.
    """
    found = []
    if target.importance is not None:
        if problem := weight_problem(target.importance, sample.sampling):
            found.append(problem)
        elif feature := _unbalanced(target, sample):
            found.append(
                f"{feature!r} foretells the proposals in a way that the propensities do not. "
                "Either they are wrong, or it was filled in after deciding: pass context=[...]."
            )
    counted = target.agreement * sample.sampling.weight
    if (size := effective_rewards(target, sample)) < LEAST_EFFECTIVE_ROWS:
        found.append(
            f"Only {size:.0f} {'rewards' if sample.slates is None else 'slates'} in effect bear on "
            f"the target; at least {LEAST_EFFECTIVE_ROWS} are needed. Log more decisions, or "
            "explore more."
        )
    elif problem := cluster_problem(sample, counted):
        found.append(problem)
    unseen = counted @ (rewards.chance < RARELY_SEEN) / (counted.sum() or 1)
    if not trust_blanks and blanks_look_like_zeros(sample.reward, sample.sampling.weight, counted):
        found.append(ZEROS_PROBLEM)
    if unseen > MOST_RARELY_SEEN:
        found.append(
            f"{unseen:.0%} of the target's rounds are of a kind whose rewards are hardly ever "
            f"seen, so their worth is a guess. {BLANK_ADVICE}"
        )
    compared = counted > 0 if compared is None else compared
    if not found and _unusual(sample.reward[rewards.seen & compared]) < LEAST_UNUSUAL:
        found.append(
            f"Fewer than {LEAST_UNUSUAL} rewards differ from the rest, and they alone decide the "
            f"intervals. Log more decisions. {'' if rewards.seen.all() else BLANK_ADVICE}".strip()
        )
    return found


def cluster_problem(sample: Sample, counted: np.ndarray) -> str | None:
    """That there are too few clusters, if there are; each decision is `counted` (n,) times."""
    if (unit := sample.sampling.unit) is None:
        return None
    if (size := effective_size(np.bincount(unit, counted))) >= LEAST_CLUSTERS:
        return None
    return f"Only {size:.0f} clusters count, in effect; at least {LEAST_CLUSTERS} are needed."


def effective_rewards(target: Proposals, sample: Sample) -> float:
    """Kish's size of the rewards that bear on the target; in a log of slates, of those."""
    counted = target.agreement * sample.sampling.weight * ~np.isnan(sample.reward)
    if sample.slates is not None:
        counted = np.bincount(sample.slates.slate[sample.rows], counted)
    return effective_size(counted)


def blanks_look_like_zeros(reward: np.ndarray, *weights: np.ndarray) -> bool:
    """Whether most rewards are blank, under any of `weights`, and the rest keep clear of 0."""
    blank = np.isnan(reward)
    if blank.all() or not any(weight @ blank > weight.sum() / 2 for weight in weights):
        return False
    seen = reward[~blank]
    return bool(seen.all()) and not 0.1 < np.mean(seen > 0) < 0.9


def _unbalanced(target: Proposals, sample: Sample) -> str | None:
    """A feature whose mean under the importance weights is plainly not the target's."""
    x, center, scale = design(sample.features())
    if not len(center):
        return None
    weight, importance = sample.sampling.weight, target.agreement
    gaps = (weight @ target.x - weight.sum() * center) / scale - (weight * importance) @ x[:, 1:]
    j = int(np.abs(gaps).argmax())
    gap = sample.sampling.mean((target.x[:, j] - center[j]) / scale[j] - importance * x[:, j + 1])
    # A rare level that no large weight has met would seem sure by its own error alone.
    error = max(gap.standard_error, sample.sampling.mean(importance).standard_error)
    is_plain = abs(gap.value) > max(MOST_IMBALANCE, SURE * error)
    return sample.events.encoder.names[j] if is_plain else None


def _unusual(rewards: np.ndarray) -> int:
    return int(np.sum(rewards != np.median(rewards))) if len(rewards) else 0
