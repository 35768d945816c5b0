"""What the errors of an agent's posteriors and models do to its decisions."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bayesbandits._backend import pick
from bayesbandits.diagnostics.check import Check
from bayesbandits.diagnostics.outlooks import DRAWS, Outlook, Truth, noise_for, sampling_distance
from bayesbandits.diagnostics.report import ModelReport
from bayesbandits.diagnostics.screens import RUN_NUTS
from bayesbandits.online.events import Offer
from bayesbandits.online.learner import State
from bayesbandits.policies.base import Core

MOST_DISTANCE = 0.05  # halving the sds of a close contest gives about 0.1


class Decider(NamedTuple):
    """A policy as it stands, and some offers (m, ...) to try it on."""

    core: Core
    state: State
    offers: Offer
    seed: int

    def outlooks(self) -> Iterator[Outlook]:
        """Its outlook on each offer."""
        noise = noise_for(self.core, self.state, self.seed)
        for i in range(len(self.offers.x)):
            yield Outlook.held(self.core, self.state, pick(self.offers, i), noise)


def check_decisions(
    decider: Decider | None, models: Mapping[str, ModelReport]
) -> tuple[Check, np.ndarray | None]:
    """Compare each action's chance of being best under the held and the true posteriors.

    That chance is Thompson sampling's action probability. A rule with no randomness would flip on
    any near tie, so it is judged by the same chance.

    Returns:
        The check, and both sets of chances (2, offers, K) if they were computed.
    """
    name = "action probabilities"
    verdicts = {k: list(model.verdicts.values()) for k, model in models.items()}
    loose = {k: each for k, each in verdicts.items() if not all(v.is_exact for v in each)}
    if not loose or decider is None:
        reason = "No model has learned a row yet" if loose else "Every posterior is exact"
        return Check("faithful", name, "not checked" if loose else "ok", f"{reason}."), None
    truths = {}
    for model, each in loose.items():
        if len(draws := [v.truth for v in each if v.truth is not None]) < len(each):
            finding = f"There are no trustworthy {model} draws to compare with."
            unasked = not any("reference_rhat" in verdict.numbers for verdict in each)
            return Check("faithful", name, "not checked", finding, RUN_NUTS * unasked), None
        targets = (posterior.target for posterior in models[model].blocks.values())
        truths[model] = list(map(Truth, targets, draws))
    both = [(held.chances, held.under(truths).chances) for held in decider.outlooks()]
    chances = np.swapaxes(both, 0, 1)
    distance = abs(chances[0] - chances[1]).sum(1).mean() / 2
    # What sampling alone would give: from the held particles, if any, the true draws, and DRAWS.
    counts = (
        min(v.numbers.get(count, np.inf) for each in loose.values() for v in each)
        for count in ("ess", "true_ess")
    )
    floor = sampling_distance(chances, [*counts, DRAWS, DRAWS])
    by_nuts = all("reference_rhat" in v.numbers or v.is_exact for e in loose.values() for v in e)
    finding = (
        f"They differ from those under {'reference NUTS' if by_nuts else 'the true posterior'} in "
        f"{distance:.1%} of decisions; sampling noise alone gives about {floor:.1%}."
    )
    numbers = {"distance": distance, "noise": floor}
    if distance - floor <= MOST_DISTANCE:
        return Check("faithful", name, "ok", finding, "", numbers), chances
    advice = f"Use bb.HMC(particles=512) for the {' and '.join(loose)} model."
    return Check("faithful", name, "fail", finding, advice, numbers, ("decisions",)), chances


def at_risk(decider: Decider, biases: Mapping[str, float]) -> float:
    """The share of offers whose best action leads by less than the models' errors could make up.

    `biases` holds the root mean square error of "reward" and "compliance". An action is allowed
    twice that, as an error is larger in some places than on average. And a wrong model cannot be
    trusted where an action is not played, so each rival is given its best value on any offer.
    """

    def value_and_slack(outlook: Outlook) -> tuple[np.ndarray, np.ndarray]:
        stake = abs(np.mean(outlook.reward - outlook.overridden, axis=0))
        error = biases.get("reward", 0) * outlook.compliance.mean(0)
        return outlook.value.mean(0), 2 * (error + biases.get("compliance", 0) * stake)

    value, slack = np.swapaxes([value_and_slack(one) for one in decider.outlooks()], 0, 1)
    is_top = np.arange(value.shape[1]) == value.argmax(1)[:, None]
    rivals = np.where(is_top | ~decider.offers.allowed, -np.inf, (value + slack).max(0))
    return float(np.mean(rivals.max(1) > (value - slack)[is_top]))
