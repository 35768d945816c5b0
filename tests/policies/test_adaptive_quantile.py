"""CompUCB's adaptive quantile, against its formula in NumPy."""

import numpy as np
import pytest
from scipy import special
from truth import TRUE_PRIORS, logistic_laplace, ridge

import bayesbandits as bb
from bayesbandits.agent.runtime.engine import Engine
from bayesbandits.data.space import Space
from bayesbandits.online.events import Event

ROUNDS = 300
RNG = np.random.default_rng(0)
# The second direction is seldom tried, so the last candidates have had less than their share.
X = RNG.normal(size=(ROUNDS, 2)) * [1, 0.2]
COMPLIED = RNG.random(ROUNDS) < special.expit(X @ [0.5, 1])
REWARD = X @ [1, 2] + 0.5 * RNG.normal(size=ROUNDS)
CANDIDATES = np.array([[0.5, 0], [-1, 0], [0, 1], [0.3, -1]])


def literal_scores():
    def bounds(posterior, information):
        mean, covariance = posterior
        eta, variance = CANDIDATES @ mean, np.sum(CANDIDATES @ covariance * CANDIDATES, axis=1)
        share = (ROUNDS + 4) / 2 * information(eta) * variance
        assert share.min() < 1 < share.max()
        width = np.sqrt(variance * (1.25 + np.log(np.maximum(share, 1))))
        return eta - width, eta + width

    _, f = bounds(ridge(X, REWARD, 1, 0.5), lambda eta: 4)
    low, high = bounds(
        logistic_laplace(X, COMPLIED, 1), lambda eta: special.expit(eta) * special.expit(-eta)
    )
    assert f.min() < 0 < f.max()
    return f * special.expit(np.where(f > 0, high, low))


@pytest.mark.parametrize(
    ("method", "error"), [(bb.Laplace(), 1e-3), (bb.HMC(particles=2048), 0.06)]
)
def test_scores_follow_the_formula(method, error):
    settings = {"override_value": 0, "credit": "taken", "inference": {"compliance": method}}
    engine = Engine(
        bb.CompUCB(quantile="adaptive", **TRUE_PRIORS, **settings), Space.numbered(2), 0
    )
    action, ones = np.zeros(ROUNDS, int), np.ones(ROUNDS)
    engine.learn_many([Event(X, X, X, action, action, 1.0 * COMPLIED, REWARD, ones, ones)])
    np.testing.assert_allclose(engine.scores(CANDIDATES[None])[0, 0], literal_scores(), rtol=error)


def test_it_learns_named_actions_under_the_default_models_and_is_saved(tmp_path):
    agent = bb.Agent(bb.CompUCB(quantile="adaptive"), actions=["a", "b"], seed=0)
    rng, actions = np.random.default_rng(1), []
    for _ in range(300):
        decision = agent.decide(rng.normal(size=2))
        actions.append(decision.action)
        agent.observe(decision, taken=decision.action, reward=rng.normal(decision.action == "b"))
    assert actions[-100:].count("b") > 90
    agent.save(tmp_path / "agent")
    assert bb.Agent.load(tmp_path / "agent").policy == agent.policy


def test_other_words_are_refused():
    with pytest.raises(ValueError, match=r"quantile.*'adaptive'.*'high'"):
        bb.CompUCB(quantile="high")
