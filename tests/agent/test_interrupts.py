"""Ctrl-C, signal handlers and forks."""

import copy
import io
import os
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from agent.helpers import ABC, UNIT, Clock, X, held, interrupted, rows

import bayesbandits as bb

LOG = pd.DataFrame({"x0": range(30), "x1": 1, "proposed": "a", "taken": "b", "reward": 2.0})
CALLS = {
    "decide": lambda agent: agent.decide(X, allowed=["a"], id="new"),
    "decide_batch": lambda agent: agent.decide_batch([X] * 9, allowed=["b"], ids=range(20, 29)),
    "observe": lambda agent: agent.observe(8, taken="c", reward=1.0, event_id=1, reason="rule"),
    "observe_batch": lambda agent: agent.observe_batch(
        [*range(12), 0], taken=["a"] * 13, reward=np.arange(13.0), event_id=range(13), time=5
    ),
    "fit": lambda agent: agent.fit(LOG),
    "add_action": lambda agent: agent.add_action("d"),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CALLS)
def test_an_interrupted_call_happened_wholly_or_not_at_all(name):
    """Half of the windows have closed, so a timed batch also revises what they taught."""
    clock, rng = Clock(), np.random.default_rng(0)
    settings = {"reward_window": 10, "default_reward": 0, "clock": clock, "max_pending": 12}
    start = bb.Agent(bb.LinTS(reward=UNIT), ABC, seed=0, **settings)
    for clock.now in (0, 4):
        start.decide_batch([X] * 6, allowed=["a"], ids=np.arange(6) + 6 * (clock.now > 0))
    clock.now = 12
    before, done = held(start), copy.deepcopy(start)
    lines = interrupted(lambda: CALLS[name](done), after=10**9)
    after, outcomes = held(done), set()
    assert after != before
    for line in [*rng.integers(1, lines, 14), *range(lines - 16, lines)]:
        agent = copy.deepcopy(start)
        interrupted(lambda agent=agent: CALLS[name](agent), after=line)
        agent.save(file := io.BytesIO())
        saved = bb.Agent.load(io.BytesIO(file.getvalue()), clock=clock)
        assert held(agent) == held(saved) in (before, after)
        outcomes.add(is_undone := held(agent) == before)
        if is_undone:
            CALLS[name](agent)
            assert held(agent) == after
    assert outcomes == {True, False}


def test_a_signal_handler_can_save_in_the_middle_of_a_call_and_do_nothing_else():
    agent, file = bb.Agent(bb.LinTS(reward=UNIT), ABC, seed=0), io.BytesIO()
    first, second = agent.decide_batch([X, X])

    class Interrupting(float):
        def __float__(self):
            agent.save(file)
            with pytest.raises(RuntimeError, match="signal handler"):
                agent.decide(X)
            return 2.0

    agent.observe_batch([first, second], taken=["a", "a"], reward=[1.0, Interrupting(2)])
    assert rows(agent, "reward")["a"] == [1, 2]
    assert bb.Agent.load(io.BytesIO(file.getvalue())).log().status.tolist() == ["pending"] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_refused_at_once():
    agent = bb.Agent(bb.Uniform(), ABC)
    agent.decide(X)
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        refusals = 0
        for one in (agent, bb.Agent(bb.Uniform(), ABC)):
            try:
                one.decide(X)
            except RuntimeError as error:
                refusals += "spawn" in str(error)
        os._exit(refusals)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def test_copies_sent_to_other_processes_issue_ids_of_their_own(monkeypatch):
    sent = pickle.dumps(bb.Agent(bb.Uniform(), ABC, seed=0))
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert pickle.loads(sent).decide().id != pickle.loads(sent).decide().id
