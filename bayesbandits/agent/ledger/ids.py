"""Decision ids, and how far each past decision was learned, in eight bytes a decision."""

import math
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2s
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.data.cells import unpadded

# What is remembered of a decision. A later state only ever replaces an earlier one.
UNSEEN, EXPIRED, EXPIRED_WITH_COMPLIANCE, COMPLIANCE, COMPLETE = range(-1, 4)

_ISSUED = re.compile(r"d([0-9a-f]{12})-(0|[1-9a-f][0-9a-f]{0,14})-([0-9a-f]{8})")
_STATE_BITS = np.uint64(3)
_KEY_BITS = 2**64 - 4


def new_stream() -> int:
    """A prefix for ids. It never comes from the seed: two agents with one seed are two agents."""
    return int.from_bytes(os.urandom(6))


def issued_id(stream: int, serial: int, check: int) -> str:
    """The id of an agent's own decision, which is never stored: it is made again from its parts.

    `check` is a checksum of the inputs and the action. An agent restarted from an older file
    counts the same serials again, and must not take feedback meant for their first use.
    """
    return f"d{stream.to_bytes(6).hex()}-{serial:x}-{check.to_bytes(4).hex()}"


def parts_of(id: str) -> tuple[int, int, int] | None:
    """The inverse of `issued_id`; None for any other id."""
    found = _ISSUED.fullmatch(id)
    return None if found is None else (int(found[1], 16), int(found[2], 16), int(found[3], 16))


def issued_key(stream: Any, serial: Any, check: Any) -> Any:
    """`key_of` an issued id from its parts, which are integers or arrays of uint64."""
    mixed = stream * 0x9E3779B97F4A7C15 + serial * 0xC2B2AE3D27D4EB4F + check * 0x165667B19E3779F9
    return (mixed << 2) & _KEY_BITS


def key_of(id: str) -> int:
    """A 62-bit hash of an id, equal in every process, with two low bits free for the state."""
    if id[0] == "d" and (parts := parts_of(id)):
        return issued_key(*parts)
    return text_key(unpadded(id) if id[0] == "0" else id)


def text_key(text: str) -> int:
    """A 62-bit hash of any text."""
    return (
        int.from_bytes(blake2s(text.encode("utf-8", "surrogatepass")).digest()[:8], "little") & ~3
    )


def keys_of(ids: Iterable[str], key: Any = key_of) -> np.ndarray:
    """The keys of many ids."""
    return np.fromiter(map(key, ids), dtype=np.uint64)


@lru_cache(maxsize=32)
def factors(count: int) -> np.ndarray:
    """Odd 64-bit numbers to hash the columns of a table with."""
    return keys_of(map(str, range(count)), text_key) | np.uint64(1)


def row_hashes(array: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row of floats or booleans (n, ...)."""
    rows = np.ascontiguousarray(array).reshape(len(array), math.prod(array.shape[1:]))
    words: Any = rows.view(np.uint8 if array.dtype == bool else np.uint32)
    return words @ factors(words.shape[1])


class KeyStates(NamedTuple):
    """A map from keys to states, as two sorted arrays. Adding to it gives a new one."""

    young: np.ndarray = np.empty(0, dtype=np.uint64)
    old: np.ndarray = np.empty(0, dtype=np.uint64)

    def adding(self, keys: np.ndarray, states: Any, capacity: int) -> "KeyStates":
        """This map and all of `keys`. It holds at least the latest `capacity`."""
        if not len(keys):
            return self
        packed = keys | np.asarray(states).astype(np.uint64)
        packed.sort()
        if len(self.young) >= capacity:
            return KeyStates(packed, self.young)
        fewer, more = sorted((self.young, packed), key=len)
        merged = np.insert(more, more.searchsorted(fewer), fewer) if len(fewer) else more
        return KeyStates(merged, self.old)

    def get(self, keys: Any) -> Any:
        """The state of one uint64 key, or of each in an array."""
        states: Any = UNSEEN
        for stored in self:
            if len(stored):
                found = stored[stored.searchsorted(keys | _STATE_BITS, side="right") - 1] ^ keys
                states = np.maximum(states, (found <= _STATE_BITS) * (found.astype(int) + 1) - 1)
        return states if np.ndim(keys) == np.ndim(states) else np.full(len(keys), UNSEEN)
