"""The compliance posterior of "Non-Compliant Bandits", section 3.3."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import pytree
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.inference.beliefs.gaussian import Gaussian, covariance_factor
from bayesbandits.inference.methods.laplace import Laplace
from bayesbandits.models.linear_target import LinearTarget
from bayesbandits.models.target import Target


@pytree
class GramGaussian(Gaussian):
    """A Gaussian whose `factor` is that of the inverse Gram matrix.

    Attributes:
        newton: The factor of the inverse Hessian, which moves the estimate between refits.
    """

    newton: Any = None

    def update(self, target: Any, row: Rows) -> Self:
        estimate = Gaussian(self.mean, self.newton).update(target, row)
        white = target.design(row.x)[1] @ self.factor
        narrowed = self.absorb(white, jnp.zeros(()), row.weight)
        return replace(narrowed, mean=estimate.mean, newton=estimate.factor)


@dataclass(frozen=True)
class Gram:
    """N(IRLS estimate, G⁻¹) for `bb.models.logistic`, with the Gram matrix G = Σ x xᵀ.

    A row's information is p(1 − p) x xᵀ, at most a quarter of x xᵀ, so once the data outweigh
    the prior this is at least twice too narrow. It is here to reproduce the paper and to be
    compared with; use `bb.Laplace` otherwise.

    Both arguments are multiples of the model's prior precision, which is I at `prior_scale=1`.

    Args:
        ridge: The penalty that keeps the estimate finite while the data are separable and no
            maximum likelihood estimate exists. 1 gives the posterior mode; near 0, the MLE.
        floor: What is added to G, which is singular at first. The paper instead explores at
            random until G's least eigenvalue is 1.

    Examples:
        >>> policy = bb.CompTS(inference={"compliance": bb.Gram()})
    """

    ridge: float = 1.0
    floor: float = 1.0

    def __post_init__(self) -> None:
        _checks.positive("ridge", self.ridge)
        _checks.positive("floor", self.floor)

    def check(self, target: Target) -> None:
        """Refuse any other model."""
        if not (isinstance(target, LinearTarget) and target.model.family == "logistic"):
            raise ValueError(
                "inference=Gram() needs bb.models.logistic(). In a policy, give it to the "
                "compliance model alone: inference={'compliance': bb.Gram()}."
            )

    def init(self, target: Target, key: Array) -> GramGaussian:
        """The belief with no rows."""
        identity, info = jnp.eye(target.size), {"converged": jnp.array(True)}
        return GramGaussian(
            jnp.zeros(target.size), identity / self.floor**0.5, info, identity / self.ridge**0.5
        )

    def refit(self, target: Any, data: Data, belief: GramGaussian, key: Array) -> GramGaussian:
        """Run IRLS from the last estimate, and sum G afresh.

        Rows folded out of the history count in G as more rows like those that are kept.
        """

        def products(rows: Rows) -> tuple[Array, Array]:
            design = target.design(rows.x)[1]
            return (design.T * rows.weight) @ design, rows.weight.sum()

        identity = jnp.eye(target.size)
        gram, weight = data.sum(products)
        # The prior already penalises once; the rest of the ridge rides in the summary.
        penalty = Summary((self.ridge - 1) * identity, jnp.zeros(target.size), 0.0, 0.0)
        if data.summary is not None:
            penalty = jax.tree.map(jnp.add, penalty, data.summary)
            gram *= 1 + data.summary.weight / jnp.maximum(weight, 1.0)
        estimate = Laplace().refit(target, replace(data, summary=penalty), belief, key)
        factor, _ = covariance_factor(self.floor * identity + gram, definite=True)
        return GramGaussian(estimate.mean, factor, estimate.info, estimate.factor)
