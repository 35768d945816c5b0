"""Make any environment's rewards come late."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from bayesbandits import _checks
from bayesbandits.envs.base import Env, Feedback, Round, Wrapper


class Delays(NamedTuple):
    """Exponential delays, in rounds, that are cut off at the `window`."""

    means: tuple[float, ...]
    window: int

    def at(self, action: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """The delays of some actions at those quantiles. One mean stands for all."""
        mean = np.take(self.means, action, mode="clip")
        return -mean * np.log1p(uniform * np.expm1(-self.window / mean))


@dataclass(frozen=True, eq=False)
class Delayed(Wrapper):
    """An environment whose rewards the simulator holds back. Make one with `delayed`."""

    delays: Delays

    def offer(self, world: Any, t: Array, key: Array) -> Round:
        """The wrapped environment's round."""
        drawn = self.env.offer(world, t, key)
        if (given := len(self.delays.means)) not in (1, len(drawn.value)):
            raise ValueError(
                f"mean has {given} delays for {len(drawn.value)} actions. Give one, or one each."
            )
        return drawn

    def respond(self, world: Any, drawn: Round, action: Array) -> Feedback:
        """The wrapped environment's feedback."""
        return self.env.respond(world, drawn, action)


def delayed(env: Env, mean: float | Sequence[float], window: int) -> Delayed:
    """Let rewards come late, and a reward of 0 never, as an agent with a reward window hears them.

    The action taken is known at once. The default models learn from open windows; other policies
    get each reward when its window has closed, at most 128 rounds after that. Under one seed the
    worlds are those of `env`.

    Args:
        env: Any environment.
        mean: The mean of the exponential delay, in rounds, or one for each action taken. Delays
            are drawn below `window`, so no reward is lost.
        window: The rounds after which silence counts as 0.

    Examples:
        >>> env = bb.envs.delayed(bb.envs.conversions([0.03, 0.04]), mean=[100, 300], window=700)
    """
    means = _checks.numbers_array("mean", np.atleast_1d(mean), 1).tolist() or [0]
    checked = tuple(_checks.positive("mean", one) for one in means)
    return Delayed(env, Delays(checked, _checks.count("window", window)))
