"""What an agent tells its user, as DataFrames: predictions, weights and its log."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.agent.deciding import Request
from bayesbandits.agent.entry import Entry, Feedback, is_known
from bayesbandits.agent.runtime.engine import Engine, affordable
from bayesbandits.agent.runtime.noise import stratified
from bayesbandits.agent.state import State
from bayesbandits.data.actions import UNKNOWN
from bayesbandits.data.logs import log_name
from bayesbandits.data.messages import listed
from bayesbandits.data.offers import Candidates, long_table
from bayesbandits.inference.posterior import ActionPosteriors, Posterior

if TYPE_CHECKING:
    import pandas as pd

PARTS = ("value", "compliance", "reward_if_complied", "reward_if_overridden")
DRAWS = 4000

# A decision with its feedback and status as of one moment.
Snapshot = tuple[Entry, Feedback, str]


def outlook(
    state: State, request: Request, count: int, seed: int, even: bool = False
) -> tuple[dict[str, np.ndarray], list[Any]]:
    """Draws (count, K) of each part for the K allowed actions, and their labels."""
    count, seed = _checks.count("count", count), _checks.count("seed", seed, least=0)
    state.close_windows(state.now())
    x, allowed = request.encoder.features(request.context, request.items), request.allowed
    engine = state.engine_for(request.encoder)
    parts = engine.outlook_at(x, allowed, _noise(engine, count, seed, even))
    labels = list(compress(request.actions.labels, allowed))
    return {name: parts[name][:, allowed] for name in PARTS if name in parts}, labels


def predict(state: State, request: Request, interval: float) -> "pd.DataFrame":
    """The mean and interval of each part, and the chance of being best, for each action."""
    import pandas as pd

    levels = _levels(interval)
    parts, labels = outlook(state, request, affordable(DRAWS, len(request.allowed)), 0, even=True)
    wins = parts["value"] == parts["value"].max(axis=1, keepdims=True)
    columns = {"value": None, "p_best": (wins / wins.sum(axis=1, keepdims=True)).mean(axis=0)}
    columns |= {name: draws.mean(axis=0) for name, draws in parts.items()}
    for name, draws in parts.items():
        columns[f"{name}_low"], columns[f"{name}_high"] = np.quantile(draws, levels, axis=0)
    return pd.DataFrame(columns, index=pd.Index(labels, name="action"))


def posterior(state: State, model: str) -> Posterior | ActionPosteriors:
    """One model's posterior, labelled with the present names of features and actions."""
    state.close_windows(state.now())
    if (engine := state.engine) is None:
        raise ValueError(
            "This agent has seen no data, so it does not know its features yet. Call decide or "
            "fit first."
        )
    if not (learners := engine.core.models):
        raise TypeError(f"{state.policy!r} holds no posterior. Use a policy such as bb.CompTS().")
    _checks.one_of("model", model, list(learners))
    names = dict(zip(engine.space.columns, state.encoder.names, strict=True))
    labels = None if state.actions is None else tuple(state.actions.labels)

    def block(k: int, actions: Any) -> Posterior:
        one = engine.posterior(model, k)
        target: Any = one.target
        view = replace(target.view, names=tuple(names.get(name, name) for name in target.columns))
        target = replace(target, view=view)
        return replace(one, target=target, inputs=state.encoder.names, actions=actions)

    if labels is None or not learners[model].is_separate:
        return block(0, labels)
    return ActionPosteriors({label: block(k, None) for k, label in enumerate(labels)})


def weights(state: State, model: str, interval: float) -> "pd.DataFrame":
    """The mean, sd and interval of each parameter of one model."""
    table = posterior(state, model).summary(interval)
    named = zip(state.encoder.names, state.encoder.in_use, strict=True)
    spare = [name for name, used in named if not used]
    return table[~table.index.get_level_values("name").isin(spare)]


def log(state: State, rows: Sequence[Snapshot]) -> "pd.DataFrame":
    """A row for each decision."""
    import pandas as pd

    entries, columns = [entry for entry, _, _ in rows], state.encoder.context
    context = np.array([e.context for e in entries]).reshape(len(entries), len(columns.names))
    values: dict[str, Any] = columns.decode(context)
    for column in columns.columns or ():
        if column.levels and (column.name in columns.rules.categorical or not column.is_text):
            levels = [level for level in column.levels if level is not None]
            values[column.name] = pd.Categorical(values[column.name], levels)  # not numbers
    taken = [entry.label_of(feedback, state.actions) for entry, feedback, _ in rows]
    adds_up = state.settings.reward_window is not None
    table = {
        "id": [entry.id for entry in entries],
        "time": np.array([entry.time for entry in entries]),
        **{log_name(name): cells for name, cells in values.items()},
        "proposed": [entry.labels[entry.action] for entry in entries],
        "taken": np.array([None if t is UNKNOWN else _plain(t) for t in taken], dtype=object),
        "complied": _floats(
            [f.taken == e.action if is_known(f.taken) else None for e, f, _ in rows]
        ),
        "reward": _floats([None if adds_up and s != "learned" else f.reward for _, f, s in rows]),
        "propensity": _floats([_propensity(entry) for entry in entries]),
        "status": [status for _, _, status in rows],
    }
    if state.actions is None:
        table["candidates"] = np.array(_cells(state, rows), dtype=object)
    else:
        table["allowed"] = _allowed(entries, len(state.actions.labels))
    return pd.DataFrame(table)


def candidate_log(state: State, rows: Sequence[Snapshot]) -> "pd.DataFrame":
    """A row for each candidate of each decision."""
    import pandas as pd

    if state.actions is not None:
        raise ValueError("This agent has named actions, so log() holds all that there is.")
    return pd.DataFrame(long_table(_cells(state, rows), [entry.id for entry, _, _ in rows]))


def describe(state: State) -> str:
    """An agent in a few lines."""
    actions, encoder, counts = state.actions, state.encoder, state.ledger.counts
    offered = "candidates" if actions is None else f"actions={listed(actions.labels)}"
    lines = [f"Agent({state.policy!r}, {offered})"]
    if actions is not None and actions.retired:
        lines.append(f"retired: {listed(actions.labels[k] for k in sorted(actions.retired))}")
    for side, columns in [("context", encoder.context), ("item columns", encoder.items)]:
        lines += [f"{side}: {listed(columns.names)}"] if columns.names else []
    totals = {"decisions": 0, "pending": len(state.ledger.pending)} | counts
    shown = (f"{name}: {n:,}" for name, n in totals.items() if n or name == "decisions")
    return "\n  ".join([*lines, ", ".join(shown)])


def _noise(engine: Engine, count: int, seed: int, even: bool) -> np.ndarray:
    """Normal noise with a stream for each learner, so a new action leaves the others' alone."""
    groups = []
    for i, size in enumerate(engine.noise_groups()):
        rng = np.random.default_rng([seed, i])
        groups.append(
            stratified(rng, count, size) if even else rng.standard_normal((size, count)).T
        )
    return np.hstack([np.empty((count, 0)), *groups])


def _levels(interval: float) -> tuple[float, float]:
    tail = (1 - _checks.fraction("interval", interval)) / 2
    return tail, 1 - tail


def _cells(state: State, rows: Sequence[Snapshot]) -> list[Candidates]:
    columns = state.encoder.items
    return [Candidates(entry, feedback.outside, columns) for entry, feedback, _ in rows]


def _allowed(entries: Sequence[Entry], n_actions: int) -> np.ndarray:
    """The JSON list of each decision's allowed actions; None where those were all there are."""
    texts: dict[bytes, str | None] = {b"\x01" * n_actions: None}
    for entry in entries:
        if (key := entry.allowed.tobytes()) not in texts:
            texts[key] = json.dumps(list(compress(entry.labels, entry.allowed)))
    return np.array([texts[entry.allowed.tobytes()] for entry in entries], dtype=object)


def _propensity(entry: Entry) -> float | None:
    return None if entry.probabilities is None else entry.probabilities[entry.action]


def _plain(label: Any) -> Any:
    return str(label) if isinstance(label, str) else label


def _floats(values: list[Any]) -> np.ndarray:
    return np.array(values, dtype=float)
