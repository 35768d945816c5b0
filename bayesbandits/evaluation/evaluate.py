"""`bb.evaluate`: what an agent, a policy or a fixed rule would have earned in a log."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.agent.agent import Agent
from bayesbandits.data.tables import column_name
from bayesbandits.estimation.reading import Reading
from bayesbandits.estimation.sample import Sample
from bayesbandits.evaluation import targets
from bayesbandits.evaluation.agents import inspected
from bayesbandits.evaluation.estimators import ESTIMATORS
from bayesbandits.evaluation.result import Evaluation
from bayesbandits.evaluation.scoring import evaluation, with_segments
from bayesbandits.policies.base import Policy, check_policy
from bayesbandits.policies.uniform import Uniform


def evaluate(
    target: Any,
    log: Any,
    *,
    propensity: str | float = "propensity",
    estimators: Sequence[str] = ESTIMATORS,
    default_reward: float | None = None,
    weight: str | None = None,
    cluster: str | None = None,
    by: str | None = None,
    skip: float | None = None,
    actions: Any = None,
    categorical: Any = None,
    allow_missing: Any = False,
    assume_complied: bool = False,
    seed: int = 0,
    **columns: Any,
) -> Evaluation:
    """Estimate the mean reward that `target`'s proposals would deliver, overrides included.

    Rows are weighted by the action *proposed*, which was randomised, never by the one taken.
    Missing rewards are taken to be missing at random given the context and both actions. The
    result lists, and a warning repeats, any reason not to trust it.

    Args:
        target: One of these.
            An agent, scored as it is now. It must not have learned from the rows scored.
            A policy, which learns from the rows skipped and is scored on the rest.
            A fixed rule: one action, an action for each row, or probabilities (n, K) whose
            columns are named, or follow `actions`, the sorted labels or each row's candidates.
            For a log of slates, also a list with an action for each slot.
        log: A table of decisions, oldest first, as `Agent.fit` takes it.
        propensity: The column of the logged proposals' probabilities, or one number for all.
        estimators: Some of "doubly_robust", "snips", "ips" and "direct". Only the last does
            without propensities.
        default_reward: What a blank reward means, such as 0 where only purchases are reported.
            None: an agent's own default, and otherwise that it is missing. NaN says the latter.
        weight: The column that says how many decisions each row stands for.
        cluster: The column of users, or whatever else recurs and makes its rows alike.
        by: A column, known before deciding, for each of whose values to give an estimate too.
        skip: The share of the oldest rows not to score. None: half for a policy that learns,
            and otherwise none.
        actions: The named actions. None: those that the log proposes, unless it has candidates.
        categorical: As for `Agent`. An agent as target brings its own, as it does `actions`.
        allow_missing: Likewise.
        assume_complied: Likewise. Only a policy that learns needs a column of actions taken.
        seed: The seed of the folds and of the target's draws.
        columns: What the log's columns are called, as in `Agent.fit`: `context`, `proposed`,
            `taken`, `reward`, `reason`, `id`, `candidates`, `candidate` and `features`.

    Examples:
        >>> log = {"proposed": ["a", "b"] * 100, "reward": [1, 0, 0, 0] * 50}
        >>> round(bb.evaluate("a", log, propensity=0.5).value, 2)
        0.5
    """
    seed, names = _checks.count("seed", seed, least=0), _check_estimators(estimators)
    if isinstance(target, type):
        check_policy("target", target)
    if callable(target) and not isinstance(target, Policy):
        raise TypeError(f"target is the function {target!r}. Pass what it proposes for each row.")
    learns = isinstance(target, Policy) and not isinstance(target, Uniform)
    skip = (0.5 if learns else 0.0) if skip is None else _checks.finite("skip", skip)
    if not 0 <= skip < 1:
        raise ValueError(f"skip must be a share from 0 to below 1, got {skip!r}.")
    options = categorical, allow_missing, assume_complied or not learns
    reading = Reading(columns, actions, *options, default_reward, weight, cluster, by)

    def ask(choose: targets.Chooser, sample: Sample) -> targets.Proposals:
        needs = (
            "Without them IPS, SNIPS and doubly robust cannot be had, only estimators=['direct']."
        )
        chances = None if names == ["direct"] else sample.propensities(propensity, needs)
        return targets.proposals(choose, sample, chances)

    if learns:
        target = _trained(target, reading, log, skip, seed)
    elif isinstance(target, Agent) and (
        actions is not None or categorical is not None or allow_missing is not False
    ):
        raise ValueError("An agent has its own actions, categorical and allow_missing.")
    if isinstance(target, Agent):
        with inspected(target) as agent:
            sample = _scored(reading.sample(log, agent.habits), skip)
            if not learns:
                _refuse_learned(agent.learned(sample.events)[sample.rows])
            proposed = ask(agent.chooser(sample, seed), sample)
    else:
        sample = _scored(reading.sample(log), skip)
        is_uniform = isinstance(target, Uniform)
        choose = targets.uniform_chooser if is_uniform else targets.fixed_chooser(target, sample)
        proposed = ask(choose, sample)

    result = evaluation(proposed, sample, names, seed, reading.blanks_are_missing)
    if by is not None:
        result = with_segments(result, by, proposed, sample, seed, reading.blanks_are_missing)
    if not result.ok:
        warnings.warn(f"Do not trust this evaluation. {' '.join(result.problems)}", stacklevel=2)
    return result


def _check_estimators(names: Any) -> list[str]:
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in names or [None]:
        _checks.one_of("Each of estimators", name, ESTIMATORS)
    return names


def _scored(sample: Sample, skip: float) -> Sample:
    """The newest decisions, less a slate that the start of the log or of that part cuts in two."""
    if skip:
        sample = sample.take(np.arange(int(skip * len(sample)), len(sample)))
    if not len(sample):
        raise ValueError("log has no decisions whose reward window has closed.")
    if sample.slates is None:
        return sample
    whole = sample.slates.are_whole(sample.rows)
    if (broken := len(np.unique(sample.slates.slate[sample.rows[~whole]]))) > 1:
        raise ValueError(
            f"{broken:,} slates of log lack a slot or have one twice. Keep or drop slates whole, "
            "with their rows together and blanks for missing rewards."
        )
    return sample.take(whole)


def _trained(policy: Policy, reading: Reading, log: Any, skip: float, seed: int) -> Agent:
    """A new agent that has learned the oldest decisions, read as the rest will be."""
    sample = reading.sample(log)
    agent = Agent(
        policy,
        None if sample.actions is None else sample.actions.labels,
        seed=seed,
        categorical=reading.categorical,
        allow_missing=reading.allow_missing,
        assume_complied=reading.assume_complied,
    )
    if len(old := sample.take(np.arange(int(skip * len(sample))))):
        columns = {**reading.columns, "context": old.events.encoder.context.names}
        table = dict(old.events.table.take(old.rows).sources)
        table[column_name(columns.get("reward", "reward"))] = old.reward
        table[weight := reading.weight or "row_weight"] = old.sampling.weight
        agent.fit(table, weight=weight, **columns)
    return agent


def _refuse_learned(learned: np.ndarray) -> None:
    if learned.any():
        raise ValueError(
            f"The agent has learned from {learned.sum():,} of the {len(learned):,} decisions to "
            "score, which would flatter it. Pass later decisions, or a copy of the agent from "
            "before these, or agent.policy, which is trained on half and scored on the rest."
        )
