"""Correcting for rewards whose chance of being reported depends on their size."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayesbandits import _checks
from bayesbandits.data.rows import Rows
from bayesbandits.online.events import Event, Lesson
from bayesbandits.policies.model_core import ModelCore

Chances = tuple[tuple[float, float], ...]  # (reward, chance of a report), by reward


def as_chances(given: Any) -> Chances:
    """The argument `reporting`, checked."""
    if not isinstance(given, Mapping | tuple) or len(given) < 2:
        raise TypeError(
            "reporting must be a dict from two or more rewards to their chances of being "
            f"reported, such as {{0: 1.0, 1: 0.1}}, got {given!r}."
        )
    pairs = sorted(
        (_checks.finite("A reward in reporting", y), _checks.finite("A chance in reporting", r))
        for y, r in dict(given).items()
    )
    if not all(0 < chance <= 1 for _, chance in pairs):
        raise ValueError(f"Each chance in reporting must be above 0 and at most 1, got {given!r}.")
    return tuple(pairs)


@dataclass(frozen=True)
class Reported:
    """A lesson in which a reward y, reported with chance r(y), weighs min r / r(y).

    That is as if every reward had been lost as often as the least reported one. So means are right,
    and the posterior never claims more than the rows hold, as weights of 1 / r would.
    """

    lesson: Lesson
    chances: Chances

    def __call__(self, event: Event) -> Rows:
        xp: Any = np if isinstance(event.x, np.ndarray) else jnp
        rewards, chances = np.transpose(self.chances)
        share = chances.min() / xp.interp(xp.nan_to_num(event.reward), rewards, chances)
        return self.lesson(event._replace(reward_weight=event.reward_weight * share))


def corrected(core: ModelCore, chances: Chances | None) -> ModelCore:
    """The core, with every model of rewards told how they are reported."""
    if chances is None:
        return core
    models = {name: one for name, one in core.models.items() if name != "compliance"}
    told: Any = {n: replace(one, lesson=Reported(one.lesson, chances)) for n, one in models.items()}
    return replace(core, **told)
