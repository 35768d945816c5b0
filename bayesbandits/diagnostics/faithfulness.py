"""Is the belief that a posterior holds close to the true posterior of its model and rows?

A cheap screen comes first. Its alarms, and beliefs that it cannot read, go to reference NUTS.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.data.rows import Data
from bayesbandits.diagnostics import evidence
from bayesbandits.diagnostics.check import Status
from bayesbandits.diagnostics.evidence import Mixing, Quantities
from bayesbandits.inference.beliefs.particles import Particles
from bayesbandits.inference.importance import Errors, Limits, Weighted
from bayesbandits.inference.methods.auto import Auto
from bayesbandits.inference.methods.hmc import HMC
from bayesbandits.inference.posterior import Posterior

LIMITS = Limits()
DRAWS = 4000
LEAST_PARTICLES = 20  # effective ones
STANDARD_ERRORS = 3.5  # what chance alone is allowed, where few draws make that over the limits
FEW_PARAMETERS = 20  # beyond this, a high k-hat alone proves nothing

REPARAMETERISE = (
    "Write hierarchical priors non-centred (theta = mu + tau * z, with z standard normal), "
    "tighten vague priors, or use bb.HMC(target_accept=0.99)."
)
RUN_NUTS = "Pass reference=True to run NUTS, however long it takes."


class Contrast(NamedTuple):
    """The errors of all quantities, and held and true draws of the worst, in true sds."""

    labels: list[str]
    parameters: int  # how many of the quantities, the first ones, are coordinates of z
    errors: Errors
    limits: Limits
    worst: int
    held: np.ndarray
    true: np.ndarray

    @classmethod
    def of(
        cls, quantities: Quantities, held: np.ndarray, true: Weighted, limits: Limits = LIMITS
    ) -> "Contrast":
        """Compare held draws of z with weighted true ones."""
        a, b = quantities(held), quantities(true.z)
        errors = Errors.between(a, b, true.weights)
        worst = _worst(_severity(errors, limits), held.shape[1])
        a, b = a[:, worst], _resampled(b[:, worst], true.weights)
        scale = b.std() or 1.0
        shown = (a - b.mean()) / scale, (b - b.mean()) / scale
        return cls(quantities.labels, held.shape[1], errors, limits, worst, *shown)

    @property
    def severity(self) -> np.ndarray:
        """Each quantity's worse error as a multiple of its limit."""
        return _severity(self.errors, self.limits)

    @property
    def numbers(self) -> dict[str, float]:
        """The largest error of a mean, and the extremes of the sd ratios."""
        shift, ratio = self.errors
        return {"shift": abs(shift).max(), "sd_ratio_min": ratio.min(), "sd_ratio_max": ratio.max()}

    @property
    def faults(self) -> list[str]:
        """Whether the belief is too narrow, too wide or off centre, each with its worst case."""
        (shift, ratio), labels, found = self.errors, self.labels, []
        narrowness = 1 / np.maximum(ratio, 1e-300)
        excesses = (
            narrowness / self.limits.ratio,
            ratio / self.limits.ratio,
            abs(shift) / self.limits.shift,
        )
        low, high, far = (_worst(excess, self.parameters) for excess in excesses)
        if ratio[low] < 1 / self.limits.ratio:
            found.append(f"too narrow (the sd of {labels[low]} is {ratio[low]:.2g}× the true one)")
        if ratio[high] > self.limits.ratio:
            found.append(f"too wide (the sd of {labels[high]} is {ratio[high]:.3g}× the true one)")
        if not abs(shift[far]) <= self.limits.shift:
            side = "high" if shift[far] > 0 else "low"
            found.append(f"off centre ({labels[far]} is {abs(shift[far]):.2f} sd too {side})")
        return found

    def __str__(self) -> str:
        if faults := self.faults:
            return f"it is {' and '.join(faults)}"
        text = (
            "its means are within {shift:.2f} sd and its sds {sd_ratio_min:.2f}–{sd_ratio_max:.2f}×"
        )
        return text.format_map(self.numbers) + " the true ones"


@dataclass(frozen=True)
class Verdict:
    """The answer for one posterior.

    Attributes:
        truth: Equally weighted draws of z from the true posterior, if any can be trusted.
        is_exact: Whether the belief is the true posterior, to within rounding.
    """

    status: Status
    finding: str
    advice: str = ""
    numbers: dict[str, float] = field(default_factory=dict)
    contrast: Contrast | None = None
    truth: np.ndarray | None = None
    is_exact: bool = False


@dataclass(frozen=True)
class Judge:
    """Judges posteriors.

    Attributes:
        nuts: The reference, or None if it may not be run.
        insist: Whether to run it on approximations that pass the screen.
        insist_if_exact: The same for beliefs whose importance weights are constant.
        capacity: The most rows of any posterior to be judged.
    """

    nuts: HMC | None
    insist: bool
    insist_if_exact: bool
    capacity: int
    seed: int

    def __call__(self, posterior: Posterior) -> Verdict:
        """Screen `posterior`, then ask NUTS if that is needed and allowed."""
        data = evidence.padded(posterior.rows, self.capacity, posterior.folded)
        belief: Any = posterior.belief
        if not np.isfinite(posterior.unconstrained(16)).all():
            return Verdict("fail", "Its draws are not finite.", _advice(posterior))
        quantities = Quantities.of(posterior)
        if (weighted := evidence.importance(posterior, data, self.seed)) is not None:
            screen = _by_weights(posterior, data, quantities, weighted)
        elif getattr(belief, "chains", 1) > 1:
            screen = _by_chains(posterior, data)
            # Sound chains of a skewed posterior often just miss a limit; the reference decides.
            if not Mixing.of(belief).is_nearly_healthy:
                return screen
        elif (count := _effective_draws(belief)) < LEAST_PARTICLES:
            finding = f"It rests on only {count:.0f} effective draws."
            advice = "Call agent.refit(), or keep more draws, as with bb.HMC(particles=512)."
            return Verdict("fail", finding, advice, {"ess": count})
        else:
            finding = f"It is {count:.0f} effective draws, which only NUTS can judge."
            screen = Verdict("not checked", finding, RUN_NUTS, {"ess": count})
            if diverging := float(np.mean(posterior.info.get("diverging", 0))):
                screen.numbers["diverging_share"] = diverging
        insist = self.insist_if_exact if screen.is_exact else self.insist
        # A user's sampler may mix well and still be off centre.
        insist |= weighted is None and not isinstance(posterior.method, HMC | Auto)
        if self.nuts is None or (screen.status == "ok" and not insist):
            return screen
        return self._by_reference(posterior, data, quantities, screen)

    def _by_reference(
        self, posterior: Posterior, data: Data, quantities: Quantities, screen: Verdict
    ) -> Verdict:
        assert self.nuts is not None
        for method in (self.nuts, replace(self.nuts, draws=4 * self.nuts.draws)):
            nuts: Any = evidence.reference(posterior, data, method, self.seed).belief
            mixing = Mixing.of(nuts)
            if mixing.is_healthy or not mixing.is_nearly_healthy:
                break
        numbers = screen.numbers | {f"reference_{k}": v for k, v in _mixing_numbers(mixing).items()}
        if not mixing.is_healthy:
            finding = f"{screen.finding} Reference NUTS has trouble of its own ({mixing})."
            advice = "" if screen.status == "ok" else _chain_advice(mixing, "reference=")
            return replace(screen, finding=finding, advice=advice, numbers=numbers)
        held, limits = posterior.unconstrained(DRAWS, self.seed), held_limits(posterior)
        contrast = Contrast.of(quantities, held, Weighted(nuts.z, nuts.weights, 0.0), limits)
        finding = f"Against reference NUTS {contrast}."
        if "khat" in numbers and not screen.is_exact:
            harmless = screen.status != "ok" and not contrast.faults and numbers["khat"] > 0.7
            finding += f" k-hat is {numbers['khat']:.2f}{', a false alarm' * harmless}."
        if "rhat" in numbers:
            finding += " Its own R-hat is {rhat:.3f} and its ESS {ess:.0f}.".format_map(numbers)
        if _is_adrift(posterior):
            finding += " Its optimiser did not converge."
        return Verdict(
            "fail" if contrast.faults else "ok",
            finding,
            _advice(posterior) if contrast.faults else "",
            numbers | contrast.numbers,
            contrast,
            nuts.z,
            screen.is_exact,
        )


def held_limits(posterior: Posterior) -> Limits:
    """The usual limits, or what chance allows a belief made of few draws."""
    chance = STANDARD_ERRORS / math.sqrt(max(_effective_draws(posterior.belief), LEAST_PARTICLES))
    return Limits(max(LIMITS.shift, chance), max(LIMITS.ratio, math.exp(chance / 2**0.5)))


def _by_weights(
    posterior: Posterior, data: Data, quantities: Quantities, weighted: Weighted
) -> Verdict:
    numbers, advice = {"khat": float(weighted.khat)}, _advice(posterior)
    khat = f"k-hat is {weighted.khat:.2f}"
    if _is_adrift(posterior):
        return Verdict("fail", f"Its optimiser did not converge, and {khat}.", advice, numbers)
    if weighted.is_unstable:
        numbers["width"] = width = evidence.width(posterior, data, weighted.z)
        finding = f"Importance weights are unstable: {khat}, above 0.7."
        if fault := _width_fault(width):
            return Verdict("fail", f"{finding} {fault}", advice, numbers)
        if posterior.target.size <= FEW_PARAMETERS:
            return Verdict("fail", finding, advice, numbers)
        finding += " With this many parameters that may be a false alarm."
        return Verdict("not checked", finding, RUN_NUTS, numbers)
    contrast = Contrast.of(quantities, weighted.z, weighted)
    numbers |= contrast.numbers
    if np.allclose(weighted.weights * len(weighted.z), 1, atol=1e-2):
        finding = "It is exact: importance weights are constant."
        return Verdict("ok", finding, "", numbers, contrast, weighted.z, is_exact=True)
    finding = f"By importance weighting {contrast}; {khat}."
    truth = _resampled(weighted.z, weighted.weights)
    if contrast.faults:
        return Verdict("fail", finding, advice, numbers, contrast, truth)
    return Verdict("ok", finding, "", numbers, contrast, truth)


def _by_chains(posterior: Posterior, data: Data) -> Verdict:
    belief: Any = posterior.belief
    mixing = Mixing.of(belief)
    numbers = _mixing_numbers(mixing)
    if not mixing.is_healthy:
        finding = (
            f"Its chains cannot be trusted: {mixing}. The limits are {evidence.MOST_RHAT}, "
            f"{evidence.LEAST_ESS} and {int(evidence.MOST_DIVERGING * mixing.draws)}."
        )
        is_ours = isinstance(posterior.method, HMC | Auto)
        advice = _chain_advice(mixing, "inference=") if is_ours else "Tune it, or run it longer."
        return Verdict("fail", finding, advice, numbers)
    # Chains can mix well on the wrong distribution.
    numbers["width"] = width = evidence.width(posterior, data, belief.z)
    if fault := _width_fault(width):
        return Verdict("fail", f"Its chains mixed. {fault}", _advice(posterior), numbers)
    return Verdict("ok", f"Its chains mixed: {mixing}.", "", numbers, truth=belief.z)


def _width_fault(width: float) -> str:
    if 1 / LIMITS.ratio <= width <= LIMITS.ratio:
        return ""
    side = "narrow" if width < 1 else "wide"
    return (
        f"By the posterior's gradient it is too {side}, with sds about {width:.2g}× the true ones."
    )


def _advice(posterior: Posterior) -> str:
    if not isinstance(posterior.method, HMC | Auto):
        return "Use inference=bb.Auto(), which turns to HMC where Laplace fails, or bb.HMC()."
    if isinstance(posterior.belief, Particles):
        return "Use more and longer chains, as with bb.HMC(particles=512, transitions=10)."
    return "Call agent.refit(), so that Auto chooses again, or use bb.HMC()."


def _chain_advice(mixing: Mixing, argument: str) -> str:
    if not mixing.is_smooth:
        return REPARAMETERISE
    return (
        f"Run longer chains, with {argument}bb.HMC(draws=4000, warmup=2000). If R-hat stays "
        "high, the posterior has several modes or a funnel: simplify the model."
    )


def _mixing_numbers(mixing: Mixing) -> dict[str, float]:
    return {"rhat": mixing.rhat, "ess": mixing.ess, "divergences": mixing.divergences}


def _is_adrift(posterior: Posterior) -> bool:
    converged = np.all(posterior.info.get("converged", True))
    return not (converged or isinstance(posterior.belief, Particles))


def _effective_draws(belief: Any) -> float:
    return float(1 / np.sum(belief.weights**2)) if isinstance(belief, Particles) else DRAWS


def _worst(excess: np.ndarray, parameters: int) -> int:
    """The quantity furthest past its limit of 1; a parameter if any is, as those have names."""
    return int(np.argmax(excess[:parameters] if excess[:parameters].max() > 1 else excess))


def _severity(errors: Errors, limits: Limits) -> np.ndarray:
    width = abs(np.log(np.maximum(errors.ratio, 1e-300))) / np.log(limits.ratio)
    return np.maximum(abs(errors.shift) / limits.shift, width)


def _resampled(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Systematic resampling, which changes nothing where the weights are equal."""
    positions = (np.arange(len(weights)) + 0.5) / len(weights)
    return values[np.searchsorted(np.cumsum(weights)[:-1], positions)]
