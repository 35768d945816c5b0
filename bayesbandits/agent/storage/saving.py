"""An agent's whole state as one file's header and arrays, and back."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

from bayesbandits.agent.runtime import snapshot
from bayesbandits.agent.settings import Settings
from bayesbandits.agent.state import Clock, State
from bayesbandits.agent.storage import container, recipes
from bayesbandits.agent.storage.container import FileError, StrPath
from bayesbandits.agent.storage.packing import (
    Arrays,
    pack_encoder,
    pack_ledger,
    require,
    unpack_encoder,
    unpack_ledger,
)
from bayesbandits.agent.storage.recipes import MissingPartError
from bayesbandits.data.actions import Actions, as_labels
from bayesbandits.models.binding import ModelError
from bayesbandits.policies.base import check_policy

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def pack(state: State, lock: Any = None) -> tuple[dict[str, Any], Arrays]:
    """A copy of everything, which later calls on the agent leave alone. It changes nothing.

    The `lock` is held only briefly: the decisions, which are the slow part, are packed after it.
    """
    with lock or nullcontext():
        held, (meta, groups) = state.ledger.held(), _pack_rest(state)
    meta["ledger"], groups["ledger"] = pack_ledger(held, state.actions is not None)
    return meta, {f"{g}/{name}": a for g, arrays in groups.items() for name, a in arrays.items()}


def _pack_rest(state: State) -> tuple[dict[str, Any], dict[str, Arrays]]:
    actions, engine = state.actions, state.engine
    engine_meta, engine_arrays = (None, {}) if engine is None else snapshot.export(engine)
    meta = {
        "policy": recipes.describe(state.policy),
        "seed": state.seed,
        "settings": asdict(state.settings),
        "own_clock": state.clock is not None,
        "hears_rewards": state.hears_rewards,
        "actions": actions and {"labels": actions.labels, "retired": sorted(actions.retired)},
        "encoder": pack_encoder(state.encoder),
        "sites": engine and snapshot.sites(engine),
        "engine": engine_meta,
    }
    groups = {
        "engine": engine_arrays,
        "ids": state.ledger.memory.export(),
        "rows": state.fingerprints.export(),
    }
    return meta, groups


def load(path: StrPath, given: Mapping[str, Any], clock: Clock | None, max_bytes: int) -> State:
    """The state in a file. `given` holds the user's own parts of the policy."""
    if "policy" in given:
        check_policy("policy", given["policy"])
    meta, arrays = container.read(path, max_bytes)
    try:
        return unpack(meta, arrays, given, clock)
    except (MissingPartError, ModelError):
        raise
    except _MALFORMED as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise FileError(f"{path} does not hold an agent that can be loaded: {reason}.") from error


def unpack(
    meta: Mapping[str, Any], arrays: Arrays, given: Mapping[str, Any], clock: Clock | None
) -> State:
    """The inverse of `pack`."""

    def group(name: str) -> Arrays:
        return {k.partition("/")[2]: a for k, a in arrays.items() if k.startswith(f"{name}/")}

    settings, actions = Settings(**meta["settings"]), None
    if meta["own_clock"] and clock is None and settings.reward_window is not None:
        raise MissingPartError(
            "This agent times its reward windows by your own clock, and on another they could "
            "all close at once. Pass it again: Agent.load(path, clock=...)."
        )
    if meta["actions"] is not None:
        labels, retired = (
            as_labels(meta["actions"]["labels"], "actions"),
            meta["actions"]["retired"],
        )
        require(set(retired) < set(range(len(labels))), "the retired actions")
        actions = Actions(labels, frozenset(map(int, retired)))
    state = State(recipes.build(meta["policy"], given), actions, meta["seed"], settings, clock)
    state.hears_rewards = bool(meta["hears_rewards"])
    state.encoder = unpack_encoder(meta["encoder"], settings)
    unpack_ledger(meta["ledger"], group("ledger"), state.ledger, state.encoder, actions)
    state.ledger.memory.restore(**group("ids"))
    state.fingerprints.restore(**group("rows"))
    require((meta["engine"] is None) == (meta["encoder"] is None), "the models")
    if meta["engine"] is not None:
        state.engine = state.engine_for(state.encoder)
        for name, sites in snapshot.sites(state.engine).items():
            if sites != (saved := meta["sites"][name]):
                raise MissingPartError(
                    f"The {name} model was saved with the sites {saved}, but now has {sites}. "
                    "Pass the model that the agent was saved with."
                )
        snapshot.restore(state.engine, meta["engine"], group("engine"))
    return state
