"""A decision as the user holds it, and its JSON."""

import json
import math
from collections.abc import Mapping
from typing import Any
from uuid import UUID

import numpy as np

from bayesbandits.agent.entry import Entry
from bayesbandits.agent.settings import as_seconds
from bayesbandits.data.actions import Actions, Label, as_labels, find
from bayesbandits.data.columns import Columns, Rules
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.messages import shown
from bayesbandits.data.tables import Table, is_blank, plain

FORMAT = 1
MAX_ID = 256


class Decision:
    """One proposal of an agent. Pass it, its id or its JSON to `Agent.observe`."""

    __slots__ = ("_entry",)

    def __init__(self, entry: Entry) -> None:
        self._entry = entry

    @property
    def id(self) -> str:
        """Identifies the decision when its feedback comes."""
        return self._entry.id

    @property
    def action(self) -> Any:
        """The action proposed: its name, or a candidate's label or row number."""
        return self._entry.labels[self._entry.action]

    @property
    def time(self) -> float:
        """When it was made, in seconds on the agent's clock."""
        return self._entry.time

    @property
    def propensity(self) -> float | None:
        """The probability that `action` was drawn with; None without `propensities=True`."""
        entry = self._entry
        return None if entry.probabilities is None else float(entry.probabilities[entry.action])

    @property
    def probabilities(self) -> dict[Label, float] | None:
        """The probability of every action; None without `propensities=True`."""
        entry = self._entry
        if entry.probabilities is None:
            return None
        return dict(zip(entry.labels, entry.probabilities.tolist(), strict=True))

    def to_dict(self) -> dict[str, Any]:
        """All that an agent needs to learn from this decision, in JSON's types.

        Inputs are given by name and value, so an agent that has met the categories or the
        actions in another order still reads them correctly.
        """
        entry = self._entry
        context = _cells(entry.encoder.context, entry.context[None])
        return {
            "format": FORMAT,
            "id": entry.id,
            "time": entry.time,
            "action": self.action,
            "propensity": self.propensity,
            "context": {name: cells[0] for name, cells in context.items()},
            "labels": list(entry.labels),
            "candidates": None if entry.items is None else _cells(entry.encoder.items, entry.items),
            "allowed": None if entry.allowed.all() else entry.allowed.tolist(),
            "probabilities": None if entry.probabilities is None else entry.probabilities.tolist(),
        }

    def to_json(self) -> str:
        """One line of JSON that any agent's `observe` accepts."""
        return json.dumps(self.to_dict(), allow_nan=False)

    @classmethod
    def from_json(cls, data: str | bytes | Mapping[str, Any]) -> "Decision":
        """The decision that `to_json` or `to_dict` gave."""
        try:
            fields = data if isinstance(data, Mapping) else json.loads(data)
            if fields["format"] != FORMAT:
                raise ValueError(
                    f"it has format {fields['format']!r}, and this version reads {FORMAT}"
                )
            return cls(_parse(fields))
        except (
            ValueError,
            TypeError,
            KeyError,
            AttributeError,
            OverflowError,
            RecursionError,
        ) as e:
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


def as_id(value: Any, argument: str = "id") -> str:
    """An id that the user gave, as text."""
    if type(value) is not str:
        value = plain(value)
        if isinstance(value, bool) or not isinstance(value, str | int | UUID):
            hint = " For several decisions use observe_batch." if isinstance(value, list) else ""
            raise TypeError(f"{argument} is {shown(value)}; an id is text or an integer.{hint}")
        value = str(value)
    if not 0 < len(value) <= MAX_ID or value.lstrip()[:1] in "{":
        raise ValueError(
            f"{argument} is {shown(value)}; an id has 1 to {MAX_ID} characters, not led by a brace."
        )
    return value


def _cells(columns: Columns, raw: np.ndarray) -> dict[str, list[Any]]:
    return {
        name: [None if is_blank(value) else value for value in values.tolist()]
        for name, values in columns.decode(raw).items()
    }


def _parse(fields: Mapping[str, Any]) -> Entry:
    labels = as_labels(fields["labels"], "labels")
    action = find(labels, fields["action"], "action")
    context, context_columns = _read({k: [v] for k, v in fields["context"].items()}, 1, "context")
    items, item_columns = _read(fields["candidates"] or {}, len(labels), "candidates")
    probabilities = fields["probabilities"]
    if probabilities is not None:
        probabilities = np.array(probabilities, dtype=float).reshape(len(labels))
        if not (probabilities >= 0).all() or not math.isclose(probabilities.sum(), 1, abs_tol=1e-6):
            raise ValueError("its probabilities must be at least 0 and sum to 1")
    return Entry(
        id=as_id(fields["id"]),
        time=as_seconds(fields["time"]),
        encoder=Encoder(context_columns, item_columns),
        context=context[0],
        items=None if fields["candidates"] is None else items,
        labels=labels,
        allowed=Actions(labels).mask(fields["allowed"]),
        action=action,
        probabilities=probabilities,
    )


def _read(cells: Mapping[str, list[Any]], n_rows: int, argument: str) -> tuple[np.ndarray, Columns]:
    """Hold values as they are; the agent that learns from them applies its own rules."""
    if any(not isinstance(values, list) or len(values) != n_rows for values in cells.values()):
        raise ValueError(f"each column of its {argument} must be a list of {n_rows}")
    exact = {name: () for name, v in cells.items() if any(isinstance(x, str | int) for x in v)}
    columns = Columns(Rules(exact, allow_missing=True, max_categories=n_rows + 1))
    return columns.read_table(Table(argument, cells, n_rows))
