"""An engine as flat arrays and back, with its queue untouched so that it resumes exactly.

Rows, summaries and what those are expressed in are the lasting part. Beliefs are a cache: where
the saved ones do not fit, the model is refitted.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from bayesbandits._backend import inline
from bayesbandits.agent.runtime.engine import SOURCES, Engine
from bayesbandits.agent.runtime.stalled import HEARD, Stalled
from bayesbandits.agent.runtime.tape import unpack_event
from bayesbandits.agent.storage.packing import Arrays, require
from bayesbandits.data.rows import Rows, Summary
from bayesbandits.online.history import History
from bayesbandits.online.learner import State
from bayesbandits.online.memory import Memory
from bayesbandits.online.sparse import Sparse

_CACHED = re.compile(r"learned/(\w+)/beliefs(/.*)?")


def export(engine: Engine | Stalled) -> tuple[dict[str, Any], Arrays]:
    """Copies of all that an engine has learned, and its random state."""
    if isinstance(engine, Stalled):
        return dict(engine.meta), engine.arrays()
    progress, filed = engine.progress, engine.progress.filed
    arrays = {"queue": progress.queue, "words": filed.memory.words}
    arrays |= {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(engine.state)}
    for name, history in filed.memory.histories.items():
        columns = {**history.rows._asdict(), "time": history.time}
        arrays |= {f"rows/{name}/{k}": a[0, : history.count[0]] for k, a in columns.items()}
        if history.summary is not None:
            parts = {**history.summary._asdict(), "folded_at": history.folded_at}
            arrays |= {f"summary/{name}/{k}": a for k, a in parts.items()}
    for (source, name), rows in sorted(filed.memory.lent.items()):
        arrays |= {f"open/{source}/{name}/{k}": a[0] for k, a in rows._asdict().items()}
    for name, learned in (filed.sparse or {}).items():
        leaves = jax.tree.leaves_with_path(learned.sparse.heads)
        arrays |= {f"sparse/{name}/{_path(path)}": part for path, part in leaves}
    meta = {
        "random": engine.rng.bit_generator.state,
        "slots": engine.core.space.n_actions,
        "filed": filed.events,
        "applied": progress.applied - filed.events,
        "rounds": filed.rounds,
    }
    return meta, {name: np.array(array) for name, array in arrays.items()}


def is_version_1(meta: Mapping[str, Any]) -> bool:
    """Whether an engine was saved by version 1, and has not run since."""
    return "filed" not in meta


@inline
def restore(
    engine: Engine, meta: Mapping[str, Any], arrays: Arrays, changed: Collection[str] = ()
) -> None:
    """Fill a new engine with what `export` gave, after checking that it fits.

    Args:
        changed: The models that are not those that were saved. They take only their rows.
    """
    if is_version_1(meta):
        meta, arrays = _from_version_1(engine, meta, arrays, changed)
    if meta["slots"] != engine.space.n_actions:
        require(0 < meta["slots"] - engine.space.n_actions < meta["slots"], "the actions")
        engine.restart(meta["slots"])
    progress, memory = engine.progress, engine.progress.filed.memory
    for name in memory.histories:
        _restore_history(memory, name, arrays)
    state, stale = _restored_state(engine.state, arrays)
    for name in progress.filed.sparse or ():
        sparse = _restored_sparse(arrays, name, memory.learners[name])
        state = state.having(**{name: state.learned[name]._replace(sparse=sparse)})
    queue = _saved(arrays, "queue", progress.queue, len(arrays["queue"]))
    filed, applied, rounds = int(meta["filed"]), int(meta["applied"]), float(meta["rounds"])
    require(0 <= applied <= len(queue) and min(filed, rounds) >= 0, "the last events")
    engine.rng.bit_generator.state = meta["random"]
    memory.words = _saved(arrays, "words", memory.words)
    progress.resume(state, memory, queue, filed, filed + applied, rounds)
    if HEARD in arrays:
        engine.learn(unpack_event(_saved(arrays, HEARD, queue, len(arrays[HEARD]))))
    if stale or changed or HEARD in arrays:
        progress.refit(list(memory.learners))


def sites(engine: Engine | Stalled) -> dict[str, list[Any]]:
    """The name and shape of the latent sites of each of the user's own models, in order."""
    if isinstance(engine, Stalled):
        return engine.sites
    return {
        name: [[site, list(shape)] for site, shape in program.outline.latents]
        for name, model in engine.core.models.items()
        if (program := getattr(model.target, "program", None))
    }


def _saved(arrays: Arrays, name: str, like: np.ndarray, rows: int | None = None) -> np.ndarray:
    array, shape = arrays[name], like.shape if rows is None else (rows, *like.shape[1:])
    require(array.shape == shape and array.dtype == like.dtype, f"the values of {name}")
    return array


def _restored_state(start: State, arrays: Arrays) -> tuple[State, bool]:
    """The saved state, and whether some belief had to be left at its start."""
    missing = []

    def restored(path: Any, leaf: np.ndarray) -> np.ndarray:
        name = _name(path)
        found = arrays.get(name)
        if name.startswith("cache/") and (found is None or found.shape != leaf.shape):
            missing.append(name)
            return leaf
        return _saved(arrays, name, leaf)

    return jax.tree.map_with_path(restored, start), bool(missing)


def _restored_sparse(arrays: Arrays, name: str, learner: Any) -> Sparse:
    def restored(path: Any, like: Any) -> Any:
        key, like = f"sparse/{name}/{_path(path)}", np.asarray(like)
        return _saved(arrays, key, like, len(arrays[key]) if like.ndim else None)[()]

    sparse = Sparse(jax.tree.map_with_path(restored, Sparse().heads))
    sizes = learner.design.ids.groups, learner.design.blocks
    require(all(head.is_valid(*sizes) for head in sparse.heads), f"the effects of ids in {name}")
    return sparse


def _restore_history(memory: Memory, name: str, arrays: Arrays) -> None:
    history = memory.histories[name]
    rows = _restored_rows(arrays, f"rows/{name}", history)
    time = _saved(arrays, f"rows/{name}/time", history.time[0], rows.y.size)[None]
    require(time.size <= memory.limits[name] and np.isfinite(time).all(), f"the rows of {name}")
    history.append(rows, time)
    if f"summary/{name}/folded_at" in arrays:
        _restore_summary(history, name, arrays)
    for source in SOURCES:
        if f"open/{source}/{name}/y" in arrays:
            memory.lent[source, name] = _restored_rows(arrays, f"open/{source}/{name}", history)


def _restored_rows(arrays: Arrays, path: str, history: History) -> Rows:
    columns, count = history.rows._asdict().items(), len(arrays[f"{path}/y"])
    rows = Rows(*(_saved(arrays, f"{path}/{k}", a[0], count)[None] for k, a in columns))
    in_range = (rows.action >= 0) & ((history.blocks == 1) | (rows.action < history.blocks))
    valid = in_range.all() and all(np.isfinite(a).all() for a in rows)
    require(valid, f"the rows of {path.rpartition('/')[2]}")
    return rows


def _restore_summary(history: History, name: str, arrays: Arrays) -> None:
    summary = Summary(*(arrays[f"summary/{name}/{part}"] for part in Summary._fields))
    lead, size = (1, history.blocks), summary.score.shape[-1]
    shapes = [(*lead, size, size), (*lead, size), lead, lead]
    valid = all(a.shape == s and np.isfinite(a).all() for a, s in zip(summary, shapes, strict=True))
    require(valid, f"the older rows of {name}")
    history.summary = summary
    history.folded_at = _saved(arrays, f"summary/{name}/folded_at", history.folded_at)


def _name(path: Any) -> str:
    return _placed(_path(path))


def _path(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _placed(path: str) -> str:
    return f"{'cache' if _CACHED.fullmatch(path) else 'state'}/{path}"


def _from_version_1(
    engine: Engine, meta: Mapping[str, Any], arrays: Arrays, changed: Collection[str]
) -> tuple[dict[str, Any], Arrays]:
    """Version 1 kept every part of the state side by side, and did not count events."""
    upgraded = {}
    for name, array in arrays.items():
        kind, _, path = name.partition("/")
        if kind == "state" and path != "rounds":
            has_learned = f"state/{path.split('/')[0]}/kept" in arrays
            name = _placed(f"{'learned' if has_learned else 'own'}/{path}")
        is_gone = kind in ("state", "summary") and path.split("/")[0] in changed
        if not (is_gone or name.startswith("summary/contexts/")):  # which nothing read
            upgraded[name] = array
    upgraded["queue"] = np.pad(arrays["queue"], [(0, 0), (0, 1)])  # events had no order
    blank = export(engine)[1]
    new = "|".join(["/is_worn$", "/stand_ins/", *(f"/learned/{name}/" for name in changed)])
    added = {name: blank[name] for name in blank if re.search(new, name)}
    counts = {"slots": engine.space.n_actions, "filed": int(meta["rounds"])}
    return {**meta, **counts}, added | upgraded
