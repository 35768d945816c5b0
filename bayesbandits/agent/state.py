"""Everything that an agent holds, and the steps that deciding, observing and fitting share.

Every call first works out, without changing anything, all that could make it fail. Only then
does it `adopt` the encoder and engine that it needs, and go on to change the rest.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesbandits.agent.entry import (
    EXPIRED,
    LEARNED,
    NOTHING,
    REWARD,
    Entry,
    Feedback,
    at_close,
)
from bayesbandits.agent.ledger import Ledger
from bayesbandits.agent.memory import Memory
from bayesbandits.agent.runtime.engine import Engine
from bayesbandits.agent.runtime.growth import grown
from bayesbandits.agent.settings import Settings, as_seconds
from bayesbandits.data.actions import NOT_GIVEN, Actions
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.messages import warn
from bayesbandits.online.events import Event
from bayesbandits.policies.base import Policy

Clock = Callable[[], Any]


class State:
    """An agent without its lock.

    Attributes:
        actions: None for an agent that chooses among candidates.
        engine: None until the first data show what the features are.
        fingerprints: The hashed contents of the rows that `fit` has learned.
        hears_rewards: False for a worker until a reward is reported to it. Its decisions' rewards
            go to the learner, so its silence is no reason to give them the default.
    """

    def __init__(
        self,
        policy: Policy,
        actions: Actions | None,
        seed: int,
        settings: Settings,
        clock: Clock | None,
    ) -> None:
        if clock is not None and not callable(clock):
            raise TypeError(f"clock must be a function that returns the time, got {clock!r}.")
        self.policy, self.actions, self.seed = policy, actions, seed
        self.settings, self.clock = settings, clock
        self.encoder = settings.encoder()
        self.engine: Engine | None = None
        self.ledger = Ledger(settings)
        self.fingerprints = Memory(settings.max_ids)
        self.hears_rewards = True

    def now(self) -> float:
        """The time in seconds."""
        return time.time() if self.clock is None else as_seconds(self.clock())

    def engine_for(self, encoder: Encoder, actions: Actions | None = None) -> Engine:
        """The present engine, or a new one if these features or actions have outgrown it."""
        engine = self.engine
        if engine is not None and encoder is self.encoder and actions is None:
            return engine
        actions = actions or self.actions
        space = encoder.space(None if actions is None else len(actions.labels))
        if engine is None:
            engine = Engine(self.policy, space, self.seed)
            if self.settings.default_reward is not None:
                engine.check_reward(self.settings.default_reward, "default_reward")
            return engine
        known = engine.space
        fits = (len(known.columns), known.n_actions) == (len(space.columns), space.n_actions)
        return engine if fits else grown(engine, space)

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

    def adopt(self, encoder: Encoder, engine: Engine, now: float) -> None:
        """Pass the point of no return, and learn from the reward windows closed by `now`."""
        self.encoder, self.engine = encoder, engine
        if self.ledger.deadlines:
            self.close_windows(now)

    def close_windows(self, now: float) -> None:
        """Settle every decision whose reward window has closed."""
        assumed = 0
        for entry in self.ledger.due(now):
            feedback = at_close(entry, self.settings)
            if feedback.learned != REWARD or not self.hears_rewards:
                self.ledger.close(entry, EXPIRED)
                self._settle_as_missing(entry)
                continue
            assumed += entry.feedback.taken == NOT_GIVEN and not self.settings.assume_complied
            self.apply(entry, feedback)
        if assumed:
            self.ledger.counts["assumed_complied"] += assumed
            warn(
                "A reward window closed on a decision whose `taken` was never given. It got the "
                "default reward and counts as followed; see agent.stats['assumed_complied']. "
                "Report taken= for every decision, or create the agent with assume_complied=True."
            )

    def apply(self, entry: Entry, feedback: Feedback) -> None:
        """Record a pending decision's new feedback, and teach whatever is new in it."""
        before, counts = entry.feedback.learned, self.ledger.counts
        if feedback.learned > before:
            self._teach(entry, feedback, before == NOTHING, feedback.learned == REWARD)
            if before == NOTHING:
                counts["complied" if feedback.taken == entry.action else "overridden"] += 1
        self.hears_rewards |= feedback.reward is not None
        entry.feedback = feedback
        if feedback.learned == REWARD:
            counts["rewards"] += 1
            self.ledger.close(entry, LEARNED)

    def trim(self) -> None:
        """Expire the pending decisions that are over the bounds."""
        if not (dropped := self.ledger.trim()):
            return
        for entry in dropped:
            self._settle_as_missing(entry)
        if self.settings.reward_window is not None and self.hears_rewards:
            warn(
                "More decisions are inside their reward window than the agent may hold, so new "
                "ones expire unlearned; see agent.stats['expired']. Raise max_pending and "
                "max_megabytes."
            )

    def _settle_as_missing(self, entry: Entry) -> None:
        assert self.engine is not None
        imputes = not self.engine.core.is_refittable  # spare the others an empty event
        if imputes and entry.feedback.learned != NOTHING:
            self._teach(entry, entry.feedback._replace(reward=None), False, True)

    def _teach(self, entry: Entry, feedback: Feedback, compliance: bool, reward: bool) -> None:
        assert self.engine is not None
        features, action, taken = self.encoder.features, entry.action, feedback.taken
        if entry.items is None:
            x = taken_x = center = features(entry.context)
        else:
            offered = features(entry.context, entry.items)
            x, taken_x = offered[action], offered[max(taken, 0)]
            center = entry.allowed @ offered / np.count_nonzero(entry.allowed)
            if feedback.outside is not None:
                taken_x = features(entry.context, np.frombuffer(feedback.outside.item))
                taken = len(offered)
        value = feedback.reward if reward and feedback.reward is not None else math.nan
        self.engine.learn(
            Event(x, taken_x, center, action, taken, taken == action, value, compliance, reward)
        )
