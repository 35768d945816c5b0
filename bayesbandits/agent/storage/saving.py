"""An agent's whole state as one file's header and arrays, and back."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bayesbandits.agent.keeper import Keeper
from bayesbandits.agent.ledger.ids import KeyStates
from bayesbandits.agent.runtime import snapshot
from bayesbandits.agent.runtime.stalled import Stalled
from bayesbandits.agent.settings import Settings
from bayesbandits.agent.state import COUNTS, AgentState, Clock
from bayesbandits.agent.storage import container, packing, recipes
from bayesbandits.agent.storage.container import FileError, PathOrFile
from bayesbandits.agent.storage.migration import upgraded
from bayesbandits.agent.storage.packing import Arrays, require
from bayesbandits.agent.storage.recipes import MissingPartError
from bayesbandits.data.actions import Actions, as_labels
from bayesbandits.data.messages import warn
from bayesbandits.models.binding import ModelError
from bayesbandits.online.delays import Review
from bayesbandits.policies.base import check_policy

BOUNDS = ("max_pending", "max_log", "max_megabytes", "max_ids", "max_categories")
STALLED = (
    "Until then this agent keeps its log and takes feedback, but cannot decide or predict. Save "
    "it, and pass the mended model to Agent.load."
)
_AS_THEY_ARE = ("hears_rewards", "warned", "revised", "reward_range", "counts", "paid")
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def pack(keeper: Keeper) -> tuple[dict[str, Any], Arrays]:
    """A copy of everything, which later calls on the agent leave alone. It changes nothing."""
    with keeper.lock:
        state = keeper.copy()
        actions, engine = state.actions, state.engine
        engine_meta, engine_arrays = (None, {}) if engine is None else snapshot.export(engine)
    ledger_meta, ledger_arrays = packing.pack_ledger(state.ledger, actions is not None)
    meta = {
        "version": container.VERSION,
        "policy": recipes.describe(state.policy),
        "seed": state.seed,
        "settings": asdict(state.settings),
        "own_clock": state.clock is not None,
        **{name: getattr(state, name) for name in _AS_THEY_ARE},
        "review": list(map(float, state.review)),
        "actions": actions and {"labels": actions.labels, "retired": sorted(actions.retired)},
        "encoder": packing.pack_encoder(state.encoder),
        "sites": engine and snapshot.sites(engine),
        "engine": engine_meta,
        "ledger": ledger_meta,
    }
    groups = {
        "engine": engine_arrays,
        "ledger": ledger_arrays,
        "ids": state.ledger.forgotten._asdict(),
        "fitted": state.fitted._asdict(),
        "rows": state.fingerprints._asdict(),
    }
    return meta, {f"{g}/{name}": a for g, arrays in groups.items() for name, a in arrays.items()}


def load(
    path: PathOrFile,
    given: Mapping[str, Any],
    clock: Clock | None,
    max_bytes: int,
    bounds: Mapping[str, Any],
) -> AgentState:
    """The state in a file. `given` holds the user's own parts of the policy."""
    if "policy" in given:
        check_policy("policy", given["policy"])
    if unknown := bounds.keys() - BOUNDS:
        raise TypeError(f"load has no argument {unknown.pop()}=. It can change {list(BOUNDS)}.")
    Settings(**bounds)
    meta, arrays = container.read(path, max_bytes)
    try:
        return unpack(meta, arrays, given, clock, **bounds)
    except (MissingPartError, ModelError):
        raise
    except _MALFORMED as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise FileError(
            f"{container.name_of(path)} does not hold an agent that can be loaded: {reason}."
        ) from error


def unpack(
    meta: Mapping[str, Any],
    arrays: Arrays,
    given: Mapping[str, Any],
    clock: Clock | None,
    **bounds: Any,
) -> AgentState:
    """The inverse of `pack`, for any version."""
    meta, arrays = upgraded(meta, arrays)

    def group(name: str) -> Arrays:
        return {k.partition("/")[2]: a for k, a in arrays.items() if k.startswith(f"{name}/")}

    def keys(name: str) -> KeyStates:
        found = KeyStates(arrays[f"{name}/young"], arrays[f"{name}/old"])
        require(all(a.dtype == "u8" and a.ndim == 1 for a in found), "the remembered ids")
        return found

    settings, actions = replace(Settings(**meta["settings"]), **bounds), None
    if meta["own_clock"] and clock is None and settings.reward_window is not None:
        raise MissingPartError(
            "This agent times its reward windows by your own clock, and on another they could "
            "all close at once. Pass it again: Agent.load(path, clock=...)."
        )
    if (named := meta["actions"]) is not None:
        labels, retired = as_labels(named["labels"], "actions"), named["retired"]
        require(set(retired) < set(range(len(labels))), "the retired actions")
        actions = Actions(labels, frozenset(map(int, retired)))
    policy = recipes.build(meta["policy"], given)
    state = AgentState.new(policy, actions, meta["seed"], settings, clock)
    state.hears_rewards, state.warned = bool(meta["hears_rewards"]), bool(meta["warned"])
    state.counts = {name: int(meta["counts"][name]) for name in COUNTS}
    state.revised, seen = int(meta["revised"]), meta["reward_range"]
    state.reward_range = None if seen is None else (float(seen[0]), float(seen[1]))
    state.paid, state.review = int(meta.get("paid", 0)), Review(*map(float, meta.get("review", ())))
    state.encoder = packing.unpack_encoder(meta["encoder"], state.encoder)
    packing.unpack_ledger(meta["ledger"], group("ledger"), state.ledger, state.encoder, actions)
    state.ledger.forgotten, state.fitted, state.fingerprints = map(keys, ("ids", "fitted", "rows"))
    require((meta["engine"] is None) == (meta["encoder"] is None), "the models")
    if meta["engine"] is not None:
        state.engine = _engine(state, meta["engine"], meta["sites"], group("engine"))
    return state


def _engine(state: AgentState, meta: Mapping[str, Any], sites: Any, arrays: Arrays) -> Any:
    """Version 1 took models that are now refused, so its files open with those or with others."""
    try:
        engine = state.engine_for(state.encoder)
    except ModelError as error:
        if not snapshot.is_version_1(meta):
            raise
        warn(refusal := f"{error} {STALLED}")
        return Stalled(refusal, meta, sites, arrays, len(state.encoder.terms))
    changed = {name: new for name, new in snapshot.sites(engine).items() if new != sites[name]}
    for name, new in changed.items():
        difference = f"The {name} model was saved with the sites {sites[name]}, but now has {new}."
        if not snapshot.is_version_1(meta):
            raise MissingPartError(f"{difference} Pass the model that the agent was saved with.")
        folded = arrays.get(f"summary/{name}/weight", np.zeros(1)).sum()
        lost = (
            f" It cannot use the summary of {folded:,.0f} older ones: fit your logs on a new agent."
        )
        warn(f"{difference} It is refitted on the saved rows.{lost if folded else ''}")
    snapshot.restore(engine, meta, arrays, changed)
    return engine
