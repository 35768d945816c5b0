"""All that the package asks of JAX and XLA beyond their public interface. It only buys speed.

XLA runs a program as a sequence of kernels, and on the small arrays of a bandit round the hops
between them cost more than the arithmetic. It can also emit a whole call as one routine, which it
does unasked only for tiny loops. `as_one_routine` asks for that wherever it is safe and pays.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax._src import xla_bridge
from jax.experimental.xla_metadata import xla_metadata_call
from jax.extend import core
from jaxlib.xla_client import make_cpu_client

MOST_WORK = 2**13  # numbers in one operation, above which XLA's vectorised kernels are faster
# A matrix times a vector may have 8 times as many, as memory limits it either way.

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


def as_one_routine[R](jitted: Any, *args: Any) -> Callable[..., R]:
    """A jitted function as one CPU routine, if on these arguments it is small and plain enough."""
    if not _is_plain(jitted.trace(*args).jaxpr):
        return jitted
    return xla_metadata_call(jitted, xla_cpu_small_call="true", inlineable="false")


def synchronous_cpu() -> Any:
    """A new CPU device that computes in the calling thread."""
    client: Any = make_cpu_client(asynchronous=False)
    return client.devices()[0]


def shared(host: Any, device: Any) -> Any:
    """An array on a synchronous CPU that sees every later write to `host`; or else `host`."""
    array = jax.device_put(host, device, may_alias=True)
    return array if array.unsafe_buffer_pointer() == host.ctypes.data else host


def has_started() -> bool:
    """Whether JAX has set up its devices. It takes no lock, so a forked child may ask."""
    return bool(xla_bridge._backends)


def _is_plain(jaxpr: Any) -> bool:
    for equation in jaxpr.eqns:
        name, inner = equation.primitive.name, list(core.jaxprs_in_params(equation.params))
        worked = equation.invars if name == "dot_general" else equation.outvars
        size = max((math.prod(var.aval.shape) for var in worked), default=0)
        is_matvec = name == "dot_general" and any(var.aval.ndim == 1 for var in worked)
        is_small = (
            size <= MOST_WORK * (8 if is_matvec else 1) or inner or name == "dynamic_update_slice"
        )
        if name not in PRIMITIVES or not is_small or not all(map(_is_plain, inner)):
            return False
    return True
