"""`bb.effect`: what proposing one action rather than another does, and what taking it does."""

import textwrap
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.data.actions import IS_UNKNOWN, Label, LabelReader
from bayesbandits.data.cells import plain
from bayesbandits.data.messages import listed
from bayesbandits.estimation.completion import LEAST_REWARDS, complete, complete_rewards
from bayesbandits.estimation.estimate import Estimate, ratio
from bayesbandits.estimation.reading import Reading
from bayesbandits.estimation.regression import design
from bayesbandits.estimation.sample import Sample
from bayesbandits.evaluation.agents import sample_of
from bayesbandits.evaluation.estimators import Score, score
from bayesbandits.evaluation.problems import problems
from bayesbandits.evaluation.result import Scored
from bayesbandits.evaluation.sensitivity import Sensitivity
from bayesbandits.evaluation.targets import Proposals

if TYPE_CHECKING:
    import pandas

STRONG = 10**0.5  # standard errors by which the share of compliers must clear 0: an F of 10
MOST_DIVERTED = 0.02  # of the compliers' share, which the proposal may move to third outcomes


@dataclass(frozen=True, eq=False, repr=False)
class Effect:
    """What `bb.effect` found.

    Attributes:
        action: The action in question.
        baseline: The one that it is compared with.
        compliers: The share of rounds that take `action` if it is proposed, and otherwise do not.
        decisions: The number in which both were allowed.
        missing: The share of them without a reward.
        problems: The reasons not to trust the estimates.

    Examples:
        >>> log = {"proposed": ["new", "old"] * 200, "taken": ["new", "old", "old", "old"] * 100}
        >>> found = bb.effect(log | {"reward": [3, 1, 1, 1] * 100}, "new", propensity=0.5)
        >>> found.baseline, found.summary().index.tolist()
        ('old', ['proposed', 'complier'])
    """

    action: Label
    baseline: Label
    _proposed: Score
    compliers: Estimate
    decisions: int
    missing: float
    problems: tuple[str, ...]
    _scored: Scored
    _ignored: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    @property
    def assumptions(self) -> list[str]:
        """What the estimates rest on, and no log can prove."""
        found = ["The proposals were drawn at random, with the propensities given."]
        if self.missing:
            but = f" (without the lists in {', '.join(self._ignored)})" * bool(self._ignored)
            found.append(
                f"Rewards are missing at random, given the context{but} and both actions. "
                "sensitivity() shows how much that matters."
            )
        return [
            *found,
            "For compliers: a proposal changes the reward only by changing what is taken.",
            f"For compliers: no round takes {self.action!r} just because {self.baseline!r} was "
            "proposed.",
        ]

    def summary(self, interval: float = 0.95, *, anytime: bool = False) -> "pandas.DataFrame":
        """The rows "proposed" and "complier": value, se, and the interval from low to high.

        The complier effect is the first over the share of compliers. Its interval is unbounded if
        that share could be 0.

        Args:
            interval: The confidence level.
            anytime: Give wider intervals that hold however often you look as the log grows.
        """
        import pandas

        how = _checks.fraction("interval", interval), anytime
        proposed = self._proposed.guarded(anytime)
        rows = [proposed.row(*how), ratio(proposed, self.compliers, *how)]
        return pandas.DataFrame(rows, pandas.Index(["proposed", "complier"], name="effect"))

    def sensitivity(self, interval: float = 0.95) -> Sensitivity:
        """How unlike the seen rewards the missing ones must be to overturn both effects' sign."""
        (_, reward, sampling), pull = self._scored, self._proposed.pull
        pulls = np.maximum(pull, 0), np.maximum(-pull, 0)
        return Sensitivity.of(self._proposed.guarded(False), reward, sampling, *pulls, interval)

    def __repr__(self) -> str:
        low, high = np.clip(self.compliers.interval(), -1, 1)
        notes = [
            f"Compliers are {self.compliers.value:.1%} ({low:.1%} to {high:.1%}): the rounds that "
            f"take {self.action!r} only if it is proposed.",
            "It assumes:",
            *(f"- {assumption}" for assumption in self.assumptions),
            *(f"Problem: {problem}" for problem in self.problems),
        ]
        lines = [
            f"The effect of {self.action!r} rather than {self.baseline!r}, on {self.decisions:,} "
            f"decisions, {self.missing:.1%} without a reward",
            self.summary().to_string(float_format="{:.4g}".format),
            *(textwrap.fill(note, 96, subsequent_indent="  ") for note in notes),
        ]
        return "\n".join(lines)


def effect(
    log: Any,
    action: Label,
    baseline: Label | None = None,
    *,
    propensity: str | float = "propensity",
    default_reward: float | None = None,
    weight: str | None = None,
    cluster: str | None = None,
    actions: Any = None,
    categorical: Any = None,
    assume_complied: bool = False,
    seed: int = 0,
    **columns: Any,
) -> Effect:
    """Estimate the effect of proposing `action` rather than `baseline`, and that of taking it.

    What is taken is not randomised, so comparing by it misleads. The proposal is, and serves as
    the instrument: the complier effect is the effect of the proposal on the reward, over its
    effect on taking `action` (Wald's ratio). Both are doubly robust, and adjust for the context
    and for missing rewards. Only decisions that allowed both actions count.

    Args:
        log: A table of decisions, or an agent that recorded its propensities.
        action: A named action.
        baseline: Another. None: the other one, if there are only two.

    The other arguments are those of `bb.evaluate`.

    Examples:
        >>> log = {"proposed": ["new", "old"] * 200, "taken": ["new", "old", "old", "old"] * 100}
        >>> log["reward"] = [3, 1, 1, 1] * 100
        >>> bb.effect(log, "new", propensity=0.5).summary()["value"].round(2).tolist()
        [1.0, 2.0]
    """
    options = actions, categorical, True, assume_complied, default_reward, weight, cluster
    reading = Reading(columns, *options, replacements=True)
    sample = replace(sample_of(log, reading), slates=None)  # each slot is a trial of its own
    labels, pair = _pair(sample, action, baseline)
    sample = sample.take(sample.allowed()[:, pair].all(axis=1))
    rewards = complete_rewards(sample, _checks.count("seed", seed, least=0))
    chance, x = sample.propensities(propensity, "An effect needs them."), sample.features()

    def always(mix: np.ndarray) -> Proposals:
        logged, shares = mix[sample.proposed], np.broadcast_to(mix, (len(x), len(mix)))
        return Proposals(logged, x, shares, logged / chance)

    arms = np.eye(len(labels))[pair]
    contrast, compared = always(arms[0] - arms[1]), np.isin(sample.proposed, pair)

    def moved(values: np.ndarray) -> Score:
        """The effect of the proposal on values (n,) that may have gaps."""
        if np.isnan(values).any():
            fit = design(x)[0], [sample.proposed], sample.sampling.weight, rewards.fold
            values = complete(values, *fit).unbiased
        scores = score(contrast, sample, rewards._replace(unbiased=values), ["doubly_robust"])
        return scores["doubly_robust"]

    known = np.where(sample.taken == IS_UNKNOWN, np.nan, 1.0)
    if np.nansum(known) < LEAST_REWARDS:
        raise ValueError(
            f"log says what was taken in only {np.nansum(known):.0f} decisions. Fill that column "
            "in, or drop it and pass assume_complied=True."
        )
    compliers, third = (
        moved(known * (sample.taken == pair[0])).estimate,
        known * ~np.isin(sample.taken, pair),
    )
    found = [
        problem.replace("the target", repr(labels[k]))
        for k, arm in zip(pair, arms, strict=True)
        for problem in problems(always(arm), sample, rewards, reading.blanks_are_missing, compared)
    ]
    found += _instrument_problems(compliers, moved(third).estimate if np.nansum(third) else None)
    result = Effect(
        *(labels[pair[0]], labels[pair[1]], moved(rewards.unbiased), compliers, len(sample)),
        sample.sampling.mean(~rewards.seen).value,
        tuple(dict.fromkeys(found)),
        Scored(sample.rows, sample.reward, sample.sampling),
        sample.ignored,
    )
    if not result.ok:
        warnings.warn(f"Do not trust this effect. {' '.join(result.problems)}", stacklevel=2)
    return result


def _pair(sample: Sample, action: Any, baseline: Any) -> tuple[list[Label], list[int]]:
    """All the labels, and the positions of the two to compare."""
    if sample.actions is None:
        raise ValueError("This log has candidates. Compare two rules for them with bb.evaluate.")
    labels, proposed = list(sample.actions.labels), np.unique(sample.proposed).tolist()

    def position(argument: str, label: Any) -> int:
        try:
            return LabelReader(labels).proposed(plain(label))
        except (ValueError, TypeError):
            raise ValueError(
                f"{argument} must be one of {listed(labels)}, got {label!r}."
            ) from None

    first = position("action", action)
    others = [k for k in proposed if k != first]
    if baseline is None and len(others) != 1:
        raise ValueError(f"Say which of {listed(labels)} to compare with, as baseline=.")
    second = others[0] if baseline is None else position("baseline", baseline)
    if first == second or not {first, second} <= set(proposed):
        raise ValueError(
            f"action and baseline must be two of the actions that log proposes, "
            f"{listed(labels[k] for k in proposed)}; got {labels[first]!r} and {labels[second]!r}."
        )
    return labels, [first, second]


def _instrument_problems(compliers: Estimate, diverted: Estimate | None) -> list[str]:
    """Why the complier effect is not pinned down, or is not that of one action against another."""
    found = []
    if not compliers.value > STRONG * compliers.standard_error:
        found.append(
            f"Proposing the action raises the share that takes it by only {compliers.value:.1%} "
            f"(se {compliers.standard_error:.1%}). Read the complier effect's interval, not its "
            "value. The effect of the proposal stands."
        )
    if diverted is not None and abs(diverted.value) > max(
        3 * diverted.standard_error, MOST_DIVERTED * abs(compliers.value)
    ):
        found.append(
            f"Proposing the action changes the share that takes neither of the two by "
            f"{diverted.value:+.1%}. The complier effect counts those rounds as taking the "
            "baseline; if they are worth the same, write that in the log. The effect of the "
            "proposal stands."
        )
    return found
