"""Learning from reward windows that have not closed."""

import copy
import io

import numpy as np
import pandas as pd
import pytest
from agent.helpers import ABC, Clock, frozen, interrupted

import bayesbandits as bb

RATES, DELAYS = np.array([0.3, 0.4, 0.1]), np.array([0.5, 2.0, 1.0])


def shop(clock, policy=None, actions=ABC, **settings):
    window = {"reward_window": 10, "default_reward": 0, "assume_complied": True}
    return bb.Agent(policy or bb.CompTS(), actions, seed=0, clock=clock, **window, **settings)


def sales(n=9000, now=4.0):
    """A log of the days up to `now`, by which "a" has sold more than the better "b"."""
    rng, action, time = np.random.default_rng(0), np.arange(n) % 3, np.arange(n) // 300 * 300 / n
    paid_at = now * time + rng.exponential(DELAYS[action])
    has_paid = (rng.random(n) < RATES[action]) & (paid_at < now)
    log = pd.DataFrame({"id": np.arange(n), "time": now * time, "proposed": np.take(ABC, action)})
    paid = {"reward": 1.0, "reward_time": paid_at}
    return log.assign(**{name: np.where(has_paid, v, np.nan) for name, v in paid.items()})


def live(log, clock, candidates=None, **settings):
    agent = shop(clock, actions=ABC if candidates is None else None, **settings)
    for clock.now, day in log.groupby("time"):
        allowed, users = [[a] for a in day.proposed], np.empty((len(day), 0))
        agent.decide_batch(users, candidates=candidates, allowed=allowed, ids=day.id)
    clock.now, paid = 4.0, log.dropna()
    agent.observe_batch(log.id, reward=np.zeros(len(log)), time=log.time)  # says nothing of delays
    agent.observe_batch(paid.id, reward=paid.reward, time=paid.reward_time)
    return agent


def values(agent, **inputs):
    return agent.predict(**inputs).value.to_numpy()


def test_open_windows_teach_the_true_rates_live_and_from_a_log():
    agent, fitted = live(log := sales(), Clock()), shop(Clock(4.0)).fit(log)
    assert log.groupby("proposed").reward.sum().idxmax() == "a"
    assert values(agent) == pytest.approx(RATES, abs=0.04)
    assert values(fitted) == pytest.approx(values(agent), abs=0.005)
    assert agent.stats["rewards"] == fitted.stats["rewards"] == 0
    assert agent.log().reward.isna().all()
    before = len(agent.posterior()["a"].rows.y)
    assert len(agent.fit(log).posterior()["a"].rows.y) == before
    assert len(fitted.fit(log).posterior()["a"].rows.y) <= before


def test_reports_that_wait_in_a_queue_are_not_taken_for_silence():
    agent = live(sales(), clock := Clock())
    clock.now = 7.0
    assert values(agent) == pytest.approx(RATES, abs=0.04)


@pytest.mark.parametrize("policy", [bb.CompTS().plain(), bb.LinTS()])
def test_other_models_wait(policy):
    assert not len(shop(Clock(4.0), policy).fit(sales(600)).posterior()["a"].rows.y)


def test_once_all_have_closed_each_decision_counts_once():
    agent, fitted = live(log := sales(900), clock := Clock()), shop(clock).fit(log)
    agent.decide()
    clock.now = 15.0
    for each, more in (agent, 1), (fitted.fit(log), 0):
        weights = np.concatenate([one.rows.weight for one in each.posterior().values()])
        assert weights.tolist() == [1] * (900 + more)


def test_an_agents_own_log_hides_open_sums_but_not_their_times():
    agent = live(log := sales(900), clock := Clock())
    clock.now = 10.1
    y = np.concatenate([one.rows.y for one in shop(clock).fit(agent.log()).posterior().values()])
    assert (len(y), y.sum()) == (900, log.reward.sum())


def test_more_open_windows_than_a_history_holds_are_thinned_fairly():
    agent = shop(Clock(4.0), bb.CompTS(history=3000)).fit(sales())
    assert sum(len(one.rows.y) for one in agent.posterior().values()) <= 1500
    assert values(agent) == pytest.approx(RATES, abs=0.07)


def test_saving_resumes_exactly_and_an_interrupted_review_changes_nothing():
    agent, file = live(sales(900), clock := Clock()), io.BytesIO()
    agent.decide()
    agent.save(file)
    loaded, start = bb.Agent.load(io.BytesIO(file.getvalue()), clock=clock), copy.deepcopy(agent)
    for clock.now in (4.1, 7.0, 11.0):
        assert agent.decide().action == loaded.decide().action
        assert frozen(agent) == frozen(loaded)
    clock.now, before = 7.0, frozen(start)
    lines = interrupted(copy.deepcopy(start).refit, after=10**9)
    for line in np.linspace(20, lines - 50, 6).astype(int):
        interrupted(start.refit, after=line)
        assert frozen(start) == before


@pytest.mark.slow
def test_candidates_have_their_own_delays_and_new_actions_lose_nothing():
    items = pd.DataFrame({"item": ABC}, index=ABC)
    agent = live(sales(), Clock(), items)
    assert values(agent, candidates=items) == pytest.approx(RATES, abs=0.04)
    named = shop(Clock(4.0)).fit(sales())
    named.add_action("d")
    assert values(named.refit())[:3] == pytest.approx(RATES, abs=0.04)
