"""Reading a table of past decisions into arrays, for `Agent.fit` and for evaluation."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.data.actions import IS_UNKNOWN, WAS_BLOCKED, Actions, LabelReader, marker_of
from bayesbandits.data.cells import LARGEST, as_text, fold, is_blank, unpadded
from bayesbandits.data.columns import Columns
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.menus import Menus, read_menus
from bayesbandits.data.messages import listed, shown
from bayesbandits.data.tables import (
    Table,
    as_names,
    as_table,
    column_name,
    map_distinct,
    objects,
    read_ids,
    read_numbers,
)
from bayesbandits.data.vectors import stem

AUTO = "<auto>"
MAX_REASON = 256
LONG_LOG = 10_000  # rows, from which a copy of the context is worth sparing
RESERVED = (
    *("id", "decision_id", "time", "proposed", "taken", "complied", "reward", "propensity"),
    *("allowed", "status", "candidates", "reason", "reward_time", "row_weight", "slate", "slot"),
)


@dataclass(frozen=True, eq=False)
class Events:
    """The n distinct decisions of a log.

    Attributes:
        table: Their rows, for reading further columns such as propensities.
        encoder: The encoder that was given, extended to the log's columns and categories.
        unused: The table's columns that are not context.
        id_column: Where the ids came from, if anywhere.
        ids: Their ids, if the log has any.
        context: (n, p), as read, or a view of the user's own; `features` encodes it.
        unlisted: What `Columns.unlisted` gave for the context.
        proposed: (n,) positions among the named actions, or among each decision's candidates.
        taken: (n,) likewise, or WAS_BLOCKED or IS_UNKNOWN.
        reward: (n,), NaN where missing.
        weight: (n,), how many decisions each row stands for.
        reason: (n,) objects, the text that explains an override or None; None without a column.
        allowed: (n, K) for named actions, if the log says which were allowed.
        offers: The candidates of every decision; None with named actions.
    """

    table: Table
    encoder: Encoder
    unused: Sequence[str]
    id_column: str | None
    ids: list[str] | None
    context: np.ndarray
    unlisted: np.ndarray | None
    proposed: np.ndarray
    taken: np.ndarray
    reward: np.ndarray
    weight: np.ndarray
    reason: np.ndarray | None = None
    allowed: np.ndarray | None = None
    offers: Menus | None = None

    def __len__(self) -> int:
        return len(self.reward)

    def features(self, rows: Any = slice(None), positions: np.ndarray | None = None) -> np.ndarray:
        """Features (m, d) of some decisions: their contexts, or their candidates at `positions`."""
        if self.offers is None:
            return self.encoder.features(self.context[rows])
        positions = self.proposed[rows] if positions is None else positions
        items = self.offers.items[self.offers.starts[:-1][rows] + positions]
        return self.encoder.features(self.context[rows], items)

    def with_ids(self, rows: np.ndarray) -> np.ndarray:
        """The contexts or the `candidates` of some decisions, as `Encoder.rows` gives them."""
        cells = None if self.unlisted is None else self.unlisted[rows]
        if (offers := self.offers) is None:
            return self.encoder.rows(self.context[rows], None, cells, None)
        at = self._places(rows)[0]
        item_cells = None if offers.unlisted is None else offers.unlisted[at]
        return self.encoder.rows(self.context[rows][:, None], offers.items[at], cells, item_cells)

    def candidates(self, rows: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Features (m, K, d) of all the candidates of some decisions, and the allowed mask (m, K).

        K is their largest number. Padding repeats a decision's last candidate and is not allowed.
        """
        if self.offers is None:
            raise ValueError("This log has named actions, not candidates.")
        at, is_real = self._places(rows)
        x = self.encoder.features(self.context[rows][:, None], self.offers.items[at])
        return x, self.offers.allowed[at] & is_real

    def _places(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        assert self.offers is not None
        starts, counts = self.offers.starts[:-1][rows], np.diff(self.offers.starts)[rows]
        slots = np.arange(counts.max(initial=1))
        return starts[:, None] + np.minimum(slots, counts[:, None] - 1), slots < counts[:, None]


def read_log(
    log: Any,
    encoder: Encoder,
    actions: Actions | None,
    *,
    assume_complied: bool = False,
    with_extras: bool = True,
    context: Sequence[str] | None = None,
    proposed: str = "proposed",
    taken: str = "taken",
    reward: str = "reward",
    id: str | None = AUTO,
    candidates: Any = None,
    candidate: str = "candidate",
    features: Sequence[str] | None = None,
    weight: str | None = None,
    reason: str | None = None,
    errors: str = "raise",
    spare: Sequence[str] = (),
) -> Events:
    """Read a log, changing nothing. `Agent.fit` documents the arguments.

    The `spare` columns are the caller's to read from the result's table, and never context.
    Without `with_extras`, "allowed" is not read, nor "reason" unless the log is an agent's own.
    """
    _checks.one_of("errors", errors, ("raise", "skip"))
    table = _without_empty_rows(as_table(log, "log"), proposed := column_name(proposed))
    taken, reward = column_name(taken), column_name(reward)
    reader = None if actions is None else LabelReader(actions.labels)
    if errors == "skip" and reader is not None:
        known = table.map(proposed, lambda cell: cell is None or bool(reader.matches(cell)), bool)
        table = table if known.all() else table.take(np.flatnonzero(known))
    plain_name = {fold(name).replace(" ", "_"): name for name in table.sources}
    ids_named = [name for name in (plain_name.get("decision_id"), "id") if name in table.sources]
    others = [*spare, weight, reason, *(ids_named if id == AUTO else [id])]
    names = _context_names(table, encoder.context, context, [proposed, taken, reward], others)
    unused = [name for name in table.sources if name not in names.values()]
    if id == AUTO:
        id = next((name for name in ids_named if name in unused), None)
    if taken not in table.sources:
        if taken == "taken" and not assume_complied:
            raise ValueError(
                f"log has no column 'taken', only {listed(table.sources)}. Name the column of "
                "actions taken with taken=, or create the agent with assume_complied=True."
            )
        taken = proposed if taken == "taken" else taken
    rewards = read_numbers(table, reward)
    weights = _read_weights(table, weight or ("row_weight" if "row_weight" in unused else None))
    if reason is None and "reason" in unused and (with_extras or "status" in unused):
        reason = "reason"
    reasons = None if reason is None else table.map(column_name(reason), as_reason, object)
    ids = None if id is None else read_ids(table, id)
    raw, columns = _read_context(inputs := table.select(names), encoder.context)
    offers = items = allowed = None
    if reader is None:
        offers, items, chosen, outcome = read_menus(
            table, encoder.items, ids, id, proposed, taken, candidates, candidate, features
        )
    elif candidates is not None:
        raise ValueError("This agent has named actions, so it takes no candidates.")
    else:
        chosen = outcome = table.map(proposed, reader.proposed, int)
        if taken != proposed:
            outcome = _read_taken(table, taken, reader, chosen, errors)
        if with_extras and "allowed" in unused:
            allowed = _read_allowed(table, reader, errors)
    encoder = encoder.updated(columns, items)
    read = raw, columns.unlisted(inputs, raw), chosen, outcome, rewards, weights
    return _merge_repeats(Events(table, encoder, unused, id, ids, *read, reasons, allowed, offers))


def as_reason(value: Any) -> str | None:
    """Why a proposal was overridden, as text. The error continues a sentence about the value."""
    if is_blank(value):
        return None
    if not isinstance(value, str | int | float) or len(text := as_text(value).strip()) > MAX_REASON:
        raise ValueError(
            f"holds {shown(value)}. A reason is text of up to {MAX_REASON} characters."
        )
    return text


def log_name(name: str) -> str:
    """What a context column is called in `Agent.log`, where some names are taken."""
    return f"context.{name}" if name in RESERVED else name


def _read_context(table: Table, known: Columns) -> tuple[np.ndarray, Columns]:
    """`Columns.read_table`, without a copy of a long table that is a clean matrix already."""
    view = table.as_matrix() if table.n_rows >= LONG_LOG else None
    if view is not None and np.einsum("ij,ij->", view, view) < LARGEST**2:
        columns = known.read_table(table.take(np.arange(1)))[1]
        is_numeric = all(column.levels is None for column in columns.columns or ())
        if is_numeric and columns.is_settled and columns.names == list(table.sources):
            return view, columns
    return known.read_table(table)


def _read_weights(table: Table, name: str | None) -> np.ndarray:
    if name is None:
        return np.broadcast_to(1.0, table.n_rows)
    weights = read_numbers(table, name := column_name(name))
    if not (valid := weights >= 0).all():
        row = int(valid.argmin())
        raise ValueError(
            f"{table.where(name, row)} is {weights[row]:g}. A weight is the number of decisions "
            "that a row stands for, 0 or more."
        )
    return weights


def _read_taken(
    table: Table, name: str, reader: LabelReader, proposed: np.ndarray, errors: str
) -> np.ndarray:
    def code(cell: Any) -> int:
        is_gone = errors == "skip" and marker_of(cell) is None and not reader.matches(cell)
        return WAS_BLOCKED if is_gone else reader.taken(cell)

    taken = table.map(name, code, int)
    if reader.blank_hint() and (blank := taken == IS_UNKNOWN).any():
        if "complied" in table.sources:
            blank &= table.map("complied", lambda cell: cell is not None, bool)
        if blank.any() and (hint := reader.blank_hint({*proposed.tolist(), *taken.tolist()})):
            raise ValueError(
                f"{table.where(name, int(blank.argmax()))} is blank.{hint} Where the action taken "
                "is not known, write bb.UNKNOWN."
            )
    return taken


def _without_empty_rows(table: Table, proposed: str) -> Table:
    values = table[proposed]
    if values.dtype.kind in "iub":
        return table
    empty = table.map(proposed, lambda cell: cell is None, bool)
    if not empty.any():
        return table
    for name in table.sources:
        empty[empty] = [is_blank(value) for value in table[name][empty].tolist()]
    return table.take(np.flatnonzero(~empty))


def _context_names(
    table: Table, known: Columns, given: Any, roles: list[str], spare: list[Any]
) -> dict[str, str]:
    """Map each context column to its name in the log."""
    if given is not None:
        names = as_names(given, "context")
        if leaked := [name for name in names if name in roles]:
            raise ValueError(f"context names {leaked[0]!r}, which is not known before deciding.")
        if known.columns and set(names) != set(known.names) and _is_numbered(known, len(names)):
            return dict(zip(known.names, names, strict=True))
    elif known.columns is not None:
        present = {*table.sources, *(name.removeprefix("context.") for name in table.sources)}
        whole = ((c, stem(c.name) if stem(c.name) in present else c.name) for c in known.columns)
        names = [name for column, name in whole if not column.is_added or name in present]
    else:
        others = [
            name
            for name in table.sources
            if name not in (*RESERVED, *roles, *spare, "") and not name.startswith("Unnamed: ")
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


def _read_allowed(table: Table, reader: LabelReader, errors: str) -> np.ndarray:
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
        kept = [label for label in labels or () if errors == "raise" or reader.matches(label)]
        mask[list(map(reader.proposed, kept))] = True
        masks.append(mask)
        return len(masks) - 1

    cells = table["allowed"]
    if cells.dtype == object:
        cells = objects([tuple(c) if isinstance(c, list | set | np.ndarray) else c for c in cells])
    codes = map_distinct(cells, code, lambda row: table.where("allowed", row), int)
    return np.array(masks, dtype=bool).reshape(-1, len(reader.labels))[codes]


def _merge_repeats(events: Events) -> Events:
    """Make one row of those that share an id, as when overlapping logs were joined."""
    if events.ids is None or len(set(ids := list(map(unpadded, events.ids)))) == len(events):
        return events
    first_row: dict[str, int] = {}
    first = np.array([first_row.setdefault(id, row) for row, id in enumerate(ids)])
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
    if (reason := events.reason) is not None:
        reason, given = reason.copy(), reason.astype(bool)
        reason[first[given]] = reason[given]
    keep = np.array(list(first_row.values()))
    last = np.arange(len(events))
    np.maximum.at(last, first, np.arange(len(events)))  # the latest row has the latest status
    return replace(
        events,
        table=events.table.take(last[keep]),
        ids=[events.ids[row] for row in keep.tolist()],
        context=events.context[keep],
        unlisted=None if events.unlisted is None else events.unlisted[keep],
        proposed=events.proposed[keep],
        taken=taken[keep],
        reward=reward[keep],
        weight=events.weight[keep],
        reason=None if reason is None else reason[keep],
        allowed=None if events.allowed is None else events.allowed[keep],
        offers=None if events.offers is None else events.offers.take(keep),
    )
