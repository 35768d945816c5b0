"""Draws from the true posterior, which owe nothing to the fit that they judge.

They start from a search for modes of their own, on random streams that no fit uses.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesbandits import _checks
from bayesbandits.data.rows import Data
from bayesbandits.diagnostics import evidence
from bayesbandits.diagnostics.contrast import resampled
from bayesbandits.diagnostics.evidence import Mixing, Predictions
from bayesbandits.inference.methods.hmc import HMC
from bayesbandits.inference.modes import Modes
from bayesbandits.inference.posterior import Posterior

NUTS = HMC(draws=500, warmup=300)
LEAST_WEIGHTED, MOST_KHAT = 800, 0.5  # for importance weights on Laplace to stand in for NUTS


class Reference(NamedTuple):
    """NUTS draws z, and how they mix: on parameters if `is_identified`, or else on predictions."""

    z: np.ndarray
    mixing: Mixing
    is_identified: bool

    @classmethod
    def of(
        cls, posterior: Posterior, data: Data, modes: Modes, nuts: HMC, seed: int
    ) -> "Reference":
        """Run `nuts`; and again, longer and with shorter steps, if it just misses."""
        careful = replace(nuts, draws=4 * nuts.draws, target_accept=max(nuts.target_accept, 0.99))
        for method in (nuts, careful):
            chains: Any = evidence.reference(posterior, data, modes, method, seed).belief
            mixing = Mixing.of(chains)
            if not (is_identified := evidence.is_identified(posterior, modes, mixing)):
                mixing = Mixing.of(chains, Predictions.of(posterior)(chains.z))
            if mixing.can_judge or not mixing.is_nearly_healthy:
                break
        return cls(chains.z, mixing, is_identified)


def true_draws(
    posterior: Posterior, capacity: int, nuts: HMC | None, seed: int
) -> tuple[np.ndarray | None, float]:
    """Equally weighted draws of z, or None if none can be trusted, and their effective number.

    Without `nuts`, weighted draws from Laplace serve where they are accurate.
    `capacity` is the most rows of any posterior that should share the compilation.
    """
    data = evidence.padded(posterior.rows, capacity, posterior.folded)
    modes = evidence.modes(posterior, data, seed)
    if nuts is None and modes.converged and not (modes.is_tangled or modes.elsewhere):
        weighted: Any = evidence.importance(replace(posterior, belief=modes.heaviest), data, seed)
        count = weighted.effective_draws
        if count >= LEAST_WEIGHTED and (weighted.khat <= MOST_KHAT or weighted.is_even):
            return resampled(weighted.z, weighted.weights), count
    z, mixing, _ = Reference.of(posterior, data, modes, nuts or NUTS, seed)
    return z if mixing.can_judge else None, mixing.ess


def check_reference(reference: Any) -> None:
    """Refuse what is neither None nor NUTS with chains enough for R-hat."""
    if isinstance(reference, HMC):
        _checks.count("The chains of reference", reference.chains, least=2)
    elif reference is not None:
        raise TypeError(f"reference must be a bb.HMC(...), or left out; got {reference!r}.")
