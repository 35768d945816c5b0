"""The candidates of logged decisions: a long table, a row for each candidate of each decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbandits.agent.entry import Entry, Outside
from bayesbandits.agent.settings import as_names
from bayesbandits.data.actions import Label, marker_of
from bayesbandits.data.columns import Columns, read_numbers
from bayesbandits.data.messages import shown
from bayesbandits.data.tables import Table, as_table, as_text, map_distinct, read_ids

RESERVED = ("id", "decision_id", "candidate", "allowed")


@dataclass(frozen=True, eq=False)
class Offers:
    """The m candidates of n decisions; those of decision i are rows starts[i]:starts[i + 1].

    Attributes:
        items: (m, q), as read.
        labels: (m,) objects.
        allowed: (m,). A replacement from outside the candidates is a row that was not allowed.
        starts: (n + 1,).
    """

    items: np.ndarray
    labels: np.ndarray
    allowed: np.ndarray
    starts: np.ndarray

    def take(self, decisions: np.ndarray) -> "Offers":
        """The candidates of some of the decisions."""
        rows, starts = _spans(self.starts[decisions], np.diff(self.starts)[decisions])
        return Offers(self.items[rows], self.labels[rows], self.allowed[rows], starts)


class Candidates:
    """A cell of `Agent.log`: the candidates of one decision."""

    __slots__ = ("columns", "entry", "outside")

    def __init__(self, entry: Entry, outside: Outside | None, columns: Columns) -> None:
        self.entry, self.outside, self.columns = entry, outside, columns

    def rows(self) -> tuple[np.ndarray, Sequence[Label], np.ndarray]:
        """The items as read, their labels and the allowed mask, with any outside replacement."""
        entry = self.entry
        assert entry.items is not None
        if self.outside is None:
            return entry.items, entry.labels, entry.allowed
        items = np.vstack([entry.items, np.frombuffer(self.outside.item)])
        return items, [*entry.labels, self.outside.label], np.append(entry.allowed, False)

    def __repr__(self) -> str:
        return f"<{len(self.entry.labels)} candidates>"


def long_table(cells: Sequence[Candidates], ids: Sequence[str]) -> dict[str, np.ndarray]:
    """The columns id, candidate, allowed and the item columns, for some decisions."""
    if not cells:
        return {name: np.empty(0, dtype=object) for name in ("id", "candidate", "allowed")}
    items, labels, allowed = zip(*(cell.rows() for cell in cells), strict=True)
    # Logs of several agents may have been joined, and each agent has its own category codes.
    edges = [i for i in range(len(cells)) if i == 0 or cells[i].columns is not cells[i - 1].columns]
    parts = [
        cells[start].columns.decode(np.concatenate(items[start:end]))
        for start, end in zip(edges, [*edges[1:], len(cells)], strict=True)
    ]
    if any(part.keys() != parts[0].keys() for part in parts):
        raise ValueError("log joins decisions whose candidates have different columns.")
    return {
        "id": np.repeat(np.array(ids, dtype=object), [len(mask) for mask in allowed]),
        "candidate": np.array([label for group in labels for label in group], dtype=object),
        "allowed": np.concatenate(allowed),
        **{_table_name(name): np.concatenate([part[name] for part in parts]) for name in parts[0]},
    }


def read_offers(
    log: Table,
    known: Columns,
    ids: list[str] | None,
    id: str | None,
    proposed: str,
    taken: str,
    candidates: Any,
    candidate: str,
    features: Sequence[str] | None,
) -> tuple[Offers, Columns, np.ndarray, np.ndarray]:
    """Join a log to its candidates.

    Returns:
        The offers, the item columns, and the positions proposed and taken within each decision.
    """
    if candidates is None:
        id, ids = "id", list(map(str, range(log.n_rows)))
        candidates = long_table(_cells(log), ids)
    if ids is None or id is None:
        raise ValueError("log needs a column of decision ids to join it to candidates. Pass id=.")
    table = as_table(candidates, "candidates")
    rows, starts = _join(ids, read_ids(table, id))
    if not (counts := np.diff(starts)).all():
        raise ValueError(f"candidates has no rows for decision {ids[counts.argmin()]!r}.")
    names = _item_names(table, known, features, (id, candidate))
    if not np.array_equal(rows, np.arange(table.n_rows)):
        table = table.take(rows)
    items, columns = known.read_table(table.select(names))
    owner = np.repeat(np.arange(log.n_rows), counts)
    if candidate in table.sources or candidate != "candidate":
        labels = table[candidate].astype(object)
    else:
        labels = (np.arange(len(owner)) - starts[owner]).astype(object)
    allowed = np.ones(len(owner), dtype=bool)
    if "allowed" in table.sources and "allowed" not in names.values():
        allowed = read_numbers(table, "allowed") != 0
    codes: dict[str, int] = {}

    def code(label: Any) -> int:
        marker = marker_of(label)
        return codes.setdefault(as_text(label).strip(), len(codes)) if marker is None else marker

    offered = map_distinct(labels, code, lambda row: table.where(candidate, row), int)
    chosen, outcome = (
        _locate(log, name, code, offered, owner, starts, markers)
        for name, markers in [(proposed, False), (taken, True)]
    )
    return Offers(items, labels, allowed, starts), columns, chosen, outcome


def _cells(log: Table) -> list[Candidates]:
    cells: list[Any] = log["candidates"].tolist() if "candidates" in log.sources else [None]
    if not all(isinstance(cell, Candidates) for cell in cells):
        raise ValueError(
            "This agent has no named actions, so it needs each decision's candidates: pass "
            "candidates=, a table with a row for each, such as agent.candidate_log()."
        )
    return cells


def _table_name(name: str) -> str:
    return f"item.{name}" if name in RESERVED else name


def _item_names(table: Table, known: Columns, given: Any, roles: tuple[str, ...]) -> dict[str, str]:
    """Map each item column to its name in the long table."""
    if given is None and known.columns is None:
        prefixed = {_table_name(name): name for name in RESERVED}
        return {
            prefixed.get(name, name): name
            for name in table.sources
            if name not in (*RESERVED, *roles, "") and not name.startswith("Unnamed: ")
        }
    names = known.names if given is None else as_names(given, "features")
    return {n: _table_name(n) if _table_name(n) in table.sources else n for n in names}


def _join(ids: list[str], owners: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the long table for each id in turn, and where each id's rows start."""
    group: dict[str, int] = {}
    wanted = np.fromiter((group.setdefault(id, len(group)) for id in ids), dtype=int)
    found = np.fromiter((group.get(id, len(group)) for id in owners), dtype=int)
    sizes = np.bincount(found, minlength=len(group) + 1)
    rows, starts = _spans((np.cumsum(sizes) - sizes)[wanted], sizes[wanted])
    return np.argsort(found, kind="stable")[rows], starts


def _spans(firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ranges firsts[i]:firsts[i] + counts[i] end to end, and where each starts."""
    starts = np.concatenate([[0], np.cumsum(counts)]).astype(int)
    return np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], counts), starts


def _locate(
    log: Table,
    name: str,
    code: Any,
    offered: np.ndarray,
    owner: np.ndarray,
    starts: np.ndarray,
    markers: bool,
) -> np.ndarray:
    """Where the label in column `name` stands among its decision's candidates."""
    wanted = map_distinct(log[name], code, lambda row: log.where(name, row), int)
    hits = np.flatnonzero((offered == wanted[owner]) & (offered >= 0))
    matches = np.bincount(owner[hits], minlength=log.n_rows)
    if (wrong := (matches != 1) & ((wanted >= 0) | (not markers))).any():
        row = int(wrong.argmax())
        raise ValueError(
            f"{log.where(name, row)} holds {shown(log[name].tolist()[row])}, which matches "
            f"{matches[row]} of that decision's candidates and must match one. Add a replacement "
            "from outside to candidates with allowed=False, or write bb.BLOCKED."
        )
    wanted[owner[hits]] = hits - starts[owner[hits]]
    return wanted
