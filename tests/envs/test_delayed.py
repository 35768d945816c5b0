"""Rewards that come late in a simulation."""

import jax
import numpy as np
import pytest

import bayesbandits as bb
from bayesbandits.simulation.runs import Runs
from bayesbandits.simulation.stage import Stage

WORLD = bb.envs.conversions([0.2, 0.5])


@jax.enable_x64(True)
def test_a_plain_model_hears_of_each_reward_once_its_window_has_closed():
    stage = Stage.of(bb.envs.missing(bb.envs.delayed(WORLD, 10, window=100)))
    runs, heard = Runs(stage, bb.LinTS().bind(stage.space), [0, 1], 0, 640), []
    runs.advance(640, lambda stretch: heard.append(stretch.outcomes.reward[1]))
    runs.refit_if_due()
    history = runs.memory.histories["reward"]
    assert history.count.tolist() == [540, 540]
    assert history.rows.y[1, :540].tolist() == np.concatenate(heard)[:540].tolist()
    assert not runs.memory.lent


@pytest.mark.slow
def test_the_default_finds_the_slow_and_better_action_before_any_window_closes():
    result = bb.simulate(bb.envs.delayed(WORLD, [50, 150], window=1500), bb.CompTS(), 1500, runs=6)
    assert result.summary()["regret"].iloc[0] < 0.4 * (1500 * 0.15)  # of waiting


@pytest.mark.parametrize("mean", [0, -1, [], [1, 2, 3], "soon"])
def test_bad_delays_are_refused(mean):
    with pytest.raises((TypeError, ValueError), match="mean"):
        bb.simulate(bb.envs.delayed(WORLD, mean, 10), bb.Uniform(), 10)
