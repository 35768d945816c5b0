"""Everything that an agent holds. A call changes a draft of it, which `Keeper` swaps in."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bayesbandits.agent import forks
from bayesbandits.agent.ledger.ids import KeyStates
from bayesbandits.agent.ledger.store import Ledger, copier
from bayesbandits.agent.runtime.engine import Engine
from bayesbandits.agent.runtime.growth import grown, rewritten
from bayesbandits.agent.settings import Settings
from bayesbandits.data.actions import Actions
from bayesbandits.data.cells import as_seconds
from bayesbandits.data.encoder import Encoder
from bayesbandits.online.delays import Review
from bayesbandits.online.events import Event
from bayesbandits.policies.base import Policy

Clock = Callable[[], Any]

COUNTS = (
    *("decisions", "complied", "overridden", "rewards", "expired", "late", "repeats"),
    *("assumed_complied", "fitted", "skipped"),
)
LEAST_SUCCESSES = 20


@dataclass(slots=True, eq=False, repr=False)
class AgentState:
    """An agent without its lock.

    Attributes:
        actions: None for an agent that chooses among candidates.
        engine: None until the first data show what the features are.
        counts: The running totals behind `Agent.stats`.
        fitted: How far each id that came through `fit` was learned.
        fingerprints: The hashed contents of the rows that `fit` has learned.
        hears_rewards: False for a worker until a reward is reported to it. Its decisions' rewards
            go to the learner, so its silence is no reason to give them the default.
        reward_range: The least and the greatest reward learned, while all are above 0.
        warned: Whether the user has been told that only successes seem to be reported.
        revised: The decisions that were revised since the last refit made for their sake.
        paid: How many rewards other than 0 have been reported inside their windows.
        review: How things stood when open windows were last lent to the models.
        events, warnings: What a draft will teach the engine, and tell the user, if it is kept.
    """

    ledger: Ledger
    counts: dict[str, int]
    events: list[Event]
    warnings: tuple[str, ...]
    policy: Policy
    actions: Actions | None
    seed: int
    settings: Settings
    clock: Clock | None
    encoder: Encoder
    engine: Engine | None = None
    fitted: KeyStates = field(default_factory=KeyStates)
    fingerprints: KeyStates = field(default_factory=KeyStates)
    hears_rewards: bool = True
    reward_range: tuple[float, float] | None = (1e300, 0.0)
    warned: bool = False
    revised: int = 0
    paid: int = 0
    review: Review = field(default_factory=Review)

    @classmethod
    def new(
        cls,
        policy: Policy,
        actions: Actions | None,
        seed: int,
        settings: Settings,
        clock: Clock | None,
    ) -> "AgentState":
        """The state before any data."""
        if clock is not None and not callable(clock):
            raise TypeError(f"clock must be a function that returns the time, got {clock!r}.")
        settings.floors(actions)
        if settings.default_reward is not None and getattr(policy, "reporting", None):
            raise ValueError(
                "The policy's reporting= corrects for rewards that stay missing, but with "
                "default_reward= none does. Leave out one of them."
            )
        ledger, counts = Ledger.empty(settings), dict.fromkeys(COUNTS, 0)
        return cls(
            ledger, counts, [], (), policy, actions, seed, settings, clock, settings.encoder(policy)
        )

    def draft(self) -> "AgentState":
        """A state to change in this one's place. It must not teach the engine, only `events`."""
        draft = _copy(self)
        draft.ledger, draft.counts = self.ledger.draft(), self.counts.copy()
        draft.events, draft.warnings = [], ()
        return draft

    def now(self) -> float:
        """The time in seconds."""
        return time.time() if self.clock is None else as_seconds(self.clock())

    @property
    def order(self) -> int:
        """How many decisions have been made or fitted."""
        return self.counts["decisions"] + self.counts["fitted"]

    def reader(self) -> Encoder:
        """The encoder for new data. Its centres move only while the engine's rows can follow."""
        if self.encoder.may_move and self.engine is not None and not self.engine.can_rewrite:
            return self.encoder.with_fixed_centres()
        return self.encoder

    def engine_for(self, encoder: Encoder, actions: Actions | None = None) -> Engine:
        """The present engine, or a new one if these features or actions have outgrown it."""
        engine = self.engine
        if engine is not None and encoder is self.encoder and actions is None:
            return engine
        actions = actions or self.actions
        count = None if actions is None else len(actions.labels)
        if engine is None:
            if forks.Process.is_stuck:
                raise forks.error()
            engine = Engine(self.policy, encoder.space(count), self.seed)
            if self.settings.default_reward is not None:
                engine.check_reward(self.settings.default_reward, "default_reward")
            return engine
        old = self.encoder
        is_same = encoder.terms == old.terms and encoder.crosses == old.crosses
        if not is_same or count != engine.space.n_actions:
            engine = grown(engine, encoder.space(count), encoder.carrying(old), encoder.keeps(old))
        change = encoder.recentring(self.encoder)
        return rewritten(engine, change) if change and engine.can_rewrite else engine

    def adopt(self, encoder: Encoder) -> Engine:
        """Take on the features of some new data."""
        if encoder is self.encoder and self.engine is not None:
            return self.engine
        if self.events:
            self.own_engine()  # its events are in the old features
        engine = self.engine = self.engine_for(encoder)
        self.encoder = encoder
        return engine

    def own_engine(self) -> Engine:
        """Give a draft an engine that it may teach directly, and that has its events so far."""
        assert self.engine is not None
        engine = self.engine = self.engine.copy()
        for event in self.events:
            engine.commit(engine.stage(event))
        self.events = []
        return engine

    def named(self) -> Actions:
        """The named actions, for a call that makes no sense without them."""
        if self.actions is None:
            raise ValueError("This agent has no named actions: pass other candidates instead.")
        return self.actions

    def set_actions(self, actions: Actions) -> None:
        """Take on actions that have gained or retired one."""
        if self.engine is not None:
            self.engine = self.engine_for(self.encoder, actions)
        self.actions = actions

    def add_column(self, name: str, levels: Any) -> None:
        """Take on a context column that earlier decisions lack."""
        if self.engine is None:
            raise ValueError("This agent has no columns yet: its first data will set them.")
        if levels is not None:
            self.settings = self.ledger.settings = self.settings.with_category(name, levels)
        self.adopt(self.encoder.updated(self.encoder.context.with_column(name, self.settings)))
        self.ledger.compact(1, len(self.encoder.context.names))

    def hears_only_successes(self) -> bool:
        """Whether no reward has been 0 or less, while most decisions seem never to get one."""
        counts = self.counts
        if self.reward_range is None or counts["rewards"] < LEAST_SUCCESSES:
            return False
        silent = self.order - counts["rewards"]
        if self.reward_range[0] < self.reward_range[1]:  # amounts may simply be on their way
            silent -= min(self.ledger.pending, int(self.ledger.horizon))
        return silent > counts["rewards"] and self.settings.default_reward is None


_copy = copier(AgentState)
