"""One input column, and what the user said about the columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.data.cells import plain
from bayesbandits.data.messages import shown
from bayesbandits.data.tables import (
    as_names,
    column_name,
)

Level = str | int | float | None

OTHER = "<other>"


@dataclass
class Rules:
    """What the user said about the columns, checked. `bb.Agent` documents the arguments.

    Attributes:
        categorical: Columns declared to be categories, each with the levels declared for it.
        allow_missing: The numeric columns that may be missing, or True for all.
        max_categories: The most levels that a column keeps apart.
    """

    categorical: Any = None
    allow_missing: Any = False
    max_categories: int = 200

    def __post_init__(self) -> None:
        self.categorical = _as_categories(self.categorical)
        if not isinstance(self.allow_missing, bool):
            self.allow_missing = as_names(self.allow_missing, "allow_missing")
        self.max_categories = _checks.count("max_categories", self.max_categories)

    def may_miss(self, column: "Column") -> bool:
        """Whether a numeric column may hold missing values."""
        allowed = self.allow_missing
        return column.is_added or (allowed if isinstance(allowed, bool) else column.name in allowed)


@dataclass(frozen=True)
class Column:
    """One input column.

    Attributes:
        name: As in the user's data.
        levels: The categories in code order (None stands for missing), or None for a number.
        reserved: How many one-hot features the levels have, spare ones included.
        centre: The median of the first numbers, which stands in for a missing one.
        gaps: Whether it was ever read as NaN, so that a number needs an indicator.
        sample: The numbers so far, while `centre` still follows them.
        is_open: Whether only blanks have been seen, so that it may still turn out to be text.
        is_added: Whether it came after the first data. Its features are then 0 where it is
            missing, as they are in every row that was learned before.
        slots: How many ids a cell may hold: 0 for none, 1 for a level past those listed, and more
            for a bag. The listed levels are ids too where none is `reserved`.
    """

    name: str
    levels: tuple[Level, ...] | None = None
    reserved: int = 0
    centre: float = 0.0
    gaps: bool = False
    sample: tuple[float, ...] | None = None
    is_open: bool = False
    is_added: bool = False
    slots: int = 0

    @property
    def has_bags(self) -> bool:
        """Whether its cells are bags of tokens."""
        return self.slots > 1

    @cached_property
    def codes(self) -> dict[Level, int] | None:
        """The code of each level."""
        return None if self.levels is None else {v: k for k, v in enumerate(self.levels)}

    @cached_property
    def is_text(self) -> bool:
        """Whether no level is a number."""
        return all(isinstance(level, str | None) for level in self.levels or ())

    def decode(self, raw: np.ndarray) -> np.ndarray:
        """The user's values behind what was read."""
        if self.levels is None:
            return raw
        codes = np.where(raw < len(self.levels), raw, -1).astype(int)
        return np.array([*self.levels, None], object)[codes]


def _as_categories(categorical: Any) -> dict[str, list[Level]]:
    if not isinstance(categorical, Mapping):
        names = as_names(() if categorical is None else categorical, "categorical")
        return {name: [] for name in names}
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
