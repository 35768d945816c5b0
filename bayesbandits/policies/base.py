"""What every policy is: a description that binds to a problem and gives pure functions."""

import abc
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import as_key
from bayesbandits.data.rows import Rows
from bayesbandits.data.space import Space
from bayesbandits.online.learner import Learner
from bayesbandits.online.memory import State
from bayesbandits.online.schedule import Schedule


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
        compliance_weight: 1.0 in the one event that teaches compliance and counts the round.
        reward_weight: 1.0 in the one event that settles the reward, as known or as missing.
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

    def reward_row(self, x: Array, action: Any, counts: Any) -> Rows:
        """A row of the reward, with weight 0 unless it `counts` and the reward is known."""
        weight = jnp.where(counts & ~jnp.isnan(self.reward), self.reward_weight, 0.0)
        return Rows(x, jnp.where(weight > 0, self.reward, 0.0), jnp.maximum(action, 0), weight)


@dataclass(frozen=True)
class Core(abc.ABC):
    """A policy bound to a space: pure functions of one run, safe under jit, vmap and scan.

    Cores are static arguments, so equal ones share compiled code. The state is a dict of
    pytrees of plain arrays (no typed keys): "rounds", each learner's, and any others.
    """

    # Whether all that the core knows comes back from refitting its learners on their rows.
    is_refittable: ClassVar[bool] = True

    space: Space
    schedule: Schedule

    @property
    def learners(self) -> dict[str, Learner]:
        """The models that are learned and refitted, each after those that it needs."""
        return {}

    @abc.abstractmethod
    def scores(self, state: State, offer: Offer, noise: Array) -> Array:
        """A score (K,) for each action, from `score_noise` standard normal numbers."""

    def score_noise(self, state: State) -> int:
        """How many standard normal numbers `scores` takes. `state` may hold only shapes."""
        return 0

    def rows(self, event: Event) -> dict[str, Rows]:
        """What each learner takes from an event."""
        return {}

    def init(self, key: Array) -> State:
        """The state before any data."""
        learned = {
            name: learner.init(jax.random.fold_in(key, i))
            for i, (name, learner) in enumerate(self.learners.items())
        }
        return {"rounds": jnp.zeros(()), **learned}

    def update(self, state: State, event: Event) -> State:
        """Learn an event. One whose two weights are 0 changes nothing."""
        rows = self.rows(event)
        learned = {name: one.update(state[name], rows[name]) for name, one in self.learners.items()}
        return state | learned | {"rounds": state["rounds"] + event.compliance_weight}

    def outlook(self, state: State, offer: Offer, noise: Array) -> dict[str, Array]:
        """One posterior draw (K,) of each action's "value", and of its parts if it has any."""
        raise TypeError("This policy holds no posterior. Use one with models, such as bb.CompTS().")

    def outlook_noise(self, state: State) -> int:
        """How many standard normal numbers `outlook` takes."""
        return 0

    def noise_size(self, state: State) -> int:
        """How many standard normal numbers `choose` takes."""
        return self.score_noise(state) + 1

    def allowed_scores(self, state: State, offer: Offer, noise: Array) -> Array:
        """Scores with NaN ranked last among the allowed actions, and the others at −∞."""
        lowest = jnp.finfo(float).min
        scores = self.scores(state, offer, noise)
        return jnp.where(offer.allowed, jnp.where(scores > lowest, scores, lowest), -jnp.inf)

    def choose(self, state: State, offer: Offer, noise: Array) -> Array:
        """The allowed action with the highest score; ties break at random."""
        tied = best(self.allowed_scores(state, offer, noise[1:]))
        positions = jnp.arange(tied.size)

        def any_of_them() -> Array:
            ranks = jnp.cumsum(tied, dtype=jnp.int32)
            chosen = jnp.minimum(jax.scipy.special.ndtr(noise[0]), 1 - 1e-12) * ranks[-1]
            return jnp.sum(ranks <= chosen)

        return jax.lax.cond(tied.sum() > 1, any_of_them, lambda: jnp.sum(tied * positions))


def best(scores: Array) -> Array:
    """Which scores (K,) tie for the highest, up to rounding."""
    top = scores.max()
    return (scores >= top - 1e-13 * jnp.abs(top)) & (scores > -jnp.inf)


@runtime_checkable
class Policy(Protocol):
    """An immutable description of how to decide. Its state lives in an agent or a simulation."""

    def bind(self, space: Space) -> Core:
        """The policy's functions on `space`. Called in float64."""
        ...


def check_policy(name: str, policy: Any) -> None:
    """Refuse what is not a policy."""
    if isinstance(policy, type) or not isinstance(policy, Policy):
        raise TypeError(f"{name} must be a policy, such as bb.CompTS(), got {policy!r}.")


def state_shapes(core: Core) -> State:
    """The shape and dtype of each leaf of the state, without computing it."""
    return jax.eval_shape(start, core, jax.ShapeDtypeStruct((2,), jnp.uint32))


def state_bytes(shapes: State) -> int:
    """The size of a state."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


@jax.jit(static_argnums=0)
def start(core: Core, words: Array) -> State:
    """`core.init` from two seed words, compiled."""
    return core.init(as_key(words))
