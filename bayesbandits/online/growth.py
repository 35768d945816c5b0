"""A model's state carried into a space with more features or more actions, on the host.

A new feature was 0 in every earlier row, and a new action had no rows.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bayesbandits._backend import embedded
from bayesbandits.data.rows import Rows, Summary
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.scaling import Scaling
from bayesbandits.online.learner import Learned

SomeRows = Callable[[], tuple[Rows, Rows]]


def grown_blocks(old: Learned, new: Learned, rows: SomeRows) -> tuple[Learned, np.ndarray | None]:
    """The old blocks in the new state. Beliefs that no longer fit stay at the prior, worn."""
    target, places = grown_target(old.target, new.target, rows)
    same = places is not None and len(places) == target.size
    return new._replace(
        target=target,
        beliefs=embedded(old.beliefs, new.beliefs) if same else new.beliefs,
        kept=embedded(old.kept, new.kept),
        fresh=embedded(old.fresh, new.fresh),
        refitted_at=old.refitted_at,
        is_worn=old.is_worn | (not same),
        extra=old.extra if same else new.extra,
    ), places


def grown_target(old: Any, new: Any, rows: SomeRows | None) -> tuple[Any, np.ndarray | None]:
    """`new` with the old scaling, and where each coordinate of the old z lies in its z."""
    if jax.tree.leaves(new.view):  # a projection gives new columns no weight
        new = replace(new, view=embedded(old.view, new.view))
    if not isinstance(new, LinearTarget):
        return new, _places_of_sites(old, new, rows)
    first, picks = int(new.model.intercept), getattr(new.view, "picks", None)
    columns = np.arange(len(old.columns))
    if picks is not None:
        columns = np.array([picks.index(column) for column in old.view.picks], dtype=int)
    kept = np.append(np.arange(first), first + columns)
    center, mean, scale = (np.array(part) for part in new.scaling[:3])
    center[columns], mean[kept], scale[kept] = old.scaling[:3]
    new = replace(new, scaling=Scaling(center, mean, scale, old.scaling.noise))
    return new, np.append(kept, np.arange(new.width, new.size))


def grown_summary(old: Summary, places: np.ndarray, size: int, groups: int) -> Summary:
    """A summary (1, groups, ...) over `size` coordinates, of which `places` are the old ones."""
    short = len(places) - old.score.shape[-1]  # a learned noise may have no coordinate here
    places, size, lead = places[: len(places) - short], size - short, (1, groups)
    new = Summary(*map(np.zeros, [(*lead, size, size), (*lead, size), lead, lead]))
    information, score, constant, weight = (part[:, : old.weight.shape[1]] for part in new)
    information[..., places[:, None], places], score[..., places] = old[:2]
    constant[:], weight[:] = old[2:]
    return new


def _places_of_sites(old: Any, new: Any, rows: SomeRows | None) -> np.ndarray | None:
    """A user's model is likely to have grown along its sites' last positions. Check that it did."""
    if old.program == new.program:
        return np.arange(new.size)
    places, start = [], 0
    for (_, small), (_, large) in zip(
        old.program.outline.latents, new.program.outline.latents, strict=False
    ):
        grid = start + np.arange(math.prod(large)).reshape(large)
        places += grid[tuple(map(slice, small))].ravel().tolist()
        start += grid.size
    if (len(places), start) != (old.size, new.size):
        return None
    if rows is None:
        return np.array(places)
    z = np.zeros(new.size)
    z[places] = np.random.default_rng(0).uniform(-1, 1, old.size)
    narrow, wide = rows()
    fits = old.weighted_log_likelihood(z[places], narrow), new.weighted_log_likelihood(z, wide)
    return np.array(places) if np.isclose(*fits, rtol=1e-9) else None
