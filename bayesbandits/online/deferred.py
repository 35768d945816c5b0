"""Exact ridge regression for wide, sparse rows, which seldom touches its d × d factor.

A plain square-root update reads and writes the whole factor in every round. Here a round reads
only the factor's rows where x is not 0, and updates wait in a low-rank product until `DEPTH` of
them can be applied by two matrix multiplications.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits._backend import pick, pytree
from bayesbandits.data.rows import Data, Rows
from bayesbandits.inference.base import Belief, LinearBelief
from bayesbandits.inference.beliefs.gaussian import Gaussian
from bayesbandits.inference.methods.closed_form import ClosedForm
from bayesbandits.online.blockwise import Blockwise
from bayesbandits.online.learner import Learned

DEPTH = 32
GATHERED = 8  # rows of the factor read at a time
WIDE = 256  # the fewest columns at which deferring pays


@pytree
class Deferred(LinearBelief):
    """z = mean + factor · (shift + (I − leftᵀ right) ε), for standard normal ε.

    Attributes:
        left: The waiting updates (DEPTH, d); rows from `count` on are 0. Likewise `right`.
    """

    mean: Array
    factor: Array
    shift: Array
    left: Array
    right: Array
    count: Array
    info: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, plain: Any) -> Self:
        """The Gaussian `plain`, with nothing waiting."""
        waiting = jnp.zeros((DEPTH, plain.mean.size))
        return cls(plain.mean, plain.factor, waiting[0], waiting, waiting, jnp.zeros((), int))

    def settled(self) -> Gaussian:
        """The same belief with every update applied."""
        return Gaussian(self.center, self.factor - (self.factor @ self.left.T) @ self.right)

    @property
    def center(self) -> Array:
        return self.mean + self.factor @ self.shift

    @property
    def noise_size(self) -> int:
        return self.mean.shape[-1]

    def draw(self, noise: Array) -> Array:
        return self.mean + self.factor @ (self.shift + noise - (self.right @ noise) @ self.left)

    def log_density(self, z: Array) -> Array:
        return self.settled().log_density(z)

    def marginal(self, design: Array) -> tuple[Array, Array, None]:
        def one(design: Array) -> tuple[Array, Array]:
            location, white = self._whiten(
                design, _sparse_product(design, lambda j: self.factor[j])
            )
            return location, jnp.sqrt(white @ white)

        location, scale = jnp.vectorize(one, signature="(d)->(),()")(design)
        return location, scale, None

    def update(self, target: Any, row: Rows) -> Self:
        """One plain update. `DeferredLearner` is what defers them."""
        return self.of(self.settled().update(target, row))

    def _whiten(self, design: Array, stale: Array) -> tuple[Array, Array]:
        """The mean of design·z and its coefficients on ε, from `stale` = design · factor."""
        return design @ self.mean + stale @ self.shift, stale - (self.left @ stale) @ self.right


def _sparse_product(vector: Array, rows_at: Any) -> Array:
    """vector · M for a square M, reading `rows_at(indices)` only where the vector is not 0."""
    seen = jnp.cumsum(vector != 0)

    def add(i: Array, total: Array) -> Array:
        ranks = i * GATHERED + jnp.arange(GATHERED)
        index = jnp.minimum(jnp.sum(seen <= ranks[:, None], axis=1), vector.size - 1)
        return total + jnp.where(ranks < seen[-1], vector[index], 0.0) @ rows_at(index)

    return jax.lax.fori_loop(0, -(-seen[-1] // GATHERED), add, jnp.zeros_like(vector))


@dataclass(frozen=True)
class DeferredForm(ClosedForm):
    """The closed form of a linear model with known noise, held as a `Deferred`."""

    def init(self, target: Any, key: Array) -> Belief:
        return Deferred.of(super().init(target, key))

    def refit(self, target: Any, data: Data, belief: Any, key: Array) -> Belief:
        return Deferred.of(super().refit(target, data, belief, key))


class DeferredLearner(Blockwise):
    """Updates one block in place, where picking it out would copy its factor."""

    def update(self, state: Learned, row: Rows) -> Learned:
        every, action = state.beliefs, row.action
        offset, design = state.target.design(row.x)
        block = pick(replace(every, factor=None), action)
        stale = _sparse_product(design, lambda j: every.factor[action, j])
        location, white = block._whiten(design, stale)
        # In the coordinates of ε this is an ordinary square-root update of the identity.
        score, information = state.target.derivatives(offset + location, row.y)
        growth = 1 + row.weight * information * (white @ white)
        shrink = row.weight * information / (growth + jnp.sqrt(growth))
        direction = white - (block.right @ white) @ block.left
        every = replace(
            every,
            shift=every.shift.at[action].add(row.weight * score / growth * direction),
            left=every.left.at[action, block.count].set(shrink * direction),
            right=every.right.at[action, block.count].set((row.weight > 0) * white),
            count=every.count.at[action].add(row.weight > 0),
        )

        def settle(every: Deferred) -> Deferred:
            fresh = Deferred.of(pick(every, action).settled())
            return jax.tree.map(lambda old, new: old.at[action].set(new), every, fresh)

        # Under vmap a `cond` would settle in every round; a loop runs only when some run is due.
        every = jax.lax.while_loop(lambda every: every.count[action] == DEPTH, settle, every)
        return state._replace(beliefs=every).counting(action, row.weight)


def deferred_if_wide(learner: Blockwise) -> Blockwise:
    """A `DeferredLearner` in place of a wide, exact one with named actions; else `learner`."""
    if learner.is_exact and learner.is_separate and learner.target.size >= WIDE:
        return learner.as_kind(DeferredLearner, inference=DeferredForm())
    return learner
