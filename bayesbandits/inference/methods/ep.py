"""Expectation propagation for logistic regression."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import once, pytree
from bayesbandits.data.rows import Data, Rows
from bayesbandits.inference import sites
from bayesbandits.inference.beliefs.gaussian import Gaussian, covariance_factor
from bayesbandits.inference.methods.laplace import Laplace
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.target import Target

SWEPT_ROWS = 32  # at a time: a site costs so much that padding would be most of an early refit
TOLERANCE = 0.04  # in posterior sds
# Where log odds are known to within this variance, the likelihood is quadratic across them.
SETTLED_VARIANCE = 0.05


@pytree
class Matched(Gaussian):
    """A Gaussian that takes each 0/1 row by matching moments."""

    def update(self, target: Any, row: Rows) -> Self:
        offset, design = target.design(row.x)
        white = design @ self.factor
        mean, variance = once((offset + design @ self.mean, white @ white))

        def quadratic() -> sites.Site:
            score, information = target.derivatives(mean, row.y)
            return sites.Site(information, information * mean + score)

        site = jax.lax.cond(
            variance < SETTLED_VARIANCE, quadratic, lambda: sites.matched(mean, variance, row.y)
        )
        precision, shift = (row.weight * part for part in site)
        pull = (shift - precision * mean) / (1 + precision * variance)
        return self.absorb(white, pull, precision)


class _Sweep(NamedTuple):
    belief: Gaussian
    change: Any
    share: Any  # of the next change that is taken; it falls whenever the changes do not
    count: Any


@dataclass(frozen=True)
class EP:
    """The Gaussian whose mean and variance agree with each row's exact likelihood in turn.

    It is the default for 0/1 outcomes (Minka, 2001). Where they follow a rule, or are rare, the
    posterior is skewed: `bb.Laplace` sits at its mode, while this centres on its
    mass. With plenty of both outcomes the two agree, and it costs no more.

    Args:
        max_sweeps: The most passes over the rows in one refit.

    Examples:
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

        few = replace(data, block=min(data.block, SWEPT_ROWS))

        def sweep(last: _Sweep) -> _Sweep:
            old, share = last.belief, last.share
            precision, shift = jax.tree.map(
                jnp.add, prior, few.sum(lambda rows: _site_sums(target, old, rows))
            )
            # In the coordinates where the present belief is standard, damping mixes with I and 0.
            precision_gap = old.factor.T @ precision @ old.factor - jnp.eye(target.size)
            root, _ = covariance_factor(jnp.eye(target.size) + share * precision_gap, definite=True)
            step = share * root @ ((shift - precision @ old.mean) @ old.factor @ root)
            change = jnp.maximum(jnp.linalg.norm(step), jnp.abs(precision_gap).max() / 2)
            share = jnp.where(change > 0.8 * last.change, jnp.maximum(0.7 * share, 0.35), share)
            new = Gaussian(old.mean + old.factor @ step, old.factor @ root)
            return _Sweep(new, change, share, last.count + 1)

        latest = data.read(jnp.maximum(data.stop - SWEPT_ROWS, data.start), SWEPT_ROWS)
        variance = start.marginal(target.design(latest.x)[1])[1] ** 2
        is_loose = latest.weight @ (variance - SETTLED_VARIANCE) > 0
        found, change, *_ = jax.lax.while_loop(
            lambda last: (last.change > TOLERANCE) & (last.count < self.max_sweeps),
            sweep,
            _Sweep(Gaussian(start.mean, start.factor), jnp.where(is_loose, jnp.inf, 0.0), 1.0, 0),
        )
        converged = start.info["converged"] & (change < 3 * TOLERANCE)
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
