"""Reading a table of past decisions into arrays, for `Agent.fit` and for evaluation."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesbandits.agent.settings import as_names
from bayesbandits.data.actions import IS_UNKNOWN, Actions, LabelReader
from bayesbandits.data.columns import Columns, read_numbers
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.messages import listed
from bayesbandits.data.offers import Offers, read_offers
from bayesbandits.data.tables import Table, as_table, column_name, is_blank, map_distinct, read_ids

AUTO = "<auto>"
RESERVED = (
    *("id", "decision_id", "time", "proposed", "taken", "complied", "reward", "propensity"),
    *("allowed", "status", "candidates"),
)


@dataclass(frozen=True, eq=False)
class Events:
    """The n distinct decisions of a log.

    Attributes:
        table: Their rows, for reading further columns such as propensities.
        encoder: The encoder that was given, extended to the log's columns and categories.
        id_column: Where the ids came from, if anywhere.
        ids: Their ids, if the log has any.
        context: (n, p), as read; `features` encodes it.
        proposed: (n,) positions among the named actions, or among each decision's candidates.
        taken: (n,) likewise, or WAS_BLOCKED or IS_UNKNOWN.
        reward: (n,), NaN where missing.
        allowed: (n, K) for named actions, if the log says which were allowed.
        offers: The candidates of every decision; None with named actions.
    """

    table: Table
    encoder: Encoder
    id_column: str | None
    ids: list[str] | None
    context: np.ndarray
    proposed: np.ndarray
    taken: np.ndarray
    reward: np.ndarray
    allowed: np.ndarray | None = None
    offers: Offers | None = None

    def __len__(self) -> int:
        return len(self.reward)

    def features(self, rows: Any = slice(None), positions: np.ndarray | None = None) -> np.ndarray:
        """Features (m, d) of some decisions: their contexts, or their candidates at `positions`."""
        if self.offers is None:
            return self.encoder.features(self.context[rows])
        positions = self.proposed[rows] if positions is None else positions
        items = self.offers.items[self.offers.starts[:-1][rows] + positions]
        return self.encoder.features(self.context[rows], items)

    def candidates(self, rows: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Features (m, K, d) of all the candidates of some decisions, and the allowed mask (m, K).

        K is their largest number. Padding repeats a decision's last candidate and is not allowed.
        """
        if self.offers is None:
            raise ValueError("This log has named actions, not candidates.")
        starts, counts = self.offers.starts[:-1][rows], np.diff(self.offers.starts)[rows]
        slots = np.arange(counts.max(initial=1))
        at = starts[:, None] + np.minimum(slots, counts[:, None] - 1)
        x = self.encoder.features(self.context[rows][:, None], self.offers.items[at])
        return x, self.offers.allowed[at] & (slots < counts[:, None])


def read_log(
    log: Any,
    encoder: Encoder,
    actions: Actions | None,
    *,
    assume_complied: bool = False,
    with_allowed: bool = True,
    context: Sequence[str] | None = None,
    proposed: str = "proposed",
    taken: str = "taken",
    reward: str = "reward",
    id: str | None = AUTO,
    candidates: Any = None,
    candidate: str = "candidate",
    features: Sequence[str] | None = None,
) -> Events:
    """Read a log, changing nothing. `Agent.fit` documents the arguments."""
    table = _without_empty_rows(as_table(log, "log"), proposed := column_name(proposed))
    taken, reward = column_name(taken), column_name(reward)
    names = _context_names(table, encoder.context, context, [proposed, taken, reward], id)
    spare = [name for name in table.sources if name not in names.values()]
    if id == AUTO:
        id = next((name for name in ("decision_id", "id") if name in spare), None)
    if taken not in table.sources:
        if taken == "taken" and not assume_complied:
            raise ValueError(
                f"log has no column 'taken', only {listed(table.sources)}. Name the column of "
                "actions taken with taken=, or create the agent with assume_complied=True."
            )
        taken = proposed if taken == "taken" else taken
    rewards = read_numbers(table, reward)
    ids = None if id is None else read_ids(table, id)
    raw, columns = encoder.context.read_table(table.select(names))
    if actions is None:
        offers, items, chosen, outcome = read_offers(
            table, encoder.items, ids, id, proposed, taken, candidates, candidate, features
        )
        allowed = None
    else:
        if candidates is not None:
            raise ValueError("This agent has named actions, so it takes no candidates.")
        reader, offers, items = LabelReader(actions.labels), None, no_items(encoder)
        chosen = _positions(table, proposed, reader.proposed)
        outcome = _positions(table, taken, reader.taken)
        allowed = _read_allowed(table, reader) if with_allowed and "allowed" in spare else None
    encoder = encoder.updated(columns, items)
    events = Events(table, encoder, id, ids, raw, chosen, outcome, rewards, allowed, offers)
    return _merge_repeats(events)


def no_items(encoder: Encoder) -> Columns:
    """The item columns of an agent with named actions: none."""
    items = encoder.items
    return replace(items, columns=()) if items.columns is None else items


def log_name(name: str) -> str:
    """What a context column is called in `Agent.log`, where some names are taken."""
    return f"context.{name}" if name in RESERVED else name


def _positions(table: Table, name: str, rule: Any) -> np.ndarray:
    return map_distinct(table[name], rule, lambda row: table.where(name, row), int)


def _without_empty_rows(table: Table, proposed: str) -> Table:
    values = table[proposed]
    if values.dtype.kind in "iub":
        return table
    empty = map_distinct(values, lambda v: v is None, lambda row: table.where(proposed, row), bool)
    if not empty.any():
        return table
    for name in table.sources:
        empty[empty] = [is_blank(value) for value in table[name][empty].tolist()]
    return table.take(np.flatnonzero(~empty))


def _context_names(
    table: Table, known: Columns, given: Any, roles: list[str], id: str | None
) -> dict[str, str]:
    """Map each context column to its name in the log."""
    if given is not None:
        names = as_names(given, "context")
        if leaked := [name for name in names if name in roles]:
            raise ValueError(f"context names {leaked[0]!r}, which is not known before deciding.")
        if known.columns and set(names) != set(known.names) and _is_numbered(known, len(names)):
            return dict(zip(known.names, names, strict=True))
    elif known.columns is not None:
        names = known.names
    else:
        others = [
            name
            for name in table.sources
            if name not in (*RESERVED, *roles, id, "") and not name.startswith("Unnamed: ")
        ]
        if others and roles != ["proposed", "taken", "reward"]:
            raise ValueError(
                f"Say which of {listed(others)} were known when deciding: pass context=[...], or "
                "context=[] for none."
            )
        prefixed = {log_name(name): name for name in RESERVED}
        return {prefixed.get(name, name): name for name in others}
    return {name: log_name(name) if log_name(name) in table.sources else name for name in names}


def _is_numbered(columns: Columns, width: int) -> bool:
    return columns.names == [column_name(j) for j in range(width)]


def _read_allowed(table: Table, reader: LabelReader) -> np.ndarray:
    """Each cell is blank (all), a list of actions, or the JSON of such a list."""
    masks = []

    def code(cell: Any) -> int:
        try:
            labels = json.loads(cell) if isinstance(cell, str) else cell
        except ValueError:
            labels = cell
        if not isinstance(labels, list | tuple | None):
            raise ValueError(f'holds {cell!r}, not a list of actions such as ["a", "b"].')
        mask = np.full(len(reader.labels), labels is None)
        mask[[reader.proposed(label) for label in labels or ()]] = True
        masks.append(mask)
        return len(masks) - 1

    cells = table["allowed"]
    if cells.dtype == object:
        hashable = (tuple(c) if isinstance(c, list | set | np.ndarray) else c for c in cells)
        cells = np.fromiter(hashable, dtype=object, count=len(cells))
    codes = map_distinct(cells, code, lambda row: table.where("allowed", row), int)
    return np.array(masks, dtype=bool).reshape(-1, len(reader.labels))[codes]


def _merge_repeats(events: Events) -> Events:
    """Make one row of those that share an id, as when overlapping logs were joined."""
    if events.ids is None or len(set(events.ids)) == len(events):
        return events
    first_row: dict[str, int] = {}
    first = np.array([first_row.setdefault(id, row) for row, id in enumerate(events.ids)])
    taken, reward = events.taken.copy(), events.reward.copy()
    has_taken, has_reward = taken != IS_UNKNOWN, ~np.isnan(reward)
    taken[first[has_taken]], reward[first[has_reward]] = taken[has_taken], reward[has_reward]
    differences = {
        "proposed action": events.proposed != events.proposed[first],
        "context": ~np.isclose(events.context, events.context[first], 1e-9, 0, True).all(axis=1),
        "action taken": has_taken & (events.taken != taken[first]),
        "reward": has_reward & ~np.isclose(events.reward, reward[first], 1e-9, 0),
    }
    for what, differs in differences.items():
        if differs.any():
            raise ValueError(
                f"log has rows with the id {events.ids[differs.argmax()]!r} that differ in their "
                f"{what}. If column {events.id_column!r} holds no decision ids, pass id=None."
            )
    keep = np.array(list(first_row.values()))
    last = np.arange(len(events))
    np.maximum.at(last, first, np.arange(len(events)))  # the latest row has the latest status
    return replace(
        events,
        table=events.table.take(last[keep]),
        ids=list(first_row),
        context=events.context[keep],
        proposed=events.proposed[keep],
        taken=taken[keep],
        reward=reward[keep],
        allowed=None if events.allowed is None else events.allowed[keep],
        offers=None if events.offers is None else events.offers.take(keep),
    )
