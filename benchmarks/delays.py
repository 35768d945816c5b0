"""Successes that are not always seen: late ones, ones in a slate's lower slots, and lost ones.

python benchmarks/delays.py slates|regret|slow|reporting [seeds] [first seed]
"""

import sys

import numpy as np
import pandas as pd

import bayesbandits as bb

SEEN = np.array([1.0, 0.5, 0.25])
CLICKS = np.array([0.5, 0.4, 0.3, 0.2, 0.1, 0.1])


def slate_run(seed: int, policy: bb.CompTS, form: str, batches: int = 60) -> bool:
    """Whether the commonest of the last 300 slates is the best three in their order."""
    rng = np.random.default_rng(seed)
    rates, labels = rng.permutation(CLICKS), [f"item {i}" for i in range(len(CLICKS))]
    items = {
        "named": None,
        "ids": pd.DataFrame({"item": labels}, index=labels),
        "numbers": pd.DataFrame(np.eye(len(labels)), index=labels),
    }[form]
    agent, shown = bb.Agent(policy, labels if items is None else None, seed=seed), []
    for _ in range(batches):
        users = 100 if items is None else np.empty((100, 0))
        slots = [one for slate in agent.decide_top(3, users, candidates=items) for one in slate]
        taken = [one.action for one in slots]
        chosen = np.array(list(map(labels.index, taken))).reshape(-1, 3)
        clicks = rng.random(chosen.shape) < rates[chosen] * SEEN
        agent.observe_batch(slots, taken=taken, reward=1.0 * clicks.ravel())
        shown.append(chosen)
    orders, counts = np.unique(np.vstack(shown[-3:]), axis=0, return_counts=True)
    return (orders[counts.argmax()] == np.argsort(-rates)[:3]).all()


def slates(seeds: range, *forms: str) -> None:
    """Six items, of which slots seen 100%, 50% and 25% of the time show three, 6,000 times."""
    for form in forms or ("named", "ids", "numbers", "plain"):
        policy = bb.CompTS().plain() if form == "plain" else bb.CompTS()
        right = sum(slate_run(seed, policy, form.replace("plain", "named")) for seed in seeds)
        print(f"{form}: the right order in {right} of {len(seeds)} runs", flush=True)


if __name__ == "__main__":
    name, count, first, *rest = sys.argv[1:] + ["slates", "100", "0"][len(sys.argv) - 1 :]
    globals()[name](range(int(first), int(first) + int(count)), *rest)
