"""Taking in feedback: every report of a call is checked before any of them is learned."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bayesbandits.agent import memory
from bayesbandits.agent.decision import Decision, as_id
from bayesbandits.agent.entry import (
    COMPLIANCE,
    NO_FEEDBACK,
    OUTSIDE_LABEL,
    PENDING,
    Entry,
    Feedback,
    Outside,
    merge,
)
from bayesbandits.agent.runtime.engine import Engine
from bayesbandits.agent.state import State
from bayesbandits.data.actions import NOT_GIVEN, WAS_OUTSIDE, Taken, as_labels, find, marker_of
from bayesbandits.data.columns import LARGEST, Columns, as_number
from bayesbandits.data.logs import no_items
from bayesbandits.data.messages import shown, warn
from bayesbandits.data.tables import Table, as_column, is_blank, plain

LEARNED, WAITING, REPEAT, LATE = "learned", "waiting", "repeat", "late"


class UnknownDecisionError(KeyError, ValueError):
    """An id that the agent has never seen, or has forgotten."""

    __str__ = ValueError.__str__


class Intake:
    """The reports of one call: `add` each, `prepare`, then `commit`, which alone has effect."""

    __slots__ = ("adopted", "encoder", "late", "now", "repeats", "staged", "state")

    def __init__(self, state: State) -> None:
        self.state, self.encoder = state, state.encoder
        self.now = 0.0 if state.settings.reward_window is None else state.now()
        self.staged: dict[Entry, Feedback] = {}
        self.adopted: dict[str, Entry] = {}
        self.late = self.repeats = 0

    def add(
        self, decision: Any, taken: Any, reward: Any, features: Any = None, event: Any = None
    ) -> str:
        """Check one report, and say what will become of it."""
        if type(reward) is not float or not -LARGEST < reward < LARGEST:
            reward = _as_reward(reward)
        entry = self._find(decision)
        if isinstance(entry, str):
            return self._ignore(entry)
        code, outside = self._read_taken(entry, taken, features)
        events = () if event is None or reward is None else ((as_id(event, "event_id"), reward),)
        old, state = self.staged.get(entry, entry.feedback), self.state
        new = merge(
            entry, old, Feedback(code, reward, 0, outside, events), state.settings, state.actions
        )
        if new is old and (code != NOT_GIVEN or reward is not None):
            return self._ignore(REPEAT)
        if entry.status != PENDING or self._has_closed(entry):
            return self._ignore(REPEAT if new is old else LATE)
        self.staged[entry] = new
        return LEARNED if new.learned > old.learned else WAITING

    def prepare(self) -> Engine | None:
        """The engine that will learn the reports, having checked their rewards."""
        if self.encoder.context.columns is None:
            return None
        engine = self.state.engine_for(self.encoder)
        for feedback in self.staged.values():
            if feedback.reward is not None:
                engine.check_reward(feedback.reward)
        return engine

    def commit(self, engine: Engine | None) -> None:
        """Learn the reports."""
        state, ledger = self.state, self.state.ledger
        if engine is not None:
            state.adopt(self.encoder, engine, self.now)
        for entry in self.adopted.values():
            if entry.id.startswith(ledger.stream):
                ledger.leave_stream()
            ledger.add([entry])
        for entry, feedback in self.staged.items():
            state.apply(entry, feedback)
        if self.adopted:
            state.trim()
        if self.repeats:
            ledger.counts["repeats"] += self.repeats
        if self.late:
            ledger.counts["late"] += self.late
            warn(
                "Feedback came after its decision had expired or its reward window had closed, "
                "and was not learned; see agent.stats['late']. If that is common, raise "
                "max_pending or reward_window, or give the agent a clock that follows the events."
            )

    def _ignore(self, why: str) -> str:
        self.late += why == LATE
        self.repeats += why == REPEAT
        return why

    def _has_closed(self, entry: Entry) -> bool:
        window = self.state.settings.reward_window
        return window is not None and entry.time + window <= self.now

    def _held(self, id: str) -> Entry | None:
        return self.state.ledger.get(id) or self.adopted.get(id)

    def _find(self, decision: Any) -> Entry | str:
        """The decision's entry, or why a report on it is ignored."""
        if type(decision) is not Decision:
            is_json = isinstance(decision, str) and decision.lstrip().startswith("{")
            if not (is_json or isinstance(decision, bytes | dict)):
                if held := self._held(id := as_id(decision, "decision")):
                    return held
                return self._forgotten(id)
            decision = Decision.from_json(decision)
        theirs, id = decision._entry, decision._entry.id
        held = self._held(id)
        if held is not None and held is theirs:
            return held
        if held and (held.time, held.labels[held.action]) != (theirs.time, decision.action):
            # Two agents that resumed one file gave this id to two decisions. Keep both.
            held = self._held(id := f"{id}@{theirs.time!r}")
        if held:
            return held
        known = self.state.ledger.memory.get(memory.key_of(id))
        if known not in (memory.UNSEEN, memory.COMPLIANCE):
            return self._forgotten(id)
        if self._has_closed(theirs):
            return LATE
        feedback = NO_FEEDBACK if known == memory.UNSEEN else Feedback(learned=COMPLIANCE)
        entry = self.adopted[id] = self._translate(theirs, id, feedback)
        return entry

    def _forgotten(self, id: str) -> str:
        known = self.state.ledger.memory.get(memory.key_of(id))
        if known == memory.UNSEEN:
            raise UnknownDecisionError(
                f"This agent knows no decision with the id {shown(id)}. If another agent made it, "
                "or this one did after its last save, pass the decision's JSON instead of its id."
            )
        if known == memory.COMPLIANCE:
            raise UnknownDecisionError(
                f"Decision {shown(id)} came from a log, and its inputs are gone. Pass its JSON "
                "instead of its id, or fit a later log that has its reward."
            )
        return REPEAT if known == memory.COMPLETE else LATE

    def _translate(self, theirs: Entry, id: str, feedback: Feedback) -> Entry:
        """Another agent's decision, with its inputs and actions in this agent's codes."""
        actions, mine = self.state.actions, self.encoder
        if (actions is None) == (theirs.items is None):
            kinds = ["candidates", "named actions"][:: 1 if actions else -1]
            raise ValueError(f"Decision {id!r} is among {kinds[0]}, but this agent has {kinds[1]}.")
        raw, columns = _reread(
            theirs.encoder.context, theirs.context[None], mine.context, "context"
        )
        entry = replace(theirs, id=id, context=raw[0], feedback=feedback, status=PENDING)
        if actions is None:
            assert theirs.items is not None
            entry.items, items = _reread(
                theirs.encoder.items, theirs.items, mine.items, "candidates"
            )
        else:
            items, entry.labels = no_items(mine), actions.labels
            offered = np.flatnonzero(theirs.allowed).tolist()
            places = [actions.position(theirs.labels[k], f"Decision {id!r}") for k in offered]
            entry.action = actions.position(theirs.labels[theirs.action], f"Decision {id!r}")
            entry.allowed = np.zeros(len(actions.labels), dtype=bool)
            entry.allowed[places] = True
            if theirs.probabilities is not None:
                entry.probabilities = np.zeros(len(actions.labels))
                entry.probabilities[places] = theirs.probabilities[offered]
        entry.encoder = self.encoder = mine.updated(columns, items)
        return entry

    def _read_taken(self, entry: Entry, taken: Any, features: Any) -> tuple[int, Outside | None]:
        if features is not None:
            return WAS_OUTSIDE, self._read_outside(entry, taken, features)
        if taken is None:
            return NOT_GIVEN, None
        if taken is entry.labels[entry.action]:
            return entry.action, None
        if (marker := marker_of(taken)) is not None:
            return marker, None
        try:
            if self.state.actions is not None:
                return self.state.actions.position(taken, "taken"), None
            return find(entry.labels, taken, "taken"), None
        except ValueError as error:
            known = "pass its taken_features=" if entry.items is not None else "add_action it"
            raise ValueError(
                f"{error} For another replacement {known}, or pass bb.BLOCKED."
            ) from None

    def _read_outside(self, entry: Entry, taken: Any, features: Any) -> Outside:
        if entry.items is None:
            raise ValueError("taken_features is for candidates. With named actions, pass taken=.")
        label = OUTSIDE_LABEL if taken is None else as_labels([taken], "taken")[0]
        if label in entry.labels:
            raise ValueError(
                f"taken={label!r} is one of the candidates, so its features are known. "
                "taken_features is for a replacement from outside them."
            )
        raw, columns = self.encoder.items.read_row(features, "taken_features")
        self.encoder = self.encoder.updated(self.encoder.context, columns)
        return Outside(label, raw.tobytes())


def observe_batch(state: State, decisions: Any, columns: dict[str, Any]) -> list[str]:
    """Take in a report for each decision; `columns` holds the arguments of `Intake.add`."""
    if isinstance(decisions, str | bytes | dict | Decision):
        raise TypeError("decisions must be a list. For one decision use observe.")
    decisions, reports, outcomes = list(decisions), Intake(state), []
    lists = [_each(values, name, len(decisions)) for name, values in columns.items()]
    for row, report in enumerate(zip(decisions, *lists, strict=True)):
        try:
            outcomes.append(reports.add(*report))
        except (ValueError, TypeError) as error:
            raise type(error)(f"Report {row}: {error} None of the batch was learned.") from None
    reports.commit(reports.prepare())
    return outcomes


def _each(values: Any, argument: str, n: int) -> list[Any]:
    if values is None or isinstance(values, Taken):
        return [values] * n
    if isinstance(values, str | dict | set) or not hasattr(values, "__len__") or len(values) != n:
        raise ValueError(
            f"{argument} must be a list with an element for each of the {n} decisions, "
            f"got {shown(values)}."
        )
    if hasattr(values, "columns"):
        return values.to_dict("records") if hasattr(values, "iloc") else values.to_dicts()
    return as_column(values).tolist()


def _as_reward(reward: Any) -> float | None:
    if reward is None or is_blank(reward):
        return None
    try:
        number = as_number(plain(reward))
    except ValueError as error:
        raise ValueError(f"reward {error}") from None
    return None if math.isnan(number) else number


def _reread(
    theirs: Columns, raw: np.ndarray, mine: Columns, argument: str
) -> tuple[np.ndarray, Columns]:
    return mine.read_table(Table(f"The decision's {argument}", theirs.decode(raw), len(raw)))
