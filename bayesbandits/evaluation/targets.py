"""What the policy under evaluation would propose in each logged decision."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesbandits import _checks
from bayesbandits.data.actions import LabelReader
from bayesbandits.data.tables import as_column, map_distinct
from bayesbandits.estimation.sample import Sample

CHUNK_NUMBERS = 2**22  # the most features of candidates that are encoded at once

# From some rows, their features and their allowed masks (m, K) to probabilities (m, K).
Chooser = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Proposals(NamedTuple):
    """A target's probabilities, reduced to what linear reward models need of them.

    Attributes:
        logged: The probability (n,) of the action that the log proposed.
        x: The context (n, d), or the expected features of the candidate proposed.
        shares: The probability (n, K) of each named action; ones (n, 1) with candidates.
        importance: (n,) the probability of the logged proposal, or of its whole slate, over its
            propensity; None without propensities.
        earlier: (n,) the same for the slots before each; None without slates.
    """

    logged: np.ndarray
    x: np.ndarray
    shares: np.ndarray
    importance: np.ndarray | None = None
    earlier: np.ndarray | None = None

    @property
    def agreement(self) -> np.ndarray:
        """How much each decision bears on the target. Without propensities, if they agree."""
        return self.logged if self.importance is None else self.importance

    def take(self, kept: np.ndarray) -> "Proposals":
        """The same for some of the decisions."""
        return Proposals._make(None if part is None else part[kept] for part in self)


def proposals(choose: Chooser, sample: Sample, propensity: np.ndarray | None) -> Proposals:
    """Put the decisions to a target, and weigh them by their propensities (n,)."""
    found, total = _ask(choose, sample)
    if propensity is not None:
        found = found._replace(importance=found.logged / propensity)
    if sample.slates is not None:
        if found.importance is None:
            raise ValueError("A log of slates needs propensities, and an estimator that uses them.")
        earlier, whole = sample.slates.products(sample.rows, found.importance)
        found = found._replace(importance=whole, earlier=earlier)
        total[earlier == 0] = 1  # the target would never have come to these
    if (wrong := np.abs(total - 1) > 1e-5).any():
        ranking = "" if sample.slates is None else " For slates, list an action for each slot."
        raise ValueError(
            f"target gives the actions allowed in decision {sample.rows[wrong.argmax()]} a total "
            f"probability of {total[wrong.argmax()]:g}. It must be 1.{ranking}"
        )
    return found


def _ask(choose: Chooser, sample: Sample) -> tuple[Proposals, np.ndarray]:
    """The target's answers, a bounded number at a time, and each one's total probability."""
    events, rows = sample.events, sample.rows
    if sample.actions is not None:
        x = sample.features()
        shares = choose(rows, x, sample.allowed())
        return Proposals(shares[np.arange(len(rows)), sample.proposed], x, shares), shares.sum(1)
    assert events.offers is not None
    size = int(np.diff(events.offers.starts).max()) * len(events.encoder.terms)
    parts = []
    for part in np.array_split(rows, min(len(rows), 1 + len(rows) * size // CHUNK_NUMBERS)):
        x, allowed = events.candidates(part)
        shares = choose(part, x, allowed)
        logged = shares[np.arange(len(part)), events.proposed[part]]
        parts.append((logged, np.einsum("nk,nkd->nd", shares, x), shares.sum(axis=1)))
    logged, expected, total = map(np.concatenate, zip(*parts, strict=True))
    return Proposals(logged, expected, np.ones((len(rows), 1))), total


def uniform_chooser(rows: np.ndarray, x: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Any allowed action alike."""
    return allowed / allowed.sum(axis=1, keepdims=True)


def fixed_chooser(target: Any, sample: Sample) -> Chooser:
    """One action for all decisions, one for each decision or each slot, or probabilities (n, K).

    A later slot of a slate shares its probabilities out among the actions that are left.
    """
    events, actions = sample.events, sample.actions
    slot = np.zeros(len(events), int) if sample.slates is None else sample.slates.slot
    if np.ndim(target) == 2:
        table = _probabilities(target, sample)
    elif actions is None:
        raise ValueError(
            "This log has candidates, so target must be an agent, a policy, or a table of "
            "probabilities with a row for each decision and a column for each candidate."
        )
    else:
        labels = as_column([target] if np.ndim(target) == 0 else target)
        chosen = map_distinct(
            labels, LabelReader(actions.labels).proposed, "target[{}]".format, int
        )
        if np.ndim(target) == 0 or (slot.any() and len(chosen) == slot.max() + 1):
            chosen = chosen[np.minimum(slot, len(chosen) - 1)]
        table = (chosen[:, None] == np.arange(len(actions.labels))).astype(float)
    if len(table) != len(events):
        raise ValueError(
            f"target has {len(table)} rows for {len(events)} decisions. Give one for each, not "
            "counting empty rows and repeated ids."
        )
    index = events.table.index
    if hasattr(target, "iloc") and index is not None and not np.array_equal(target.index, index):
        raise ValueError("target and log differ in their index. Use target.loc[log.index].")

    def choose(rows: np.ndarray, x: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        shares = table[rows, : allowed.shape[1]] * allowed
        total = shares.sum(axis=1)
        return shares / np.where((slot[rows] > 0) & (total > 0), total, 1)[:, None]

    return choose


def _probabilities(target: Any, sample: Sample) -> np.ndarray:
    """A checked table (n, K), whose columns are matched by name if it has any."""
    events, actions = sample.events, sample.actions
    table = _checks.numbers_array("target", target, 2)
    if (table < 0).any():
        raise ValueError(f"target must hold probabilities, got {table.min():g}.")
    if actions is not None and hasattr(target, "columns"):
        columns = [actions.position(name, "A column of target") for name in target.columns]
        return table @ np.eye(len(actions.labels))[columns]
    width = np.diff(events.offers.starts).max() if events.offers else len(actions.labels)  # type: ignore[union-attr]
    if table.shape[1] != width:
        raise ValueError(f"target has {table.shape[1]} columns for {width} actions.")
    return table
