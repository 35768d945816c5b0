"""The classification bandit, and the wrapper that hides rewards."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest

import bayesbandits as bb
from bayesbandits.simulation.stage import Stage

X = np.arange(4000.0)[:, None]
Y = np.arange(4000) % 2


def rollout(env, rounds=4000, seed=0):
    """Every round and its feedback when action 1 is always proposed."""
    with jax.enable_x64(True):
        stage, key = Stage.of(env), jax.random.key(seed)
        world = stage.reset(key)

        def one(t):
            drawn = stage.offer(world, t, jax.random.fold_in(key, t))
            return drawn._replace(hidden=None), stage.respond(world, drawn, 1)

        return jax.tree.map(np.asarray, jax.jit(jax.vmap(one))(np.arange(rounds)))


def test_a_run_meets_each_row_once_in_its_own_order():
    env = bb.envs.classification(X, Y)
    (drawn, feedback), (other, _) = rollout(env), rollout(env, seed=1)
    np.testing.assert_array_equal(np.sort(drawn.x, axis=0), X)
    assert np.mean(drawn.x == other.x) < 0.01
    np.testing.assert_array_equal(feedback.reward, drawn.x[:, 0] % 2)
    assert feedback.observed.all()


def test_labels_are_sorted_and_columns_named():
    table = pd.DataFrame({"age": [1, 2, 3]})
    env = bb.envs.classification(table, pd.Series(["z", "a", "m"]), missing=0.5, shuffle=False)
    assert (env.columns, env.max_rounds) == (("age",), 3)
    assert rollout(pickle.loads(pickle.dumps(env)), 3)[0].value.argmax(1).tolist() == [2, 0, 1]


@pytest.mark.parametrize("rate", [0, 0.3, 1])
def test_losses_change_only_what_is_seen(rate):
    env = bb.envs.synthetic(3, 4)
    (drawn, feedback), (plain, whole) = rollout(bb.envs.missing(env, rate)), rollout(env)
    np.testing.assert_equal(tuple(drawn), tuple(plain))
    np.testing.assert_allclose(feedback[:2], whole[:2], atol=1e-12)
    assert 1 - feedback.observed.mean() == pytest.approx(rate, abs=0.025 * (0 < rate < 1))
    assert feedback.reward[feedback.observed].sum() == pytest.approx(
        (1 - rate) * whole.reward.sum(), abs=100
    )


def test_causes_act_independently():
    inner = bb.envs.classification(X, Y, missing=0.2)
    env = bb.envs.missing(inner, 0.5, by_context=lambda x: x[0] < 1000, by_reward=lambda r: r / 2)
    drawn, feedback = rollout(env)
    early, paid = drawn.x[:, 0] < 1000, feedback.reward == 1
    assert not feedback.observed[early].any()
    assert feedback.observed[~early & ~paid].mean() == pytest.approx(0.4, abs=0.04)
    assert feedback.observed[~early & paid].mean() == pytest.approx(0.2, abs=0.04)


def test_by_context_sees_the_proposed_candidate():
    env = bb.envs.missing(bb.envs.synthetic(3, 4, fresh=True), by_context=lambda x: x[2] > 0)
    drawn, feedback = rollout(env, 200)
    np.testing.assert_array_equal(feedback.observed, drawn.x[:, 1, 2] <= 0)


def test_hidden_rewards_count_in_results_but_teach_nothing():
    x, y = np.ones((400, 1)), np.arange(400) < 40

    def accuracy(rate):
        result = bb.simulate(bb.envs.classification(x, y, rate), bb.LinUCB(alpha=1), runs=2)
        return result.summary()["mean_reward"].item()

    assert accuracy(1.0) == pytest.approx(0.5, abs=0.06)
    assert accuracy(0.5) > 0.85


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bb.envs.classification(X, Y, missing=50), "missing must be a share.*50"),
        (lambda: bb.envs.classification(X, Y[1:]), "4000 rows"),
        (lambda: bb.envs.classification([[1], [np.nan]], [0, 1]), r"X\[1, 0\] is nan"),
        (lambda: bb.envs.classification([[1], [2]], ["a", None]), r"y\[1\] is missing"),
        (lambda: bb.envs.classification([[1], [2]], [0.25, 1]), "0.25"),
        (lambda: bb.envs.classification([[1], [2]], [1, 1]), "two classes"),
        (lambda: bb.envs.missing(bb.envs.synthetic(), np.nan), "rate"),
        (lambda: bb.envs.missing(bb.envs.synthetic), "env must be"),
        (lambda: bb.envs.missing(bb.envs.synthetic(), by_reward=0.5), "by_reward must be"),
        (lambda: rollout(bb.envs.missing(bb.envs.synthetic(), by_context=abs)), "one probability"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
