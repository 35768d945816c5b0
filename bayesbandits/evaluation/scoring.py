"""From a target's proposals to an `Evaluation`, of the whole log and of each segment."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bayesbandits.estimation.completion import LEAST_REWARDS, complete_rewards
from bayesbandits.estimation.regression import members
from bayesbandits.estimation.sample import Sample
from bayesbandits.evaluation.estimators import Score, score
from bayesbandits.evaluation.problems import effective_rewards, problems
from bayesbandits.evaluation.result import Evaluation, Scored
from bayesbandits.evaluation.targets import Proposals


def evaluation(
    target: Proposals, sample: Sample, names: Collection[str], seed: int, trust_blanks: bool
) -> Evaluation:
    """The estimates called `names`, and their problems."""
    rewards, sampling = complete_rewards(sample, seed), sample.sampling
    weighted = target.importance is not None
    return Evaluation(
        _scores=score(target, sample, rewards, names),
        _logged=Score(sampling.mean(rewards.unbiased), sampling.weight / sampling.weight.sum(), 0),
        decisions=len(sample),
        missing=sampling.mean(~rewards.seen).value,
        effective_sample_size=effective_rewards(target, sample) if weighted else np.nan,
        overlap=sampling.mean(target.agreement).value if weighted else np.nan,
        problems=tuple(problems(target, sample, rewards, trust_blanks)),
        still_open=sample.still_open,
        slots=1 if sample.slates is None else int(sample.slates.slot.max()) + 1,
        _scored=Scored(sample.rows, sample.reward, sampling),
    )


def with_segments(
    whole: Evaluation, by: str, target: Proposals, sample: Sample, seed: int, trust_blanks: bool
) -> Evaluation:
    """`whole`, with an evaluation for each value of the column `by`."""
    groups, segments = sample.groups(by), {}
    for code, kept in members(groups.codes):
        part = sample.take(kept)
        if (count := np.sum(~np.isnan(part.reward))) >= LEAST_REWARDS:
            found = evaluation(target.take(kept), part, whole.estimates, seed, trust_blanks)
        else:
            nothing = np.full(len(part), np.nan)
            unknown = Score(part.sampling.mean(nothing), nothing, np.nan)
            found = Evaluation(
                dict.fromkeys(whole.estimates, unknown),
                unknown,
                *(len(part), 1 - count / len(part), np.nan, np.nan),
                (f"There are only {count} rewards. Join it to another segment.",),
                Scored(part.rows, part.reward, part.sampling),
            )
        segments[groups.labels[code]] = found
    own = [
        f"Where {by} is {label!r}: {problem}"
        for label, found in segments.items()
        for problem in found.problems
        if problem not in whole.problems
    ]
    return replace(whole, by=by, segments=segments, problems=(*whole.problems, *own))
