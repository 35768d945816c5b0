"""What ids cost: a live round among 50 actions with 20 active tokens, and a column of cities.

uv run --group peers python -m benchmarks.sparse [rounds] [cities]

Times are CPU time. Our rounds are enough to include a refit.
"""

import io
import resource
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

import bayesbandits as bb
from benchmarks.resumable import markdown

ACTIONS, ACTIVE, PAST = 50, 20, 50_000
# From past tokens, actions and rewards to a round, given its tokens and each action's reward.
Library = Callable[[list[list[str]], np.ndarray, np.ndarray, int], Callable[..., Any]]


def ours(tokens: list[list[str]], actions: np.ndarray, rewards: np.ndarray, levels: int) -> Any:
    log = pd.DataFrame({"x": tokens, "proposed": actions, "taken": actions, "reward": rewards})
    agent = bb.Agent(bb.CompTS(), range(ACTIONS), seed=0).fit(log, context=["x"])

    def play(active: list[str], pays: np.ndarray) -> None:
        decision = agent.decide({"x": active})
        agent.observe(decision, taken=decision.action, reward=pays[decision.action])

    return play


def vowpal_wabbit(tokens: Any, actions: np.ndarray, rewards: np.ndarray, levels: int) -> Any:
    import vowpalwabbit

    space = vowpalwabbit.Workspace("--cb_explore_adf --squarecb -q ca -b 26 --quiet")
    offers, rng = [f"|a k{k}" for k in range(ACTIONS)], np.random.default_rng(0)

    def play(active: list[str], pays: np.ndarray) -> None:
        lines = ["shared |c " + " ".join(active), *offers]
        chances = space.predict(lines)
        edges = np.cumsum(chances)
        action = int(edges.searchsorted(rng.random() * edges[-1]))
        lines[1 + action] = f"0:{-pays[action]}:{chances[action]} {offers[action]}"
        space.learn(lines)

    return play


def bayesianbandits(tokens: Any, actions: np.ndarray, rewards: np.ndarray, levels: int) -> Any:
    import bayesianbandits as peer

    arms = [
        peer.Arm(k, learner=peer.NormalRegressor(1.0, 4.0, sparse=True)) for k in range(ACTIONS)
    ]
    agent = peer.ContextualAgent(arms, peer.ThompsonSampling(), random_seed=0)

    def play(active: list[str], pays: np.ndarray) -> None:
        at = [int(token[1:]) for token in active]
        x = sparse.csc_array((np.ones(ACTIVE), ([0] * ACTIVE, at)), shape=(1, levels))
        action = agent.pull(x)[0]
        agent.select_for_update(action).update(x, pays[action : action + 1])

    return play


def round_times(library: Library, levels: int, warm: int, count: int) -> np.ndarray:
    """The µs of each round. Our past has had every level; the peers, to their gain, have none."""
    rng = np.random.default_rng(0)
    codes = np.append(
        rng.permutation(PAST * ACTIVE), rng.integers(2**40, size=(warm + count) * ACTIVE)
    )
    codes = codes.reshape(-1, ACTIVE) % levels
    eta = rng.normal(0, 0.1, levels)[codes].sum(1, keepdims=True) + rng.normal(-2, 0.3, ACTIONS)
    pays, actions = 1.0 * (rng.random((len(eta), 1)) < expit(eta)), rng.integers(ACTIONS, size=PAST)
    tokens = [[f"t{code}" for code in row] for row in codes.tolist()]
    play = library(tokens[:PAST], actions, pays[np.arange(PAST), actions], levels)
    times = []
    for active, row in zip(tokens[PAST:], pays[PAST:], strict=True):
        began = time.process_time()
        play(active, row)
        times.append(1e6 * (time.process_time() - began))
    return np.array(times[warm:])


def rounds() -> str:
    rows = []
    for levels in (10**4, 10**6):
        own = round_times(ours, levels, 100, 10_000)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        rows.append([levels, np.median(own), own.mean(), peak])
        rows[-1].append(round_times(vowpal_wabbit, levels, 100, 3000).mean())
    for row in rows:
        row.append(round_times(bayesianbandits, row[0], 1, 2).mean())
    header = ["Levels", "Median µs", "Mean µs", "Peak MB", "Vowpal Wabbit", "bayesianbandits"]
    return markdown(header, [[f"{value:,.0f}" for value in row] for row in rows])


def cities() -> str:
    """30 actions and 200,000 rounds, with and without 10⁴ cities that move only the base rate."""
    rows = []
    for columns in (["x"], ["x", "city"]):
        rng, agent = np.random.default_rng(0), bb.Agent(bb.CompTS(), range(30), seed=0)
        levels, effects, clicks = rng.normal(-3, 0.35, 30), rng.normal(0, 0.5, 10**4), 0.0
        for _ in range(100):
            city, x = rng.integers(10**4, size=2000), rng.normal(size=2000)
            batch = agent.decide_batch(
                pd.DataFrame({"x": x, "city": [f"c{i}" for i in city]})[columns]
            )
            chance = expit(levels[batch.actions] + effects[city] + 0.3 * x)
            agent.observe_batch(
                batch, taken=batch.actions, reward=1.0 * (rng.random(2000) < chance)
            )
            clicks += chance.sum()
        agent.save(file := io.BytesIO())
        rows.append([", ".join(columns), f"{clicks:,.0f}", f"{file.tell() / 1e6:.0f}"])
    return markdown(["Context", "Expected clicks", "File, MB"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or ["rounds", "cities"]:
        print({"rounds": rounds, "cities": cities}[name](), end="\n\n", flush=True)
