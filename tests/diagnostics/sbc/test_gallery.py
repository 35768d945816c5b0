"""The gallery's models: their densities, their place in a policy, and the worlds that they win."""

from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import special, stats

import bayesbandits as bb
from benchmarks.gallery import CONTESTS
from models.floor_and_ceiling import floor_and_ceiling
from models.hierarchical import hierarchical
from models.zero_inflated import Hurdle

GALLERY = {name: contest.model for name, contest in CONTESTS.items()}
GALLERY["floor_and_ceiling"] = floor_and_ceiling


def test_every_file_is_listed_stands_alone_and_names_its_inference():
    files = {path.stem: path.read_text() for path in Path(__file__).parents[3].glob("models/*.py")}
    assert files.keys() == GALLERY.keys()
    for text in files.values():
        assert "Use it" in text
        assert "Inference:" in text
        assert "bayesbandits" not in text


def test_the_hurdle_has_the_density_and_moments_that_it_claims():
    with jax.enable_x64(True):
        hurdle, chance = Hurdle(np.array(-0.5), np.array(0.3), np.array(0.6)), special.expit(-0.5)
        expected = [1 - chance, chance * stats.lognorm(0.6, scale=np.exp(0.3)).pdf(2.5)]
        np.testing.assert_allclose(np.exp(hurdle.log_prob(np.array([0.0, 2.5]))), expected)
        draws = np.asarray(hurdle.sample(jax.random.key(0), (200_000,)))
        assert draws.mean() == pytest.approx(float(hurdle.mean), rel=0.02)
        assert draws.var() == pytest.approx(float(hurdle.variance), rel=0.04)


@pytest.mark.slow
def test_the_floor_and_ceiling_are_recovered():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (4000, 1))
    y = rng.random(4000) < 0.2 + 0.7 * special.expit(5 * x[:, 0])
    draws = bb.fit(floor_and_ceiling, x, y, bb.Laplace()).draws()
    assert draws["floor"].mean() == pytest.approx(0.2, abs=0.03)
    assert draws["ceiling"].mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["student_t", "hierarchical", "horseshoe"])
def test_a_model_beats_the_default_in_its_world(name):
    difference = CONTESTS[name].play(runs=8).summary(baseline="default").loc["own"]
    assert difference["regret"] + 2 * difference["regret_se"] < 0


@pytest.mark.slow
def test_a_joint_model_is_calibrated_on_a_fixed_design():
    x, action = np.zeros((12, 1)), list("abc") * 4
    assert bb.calibrate(hierarchical, x, bb.HMC(particles=32), action=action, simulations=100).ok
