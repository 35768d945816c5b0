"""What every policy is: a description that binds to a problem and gives pure functions."""

import abc
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import as_key, compiled
from bayesbandits.data.rows import Rows
from bayesbandits.data.space import Space
from bayesbandits.models.binding import ModelError
from bayesbandits.online.events import Event, Offer
from bayesbandits.online.learner import Learner, Predictor, State
from bayesbandits.online.schedule import Schedule


@dataclass(frozen=True)
class Core(abc.ABC):
    """A policy bound to a space: pure functions of one run, safe under jit, vmap and scan.

    Equal cores share compiled code, so a core keeps only the sizes of its space.
    """

    # Whether all that the core knows comes back from refitting its learners on their rows.
    is_refittable: ClassVar[bool] = True

    space: Space
    schedule: Schedule

    def __post_init__(self) -> None:
        object.__setattr__(self, "space", self.space.sizes)

    @property
    def models(self) -> dict[str, Predictor]:
        """The learners that hold a posterior."""
        return {}

    @property
    def learners(self) -> dict[str, Learner]:
        """All that is learned from rows and refitted, each after those that it needs."""
        return dict(self.models)

    @property
    def has_slots(self) -> bool:
        """Whether a named action that is never allowed makes no difference to the others."""
        return False

    @abc.abstractmethod
    def scores(self, state: State, offer: Offer, noise: Array) -> Array:
        """A score (K,) for each action, from `score_noise` standard normal numbers."""

    def score_noise(self, state: State) -> int:
        """How many standard normal numbers `scores` takes. `state` may hold only shapes."""
        return 0

    def rows(self, event: Event) -> dict[str, Rows]:
        """What each learner takes from an event, or from many."""
        return {name: learner.lesson(event) for name, learner in self.learners.items()}

    def init(self, key: Array) -> State:
        """The state before any data."""
        learned = {
            name: learner.init(jax.random.fold_in(key, i))
            for i, (name, learner) in enumerate(self.learners.items())
        }
        return State(jnp.zeros(()), learned, None)

    def update(self, state: State, event: Event) -> State:
        """Learn an event. One whose two weights are 0 changes nothing."""
        rows = self.rows(event)
        learned = {n: one.update(state.learned[n], rows[n]) for n, one in self.learners.items()}
        return State(state.rounds + event.compliance_weight, learned, state.own)

    def grown_own(self, old: "Core", own: Any, fresh: Any) -> Any:
        """On the host, the `own` of a core on a narrower space, given this core's `fresh` one."""
        if jax.tree.map(jnp.shape, own) != jax.tree.map(jnp.shape, fresh):
            raise ValueError(
                "This policy cannot take on new actions or features. Name every action when "
                "creating the agent, and every level with categorical={column: [...]}."
            )
        return own

    def outlook(self, state: State, offer: Offer, noise: Array) -> dict[str, Array]:
        """One posterior draw (K,) of each action's "value", and of its parts if it has any."""
        raise TypeError("This policy holds no posterior. Use one with models, such as bb.CompTS().")

    def noise_groups(self, state: State) -> list[int]:
        """How many of the standard normal numbers of an `outlook` go to each model."""
        return []

    def outlook_noise(self, state: State) -> int:
        """How many standard normal numbers `outlook` takes."""
        return sum(self.noise_groups(state))

    def noise_size(self, state: State) -> int:
        """How many standard normal numbers `choose` takes."""
        return self.score_noise(state) + 1

    def allowed_scores(self, state: State, offer: Offer, noise: Array) -> Array:
        """The scores, with −∞ for an action that is not allowed or whose score is not finite."""
        scores = self.scores(state, offer, noise)
        return jnp.where(offer.allowed & (jnp.abs(scores) < jnp.inf), scores, -jnp.inf)

    def choose(self, state: State, offer: Offer, noise: Array) -> Array:
        """The allowed action with the highest score, or −1 for none. Ties break at random."""
        tied = best(self.allowed_scores(state, offer, noise[1:]))
        positions = jnp.arange(1, tied.size + 1)

        def any_of_them() -> Array:
            ranks = jnp.cumsum(tied, dtype=jnp.int32)
            chosen = jnp.minimum(jax.scipy.special.ndtr(noise[0]), 1 - 1e-12) * ranks[-1]
            return jnp.sum(ranks <= chosen)

        return jax.lax.cond(tied.sum() > 1, any_of_them, lambda: jnp.sum(tied * positions) - 1)


def best(scores: Array) -> Array:
    """Which scores (K,) tie for the highest, up to rounding."""
    top = scores.max()
    return (scores >= top - 1e-13 * jnp.abs(top)) & (scores > -jnp.inf)


def no_score() -> ModelError:
    """The error for a round in which `choose` found nothing to go by."""
    return ModelError(
        "The model gave no allowed action a finite score, so nothing was decided. Check that its "
        "mean exists, and that it cannot overflow on these features: scale them, or narrow its "
        "priors."
    )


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
    return start.of(core).eval_shape(jax.ShapeDtypeStruct((2,), jnp.uint32))


def state_bytes(shapes: State) -> int:
    """The size of a state."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


@compiled()
def start(core: Core, words: Array) -> State:
    """`core.init` from two seed words, compiled."""
    return core.init(as_key(words))
