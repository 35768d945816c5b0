"""LinUCB that imputes missing rewards from clusters of contexts."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import embedded
from bayesbandits.data.space import Space
from bayesbandits.online.events import Event, Offer
from bayesbandits.online.learner import State
from bayesbandits.policies.base import Core
from bayesbandits.policies.linucb import LinUCB
from bayesbandits.policies.published.kmeans import KMeans


class Tally(NamedTuple):
    """The sum and the number of observed rewards, by cluster and (if kept apart) by action."""

    total: Array
    seen: Array


class Clusters(NamedTuple):
    """What MLinUCB keeps beside LinUCB."""

    clusters: KMeans
    tally: Tally


def impute(distances: Array, tally: Tally, neighbours: int) -> Array:
    """Equation 2: the inverse-distance mean of the nearest clusters' average rewards.

    All arguments are (N,). Clusters without a reward are passed over; if none has one, the result
    is NaN. Clusters at distance 0 share all the weight, which is the formula's limit.
    """
    distances = jnp.where(tally.seen > 0, distances, jnp.inf)
    negated, nearest = jax.lax.top_k(-distances, neighbours)
    weights = jnp.where(negated == 0, 1.0, negated[0] / negated)
    return weights @ (tally.total / jnp.maximum(tally.seen, 1))[nearest] / weights.sum()


@dataclass(frozen=True)
class ImputingCore(Core):
    """A LinUCB core that is fed imputed rewards beside the observed ones.

    They depend on the order of events, so it shows no learners and is never refitted.
    """

    is_refittable = False

    linucb: Core
    policy: "MLinUCB"

    def init(self, key: Array) -> State:
        policy = self.policy
        apart = (self.space.n_actions or 1) if policy.average == "action" else 1
        zeros = jnp.zeros((policy.clusters, apart))
        clusters = KMeans.empty(policy.clusters, len(self.space.columns), policy.batch)
        return self.linucb.init(key)._replace(own=Clusters(clusters, Tally(zeros, zeros)))

    def scores(self, state: State, offer: Offer, noise: Array) -> Array:
        return self.linucb.scores(state, offer, noise)

    def outlook(self, state: State, offer: Offer, noise: Array) -> dict[str, Array]:
        return self.linucb.outlook(state, offer, noise)

    def noise_groups(self, state: State) -> list[int]:
        return self.linucb.noise_groups(state)

    def grown_own(self, old: Core, own: Clusters, fresh: Clusters) -> Clusters:
        return embedded(own, fresh)

    def update(self, state: State, event: Event) -> State:
        known, tally = event.taken >= 0, state.own.tally
        x = jnp.where(known, event.taken_x, event.x)
        clusters = state.own.clusters.update(x, event.compliance_weight)
        distances = clusters.distances(x)
        column = jnp.clip(event.taken, 0, tally.seen.shape[1] - 1)
        own = Tally(tally.total[:, column], tally.seen[:, column])
        guess = impute(distances, own, self.policy.neighbours)
        reward = jnp.where(jnp.isnan(event.reward), guess, event.reward)

        row, cell = event.reward_row(x, event.taken, known), (jnp.argmin(distances), column)
        tally = Tally(
            tally.total.at[cell].add(row.weight * row.y), tally.seen.at[cell].add(row.weight)
        )
        learned = self.linucb.update(state, event._replace(reward=reward))
        return learned._replace(own=Clusters(clusters, tally))


@dataclass(frozen=True)
class MLinUCB:
    """LinUCB that replaces a missing reward by the average reward of nearby clusters.

    From Bouneffouf, Upadhyay and Khazaeni, "Contextual Bandit with Missing Rewards". As published,
    an imputed reward counts as an observation, so its intervals are too narrow, and features are
    not rescaled. Like `LinUCB`, it ignores compliance and credits the taken action.

    Args:
        alpha: The width of the bound θᵀx + α √(xᵀA⁻¹x).
        clusters: The number N of k-means clusters.
        neighbours: The number m of nearest clusters that a missing reward is taken from.
        average: "action" averages a cluster's observed rewards for each named action, and
            "cluster" over all actions. Candidates are clustered themselves, so there the two agree.
        batch: The rounds in one mini-batch of k-means.

    Examples:
        >>> policy = bb.MLinUCB(clusters=5, neighbours=2)
    """

    alpha: float = 0.25
    clusters: int = 10
    neighbours: int = 1
    average: str = "action"
    batch: int = 10

    def __post_init__(self) -> None:
        LinUCB(alpha=_checks.finite("alpha", self.alpha))
        _checks.one_of("average", self.average, ("action", "cluster"))
        _checks.count("batch", self.batch)
        if _checks.count("neighbours", self.neighbours) > _checks.count("clusters", self.clusters):
            raise ValueError(
                f"neighbours must be at most clusters ({self.clusters}), got {self.neighbours}."
            )

    def bind(self, space: Space) -> Core:
        """The policy's functions on `space`."""
        linucb = LinUCB(alpha=self.alpha).bind(space)
        return ImputingCore(space, linucb.schedule, linucb, self)
