"""The Gaussian belief, with square-root updates that cost O(d²) and stay positive definite."""

from dataclasses import field, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import once, pytree, select
from bayesbandits.data.rows import Rows
from bayesbandits.inference.base import LinearBelief
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.softmax import SoftmaxTarget, log_likelihood, log_odds
from bayesbandits.models.target import Target

SHORTENINGS = 0.5 ** np.arange(12)  # the shares of a step that are tried
COSTLY_SIZE = 64  # from here eigenvalues cost so much that Cholesky is always tried first


@pytree
class Gaussian(LinearBelief):
    """z ~ N(mean, factor factorᵀ). The factor (size, size) need not be triangular."""

    mean: Array
    factor: Array
    info: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def from_prior(cls, target: Target, **info: Array) -> Self:
        """Independent normals that match the prior's centre and scale."""
        center, scale = target.prior_moments()
        return cls(jnp.asarray(center), jnp.diag(jnp.asarray(scale)), info)

    @property
    def center(self) -> Array:
        return self.mean

    @property
    def noise_size(self) -> int:
        return self.mean.shape[-1]

    def draw(self, noise: Array) -> Array:
        return self.mean + self.factor @ noise

    def log_density(self, z: Array) -> Array:
        white = jnp.linalg.solve(self.factor, z - self.mean)
        constant = jnp.linalg.slogdet(self.factor)[1] + z.size * np.log(2 * np.pi) / 2
        return -0.5 * white @ white - constant

    def marginal(self, design: Array) -> tuple[Array, Array, None]:
        width = design.shape[-1]
        variance = _squared_norms(design, self.factor[:width])
        return design @ self.mean[:width], jnp.sqrt(variance), None

    def update(self, target: Target, row: Rows) -> Self:
        if isinstance(target, LinearTarget) and target.is_log_concave:
            return self.update_predictor(target, row)[0]
        if isinstance(target, SoftmaxTarget):
            return self._update_logits(target, row)
        return self._update_any(target, row)

    def update_predictor(self, target: LinearTarget, row: Rows) -> tuple[Self, Array]:
        """Find the mode along the row's linear predictor and add the curvature there.

        Exact for the linear family, for which the second result is the weighted squared
        residual in units of its predictive variance.
        """
        offset, design = target.design(row.x)
        white = design @ self.factor
        start, variance = offset + design @ self.mean, white @ white
        residual = row.y - start
        pull = jnp.zeros(())  # η = start + variance · pull
        for _ in range(1 if target.model.family == "linear" else 3):
            score, information = target.derivatives(start + variance * pull, row.y)
            step = (row.weight * score - pull) / (1 + variance * row.weight * information)
            if target.model.family != "linear":  # damped: η moves by at most 2 a step
                step /= jnp.maximum(1, jnp.abs(step) * variance / 2)
            pull += step
        pull, information = (
            jnp.where(row.weight > 0, v, 0) for v in (pull, row.weight * information)
        )
        return self.absorb(white, pull, information), pull * residual

    def absorb(self, white: Array, pull: Array, information: Array) -> Self:
        """For white = factorᵀa: move by pull · Σa and add information · aaᵀ to the precision."""
        direction = self.factor @ white
        growth = 1 + information * (white @ white)
        shrink = information / (growth + jnp.sqrt(growth))
        factor = self.factor - jnp.outer(shrink * direction, white)
        return replace(self, mean=self.mean + pull * direction, factor=factor)

    def _update_logits(self, target: SoftmaxTarget, row: Rows) -> Self:
        """The step of `_update_any`, worked out on the row's K logits."""
        center, spread = once([target.logits(part, row.x) for part in (self.mean, self.factor)])

        def linearise(logits: Array) -> tuple[Array, Array, Array]:
            odds, slope = jax.value_and_grad(log_odds)(logits, row.action)
            chance = jax.nn.sigmoid(odds)
            return once((slope @ spread, chance, row.weight * chance * (1 - chance)))

        white, chance, information = linearise(center)
        pulls = row.weight * (row.y - chance) / (1 + information * (white @ white)) * SHORTENINGS
        trials = center + pulls[:, None] * (spread @ white)
        fits = jax.vmap(log_likelihood, (0, None))(trials, row)
        best = jnp.argmax(fits - 0.5 * pulls**2 * (white @ white))
        moved = once(replace(self, mean=self.mean + self.factor @ (pulls[best] * white)))
        white, _, information = linearise(trials[best])
        return moved.absorb(white, jnp.zeros(()), information)

    def _update_any(self, target: Target, row: Rows) -> Self:
        """A Gauss-Newton step along the mean response, then a Fisher step for the rest.

        Both add positive semi-definite curvature, whatever the sign of the true Hessian.
        """

        def fit(z: Array) -> Array:
            return row.weight * target.log_likelihood(z, row)

        def linearise(belief: Self) -> tuple[Array, Array, Array, Array]:
            (_, variance), slope = jax.value_and_grad(target.response, has_aux=True)(
                belief.mean, row.x, row.action
            )
            white, gradient = slope @ belief.factor, jax.grad(fit)(belief.mean) @ belief.factor
            score = white @ gradient / jnp.maximum(white @ white, 1e-300)
            known = jnp.isfinite(variance) & (variance > 0)
            information = jnp.where(known, row.weight / variance, score**2)
            return white, score, information, gradient - score * white

        white, score, information, _ = linearise(self)
        pulls = score / (1 + information * (white @ white)) * SHORTENINGS
        trials = self.mean + pulls[:, None] * (self.factor @ white)
        gains = jax.vmap(fit)(trials) - 0.5 * pulls**2 * (white @ white)
        moved = replace(self, mean=trials[jnp.argmax(jnp.nan_to_num(gains, nan=-jnp.inf))])
        white, _, information, rest = linearise(moved)
        moved = moved.absorb(white, jnp.zeros(()), information)
        moved = moved.absorb(rest, 1 / (1 + rest @ rest), jnp.ones(()))
        usable = (row.weight > 0) & jnp.isfinite(moved.mean.sum() + moved.factor.sum())
        return select(usable, moved, self)


def _squared_norms(rows: Array, factor: Array) -> Array:
    """The squared length of each row of `rows @ factor`."""
    if rows.ndim != 2 or len(rows) <= len(factor):
        return jnp.sum((rows @ factor) ** 2, axis=-1)
    # XLA's vectors run along the last axis, so that should be the long one.
    columns = once(rows.T)
    if len(factor) > 16:
        return jnp.sum((factor.T @ columns) ** 2, axis=0)
    product = once(jnp.asarray(sum(map(jnp.outer, factor, columns))))
    return jnp.asarray(sum(row**2 for row in product))


def covariance_factor(precision: Array, *, definite: bool) -> tuple[Array, Array]:
    """S with S Sᵀ = precision⁻¹, and whether the precision was positive definite.

    With `definite`, only rounding can break the Cholesky factorisation, and the diagonal is
    raised until it holds. Otherwise negative curvature is replaced by its size.
    """
    diagonal = jnp.abs(jnp.diag(precision))
    unit = jax.lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1.0))
    scaled, identity = precision * unit * unit[:, None], jnp.eye(unit.size)

    def by_eigenvalues() -> tuple[Array, Array]:
        values, vectors = jnp.linalg.eigh(scaled)
        root = (vectors * jax.lax.rsqrt(jnp.maximum(jnp.abs(values), 1e-14))) @ vectors.T
        return unit[:, None] * root, values[0] > 1e-14

    def inverted(lower: Array) -> tuple[Array, Array]:
        root = jax.lax.linalg.triangular_solve(
            lower, identity, left_side=True, lower=True, transpose_a=True
        )
        return unit[:, None] * root, jnp.isfinite(lower[-1, -1])

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        jitter, _ = state
        lower = jax.lax.linalg.cholesky(scaled + jitter * identity, symmetrize_input=False)
        return jnp.maximum(jitter * 100, 1e-15), lower

    if not definite:
        if unit.size < COSTLY_SIZE:
            return by_eigenvalues()
        _, lower = attempt((jnp.zeros(()), identity))
        return jax.lax.cond((jnp.diag(lower) > 1e-6).all(), lambda: inverted(lower), by_eigenvalues)
    _, lower = jax.lax.while_loop(
        lambda state: jnp.isnan(state[1][-1, -1]) & (state[0] < 1),
        attempt,
        (jnp.zeros(()), identity * jnp.nan),
    )
    return inverted(lower)
