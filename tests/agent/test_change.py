"""New actions and categories, forgetting, and the bound on history."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from agent.helpers import ABC, UNIT, X, assert_same_beliefs, frozen, play

import bayesbandits as bb


def test_a_sixth_action_starts_at_its_prior_and_leaves_five_alone():
    def run():
        agent, rng = bb.Agent(bb.LinTS(reward=UNIT), range(5), seed=0), np.random.default_rng(0)
        for _ in range(100):
            decision = agent.decide(rng.normal(size=2))
            agent.observe(decision, taken=decision.action, reward=rng.normal(decision.action))
        pending, before = agent.decide(X), agent.predict(X).drop(columns="p_best")
        agent.add_action(5)
        after = agent.predict(X).drop(columns="p_best")
        assert agent.observe(pending, taken=5, reward=9.0) == "learned"
        assert agent.log().taken.iloc[-1] == 5
        return before, after, [agent.decide(X).action for _ in range(30)]

    before, after, actions = run()
    np.testing.assert_allclose(after[:5], before, atol=1e-9)
    assert after.loc[5].tolist() == pytest.approx([0, -1.645 * 1.5, 1.645 * 1.5], abs=0.01)
    assert 5 in actions
    assert run()[2] == actions


def test_a_new_action_leaves_all_of_the_plain_models_alone():
    agent = bb.Agent(bb.CompTS().plain(), ABC, seed=0)
    play(agent, range(100))
    before = agent.predict(X).drop(columns="p_best")
    agent.add_action("d")
    np.testing.assert_allclose(agent.predict(X).drop(columns="p_best")[:3], before, atol=1e-9)
    assert agent.predict(X).compliance["d"] == pytest.approx(0.5, abs=0.01)


def test_a_retired_action_is_not_proposed_but_still_learns_and_can_return():
    agent = bb.Agent(bb.LinTS(reward=UNIT), ABC, seed=0)
    pending = agent.decide(X, allowed=["a"])
    agent.retire_action("a")
    agent.observe(pending, taken="a", reward=100.0)
    assert agent.actions == agent.predict(X).index.tolist() == ["b", "c"]
    assert {agent.decide(X, allowed=["a", "b"]).action for _ in range(20)} == {"b"}
    agent.add_action("a")
    assert agent.decide(X).action == "a"


def towns(n, names, seed):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(
        {"town": rng.choice(list(names), n), "age": rng.normal(size=n), "proposed": "a"}
    )
    return log.assign(taken="a", reward=log.town.map(ord) - 100 + log.age + rng.normal(size=n))


@pytest.mark.parametrize("features", [None, ["town", "age"]])
def test_new_categories_keep_the_posterior_exact_even_past_the_history_bound(features):
    model = bb.models.linear(prior_scale=2.0, noise_scale=1.0, features=features)
    agent = bb.Agent(bb.LinTS(reward=model, history=16), ["a"])
    first, second = towns(100, "abc", 0), towns(100, "abcdef", 1)
    agent.fit(first).fit(second)
    log = pd.concat([first, second])
    design = pd.get_dummies(log.town, dtype=float).assign(age=log.age, level=1.0).to_numpy()
    mean = np.linalg.solve(design.T @ design + np.eye(8) / 4, design.T @ log.reward)
    assert len(agent.posterior()["a"].rows.y) <= 16
    for k, town in enumerate("abcdef"):
        value = agent.predict({"town": town, "age": 2}).value["a"]
        assert value == pytest.approx(mean[k] + 2 * mean[6] + mean[7], abs=1e-6)
    assert {f"town={town}" for town in "abcdef"} | {"age", "intercept"} == set(
        agent.weights().loc["a"].index
    )


def test_a_category_that_is_only_predicted_is_not_kept():
    agent = bb.Agent(bb.Uniform(), ["a"]).fit(towns(20, "abcd", 0))
    before = frozen(agent)
    with pytest.raises(TypeError, match="holds no posterior"):
        agent.predict({"town": "z", "age": 1})
    assert frozen(agent) == before


@pytest.mark.slow
def test_growing_live_equals_knowing_every_column_from_the_start():
    agent, rng = bb.Agent(bb.CompTS(), seed=0, allow_missing=["age"]), np.random.default_rng(0)
    for step in range(150):
        kinds = rng.choice(list("pq" if step < 100 else "pqrstu"), 3)
        age = None if step == 100 else rng.normal()
        items = pd.DataFrame({"kind": kinds if step != 100 else list("rst")})
        decision = agent.decide({"age": age}, candidates=items)
        agent.observe(decision, taken=int(rng.integers(3)), reward=rng.normal())
    other = bb.Agent(bb.CompTS(), allow_missing=["age"]).fit(agent.log())
    inputs = {"context": {"age": None}, "candidates": {"kind": ["p", "u"]}}
    left, right = (one.refit().predict(**inputs) for one in (agent, other))
    # The features are in another order, and so is the noise of the draws.
    np.testing.assert_allclose(left.value, right.value, atol=0.02)
    np.testing.assert_allclose(left.compliance, right.compliance, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy", [bb.CompTS(history=64), bb.Projected(bb.LinTS(history=64), 2), bb.MLinUCB()]
)
def test_growing_changes_no_prediction_for_what_was_known(policy):
    log = towns(400, "abcd", 0).assign(taken=["a", "a", "a", bb.BLOCKED] * 100)
    agent, row = bb.Agent(policy, ["a"], seed=0).fit(log), {"town": "b", "age": 1.0}
    before = agent.predict(row)
    agent.decide({"town": "z", "age": 0.0})
    np.testing.assert_allclose(agent.predict(row).value, before.value, atol=0.02)


@pytest.mark.slow
def test_an_ensemble_keeps_its_networks_when_actions_and_categories_are_added():
    policy = bb.EnsembleNN(members=1, hidden=8, memory=64)
    agent = bb.Agent(policy, ["a", "b"], seed=0).fit(towns(50, "abcd", 0))

    def scores():
        state = agent._state
        raw, _ = state.encoder.context.read_row({"town": "b", "age": 1.0}, "context")
        return state.engine.scores(state.encoder.features(raw)[None])[0, 0, :2]

    before, table = scores(), agent._state.engine.state.own.table
    agent.add_action("c")
    agent.decide({"town": "z", "age": 0.0})
    np.testing.assert_allclose(scores(), before, rtol=1e-5)
    np.testing.assert_array_equal(agent._state.engine.state.own.table[:, -2:], table[:, -2:])


def pooled(x, y=None, *, action, n_actions):
    effect = numpyro.sample("effect", dist.Normal(0, 2).expand([n_actions]).to_event(1))
    slope = numpyro.sample("slope", dist.Normal(0, 2))
    numpyro.sample("y", dist.Normal(effect[action] + slope * x[:, 0], 1), obs=y)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_joint_model_keeps_its_folded_rows_when_an_action_is_added():
    policy = bb.LinTS(reward=pooled, inference=bb.Laplace(), history=16)
    log = towns(200, "a", 0).drop(columns="town")
    agent, whole = (bb.Agent(policy, a).fit(log, context=["age"]) for a in (["a"], ["a", "b"]))
    agent.add_action("b")
    assert_same_beliefs(agent, whole, context=[1.0])
    assert agent.weights().index.tolist() == ["effect[a]", "effect[b]", "slope"]


FORGETFUL = bb.CompTS(
    reward=UNIT, compliance=bb.models.logistic(2.0), override_value=0, half_life=200
)


def test_forgetting_returns_an_unused_action_to_its_prior_and_never_wider():
    agent = bb.Agent(FORGETFUL, ABC, seed=0)
    prior = agent.predict().loc["c"]

    def widths(row):
        parts = ("reward_if_complied", "compliance")
        return np.array([row[f"{part}_high"] - row[f"{part}_low"] for part in parts])

    agent.fit({"proposed": ["c"] * 200, "taken": ["c"] * 200, "reward": [3.0] * 200})
    assert (widths(agent.predict().loc["c"]) < widths(prior) / 5).all()
    for step in range(10_000):
        decision = agent.decide(allowed=["a", "b"])
        agent.observe(decision, taken=decision.action, reward=1.0)
        if step % 500 == 0:
            assert (widths(agent.predict().loc["c"]) <= widths(prior) + 1e-9).all()
    np.testing.assert_allclose(
        agent.predict().loc["c"].drop("p_best"), prior.drop("p_best"), atol=1e-6
    )


def test_forgetting_recovers_after_a_rule_flips():
    """The best action, a, is blocked from round 4,000 on, and allowed again from round 7,000.

    Without forgetting it would take 1,333 blocks to bring its value down to b's.
    """
    agent, rng = bb.Agent(FORGETFUL, ABC, seed=0), np.random.default_rng(0)
    pays, proposed = {"a": 2.0, "b": 1.5, "c": 0.5}, []
    for step in range(8000):
        proposed.append((decision := agent.decide()).action)
        if decision.action == "a" and 4000 <= step < 7000:
            agent.observe(decision, taken=bb.BLOCKED, reward=0.0)
        else:
            agent.observe(decision, taken=decision.action, reward=rng.normal(pays[decision.action]))
    assert proposed[3500:4000].count("a") > 450
    assert proposed[4300:4800].count("b") > 400
    assert proposed[7500:].count("a") > 400
