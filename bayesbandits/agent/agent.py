"""The live agent: the public methods, each of which happens wholly or not at all."""

import math
import os
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesbandits import _checks
from bayesbandits.agent import deciding, fitting, intake, learning, open_windows, reports
from bayesbandits.agent.decision import Decision, Decisions
from bayesbandits.agent.keeper import Keeper
from bayesbandits.agent.ledger.ids import new_stream
from bayesbandits.agent.offering import read_any, read_request, read_requests
from bayesbandits.agent.settings import Settings
from bayesbandits.agent.state import AgentState, Clock
from bayesbandits.agent.storage import container, saving
from bayesbandits.agent.storage.container import MAX_BYTES, PathOrFile
from bayesbandits.data.actions import Actions, Label, as_labels
from bayesbandits.data.logs import AUTO
from bayesbandits.data.tables import as_column, column_name
from bayesbandits.inference.posterior import ActionPosteriors, Posterior
from bayesbandits.policies.base import Policy, check_policy

if TYPE_CHECKING:
    import pandas as pd

WINDOWS_AT_ONCE = 2**16  # that a report closes before it lets other threads decide


class Agent:
    """Runs a policy on live decisions, whose feedback comes in parts, late or never.

    Threads may share one agent. A call that is refused or interrupted changes nothing.

    Args:
        policy: Such as `bb.CompTS()`.
        actions: The strings or integers to choose among. None: every call brings its own
            candidates, which share their weights.
        seed: The seed of all random choices. None takes one from the system.
        categorical: Columns to read as categories although they hold numbers; or a dict that
            gives the levels of such columns, or of text columns, in advance.
        allow_missing: The numeric columns that may be missing, or True for all. Each gets an
            indicator feature.
        max_categories: Under other models than the default, the most levels that a column keeps
            apart. Later ones share a level.
        interactions: With a context and candidates: whether to add every item × context product,
            or the (item column, context column) pairs to add.
        assume_complied: Take a reward without `taken` to mean that the proposal was followed.
        propensities: Record the probability of every decision, for `bb.evaluate`.
        propensity_floor: The least probability of an allowed action, or a dict that gives it for
            some named ones. It implies `propensities`.
        reward_window: Seconds after a decision in which its rewards add up. The sum is learned
            when the window closes.
        default_reward: The reward of a decision whose window closes without one. If it is 0, the
            default models learn how long rewards take, and learn from open windows too.
        clock: A function that returns the time, as seconds or a datetime. Default: `time.time`.
        max_pending: The most decisions that wait for feedback. Past it some expire.
        max_log: The most finished decisions that `log` keeps.
        max_megabytes: A further bound on each of those two, which counts with many candidates.
        max_ids: How many older decisions are remembered by id, so that none is learned twice.

    Examples:
        >>> agent = bb.Agent(bb.CompTS(), actions=["email", "push", "sms"], seed=0)
        >>> decision = agent.decide({"age": 34})
        >>> agent.observe(decision, taken=decision.action, reward=1.0)
        'learned'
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
        propensity_floor: float | Mapping[Label, float] = 0.0,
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
        self._start(AgentState.new(policy, named, _as_seed(seed), settings, clock))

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

        Examples:
            >>> agent = bb.Agent(bb.Uniform(), ["email", "push"])
            >>> agent.decide({"age": 34}, allowed=["push"]).action
            'push'
        """
        with (keeper := self._keeper).lock:
            state = keeper.state()
            request = read_request(state, state.reader(), context, candidates, allowed)
            now = self._catch_up(state, 0)
            return keeper.change(deciding.decide, request, now, propensities, id)

    def decide_top(
        self,
        k: int,
        context: Any = None,
        *,
        candidates: Any = None,
        allowed: Any = None,
        propensities: bool | None = None,
    ) -> Any:
        """Propose a slate: a list of k distinct actions, best first, each a `Decision` of its own.

        The default models learn how much each slot is seen. A propensity is that of a slot's action
        given the slots before it. With the arguments of `decide_batch`, the result is a list with a
        slate for each row.

        Examples:
            >>> slate = bb.Agent(bb.Uniform(), ["email", "push"]).decide_top(2)
            >>> sorted(decision.action for decision in slate)
            ['email', 'push']
        """
        with (keeper := self._keeper).lock:
            state = keeper.state()
            requests, is_batch = read_any(state, state.reader(), context, candidates, allowed)
            now = self._catch_up(state, _checks.count("k", k) * len(requests.rows))
            slots = list(keeper.change(deciding.decide_top, requests, now, propensities, k))
        return [slots[i : i + k] for i in range(0, len(slots), k)] if is_batch else slots

    def decide_batch(
        self,
        contexts: Any = None,
        *,
        candidates: Any = None,
        allowed: Any = None,
        propensities: bool | None = None,
        ids: Any = None,
        errors: str = "raise",
    ) -> Decisions:
        """Make a decision, from a draw of its own, for each row of `contexts`.

        Args:
            contexts: A table of n rows; or the number n, for an agent that takes no context.
            candidates: One table for all rows, or an array (n, K, q).
            allowed: One list or mask for all rows, or one for each.
            propensities: Overrides the agent's setting for this call.
            ids: Your own id for each row's decision.
            errors: "skip" leaves out the rows that allow no action; see the result's `rows`.

        Examples:
            >>> agent = bb.Agent(bb.Uniform(), ["email", "push"])
            >>> batch = agent.decide_batch({"age": [25, 61]}, allowed=[["push"], ["email"]])
            >>> batch.actions.tolist()
            ['push', 'email']
        """
        with (keeper := self._keeper).lock:
            state = keeper.state()
            requests = read_requests(state, state.reader(), contexts, candidates, allowed, errors)
            now = self._catch_up(state, len(requests.rows))
            return keeper.change(deciding.decide_batch, requests, now, propensities, ids)

    def observe(
        self,
        decision: Any,
        *,
        taken: Any = None,
        reward: float | None = None,
        taken_features: Any = None,
        event_id: str | int | None = None,
        reason: str | None = None,
        time: float | datetime | None = None,
    ) -> str:
        """Report what became of a decision, all at once or in parts.

        Args:
            decision: A `Decision`, its id, or the JSON of any agent's decision.
            taken: The action taken, `bb.BLOCKED`, or `bb.UNKNOWN` to hold a reward back.
            reward: None or NaN if it is not known yet.
            taken_features: The row of a replacement that was not among the candidates.
            event_id: With a reward window, names this reward so that a repeat is not added.
            reason: Why the proposal was overridden, such as a rule's name. It is only logged.
            time: When this happened, on the agent's clock. Default: now. What happened inside a
                reward window counts, even if the window has closed since.

        Returns:
            "learned"; "waiting" if it is held until more is known; "repeat"; or "late" if the
            decision had expired.

        Raises:
            ValueError: The report contradicts an earlier one, or the id is unknown.

        Examples:
            >>> agent = bb.Agent(bb.Uniform(), ["email", "push"])
            >>> decision = agent.decide(id="request-1")
            >>> agent.observe(decision, taken=bb.BLOCKED, reason="frequency cap")
            'learned'
            >>> agent.observe("request-1", reward=0.0), agent.observe("request-1", reward=0.0)
            ('learned', 'repeat')
        """
        with (keeper := self._keeper).lock:
            parts = taken, reward, taken_features, event_id, reason, time
            return keeper.change(intake.observe, decision, parts)

    def observe_batch(
        self,
        decisions: Iterable[Any],
        *,
        taken: Any = None,
        reward: Any = None,
        taken_features: Any = None,
        event_id: Any = None,
        reason: Any = None,
        time: Any = None,
    ) -> list[str]:
        """`observe` each decision in turn, or none of them if any report is refused.

        Each argument is a list with an element for each decision. One marker as `taken`, one
        `reason` or one `time` stands for all.

        Examples:
            >>> agent = bb.Agent(bb.Uniform(), ["email", "push"])
            >>> batch = agent.decide_batch(2)
            >>> agent.observe_batch(batch, taken=batch.actions, reward=[1.0, 0.0])
            ['learned', 'learned']
        """
        given = {k: v for k, v in dict(locals()).items() if k not in ("self", "decisions")}
        if isinstance(decisions, str | bytes | dict | Decision):
            raise TypeError("decisions must be a list. For one decision use observe.")
        if hasattr(decisions, "__array__"):
            decisions = as_column(decisions).tolist()
        elif not isinstance(decisions, Decisions):
            decisions = list(decisions)
        return self._change(intake.observe_batch, decisions, given)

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
        weight: str | None = None,
        reason: str | None = None,
        errors: str = "raise",
    ) -> Self:
        """Add a table of past decisions to what the agent knows, then refit.

        Args:
            log: A table, a row a decision, oldest first; or `agent.log()`.
            context: The context columns. Default: the agent's own, if it has any yet.
            proposed: The column of actions proposed.
            taken: The column of actions taken. A blank is `bb.UNKNOWN`, and teaches nothing.
            reward: The column of rewards. A blank is a missing reward, not 0.
            id: The column of decision ids, by which what has been learned is skipped. Default:
                "decision_id" or "id", if there is one. None: every row is new.
            candidates: For an agent without named actions, a table with a row for each
                candidate of each decision, joined by the id column.
            candidate: Its column of labels. Without one, each decision's rows count from 0.
            features: Its item columns. Default: the agent's own, or all the others.
            weight: The column of how many decisions each row stands for, as in a sampled log.
            reason: The column of reasons for overrides. The rows are then kept in `log`.
            errors: "skip" leaves out the rows that proposed an action that the agent does not
                have, and reads such an action as `bb.BLOCKED` where it was taken.

        Examples:
            >>> log = {"age": [25, 61], "proposed": ["sms", "sms"], "taken": ["email", "sms"]}
            >>> agent = bb.Agent(bb.CompTS(), ["email", "push", "sms"])
            >>> agent.fit(log | {"reward": [0, 1]}, context=["age"]).stats["overridden"]
            1
        """
        columns = {k: v for k, v in dict(locals()).items() if k not in ("self", "log")}
        self._change(fitting.fit, log, columns)
        return self

    def refit(self) -> Self:
        """Refit every model on its history now. The agent also does so on a schedule."""
        with inspecting(self, refit=False):
            self._change(open_windows.review)
        return self

    def add_action(self, action: Label) -> None:
        """Add a named action, which starts at the prior; or bring back a retired one.

        Examples:
            >>> agent = bb.Agent(bb.Uniform(), ["email", "push"])
            >>> agent.add_action("sms")
            >>> agent.actions
            ['email', 'push', 'sms']
        """
        self._change(lambda state: state.set_actions(state.named().with_added(action)))

    def retire_action(self, action: Label) -> None:
        """Stop proposing an action. What is known of it stays, and its feedback is still taken.

        Examples:
            >>> agent = bb.Agent(bb.Uniform(), ["email", "push"])
            >>> agent.retire_action("push")
            >>> agent.actions
            ['email']
        """
        self._change(lambda state: state.set_actions(state.named().with_retired(action)))

    def add_column(self, name: str, levels: Sequence[Any] | None = None) -> None:
        """Add a context column. It is missing in earlier decisions, and may be in later ones.

        Args:
            levels: Declares it a category, as `categorical=` does; `[]` if they are not known.
        """
        self._change(AgentState.add_column, column_name(name), levels)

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

        With the arguments of `decide_batch`, the result is indexed by (row, action). Past 1,000
        such pairs it comes from 256 draws.

        Examples:
            >>> agent = bb.Agent(bb.CompTS(), ["email", "push", "sms"])
            >>> agent.predict({"age": 34})[["value", "p_best", "compliance"]].shape
            (3, 3)
        """
        with inspecting(self) as state:
            encoder = state.encoder.with_fixed_centres()
            requests, is_batch = read_any(state, encoder, context, candidates, allowed)
            return reports.predict(state, requests, interval, is_batch)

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
        with inspecting(self) as state:
            encoder = state.encoder.with_fixed_centres()
            request = read_request(state, encoder, context, candidates, allowed)
            return reports.draws(state, request, count, seed)

    def posterior(self, model: str = "reward") -> Posterior | ActionPosteriors:
        """The posterior of "reward", "compliance" or "override"; by action if each has its own."""
        with inspecting(self) as state:
            return reports.posterior(state, model)

    def weights(self, model: str = "reward", interval: float = 0.9) -> "pd.DataFrame":
        """A model's parameters by name, in your units: mean, sd and a central interval."""
        with inspecting(self) as state:
            return reports.weights(state, model, interval)

    def log(self) -> "pd.DataFrame":
        """The recent decisions and their feedback, as `fit` and `bb.evaluate` take them.

        Examples:
            >>> agent = bb.Agent(bb.Uniform(), ["email", "push"])
            >>> _ = agent.observe(agent.decide(allowed=["push"]), taken="email", reward=1.0)
            >>> agent.log().loc[0, ["proposed", "taken", "status"]].tolist()
            ['push', 'email', 'learned']
        """
        return reports.log(self._copy())

    def candidate_log(self) -> "pd.DataFrame":
        """The candidates of the decisions in `log`, a row each: store it beside a stored log."""
        return reports.candidate_log(self._copy())

    def save(self, path: PathOrFile) -> None:
        """Write everything to one file, atomically; or to an open binary file. It holds no code.

        Examples:
            >>> bb.Agent(bb.Uniform(), ["email", "push"]).save("agent.bb")
        """
        with self._saving:  # so that an earlier state never replaces a later one
            container.write(path, *saving.pack(self._keeper))

    @classmethod
    def load(
        cls,
        path: PathOrFile,
        *,
        worker: bool = False,
        seed: int | None = None,
        policy: Policy | None = None,
        reward: Any = None,
        compliance: Any = None,
        inference: Any = None,
        clock: Clock | None = None,
        max_bytes: int = MAX_BYTES,
        **bounds: float,
    ) -> Self:
        """Resume a saved agent exactly, with its random state and pending decisions.

        Args:
            path: A file from `save`, by name or open for reading bytes.
            worker: Give this copy a random stream and ids of its own, as one of several.
            seed: The seed of that stream. It implies `worker`.
            policy: The policy again, if it holds code of your own; or else the next three.
            reward: Your own reward model, which is checked against the saved sites.
            compliance: Your own compliance model, likewise.
            inference: Your own inference method.
            clock: The agent's clock again.
            max_bytes: Larger files are refused unread.
            bounds: New values of `max_pending`, `max_log`, `max_megabytes`, `max_ids` or
                `max_categories`.

        Raises:
            bb.FileError: The file is truncated, altered, oversized or from a newer version.

        Examples:
            >>> bb.Agent(bb.Uniform(), ["email", "push"]).save("agent.bb")
            >>> bb.Agent.load("agent.bb").actions
            ['email', 'push']
        """
        parts = {"reward": reward, "compliance": compliance, "inference": inference}
        parts["policy"] = policy
        own_seed = _as_seed(seed) if worker is not False or seed is not None else None
        given = {name: part for name, part in parts.items() if part is not None}
        state = saving.load(path, given, clock, max_bytes, bounds)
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
    def changes(self) -> "pd.DataFrame":
        """The changes that the default models have noticed, oldest first.

        `round` counts the decisions before the change. `model` is "reward" or "compliance", and
        `before` and `after` are its mean outcome for `action`, or with None for all actions.
        """
        with inspecting(self) as state:
            return reports.changes(state)

    @property
    def stats(self) -> dict[str, int]:
        """Counts of decisions, of what has been learned from them, and of what has not."""
        with inspecting(self, refit=False) as state:
            return {"pending": state.ledger.pending, **state.counts}

    def __repr__(self) -> str:
        return reports.describe(self._state)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy or pickle through the saved form, since locks and compiled code cannot be."""
        return _rebuild, (*saving.pack(self._keeper), self.policy, self._state.clock, os.getpid())

    @property
    def _state(self) -> AgentState:
        return self._keeper.latest

    def _start(self, state: AgentState) -> None:
        self._keeper, self._saving = Keeper(state), threading.RLock()

    def _copy(self) -> AgentState:
        with inspecting(self, refit=False):
            return self._keeper.copy()

    def _change(self, step: Any, *arguments: Any) -> Any:
        with self._keeper.lock:
            return self._keeper.change(step, *arguments)

    def _catch_up(self, state: AgentState, decisions: int) -> float:
        """Before some decisions, do a share of the work that time has brought. Returns the time."""
        now = state.now()
        if state.settings.reward_window is not None:
            if learning.has_due(state, now):
                self._change(learning.close_windows, now, learning.WINDOWS_A_CALL + 2 * decisions)
            if open_windows.need_review(self._state, now):
                self._change(open_windows.review)
                return now
        if state.revised and 100 * state.revised > state.counts["rewards"]:
            self._change(learning.refit)
        return now


@contextmanager
def inspecting(agent: Agent, refit: bool = True) -> Iterator[AgentState]:
    """An agent's state to read, under its lock and with every reward window that is due closed.

    Args:
        refit: Whether its posteriors must follow every revised reward too.
    """
    now = math.nan if agent._state.settings.reward_window is None else agent._state.now()
    while learning.has_due(agent._state, now):
        agent._change(learning.close_windows, now, WINDOWS_AT_ONCE)
    with agent._keeper.lock:
        if refit and open_windows.need_review(agent._state, now):
            agent._change(open_windows.review)
        elif refit and agent._state.revised:
            agent._change(learning.refit)
        yield agent._keeper.state()


def _rebuild(
    meta: Any, arrays: Any, policy: Policy, clock: Any, process: int | None = None
) -> Agent:
    agent, state = Agent.__new__(Agent), saving.unpack(meta, arrays, {"policy": policy}, clock)
    if process != os.getpid():  # copies that were sent to several processes must not share ids
        state.ledger.stream = new_stream()
    agent._start(state)
    return agent


def _as_seed(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else _checks.count("seed", seed, least=0)
