"""Users' functions frozen as traces, which is what compiled code is keyed on."""

import contextlib
import functools
import hashlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import numpyro
from jax.extend import core

_NUMPYRO = threading.RLock()


class Trace:
    """A function as it was when traced, equal to any other that computes the same thing.

    Compilation caches are keyed on traces, so a user's function is compiled once however often
    it is defined, and again as soon as it, a helper or a global that it reads changes. A trace
    holds its own copy of every constant, and only the steps that its results need.

    Attributes:
        shapes: The shape and dtype of each result.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        traced, self.shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        self._jaxpr = _with_own_constants(_pruned(traced))
        self._structure = jax.tree.structure(self.shapes)

    def __call__(self, *args: Any) -> Any:
        results = core.jaxpr_as_fun(self._jaxpr)(*jax.tree.leaves(args))
        return jax.tree.unflatten(self._structure, results)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trace) and self.digest == other.digest

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the steps and the constants."""
        digest = hashlib.sha256(f"{self._jaxpr}{self._structure}".encode())
        for jaxpr in _nested(self._jaxpr):
            for constant in jaxpr.consts:
                plain = jax.random.key_data(constant) if _is_key(constant) else constant
                digest.update(np.asarray(plain).tobytes())
        return digest.hexdigest()

    def dtypes_of(self, primitive: str) -> list[Any]:
        """The dtype of the result of each use of a JAX primitive, such as "gather"."""
        steps = (step for jaxpr in _nested(self._jaxpr) for step in jaxpr.eqns)
        return [step.outvars[0].aval.dtype for step in steps if step.primitive.name == primitive]

    def reads(self, *names: str) -> Any:
        """For each result, the set of arguments that it is computed from, under these `names`."""
        sources = {var: {name} for var, name in zip(self._jaxpr.invars, names, strict=True)}

        def of(*atoms: Any) -> set[str]:
            return set().union(*(sources.get(a, ()) for a in atoms if isinstance(a, core.Var)))

        for step in self._jaxpr.eqns:
            sources |= dict.fromkeys(step.outvars, of(*step.invars))
        return jax.tree.unflatten(self._structure, map(of, self._jaxpr.outvars))


@functools.lru_cache(maxsize=32)
def mapped(trace: Trace, *in_axes: tuple[int | None, ...]) -> Callable[..., Any]:
    """`trace` under a vmap for each of `in_axes`, innermost first. The latest few stay compiled."""
    return jax.jit(functools.reduce(jax.vmap, in_axes, lambda *args: trace(*args)))


@contextlib.contextmanager
def numpyro_alone() -> Iterator[None]:
    """Run NumPyro models one thread at a time, under no outer handler, with validation on.

    NumPyro's stack of handlers and its validation switch are global to the process.
    """
    with _NUMPYRO, numpyro.validation_enabled(True), numpyro.handlers.block():
        yield


def compilation_token(*parts: Any) -> object:
    """None for the package's own frozen objects; otherwise a token that equals nothing else.

    A user's object may hold code that has since been edited, so it never shares a compilation.
    """
    own = all(
        type(part).__module__.startswith("bayesbandits.") and getattr(part, "shareable", True)
        for part in parts
    )
    return None if own else object()


def is_numpyros(part: Any) -> bool:
    """Whether `part` is one of NumPyro's classes, which no user has edited."""
    return isinstance(part, type) and part.__module__.startswith("numpyro.")


def _nested(jaxpr: Any) -> Iterator[Any]:
    yield jaxpr
    for inner in core.subjaxprs(jaxpr):
        yield from _nested(inner)


def _pruned(jaxpr: Any) -> Any:
    """`jaxpr` without the steps and constants that no result needs."""
    needed, steps = {atom for atom in jaxpr.outvars if isinstance(atom, core.Var)}, []
    for step in reversed(jaxpr.eqns):
        if needed.intersection(step.outvars):
            steps.append(step)
            needed.update(atom for atom in step.invars if isinstance(atom, core.Var))
    kept = {v: c for v, c in zip(jaxpr.constvars, jaxpr.consts, strict=True) if v in needed}
    effects = frozenset().union(*(step.effects for step in steps))
    return jaxpr.replace(
        eqns=steps[::-1], constvars=list(kept), consts=list(kept.values()), effects=effects
    )


def _with_own_constants(part: Any) -> Any:
    """`part` of a jaxpr with its arrays copied: JAX shares their memory with the user's."""
    if isinstance(part, core.Literal):
        return core.Literal(_copy(part.val), part.aval)
    if type(part) in (tuple, list):
        return type(part)(map(_with_own_constants, part))
    if not isinstance(part, core.Jaxpr):
        return part
    steps = [
        step.replace(
            invars=_with_own_constants(step.invars),
            params={name: _with_own_constants(value) for name, value in step.params.items()},
        )
        for step in part.eqns
    ]
    outvars, consts = _with_own_constants(part.outvars), list(map(_copy, part.consts))
    return part.replace(eqns=steps, outvars=outvars, consts=consts)


def _copy(constant: Any) -> Any:
    is_shared = isinstance(constant, np.ndarray | jax.Array) and not _is_key(constant)
    return np.array(constant) if is_shared and not jax.typeof(constant).weak_type else constant


def _is_key(constant: Any) -> bool:
    return jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key)
