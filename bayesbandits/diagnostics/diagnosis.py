"""`bb.diagnose`: can this posterior, or this agent, be trusted?"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bayesbandits import _checks
from bayesbandits._backend import float64
from bayesbandits.agent import reports
from bayesbandits.agent.agent import Agent, inspecting
from bayesbandits.diagnostics import agent_checks, evidence
from bayesbandits.diagnostics.agent_checks import Past
from bayesbandits.diagnostics.check import Check
from bayesbandits.diagnostics.faithfulness import Judge, Verdict
from bayesbandits.diagnostics.predictions import check_fit
from bayesbandits.diagnostics.report import ModelReport, Report
from bayesbandits.inference.methods.hmc import HMC
from bayesbandits.inference.posterior import ActionPosteriors, Posterior

# The override value is always a closed form, on residuals that the agent does not expose.
MODELS = ("reward", "compliance")


@float64
def diagnose(
    subject: Posterior | ActionPosteriors | Agent,
    *,
    reference: bool | HMC | None = None,
    seed: int = 0,
    log: Any = None,
    **columns: Any,
) -> Report:
    """Ask whether the approximation is faithful and, apart from that, whether the model fits.

    It checks the posterior as it is held now, without refitting it.

    Args:
        subject: A posterior from `bb.fit` or `agent.posterior`, or an agent.
        reference: When to compare with NUTS. None: to confirm an alarm, to judge draws that have
            no density, and for an agent's action probabilities; but not past about 15,000 rows
            of 10 features. True: always. False: never. A `bb.HMC(...)`: always, with that one.
        seed: The seed of the checks.
        log: For an agent, past decisions to test for confounding, as `Agent.fit` takes them.
            None: the decisions that it made itself.
        **columns: The column arguments of `Agent.fit`, for `log`.
    """
    seed = _checks.count("seed", seed, least=0)
    if not (reference is None or isinstance(reference, bool | HMC)):
        raise TypeError(f"reference must be None, True, False or a bb.HMC(...), got {reference!r}.")
    if isinstance(reference, HMC):
        _checks.count("The chains of reference", reference.chains, least=2)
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
    checks, model = _diagnose_model("", subject, reference, seed, in_agent=False)
    return Report(checks, {"": model})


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
        held = jax.tree.map(np.array, engine.state)
        past = Past.of_log(state, agent.log() if log is None else log, columns)
        rows_of = list(_blocks(posteriors[names[-1]]).values())
        offers = agent_checks.offers_like(state, past, rows_of, seed)
        labels = None if state.actions is None else tuple(state.actions.labels)
    checks, models = [], {}
    for name, posterior in posteriors.items():
        found, models[name] = _diagnose_model(name, posterior, reference, seed, in_agent=True)
        checks += found
    verdicts = {name: list(model.verdicts.values()) for name, model in models.items()}
    decisions, chances = agent_checks.check_decisions(engine.core, held, verdicts, offers, seed)
    rewards = list(_blocks(posteriors["reward"]).values())
    confounding = agent_checks.check_confounding(engine.core, past, rewards, labels, seed)
    return Report([*checks, decisions, confounding], models, chances)


def _diagnose_model(
    name: str, subject: Posterior | ActionPosteriors, reference: Any, seed: int, in_agent: bool
) -> tuple[list[Check], ModelReport]:
    blocks = _blocks(subject)
    asked = reference not in (None, False)
    affordable = sum(map(evidence.work, blocks.values())) <= evidence.MOST_WORK
    nuts = reference if isinstance(reference, HMC) else HMC()
    judge = Judge(
        nuts if asked or (reference is None and affordable) else None,
        insist=asked or in_agent,
        insist_if_exact=asked,
        capacity=max(len(posterior.rows.y) for posterior in blocks.values()),
        seed=seed,
    )
    verdicts = {action: judge(posterior) for action, posterior in blocks.items()}
    truths = [(blocks[action], verdict.truth) for action, verdict in verdicts.items()]
    fit = check_fit(name, truths, seed, in_agent)
    action = max(verdicts, key=lambda action: _gravity(verdicts[action]))
    worst = verdicts[action]
    finding = f"{worst.finding} {blocks[action].explanation}".strip()
    if len(blocks) > 1 and not all(verdict.is_exact for verdict in verdicts.values()):
        finding = f"{_scope(verdicts, action)} {finding}"
    method = blocks[action].method
    label = f"{name} posterior ({getattr(method, 'name', type(method).__name__)})".strip()
    check = Check("faithful", label, worst.status, finding, worst.advice, worst.numbers)
    prefix = f"{name.capitalize()} model: " * in_agent
    checks = [replace(c, advice=c.advice and prefix + c.advice) for c in (check, *fit.checks)]
    return checks, ModelReport(subject, verdicts, action, fit)


def _blocks(subject: Posterior | ActionPosteriors) -> Mapping[Any, Posterior]:
    return {None: subject} if isinstance(subject, Posterior) else subject


def _gravity(verdict: Verdict) -> tuple[int, float]:
    rank = ("ok", "not checked", "fail").index(verdict.status)
    return rank, np.inf if verdict.contrast is None else verdict.contrast.severity.max()


def _scope(verdicts: Mapping[Any, Verdict], action: Any) -> str:
    """Which actions share the worst one's status."""
    status = verdicts[action].status
    if status == "ok":
        return f"Every action passes; the furthest off is {action!r}."
    alike = sum(verdict.status == status for verdict in verdicts.values())
    outcome = "Failed" if status == "fail" else "Unsettled"
    return f"{outcome} for {alike} of {len(verdicts)} actions; the worst is {action!r}."
