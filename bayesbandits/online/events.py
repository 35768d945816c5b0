"""What a policy is offered, what it hears back, and the rows that its models take from that."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayesbandits.data.rows import Rows


class Offer(NamedTuple):
    """A decision to make: the context (d,) or the candidates (K, d), and which are allowed (K,)."""

    x: Any
    allowed: Any

    @property
    def center(self) -> Array:
        """The context, or the mean of the allowed candidates."""
        if self.x.ndim == 1:
            return self.x
        return self.allowed / self.allowed.sum() @ self.x

    def features(self, action: Any) -> Array:
        """What the models see (d,) of one action."""
        return self.x if self.x.ndim == 1 else jnp.take(self.x, action, axis=0, mode="clip")


class Event(NamedTuple):
    """Feedback on one decision. Compliance and reward may come together or in separate events.

    Attributes:
        x: The features (d,) of the proposed action.
        taken_x: The features (d,) of the taken action; any finite values if it is unknown.
        center: The offer's `center`.
        action: The proposed action.
        taken: The taken action, or −1 if it was blocked or is unknown. For a replacement from
            outside the candidates whose features are known, any index from 0 up.
        complied: 1.0 or 0.0.
        reward: The reward, or NaN if it is missing.
        compliance_weight: The decision's weight, in the one event that teaches compliance and
            counts the round; 0 in any other.
        reward_weight: Likewise, in the one event that settles the reward, as known or as missing.
            In a live agent, the same event with negative weights takes its rows back.
        order: When the decision was made, as the number of decisions before its call. Feedback
            may arrive in any order, so change is only ever inferred from this.
    """

    x: Any
    taken_x: Any
    center: Any
    action: Any
    taken: Any
    complied: Any
    reward: Any
    compliance_weight: Any
    reward_weight: Any
    order: Any = 0.0

    def reward_row(self, x: Any, action: Any, counts: Any) -> Rows:
        """A row of the reward, with weight 0 unless it `counts` and the reward is known."""
        xp = self.x.__array_namespace__()
        weight = xp.where(counts & ~xp.isnan(self.reward), self.reward_weight, 0.0)
        return Rows(x, xp.where(weight != 0, self.reward, 0.0), xp.maximum(action, 0), weight)


# The row that a model takes from an event. It serves one event or many, in JAX or in NumPy.
Lesson = Callable[[Event], Rows]


def reward_of_taken(event: Event) -> Rows:
    """Every reward, credited to the action that was taken."""
    return event.reward_row(event.taken_x, event.taken, event.taken >= 0)


def reward_if_complied(event: Event) -> Rows:
    """The rewards of rounds in which the proposal was taken."""
    return event.reward_row(event.x, event.action, event.complied == 1)


def reward_if_overridden(event: Event) -> Rows:
    """The rewards of rounds in which it was not, credited to the proposal."""
    return event.reward_row(event.x, event.action, event.complied == 0)


def compliance(event: Event) -> Rows:
    """Whether the proposal was taken."""
    return Rows(event.x, event.complied, event.action, event.compliance_weight)
