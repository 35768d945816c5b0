"""Write the fixtures of the present file format. Those of released formats are never remade."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import bayesbandits as bb
from bayesbandits.agent.storage.container import VERSION


def named(rng):
    """Categories, a missing number, a retired action, folded history and pending decisions."""
    agent = bb.Agent(bb.CompTS(history=16), ["a", "b", 3], seed=0, allow_missing=["age"])
    inputs = {"context": {"age": None, "plan": "pro"}}
    log = pd.DataFrame({"age": [*rng.normal(40, 9, 59), None], "plan": ["pro", "free"] * 30})
    log = log.assign(proposed=["a", "b", 3] * 20, taken=["a", "b", "a", bb.BLOCKED, "b", 3] * 10)
    agent.fit(log.assign(reward=rng.normal(size=60), id=range(60)))
    agent.retire_action(3)
    agent.observe(agent.decide(**inputs, id="pending", propensities=True), taken="a")
    return agent, inputs


def candidates(rng):
    """Labelled candidates, a replacement from outside, and an open reward window."""
    agent = bb.Agent(bb.LinTS(), seed=0, reward_window=1e12)
    inputs = {"context": [1.0], "candidates": [[1.0], [2.0]]}
    decision = agent.decide([2.0], candidates=pd.DataFrame([1, 2], index=["p", "q"]), id="pending")
    agent.observe(decision, taken="ad", taken_features=[5.0], reward=1.0, event_id="order")
    return agent, inputs


if __name__ == "__main__":
    for make in (named, candidates):
        agent, inputs = make(np.random.default_rng(0))
        path = Path(__file__).with_name(f"v{VERSION}-{make.__name__}.bb")
        agent.save(path)
        expected = {
            "inputs": inputs,
            "stats": agent.stats,
            "value": agent.predict(**inputs).value.tolist(),
        }
        path.with_suffix(".json").write_text(json.dumps(expected, indent=1) + "\n")
