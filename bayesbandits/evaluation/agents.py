"""All that evaluation knows of an agent's insides."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bayesbandits.agent import repeats
from bayesbandits.agent.agent import Agent, inspecting
from bayesbandits.agent.deciding import probabilities_of
from bayesbandits.agent.slots import as_offered
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.logs import Events
from bayesbandits.estimation.reading import Habits, Reading
from bayesbandits.estimation.sample import Sample
from bayesbandits.evaluation.targets import Chooser


class Inspected:
    """An agent as it is now. It neither learns nor uses its random stream while it is asked."""

    def __init__(self, agent: Agent) -> None:
        self._state = agent._state

    @property
    def habits(self) -> Habits:
        """How it reads a log."""
        state, window = self._state, self._state.settings.reward_window
        open_since = None if window is None else state.now() - window
        return Habits(
            state.encoder.with_fixed_centres(),
            state.actions,
            state.settings.default_reward,
            open_since,
        )

    def learned(self, events: Events) -> np.ndarray:
        """Which decisions (n,) of a log it has learned from."""
        return repeats.learned_rows(self._state, events)

    def chooser(self, sample: Sample, seed: int) -> Chooser:
        """Its probabilities, floor included, in each decision's slot."""
        state, events = self._state, sample.events
        engine, rng = state.engine_for(events.encoder), np.random.default_rng(seed)

        def choose(rows: np.ndarray, x: np.ndarray, allowed: np.ndarray) -> np.ndarray:
            if state.actions is not None:
                allowed = allowed & state.actions.active
            if not (possible := allowed.any(axis=1)).all():
                cell = events.table.where("allowed", rows[possible.argmin()])
                raise ValueError(
                    f"{cell} allows no action that the agent may propose. Drop that row."
                )
            x = events.with_ids(rows) if engine.space.has_ids else x
            if sample.slates is not None:
                x = as_offered(events.encoder, x, sample.slates.slot[rows])
            return probabilities_of(state, engine, x, allowed, rng)

        return choose


@contextmanager
def inspected(agent: Agent) -> Iterator[Inspected]:
    """Hold an agent still."""
    with inspecting(agent):
        yield Inspected(agent)


def sample_of(source: Any, reading: Reading) -> Sample:
    """The decisions of a log, or those that an agent still holds, read as it reads them."""
    if not isinstance(source, Agent):
        return reading.sample(source)
    if reading.actions is not None or reading.categorical is not None:
        raise ValueError("An agent has its own actions and categorical.")
    with inspected(source) as agent:
        if not len(log := source.log()):
            raise ValueError("This agent holds no decisions. Pass the log that it was fitted on.")
        habits = agent.habits
        if habits.encoder.crosses:  # estimates adjust for a column's levels, which ids would not be
            habits = habits._replace(
                encoder=Encoder.blank(source._state.settings, habits.encoder.interactions)
            )
        return reading.sample(log, habits)
