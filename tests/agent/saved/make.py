"""Write saved agents, and beside each what it held and predicted, with the installed version.

`python tests/agent/saved/make.py [CASE ...]`. Files that exist are never remade. Only public calls
are used, so that any release can run this.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import bayesbandits as bb

FOLDER = Path(__file__).parent
ACTIONS = ["a", "b", 3]
NOW = 1000.0


def clock():
    return NOW


def pooled(x, y=None, *, action, n_actions):
    effect = numpyro.sample("effect", dist.Normal(0, 2).expand([n_actions]).to_event(1))
    slope = numpyro.sample("slope", dist.Normal(0, 2))
    numpyro.sample("y", dist.Normal(effect[action] + slope * x[:, 0], 1), obs=y)


def policies():
    """For each case: its policy, whether it has named actions, and whether rewards are 0 or 1."""
    logistic, hmc = bb.models.logistic(), bb.HMC(200, 100, 2, particles=32)
    softmax = bb.LinUCB(alpha=0.3, reward=bb.models.softmax(), inference=bb.Laplace())
    return {
        "compts": (bb.CompTS(), True, False),
        "compts-folded": (bb.CompTS(history=16, half_life=100), True, False),
        "compts-candidates": (bb.CompTS(), False, False),
        "compts-candidates-folded": (bb.CompTS(history=16), False, False),
        "compts-published": (bb.CompTS.published(), False, False),
        "compucb": (bb.CompUCB(credit="taken", history=16), True, False),
        "compucb-published": (bb.CompUCB.published(), False, False),
        "greedy-svi-gram": (
            bb.Greedy(override_value=0, inference={"reward": bb.SVI(), "compliance": bb.Gram()}),
            True,
            False,
        ),
        "lints-closed-form": (bb.LinTS(inference=bb.ClosedForm(), history=16), True, False),
        "lints-hmc": (bb.LinTS(reward=logistic, inference=hmc, history=32), True, True),
        "lints-auto": (bb.LinTS(reward=logistic, inference=bb.Auto(hmc)), False, True),
        "lints-poisson": (bb.LinTS(reward=bb.models.poisson(), history=16), True, True),
        "lints-own-model": (
            bb.LinTS(reward=pooled, inference=bb.Laplace(), history=16),
            True,
            False,
        ),
        "linucb": (bb.LinUCB(alpha=0.5, history=16), True, False),
        "projected-softmax": (bb.Projected(softmax, 2), True, True),
        "mlinucb": (bb.MLinUCB(clusters=2), True, False),
        "ensemble": (bb.EnsembleNN(members=2, hidden=4, batch=8, memory=64), True, False),
        "uniform": (bb.Uniform(), True, False),
    }


def inputs(rng, named):
    context = {"age": round(rng.normal(), 3), "plan": ["free", "pro"][rng.integers(2)]}
    if named:
        return {"context": context}
    return {"context": {"age": context["age"]}, "candidates": rng.normal(size=(3, 1)).tolist()}


def played(policy, named, binary):
    """60 rounds with overrides and missing rewards; the log keeps 8, and some are pending."""
    rng, labels = np.random.default_rng(0), ACTIONS if named else [0, 1, 2]
    agent = bb.Agent(policy, ACTIONS if named else None, seed=0, clock=clock, max_log=8)
    for step in range(60):
        given = inputs(rng, named)
        decision = agent.decide(**given, id=f"r{step}", allowed=[labels[step % 3]])
        taken = decision.action if step % 4 else [labels[0], bb.BLOCKED][step % 8 // 4]
        reward = rng.normal() + given["context"]["age"] + (taken == labels[1])
        reward = float(reward > 0.5) if binary else reward
        agent.observe(decision, taken=taken, reward=reward if step % 11 else None)
    given = inputs(rng, named)
    decision = agent.decide(**given, id="pending")
    agent.observe(decision, taken=decision.action)
    return agent, given


def named():
    """Categories, a missing number, a retired action, folded history and pending decisions."""
    rng = np.random.default_rng(0)
    agent = bb.Agent(bb.CompTS(history=16), ACTIONS, seed=0, allow_missing=["age"])
    given = {"context": {"age": None, "plan": "pro"}}
    log = pd.DataFrame({"age": [*rng.normal(40, 9, 59), None], "plan": ["pro", "free"] * 30})
    log = log.assign(proposed=ACTIONS * 20, taken=["a", "b", "a", bb.BLOCKED, "b", 3] * 10)
    agent.fit(log.assign(reward=rng.normal(size=60), id=range(60)))
    agent.retire_action(3)
    agent.observe(agent.decide(**given, id="pending", propensities=True), taken="a")
    return agent, given


def ids():
    """Ids and tokens, some of whose rows are folded, and a pending decision."""
    rng = np.random.default_rng(0)
    agent = bb.Agent(bb.CompTS(history=64), ACTIONS, seed=0)
    given = {"context": {"user": "u12", "recent": ["hat", "cap"]}}
    user = rng.integers(20, size=300)
    log = pd.DataFrame({"user": [f"u{i}" for i in user], "recent": [["hat"], ["cap", 7]] * 150})
    log = log.assign(proposed=ACTIONS * 100, taken=["a", "b", "a", bb.BLOCKED, "b", 3] * 50)
    agent.fit(log.assign(reward=rng.normal(user % 2)))
    agent.observe(agent.decide(**given, id="pending", propensities=True), taken="a")
    return agent, given


def candidates():
    """Labelled candidates, a replacement from outside, and an open reward window."""
    agent = bb.Agent(bb.LinTS(), seed=0, reward_window=1e12)
    given = {"context": [1.0], "candidates": [[1.0], [2.0]]}
    decision = agent.decide([2.0], candidates=pd.DataFrame([1, 2], index=["p", "q"]), id="pending")
    agent.observe(decision, taken="ad", taken_features=[5.0], reward=1.0, event_id="order")
    return agent, given


def windows():
    """Closed and open windows, own ids and generated ones, and every kind of column."""
    now = [NOW - 130]
    agent = bb.Agent(
        bb.LinTS(reward=bb.models.linear(1.0, 1.0)),
        ["a", "b"],
        seed=0,
        clock=lambda: now[0],
        reward_window=100,
        default_reward=0,
        propensity_floor=0.1,
        allow_missing=["age"],
        categorical=["shop"],
        max_categories=2,
        max_log=3,
    )
    for step in range(12):
        now[0] += 10
        context = {"age": step if step % 5 != 4 else None, "shop": step % 3, "time": step}
        if step == 6:
            agent.add_action(3)
        decision = agent.decide(context, allowed=None if step % 2 else ["b"])
        if step % 4:
            agent.observe(decision, taken=[bb.UNKNOWN, decision.action, "a"][step % 4 - 1])
        if step % 4 > 1:
            agent.observe(decision, reward=float(step), event_id=f"order-{step}")
    now[0] = NOW
    agent.observe(agent.decide(context, id="pending"), taken="a", reward=2.0, event_id="order")
    return agent, {"context": context}


def record(agent, given):
    """What an agent holds and believes, in JSON's types. Nothing here decides or refits."""
    log = agent.log()
    found = {
        "inputs": given,
        "stats": agent.stats,
        "actions": agent.actions,
        "columns": agent.columns,
        "log": json.loads(
            log.drop(columns="candidates", errors="ignore").to_json(
                orient="records", double_precision=12
            )
        ),
    }
    try:
        table = agent.predict(**given)
    except TypeError:  # the policy holds no posterior
        return found
    return found | {name: table[name].tolist() for name in ("value", "value_low", "value_high")}


def write(name, agent, given):
    draft = FOLDER / "draft.bb"
    expected = record(agent, given)
    agent.save(draft)
    path = FOLDER / f"v{draft.read_bytes()[8]}-{name}.bb"
    if path.exists():
        draft.unlink()
        return
    draft.rename(path)
    expected["next"] = [agent.decide(**given).to_dict() for _ in range(2)]
    if "value" in expected:
        expected["value_after_refit"] = agent.refit().predict(**given).value.tolist()
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
    print(path.name, path.stat().st_size, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cases = {make.__name__: make for make in (named, ids, candidates, windows)}
    cases |= {name: lambda case=case: played(*case) for name, case in policies().items()}
    for name in sys.argv[1:] or cases:
        write(name, *cases[name]())
