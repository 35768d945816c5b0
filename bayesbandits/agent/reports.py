"""What an agent tells its user, as DataFrames: predictions, weights and its log."""

import json
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.agent.deciding import slices
from bayesbandits.agent.id_weights import with_ids
from bayesbandits.agent.ledger import rules
from bayesbandits.agent.offering import Request, Requests
from bayesbandits.agent.runtime.engine import Engine, affordable
from bayesbandits.agent.runtime.noise import stratified
from bayesbandits.agent.state import AgentState
from bayesbandits.data.actions import BLOCKED, WAS_BLOCKED
from bayesbandits.data.logs import log_name
from bayesbandits.data.menus import Candidates, long_table
from bayesbandits.data.messages import listed
from bayesbandits.data.tables import objects
from bayesbandits.inference.posterior import ActionPosteriors, Posterior

if TYPE_CHECKING:
    import pandas as pd

PARTS = ("value", "compliance", "reward_if_complied", "reward_if_overridden")
OF_IDS = ("ids", "amount_ids")  # the columns in which a posterior gets what ids add to η
DRAWS, TABLE_DRAWS = 4000, 256
SMALL_TABLE = 1000  # rows × actions, up to which a table gets as many draws as one row


def draws(state: AgentState, request: Request, count: int, seed: int) -> np.ndarray:
    """Joint draws (count, K) of the values of the K allowed actions."""
    count, seed = _checks.count("count", count), _checks.count("seed", seed, least=0)
    encoder, context, unlisted, menu = request
    engine, x = (
        state.engine_for(encoder),
        encoder.rows(context, menu.items, unlisted, menu.unlisted),
    )
    return engine.outlook_at(x, menu.allowed, _noise(engine, count, seed))["value"][:, menu.allowed]


def predict(state: AgentState, requests: Requests, interval: float, by_row: bool) -> "pd.DataFrame":
    """The mean and interval of each part, and the chance of being best, for each allowed action."""
    import pandas as pd

    levels, labels, n = _levels(interval), requests.menu.labels, len(requests.rows)
    if not n:
        raise ValueError("context has no rows.")
    count = (
        affordable(DRAWS, len(labels)) if n == 1 or n * len(labels) <= SMALL_TABLE else TABLE_DRAWS
    )
    engine = state.engine_for(requests.encoder)
    noise, found = _noise(engine, count, 0, even=True), []
    for at in slices(requests, 4 * len(PARTS) * count):
        x, allowed = requests.offers(at)
        found.append(_summaries(engine.outlook_at(x, allowed, noise), allowed, levels))
    rows, actions = np.nonzero(np.broadcast_to(requests.menu.allowed, (n, len(labels))))
    index = pd.Index(list(labels), name="action")[actions]
    if by_row:
        given = pd.Index(requests.index).to_flat_index()
        index = pd.MultiIndex.from_arrays([given[rows], index], names=["row", "action"])
    return pd.DataFrame(
        {name: np.concatenate([f[name] for f in found]) for name in found[0]}, index
    )


def posterior(state: AgentState, model: str) -> Posterior | ActionPosteriors:
    """One model's posterior, labelled with the present names of features and actions."""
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
        added = OF_IDS[: max(one.rows.x.shape[1] - len(names), 0)]
        return replace(one, target=target, inputs=(*state.encoder.names, *added), actions=actions)

    if labels is None or not learners[model].is_separate:
        return block(0, labels)
    return ActionPosteriors({label: block(k, None) for k, label in enumerate(labels)})


def changes(state: AgentState) -> "pd.DataFrame":
    """A row for each change that a model has noticed."""
    import pandas as pd

    rows: list[tuple[Any, ...]] = []
    labels = () if state.actions is None else state.actions.labels
    if (engine := state.engine) is not None:
        engine.progress.settled()
        learned = engine.state.learned
        for name, model in engine.core.models.items():
            for start, block, *means in model.changes(learned[name]):
                action = labels[int(block)] if labels and block >= 0 else None
                rows.append((int(start), name, action, *means))
    rows.sort(key=lambda row: row[0])
    table = pd.DataFrame(
        rows, columns=["round", "model", "action", "before", "after"], dtype=object
    )
    return table.astype({"round": int, "model": str, "before": float, "after": float})


def weights(state: AgentState, model: str, interval: float) -> "pd.DataFrame":
    """The mean, sd and interval of each parameter of one model."""
    table = posterior(state, model).summary(interval)
    named = zip(state.encoder.names, state.encoder.in_use, strict=True)
    spare = [name for name, used in named if not used]
    table = table[~table.index.get_level_values("name").isin(spare)]
    return with_ids(table, state, model, interval)


def log(state: AgentState) -> "pd.DataFrame":
    """A row for each decision of a state from `Keeper.copy`."""
    import pandas as pd

    ledger, columns = state.ledger, state.encoder.context
    made, feedback = ledger.read(np.arange(ledger.count))
    ledger.contexts = ledger.contexts.reshape(ledger.count, len(columns.names))
    inputs = ledger.inputs(np.arange(ledger.count), bool(columns.overflowing))
    values: dict[str, Any] = columns.decode(*inputs)
    for column in columns.columns or ():
        if column.levels and (column.name in columns.rules.categorical or not column.is_text):
            levels = dict.fromkeys([*column.levels, *values[column.name]]).keys()
            kept = [level for level in levels if level is not None]
            values[column.name] = pd.Categorical(values[column.name], kept)  # not numbers
    adds_up = state.settings.reward_window is not None
    table = {
        "id": ledger.ids_of(slice(None)),
        "time": made.time,
        **{log_name(name): cells for name, cells in values.items()},
        "proposed": _labels(state, made.action).tolist(),
        "taken": _labels(state, feedback.taken),
        "complied": np.where(feedback.taken >= WAS_BLOCKED, feedback.taken == made.action, np.nan),
        "reward": np.where(adds_up & (feedback.status != rules.LEARNED), np.nan, feedback.reward),
        "propensity": made.propensity,
        "status": objects(rules.STATUS_NAMES)[feedback.status].tolist(),
        **(
            {"candidates": objects(_cells(state))}
            if state.actions is None
            else {"allowed": _allowed(state)}
        ),
        "reason": ledger.reasons,
    }
    if adds_up or not np.isnan(feedback.reward_time).all():
        table["reward_time"] = feedback.reward_time
    if (in_slate := made.slot >= 0).any():
        table["slate"] = objects(
            [f"s{slate:x}" if slate >= 0 else None for slate in made.slate.tolist()]
        )
        table["slot"] = (
            made.slot.astype(int) if in_slate.all() else np.where(in_slate, made.slot, np.nan)
        )
    if (made.weight != 1).any():
        table["row_weight"] = made.weight
    return pd.DataFrame(table)


def candidate_log(state: AgentState) -> "pd.DataFrame":
    """A row for each candidate of each decision of a state from `Keeper.copy`."""
    import pandas as pd

    if state.actions is not None:
        raise ValueError("This agent has named actions, so log() holds all that there is.")
    return pd.DataFrame(long_table(_cells(state), state.ledger.ids_of(slice(None))))


def describe(state: AgentState) -> str:
    """An agent in a few lines."""
    actions, encoder, counts = state.actions, state.encoder, state.counts
    offered = "candidates" if actions is None else f"actions={listed(actions.labels)}"
    lines = [f"Agent({state.policy!r}, {offered})"]
    if actions is not None and actions.retired:
        lines.append(f"retired: {listed(actions.labels[k] for k in sorted(actions.retired))}")
    for side, columns in [("context", encoder.context), ("item columns", encoder.items)]:
        lines += [f"{side}: {listed(columns.names)}"] if columns.names else []
    totals = {"decisions": 0, "pending": state.ledger.pending} | counts
    shown = (f"{name}: {n:,}" for name, n in totals.items() if n or name == "decisions")
    return "\n  ".join([*lines, ", ".join(shown)])


def _noise(engine: Engine, count: int, seed: int, even: bool = False) -> np.ndarray:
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


def _summaries(
    parts: dict[str, np.ndarray], allowed: np.ndarray, levels: tuple[float, float]
) -> dict[str, np.ndarray]:
    """The columns of `predict`, from each part's draws (n, S, K)."""
    value = parts["value"].mT
    value = value if allowed.all() else np.where(allowed[..., None], value, -np.inf)
    wins = value == value.max(axis=1, keepdims=True)
    shares = np.einsum("nks,ns->nk", wins, 1 / wins.sum(axis=1, dtype=np.int32)) / wins.shape[2]
    means, bounds = {"value": np.empty(0), "p_best": shares[allowed]}, {}
    for name in filter(parts.__contains__, PARTS):
        ranked = parts[name].mT[allowed]
        ranked.sort()  # quicker than np.quantile
        means[name] = ranked.mean(axis=1)
        for side, level in zip(("low", "high"), levels, strict=True):
            at, rest = divmod(level * (ranked.shape[1] - 1), 1)
            below, above = ranked[:, int(at) : int(at) + 2].T
            bounds[f"{name}_{side}"] = below + rest * (above - below)
    return means | bounds


def _labels(state: AgentState, positions: np.ndarray) -> np.ndarray:
    """The label at a position in each decision's menu; or the text of bb.BLOCKED, or None."""
    known = np.maximum(positions, 0)
    if state.actions is not None:
        labels = objects(state.actions.labels)[known]
    else:
        labels = objects(
            [m.labels[k] for m, k in zip(state.ledger.menus, known.tolist(), strict=True)]
        )
    labels[positions < 0] = None
    labels[positions == WAS_BLOCKED] = str(BLOCKED)
    return labels


def _cells(state: AgentState) -> list[Candidates]:
    return [Candidates(menu, state.encoder.items) for menu in state.ledger.menus]


def _allowed(state: AgentState) -> np.ndarray:
    """The JSON list of each decision's allowed actions; None where those were all there are."""
    labels, masks = state.named().labels, [menu.allowed.tobytes() for menu in state.ledger.menus]
    texts: dict[bytes, str | None] = {
        mask: json.dumps(list(compress(labels, mask))) for mask in set(masks)
    }
    return objects(list(map((texts | {b"\x01" * len(labels): None}).__getitem__, masks)))
