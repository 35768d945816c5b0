"""The target of any NumPyro model, traced on one row and mapped over the rest."""

import warnings
from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify

from bayesbandits._backend import compiled, float64, numpyro_alone, pytree, static, to_numpy
from bayesbandits.data.rows import Rows
from bayesbandits.data.space import Space, View
from bayesbandits.models import contract, guard
from bayesbandits.models.binding import Custom, ModelError, bindings
from bayesbandits.models.program import Program, freeze
from bayesbandits.models.target import Target

CHECKED_ROWS = 512  # at a time


@pytree
class TracedTarget(Target):
    """A user's model, with its latent sites unconstrained and laid end to end in z."""

    program: Program = static()
    view: View = static()

    @classmethod
    def of(cls, model: Custom, space: Space, x: np.ndarray | None = None) -> Self:
        """Trace `model` and check it. `x` is the whole table of features, where there is one."""
        with numpyro_alone():
            binding, view, outline = contract.settle(bindings(model, space, x))
            target = cls(freeze(binding, outline), view)
        if outline.params:
            warnings.warn(
                f"numpyro.param {outline.params[0]!r} stays at its initial value, as it does under "
                "NumPyro's MCMC. To learn it, give it a prior with numpyro.sample.",
                stacklevel=2,
            )
        if target.program.findings.indexed_by == {"action"}:
            actions = np.arange(space.n_actions or 1)
            target._check(np.ones((len(actions), len(space.columns))), np.nan, actions)
        return target

    @property
    def size(self) -> int:
        return self.program.outline.size

    @property
    def columns(self) -> tuple[str, ...]:
        return self.view.names

    @property
    def coordinates(self) -> list[str]:
        return self.program.outline.coordinates

    @property
    def has_fixed_prior(self) -> bool:
        return self.program.outline.is_proper

    @property
    def has_proper_prior(self) -> bool:
        return self.program.outline.is_proper

    @property
    def is_joint(self) -> bool:
        return self.program.binding.n_actions is not None

    @property
    def has_mean(self) -> bool:
        return self.program.no_mean is None

    @property
    def simulates_y(self) -> bool:
        return self.program.sample_y is not None

    @property
    def checks_rows(self) -> bool:
        program = self.program
        narrowed = [one for one in program.binding.narrowed if one is not program.binding.outcome]
        return bool(narrowed) or "x" in program.findings.indexed_by | self._support_reads

    def log_prior(self, z: Array) -> Array:
        terms, jacobian = self.program.density.log_priors(z)
        return sum(terms.values()) + jacobian

    def log_priors(self, z: Array) -> dict[str, Array]:
        return self.program.density.log_priors(z)[0]

    def log_likelihood(self, z: Array, row: Rows) -> Array:
        return jnp.asarray(sum(self.program.density.log_likelihoods(z, *self._seen(row)).values()))

    def response(self, z: Array, x: Array, action: Any) -> tuple[Array, Array]:
        return self.program.response(z, self.view(x), jnp.asarray(action, dtype=int))[:2]

    def sample_y(self, z: Array, x: Array, action: Any, key: Array) -> Array:
        if self.program.sample_y is None:
            raise ModelError(
                f"y cannot be simulated from the sites {list(self.program.outline.on_outcome)}. "
                "That takes one observed site, without censoring, whose distribution can sample."
            )
        action = jnp.asarray(action, dtype=int)
        return self.program.sample_y(z, self.view(x), action, jax.random.key_data(key))

    def sites(self, z: Array) -> dict[str, Array]:
        return self.program.density.sites(z)

    def row_sites(self, z: Array, row: Rows) -> dict[str, Array]:
        return self.program.density.row_sites(z, *self._seen(row))

    def sample_prior(self, key: Array) -> Array:
        return self.program.density.sample_prior(jax.random.key_data(key))

    def prior_moments(self) -> tuple[Any, Any]:
        return self.program.findings.center, self.program.findings.scale

    def require_mean(self) -> None:
        if self.program.no_mean is not None:
            raise ModelError(self.program.no_mean)

    def accepts(self, y: Any) -> Any:
        if (support := self.program.support) is not None:
            return np.asarray(support(np.asarray(y)))
        if self._support_reads - {"y"} or not np.size(y):
            return True
        with jax.enable_x64(True):
            each = [_accepts(self.program, *part) for part in _batches(np.ravel(y).astype(float))]
        return np.concatenate(to_numpy(each))[: np.size(y)].reshape(np.shape(y))

    def check_rows(self, x: np.ndarray, y: Any = None, action: Any = 0) -> None:
        if self.checks_rows:
            self._check(x, np.nan if y is None else y, action)

    def compare_with_numpyro(self, rows: Rows) -> None:
        """Refuse the model unless NumPyro gives the untouched function our density of `rows`."""
        program, table = self.program, (np.asarray(self.view(rows.x)), rows.y, rows.action)
        with numpyro_alone():
            theirs = guard.whole(program.binding, program.outline, len(rows.y))
        found = guard.evaluate(program.density.facts, guard.points(program.findings.center), table)
        guard.compare(found, theirs, table, program.outline)

    @property
    def _support_reads(self) -> set[str]:
        """What decides whether an outcome is possible. Where the latents do, any outcome is."""
        if self.program.support is not None:
            return {"y"}
        return self.program.density.is_possible.reads("z", "x", "y", "action")

    def _seen(self, row: Rows) -> tuple[Array, Array, Array]:
        return self.view(row.x), jnp.asarray(row.y, dtype=float), jnp.asarray(row.action, dtype=int)

    def _check_kinds(self, seen: np.ndarray) -> None:
        for name, j, kind in self.program.binding.narrowed:
            if isinstance(j, int) and (wrong := seen[:, j].astype(kind) != seen[:, j]).any():
                raise ValueError(
                    f"The column of {name!r} holds {seen[wrong.argmax(), j]:g}, but the model uses "
                    f"it as {'a flag, 0 or 1' if kind is bool else 'a whole number'}."
                )

    @float64
    def _check(self, x: np.ndarray, y: Any, action: Any) -> None:
        y, action = (np.broadcast_to(a, len(x)).astype(k) for a, k in ((y, float), (action, int)))
        for table in _batches(x, y, action):
            error, *found = _faults(self.program, self, *table)
            seen, is_possible = map(np.asarray, found)
            self._check_kinds(seen)
            if (message := error.get()) is not None:
                raise ModelError(
                    "The model indexes an array past its end, which JAX would read as its last "
                    f"element: {message.partition(': ')[2].strip()} Size the site by the number of "
                    "levels: for a column `city`, declare an argument `n_city`."
                )
            wrong = ~is_possible & ~np.isnan(table[1])
            if wrong.any() and "z" not in self._support_reads:
                row = seen[wrong.argmax(), :8].tolist()
                raise ValueError(
                    f"An outcome is {table[1][wrong.argmax()]:g}, which site "
                    f"{self.program.density.site or self.program.outline.on_outcome[0]!r} cannot "
                    f"take at the features {row}. Correct the value, or the model."
                )


def _batches(*columns: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Rows in batches of one of two sizes; the last row fills the last batch."""
    size = 1 if len(columns[0]) == 1 else CHECKED_ROWS
    for first in range(0, len(columns[0]), size):
        yield tuple(a.take(np.arange(first, first + size), axis=0, mode="clip") for a in columns)


@compiled()
def _accepts(program: Program, y: Array) -> Array:
    center, (x, _, action) = program.findings.center, program.findings.example
    return jax.vmap(program.density.is_possible, (None, None, 0, None))(center, x, y, action)


@compiled()
def _faults(
    program: Program, target: TracedTarget, x: Array, y: Array, action: Array
) -> tuple[Any, Array, Array]:
    """Any index out of range, the features as the model sees them, and which y are possible."""
    density, findings, seen = program.density, program.findings, target.view(x)
    fit = jax.vmap(density.log_likelihoods, (None, 0, None, 0))
    error, _ = checkify.checkify(fit, checkify.index_checks)(
        findings.center, seen, findings.example[1], action
    )
    return (
        error,
        seen,
        jax.vmap(density.is_possible, (None, 0, 0, 0))(findings.center, seen, y, action),
    )
