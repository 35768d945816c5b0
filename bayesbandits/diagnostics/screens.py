"""Cheap first checks of a belief: by importance weights, by its chains, and by other modes."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bayesbandits._backend import pick
from bayesbandits.data.rows import Data
from bayesbandits.diagnostics import evidence
from bayesbandits.diagnostics.check import Status
from bayesbandits.diagnostics.contrast import (
    DRAWS,
    LEAST_DRAWS,
    LIMITS,
    Contrast,
    effective_draws,
    limits_for,
    resampled,
)
from bayesbandits.diagnostics.evidence import Mixing, Predictions, Quantities
from bayesbandits.diagnostics.pointwise import CHUNK, pointwise, spaced
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.inference.importance import Limits, Weighted
from bayesbandits.inference.methods.auto import Auto
from bayesbandits.inference.methods.hmc import HMC
from bayesbandits.inference.modes import Modes
from bayesbandits.inference.posterior import Posterior

FEW_PARAMETERS = 20  # beyond this, a high k-hat alone proves nothing
LEAST_WEIGHTED = 200  # effective draws, for importance weighting to pass a belief
MOST_DISCREPANCY = 0.4  # an sd at its lower limit gives 0.44, and a mean at its limit 0.5
MOST_MISPLACED = 0.05  # the share of the mass that may be in the wrong mode

REPARAMETERISE = (
    "Write hierarchical priors non-centred (theta = mu + tau * z, with z standard normal), "
    "tighten vague priors, or use bb.HMC(target_accept=0.99)."
)
RUN_NUTS = "Pass reference=True to run NUTS, however long it takes."
UNIDENTIFIED = "Its parameters are not identified or mix slowly, so its predictions are judged."


@dataclass(frozen=True)
class Verdict:
    """The answer for one posterior. A "note" passes its predictions, but not its parameters.

    Attributes:
        truth: Equally weighted draws of z from the true posterior, if any can be trusted.
        is_exact: Whether the belief is the true posterior, to within rounding.
        is_final: Whether reference NUTS could add nothing.
    """

    status: Status
    finding: str
    advice: str = ""
    numbers: dict[str, float] = field(default_factory=dict)
    contrast: Contrast | None = None
    truth: np.ndarray | None = None
    is_exact: bool = False
    is_final: bool = False

    @property
    def misleads(self) -> bool:
        """Whether it fails, and not merely by a modest error of width."""
        return self.status == "fail" and (self.contrast is None or self.contrast.misleads)


class Case(NamedTuple):
    """A posterior to be judged.

    Attributes:
        modes: Those that a search found; None where there can be only one.
        blocks: How many posteriors are judged together, and so share the chance of a false alarm.
        tolerance: An error of the mean response that never matters.
    """

    posterior: Posterior
    data: Data
    quantities: Quantities
    modes: Modes | None
    blocks: int
    tolerance: float
    seed: int

    def limits(self, true_draws: float) -> Limits:
        """The limits on its errors, against so many effective true draws."""
        comparisons = self.blocks * len(self.quantities.labels)
        return limits_for(self.posterior.belief, true_draws, comparisons)

    def predicted(self, z: np.ndarray) -> np.ndarray:
        """The mean response (m, S) at draws z, for a spread of its rows."""
        rows = self.posterior.rows
        some = pick(rows, spaced(len(rows.y), CHUNK))
        return pointwise(self.posterior.target, z[spaced(len(z), 1000)], some).mean


def screen(case: Case) -> Verdict:
    """Judge the belief where it stands, then look for mass elsewhere."""
    verdict = _where_it_stands(case)
    if verdict.status != "ok" and not verdict.is_final and case.tolerance:
        verdict = _unless_settled(case, verdict)
    if case.modes is None or case.modes.is_tangled or verdict.is_final:
        return verdict
    return _beside_modes(case, verdict, case.modes)


def _where_it_stands(case: Case) -> Verdict:
    posterior = case.posterior
    if (weighted := evidence.importance(posterior, case.data, case.seed)) is not None:
        return _by_weights(case, weighted)
    if getattr(posterior.belief, "chains", 1) > 1:
        return _by_chains(case)
    if (count := effective_draws(posterior.belief)) < LEAST_DRAWS:
        finding = f"It rests on only {count:.0f} effective draws."
        advice = "Call agent.refit(), or keep more draws, as with bb.HMC(particles=512)."
        return Verdict("fail", finding, advice, {"ess": count}, is_final=True)
    numbers = {"ess": count}
    if diverging := float(np.mean(posterior.info.get("diverging", 0))):
        numbers["diverging_share"] = diverging
    finding = f"It is {count:.0f} effective draws, which only NUTS can judge."
    return Verdict("not checked", finding, RUN_NUTS, numbers)


def _unless_settled(case: Case, verdict: Verdict) -> Verdict:
    """Pass a belief whose predictions are so sure that no modest error in them could matter.

    An action that always complies has log odds of which only one end is known. No Gaussian fits
    those, and all give a chance near 1. The checks of the fit then say whether that is right.
    """
    posterior = case.posterior
    if not len(posterior.rows.y) or is_adrift(posterior):
        return verdict
    z = posterior.unconstrained(DRAWS, case.seed)
    spread = case.predicted(z).std(1).mean()
    if not (spread <= case.tolerance / 2 and evidence.width(posterior, case.data, z) >= 0.5):
        return verdict
    finding = f"Its predictions have sds of {spread:.2g} on average, so its errors cannot matter."
    return Verdict(
        "ok", finding, "", verdict.numbers, truth=z if verdict.truth is None else verdict.truth
    )


def _beside_modes(case: Case, verdict: Verdict, modes: Modes) -> Verdict:
    """`verdict`, unless the belief misses mass that a search from dispersed starts has found."""
    posterior, count = case.posterior, int(np.sum(modes.shares > 0))
    if modes.is_start_lost:
        finding = "A search from dispersed starts found nearly all of the mass at another mode."
        return Verdict("fail", finding, advice_for(posterior), verdict.numbers | {"misplaced": 1.0})
    if count == 1:
        return verdict
    held = evidence.shares(modes, posterior.unconstrained(DRAWS, case.seed))
    misplaced = abs(held - modes.shares).sum() / 2
    numbers = verdict.numbers | {"modes": count, "misplaced": misplaced}
    if misplaced <= MOST_MISPLACED + 1 / effective_draws(posterior.belief) ** 0.5:
        return replace(verdict, numbers=numbers)
    # They may be one fit under other labels, which only their predictions can tell.
    finding = (
        f"The posterior has {count} modes, and it misplaces about {misplaced:.0%} of the mass."
    )
    if verdict.status == "fail":
        return Verdict("fail", f"{verdict.finding} {finding}", verdict.advice, numbers)
    return Verdict("not checked", finding, RUN_NUTS, numbers)


def _by_weights(case: Case, weighted: Weighted) -> Verdict:
    posterior, count = case.posterior, weighted.effective_draws
    numbers, advice = {"khat": float(weighted.khat)}, advice_for(posterior)
    khat = f"k-hat is {weighted.khat:.2f}"
    if is_adrift(posterior):
        return Verdict("fail", f"Its optimiser did not converge, and {khat}.", advice, numbers)
    if weighted.is_unstable:
        return _by_gradient(case, weighted, f"Importance weights are unstable: {khat}, above 0.7.")
    contrast = Contrast.of(case.quantities, weighted.z, weighted, case.limits(count))
    numbers |= contrast.numbers | {"true_ess": count}
    if np.allclose(weighted.weights * len(weighted.z), 1, atol=1e-2):
        finding = "It is exact: importance weights are constant."
        return Verdict("ok", finding, "", numbers, contrast, weighted.z, is_exact=True)
    excuse = ", which does no harm among weights so even" * bool(weighted.khat > 0.7)
    finding = f"By importance weighting {contrast}; {khat}{excuse}."
    truth = resampled(weighted.z, weighted.weights)
    if count < LEAST_WEIGHTED:
        if not contrast.faults:
            return _by_gradient(case, weighted, f"Importance weights rest on {count:.0f} draws.")
        return Verdict("fail", finding, advice, numbers, contrast)
    if contrast.faults:
        return Verdict("fail", finding, advice, numbers, contrast, truth)
    return Verdict("ok", finding, "", numbers, contrast, truth)


def _by_gradient(case: Case, weighted: Weighted, finding: str) -> Verdict:
    """For a density whose importance weights are too uneven to judge it."""
    posterior = case.posterior
    width, advice = evidence.width(posterior, case.data, weighted.z), advice_for(posterior)
    numbers = {"khat": float(weighted.khat), "width": width}
    if fault := _width_fault(width):
        return Verdict("fail", f"{finding} {fault}", advice, numbers)
    if posterior.target.size <= FEW_PARAMETERS:
        return Verdict("fail", finding, advice, numbers)
    numbers["discrepancy"] = gap = evidence.discrepancy(
        posterior, case.data, case.quantities, weighted.z
    )
    if gap <= MOST_DISCREPANCY:
        finding = f"By the posterior's gradient, no mean or sd is off by more than {gap:.2f} sd."
        return Verdict("ok", finding, "", numbers, truth=weighted.z)
    finding += " With this many parameters that may be a false alarm."
    return Verdict("not checked", finding, RUN_NUTS, numbers)


def _by_chains(case: Case) -> Verdict:
    posterior = case.posterior
    belief: Any = posterior.belief
    mixing = Mixing.of(belief)
    numbers = mixing_numbers(mixing)
    if mixing.is_healthy:
        # Chains can mix well on the wrong distribution.
        numbers["width"] = width = evidence.width(posterior, case.data, belief.z)
        if fault := _width_fault(width):
            return Verdict("fail", f"Its chains mixed. {fault}", advice_for(posterior), numbers)
        return Verdict("ok", f"Its chains mixed: {mixing}.", "", numbers, truth=belief.z)
    if not evidence.is_identified(posterior, case.modes, mixing):
        predicted = Mixing.of(belief, Predictions.of(posterior)(belief.z))
        numbers |= {"prediction_rhat": predicted.rhat, "prediction_ess": predicted.ess}
        if predicted.is_nearly_healthy and predicted.is_smooth:
            finding = f"{UNIDENTIFIED} Its chains agree on those: {predicted}."
            return Verdict("note", finding, "", numbers, truth=belief.z)
    finding = (
        f"Its chains cannot be trusted: {mixing}. The limits are {evidence.MOST_RHAT}, "
        f"{evidence.LEAST_ESS} and {int(evidence.MOST_DIVERGING * mixing.draws)}."
    )
    advice = (
        chain_advice(mixing, "inference=") if is_nuts(posterior) else "Tune it, or run it longer."
    )
    # Sound chains of a skewed posterior often just miss a limit; the reference decides.
    return Verdict("fail", finding, advice, numbers, is_final=not mixing.is_nearly_healthy)


def _width_fault(width: float) -> str:
    if 1 / LIMITS.ratio <= width <= LIMITS.ratio:
        return ""
    side = "narrow" if width < 1 else "wide"
    return (
        f"By the posterior's gradient it is too {side}, with sds about {width:.2g}× the true ones."
    )


def advice_for(posterior: Posterior) -> str:
    """What to do about a belief that is not faithful."""
    if not is_nuts(posterior):
        return "Use inference=bb.Auto(), which turns to HMC where Laplace fails, or bb.HMC()."
    if getattr(posterior.belief, "chains", 1) > 1:
        return "Fit again with another seed and longer chains: bb.HMC(draws=4000, warmup=2000)."
    if isinstance(posterior.belief, Particles):
        return "Use more and longer chains, as with bb.HMC(particles=512, transitions=10)."
    return "Call agent.refit(), so that Auto chooses again, or use bb.HMC()."


def chain_advice(mixing: Mixing, argument: str) -> str:
    """What to do about chains that did not mix; `argument` is where `bb.HMC` goes."""
    if not mixing.is_smooth:
        return REPARAMETERISE
    return (
        f"Run longer chains, with {argument}bb.HMC(draws=4000, warmup=2000). If R-hat stays "
        "high, the posterior has several modes or a funnel: simplify the model."
    )


def mixing_numbers(mixing: Mixing) -> dict[str, float]:
    """The statistics of chains, for a report."""
    return {"rhat": mixing.rhat, "ess": mixing.ess, "divergences": mixing.divergences}


def is_nuts(posterior: Posterior) -> bool:
    """Whether any draws that it holds come from this package's HMC."""
    return isinstance(posterior.method, HMC | Auto)


def is_adrift(posterior: Posterior) -> bool:
    """Whether its optimiser did not converge."""
    converged = np.all(posterior.info.get("converged", True))
    return not (converged or isinstance(posterior.belief, Particles))
