"""The rows of `Agent.weights` that tell of ids."""

from collections.abc import Iterator
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits._backend import inline, pick
from bayesbandits.agent.state import AgentState
from bayesbandits.data.crosses import level_of
from bayesbandits.data.encoder import Encoder
from bayesbandits.inference.additive.effects import Effects

if TYPE_CHECKING:
    import pandas as pd

SHOWN = 100  # of each column's levels, those that most is known of


@inline
def with_ids(table: "pd.DataFrame", state: AgentState, model: str, interval: float) -> Any:
    """`table` with the sd of each group of effects, and the effects of the most frequent ids."""
    import pandas as pd

    engine = state.engine
    if engine is None or not engine.core.models[model].takes_ids:
        return table
    learned = pick(engine.progress.current()[1].learned[model], 0)
    frame, blocks = learned.target, engine.core.space.n_actions or 1
    rows: dict[str, np.ndarray] = {}
    for prefix, unit, effects in zip(
        ("", "amount_" * int(frame.has_chance)),
        (1.0, frame.unit),
        learned.sparse.heads,
        strict=True,
    ):
        if len(effects.shared):
            found = _rows(effects, state.encoder, blocks, state.actions is not None)
            rows |= {prefix + name: unit * numbers for name, numbers in found}
    if not rows:
        return table
    score = NormalDist().inv_cdf((1 + interval) / 2)
    labels, parts = [None] if state.actions is None else state.actions.labels, {}
    for block, label in enumerate(labels):
        mean, sd = np.array(list(rows.values()))[..., block].T
        columns = {"mean": mean, "sd": sd, "low": mean - score * sd, "high": mean + score * sd}
        own = pd.DataFrame(columns, pd.Index(list(rows), name="name"))
        parts[label] = pd.concat([table if label is None else table.loc[label], own])
    return parts[None] if state.actions is None else pd.concat(parts, names=["action"])


def _rows(
    effects: Effects, encoder: Encoder, blocks: int, is_named: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """Each row's name, and its mean and sd (2, K). A group's sd is a point estimate."""
    crosses, names = encoder.crosses, [column.name for column in encoder.inputs]
    assert crosses is not None

    def size(variance: float) -> np.ndarray:
        return np.outer([variance**0.5, np.nan], np.ones(blocks))

    for i, j in crosses.pairs:
        yield f"sd({names[i]}:{names[j]})", size(effects.shared[crosses.group_of(i, j)])
    for j in dict.fromkeys(crosses.owners):
        group, known = crosses.group_of(j), encoder.known_ids(j)
        yield f"sd({names[j]})", size(effects.shared[group])
        if is_named:
            yield f"sd({names[j]}:action)", size(effects.own[group])
        levels, labels = level_of(group, np.array(list(known), int)), list(known.values())
        seen = np.zeros(len(levels))
        for owner, cells in (table.of_levels(levels) for table in effects.tables):
            seen += np.bincount(owner, cells.information, len(levels))
        top = np.argsort(-seen, kind="stable")[: min(SHOWN, np.count_nonzero(seen > 0))]
        mean, common, private, _ = effects.of_levels(levels[top], blocks)
        for k, *numbers in zip(top.tolist(), mean, np.sqrt(common + private), strict=True):
            yield f"{names[j]}={labels[k]}", np.array(numbers)
