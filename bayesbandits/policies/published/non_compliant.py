"""What the two algorithms of "Non-Compliant Bandits" share, exactly as the paper gives them."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits.data.space import Space, as_features
from bayesbandits.inference.methods.gram import Gram
from bayesbandits.models.builtin import linear, logistic
from bayesbandits.online.events import Offer
from bayesbandits.online.learner import State
from bayesbandits.policies.arguments import CompliancePolicy
from bayesbandits.policies.model_core import ModelCore, Rule

FLOOR = 1e-6  # added to the Gram matrix, so that it can be inverted while exploring
ROUNDS_PER_WEIGHT = 10


@dataclass(frozen=True)
class ExploreFirst:
    """Tie all actions until the compliance Gram matrix is large enough, then follow `rule`."""

    rule: Rule
    least_eigenvalue: float
    limit: int | None
    explores_every_block = True

    def noise_size(self, core: ModelCore, state: State) -> int:
        """That of `rule`."""
        return self.rule.noise_size(core, state)

    def scores(self, core: ModelCore, state: State, offer: Offer, noise: Array) -> Array:
        """Zeros (K,) while exploring, and afterwards the rule's scores."""
        return jnp.where(self.is_exploring(state), 0.0, self.rule.scores(core, state, offer, noise))

    def is_exploring(self, state: State) -> Array:
        """Whether some block's Gram matrix still has too small an eigenvalue."""
        # (blocks, d, d), of the inverse Gram matrix
        factor = state.learned["compliance"].beliefs.factor
        limit = ROUNDS_PER_WEIGHT * factor[..., 0].size if self.limit is None else self.limit

        def too_small() -> Array:
            gap = jnp.eye(factor.shape[-1]) - self.least_eigenvalue * factor @ factor.mT
            return ~jax.vmap(_is_positive_definite)(gap).all()

        # A small diagonal settles it in O(d²), as it does until the rows span the features.
        is_early = state.rounds < limit
        is_plain = self.least_eigenvalue * jnp.sum(factor**2, axis=-1).max() >= 1
        return jax.lax.cond(is_early & ~is_plain, too_small, lambda: is_early)


def _is_positive_definite(matrix: Array) -> Array:
    """Whether elimination meets only positive pivots."""
    if len(matrix) > 64:  # below that, a LAPACK call would slow every round
        return jnp.isfinite(jnp.linalg.cholesky(matrix)[-1, -1])

    def eliminate(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, positive = carry
        row = rest[k]
        return rest - jnp.outer(row, row / row[k]), positive & (row[k] > 0)

    return jax.lax.fori_loop(0, len(matrix), eliminate, (matrix, jnp.array(True)))[1]


@dataclass(frozen=True, kw_only=True)
class Published:
    """The arguments of `CompTS.published` and `CompUCB.published`.

    Both explore at random first, fit the reward by ridge regression on the actions taken and
    compliance by IRLS with the Gram matrix's covariance, and maximise g·f.

    Args:
        noise_scale: σ, the known sd of the reward's noise.
        ridge: λ, the penalty on the reward weights.
        compliance_ridge: The penalty on the compliance weights. The paper has none, but its
            estimate is infinite while the data are separable, as they mostly are at first.
        least_eigenvalue: Explore until the Gram matrix's least eigenvalue reaches this.
        exploration_limit: The most rounds of exploring, which would never end if the actions do
            not span the features. None: 10 for each compliance weight.
        intercept: Whether the compliance model has an intercept. The paper's has none.
        reward_features: The columns that the reward model sees. None: all.
        compliance_features: Likewise for the compliance model.
    """

    noise_scale: float = 0.5
    ridge: float = 1.0
    compliance_ridge: float = 1.0
    least_eigenvalue: float = 1.0
    exploration_limit: int | None = None
    intercept: bool = False
    reward_features: Sequence[str | int] | None = None
    compliance_features: Sequence[str | int] | None = None

    def __post_init__(self) -> None:
        for name in ("noise_scale", "ridge", "compliance_ridge", "least_eigenvalue"):
            _checks.positive(name, getattr(self, name))
        if self.exploration_limit is not None:
            _checks.count("exploration_limit", self.exploration_limit, least=0)
        _checks.one_of("intercept", self.intercept, (True, False))
        for name in ("reward_features", "compliance_features"):
            object.__setattr__(self, name, as_features(getattr(self, name)))

    def core(self, space: Space, rule: Rule) -> ModelCore:
        """The core that explores and then applies `rule` to the paper's models."""
        parts = CompliancePolicy(
            reward=linear(self.ridge**-0.5, self.noise_scale, False, features=self.reward_features),
            compliance=logistic(1.0, self.intercept, features=self.compliance_features),
            inference={"compliance": Gram(self.compliance_ridge, FLOOR)},
            override_value=0.0,
            credit="taken",
        )
        return parts.core(space, ExploreFirst(rule, self.least_eigenvalue, self.exploration_limit))
