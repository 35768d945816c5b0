"""An engine as flat arrays and back, with its queue untouched so that it resumes exactly."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from bayesbandits._backend import float64
from bayesbandits.agent.runtime.engine import QUEUE, Backlog, Engine
from bayesbandits.agent.storage.packing import Arrays, require
from bayesbandits.data.rows import Rows, Summary
from bayesbandits.models.traced_target import TracedTarget
from bayesbandits.online.history import History


def export(engine: Engine) -> tuple[dict[str, Any], Arrays]:
    """Copies of all that an engine has learned, and its random state."""
    events, applied, rounds = engine.backlog
    arrays = {"queue": events, "words": engine.memory.words}
    arrays |= {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(engine.state)}
    for name, history in engine.memory.histories.items():
        columns = {**history.rows._asdict(), "time": history.time}
        arrays |= {f"rows/{name}/{k}": a[0, : history.count[0]] for k, a in columns.items()}
        if history.summary is not None:
            parts = {**history.summary._asdict(), "folded_at": history.folded_at}
            arrays |= {f"summary/{name}/{k}": a for k, a in parts.items()}
    meta = {"random": engine.rng.bit_generator.state, "applied": applied, "rounds": rounds}
    return meta, {name: np.array(array) for name, array in arrays.items()}


@float64
def restore(engine: Engine, meta: Mapping[str, Any], arrays: Arrays) -> None:
    """Fill a new engine with what `export` gave, after checking that it fits."""

    def saved(name: str, like: np.ndarray, rows: int | None = None) -> np.ndarray:
        array, shape = arrays[name], like.shape if rows is None else (rows, *like.shape[1:])
        require(array.shape == shape and array.dtype == like.dtype, f"the values of {name}")
        return array

    for name, history in engine.memory.histories.items():
        count = len(arrays[f"rows/{name}/time"])
        columns = zip((*Rows._fields, "time"), (*history.rows, history.time), strict=True)
        *rows, time = (saved(f"rows/{name}/{k}", a[0], count)[None] for k, a in columns)
        valid = count <= engine.memory.limits[name] and all(np.isfinite(a).all() for a in rows)
        require(valid and np.isfinite(time).all() and (rows[2] >= 0).all(), f"the rows of {name}")
        require(history.blocks == 1 or (rows[2] < history.blocks).all(), f"the rows of {name}")
        history.append(Rows(*rows), time)
        if f"summary/{name}/folded_at" in arrays:
            _restore_summary(history, name, arrays, saved(f"summary/{name}/folded_at", np.zeros(1)))
    state = jax.tree.map_with_path(lambda path, leaf: saved(_name(path), leaf), engine.state)
    events = saved("queue", engine.backlog.events, len(arrays["queue"]))
    backlog = Backlog(events, int(meta["applied"]), float(meta["rounds"]))
    require(0 <= backlog.applied <= len(events) <= QUEUE and backlog.rounds >= 0, "the last events")
    engine.rng.bit_generator.state = meta["random"]
    engine.memory.words = saved("words", engine.memory.words)
    engine.resume(state, backlog)


def sites(engine: Engine) -> dict[str, list[Any]]:
    """The name and shape of the latent sites of each of the user's own models, in order."""
    return {
        name: [[site, list(shape)] for site, shape in learner.target.program.outline.latents]
        for name, learner in engine.core.learners.items()
        if isinstance(learner.target, TracedTarget)
    }


def _restore_summary(history: History, name: str, arrays: Arrays, folded_at: np.ndarray) -> None:
    summary = Summary(*(arrays[f"summary/{name}/{part}"] for part in Summary._fields))
    lead, size = (1, history.blocks), summary.score.shape[-1]
    shapes = [(*lead, size, size), (*lead, size), lead, lead]
    valid = all(a.shape == s and np.isfinite(a).all() for a, s in zip(summary, shapes, strict=True))
    require(valid, f"the older rows of {name}")
    history.summary, history.folded_at = summary, folded_at


def _name(path: Any) -> str:
    return "state/" + jax.tree_util.keystr(path, simple=True, separator="/")
