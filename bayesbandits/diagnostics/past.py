"""An agent's past decisions, in the forms that its checks need."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.data.logs import Events
from bayesbandits.data.rows import Rows
from bayesbandits.diagnostics.pointwise import spaced
from bayesbandits.inference.posterior import Posterior
from bayesbandits.online.events import Offer

OFFERS, RECENT = 32, 1000  # so many offers are taken from so many of the latest
MOST_ROUNDS = 5000
CANDIDATES = 8  # in an offer that is made up


class Past(NamedTuple):
    """The decisions of a log, or None for an agent that has kept none."""

    events: Events | None

    def rounds(self) -> tuple[Rows, np.ndarray]:
        """The latest rounds whose taken action and reward are known, and which of them complied."""
        if (events := self.events) is None:
            return Rows(np.zeros((0, 0)), np.zeros(0), np.zeros(0, int), np.zeros(0)), np.zeros(
                0, bool
            )
        known = np.flatnonzero((events.taken >= 0) & ~np.isnan(events.reward))[-MOST_ROUNDS:]
        taken = events.taken[known]
        rows = Rows(events.features(known, taken), events.reward[known], taken, np.ones(len(known)))
        return rows, taken == events.proposed[known]

    def offers(self, active: Any, posteriors: Sequence[Posterior], seed: int) -> Offer | None:
        """Offers (32, ...) to compare decisions on; where none were kept, made of a model's rows.

        `active` marks the named actions that may be proposed, and is None for candidates.
        """
        if (events := self.events) is not None:
            index = len(events) - 1 - spaced(min(len(events), RECENT), OFFERS)[::-1]
            if active is None:
                return Offer(*events.candidates(index))
            return Offer(events.features(index), np.tile(active, (OFFERS, 1)))
        x = np.concatenate([posterior.rows.x[-MOST_ROUNDS:] for posterior in posteriors])
        if not len(x):
            return None
        shape = (OFFERS, CANDIDATES) if active is None else (OFFERS,)
        allowed = np.ones(shape, bool) if active is None else np.tile(active, (OFFERS, 1))
        return Offer(np.random.default_rng(seed).choice(x, shape), allowed)

    def name_of(self, model: str, row: Rows) -> str | None:
        """The latest decision that gave this row to the "reward" or "compliance" model."""
        if (events := self.events) is None:
            return None
        outcomes = events.reward if model == "reward" else events.taken == events.proposed
        positions = np.maximum(events.taken, 0) if model == "reward" else events.proposed
        alike = np.flatnonzero(np.isclose(outcomes, row.y, rtol=1e-9, atol=0))[::-1]
        for index in np.split(alike, np.arange(RECENT, len(alike), RECENT)):
            x = events.features(index, positions[index])
            same = np.isclose(x, row.x[: x.shape[1]], rtol=1e-9, atol=0).all(axis=1)
            if same.any():
                i = index[same.argmax()]
                return (
                    f"row {i} of the log" if events.ids is None else f"decision {events.ids[i]!r}"
                )
        return None
