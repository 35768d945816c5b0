"""The worlds and the experiment script of "Non-Compliant Bandits"."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import bayesbandits as bb
from bayesbandits._backend import float64
from bayesbandits.datasets.grouplens import MovieLens
from bayesbandits.envs.suppression import engagement, suppressed

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "non_compliant.py"))
KEY = jax.random.key(0)


@float64
def first_round(env):
    return jax.tree.map(np.asarray, env.offer(env.reset(KEY), 0, KEY))


@pytest.mark.parametrize("fresh", [False, True])
def test_irrelevant_features_leave_the_rest_of_the_world_alone(fresh):
    plain, wide = (first_round(bb.envs.synthetic(fresh=fresh, irrelevant=n)) for n in (0, 5))
    assert wide.x.shape == (50, 15)
    np.testing.assert_array_equal(wide.x[:, :10], plain.x)
    np.testing.assert_array_equal(wide.value, plain.value)
    assert np.isin(wide.x[:, 10:], plain.x).mean() < 0.1


@float64
def test_rewards_are_seen_only_after_compliance():
    env = bb.envs.complied_only(bb.envs.synthetic())
    world = env.reset(KEY)
    feedback = jax.vmap(env.respond, (None, None, 0))(
        world, env.offer(world, 0, KEY), np.arange(50)
    )
    np.testing.assert_array_equal(feedback.observed, feedback.taken == np.arange(50))
    assert 0 < feedback.observed.sum() < 50


def test_the_rules_on_a_tiny_table():
    days = {3: [0, 0, 5, 29, 30], 7: [100, 170], 9: [None]}
    rows = [(u, 4 + 2 * (u == 3), d if d is None else d * 86_400) for u in days for d in days[u]]
    data = MovieLens(
        pd.DataFrame(rows, columns=["user", "movie", "timestamp"]).astype("Int64"),
        pd.DataFrame({"age": [50, 18, 30, 1]}, index=[9, 7, 5, 3]),
        pd.DataFrame({"genres": [("War",), ("War",), ("Drama", "Children's")]}, index=[4, 5, 6]),
    )
    np.testing.assert_array_equal(engagement(data), [[3, 1, np.nan], [1, 0, np.nan]])
    adults, films = suppressed("age", data, None, None)
    assert (adults.tolist(), films.tolist()) == ([False, True, True], [False, True])


@pytest.mark.parametrize(
    ("rule", "share"), [("deterministic", 0.5), ("lapse", 0.5), ("activity", 0.5), ("age", 0.07)]
)
def test_the_share_that_movielens_rules_block(data_dir, rule, share):
    env = bb.envs.movielens(data_dir / "ml-100k", rule)
    chance = jax.vmap(lambda key: env.actions(env.reset(KEY), 0, key)[2])(
        jax.random.split(KEY, 2000)
    )
    assert 1 - chance.mean() == pytest.approx(share, rel=0.1)


@pytest.mark.slow
def test_the_script_resumes_and_extends(tmp_path, monkeypatch):
    def run(runs):
        EXAMPLE["main"](["--quick", "--out", str(tmp_path), "--policies", "LinTS", "--runs", runs])
        return pd.read_csv(tmp_path / "quick" / "non-compliant-summary.csv").iloc[0]

    assert run("2")["runs"] == 2
    assert (extended := run("4"))["runs"] == 4
    monkeypatch.setattr(bb, "simulate", None)
    assert run("4").equals(extended)
    picture = tmp_path / "quick" / "non-compliant-1.png"
    drawn = picture.read_bytes()
    picture.unlink()
    EXAMPLE["main"](["--redraw", str(picture.parent)])
    assert picture.read_bytes() == drawn


@pytest.mark.slow
def test_quick_mode_shows_the_papers_main_claim(tmp_path):
    EXAMPLE["main"](["--quick", "--out", str(tmp_path)])
    table = pd.read_csv(tmp_path / "quick" / "non-compliant-summary.csv").query(
        "panel.str.startswith('1 (b)')"
    )
    regret = table.set_index("policy")["mean"]
    assert regret["CompTS, published"] < regret["LinTS"] / 2


def test_theorem_1_bounds_the_regret_where_its_assumptions_hold():
    found = EXAMPLE["theorem"](20_000, 4)
    assert found["CompUCB"] < found["Uniform"] / 2
    assert found["CompUCB"] < found["bound"] < 20_000
