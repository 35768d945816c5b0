"""Probe a user's model for what its trace alone cannot show: work across rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import Snapshot
from bayesbandits.models.tracing import ModelError, Runner, at


class Outline(NamedTuple):
    """What is known of a model without running it on numbers.

    Attributes:
        latents: The name and constrained shape of each latent site, in order.
        reported: The latent sites and the deterministic ones that do not belong to rows.
        support: The constraint on y, or None if it depends on the latents or the features.
    """

    size: int
    latents: tuple[tuple[str, tuple[int, ...]], ...]
    reported: tuple[str, ...]
    support: Any
    is_proper: bool


def outline(runner: Runner, width: int) -> Outline:
    """Trace the model on 7 and on 11 rows and compare the shapes."""
    (shapes, found), (others, _) = (_shapes(runner, width, n) for n in (7, 11))
    for name, shape in found.latents:
        if others.get(name) != shape:
            raise ModelError(
                f"Site {name!r} has shape {shape} for 7 rows and {others.get(name)} for 11. No "
                "latent may depend on the number of rows: move it out of the rows' plate, or "
                "integrate it into the distribution of 'y'."
            )
    reported = tuple(n for n in shapes if n != "mean" and shapes[n] == others.get(n))
    return found._replace(reported=reported)


def _shapes(runner: Runner, width: int, n: int) -> tuple[dict[str, Any], Outline]:
    found = []

    def trace(x: Array, y: Array, action: Array) -> None:
        run = runner(lambda site, transform, shape: jnp.zeros(shape), x, y, action)
        distribution = run.observed["fn"]
        if distribution.event_shape or distribution.batch_shape not in ((), (1,), (n,)):
            raise ModelError(
                f"Site 'y' has batch shape {distribution.batch_shape} and event shape "
                f"{distribution.event_shape} for {n} rows. It must give one number a row, of "
                f"batch shape ({n},): drop any .to_event() and any trailing axis."
            )
        if (shape := run.response()[0].shape) not in ((), (1,), (n,)):
            raise ModelError(f"Site 'mean' has shape {shape} for {n} rows. It must be ({n},).")
        support = distribution.support
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(support))
        latents = tuple((name, run.values[name].shape) for name in run.free)
        shapes = {name: value.shape for name, value in run.values.items()}
        fixed = None if traced else support
        found.append((shapes, Outline(run.z.size, latents, (), fixed, run.is_proper)))

    try:
        jax.eval_shape(trace, np.zeros((n, width)), np.zeros(n), np.zeros(n, dtype=int))
    except (TypeError, IndexError) as error:
        raise ModelError(
            f"The model failed on traced x of shape ({n}, {width}): {error}\nSize its sites from "
            "x.shape[1], and use jax.numpy, not NumPy or `if`, on x, y and the latents."
        ) from error
    return found[0]


def probe(runner: Runner, width: int, size: int) -> Snapshot:
    """A function that evaluates the model on three rows at once and on each alone."""

    def evaluate(z: Array, x: Array, y: Array, action: Array) -> dict[str, Array]:
        run = runner(at(z), x, y, action)
        mean = jnp.broadcast_to(run.response()[0], y.shape)
        priors = {name: jnp.broadcast_to(v, y.shape) for name, v in run.log_priors.items()}
        return priors | {"y": jnp.stack([run.log_likelihood(y), mean], axis=-1)}

    def both(z: Array, *rows: Array) -> tuple[dict[str, Array], dict[str, Array]]:
        alone = jax.vmap(evaluate, (None, 0, 0, 0))(z, *(column[:, None] for column in rows))
        return evaluate(z, *rows), jax.tree.map(lambda value: value[:, 0], alone)

    return Snapshot(both, *_probe_inputs(runner, width, size))


def check_rows(both: Snapshot, runner: Runner, width: int, size: int) -> None:
    """Refuse a model whose value for a row depends on the other rows."""
    together, alone = jax.jit(lambda *args: both(*args))(*_probe_inputs(runner, width, size))
    for name in sorted(together, key=lambda name: name == "y"):
        if np.allclose(together[name], alone[name], rtol=1e-5, atol=1e-8, equal_nan=True):
            continue
        if name == "y":
            raise ModelError(
                "Site 'y' of one row depends on the other rows. A model computes nothing across "
                "rows (no x.mean(0), x.std(0) or len(x)): scale x before it reaches the model."
            )
        raise ModelError(
            f"Site {name!r} depends on the data. Only 'y' may: give priors and factors fixed "
            "parameters, and put the likelihood in 'y'."
        )


def _probe_inputs(runner: Runner, width: int, size: int) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    action = np.arange(3) % (runner.n_actions or 1)
    x = rng.uniform(0.1, 1.9, (3, width))
    return rng.uniform(-0.5, 0.5, size), x, np.array([1.0, 0.0, 1.0]), action
