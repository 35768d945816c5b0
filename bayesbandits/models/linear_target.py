"""The target of a built-in model, which inference can treat as one linear predictor."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from bayesbandits._backend import default_key, pytree, static
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.data.space import Space, View
from bayesbandits.models.builtin import GLM, NOISE_RATE, NOISE_SHAPE
from bayesbandits.models.families import FAMILIES, Family
from bayesbandits.models.scaling import Moments, Scaling, moments, unexplained
from bayesbandits.models.target import Target

RARE = 0.25  # the mean of a 0/1 or count outcome below which its slopes' prior narrows
RARE_VARIANCE = 0.3  # what they may still add to η together


@pytree
class LinearTarget(Target):
    """A GLM in coordinates where its prior is standard: η = offset(x) + design(x)·z[:width].

    Where the noise is learned, a last coordinate holds log ρ², with ρ = sd / `scaling.noise`.

    Attributes:
        model: The likelihood, without the arguments that `view` and `given` have resolved.
        given: The user's prior means and scales, None where they come from the data.
        slope_budget: The most prior variance that all data-scaled slopes together may add to η,
            in units of one slope's. It keeps wide problems from exploring for ever.
    """

    scaling: Scaling
    model: GLM = static()
    view: View = static()
    given: tuple[tuple[float | None, ...], ...] = static()
    slope_budget: float = static(16.0)

    @classmethod
    def of(cls, model: GLM, space: Space) -> Self:
        """The target of `model` before any data."""
        view = space.view(model.features, codes=False)
        given = model.given(space, view.names)
        if not given[0]:
            raise ValueError(f"{model} has no columns and no intercept. Use intercept=True.")
        nameless = replace(model, prior_scale=None, prior_mean=None, features=None)
        return cls(model.unit_scaling(given), nameless, view, given)

    @property
    def family(self) -> Family:
        """The likelihood and its link."""
        return FAMILIES[self.model.family]

    @property
    def width(self) -> int:
        """The number of coefficients."""
        return len(self.given[0])

    @property
    def size(self) -> int:
        return self.width + self.model.learns_noise

    @property
    def columns(self) -> tuple[str, ...]:
        return self.view.names

    @property
    def coordinates(self) -> list[str]:
        slopes = [f"weights[{column}]" for column in self.columns]
        return ["intercept"] * self.model.intercept + slopes + ["noise"] * self.model.learns_noise

    @property
    def has_fixed_prior(self) -> bool:
        return None not in self.given[1] and not self.model.learns_noise

    @property
    def is_log_concave(self) -> bool:
        return not self.model.learns_noise

    def design(self, x: Array) -> tuple[Array, Array]:
        """The offset (...) and design (..., width) of features x (..., d)."""
        basis, first = self.view(x) - self.scaling.center, int(self.model.intercept)
        if first:
            basis = jnp.concatenate([jnp.ones((*basis.shape[:-1], 1)), basis], axis=-1)
        if any(self.given[0][first:]):
            return basis @ self.scaling.mean, basis * self.scaling.scale
        return jnp.full(x.shape[:-1], first * self.scaling.mean[0]), basis * self.scaling.scale

    def predictor(self, z: Array, x: Array) -> Array:
        """η (...) at features x (..., d)."""
        coefficients, first = self._coefficients(z), int(self.model.intercept)
        slopes = (self.view(x) - self.scaling.center) @ coefficients[first:]
        return slopes + coefficients[0] if first else slopes

    def derivatives(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """d log p / dη and −d² log p / dη², at ρ = 1."""
        mean, dispersion = self.family.inverse_link(eta), self.scaling.noise**2
        return (y - mean) / dispersion, self.family.variance(mean) / dispersion

    def log_prior(self, z: Array) -> Array:
        log_variance = z[-1] if self.model.learns_noise else 0.0
        squares = jnp.sum(z[: self.width] ** 2) * jnp.exp(-log_variance)
        value = -0.5 * (squares + self.width * (log_variance + np.log(2 * np.pi)))
        if self.model.learns_noise:
            value += log_inverse_gamma(log_variance, NOISE_SHAPE, NOISE_RATE)
        return value

    def log_likelihood(self, z: Array, row: Rows) -> Array:
        return self._distribution(z, row.x).log_prob(row.y)

    def response(self, z: Array, x: Array, action: Any) -> tuple[Array, Array]:
        mean = self.family.inverse_link(self.predictor(z, x))
        return mean, self.family.variance(mean) * self.noise(z) ** 2

    def sample_y(self, z: Array, x: Array, action: Any, key: Array) -> Array:
        return jnp.asarray(self._distribution(z, x).sample(default_key(key)), dtype=float)

    def sites(self, z: Array) -> dict[str, Array]:
        coefficients = self._coefficients(z)
        sites = {"weights": coefficients[int(self.model.intercept) :]}
        if self.model.intercept:
            sites["intercept"] = coefficients[0] - self.scaling.center @ sites["weights"]
        if self.model.learns_noise:
            sites |= {"noise": self.noise(z), "noise_variance": self.noise(z) ** 2}
        return sites

    def sample_prior(self, key: Array) -> Array:
        first, second = jax.random.split(key)
        z = jax.random.normal(first, (self.width,))
        if not self.model.learns_noise:
            return z
        variance = NOISE_RATE / jax.random.exponential(second, (int(NOISE_SHAPE),)).sum()
        return jnp.append(z * jnp.sqrt(variance), jnp.log(variance))

    def prior_moments(self) -> tuple[Any, Any]:
        return np.zeros(self.size), np.ones(self.size)

    def accepts(self, y: Any) -> Any:
        return self.family.accepts(y)

    def gradient(self, z: Array, rows: Rows) -> tuple[Array, Array]:
        if self.model.learns_noise:
            return super().gradient(z, rows)
        return self.curvature(z, rows)[:2]  # the compiler drops the Hessian

    def curvature(self, z: Array, rows: Rows) -> tuple[Array, Array, Array]:
        if self.model.learns_noise:
            return super().curvature(z, rows)
        offset, design = self.design(rows.x)
        eta = offset + design @ z
        value = rows.weight @ self.family.distribution(eta, self.noise(z)).log_prob(rows.y)
        score, information = (rows.weight * part for part in self.derivatives(eta, rows.y))
        return value, score @ design, (design.T * information) @ design

    def summarise(self, z: Array, data: Data) -> Summary:
        """For the linear family, Q is the exact sum of squared residuals over `scaling.noise`²."""
        if self.model.family != "linear":
            return super().summarise(z, data)

        def products(rows: Rows) -> tuple[Array, Array]:
            both = self.residual_columns(rows)
            return (both.T * rows.weight) @ both, rows.weight.sum()

        return Summary.of_gram(*data.sum(products)).plus(data.summary)

    def residual_columns(self, rows: Rows) -> Array:
        """[design, y − offset] (n, width + 1), in units of `scaling.noise`."""
        offset, design = self.design(rows.x)
        return jnp.column_stack([design, rows.y - offset]) * (1 / self.scaling.noise)

    def compressed(self, data: Data) -> Data:
        if self.model.family != "linear":
            return data
        return data.summarised(self.summarise(jnp.zeros(self.size), data))

    def folded_log_likelihood(self, z: Array, summary: Summary) -> Array:
        if not self.model.learns_noise:
            return super().folded_log_likelihood(z, summary)
        return -0.5 * (summary.quadratic(z[:-1]) * jnp.exp(-z[-1]) + summary.weight * z[-1])

    def rescaled(self, data: Data, unit: Array | None = None) -> Self:
        """Scale the priors that the user left open. `unit` steadies the scale of a scarce y."""
        if self.has_fixed_prior:
            return self
        model, first = self.model, int(self.model.intercept)
        mean, scale = np.array(self.given, dtype=float)
        free_level = model.intercept and np.isnan(scale[0]) and np.isnan(mean[0])
        slope_means = np.nan_to_num(mean[first:])

        def columns(rows: Rows) -> Array:
            x = self.view(rows.x)
            explained = x @ slope_means if model.family == "linear" and slope_means.any() else 0.0
            return jnp.column_stack([x, rows.y - explained])

        stats = moments(data, columns, free_level, products=model.learns_noise)
        size, level, noise = self._outcome_scales(stats, unit)
        if model.family != "poisson":  # whose level is the log of the mean count as it is
            level += stats.center[:-1] @ slope_means
        spread = stats.spread[:-1]
        if model.intercept and data.summary is not None:
            apart = self._folded_distance(data.summary, stats.center[:-1])
            spread = jnp.where(stats.varies[:-1] | (apart <= 1e-7 * spread), spread, apart)
        load = jnp.sum(stats.squares[:-1] / spread**2) / jnp.maximum(stats.weight, 1e-300)
        shrink = jnp.sqrt(self.slope_budget / jnp.maximum(load, self.slope_budget))
        scales = size * self.family.slope_scale * shrink / spread
        if model.family != "linear":
            scales = self._narrowed_if_rare(scales, load, data, stats)
        means = jnp.asarray(slope_means)
        if model.intercept:
            scales = jnp.append(size * self.family.intercept_scale, scales)
            means = jnp.append(level if free_level else np.nan_to_num(mean[0]), means)
        scales = jnp.where(np.isnan(scale), scales, np.nan_to_num(scale))
        return replace(self, scaling=Scaling(stats.center[:-1], means, scales, noise))

    def carried(self, old: Self, summary: Summary) -> Summary:
        """Exact, since the old z is an affine function M z + c of the new."""
        if self.has_fixed_prior:
            return summary
        was, now = old.scaling, self.scaling
        recenter = jnp.eye(self.width)
        if self.model.intercept:
            recenter = recenter.at[0, 1:].set(was.center - now.center)
        slope = recenter * now.scale / was.scale[:, None]
        moved = summary.through(slope, (recenter @ now.mean - was.mean) / was.scale)
        units = (was.noise / now.noise) ** 2
        return Summary(*(units * part for part in moved))._replace(weight=moved.weight)

    def _narrowed_if_rare(self, scales: Array, load: Array, data: Data, stats: Moments) -> Array:
        """The slopes' prior sds (d,), narrowed for rare events unless a column predicts them.

        Few events leave wide slopes uncertain for long, and a policy pays to explore each one. A
        column keeps twice the slope of one scoring step, less what two standard errors explain.
        """
        rate = (stats.weight * stats.center[-1] + 1) / (stats.weight + 2)

        def products(rows: Rows) -> Array:
            centered = self.view(rows.x) - stats.center[:-1]
            return rows.weight * (rows.y - stats.center[-1]) @ centered

        def narrowed() -> Array:
            information = self.family.variance(rate) * stats.squares[:-1] + 1e-100
            seen = jnp.maximum(data.sum(products) ** 2 / information - 4, 0) / information
            added = jnp.minimum(load, self.slope_budget) * self.family.slope_scale**2
            share = jnp.maximum((rate / RARE) ** 2, RARE_VARIANCE / (added + 1e-100))
            return jnp.minimum(scales, jnp.sqrt(share * scales**2 + 4 * seen * stats.varies[:-1]))

        return jax.lax.cond(rate < RARE, narrowed, lambda: scales)

    def _folded_distance(self, summary: Summary, center: Array) -> Array:
        """How far (d,) the folded rows lie from `center`, as a root mean square."""
        information, scale = summary.information, self.scaling.scale
        unit, level = scale[0] / scale[1:], jnp.maximum(information[0, 0], 1e-300)
        mean, square = (
            unit * information[0, 1:] / level,
            unit**2 * jnp.diag(information)[1:] / level,
        )
        shift = (center - self.scaling.center) * (summary.weight > 0)
        return jnp.sqrt(jnp.maximum(square - 2 * mean * shift + shift**2, 0))

    def _outcome_scales(self, stats: Moments, unit: Array | None) -> tuple[Any, Any, Any]:
        """One unit of η, the prior mean of the level, and the noise sd or a guess at it."""
        one, average = jnp.ones(()), stats.center[-1]
        if self.model.family == "logistic":
            return one, 0.0, one
        if self.model.family == "poisson":
            return one, jnp.log((average * stats.weight + 1) / (stats.weight + 1)), one
        size = stats.spread[-1]
        if unit is not None:
            own = jnp.where(stats.varies[-1], stats.weight * size**2, 0.0)
            size = jnp.sqrt((own + 2 * unit**2) / (stats.weight + 2))
        if self.model.noise_scale is None:
            return size, average, size * unexplained(stats)
        return jnp.maximum(size, self.model.noise_scale), average, one * self.model.noise_scale

    def _coefficients(self, z: Array) -> Array:
        return self.scaling.mean + self.scaling.scale * z[: self.width]

    def noise(self, z: Array) -> Array:
        """The noise sd; 1 outside the linear family."""
        return self.scaling.noise * (jnp.exp(z[-1] / 2) if self.model.learns_noise else 1.0)

    def _distribution(self, z: Array, x: Array) -> dist.Distribution:
        return self.family.distribution(self.predictor(z, x), self.noise(z))


def log_inverse_gamma(log_value: Any, shape: Any, rate: Any) -> Array:
    """The log density of log v, for v ~ InverseGamma(shape, rate)."""
    constant = shape * jnp.log(rate) - jax.scipy.special.gammaln(shape)
    return constant - shape * log_value - rate * jnp.exp(-log_value)
