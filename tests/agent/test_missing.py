"""The second paper's policies in the live agent."""

import numpy as np
import pandas as pd
import pytest

import bayesbandits as bb
from bayesbandits.online.deferred import WIDE

SOFTMAX = bb.Projected(bb.LinUCB(alpha=0.3, reward=bb.models.softmax(), inference=bb.Laplace()), 2)


def run(agent, rng, rounds):
    """Action k is right when feature k is large. Half the rewards never come."""
    right = []
    for label in rng.integers(0, 3, rounds):
        decision = agent.decide(context=np.eye(5)[label] + 0.1 * rng.normal(size=5))
        right.append(decision.action == label)
        reward = float(right[-1]) if rng.random() < 0.5 else None
        agent.observe(decision, taken=decision.action, reward=reward)
    return right


@pytest.mark.parametrize("policy", [bb.MLinUCB(clusters=3), SOFTMAX])
def test_learns_resumes_and_grows(policy, tmp_path):
    agent = bb.Agent(policy, actions=[0, 1, 2], seed=0, max_pending=5)
    assert np.mean(run(agent, np.random.default_rng(0), 200)[100:]) > 0.9
    agent.save(tmp_path / "agent")
    loaded = bb.Agent.load(tmp_path / "agent")
    assert run(loaded, np.random.default_rng(1), 60) == run(agent, np.random.default_rng(1), 60)
    x = np.eye(5)[1]
    pd.testing.assert_frame_equal(loaded.predict(context=x), agent.predict(context=x))
    agent.add_action(3)
    assert agent.predict(context=x)["value"].idxmax() == 1


def test_mlinucb_imputes_the_missing_rewards_of_a_log():
    """With x = 1, θ = Σr / (1 + n): the 8 imputed rewards of 3 count as data."""
    log = pd.DataFrame({"x": 1.0, "action": "a", "reward": [2, 4] + [np.nan] * 8})
    for policy, mean in ((bb.MLinUCB(clusters=3), 30 / 11), (bb.LinUCB(alpha=0.25), 6 / 3)):
        agent = bb.Agent(policy, actions=["a", "b"], seed=0)
        agent.fit(log, context=["x"], proposed="action", taken="action", reward="reward")
        agent.refit()
        assert agent.predict(context={"x": 1.0}).loc["a", "value"] == pytest.approx(mean, abs=0.05)


def test_wide_ridge_gives_the_exact_posterior_before_and_after_a_refit():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(40, WIDE)) * (rng.random((40, WIDE)) < 0.05), rng.normal(size=40)
    agent = bb.Agent(bb.LinUCB(alpha=1), actions=["a", "b"], seed=0)
    for context, reward in zip(x, y, strict=True):
        agent.observe(agent.decide(context=context, allowed=["a"]), taken="a", reward=reward)
    exact = np.linalg.solve(np.eye(WIDE) + x.T @ x, x.T @ y)
    for _ in range(2):
        weights = agent.posterior("reward")["a"].draws(4000)["weights"]
        np.testing.assert_allclose(weights.mean(0), exact, atol=0.07)
        agent.refit()
