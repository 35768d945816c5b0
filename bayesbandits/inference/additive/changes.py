"""Noticing that the world has changed, for one action or for all of them together.

Between refits, each action's odds of having changed follow its one-step predictions. High odds
only call for a refit, which looks at the rows in the order of their decisions and decides.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesbandits._backend import pick

HAZARD = 1e-7  # the chance in each round that one of the actions changes
CONTAGION = 0.1  # the odds that an action changed when another did
ALARM = 1e3  # odds that call for a refit
SIGNIFICANT = 26.0  # twice the log likelihood ratio of a step, at its best place
FEWEST_ROWS = 5  # on each side of a step
PERIODS = 32
LOGGED = 64
DRIFT_EVIDENCE = 8.0  # the log Bayes factor for a drifting level
LEAP = 0  # of the four alternatives, the one that brings back an action that was written off


def chance_ratios(chance: Any, y: Any) -> Any:
    """Log likelihood ratios (..., 4) of a 0/1 outcome: a leap up, a fall, and a step each way."""
    xp = chance.__array_namespace__()
    p = xp.minimum(xp.maximum(chance, 1e-3), 1 - 1e-3)[..., None]
    other = xp.concat([xp.maximum(p, 0.5), p / 4, 2 * p / (1 + p), p / (2 - p)], axis=-1)
    return xp.log(xp.where(y[..., None] > 0.5, other / p, (1 - other) / (1 - p)))


def amount_ratios(residual: Any) -> Any:
    """The same for a residual (...) in predictive sds."""
    xp, shifts = residual.__array_namespace__(), np.array([2.0, -2.0, 0.4, -0.4])
    return xp.minimum(xp.maximum(residual, -3), 3)[..., None] * shifts - shifts**2 / 2


class Track(NamedTuple):
    """Outcomes (n,) beside the model's means, sorted by block and the order of their decisions.

    Attributes:
        noise: Each block's variance (K,), or None for 0/1 outcomes.
    """

    order: np.ndarray
    y: np.ndarray
    mean: np.ndarray
    weight: np.ndarray
    block: np.ndarray
    noise: np.ndarray | None

    def part(self, rows: Any) -> "Track":
        """Some of the rows."""
        return pick(self._replace(noise=None), rows)._replace(noise=self.noise)

    def by_block(self) -> list[tuple[int, "Track"]]:
        """Each block that has rows, with them."""
        blocks, firsts = np.unique(self.block, return_index=True)
        edges = [*firsts.tolist(), len(self.block)]
        return [(a, self.part(slice(*edges[i : i + 2]))) for i, a in enumerate(blocks.tolist())]


class Record(NamedTuple):
    """The changes that the last refit found.

    Attributes:
        since: For each block (K,), the first decision that still counts; −1 for all.
        edges: The decisions (PERIODS − 1,) at which periods start; 1e300 where unused.
        levels: What each period's level (PERIODS,) adds to η, beside the latest.
        log: The latest changes (LOGGED, 4) as decision, block, mean outcome before and after. The
            block is −1 for the level of all, and −2 in an unused row.
    """

    since: Any
    edges: Any
    levels: Any
    log: Any

    @classmethod
    def blank(cls, blocks: int) -> "Record":
        """No change."""
        log = np.tile([0.0, -2, 0, 0], (LOGGED, 1))
        return cls(np.full(blocks, -1.0), np.full(PERIODS - 1, 1e300), np.zeros(PERIODS), log)

    @property
    def keeps_past(self) -> np.ndarray:
        """Which blocks' (K,) rows from before the history still count."""
        return (self.since < 0) & ~self.levels.any()

    def level_at(self, order: np.ndarray) -> np.ndarray:
        """What the drifting level adds (n,) to η."""
        if not self.levels.any():
            return np.zeros(len(order))
        return self.levels[np.searchsorted(self.edges, order, side="right")]

    def as_of(self, order: np.ndarray) -> "Record":
        """This record with its periods laid out again, to hold equally many of these rows."""
        starts = np.unique(np.sort(order)[np.arange(PERIODS) * len(order) // PERIODS])
        edges = np.append(starts[1:], np.full(PERIODS - len(starts), 1e300))
        levels = self.level_at(np.append(starts[0], edges))
        return self._replace(edges=edges, levels=levels - levels[-1])

    def agrees_with(self, other: "Record") -> bool:
        """Whether a fit under one would do for the other."""
        moved = np.abs(self.levels - other.levels).max()
        return np.array_equal(self.since, other.since) and moved <= np.ptp(self.levels) / 20


def with_drift(record: Record, track: Track) -> Record:
    """`record` with the drifting level that the residuals of a fit under it show."""
    blocks, periods = len(record.since), np.searchsorted(record.edges, track.order, side="right")
    weight = _counted(track.weight) * (track.order >= record.since[track.block])
    slope = track.mean * (1 - track.mean) if track.noise is None else 1.0
    weight, count = (
        weight / (1 if track.noise is None else track.noise[track.block]),
        periods.max() + 1,
    )
    score, information = (
        np.bincount(track.block * count + periods, weight * term, blocks * count).reshape(-1, count)
        for term in (track.y - track.mean, slope)
    )
    held = record.levels[:count]
    levels = drift(score, information, held)
    if track.noise is None and levels.any():  # a Newton step in log odds may overshoot
        levels = np.clip(levels, held - 2, held + 2)
    return record._replace(levels=np.append(levels, np.zeros(PERIODS - count)))


def with_steps(record: Record, tracks: list[Track], outcomes: np.ndarray) -> Record:
    """`record` with the steps that those residuals show. The first track has every row."""
    lead, blocks, levels = tracks[0], len(record.since), record.levels
    since = np.full(blocks, -1.0)
    cuts: dict[int, set[float]] = {}
    for track in tracks:
        for block, own in track.by_block():
            cuts.setdefault(block, set()).update(steps(own))
    log = [row for row in record.log.tolist() if row[1] > -2 and row[0] <= lead.order.min()]
    if levels.any():
        cuts[-1] = {record.edges[np.abs(np.diff(levels)).argmax()]}
    for block, starts in cuts.items():
        if not starts:
            continue
        own = (lead.block == block) | (block < 0)
        stretch = np.searchsorted(places := sorted(starts), lead.order[own], side="right")
        totals, counts = (np.bincount(stretch, lead.weight[own] * v) for v in (outcomes[own], 1))
        means = totals / (counts + 1e-300)
        log += [[start, block, *means[i : i + 2]] for i, start in enumerate(places)]
        since[block] = places[-1] if block >= 0 else since[block]
    table, log = Record.blank(0).log, sorted(log)[-LOGGED:]
    table[: len(log)] = np.reshape(log, (-1, 4))
    return record._replace(since=since, log=table)


def odds(track: Track, since: np.ndarray) -> np.ndarray:
    """Shiryaev's odds (K, 4) of a change since the last one, as updates would have left them."""
    found, now = np.zeros((len(since), 4)), track.order.max()
    for block, own in track.by_block():
        own = own.part(
            slice(max(np.searchsorted(own.order, since[block]), len(own.y) - 4096), None)
        )
        if own.noise is None:
            ratios = chance_ratios(own.mean, own.y)
        else:
            ratios = amount_ratios((own.y - own.mean) / np.sqrt(own.noise[block]))
        after = np.cumsum((ratios * np.minimum(own.weight, 1)[:, None])[::-1], axis=0)[::-1]
        waits = np.diff(own.order, prepend=own.order[:1])
        gains = np.exp(np.minimum(np.vstack([after, np.zeros(4)]), 50))
        found[block] = (
            HAZARD / len(since) * np.append(waits, now - own.order.max(initial=0)) @ gains
        )
        if since[block] < since.max():
            found[block] += CONTAGION * gains[np.searchsorted(own.order, since.max())]
    return np.minimum(found, 1.0)


def _counted(weight: np.ndarray) -> np.ndarray:
    """Weights as evidence. A large one may stand for rows that were left out, which are none."""
    return weight * min(weight.sum() / (weight @ weight + 1e-300), 1)


def steps(track: Track) -> list[float]:
    """The decisions from which an action's residuals are at another level, by repeated halving."""
    count = len(track.y)
    cuts = np.flatnonzero(np.diff(track.order) > 0) + 1
    cuts = cuts[(cuts >= FEWEST_ROWS) & (cuts <= count - FEWEST_ROWS)]
    if not len(cuts):
        return []
    weight, residual, is_chance = _counted(track.weight), track.y - track.mean, track.noise is None
    terms = (track.y, track.mean) if is_chance else (residual, residual**2)
    sums = np.cumsum([weight, weight * terms[0], weight * terms[1]], axis=1)
    before, whole = sums[:, cuts - 1], sums[:, -1:]
    surprise = (_chance_step if is_chance else _amount_step)(before, whole - before)
    if not surprise.max() > SIGNIFICANT:
        return []
    cut = cuts[surprise.argmax()]
    return [*steps(track.part(slice(cut))), track.order[cut], *steps(track.part(slice(cut, None)))]


def _chance_step(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The binomial deviance that a step explains, from sums of weight, outcome and chance."""
    from scipy.special import expit, logit, rel_entr

    def log_odds(sums: np.ndarray, row: int) -> np.ndarray:
        return logit(np.clip(sums[row] / (sums[0] + 1e-300), 1e-9, 1 - 1e-9))

    def deviance(sums: np.ndarray) -> np.ndarray:
        rate, expected = expit(log_odds(sums, 1)), expit(log_odds(sums, 2) + common)
        return 2 * sums[0] * (rel_entr(rate, expected) + rel_entr(1 - rate, 1 - expected))

    common = log_odds(before + after, 1) - log_odds(before + after, 2)
    return deviance(before) + deviance(after)


def _amount_step(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Welch's t² on the scale of a deviance, from sums of weight, residual and its square."""
    count, total, squares = np.stack([before, after], axis=1) + 1e-300
    mean = total / count
    scatter = np.maximum(squares - total * mean, 1e-12 * squares.sum(0))
    # A short, calm stretch proves nothing about its own noise.
    variance = np.maximum(scatter / count, scatter.sum(0) / count.sum(0))
    dof = np.maximum(count.sum(0) - 2, 1e-9)
    return dof * np.log1p((mean[1] - mean[0]) ** 2 / np.sum(variance / count, axis=0) / dof)


def drift(score: np.ndarray, information: np.ndarray, held: np.ndarray) -> np.ndarray:
    """The level (T,) of each period less that of the last, if it wanders for all actions; else 0.

    The level is a random walk whose step size the evidence chooses. What only one action shows is
    that action's own change, so the evidence must hold without the action that shows most, and
    that action must move the same way.

    Args:
        score: The sum (K, T) of d log p / dη over each action's rows in each period.
        information: Likewise of −d² log p / dη².
        held: The levels (T,) that η already includes.
    """
    score = score + information * held
    share = information / (information.sum(1, keepdims=True) + 1e-300)
    score -= share * score.sum(1, keepdims=True)  # each action's own level is free
    loudest = np.argmax(np.sum(np.cumsum(score, 1) ** 2, axis=1) / (information.sum(1) + 1e-300))

    def walk(actions: np.ndarray) -> tuple[float, np.ndarray]:
        precision = np.diag(information[actions].sum(0)) - share[actions].T @ information[actions]
        strides = np.tri(len(held), len(held) - 1, -1) - 1  # level = strides @ steps
        values, vectors = np.linalg.eigh(strides.T @ precision @ strides)
        values, pull = np.maximum(values, 0), score[actions].sum(0) @ strides @ vectors
        sizes = np.geomspace(1, 1e8, 25)[:, None] / (values[-1] + 1e-9)
        gains = np.sum(pull**2 / (values + 1 / sizes) - np.log1p(values * sizes), axis=1) / 2
        return gains.max(), strides @ vectors @ (pull / (values + 1 / sizes[gains.argmax()]))

    if len(held) < 2:
        return 0 * held
    everyone = np.arange(len(score))
    evidence, levels = walk(everyone != loudest)
    is_common = evidence > DRIFT_EVIDENCE and score[loudest] @ levels > 0
    return walk(everyone)[1] if is_common else 0 * held
