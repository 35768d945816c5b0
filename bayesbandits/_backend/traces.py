"""What compiled code is keyed on."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core


class Snapshot:
    """A function as it was when traced, equal to any other that computes the same thing.

    Compilation caches are keyed on snapshots, so a user's function is compiled once however
    often it is defined, and again as soon as it, a helper or a global that it reads changes.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        self._run = core.jaxpr_as_fun(traced)
        self._structure = jax.tree.structure(shapes)
        digest = hashlib.sha256(f"{traced}{self._structure}".encode())
        pending = [traced]
        while pending:
            jaxpr = pending.pop()
            for constant in jaxpr.consts:
                is_key = jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key)
                digest.update(np.array(jax.random.key_data(constant) if is_key else constant).data)
            pending.extend(core.subjaxprs(jaxpr))
        self.digest = digest.hexdigest()

    def __call__(self, *args: Any) -> Any:
        return jax.tree.unflatten(self._structure, self._run(*jax.tree.leaves(args)))

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self.digest == other.digest


def compilation_token(*parts: Any) -> object:
    """None for the package's own frozen objects; otherwise a token that equals nothing else.

    A user's object may hold code that has since been edited, so it never shares a compilation.
    """
    own = all(
        type(part).__module__.startswith("bayesbandits.") and getattr(part, "shareable", True)
        for part in parts
    )
    return None if own else object()
