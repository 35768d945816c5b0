"""The live agent: the public methods, each under one lock."""

import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesbandits import _checks
from bayesbandits.agent import deciding, fitting, intake, reports
from bayesbandits.agent.deciding import read_request
from bayesbandits.agent.decision import Decision
from bayesbandits.agent.intake import Intake
from bayesbandits.agent.ledger import new_stream
from bayesbandits.agent.settings import Settings
from bayesbandits.agent.state import Clock, State
from bayesbandits.agent.storage import container, saving
from bayesbandits.agent.storage.container import MAX_BYTES, StrPath
from bayesbandits.data.actions import Actions, Label, as_labels
from bayesbandits.data.logs import AUTO
from bayesbandits.inference.posterior import ActionPosteriors, Posterior
from bayesbandits.policies.base import Policy, check_policy

if TYPE_CHECKING:
    import pandas as pd


class Agent:
    """Runs a policy on live decisions, whose feedback comes in parts, late or never.

    Threads may share one agent. A call that is refused changes nothing.

    Args:
        policy: Such as `bb.CompTS()`.
        actions: The strings or integers to choose among, each with its own weights on the
            context. None: every call brings its own candidates, which share their weights.
        seed: The seed of all random choices. None takes one from the system.
        categorical: Columns to read as categories although they hold numbers; or a dict that
            gives the levels of such columns, or of text columns, in advance.
        allow_missing: The numeric columns that may be missing, or True for all. Each gets an
            indicator feature.
        max_categories: The most levels that a column keeps apart. Later ones share a level.
        interactions: With a context and candidates: whether to add every item × context product,
            or the (item column, context column) pairs to add.
        assume_complied: Take a reward without `taken` to mean that the proposal was followed.
        propensities: Record the probability of every decision, for `bb.evaluate`.
        propensity_floor: The least probability of an allowed action. It implies `propensities`.
        reward_window: Seconds after a decision in which its rewards add up. The sum is learned
            when the window closes.
        default_reward: The reward of a decision whose window closes without one.
        clock: A function that returns the time, as seconds or a datetime. Default: `time.time`.
        max_pending: The most decisions that wait for feedback. Past it they expire.
        max_log: The most finished decisions that `log` keeps.
        max_megabytes: A further bound on each of those two, which counts with many candidates.
        max_ids: How many older decisions are remembered by id, so that none is learned twice.
    """

    def __init__(
        self,
        policy: Policy,
        actions: Iterable[Label] | None = None,
        *,
        seed: int | None = None,
        categorical: Sequence[str | int] | Mapping[str, Sequence[Any]] | None = None,
        allow_missing: bool | Sequence[str | int] = False,
        max_categories: int = Settings.max_categories,
        interactions: bool | Sequence[tuple[str, str]] = True,
        assume_complied: bool = False,
        propensities: bool = False,
        propensity_floor: float = 0.0,
        reward_window: float | timedelta | None = None,
        default_reward: float | None = None,
        clock: Clock | None = None,
        max_pending: int = Settings.max_pending,
        max_log: int = Settings.max_log,
        max_megabytes: float = Settings.max_megabytes,
        max_ids: int = Settings.max_ids,
    ) -> None:
        given = dict(locals())
        settings = Settings(**{name: given[name] for name in Settings.__match_args__})
        check_policy("policy", policy)
        named = None if actions is None else Actions(as_labels(actions, "actions"))
        if named is not None and not named.labels:
            raise ValueError("actions is empty. Name at least one, or leave it out for candidates.")
        self._start(State(policy, named, _as_seed(seed), settings, clock))

    def decide(
        self,
        context: Any = None,
        *,
        candidates: Any = None,
        allowed: Any = None,
        propensities: bool | None = None,
        id: str | int | None = None,
    ) -> Decision:
        """Propose an action.

        Args:
            context: What is known of this round: a 1-D array, a dict or a Series.
            candidates: For an agent without named actions, a row for each: an array, a list of
                dicts or a frame. The action is a row number, or with pandas an index label.
            allowed: The actions that may be proposed, as a list or a boolean mask.
            propensities: Overrides the agent's setting for this call.
            id: Your own id for the decision, such as a request's.
        """
        with self._lock:
            request = read_request(self._state, context, candidates, allowed)
            return deciding.decide(self._state, request, propensities, id)

    def decide_top(
        self,
        k: int,
        context: Any = None,
        *,
        candidates: Any = None,
        allowed: Any = None,
        propensities: bool | None = None,
    ) -> list[Decision]:
        """Propose k distinct actions, best first. Each is a decision with its own feedback.

        A propensity is that of a slot's action given the slots before it.
        """
        with self._lock:
            request = read_request(self._state, context, candidates, allowed)
            return deciding.decide_top(self._state, request, k, propensities)

    def decide_batch(
        self,
        contexts: Any = None,
        *,
        candidates: Any = None,
        allowed: Any = None,
        propensities: bool | None = None,
    ) -> list[Decision]:
        """Make a decision, from a draw of its own, for each row of `contexts`.

        Args:
            contexts: A table of n rows; or the number n, for an agent that takes no context.
            candidates: One table for all rows, or an array (n, K, q).
            allowed: One list or mask for all rows, or one for each.
            propensities: Overrides the agent's setting for this call.
        """
        with self._lock:
            return deciding.decide_batch(self._state, contexts, candidates, allowed, propensities)

    def observe(
        self,
        decision: Any,
        *,
        taken: Any = None,
        reward: float | None = None,
        taken_features: Any = None,
        event_id: str | int | None = None,
    ) -> str:
        """Report what became of a decision, all at once or in parts.

        Args:
            decision: A `Decision`, its id, or the JSON of any agent's decision.
            taken: The action taken, `bb.BLOCKED`, or `bb.UNKNOWN` to hold a reward back.
            reward: None or NaN if it is not known yet.
            taken_features: The row of a replacement that was not among the candidates.
            event_id: With a reward window, names this reward so that a repeat is not added.

        Returns:
            "learned"; "waiting" if it is held until more is known; "repeat"; or "late" if the
            decision had expired.

        Raises:
            ValueError: The report contradicts an earlier one, or the id is unknown.
        """
        with self._lock:
            report = Intake(self._state)
            outcome = report.add(decision, taken, reward, taken_features, event_id)
            report.commit(report.prepare())
            return outcome

    def observe_batch(
        self,
        decisions: Iterable[Any],
        *,
        taken: Any = None,
        reward: Any = None,
        taken_features: Any = None,
        event_id: Any = None,
    ) -> list[str]:
        """`observe` each decision in turn, or none of them if any report is refused.

        Each argument is a list with an element for each decision; `taken` may also be one marker.
        """
        columns = {
            "taken": taken,
            "reward": reward,
            "taken_features": taken_features,
            "event_id": event_id,
        }
        with self._lock:
            return intake.observe_batch(self._state, decisions, columns)

    def fit(
        self,
        log: Any,
        *,
        context: Sequence[str] | None = None,
        proposed: str = "proposed",
        taken: str = "taken",
        reward: str = "reward",
        id: str | None = AUTO,
        candidates: Any = None,
        candidate: str = "candidate",
        features: Sequence[str] | None = None,
    ) -> Self:
        """Add a table of past decisions to what the agent knows, then refit.

        Args:
            log: A pandas or polars frame, a row a decision, oldest first; or `agent.log()`.
            context: The context columns. Default: the agent's own, if it has any yet.
            proposed: The column of actions proposed.
            taken: The column of actions taken. A blank is `bb.UNKNOWN`, and teaches nothing.
            reward: The column of rewards. A blank is a missing reward, not 0.
            id: The column of decision ids, by which what has been learned is skipped. Default:
                "decision_id" or "id", if there is one.
            candidates: For an agent without named actions, a table with a row for each
                candidate of each decision, joined by the id column.
            candidate: Its column of labels. Without one, each decision's rows count from 0.
            features: Its item columns. Default: the agent's own, or all the others.
        """
        columns = {k: v for k, v in dict(locals()).items() if k not in ("self", "log")}
        with self._lock:
            fitting.fit(self._state, log, **columns)
        return self

    def refit(self) -> Self:
        """Refit every model on its history now. The agent also does so on a schedule."""
        with inspecting(self) as state:
            if state.engine is not None:
                state.engine.refit()
        return self

    def add_action(self, action: Label) -> None:
        """Add a named action, which starts at the prior; or bring back a retired one."""
        with self._lock:
            self._state.set_actions(self._state.named().with_added(action))

    def retire_action(self, action: Label) -> None:
        """Stop proposing an action. What is known of it stays, and its feedback is still taken."""
        with self._lock:
            self._state.set_actions(self._state.named().with_retired(action))

    def predict(
        self,
        context: Any = None,
        *,
        candidates: Any = None,
        allowed: Any = None,
        interval: float = 0.9,
    ) -> "pd.DataFrame":
        """What the agent believes of each action, a row an action. It decides nothing.

        `value` is the expected reward of proposing the action, and the only column to rank by.
        `p_best` is the chance that it is the highest. Its parts are `compliance`,
        `reward_if_complied` and `reward_if_overridden`. Each `*_low` and `*_high` bounds a central
        interval. All come from up to 4,000 stratified draws.
        """
        with self._lock:
            request = read_request(self._state, context, candidates, allowed)
            return reports.predict(self._state, request, interval)

    def draws(
        self,
        context: Any = None,
        *,
        candidates: Any = None,
        allowed: Any = None,
        count: int = 1000,
        seed: int = 0,
    ) -> np.ndarray:
        """Joint posterior draws (count, K) of the actions' values, in the order of `predict`."""
        with self._lock:
            request = read_request(self._state, context, candidates, allowed)
            return reports.outlook(self._state, request, count, seed)[0]["value"]

    def posterior(self, model: str = "reward") -> Posterior | ActionPosteriors:
        """The posterior of "reward", "compliance" or "override"; by action if each has its own."""
        with self._lock:
            return reports.posterior(self._state, model)

    def weights(self, model: str = "reward", interval: float = 0.9) -> "pd.DataFrame":
        """A model's parameters by name, in your units: mean, sd and a central interval."""
        with self._lock:
            return reports.weights(self._state, model, interval)

    def log(self) -> "pd.DataFrame":
        """The recent decisions and their feedback, as `fit` and `bb.evaluate` take them."""
        with inspecting(self) as state:
            held = state.ledger.held()
        return reports.log(state, held.in_order())

    def candidate_log(self) -> "pd.DataFrame":
        """The candidates of the decisions in `log`, a row each: store it beside a stored log."""
        with inspecting(self) as state:
            held = state.ledger.held()
        return reports.candidate_log(state, held.in_order())

    def save(self, path: StrPath) -> None:
        """Write everything to one file, atomically. The file holds no code."""
        with self._saving:  # so that an earlier state never replaces a later one
            container.write(path, *saving.pack(self._state, self._lock))

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        worker: bool = False,
        seed: int | None = None,
        policy: Policy | None = None,
        reward: Any = None,
        compliance: Any = None,
        inference: Any = None,
        clock: Clock | None = None,
        max_bytes: int = MAX_BYTES,
    ) -> Self:
        """Resume a saved agent exactly, with its random state and pending decisions.

        Args:
            path: A file from `save`.
            worker: Give this copy a random stream and ids of its own, as one of several.
            seed: The seed of that stream. It implies `worker`.
            policy: The policy again, if it holds code of your own; or else the next three.
            reward: Your own reward model, which is checked against the saved sites.
            compliance: Your own compliance model, likewise.
            inference: Your own inference method.
            clock: The agent's clock again.
            max_bytes: Larger files are refused unread.

        Raises:
            bb.FileError: The file is truncated, altered, oversized or from a newer version.
        """
        parts = {
            "policy": policy,
            "reward": reward,
            "compliance": compliance,
            "inference": inference,
        }
        own_seed = _as_seed(seed) if worker is not False or seed is not None else None
        given = {name: part for name, part in parts.items() if part is not None}
        state = saving.load(path, given, clock, max_bytes)
        if own_seed is not None:
            state.seed, state.ledger.stream, state.hears_rewards = own_seed, new_stream(), False
            if state.engine is not None:
                state.engine.reseed(own_seed)
        agent = cls.__new__(cls)
        agent._start(state)
        return agent

    @property
    def policy(self) -> Policy:
        """The policy that the agent runs."""
        return self._state.policy

    @property
    def actions(self) -> list[Label] | None:
        """The named actions that are not retired; None for an agent that takes candidates."""
        named = self._state.actions
        return None if named is None else list(compress(named.labels, named.active))

    @property
    def columns(self) -> list[str]:
        """The context's columns, which the first data fix."""
        return list(self._state.encoder.context.names)

    @property
    def stats(self) -> dict[str, int]:
        """Counts of decisions, of what has been learned from them, and of what has not."""
        with inspecting(self) as state:
            return {"pending": len(state.ledger.pending), **state.ledger.counts}

    def __repr__(self) -> str:
        with self._lock:
            return reports.describe(self._state)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy or pickle through the saved form, since locks and compiled code cannot be."""
        return _rebuild, (*saving.pack(self._state, self._lock), self.policy, self._state.clock)

    def _start(self, state: State) -> None:
        self._state, self._lock, self._saving = state, threading.RLock(), threading.Lock()


@contextmanager
def inspecting(agent: Agent) -> Iterator[State]:
    """An agent's state, under its lock and with the reward windows that are due closed."""
    with agent._lock:
        agent._state.close_windows(agent._state.now())
        yield agent._state


def _rebuild(meta: dict[str, Any], arrays: dict[str, Any], policy: Policy, clock: Any) -> Agent:
    agent = Agent.__new__(Agent)
    agent._start(saving.unpack(meta, arrays, {"policy": policy}, clock))
    return agent


def _as_seed(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else _checks.count("seed", seed, least=0)
