"""When to refit, how fast to forget and how many rows to keep.

The simulator and the live agent both stop at each `next_look` and ask `is_due`, so they refit at
the same moments.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bayesbandits import _checks

LONGEST_GAP = 128  # events between two looks
MOST_NUMBERS = 2**25  # in one model's history, whatever its width
FORGOTTEN = 28  # windows after which rows are not worth keeping; the older half go past 14


@dataclass(frozen=True)
class Schedule:
    """Refitting four times for each doubling of the data costs O(n) in all.

    Attributes:
        half_life: The observed rounds after which a row weighs half, or None to keep all whole.
        history: The most rows that a model keeps; older ones fold into a Gaussian summary.
        refit_every: If given, refit after every so many events, and at no other time.
        gap: The most events between two looks.
    """

    half_life: float | None = None
    history: int = 100_000
    refit_every: int | None = None
    gap: int = LONGEST_GAP

    def __post_init__(self) -> None:
        if self.half_life is not None:
            _checks.positive("half_life", self.half_life)
        _checks.count("history", self.history, least=16)
        if self.refit_every is not None:
            _checks.count("refit_every", self.refit_every)

    @property
    def window(self) -> float:
        """The weight that a steady stream of rows settles at."""
        return math.inf if self.half_life is None else self.half_life / math.log(2)

    def limit(self, width: int) -> int:
        """The rows kept of `width` numbers each."""
        return max(16, int(min(self.history, MOST_NUMBERS // (width + 4), FORGOTTEN * self.window)))

    def summarises(self, width: int) -> bool:
        """Whether rows past the limit still weigh enough to be worth a summary."""
        return self.limit(width) + 1 < FORGOTTEN * self.window

    def next_look(self, events: int) -> int:
        """The next count of events at which to ask `is_due`: 1, 2, ... 8, 10, ... 16, 20, ..."""
        if self.refit_every is not None:
            return events + min(self.refit_every - events % self.refit_every, LONGEST_GAP)
        gap = min(_quarter_octave(int(min(events, self.window))), self.gap)
        return events + gap - events % gap

    def is_due(self, events: int, rounds: Any, learned: Any, can_wait: Callable[[], Any]) -> Any:
        """Whether each run should refit a model, at the look after `events` events.

        Args:
            rounds: The rounds (runs,) observed so far.
            learned: The counts of the model's `Learned` on the host, with a leading axis over runs.
            can_wait: Says whether (runs,) its updates have left little for a refit to mend.
        """
        if self.refit_every is not None:
            return events % self.refit_every == 0
        kept, fresh = learned.kept.sum(-1), learned.fresh.sum(-1)
        is_due = (events % _quarter_octave(events) == 0) & (fresh >= kept / 10)
        # One block can outgrow its last refit, or wear out its draws, long before the whole does.
        outgrown = (learned.fresh >= learned.kept.clip(16)).any(-1) & (fresh >= kept / 100)
        is_due = (fresh > 0) & (is_due | outgrown | learned.is_worn)
        if self.half_life is None:
            return is_due & ~can_wait() if is_due.any() else is_due
        return is_due | ((kept > 0) & (rounds - learned.refitted_at >= self.window / 8))


def _quarter_octave(count: int) -> int:
    """A quarter of the greatest power of two up to `count`, and at least 1."""
    return 1 << max(count.bit_length() - 3, 0)
