"""Ids and tokens: levels that are too many to list, and so are known by a hash of their text.

A cell that holds several is a bag. It is kept as its JSON: a list of tokens, or an object of
tokens and their values. An error raised here continues a sentence that names the cell.
"""

import ast
import contextlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from typing import Any

import numpy as np

from bayesbandits.data.cells import as_number, as_text, is_blank, plain, spelling, unpadded
from bayesbandits.data.messages import shown

KEY_BITS = 34
FIRST_KEY = 2**KEY_BITS  # so no key is taken for the code of a listed level
MOST_TOKENS = 4096  # in one cell
MOST_NAMES = 2**15
MISSING = "<missing>"
EMPTY = "[]"


def key_of(level: Any, is_free: bool = True) -> int:
    """The key of a level. In free text, "Paris " and "paris" have one."""
    if type(level) is not str:
        level = MISSING if level is None else as_text(level)
    if is_free and not (level.isascii() and level == level.strip().lower()):
        level = spelling(level)
    digest = blake2b(unpadded(level or MISSING).encode(errors="surrogatepass"), digest_size=8)
    return FIRST_KEY | int.from_bytes(digest.digest()) >> 64 - KEY_BITS


def is_bag(cell: Any) -> bool:
    """Whether a cell holds several values, perhaps as the text that a file makes of them."""
    cell = _from_text(cell)
    is_array = getattr(cell, "ndim", 0) == 1 or hasattr(cell, "tocoo")
    return is_array or isinstance(cell, list | tuple | set | frozenset | Mapping)


def as_vector(cell: Any) -> np.ndarray | None:
    """The numbers in a cell that holds floats, such as an embedding; otherwise None."""
    cell = _from_text(cell)
    if isinstance(cell, list | tuple):
        is_vector = any(isinstance(value, float | np.floating) for value in cell)
        return np.array(cell, dtype=object) if is_vector else None
    is_vector = hasattr(cell, "__array__") and cell.ndim == 1 and cell.dtype.kind in "fb"
    return np.asarray(cell) if is_vector and len(cell) else None


def as_bag(cell: Any) -> str:
    """The JSON of a list or set of tokens, of a dict of their values, or of a sparse row."""
    if type(cell) is not list:
        cell = _from_text(cell)
        if hasattr(cell, "tocoo"):
            row = cell.tocoo(copy=True)
            row.sum_duplicates()
            cell = dict(zip(row.coords[-1].tolist(), row.data.tolist(), strict=True))
        elif isinstance(cell, set | frozenset):
            cell = sorted(cell, key=str)
        elif not is_bag(cell):
            cell = [] if is_blank(cell) else [cell]
    if len(cell) > MOST_TOKENS:
        raise ValueError(
            f"holds {len(cell):,} tokens. Keep to the {MOST_TOKENS:,} that matter most."
        )
    tokens = cell if type(cell) is list else list(cell)
    if not set(map(type, tokens)) <= {str, int}:
        tokens = list(map(plain, tokens))
        if wrong := [token for token in tokens if type(token) not in (str, int)]:
            raise ValueError(f"holds the token {shown(wrong[0])}. A token is text or an integer.")
    if not isinstance(cell, Mapping):
        return json.dumps(tokens)
    values = [as_number(plain(value)) for value in cell.values()]
    return json.dumps({t: v for t, v in zip(tokens, values, strict=True) if abs(v) > 0})


@lru_cache(maxsize=4096)
def contents(bag: str) -> tuple[dict[int, Any], np.ndarray]:
    """A bag's m distinct tokens by key, and their keys and values (2, m). Repeats add up."""
    parsed = json.loads(bag)
    keys = list(map(key_of, parsed))
    tokens, values = dict(zip(keys, parsed, strict=True)), Counter[int]()
    if type(parsed) is list and len(tokens) == len(keys):
        return tokens, np.array([keys, [1.0] * len(keys)], dtype=float)
    for key, token in zip(keys, parsed, strict=True):
        values[key] += 1 if type(parsed) is list else parsed[token]
    return tokens, np.array([list(values), list(values.values())], dtype=float)


def remember(names: dict[int, Any], found: Iterable[tuple[int, Any]]) -> None:
    """Note what some keys stand for. Past a bound the older half go, to return if they recur."""
    for key, level in found:
        names.setdefault(key, level)
    if len(names) > MOST_NAMES:
        for key in list(islice(names, len(names) - MOST_NAMES // 2)):
            del names[key]


def _from_text(cell: Any) -> Any:
    if isinstance(cell, str) and cell[:1] + cell[-1:] in ("[]", "{}"):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return ast.literal_eval(cell)
    return cell
