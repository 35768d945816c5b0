"""Split runs into chunks and spread them over threads, devices or an executor."""

import concurrent.futures
import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor
from typing import Any

import jax

from bayesbandits import _checks
from bayesbandits._backend import on_cpu, platform

CPU_WIDTH = 25  # runs side by side: enough to hide each operation's overhead, and still in cache
ACCELERATOR_WIDTH = 2**14
CHUNK_BYTES = 2**28


def workers() -> int:
    """The number of this machine's cores, or of its accelerators."""
    devices = jax.local_device_count(platform())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(cores or 1, devices) if on_cpu() else devices


def chunks(runs: int, run_bytes: float, fix: str) -> list[range]:
    """Equal ranges of run numbers, so that all share one compilation. The last may overshoot."""
    _checks.fits_in_memory("A single run", run_bytes * min(runs, workers()), fix)
    if on_cpu():
        widest = min(CPU_WIDTH, CHUNK_BYTES // run_bytes)
    else:  # half of its memory is left for the work in a refit
        memory = (jax.local_devices(backend=platform())[0].memory_stats() or {}).get(
            "bytes_limit", 2**33
        )
        widest = min(ACCELERATOR_WIDTH, memory // (2 * run_bytes))
    widest = max(1, int(widest))
    count = -(-runs // (widest * workers())) * workers()
    width = -(-runs // count)
    return [range(first, first + width) for first in range(0, runs, width)]


def spread[T](
    task: Callable[[range], T], parts: Sequence[range], executor: Executor | None
) -> Generator[T, None, None]:
    """`task(part)` for each part, in order. Each runs in float64, on the devices in turn."""
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, got {executor!r}. "
            "For Dask, pass client.get_executor()."
        )
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise ValueError(
            "executor forks its processes, and JAX hangs in a forked one. Pass "
            "ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
        )
    # A second chunk keeps a core busy while the first waits for Python, unless runs are huge.
    threads = workers() * (2 if on_cpu() and len(parts[0]) > 1 else 1)
    pool = executor or concurrent.futures.ThreadPoolExecutor(threads)
    kind = None if executor else platform()  # another machine uses whatever it has
    futures = [pool.submit(_on_device, task, part, kind, i) for i, part in enumerate(parts)]
    try:
        for future in futures:
            yield future.result()
    finally:
        for future in futures:
            future.cancel()
        if executor is None:
            pool.shutdown(wait=False)


def _on_device(task: Callable[[range], Any], part: range, kind: str | None, index: int) -> Any:
    devices = jax.local_devices(backend=kind)
    with jax.enable_x64(True), jax.default_device(devices[index % len(devices)]):
        return task(part)
