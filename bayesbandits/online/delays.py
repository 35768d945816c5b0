"""What a reward window tells before it closes.

A decision that converts with chance p has shown it by now with chance p·F, where F is the share of
conversions that come so soon. Its silence has the likelihood 1 − pF, whose score is that of a 0 of
weight F(1 − p) / (1 − pF). So open windows are rows like any other, which are weighed again as they
age.
"""

import math
from typing import Any, NamedTuple

import numpy as np

EDGES = np.append(0, np.geomspace(2.0**-11, 1, 23))  # of the bins of delays, in windows
SCALES, SHAPES = np.geomspace(2.0**-10, 2, 45), np.array([0.5, 1.0, 2.0])  # of Weibull delays
SPREADS = {1e-3: 0.5, 0.4: 0.25, 1.0: 0.25}  # how far groups' log scales lie apart: its chance
SHAPE_DOUBT = 10.0  # the conversions in a bin that count as much as the Weibull form does
RATE_DOUBT = 2.0  # and those of a group that count as much as the rate of all
REVIEW = 0.25  # the share of all that is known that must have changed for a new weighing
WORTHWHILE = 1 / 32  # the least share of all decisions for which open windows are worth refits


def learns_delays(core: Any) -> bool:
    """Whether a core's reward model is a default one. Others wait for windows to close."""
    is_flexible = getattr(getattr(core, "reward", None), "is_flexible", False)
    return is_flexible or "reward" in getattr(core, "bounded", ())


class Review(NamedTuple):
    """How things stood when open windows were last weighed.

    Attributes:
        steps: The decisions made, and the windows closed.
        paid: The rewards heard of.
        rows: The open windows that were weighed, and `age` their mean age.
    """

    time: float = 0.0
    steps: float = 0
    paid: float = 0
    rows: float = 0
    age: float = 0.0

    def is_outdated(self, now: "Review", size: float, window: float) -> bool:
        """Whether to weigh them again, given `size` decisions in all. It costs O(size) in all."""
        if not self.rows and not (now.paid and now.rows >= WORTHWHILE * size):
            return False
        elapsed = now.time - self.time
        aged = self.rows * min(elapsed / max(self.age, window / 32), 1)
        has_moved = now.steps - self.steps + aged >= REVIEW * size
        return has_moved or now.paid > (1 + REVIEW) * self.paid or elapsed >= window


def open_weights(
    group: np.ndarray, age: np.ndarray, delay: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """What each of n decisions counts for, from 0 to 1. All is 0 until one has converted.

    Args:
        group: From 0, the action whose delays it has.
        age: In windows, up to 1 for one that has closed.
        delay: How long its conversion took, in windows; NaN if there is none so far.
        weight: How many decisions it stands for.
    """
    if not weight @ (has_paid := ~np.isnan(delay)) > 0:
        return np.zeros(len(age))
    paid = np.bincount(group, weight * has_paid)
    # Groups that have yet to convert all get the same answer, so they are worked out as one.
    kind = np.where(paid > 0, np.cumsum(paid > 0), 0)[group]
    age = np.maximum(age, EDGES[1])  # on a coarse clock, some have converted at the age of 0
    is_open, (where, part) = age < 1, _binned(age)
    counts = _table(kind, _binned(np.fmin(delay, age))[0], weight * has_paid)
    shares, doubt = _delays(
        counts, *(_watched(kind, where, part, weight * rows) for rows in (1, is_open))
    )
    seen = shares.cumsum(axis=1)[kind, where] - (1 - part) * shares[kind, where]
    watched = np.bincount(group, weight * seen)
    rate = (paid + RATE_DOUBT) / (watched + RATE_DOUBT * watched.sum() / paid.sum() + 1e-300)
    p = np.minimum(rate, 0.99)[group]
    silent = np.clip(seen * (1 - p) / (1 - p * seen), 0, 1)
    # However many they are, open windows tell a rate no better than the group's own delay is known.
    trust = 1 / (1 + np.bincount(kind, weight * has_paid * is_open) * doubt)
    return np.where(is_open, trust[kind] * np.where(has_paid, 1, silent), 1)


def _delays(
    counts: np.ndarray, watched: np.ndarray, still_open: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's share (G, J) of conversions in each bin, and its own doubt (G,).

    Given how many they are, a group's conversions fall in bin j with a chance in proportion to
    share_j · watched_j, which allows for those still to come. The shares are a Weibull's, whose log
    scale is normal about that of all groups; the posterior is summed over a grid. Bins that
    disagree with that form then correct it. The doubt is the variance of the log of the share that
    its open windows have seen, beyond what all groups have in common.

    Args:
        counts: The conversions (G, J) in each bin.
        watched: The decisions (G, J) that have lived through it; `still_open`, the open ones.
    """
    forms = np.diff(-np.expm1(-((EDGES / SCALES[:, None]) ** SHAPES[:, None, None])))
    forms = 0.999 * forms / forms.sum(axis=-1, keepdims=True) + 0.001 * np.diff(EDGES)
    total = counts.sum(axis=1)
    fit = np.log(forms) @ counts.T - total * np.log(forms @ watched.T + 1e-300)  # (shape, scale, G)
    fit = np.exp(fit - fit.max(axis=(0, 1))) + 1e-200
    gaps = np.log(SCALES / SCALES[:, None]) / np.array(list(SPREADS))[:, None, None]
    prior = np.exp(-(gaps**2) / 2)
    prior = (prior / prior.sum(axis=-1, keepdims=True)).reshape(-1, len(SCALES))
    evidence = prior @ fit  # (shape, spread and centre, G)
    common = np.log(evidence).sum(axis=-1) + np.log([*SPREADS.values()]).repeat(len(SCALES))
    common = np.exp(common - common.max())[..., None]
    common /= common.sum()
    posterior = prior.T @ (common / evidence) * fit
    shares = np.einsum("ksg,ksj->gj", posterior, forms, optimize=True)
    seen = np.log(forms @ still_open.T + 1e-30)
    given_common = prior @ (fit * seen) / evidence
    doubt = np.sum(posterior * seen**2, axis=(0, 1)) - np.sum(common * given_common**2, axis=(0, 1))
    for pool in (lambda cells: cells.sum(axis=0), np.asarray):
        expected = shares * watched
        expected *= (total / (expected.sum(axis=1) + 1e-300))[:, None]
        shares = shares * (pool(counts) + SHAPE_DOUBT) / (pool(expected) + SHAPE_DOUBT)
    return shares / shares.sum(axis=1, keepdims=True), np.maximum(doubt, 0)


def _binned(time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bin of each time, and how far through it that is."""
    place = np.interp(time, EDGES, np.arange(len(EDGES)))
    where = np.minimum(place.astype(int), len(EDGES) - 2)
    return where, place - where


def _table(kind: np.ndarray, where: np.ndarray, values: np.ndarray) -> np.ndarray:
    shape = kind.max() + 1, len(EDGES) - 1
    return np.bincount(kind * shape[1] + where, values, math.prod(shape)).reshape(shape)


def _watched(kind: Any, where: np.ndarray, part: np.ndarray, weight: np.ndarray) -> np.ndarray:
    reached = _table(kind, where, weight)[:, ::-1].cumsum(axis=1)[:, ::-1]
    return np.maximum(reached - _table(kind, where, weight * (1 - part)), 0)
