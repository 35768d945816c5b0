"""How the package uses JAX: precision, random keys, pytrees, traces and native routines."""

from bayesbandits._backend.compiling import compiled
from bayesbandits._backend.devices import (
    argument_buffer,
    fused,
    has_started,
    inline,
    inline_cpu,
    on_cpu,
    once,
    one_blas_thread,
    over_runs,
    platform,
)
from bayesbandits._backend.keys import as_key, default_key, seed_words
from bayesbandits._backend.precision import float64
from bayesbandits._backend.pytrees import (
    at_block,
    embedded,
    pick,
    pytree,
    select,
    static,
    to_numpy,
    with_block,
)
from bayesbandits._backend.traces import (
    Trace,
    compilation_token,
    is_numpyros,
    mapped,
    numpyro_alone,
)

__all__ = [
    "Trace",
    "argument_buffer",
    "as_key",
    "at_block",
    "compilation_token",
    "compiled",
    "default_key",
    "embedded",
    "float64",
    "fused",
    "has_started",
    "inline",
    "inline_cpu",
    "is_numpyros",
    "mapped",
    "numpyro_alone",
    "on_cpu",
    "once",
    "one_blas_thread",
    "over_runs",
    "pick",
    "platform",
    "pytree",
    "seed_words",
    "select",
    "static",
    "to_numpy",
    "with_block",
]
