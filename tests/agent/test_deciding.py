from collections import Counter
from statistics import NormalDist

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from agent.helpers import ABC, ITEMS, UNIT, X, frozen, play

import bayesbandits as bb


def shares(decisions, actions=ABC):
    counts = Counter(decision.action for decision in decisions)
    return np.array([counts[action] for action in actions]) / len(decisions)


def test_a_new_agent_decides_at_once():
    decision = bb.Agent(bb.CompTS(), ABC).decide(X)
    assert decision.action in ABC
    assert decision.propensity is None
    assert not jax.config.jax_enable_x64


def test_ucb_splits_ties_evenly():
    agent = bb.Agent(bb.CompUCB(), ABC, seed=0)
    np.testing.assert_allclose(shares([agent.decide(X) for _ in range(3000)]), 1 / 3, atol=0.03)


def test_each_row_of_a_batch_has_its_own_draw():
    agent = bb.Agent(bb.CompTS(), ABC, seed=0)
    decisions = agent.decide_batch(np.tile(X, (1000, 1)), allowed=["a", "b"])
    np.testing.assert_allclose(shares(decisions), [0.5, 0.5, 0], atol=0.05)
    assert len({decision.id for decision in decisions}) == agent.stats["pending"] == 1000


def two_normals(**settings):
    """Posteriors N(0, 1) and N(1, 1): one reward each, under prior and noise variances of 2."""
    model = bb.models.linear(prior_scale=2**0.5, noise_scale=2**0.5)
    log = {"proposed": [0, 1], "taken": [0, 1], "reward": [0.0, 2.0]}
    return bb.Agent(bb.LinTS(reward=model), range(2), seed=0, **settings).fit(log)


def test_propensities_are_those_of_thompson_sampling_and_of_the_draws():
    agent, exact = two_normals(propensities=True), NormalDist().cdf(0.5**0.5)
    assert round(exact, 3) == 0.760
    for decision in (agent.decide() for _ in range(20)):
        assert decision.probabilities[1] == pytest.approx(exact, abs=0.01)
        assert sum(decision.probabilities.values()) == pytest.approx(1)
        assert decision.propensity == decision.probabilities[decision.action]
    decisions = agent.decide_batch(5000)
    assert shares(decisions, [1]) == pytest.approx(decisions[0].probabilities[1], abs=0.02)
    assert shares(agent.decide_batch(5000, propensities=False), [1]) == pytest.approx(
        exact, abs=0.02
    )


def test_the_floor_and_the_mask_are_part_of_the_propensity():
    agent = two_normals(propensity_floor=0.4)
    assert agent.decide().probabilities[1] == pytest.approx(0.4 + 0.2 * 0.760, abs=0.005)
    assert agent.decide(allowed=[0]).probabilities == {0: 1.0, 1: 0.0}
    crowded = bb.Agent(bb.Uniform(), ABC, propensity_floor=0.5).decide(X)
    assert list(crowded.probabilities.values()) == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    "allowed",
    [["b"], {"b"}, [False, True, False], np.array(ABC) == "b", pd.Series({"b": True, "a": False})],
)
def test_allowed_takes_labels_or_a_mask(allowed):
    agent = bb.Agent(bb.Uniform(), ABC, seed=0)
    assert {agent.decide(X, allowed=allowed).action for _ in range(20)} == {"b"}
    assert {d.action for d in agent.decide_batch([X] * 20, allowed=allowed)} == {"b"}


@pytest.mark.parametrize(
    "allowed",
    [
        [["c"], ["a"]],
        np.eye(3, dtype=bool)[[2, 0]],
        pl.DataFrame({"c": [True, False], "a": [False, True]}),
    ],
)
def test_a_batch_takes_a_mask_for_each_row(allowed):
    decisions = bb.Agent(bb.Uniform(), ABC).decide_batch([X, X], allowed=allowed)
    assert [decision.action for decision in decisions] == ["c", "a"]


def test_top_k_ranks_by_score_and_each_slot_takes_feedback():
    agent = two_normals()
    slates = [agent.decide_top(2) for _ in range(400)]
    assert all({first.action, second.action} == {0, 1} for first, second in slates)
    assert shares([first for first, _ in slates], [1]) == pytest.approx(0.76, abs=0.06)
    assert agent.observe(slates[0][1], taken=bb.BLOCKED) == "learned"
    slate = bb.Agent(bb.Uniform(), ABC, propensities=True).decide_top(3, X)
    assert [decision.propensity for decision in slate] == pytest.approx([1 / 3, 1 / 2, 1])


def test_candidates_are_row_numbers_but_with_pandas_always_labels():
    agent = bb.Agent(bb.Uniform(), seed=0)
    frame = pd.DataFrame(ITEMS, index=[2, 0, 7])
    assert agent.decide(candidates=ITEMS, allowed=[2]).action == 2
    decision = agent.decide(candidates=frame, allowed=[7])
    assert decision.action == 7
    with pytest.raises(ValueError, match=r"taken names 1, which is not one of \[2, 0, 7\]"):
        agent.observe(decision, taken=1)
    assert {d.action for d in agent.decide_batch(50, candidates=frame)} == {2, 0, 7}
    assert len(agent.decide_batch(candidates=np.stack([ITEMS, ITEMS]))) == 2


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (10_000, 1.7e9)])
def test_candidates_with_a_context_are_personalised(scale, offset):
    """Users like the item whose sign matches their own; no item is better on average."""
    agent, rng = bb.Agent(bb.CompTS(), seed=0), np.random.default_rng(0)
    for _ in range(150):
        user, items = rng.normal(size=1), rng.normal(size=(rng.integers(2, 7), 2))
        decision = agent.decide(user * scale + offset, candidates=items)
        reward = user[0] * items[decision.action, 0] + 0.1 * rng.normal()
        agent.observe(decision, taken=decision.action, reward=reward)
    items = np.array([[1.0, 0.0], [-1.0, 0.0]])
    assert [agent.decide([u * scale + offset], candidates=items).action for u in (2, -2)] == [0, 1]
    assert agent.weights().loc["x0:context.x0", "mean"] * scale == pytest.approx(1, abs=0.05)


@pytest.fixture
def compilations():
    found = []

    def listen(event, *_, **__):
        found.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield found
    jax.monitoring.unregister_event_duration_listener(listen)


def test_candidate_counts_share_compilations(compilations):
    agent = bb.Agent(bb.Uniform(), seed=0)
    agent.decide(candidates=np.ones((33, 9)))
    assert compilations
    compilations.clear()
    assert all(agent.decide(candidates=np.ones((k, 9))).action < k for k in range(33, 65))
    assert not compilations


@pytest.mark.slow
def test_100_000_updates_compile_nothing_new_and_keep_only_their_rows(compilations):
    agent = bb.Agent(bb.CompTS().plain(), ABC, seed=0, max_log=100, max_pending=100, max_ids=1000)
    play(agent, range(1000))
    compilations.clear()
    play(agent, range(1000, 100_000))
    assert not compilations
    histories = agent._state.engine.progress.filed.memory.histories
    kept = sum(history.count[0] for history in histories.values())
    assert sum(len(data) for _, data in frozen(agent)[1].values()) < kept * 6 * 8 + 100_000


def test_predict_gives_the_posterior_and_changes_nothing():
    agent = two_normals()
    before, table = frozen(agent), agent.predict()
    assert table.value.tolist() == pytest.approx([0, 1], abs=0.005)
    assert (table.value_high - table.value).tolist() == pytest.approx([1.645] * 2, abs=0.01)
    assert table.p_best[1] == pytest.approx(0.76, abs=0.015)
    draws = agent.draws(count=20_000)
    np.testing.assert_allclose([draws.mean(0), draws.std(0)], [[0, 1], [1, 1]], atol=0.03)
    assert agent.weights().loc[(1, "intercept"), ["mean", "sd"]].tolist() == pytest.approx(
        [1, 1], abs=0.05
    )
    assert frozen(agent) == before


def test_predict_has_every_part_and_does_not_fix_the_columns():
    agent = bb.Agent(bb.CompTS(), ABC, seed=0)
    table = agent.predict(X, allowed=["c", "a"])
    assert table.index.tolist() == ["a", "c"]
    assert table.columns[:5].tolist() == [
        *("value", "p_best", "compliance", "reward_if_complied", "reward_if_overridden")
    ]
    assert table.compliance.tolist() == pytest.approx([0.5, 0.5], abs=0.01)
    assert agent.columns == []


def test_repr_says_what_the_agent_is_and_what_it_has_lost():
    agent = bb.Agent(bb.Uniform(), ABC, max_pending=1)
    with pytest.warns(UserWarning, match="part of it has already expired"):
        agent.decide_batch(pd.DataFrame({"x0": [1, 2], "x1": 0}))
    assert repr(agent).splitlines() == [
        "Agent(Uniform(), actions=['a', 'b', 'c'])",
        "  context: ['x0', 'x1']",
        "  decisions: 2, pending: 1, expired: 1",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": bb.CompTS}, "must be a policy"),
        ({"actions": []}, "actions is empty"),
        ({"actions": 3}, r"write range\(n\)"),
        ({"actions": "abc"}, "must be a list"),
        ({"actions": ["a", "a"]}, "has 'a' twice"),
        ({"actions": [0.5]}, "strings or integers"),
        ({"actions": [bb.BLOCKED]}, "reserved"),
        ({"seed": -1}, "seed must be"),
        ({"categorical": "shop"}, r"write categorical=\['shop'\]"),
        ({"default_reward": 0}, "needs reward_window"),
        ({"reward_window": 0}, "must be above 0"),
        ({"propensity_floor": 2}, "from 0 to 0.5"),
        ({"max_pending": 0}, "max_pending must be"),
        ({"clock": 12.0}, "clock must be a function"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bb.Agent(**{"policy": bb.LinTS(reward=UNIT), "actions": ABC} | arguments)
