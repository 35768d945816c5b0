"""What decisions had to choose from: one menu each, or many as a long table of candidates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.data.actions import Label, marker_of
from bayesbandits.data.cells import as_parsed, as_text, unpadded
from bayesbandits.data.columns import Columns
from bayesbandits.data.messages import shown
from bayesbandits.data.tables import (
    Table,
    as_names,
    as_table,
    map_distinct,
    objects,
    read_ids,
    read_numbers,
)
from bayesbandits.data.vectors import stem

RESERVED = ("id", "decision_id", "candidate", "allowed")


class Menu(NamedTuple):
    """The K actions or candidates of one decision. Decisions that have the same share one.

    Attributes:
        labels: Their labels; a range stands for row numbers.
        allowed: (K,), the mask that the action was chosen under.
        items: The candidates as read, (K, q); None with named actions.
        unlisted: What `Columns.unlisted` gave for them.
        has_outside: Whether the last row is a replacement from outside the candidates.
    """

    labels: Sequence[Label]
    allowed: np.ndarray
    items: np.ndarray | None = None
    unlisted: np.ndarray | None = None
    has_outside: bool = False

    def size(self) -> int:
        """Roughly the bytes that it holds."""
        if self.items is None:
            return len(self.allowed) + (200 if 0 in self.allowed.tobytes() else 0)
        each = 1 if type(self.labels) is range else 65
        return (
            350 + self.items.nbytes * (1 if self.unlisted is None else 4) + each * len(self.items)
        )

    def under(self, masks: np.ndarray) -> np.ndarray:
        """This menu under each of some masks (n, K), as n objects of which equal ones are one."""
        bits = np.packbits(masks, axis=1)
        _, first, which = np.unique(bits.view(f"V{bits.shape[1]}").ravel(), True, True)
        return objects([self._replace(allowed=masks[i].copy()) for i in first])[which]

    def with_outside(self, label: Label, item: np.ndarray, cells: np.ndarray | None) -> "Menu":
        """This menu and a row that was not allowed: a replacement from outside it."""
        assert self.items is not None
        unlisted = self.unlisted
        if unlisted is not None or cells is not None:
            unlisted = np.full((len(self.items) + 1, len(item)), None)
            unlisted[:-1], unlisted[-1] = self.unlisted, cells
        items, allowed = np.vstack([self.items, item]), np.append(self.allowed, False)
        return Menu([*self.labels, label], allowed, items, unlisted, True)


@dataclass(frozen=True, eq=False)
class Menus:
    """The m candidates of n decisions; those of decision i are rows starts[i]:starts[i + 1].

    Attributes:
        items: (m, q), as read.
        labels: (m,) objects.
        allowed: (m,). A replacement from outside the candidates is a row that was not allowed.
        starts: (n + 1,).
        unlisted: What `Columns.unlisted` gave for the items.
    """

    items: np.ndarray
    labels: np.ndarray
    allowed: np.ndarray
    starts: np.ndarray
    unlisted: np.ndarray | None = None

    @classmethod
    def of(cls, menus: Sequence[Any]) -> "Menus":
        """The candidates of some menus, end to end."""
        unlisted = None
        if any(menu.unlisted is not None for menu in menus):
            unlisted = np.concatenate(
                [np.full(m.items.shape, None) if m.unlisted is None else m.unlisted for m in menus]
            )
        return cls(
            np.concatenate([menu.items for menu in menus]),
            objects(list(chain.from_iterable(menu.labels for menu in menus))),
            np.concatenate([menu.allowed for menu in menus]),
            np.cumsum([0, *(len(menu.allowed) for menu in menus)]),
            unlisted,
        )

    @property
    def most(self) -> int:
        """The most candidates that any decision has."""
        return int(np.diff(self.starts).max(initial=1))

    def menu(self, decision: int) -> Menu:
        """A copy of the candidates of one decision."""
        rows = slice(self.starts[decision], self.starts[decision + 1])
        unlisted = None if self.unlisted is None else self.unlisted[rows].copy()
        labels, allowed = self.labels[rows].tolist(), self.allowed[rows].copy()
        return Menu(labels, allowed, self.items[rows].copy(), unlisted)

    def take(self, decisions: Any) -> "Menus":
        """The candidates of some of the decisions."""
        rows, starts = _spans(
            firsts := self.starts[:-1][decisions], self.starts[1:][decisions] - firsts
        )
        unlisted = None if self.unlisted is None else self.unlisted[rows]
        return Menus(self.items[rows], self.labels[rows], self.allowed[rows], starts, unlisted)


class Candidates:
    """A cell of `Agent.log`: the candidates of one decision, and the columns that decode them."""

    __slots__ = ("columns", "menu")

    def __init__(self, menu: Menu, columns: Columns) -> None:
        self.menu, self.columns = menu, columns

    def __repr__(self) -> str:
        return f"<{len(self.menu.labels) - self.menu.has_outside} candidates>"


def long_table(cells: Sequence[Candidates], ids: Sequence[str]) -> dict[str, np.ndarray]:
    """The columns id, candidate, allowed and the item columns, for some decisions."""
    if not cells:
        return {name: np.empty(0, dtype=object) for name in ("id", "candidate", "allowed")}
    menus, parts, first = Menus.of([cell.menu for cell in cells]), [], 0
    # Logs of several agents may have been joined, and each agent has its own category codes.
    for _, group in groupby(cells, lambda cell: id(cell.columns)):
        alike = list(group)
        own = menus.take(slice(first, first := first + len(alike)))
        parts.append(alike[0].columns.decode(own.items, own.unlisted))
    if any(part.keys() != parts[0].keys() for part in parts):
        raise ValueError("log joins decisions whose candidates have different columns.")
    return {
        "id": np.repeat(objects(ids), np.diff(menus.starts)),
        "candidate": menus.labels,
        "allowed": menus.allowed,
        **{_table_name(name): np.concatenate([part[name] for part in parts]) for name in parts[0]},
    }


def read_menus(
    log: Table,
    known: Columns,
    ids: list[str] | None,
    id: str | None,
    proposed: str,
    taken: str,
    candidates: Any,
    candidate: str,
    features: Sequence[str] | None,
) -> tuple[Menus, Columns, np.ndarray, np.ndarray]:
    """Join a log to its candidates.

    Returns:
        The menus, the item columns, and the positions proposed and taken within each decision.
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
    codes: dict[Any, int] = {}
    # If a file's reader made numbers of one side's labels, "001" on the other side is 1 too.
    sides = table[candidate] if candidate in table.sources else owner, log[proposed], log[taken]
    key = as_parsed if any(side.dtype.kind in "fiu" for side in sides) else str

    def code(label: Any) -> int:
        marker = marker_of(label)
        return (
            codes.setdefault(key(as_text(label).strip()), len(codes)) if marker is None else marker
        )

    offered = map_distinct(labels, code, lambda row: table.where(candidate, row), int)
    chosen, outcome = (
        _locate(log, name, code, offered, owner, starts, markers)
        for name, markers in [(proposed, False), (taken, True)]
    )
    unlisted = columns.unlisted(table.select(names), items)
    return Menus(items, labels, allowed, starts, unlisted), columns, chosen, outcome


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
    names = [stem(name) if stem(name) in table.sources else name for name in names]
    return {n: _table_name(n) if _table_name(n) in table.sources else n for n in names}


def _join(ids: list[str], owners: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the long table for each id in turn, and where each id's rows start."""
    group: dict[str, int] = {}
    wanted = np.fromiter((group.setdefault(id, len(group)) for id in map(unpadded, ids)), dtype=int)
    found = np.fromiter((group.get(id, len(group)) for id in map(unpadded, owners)), dtype=int)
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
    code: Callable[[Any], int],
    offered: np.ndarray,
    owner: np.ndarray,
    starts: np.ndarray,
    markers: bool,
) -> np.ndarray:
    """Where the label in column `name` stands among its decision's candidates."""
    wanted = log.map(name, code, int)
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
