"""Rewards whose chance of being reported is known to depend on their size."""

import io

import numpy as np
import pandas as pd
import pytest

import bayesbandits as bb

LOSSY = {0: 1.0, 1: 0.1}


def lossy_log(n=6000):
    """Action "a" pays half the time, and so does blocking "b". Nine in ten of the 1s are lost."""
    rng = np.random.default_rng(0)
    paid = rng.random(n) < 0.5
    reward = np.where(paid & (rng.random(n) < 0.9), np.nan, paid)
    taken = ["a", str(bb.BLOCKED)] * (n // 2)
    return pd.DataFrame({"proposed": ["a", "b"] * (n // 2), "taken": taken, "reward": reward})


def test_lost_rewards_are_made_up_for_in_fit_live_and_after_loading():
    log, actions = lossy_log(), ["a", "b"]
    naive = bb.Agent(bb.CompTS(), actions).fit(log).predict()
    assert naive.value.tolist() == pytest.approx([0.09, 0.09], abs=0.02)
    agent = bb.Agent(bb.CompTS(reporting=LOSSY), actions, seed=0).fit(log)
    told = agent.predict()
    assert told.value.tolist() == pytest.approx([0.5, 0.5], abs=0.05)
    least = 2 * 1.645 * 0.25 * np.sqrt(1 / 150 + 1 / 1500)  # what the reported rows can tell
    assert least < told.value_high["a"] - told.value_low["a"] < 1.6 * least

    agent.save(file := io.BytesIO())
    loaded = bb.Agent.load(io.BytesIO(file.getvalue()))
    assert loaded.policy == agent.policy
    for _ in range(30):  # as 3 rows, which move it by a hundredth of the way
        loaded.observe(loaded.decide(allowed=["a"]), taken="a", reward=0.0)
    assert loaded.predict().value["a"] == pytest.approx(told.value["a"] * 0.99, abs=0.003)


def test_chances_are_linear_between_the_rewards_given():
    log = pd.DataFrame({"proposed": "a", "taken": "a", "reward": [-5.0, 0, 5, 10, 50]})
    agent = bb.Agent(bb.LinTS(reporting={10: 0.2, 0: 0.8}), ["a", "b"]).fit(log)
    assert agent.posterior()["a"].rows.weight == pytest.approx([0.25, 0.25, 0.4, 1, 1])


@pytest.mark.parametrize("given", [0.5, {1: 0.1}, {0: 1, 1: 0}, {0: 1, 1: 1.5}, {0: 1, "a": 0.5}])
def test_bad_chances_are_refused(given):
    with pytest.raises((TypeError, ValueError), match="reporting"):
        bb.CompTS(reporting=given)


def test_a_default_reward_leaves_nothing_missing():
    with pytest.raises(ValueError, match="Leave out one"):
        bb.Agent(bb.CompTS(reporting=LOSSY), ["a", "b"], reward_window=1, default_reward=0)
