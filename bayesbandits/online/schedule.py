"""When to refit, how fast to forget and how many rows to keep."""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

from bayesbandits import _checks

GROWTH = 0.2
MOST_NUMBERS = 2**25  # in one model's history, whatever its width


@dataclass(frozen=True)
class Schedule:
    """Refitting whenever the data have grown by a fifth costs O(n) in all.

    Attributes:
        half_life: The observed rounds after which a row weighs half, or None to keep all whole.
        history: The most rows that a model keeps; older ones fold into a Gaussian summary.
    """

    half_life: float | None = None
    history: int = 100_000

    def __post_init__(self) -> None:
        if self.half_life is not None:
            _checks.positive("half_life", self.half_life)
        _checks.count("history", self.history, least=16)

    @property
    def window(self) -> float:
        """The weight that a steady stream of rows settles at."""
        return math.inf if self.half_life is None else self.half_life / math.log(2)

    def limit(self, width: int) -> int:
        """The rows kept of `width` numbers each. A row 20 half-lives old is not worth a refit."""
        return max(16, int(min(self.history, MOST_NUMBERS // (width + 4), 28 * self.window)))

    def is_due(self, kept: Any, fresh: Any, age: Any) -> Any:
        """Whether to refit, from the weights at and since the last refit and the rounds since."""
        grown = (fresh > 0) & (fresh >= GROWTH * kept)
        return grown | (jnp.asarray(kept > 0) & (age >= GROWTH * self.window))

    def next_round(self, rounds: int) -> int:
        """The same rule for runs in lockstep, which count rounds in place of rows."""
        return rounds + max(1, math.ceil(GROWTH * min(rounds, self.window)))
