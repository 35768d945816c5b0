"""Learners whose refits are NumPy, one run at a time."""

from typing import Any

import jax
import numpy as np

from bayesbandits._backend import one_blas_thread, pick, to_numpy
from bayesbandits.data.rows import Data, Summary
from bayesbandits.online.learner import Learned, Learner, Refit, of_run


class OnHost(Learner):
    """Its `refit` and `fold` take one run's NumPy arrays, and its key is two seed words."""

    def refit_runs(
        self, state: Learned, data: Data, needed: tuple[Learned, ...], refit: Refit
    ) -> tuple[Learned, Summary | None]:
        (state, data, needed), results = to_numpy((state, data, needed)), []
        with one_blas_thread():
            for run, (words, kept, now, is_due) in enumerate(zip(*refit, strict=True)):
                old, own = pick(state, run), of_run(data, run)
                new = is_due and self.refit(old.refitted(kept, now), own, words, *pick(needed, run))
                results.append(new or (old, own.summary))
        return _stacked(results)

    def fold_runs(self, state: Learned, data: Data) -> tuple[Learned, Summary | None]:
        state, data = to_numpy((state, data))
        runs = range(len(data.start))
        return state, _stacked([self.fold(pick(state, run), of_run(data, run)) for run in runs])

    def can_fold(self, kept: Any, folded: Any) -> Any:
        return np.logical_and(folded > 0, kept > folded)


def _stacked[T](parts: list[T]) -> T:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *parts)
