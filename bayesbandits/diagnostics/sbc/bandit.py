"""Trials inside the bandit loop: let a policy gather its data, then rank the true f and g."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import as_key, over_runs, pick, seed_words, to_numpy
from bayesbandits.diagnostics.sbc.fixed import require_fixed_prior
from bayesbandits.diagnostics.sbc.prior_world import PriorWorld
from bayesbandits.diagnostics.sbc.ranks import DRAWS, Trials, rank, weighted_draws
from bayesbandits.envs.overriding import Hidden
from bayesbandits.online.events import Offer
from bayesbandits.online.learner import Predictor, State
from bayesbandits.policies.base import Core, check_policy
from bayesbandits.simulation.runs import Runs, Stretch
from bayesbandits.simulation.simulate import check_rounds, plan
from bayesbandits.simulation.stage import Stage

PROBES = 16  # the most actions ranked in one run
STREAM = 100  # of a run's random streams, one that `Runs` does not use


@dataclass(frozen=True, eq=False)
class BanditTrials:
    """One policy in one environment. Use it in float64."""

    name: str
    stage: Stage
    core: Core
    horizons: np.ndarray
    seed: int

    @classmethod
    def of(cls, policy: Any, env: Any, truth: str, horizons: Any, seed: int) -> Self:
        """Check the arguments of `bb.calibrate`. `horizons` None is 100 and 1,000 rounds."""
        check_policy("subject", policy)
        stage = Stage.of(env)
        if horizons is None:
            most = getattr(env, "max_rounds", None) or 1000
            horizons = np.unique(np.minimum([100, 1000], most))
        check_rounds(env, horizons[-1])
        core = policy.bind(stage.space)
        if "reward" not in (learners := _ranked(core)):
            raise TypeError(
                f"{policy!r} holds no posterior to calibrate. Use one with models, such as "
                "bb.CompTS()."
            )
        if truth == "prior":
            for name, learner in learners.items():
                require_fixed_prior(learner.target, f"the {name} model")
            stage = Stage.of(PriorWorld(stage, learners))
        key = as_key(seed_words(0))
        jax.eval_shape(lambda: _truth(stage.offer(stage.reset(key), jnp.array(0), key).hidden))
        return cls(type(policy).__name__, stage, core, np.array(horizons), seed)

    def plan(self, simulations: int) -> list[range]:
        """Chunks of runs that fit in memory."""
        return plan(self.stage, self.core, int(self.horizons[-1]), simulations)

    def __call__(self, numbers: range) -> Trials:
        """Play the runs with these numbers, as `bb.simulate` does under the same seed."""
        runs = Runs(self.stage, self.core, numbers, self.seed, int(self.horizons[-1]))
        words = np.stack([seed_words(self.seed, number, STREAM) for number in numbers])
        regret, found = np.zeros(len(numbers)), []

        def report(stretch: Stretch) -> None:
            regret[:] += stretch.outcomes.regret.sum(axis=1)

        for horizon in self.horizons.tolist():
            runs.advance(horizon, report)
            ranks = _ranks(self.stage, self.core, runs.state, runs.worlds, words, horizon - 1)
            found.append(Trials(to_numpy(ranks), regret.copy()))
        return jax.tree.map(lambda *parts: np.stack(parts, axis=1), *found)


def _ranked(core: Core) -> dict[str, Predictor]:
    return {name: one for name, one in core.models.items() if name in ("reward", "compliance")}


def _truth(hidden: Any) -> Hidden:
    """The true f and g of a round, from under any wrappers."""
    for part in jax.tree.leaves(hidden, is_leaf=lambda part: isinstance(part, Hidden)):
        if isinstance(part, Hidden):
            return part
    raise ValueError(
        "The environment does not reveal its true rewards and chances of complying. Subclass "
        "bb.envs.Overriding, or pass truth='prior' to use only its features."
    )


@jax.jit(static_argnums=(0, 1))
def _ranks(
    stage: Stage, core: Core, state: State, worlds: Any, words: Array, t: Array
) -> dict[str, Array]:
    """Ranks (runs, elements) on a fresh offer: of some actions, and of the policy's proposal."""

    def one_run(state: State, world: Any, words: Array) -> dict[str, Array]:
        offer_key, choice_key, key = jax.random.split(jax.random.fold_in(as_key(words), t), 3)
        drawn = stage.offer(world, t, offer_key)
        offer = Offer(drawn.x, drawn.allowed)
        noise = jax.random.normal(choice_key, (core.noise_size(state),))
        some = np.linspace(0, stage.n_actions - 1, min(PROBES, stage.n_actions)).round()
        actions = jnp.append(some.astype(int), core.choose(state, offer, noise))
        found: dict[str, Any] = {}
        for i, (name, learner) in enumerate(_ranked(core).items()):
            truth, own_key = getattr(_truth(drawn.hidden), name), jax.random.fold_in(key, i)
            ranks = _rank_actions(learner, state.learned[name], offer, actions, truth, own_key)
            found |= {name: ranks[:-1], f"{name} of proposal": ranks[-1:]}
        return found

    return over_runs(one_run, state, worlds, words)


def _rank_actions(
    learner: Predictor, learned: Any, offer: Offer, actions: Array, truth: Array, key: Array
) -> Array:
    if learner.is_flexible:  # its actions are drawn together
        noise = jax.random.normal(key, (DRAWS, learner.noise_size(learned)))
        draws = jax.vmap(learner.sample, (None, None, 0))(learned, offer.x, noise)[:, actions]
        return rank(truth[actions], draws, jnp.full(DRAWS, 1 / DRAWS), jax.random.fold_in(key, 1))

    def one(action: Array) -> Array:
        belief = pick(learned.beliefs, action if learner.is_separate else 0)
        z, weights = weighted_draws(belief, key)
        means = jax.vmap(learned.target.mean, (0, None, None))(z, offer.features(action), action)
        return rank(truth[action, None], means[:, None], weights, jax.random.fold_in(key, action))

    return jax.vmap(one)(actions)[:, 0]
