import itertools
import threading
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from agent.helpers import ABC, ITEMS, UNIT, Clock, X, frozen, rows

import bayesbandits as bb

DAY = 86_400
NONE = {"a": [], "b": [], "c": []}


def proposal(**settings):
    agent = bb.Agent(bb.CompTS(), ABC, seed=0, **settings)
    return agent, agent.decide(X, allowed=["a"])


@pytest.mark.parametrize("taken", ["b", bb.BLOCKED, "<blocked>"])
def test_an_override_is_the_proposals_and_its_reward_is_no_complied_reward(taken):
    agent, decision = proposal()
    agent.observe(decision, taken=taken, reward=5.0)
    assert rows(agent, "compliance") == NONE | {"a": [0]}
    assert rows(agent, "override") == NONE | {"a": [5]}
    assert rows(agent, "reward") == NONE


def test_a_baseline_credits_the_action_taken():
    agent = bb.Agent(bb.LinTS(reward=UNIT), ABC)
    agent.observe(agent.decide(X, allowed=["a"]), taken="b", reward=5.0)
    agent.observe(agent.decide(X, allowed=["a"]), taken=bb.BLOCKED, reward=7.0)
    assert rows(agent, "reward") == NONE | {"b": [5]}


def test_a_replacement_from_outside_is_learned_by_its_features():
    agent = bb.Agent(bb.LinTS(reward=UNIT))
    decision = agent.decide([2.0], candidates=ITEMS)
    agent.observe(decision, taken="house ad", taken_features=[3.0, 4.0])
    agent.observe(decision, reward=1.0)
    assert agent.posterior().rows.x.tolist() == [[3, 4, 2, 6, 8]]
    assert agent.log().taken.tolist() == ["house ad"]
    with pytest.raises(ValueError, match="Conflicting"):
        agent.observe(decision, taken="house ad", taken_features=[3.0, 5.0])


PARTS = [{"taken": "a"}, {"taken": bb.UNKNOWN, "reward": 2.0}, {"taken": "a", "reward": 2.0}]


@pytest.mark.parametrize("parts", list(itertools.permutations(PARTS)))
def test_parts_in_any_order_and_repeats_are_learned_once(parts):
    agent, decision = proposal()
    outcomes = [agent.observe(decision.id, **part) for part in parts]
    assert outcomes[-1] == "repeat"
    assert rows(agent, "compliance") == NONE | {"a": [1]}
    assert rows(agent, "reward") == NONE | {"a": [2]}
    assert agent.stats["pending"] == 0


def test_a_reward_waits_for_taken():
    agent, decision = proposal()
    assert agent.observe(decision, taken=bb.UNKNOWN, reward=2.0) == "waiting"
    assert rows(agent, "reward") == rows(agent, "compliance") == NONE


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_missing_reward_still_teaches_compliance(missing):
    agent, decision = proposal()
    agent.observe(decision, taken="a", reward=missing)
    assert (rows(agent, "compliance")["a"], rows(agent, "reward")["a"]) == ([1], [])


def test_compliance_is_assumed_only_when_asked():
    agent, decision = proposal()
    with pytest.raises(ValueError, match=r"taken=.*bb.UNKNOWN.*assume_complied=True"):
        agent.observe(decision, reward=1.0)
    agent, decision = proposal(assume_complied=True)
    agent.observe(decision, reward=1.0)
    assert rows(agent, "reward")["a"] == rows(agent, "compliance")["a"] == [1]


@pytest.mark.parametrize("reward", [-1, 0.5, 2])
def test_a_reward_must_suit_the_model(reward):
    agent, decision = proposal()
    assert agent.observe(decision, taken="a", reward=reward) == "learned"
    agent = bb.Agent(bb.LinTS(reward=bb.models.logistic()), ABC)
    decision, before = agent.decide(), frozen(agent)
    with pytest.raises(ValueError, match=f"reward is {reward},"):
        agent.observe(decision, taken="a", reward=reward)
    with pytest.raises(ValueError, match=f"log is {reward},"):
        agent.fit({"proposed": ["a", "a"], "taken": ["a", "a"], "reward": [1, reward]})
    assert frozen(agent) == before


def test_a_batch_is_learned_whole_or_not_at_all():
    agent, first = proposal()
    second, before = agent.decide(X, allowed=["b"]), frozen(agent)
    with pytest.raises(ValueError, match="Report 2: Conflicting"):
        agent.observe_batch([first, second, first], taken=["a", "b", "c"])
    assert frozen(agent) == before
    outcomes = agent.observe_batch(
        pd.Series([first.id, second.id, first.id]),
        taken=pd.Series(["a", None, "a"]).fillna(bb.UNKNOWN),
        reward=np.array([1, 2, 1]),
    )
    assert outcomes == ["learned", "waiting", "repeat"]
    assert rows(agent, "reward") == NONE | {"a": [1]}


def test_expiry_makes_a_reward_missing_and_is_counted():
    agent, oldest = proposal(max_pending=2)
    agent.observe(oldest, taken="a")
    agent.decide(X), agent.decide(X)
    with pytest.warns(UserWarning, match="was not learned"):
        assert agent.observe(oldest, reward=1.0) == "late"
    assert rows(agent, "reward") == NONE
    assert agent.stats.items() >= {"pending": 2, "expired": 1, "late": 1, "rewards": 0}.items()
    assert agent.log().status.tolist() == ["expired", "pending", "pending"]


def test_many_candidates_are_bounded_by_their_size():
    agent = bb.Agent(bb.Uniform(), max_megabytes=0.01)
    for _ in range(20):
        agent.decide(candidates=np.ones((64, 7)))
    assert (agent.stats["pending"], len(agent.log())) == (2, 4)


def test_a_repeat_is_recognised_after_the_decision_has_left_the_log():
    agent, decision = proposal(max_log=0)
    for form in (decision, decision.id, decision, decision.to_json()):
        agent.observe(form, taken="a", reward=1.0)
    assert rows(agent, "reward")["a"] == [1]
    assert agent.stats["repeats"] == 3


def test_mlinucb_imputes_a_reward_once_it_has_expired():
    agent = bb.Agent(bb.MLinUCB(clusters=1), ABC, seed=0, max_pending=1)
    agent.observe(agent.decide(X), taken="a", reward=3.0)
    agent.observe(agent.decide(X), taken="a")
    agent.decide(X)
    squares = 2 * X @ X  # ridge regression on the row twice
    assert agent.predict(X).value["a"] == pytest.approx(3 * squares / (1 + squares), abs=0.01)


def test_rewards_add_up_inside_the_window_and_are_learned_when_it_closes():
    clock = Clock(datetime(2030, 1, 1))
    agent, decision = proposal(reward_window=timedelta(days=3), default_reward=0, clock=clock)
    silent = agent.decide(X, allowed=["b"])
    agent.observe_batch([decision, silent], taken=["a", "b"])
    for event_id, reward in [("order-1", 10.0), ("order-2", 5.0), ("order-1", 10.0), (None, 1.0)]:
        agent.observe(decision, reward=reward, event_id=event_id)
    with pytest.raises(ValueError, match="Conflicting"):
        agent.observe(decision, reward=11.0, event_id="order-1")
    assert agent.stats["rewards"] == 0
    assert agent.log().reward.isna().all()
    clock.now += timedelta(days=3)
    with pytest.warns(UserWarning, match="was not learned"):
        assert agent.observe(silent, reward=99.0) == "late"
    assert rows(agent, "reward") == {"a": [16], "b": [0], "c": []}
    assert agent.log().reward.tolist() == [16, 0]


def test_a_window_without_a_default_leaves_the_reward_missing():
    agent, decision = proposal(reward_window=10, clock=(clock := Clock()))
    agent.observe(decision, taken="a")
    clock.now = 10
    assert (agent.stats["expired"], rows(agent, "reward")) == (1, NONE)


def test_an_overloaded_window_still_learns_from_what_it_can_hold():
    agent, first = proposal(
        reward_window=10, default_reward=0, max_pending=1, clock=(clock := Clock())
    )
    agent.observe(first, taken="a")
    with pytest.warns(UserWarning, match="Raise max_pending"):
        agent.decide_batch([X] * 100)
    clock.now = 10
    assert (agent.stats["expired"], rows(agent, "reward")["a"]) == (100, [0])


@pytest.mark.filterwarnings("ignore:A reward window closed")
@pytest.mark.parametrize("reports_taken", [True, False])
def test_the_true_purchase_rate_is_learned_though_no_is_never_sent(reports_taken):
    clock, rng, rates = Clock(), np.random.default_rng(0), {"a": 0.1, "b": 0.3, "c": 0.6}
    policy = bb.LinTS(reward=bb.models.logistic())
    agent = bb.Agent(
        policy,
        ["a", "b"],
        seed=0,
        reward_window=3 * DAY,
        default_reward=0,
        clock=clock,
        propensity_floor=0.3,
    )
    purchases = {day: [] for day in range(40)}
    for day in range(30):
        clock.now = day * DAY
        if day == 15:
            agent.add_action("c")
        for decision in agent.decide_batch(200):
            if reports_taken:
                agent.observe(decision, taken=decision.action)
            if rng.random() < rates[decision.action]:
                purchases[day + rng.integers(3)].append(decision)
        for decision in purchases[day]:
            agent.observe(decision.id, taken=decision.action, reward=1)
    assert agent.predict().value.to_dict() == pytest.approx(rates, abs=0.04)
    assert (agent.stats["assumed_complied"] == 0) == reports_taken


def test_a_window_that_closes_without_taken_says_so():
    agent, _ = proposal(reward_window=10, default_reward=0, clock=(clock := Clock()))
    clock.now = 10
    with pytest.warns(UserWarning, match="`taken` was never given"):
        assert agent.stats["assumed_complied"] == 1


def test_eight_threads_lose_no_event():
    agent, errors = bb.Agent(bb.CompTS().plain(), ABC, seed=0), []

    def work(thread):
        try:
            for i in range(250):
                decision = agent.decide(X)
                agent.observe(decision.id, taken=decision.action)
                agent.observe(decision, reward=float(250 * thread + i))
                if i % 100 == 0:
                    agent.predict(X), agent.log()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=work, args=(n,)) for n in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not errors
    assert sorted(itertools.chain(*rows(agent, "reward").values())) == list(range(2000))
    assert sum(map(len, rows(agent, "compliance").values())) == agent.log().id.nunique() == 2000
