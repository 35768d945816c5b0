"""The protocol of a simulated world."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
from jax import Array


class Round(NamedTuple):
    """All that is drawn for one round, before the policy acts.

    Attributes:
        x: The candidates (K, d), or the context (d,) of K named actions.
        value: The expected reward (K,) that proposing each action delivers, overrides included.
        hidden: Any pytree that `respond` needs, such as this round's noise.
        compliant_value: The chance of complying times the reward (K,). None: `value`.
        allowed: Which actions (K,) may be proposed. None: all.

    Examples:
        >>> import jax.numpy as jnp
        >>> two_named_actions = bb.envs.Round(x=jnp.array([34.0]), value=jnp.array([0.1, 0.3]))
    """

    x: Any
    value: Any
    hidden: Any = None
    compliant_value: Any = None
    allowed: Any = None

    def filled(self) -> "Round":
        """This round as arrays, with the defaults written out."""
        x, value = jnp.asarray(self.x, dtype=float), jnp.asarray(self.value, dtype=float)
        compliant = value if self.compliant_value is None else jnp.asarray(self.compliant_value)
        allowed = jnp.broadcast_to(True if self.allowed is None else self.allowed, value.shape)
        return Round(x, value, self.hidden, compliant, allowed.astype(bool))


class Feedback(NamedTuple):
    """What follows a proposal.

    Attributes:
        taken: The action taken, or −1 if the proposal was blocked or replaced by something unknown.
        reward: The reward delivered.
        observed: Whether the policy gets to see the reward.
        valid: False leaves the round out of both learning and results, as log replay needs.

    Examples:
        >>> blocked_and_unreported = bb.envs.Feedback(taken=-1, reward=0.0, observed=False)
    """

    taken: Any
    reward: Any
    observed: Any = True
    valid: Any = True


@runtime_checkable
class Env(Protocol):
    """A world as three JAX functions of one run.

    Only `reset` and `offer` are random, so every policy meets the same world. An environment may
    also have `columns`, the names of its features; `max_rounds`; and `takes_any_key = True`, to
    get faster Philox keys, which `jax.random.poisson` refuses.

    Examples:
        >>> import jax, jax.numpy as jnp
        >>> class Coins:
        ...     def reset(self, key):
        ...         return jnp.array([0.3, 0.7])
        ...
        ...     def offer(self, rates, t, key):
        ...         return bb.envs.Round(jnp.ones(1), rates, jax.random.uniform(key) < rates)
        ...
        ...     def respond(self, rates, drawn, action):
        ...         return bb.envs.Feedback(action, drawn.hidden[action])
        >>> result = bb.simulate(Coins(), bb.Uniform(), rounds=100, runs=2)
    """

    def reset(self, key: Array) -> Any:
        """Draw what stays fixed for a run, such as the true weights, as a pytree."""
        ...

    def offer(self, world: Any, t: Array, key: Array) -> Round:
        """Draw round `t`, counted from 0."""
        ...

    def respond(self, world: Any, drawn: Round, action: Array) -> Feedback:
        """What happens in that round if `action` is proposed."""
        ...


@dataclass(frozen=True, eq=False)
class Wrapper:
    """An environment that changes another, and has its world and its optional attributes."""

    env: Env

    def __post_init__(self) -> None:
        if isinstance(self.env, type) or not isinstance(self.env, Env):
            raise TypeError(
                f"env must be an environment such as bb.envs.synthetic(), got {self.env!r}."
            )

    def __getattr__(self, name: str) -> Any:
        if name in ("columns", "max_rounds", "takes_any_key", "delays"):
            return getattr(self.env, name)
        raise AttributeError(name)

    def reset(self, key: Array) -> Any:
        """The wrapped environment's world."""
        return self.env.reset(key)
