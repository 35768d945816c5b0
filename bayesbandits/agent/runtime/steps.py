"""The compiled calls of a live agent. Dispatch dominates, so each takes few, packed arguments."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import compiled, fused, inline, inline_cpu
from bayesbandits.agent.runtime.tape import unpack_event
from bayesbandits.online.events import Event, Offer
from bayesbandits.online.learner import State
from bayesbandits.policies.base import Core, best, state_shapes

SMALL = 2048  # leaves up to this size travel in one vector; larger ones are updated in place


@dataclass(frozen=True)
class Layout:
    """Where each leaf of a core's state lies: in the vector `small` or the list `large`.

    Attributes:
        leaves: The shape and dtype of each leaf, and its slice of `small` or else None.
        size: The length of `small`, which ends with the events learned and the last choice.
    """

    core: Core
    structure: Any = field(compare=False)
    leaves: tuple[tuple[Any, ...], ...] = field(compare=False)
    size: int = field(compare=False)

    @classmethod
    def of(cls, core: Core) -> "Layout":
        """The layout of `core`'s state."""
        shapes, structure = jax.tree.flatten(state_shapes(core))
        leaves, size = [], 0
        for leaf in shapes:
            span = slice(size, size := size + leaf.size) if leaf.size <= SMALL else None
            leaves.append((leaf.shape, leaf.dtype, span))
        return cls(core, structure, tuple(leaves), size + 2)

    def pack(
        self, state: State, applied: Any, xp: Any = jnp, action: Any = 0
    ) -> tuple[Any, list[Any]]:
        """`small` and `large`, with NumPy or jax.numpy as `xp`. A leading axis of 1 is dropped."""
        pairs = list(zip(jax.tree.leaves(state), self.leaves, strict=True))
        small = [leaf for leaf, (_, _, span) in pairs if span]
        large = [xp.asarray(leaf).reshape(shape) for leaf, (shape, _, span) in pairs if not span]
        small += xp.asarray(applied), xp.asarray(action)
        return xp.concatenate(small, axis=None, dtype=float), large

    def unpack(self, small: Any, large: list[Any], lead: tuple[int, ...] = ()) -> State:
        """The state again, with the axes of length 1 in `lead` before every leaf's own."""
        rest = iter(large)
        return self.structure.unflatten(
            (small[span].astype(dtype, copy=False) if span else next(rest)).reshape(lead + shape)
            for shape, dtype, span in self.leaves
        )


def _forward(flat: Array) -> Event:
    """The event as an update takes it. Rows that are taken back leave at the next refit."""
    event = unpack_event(flat)
    compliance, reward = (jnp.maximum(w, 0) for w in (event.compliance_weight, event.reward_weight))
    return event._replace(compliance_weight=compliance, reward_weight=reward)


@dataclass(frozen=True)
class Round:
    """The sizes of one live decision: an event, the shape of x, the actions, the normal numbers."""

    layout: Layout
    event_size: int
    shape: tuple[int, ...]
    count: int
    noise_size: int

    def decider(self) -> Any:
        """One call that learns an event and then chooses.

        It maps [small, event, x, allowed, noise] and `large` to `small` and `large`.
        """
        return _decide.of(
            self, out_shardings=jax.sharding.make_single_device_sharding(inline_cpu())
        )


@compiled(donate_argnums=1)
@inline
def _decide(sizes: Round, packed: Array, large: list[Array]) -> tuple[Array, list[Array]]:
    layout, core, shape = sizes.layout, sizes.layout.core, sizes.shape
    ends = np.cumsum([layout.size, sizes.event_size, math.prod(shape), sizes.count])

    def step(packed: Array, large: list[Array]) -> tuple[Array, list[Array]]:
        small, event, x, allowed, noise = jnp.split(packed, ends)
        state = core.update(layout.unpack(small, large), _forward(event))
        action = core.choose(state, Offer(x.reshape(shape), allowed > 0), noise)
        return layout.pack(state, small[-2], jnp, action)

    return fused(step)(packed, large)


@compiled(donate_argnums=3)
def absorb(
    layout: Layout, small: Array, events: Array, count: int, large: list[Array]
) -> tuple[Array, list[Array]]:
    """Learn the first `count` of the packed events."""

    def learn(i: Array, state: State) -> State:
        return layout.core.update(state, _forward(events[i]))

    state = jax.lax.fori_loop(0, count, learn, layout.unpack(small, large))
    return layout.pack(state, small[-2] + count)


@compiled()
def choose_each(
    layout: Layout, small: Array, large: list[Array], offers: Offer, noise: Array
) -> Any:
    """An independent choice for each offer."""
    return jax.vmap(layout.core.choose, (None, 0, 0))(layout.unpack(small, large), offers, noise)


@compiled()
def scores(layout: Layout, small: Array, large: list[Array], offers: Offer, noise: Array) -> Any:
    """For each offer, the scores (K,) of a draw of its own."""
    state = layout.unpack(small, large)
    return jax.vmap(layout.core.allowed_scores, (None, 0, 0))(state, offers, noise)


@compiled()
def shares(layout: Layout, small: Array, large: list[Array], offers: Offer, noise: Array) -> Any:
    """For each offer, how often each action is chosen over the rows of `noise`; ties split."""
    state = layout.unpack(small, large)

    def share(offer: Offer) -> Array:
        wins = jax.vmap(lambda n: best(layout.core.allowed_scores(state, offer, n)))(noise)
        return jnp.mean(wins / jnp.maximum(wins.sum(axis=1, keepdims=True), 1), axis=0)

    return jax.lax.map(share, offers)


@compiled()
def outlooks(layout: Layout, small: Array, large: list[Array], offers: Offer, noise: Array) -> Any:
    """For each offer, joint draws (K, S) of the actions' values and parts from S rows of noise."""
    state = layout.unpack(small, large)
    draws = jax.vmap(layout.core.outlook, (None, None, 0), out_axes=1)
    return jax.lax.map(lambda offer: draws(state, offer, noise), offers)
