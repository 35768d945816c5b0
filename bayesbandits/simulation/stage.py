"""An environment, checked against its protocol and keyed for compilation by what it computes."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import Trace, as_key, compiled, default_key
from bayesbandits.data.space import Space
from bayesbandits.envs.base import Env, Feedback, Round
from bayesbandits.envs.delayed import Delays


@dataclass(frozen=True)
class Stage:
    """An environment whose rounds have every field filled in. Equal stages share compiled code."""

    env: Env = field(compare=False)
    space: Space
    n_actions: int
    digest: str
    is_delayed: bool = False

    @classmethod
    def of(cls, env: Any) -> "Stage":
        """Trace one round of `env`. Call it in float64."""
        if isinstance(env, type) or not isinstance(env, Env):
            raise TypeError(
                "env must be an environment such as bb.envs.synthetic(), or an object with the "
                f"`reset`, `offer` and `respond` of bb.Env, got {env!r}."
            )
        probe, shapes = cls(env, Space(()), 0, ""), []

        def one_round(words: Array, t: Array, action: Array) -> Any:
            world = probe.reset(as_key(words))
            drawn = probe.offer(world, t, as_key(words))
            shapes.extend([drawn.x.shape, drawn.value.shape])
            return world, drawn, probe.respond(world, drawn, action)

        trace = Trace(one_round, np.zeros(2, np.uint32), np.int64(0), np.int64(0))
        x, (count,) = shapes
        columns = tuple(getattr(env, "columns", None) or Space.numbered(x[-1]).columns)
        if len(columns) != x[-1]:
            raise ValueError(f"env.columns has {len(columns)} names for {x[-1]} features.")
        space = Space(columns, count if len(x) == 1 else None)
        return cls(env, space, count, trace.digest, isinstance(getattr(env, "delays", 0), Delays))

    def reset(self, key: Array) -> Any:
        """`env.reset`."""
        return self.env.reset(self._key(key))

    def offer(self, world: Any, t: Array, key: Array) -> Round:
        """`env.offer`, with the defaults filled in."""
        drawn = self.env.offer(world, t, self._key(key))
        if not isinstance(drawn, Round):
            raise TypeError(f"env.offer must return a bb.envs.Round, got {type(drawn).__name__}.")
        x, value = jnp.asarray(drawn.x), jnp.asarray(drawn.value)
        if value.ndim != 1 or x.shape[:-1] not in ((), value.shape) or x.ndim == 0:
            raise ValueError(
                f"env.offer gave x of shape {x.shape} and value of shape {value.shape}. For K "
                "actions, value must be (K,), and x either (K, d) or one context (d,)."
            )
        return drawn.filled()

    def respond(self, world: Any, drawn: Round, action: Array) -> Feedback:
        """`env.respond`, as arrays."""
        feedback = self.env.respond(world, drawn, action)
        if not isinstance(feedback, Feedback) or any(jnp.ndim(part) for part in feedback):
            raise TypeError(f"env.respond must return a bb.envs.Feedback of scalars: {feedback}.")
        kinds = (int, float, bool, bool)
        return Feedback(*(jnp.asarray(v).astype(k) for v, k in zip(feedback, kinds, strict=True)))

    def _key(self, key: Array) -> Array:
        return key if getattr(self.env, "takes_any_key", False) else default_key(key)


@compiled()
def draw_worlds(stage: Stage, words: Array) -> Any:
    """The world of each run, from its seed words (runs, 2)."""
    return jax.vmap(lambda words: stage.reset(as_key(words)))(words)
