"""Expectation propagation for logistic regression."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import pytree
from bayesbandits.data.rows import Data, Rows
from bayesbandits.inference import sites
from bayesbandits.inference.beliefs.gaussian import Gaussian, covariance_factor
from bayesbandits.inference.methods.laplace import Laplace
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.target import Target

DAMPING = 0.6  # the share of each sweep's change that is taken
TOLERANCE = 0.02  # in posterior sds
# Where log odds are known to within this variance, the likelihood is quadratic across them.
SETTLED_VARIANCE = 0.05


@pytree
class Matched(Gaussian):
    """A Gaussian that takes each 0/1 row by matching moments."""

    def update(self, target: Any, row: Rows) -> Self:
        offset, design = target.design(row.x)
        white = design @ self.factor
        mean, variance = offset + design @ self.mean, white @ white
        precision, shift = (row.weight * part for part in sites.matched(mean, variance, row.y))
        pull = (shift - precision * mean) / (1 + precision * variance)
        return self.absorb(white, pull, precision)


@dataclass(frozen=True)
class EP:
    """The Gaussian whose mean and variance agree with each row's exact likelihood in turn.

    It is the default for 0/1 outcomes (Minka, 2001). Where they follow a rule, or are rare, the
    posterior is skewed: `bb.Laplace` sits at its mode, while this centres on its
    mass. With plenty of both outcomes the two agree, and it costs no more.

    Args:
        max_sweeps: The most passes over the rows in one refit.

    Example:
        >>> post = bb.fit(bb.models.logistic(), [[-1.0], [1.0], [2.0]], [0, 1, 1], bb.EP())
        >>> bool(post.draws()["weights"].mean() > 0)
        True
    """

    max_sweeps: int = 40

    def __post_init__(self) -> None:
        _checks.count("max_sweeps", self.max_sweeps)

    def check(self, target: Target) -> None:
        """Refuse any other model."""
        if not is_logistic(target):
            raise ValueError(
                "inference=EP() needs bb.models.logistic(). Use bb.Laplace() or bb.HMC(), or name "
                "a method for each model: inference={'reward': bb.HMC(), 'compliance': bb.EP()}."
            )

    def init(self, target: Target, key: Array) -> Matched:
        """The prior."""
        return Matched.from_prior(target, converged=jnp.array(True))

    def refit(self, target: Any, data: Data, belief: Any, key: Array) -> Matched:
        """Start from the Laplace approximation, and sweep over all rows at once until it settles.

        No site is stored: a sweep finds each one again from the row's present marginal.
        """
        start = Laplace().refit(target, data, belief, key)
        prior = jnp.eye(target.size), jnp.zeros(target.size)
        if data.summary is not None:
            prior = prior[0] + data.summary.information, data.summary.score

        def sweep(carry: tuple[Gaussian, Array, Array]) -> tuple[Gaussian, Array, Array]:
            old, _, count = carry
            precision, shift = jax.tree.map(
                jnp.add, prior, data.sum(lambda rows: _site_sums(target, old, rows))
            )
            # In the coordinates where the present belief is standard, damping mixes with I and 0.
            precision_gap = old.factor.T @ precision @ old.factor - jnp.eye(target.size)
            root, _ = covariance_factor(
                jnp.eye(target.size) + DAMPING * precision_gap, definite=True
            )
            step = DAMPING * root @ ((shift - precision @ old.mean) @ old.factor @ root)
            change = jnp.maximum(jnp.linalg.norm(step), jnp.abs(precision_gap).max() / 2)
            return Gaussian(old.mean + old.factor @ step, old.factor @ root), change, count + 1

        latest = data.read(jnp.maximum(data.stop - 32, data.start), 32)
        variance = start.marginal(target.design(latest.x)[1])[1] ** 2
        is_loose = latest.weight @ (variance - SETTLED_VARIANCE) > 0
        found, change, _ = jax.lax.while_loop(
            lambda carry: (carry[1] > TOLERANCE) & (carry[2] < self.max_sweeps),
            sweep,
            (Gaussian(start.mean, start.factor), jnp.where(is_loose, jnp.inf, 0.0), jnp.array(0)),
        )
        converged = start.info["converged"] & (change < 5 * TOLERANCE)
        return Matched(found.mean, found.factor, {"converged": converged})


def is_logistic(target: Target) -> bool:
    """Whether `target` is the built-in logistic model."""
    return isinstance(target, LinearTarget) and target.model.family == "logistic"


def _site_sums(target: Any, belief: Gaussian, rows: Rows) -> tuple[Array, Array]:
    """The precision (size, size) and shift (size,) that a block of rows gives z."""
    offset, design = target.design(rows.x)
    mean, variance = offset + design @ belief.mean, jnp.sum((design @ belief.factor) ** 2, axis=1)
    site = jax.lax.fori_loop(
        0,
        3,
        lambda _, site: sites.rematched(site, mean, variance, rows.y, rows.weight),
        sites.Site(0 * mean, 0 * mean),
    )
    precision, shift = (rows.weight * part for part in site)
    return (design.T * precision) @ design, (shift - precision * offset) @ design
