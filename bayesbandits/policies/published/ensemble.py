"""Ensemble sampling with small neural networks, the single-model baseline."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits import _checks
from bayesbandits._backend import as_key, once
from bayesbandits.data.space import Space
from bayesbandits.online.events import Event, Offer
from bayesbandits.online.learner import State
from bayesbandits.online.schedule import Schedule
from bayesbandits.policies.base import Core


class Networks(NamedTuple):
    """M networks of H units on inputs of width D: output = outer · relu(inner x) + bias."""

    inner: Array  # (D, M, H), so that one matrix product serves all networks
    outer: Array  # (1, M, H)
    bias: Array  # (1, M, 1)


class Ensemble(NamedTuple):
    """What the policy keeps.

    Attributes:
        rewards: How many it has learned.
        words: The seed of its perturbations and batches.
        table: The latest rows: the inputs, then each network's own copy of the reward.
    """

    rewards: Array
    words: Array
    prior: Networks
    networks: Networks
    table: Array


@dataclass(frozen=True, kw_only=True)
class EnsembleNN:
    """Follow one network of an ensemble, chosen at random each round (Lu and Van Roy, 2017).

    Each network predicts the reward that follows a *proposal*, whatever is then taken, so it
    needs no compliance model. It starts from its own draw of the prior, is pulled back to that
    draw, and sees its own perturbed copy of each reward. The defaults are those of
    "Non-Compliant Bandits", section 5.1. Nothing is rescaled: they suit features and rewards of
    about unit size. The networks compute in float32.

    Args:
        members: The number of networks.
        hidden: The ReLU units in each one's hidden layer.
        batch: Each reward brings one gradient step, on this many rewards drawn at random.
        memory: How many of the latest rewards they are drawn from.
        learning_rate: The step on half the mean squared error. A step that would overshoot is
            shortened to Polyak's, so training cannot diverge.
        prior_variance: Of each weight.
        perturbation_variance: Of the noise that is added to each network's rewards.

    Examples:
        >>> policy = bb.EnsembleNN(members=10, hidden=50)
    """

    members: int = 30
    hidden: int = 100
    batch: int = 32
    memory: int = 20_000
    learning_rate: float = 0.2
    prior_variance: float = 0.01
    perturbation_variance: float = 0.05

    def __post_init__(self) -> None:
        for name in ("members", "hidden", "batch", "memory"):
            _checks.count(name, getattr(self, name))
        for name in ("learning_rate", "prior_variance", "perturbation_variance"):
            _checks.positive(name, getattr(self, name))

    def bind(self, space: Space) -> Core:
        """The policy's functions on `space`."""
        return EnsembleCore(space, Schedule(), self)


@dataclass(frozen=True)
class EnsembleCore(Core):
    """The inputs are the features, a one-hot code of the action if it is named, and a 1."""

    is_refittable: ClassVar[bool] = False

    settings: EnsembleNN

    def init(self, key: Array) -> State:
        members, hidden = self.settings.members, self.settings.hidden
        width = len(self.space.columns) + (self.space.n_actions or 0) + 1
        *keys, noise_key = jax.random.split(key, 4)
        shapes = (width, members, hidden), (1, members, hidden), (1, members, 1)
        draws = (jax.random.normal(k, s, jnp.float32) for k, s in zip(keys, shapes, strict=True))
        prior = Networks(*(self.settings.prior_variance**0.5 * draw for draw in draws))
        words = jax.random.bits(noise_key, (2,), jnp.uint32)
        table = jnp.zeros((self.settings.memory, width + members), jnp.float32)
        return State(jnp.zeros(()), {}, Ensemble(jnp.zeros((), int), words, prior, prior, table))

    def grown_own(self, old: Core, own: Ensemble, fresh: Ensemble) -> Ensemble:
        d, k, table = len(self.space.columns), self.space.n_actions or 0, np.array(fresh.table)
        inputs = [*range(len(old.space.columns)), *range(d, d + (old.space.n_actions or 0)), d + k]
        table[:, [*inputs, *range(d + k + 1, table.shape[1])]] = own.table

        def widened(networks: Networks, start: Networks) -> Networks:
            inner: Any = np.array(start.inner)
            inner[inputs] = networks.inner
            return networks._replace(inner=inner)

        prior, networks = widened(own.prior, fresh.prior), widened(own.networks, fresh.networks)
        return Ensemble(own.rewards, own.words, prior, networks, jnp.asarray(table))

    def score_noise(self, state: State) -> int:
        return 1

    @jax.default_matmul_precision("float32")  # a GPU would round the factors to 10 bits
    def scores(self, state: State, offer: Offer, noise: Array) -> Array:
        member = (jax.scipy.special.ndtr(noise[0]) * self.settings.members).astype(int)
        inner, outer, bias = (jnp.take(a, member, 1, mode="clip") for a in state.own.networks)
        inputs = jax.vmap(lambda a: self._inputs(offer.features(a), a))(
            jnp.arange(offer.allowed.size)
        )
        return (jax.nn.relu(inputs @ inner) @ outer[0] + bias[0]).astype(float)

    def update(self, state: State, event: Event) -> State:
        settings, row = self.settings, event.reward_row(event.x, event.action, True)
        counts, seen = row.weight > 0, state.own.rewards + 1
        key = jax.random.fold_in(as_key(state.own.words), seen.astype(jnp.uint32))
        uniform = jax.random.uniform(key, (settings.members + settings.batch,), minval=1e-16)
        noise = jax.scipy.special.ndtri(uniform[: settings.members])
        targets = (row.y + settings.perturbation_variance**0.5 * noise).astype(jnp.float32)
        slot = jnp.where(counts, state.own.rewards % settings.memory, settings.memory)
        entry = jnp.concatenate([self._inputs(row.x, row.action), targets])
        table = state.own.table.at[slot].set(entry, mode="drop")
        drawn = (uniform[settings.members :] * jnp.minimum(seen, settings.memory)).astype(int)
        x, y = jnp.split(
            jnp.take(table, drawn, axis=0, mode="clip"), [entry.size - targets.size], 1
        )
        networks = self._step(state, x, y, counts)
        own = state.own._replace(rewards=state.own.rewards + counts, networks=networks, table=table)
        return State(state.rounds + event.compliance_weight, {}, own)

    def _inputs(self, x: Array, action: Array) -> Array:
        code = jax.nn.one_hot(action, self.space.n_actions or 0)
        return jnp.concatenate([x, code, jnp.ones(1)]).astype(jnp.float32)

    def _step(self, state: State, x: Array, y: Array, counts: Array) -> Networks:
        """One gradient step of every network, or none unless the event `counts`."""
        settings, networks = self.settings, state.own.networks
        seen = (state.own.rewards + 1).astype(jnp.float32)
        gradient, error = _gradient(networks, x, y)
        size = sum((a**2).sum(axis=2).sum(axis=0) for a in gradient)
        rate = counts * jnp.minimum(settings.learning_rate, error / (size + 1e-30))[:, None]
        # The prior weighs as much as this many rewards. The implicit step never passes it.
        pull = rate * settings.perturbation_variance / (settings.prior_variance * seen)
        kept = once(1 / (1 + pull))

        def move(now: Array, slope: Array, prior: Array) -> Array:
            return kept * (now - rate * slope + pull * prior)

        return jax.tree.map(move, networks, gradient, state.own.prior)


@jax.default_matmul_precision("float32")
def _gradient(networks: Networks, x: Array, y: Array) -> tuple[Networks, Array]:
    """The gradient of half the mean squared error on x (n, D) and y (n, M), and that error."""
    inner, outer, bias = networks
    before = (x @ inner.reshape(len(inner), -1)).reshape(len(x), *inner.shape[1:])
    residual = once(once(jnp.maximum(before, 0) * outer).sum(axis=2) + bias[..., 0] - y)
    # relu(v) = v·[v > 0], so one product gives the gradients of both layers.
    signal = (before > 0) * residual[..., None]
    shared = (x.T / len(x) @ signal.reshape(len(x), -1)).reshape(inner.shape)
    level = residual.mean(axis=0).reshape(bias.shape)
    gradient = Networks(shared * outer, jnp.sum(shared * inner, axis=0, keepdims=True), level)
    return gradient, jnp.mean(residual**2, axis=0)
