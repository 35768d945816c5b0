"""Draws from the true posterior, which owe nothing to the fit that they judge.

They start from a search for modes of their own, on random streams that no fit uses.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesbandits import _checks
from bayesbandits.data.rows import Data
from bayesbandits.diagnostics import evidence
from bayesbandits.diagnostics.evidence import Mixing, Predictions
from bayesbandits.inference.methods.hmc import HMC
from bayesbandits.inference.modes import Modes
from bayesbandits.inference.posterior import Posterior

NUTS = HMC(draws=500, warmup=300)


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


def check_reference(reference: Any) -> None:
    """Refuse what is neither None nor NUTS with chains enough for R-hat."""
    if isinstance(reference, HMC):
        _checks.count("The chains of reference", reference.chains, least=2)
    elif reference is not None:
        raise TypeError(f"reference must be a bb.HMC(...), or left out; got {reference!r}.")
