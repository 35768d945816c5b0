"""The pure functions of a model that inference works with."""

import abc
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits.data.rows import Data, Rows, Summary


class Target(abc.ABC):
    """A model as functions of one flat, unconstrained vector z of length `size`.

    Targets are pytrees. Methods take one z and, where it says `row`, one row; vmap for more.
    """

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The length of z."""

    @property
    @abc.abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that the model sees."""

    @property
    @abc.abstractmethod
    def has_fixed_prior(self) -> bool:
        """Whether the prior ignores the data and `sample_prior` draws from it exactly."""

    @property
    def coordinates(self) -> list[str]:
        """A name for each coordinate of z: the site that it sets."""
        return [f"z[{i}]" for i in range(self.size)]

    @property
    def is_joint(self) -> bool:
        """Whether one fit covers all named actions."""
        return False

    @property
    def is_log_concave(self) -> bool:
        """Whether the posterior is known to be log-concave in z."""
        return False

    @property
    def has_proper_prior(self) -> bool:
        """Whether `sample_prior` draws from the prior, as it is scaled now."""
        return True

    @property
    def is_binary(self) -> bool:
        """Whether y takes exactly 0 and 1."""
        return np.array_equal(self.accepts(np.array([0, 1, 0.5, 2])), [1, 1, 0, 0])

    @property
    def has_mean(self) -> bool:
        """Whether `response` knows the mean. Only `bb.fit` takes a model for which it does not."""
        return True

    @property
    def simulates_y(self) -> bool:
        """Whether `sample_y` draws outcomes as they are recorded, which censoring prevents."""
        return True

    @property
    def checks_rows(self) -> bool:
        """Whether `check_rows` can refuse what `check_outcomes` takes."""
        return False

    @abc.abstractmethod
    def log_prior(self, z: Array) -> Array:
        """log p(z), with the Jacobian of the constraints."""

    @abc.abstractmethod
    def log_likelihood(self, z: Array, row: Rows) -> Array:
        """log p(y | z, x) of one row, unweighted."""

    @abc.abstractmethod
    def response(self, z: Array, x: Array, action: Any) -> tuple[Array, Array]:
        """The mean and variance of y at features x (d,); the variance is NaN if unknown."""

    @abc.abstractmethod
    def sample_y(self, z: Array, x: Array, action: Any, key: Array) -> Array:
        """One draw of y, as a float."""

    @abc.abstractmethod
    def sites(self, z: Array) -> dict[str, Array]:
        """The latent and deterministic sites, in the user's units."""

    @abc.abstractmethod
    def sample_prior(self, key: Array) -> Array:
        """One z from the prior; an improper site is drawn from a standard normal."""

    @abc.abstractmethod
    def prior_moments(self) -> tuple[Any, Any]:
        """A centre and a scale (size,) of the prior, where inference starts."""

    @abc.abstractmethod
    def accepts(self, y: Any) -> Any:
        """Which of these finite host values y can take."""

    def row_sites(self, z: Array, row: Rows) -> dict[str, Array]:
        """The deterministic sites that have a value for each row, at one row."""
        return {}

    def log_priors(self, z: Array) -> dict[str, Array]:
        """The parts of the log prior, by site where they are known."""
        return {"prior": self.log_prior(z)}

    def require_mean(self) -> None:
        """Refuse to go on without the mean response."""
        return

    def check_rows(self, x: np.ndarray, y: Any = None, action: Any = 0) -> None:
        """Refuse host features (n, d) that the model cannot take, with outcomes unless NaN."""
        return

    def rescaled(self, data: Data) -> Self:
        """The target with its data-scaled priors brought up to date, if it has any."""
        return self

    def carried(self, old: Self, summary: Summary) -> Summary:
        """A summary that was taken under `old`, in the coordinates of this rescaled target."""
        return summary

    def compressed(self, data: Data) -> Data:
        """`data` as sufficient statistics, if the model has them."""
        return data

    def folded_log_likelihood(self, z: Array, summary: Summary) -> Array:
        """The log likelihood of the rows behind `summary`, up to a constant."""
        return -0.5 * summary.quadratic(z)

    def mean(self, z: Array, x: Array, action: Any) -> Array:
        """The mean response at features x (d,)."""
        return self.response(z, x, action)[0]

    def weighted_log_likelihood(self, z: Array, rows: Rows) -> Array:
        """Σ weight · log p(y | z, x) over a block of rows."""
        return rows.weight @ jax.vmap(self.log_likelihood, (None, 0))(z, rows)

    def gradient(self, z: Array, rows: Rows) -> tuple[Array, Array]:
        """A block's weighted log likelihood and its gradient."""
        return jax.value_and_grad(self.weighted_log_likelihood)(z, rows)

    def curvature(self, z: Array, rows: Rows) -> tuple[Array, Array, Array]:
        """A block's weighted log likelihood, its gradient, and minus its Hessian."""
        return expansion(lambda z: self.weighted_log_likelihood(z, rows), z)

    def total_log_likelihood(self, z: Array, data: Data) -> Array:
        """That of all the rows and their summary, up to a constant. Differentiable once, in z."""
        return self._folded(z, data) + _rows_log_likelihood(z, self, data)

    def log_posterior(self, z: Array, data: Data) -> Array:
        """The unnormalised log posterior. Differentiable once, in z."""
        return self.log_prior(z) + self.total_log_likelihood(z, data)

    def expand(self, z: Array, data: Data) -> tuple[Array, Array, Array]:
        """The log posterior, its gradient, and minus its Hessian."""
        rest = expansion(lambda z: self.log_prior(z) + self._folded(z, data), z)
        return jax.tree.map(jnp.add, rest, data.sum(lambda rows: self.curvature(z, rows)))

    def summarise(self, z: Array, data: Data) -> Summary:
        """Fold the rows of `data` into its summary by expanding their log likelihood at z."""
        (value, slope, information), weight = data.sum(
            lambda rows: (self.curvature(z, rows), rows.weight.sum())
        )
        if not self.is_log_concave:
            values, vectors = jnp.linalg.eigh(information)
            information = (vectors * jnp.maximum(values, 0)) @ vectors.T
        score = slope + information @ z
        constant = z @ (slope + score) - 2 * value
        return Summary(information, score, constant, weight).plus(data.summary)

    def check_outcomes(self, y: Any, name: str) -> None:
        """Refuse finite host values that the model cannot have produced."""
        valid = self.accepts(y)
        if valid is not True and not np.all(valid):
            value = np.ravel(y)[np.argmin(valid)]
            raise ValueError(
                f"{name} is {value:g}, which the model's outcome cannot be. Correct the value "
                "or choose a model that can: linear() takes any number, logistic() 0 or 1, and "
                "poisson() counts."
            )

    def _folded(self, z: Array, data: Data) -> Any:
        return 0.0 if data.summary is None else self.folded_log_likelihood(z, data.summary)


def expansion(function: Any, z: Array) -> tuple[Array, Array, Array]:
    """The value of `function` at z, its gradient, and minus its Hessian."""
    (value, slope), along = jax.linearize(jax.value_and_grad(function), z)
    return value, slope, -jax.vmap(along)(jnp.eye(z.size))[1]


# The loop over blocks has a traced length, which reverse mode cannot pass through, so the
# gradient is summed inside it.
@jax.custom_vjp
def _rows_log_likelihood(z: Array, target: Target, data: Data) -> Array:
    return data.sum(functools.partial(target.weighted_log_likelihood, z))


_rows_log_likelihood.defvjp(
    lambda z, target, data: data.sum(functools.partial(target.gradient, z)),
    lambda slope, cotangent: (cotangent * slope, None, None),
)
