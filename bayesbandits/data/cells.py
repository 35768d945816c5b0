"""Single cells of a table: blanks, numbers, times, and text as files and people change it.

An error raised here continues a sentence that names the cell.
"""

import contextlib
import math
import re
import sys
import unicodedata
from datetime import UTC, datetime
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from bayesbandits import _checks
from bayesbandits.data.messages import shown

LARGEST = 1e50  # products of two columns are squared and summed, and must stay finite
_PLAIN_NUMBER = re.compile(r"\s*[+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2})?\s*")


def is_blank(value: Any) -> bool:
    """Whether a cell is None, NaN, pandas' NA or NaT, or empty text."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float | np.floating):
        return bool(value != value)
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def plain(value: Any) -> Any:
    """A NumPy or JAX scalar as the Python value that it stands for."""
    if getattr(value, "ndim", None) == 0 and value.dtype.kind not in "mM":
        return value.item()
    return value


def fold(text: str) -> str:
    """Text without its letter case and outer spaces, and with one spelling of each accent."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def spelling(text: str) -> str:
    """`fold` for words, such as "Pro " or "NEW YORK". A code, such as "aB3x", keeps its case."""
    text = unicodedata.normalize("NFKC", text).strip()
    for part in re.findall(r"[^\W_]+", text):
        is_word = part.isalpha() and part in (part.lower(), part.upper(), part.capitalize())
        if not (is_word or part.isdigit()):
            return text
    return text.casefold()


def as_text(value: Any) -> str:
    """A label or an id as it reads in a file, where 3, 3.0 and "3" cannot be told apart."""
    value = plain(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def as_parsed(value: Any) -> Any:
    """The number that a reader of files makes of text such as "001" or "1.10"; else `value`."""
    if not (isinstance(value, str) and _PLAIN_NUMBER.fullmatch(value)):
        return value
    return int(value) if value.strip().lstrip("+-").isdigit() else float(value)


def unpadded(id: str) -> str:
    """An id without the leading zeros that a CSV file or a spreadsheet would drop."""
    return id.lstrip("0") or "0" if id[0] == "0" and id.isdigit() else id


def as_number(value: Any) -> float:
    """One cell as a float, NaN for None."""
    if value is None:
        return math.nan
    if isinstance(value, str):
        raise ValueError(
            f"holds the text {shown(value)} where a number is needed. Text is never read as a "
            "number: convert it, for example with read_csv(decimal=',') or pd.to_numeric."
        )
    if not isinstance(value, Real | Decimal):
        raise ValueError(f"holds {shown(value)} where a number is needed. Convert it to one.")
    if value != value:
        return math.nan
    if abs(value) == math.inf:
        raise ValueError(f"is infinite ({value}). Values must be finite.")
    if not -LARGEST < value < LARGEST:  # type: ignore[operator]
        raise ValueError(f"holds {shown(value)}, which is too large: the limit is {LARGEST:g}.")
    return float(value)


def as_seconds(moment: Any) -> float:
    """A number, a datetime or its ISO text as seconds. One without a zone is read as UTC."""
    if isinstance(moment, str):
        with contextlib.suppress(ValueError):
            moment = datetime.fromisoformat(moment)
    if isinstance(moment, np.datetime64):
        moment = moment.astype("datetime64[us]").item()
    if isinstance(moment, datetime):
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return _checks.finite("A time (seconds or a datetime)", moment)
