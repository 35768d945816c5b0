"""Compiled code is freed, and the package works without what is private to JAX."""

import gc
import subprocess
import sys
import weakref
from dataclasses import dataclass

import jax
import pytest

from bayesbandits._backend import argument_buffer, compiled, compiling

PROGRAM = """
import sys
if sys.argv[1] == "portable":
    sys.modules["bayesbandits._backend.native"] = None
import bayesbandits as bb
from bayesbandits._backend import devices
assert (devices.native is None) == (sys.argv[1] == "portable")
agent = bb.Agent(bb.LinTS(), [0, 1, 2], seed=0)
for t in range(60):
    decision = agent.decide([t % 5])
    agent.observe(decision, taken=decision.action, reward=decision.action * (t % 5 - 2))
print(agent.log().proposed.tolist())
print(bb.simulate(bb.envs.synthetic(3, 5), bb.LinTS(), 100, 2).summary().regret.round(6).tolist())
"""


@dataclass(frozen=True)
class Shift:
    by: int


@compiled()
def shifted(shift, x):
    return x + shift.by


def test_code_is_shared_while_it_is_in_use_and_freed_later(monkeypatch):
    monkeypatch.setattr(compiling, "SPARE", 2)
    monkeypatch.setattr(compiling, "_recent", type(compiling._recent)())
    alive = Shift(0)
    code = [weakref.ref(shifted.of(owner)) for owner in (alive, Shift(1))]
    assert [shifted(Shift(by), 1) for by in range(1, 5)] == [2, 3, 4, 5]
    gc.collect()
    assert code[0]() is shifted.of(Shift(0))
    assert code[1]() is None


@pytest.mark.slow
def test_the_answers_are_the_same_without_the_native_module():
    def run(mode):
        return subprocess.check_output([sys.executable, "-c", PROGRAM, mode], text=True)

    assert run("portable") == run("native")


def test_a_compiled_call_sees_each_new_content_of_an_argument_buffer():
    with jax.enable_x64(True):
        (host, argument), total = argument_buffer(5), jax.jit(lambda a: a.sum())
        for value in (1.0, 2.5):
            host[:] = value
            assert total(argument) == 5 * value
