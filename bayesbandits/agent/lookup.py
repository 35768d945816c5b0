"""Finding the decision that a report is about, and taking over those of other agents."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesbandits.agent.decision import Decision, as_id
from bayesbandits.agent.ledger import ids, rules
from bayesbandits.agent.ledger.store import Proposal, row_bytes
from bayesbandits.agent.slots import with_slots
from bayesbandits.agent.state import AgentState
from bayesbandits.data.cells import unpadded
from bayesbandits.data.menus import Menu
from bayesbandits.data.messages import shown
from bayesbandits.data.tables import Table

OUTCOMES = ("learned", "waiting", "repeat", "late")
LEARNED, WAITING, REPEAT, LATE = range(4)


class UnknownDecisionError(KeyError, ValueError):
    """An id that the agent has never seen, or has forgotten."""

    __str__ = ValueError.__str__


def locate(state: AgentState, decision: Any, time: float, in_batch: bool) -> int:
    """The row of a `Decision`, an id or JSON; or ~outcome if a report on it is to be ignored."""
    ledger = state.ledger
    if type(decision) is not Decision:
        is_json = isinstance(decision, str) and decision.lstrip().startswith("{")
        if not (is_json or isinstance(decision, bytes | dict)):
            row = ledger.find(id := as_id(decision, "decision"))
            return _forgotten(state, id, in_batch) if row is None else row
        decision = Decision.from_json(decision)
    elif decision.token is ledger.token and (row := ledger.row_of(decision.serial)) is not None:
        return row
    if (row := ledger.find(id := decision.id)) is not None:
        made = ledger.read(row)[0]
        if (made.time, ledger.menus[row].labels[made.action]) != (decision.time, decision.action):
            # Two agents that resumed one file gave this id to two decisions. Keep both.
            row = ledger.find(id := f"{id}@{decision.time!r}")
    if row is not None:
        return row
    if (known := remembered(state, id)) not in (ids.UNSEEN, ids.COMPLIANCE):
        return _forgotten(state, id, in_batch)
    if time >= decision.time + (state.settings.reward_window or math.inf):
        return ~LATE
    row = _adopt(state, id, decision.to_dict(), decision.slate)
    if known == ids.COMPLIANCE:
        ledger.feedback[row] = rules.Feedback(learned=rules.COMPLIANCE)
    return row


def remembered(state: AgentState, id: str) -> int:
    """How far a decision that is no longer held was learned."""
    keys = {ids.key_of(id), ids.text_key(id)}  # version 1 files hold the second kind of key
    return max(
        int(kept.get(np.uint64(key)))
        for kept in (state.ledger.forgotten, state.fitted)
        for key in keys
    )


def recall(state: AgentState, wanted: Sequence[str]) -> tuple[np.ndarray, ...]:
    """For many ids: their keys, how far each was learned, and its row or −1."""
    keys, rows = ids.keys_of(wanted), state.ledger.find_all(wanted)
    states = np.maximum(state.ledger.forgotten.get(keys), state.fitted.get(keys))
    if len(state.ledger.forgotten.young) or len(state.fitted.young):
        for i in [i for i, id in enumerate(wanted) if id[0] == "0" and id != unpadded(id)]:
            states[i] = remembered(state, wanted[i])
    held = rows >= 0
    states[held] = np.maximum(states[held], state.ledger.states(rows[held]))
    return keys, states, rows


def avoid_ids(state: AgentState, wanted: Sequence[str]) -> None:
    """Issue ids under another prefix, if these are from a copy of this agent."""
    if f"d{state.ledger.stream:012x}-" in "".join(wanted):
        state.ledger.stream = ids.text_key(str(state.ledger.stream)) >> 16


def _forgotten(state: AgentState, id: str, in_batch: bool) -> int:
    known, ledger = remembered(state, id), state.ledger
    if known == ids.UNSEEN and not (in_batch and len(ledger.forgotten.old)):
        raise UnknownDecisionError(
            f"This agent knows no decision with the id {shown(id)}. If another agent made it, "
            "or this one did after its last save, pass the decision's JSON instead of its id."
        )
    if known == ids.COMPLIANCE:
        raise UnknownDecisionError(
            f"Decision {shown(id)} came from a log, and its inputs are gone. Pass its JSON "
            "instead of its id, or fit a later log that has its reward."
        )
    if known == ids.COMPLETE:
        return ~REPEAT
    # Only an issued id tells its age. Any other is older than all that is held.
    if (parts := ids.parts_of(id)) and parts[0] == ledger.stream and parts[1] < ledger.serial:
        ledger.note_delay(ledger.serial - parts[1])
    else:
        ledger.note_delay(min(ledger.serial, 2 * ledger.pending + ledger.settings.max_log))
    return ~LATE


def _adopt(state: AgentState, id: str, fields: Mapping[str, Any], slate: tuple[int, int]) -> int:
    """Add another agent's decision, with its inputs and actions in this agent's codes."""
    actions, encoder, labels = state.actions, state.reader(), fields["labels"]
    if (actions is None) == (fields["candidates"] is None):
        kinds = ["candidates", "named actions"][:: 1 if actions else -1]
        raise ValueError(f"Decision {id!r} is among {kinds[0]}, but this agent has {kinds[1]}.")
    table = Table("The decision's context", {k: [v] for k, v in fields["context"].items()}, 1)
    context, columns = encoder.context.read_table(table)
    unlisted, item_columns = columns.unlisted(table, context), None
    allowed = np.array(fields["allowed"] or [True] * len(labels))
    if actions is None:
        table = Table("The decision's candidates", fields["candidates"], len(labels))
        items, item_columns = encoder.items.read_table(table)
        menu = Menu(labels, allowed, items, item_columns.unlisted(table, items))
        action = labels.index(fields["action"])
    else:
        menu = Menu(actions.labels, np.zeros(len(actions.labels), dtype=bool))
        for k in np.flatnonzero(allowed).tolist():
            menu.allowed[actions.position(labels[k], f"Decision {id!r}")] = True
        action = actions.position(fields["action"], f"Decision {id!r}")
    state.adopt(with_slots(encoder.updated(columns, item_columns), state.policy, slate[1]))
    size = row_bytes(columns, menu, True)
    propensity = math.nan if fields["propensity"] is None else fields["propensity"]
    made = Proposal(fields["time"], action, propensity, size, 0, 0, state.order, 1.0, *slate)
    avoid_ids(state, [id])
    state.counts["decisions"] += 1
    context, unlisted = rules.some((context, unlisted), 0)
    return state.ledger.append(made, context, menu, id, unlisted)
