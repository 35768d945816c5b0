"""The pieces that errors and warnings are made of."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def shown(value: Any) -> str:
    """A repr short enough for an error message."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def listed(values: Iterable[Any]) -> str:
    """The first few of some values, for an error message."""
    values = list(values)
    more = f", ... ({len(values)} in all)" if len(values) > 12 else ""
    return "[" + ", ".join(map(shown, values[:12])) + more + "]"


def warn(message: str) -> None:
    """Warn at the line of the user's code that made the call."""
    warnings.warn(message, skip_file_prefixes=(_PACKAGE,))
