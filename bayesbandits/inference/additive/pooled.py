"""The joint Gaussian posterior of weights that are pooled across actions.

Action a has the weights β + δₐ on φ(x), with β ~ N(0, diag shared) and δₐ ~ N(0, diag own).
Given β the actions are independent, so nothing grows faster than their number.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import at_block, once, with_block
from bayesbandits.inference.sites import Site


class Marginal(NamedTuple):
    """η = mean + loading · (β − E β) + √variance · ε, for each action and its own normal ε."""

    mean: Any
    variance: Any
    loading: Any


class Pooled(NamedTuple):
    """With an action's rows as the information H and the score h on its weights:

    Attributes:
        shared: The prior variances (m,) of β.
        own: The prior variances (K, m) of each δₐ.
        center: E β (m,).
        factor: A square root (m, m) of Cov β.
        freedom: T = (I + H diag own)⁻¹ (K, m, m): how far the weights still follow β.
        offset: The mean weights (K, m) if β were 0, own · T h.
    """

    shared: Any
    own: Any
    center: Any
    factor: Any
    freedom: Any
    offset: Any

    @classmethod
    def prior(cls, shared: np.ndarray, own: np.ndarray) -> "Pooled":
        """Before any rows."""
        freedom = np.tile(np.eye(len(shared)), (len(own), 1, 1))
        return cls(shared, own, 0 * shared, np.diag(shared**0.5), freedom, 0 * own)

    def marginals(self, phi: Array) -> Marginal:
        """Of all K actions at one φ (m,)."""
        loading = jax.lax.cond(
            self.shared[1:].any(),
            lambda: (self.freedom.reshape(-1, phi.size) @ phi).reshape(self.offset.shape),
            lambda: self.freedom[:, 0],  # only the level varies, as where nothing is overridden
        )
        variance = jnp.maximum((loading * self.own) @ phi, 0.0)
        return Marginal(self.offset @ phi + loading @ self.center, variance, loading)

    def weights(self) -> Any:
        """The mean weights (K, m)."""
        return self.offset + self.center @ self.freedom

    def of_block(self, block: Any) -> "Pooled":
        """The shared part and one action's, without the leading axis."""
        own, freedom, offset = at_block((self.own, self.freedom, self.offset), block)
        return self._replace(own=own, freedom=freedom, offset=offset)

    def having(self, part: "Pooled", block: Any) -> "Pooled":
        """This posterior with a part from `of_block` put back."""
        freedom, offset = with_block(self[4:], part[4:], block)
        return part._replace(own=self.own, freedom=freedom, offset=offset)

    def update(self, phi: Array, site_of: Any) -> tuple["Pooled", Array, Array]:
        """In a part from `of_block`, learn the `Site` that `site_of(mean, variance)` gives η at φ.

        It is exact. Also returns that mean and variance.
        """
        own, freedom, offset = self.own, self.freedom, self.offset
        loading = once(freedom @ phi)
        reach, white = own * loading, once(loading @ self.factor)
        private, common = jnp.maximum(reach @ phi, 0.0), white @ white
        mean = offset @ phi + loading @ self.center
        site: Site = once(site_of(mean, private + common))
        damping = 1 / (1 + site.precision * private)
        freedom -= jnp.outer(site.precision * damping * loading, reach)
        offset += reach * damping * (site.shift - site.precision * (offset @ phi))
        # β meets the same row with the action's own uncertainty added to the noise.
        information, direction = site.precision * damping, once(self.factor @ white)
        growth = 1 + information * common
        pull = damping * (site.shift - site.precision * mean) / growth
        shrink = information / (growth + jnp.sqrt(growth))
        center, factor = (
            self.center + pull * direction,
            self.factor - jnp.outer(shrink * direction, white),
        )
        return (
            Pooled(self.shared, self.own, center, factor, freedom, offset),
            mean,
            private + common,
        )

    def covariance(self, block: int) -> np.ndarray:
        """On the host, the covariance (m, m) of one action's weights."""
        carried = self.freedom[block].T @ self.factor
        return self.own[block, :, None] * self.freedom[block] + carried @ carried.T

    def without(self, block: int) -> tuple[np.ndarray, np.ndarray]:
        """On the host, the mean and covariance of one action's weights given the others' rows."""
        others, identity = np.arange(len(self.own)) != block, np.eye(len(self.shared))
        inverse = np.divide(1, self.own, out=0 * self.own, where=(self.own > 0) & others[:, None])
        told = np.einsum("kij,kj->ij", identity - self.freedom, inverse)
        root = np.sqrt(self.shared)
        white = np.linalg.inv(identity + root * (told + told.T) / 2 * root[:, None])
        covariance = root * white * root[:, None]
        return covariance @ np.sum(self.offset * inverse, 0), covariance + np.diag(self.own[block])

    def widened(self, kept: np.ndarray, size: int) -> "Pooled":
        """On the host, this posterior over the coordinates `kept` of `size`; the rest are 0."""
        blocks = len(self.own)
        wide = Pooled.prior(np.zeros(size), np.zeros((blocks, size)))
        wide.shared[kept], wide.own[:, kept], wide.center[kept] = self[:3]
        wide.factor[kept[:, None], kept], wide.offset[:, kept] = self.factor, self.offset
        wide.freedom[:, kept[:, None], kept] = self.freedom
        return wide


class Evidence(NamedTuple):
    """What a solution says of the prior variances: Σ mean² and the effective count, each (m,)."""

    shared_squares: np.ndarray
    shared_count: np.ndarray
    own_squares: np.ndarray
    own_count: np.ndarray


def solve(
    information: np.ndarray, score: np.ndarray, shared: np.ndarray, own: np.ndarray
) -> tuple[Pooled, Evidence]:
    """The posterior from each action's H (K, m, m) and h (K, m), on the host."""
    pooled, identity = Pooled.prior(shared, own), np.eye(len(shared))
    seen = np.flatnonzero(information[:, 0, 0] > 0)
    information, variance = information[seen], own[seen]
    freedom = np.linalg.inv(identity + information * variance[:, None])
    # What each action's rows tell β, once its own deviation is integrated out.
    told, pull = freedom @ information, (freedom @ score[seen, :, None])[..., 0]
    root, total = np.sqrt(shared), told.sum(0)
    scaled = root * (total + total.T) / 2 * root[:, None]
    lower = np.linalg.cholesky(identity + scaled + 1e-13 * np.diag(np.abs(np.diag(scaled))))
    white = np.linalg.inv(lower).T
    factor = root[:, None] * white
    center = factor @ (pull.sum(0) @ factor)
    pooled.freedom[seen], pooled.offset[seen] = freedom, variance * pull
    deviation = variance * (pull - told @ center)
    resolved = np.diagonal(told, axis1=1, axis2=2) - np.sum((told @ factor) ** 2, axis=2)
    evidence = Evidence(
        center**2,
        np.maximum(1 - np.sum(white**2, axis=1), 0),
        np.sum(deviation**2, axis=0),
        np.clip(variance * resolved, 0, 1).sum(0),
    )
    return pooled._replace(center=center, factor=factor), evidence
