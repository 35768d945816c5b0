"""Worlds that change: a rule that starts and ends, or one world that gives way to another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import select
from bayesbandits.envs.base import Env, Feedback, Round, Wrapper


@dataclass(frozen=True, eq=False)
class Ruled(Wrapper):
    """Make one with `ruled`."""

    action: int
    replacement: int | None
    start: int
    stop: int
    where: Callable[[Array], Any] | None

    def offer(self, world: Any, t: Array, key: Array) -> Round:
        """The wrapped round, in which the action is now worth what replaces it."""
        inner = self.env.offer(world, t, key)
        drawn = inner.filled()
        value = drawn.value
        if max(self.action, self.replacement or 0) >= len(value):
            raise ValueError(f"action and replacement must be below env's {len(value)} actions.")
        x = drawn.x if drawn.x.ndim == 1 else drawn.x[self.action]
        applies = (t >= self.start) & (t < self.stop) & (self.where(x) if self.where else True)
        is_hit = applies & (jnp.arange(len(value)) == self.action)
        return drawn._replace(
            value=jnp.where(
                is_hit, 0 if self.replacement is None else value[self.replacement], value
            ),
            compliant_value=jnp.where(is_hit, 0.0, drawn.compliant_value),
            hidden=(inner, applies),
        )

    def respond(self, world: Any, drawn: Round, action: Array) -> Feedback:
        """Replace or block the action while the rule applies."""
        inner, applies = drawn.hidden
        is_hit = applies & (action == self.action)
        if self.replacement is not None:
            return self.env.respond(world, inner, jnp.where(is_hit, self.replacement, action))
        taken, reward, *rest = self.env.respond(world, inner, action)
        return Feedback(jnp.where(is_hit, -1, taken), jnp.where(is_hit, 0.0, reward), *rest)


@dataclass(frozen=True, eq=False)
class Switching(Wrapper):
    """Make one with `switching`."""

    later: Env
    at: int

    @property
    def takes_any_key(self) -> bool:
        """Whether both worlds do."""
        return all(getattr(env, "takes_any_key", False) for env in (self.env, self.later))

    def reset(self, key: Array) -> tuple[Any, Any]:
        """Both worlds, from one key, so that they differ only where their arguments do."""
        return self.env.reset(key), self.later.reset(key)

    def offer(self, world: Any, t: Array, key: Array) -> Round:
        """The round of whichever world is in force."""
        both = self.env.offer(world[0], t, key), self.later.offer(world[1], t, key)
        early, late = (drawn.filled()._replace(hidden=None) for drawn in both)
        if jax.tree.map(jnp.shape, early) != jax.tree.map(jnp.shape, late):
            raise ValueError("before and after must have the same features and actions.")
        return select(t < self.at, early, late)._replace(hidden=(both, t < self.at))

    def respond(self, world: Any, drawn: Round, action: Array) -> Feedback:
        """Its feedback."""
        (early, late), is_early = drawn.hidden
        both = self.env.respond(world[0], early, action), self.later.respond(world[1], late, action)
        return select(is_early, *both)


def ruled(
    env: Env,
    action: int,
    replacement: int | None = None,
    *,
    start: int = 0,
    stop: int | None = None,
    where: Callable[[Array], Any] | None = None,
) -> Ruled:
    """`env` with a rule that overrides one action. Wrap it again for more rules.

    Args:
        env: The world.
        action: The position of the action.
        replacement: What is taken in its place. None: it is blocked, and pays 0.
        start: The first round of the rule.
        stop: The round in which it is lifted. None: never.
        where: A JAX function of the action's features that says whether the rule applies.

    Examples:
        >>> shop = bb.envs.conversions([0.01, 0.02, 0.04])
        >>> sold_out = bb.envs.ruled(shop, action=2, replacement=0, start=5000, stop=9000)
    """
    action, start = _checks.count("action", action, least=0), _checks.count("start", start, least=0)
    if replacement is not None:
        replacement = _checks.count("replacement", replacement, least=0)
    if where is not None and not callable(where):
        raise TypeError(f"where must be a function of the features, got {where!r}.")
    stop = 2**62 if stop is None else _checks.count("stop", stop, least=start + 1)
    return Ruled(env, action, replacement, start, stop, where)


def switching(before: Env, after: Env, at: int) -> Switching:
    """One world until round `at`, and from then on another with the same features and actions.

    Examples:
        >>> worlds = bb.envs.conversions([0.2, 0.1]), bb.envs.conversions([0.05, 0.1])
        >>> fading = bb.envs.switching(*worlds, at=2000)
    """
    return Switching(before, after, _checks.count("at", at))
