"""An agent's options, checked once and saved with it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.data.columns import Columns, Level, Rules
from bayesbandits.data.encoder import Encoder
from bayesbandits.data.messages import shown
from bayesbandits.data.tables import column_name, plain


@dataclass
class Settings:
    """The keyword arguments of `Agent`, which documents them, as JSON can hold them."""

    categorical: Any = None
    allow_missing: Any = False
    max_categories: int = 200
    interactions: Any = True
    assume_complied: bool = False
    propensities: bool = False
    propensity_floor: float = 0.0
    reward_window: Any = None
    default_reward: float | None = None
    max_pending: int = 100_000
    max_log: int = 100_000
    max_megabytes: float = 500.0
    max_ids: int = 1_000_000

    def __post_init__(self) -> None:
        self.categorical = _as_categories(self.categorical)
        if not isinstance(self.allow_missing, bool):
            self.allow_missing = as_names(self.allow_missing, "allow_missing")
        if not isinstance(self.interactions, bool):
            self.interactions = _as_pairs(self.interactions)
        for name in ("assume_complied", "propensities"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, got {shown(getattr(self, name))}.")
        self.max_categories = _checks.count("max_categories", self.max_categories)
        self.max_pending = _checks.count("max_pending", self.max_pending)
        self.max_log = _checks.count("max_log", self.max_log, least=0)
        self.max_ids = _checks.count("max_ids", self.max_ids)
        self.max_megabytes = _checks.positive("max_megabytes", self.max_megabytes)
        self.propensity_floor = _checks.finite("propensity_floor", self.propensity_floor)
        if not 0 <= self.propensity_floor <= 0.5:
            raise ValueError(
                f"propensity_floor must be from 0 to 0.5, got {self.propensity_floor}."
            )
        self._check_window()

    def encoder(self) -> Encoder:
        """An encoder that has seen no data."""
        columns = Columns(Rules(self.categorical, self.allow_missing, self.max_categories))
        return Encoder(columns, columns, self.interactions)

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


def as_seconds(moment: Any) -> float:
    """A number or a datetime as seconds. A datetime without a zone is read as UTC."""
    if isinstance(moment, np.datetime64):
        moment = moment.astype("datetime64[us]").item()
    if isinstance(moment, datetime):
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return _checks.finite("A time (seconds or a datetime)", moment)


def as_names(names: Any, argument: str) -> list[str]:
    """Check a list of column names or positions."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(
            f"{argument} must be a list of column names, got {shown(names)}. "
            f"For one column write {argument}=[{shown(names)}]."
        )
    return [column_name(name) for name in names]


def _as_categories(categorical: Any) -> dict[str, list[Level]]:
    if not isinstance(categorical, Mapping):
        return {
            name: [] for name in as_names(() if categorical is None else categorical, "categorical")
        }
    declared = {}
    for name, given in categorical.items():
        is_list = isinstance(given, Iterable) and not isinstance(given, str)
        levels = [plain(level) for level in given] if is_list else [given]
        valid = all(isinstance(level, str | int | float | None) for level in levels)
        if not (is_list and valid) or len(set(levels)) < len(levels):
            raise ValueError(
                f"categorical[{name!r}] must be a list of distinct strings or numbers, "
                f"got {shown(given)}."
            )
        declared[column_name(name)] = levels
    return declared


def _as_pairs(pairs: Any) -> list[list[str]]:
    is_list = isinstance(pairs, Sequence) and not isinstance(pairs, str)
    if not is_list or not all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs):
        raise TypeError(
            "interactions must be True, False or a list of (item column, context column) pairs, "
            f"got {shown(pairs)}."
        )
    return [as_names(pair, "interactions") for pair in pairs]
