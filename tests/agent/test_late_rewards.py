"""Rewards that come late, after a restart, or past the bounds."""

import io
from collections import deque
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from agent.helpers import ABC, UNIT, Clock, X, rows

import bayesbandits as bb

pytestmark = pytest.mark.filterwarnings("ignore:Feedback came after", "ignore:More decisions")


def shop(clock, default=0, **settings):
    settings = {"reward_window": 10, "default_reward": default, "assume_complied": True} | settings
    return bb.Agent(bb.LinTS(reward=UNIT), ABC, seed=0, clock=clock, **settings)


def test_by_default_a_reward_is_learned_110_000_decisions_late():
    agent = bb.Agent(bb.Uniform(), ABC)
    first = agent.decide()
    agent.decide_batch(110_000)
    assert agent.observe(first.id, taken=first.action, reward=1.0) == "learned"


@pytest.mark.parametrize("default", [0, -1, None])
@pytest.mark.parametrize("closed_first", [False, True])
@pytest.mark.parametrize("form", ["one by one", "batch", "log"])
def test_purchases_queued_during_a_restart_count_by_their_time(form, closed_first, default):
    agent, truth = shop(clock := Clock(), default), shop(clock, default)
    spent, taken = np.arange(1.0, 9), ["a", "b"] * 4
    for one in (agent, truth):
        one.decide_batch([X] * 20, allowed=["a"], ids=range(20))
    truth.observe_batch(range(8), taken=taken, reward=spent, time=3)
    agent.save(file := io.BytesIO())
    clock.now = 100
    agent = bb.Agent.load(io.BytesIO(file.getvalue()), clock=clock)
    if closed_first:
        assert agent.stats["pending"] == 0
    if form == "batch":
        agent.observe_batch(
            range(8), taken=taken, reward=spent, time=datetime.fromtimestamp(3, UTC)
        )
    elif form == "log":
        log = pd.DataFrame({"id": range(8), "x0": X[0], "x1": X[1], "proposed": "a"})
        agent.fit(log.assign(taken=taken, reward=spent, reward_time=3))
    else:
        for id in range(8):
            agent.observe(id, taken=taken[id], reward=spent[id], time="1970-01-01T00:00:03Z")
    assert agent.observe(9, reward=5.0, time=10) == agent.observe(9, reward=5.0) == "late"
    pd.testing.assert_frame_equal(agent.log(), truth.log())
    pd.testing.assert_frame_equal(agent.predict(X), truth.predict(X))
    assert agent.stats | {"late": 0, "skipped": 0} == truth.stats


def test_a_closed_window_goes_on_adding_up_and_knows_its_events():
    agent = shop(clock := Clock())
    decision = agent.decide(X, allowed=["a"])
    agent.observe(decision, reward=2.0, event_id="first")
    clock.now = 50
    assert rows(agent, "reward")["a"] == [2]
    said = [agent.observe(decision, reward=2.0, event_id=e, time=1) for e in ("first", "second")]
    assert said == ["repeat", "learned"]
    assert rows(agent, "reward")["a"] == [4]
    assert agent.log().reward_time.tolist() == [0]


def test_a_call_closes_only_a_few_windows_and_they_close_in_order_of_time():
    agent, other = shop(clock := Clock(5)), shop(Clock(0))
    agent.decide_batch([X] * 5000)
    agent.observe(other.decide(X).to_json(), reward=7.0)
    clock.now = 15
    agent.decide(X)
    assert 1 < agent._state.counts["rewards"] < 200
    assert agent._state.ledger.read(5000)[1].status == 1
    assert (agent.stats["rewards"], agent.stats["pending"]) == (5001, 1)


@pytest.mark.parametrize("own_ids", [False, True])
@pytest.mark.parametrize("window", [None, 41])
def test_past_the_bound_a_fair_share_is_learned_and_no_batch_is_rejected(window, own_ids):
    """Rewards come 4,000 decisions late to an agent that holds 1,000, and soon forgets ids."""
    bounds = {"max_pending": 1000, "max_log": 500, "max_ids": 500}
    agent = bb.Agent(bb.Uniform(), ABC, reward_window=window, clock=(clock := Clock()), **bounds)
    waiting, outcomes = deque(), []
    for clock.now in range(200):
        ids = range(100 * clock.now, 100 * clock.now + 100) if own_ids else None
        waiting.append(agent.decide_batch(100, ids=ids))
        if len(waiting) > 40:
            batch = waiting.popleft()
            outcomes.append(agent.observe_batch(batch.ids, taken=batch.actions, reward=[0] * 100))
    heard = np.array(outcomes[80:]) != "late"
    assert 0.2 < heard.mean() <= 0.26
    assert heard.mean(axis=1).min() > 0.15  # of every batch
    assert np.ptp(heard.reshape(-1, 4, 25).mean(axis=(0, 2))) < 0.03  # from all of its rows


def test_decisions_that_never_get_a_reward_do_not_crowd_out_those_that_do():
    agent, waiting = bb.Agent(bb.Uniform(), ABC, max_pending=1000), deque()
    for _ in range(100):
        waiting.append(agent.decide_batch(100)[:10])
        if len(waiting) > 5:
            agent.observe_batch(waiting.popleft(), taken=["a"] * 10, reward=[0] * 10)
    assert agent.stats["expired"] > 8000
    assert agent.stats["late"] == 0


def test_a_purchase_without_taken_for_an_expired_decision_rejects_nothing():
    agent = bb.Agent(bb.Uniform(), ABC, max_pending=1)
    expired, pending = agent.decide(), agent.decide()
    agent.observe(pending, taken="a")
    assert agent.observe_batch([expired, pending], reward=[1, 1]) == ["late", "learned"]


def test_load_can_raise_the_bounds():
    bb.Agent(bb.Uniform(), ABC, max_pending=1).save(file := io.BytesIO())
    agent = bb.Agent.load(io.BytesIO(file.getvalue()), max_pending=5)
    assert len(agent.decide_batch(5)) == agent.stats["pending"]
    with pytest.raises(TypeError, match="no argument reward_window"):
        bb.Agent.load(io.BytesIO(file.getvalue()), reward_window=5)


@pytest.mark.parametrize("window", [None, 10])
@pytest.mark.parametrize("actions", [ABC, None])
def test_a_batch_equals_its_reports_one_by_one(actions, window):
    rng, clock = np.random.default_rng(0), Clock()
    settings = {"reward_window": window, "default_reward": window and 0, "assume_complied": True}
    one, many = (
        bb.Agent(bb.LinTS(reward=UNIT), actions, seed=0, clock=clock, **settings) for _ in range(2)
    )
    inputs = (
        {"contexts": rng.normal(size=(30, 2))}
        if actions
        else {"candidates": rng.normal(size=(30, 3, 2))}
    )
    for agent in (one, many):
        proposed = agent.decide_batch(**inputs, ids=range(30)).actions
    truth = np.where(
        rng.random(30) < 0.6, proposed, np.array([(actions or [0])[0], bb.BLOCKED] * 15, object)
    )
    for clock.now in (1, 12, 12):
        which, forms = rng.integers(30, size=40), rng.integers(3, size=40)
        reports = {
            "taken": [
                [truth[i], bb.UNKNOWN, truth[i]][k] for i, k in zip(which, forms, strict=True)
            ],
            "reward": np.where(forms > 0, which - 1.0, np.nan),
            "event_id": rng.integers(2, size=40),
            "reason": [f"rule {i}" if i % 2 else None for i in which],
            "time": rng.choice([5, 11], 40),
        }
        each = [
            one.observe(i, **{k: v[n] for k, v in reports.items()}) for n, i in enumerate(which)
        ]
        outcomes = many.observe_batch(which, **reports)
        assert [o in ("late", "repeat") for o in outcomes] == [
            o in ("late", "repeat") for o in each
        ]
        assert (one.stats, one.log().to_csv()) == (many.stats, many.log().to_csv())
    ask = {"context": X} if actions else {"candidates": np.eye(2)}
    pd.testing.assert_frame_equal(one.refit().predict(**ask), many.refit().predict(**ask))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("amount", [lambda rng: 1.0, lambda rng: rng.lognormal()])
def test_an_agent_that_only_hears_of_successes_says_so_once(amount):
    def run(agent, zeros):
        rng = np.random.default_rng(0)
        for _ in range(600):
            decision, clicked = agent.decide(), rng.random() < 0.1
            if clicked or (zeros and rng.random() < 0.3):
                agent.observe(decision, taken=decision.action, reward=clicked * amount(rng))

    with pytest.warns(UserWarning, match="reward_window") as caught:
        run(bb.Agent(bb.Uniform(), ABC), zeros=False)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    run(bb.Agent(bb.Uniform(), ABC), zeros=True)
    run(bb.Agent(bb.Uniform(), ABC, reward_window=1e9, default_reward=0), zeros=False)
