"""Batches of decisions, slates and predictions."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from agent.helpers import ABC, ITEMS, UNIT, X, frozen, play

import bayesbandits as bb

USERS = pd.DataFrame({"x0": [0.5, 2.0, -1.0], "x1": [-1.0, 0.0, 3.0]}, index=["ann", "bo", "cy"])


@pytest.fixture(scope="module")
def veteran():
    agent = bb.Agent(bb.LinTS(reward=UNIT), ABC, seed=0)
    play(agent, range(60))
    return agent


def test_a_batch_is_a_sequence_with_columns():
    agent = bb.Agent(bb.Uniform(), ABC, propensities=True)
    batch = agent.decide_batch(USERS)
    assert [d.id for d in batch] == batch.ids.tolist() == agent.log().id.tolist()
    assert [d.action for d in batch] == batch.actions.tolist() == agent.log().proposed.tolist()
    assert batch.to_frame().propensity.tolist() == pytest.approx([1 / 3] * 3)
    assert batch[-1].to_dict()["context"] == {"x0": -1, "x1": 3}
    assert [batch[0]] + batch[1:] == batch == pickle.loads(pickle.dumps(batch))  # noqa: RUF005
    assert agent.decide_batch([]) == []


def test_a_batch_takes_ids_that_are_new():
    agent = bb.Agent(bb.Uniform(), ABC)
    assert agent.decide_batch(USERS, ids=USERS.index)[1].id == "bo"
    assert agent.observe("bo", taken="a") == "learned"
    before = frozen(agent)
    for ids, message in [([1, 2, "bo"], "'bo' has been"), ([1, 2, 1], "'1' has"), ([1], "each of")]:
        with pytest.raises(ValueError, match=message):
            agent.decide_batch(USERS, ids=ids)
    assert frozen(agent) == before


@pytest.mark.parametrize("allowed", [[["a"], [], ["c"]], np.diag([True, False, True])])
def test_rows_that_allow_nothing_can_be_skipped(allowed):
    agent = bb.Agent(bb.Uniform(), ABC)
    with pytest.raises(ValueError, match=r"Row 1: .* errors='skip'"):
        agent.decide_batch(USERS, allowed=allowed)
    batch = agent.decide_batch(USERS, allowed=allowed, ids=USERS.index, errors="skip")
    assert batch.to_frame()[["id", "action"]].to_dict("index") == {
        0: {"id": "ann", "action": "a"},
        2: {"id": "cy", "action": "c"},
    }
    assert agent.log().x0.tolist() == [0.5, -1]


def test_a_billion_decisions_are_refused_at_once():
    with pytest.raises(ValueError, match="Decide in parts"):
        bb.Agent(bb.Uniform(), ABC).decide_batch(10**9)


def test_a_floor_may_name_actions_and_survives_saving():
    bb.Agent(bb.Uniform(), ["a", 2, "c"], propensity_floor={2: 0.4}).save(file := io.BytesIO())
    agent = bb.Agent.load(io.BytesIO(file.getvalue()))
    assert agent.decide().probabilities == pytest.approx({"a": 0.2, 2: 0.6, "c": 0.2})
    assert agent.decide(allowed=["a", "c"]).probabilities == {"a": 0.5, 2: 0, "c": 0.5}
    with pytest.raises(ValueError, match="propensity_floor names 'z'"):
        bb.Agent(bb.Uniform(), ABC, propensity_floor={"z": 0.1})


def test_a_large_batch_draws_each_action_with_its_logged_propensity(veteran):
    agent, rng = pickle.loads(pickle.dumps(veteran)), np.random.default_rng(0)
    users = X + 1e-6 * rng.normal(size=(12_000, 2))
    batch, exact = agent.decide_batch(users, propensities=True), agent.predict(X).p_best
    assert pd.Series(batch.actions).value_counts(normalize=True)[ABC].tolist() == pytest.approx(
        exact.tolist(), abs=0.02
    )
    assert batch.propensities == pytest.approx(exact[batch.actions].to_numpy(), abs=0.04)


def test_predict_on_a_table_equals_predict_on_each_row(veteran):
    allowed = [ABC, ["b"], ["a", "c"]]
    each = {
        user: veteran.predict(USERS.loc[user], allowed=a)
        for user, a in zip(USERS.index, allowed, strict=True)
    }
    expected = pd.concat(each, names=["row"])
    pd.testing.assert_frame_equal(veteran.predict(USERS, allowed=allowed), expected)
    long = veteran.predict(np.tile(X, (400, 1)))
    np.testing.assert_allclose(long.loc[399], each["ann"], atol=0.05)


@pytest.mark.parametrize("propensities", [False, True])
@pytest.mark.parametrize("actions", [ABC, None])
def test_slates_for_a_batch_are_logged_with_their_slots(actions, propensities):
    agent, learner = (bb.Agent(bb.Uniform(), actions, propensities=propensities) for _ in range(2))
    candidates = None if actions else ITEMS
    slates = agent.decide_top(2, USERS, candidates=candidates)
    assert [len({d.action for d in slate}) for slate in slates] == [2, 2, 2]
    single = agent.decide(X, candidates=candidates)
    agent.observe(slates[1][0], taken=bb.BLOCKED, reason="out of stock")
    learner.observe_batch([d.to_json() for slate in [*slates, [single]] for d in slate])
    for log in (agent.log(), learner.log()):
        assert log.slot.fillna(-1).tolist() == [0, 1, 0, 1, 0, 1, -1]
        assert pd.factorize(log.slate)[0].tolist() == [0, 0, 1, 1, 2, 2, -1]
        assert log.x0.tolist() == [0.5, 0.5, 2, 2, -1, -1, 0.5]
        assert not propensities or log.propensity[:2].tolist() == pytest.approx([1 / 3, 1 / 2])
    assert agent.log().reason.notna().tolist() == [i == 2 for i in range(7)]
