"""Compiled code that is shared by equal owners, and freed some time after the last one is gone.

`jax.jit` with a static argument would keep thousands of compilations, at 15 MB a policy.
"""

import copy
import functools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax

SPARE = 96  # owners whose code outlives them; a policy is about four


class _Code(dict[Any, Any]):
    """One owner's jitted functions."""


_shared: weakref.WeakValueDictionary[Any, _Code] = weakref.WeakValueDictionary()
_recent: OrderedDict[int, _Code] = OrderedDict()
_lock = threading.Lock()


class Compiled[R]:
    """A function whose first argument is its owner: a frozen dataclass that decides the code."""

    def __init__(self, function: Callable[..., R], options: dict[str, Any]) -> None:
        self._function, self._options = function, options

    def __call__(self, owner: Any, *args: Any) -> R:
        return self.of(owner)(*args)

    def of(self, owner: Any, **options: Any) -> Any:
        """The jitted function of the other arguments. `options` must be the same at every call."""
        code = _code_of(owner)
        if self not in code:
            bound = functools.partial(self._function, owner)
            code.setdefault(self, jax.jit(bound, **self._options, **options))
        return code[self]


def compiled[R](**options: Any) -> Callable[[Callable[..., R]], Compiled[R]]:
    """Like `jax.jit(static_argnums=0)`. Positions in `options` count from after the owner."""
    return lambda function: Compiled(function, options)


def _code_of(owner: Any) -> _Code:
    if (code := vars(owner).get("_code")) is not None:
        return code
    with _lock:
        # The key is a copy, since the owner itself is about to keep the code alive.
        code = _shared.setdefault(copy.copy(owner), _Code())
        _recent[id(code)] = vars(owner)["_code"] = code
        _recent.move_to_end(id(code))
        while len(_recent) > SPARE:
            _recent.popitem(last=False)
    return code
