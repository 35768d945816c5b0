"""What is taken in place of a proposal, which says what an override is worth without a reward."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits._backend import embedded
from bayesbandits.data.rows import Data, Rows, Summary
from bayesbandits.online.events import Event, Offer
from bayesbandits.online.growth import SomeRows
from bayesbandits.online.learner import Learned, Predictor, RowLayout, group_of
from bayesbandits.online.on_host import OnHost

LATEST = 256  # overrides of an action that say what replaces it
PLACES = 16  # equally likely stand-ins that represent those


def stand_ins_for(reward: Predictor, n_actions: int | None) -> "StandIns":
    """The learner of stand-ins beside a reward learner."""
    if n_actions:
        return StandIns(_action_taken, RowLayout(reward.layout.features, n_actions, copies=0), ())
    return CandidateStandIns(_features_taken, RowLayout(reward.layout.features, 1), ())


def _action_taken(event: Event) -> Rows:
    weight = event.compliance_weight * (event.complied == 0)
    return Rows(event.x[..., :0], 1.0 * event.taken, event.action, weight)


def _features_taken(event: Event) -> Rows:
    """Only of overrides without a reward: where rewards come, candidates need no stand-ins."""
    weight = event.compliance_weight * (event.complied == 0) * (event.reward != event.reward)
    return Rows(event.taken_x - event.center, 1.0 * (event.taken >= 0), 0 * event.action, weight)


@dataclass(frozen=True)
class StandIns(OnHost):
    """Keeps, as `extra`, each named action's typical stand-ins (K, PLACES); −1 for unnamed ones."""

    def init(self, key: Array) -> Learned:
        blocks = self.layout.groups
        return Learned.start(None, None, blocks, jnp.full((blocks, PLACES), -1))

    def update(self, state: Learned, row: Rows) -> Learned:
        is_new = (row.weight > 0) & (state.kept[row.action] == 0)
        return state._replace(is_worn=state.is_worn | is_new).counting(row.action, row.weight)

    def refit(
        self, state: Learned, data: Data, key: Array, *needed: Learned
    ) -> tuple[Learned, Summary | None]:
        table = np.array(state.extra)
        latest = replace(data, start=np.maximum(data.start, data.stop - self._rows_used))
        for block in np.flatnonzero(data.stop > data.start).tolist():
            table[block] = self._typical(group_of(latest, block)[0])
        return state._replace(extra=table), None

    def grown(self, old: Learned, new: Learned, rows: SomeRows) -> tuple[Learned, None]:
        return embedded(old, new), None

    def worth(self, state: Learned, offer: Offer, predict: Any) -> Array:
        """The mean (K,) of the stand-ins' rewards, by `predict(x)`; unnamed ones are the lowest."""
        rewards = predict(offer.x)
        lowest = jnp.where(offer.allowed, rewards, jnp.inf).min()
        return jnp.append(lowest, rewards)[state.extra + 1].mean(axis=-1)

    @property
    def _rows_used(self) -> int:
        return LATEST

    def _typical(self, rows: Rows) -> np.ndarray:
        order = np.argsort(rows.y)
        edges = np.cumsum(rows.weight[order])
        return rows.y[order[np.searchsorted(edges, (np.arange(PLACES) + 0.5) / PLACES * edges[-1])]]


@dataclass(frozen=True)
class CandidateStandIns(StandIns):
    """Keeps the share of stand-ins that are known, then their mean features less the offer's."""

    def init(self, key: Array) -> Learned:
        return Learned.start(None, None, 1, jnp.zeros((1, 1 + self.layout.features)))

    def worth(self, state: Learned, offer: Offer, predict: Any) -> Array:
        share, shift = state.extra[0, 0], state.extra[0, 1:]
        lowest = jnp.where(offer.allowed, predict(offer.x), jnp.inf).min()
        worth = share * predict((offer.center + shift)[None])[0] + (1 - share) * lowest
        return jnp.full(len(offer.x), worth)

    @property
    def _rows_used(self) -> int:
        return 16 * LATEST

    def _typical(self, rows: Rows) -> np.ndarray:
        known = rows.weight * rows.y
        return np.append(known.sum() / rows.weight.sum(), known @ rows.x / (known.sum() + 1e-300))
