"""Is the belief that a posterior holds close to the true posterior of its model and rows?

A cheap screen comes first. Its alarms, and beliefs that it cannot read, go to reference NUTS.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesbandits.diagnostics import evidence, screens
from bayesbandits.diagnostics.contrast import DRAWS, Contrast
from bayesbandits.diagnostics.evidence import Predictions, Quantities
from bayesbandits.diagnostics.reference import NUTS, Reference
from bayesbandits.diagnostics.screens import UNIDENTIFIED, Case, Verdict
from bayesbandits.inference.importance import MOST_KHAT, Weighted
from bayesbandits.inference.methods.closed_form import has_closed_form
from bayesbandits.inference.methods.hmc import HMC
from bayesbandits.inference.modes import Modes
from bayesbandits.inference.posterior import Posterior


@dataclass(frozen=True)
class Judge:
    """Judges the blocks of one model.

    Attributes:
        nuts: The reference, or None if it may not be run.
        insist: Whether to run it on beliefs that pass the screen.
        capacity: The most rows of any block, so that all share one compilation.
        blocks: How many there are.
        tolerance: An error of the mean response that never matters.
    """

    nuts: HMC | None
    insist: bool
    capacity: int
    blocks: int
    tolerance: float
    seed: int

    @classmethod
    def of(
        cls,
        blocks: Mapping[Any, Posterior],
        reference: bool | HMC | None,
        tolerance: float,
        seed: int,
    ) -> Self:
        """From the argument `reference` of `bb.diagnose`."""
        insist = reference not in (None, False)
        is_affordable = sum(map(evidence.work, blocks.values())) <= evidence.MOST_WORK
        nuts = reference if isinstance(reference, HMC) else NUTS
        may_run = insist or (reference is None and is_affordable)
        capacity = max(len(posterior.rows.y) for posterior in blocks.values())
        return cls(nuts if may_run else None, insist, capacity, len(blocks), tolerance, seed)

    def __call__(self, posterior: Posterior) -> Verdict:
        """Screen `posterior`, then ask NUTS if that is needed and allowed."""
        if not np.isfinite(posterior.unconstrained(16)).all():
            return Verdict("fail", "Its draws are not finite.", screens.advice_for(posterior))
        data = evidence.padded(posterior.rows, self.capacity, posterior.folded)
        has_one_mode = posterior.target.is_log_concave or has_closed_form(posterior.target)
        modes = None if has_one_mode else evidence.modes(posterior, data, self.seed)
        case = Case(
            posterior, data, Quantities.of(posterior), modes, self.blocks, self.tolerance, self.seed
        )
        if (verdict := screens.screen(case)).is_final:
            return verdict
        # A user's sampler may mix well and still be off centre.
        insist = self.insist or ("rhat" in verdict.numbers and not screens.is_nuts(posterior))
        if self.nuts is None or (verdict.status in ("ok", "note") and not insist):
            return verdict
        modes = evidence.modes(posterior, data, self.seed) if modes is None else modes
        return _by_reference(case, verdict, modes, self.nuts)


def _by_reference(case: Case, screen: Verdict, modes: Modes, nuts: HMC) -> Verdict:
    posterior = case.posterior
    true, mixing, is_identified = Reference.of(posterior, case.data, modes, nuts, case.seed)
    numbers = screen.numbers | {
        f"reference_{k}": v for k, v in screens.mixing_numbers(mixing).items()
    }
    if not mixing.can_judge:
        finding = f"{screen.finding} Reference NUTS has trouble of its own ({mixing})."
        advice = screen.advice if screen.status == "fail" else ""
        if screen.status in ("fail", "not checked"):
            advice = f"{advice} For the reference: {screens.chain_advice(mixing, 'reference=')}"
        return replace(screen, finding=finding, advice=advice.strip(), numbers=numbers)
    held, limits = posterior.unconstrained(DRAWS, case.seed), case.limits(mixing.ess)
    contrast = Contrast.of(case.quantities, held, Weighted.evenly(true), limits)
    by_predictions = not is_identified or bool(contrast.faults and modes.elsewhere > 0)
    if by_predictions and len(posterior.rows.y):
        contrast = Contrast.of_predictions(Predictions.of(posterior), held, true, limits)
    finding = f"Against reference NUTS {contrast}.{_remarks(posterior, screen, contrast)}"
    numbers |= contrast.numbers | {"true_ess": mixing.ess}
    if contrast.faults and case.tolerance and len(posterior.rows.y):
        ends = [np.quantile(case.predicted(z), [0.05, 0.95], axis=1) for z in (held, true)]
        if (moved := abs(ends[0] - ends[1]).mean(1).max()) <= case.tolerance:
            finding += f" That moves 90% intervals by {moved:.2g} on average, which is small."
            return Verdict("ok", finding, "", numbers, contrast, true)
    if contrast.faults:
        return Verdict("fail", finding, screens.advice_for(posterior), numbers, contrast, true)
    if not contrast.parameters:
        return Verdict("note", f"{UNIDENTIFIED} {finding}", "", numbers, contrast, true)
    return Verdict("ok", finding, "", numbers, contrast, true, screen.is_exact)


def _remarks(posterior: Posterior, screen: Verdict, contrast: Contrast) -> str:
    """What the screen saw, to follow what the reference found."""
    numbers, text = screen.numbers, ""
    if contrast.faults and numbers.get("misplaced", 0) > screens.MOST_MISPLACED:
        text += f" About {numbers['misplaced']:.0%} of its mass belongs at another mode."
    elif "khat" in numbers and not screen.is_exact:
        harmless = screen.status != "ok" and not contrast.faults and numbers["khat"] > MOST_KHAT
        text += f" k-hat is {numbers['khat']:.2f}{', a false alarm' * harmless}."
    if "rhat" in numbers:
        text += " Its own R-hat is {rhat:.3f} and its ESS {ess:.0f}.".format_map(numbers)
    return text + " Its optimiser did not converge." * screens.is_adrift(posterior)
