"""Draws of what a policy thinks its actions are worth, and would think under true posteriors."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bayesbandits._backend import compiled, to_numpy
from bayesbandits.diagnostics.pointwise import spaced
from bayesbandits.inference import predictive
from bayesbandits.models.target import Target
from bayesbandits.online.events import Offer
from bayesbandits.online.learner import State
from bayesbandits.policies.base import Core

DRAWS = 2000
# The override value is always a closed form, on residuals that a policy does not expose.
MODELS = ("reward", "compliance")


class Truth(NamedTuple):
    """One block's model, and equally weighted draws of z from its true posterior."""

    target: Target
    z: np.ndarray


class Outlook(NamedTuple):
    """Joint draws (S, K) of f, g and b on one offer. Without a model of compliance, g is 1."""

    offer: Offer
    reward: np.ndarray
    compliance: np.ndarray
    overridden: np.ndarray

    @classmethod
    def held(cls, core: Core, state: State, offer: Offer, noise: np.ndarray) -> "Outlook":
        """The policy's own, from `noise` (DRAWS, outlook_noise)."""
        parts: dict[str, Any] = to_numpy(_outlooks(core, state, offer, noise))
        reward = parts.get("reward_if_complied", parts["value"])
        compliance = parts.get("compliance", np.ones_like(reward))
        return cls(offer, reward, compliance, parts.get("reward_if_overridden", 0 * reward))

    def under(self, truths: Mapping[str, Sequence[Truth]]) -> "Outlook":
        """With true draws in place of those of some models, each given by its blocks."""
        parts: dict[str, Any] = {
            name: self._true(getattr(self, name), blocks) for name, blocks in truths.items()
        }
        return self._replace(**parts)

    @property
    def value(self) -> np.ndarray:
        """g·f + (1 − g)·b, and −∞ for an action that is not allowed."""
        value = self.overridden + self.compliance * (self.reward - self.overridden)
        return np.where(self.offer.allowed & np.isfinite(value), value, -np.inf)

    @property
    def chances(self) -> np.ndarray:
        """Each action's chance (K,) of being best."""
        value = self.value
        wins = value == value.max(1, keepdims=True)
        return np.mean(wins / wins.sum(1, keepdims=True), axis=0)

    def _true(self, held: np.ndarray, blocks: Sequence[Truth]) -> np.ndarray:
        count = held.shape[1]
        x = np.broadcast_to(self.offer.x, (count, self.offer.x.shape[-1]))

        def means(truth: Truth, actions: np.ndarray) -> np.ndarray:
            z = truth.z[spaced(len(truth.z), len(held))]
            return np.asarray(_means(truth.target, z, x[actions], actions))

        if len(blocks) == 1 and (blocks[0].target.is_joint or self.offer.x.ndim == 2):
            return means(blocks[0], np.arange(count))
        # Blocks are known only one by one, so they keep the dependence that the policy gives them.
        true = held.copy()
        for k, truth in enumerate(blocks):
            true[held[:, k].argsort(), k] = np.sort(means(truth, np.array([k]))[:, 0])
        return true


def noise_for(core: Core, state: State, seed: Any) -> np.ndarray:
    """The noise of `Outlook.held`."""
    return np.random.default_rng(seed).standard_normal((DRAWS, core.outlook_noise(state)))


def sampling_distance(chances: np.ndarray, draws: Sequence[float]) -> float:
    """The distance between two sets of chances (2, offers, K) that samples of such sizes add."""
    middle, variance = chances.mean(0), sum(1 / count for count in draws)
    return np.sqrt(middle * (1 - middle) * variance * 2 / np.pi).sum(1).mean() / 2


@compiled()
def _outlooks(core: Core, state: State, offer: Offer, noise: Array) -> dict[str, Array]:
    return jax.lax.map(
        lambda noise: core.outlook(state, offer, noise), noise, batch_size=DRAWS // 8
    )


_means = jax.jit(jax.vmap(predictive.means, (None, 0, None, None)))
