"""An agent's options, checked once and saved with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.data.actions import Actions, as_labels
from bayesbandits.data.column import Rules
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.messages import shown
from bayesbandits.data.tables import as_names


@dataclass
class Settings(Rules):
    """The keyword arguments of `Agent`, which documents them, as JSON can hold them."""

    interactions: Any = True
    assume_complied: bool = False
    propensities: bool = False
    propensity_floor: Any = 0.0
    reward_window: Any = None
    default_reward: float | None = None
    max_pending: int = 2_000_000
    max_log: int = 100_000
    max_megabytes: float = 500.0
    max_ids: int = 1_000_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.interactions, bool):
            self.interactions = _as_pairs(self.interactions)
        for name in ("assume_complied", "propensities"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, got {shown(getattr(self, name))}.")
        self.max_pending = _checks.count("max_pending", self.max_pending)
        self.max_log = _checks.count("max_log", self.max_log, least=0)
        self.max_ids = _checks.count("max_ids", self.max_ids)
        self.max_megabytes = _checks.positive("max_megabytes", self.max_megabytes)
        self._check_floor()
        self._check_window()

    def encoder(self, policy: Any = None) -> Encoder:
        """An encoder that has seen no data."""
        return Encoder.blank(self, self.interactions, getattr(policy, "is_auto", False))

    def with_category(self, name: str, levels: Any) -> "Settings":
        """These settings with one more column declared to be a category."""
        return replace(self, categorical=self.categorical | {name: levels})

    def floors(self, actions: Actions | None) -> Any:
        """The least probability of every action, or of each (K,)."""
        if isinstance(self.propensity_floor, float):
            return self.propensity_floor
        if actions is None:
            raise ValueError("propensity_floor names actions, so it needs actions=[...].")
        floors = np.zeros(len(actions.labels))
        for label, floor in self.propensity_floor:
            floors[actions.position(label, "propensity_floor")] = floor
        return floors

    def _check_floor(self) -> None:
        given = self.propensity_floor
        if not isinstance(given, Mapping | list):
            self.propensity_floor = _checks.finite("propensity_floor", given)
            if not 0 <= self.propensity_floor <= 0.5:
                raise ValueError(f"propensity_floor must be from 0 to 0.5, got {given}.")
            return
        named = dict(given)  # kept as pairs, since JSON turns integer keys into text
        floors = [_checks.finite("Each of propensity_floor", floor) for floor in named.values()]
        if min(floors, default=0) < 0 or sum(floors) > 1 + 1e-9:
            raise ValueError(
                "propensity_floor must be 0 or more for each action and at most 1 in all, "
                f"got {shown(given)}."
            )
        self.propensity_floor = list(zip(as_labels(named, "propensity_floor"), floors, strict=True))

    def _check_window(self) -> None:
        if isinstance(self.reward_window, np.timedelta64):
            self.reward_window = self.reward_window / np.timedelta64(1, "s")
        elif isinstance(self.reward_window, timedelta):
            self.reward_window = self.reward_window.total_seconds()
        if self.reward_window is not None:
            self.reward_window = _checks.positive("reward_window (in seconds)", self.reward_window)
        if self.default_reward is not None:
            self.default_reward = _checks.finite("default_reward", self.default_reward)
            if self.reward_window is None:
                raise ValueError(
                    "default_reward is the reward of a decision whose window closes without one, "
                    "so it needs reward_window= (seconds or a timedelta)."
                )


def _as_pairs(pairs: Any) -> list[list[str]]:
    is_list = isinstance(pairs, Sequence) and not isinstance(pairs, str)
    if not is_list or not all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs):
        raise TypeError(
            "interactions must be True, False or a list of (item column, context column) pairs, "
            f"got {shown(pairs)}."
        )
    return [as_names(pair, "interactions") for pair in pairs]
