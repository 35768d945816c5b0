"""Any sequence of calls, good and bad, against a plain model of what should have been learned."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from agent.helpers import ABC, ITEMS, UNIT, Clock, X, frozen, interrupted, rows
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

import bayesbandits as bb

GOOD_ROW = {"x0": [1.0], "x1": [1.0], "proposed": ["a"], "taken": ["a"], "reward": [1.0]}
BAD_CALLS = {
    "row 0, is infinite": lambda a, d: a.decide([np.inf, 0]),
    "row 0, is missing": lambda a, d: a.decide({"x0": None, "x1": 0}),
    "has 3 columns": lambda a, d: a.decide(np.ones(3)),
    "must be one row": lambda a, d: a.decide(np.ones((2, 2))),
    "context is missing": lambda a, d: a.decide(),
    "takes no candidates": lambda a, d: a.decide(X, candidates=ITEMS),
    "allowed is empty": lambda a, d: a.decide(X, allowed=[]),
    "allowed names 'fax'": lambda a, d: a.decide(X, allowed=["fax"]),
    "is a mask of 1": lambda a, d: a.decide(X, allowed=[True]),
    "has been used before": lambda a, d: a.decide(X, id=d.id),
    "k is 9, but only": lambda a, d: a.decide_top(9, X),
    "row 1, holds the text '1,5'": lambda a, d: a.decide_batch([[1, 2], ["1,5", 2]]),
    "Row 1: allowed is empty": lambda a, d: a.decide_batch([X, X], allowed=[["a"], []]),
    "knows no decision with the id 'nope'": lambda a, d: a.observe("nope", taken="a"),
    "not the JSON of a decision": lambda a, d: a.observe(d.to_json()[:-9], taken="a"),
    "an id is text or an integer": lambda a, d: a.observe(None, taken="a"),
    "taken names 'fax'": lambda a, d: a.observe(d, taken="fax"),
    "taken must be an action, got True": lambda a, d: a.observe(d, taken=True),
    "reward is infinite": lambda a, d: a.observe(d, taken="a", reward=np.inf),
    "reward holds the text": lambda a, d: a.observe(d, taken="a", reward="1"),
    "taken_features is for candidates": lambda a, d: a.observe(d, taken_features=X),
    "Report 1: This agent knows no": lambda a, d: a.observe_batch([d, "nope"], taken=bb.UNKNOWN),
    "an element for each": lambda a, d: a.observe_batch([d], reward=[1, 2]),
    "holds the action 'fax'": lambda a, d: a.fit(GOOD_ROW | {"taken": ["fax"]}),
    "already has the action": lambda a, d: a.add_action("a"),
    "action names 'fax'": lambda a, d: a.retire_action("fax"),
    "model must be one of": lambda a, d: a.posterior("price"),
    "does not exist": lambda a, d: a.save(Path(tempfile.gettempdir(), "no", "such", "folder", "f")),
}


def refuse(agent, message, call):
    before = frozen(agent)
    with pytest.raises((ValueError, TypeError, OSError), match=re.escape(message)):
        call()
    assert frozen(agent) == before


@pytest.mark.parametrize("message", BAD_CALLS)
def test_each_bad_call_has_its_own_message_and_changes_nothing(message):
    agent = bb.Agent(bb.LinTS(reward=UNIT), ABC, seed=0)
    decision = agent.decide(X)
    refuse(agent, message, lambda: BAD_CALLS[message](agent, decision))


@pytest.mark.parametrize(
    ("message", "candidates"),
    [
        ("needs candidates=", None),
        ("candidates is empty", np.ones((0, 2))),
        ("must be a table", np.ones(2)),
        ("row 1, is infinite", [[1, 2], [np.inf, 2]]),
        ("has 'p' twice", pd.DataFrame(ITEMS, index=list("pqp"))),
    ],
)
def test_bad_candidates_do_not_even_fix_a_new_agents_columns(message, candidates):
    agent = bb.Agent(bb.Uniform())
    refuse(agent, message, lambda: agent.decide({"plan": "pro"}, candidates=candidates))


class Session(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.agent = bb.Agent(bb.LinTS(reward=UNIT), ABC, seed=0, clock=Clock())
        self.decisions, self.taken, self.rewards = [self.agent.decide(X)], {}, {}

    @rule(count=st.integers(1, 2))
    def decide(self, count):
        self.decisions += self.agent.decide_batch([X, -X]) if count == 2 else [self.agent.decide(X)]

    @rule(
        which=st.integers(0, 99),
        taken=st.sampled_from(["a", "b", bb.BLOCKED, bb.UNKNOWN, None]),
        reward=st.sampled_from([None, 0.0, 1.5]),
        form=st.sampled_from([lambda d: d, lambda d: d.id, bb.Decision.to_json]),
    )
    def observe(self, which, taken, reward, form):
        decision = self.decisions[which % len(self.decisions)]
        was_taken, was_paid = self.taken.get(decision.id), self.rewards.get(decision.id)

        def call():
            self.agent.observe(form(decision), taken=taken, reward=reward)

        differs = len({was_taken, taken} - {None, bb.UNKNOWN}) > 1
        if differs or len({was_paid, reward} - {None}) > 1:
            refuse(self.agent, "Conflicting", call)
        elif reward is not None and taken is None and was_taken is None:
            refuse(self.agent, "nothing says whether", call)
        else:
            call()
            if taken is not None and was_taken in (None, bb.UNKNOWN):
                self.taken[decision.id] = taken
            if reward is not None:
                self.rewards[decision.id] = reward

    @rule(line=st.integers(1, 400), which=st.integers(0, 99), reward=st.sampled_from([0.0, 1.5]))
    def interrupt_a_report(self, line, which, reward):
        id = self.decisions[which % len(self.decisions)].id
        if id not in self.taken and id not in self.rewards:
            interrupted(lambda: self.agent.observe(id, taken="a", reward=reward), after=line)
            if self.agent.log().set_index("id").status[id] == "learned":
                self.taken[id], self.rewards[id] = "a", reward

    @rule(line=st.integers(1, 600), call=st.sampled_from(["decide", "refit", "predict", "fit"]))
    def interrupt_another_call(self, line, call):
        given = {"decide": [X], "refit": [], "predict": [X], "fit": [self.agent.log()]}[call]
        interrupted(lambda: getattr(self.agent, call)(*given), after=line)
        if len(log := self.agent.log()) > len(self.decisions):  # made, but never handed over
            last = log.iloc[-1]
            fields = {"id": last.id, "action": last.proposed, "labels": self.agent.actions}
            fields |= {"allowed": None, "probabilities": None}
            self.decisions.append(bb.Decision.from_json(self.decisions[0].to_dict() | fields))

    @rule(message=st.sampled_from(list(BAD_CALLS)))
    def bad_call(self, message):
        refuse(self.agent, message, lambda: BAD_CALLS[message](self.agent, self.decisions[-1]))

    @precondition(lambda self: "d" not in self.agent.actions)
    @rule()
    def add_action(self):
        self.agent.add_action("d")

    @rule()
    def fit_own_log(self):
        self.agent.fit(self.agent.log())

    @rule()
    def save_and_load(self):
        before = frozen(self.agent)
        with tempfile.TemporaryDirectory() as folder:
            self.agent.save(Path(folder, "agent.bb"))
            self.agent = bb.Agent.load(Path(folder, "agent.bb"), clock=Clock())
        assert frozen(self.agent) == before

    def teardown(self):
        for action, learned in rows(self.agent, "reward").items():
            due = [reward for id, reward in self.rewards.items() if self.taken[id] == action]
            assert sorted(learned) == sorted(due)
        assert self.agent.log().id.tolist() == [decision.id for decision in self.decisions]


TestSession = Session.TestCase
TestSession.settings = settings(
    max_examples=25, stateful_step_count=40, deadline=None, derandomize=True, database=None
)
