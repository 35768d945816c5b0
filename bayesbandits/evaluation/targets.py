"""What the policy under evaluation would propose in each logged decision."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesbandits import _checks
from bayesbandits.agent.deciding import CHUNK_NUMBERS, probabilities_of
from bayesbandits.agent.state import State
from bayesbandits.data.actions import Actions, LabelReader
from bayesbandits.data.logs import Events
from bayesbandits.data.tables import as_column, map_distinct
from bayesbandits.evaluation.reading import allowed_actions

# From some rows, their features and their allowed masks (m, K) to probabilities (m, K).
Chooser = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Proposals(NamedTuple):
    """A target's probabilities, reduced to what linear reward models need of them.

    Attributes:
        logged: The probability (n,) of the action that the log proposed.
        x: The context (n, d), or the expected features of the candidate proposed.
        shares: The probability (n, K) of each named action; ones (n, 1) with candidates.
    """

    logged: np.ndarray
    x: np.ndarray
    shares: np.ndarray


def proposals(
    choose: Chooser, events: Events, actions: Actions | None, rows: np.ndarray
) -> Proposals:
    """Put the decisions at `rows` to a target, a bounded number at a time."""
    if actions is not None:
        x = events.features(rows)
        shares = choose(rows, x, allowed_actions(events, actions)[rows])
        return Proposals(shares[np.arange(len(rows)), events.proposed[rows]], x, shares)
    assert events.offers is not None
    size = int(np.diff(events.offers.starts).max()) * len(events.encoder.terms)
    logged, expected = [], []
    for part in np.array_split(rows, min(len(rows), 1 + len(rows) * size // CHUNK_NUMBERS)):
        x, allowed = events.candidates(part)
        shares = choose(part, x, allowed)
        logged.append(shares[np.arange(len(part)), events.proposed[part]])
        expected.append(np.einsum("nk,nkd->nd", shares, x))
    return Proposals(np.concatenate(logged), np.vstack(expected), np.ones((len(rows), 1)))


def agent_chooser(state: State, events: Events, seed: int) -> Chooser:
    """An agent as it is now, floor included. It neither learns nor uses its random stream."""
    engine, rng = state.engine_for(events.encoder), np.random.default_rng(seed)

    def choose(rows: np.ndarray, x: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        if state.actions is not None:
            allowed = allowed & state.actions.active
        if not (possible := allowed.any(axis=1)).all():
            cell = events.table.where("allowed", rows[possible.argmin()])
            raise ValueError(f"{cell} allows no action that the agent may propose. Drop that row.")
        return probabilities_of(state, engine, x, allowed, rng)

    return choose


def uniform_chooser(rows: np.ndarray, x: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Any allowed action alike."""
    return allowed / allowed.sum(axis=1, keepdims=True)


def fixed_chooser(target: Any, events: Events, actions: Actions | None) -> Chooser:
    """One action for all decisions, an action for each, or probabilities (n, K)."""
    if np.ndim(target) == 2:
        table = _probabilities(target, events, actions)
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
        chosen = np.repeat(chosen, len(events)) if np.ndim(target) == 0 else chosen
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
        if (wrong := np.abs(shares.sum(axis=1) - 1) > 1e-5).any():
            raise ValueError(
                f"target gives the actions allowed in decision {rows[wrong.argmax()]} a total "
                f"probability of {shares[wrong.argmax()].sum():g}. It must be 1."
            )
        return shares

    return choose


def _probabilities(target: Any, events: Events, actions: Actions | None) -> np.ndarray:
    """A checked table (n, K), whose columns are matched by name if it has any."""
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
