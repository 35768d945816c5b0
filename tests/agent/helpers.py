"""Shared by the agent's tests. They keep to a few policies and shapes, since compiling is slow."""

import contextlib
import json
import os
import sys

import jax
import numpy as np

import bayesbandits as bb
from bayesbandits.agent.storage import saving

PACKAGE = os.path.dirname(bb.__file__)
ABC = ["a", "b", "c"]
X = np.array([0.5, -1.0])
ITEMS = np.array([[1.0, 0.0], [0.0, 1.0], [0.5, 0.5]])
UNIT = bb.models.linear(prior_scale=1.0, noise_scale=1.0)


class Clock:
    def __init__(self, now=0.0):
        self.now = now

    def __call__(self):
        return self.now


def frozen(agent):
    """All of an agent's state, in a form that can be compared."""
    meta, arrays = saving.pack(agent._keeper)
    return json.dumps(meta), {name: (a.shape, a.tobytes()) for name, a in arrays.items()}


def rows(agent, model):
    """The outcomes that each action's block of a model has learned."""
    return {action: one.rows.y.tolist() for action, one in agent.posterior(model).items()}


def play(agent, steps):
    """Rounds with overrides and missing rewards, the same for the same step numbers.

    Each step's feedback goes to the oldest pending decision, so some are always left pending.
    """
    actions = []
    for step in steps:
        rng = np.random.default_rng(step)
        actions.append(agent.decide(rng.normal(size=2), id=step).action)
        if step >= 3:
            ledger = agent._state.ledger
            row = ledger.find(str(step - 3))
            proposed = ledger.menus[row].labels[ledger.read(row)[0].action]
            taken = proposed if step % 4 else ["a", bb.BLOCKED][step % 8 // 4]
            reward = rng.normal() + (taken == "b") * (1 + ledger.contexts[row, 0])
            agent.observe(step - 3, taken=taken, reward=reward if step % 7 else None)
    return actions


def assert_same_beliefs(first, second, **inputs):
    """Equal up to the tolerance at which Newton's method stops."""
    left, right = first.predict(**inputs), second.predict(**inputs)
    np.testing.assert_allclose(left, right, atol=1e-3)


def held(agent):
    """What an agent has been told and has learned, apart from its random stream."""
    return agent.stats, agent.log().to_csv(), rows(agent, "reward")


@contextlib.contextmanager
def jax_settings_kept():
    """A tracer can raise just before a `with` exits, and leave its setting to later tests."""
    with jax.enable_x64(jax.config.jax_enable_x64), jax.default_device(None):
        yield


def interrupted(call, after):
    """Press Ctrl-C at a line of the package's code, if the call gets so far. Returns the count."""
    count = 0

    def trace(frame, kind, _):
        nonlocal count
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        count += kind == "line"
        if count == after and kind == "line":
            raise KeyboardInterrupt
        return trace

    with contextlib.suppress(KeyboardInterrupt), jax_settings_kept():
        sys.settrace(trace)
        try:
            call()
        finally:
            sys.settrace(None)
    return count
