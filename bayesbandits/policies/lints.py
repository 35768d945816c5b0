"""Linear Thompson sampling, the classic baseline."""

from dataclasses import dataclass

from bayesbandits.data.space import Space
from bayesbandits.policies.arguments import RewardPolicy
from bayesbandits.policies.base import Core
from bayesbandits.policies.compts import Sampling


@dataclass(frozen=True, kw_only=True, repr=False)
class LinTS(RewardPolicy):
    """Propose the action with the highest drawn reward, and credit rewards to the taken action.

    It ignores compliance, so it can go on proposing what is always overridden. It takes the
    arguments of `RewardPolicy`.

    Examples:
        >>> policy = bb.LinTS(reward=bb.models.logistic())
    """

    def bind(self, space: Space) -> Core:
        """The policy's functions on `space`."""
        return self.core(space, Sampling())
