"""The confidence widths and the regret bound of "Non-Compliant Bandits" (Theorem 1, appendix A).

Throughout, d is the number of features, n the horizon, and the failure probability δ is 1/n.
"""

import math

from bayesbandits import _checks

GREATEST_SLOPE = 0.25  # of the sigmoid


def reward_width(d: int, n: int, noise_scale: float, ridge: float, weight_bound: float) -> float:
    """c_θ = σ √(d log((1 + n/λ)/δ)) + √λ S."""
    return noise_scale * math.sqrt(d * math.log((1 + n / ridge) * n)) + ridge**0.5 * weight_bound


def compliance_width(d: int, n: int, least_slope: float) -> float:
    """c_ψ = √(d log(n/d) + 2 log(1/δ)) / (2 ġ_min)."""
    return math.sqrt(d * math.log(max(n / d, 1)) + 2 * math.log(n)) / (2 * least_slope)


def check_slope(least_slope: float) -> None:
    """Refuse what cannot be a slope of the sigmoid."""
    if _checks.positive("least_slope", least_slope) > GREATEST_SLOPE:
        raise ValueError(f"least_slope must be at most 0.25, the sigmoid's, got {least_slope!r}.")


def required_eigenvalue(features: int, rounds: int, *, least_slope: float) -> float:
    """The least eigenvalue that Theorem 1 asks of the Gram matrix when exploring ends (eq. 5).

    The arguments are those of `regret_bound`.
    """
    check_slope(least_slope)
    d, n = _checks.count("features", features), _checks.count("rounds", rounds)
    return max(compliance_width(d, n, least_slope) ** 2, 1.0)


def regret_bound(
    features: int,
    rounds: int,
    *,
    exploration: int,
    least_slope: float,
    weight_bound: float,
    ridge: float = 1.0,
) -> float:
    """Theorem 1: a bound on the expected compliant regret of `CompUCB.published`.

        2 c_ψ ġ_max √(d n log(1 + n/d) / log 2)
        + 2 c_θ √(d n log(1 + 4n/(λd)) / (λ log(1 + 4/λ))) + τ + 4

    It assumes correct models, features of length at most 1, mean rewards in [0, 1] with noise of
    sd at most 1/2, and a policy with the same constants, `reward_cap=1` and the
    `required_eigenvalue`.

    Args:
        features: d.
        rounds: n.
        exploration: τ, a round by which exploring has ended with probability 1 − 1/n.
        least_slope: ġ_min, the sigmoid's least slope over the actions and all compliance weights
            within 1 of the true ψ: its slope at ‖ψ‖ + 1.
        weight_bound: S, a bound on the length of the reward weights.
        ridge: λ.

    Examples:
        >>> bound = bb.regret_bound(5, 10**6, exploration=100, least_slope=0.1, weight_bound=1.0)
    """
    d, n = _checks.count("features", features), _checks.count("rounds", rounds)
    exploration = _checks.count("exploration", exploration, least=0)
    check_slope(least_slope)
    ridge, bound = _checks.positive("ridge", ridge), _checks.positive("weight_bound", weight_bound)
    compliance = math.sqrt(d * n * math.log1p(n / d) / math.log(2))
    reward = math.sqrt(d * n * math.log1p(4 * n / (ridge * d)) / (ridge * math.log1p(4 / ridge)))
    compliance *= 2 * compliance_width(d, n, least_slope) * GREATEST_SLOPE
    return compliance + 2 * reward_width(d, n, 0.5, ridge, bound) * reward + exploration + 4
