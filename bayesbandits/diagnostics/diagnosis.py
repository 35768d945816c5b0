"""`bb.diagnose`: can this posterior, or this agent, be trusted?"""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bayesbandits import _checks
from bayesbandits._backend import float64
from bayesbandits.agent import fitting, reports
from bayesbandits.agent.agent import Agent, inspecting
from bayesbandits.agent.state import AgentState
from bayesbandits.diagnostics import decisions, feedback
from bayesbandits.diagnostics.check import Check, spoiled
from bayesbandits.diagnostics.faithfulness import Judge
from bayesbandits.diagnostics.fit.checking import Setting, check_fit
from bayesbandits.diagnostics.outlooks import MODELS
from bayesbandits.diagnostics.past import Past
from bayesbandits.diagnostics.reference import check_reference
from bayesbandits.diagnostics.report import ModelReport, Report, blocks_of
from bayesbandits.diagnostics.screens import Verdict
from bayesbandits.inference.methods.hmc import HMC
from bayesbandits.inference.posterior import ActionPosteriors, Posterior

LEAST_BIAS = {"compliance": 0.03}  # a chance of complying that is off by less changes little


@float64
def diagnose(
    subject: Posterior | ActionPosteriors | Agent,
    *,
    reference: bool | HMC | None = None,
    seed: int = 0,
    log: Any = None,
    **columns: Any,
) -> Report:
    """Ask whether a posterior or an agent is safe to decide with, and to quote intervals from.

    It checks whether the approximation is faithful and, apart from that, whether the model fits.
    The posterior is taken as it is held now, without a refit.

    Args:
        subject: A posterior from `bb.fit` or `agent.posterior`, or an agent.
        reference: When to compare with NUTS. None: to confirm an alarm, and to judge draws that
            have no density; but not past about 15,000 rows of 10 features. True: always. False:
            never. A `bb.HMC(...)`: always, with that one.
        seed: The seed of the checks.
        log: For an agent, past decisions as `Agent.fit` takes them, to test for confounding and
            to name rows by. None: the decisions that it made itself.
        **columns: The column arguments of `Agent.fit`, for `log`.

    Examples:
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(500, 2))
        >>> report = bb.diagnose(bb.fit(bb.models.linear(), X, X[:, 0] ** 2))
        >>> report.safe_to_decide, "x0²" in report.next_steps[0]
        (False, True)
    """
    seed = _checks.count("seed", seed, least=0)
    if not isinstance(reference, bool):
        check_reference(reference)
    if columns and log is None:
        raise TypeError(f"diagnose takes no {next(iter(columns))}= without log=.")
    if isinstance(subject, Agent):
        return _diagnose_agent(subject, reference, seed, log, columns)
    if not isinstance(subject, Posterior | ActionPosteriors):
        raise TypeError(
            f"diagnose takes a posterior from bb.fit or a bb.Agent, got {type(subject).__name__}."
        )
    if log is not None:
        raise TypeError("log= is for an agent. A posterior holds its own rows: leave it out.")
    checks, model = _diagnose_model("", subject, reference, seed, Setting())
    return Report(checks + feedback.check_variety(model.blocks.values()), {"": model})


def _diagnose_agent(
    agent: Agent, reference: Any, seed: int, log: Any, columns: Mapping[str, Any]
) -> Report:
    # Only copying happens under the agent's lock, so it keeps deciding during the checks.
    with inspecting(agent) as state:
        engine = state.engine
        names = [] if engine is None else [name for name in MODELS if name in engine.core.models]
        if engine is None or not names:
            finding = f"{state.policy!r} holds no posterior."
            finding = finding if engine else "This agent has seen no data."
            return Report([Check("faithful", "posterior", "not checked", finding)], {})
        posteriors = {name: reports.posterior(state, name) for name in names}
        held = jax.tree.map(np.array, engine.state.without_sparse())
        past, stats = _past(agent, state, log, columns), agent.stats
        are_overdue = state.hears_only_successes()
        active = None if state.actions is None else np.array(state.actions.active)
        labels = None if state.actions is None else tuple(state.actions.labels)
    checks, models = [], {}
    for name, posterior in posteriors.items():
        setting = Setting(True, functools.partial(past.name_of, name), LEAST_BIAS.get(name, 0.0))
        found, models[name] = _diagnose_model(name, posterior, reference, seed, setting)
        checks += found
    core, rewards = engine.core, list(blocks_of(posteriors["reward"]).values())
    offers = past.offers(active, list(blocks_of(posteriors[names[-1]]).values()), seed)
    offers = offers and offers._replace(x=offers.x[..., : len(core.space.columns)])
    decider = None if offers is None else decisions.Decider(core, held, offers, seed)
    moved, chances = decisions.check_decisions(decider, models)
    if chances is not None:
        checks = [
            _excused(c, moved.status == "ok") if c.question == "faithful" else c for c in checks
        ]
    biases = {name: model.fit.bias for name, model in models.items() if model.fit.bias}
    if biases and decider is not None:
        risk = decisions.at_risk(decider, biases)
        checks = [_with_risk(check, risk) for check in checks]
    checks += [moved, *feedback.check_successes(rewards, stats, are_overdue)]
    checks.append(feedback.check_confounding(core, past, rewards, labels, seed))
    return Report(checks, models, chances)


def _past(agent: Agent, state: AgentState, log: Any, columns: Mapping[str, Any]) -> Past:
    if log is None and not len(log := agent.log()):
        return Past(None)
    events = fitting.read(state, log, **columns)
    if len(events.encoder.terms) != len(state.encoder.terms):
        raise ValueError("log has features that the agent has not met. Fit it on the log first.")
    return Past(events if len(events) else None)


def _excused(check: Check, is_harmless: bool) -> Check:
    """The check, once it has been measured whether its error changes decisions."""
    return replace(check, spoils=spoiled(not is_harmless))


def _with_risk(check: Check, risk: float) -> Check:
    """A failed check of the means, with the share of decisions that it may change."""
    if check.status != "fail" or "bias" not in check.numbers:
        return check
    finding = f"{check.finding} Errors of this size could change {risk:.0%} of decisions."
    check = replace(check, finding=finding, numbers=check.numbers | {"at_risk": risk})
    return _excused(check, risk <= decisions.MOST_DISTANCE)


def _diagnose_model(
    name: str, subject: Posterior | ActionPosteriors, reference: Any, seed: int, setting: Setting
) -> tuple[list[Check], ModelReport]:
    blocks = blocks_of(subject)
    judge = Judge.of(blocks, reference, setting.least_bias, seed)
    verdicts = {action: judge(posterior) for action, posterior in blocks.items()}
    slack = max(setting.least_bias, *(2 * posterior.slack for posterior in blocks.values()))
    setting = setting._replace(least_bias=slack)
    fit = check_fit(blocks, {action: v.truth for action, v in verdicts.items()}, setting, seed)
    action = max(verdicts, key=lambda action: _gravity(verdicts[action]))
    worst = verdicts[action]
    finding = f"{worst.finding} {blocks[action].explanation}".strip()
    if len(blocks) > 1 and not all(verdict.is_exact for verdict in verdicts.values()):
        finding = f"{_scope(verdicts, action)} {finding}"
    method = blocks[action].method
    label = f"posterior ({getattr(method, 'name', type(method).__name__)})"
    spoils = spoiled(any(verdict.misleads for verdict in verdicts.values()))
    check = Check("faithful", label, worst.status, finding, worst.advice, worst.numbers, spoils)
    prefix = f"{name.capitalize()} model: " if name else ""
    checks = [
        replace(c, name=f"{name} {c.name}".strip(), advice=c.advice and prefix + c.advice)
        for c in (check, *fit.checks)
    ]
    return checks, ModelReport(subject, verdicts, action, fit)


def _gravity(verdict: Verdict) -> tuple[int, float]:
    rank = ("ok", "note", "not checked", "fail").index(verdict.status)
    return rank, np.inf if verdict.contrast is None else verdict.contrast.severity.max()


def _scope(verdicts: Mapping[Any, Verdict], action: Any) -> str:
    """Which actions share the worst one's status."""
    status = verdicts[action].status
    if status in ("ok", "note"):
        return f"Every action passes; the furthest off is {action!r}."
    alike = sum(verdict.status == status for verdict in verdicts.values())
    outcome = "Failed" if status == "fail" else "Unsettled"
    return f"{outcome} for {alike} of {len(verdicts)} actions; the worst is {action!r}."
