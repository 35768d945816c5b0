"""`bb.envs.replay`: a randomised log as an environment."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits import _checks
from bayesbandits.data.actions import IS_UNKNOWN
from bayesbandits.envs.base import Feedback, Round
from bayesbandits.estimation.completion import complete_rewards
from bayesbandits.estimation.overlap import weight_problem
from bayesbandits.estimation.reading import Reading

LEAST_KEPT = 10  # rounds that a run may expect to keep


class Logged(NamedTuple):
    """The decisions of a log, each field with a leading axis over them."""

    x: Any
    allowed: Any
    proposed: Any
    taken: Any
    reward: Any
    seen: Any
    keep: Any  # the chance of keeping the round if the policy proposes the same


@dataclass(frozen=True, eq=False)
class Replay:
    """Make one with `replay`. A run keeps about `expected_rounds` of the log's `max_rounds`."""

    logged: Logged = field(repr=False)
    columns: tuple[str, ...] = field(repr=False)
    expected_rounds: float
    shuffle: bool
    takes_any_key = True

    @property
    def max_rounds(self) -> int:
        """The number of decisions in the log."""
        return len(self.logged.reward)

    def reset(self, key: Array) -> Array:
        """The order of the decisions in one run."""
        order = jnp.arange(self.max_rounds)
        return jax.random.permutation(key, order) if self.shuffle else order

    def offer(self, world: Array, t: Array, key: Array) -> Round:
        """The next decision. What other proposals were worth is unknown."""
        row = Logged(*(jnp.asarray(column)[world[t]] for column in self.logged))
        hidden = row, jax.random.uniform(key) < row.keep
        return Round(row.x, jnp.full(row.allowed.shape, jnp.nan), hidden, allowed=row.allowed)

    def respond(self, world: Array, drawn: Round, action: Array) -> Feedback:
        """What the log says, which counts only if it proposed the same."""
        row, kept = drawn.hidden
        return Feedback(row.taken, row.reward, row.seen, kept & (action == row.proposed))


def replay(
    log: Any,
    *,
    propensity: str | float = "propensity",
    shuffle: bool = True,
    actions: Any = None,
    categorical: Any = None,
    allow_missing: Any = False,
    assume_complied: bool = False,
    default_reward: float | None = None,
    weight: str | None = None,
    **columns: Any,
) -> Replay:
    """Let policies learn from a randomised log as they would have live, by rejection sampling.

    A round counts only if the policy proposes what the log did, and then with probability
    least propensity / its propensity. So every policy keeps each round with the same chance.
    Results have `mean_reward` and `compliance`; regret cannot be known, and is NaN.

    A missing reward is hidden from the policy and counted at its predicted value. Decisions
    whose `taken` is unknown are left out.

    Args:
        shuffle: Whether each run meets the decisions in its own random order.

    The other arguments are those of `bb.evaluate`.

    Examples:
        >>> log = {"proposed": ["a", "b"] * 100, "taken": ["a", "b"] * 100, "reward": [1, 0] * 100}
        >>> env = bb.envs.replay(log, propensity=0.5)
    """
    options = actions, categorical, allow_missing, assume_complied, default_reward, weight
    sample = Reading(columns, *options).sample(log)
    if sample.slates is not None:
        raise ValueError(
            "log holds slates, and a replay proposes one action a round. Keep the first slot of "
            "each slate, or score whole slates with bb.evaluate."
        )
    sample = sample.take(sample.taken != IS_UNKNOWN)
    events, rows, rewards = sample.events, sample.rows, complete_rewards(sample, seed=0)
    chance = sample.propensities(propensity, "Replay needs them.")
    if sample.actions is not None:
        x, allowed = sample.features(), sample.allowed()
    else:
        assert events.offers is not None
        size = 32 * len(rows) * np.diff(events.offers.starts).max() * len(events.encoder.terms)
        _checks.fits_in_memory("Replaying this log", size, "Use fewer decisions or features.")
        x, allowed = events.candidates(rows)
    if problem := weight_problem(1 / (allowed.sum(axis=1) * chance), sample.sampling):
        raise ValueError(f"Replay needs a log that could propose every allowed action. {problem}")
    keep = sample.sampling.weight / chance
    keep /= keep.max()
    if (expected := keep @ chance) < LEAST_KEPT:
        raise ValueError(
            f"The least propensity is {chance.min():.2g}, so a replay would keep about "
            f"{expected:.2g} of {len(rows):,} decisions. Use bb.evaluate, or a more even log."
        )
    outcome = sample.proposed, np.maximum(sample.taken, -1), rewards.filled
    logged = Logged(x, allowed, *outcome, rewards.seen, keep)
    return Replay(logged, events.encoder.names, float(expected), bool(shuffle))
