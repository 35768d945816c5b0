"""Where in a slate an action stood, as features that the default models learn like any other.

Once a slate's order has settled, its rewards cannot tell a poor action from a slot that is seldom
seen. As weights of one posterior the two stay in doubt together, and the policy goes on trying
other orders until they are told apart. A point estimate for each slot would lock an order in.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesbandits.data.columns import Columns
from bayesbandits.data.encoder import Encoder

STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # the slots, from 0, that may differ from the one before


@dataclass(frozen=True, eq=False)
class SlotEncoder(Encoder):
    """An encoder with features `slot>=1`, `slot>=2`, ... They are 0 until `marked` sets them.

    Attributes:
        places: Their positions among the terms, in which they stand as spare ones.
    """

    places: tuple[int, ...] = ()

    @classmethod
    def around(cls, encoder: Encoder, terms: Any, places: Any) -> "SlotEncoder":
        """The encoder with the columns of another."""
        return cls(encoder.context, encoder.items, encoder.interactions, (*terms,), (*places,))

    def updated(self, context: Columns, items: Columns | None = None) -> Encoder:
        if context is self.context and (items is None or items is self.items):
            return self
        others = tuple(term for i, term in enumerate(self.terms) if i not in self.places)
        new = Encoder(self.context, self.items, self.interactions, others).updated(context, items)
        terms, places = list(new.terms), []
        for place in self.places:
            places.append(min(place, len(terms)))
            terms.insert(places[-1], ())
        return self.around(new, terms, places)

    def carrying(self, old: Encoder) -> Callable[[np.ndarray], np.ndarray]:
        others, were = super().carrying(old), list(places_of(old))

        def change(x: np.ndarray) -> np.ndarray:
            new = others(x)
            new[..., list(self.places[: len(were)])] = x[..., were]
            return new

        return change

    def features(self, context: np.ndarray, items: np.ndarray | None = None) -> np.ndarray:
        if not self.inputs:
            return np.zeros((*context.shape[:-1], len(self.terms)))
        return super().features(context, items)

    @cached_property
    def names(self) -> tuple[str, ...]:
        own = {place: f"slot>={step}" for place, step in zip(self.places, STEPS, strict=False)}
        return tuple(own.get(i, name) for i, name in enumerate(self._unmarked.names))

    @cached_property
    def in_use(self) -> tuple[bool, ...]:
        return tuple(used or i in self.places for i, used in enumerate(self._unmarked.in_use))

    @property
    def _unmarked(self) -> Encoder:
        return Encoder(self.context, self.items, self.interactions, self.terms)


def places_of(encoder: Encoder) -> tuple[int, ...]:
    """The positions of an encoder's features of slots."""
    return getattr(encoder, "places", ())


def with_slots(encoder: Encoder, policy: Any, last: int) -> Encoder:
    """The encoder with features for the slots up to `last`, if the policy has default models."""
    places, width = places_of(encoder), len(encoder.terms)
    more = sum(step <= last for step in STEPS) - len(places)
    if more <= 0 or not getattr(policy, "is_auto", False):
        return encoder
    places += tuple(range(width, width + more))
    return SlotEncoder.around(encoder, encoder.terms + ((),) * more, places)


def marked(encoder: Encoder, x: np.ndarray, slot: Any) -> np.ndarray:
    """Rows x (..., d) as they are in one slot, or each in its own (...). −1 counts as 0."""
    if not (places := places_of(encoder)):
        return x
    x = np.array(x)
    x[..., list(places)] = np.asarray(slot)[..., None] >= STEPS[: len(places)]
    return x


def as_offered(encoder: Encoder, x: np.ndarray, slot: Any) -> np.ndarray:
    """The offers by which to fill a slot. Candidates share its weights, so their order stands."""
    return x if encoder.items.names else marked(encoder, x, slot)


def steps_among(encoder: Encoder, k: int) -> list[int]:
    """The slots of k for which `as_offered` differs from the one before."""
    count = 0 if encoder.items.names else len(places_of(encoder))
    return [0, *(step for step in STEPS[:count] if step < k)]
