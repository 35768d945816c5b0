"""How far each past decision was learned, in eight bytes a decision."""

from collections.abc import Iterable
from hashlib import blake2s

import numpy as np

# What is remembered of a decision. A later state only ever replaces an earlier one.
UNSEEN, EXPIRED, EXPIRED_WITH_COMPLIANCE, COMPLIANCE, COMPLETE = range(-1, 4)

_STATE_BITS = np.uint64(3)
_MERGE_EVERY = 4096


def key_of(decision_id: str) -> int:
    """A 62-bit hash of an id, equal in every process, with two low bits free for the state."""
    return int.from_bytes(_digest(decision_id), "little") & ~3


def keys_of(ids: Iterable[str]) -> np.ndarray:
    """`key_of` for many ids."""
    return np.frombuffer(b"".join(map(_digest, ids)), dtype="<u8") & ~_STATE_BITS


def _digest(text: str) -> bytes:
    return blake2s(text.encode("utf-8", "surrogatepass")).digest()[:8]


class Memory:
    """A map from hashed ids to states that holds at least the latest `capacity`.

    New keys gather in a dict and are merged into a sorted array. When that is full it replaces
    the previous one, whose keys are forgotten.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.recent: dict[int, int] = {}
        self.young = np.empty(0, dtype=np.uint64)
        self.old = np.empty(0, dtype=np.uint64)

    def add(self, key: int, state: int) -> None:
        """Remember one key."""
        self.recent[key] = max(state, self.recent.get(key, state))
        if len(self.recent) >= min(_MERGE_EVERY, self.capacity):
            self._merge(self._recent_array())
            self.recent = {}

    def add_many(self, keys: np.ndarray, states: np.ndarray | int) -> None:
        """Remember many keys: all of them, even if they are more than `capacity`."""
        if len(keys):
            packed = keys | np.asarray(states).astype(np.uint64)
            packed.sort()
            self._merge(packed)

    def get(self, key: int) -> int:
        """The state of one key."""
        state = self.recent.get(key, UNSEEN)
        for stored in (self.young, self.old):
            at = stored.searchsorted(np.uint64(key | 3), side="right")
            if at and int(stored[at - 1]) & ~3 == key:
                state = max(state, int(stored[at - 1]) & 3)
        return state

    def get_many(self, keys: np.ndarray) -> np.ndarray:
        """The states of many keys."""
        states = np.full(len(keys), UNSEEN)
        for stored in (self._recent_array(), self.young, self.old):
            if len(stored):
                found = stored[stored.searchsorted(keys | _STATE_BITS, side="right") - 1]
                state = np.where(
                    found & ~_STATE_BITS == keys, (found & _STATE_BITS).astype(int), -1
                )
                states = np.maximum(states, state)
        return states

    def export(self) -> dict[str, np.ndarray]:
        """The arrays that `restore` takes."""
        return {"recent": self._recent_array(), "young": self.young, "old": self.old}

    def restore(self, recent: np.ndarray, young: np.ndarray, old: np.ndarray) -> None:
        """Take over what another memory exported."""
        if any(part.dtype != np.uint64 or part.ndim != 1 for part in (recent, young, old)):
            raise ValueError("the remembered ids are not lists of 64-bit keys")
        self.recent = {packed & ~3: packed & 3 for packed in recent.tolist()}
        self.young, self.old = young, old

    def _recent_array(self) -> np.ndarray:
        packed = (key | state for key, state in self.recent.items())
        return np.sort(np.fromiter(packed, dtype=np.uint64))

    def _merge(self, packed: np.ndarray) -> None:
        if len(self.young) >= self.capacity:
            self.old, self.young = self.young, packed
        else:
            fewer, more = sorted((self.young, packed), key=len)
            self.young = np.insert(more, more.searchsorted(fewer), fewer) if len(fewer) else more
