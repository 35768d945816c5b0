"""Decisions as the user holds them, one or a batch, and their JSON."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload
from uuid import UUID

import numpy as np

from bayesbandits import _checks
from bayesbandits.agent.ledger import rules
from bayesbandits.agent.ledger.ids import issued_id
from bayesbandits.agent.ledger.store import Proposal
from bayesbandits.data.actions import Actions, Label, as_labels, find
from bayesbandits.data.cells import as_seconds, is_blank, plain
from bayesbandits.data.columns import Columns
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.menus import Menu
from bayesbandits.data.messages import shown
from bayesbandits.data.tables import objects

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
MAX_ID = 256
NO_SLATE = (-1, -1)
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


class Decision:
    """One proposal of an agent. Pass it, its id or its JSON to `Agent.observe`.

    Attributes:
        id: Identifies the decision when its feedback comes.
        action: The action proposed: its name, or a candidate's label or row number.
        time: When it was made, in seconds on the agent's clock.

    Examples:
        >>> decision = bb.Agent(bb.Uniform(), ["email", "push"], propensities=True).decide(id=7)
        >>> decision.id, decision.propensity
        ('7', 0.5)
    """

    __slots__ = (
        *("id", "action", "time", "serial", "slate", "token"),
        *("_inputs", "_menu", "_position", "_shares"),
    )

    def __init__(
        self,
        id: str,
        time: float,
        position: int,
        menu: Menu,
        shares: np.ndarray | None,
        inputs: Any,
        serial: int = -1,
        token: object = None,
        slate: tuple[int, int] = NO_SLATE,
    ) -> None:
        """`inputs` is (encoder, context, unlisted), or the two fields of JSON that hold them."""
        self.id, self.time, self.serial, self.token, self.slate = id, time, serial, token, slate
        self.action: Any = menu.labels[position]
        self._position, self._menu, self._shares, self._inputs = position, menu, shares, inputs

    @property
    def propensity(self) -> float | None:
        """The probability that `action` was drawn with; None without `propensities=True`."""
        return None if self._shares is None else float(self._shares[self._position])

    @property
    def probabilities(self) -> dict[Label, float] | None:
        """The probability of every action; None without `propensities=True`."""
        if self._shares is None:
            return None
        return dict(zip(self._menu.labels, self._shares.tolist(), strict=True))

    def to_dict(self) -> dict[str, Any]:
        """All that an agent needs to learn from this decision, in JSON's types.

        Inputs are given by name and value, so an agent that has met the categories or the
        actions in another order still reads them correctly.
        """
        menu, inputs = self._menu, self._inputs
        if not isinstance(inputs, dict):
            encoder, raw, unlisted = inputs
            cells = _cells(encoder.context, raw[None], None if unlisted is None else unlisted[None])
            items = None if menu.items is None else _cells(encoder.items, menu.items, menu.unlisted)
            inputs = {"context": {name: one for name, (one,) in cells.items()}, "candidates": items}
        slate, slot = self.slate
        return {
            "format": FORMAT,
            "id": self.id,
            "time": self.time,
            "action": self.action,
            "propensity": self.propensity,
            "context": dict(inputs["context"]),
            "labels": list(menu.labels),
            "candidates": inputs["candidates"],
            "allowed": None if menu.allowed.all() else menu.allowed.tolist(),
            "probabilities": None if self._shares is None else self._shares.tolist(),
            **({} if slot < 0 else {"slate": f"s{slate:x}", "slot": slot}),
        }

    def to_json(self) -> str:
        """One line of JSON that any agent's `observe` accepts."""
        return json.dumps(self.to_dict(), allow_nan=False)

    @classmethod
    def from_json(cls, data: str | bytes | Mapping[str, Any]) -> "Decision":
        """The decision that `to_json` or `to_dict` gave."""
        try:
            return _parse(data if isinstance(data, Mapping) else json.loads(data))
        except _MALFORMED as e:
            reason = f"it has no field {e}" if isinstance(e, KeyError) else str(e).rstrip(".")
            raise ValueError(f"{shown(data)} is not the JSON of a decision: {reason}.") from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Decision) and (self.id, self.action) == (other.id, other.action)

    def __hash__(self) -> int:
        return hash(self.id)

    def __reduce__(self) -> tuple[Any, ...]:
        return Decision.from_json, (self.to_dict(),)

    def __repr__(self) -> str:
        propensity = "" if self.propensity is None else f", propensity={self.propensity:.3g}"
        return f"Decision(id={self.id!r}, action={self.action!r}{propensity})"


@dataclass(frozen=True, eq=False, repr=False)
class Decisions(Sequence[Decision]):
    """What `Agent.decide_batch` returns: a sequence of `Decision`, held by column.

    Examples:
        >>> batch = bb.Agent(bb.Uniform(), ["a", "b"]).decide_batch(2, allowed=["b"], ids=[7, 8])
        >>> batch.ids.tolist(), batch.actions.tolist(), batch[0].action
        (['7', '8'], ['b', 'b'], 'b')

    Attributes:
        rows: The position in `contexts` of each decision's row.
    """

    rows: np.ndarray
    serials: np.ndarray
    _made: Proposal
    _own_ids: np.ndarray | None
    _menus: np.ndarray
    _shares: np.ndarray | None
    _contexts: np.ndarray
    _unlisted: np.ndarray | None
    _encoder: Encoder
    token: object

    @cached_property
    def ids(self) -> np.ndarray:
        """Each decision's id."""
        if self._own_ids is not None:
            return self._own_ids.copy()
        parts = self._made.stream, self.serials, self._made.check
        return objects(list(map(issued_id, *(part.tolist() for part in parts))))

    @cached_property
    def actions(self) -> np.ndarray:
        """Each decision's action."""
        labels = self._menus[0].labels if len(self) else ()
        are_integers = all(type(label) is int and abs(label) < 2**63 for label in labels)
        return np.array(labels, int if are_integers else object)[self._made.action]

    @property
    def propensities(self) -> np.ndarray | None:
        """Each decision's propensity; None without `propensities=True`."""
        return None if self._shares is None else self._made.propensity.copy()

    def to_frame(self) -> "pd.DataFrame":
        """The columns id, time, action and propensity, indexed by `rows`."""
        import pandas as pd

        columns = {"id": self.ids, "time": self._made.time, "action": self.actions}
        return pd.DataFrame(columns | {"propensity": self._made.propensity}, index=self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, at: int) -> Decision: ...
    @overload
    def __getitem__(self, at: slice | np.ndarray) -> "Decisions": ...
    def __getitem__(self, at: Any) -> Any:
        if not isinstance(at, slice) and np.ndim(at) == 0:
            return self._decision(range(len(self))[at])
        return Decisions(*rules.some(tuple(getattr(self, n) for n in self.__match_args__), at))

    def __iter__(self) -> Iterator[Decision]:
        return map(self._decision, range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Decisions) and list(self) == list(other)

    def __add__(self, other: Sequence[Decision]) -> list[Decision]:
        return [*self, *other]

    def __radd__(self, other: Sequence[Decision]) -> list[Decision]:
        return [*other, *self]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        first = ", ".join(map(repr, self[:3])) + ", ..." * (len(self) > 3)
        return f"<{len(self):,} decisions: {first}>"

    def _decision(self, i: int) -> Decision:
        """It gets copies, so that one decision that is kept does not keep its batch alive."""
        made, serial, own = self._made, self.serials.item(i), self._own_ids
        id = issued_id(made.stream.item(i), serial, made.check.item(i)) if own is None else own[i]
        shares = None if self._shares is None else self._shares[i].copy()
        unlisted = None if self._unlisted is None else self._unlisted[i].copy()
        inputs, time = (self._encoder, self._contexts[i].copy(), unlisted), made.time.item(i)
        action, slate = made.action.item(i), (made.slate.item(i), made.slot.item(i))
        return Decision(id, time, action, self._menus[i], shares, inputs, serial, self.token, slate)


def as_id(value: Any, argument: str = "id") -> str:
    """An id that the user gave, as text."""
    if type(value) is not str:
        value = plain(value)
        if isinstance(value, bool) or not isinstance(value, str | int | UUID):
            several = isinstance(value, list | Decisions)
            hint = " For several decisions use observe_batch." if several else ""
            raise TypeError(f"{argument} is {shown(value)}; an id is text or an integer.{hint}")
        value = str(value)
    if not 0 < len(value) <= MAX_ID or value.lstrip()[:1] in "{":
        raise ValueError(
            f"{argument} is {shown(value)}; an id has 1 to {MAX_ID} characters, not led by a brace."
        )
    return value


def _cells(columns: Columns, raw: np.ndarray, unlisted: np.ndarray | None) -> dict[str, list[Any]]:
    return {
        name: [None if is_blank(value) else value for value in values.tolist()]
        for name, values in columns.decode(raw, unlisted).items()
    }


def _parse(fields: Mapping[str, Any]) -> Decision:
    """The values of its inputs stay as they are; the agent that learns from them checks them."""
    if fields["format"] != FORMAT:
        raise ValueError(f"it has format {fields['format']!r}, and this version reads {FORMAT}")
    labels, shares = as_labels(fields["labels"], "labels"), fields["probabilities"]
    inputs = {"context": dict(fields["context"].items()), "candidates": fields["candidates"]}
    for values in (inputs["candidates"] or {}).values():
        if not isinstance(values, list) or len(values) != len(labels):
            raise ValueError(f"each column of its candidates must be a list of {len(labels)}")
    if shares is not None:
        shares = np.array(shares, dtype=float).reshape(len(labels))
        if not (shares >= 0).all() or not math.isclose(shares.sum(), 1, abs_tol=1e-6):
            raise ValueError("its probabilities must be at least 0 and sum to 1")
    slate = NO_SLATE
    if "slate" in fields:
        slot = _checks.count("slot", fields["slot"], 0)
        slate = int(fields["slate"][1:], 16) % 2**62, slot % 2**31
    menu = Menu(labels, Actions(labels).mask(fields["allowed"]))
    id, time = as_id(fields["id"]), as_seconds(fields["time"])
    action = find(labels, fields["action"], "action")
    return Decision(id, time, action, menu, shares, inputs, slate=slate)
