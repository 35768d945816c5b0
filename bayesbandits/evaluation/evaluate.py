"""`bb.evaluate`: what an agent, a policy or a fixed rule would have earned in a log."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.agent import fitting
from bayesbandits.agent.agent import Agent, inspecting
from bayesbandits.agent.settings import Settings
from bayesbandits.data.logs import Events, read_log
from bayesbandits.evaluation import estimators as formulas
from bayesbandits.evaluation import reading, targets
from bayesbandits.evaluation.completion import complete
from bayesbandits.evaluation.estimators import ESTIMATORS, Estimate
from bayesbandits.evaluation.result import Evaluation
from bayesbandits.evaluation.targets import Proposals
from bayesbandits.policies.base import Policy, check_policy
from bayesbandits.policies.uniform import Uniform

LEAST_SUPPORT = 3  # rows behind a standard error


def evaluate(
    target: Any,
    log: Any,
    *,
    propensity: str | float = "propensity",
    estimators: Sequence[str] = ESTIMATORS,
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
        log: A table of decisions, oldest first, as `Agent.fit` takes it.
        propensity: The column of the logged proposals' probabilities, or one number for all.
        estimators: Some of "doubly_robust", "snips", "ips" and "direct". Only the last does
            without propensities.
        skip: The share of the oldest rows not to score. None: half for a policy that learns,
            and otherwise none.
        actions: The named actions. None: those that the log proposes, unless it has candidates.
        categorical: As for `Agent`. An agent as target brings its own, as it does `actions`.
        allow_missing: Likewise.
        assume_complied: Likewise. Only a policy that learns needs a column of actions taken.
        seed: The seed of the folds and of the target's draws.
        columns: What the log's columns are called, as in `Agent.fit`: `context`, `proposed`,
            `taken`, `reward`, `id`, `candidates`, `candidate` and `features`.
    """
    reading.check_columns(columns)
    seed, names = _checks.count("seed", seed, least=0), _check_estimators(estimators)
    if isinstance(target, type):
        check_policy("target", target)
    if callable(target) and not isinstance(target, Policy):
        raise TypeError(f"target is the function {target!r}. Pass what it proposes for each row.")
    learns = isinstance(target, Policy) and not isinstance(target, Uniform)
    skip = (0.5 if learns else 0.0) if skip is None else _checks.finite("skip", skip)
    if not 0 <= skip < 1:
        raise ValueError(f"skip must be a share from 0 to below 1, got {skip!r}.")
    options = {"categorical": categorical, "allow_missing": allow_missing}

    if isinstance(target, Agent):
        if actions is not None or categorical is not None or allow_missing is not False:
            raise ValueError("An agent has its own actions, categorical and allow_missing.")
        events, rows, proposed = _ask_agent(target, log, skip, seed, columns, fresh=False)
    else:
        settings = Settings(assume_complied=assume_complied or not learns, **options)
        events, named = reading.read(log, actions, settings, columns)
        rows = _scored(events, skip)
        if learns:
            labels = None if named is None else named.labels
            agent = Agent(target, labels, seed=seed, assume_complied=assume_complied, **options)
            if rows[0]:
                agent.fit(dict(events.table.take(np.arange(rows[0])).sources), **columns)
            events, rows, proposed = _ask_agent(agent, log, skip, seed, columns, fresh=True)
        elif isinstance(target, Uniform):
            proposed = targets.proposals(targets.uniform_chooser, events, named, rows)
        else:
            choose = targets.fixed_chooser(target, events, named)
            proposed = targets.proposals(choose, events, named, rows)

    weight = None
    if names != ["direct"]:
        needs = (
            "Without them IPS, SNIPS and doubly robust cannot be had, only estimators=['direct']."
        )
        weight = proposed.logged / reading.propensities(events, propensity, needs)[rows]
    result = _estimate(events, rows, proposed, weight, names, seed)
    if not result.ok:
        warnings.warn(f"Do not trust this evaluation. {' '.join(result.problems)}", stacklevel=2)
    return result


def _check_estimators(names: Any) -> list[str]:
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in names or [None]:
        _checks.one_of("Each of estimators", name, ESTIMATORS)
    return names


def _scored(events: Events, skip: float) -> np.ndarray:
    if not len(events):
        raise ValueError("log has no decisions.")
    return np.arange(int(skip * len(events)), len(events))


def _ask_agent(
    agent: Agent, log: Any, skip: float, seed: int, columns: dict[str, Any], *, fresh: bool
) -> tuple[Events, np.ndarray, Proposals]:
    """The log as the agent reads it, the rows to score, and what it would propose there."""
    with inspecting(agent) as state:
        events = read_log(log, state.encoder, state.actions, assume_complied=True, **columns)
        rows = _scored(events, skip)
        if not fresh and (learned := fitting.learned_rows(state, events)[rows].sum()):
            raise ValueError(
                f"The agent has learned from {learned:,} of the {len(rows):,} decisions to score, "
                "which would flatter it. Pass later decisions, or a copy of the agent from "
                "before these, or agent.policy, which is trained on half and scored on the rest."
            )
        choose = targets.agent_chooser(state, events, seed)
        settled = replace(events, reward=fitting.settled_rewards(state, events, state.now())[0])
        return settled, rows, targets.proposals(choose, events, state.actions, rows)


def _estimate(
    events: Events,
    rows: np.ndarray,
    proposed: Proposals,
    weight: np.ndarray | None,
    names: list[str],
    seed: int,
) -> Evaluation:
    rewards = complete(events, rows, seed)
    group = events.proposed[rows] if events.offers is None else np.zeros(len(rows), int)
    found = formulas.estimates(proposed, events.features(rows), group, rewards, weight)
    problems = formulas.problems(proposed, rewards, weight)
    if found.get("snips", found["direct"]).support < LEAST_SUPPORT and not problems:
        problems.append(
            f"Fewer than {LEAST_SUPPORT} rows in effect decide the intervals, as when rewards "
            "are very rare or weights very uneven. Log more decisions."
        )
    return Evaluation(
        {name: found[name] for name in names},
        Estimate.mean_of(rewards.unbiased),
        len(rows),
        float(1 - rewards.seen.mean()),
        np.nan if weight is None else formulas.effective_size(weight * rewards.seen),
        np.nan if weight is None else float(weight.mean()),
        tuple(problems),
        hashlib.sha256(rows.tobytes() + np.nan_to_num(events.reward).tobytes()).digest(),
    )
