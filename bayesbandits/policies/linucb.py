"""Linear upper confidence bounds, the classic baseline."""

from dataclasses import dataclass, replace
from typing import Any

from bayesbandits import _checks
from bayesbandits.data.space import Space
from bayesbandits.models.builtin import linear
from bayesbandits.online.deferred import deferred_if_wide
from bayesbandits.policies.arguments import RewardPolicy
from bayesbandits.policies.base import Core
from bayesbandits.policies.compucb import Optimism

RIDGE = linear(prior_scale=1.0, noise_scale=1.0, intercept=False)


@dataclass(frozen=True, kw_only=True, repr=False)
class LinUCB(RewardPolicy):
    """Propose the action with the highest reward bound, and credit rewards to the taken action.

    It ignores compliance and skips rounds without a reward. It also takes the arguments of
    `RewardPolicy`.

    Args:
        alpha: The bound's width in posterior sds. With it, the default model is the textbook's
            unit ridge without an intercept, so the score is θᵀx + α √(xᵀA⁻¹x) with
            A = I + Σ xxᵀ. None uses `bb.models.linear()` and the rising quantile of `CompUCB`.

    Examples:
        >>> textbook = bb.LinUCB(alpha=0.5)
    """

    alpha: float | None = None
    reward: Any = None

    def __post_init__(self) -> None:
        if self.alpha is not None and _checks.finite("alpha", self.alpha) < 0:
            raise ValueError(f"alpha must be at least 0, got {self.alpha!r}.")
        if self.reward is None:
            object.__setattr__(self, "reward", linear() if self.alpha is None else RIDGE)
        super().__post_init__()

    def bind(self, space: Space) -> Core:
        """The policy's functions on `space`."""
        core = self.core(space, Optimism(None if self.alpha is None else float(self.alpha)))
        reward: Any = core.reward
        return core if reward.is_flexible else replace(core, reward=deferred_if_wide(reward))
