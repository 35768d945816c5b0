"""A learner that adds something to another."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jax import Array

from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.inference.posterior import Posterior
from bayesbandits.online.growth import SomeRows
from bayesbandits.online.learner import Learned, Learner


@dataclass(frozen=True)
class Wrapping(Learner):
    """Does as `inner` does, whose refits must be compiled ones. A subclass changes a part."""

    inner: Learner

    @classmethod
    def around(cls, inner: Learner, *needs: str) -> Self:
        """The wrapper of `inner`, which reads the learners in `needs` too."""
        return cls(inner.lesson, inner.layout, (*needs, *inner.needs), inner)

    def init(self, key: Array) -> Learned:
        return self.inner.init(key)

    def update(self, state: Learned, row: Rows) -> Learned:
        return self.inner.update(state, row)

    def refit(
        self, state: Learned, data: Data, key: Array, *needed: Learned
    ) -> tuple[Learned, Summary | None]:
        return self.inner.refit(state, data, key, *needed)

    def fold(self, state: Learned, data: Data) -> Summary | None:
        return self.inner.fold(state, data)

    def can_wait(self, state: Learned) -> Any:
        return self.inner.can_wait(state)

    def posterior(self, state: Learned, data: Data, block: int) -> Posterior:
        return self.inner.posterior(state, data, block)

    def grown(
        self, old: Learned, new: Learned, rows: SomeRows
    ) -> tuple[Learned, np.ndarray | None]:
        return self.inner.grown(old, new, rows)
