"""The check that importance weights are right and complete."""

import numpy as np

from bayesbandits.estimation.estimate import Sampling


def weight_problem(importance: np.ndarray, sampling: Sampling) -> str | None:
    """Why these importance weights (n,) cannot be right or complete, if they cannot.

    Their mean is, in expectation, the share of the target's proposals that the logging policy
    could also have made. So it is 1 if the two overlap.
    """
    mean = sampling.mean(importance)
    if not abs(mean.value - 1) > np.maximum(4 * mean.standard_error, 0.01):
        return None
    if mean.value > 1:
        return f"The weights average {mean.value:.2f}, not 1: the propensities are too small."
    return (
        f"The weights average {mean.value:.2f}, not 1: the log all but lacks some of the proposals "
        "in question, or its propensities are too large. Log with Agent(propensity_floor=...)."
    )
