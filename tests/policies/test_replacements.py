"""Which replacements the default reward model of candidates learns from."""

import numpy as np
import pytest

import bayesbandits as bb

ITEMS = np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]])
WEIGHTS = np.array([1.0, -1.0])


def posterior(complied, replaced, sign=1):
    """After complied rounds with these items, and replacements whose rewards have this sign."""
    rng, agent = np.random.default_rng(0), bb.Agent(bb.CompTS(), seed=0)
    rounds = [(item, item, 1) for item in complied]
    rounds += [(0, 1 + i % 3, sign) for i in range(replaced)]
    for proposed, taken, factor in rounds:
        reward = factor * ITEMS[taken] @ WEIGHTS + 0.3 * rng.normal()
        agent.observe(
            agent.decide(candidates=ITEMS, allowed=[proposed]), taken=taken, reward=reward
        )
    return agent.refit().posterior()


def test_replacements_teach_the_slopes_before_any_complied_round_can():
    found = posterior([0] * 10, 60).draws()["weights"].mean(0)
    np.testing.assert_allclose(found, WEIGHTS, atol=0.3)


def test_those_at_odds_with_complied_rounds_are_dropped():
    assert posterior([0, 1, 2, 3] * 10, 60, sign=-1).folded is None


def test_only_the_latest_count_and_they_fade():
    assert posterior([0, 1, 2, 3] * 10, 300).folded.weight == 89
    assert posterior([0, 1, 2, 3] * 450, 300).folded.weight == pytest.approx(89 / 2)
