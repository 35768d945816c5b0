"""Worlds of rare conversions, with rules that start and end."""

import numpy as np
import pytest

import bayesbandits as bb

SHOP = bb.envs.conversions([0.1, 0.2, 0.6])


def test_rules_and_switches_change_what_is_delivered():
    rich = bb.envs.conversions([0.9, 0.9, 0.3], basket_sd=0.5)
    ruled = bb.envs.ruled(SHOP, 2, 0, start=1000, stop=2000)
    env = bb.envs.switching(bb.envs.ruled(ruled, 1, start=2000), rich, at=3000)
    data = bb.simulate(env, bb.Uniform(), 4000, 10, every=1000).data
    regret = np.diff(data["regret"].mean("run")[0], prepend=0) / 1000
    paid = np.diff(data["mean_reward"].mean("run")[0] * np.arange(1, 5), prepend=0)
    means = np.array([0.9, 0.4, 0.7, 2.1]) / 3
    np.testing.assert_allclose(paid, means, atol=0.02)
    np.testing.assert_allclose(regret, [0.6, 0.2, 0.6, 0.9] - means, atol=0.01)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="below env's 3 actions"):
        bb.simulate(bb.envs.ruled(SHOP, 3), bb.Uniform(), 1)
    with pytest.raises(ValueError, match="same features and actions"):
        bb.simulate(bb.envs.switching(SHOP, bb.envs.conversions([0.1, 0.2]), 5), bb.Uniform(), 1)
    with pytest.raises(ValueError, match="stop must be"):
        bb.envs.ruled(SHOP, 0, start=5, stop=5)
