"""Worlds in which a careless treatment of overrides picks the wrong action, under all defaults."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from truth import TRUE_PRIORS

import bayesbandits as bb
from benchmarks.awkward import SYNTHETIC, Altered, Table, confounded

BOTH = pytest.mark.parametrize("policy", [bb.CompTS(), bb.CompUCB()], ids=repr)
NAMED = pytest.mark.parametrize(
    "named", [pytest.param(True, marks=pytest.mark.slow), False], ids=["named", "candidates"]
)


def settled(env, policy, rounds=3000, runs=100):
    """The share of runs that propose the better action in most of their last 500 rounds."""
    regret = bb.simulate(env, policy, rounds, runs).data["regret"].values[0]
    chances, _, pays, _ = env.table
    worse = (regret[:, -1] - regret[:, -501]) / np.ptp(chances @ pays) / 500
    return (worse < 0.5).mean()


@NAMED
@BOTH
def test_overrides_in_bad_rounds_do_not_taint_the_replacement(policy, named):
    """Candidates share one noise scale, which is wrong here, so a few more runs are misled."""
    assert settled(confounded(named), policy) >= (0.95 if named else 0.9)


def test_crediting_the_taken_action_fails_there():
    assert settled(confounded(True), bb.LinTS()) < 0.5


@NAMED
@BOTH
def test_each_action_has_its_own_override_value(policy, named):
    taken, pays = [[0, 1], [0, 0], [1, 1]], [[0.5, 0], [-1.5, -1.5], [2, 2]]
    assert settled(Table([0.5, 0.3, 0.2], taken, pays, 0.5, named), policy) >= 0.95


@NAMED
@BOTH
def test_a_good_replacement_beats_a_block(policy, named):
    world = Table([0.5, 0.5], [[0, 1], [-1, -1]], [[1, 0.9], [0, 0.9]], 0.0, named)
    assert settled(world, policy) >= 0.95


@dataclass(frozen=True)
class LateJackpot:
    def reset(self, key):
        return ()

    def offer(self, world, t, key):
        pays = jnp.array([0, 50.0, 0]) * (t >= 200)
        return bb.envs.Round(jnp.zeros(0), 0.05 * pays, pays * (jax.random.uniform(key) < 0.05))

    def respond(self, world, drawn, action):
        return bb.envs.Feedback(action, drawn.hidden[action])


@pytest.mark.slow
@BOTH
def test_rewards_that_start_all_zero(policy):
    regret = bb.simulate(LateJackpot(), policy, 4000, 50).data["regret"].values[0]
    assert np.isfinite(regret).all()
    assert ((regret[:, -1] - regret[:, -501]) / 2.5 / 500 < 0.2).mean() >= 0.95


def outcome(**changes):
    return bb.simulate(Altered(**changes), bb.CompTS(), 5000, 100).summary().iloc[0]


@pytest.fixture(scope="module")
def plain():
    return outcome()


@pytest.mark.parametrize("changes", [{"factor": 1e3}, {"stretch": 1e4, "offset": 1.7e9}], ids=str)
def test_regret_does_not_depend_on_units(plain, changes):
    assert outcome(**changes)["regret"] == pytest.approx(plain["regret"], rel=0.25)


@pytest.mark.parametrize("changes", [{"shift": -10.0}, {"baseline": 5.0}], ids=str)
def test_costs_and_baselines_do_little_harm(plain, changes):
    assert outcome(**changes)["regret"] < 1.5 * plain["regret"]


def test_unreported_overrides_are_not_sought(plain):
    assert outcome(reported=False)["compliance"] >= plain["compliance"]


@pytest.mark.slow
def test_the_papers_synthetic_problem():
    paper = TRUE_PRIORS | {"override_value": 0}
    policies = {
        "CompTS": bb.CompTS(**paper),
        "CompUCB": bb.CompUCB(**paper),
        "LinTS": bb.LinTS(reward=TRUE_PRIORS["reward"]),
        "LinUCB": bb.LinUCB(reward=TRUE_PRIORS["reward"]),
        "default CompTS": bb.CompTS(),
        "default CompUCB": bb.CompUCB(),
    }
    summary = bb.simulate(SYNTHETIC, policies, 20_000, 100).summary()
    assert (summary.loc[["CompTS", "CompUCB"], "compliant_regret"] < 170).all()
    assert summary.loc[["LinTS", "LinUCB"], "compliant_regret"].between(10_000, 18_000).all()
    assert (summary.loc[["default CompTS", "default CompUCB"], "regret"] < 300).all()


@pytest.mark.slow
def test_movielens_1m(data_dir):
    env = bb.envs.movielens(data_dir / "ml-1m")
    result = bb.simulate(env, {"CompTS": bb.CompTS(), "LinTS": bb.LinTS()}, 20_000, 20)
    ours, classic = result.data["regret"].mean("run").values
    assert ours[-1] < classic[-1] / 5
    assert ours[-1] - ours[9_999] < 0.6 * ours[9_999]
