"""Columns that gain levels, have gaps, or come later."""

import io

import numpy as np
import pandas as pd
import pytest
from agent.helpers import ABC, UNIT

import bayesbandits as bb


def reloaded(agent):
    agent.save(file := io.BytesIO())
    return bb.Agent.load(io.BytesIO(file.getvalue()))


def told(agent, contexts, rewards):
    for context, reward in zip(contexts, rewards, strict=True):
        agent.observe(agent.decide(context), taken="a", reward=reward)
    return agent


@pytest.mark.parametrize("first", [-999, None])
def test_a_gap_is_the_centre_whatever_came_first_and_earlier_gaps_follow(first):
    ages = [first, None, 41, 38, None, 40, 43, 39, 37, None]
    agent = bb.Agent(bb.LinTS(reward=UNIT), ["a"], allow_missing=True)
    agent = told(agent, ({"age": age} for age in ages[:5]), range(5))
    x = told(reloaded(agent), ({"age": age} for age in ages[5:]), range(5)).posterior()["a"].rows.x
    assert x[:, 1].tolist() == [age is None for age in ages]
    assert set(x[x[:, 1] == 1, 0]) == {39 if first else 40}


def test_a_column_that_starts_blank_may_turn_out_to_be_text():
    contexts = [{"plan": None}, {}, {"plan": "pro"}, {"plan": None}]
    agent = bb.Agent(bb.LinTS(reward=UNIT), ["a"], allow_missing=True)
    pending = agent.decide(contexts[0])
    agent = reloaded(told(agent, contexts, range(4)))
    agent.observe(pending, taken="a", reward=0.0)
    assert agent.posterior()["a"].rows.x[:, :2].tolist() == [[0, 1], [0, 1], [1, 0], [0, 1], [0, 1]]
    assert agent.log().plan.isna().tolist() == [True, True, True, False, True]
    assert agent.weights().loc["a"].index.tolist() == ["intercept", "plan=pro", "plan=<missing>"]


@pytest.mark.parametrize("levels", [None, ["x", "y"]])
@pytest.mark.parametrize("history", [16, 1000])
def test_a_running_agent_gains_a_column(history, levels):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"old": rng.normal(size=200), "new": 2000 + rng.integers(2, size=200)})
    log = log.assign(proposed="a", taken="a", reward=log.old + 3 * (log.new - 2000))
    if levels:
        log["new"] = log.new.map({2000: "x", 2001: "y"})
    model = bb.models.linear(10.0, 0.5)
    agent = bb.Agent(bb.LinTS(reward=model, history=history), ["a"]).fit(log[:100], context=["old"])
    pending, before = agent.decide({"old": 1.0}), agent.predict({"old": 1.0}).value["a"]
    agent.add_column("new", levels)
    assert agent.predict({"old": 1.0}).value["a"] == pytest.approx(before, abs=0.01)
    agent = reloaded(agent.fit(log[100:]))
    assert agent.observe(pending.id, taken="a", reward=2.5) == "learned"
    assert abs(agent.posterior()["a"].rows.x).max() < 5
    values = agent.predict({"old": [0, 0], "new": levels or [2000, 2001]}).value
    assert values.tolist() == pytest.approx([0, 3], abs=0.1)
    assert agent.predict({"old": 1.0}).value["a"] == pytest.approx(before, abs=0.3)
    assert agent.log().new.isna().all()
    with pytest.raises(ValueError, match="already a column 'old'"):
        agent.add_column("old")


@pytest.mark.filterwarnings("ignore:Column")
def test_the_log_and_json_hold_levels_past_the_limit():
    agent, learner = bb.Agent(bb.Uniform(), max_categories=2), bb.Agent(bb.Uniform())
    items = {"kind": list("pqr")}
    decisions = [agent.decide({"city": "a"}, candidates=items)]
    decisions += agent.decide_batch({"city": list("bcd")}, candidates=items)
    decisions += [agent.decide({"city": "e"}, candidates=items)]
    learner.observe_batch([decision.to_json() for decision in decisions])
    for one in (agent, reloaded(agent), learner):
        assert one.log().city.tolist() == list("abcde")
        assert one.candidate_log().kind.tolist() == list("pqr") * 5


def test_many_undeclared_text_columns_change_the_width_only_a_few_times():
    rng = np.random.default_rng(0)
    sizes = [6, 4, 10, 2, 9, 2, 2, 2, 12, 2, 5, 4, 4, 9, 9, 1, 4, 3, 5, 9, 6, 7]
    encoder, widths = bb.Agent(bb.Uniform(), ABC)._state.encoder, set()
    for _ in range(2000):
        row = {f"c{j}": "abcdefghijkl"[int(n * rng.random() ** 3)] for j, n in enumerate(sizes)}
        encoder = encoder.updated(encoder.context.read_row(row, "context")[1])
        widths.add(len(encoder.terms))
    assert sum(encoder.in_use) == 117
    assert len(widths) <= 3
    assert max(widths) < 2 * 117


def test_a_model_that_names_a_category_follows_it_into_spare_features():
    model = bb.models.linear(10.0, 0.1, features=["town"])
    agent = bb.Agent(bb.LinTS(reward=model), ["a"])
    for towns, shops in [("abcd", "abcd"), ("abcda", "abcde"), ("efgh", "abcd")]:
        log = pd.DataFrame(
            {"town": list(towns), "shop": list(shops), "proposed": "a", "taken": "a"}
        )
        agent.fit(log.assign(reward=log.town.map(ord) - 100), context=["town", "shop"])
    assert agent.predict({"town": "h", "shop": "a"}).value["a"] == pytest.approx(4, abs=0.01)


def test_an_agent_that_had_no_context_may_still_be_given_none():
    agent = bb.Agent(bb.Uniform(), ABC)
    agent.decide()
    agent.add_column("visits")
    agent.decide({"visits": 3}), agent.decide(), agent.decide_batch(2)
    assert agent.log().visits.fillna(0).tolist() == [0, 3, 0, 0, 0]
