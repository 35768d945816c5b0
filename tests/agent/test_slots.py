"""Slates whose lower slots are seen less."""

import io
from itertools import chain

import numpy as np
import pandas as pd
import pytest
from agent.helpers import ABC, frozen

import bayesbandits as bb
from bayesbandits.agent.settings import Settings
from bayesbandits.agent.slots import marked, with_slots

RATES, SEEN = pd.Series({"a": 0.6, "b": 0.4, "c": 0.2}), np.array([1.0, 0.5, 0.25])
ITEMS = pd.DataFrame({"item": ABC}, index=ABC)


def locked_in(slates=3000):
    """A log in which "a", the best, has had the fewest clicks, as it mostly stood last."""
    rng = np.random.default_rng(0)
    order = [rng.permutation(ABC) if i % 5 == 0 else ["b", "c", "a"] for i in range(slates)]
    slate, slot = np.divmod(np.arange(3 * slates), 3)
    log = pd.DataFrame({"proposed": np.ravel(order), "slate": slate, "slot": slot})
    clicks = rng.random(len(log)) < RATES[log.proposed].to_numpy() * SEEN[slot]
    return log.assign(taken=log.proposed, reward=1.0 * clicks)


def test_fit_values_actions_as_in_the_first_slot():
    log = locked_in()
    agent = bb.Agent(bb.CompTS(), ABC, seed=0).fit(log)
    assert log.groupby("proposed").reward.mean()[["a", "b"]].is_monotonic_increasing
    assert agent.predict().value.tolist() == pytest.approx(RATES.tolist(), abs=0.07)
    assert [one.action for one in agent.decide_top(3)] == ABC
    assert [one.action for one in agent.decide_top(3, propensities=True)] == ABC
    assert agent.columns == []
    assert (agent.weights().xs("slot>=1", level="name")["mean"] < 0).all()


def test_single_reports_batches_workers_and_logs_teach_the_same_rows():
    def rows(agent):
        found = [np.c_[one.rows.x, one.rows.y] for one in agent.posterior().values()]
        return [sorted(block.tolist()) for block in found]

    one, many, learner = (bb.Agent(bb.CompTS(), ABC, seed=0) for _ in range(3))
    slots = [slot for slate in one.decide_top(3, 4) for slot in slate]
    taken, rewards = [slot.action for slot in slots], np.arange(12) % 2
    for slot, reward in zip(slots, rewards, strict=True):
        one.observe(slot, taken=slot.action, reward=reward)
        learner.observe(slot.to_json(), taken=slot.action, reward=reward)
    many.observe_batch(chain(*many.decide_top(3, 4)), taken=taken, reward=rewards)
    fitted = bb.Agent(bb.CompTS(), ABC).fit(one.log())
    assert rows(one) == rows(many) == rows(learner) == rows(fitted)
    assert {tuple(row[:2]) for block in rows(one) for row in block} == {(0, 0), (1, 0), (1, 1)}


def test_one_slot_is_overridden_while_the_others_stand():
    agent = bb.Agent(bb.CompTS(), ABC, seed=0)
    slate = agent.decide_top(3)
    agent.observe_batch(slate, taken=[slate[0].action, bb.BLOCKED, slate[2].action], reward=[1] * 3)
    assert agent.log().complied.tolist() == [1, 0, 1]
    assert [len(agent.posterior()[slot.action].rows.y) for slot in slate] == [1, 0, 1]


def test_each_slot_is_filled_with_what_is_best_in_it():
    log = locked_in().sample(frac=1, random_state=0)
    banned = (log.proposed == "b") & (log.slot == 1)
    log.loc[banned, ["taken", "reward"]] = [str(bb.BLOCKED), 0.0]
    agent = bb.Agent(bb.CompTS(), ABC, seed=0).fit(log)
    assert [one.action for one in agent.decide_top(3)] == ["a", "c", "b"]
    logger = bb.Agent(bb.Uniform(), ABC, seed=0, propensities=True, assume_complied=True)
    slots = [*chain(*logger.decide_top(3, 1200))]
    logger.observe_batch(slots, reward=[1.0 * (s.action == "acb"[s.slate[1]]) for s in slots])
    assert bb.evaluate(agent, logger.log()).summary().value["snips"] > 0.95


def test_a_saved_agent_goes_on_exactly():
    agent, file = bb.Agent(bb.CompTS(), ABC, seed=0).fit(locked_in(50)), io.BytesIO()
    slate = agent.decide_top(3)
    agent.save(file)
    loaded = bb.Agent.load(io.BytesIO(file.getvalue()))
    for each in agent, loaded:
        each.observe(slate[2].id, taken=slate[2].action, reward=1.0)
        each.refit()
    assert frozen(agent) == frozen(loaded)


def test_slots_keep_their_features_while_columns_grow():
    blank = Settings().encoder()
    raw, columns = blank.context.read_row({"plan": "p0"}, "context")
    old = with_slots(blank.updated(columns), bb.CompTS(), 2)
    for i in range(1, 20):
        columns = columns.read_row({"plan": f"p{i}"}, "context")[1]
    new = with_slots(old.updated(columns), bb.CompTS(), 4)
    x = new.carrying(old)(marked(old, old.features(raw), 2))
    assert new.keeps(old)
    assert x.tolist() == marked(new, new.features(raw), 2).tolist()
    assert [new.names[j] for j in np.flatnonzero(x)] == ["plan=p0", "slot>=1", "slot>=2"]
    assert with_slots(blank, bb.LinTS(), 2) is blank


@pytest.mark.slow
def test_candidates_with_ids_find_their_order_from_a_misleading_start():
    log = locked_in(1500).assign(id=np.arange(4500))
    menus = pd.DataFrame({"id": log.id.repeat(3), "candidate": ABC * 4500, "item": ABC * 4500})
    agent = bb.Agent(bb.CompTS(), seed=0).fit(log, candidates=menus)
    assert [one.action for one in agent.decide_top(3, candidates=ITEMS)] == ABC
