"""Clicks lost by the plain models: 30 actions, rates near 1.3%, and 20 batches of 10,000.

python -m benchmarks.rare_clicks [--seeds 4]
"""

from typing import Any

import numpy as np
from scipy.special import expit

import bayesbandits as bb
from benchmarks.resumable import markdown, parser_for, step

ACTIONS, COLUMNS, BATCHES, BATCH = 30, 6, 20, 10_000
POLICIES = {
    "logistic()": bb.LinTS(reward=bb.models.logistic()),
    "linear()": bb.LinTS(),
    "Beta sampling, without the context": None,
}


def lost(policy: Any, effect: float, seed: int) -> float:
    """The expected clicks lost, where the context moves each action's log odds by sd `effect`."""
    rng = np.random.default_rng(seed)
    level = rng.normal(-4.55, 0.3, ACTIONS)
    slopes = rng.normal(size=(COLUMNS, 1)) + rng.normal(size=(COLUMNS, ACTIONS))
    agent = policy and bb.Agent(policy, list(range(ACTIONS)), seed=seed)
    counts, total = np.ones((2, ACTIONS)), 0.0
    for _ in range(BATCHES):
        x = rng.normal(size=(BATCH, COLUMNS))
        rates = expit(level + effect / np.sqrt(2 * COLUMNS) * x @ slopes)
        if policy is None:
            actions = rng.beta(*counts[::-1], rates.shape).argmax(axis=1)
        else:
            decisions = agent.decide_batch(x)
            actions = np.array(decisions.actions, dtype=int)
        chosen = rates[np.arange(BATCH), actions]
        clicks = (rng.random(BATCH) < chosen).astype(int)
        np.add.at(counts, (clicks, actions), 1)
        if policy is not None:
            agent.observe_batch(decisions, taken=actions, reward=clicks)
        total += np.sum(rates.max(axis=1) - chosen)
    return total


def main() -> None:
    parser = parser_for(__doc__, "rare_clicks")
    parser.add_argument("--seeds", type=int, default=4)
    options, effects, rows = parser.parse_args(), (0.4, 1.0), []
    for name, policy in POLICIES.items():
        rows.append([name])
        for effect in effects:
            paths = {s: options.out / f"{name} {effect} {s}.pickle" for s in range(options.seeds)}
            each = [step(path, lost, policy, effect, 100 + s)[0] for s, path in paths.items()]
            rows[-1].append(f"{np.mean(each):,.0f}")
    print(markdown(["Model", *(f"Effects of sd {effect}" for effect in effects)], rows))


if __name__ == "__main__":
    main()
