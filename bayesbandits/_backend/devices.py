"""Where and how compiled code runs. Without `native`, the answers are the same, more slowly."""

import contextlib
import functools
import importlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

try:
    native: Any = importlib.import_module("bayesbandits._backend.native")
except ImportError:  # this JAX has moved what it uses
    native = None
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


def fused[R](function: Callable[..., R]) -> Callable[..., R]:
    """`function`, as one routine if it is small and plain enough. Use it inside `jax.jit`."""
    jitted = jax.jit(function, inline=True)

    def call(*args: Any) -> R:
        return (native.as_one_routine(jitted, *args) if native and on_cpu() else jitted)(*args)

    return call


def once[T](value: T) -> T:
    """`value`, computed once and stored. XLA would work it out again inside each of its uses."""
    return jax.lax.optimization_barrier(value)


def over_runs[R](function: Callable[..., R], *runs: Any) -> R:
    """Map over a leading axis: in turn on the CPU, side by side on an accelerator."""
    if on_cpu():
        return jax.lax.map(lambda run: function(*run), runs)
    return jax.vmap(function)(*runs)


@functools.cache
def inline_cpu() -> Any:
    """A CPU device of our own that computes in the calling thread.

    JAX's own hands each call to a worker thread, which takes several times as long as a live
    decision does, and can be told otherwise only by a global setting.
    """
    return native.synchronous_cpu() if native else jax.devices("cpu")[0]


def argument_buffer(size: int) -> tuple[np.ndarray, Any]:
    """Zeros to fill again before each compiled call on `inline_cpu`, and what to pass for them.

    Where it can be, that is a JAX array over the same memory, which spares each call a transfer.
    """
    spare = np.zeros(size + 8)
    host = spare[-spare.ctypes.data % 64 // 8 :][:size]
    return host, native.shared(host, inline_cpu()) if native else host


def has_started() -> bool:
    """Whether JAX has run in this process, as far as can be told. After that, forks hang."""
    return inline_cpu.cache_info().currsize > 0 or bool(native and native.has_started())


def inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run a call in float64 on `inline_cpu`, whatever accelerators there are."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.enable_x64(True), jax.default_device(inline_cpu()):
            return function(*args, **kwargs)

    return scoped


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep NumPy to the calling thread: on small matrices its others only spin.

    The limit is the whole process's, so it lasts until the last thread that asked is done.
    """
    with _blas_lock:
        _blas_limits.append(None if _blas_limits else _blas().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            if (limit := _blas_limits.pop()) is not None:
                limit.restore_original_limits()


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def platform() -> str:
    """The kind of device that JAX computes on here, such as "cpu" or "gpu"."""
    device = jax.config.jax_default_device or jax.default_backend()
    return getattr(device, "platform", device)


def on_cpu() -> bool:
    """Whether what is being traced will run on a CPU."""
    return platform() == "cpu"
