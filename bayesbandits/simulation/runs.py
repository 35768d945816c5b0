"""Several runs of one policy in lockstep: compiled stretches of rounds, with refits between."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import (
    as_key,
    compiled,
    fused,
    once,
    over_runs,
    pick,
    seed_words,
    to_numpy,
)
from bayesbandits.inference.posterior import Posterior
from bayesbandits.online.events import Event, Offer
from bayesbandits.online.learner import State
from bayesbandits.online.memory import Memory
from bayesbandits.online.schedule import LONGEST_GAP
from bayesbandits.policies.base import Core, no_score, start
from bayesbandits.simulation.late import LateRewards
from bayesbandits.simulation.stage import Stage, draw_worlds

STRETCH = LONGEST_GAP  # the most rounds in one compiled call
WORLD, ROUNDS, START, DECISIONS, REFITS, DELAYS = range(6)  # a run's independent random streams


class Outcome(NamedTuple):
    """What is measured in one round; all 0 in a round that is not valid."""

    regret: Any
    compliant_regret: Any
    reward: Any
    complied: Any
    valid: Any


class Stretch(NamedTuple):
    """Consecutive rounds, as arrays (runs, rounds, ...). `events` is None unless recorded."""

    outcomes: Outcome
    events: Event | None


@dataclass(frozen=True)
class Game:
    """What the rounds are compiled for. With `record`, they return their events."""

    stage: Stage
    core: Core
    record: bool


class Runs:
    """Each run's randomness depends only on the seed and its number, not on its neighbours.

    Use it in float64.

    Attributes:
        worlds: Each run's world, with a leading axis over runs.
        state: The policy's state, likewise.
        round: The rounds played so far.
    """

    def __init__(
        self, stage: Stage, core: Core, numbers: Sequence[int], seed: int, rounds: int
    ) -> None:
        self._words = [
            np.stack([seed_words(seed, number, stream) for number in numbers])
            for stream in range(5 + stage.is_delayed)
        ]
        self.stage, self.core = stage, core
        self.worlds = draw_worlds(stage, self._words[WORLD])
        self.state: State = _start_runs(core, self._words[START])
        self.memory = Memory(core.learners, core.schedule, self._words[REFITS], rounds)
        self.round, self._next_look = 0, 1
        self._games = [Game(stage, core, record or stage.is_delayed) for record in (False, True)]
        self._late = None
        if stage.is_delayed:
            self._late = LateRewards(core, stage.env.delays, self._words[DELAYS], rounds)  # type: ignore[attr-defined]

    def advance(
        self, until: int, report: Callable[[Stretch], Any] | None = None, *, record: bool = False
    ) -> None:
        """Play up to round `until`, handing each stretch to `report`."""
        while self.round < until:
            self.refit_if_due()
            stop = min(until, self._next_look)
            words = self._words[ROUNDS], self._words[DECISIONS]
            self.state, trace = _play(
                self._games[record], self.state, self.worlds, words, self.round, stop
            )
            outcomes, rows, time, events, is_finite, has_chosen = trace
            self._check(rows, is_finite, has_chosen)
            self.memory.add(rows, time)
            played, self.round = np.s_[:, : stop - self.round], stop
            if self._late is not None:
                self._late.add(heard := pick(to_numpy(events), played))
                self._check(self.core.rows(heard._replace(reward_weight=heard.compliance_weight)))
            if report is not None:
                report(pick(to_numpy(Stretch(outcomes, events)), played))

    def refit_if_due(self) -> None:
        """Do the refits that come before the next round."""
        if self.round == self._next_look:
            if self._late is not None:
                self.state = self._late.taught(self.state, self.memory)
            self.state = self.memory.look(self.state, self.round)
            self._next_look = self.core.schedule.next_look(self.round)

    def posterior(self, name: str, run: int, block: int = 0) -> Posterior:
        """What one run believes now of one model. `run` is a position among these runs."""
        return self.memory.posterior(self.state, name, run, block)

    def _check(self, rows: dict[str, Any], is_finite: Any = True, has_chosen: Any = True) -> None:
        if not np.asarray(is_finite).all():
            raise ValueError(
                f"env gave an infinite reward or a feature that is not finite within {STRETCH} "
                f"rounds of round {self.round}. Only a reward may be NaN, for missing."
            )
        if not np.asarray(has_chosen).all():
            raise no_score()
        for name, model in self.core.models.items():
            if model.target.checks_rows:
                model.target.check_rows(*pick(to_numpy(rows[name][:3]), rows[name].weight > 0))
        if "reward" in rows:
            y, weight = to_numpy((rows["reward"].y, rows["reward"].weight))
            self.core.models["reward"].target.check_outcomes(y[weight > 0], "A reward from env")


@compiled()
def _start_runs(core: Core, words: Array) -> State:
    return jax.vmap(lambda words: start(core, words))(words)


def _noise(words: Array, t: Array, size: int) -> Array:
    """The standard normal numbers (len(t), at least `size`) of the decisions in rounds t."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(as_key(words), t)
    if size <= 8:
        return jax.vmap(lambda key: jax.random.normal(key, (size,)))(keys)
    # Single precision reaches 5.4 sds. In whole vectors and in two steps, it is much faster.
    whole = (-(-size // 8) * 8,)
    uniform = jax.vmap(lambda key: jax.random.uniform(key, whole, "float32", 2**-24 - 1, 1))(keys)
    return 2**0.5 * jax.lax.erf_inv(once(uniform))


def _round(
    stage: Stage, core: Core, state: State, world: Any, words: Array, t: Array, noise: Array
) -> tuple[State, Outcome, Event]:
    drawn = stage.offer(world, t, jax.random.fold_in(as_key(words), t))
    offer = Offer(once(drawn.x), drawn.allowed)
    action = core.choose(state, offer, noise[: core.noise_size(state)].astype(float))
    taken, reward, observed, valid = stage.respond(world, drawn, action)
    complied, weight = (taken == action).astype(float), valid.astype(float)
    seen = jnp.where(observed, reward, jnp.nan)
    features = offer.features(action), offer.features(taken), offer.center
    weights = weight, 0 * weight if stage.is_delayed else weight
    event = Event(*features, action, taken, complied, seen, *weights, t.astype(float))

    def shortfall(value: Array) -> Array:
        return jnp.where(drawn.allowed, value, -jnp.inf).max() - value[action]

    measured = shortfall(drawn.value), shortfall(drawn.compliant_value), reward, complied, weight
    outcome = Outcome(*(jnp.where(valid, value, 0.0) for value in measured))
    return core.update(state, event), outcome, event


@compiled(donate_argnums=0)
def _play(
    game: Game,
    state: State,
    worlds: Any,
    words: tuple[Array, Array],
    first: Array,
    stop: Array,
) -> tuple[State, Any]:
    """Rounds `first` to `stop`, padded to `STRETCH` with rounds of no weight.

    Only the chosen actions' features outlive their round.
    """
    stage, core = game.stage, game.core
    step = jax.jit(functools.partial(_round, stage, core), inline=True)  # traced only once

    def rounds(state: State, world: Any, words: Array, noise: Array, log: Any) -> Any:
        def body(t: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
            state, outcome, event = step(carry[0], world, words, t, noise[t - first])
            put = functools.partial(jax.lax.dynamic_update_index_in_dim, index=t - first, axis=0)
            return state, jax.tree.map(put, carry[1], (outcome, event, state.rounds))

        return jax.lax.fori_loop(first, stop, body, (state, log))

    def one_run(state: State, world: Any, words: tuple[Array, Array]) -> tuple[State, Any]:
        noise = _noise(words[1], first + jnp.arange(STRETCH), core.noise_size(state))
        shapes = (
            *jax.eval_shape(step, state, world, words[0], first, noise[0])[1:],
            state.rounds,
        )
        log = jax.tree.map(lambda s: jnp.zeros((STRETCH, *s.shape), s.dtype), shapes)
        state, (outcomes, events, time) = fused(rounds)(state, world, words[0], noise, log)
        is_sound = jnp.isfinite(events.x + events.taken_x).all(axis=1) & ~jnp.isinf(events.reward)
        is_finite = jnp.all(is_sound | (outcomes.valid == 0))
        rows = jax.vmap(core.rows)(events)
        has_chosen = jnp.all((events.action >= 0) | (outcomes.valid == 0))
        return state, (outcomes, rows, time, events if game.record else None, is_finite, has_chosen)

    return over_runs(one_run, state, worlds, words)
