"""Limits against their definition, and the default for candidates after a typo."""

import jax
import numpy as np
import pytest
from scipy import optimize

import bayesbandits as bb
from bayesbandits.data.rows import Data, Rows
from bayesbandits.online.bounded import FEATURE_SLACK, Limits

N = 1296  # so that k is 5
ITEMS = np.array([[1.0, 0.6], [1.2, 1.0], [0.7, 1.4], [1.5, 0.9]])


def bounded(column):
    """The limits of a column as the outcome and as a feature, and its rows as a model sees them."""
    rows = Rows(column[:, None], column, np.zeros(N, int), np.ones(N))
    with jax.enable_x64(True):
        limits = jax.device_get(jax.jit(Limits.of)(Data.of(rows)))
    return limits, limits.applied(rows)


@pytest.mark.parametrize("wild", [[], [1e4], [-1e12, 300, 1e4, 1e4]], ids=str)
def test_no_value_holds_more_than_its_share(wild):
    column = 1.7e9 + np.random.default_rng(0).normal(size=N)
    column[: len(wild)] += wild
    center = column[len(wild) :].mean()
    reach = optimize.brentq(
        lambda r: np.minimum((column - center) ** 2, r**2).sum() - 5 * r**2, 1, 99
    )
    limits, seen = bounded(column)
    np.testing.assert_allclose(limits.high - center, [reach, FEATURE_SLACK * reach], rtol=1e-5)
    np.testing.assert_allclose(center - limits.low, [reach, FEATURE_SLACK * reach], rtol=1e-5)
    assert (seen.weight == 0).sum() == (seen.y != column).sum() == len(wild)


@pytest.mark.parametrize("rare", [[50.0] * 6, [1.0], [0.01, 0.3, 0.9]], ids=str)
@pytest.mark.parametrize("usual", [0.0, 2026.0])
def test_large_values_that_keep_coming_and_sparse_columns_stay_whole(usual, rare):
    column = usual + (len(rare) > 5) * np.random.default_rng(1).normal(size=N)
    column[100 * np.arange(1, 1 + len(rare))] += rare
    seen = bounded(column)[1]
    assert (seen.y == column).all()
    assert (seen.weight == 1).all()


def play(agent, rounds, rng, typo=None):
    """Whether each proposal was the best. A typo befalls the worst item."""
    is_best = []
    for _ in range(rounds):
        items = ITEMS.copy()
        items[:, 0] = 9999 if typo == "feature" else items[:, 0]
        allowed = [2] if typo in ("reward", "feature") else None
        decision = agent.decide(candidates=items, allowed=allowed, id=typo)
        taken = 2 if typo else decision.action
        reward = 1e4 if typo and "reward" in typo else rng.normal(ITEMS[taken] @ [1, -0.2], 0.3)
        agent.observe(decision, taken=taken, reward=reward)
        is_best.append(decision.action == 3)
    return np.array(is_best)


@pytest.mark.parametrize("typo", ["reward", "feature", "overridden reward"])
def test_one_typo_does_no_lasting_harm_and_is_named(typo):
    rng, agent = np.random.default_rng(2), bb.Agent(bb.CompTS(), seed=0)
    play(agent, 700, rng)
    play(agent, 1, rng, typo)
    assert play(agent, 500, rng)[-300:].mean() >= 0.95
    if typo == "overridden reward":
        assert agent.predict(candidates=ITEMS).reward_if_overridden.max() < 100
        return
    found = agent.posterior().summary()["mean"]
    assert [found["x0"], found["noise"]] == pytest.approx([1, 0.3], rel=0.3)
    assert f"withstands a wild value: in decision {typo!r}" in str(
        bb.diagnose(agent, reference=False)
    )
