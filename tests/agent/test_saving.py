import copy
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from agent.helpers import ABC, ITEMS, UNIT, Clock, X, frozen, play, rows

import bayesbandits as bb
from bayesbandits.agent.storage import container, recipes

SAVED = Path(__file__).with_name("saved")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.bb"


def python(code, *arguments):
    paths = os.pathsep.join(map(str, SAVED.parents[1:3]))
    command = [sys.executable, "-c", code, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": paths}, **pipes)


RESUME = """
import sys, bayesbandits as bb
from agent.helpers import Clock, play
agent = bb.Agent.load(sys.argv[1], clock=Clock())
play(agent, range(100, 200))
agent.decide([1.0, 2.0])
agent.save(sys.argv[1])
"""


def test_100_steps_then_100_in_a_new_process_equal_200_straight(path):
    straight = bb.Agent(bb.CompTS(), ABC, seed=0, clock=Clock())
    play(straight, range(100))
    straight.save(path)
    with python(RESUME, path) as child:
        play(straight, range(100, 200))
        straight.decide([1.0, 2.0])
    assert child.returncode == 0
    assert straight.stats["pending"] > 3
    assert frozen(bb.Agent.load(path, clock=Clock())) == frozen(straight)


def test_saving_changes_nothing_and_copies_are_independent(path):
    agent = bb.Agent(bb.CompTS(), ABC, seed=0)
    play(agent, range(30))
    before = frozen(agent)
    agent.save(path)
    copies = [bb.Agent.load(path), copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))]
    runs = [play(other, range(30, 60)) for other in copies]
    assert frozen(agent) == before
    assert runs == [play(agent, range(30, 60))] * 3


@pytest.mark.parametrize("actions", [ABC, None])
def test_an_agent_without_data_can_be_saved(path, actions):
    agent = bb.Agent(bb.CompTS(), actions, categorical={"shop": [1, 2]})
    agent.save(path)
    assert frozen(bb.Agent.load(path)) == frozen(agent)


@pytest.mark.parametrize(
    "policy",
    [
        bb.CompUCB(quantile=0.7, half_life=100, inference={"compliance": bb.HMC(particles=16)}),
        bb.CompTS(reward=bb.models.poisson({"age": 2}, features=["age", 1]), override_value=0),
        bb.Projected(bb.LinUCB(alpha=0.3, reward=bb.models.softmax(), inference=bb.Laplace())),
        bb.MLinUCB(clusters=3),
        bb.CompTS.published(),
        bb.EnsembleNN(),
        bb.Greedy(inference={"reward": bb.SVI(), "compliance": bb.Gram()}),
        bb.LinTS(inference=bb.Auto()),
        bb.Uniform(),
    ],
)
def test_the_packages_policies_need_no_code_to_load(policy):
    assert recipes.build(json.loads(json.dumps(recipes.describe(policy))), {}) == policy


def slope(x, y=None):
    weight = numpyro.sample("weight", dist.Normal(0, 1))
    numpyro.sample("y", dist.Normal(weight * x[:, 0], 1), obs=y)


def renamed(x, y=None):
    weight = numpyro.sample("beta", dist.Normal(0, 1))
    numpyro.sample("y", dist.Normal(weight * x[:, 0], 1), obs=y)


def test_a_users_model_is_passed_again_and_checked(path):
    policy = bb.LinTS(reward=bb.models.custom(slope, ["x1"]), inference=bb.Laplace())
    agent = bb.Agent(policy, ABC, seed=0)
    agent.observe(agent.decide(X), taken="a", reward=1.0)
    agent.save(path)
    with pytest.raises(ValueError, match=r"your own 'slope'.*load\(path, reward=...\)"):
        bb.Agent.load(path)
    with pytest.raises(ValueError, match=r"sites \[\['weight', \[\]\]\], but now has \[\['beta'"):
        bb.Agent.load(path, reward=renamed)
    with pytest.raises(ValueError, match="policy was saved as LinTS, but is now CompTS"):
        bb.Agent.load(path, policy=bb.CompTS(reward=slope))
    assert frozen(bb.Agent.load(path, reward=slope)) == frozen(agent)
    assert frozen(bb.Agent.load(path, policy=policy)) == frozen(agent)


def test_a_users_clock_is_passed_again(path):
    bb.Agent(bb.Uniform(), ABC, reward_window=10, clock=Clock()).save(path)
    with pytest.raises(ValueError, match=r"load\(path, clock=...\)"):
        bb.Agent.load(path)


def test_workers_have_their_own_streams_and_one_learner_takes_all_their_feedback(path):
    learner = bb.Agent(bb.CompTS(), ABC, seed=0)
    learner.decide(X)
    learner.save(path)
    workers = [bb.Agent.load(path, worker=True) for _ in range(2)]
    first, second = (worker.decide_batch([X] * 60, propensities=True) for worker in workers)
    assert [d.action for d in first] != [d.action for d in second]
    for decision in [*first, *second, *first]:
        learner.observe(decision.to_json(), taken=decision.action)
        learner.observe(decision.id, reward=1.0)
    assert sum(map(len, rows(learner, "reward").values())) == 120
    assert learner.log().propensity[1:].tolist() == [d.propensity for d in [*first, *second]]


def test_a_worker_does_not_take_its_silence_for_no_purchase(path):
    clock, settings = Clock(), {"reward_window": 10, "default_reward": 0, "assume_complied": True}
    learner = bb.Agent(bb.LinTS(reward=UNIT), ABC, clock=clock, **settings)
    learner.save(path)
    worker = bb.Agent.load(path, worker=True, clock=clock)
    bought, ignored = worker.decide_batch([X, X], allowed=["a"])
    learner.observe_batch([bought.to_json(), ignored.to_json()])
    learner.observe(bought.id, reward=5.0)
    clock.now = 10
    assert (rows(worker, "reward")["a"], rows(learner, "reward")["a"]) == ([], [5, 0])


def test_two_plain_loads_of_one_file_still_lose_no_feedback(path):
    learner = bb.Agent(bb.Uniform(), ABC, seed=0)
    learner.save(path)
    first, second = (bb.Agent.load(path, clock=Clock(now)).decide() for now in (1, 2))
    assert first.id == second.id
    outcomes = [learner.observe(d.to_json(), taken="a", reward=d.time) for d in [first, second] * 2]
    assert outcomes == ["learned", "learned", "repeat", "repeat"]
    assert learner.decide().id not in learner.log().id[:2].tolist()


def test_after_a_restart_old_feedback_does_not_land_on_a_new_decision(path):
    agent = bb.Agent(bb.Uniform(), ABC, seed=0)
    agent.save(path)
    lost, restarted = agent.decide(X), bb.Agent.load(path)
    restarted.decide(2 * X)
    with pytest.raises(KeyError, match="pass the decision's JSON"):
        restarted.observe(lost.id, taken="a")


def test_json_carries_names_so_the_order_of_categories_and_actions_does_not_matter():
    worker, learner = bb.Agent(bb.Uniform(), ["b", "a"]), bb.Agent(bb.Uniform(), ABC)
    learner.decide({"age": 1, "plan": "free"})
    decision = worker.decide({"plan": "pro", "age": 2}, allowed=["b"])
    assert (
        bb.Decision.from_json(decision.to_json())
        == pickle.loads(pickle.dumps(decision))
        == decision
    )
    learner.observe(json.loads(decision.to_json()), taken="c")
    row = learner.log().iloc[1]
    assert row[["age", "plan", "proposed", "taken", "allowed"]].tolist() == [
        2,
        "pro",
        "b",
        "c",
        '["b"]',
    ]


def test_json_carries_candidates():
    worker, learner = bb.Agent(bb.Uniform()), bb.Agent(bb.LinTS(reward=UNIT))
    decision = worker.decide([2.0], candidates=pd.DataFrame(ITEMS, index=list("pqr")))
    learner.observe(decision.to_json().encode(), taken="q", reward=1.0)
    assert learner.posterior().rows.x.tolist() == [[0, 1, 2, 0, 2]]


def mutated(meta, arrays, rng):
    """One random change to a file's contents, of a kind that a checksum does not catch."""
    if rng.random() < 0.5:
        name = rng.choice(list(arrays))
        a = arrays.pop(name)
        if rng.random() < 0.9:
            others = [a.ravel()[:-1], a.astype(np.float32), a[None], np.full(a.shape, 99, a.dtype)]
            arrays[name] = [*others, np.full(a.shape, np.nan)][rng.integers(5)]
        return
    parent, key = None, None
    node = meta
    while isinstance(node, dict | list) and node and (parent is None or rng.random() < 0.8):
        keys = list(node) if isinstance(node, dict) else range(len(node))
        parent, key = node, keys[rng.integers(len(keys))]
        node = parent[key]
    junk = [
        None,
        -1,
        10**30,
        1.5,
        float("nan"),
        "os.system",
        [],
        {},
        [[]],
        {"class": "Popen", "fields": {}},
    ]
    parent[key] = junk[rng.integers(len(junk))]
    if rng.random() < 0.2:
        del parent[key]


@pytest.mark.parametrize("tries", [100, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["named", "candidates"])
def test_the_loader_either_refuses_a_fuzzed_file_or_gives_a_whole_agent(path, name, tries):
    rng, refused = np.random.default_rng(tries), 0
    versions = SAVED / f"v1-{name}.bb", path.with_name("present.bb")
    bb.Agent.load(versions[0]).save(versions[1])
    for attempt in range(tries):
        meta, arrays = container.read(versions[attempt % 3 > 0])
        mutated(meta, arrays, rng)
        container.write(path, meta, arrays)
        try:
            agent = bb.Agent.load(path)
        except (bb.FileError, recipes.MissingPartError):
            refused += 1
        else:
            assert repr(agent).startswith("Agent(")
            assert len(agent.log()) == 1
            agent.save(path)
    assert refused > tries / 2


SAVER = """
import os, sys
from bayesbandits.agent.storage import container
meta, arrays = container.read(sys.argv[1])
while True:
    if (pid := os.fork()) == 0:
        print(os.getpid(), flush=True)
        while True:
            meta["seed"] += 1
            container.write(sys.argv[1], meta, arrays)
    os.waitpid(pid, 0)
    print("dead", flush=True)
    if sys.stdin.readline() != "again\\n":
        break
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_100_kills_while_saving_never_lose_the_file(path):
    agent, rng = bb.Agent(bb.Uniform(), ABC, seed=0), np.random.default_rng(0)
    agent.decide_batch(np.ones((200, 500)))
    agent.save(path)
    with python(SAVER, path) as saver:
        for kill in range(100):
            pid = int(saver.stdout.readline())
            time.sleep(rng.uniform(0, 0.02))
            os.kill(pid, signal.SIGKILL)
            assert saver.stdout.readline() == b"dead\n"
            assert bb.Agent.load(path).stats["pending"] == 200
            saver.stdin.write(b"again\n" * (kill < 99))
            saver.stdin.flush()
        saver.stdin.close()
    assert container.read(path)[0]["seed"] > 0
    assert list(path.parent.glob(".*.tmp")), "no kill landed inside a save"
