import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from truth import TRUE_PRIORS

import bayesbandits as bb
from bayesbandits._backend import native
from bayesbandits.envs.factorisation import factorise
from bayesbandits.online.device_history import _append

ENV = bb.envs.synthetic(features=3, actions=6)
POLICIES = {"CompTS": bb.CompTS(), "Uniform": bb.Uniform()}


@pytest.fixture(scope="module")
def result():
    return bb.simulate(ENV, POLICIES, rounds=300, runs=6, seed=1)


def test_summary_has_means_standard_errors_and_paired_differences(result):
    regret = result.data["regret"].values[..., -1]
    summary, paired = result.summary(), result.summary(baseline="Uniform")
    assert result.data["regret"].shape == (2, 6, 300)
    np.testing.assert_allclose(summary["regret"], regret.mean(1))
    np.testing.assert_allclose(summary["regret_se"], regret.std(1, ddof=1) / 6**0.5)
    gap = regret[0] - regret[1]
    assert paired.loc["CompTS", "regret_se"] == pytest.approx(gap.std(ddof=1) / 6**0.5)
    assert paired.loc["CompTS", "regret"] < 0 == paired.loc["Uniform", "regret"]


def test_plot_has_a_band_for_each_policy_and_names_stay_text(result, tmp_path):
    renamed = type(result)(result.data.assign_coords(policy=["$5 or $\\x", "_other"]))
    figure = renamed.plot()
    figure.savefig(tmp_path / "regret.png")
    assert len(figure.axes[0].collections) == 2
    assert [t.get_text() for t in figure.axes[0].get_legend().get_texts()] == [
        "$5 or $\\x",
        "_other",
    ]


def test_a_run_does_not_depend_on_its_neighbours_or_the_horizon(result):
    other = bb.simulate(ENV, POLICIES["CompTS"], rounds=205, runs=3, seed=1, every=50)
    assert list(other.data["round"]) == [50, 100, 150, 200, 205]
    expected = result.data["regret"].sel(policy="CompTS", round=other.data["round"])[:3]
    np.testing.assert_allclose(other.data["regret"][0], expected)
    assert (
        bb.simulate(ENV, POLICIES, 300, 6, seed=2).data["regret"].sum()
        != result.data["regret"].sum()
    )


def test_progress_bar(result, capsys):
    bb.simulate(ENV, POLICIES["Uniform"], 300, 6)
    assert not capsys.readouterr().err
    bb.simulate(ENV, POLICIES["Uniform"], 300, 6, progress=True)
    assert "Uniform:   0%" in capsys.readouterr().err


class Drifting:
    """A user's world that pays the same for every action."""

    level = 1.0

    def reset(self, key):
        return jax.random.normal(key)

    def offer(self, world, t, key):
        reward = self.level + world + jax.random.poisson(key, 1.0)
        return bb.envs.Round(jnp.ones(1), jnp.zeros(3), reward)

    def respond(self, world, drawn, action):
        return bb.envs.Feedback(action, drawn.hidden)


def test_every_policy_meets_the_same_world_and_an_edited_one_is_compiled_again():
    env, policies = Drifting(), {"a": bb.Uniform(), "b": bb.LinTS()}
    rewards = bb.simulate(env, policies, 50, 2).data["mean_reward"].values
    np.testing.assert_array_equal(rewards[0], rewards[1])
    assert rewards[0, 0, -1] != rewards[0, 1, -1]
    env.level = 11.0
    edited = bb.simulate(env, bb.Uniform(), 50, 2).data["mean_reward"].values
    np.testing.assert_allclose(edited[0], rewards[0] + 10)


def test_equal_policies_share_their_compilation(result):
    compiled = []

    def listen(event, seconds, **details):
        compiled.extend([event] * event.endswith("to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    bb.simulate(bb.envs.synthetic(features=3, actions=6), bb.CompTS(), 700, 6, seed=4)
    shared = compiled.copy()
    bb.simulate(bb.envs.synthetic(features=2, actions=13), bb.Uniform(), 5, 6)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert not shared
    assert compiled


def test_fusing_changes_no_result(result, monkeypatch):
    monkeypatch.setattr(native, "MOST_WORK", 0)
    plain = bb.simulate(ENV, bb.CompTS(history=99_999), 300, 6, seed=1)
    np.testing.assert_allclose(plain.data["regret"][0], result.data["regret"][0])


@pytest.mark.parametrize("named", [False, True], ids=["candidates", "named, folding, forgetting"])
def test_the_accelerator_path_gives_the_same_results(named, monkeypatch):
    x = np.random.default_rng(0).normal(size=(300, 2))
    env = bb.envs.classification(x, (x > 0).sum(axis=1), missing=0.3) if named else ENV
    policy = bb.LinTS(history=64, half_life=100) if named else bb.CompTS()
    expected = bb.simulate(env, policy, 300, 6, seed=1).data["regret"]
    for module in ("_backend.devices", "online.memory", "simulation.spread"):
        monkeypatch.setattr(f"bayesbandits.{module}.on_cpu", lambda: False)
    appended = _append._cache_size()
    wide = bb.simulate(env, policy, 300, 14, seed=1).data["regret"]
    assert _append._cache_size() > appended
    np.testing.assert_allclose(wide[:, :6], expected)


@pytest.mark.parametrize("compliance", ["full", "stochastic", "deterministic"])
def test_value_is_the_reward_that_is_delivered(compliance):
    env = bb.envs.synthetic(features=3, actions=8, compliance=compliance)
    with jax.enable_x64(True):
        world = env.reset(jax.random.key(0))

        def propose_each(key):
            drawn = env.offer(world, 0, key)
            return drawn, jax.vmap(lambda a: env.respond(world, drawn, a))(jnp.arange(8))

        keys = jax.random.split(jax.random.key(1), 20_000)
        drawn, feedback, world = jax.device_get((*jax.jit(jax.vmap(propose_each))(keys), world))
    x = drawn.x[0]
    chance = {"full": 1, "stochastic": special.expit(x @ world["compliance"])}.get(
        compliance, x[:, 0] > 0.5
    )
    np.testing.assert_allclose((feedback.taken == np.arange(8)).mean(0), chance, atol=0.015)
    np.testing.assert_allclose(feedback.reward.mean(0), drawn.value[0], atol=0.04)
    np.testing.assert_allclose(drawn.compliant_value[0], chance * (x @ world["reward"]))


def test_thompson_sampling_matches_a_literal_numpy_version():
    rng, runs, rounds = np.random.default_rng(0), 2000, 60
    x, theta = rng.uniform(-1, 1, (runs, 6, 3)), rng.normal(size=(runs, 3, 1))
    mean, each = (x @ theta)[..., 0], np.arange(runs)
    precision, score, regret = np.tile(np.eye(3), (runs, 1, 1)), np.zeros((runs, 3, 1)), 0
    for _ in range(rounds):
        covariance = np.linalg.inv(precision)
        draw = covariance @ score + np.linalg.cholesky(covariance) @ rng.normal(size=(runs, 3, 1))
        action = (x @ draw)[..., 0].argmax(1)
        row, reward = x[each, action, :, None], rng.normal(mean[each, action], 0.5)
        precision += 4 * row @ row.mT
        score += 4 * row * reward[:, None, None]
        regret += mean.max(1) - mean[each, action]
    env = bb.envs.synthetic(features=3, actions=6, compliance="full")
    ours = bb.simulate(env, bb.LinTS(reward=TRUE_PRIORS["reward"]), rounds, runs).summary().iloc[0]
    assert ours["regret"] == pytest.approx(regret.mean(), abs=3 * 2**0.5 * ours["regret_se"])


def test_factorisation_completes_a_low_rank_matrix():
    rng = np.random.default_rng(0)
    matrix = rng.uniform(0.5, 1.5, (200, 3)) @ rng.uniform(0.5, 1.5, (3, 150))
    seen = rng.random(matrix.shape) < 0.4
    users, items = factorise(*np.nonzero(seen), matrix[seen], 3)
    assert np.abs(users @ items.T - matrix)[~seen].mean() < 0.1 * matrix.std()


class NotFinite(Drifting):
    level = np.inf


class WrongShape(Drifting):
    def offer(self, world, t, key):
        return bb.envs.Round(jnp.ones((2, 1)), jnp.zeros(3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": "synthetic"}, "env must be an environment"),
        ({"env": WrongShape()}, r"x of shape \(2, 1\) and value of shape \(3,\)"),
        ({"env": NotFinite(), "policies": bb.LinTS()}, "infinite reward"),
        ({"policies": {"a": bb.CompTS}}, r"policies\['a'\] must be a policy"),
        ({"policies": {}}, "policies is empty"),
        ({"policies": bb.LinTS(reward=bb.models.logistic())}, "A reward from env is"),
        ({"rounds": 0}, "rounds must be a whole number"),
        ({"runs": 2.5}, "runs must be a whole number"),
        ({"executor": 4}, "executor must be"),
        ({"rounds": 10**9, "runs": 10**4, "every": 1}, "needs about .* GB.*every="),
        ({"env": bb.envs.synthetic(100_000, 2), "policies": bb.LinTS()}, "needs about .* GB"),
    ],
)
def test_bad_arguments(change, message):
    arguments = {"env": ENV, "policies": bb.Uniform(), "rounds": 5, "runs": 2} | change
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        bb.simulate(**arguments)


def test_runs_spread_over_several_devices(result):
    script = """
import jax, bayesbandits as bb
from bayesbandits.simulation import runs
used, play = set(), runs._play
def spy(*arguments):
    state, trace = play(*arguments)
    used.update(state.rounds.devices())
    return state, trace
runs._play = spy
result = bb.simulate(bb.envs.synthetic(features=3, actions=6), bb.Uniform(), 300, 6, seed=1)
print(len(used), result.summary()["regret"].item())
"""
    settings = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True)
    devices, regret = map(float, output.split())
    assert devices == 3
    assert regret == pytest.approx(result.summary().loc["Uniform", "regret"])


@pytest.mark.slow
def test_a_dask_cluster_survives_a_killed_worker():
    import threading
    import time

    from distributed import Client, LocalCluster

    local = bb.simulate(ENV, bb.CompTS(), 2000, 200, seed=1)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        pids, killed = client.run(os.getpid), []

        def kill_a_busy_worker():
            for _ in range(3000):
                if busy := [address for address, tasks in client.processing().items() if tasks]:
                    time.sleep(1)
                    os.kill(pids[busy[0]], 9)
                    return killed.append(busy[0])
                time.sleep(0.02)
            return None

        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        remote = bb.simulate(ENV, bb.CompTS(), 2000, 200, seed=1, executor=client.get_executor())
        assert killed
        killer.join()
    np.testing.assert_array_equal(remote.data["regret"], local.data["regret"])
