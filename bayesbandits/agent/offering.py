"""Reading what a decision, or a batch of them, is to be made from. It changes nothing."""

from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from bayesbandits import _checks
from bayesbandits.agent.ledger.rules import some
from bayesbandits.agent.ledger.store import ROW_BYTES
from bayesbandits.agent.state import AgentState
from bayesbandits.data.actions import Actions, as_labels
from bayesbandits.data.columns import Columns
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.menus import Menu
from bayesbandits.data.tables import as_table, is_frame, is_table, objects, records

MAX_BATCH = 10_000_000
NO_CONTEXT = np.empty(0)

# One decision's checked inputs: the encoder that read them, the context, its `unlisted`, the menu.
Request = tuple[Encoder, np.ndarray, np.ndarray | None, Menu]


class Requests(NamedTuple):
    """The checked inputs of n decisions.

    Attributes:
        rows: Their positions among the contexts given, and `index` those rows' own labels.
        contexts, unlisted: (n, p).
        menu: One for all, whose mask may be (n, K), and its items and their `unlisted` (n, K, q).
    """

    encoder: Encoder
    rows: np.ndarray
    index: Any
    contexts: np.ndarray
    unlisted: np.ndarray | None
    menu: Menu

    def offers(self, at: slice) -> tuple[np.ndarray, np.ndarray]:
        """The features (m, d) or (m, K, d), and the masks (m, K), of some of the decisions."""
        contexts, items, allowed = self.contexts[at], self.menu.items, self.menu.allowed
        shape = len(contexts), allowed.shape[-1]
        allowed = allowed[at] if allowed.ndim == 2 else np.broadcast_to(allowed, shape)
        cells, item_cells = None if self.unlisted is None else self.unlisted[at], self.menu.unlisted
        if items is None:
            return self.encoder.rows(contexts, None, cells, None), allowed
        item_cells = item_cells[at] if item_cells is not None and items.ndim == 3 else item_cells
        items = items[at] if items.ndim == 3 else np.broadcast_to(items, (*shape, items.shape[1]))
        return self.encoder.rows(contexts[:, None], items, cells, item_cells), allowed

    def menus(self, allowed: np.ndarray) -> np.ndarray:
        """Each decision's menu (n,) under masks (K,) or (n, K). Equal ones are one object."""
        labels, _, items, unlisted, _ = self.menu
        n = len(self.rows)
        if items is not None and items.ndim == 3:
            masks = np.broadcast_to(allowed, items.shape[:2])
            rest = [None] * n if unlisted is None else unlisted
            return objects(
                [Menu(labels, masks[i].copy(), items[i].copy(), rest[i]) for i in range(n)]
            )
        if allowed.ndim == 1:
            return objects([self.menu._replace(allowed=allowed)]).repeat(n)
        return self.menu.under(allowed)


def read_request(
    state: AgentState, encoder: Encoder, context: Any, candidates: Any, allowed: Any
) -> Request:
    """Check the inputs of one decision."""
    actions, items, unlisted_items, item_columns = _read_candidates(state, encoder, candidates)
    raw, columns, unlisted = NO_CONTEXT, encoder.context, None
    if context is not None or columns.columns != ():
        raw, columns = columns.read_row(context, "context")
        unlisted = columns.unlisted_in(context, raw, "context")
    if allowed is None and items is None:
        menu = _whole_menu(actions)
    else:
        menu = Menu(actions.labels, actions.mask(allowed), items, unlisted_items)
    return encoder.updated(columns, item_columns), raw, unlisted, menu


def read_requests(
    state: AgentState,
    encoder: Encoder,
    contexts: Any,
    candidates: Any,
    allowed: Any,
    errors: str = "raise",
) -> Requests:
    """Check the inputs of a batch. With `errors="skip"`, leave out rows that allow nothing."""
    _checks.one_of("errors", errors, ("raise", "skip"))
    actions, items, unlisted_items, item_columns = _read_candidates(
        state, encoder, candidates, True
    )
    stacked = items is not None and items.ndim == 3
    if contexts is None and items is not None and stacked:
        contexts = len(items)
    index = unlisted = None
    if isinstance(contexts, Integral):
        blank, columns = encoder.context.read_row(None, "contexts")
        raw = np.broadcast_to(blank, (_checks.count("contexts", contexts, least=0), len(blank)))
    elif isinstance(contexts, list | tuple) and not contexts:
        raw, columns = np.empty((0, 0)), encoder.context
    else:
        raw, columns, index = encoder.context.read(contexts, "contexts")
        if columns.overflowing:
            unlisted = columns.unlisted(as_table(contexts, "contexts"), raw)
    if (n := len(raw)) > (most := max(MAX_BATCH, state.settings.max_pending)):
        raise ValueError(f"A batch of {n:,} is over the limit of {most:,}. Decide in parts.")
    size = n * (2 * ROW_BYTES + 2 * raw.itemsize * raw.shape[1] + 10 * len(actions.labels))
    _checks.fits_in_memory(f"A batch of {n:,}", size, "Decide in parts.")
    if items is not None and stacked and len(items) != n:
        raise ValueError(f"candidates has {len(items)} sets of rows for {n} contexts.")
    masks, rows = _masks(actions, allowed, n), np.arange(n)
    if masks.ndim == 2 and not (possible := masks.any(axis=1)).all():
        if errors == "raise":
            raise ValueError(
                f"Row {possible.argmin()}: allowed is empty, or holds only retired actions. To "
                "decide for the other rows pass errors='skip'."
            )
        rows = np.flatnonzero(possible)
        raw, masks, unlisted = some((raw, masks, unlisted), rows)
        if stacked:
            items, unlisted_items = some((items, unlisted_items), rows)
    encoder = encoder.updated(columns, item_columns) if len(rows) else encoder
    menu = Menu(actions.labels, masks, items, unlisted_items)
    return Requests(encoder, rows, range(n) if index is None else index, raw, unlisted, menu)


def read_any(
    state: AgentState, encoder: Encoder, context: Any, candidates: Any, allowed: Any
) -> tuple[Requests, bool]:
    """Check the inputs of one decision or of a batch, and say whether they are a batch."""
    is_batch = is_table(context) and not encoder.context.is_row_of_lists(context)
    if is_batch or isinstance(context, Integral) or getattr(candidates, "ndim", 0) == 3:
        return read_requests(state, encoder, context, candidates, allowed), True
    encoder, raw, unlisted, menu = read_request(state, encoder, context, candidates, allowed)
    unlisted = unlisted if unlisted is None else unlisted[None]
    return Requests(encoder, np.arange(1), range(1), raw[None], unlisted, menu), False


def _read_candidates(
    state: AgentState, encoder: Encoder, candidates: Any, stacked: bool = False
) -> tuple[Actions, np.ndarray | None, np.ndarray | None, Columns | None]:
    """The labels; the items and their `unlisted`, (K, q) or if `stacked` (n, K, q); the columns."""
    if state.actions is not None:
        if candidates is not None:
            raise ValueError(
                "This agent has named actions, so it takes no candidates. Narrow its choice with "
                "allowed=, or create an agent without actions=."
            )
        return state.actions, None, None, None
    if candidates is None:
        raise ValueError(
            "This agent has no named actions, so it needs candidates=, a row for each. To name "
            "the actions instead, create it with actions=[...]."
        )
    shape = candidates.shape if stacked and getattr(candidates, "ndim", 0) == 3 else None
    if shape is not None:
        candidates = candidates.reshape(shape[0] * shape[1], shape[2])
    if hasattr(candidates, "__len__") and not len(candidates):
        raise ValueError("candidates is empty: there must be at least one row to choose.")
    items, columns, index = encoder.items.read(candidates, "candidates")
    if not items.size:
        raise ValueError(f"candidates needs at least one row and one column, got {items.shape}.")
    unlisted = (
        columns.unlisted(as_table(candidates, "candidates"), items) if columns.overflowing else None
    )
    if shape is not None:
        unlisted = None if unlisted is None else unlisted.reshape(shape)
        return _numbered(shape[1]), items.reshape(shape), unlisted, columns
    if index is None:
        return _numbered(len(items)), items, unlisted, columns
    return Actions(as_labels(index, "The index of candidates")), items, unlisted, columns


@lru_cache(maxsize=64)
def _whole_menu(actions: Actions) -> Menu:
    return Menu(actions.labels, actions.active)


@lru_cache(maxsize=256)
def _numbered(count: int) -> Actions:
    return Actions(range(count))


def _masks(actions: Actions, allowed: Any, n: int) -> np.ndarray:
    """One mask (K,) for all n decisions, or one for each (n, K), which may be empty."""
    if is_frame(allowed):
        allowed = records(allowed, "allowed")
    if getattr(allowed, "shape", None) == (n, len(actions.labels)) and allowed.dtype == bool:
        return np.asarray(allowed) & actions.active
    rows = allowed.tolist() if hasattr(allowed, "tolist") else allowed
    if not isinstance(rows, list | tuple) or all(map(np.isscalar, rows)):
        return actions.mask(allowed)
    if len(rows) != n:
        raise ValueError(f"allowed has {len(rows)} rows for {n} contexts.")
    masks = np.empty((n, len(actions.labels)), dtype=bool)
    for i, row in enumerate(rows):
        try:
            masks[i] = actions.mask(row, may_be_empty=True)
        except (ValueError, TypeError) as error:
            raise type(error)(f"Row {i}: {error}") from None
    return masks
