"""Cut XLA's overheads on small CPU work.

XLA runs a program as a sequence of kernels, and on the small arrays of a bandit round the hops
between them cost more than the arithmetic. It can also emit a whole call as one routine, which it
does unasked only for tiny loops. `fused` asks for that wherever it is safe and pays.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import xla_metadata_call
from jax.extend import core
from jaxlib.xla_client import make_cpu_client

MOST_WORK = 2**13  # numbers in one operation, above which XLA's vectorised kernels are faster

# What the single-routine emitter is known to handle. It has no LAPACK, sort, scatter or callback.
PRIMITIVES = frozenset(
    """abs add add_any and argmax argmin bitcast_convert_type broadcast_in_dim ceil clamp
    concatenate cond convert_element_type copy cos cumsum custom_jvp_call div dot_general
    dynamic_slice dynamic_update_slice eq erf erf_inv erfc exp expm1 floor gather ge gt
    integer_pow iota is_finite jit le log log1p logistic lt max min mul ne neg not
    optimization_barrier or pad polynomial pow random_bits random_fold_in random_split
    random_unwrap random_wrap reduce_and reduce_max reduce_min reduce_or reduce_sum rem reshape
    rsqrt select_n shift_left shift_right_logical sign sin slice split sqrt square squeeze stack
    stop_gradient sub tanh transpose unstack while xor""".split()  # noqa: SIM905
)


def fused[R](function: Callable[..., R]) -> Callable[..., R]:
    """`function`, as one routine if it is small and plain enough. Use it inside `jax.jit`."""
    traced = jax.jit(function, inline=True)

    def call(*args: Any) -> R:
        if not on_cpu() or not _is_plain(traced.trace(*args).jaxpr):
            return traced(*args)
        return xla_metadata_call(traced, xla_cpu_small_call="true", inlineable="false")(*args)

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
    client: Any = make_cpu_client(asynchronous=False)
    return client.devices()[0]


def inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run a call in float64 on `inline_cpu`, whatever accelerators there are."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.enable_x64(True), jax.default_device(inline_cpu()):
            return function(*args, **kwargs)

    return scoped


def platform() -> str:
    """The kind of device that JAX computes on here, such as "cpu" or "gpu"."""
    device = jax.config.jax_default_device or jax.default_backend()
    return getattr(device, "platform", device)


def on_cpu() -> bool:
    """Whether what is being traced will run on a CPU."""
    return platform() == "cpu"


def _is_plain(jaxpr: Any) -> bool:
    for equation in jaxpr.eqns:
        name, inner = equation.primitive.name, list(core.jaxprs_in_params(equation.params))
        worked = equation.invars if name == "dot_general" else equation.outvars
        size = max((math.prod(var.aval.shape) for var in worked), default=0)
        is_small = size <= MOST_WORK or inner or name == "dynamic_update_slice"
        if name not in PRIMITIVES or not is_small or not all(map(_is_plain, inner)):
            return False
    return True
