import numpy as np
import pytest
from evaluation.logged_world import make_log, true_value

import bayesbandits as bb
from bayesbandits._backend import float64
from bayesbandits.simulation.runs import Runs
from bayesbandits.simulation.stage import Stage


@float64
def kept_events(env, policy):
    stage, stretches = Stage.of(env), []
    runs = Runs(stage, policy.bind(stage.space), [0], 0, env.max_rounds)
    runs.advance(env.max_rounds, stretches.append, record=True)
    columns = zip(*(stretch.events for stretch in stretches), strict=True)
    events = type(stretches[0].events)(*(np.concatenate(c, axis=1)[0] for c in columns))
    return type(events)(*(column[events.compliance_weight > 0] for column in events))


def test_an_uneven_log_is_thinned_to_the_policys_own_distribution():
    log = make_log(0, n=30_000)
    env = bb.envs.replay(log)
    table = bb.simulate(env, {"uniform": bb.Uniform(), "greedy": bb.Greedy()}, runs=2).summary()
    truth = true_value(lambda x: np.full(3, 1 / 3))
    assert abs(make_log(0, n=30_000, missing=False)["reward"].mean() - truth) > 0.1
    assert table.loc["uniform", "mean_reward"] == pytest.approx(truth, abs=0.05)
    assert table.loc["greedy", "mean_reward"] > truth + 0.4
    assert table["regret"].isna().all()


def test_the_policy_sees_exactly_the_logged_rows_that_it_agrees_with():
    log = make_log(1, n=3000)
    env = bb.envs.replay(log, shuffle=False)
    events = kept_events(env, bb.Uniform())
    rows = log.reset_index().set_index("u").loc[events.x[:, 0]]
    assert rows["index"].is_monotonic_increasing
    assert len(rows) == pytest.approx(env.expected_rounds, rel=0.2)
    assert [*np.array(["a", "b", "c"])[events.action]] == rows["proposed"].tolist()
    assert [*np.array(["a", "b", "c"])[events.taken]] == rows["taken"].tolist()
    np.testing.assert_array_equal(events.reward, rows["reward"])


def test_candidates_that_vary_in_number():
    rng = np.random.default_rng(0)
    agent = bb.Agent(bb.Uniform(), seed=0, propensities=True)
    for count in (2, 4):
        offers = rng.normal(size=(400, count, 2))
        made = agent.decide_batch(candidates=offers)
        chosen = [d.action for d in made]
        agent.observe_batch(made, taken=chosen, reward=offers[np.arange(400), chosen, 0])
    events = kept_events(bb.envs.replay(agent.log()), bb.Uniform())
    assert len(events.reward) == pytest.approx(200, rel=0.2)
    np.testing.assert_array_equal(events.reward, events.x[:, 0])


def test_a_row_is_kept_in_proportion_to_its_weight():
    log = make_log(0, n=3000, missing=False).assign(propensity=1 / 3)
    env = bb.envs.replay(log.assign(count=np.where(log["u"] > 0, 4, 1)), weight="count")
    assert np.mean(kept_events(env, bb.Uniform()).x[:, 0] > 0) == pytest.approx(0.8, abs=0.05)


def test_logs_that_cannot_be_replayed():
    log = make_log(0)
    with pytest.raises(ValueError, match="no propensities"):
        bb.envs.replay(log.drop(columns="propensity"))
    with pytest.raises(ValueError, match="every allowed action"):
        bb.envs.replay(log, propensity=1.0)
    with pytest.raises(ValueError, match="would keep about 2 of 2,000"):
        bb.envs.replay(log.assign(propensity=log["propensity"].mask(log.index == 0, 1e-3)))
