"""The published algorithms against a literal NumPy version of the paper."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesbandits as bb
from bayesbandits._backend import float64
from bayesbandits.policies.published.guarantee import required_eigenvalue
from bayesbandits.policies.published.non_compliant import _is_positive_definite
from bayesbandits.simulation.runs import Runs
from bayesbandits.simulation.stage import Stage

D, K, N = 4, 12, 300
ENV = bb.envs.synthetic(D, K)


class Literal:
    """Equations 1 to 4, refitted after every round."""

    def __init__(self, sigma=0.5, ridge=1.0, penalty=1.0, bound=D**0.5, slope=0.25):
        self.sigma, self.ridge, self.penalty = sigma, ridge, penalty
        self.c_reward = sigma * np.sqrt(D * np.log((1 + N / ridge) * N)) + np.sqrt(ridge) * bound
        self.c_compliance = np.sqrt(D * np.log(N / D) + 2 * np.log(N)) / (2 * slope)
        self.rows, self.psi, self.gram = [], np.zeros(D), np.zeros((D, D))

    def learn(self, proposed, taken, complied, reward):
        self.rows.append((proposed, taken, float(complied), reward))
        a, taken, c, y = map(np.array, zip(*self.rows, strict=True))
        self.covariance = np.linalg.inv(self.ridge * np.eye(D) + taken.T @ taken / self.sigma**2)
        self.theta, self.gram = self.covariance @ taken.T @ y / self.sigma**2, a.T @ a
        for _ in range(6):
            p = expit(a @ self.psi)
            hessian = (a.T * p * (1 - p)) @ a + self.penalty * np.eye(D)
            self.psi += np.linalg.solve(hessian, a.T @ (c - p) - self.penalty * self.psi)

    @property
    def exploring(self):
        return np.linalg.eigvalsh(self.gram)[0] < 1

    def upper_bounds(self, a):
        widths = [
            np.sqrt(np.sum(a @ m * a, 1)) for m in (self.covariance, np.linalg.inv(self.gram))
        ]
        reward = a @ self.theta + self.c_reward * widths[0]
        return expit(a @ self.psi + self.c_compliance * widths[1]) * reward

    def draws(self, a, rng, count):
        theta = rng.multivariate_normal(self.theta, self.covariance, count)
        psi = rng.multivariate_normal(self.psi, np.linalg.inv(self.gram), count)
        return expit(psi @ a.T) * (theta @ a.T)


@float64
def play(policy, count=4):
    """For each run its candidates and events; and the rounds that begin with a refit."""
    stage, stretches = Stage.of(ENV), []
    runs = Runs(stage, policy.bind(stage.space), range(count), 0, N)
    runs.advance(N, stretches.append, record=True)
    events = [np.concatenate(c, axis=1) for c in zip(*(s.events for s in stretches), strict=True)]
    refits = [1]
    while refits[-1] < N:
        refits.append(refits[-1] + 2 ** max(refits[-1].bit_length() - 3, 0))
    kind, candidates = type(stretches[0].events), np.array(runs.worlds["actions"][0])
    return [(candidates[r], kind(*(c[r] for c in events))) for r in range(count)], refits


@pytest.mark.parametrize(
    ("constants", "literal"),
    [
        ({}, {}),
        (
            {
                "noise_scale": 0.7,
                "ridge": 3,
                "compliance_ridge": 0.2,
                "weight_bound": 1,
                "least_slope": 0.1,
            },
            {"sigma": 0.7, "ridge": 3, "penalty": 0.2, "bound": 1, "slope": 0.1},
        ),
    ],
)
def test_compucb_decides_as_the_paper_round_by_round(constants, literal):
    runs, refits = play(bb.CompUCB.published(horizon=N, **constants))
    agreed = []
    for candidates, events in runs:
        paper = Literal(**literal)
        for t in range(N):
            if not paper.exploring:
                agreed.append(paper.upper_bounds(candidates).argmax() == events.action[t])
                assert agreed[-1] or t not in refits
            paper.learn(events.x[t], events.taken_x[t], events.complied[t], events.reward[t])
    assert len(agreed) > 0.9 * N * len(runs)
    assert np.mean(agreed) > 0.98


def test_compts_explores_then_draws_as_the_paper():
    rng = np.random.default_rng(0)
    candidates, paper = rng.uniform(-1, 1, (K, D)), Literal()
    agent = bb.Agent(bb.CompTS.published(), seed=0, propensities=True)
    exploring = []
    for _ in range(40):
        decision = agent.decide(candidates=candidates)
        exploring.append(paper.exploring)
        assert (decision.propensity == pytest.approx(1 / K)) == paper.exploring
        taken = decision.action if rng.random() < 0.6 else int(rng.integers(K))
        reward = candidates[taken].sum() + rng.normal()
        agent.observe(decision, taken=taken, reward=reward)
        paper.learn(
            candidates[decision.action], candidates[taken], taken == decision.action, reward
        )
    assert D <= sum(exploring) < 30
    ours = agent.refit().draws(candidates=candidates, count=40_000)
    theirs = paper.draws(candidates, rng, 40_000)
    np.testing.assert_allclose(ours.mean(0), theirs.mean(0), atol=0.006)
    np.testing.assert_allclose(np.cov(ours.T), np.cov(theirs.T), atol=0.03 * theirs.var(0).max())


@pytest.mark.slow
def test_compts_has_the_regret_of_a_version_that_refits_every_round():
    rng, regrets = np.random.default_rng(0), np.zeros(150)
    for run in range(len(regrets)):
        (theta, psi), a, paper = rng.normal(size=(2, D)), rng.uniform(-1, 1, (K, D)), Literal()
        f, g = a @ theta, expit(a @ psi)
        for _ in range(100):
            action = rng.integers(K) if paper.exploring else paper.draws(a, rng, 1).argmax()
            odds = g * (np.arange(K) != action)
            taken = action if rng.random() < g[action] else rng.choice(K, p=odds / odds.sum())
            paper.learn(a[action], a[taken], taken == action, f[taken] + rng.normal(0, 0.5))
            regrets[run] += (f * g).max() - f[action] * g[action]
    ours = bb.simulate(ENV, bb.CompTS.published(), 100, 200).summary().iloc[0]
    error = np.hypot(ours["compliant_regret_se"], pd.Series(regrets).sem())
    assert abs(ours["compliant_regret"] - regrets.mean()) < 3 * error < 0.3 * regrets.mean()


def test_exploring_ends_when_the_candidates_do_not_span_the_features(tmp_path):
    candidates = np.eye(D)[:2]
    agent = bb.Agent(bb.CompTS.published(exploration_limit=15), seed=0, propensities=True)
    for t in range(16):
        decision = agent.decide(candidates=candidates)
        assert (decision.propensity == 0.5) == (t < 15)
        agent.observe(decision, taken=decision.action, reward=decision.action)
    agent.save(tmp_path / "agent")
    assert bb.Agent.load(tmp_path / "agent").policy == agent.policy


def test_the_bound_by_hand():
    # d = 2, n = 100: c_ψ = √(2 log 50 + 2 log 100) / 0.2 and c_θ = √(2 log 10100) / 2 + 3.
    c_compliance, c_reward = 20.6364, 5.14712
    expected = c_compliance / 2 * 33.6821 + 2 * c_reward * 25.6715 + 7 + 4
    bound = bb.regret_bound(2, 100, exploration=7, least_slope=0.1, weight_bound=3)
    assert bound == pytest.approx(expected, rel=1e-4)
    assert required_eigenvalue(2, 100, least_slope=0.1) == pytest.approx(c_compliance**2, rel=1e-4)


@pytest.mark.parametrize(
    "constants",
    [
        {"ridge": 0},
        {"noise_scale": np.inf},
        {"least_slope": 0.3},
        {"horizon": 0},
        {"exploration_limit": -1},
    ],
)
def test_bad_constants(constants):
    with pytest.raises(ValueError, match=next(iter(constants))):
        bb.CompUCB.published(**constants)


@pytest.mark.parametrize("size", [5, 70])
def test_the_check_that_ends_exploring_agrees_with_the_least_eigenvalue(size):
    x = np.random.default_rng(0).normal(size=(2 * size, size))
    least = np.linalg.eigvalsh(x.T @ x)[0]
    found = [
        _is_positive_definite(jnp.array(x.T @ x - k * least * np.eye(size))) for k in (0.9, 1.1)
    ]
    assert found == [True, False]
