"""The compiled calls of a live agent. Dispatch dominates, so each takes few, packed arguments."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import fused, inline, inline_cpu
from bayesbandits.online.memory import State
from bayesbandits.policies.base import Core, Event, Offer, best, state_shapes

SMALL = 2048  # leaves up to this size travel in one vector; larger ones are updated in place
SCALARS = len(Event._fields) - 3


def event_size(width: int) -> int:
    """The length of a packed event: three feature vectors, then the scalars."""
    return 3 * width + SCALARS


def unpack_event(flat: Any) -> Event:
    """The event, or with leading axes the events, in `flat`."""
    width = (flat.shape[-1] - SCALARS) // 3
    x, taken_x, center = (flat[..., i * width : (i + 1) * width] for i in range(3))
    action, taken, *rest = (flat[..., 3 * width + i] for i in range(SCALARS))
    return Event(x, taken_x, center, action.astype(int), taken.astype(int), *rest)


@dataclass(frozen=True)
class Layout:
    """Where each leaf of a core's state lies: in the vector `small` or the list `large`.

    Attributes:
        leaves: The shape and dtype of each leaf, and its slice of `small` or else None.
        size: The length of `small`.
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
        return cls(core, structure, tuple(leaves), size)

    def pack(self, state: State, xp: Any = jnp) -> tuple[Any, list[Any]]:
        """`small` and `large`, with NumPy or jax.numpy as `xp`. A leading axis of 1 is dropped."""
        pairs = list(zip(self.structure.flatten_up_to(state), self.leaves, strict=True))
        small = [leaf for leaf, (_, _, span) in pairs if span]
        large = [leaf.reshape(shape) for leaf, (shape, _, span) in pairs if not span]
        return xp.concatenate(small, axis=None, dtype=float), large

    def unpack(self, small: Any, large: list[Any], lead: tuple[int, ...] = ()) -> State:
        """The state again, with the axes of length 1 in `lead` before every leaf's own."""
        rest = iter(large)
        return self.structure.unflatten(
            (small[span].astype(dtype) if span else next(rest)).reshape(lead + shape)
            for shape, dtype, span in self.leaves
        )


def due(core: Core, state: State) -> Array:
    """A bit for each learner that should be refitted now."""
    bits = jnp.zeros(())
    for i, (name, learner) in enumerate(core.learners.items()):
        learned = state[name]
        kept, fresh = learned.kept.sum(), learned.fresh.sum()
        is_due = core.schedule.is_due(kept, fresh, state["rounds"] - learned.refitted_at)
        # One block can outgrow its last refit, or wear out its draws, long before the whole does.
        worn = jax.vmap(lambda belief: jnp.asarray(belief.is_spent()))(learned.beliefs)
        worn |= learned.fresh >= jnp.maximum(learned.kept, 16)
        is_due |= worn.any() & (fresh >= kept / 100)
        bits += 2**i * (is_due & ~(learner.can_wait(learned) & (core.schedule.half_life is None)))
    return bits


def decider(layout: Layout, shape: tuple[int, ...], count: int, noise_size: int) -> Any:
    """One call that learns an event and then chooses among `count` actions.

    It maps [small, event, x, allowed, noise] and `large` to [small, due, action] and `large`.
    """
    core = layout.core
    ends = np.cumsum([layout.size, event_size(shape[-1]), math.prod(shape), count, noise_size])

    def step(packed: Array, large: list[Array]) -> tuple[Array, list[Array]]:
        small, event, x, allowed, noise = jnp.split(packed, ends[:-1])
        state = core.update(layout.unpack(small, large), unpack_event(event))
        offer = Offer(x.reshape(shape), allowed > 0)
        report = jnp.stack([due(core, state), core.choose(state, offer, noise).astype(float)])
        small, large = layout.pack(state)
        return jnp.concatenate([small, report]), large

    device = jax.sharding.make_single_device_sharding(inline_cpu())
    return jax.jit(inline(fused(step)), donate_argnums=1, out_shardings=device)


@jax.jit(static_argnums=0, donate_argnums=2)
def absorb(
    layout: Layout, small: Array, large: list[Array], events: Array, first: int, stop: int
) -> tuple[Array, list[Array], Array, Array]:
    """Learn events `first` to `stop`, or until a refit is due. Returns how far, and which."""

    def learn(carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        state = layout.core.update(carry[0], unpack_event(events[carry[1]]))
        return state, carry[1] + 1, due(layout.core, state)

    start = layout.unpack(small, large), jnp.asarray(first, dtype=int), jnp.zeros(())
    state, done, bits = jax.lax.while_loop(lambda c: (c[1] < stop) & (c[2] == 0), learn, start)
    return *layout.pack(state), done, bits


@jax.jit(static_argnums=0)
def route(core: Core, events: Event) -> dict[str, Any]:
    """Each learner's rows (n, ...) of n events."""
    return jax.vmap(core.rows)(events)


@jax.jit(static_argnums=0)
def choose_each(
    layout: Layout, small: Array, large: list[Array], offers: Offer, noise: Array
) -> Any:
    """An independent choice for each offer."""
    return jax.vmap(layout.core.choose, (None, 0, 0))(layout.unpack(small, large), offers, noise)


@jax.jit(static_argnums=0)
def scores(layout: Layout, small: Array, large: list[Array], offer: Offer, noise: Array) -> Any:
    """The scores (K,) of one draw."""
    return layout.core.allowed_scores(layout.unpack(small, large), offer, noise)


@jax.jit(static_argnums=0)
def shares(layout: Layout, small: Array, large: list[Array], offers: Offer, noise: Array) -> Any:
    """For each offer, how often each action is chosen over the rows of `noise`; ties split."""
    state = layout.unpack(small, large)

    def share(offer: Offer) -> Array:
        wins = jax.vmap(lambda n: best(layout.core.allowed_scores(state, offer, n)))(noise)
        return jnp.mean(wins / wins.sum(axis=1, keepdims=True), axis=0)

    return jax.lax.map(share, offers)


@jax.jit(static_argnums=0)
def outlooks(layout: Layout, small: Array, large: list[Array], offer: Offer, noise: Array) -> Any:
    """A joint draw of the actions' values and their parts for each row of `noise`."""
    state = layout.unpack(small, large)
    return jax.vmap(lambda n: layout.core.outlook(state, offer, n))(noise)
