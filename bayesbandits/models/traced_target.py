"""The target of any NumPyro model, traced on one row and mapped over the rest.

Tracing one row needs no masks, and freezes the model: editing it later changes no running agent.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import (
    Snapshot,
    as_key,
    default_key,
    pytree,
    seed_words,
    static,
    to_numpy,
)
from bayesbandits.data.rows import Rows
from bayesbandits.data.space import Space, View
from bayesbandits.models import contract
from bayesbandits.models.target import Target
from bayesbandits.models.tracing import ModelError, Run, Runner, at, can_sample


@dataclass(frozen=True)
class Program:
    """A model's traced functions; two programs are equal if they compute the same."""

    probe: Snapshot
    log_prior: Snapshot
    log_likelihood: Snapshot
    response: Snapshot
    sites: Snapshot
    outline: contract.Outline = field(compare=False)
    runner: Runner = field(compare=False)
    width: int = field(compare=False)

    def run(self, choose: Any, x: Any = None, action: Any = 0) -> Run:
        """Run the model itself on one row."""
        return _run_one(self.runner, choose, jnp.ones(self.width) if x is None else x, 1.0, action)


def _run_one(runner: Runner, choose: Any, x: Any, y: Any, action: Any) -> Run:
    return runner(choose, x[None], jnp.asarray(y)[None], jnp.asarray(action)[None])


def _trace(runner: Runner, width: int) -> Program:
    outline = contract.outline(runner, width)
    z, x, y, action = np.zeros(outline.size), np.ones(width), np.float64(1), np.int64(0)

    def run(z: Array, x: Any = x, y: Any = y, action: Any = action) -> Run:
        return _run_one(runner, at(z), jnp.asarray(x), y, action)

    def log_likelihood(z: Array, x: Array, y: Array, action: Array) -> Array:
        return run(z, x, y, action).log_likelihood(y[None]).reshape(())

    def response(z: Array, x: Array, action: Array) -> tuple[Array, ...]:
        return tuple(moment.reshape(()) for moment in run(z, x, y, action).response())

    def sites(z: Array) -> dict[str, Array]:
        values = run(z).values
        return {name: values[name] for name in outline.reported}

    return Program(
        contract.probe(runner, width, outline.size),
        Snapshot(lambda z: sum(run(z).log_priors.values()), z),
        Snapshot(log_likelihood, z, x, y, action),
        Snapshot(response, z, x, action),
        Snapshot(sites, z),
        outline,
        runner,
        width,
    )


@pytree
class TracedTarget(Target):
    """A user's model, with its latent sites unconstrained and laid end to end in z."""

    program: Program = static()
    view: View = static()

    @classmethod
    def of(cls, model: Callable[..., Any], space: Space, view: View) -> Self:
        """Trace `model` and check it against the contract."""
        runner = Runner(model, space.n_actions)
        if runner.is_joint and space.n_actions is None:
            raise ModelError(
                "The model declares `action` and `n_actions`, but there are no named actions. "
                "Name them (actions= of an Agent, action= of fit), or drop those arguments."
            )
        target = cls(_trace(runner, len(view.names)), view)
        _checked_prior_moments(target)
        return target

    @property
    def size(self) -> int:
        return self.program.outline.size

    @property
    def columns(self) -> tuple[str, ...]:
        return self.view.names

    @property
    def has_fixed_prior(self) -> bool:
        return self.program.outline.is_proper

    @property
    def is_joint(self) -> bool:
        return self.program.runner.is_joint

    def log_prior(self, z: Array) -> Array:
        return self.program.log_prior(z)

    def log_likelihood(self, z: Array, row: Rows) -> Array:
        y, action = jnp.asarray(row.y, dtype=float), jnp.asarray(row.action, dtype=int)
        return self.program.log_likelihood(z, self.view(row.x), y, action)

    def response(self, z: Array, x: Array, action: Any) -> tuple[Array, Array]:
        return self.program.response(z, self.view(x), jnp.asarray(action, dtype=int))

    def sample_y(self, z: Array, x: Array, action: Any, key: Array) -> Array:
        distribution = self.program.run(at(z), self.view(x), action).observed["fn"]
        return distribution.sample(default_key(key)).reshape(()).astype(float)

    def sites(self, z: Array) -> dict[str, Array]:
        return self.program.sites(z)

    def sample_prior(self, key: Array) -> Array:
        keys = iter(jax.random.split(key, len(self.program.outline.latents)))

        def draw(site: dict[str, Any], transform: Any, shape: tuple[int, ...]) -> Array:
            if not can_sample(site):
                return jax.random.normal(next(keys), shape)
            return transform.inv(site["fn"].sample(next(keys), site["kwargs"]["sample_shape"]))

        # Vague priors draw values that round to the edge of their support.
        return jnp.nan_to_num(self.program.run(draw).z, posinf=30.0, neginf=-30.0)

    def prior_moments(self) -> tuple[Any, Any]:
        return _checked_prior_moments(self)

    def accepts(self, y: Any) -> Any:
        support = self.program.outline.support
        return True if support is None else np.asarray(support(np.asarray(y)))


@functools.lru_cache(maxsize=256)
def _checked_prior_moments(target: TracedTarget) -> tuple[np.ndarray, np.ndarray]:
    """Check a new model once, and take the median and the central 68% of its prior."""
    program = target.program

    def draw() -> Array:
        return jax.vmap(target.sample_prior)(jax.random.split(as_key(seed_words(0)), 16_384))

    with jax.core.eval_context():
        contract.check_rows(program.probe, program.runner, program.width, target.size)
        low, center, high = np.quantile(to_numpy(jax.jit(draw)()), [0.1587, 0.5, 0.8413], axis=0)
    return center, np.maximum((high - low) / 2, 1e-12)
